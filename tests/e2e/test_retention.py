"""Tests that retention deletes only what it must, and logs each deletion with its reason."""

import glob
import os
import pty
import re
import shutil
import subprocess
import time

import pytest

from harness import BIN, Store, run_command, run_in_background, wait_until

DAY = 86400


def make_fake_clock_environment(offset):
    """Return an environment that shifts the wall clock by `offset`, but not CLOCK_BOOTTIME."""
    (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    return dict(os.environ, LD_PRELOAD=library, FAKETIME=offset, FAKETIME_DONT_FAKE_MONOTONIC="1",
                NO_FAKE_STAT="1")


def record_history(store, process, *flags, session="current", **options):
    """Record `process` with --pid, which adds a non-command segment; return the daemon's stderr."""
    command = store.build_command("sysprofd", "--pid", process.pid, "--frequency", 999, "--no-bpf",
                                  "--session", session, *flags)
    with run_in_background(*command, stderr=subprocess.PIPE, text=True, **options) as daemon:
        wait_until(lambda: store.get_status("--session", session).get("samples", 0) >= 10)
        daemon.terminate()
        log = daemon.communicate(timeout=120)[1]
    assert daemon.returncode == 0, log
    return log


def read_deletion_log(store):
    path = store.path / "deletions.log"
    return path.read_text() if path.exists() else ""


def test_future_samples_are_excluded_from_range_ending_now(store, spin_process):
    record_history(store, spin_process)
    recent_count = store.read_stacks().total()
    record_history(store, spin_process, env=make_fake_clock_environment("+400d"))
    future_count = store.read_stacks().total() - recent_count
    assert store.read_stacks("since:-5m").total() == recent_count > 0
    assert store.read_stacks("since:yesterday").total() == recent_count
    start = run_command("date", "-d", "+399 days", "+@%s").stdout.strip()
    assert store.read_stacks(f"since:{start}").total() == future_count > 0


@pytest.mark.parametrize("value, message", [
    ("90", "'90' has no unit"), ("6M", "m in '6M' is ambiguous"), ("6m", "ambiguous"),
    ("1y6m", "ambiguous"), ("6 moons", "not a duration"), ("0d", "0d is out of range"),
])
def test_retain_rejects_an_ambiguous_duration(store, temp_dir, value, message):
    config = temp_dir / "config"
    config.write_text(f"retain = {value}\n")
    assert message in store.record_command("true", flags=["--config", config], status=1).stderr
    assert message in store.record_command("true", flags=["--retain", value], status=1).stderr
    assert not store.path.exists()


@pytest.mark.parametrize("value, seconds", [
    ("6w", 42 * DAY), ("6mo", 180 * DAY), ("2 Months", 60 * DAY), ("90min", 5400), ("1h30m", 5400),
])
def test_retain_accepts_weeks_and_months(store, spin_process, value, seconds):
    with store.record_in_background("--pid", spin_process.pid, "--no-bpf", "--retain", value):
        assert store.get_status()["retain_seconds"] == seconds


def test_running_daemon_adopts_limits_set_by_other_recorder(store, spin_process):
    def has_new_limits():
        store.run_daemon("--dump")
        status = store.get_status()
        return (status["retain_seconds"], status["max_store_bytes"]) == (90 * DAY, 2 << 30)

    with store.record_in_background("--pid", spin_process.pid, "--no-bpf"):
        store.record_command("true", flags=["--no-bpf", "--retain", "90d", "--max-size", "2G"])
        wait_until(has_new_limits)


def test_reset_logs_what_it_deleted(store, spin_process):
    record_history(store, spin_process)
    expected = f"deleted the session 'current', {store.read_stacks().total()} samples in 1 segment"
    assert expected in store.run_daemon("--reset").stderr
    assert expected in read_deletion_log(store) and "--reset" in read_deletion_log(store)


@pytest.fixture
def system_store(temp_dir):
    """A store that build_namespaced_command() mounts at /var/lib/sysprofd."""
    (temp_dir / "lib").mkdir()
    run_command(BIN / "test-sample-store", temp_dir / "lib/sysprofd")
    return Store(temp_dir / "lib/sysprofd")


def build_namespaced_command(temp_dir, *arguments):
    return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /var/lib && exec "$@"',
            temp_dir / "lib", BIN / "sysprofd", *arguments]


def test_reset_deletes_system_store_only_with_explicit_path(system_store, temp_dir):
    reset = build_namespaced_command(temp_dir, "--reset")
    message = run_command(*reset, cwd=temp_dir, input="y\n", status=1).stderr
    assert "2000 samples" in message and "--session-dir=/var/lib/sysprofd" in message

    local = Store(shutil.copytree(system_store.path, temp_dir / "sysprofd_data"))
    run_command(*reset, cwd=temp_dir)
    assert "no session 'current'" in local.run_report(status=1).stderr
    assert system_store.read_stacks().total() == 2000

    run_command(*reset, "--session-dir=/var/lib/sysprofd", cwd=temp_dir)
    assert "no session 'current'" in system_store.run_report(status=1).stderr


@pytest.mark.parametrize("answer, is_deleted", [("\n", False), ("no\n", False), ("y\n", True)])
def test_reset_prompts_on_terminal(system_store, temp_dir, answer, is_deleted):
    controller, terminal = pty.openpty()
    with open(controller, "r+b", buffering=0) as master, open(terminal, "rb"), run_in_background(
            *build_namespaced_command(temp_dir, "--reset"), cwd=temp_dir, stdin=terminal,
            stderr=terminal, stdout=subprocess.DEVNULL) as reset:
        master.write(answer.encode())
        assert reset.wait(60) == (0 if is_deleted else 1)
        output = b""
        while b"[y/N]" not in output:
            output += master.read(4096)
    assert b"2000 samples" in output
    assert system_store.run_report(status=None).returncode == (1 if is_deleted else 0)


def test_wrong_clock_causes_no_deletion_or_rollup(store, spin_process):
    sample_count = 0
    for offset in "-20d", "+0d", "+400d", "+0d":
        log = record_history(store, spin_process, env=make_fake_clock_environment(offset))
        # These diagnostics depend on the host and its load.
        assert all("samples were lost" in line or "cgroup v1" in line for line in log.splitlines())
        assert store.read_stacks().total() > sample_count
        sample_count = store.read_stacks().total()
    assert "in 4 segments" in store.run_daemon("--check").stdout
    assert not store.query_catalog("SELECT id FROM segments WHERE step > 1")


def test_shortened_retention_and_expiry_are_logged_without_terminal(store, spin_process):
    record_history(store, spin_process, env=make_fake_clock_environment("+400d"))
    samples = f"{store.read_stacks().total()} samples in 1 segment"
    log = record_history(store, spin_process, "--retain", "1ms", session="kept")
    assert f"--retain is shortened from 30 d to 0.001 s, which deletes {samples}" in log
    assert re.search(f"deleted {samples}, .* 'current': older than --retain", log)
    assert f"deleted {samples}" in read_deletion_log(store)
    assert "older than --retain" in read_deletion_log(store)
    assert "no session 'current'" in store.run_report(status=1).stderr


def test_detached_daemon_logs_deletions_in_store(store, spin_process):
    record_history(store, spin_process)
    with store.record_in_background("--pid", spin_process.pid, "--no-bpf", "--retain", "1ms"):
        store.run_daemon("--dump")
        wait_until(lambda: "older than --retain" in read_deletion_log(store))
    assert store.get_status()["last_deletion"] == read_deletion_log(store).splitlines()[-1]


def test_deletion_messages_are_not_rate_limited(store, spin_process):
    record_history(store, spin_process)
    symbols = store.path / "symbols"
    key = next(symbols.glob("*.sym")).stem
    for number in range(40):
        (symbols / f"{key}.cache{number}").write_bytes(bytes(1 << 20))
    log = store.record_command("true",
                               flags=["--max-size", "16M", "--no-bpf", "--session", "new"]).stderr
    assert "--max-size is lowered from 1.0 GB to 16.0 MB" in log
    deleted_count = 40 - len(list(symbols.glob("*.cache*")))
    assert log.count("that a report had cached") == deleted_count > 20


def test_previous_session_is_not_expired(store, temp_dir, spin_path):
    for name in "one", "two", "three":
        log = store.record_command(shutil.copy(spin_path, temp_dir / name), 0.05,
                                   flags=["--retain", "1ms", "--no-bpf"]).stderr
        assert ("older than --retain" in log) == (name == "three")
    assert {stack[0] for stack in store.read_stacks("session:previous")} == {"two"}
    assert "run-" not in store.run_report("--sessions").stdout


def record_dated_run(store, program):
    """Record `program`, and return the command names in the session that the daemon logs."""
    log = store.record_command(program, 0.05, flags=["--no-bpf"]).stderr
    session = re.search(r"session:run-[-.\d]+", log)[0]
    return {stack[0] for stack in store.read_stacks(session)}


def test_timed_recording_beside_daemon_gets_dated_session(store, spin_process):
    flags = "--pid", spin_process.pid, "--frequency", 999, "--no-bpf"
    with store.record_in_background(*flags):
        log = store.run_daemon(*flags, "--duration", "1s").stderr
        assert store.get_status()["pid"]
    assert store.read_stacks(re.search(r"session:run-[-.\d]+", log)[0]).filter_by_frame("main")


def test_command_recording_does_not_rotate_continuous_session(
        store, temp_dir, spin_path, spin_process):
    with store.record_in_background("--pid", spin_process.pid, "--frequency", 999, "--no-bpf"):
        assert record_dated_run(store, shutil.copy(spin_path, temp_dir / "during")) == {"during"}
        wait_until(lambda: store.get_status()["samples"] > 0)
    history = store.read_stacks()
    for name in "after", "again":
        assert record_dated_run(store, shutil.copy(spin_path, temp_dir / name)) == {name}
    assert store.read_stacks() == history and {stack[0] for stack in history} == {"spin"}
    assert "previous" not in store.run_report("--sessions").stdout
    assert not list(store.path.glob("run/run-*"))


def test_status_shows_oldest_sample_and_retention_estimate(store, spin_process):
    assert store.get_status()["oldest_sample_epoch"] is None
    start = int(time.time())
    store.run_daemon("--pid", spin_process.pid, "--frequency", 999, "--no-bpf", "--duration",
                     "1.2s", "--max-size", "64M")
    status = store.get_status()
    assert start <= status["oldest_sample_epoch"] <= time.time()
    available_bytes = status["growth_bytes_per_day"] * status["max_size_reach_seconds"] / DAY
    assert 31 << 20 <= available_bytes <= 48 << 20
    assert status["reach_seconds"] == min(status["max_size_reach_seconds"], 30 * DAY)
    with store.record_in_background("--pid", spin_process.pid, "--no-bpf"):
        text = store.run_daemon("--status").stdout
    oldest = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(status["oldest_sample_epoch"]))
    assert f"oldest:   {oldest}" in text and "--max-size reaches back" in text
