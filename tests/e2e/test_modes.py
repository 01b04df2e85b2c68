"""Tests the daemon's modes, its sandbox, and its error messages."""

import os
import pathlib
import re
import shutil
import signal
import subprocess
import time

import pytest

from harness import (BIN, build_cgroup_command, build_user_command, run_command, run_in_background,
                     unused_uids, wait_until)


def get_error_line(*command, **options):
    """Run `command`, assert that it fails with a single line on stderr, and return that line."""
    result = run_command(*command, status=1, **options)
    assert result.stdout == "" and result.stderr.count("\n") == 1, result.stderr
    return result.stderr


@pytest.mark.sanitized
def test_start_status_dump_stop(store, spin_process):
    assert store.run_daemon("--status", status=3).stdout.startswith("not running")
    with store.record_in_background("--pid", spin_process.pid, "--frequency", 500):
        wait_until(lambda: store.get_status()["samples"] > 100)
        status = store.get_status()
        assert status["running"] and status["events"][0]["frequency"] == 500
        assert status["cpu_seconds"] > 0
        assert status["memory_bytes"] > 0
        assert status["store_bytes"] > 0
        assert f"pid {status['pid']}" in store.run_daemon("--status").stdout
        assert f"pid {status['pid']}" in get_error_line(*store.build_command("sysprofd", "--start"))
        assert f"pid {status['pid']}" in get_error_line(*store.build_command("sysprofd", "--reset"))
        # sysreport requests a flush by itself.
        assert store.read_stacks().total() >= status["samples"]
    assert not store.get_status()["running"]
    assert "no daemon" in get_error_line(*store.build_command("sysprofd", "--stop"))
    store.run_daemon("--reset")
    assert "no samples" in get_error_line(*store.build_command("sysreport"))


def test_flushed_samples_survive_sigkill(store, spin_process):
    store.run_daemon("--start", "--pid", spin_process.pid, "--frequency", 999)
    wait_until(lambda: store.get_status()["samples"] > 100)
    status = store.get_status()
    store.run_daemon("--dump")
    store.kill_daemon(status)

    flushed_stacks = store.read_stacks()
    assert flushed_stacks.total() >= status["samples"] and flushed_stacks.filter_by_frame("hot_a")
    # The stale lock and socket must not prevent a new recording.
    store.record_pid(spin_process.pid, 0.1)
    assert store.read_stacks().total() > flushed_stacks.total()


def test_crashed_recorder_is_restarted(store, spin_process):
    with store.record_in_background("--pid", spin_process.pid, "--frequency", 999):
        first_pid = store.get_status()["recorder_pid"]
        os.kill(first_pid, signal.SIGKILL)
        wait_until(lambda: store.get_status()["recorder_pid"] not in (0, first_pid))
        wait_until(lambda: store.get_status()["samples"] > 200)
        assert store.get_status()["recorder_failures"] == 1
    assert store.read_stacks().filter_by_frame("hot_a")


def test_idle_recorder_sleeps_until_first_sample(store, cgroup):
    script = ("import time\ndef work():\n end = time.process_time() + 0.03\n"
              " while time.process_time() < end: sum(range(3000))\n"
              "work(); print(flush=True); input(); work()")
    with store.record_in_background("--cgroup", cgroup.name, "--frequency", 4000):
        status_path = pathlib.Path(f"/proc/{store.get_status()['recorder_pid']}/status")

        def count_wakeups():
            return int(re.search(r"^voluntary\D*(\d+)", status_path.read_text(), re.M)[1])

        def is_idle():
            initial_count = count_wakeups()
            time.sleep(1.5)
            return count_wakeups() - initial_count <= 2

        # The fork and mmap records of other processes can also wake the recorder.
        wait_until(is_idle)
        with run_in_background(*build_cgroup_command(cgroup, "/usr/bin/python3", "-c", script),
                               stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            # The samples stay below the ring buffer's watermark, and the next flush is later.
            wait_until(lambda: store.get_status()["samples"], timeout=5)
            store.run_daemon("--dump")
            process.communicate(b"\n")
    assert store.read_stacks().filter_by_frame("work_[j]").total() > 50


def test_duration_and_sigterm_exit_without_output(store, spin_process):
    result = store.run_daemon("--duration", "1s", "--pid", spin_process.pid, "--frequency", 999)
    assert result.stdout + result.stderr == ""
    first_count = store.read_stacks().total()
    command = store.build_command("sysprofd", "--foreground", "--pid", spin_process.pid,
                                  "--frequency", 999)
    with run_in_background(*command, stderr=subprocess.PIPE) as daemon:
        wait_until(lambda: store.get_status().get("samples", 0) > 50)
        daemon.terminate()
        assert daemon.wait(30) == 0 and daemon.stderr.read() == b""
    assert store.read_stacks().total() > first_count + 50


def test_pid_recording_stops_when_process_exits(store, spin_path):
    with run_in_background(spin_path, 3600) as process, \
            run_in_background(*store.build_command("sysprofd", "--pid", process.pid)) as daemon:
        wait_until(lambda: store.get_status().get("samples", 0) > 20)
        process.kill()
        assert daemon.wait(120) == 0
    assert store.read_stacks().filter_by_frame("hot_a")


def test_command_keeps_exit_status_streams_and_limits(store):
    script = "cat; umask; ulimit -n; grep SigBlk /proc/self/status; ls /proc/self/fd; exit 7"
    direct_result = run_command("sh", "-c", script, input="in\n", status=7)
    assert (store.record_command("sh", "-c", script, input="in\n", status=7).stdout
            == direct_result.stdout)
    store.record_command("sh", "-c", "kill -9 $$", status=137)
    assert "cannot run /no/such" in store.record_command("/no/such", status=127).stderr
    assert "denied" in store.record_command("passwd", status=126, env={"PATH": "/etc"}).stderr


def test_command_sessions_rotate_to_previous_then_dated(temp_dir, spin_path):
    def record_copy(name, *flags):
        program = shutil.copy(spin_path, temp_dir / name)
        run_command(BIN / "sysprofd", *flags, "--", program, 0.05, cwd=temp_dir)

    def get_command_names(*specification):
        folded = run_command(BIN / "sysreport", "--format=folded", *specification,
                             cwd=temp_dir).stdout
        return {line.split(";")[0] for line in folded.splitlines()}

    for name in "one", "two", "three":
        record_copy(name)
    run_command(BIN / "sysprofd", "--", "/no/such", cwd=temp_dir, status=127)
    record_copy("four", "--append")
    record_copy("five", "--session", "kept")
    assert get_command_names() == {"three", "four"}
    assert get_command_names("session:previous") == {"two"}
    assert get_command_names("session:kept") == {"five"}
    sessions = run_command(BIN / "sysreport", "--sessions", cwd=temp_dir).stdout
    assert get_command_names("session:" + re.search(r"run-[-\d]+", sessions)[0]) == {"one"}


def test_recorder_is_sandboxed(store, spin_process):
    with store.record_in_background("--pid", spin_process.pid):
        recorder = pathlib.Path(f"/proc/{store.get_status()['recorder_pid']}")
        for thread in (recorder / "task").iterdir():
            fields = dict(line.split(":\t") for line in (thread / "status").read_text().splitlines()
                          if ":\t" in line)
            assert int(fields["CapPrm"], 16) == 0
            assert fields["Seccomp"] == "2" and fields["NoNewPrivs"] == "1"
        assert (recorder / "root").resolve() == store.path
        # The only BPF descriptors are the control array of the hooks (type 2), and the ring buffers
        # of their events, their watermark and the wakeups (type 27), apart from the task iterator.
        with store.pause_daemon():
            infos = [(recorder / "fdinfo" / fd.name).read_text()
                     for fd in (recorder / "fd").iterdir()
                     if re.match("anon_inode:bpf(?!_iter)", os.readlink(fd))]
        map_types = sorted(int(re.search(r"map_type:\t(\d+)", info)[1]) for info in infos)
        assert map_types == [2, 27, 27, 27]
    for path in store.path, *store.path.rglob("*"):
        assert path.stat().st_mode & 0o007 == 0, path


@pytest.fixture
def as_user(temp_dir):
    """A command prefix that runs as a new user, with a home directory for its store."""
    uid = next(unused_uids)
    shutil.copytree(BIN, temp_dir / "bin")
    (temp_dir / "home").mkdir()
    os.chown(temp_dir / "home", uid, uid)
    return [*build_user_command(uid), "env", f"HOME={temp_dir}/home", "sh", "-c", 'cd; exec "$@"',
            "sh"]


def test_unprivileged_user_records_only_own_commands(temp_dir, spin_path, as_user):
    daemon = temp_dir / "bin" / "sysprofd"
    assert "needs root" in get_error_line(*as_user, daemon, "--start")
    assert "no permission" in get_error_line(*as_user, daemon, "--pid", os.getpid())
    # With RLIMIT_MEMLOCK at 0, the rings must shrink to fit perf_event_mlock_kb.
    run_command("prlimit", "--memlock=0", *as_user, daemon, "--frequency", 200, "--",
                spin_path, 0.5)
    report = run_command(*as_user, temp_dir / "bin" / "sysreport", "-l").stdout
    assert "hot_a" in report and "needs root" in report


@pytest.mark.parametrize("arguments, expected_message", [
    ([], "no mode specified"),
    (["--start", "--stop"], "mutually exclusive"),
    (["--frobnicate"], "unknown option"),
    (["--duration", "soon"], "not a duration"),
    (["--event", "no_such_event", "true"], "--list-events"),
    (["--event", "cpu-clock:0", "true"], "at least 1"),
    (["--frequency", "0", "true"], "from 1"),
    (["--session", "../x", "true"], "not a session name"),
    (["--session", "a;b", "true"], "not a session name"),
    (["--pid", "4194304"], "no process 4194304"),
    (["--cgroup", "no/such", "--duration", "1"], "no cgroup"),
    (["--vmlinux", "/usr/bin/true", "true"], "not the running kernel"),
    (["--config", "/no/such", "true"], "cannot read /no/such"),
])
def test_invalid_arguments_give_one_line_error(store, arguments, expected_message):
    assert expected_message in get_error_line(*store.build_command("sysprofd", *arguments))


@pytest.mark.parametrize("mount, expected_message",
                         [("size=64k", "full"), ("ro,mode=755", "read-only")])
def test_unwritable_store_is_reported(store, mount, expected_message):
    store.path.mkdir()
    script = f'mount -t tmpfs -o {mount},mode=755 none {store.path} && exec "$@"'
    assert expected_message in get_error_line("unshare", "--mount", "sh", "-c", script, "sh",
                                              *store.build_command("sysprofd", "true"))


def test_foreign_directory_and_symlink_are_not_modified(store, temp_dir):
    canary = temp_dir / "other" / "samples" / "1" / "canary"
    canary.parent.mkdir(parents=True)
    canary.touch()
    store.path.symlink_to("other")
    assert "no catalog.db" in get_error_line(*store.build_command("sysprofd", "true"))
    os.lchown(store.path, 65534, 65534)
    assert "another user's symlink" in get_error_line(*store.build_command("sysprofd", "true"))
    assert canary.exists()


def test_command_line_overrides_config_file(store, temp_dir, spin_process):
    config = temp_dir / "sysprofd.conf"
    config.write_bytes(
        b"# Ours\r\nFrequency\xc2\xa0= 50\r\nevent = faults\r\n\r\nno-callgraph = yes\r\n")
    with store.record_in_background("--config", config, "--pid", spin_process.pid, "--event",
                                    "cpu-clock"):
        status = store.get_status()
    assert status["stacks"] == "none"
    assert [(e["name"], e["frequency"]) for e in status["events"]] == [("cpu-clock", 50)]


def test_frequency_above_kernel_limit_is_lowered(store):
    result = store.record_command("true", flags=["--frequency", 2000000, "--no-callgraph"])
    assert "perf_event_max_sample_rate" in result.stderr
