"""Tests that memory profiles of real programs agree with the kernel's counters."""

import contextlib
import json
import os
import pathlib
import re
import shutil
import signal
import subprocess
import time

import pytest

from harness import (BIN, PROGRAMS, build_cgroup_command, build_user_command, compile_c,
                     create_controller_cgroup, run_command, run_in_background, set_memory_limit,
                     unused_uids, wait_until)

pytestmark = pytest.mark.usefixtures("shared_symbols")

MB = 1 << 20
GROWTH = PROGRAMS / "growth"


def build_growth_command(language, directory):
    """Return the command that runs tests/programs/growth in `language`, without its mode."""
    if language == "c":
        return [compile_c(directory / "growth", "growth/growth.c")]
    if language == "java":
        run_command("/usr/lib/jvm/default-java/bin/javac", "-J-XX:TieredStopAtLevel=1", "-d",
                    directory, GROWTH / "Growth.java")
        return ["/usr/lib/jvm/default-java/bin/java", "-XX:-UsePerfData", "-XX:+UseSerialGC",
                "-Xmx16m", "-XX:MaxDirectMemorySize=1g", "-Xint", "-cp", directory, "Growth"]
    return {"python": ["/usr/bin/python3", GROWTH / "growth.py"],
            "ruby": ["/usr/bin/ruby", "--disable-gems", GROWTH / "growth.rb"],
            "node": ["node", "--expose-gc", GROWTH / "growth.js"]}[language]


class Server:
    """A running program of tests/programs/growth."""

    def __init__(self, process):
        self.process = process
        self.pid = process.pid

    def handle_requests(self, count):
        self.process.stdin.write(f"{count}\n".encode())
        assert self.process.stdout.readline() == b"done\n"

    def read_anonymous_bytes(self):
        status = pathlib.Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) * 1024


@contextlib.contextmanager
def run_server(*command):
    """Yield a Server that has handled one request."""
    with run_in_background(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                           bufsize=0) as process:
        server = Server(process)
        server.handle_requests(1)
        yield server


def read_json(store, *arguments):
    return json.loads(store.run_report("--memory", "--format=json", *arguments).stdout)


def sum_bytes(stacks, function):
    """Return the bytes of the stacks that have a frame of `function`, in any language."""
    pattern = re.compile(rf"\b{function.replace('_', '_?')}(\b|_\[)", re.IGNORECASE)
    return stacks.filter_by(lambda stack: any(map(pattern.search, stack[1:]))).total()


def read_usage_bytes(store):
    """Return the usage of the running recording's processes, or 0 if it has no record yet."""
    report = store.run_report("--memory", "--by=pid", "--format=json", status=None).stdout
    return json.loads(report)["profile"]["usage_bytes"] if report else 0


@pytest.mark.sanitized_if(language="c")
@pytest.mark.parametrize("language", ["c", "python", "ruby", "node", "java"])
def test_growth_is_attributed_to_the_function_that_keeps_memory(store, temp_dir, language):
    with run_server(*build_growth_command(language, temp_dir), "buffers") as server:
        initial_bytes = server.read_anonymous_bytes()
        # Above the default frequency, the daemon has no CPU limit that could lengthen the period.
        with store.record_in_background("--pid", server.pid, "--frequency", 999):
            server.handle_requests(15)
        final_bytes = server.read_anonymous_bytes()
    stacks = store.read_stacks("--memory")
    # The kept buffers are nearly contiguous, so the standard deviation of their total is about 1%.
    assert sum_bytes(stacks, "fill_cache") >= 0.9 * stacks.total(), stacks.most_common(5)
    assert stacks.total() == pytest.approx(final_bytes - initial_bytes, rel=0.1)
    assert read_json(store, "-l")["profile"]["usage_bytes"] == pytest.approx(final_bytes, rel=0.1)


@pytest.mark.parametrize("language, request_count", [("c", 250_000), ("python", 50_000)])
def test_small_leaked_objects_rank_first(store, temp_dir, language, request_count):
    with run_server(*build_growth_command(language, temp_dir), "objects") as server, \
            store.record_in_background("--pid", server.pid, "--frequency", 999):
        server.handle_requests(request_count)
    stacks = store.read_stacks("--memory")
    # In C, the temporary objects touch a quarter of the pages first, and there are 200 samples.
    assert sum_bytes(stacks, "remember_session") > stacks.total() / 2, stacks.most_common(5)


def test_a_command_is_reported_as_it_was_at_its_exit(store, temp_dir):
    """The last request frees its 40 MB about a millisecond before the exit."""
    store.record_command(*build_growth_command("c", temp_dir), "buffers", input="5\n")
    stacks = store.read_stacks("--memory")
    assert sum_bytes(stacks, "use_scratch") == 0
    assert sum_bytes(stacks, "fill_cache") == pytest.approx(10 * MB, rel=0.2)


def test_one_report_names_the_service_time_and_function_of_an_oom_kill(store, temp_dir, cgroup):
    command = [*build_growth_command("c", temp_dir), "objects"]
    with create_controller_cgroup("memory", temp_dir.name) as limited:
        is_unified = limited.parent == cgroup.parent
        recorded = limited if is_unified else cgroup
        if is_unified:
            (limited.parent / "cgroup.subtree_control").write_text("+memory")
        else:
            command = build_cgroup_command(limited, *command)
        set_memory_limit(limited, 64 * MB)
        with run_server(*build_cgroup_command(recorded / "billing.service", *command)) as server, \
                store.record_in_background("--cgroup", recorded, "--frequency", 999):
            start_time = time.time()
            server.process.stdin.write(b"1000000\n")
            assert server.process.wait(120) == -signal.SIGKILL
            end_time = time.time()
    totals = read_json(store, "-l")["profile"]
    [kill] = totals["oom_kills"]
    assert int(start_time) <= kill["epoch"] <= end_time
    assert totals["bytes"] == pytest.approx(kill["bytes"], rel=0.1)
    assert re.search(rf"(?m)^OOM kill: .*{kill['time'][11:19]}.* billing.service \(pid {server.pid}"
                     r".* limit of 64.0 MB.* remember_session$",
                     store.run_report("--memory", "-l").stdout)
    # Processes outside the cgroup, such as the daemon's clients, have no usage records.
    assert {row["pid"] for row in read_json(store, "--by=pid")["rows"]} == {server.pid}
    assert totals["usage_bytes"] == 0
    assert totals["peak_bytes"] == pytest.approx(kill["bytes"], abs=MB)


def test_a_report_states_that_a_restart_lost_the_live_samples(store, temp_dir):
    with run_server(*build_growth_command("c", temp_dir), "objects") as server:
        for has_restarted in False, True:
            with store.record_in_background("--pid", server.pid):
                server.handle_requests(20_000)
            assert ("Restarted:" in store.run_report("--memory", "-l").stdout) == has_restarted


def test_usage_is_recorded_without_privilege(store, temp_dir):
    uid = next(unused_uids)
    (temp_dir / "bin").mkdir()
    for name in "sysprofd", "sysprofd-symbols":
        shutil.copy(BIN / name, temp_dir / "bin")
    store.path.mkdir()
    os.chown(store.path, uid, uid)
    daemon = [*build_user_command(uid), temp_dir / "bin/sysprofd", "-d", store.path, "--"]
    with run_server(*daemon, *build_growth_command("c", temp_dir), "objects") as server:
        for expected_bytes in 20 * MB, 40 * MB:
            # With its header, each kept object has 208 bytes.
            server.handle_requests(20 * MB // 208)
            wait_until(lambda: read_usage_bytes(store) == pytest.approx(expected_bytes, abs=MB))
        server.process.stdin.close()
        assert server.process.wait(120) == 0
    totals = read_json(store, "--timeline")["profile"]
    assert (totals["usage_bytes"], totals["peak_bytes"]) == (0, pytest.approx(40 * MB, abs=MB))
