"""Tests that off-CPU time agrees with the programs' and the kernel's own accounting."""

import contextlib
import json
import math
import os
import pathlib
import signal
import subprocess
import time

import pytest

from harness import (SIGMA_COUNT, Stacks, build_cgroup_command, compile_c, get_binomial_tolerance,
                     read_steal_seconds, run_command, run_in_background, wait_until)
from waits import read_state_seconds

# The sampling period of a command's recording, in seconds.
PERIOD = 0.001
PIN_TO_CPU = ["taskset", "-c", max(os.sched_getaffinity(0))]


@pytest.fixture
def program(temp_dir):
    return compile_c(temp_dir / "wait_times", "wait_times.c")


def get_steal_seconds(store):
    return read_steal_seconds() - store.initial_steal_seconds


@contextlib.contextmanager
def run_blocked_program(program, *prefix):
    """Yield a process whose only thread is blocked in a read of its standard input."""
    with run_in_background(*prefix, program, "threads", 0, stdin=subprocess.PIPE,
                           stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        wait_until(lambda: "pipe" in pathlib.Path(f"/proc/{process.pid}/wchan").read_text())
        yield process


def read_blocked_seconds(store, *arguments):
    """Return the time of the complete stacks in which run_blocked_program() waits."""
    folded = store.run_report("--off-cpu", "--format=folded", "state:pipe", *arguments, status=None)
    return Stacks.parse_folded(folded.stdout).filter_by(
        lambda stack: stack[1] == "_start" and "run_threads" in stack).total() / 1e6


def read_recorded_seconds(store):
    rows = json.loads(store.run_report("--off-cpu", "--timeline", "--format=json",
                                       "state:pipe").stdout)["rows"]
    return sum({row["epoch"]: row["recorded_seconds"] for row in rows}.values())


@pytest.mark.sanitized_if(unit_us=200)
@pytest.mark.parametrize("round_count, unit_us", [(800, 200), (20, 8000)])
def test_states_match_program_accounting(store, program, round_count, unit_us):
    expected = json.loads(store.record_command(program, "split", round_count, unit_us).stdout)
    tid, lifetime = expected.pop("tid"), expected.pop("lifetime")
    measured = read_state_seconds(store, "--wall", f"tid:{tid}")
    steal_seconds = get_steal_seconds(store)
    for state, seconds in expected.items():
        sampling_error = SIGMA_COUNT * math.sqrt(max(seconds, PERIOD) * PERIOD)
        tolerance = max(0.03 * lifetime, sampling_error) + steal_seconds
        assert abs(measured[state] - seconds) <= tolerance, (state, measured, expected)
    cpu_error = SIGMA_COUNT * math.sqrt(expected["running"] * PERIOD)
    assert abs(measured.total() - lifetime) <= 0.03 * lifetime + cpu_error + steal_seconds
    waits = store.read_stacks("--off-cpu", f"tid:{tid}", "symbol:measure_split")
    period_count = waits.total() / 1e6 / PERIOD
    assert waits.get_complete_percent() >= 99.9 - get_binomial_tolerance(99.9, period_count), waits

    for state, waiter, waker in ("lock", "take_mutex", "hold_mutex"), ("pipe", "read_pipe",
                                                                       "serve_split"):
        stacks = store.read_stacks("--wakers", f"tid:{tid}", f"state:{state}")
        # A waker is not captured for the part of a wait that a busy CPU adds after the wakeup.
        stacks = stacks.filter_by_frame("[woken by wait_times]")
        assert stacks.get_percent(lambda stack: waiter in stack and waker in stack) > 90
        assert stacks.total() / 1e6 > measured[state] / 2


def test_runnable_time_matches_schedstat_and_names_cpu_holder(store, program, spin_path):
    with run_in_background(*PIN_TO_CPU, spin_path, 3600):
        expected = json.loads(store.record_command(*PIN_TO_CPU, program, "compute", 500).stdout)
    measured = read_state_seconds(store, "--off-cpu", f"tid:{expected['tid']}")["runnable"]
    # The counter includes waits before the recording starts, and waits under PERIOD are sampled.
    tolerance = 0.05 * expected["runnable"] + 0.05 + get_steal_seconds(store)
    assert expected["runnable"] - tolerance <= measured
    # The program reads its counter shortly before it exits, and may be preempted in between.
    in_compute = store.read_stacks("--off-cpu", "state:runnable").filter_by_frame("compute")
    assert 0 < in_compute.total() / 1e6 <= expected["runnable"] + tolerance
    holders = store.read_stacks("--wakers", "state:runnable")
    assert holders.filter_by_frame("[CPU held by spin]")


def test_cpu_quota_matches_cgroup_statistics(store, program, cpu_cgroup):
    if (cpu_cgroup / "cpu.max").exists():
        (cpu_cgroup / "cpu.max").write_text("5000 100000")
    else:
        (cpu_cgroup / "cpu.cfs_quota_us").write_text("5000")
    store.record_command(*PIN_TO_CPU, *build_cgroup_command(cpu_cgroup, program, "compute", 100))
    statistics = dict(map(str.split, (cpu_cgroup / "cpu.stat").read_text().splitlines()))
    expected = (int(statistics.get("throttled_time", 0)) / 1e9
                + int(statistics.get("throttled_usec", 0)) / 1e6)
    stacks = store.read_stacks("--off-cpu", "state:cpu-quota")
    # The group can also be throttled for up to two periods as the program exits.
    assert 0.9 * expected - 0.2 <= stacks.total() / 1e6
    assert stacks.total() / 1e6 <= 1.1 * expected + 0.2 * (1 + os.getloadavg()[0])
    assert stacks.most_common(1)[0][0].count("compute") == 1


def test_one_long_wait_is_found_among_short_ones(store, program):
    store.record_command(*PIN_TO_CPU, program, "switch", 30000, 300, flags=["--frequency", 10])
    stacks = store.read_stacks("--wakers", "state:pipe").filter_by_frame("read_pipe_once")
    [(stack, microseconds)] = stacks.most_common(1)
    # The store rounds a duration by up to 0.2%.
    assert microseconds >= 299_000 and "echo_bytes" in stack


def test_interrupted_task_is_not_a_waker(store, program):
    script = '"$0" compute 600 & "$0" split 60 1000; wait'
    store.record_command(*PIN_TO_CPU, "sh", "-c", script, program)
    stacks = store.read_stacks("--wakers", "state:sleep")
    assert stacks.filter_by_frame("[interrupt]").filter_by_frame("hrtimer_wakeup_[k]")
    assert not stacks.filter_by(lambda stack: any("[woken by" in frame for frame in stack))
    assert not stacks.filter_by_frame("compute")


@pytest.mark.sanitized
def test_wait_that_predates_daemon_is_spread_over_its_seconds(store, program):
    with run_blocked_program(program) as process:
        with store.record_in_background("--pid", process.pid):
            wait_until(lambda: read_blocked_seconds(store) > 2, interval=0.3)
            status = store.get_status()
    assert status["off_cpu"] and status["off_cpu_samples"] == 1
    rows = json.loads(store.run_report("--off-cpu", "--timeline", "--format=json").stdout)["rows"]
    assert len(rows) >= 3
    for row in rows[1:-1]:
        assert row["seconds"] == pytest.approx(row["recorded_seconds"], abs=0.01)


def test_open_wait_counts_once_across_recorder_restart(store, program):
    with run_blocked_program(program) as process:
        with store.record_in_background("--pid", process.pid):
            wait_until(lambda: read_blocked_seconds(store), interval=0.2)
            old_pid = store.get_status()["recorder_pid"]
            os.kill(old_pid, signal.SIGKILL)
            wait_until(lambda: store.get_status().get("recorder_pid") not in (None, 0, old_pid))
            before = read_blocked_seconds(store)
            wait_until(lambda: read_blocked_seconds(store) > before + 0.5, interval=0.2)
    assert read_blocked_seconds(store) <= read_recorded_seconds(store) + 0.01


def test_open_wait_ends_when_its_thread_is_woken(store, program, cgroup):
    with run_blocked_program(program, *build_cgroup_command(cgroup)) as process:
        start = time.monotonic()
        with store.record_in_background("--cgroup", cgroup):
            wait_until(lambda: read_blocked_seconds(store) >= 0.5, interval=0.2)
            process.stdin.close()
            process.wait()
            elapsed_seconds = time.monotonic() - start
            seconds = read_blocked_seconds(store)
            time.sleep(0.3)
    assert 0.5 <= read_blocked_seconds(store) == seconds <= elapsed_seconds
    # The waker is outside the cgroup, so only its name and its kernel frames are stored.
    [stack] = store.read_stacks("--wakers", "state:pipe")
    assert "pipe_release_[k]" in stack and not any("Py" in frame for frame in stack)


def test_cgroup_recording_has_only_its_own_waits(store, program, cgroup):
    with (run_blocked_program(program, *build_cgroup_command(cgroup / "inner")) as inside,
          run_blocked_program(program)):
        with store.record_in_background("--cgroup", cgroup):
            wait_until(lambda: read_blocked_seconds(store), interval=0.2)
    rows = json.loads(store.run_report("--off-cpu", "--by=tgid,cgroup",
                                       "--format=json").stdout)["rows"]
    assert {(row["tgid"], row["cgroup"]) for row in rows} == {(inside.pid, f"/{cgroup.name}/inner")}


def test_waits_are_recorded_in_pid_namespace(store, program):
    result = run_command("unshare", "--pid", "--fork", "--mount-proc",
                         *store.build_command("sysprofd", "--", program, "split", 20, 5000))
    stacks = store.read_stacks("--wakers", "state:lock", f"tid:{json.loads(result.stdout)['tid']}")
    assert stacks.filter_by_frame("take_mutex").filter_by_frame("hold_mutex")


@pytest.mark.parametrize("flag", ["--no-off-cpu", "--no-bpf", "--no-callgraph"])
def test_report_names_why_waits_are_missing(store, spin_process, flag):
    with store.record_in_background("--pid", spin_process.pid, flag):
        assert f"off-CPU:  not recorded: {flag} was given" in store.run_daemon("--status").stdout
        store.wait_for_stacks(bool)
    assert f"{flag} was given" in store.run_report("--off-cpu", status=1).stderr


def test_status_shows_cost_of_scheduler_hooks(store, program):
    with run_in_background(program, "switch", 10**9) as process:
        with store.record_in_background("--pid", process.pid):
            wait_until(lambda: store.get_status()["scheduler_hook_seconds"] > 0.005, interval=0.2)
            assert "; scheduler hooks: " in store.run_daemon("--status").stdout
