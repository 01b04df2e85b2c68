"""Tests that CPU time without a reliable stack is reported in a row that names the cause."""

import math
import os
import shutil
import subprocess

from harness import (BIN, SIGMA_COUNT, Store, build_user_command, compile_c, read_steal_seconds,
                     run_command, run_in_background, unused_uids)

DETACHED_ROW = "[unsampled: programs that changed credentials]"
EQUAL_THREADS_ROW = "[unsampled: short threads of equal duration]"


def test_unprivileged_equal_threads_get_unsampled_row(temp_dir):
    thread_count, half_us, frequency = 40, 22_500, 99
    program = compile_c(temp_dir / "equal_threads", "equal_threads.c")
    # The user may be unable to read the build directory.
    for name in "sysprofd", "sysprofd-symbols":
        shutil.copy(BIN / name, temp_dir)
    uid = next(unused_uids)
    store = Store(temp_dir / "home" / "store")
    store.path.parent.mkdir()
    os.chown(store.path.parent, uid, uid)
    run_command(*build_user_command(uid), temp_dir / "sysprofd", "--session-dir", store.path,
                "--frequency", frequency, "--", program, thread_count, 20, half_us)
    run_command("chown", "-R", "0:0", store.path)
    stacks = store.read_stacks()
    expected = thread_count * 2 * half_us / 1e6 * frequency
    assert stacks.total() + store.count_lost_samples() >= 0.97 * expected, stacks
    assert stacks.filter_by_frame(EQUAL_THREADS_ROW).total() > thread_count / 2, stacks
    # Steal time of a quarter period can make a thread's duration distinct, and it then keeps its
    # three samples.
    steal_periods = (read_steal_seconds() - store.initial_steal_seconds) * frequency
    max_count = thread_count / 2 + 3 * 4 * steal_periods
    assert stacks.filter_by_frame("run_thread").total() < max_count, stacks
    assert "equal duration were all sampled" in store.run_report().stdout


def test_short_setuid_programs_get_unsampled_row(store, temp_dir):
    frequency, batch_count, batch_size = 1000, 5, 4
    program = compile_c(temp_dir / "timing", "timing.c")
    os.chown(program, 65534, 65534)
    program.chmod(0o4755)
    script = f"""echo; while read line; do
        for i in $(seq {batch_size}); do "$0" user 0.01; done; done"""
    command = store.build_command("sysprofd", "--frequency", frequency, "--", "sh", "-c", script,
                                  program)
    with run_in_background(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                           text=True) as daemon:
        daemon.stdout.readline()
        lines = []
        # The processes exit before the recorder can read their CPU clocks. Each pause is short,
        # because the ring buffers also receive the samples of tasks that concurrent tests record.
        for _ in range(batch_count):
            with store.pause_daemon():
                os.write(daemon.stdin.fileno(), b"\n")
                lines += [daemon.stdout.readline() for _ in range(2 * batch_size)]
            store.run_daemon("--dump")
        daemon.stdin.close()
        assert daemon.wait(timeout=60) == 0
    seconds = [float(line.split()[1]) for line in lines if line.startswith("total")]
    assert len(seconds) == batch_count * batch_size
    stacks = store.read_stacks()
    detached_count = stacks.filter_by_frame(DETACHED_ROW).total()
    # Each total includes the sampled time before the exec, and excludes the exit.
    sample_count = stacks.total() - detached_count
    expected = sum(seconds) * frequency
    sampling_error = SIGMA_COUNT * math.sqrt(sample_count + 1)
    steal_count = (read_steal_seconds() - store.initial_steal_seconds) * frequency
    assert stacks.total() + store.count_lost_samples() >= 0.97 * expected - sampling_error, stacks
    assert detached_count <= 1.2 * expected + sampling_error + steal_count, stacks
