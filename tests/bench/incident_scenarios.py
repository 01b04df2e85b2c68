"""The incidents of the trial in explain.py.

The detector was developed with DEVELOPMENT_SCENARIOS. HELD_OUT_SCENARIOS were written afterwards,
and must not be used to tune it.
"""

import dataclasses
import os
import shutil
import time
from collections.abc import Callable

from incident_services import REQUESTS_PER_SECOND, Services, is_listening, limit_cpu, wait_until

INCIDENT_SECONDS = 8


@dataclasses.dataclass
class Scenario:
    name: str
    # The first finding must have this service, and name one of these functions as its own or as
    # the holder's. Its kind is reported, but not scored.
    service: str
    functions: list[str]
    kind: str
    # Starts the incident at once, and returns when it has ended.
    run_incident: Callable[[Services], None]


def make_fault(service: str, name: str) -> Callable[[Services], None]:
    def run_fault(services: Services) -> None:
        services.clients[service].select_fault(name)
        time.sleep(INCIDENT_SECONDS)
        services.clients[service].select_fault("none")

    return run_fault


def request_compression(services: Services) -> None:
    services.clients["nginx"].path = "/compressed"
    time.sleep(INCIDENT_SECONDS)
    services.clients["nginx"].path = "/"


def hold_row_lock(services: Services) -> None:
    services.run_sql(f"""
        DO $$ BEGIN FOR i IN 1..{2 * INCIDENT_SECONDS} LOOP
            UPDATE pgbench_branches SET bbalance = bbalance;
            PERFORM pg_sleep(0.45);
            COMMIT;
            PERFORM pg_sleep(0.03);
        END LOOP; END $$""")


def launch_report(services: Services) -> None:
    services.launch_job(f"/usr/bin/python3 report.py {INCIDENT_SECONDS}")
    time.sleep(INCIDENT_SECONDS)


def throttle_node(services: Services) -> None:
    with limit_cpu(services, "shop.js", 0.01):
        time.sleep(INCIDENT_SECONDS)


DEVELOPMENT_SCENARIOS = [
    Scenario("python-path", "api.py", ["compute_discount"], "costlier-path",
             make_fault("api.py", "discount")),
    Scenario("java-lock", "Billing", ["Billing.readCache", "Billing.reloadCache"],
             "lock-contention", make_fault("Billing", "lock")),
    Scenario("node-path", "shop.js", ["rankItems"], "costlier-path", make_fault("shop.js", "rank")),
    Scenario("postgres-lock", "postgres", ["LockTuple", "XactLockTableWait", "heap_update",
                                           "LockAcquireExtended"], "lock-contention",
             hold_row_lock),
    Scenario("batch-job", "report.py", ["aggregate_rows"], "new-process", launch_report),
    Scenario("python-upstream", "api.py", ["fetch_prices"], "upstream-wait",
             make_fault("api.py", "upstream")),
    Scenario("java-gc", "Billing", ["G1*", "Gen*", "*MarkSweep*", "*Collect*", "*GC*"],
             "garbage-collection", make_fault("Billing", "gc")),
    Scenario("nginx-gzip", "nginx", ["deflate", "ngx_http_gzip*"], "costlier-path",
             request_compression),
    Scenario("python-leak", "api.py", ["cache_response"], "memory-growth",
             make_fault("api.py", "leak")),
    Scenario("node-quota", "shop.js", ["handleRequest", "renderCart", "rankItems"], "cpu-quota",
             throttle_node),
]


def deploy_python(services: Services) -> None:
    source = services.directory / "api.py"
    source.write_text(5 * "# Version 2.\n" + source.read_text().replace(
        'fault = "none"', 'fault = "signature"'))
    services.processes["api.py"].terminate()
    services.processes["api.py"].wait()
    services.start_python()
    wait_until(lambda: is_listening(services.ports["api.py"]))
    time.sleep(INCIDENT_SECONDS)
    services.clients["api.py"].select_fault("none")


def match_regular_expressions(services: Services) -> None:
    services.run_sql(f"""
        DO $$ BEGIN
            WHILE clock_timestamp() < statement_timestamp() + interval '{INCIDENT_SECONDS} s' LOOP
                PERFORM (repeat('ab', 50000) || clock_timestamp()::text) ~ '(a|b)*x';
            END LOOP;
        END $$""")


def multiply_traffic(services: Services) -> None:
    services.clients["shop.js"].rate = 20 * REQUESTS_PER_SECOND
    time.sleep(INCIDENT_SECONDS)
    services.clients["shop.js"].rate = REQUESTS_PER_SECOND


def saturate_cpus(services: Services) -> None:
    shutil.copy(services.directory / "report.py", services.directory / "reindex.py")
    for _ in range(2 * len(os.sched_getaffinity(0))):
        services.launch_job(f"/usr/bin/python3 reindex.py {INCIDENT_SECONDS} &")
    time.sleep(INCIDENT_SECONDS)


HELD_OUT_SCENARIOS = [
    Scenario("java-path", "Billing", ["Billing.computeTax"], "costlier-path",
             make_fault("Billing", "tax")),
    Scenario("python-disk", "api.py", ["write_journal"], "disk-wait",
             make_fault("api.py", "journal")),
    Scenario("node-traffic", "shop.js", ["handleRequest", "renderCart", "rankItems"], "more-work",
             multiply_traffic),
    Scenario("postgres-regex", "postgres", ["pg_regexec", "RE_*", "textregexeq"], "costlier-path",
             match_regular_expressions),
    Scenario("python-lock", "api.py", ["update_inventory"], "lock-contention",
             make_fault("api.py", "inventory")),
    Scenario("node-gc", "shop.js", ["purgeSessions"], "garbage-collection",
             make_fault("shop.js", "gc")),
    Scenario("neighbour", "reindex.py", ["aggregate_rows"], "new-process", saturate_cpus),
    Scenario("python-deploy", "api.py", ["check_signature"], "new-build", deploy_python),
    Scenario("node-leak", "shop.js", ["retainUpload"], "memory-growth",
             make_fault("shop.js", "leak")),
    # The deadlock never ends, so it is last.
    Scenario("java-deadlock", "Billing", ["Billing.transferFunds", "Billing.refundPayment"],
             "deadlock", make_fault("Billing", "deadlock")),
]
