"""Tests that each sample is attributed to the correct process, image and event."""

import contextlib
import math
import os
import re
import shutil
import signal
import subprocess
import time

import pytest

from harness import (NOBODY, SIGMA_COUNT, build_cgroup_command, compile_c, get_cpu_seconds,
                     get_process_state, run_command, run_in_background, wait_for_cpu_time,
                     wait_until)

RECORD_FLAGS = ["--frequency", 999]


def build_lifecycle(temp_dir, name, *flags):
    return compile_c(temp_dir / name, "lifecycle.c", "-pthread", *flags)


@pytest.fixture
def lifecycle(temp_dir):
    return build_lifecycle(temp_dir, "lifecycle")


@pytest.fixture
def library(temp_dir):
    return build_lifecycle(temp_dir, "libloaded.so", "-DLIBRARY", "-shared", "-fPIC")


def count_samples(stacks, comm, function):
    return stacks.filter_by(lambda stack: stack[0] == comm).filter_by_frame(function).total()


@pytest.mark.sanitized
def test_fork_exec_and_dlopen_are_tracked_across_cpus(store, temp_dir, lifecycle, library):
    second = build_lifecycle(temp_dir, "second", "-no-pie")
    store.record_command(lifecycle, "migrate", second, library)
    stacks = store.read_stacks()
    store.assert_cpu_time(count_samples(stacks, "lifecycle", "run_in_fork"), 0.2)
    store.assert_cpu_time(count_samples(stacks, "second", "run_in_library"), 0.2)
    # During execve(), the user registers point into an address space that no longer exists.
    stacks.filter_user_mode().assert_min_percent(99.8, lambda stack: "[unknown]" not in stack)


def test_system_wide_recording_includes_existing_process(store, spin_path):
    forks = ["sh", "-c", "while :; do /bin/true; sleep 0.01; done"]
    with run_in_background(spin_path, 60) as existing_process, \
            run_in_background(*forks), \
            store.record_in_background("--no-off-cpu", *RECORD_FLAGS):
        wait_until(lambda: store.run_report(f"tgid:{existing_process.pid}", status=None).returncode
                   == 0 and store.read_stacks(f"tgid:{existing_process.pid}").total() > 300)
        assert store.get_status()["cpus"] == os.cpu_count()
    stacks = store.read_stacks(f"image:{spin_path}")
    stacks.assert_min_percent(99, lambda stack: stack[0] == "spin" and "main" in stack)


@pytest.mark.parametrize("exits_before_recording", [False, True])
def test_thread_is_sampled_after_main_thread_exits(store, cgroup, lifecycle,
                                                   exits_before_recording):
    def start_process():
        process = stack.enter_context(run_in_background(
            *build_cgroup_command(cgroup, lifecycle, "exit-main"), stdin=subprocess.PIPE,
            stdout=subprocess.PIPE, bufsize=0))
        wait_until(lambda: get_process_state(process.pid) == "Z")
        return process

    with contextlib.ExitStack() as stack:
        existing_process = start_process() if exits_before_recording else None
        stack.enter_context(store.record_in_background("--cgroup", cgroup, "--no-off-cpu",
                                                       *RECORD_FLAGS))
        process = existing_process or start_process()
        # Exceed the interval at which the recorder checks for exited processes.
        run_command("sleep", 2.2)
        process.stdin.write(b"\n")
        assert process.stdout.readline() == b"done\n"
        # The recorder can read the mappings only while the thread exists.
        store.run_daemon("--dump")
    stacks = store.read_stacks(f"tgid:{process.pid}")
    store.assert_cpu_time(count_samples(stacks, "lifecycle", "run_in_thread"), 0.4)


def test_reused_pid_gets_symbols_of_current_program(store, temp_dir, lifecycle):
    programs = [build_lifecycle(temp_dir, name, "-no-pie", f"-DVERSION=run_in_{name}")
                for name in ("odd", "even")]
    store.record_command(lifecycle, "reuse", *programs)
    stacks = store.read_stacks()
    store.assert_cpu_time(count_samples(stacks, "odd", "run_in_odd"), 0.2)
    store.assert_cpu_time(count_samples(stacks, "even", "run_in_even"), 0.2)
    assert count_samples(stacks, "odd", "run_in_even") == 0
    assert count_samples(stacks, "even", "run_in_odd") == 0


def test_five_millisecond_processes_are_symbolized(store, cgroup, lifecycle):
    script = f"for i in $(seq 200); do {lifecycle} burn_cpu 5; done"
    with store.record_in_background("--cgroup", cgroup, *RECORD_FLAGS):
        run_command(*build_cgroup_command(cgroup, "sh", "-c", script))
    stacks = store.read_stacks(f"image:{lifecycle}")
    # Each process exceeds its 5 ms by up to one iteration.
    store.assert_cpu_time(stacks.filter_by_frame("run_in_program").total(), 1,
                          systematic_error=0.05)
    stacks.assert_min_percent(99.8, lambda stack: "[unknown]" not in stack)


def test_processes_shorter_than_period_are_counted_without_unrelated_ones(store, spin_process):
    script = 'exec 2>&1; TIMEFORMAT="%U %S"; time for i in {1..1500}; do /bin/true; done'
    seconds = sum(map(float, store.record_command("bash", "-c", script).stdout.split()))
    stacks = store.read_stacks()
    # Part of the time that a process takes to exit is not attributed to it.
    store.assert_cpu_time(stacks.total(), seconds, systematic_error=0.15)
    names = {stack[0] for stack in stacks}
    if store.count_lost_samples():
        # An exited process has no name if its fork record and its comm record were lost.
        names.discard("[unknown]")
    assert names == {"bash", "true"}


@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("replace", ["mv", "cp"])
def test_replaced_and_deleted_binary_keeps_symbols(store, temp_dir, build_id, replace):
    app = build_lifecycle(temp_dir, "app", "-DVERSION=run_in_old", f"-Wl,--build-id={build_id}")
    new = build_lifecycle(temp_dir, "new", "-DVERSION=run_in_new", f"-Wl,--build-id={build_id}")
    store.record_command("sh", "-c",
                         f"{app} burn_cpu 200; sh -c \"$FLUSH_COMMAND\"; {replace} {new} {app}; "
                         f"{app} burn_cpu 100; sh -c \"$FLUSH_COMMAND\"; rm {app}",
                         env=store.build_flush_environment())
    # Moving the store simulates a report on another host.
    store.path = shutil.move(store.path, temp_dir / "moved")
    stacks = store.read_stacks(f"image:{app}")
    store.assert_cpu_time(count_samples(stacks, "app", "run_in_old"), 0.2)
    store.assert_cpu_time(count_samples(stacks, "app", "run_in_new"), 0.1)


def test_binary_overwritten_before_indexing_gets_no_wrong_symbols(store, temp_dir):
    old, new = (build_lifecycle(temp_dir, name, f"-DVERSION=run_in_{name}")
                for name in ("old", "new"))
    # The compiler's large libraries delay the indexing of app.
    store.record_command("sh", "-c", f"""clang -x c -c -o /dev/null -include stdio.h /dev/null
                 cp {old} app; ./app burn_cpu 150; cp {new} app""", cwd=temp_dir)
    assert store.read_stacks("comm:app")
    assert not store.read_stacks().filter_by_frame("run_in_new")


def test_short_lived_processes_have_correct_uid(store, lifecycle):
    store.record_command("sh", "-c",
                         f"for i in $(seq 30); do {' '.join(NOBODY)} {lifecycle} burn_cpu 10; done")
    assert store.read_stacks().filter_by_frame("run_in_program")
    assert (store.read_stacks("user:65534").filter_by_frame("run_in_program")
            == store.read_stacks().filter_by_frame("run_in_program"))


def test_exiting_processes_have_correct_uid(store, cgroup):
    """A sample after exit_mm() has no user stack, and is often the only one of its process."""
    with store.record_in_background("--cgroup", cgroup.name, "--frequency", 1999):
        with store.pause_daemon():
            run_command(*build_cgroup_command(
                cgroup, "sh", "-c", f"for i in $(seq 200); do {' '.join(NOBODY)} true; done"))
    stacks = store.read_stacks("comm:true").filter_by_frame("do_exit_[k]")
    assert stacks and stacks == store.read_stacks("comm:true", "user:65534").filter_by_frame(
        "do_exit_[k]")


def test_huge_binary_without_build_id_does_not_stall_recorder(store, temp_dir):
    program = build_lifecycle(temp_dir, "huge", "-Wl,--build-id=none")
    os.truncate(program, 8 << 30)
    assert store.record_command(program, "burn_cpu", 200).stderr == ""
    store.assert_cpu_time(count_samples(store.read_stacks(), "huge", "run_in_program"), 0.2)


def assert_lost_samples_are_counted(store, seconds):
    """Assert that stored and lost samples cover `seconds` of CPU time at 4000 Hz."""
    min_count, max_count = store.get_sample_range(seconds, 4000, systematic_error=0.1)
    lost_count = int(re.search(r"Lost: (\d+)", store.run_report().stdout)[1])
    sample_count = store.read_stacks().total()
    # lost_count has no upper bound, because it includes the fork and mmap records of other tasks.
    assert min_count - lost_count <= sample_count <= max_count


def test_lost_records_are_counted_and_mappings_are_reread(store, cgroup, lifecycle, library):
    script = f"read go; taskset -pc 0 $$ >/dev/null; exec {lifecycle} load-later {library}"
    with run_in_background(*build_cgroup_command(cgroup, "sh", "-c", script), bufsize=0,
                           stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process, \
            store.record_in_background("--cgroup", cgroup, "--frequency", 4000, "--no-bpf"):
        with store.pause_daemon():
            process.stdin.write(b"\n")
            assert process.stdout.readline() == b"loaded\n"
        store.run_daemon("--dump")
        # The kernel reports a loss only with the next record of the same CPU's ring buffer.
        run_command("taskset", "-c", 0, "true")
        store.run_daemon("--dump")
        # The recorder rereads the mappings of a process at most once per second.
        time.sleep(1)
        process.stdin.write(b"\n")
        assert process.stdout.readline() == b"done\n"
    assert store.read_stacks().filter_by_frame("run_in_library").total() > 200
    assert_lost_samples_are_counted(store, 0.5)


def test_overloaded_recorder_subsamples_without_bias(store, cgroup, spin_process):
    def overflow_rings():
        with store.pause_daemon():
            wait_for_cpu_time(spin_process.pid, 0.1)
        store.run_daemon("--dump")
        return store.get_status()["shed"]

    with store.record_in_background("--cgroup", cgroup, "--frequency", 4000, "--no-bpf"):
        (cgroup / "cgroup.procs").write_text(str(spin_process.pid))
        start_seconds = get_cpu_seconds(spin_process.pid)
        wait_until(overflow_rings)
        wait_until(lambda: store.get_status()["samples"] > 8000, interval=0.1)
        spin_process.send_signal(signal.SIGSTOP)
        used_seconds = get_cpu_seconds(spin_process.pid) - start_seconds
    assert "their weights were scaled up" in store.run_report().stdout
    # Weighted samples have a higher variance than their count implies.
    store.read_stacks().assert_split("hot_a", "hot_b", systematic_error=4)
    assert_lost_samples_are_counted(store, used_seconds)


def test_cgroup_recording_excludes_other_processes(store, spin_path, lifecycle, cgroup):
    unrelated_process = run_in_background(lifecycle, "burn_cpu", 60000)
    with unrelated_process, store.record_in_background("--cgroup", cgroup.name, *RECORD_FLAGS):
        run_command(*build_cgroup_command(cgroup, spin_path, 0.5))
    stacks = store.read_stacks()
    store.assert_cpu_time(stacks.filter_by_frame("main").total(), 0.5)
    assert not stacks.filter_by_frame("run_in_program")
    assert (store.read_stacks(f"cgroup:/{cgroup.name}").total()
            >= stacks.filter_by_frame("main").total())


def test_multiple_events_and_tracepoint_are_recorded(store):
    events = ["-e", "cpu-clock:200000:0:1:0", "-e", "page-faults,syscalls:sys_enter_write:10"]
    mount = 'cd /sys/kernel; mountpoint -q tracing || mount -t tracefs none tracing; exec "$@"'
    run_command("unshare", "--mount", "sh", "-c", mount,
                "sh", *store.build_command("sysprofd", *events, "--"), "dd", "if=/dev/zero",
                "of=/dev/null", "bs=1M", "count=1000", "status=none")
    assert store.read_stacks("event:syscalls:sys_enter_write").total() == pytest.approx(100, abs=3)
    assert store.read_stacks("event:page-faults").total() >= 256
    in_kernel = store.read_stacks("event:cpu-clock")
    assert in_kernel.get_percent(lambda stack: stack[-1].endswith("_[k]")) == 100
    # execve() enables the events before it sets the command name.
    in_kernel.assert_min_percent(99, lambda stack: stack[0] == "dd")


SQL = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 800000)
         SELECT count(DISTINCT i * 7919 % 100003) FROM n"""
PYTHON = "for i in range(15): sorted({str(n * i): n for n in range(100000)})"
REAL_PROGRAMS = {
    "xz": ["sh", "-c", "head -c 2000000 /usr/bin/python3 | xz -6 >/dev/null"],
    "sqlite3": ["/usr/bin/sqlite3", ":memory:", SQL],
    "python3": ["/usr/bin/python3", "-c", PYTHON],
    "dd": ["dd", "if=/dev/urandom", "of=/dev/null", "bs=512", "count=300000", "status=none"],
}


def count_perf_samples(perf_data_path):
    """Return perf's sample counts by symbol, omitting unknown symbols, and its total count."""
    script = run_command("perf", "script", "-i", perf_data_path, "-F", "comm,ip,sym,dso").stdout
    rows = re.findall(r"^\s*(\S+)\s+[0-9a-f]+ (.+) \((.+)\)$", script, re.M)
    counts = {}
    for _, symbol, image in rows:
        name = symbol.split("@")[0] + ("_[k]" if "kernel" in image else "")
        counts[name] = counts.get(name, 0) + 1
    counts.pop("[unknown]", None)
    return counts, len(rows)


@pytest.mark.usefixtures("shared_symbols")
@pytest.mark.parametrize("name", REAL_PROGRAMS)
def test_profile_matches_perf_and_cpu_time(store, temp_dir, name):
    # perf attaches by pid, so its own CPU time is not part of the sysprofd recording.
    timed = ["bash", "-c", 'TIMEFORMAT="cpu %U %S"; time "$@"', "bash", *REAL_PROGRAMS[name]]
    with run_in_background("sh", "-c", 'read go; "$@"; read end', "sh",
                           *timed, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL,
                           stderr=subprocess.PIPE) as process:
        os.mkfifo(temp_dir / "control")
        os.mkfifo(temp_dir / "ack")
        perf = ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", 3001, "-p", process.pid,
                "-o", temp_dir / "perf.data", f"--control=fifo:{temp_dir}/control,{temp_dir}/ack"]
        with run_in_background(*perf) as perf_process, store.record_in_background(
                "--pid", process.pid, "--event", "cpu-clock:400000", "--no-callgraph"):
            (temp_dir / "control").write_text("ping\n")
            with open(temp_dir / "ack") as ack:
                ack.readline()
            os.write(process.stdin.fileno(), b"\n")
            seconds = sum(map(float, process.stderr.readline().split()[-2:]))
            perf_process.send_signal(signal.SIGINT)
            perf_process.wait(60)

    actual_counts = store.read_stacks("--native").count_leaves()
    actual_total = actual_counts.total()
    store.assert_cpu_time(actual_total, seconds, 2500)
    perf_counts, perf_total = count_perf_samples(temp_dir / "perf.data")
    # A per-CPU timer also samples where interrupts are re-enabled after a context switch, while
    # perf's per-task timer is stopped there.
    perf_counts = {symbol: count for symbol, count in perf_counts.items()
                   if not re.search("unlock_irq|finish_task_switch", symbol)}
    assert perf_counts
    unmatched_count = 0
    for symbol in sorted(perf_counts, key=perf_counts.get, reverse=True)[:10]:
        fraction = perf_counts[symbol] / perf_total
        actual_fraction = actual_counts[symbol] / actual_total
        # A small count can underestimate the variance, so use the larger estimate.
        variance = max(value * (1 - value) for value in (fraction, actual_fraction))
        error = math.sqrt(variance * (1 / perf_total + 1 / actual_total))
        if actual_counts[symbol] or fraction < SIGMA_COUNT * error:
            # The interrupts of each profiler perturb the code that the other one samples.
            tolerance = SIGMA_COUNT * error + 0.002 + 0.2 * fraction
            assert abs(actual_fraction - fraction) < tolerance, symbol
        else:
            unmatched_count += 1
    # A function can have aliases, such as memcpy and memmove.
    assert unmatched_count <= 1, (perf_counts, actual_counts.most_common(15))
