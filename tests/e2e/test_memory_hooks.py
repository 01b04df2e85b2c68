"""Tests that the memory hooks see each way in which a process acquires and releases pages."""

import os
import signal

import pytest

from harness import build_cgroup_command, compile_c, create_controller_cgroup, set_memory_limit
from page_sources import ALL_FUNCTIONS, MEGABYTE, assert_killed_at_limit, assert_resident_bytes

pytestmark = pytest.mark.usefixtures("shared_symbols")


@pytest.fixture
def program(temp_dir):
    return compile_c(temp_dir / "page_sources", "page_sources.c", "-fno-optimize-sibling-calls")


@pytest.mark.sanitized
def test_each_source_of_pages_has_its_resident_bytes(store, program):
    # Unlike /tmp, /var/tmp is never a tmpfs.
    path = f"/var/tmp/{program.parent.name}-file"
    try:
        store.record_command(program, "all", path)
    finally:
        os.unlink(path)
    assert len(ALL_FUNCTIONS) > 25
    assert_resident_bytes(store.read_stacks("--memory"), ALL_FUNCTIONS)


def test_oom_kill_names_the_ancestor_whose_limit_was_reached(store, program):
    with create_controller_cgroup("memory", program.parent.name) as root:
        limited = root / "limited"
        limited.mkdir()
        if (root / "cgroup.subtree_control").exists():
            (root / "cgroup.subtree_control").write_text("+memory")
        set_memory_limit(limited, 32 * MEGABYTE)
        store.record_command(*build_cgroup_command(limited / "leaf", program, "grow"),
                             status=128 + signal.SIGKILL)
    assert_killed_at_limit(store, f"/{root.name}/limited", 32 * MEGABYTE)


@pytest.mark.parametrize("flag, state", [("--no-memory", "not recorded"),
                                         ("--no-bpf", "usage only, without stacks or OOM kills")])
def test_status_names_why_memory_samples_are_missing(store, spin_process, flag, state):
    with store.record_in_background("--pid", spin_process.pid, flag):
        assert f"memory:   {state}: {flag} was given\n" in store.run_daemon("--status").stdout
        assert store.get_status()["off_cpu"] == (flag == "--no-memory")
