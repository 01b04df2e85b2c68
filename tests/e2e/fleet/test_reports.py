"""Tests that the reports of a fleet equal those of its hosts."""

import gzip
import json
import re

import pytest

from fleet.helpers import (FIXTURE_START, START_TIME, assert_reports_match, create_fixture_store,
                           get_sorted_lines, read_rows)
from harness import BIN, SOURCE, compile_c, run_command
from service_store import write_service_store

SPECIAL_HOST = "o'dd\\' OR 1 -- \t\u00e9"


@pytest.mark.parametrize("weight, is_noise", [(1, False), (4, True)])
def test_sample_weights_do_not_increase_significance(fleet, store, weight, is_noise):
    run_command(BIN / "test-sample-store", store.path, 0, weight)
    fleet.push_store(store)
    assert fleet.read_stacks() == store.read_stacks("session:current,previous")
    diff_tags = f"{{ until:@{FIXTURE_START} }} {{ since:@{FIXTURE_START} }}"
    json_rows = json.loads(
        fleet.run_report("--format=json", "-l", "--shares", *diff_tags.split()).stdout)["rows"]
    assert [row["noise"] for row in json_rows if row["symbol"] == "clamp"] == [is_noise]


@pytest.mark.sanitized
def test_views_and_tags_match_local_reports(fleet, temp_dir):
    stores = [create_fixture_store(temp_dir / "a", "web1"),
              create_fixture_store(temp_dir / "b", SPECIAL_HOST)]
    assert fleet.push_store(stores[0], "--label", "env=prod", "--label", "release=1'; --") == (3, 6)
    assert fleet.push_store(stores[1], "--label=env=test\r", "--label=dir=C:\\") == (3, 0)
    local = stores[0], "session:current,previous"

    def assert_matches_local(*arguments, fleet_tags=("host:web*",)):
        expected = local[0].run_report("-n", local[1], *arguments)
        assert (get_sorted_lines(fleet.run_report("-n", *fleet_tags, *arguments))
                == get_sorted_lines(expected)), arguments

    for view in "-l", "-c", "--tree", "--inclusive", "--no-inline -l", "--no-inline -c":
        assert_matches_local(*view.split())
    for tags in (["mixer"], ["lib-image:[ext4]"], ["image-exclude:sshd"], ["comm:ss;h\td"],
                 ["cgroup:mixer", "symbol:wal?"], ["user:54321"], ["symbol:a) b;<x>*"],
                 ["event:CPU-clock", "count:10000000"],
                 [f"since:@{START_TIME + 3000}", f"until:@{START_TIME + 3060}"]):
        assert_matches_local("--format=folded", *tags)
    for fleet_tags in ([f"host:{SPECIAL_HOST}"], ["label:env=test"], ["label:env=prod,release=1'*"],
                       ["label:env=prod,env=other"]):
        assert_matches_local("-l", fleet_tags=fleet_tags)
    diff_tags = "{", f"until:@{START_TIME + 3000}", "}", "{", f"since:@{START_TIME + 3000}", "}"
    assert_matches_local("-l", *diff_tags)

    assert fleet.run_report("-n", "--by=host").stdout.count("2700 ") == 2
    header = fleet.run_report(f"since:@{START_TIME + 3001}").stdout
    assert "Samples: 4000," in header and "Lost: 20 samples" in header
    assert "Busy: 50.0% of 4 CPUs" in header and "steps of 1 min" in header
    fleet.run_report("--format=pprof", "-o", temp_dir / "pprof")
    assert b"write_page" in gzip.decompress((temp_dir / "pprof").read_bytes())
    assert fleet.run_report("--format=html").stdout.lower().startswith("<!doctype html")

    # A named session is pushed only with --session. This one has a different sampling frequency.
    assert fleet.push_store(stores[0], "--session=fast") == (1, 0)
    assert fleet.read_stacks("host:web1").total() == 2700 * 10 / 3 + 1000

    for tags, expected_message in [("host:wab1", "the closest is host:web1"),
                                   ("comm:mixr", "comm:mixer"),
                                   ("label:env=test,release=*", "no samples match label:"),
                                   ("label:env=tset", "the closest is label:env=test"),
                                   ("label:env", "KEY=VALUE"), ("user:7", "no samples match")]:
        assert expected_message in fleet.run_report(tags, status=1).stderr

    manual = (SOURCE / "doc/fleet.md").read_text()
    examples = re.findall(r"```sql\n(.*?)```\s+```\n(.*?)```", manual, re.DOTALL)
    assert len(examples) == 3
    for query, expected_rows in examples:
        assert fleet.run_query(query).split() == expected_rows.split()


def test_functions_with_one_name_have_separate_rows(unsharded_fleet, store, temp_dir):
    fleet = unsharded_fleet
    objects = [compile_c(temp_dir / f"{unit}.o", "same_name.c", "-c", f"-DUNIT={unit}")
               for unit in (1, 2)]
    program = compile_c(temp_dir / "same_name", "same_name.c", *objects)
    # The recorder must find the interpreter, and then read the names, before the script exits.
    script = ("import os, time\n"
              "first = lambda: sum(range(9000))\nsecond = lambda: sum(range(9000))\n"
              "for seconds in 0.05, 0.2:\n"
              "    end = time.process_time() + seconds\n"
              "    while time.process_time() < end: first(), second()\n"
              "    os.system(os.environ['FLUSH_COMMAND'])")
    # Only their columns distinguish the two methods.
    minified = ("const flush = () => child_process.execSync(process.env.FLUSH_COMMAND); flush();"
                + "({ handle(x) { for (let i = 0; i < 2e7; i++) x = x * 31 % 65521 } }).handle(1);"
                * 2 + "flush()")
    store.record_command("sh", "-c", '"$0"; /usr/bin/python3 -c "$1"; node -e "$2"', program,
                         script, minified,
                         flags=["--frequency", 999], env=store.build_flush_environment())
    fleet.push_store(store)
    view = "-l", "--inclusive", "--format=csv"
    names = ["<lambda>", "burn_cpu", "handle"]
    rows, local_rows = ([row for row in read_rows(source.run_report(*view), "symbol", "samples")
                         if row[0] in names] for source in (fleet, store))
    assert rows == local_rows
    assert [name for name, _ in rows] == sorted(2 * names)


def test_user_names_are_those_of_each_host(fleet, temp_dir):
    """The fixture has 90 samples of uid 54321, and 2610 of root."""
    def push_from_host(host, store, user_name):
        (temp_dir / "passwd").write_text(f"{user_name}:x:54321:1::/:/bin/false\n")
        run_command("unshare", "--mount", "--uts", "sh", "-ec",
                    'hostname "$0"; mount --bind "$1" /etc/passwd; shift; exec "$@"',
                    host, temp_dir / "passwd", *fleet.build_command(store))

    # On the host that reports, `daemon` has another id and `billing` does not exist.
    for host, user_name in ("web1", "daemon"), ("web2", "billing"):
        push_from_host(host, create_fixture_store(temp_dir / host, host), user_name)
    for tag, hosts in [("user:daemon", ["web1"]), ("user:billing", ["web2"]),
                       ("user:54321", ["web1", "web2"])]:
        assert read_rows(fleet.run_report("--by=host", "--format=csv", tag), "host",
                         "samples") == [(host, "90") for host in hosts]
    assert fleet.read_stacks("user:root,billing").total() == 2 * 2610 + 90

    # The names of the machine that pushes do not apply to a store from another machine.
    push_from_host("web1", create_fixture_store(temp_dir / "web3", "web3"), "daemon")
    assert "host web3" in fleet.run_report("user:daemon", status=1).stderr
    assert fleet.read_stacks("user:daemon", "host:web1,web2").total() == 90
    assert read_rows(fleet.run_report("--by=user", "--format=csv"), "user", "uid", "samples") == [
        ("", "54321", "90"), ("billing", "54321", "90"), ("daemon", "54321", "90"),
        ("root", "0", "7830")]

    # A name with two ids has one row, without an id.
    fleet.run_query("INSERT INTO minutes FORMAT TSV\n"
                    + fleet.run_query("SELECT * FROM minutes WHERE host = 'web1'")
                    .replace("54321", "1000").replace("web1", "web4").replace("2026-10", "2026-09"))
    assert read_rows(fleet.run_report("--by=user", "--format=csv", "user:daemon", "host:web1,web4"),
                     "user", "uid", "samples") == [("daemon", "", "180")]


@pytest.fixture(scope="module")
def service_store(tmp_path_factory):
    return write_service_store(tmp_path_factory.mktemp("services") / "store")


@pytest.mark.sanitized
def test_services_and_own_code_match_local_reports(fleet, service_store):
    fleet.push_store(service_store)
    assert_reports_match(
        fleet, service_store, "--by=service,container,script", "--wall --by=service,cgroup",
        "--by=comm service:nginx,cron", "--by=comm container:3f2a,production-* script:*.js*",
        "--off-cpu --by=service script:worker.py", "-x -l image:redis-server",
        "--my-code -l", "--my-code --wall --format=folded", "--my-code --wakers --format=folded")
    assert fleet.read_stacks("container:billing-api").total() == 600
    message = fleet.run_report("service:biling-api", status=1).stderr
    assert "closest is service:billing-api" in message
    for table in "minutes", "waits":
        rows = fleet.run_query(f"SELECT * FROM {table}")
        assert "billing.jar" in rows and "hunter2" not in rows


def test_metrics_of_an_empty_selection_are_valid(unsharded_fleet):
    for tags in [], ["host:missing"]:
        assert unsharded_fleet.run_report("--format=openmetrics", *tags).stdout.endswith("# EOF\n")
