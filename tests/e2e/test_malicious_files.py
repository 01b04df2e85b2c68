"""Tests with malicious files and low resource limits. test_guest.py covers a hung FUSE server."""

import os
import pathlib
import re
import shutil
import tempfile
from subprocess import PIPE

import pytest

from harness import Store, compile_c, run_command, run_in_background

CANARY = "1 7fffffffffff run_in_canary\n"


@pytest.fixture
def tmpfs_dir():
    """A directory on tmpfs, where creating thousands of files is fast."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as path:
        yield pathlib.Path(path)


def read_store_bytes(store):
    return b"".join(path.read_bytes() for path in store.path.rglob("*") if path.is_file())


@pytest.mark.sanitized_if(kind="link", has_exited=False)
@pytest.mark.parametrize("kind", ["fifo", "link"])
@pytest.mark.parametrize("has_exited", [False, True])
def test_binary_replaced_by_fifo_or_symlink_is_not_read(store, temp_dir, cgroup, kind, has_exited):
    program = compile_c(temp_dir / "program", "lifecycle.c")
    canary = compile_c(temp_dir / "canary", "lifecycle.c", "-DVERSION=run_in_canary")
    replace = {"fifo": f"mkfifo {program}", "link": f"ln -s {canary} {program}"}[kind]
    if has_exited:
        # The recorder is suspended until the process has exited, so it can open the binary only by
        # path.
        script = (f"read go; echo $$ >{cgroup}/cgroup.procs; {program} burn_cpu 250; rm {program}; "
                  f"{replace}; echo; read end")
        # With --pid, samples of the tasks that concurrent tests record would fill the rings.
        with run_in_background("sh", "-c", script, stdin=PIPE, stdout=PIPE, bufsize=0) as shell, \
                store.record_in_background("--cgroup", cgroup.name, "-F", 999):
            with store.pause_daemon():
                shell.stdin.write(b"\n")
                shell.stdout.readline()
    else:
        with run_in_background(program, "burn_cpu", 60000) as process:
            run_command("sh", "-c", f"rm {program}; {replace}")
            store.record_pid(process.pid, 0.25)
    stacks = store.read_stacks("comm:program")
    assert stacks.total() > 100
    stacks.assert_min_percent(90, lambda stack: ("run_in_program" in stack) != has_exited)
    assert not stacks.filter_by_frame("run_in_canary")
    assert b"run_in_canary" not in read_store_bytes(store)


def test_symlinks_in_store_are_not_followed(store, temp_dir, spin_path):
    store.record_command(spin_path, 0.05)
    names = [path.relative_to(store.path) for path in store.path.glob("*")]
    names += [path.relative_to(store.path) for path in store.path.glob("run/*")]
    names += [path.relative_to(store.path) for path in store.path.glob("symbols/*")][:2]
    names += ["catalog.db-journal", "catalog.db-wal", "run/current.sock", "samples/2"]
    assert len(names) >= 10
    canary, target_directory = temp_dir / "canary", temp_dir / "target"
    canary.write_text(CANARY)
    target_directory.mkdir()
    before = canary.stat()
    store.path.rename(temp_dir / "original")
    for name in names:
        shutil.copytree(temp_dir / "original", store.path)
        path = store.path / name
        target = target_directory if path.is_dir() or name == "samples/2" else canary
        run_command("rm", "-rf", path)
        path.symlink_to(target)
        result = store.record_command(spin_path, 0.02, status=None)
        assert result.returncode == 0 or result.stderr.startswith("sysprofd: "), name
        store.run_daemon("--reset", status=None)
        after = canary.stat()
        assert (after.st_ctime_ns, canary.read_text()) == (before.st_ctime_ns, CANARY), name
        assert not any(target_directory.iterdir()), name
        shutil.rmtree(store.path)


def test_store_symlink_owned_by_other_user_is_rejected(temp_dir, store):
    target_directory = temp_dir / "target"
    target_directory.mkdir()
    (temp_dir / "sysprofd_data").symlink_to(target_directory)
    os.lchown(temp_dir / "sysprofd_data", 65534, 65534)
    result = run_command(store.build_command("sysprofd")[0], "--", "true", cwd=temp_dir, status=1)
    assert "another user" in result.stderr and not any(target_directory.iterdir())


@pytest.mark.parametrize("name", ["../x", "a;b", "a/b", ".."])
def test_session_name_with_path_or_shell_syntax_is_rejected(store, temp_dir, name):
    result = store.record_command("true", flags=["--session", name], status=1)
    assert "name" in result.stderr and len(result.stderr.splitlines()) == 1
    assert set(temp_dir.iterdir()) <= {store.path}


def test_5000_libraries_are_recorded_with_128_file_descriptors(temp_dir, tmpfs_dir):
    store = Store(tmpfs_dir / "store")
    program = compile_c(temp_dir / "many", "many_libraries.c")
    placeholder = b"the build id"
    library = compile_c(temp_dir / "run_loop.so", "many_libraries.c", "-DLIBRARY", "-shared",
                        "-fPIC", f"-Wl,--build-id=0x{placeholder.hex()}").read_bytes()
    paths = [tmpfs_dir / f"{number}.so" for number in range(5000)]
    for number, path in enumerate(paths):
        # Use more builds than file descriptors, because each build in the indexing queue holds
        # some.
        path.write_bytes(library.replace(placeholder, b"%12d" % (number % 150)))
    result = run_command("prlimit", "--nofile=128",
                         *store.build_command("sysprofd", "-F", 2000, "--"), program, *paths,
                         env=store.build_flush_environment(), timeout=600)
    # These diagnostics, and the progress messages of a slow flush, depend on the host and its load.
    pattern = ("samples were lost|under high load|ring buffer was full|exited before their"
               "|^sysprofd: waiting for ")
    assert all(re.search(pattern, line) for line in result.stderr.splitlines()), result.stderr
    stacks = store.read_stacks("lib-image:" + str(tmpfs_dir / "*.so"))
    stacks.filter_user_mode().assert_min_percent(
        90, lambda stack: stack[-2:] == ("main", "run_loop"))
    # A full ring buffer can accept a sample after it has rejected part of the stack.
    stacks.filter_by_frame("run_loop").assert_complete(99)
    images = run_command("prlimit", "--nofile=128",
                         *store.build_command("sysreport", "--by=image")).stdout
    assert len(set(re.findall(r"\b\d+\.so", images))) > 200
