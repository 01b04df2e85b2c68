"""Tests how command lines select the store and the cgroup, and that typos create no files."""

import os
import shutil

import pytest

from harness import BIN, NOBODY, PROGRAMS, compile_c, run_command
from listings import run_annotate

UNRELATED_USER = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"]


@pytest.fixture
def run_with_system_store(temp_dir):
    """A function that runs a tool where only the system store exists, readable by group 65534."""
    shutil.copytree(BIN, temp_dir / "bin")
    (temp_dir / "lib").mkdir()
    run_command(BIN / "test-sample-store", temp_dir / "lib/sysprofd")
    run_command("chgrp", "-R", 65534, temp_dir / "lib/sysprofd")
    run_command("chmod", "-R", "g+rX,o=", temp_dir / "lib/sysprofd")

    def run_tool(*arguments, **options):
        environment = {"HOME": str(temp_dir), "PATH": f"{temp_dir}/bin:{os.defpath}"}
        return run_command("unshare", "--mount", "sh", "-c",
                           'mount --bind lib /var/lib && exec "$@"', "sh", *arguments, cwd=temp_dir,
                           env=environment, **options)
    return run_tool


def test_user_without_store_defaults_to_system_store(run_with_system_store, temp_dir):
    assert "Samples: 2000\n" in run_with_system_store(*NOBODY, "sysreport").stdout
    for line in "sysreport", "sysannotate -s", "sysprofd --status", "sysprofd --stop":
        message = run_with_system_store(*UNRELATED_USER, *line.split(), status=1).stderr
        assert "/var/lib/sysprofd" in message and "use sudo" in message, line
    run_with_system_store(*NOBODY, "sysprofd", "--reset")
    assert "Samples: 2000\n" in run_with_system_store("sysreport").stdout

    (temp_dir / ".local/state/sysprofd").mkdir(parents=True)
    assert ".local/state" in run_with_system_store(*NOBODY, "sysreport", status=1).stderr


def test_empty_result_in_local_store_suggests_system_store(run_with_system_store):
    run_with_system_store("sysprofd", "--", "true")
    assert ("add --session-dir=/var/lib/sysprofd"
            in run_with_system_store("sysreport", "mixer", status=1).stderr)


@pytest.mark.parametrize("line, status, expected_message", [
    ("start", 1, "did you mean --start?"), ("reset", 1, "did you mean --reset?"),
    ("-- no-such-program", 127, "cannot run no-such"), ("./no/such", 127, "cannot run ./no/such"),
])
def test_mistyped_command_creates_no_store(tmp_path, line, status, expected_message):
    assert expected_message in run_command(BIN / "sysprofd", *line.split(), cwd=tmp_path,
                                           status=status).stderr
    assert not list(tmp_path.iterdir())


def test_command_may_be_named_like_a_mode(tmp_path):
    (tmp_path / "start").symlink_to("/bin/echo")
    result = run_command(BIN / "sysprofd", "--", "start", "ran", cwd=tmp_path,
                         env={"PATH": "/nowhere:"})
    assert result.stdout == "ran\n"


def test_systemd_unit_is_found_in_nested_slice(store, spin_path, cgroup):
    unit = cgroup / "system.slice/system-db.slice/db@15\\x2dmain.service"
    unit.mkdir(parents=True)
    record_command = ["unshare", "--mount", "sh",
                      "-c", f'mount --bind {cgroup} /sys/fs/cgroup && exec "$@"', "sh",
                      *store.build_command("sysprofd", "--start", "--frequency", 999, "--cgroup")]
    run_command(*record_command, unit.name)
    try:
        run_command("sh", "-c", 'echo 0 >"$0"/cgroup.procs; exec "$1" 0.2', unit, spin_path)
    finally:
        store.run_daemon("--stop")
    assert store.read_stacks().filter_by_frame("hot_a").total() > 50

    (cgroup / "system.slice/other.slice" / unit.name).mkdir(parents=True)
    assert "is ambiguous" in run_command(*record_command, unit.name, status=1).stderr


def test_missing_source_is_not_reported_as_permission_error(store, temp_dir):
    program = compile_c(temp_dir / "spin", "spin.c", "-g", f"-fdebug-prefix-map={PROGRAMS}=.",
                        f"-fdebug-prefix-map={os.getcwd()}=.")
    store.record_command(*NOBODY, program, 0.1)
    (temp_dir / "private").mkdir(mode=0o700)
    result = run_annotate(store, "-s", "-i", "hot_a", cwd=temp_dir / "private")
    assert "spin.c: file not found; specify its directory with --search-dirs" in result.stderr
