"""Tests durability under crashes, corruption, full disks and size limits."""

import itertools
import os
import random
import re
import shutil
import signal
import subprocess
import time

import pytest

from harness import Store, compile_c, run_command, run_in_background, wait_until

KILL_COUNT = int(os.environ.get("SYSPROFD_TEST_KILLS", 8))


def count_verified_samples(store):
    return int(re.search(r"(\d+) samples", store.run_daemon("--check").stdout)[1])


def test_random_kills_lose_no_flushed_samples(store, spin_process):
    rng = random.Random(1)
    flushed_count = 0
    for _ in range(KILL_COUNT):
        store.run_daemon("--start", "--pid", spin_process.pid, "--frequency", 2000, "--no-bpf")
        status = store.get_status()
        store.run_daemon("--dump")
        flushed_count += status["samples"]
        # Continuous flushes make it likely that SIGKILL arrives during a commit.
        flush_command = store.build_command("sysprofd", "--dump")
        with run_in_background("sh", "-c", 'while "$@" 2>/dev/null; do :; done', "sh",
                               *flush_command):
            time.sleep(rng.uniform(0, 0.08))
            store.kill_daemon(status)
        stored_count = count_verified_samples(store)
        assert stored_count >= flushed_count
        flushed_count = stored_count
    assert store.read_stacks().total() == flushed_count > 0


def test_samples_are_flushed_automatically_within_ten_seconds(store, spin_process):
    with store.record_in_background("--pid", spin_process.pid):
        first_flush_count = wait_until(lambda: count_verified_samples(store), interval=0.2)
    assert first_flush_count <= store.get_sample_range(10, frequency=99)[1]


@pytest.mark.sanitized
def test_corruption_is_reported_and_limited_to_one_block(store, spin_process):
    with store.record_in_background("--pid", spin_process.pid, "--frequency", 999):
        for _ in range(3):
            min_count = store.get_status()["samples"] + 100
            wait_until(lambda: store.get_status()["samples"] > min_count)
            store.run_daemon("--dump")
    total_count = store.read_stacks().total()
    corrupted_path = store.path / "samples" / "1" / "common"
    with open(corrupted_path, "r+b") as file:
        file.seek(12)
        file.write(b"damage")

    stderr = store.run_daemon("--check", status=1).stderr
    lost_count = int(re.search(r"1/common is damaged: (\d+) samples", stderr)[1])
    assert 0 < lost_count < total_count - 50
    assert store.read_stacks().total() == total_count - lost_count
    assert "Damaged" in store.run_report().stdout


def test_recording_resumes_after_full_disk(temp_dir, spin_process):
    # The tmpfs is mounted in a separate mount namespace, and accessed through namespace_process.
    script = f"mount -t tmpfs -o size=16m,mode=755 none {temp_dir}; echo; read end"
    with run_in_background("unshare", "--mount", "sh", "-c", script, stdin=subprocess.PIPE,
                           stdout=subprocess.PIPE) as namespace_process:
        namespace_process.stdout.readline()

        class NamespacedStore(Store):
            def build_command(self, tool, *arguments):
                return ["nsenter", "--mount", "--target", namespace_process.pid,
                        *super().build_command(tool, *arguments)]

        store = NamespacedStore(temp_dir / "store")
        filler = f"/proc/{namespace_process.pid}/root{temp_dir}/filler"
        with store.record_in_background("--pid", spin_process.pid, "--frequency", 999):
            store.run_daemon("--dump")
            run_command("dd", "if=/dev/zero", f"of={filler}", "bs=64k", status=1)
            while not store.get_status()["dropped"]:
                assert "full" in store.run_daemon("--dump", status=1).stderr
            os.unlink(filler)
            store.run_daemon("--dump")
            resumed_count = store.get_status()["samples"]
            wait_until(lambda: store.get_status()["samples"] > resumed_count + 50)
            sample_count = store.get_status()["samples"]
        assert count_verified_samples(store) >= sample_count
        assert "Dropped" in store.run_report().stdout


def test_reports_stay_consistent_during_retention(store, spin_path):
    store.record_command(spin_path, 0.2, flags=["--session", "kept"])
    kept_count = store.read_stacks("session:kept").total()
    assert kept_count > 0
    store.record_command(spin_path, 0.2)
    store.edit_metadata("shift", -3 * 86400)

    def read_steps():
        return store.query_catalog("SELECT session, step FROM segments ORDER BY session")

    def is_rolled_up():
        assert store.read_stacks("session:kept").total() == kept_count
        return "kept|60" in read_steps()

    # Retention has a timeout once the command has exited, so the command waits for the roll-up.
    with run_in_background(*store.build_command("sysprofd", "--retain", "2d", "--append", "cat"),
                           stdin=subprocess.PIPE) as daemon:
        wait_until(is_rolled_up, interval=0)
        daemon.communicate(timeout=120)
    assert daemon.returncode == 0
    assert read_steps() == ["current|1", "kept|60"]
    assert store.read_stacks("session:kept").total() == kept_count


def test_symbol_indexes_count_towards_max_size(store, temp_dir):
    # This index alone exceeds --max-size, so retention cannot free space for it by trimming others.
    names = temp_dir / "names.s"
    names.write_text("".join(f"{'f' * 900}{i}: ret\n" for i in range(19000)))
    program = compile_c(temp_dir / "large", "spin.c", names, "-Wa,--noexecstack")
    result = store.record_command(program, 0.05, flags=["--max-size", "16M"])
    used_bytes = int(run_command("du", "-s", "--block-size=1", store.path).stdout.split()[0])
    assert used_bytes <= 16 << 20
    assert f"cannot save the symbols of {program}: the store or its disk is full" in result.stderr
    # The report can still read symbols from the binary itself.
    assert "hot_a" in store.run_report("-l").stdout


def test_command_is_still_recorded_after_recorder_crash(store, temp_dir, spin_path):
    store.record_command(shutil.copy(spin_path, temp_dir / "earlier"), 0.05)
    command = store.build_command("sysprofd", "--", "sh", "-c",
                                  f"{spin_path} 3600 & read end; kill $!")
    with run_in_background(*command, stdin=subprocess.PIPE) as daemon:
        wait_until(lambda: store.get_status().get("samples", 0) > 50)
        os.kill(store.get_status()["recorder_pid"], signal.SIGKILL)
        sample_count = store.get_status()["samples"]
        try:
            wait_until(lambda: store.get_status()["samples"] > sample_count + 300)
        finally:
            daemon.communicate(b"\n")
    assert store.read_stacks().filter_by_frame("hot_a").total() > 150
    assert {stack[0] for stack in store.read_stacks("session:previous")} == {"earlier"}


@pytest.mark.usefixtures("shared_symbols")
def test_report_blocked_on_stdout_does_not_block_reset(store):
    store.record_command("clang++", "-x", "c++", "-fsyntax-only", "-include", "regex", "/dev/null")
    command = store.build_command("sysreport", "--format=folded")
    with run_in_background(*command, stdout=subprocess.PIPE) as report:
        report.stdout.read(1)
        store.run_daemon("--reset")
        assert report.poll() is None


@pytest.fixture
def make_large_build(temp_dir):
    """A function that returns a new build of spin, with 0.8 MB of symbols, on each call."""
    names = temp_dir / "names.s"
    names.write_text("".join(f"{'f' * 60}{i}: ret\n" for i in range(10000)))
    run_command("gcc", "-c", "-Wa,--noexecstack", "-o", temp_dir / "names.o", names)
    build_numbers = itertools.count()
    return lambda: compile_c(temp_dir / "program", "spin.c", temp_dir / "names.o",
                             f"-Wl,--build-id=0x{next(build_numbers):016x}")


def record_in_small_store(store, program):
    result = store.record_command(program, 0.03, flags=["--max-size", "16M", "--no-callgraph"])
    for index in (store.path / "symbols").iterdir():
        os.utime(index, (0, 0))
    return result


def test_per_user_symbol_quota_protects_samples_and_other_users(store, make_large_build):
    def record_as_user(user):
        program = make_large_build()
        os.chown(program, user, user)
        return record_in_small_store(store, program).stderr

    logs = [record_as_user(54321) for _ in range(14)]
    assert "share of --max-size" not in logs[0] and "share of --max-size" in "".join(logs)
    record_as_user(54322)
    assert len(store.query_catalog("SELECT id FROM segments")) == 15
    indexes = [list((store.path / "symbols").glob(f"*-u{user}.sym")) for user in (54321, 54322)]
    assert indexes[0] and indexes[1]
    assert sum(index.stat().st_size for index in indexes[0]) <= (16 << 20) / 5
