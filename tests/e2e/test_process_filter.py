"""Tests which processes a command or --pid recording includes when root samples per CPU."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

from harness import (compile_c, get_cpu_seconds, get_process_state, read_steal_seconds,
                     run_in_background, wait_for_cpu_time, wait_until)

DETACHED_ROW = "[unsampled: programs that changed credentials]"
FREQUENCY = 999


@contextlib.contextmanager
def start_shell():
    """Yield a shell that reads commands from a pipe, and kill its process group afterwards."""
    with run_in_background("sh", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                           start_new_session=True) as shell:
        try:
            yield shell
        finally:
            os.killpg(shell.pid, signal.SIGKILL)


@contextlib.contextmanager
def kill_on_exit(pid):
    """Kill the process `pid`, which is not a child of this one, when the block exits."""
    try:
        yield
    finally:
        os.kill(pid, signal.SIGKILL)


def run_script(shell, script):
    """Run `script` in `shell`, and return the one line that it prints."""
    print(script, file=shell.stdin, flush=True)
    return shell.stdout.readline()


def count_samples(store, comm):
    return store.read_stacks().filter_by(lambda stack: stack[0] == comm).total()


def assert_process_is_sampled(store, pid, comm):
    """Resume the stopped process `pid` for 0.3 s of CPU time, and compare its new samples."""
    store.run_daemon("--dump")
    initial_count, initial_seconds = count_samples(store, comm), get_cpu_seconds(pid)
    os.kill(pid, signal.SIGCONT)
    wait_for_cpu_time(pid, 0.3)
    os.kill(pid, signal.SIGSTOP)
    store.run_daemon("--dump")
    # get_cpu_seconds() has a resolution of 10 ms for each of user and system time.
    store.assert_cpu_time(count_samples(store, comm) - initial_count,
                          get_cpu_seconds(pid) - initial_seconds, systematic_error=0.1)


def test_restarted_recorder_includes_orphans_and_excludes_older_children(
        store, temp_dir, spin_path):
    older, orphan = (shutil.copy(spin_path, temp_dir / name) for name in ("older", "orphan"))
    with start_shell() as shell:
        run_script(shell, f"{older} 60 & echo $!")
        with store.record_in_background("--pid", shell.pid, "--no-bpf", "--frequency", FREQUENCY):
            orphan_pid = int(run_script(shell, f"echo $({orphan} 60 >/dev/null & echo $!)"))
            # count_samples() fails on a store without samples.
            wait_for_cpu_time(orphan_pid, 0.05)
            store.run_daemon("--dump")
            os.kill(orphan_pid, signal.SIGSTOP)
            first_recorder = store.get_status()["recorder_pid"]
            os.kill(first_recorder, signal.SIGKILL)
            wait_until(lambda: store.get_status()["recorder_pid"] not in (0, first_recorder))
            assert_process_is_sampled(store, orphan_pid, "orphan")
    assert count_samples(store, "older") == 0


def test_child_is_sampled_after_lost_fork_record(store, temp_dir, spin_path):
    older, child = (shutil.copy(spin_path, temp_dir / name) for name in ("older", "child"))
    # Each executable mapping is one record, so these fill the ring of every CPU.
    fill_rings = temp_dir / "fill_rings.py"
    fill_rings.write_text(
        "import mmap, os\n"
        "for cpu in os.sched_getaffinity(0):\n"
        "    os.sched_setaffinity(0, [cpu])\n"
        "    for _ in range(12000):\n"
        "        mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_EXEC).close()\n"
        "    for _ in range(20):\n"
        "        open('/proc/self/comm', 'w').write('fill')\n")
    with start_shell() as shell:
        run_script(shell, f"{older} 60 & echo $!")
        with store.record_in_background("--pid", shell.pid, "--no-bpf", "--no-callgraph",
                                        "--frequency", FREQUENCY):
            with store.pause_daemon():
                child_pid = int(run_script(
                    shell, f"{sys.executable} {fill_rings}; {child} 60 & sleep 0.1; echo $!"))
            store.run_daemon("--dump")
            os.kill(child_pid, signal.SIGSTOP)
            assert_process_is_sampled(store, child_pid, "child")
            assert store.get_status()["lost"] > 0
    assert count_samples(store, "older") == 0


def test_unrelated_process_with_reused_pid_is_excluded(store, temp_dir, spin_path):
    unrelated = shutil.copy(spin_path, temp_dir / "unrelated")
    launcher = compile_c(temp_dir / "run_with_pid", "run_with_pid.c")
    threaded = "import os, threading; threading.Thread().start(); print(os.getpid())"
    with start_shell() as shell:
        with store.record_in_background("--pid", shell.pid, "--no-bpf", "--frequency", FREQUENCY):
            pid = int(run_script(shell, f"echo $({sys.executable} -c '{threaded}'; sleep 0.02)"))
            with run_in_background(launcher, pid, unrelated, 60):
                wait_until(lambda: get_process_state(pid))
                with kill_on_exit(pid):
                    wait_for_cpu_time(pid, 0.2)
                    # The recorder detects the reuse by the start time of the running process.
                    store.run_daemon("--dump")
    stacks = store.read_stacks()
    assert stacks.total() > 0 and stacks.filter_by_frame("hot_a").total() == 0
    max_count = 150 + (read_steal_seconds() - store.initial_steal_seconds) * FREQUENCY
    assert stacks.filter_by(lambda stack: stack[0].startswith("python")).total() < max_count


def test_credential_change_gets_unsampled_row(store, spin_path):
    command = store.build_command("sysprofd", "--frequency", FREQUENCY, "--", "sh", "-c",
                                  f"setpriv --euid=65534 {spin_path} 60 & echo $!; wait")
    with run_in_background(*command, stdout=subprocess.PIPE) as daemon:
        pid = int(daemon.stdout.readline())
        with kill_on_exit(pid):
            wait_for_cpu_time(pid, 0.4)
            os.kill(pid, signal.SIGSTOP)
            seconds = get_cpu_seconds(pid)
            # The time is attributed to the process only if the recorder finds it still running.
            store.run_daemon("--dump")
        assert daemon.wait(120) == 0
    stacks = store.read_stacks()
    store.assert_cpu_time(stacks.filter_by_frame(DETACHED_ROW).total(), seconds)
    stacks.filter_by(lambda stack: stack[0] == "spin").assert_min_percent(
        95, lambda stack: DETACHED_ROW in stack)
    assert "changes credentials" in store.run_report().stdout
