"""The daemon recovers from faults, reports when it is degraded, and shows lost time as a gap."""

import contextlib
import csv
import json
import math
import os
import pathlib
import re
import shutil
import signal
import subprocess
import time

import pytest

from harness import (BIN, SOURCE, Store, compile_c, get_process_state, run_command,
                     run_in_background, stop_process, wait_for_cpu_time, wait_until)

EXIT_DEGRADED = 4
SYS_POLL = 7
SYS_RECVMSG = 47


def get_exit_status(store):
    return store.run_daemon("--status", status=None).returncode


def wait_for_samples(store, count):
    expected = store.get_status()["samples"] + count
    wait_until(lambda: store.get_status()["samples"] >= expected)


def wait_for_new_recorder(store, old_pid):
    wait_until(lambda: store.get_status().get("recorder_pid", 0) not in (0, old_pid))


def read_system_call(pid, number):
    """Return the fields of /proc/`pid`/syscall if `pid` is blocked in the system call `number`."""
    fields = pathlib.Path(f"/proc/{pid}/syscall").read_text().split()
    return fields if fields[0] == str(number) else None


def get_totals(store):
    return json.loads(store.run_report("--format=json").stdout)["profile"]


def wait_for_whole_second(min_seconds=0):
    """Return the start and end times of a wait that includes a whole second of Unix time."""
    start = time.time()
    wait_until(lambda: time.time() > max(math.ceil(start) + 1.1, start + min_seconds))
    return start, time.time()


def assert_gap(store, start, end):
    """Assert that each timeline format omits the seconds between Unix times `start` and `end`."""
    missing = set(range(math.ceil(start), math.floor(end)))
    assert missing

    def get_timeline(output_format):
        return store.run_report("--timeline", "--step=1s", f"--format={output_format}").stdout

    page = store.run_report("--format=html").stdout
    timelines = {
        "csv": {int(row["epoch"]) for row in csv.DictReader(get_timeline("csv").splitlines())},
        "json": {row["epoch"] for row in json.loads(get_timeline("json"))["rows"]},
        "html": {step[0] for step in json.loads(re.search(r'"steps":(\[\[.*?\]\])', page)[1])},
    }
    for output_format, seconds in timelines.items():
        assert not seconds & missing, output_format
        assert min(seconds) < min(missing) and max(missing) < max(seconds), output_format
    assert "not recorded" in get_timeline("text")


def get_build_id(program):
    return re.search(r"Build ID: (\w+)", run_command("readelf", "--notes", program).stdout)[1]


def has_symbol_index(store, key):
    return any((store.path / "symbols").glob(f"*{key}*.sym"))


@pytest.mark.sanitized_if(pattern="store")
@pytest.mark.parametrize("pattern, deletes_samples", [
    ("store", True), ("store/*", True), ("store/samples", True), ("store/samples/*", True),
    ("store/symbols/*", False), ("store/run", False), ("store/catalog.db", False)])
def test_deleted_store_files_are_recreated(store, temp_dir, spin_path, spin_process, pattern,
                                           deletes_samples):
    store.path.mkdir()
    os.chown(store.path, 0, 54321)
    store.path.chmod(0o2750)
    with store.record_in_background("--pid", spin_process.pid, "-F", 999, "--max-size", "50M",
                                    "--retain", "3d"):
        wait_for_samples(store, 100)
        before = store.get_status()
        store.run_daemon("--dump")
        # The daemon must not recreate a directory that rm has yet to remove.
        deleted_at = time.time()
        with stop_process(before["pid"]):
            run_command("rm", "-r", *temp_dir.glob(pattern))
        wait_until(lambda: store.run_daemon("--dump", status=None).returncode == 0)
        wait_for_samples(store, 100)
        assert store.get_status()["pid"] == before["pid"] and get_exit_status(store) == 0
        assert "is being recorded" in store.run_daemon("--start", status=1).stderr
        after = store.get_status()

    assert after["recorder_failures"] == 0
    boot_id = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip().replace("-", "")
    assert has_symbol_index(store, get_build_id(spin_path)) and has_symbol_index(store, boot_id)
    if pattern.startswith("store/samples"):
        # The catalog still exists, and lists the missing segment.
        assert "samples/1 is missing" in store.run_daemon("--check", status=1).stderr
    else:
        assert "0 problems" in store.run_daemon("--check").stdout
    assert (store.path / "symbols").stat().st_gid == 54321
    spin_path.unlink()
    assert store.read_stacks().filter_by_frame("hot_a").total() > 50
    totals = get_totals(store)
    if deletes_samples:
        assert "deleted while it was being recorded" in store.run_report().stdout
        assert totals["samples"] >= 100
        timeline = json.loads(store.run_report("--timeline", "--step=1s", "--format=json").stdout)
        # The new segment begins at the last poll cycle of the old recorder.
        assert min(row["epoch"] for row in timeline["rows"]) >= int(deleted_at)
    else:
        assert totals["samples"] >= after["samples"] and totals["dropped"] == 0
    with store.record_in_background("--pid", spin_process.pid):
        status = store.get_status()
    assert (status["max_store_bytes"], status["retain_seconds"]) == (50 << 20, 3 * 86400)


def test_symbols_of_idle_process_are_saved_again(store, spin_path, spin_process):
    with store.record_in_background("--pid", spin_process.pid, "-F", 999):
        wait_for_samples(store, 50)
        with stop_process(spin_process.pid):
            store.run_daemon("--dump")
            shutil.rmtree(store.path / "symbols")
            store.run_daemon("--dump")
            assert has_symbol_index(store, get_build_id(spin_path))


def test_daemon_with_deleted_lock_exits_when_another_starts(store, spin_process):
    with run_in_background(
            *store.build_command("sysprofd", "--foreground", "--pid", spin_process.pid),
            stderr=subprocess.PIPE, text=True) as first_daemon:
        wait_until(lambda: get_exit_status(store) == 0)
        with contextlib.ExitStack() as stack:
            with stop_process(first_daemon.pid):
                shutil.rmtree(store.path / "run")
                stack.enter_context(store.record_in_background("--pid", spin_process.pid))
            assert "is being recorded" in first_daemon.communicate(timeout=60)[1]
            assert first_daemon.returncode == 1 and store.get_status()["pid"] != first_daemon.pid


@pytest.mark.sanitized_if(trigger="report")
@pytest.mark.parametrize("trigger", ["report", "timeout"])
def test_stopped_recorder_is_replaced_and_its_samples_are_stored(store, spin_process, trigger):
    with store.record_in_background("--pid", spin_process.pid, "-F", 999):
        wait_for_samples(store, 100)
        before = store.get_status()
        with stop_process(before["recorder_pid"]):
            result = store.run_daemon("--status", status=EXIT_DEGRADED)
            assert "degraded: the recorder is stopped" in result.stdout
            if trigger == "report":
                assert "flush failed" not in store.run_report().stderr
            wait_for_new_recorder(store, before["recorder_pid"])
        assert get_process_state(before["recorder_pid"]) is None
        assert store.read_stacks().total() >= before["samples"]
        assert get_exit_status(store) == 0 and store.get_status()["dropped"] == 0


def test_clients_time_out_on_stopped_supervisor(store, spin_process):
    store.run_daemon("--start", "--pid", spin_process.pid, "-F", 999)
    pid = store.get_status()["pid"]
    sampled_after = time.time()
    wait_for_samples(store, 50)
    store.run_daemon("--dump")
    with stop_process(pid):
        try:
            message = f"the daemon (pid {pid}) is stopped"
            assert message in store.run_daemon("--status", status=EXIT_DEGRADED).stdout
            assert message in store.run_daemon("--dump", status=1).stderr

            warning = store.run_report().stderr
            age = float(re.search(r"newest stored sample is ([\d.]+) s old", warning)[1])
            assert message in warning and age <= time.time() - sampled_after + 5

            script = "import sys, sysprofd; print(sysprofd.query(store=sys.argv[1]).warnings)"
            result = run_command("/usr/bin/python3", "-Bc", script, store.path,
                                 env={"PYTHONPATH": SOURCE / "python",
                                      "SYSPROFD_LIBRARY": BIN / ".libs" / "libsysreport.so"})
            assert message in result.stdout and result.stderr == ""
        finally:
            store.run_daemon("--stop", timeout=60)
        assert get_exit_status(store) == 3


def test_paused_supervisor_causes_no_quarantine(store, cgroup, spin_path):
    with store.record_in_background("--cgroup", cgroup.name), contextlib.ExitStack() as stack:
        # The watchdog does not cover a sweep of the waits. No sweep is due for 9 s after a flush.
        store.run_daemon("--dump")
        before = store.get_status()
        with stop_process(before["pid"]):
            process = stack.enter_context(run_in_background(spin_path, 3600))
            stack.callback(lambda: (process.kill(), process.wait()))
            (cgroup / "cgroup.procs").write_text(str(process.pid))
            # The recorder waits for the supervisor to open the program, until its watchdog fires.
            wait_until(lambda: get_process_state(before["recorder_pid"]) == "Z", 60)
        wait_for_new_recorder(store, before["recorder_pid"])
        wait_for_samples(store, 50)
        diagnostics = " ".join(store.get_status()["notes"])
    assert "supervisor was paused" in diagnostics and "of process" not in diagnostics
    store.read_stacks("comm:spin").assert_min_percent(90, lambda stack: "main" in stack)


def test_unflushed_interval_of_killed_recorder_is_gap(store, spin_process):
    with store.record_in_background("--pid", spin_process.pid, "-F", 999):
        wait_for_samples(store, 50)
        store.run_daemon("--dump")
        # The first flush waited for symbol indexes. This one restarts the flush interval.
        store.run_daemon("--dump")
        start, end = wait_for_whole_second()
        # The second of these poll cycles begins after `end`.
        for _ in range(2):
            wait_for_samples(store, 1)
        before = store.get_status()
        os.kill(before["recorder_pid"], signal.SIGKILL)
        wait_for_new_recorder(store, before["recorder_pid"])
        wait_for_samples(store, 50)
    assert_gap(store, start, end)
    totals = get_totals(store)
    assert totals["dropped"] > 0 and totals["samples"] + totals["dropped"] >= before["samples"]


def test_ring_overflow_interval_is_gap(store, spin_process):
    os.sched_setaffinity(spin_process.pid, [min(os.sched_getaffinity(0))])
    # Without BPF a sample takes 64 KB, so a ring of 16 MB holds 64 ms of them.
    with store.record_in_background("--pid", spin_process.pid, "-F", 4000, "--no-bpf"):
        wait_for_samples(store, 50)
        with store.pause_daemon():
            wait_for_cpu_time(spin_process.pid, 0.2)
            # An overflow counts as a gap only if it lasts for 2 s.
            start, end = wait_for_whole_second(min_seconds=2.5)
        wait_for_samples(store, 300)
    assert_gap(store, start, end)


def test_ring_overflow_during_poll_cycle_is_gap(store, spin_path):
    def run_repeatedly(command):
        shell.stdin.write(f"for i in $(seq 20); do {command}; done; echo\n".encode())
        shell.stdout.readline()

    # The event is per task, so no record reports the loss while the shell is idle.
    with run_in_background("taskset", "-c", min(os.sched_getaffinity(0)), "sh", bufsize=0,
                           stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell, \
            store.record_in_background("--pid", shell.pid, "--event", "page-faults", "--no-bpf"):
        run_repeatedly(":")
        store.run_daemon("--dump")
        status = store.get_status()
        with stop_process(status["pid"]):
            run_repeatedly(f"{spin_path} 0")
            # The recorder waits in a poll cycle for the supervisor to open spin.
            wait_until(lambda: read_system_call(status["recorder_pid"], SYS_RECVMSG))
            start, end = wait_for_whole_second(min_seconds=2.1)
        store.run_daemon("--dump")
        run_repeatedly(":")
    assert_gap(store, start, end)


class NamespacedStore(Store):
    """A store in the mount namespace of the process `pid`."""

    def __init__(self, path, pid):
        super().__init__(path)
        self.pid = pid

    def build_command(self, tool, *arguments):
        return ["nsenter", "--mount", "--target", self.pid,
                *super().build_command(tool, *arguments)]


def assert_outage_is_a_gap(store, cause, free_space):
    """Assert that `store` reports `cause` until `free_space()` is called, and then shows a gap."""
    while not store.get_status()["dropped"]:
        assert cause in store.run_daemon("--dump", status=1).stderr
    assert cause in store.run_daemon("--status", status=EXIT_DEGRADED).stdout
    warning = store.run_report().stderr
    assert "newest stored sample is" in warning and cause in warning
    start, end = wait_for_whole_second()
    free_space()
    wait_until(lambda: store.run_daemon("--dump", status=None).returncode == 0)
    wait_for_samples(store, 50)
    status = store.get_status()
    assert get_exit_status(store) == 0 and not status["degraded"]
    assert_gap(store, start, end)
    assert get_totals(store)["dropped"] == status["dropped"]


def test_full_disk_is_reported_immediately_and_leaves_gap(temp_dir, spin_process):
    script = f"mount -t tmpfs -o size=32m,mode=755 none {temp_dir}; echo; read end"
    with run_in_background("unshare", "--mount", "sh", "-c", script, stdin=subprocess.PIPE,
                           stdout=subprocess.PIPE) as namespace_process:
        namespace_process.stdout.readline()
        store = NamespacedStore(temp_dir / "store", namespace_process.pid)
        filler = pathlib.Path(f"/proc/{namespace_process.pid}/root{temp_dir}/filler")
        with store.record_in_background("--pid", spin_process.pid, "-F", 999):
            wait_for_samples(store, 50)
            store.run_daemon("--dump")
            run_command("dd", "if=/dev/zero", f"of={filler}", "bs=64k", status=1)
            status = store.get_status()
            assert status["degraded"] and "disk is nearly full" in status["problem"]
            assert_outage_is_a_gap(store, "disk is nearly full", filler.unlink)


def test_exceeded_max_size_is_reported_and_leaves_gap(store, temp_dir, spin_process):
    with store.record_in_background("--pid", spin_process.pid, "-F", 999, "--max-size", "32M"):
        wait_for_samples(store, 50)
        store.run_daemon("--dump")
        # Retention never deletes the open segment.
        (segment,) = (store.path / "samples").iterdir()
        # If retention measured a partly written file, it would close the segment for its size.
        (temp_dir / "filler").write_bytes(bytes(33 << 20))
        filler = (temp_dir / "filler").rename(segment / "filler")
        wait_until(lambda: store.run_daemon("--dump", status=None).returncode == 1)
        assert_outage_is_a_gap(store, "--max-size", filler.unlink)


def wrap_symbol_worker(temp_dir, store, script):
    """Return a sysprofd command whose first symbol worker for spin runs `script` first."""
    worker = temp_dir / "sysprofd-symbols"
    worker.write_text(f"""#!/bin/sh
        case $2 in */spin) if /bin/mkdir {temp_dir}/started 2>/dev/null; then {script}; fi; esac
        exec {BIN}/sysprofd-symbols "$@"
        """)
    worker.chmod(0o755)
    return [shutil.copy(BIN / "sysprofd", temp_dir), "--session-dir", store.path]


@pytest.mark.sanitized_if(failure="exit 3")
@pytest.mark.parametrize("failure", ["kill -KILL $$", "exit 3"], ids=["killed", "timed_out"])
def test_interrupted_symbol_worker_is_retried(store, temp_dir, spin_path, failure):
    # The program is deleted before the retry, so it is accessible only through the daemon's
    # descriptor.
    command = wrap_symbol_worker(temp_dir, store, f"/bin/rm {spin_path}; {failure}")
    build_id = get_build_id(spin_path)
    run_command(*command, "--", spin_path, 0.3)
    assert not spin_path.exists() and has_symbol_index(store, build_id)
    assert store.read_stacks().filter_by_frame("hot_a")


def test_slow_flush_reports_pending_binary(store, temp_dir, spin_path, spin_process):
    os.mkfifo(temp_dir / "fifo")
    command = wrap_symbol_worker(temp_dir, store, f"read line <{temp_dir}/fifo")
    with run_in_background(*command, "--foreground", "--pid", spin_process.pid) as daemon:
        wait_until((temp_dir / "started").exists)
        # The worker can start before the first CPU sample, without which the report fails.
        wait_until(lambda: store.get_status().get("samples"))
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        dump_command = store.build_command("sysprofd", "--dump")
        with run_in_background(*dump_command, **options) as dump_client, \
                run_in_background(*store.build_command("sysreport"), **options) as report:
            try:
                for client in dump_client, report:
                    assert any(f"waiting for the symbols of {spin_path}" in line
                               for line in client.stderr)
            finally:
                (temp_dir / "fifo").write_text("\n")
            assert dump_client.wait(60) == 0 and report.wait(60) == 0
        store.run_daemon("--stop")
        assert daemon.wait(60) == 0


def read_runtime_ns(pid):
    return int(pathlib.Path(f"/proc/{pid}/schedstat").read_text().split()[0])


def test_cpu_starved_symbol_worker_does_not_time_out(temp_dir):
    """The preloaded library shortens the timeout of 30 s to 1.5 s."""
    library = compile_c(temp_dir / "fast_alarm.so", "fast_alarm.c", "-shared", "-fPIC")
    program = os.path.realpath(shutil.which("node"))
    script = 'exec 3<"$1" >"$2"; LD_PRELOAD=$3 exec "$0" index "$1"'
    with run_in_background("sh", "-c", script, BIN / "sysprofd-symbols", program,
                           temp_dir / "index", library) as worker:
        children = pathlib.Path(f"/proc/{worker.pid}/task/{worker.pid}/children")
        wait_until(children.read_text)
        parser_pid = int(children.read_text())
        deadline = time.monotonic() + 2.5
        while time.monotonic() < deadline and worker.poll() is None:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                with stop_process(parser_pid):
                    time.sleep(0.1)
                    stopped_ns = read_runtime_ns(parser_pid)
                wait_until(lambda: read_runtime_ns(parser_pid) > stopped_ns, interval=0.002)
        assert worker.wait(120) == 0
    assert (temp_dir / "index").stat().st_size > 1 << 20


def test_kallsyms_is_read_before_sampling_begins(store, cgroup):
    """Reading kallsyms is slow, and would delay draining the rings if it were done on demand."""
    with store.record_in_background("--cgroup", cgroup.name):
        io_counters = pathlib.Path(f"/proc/{store.get_status()['recorder_pid']}/io").read_text()
    kallsyms_size = len(pathlib.Path("/proc/kallsyms").read_bytes())
    assert int(re.search(r"rchar: (\d+)", io_counters)[1]) > 0.99 * kallsyms_size


def test_recorder_stack_is_small(store, cgroup):
    """Samples of the recorder copy its stack, so a large stack would fill the rings under load."""
    with store.record_in_background("--cgroup", cgroup.name):
        proc = pathlib.Path(f"/proc/{store.get_status()['recorder_pid']}")
        # The stack is deeper during a poll cycle, so wait until the recorder is between two.
        stack_pointer = int(wait_until(lambda: read_system_call(proc.name, SYS_POLL))[-2], 16)
        stack_start = int((proc / "stat").read_text().rpartition(")")[2].split()[25])
    assert 0 < stack_start - stack_pointer < 24 << 10
