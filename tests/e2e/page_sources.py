"""The expected results of tests/programs/page_sources.c, on the host and in the guest."""

import json
import re

import pytest

from harness import PROGRAMS

MEGABYTE = 1 << 20
SIZE = 8 * MEGABYTE
SWAP_FUNCTIONS = {"keep_swapped", "ignore_swap_in"}
ALL_FUNCTIONS = set(re.findall(r"^CASE .*\b((?:keep|drop|ignore)_\w+)\(",
                               (PROGRAMS / "page_sources.c").read_text(), re.M)) - SWAP_FUNCTIONS


def assert_resident_bytes(stacks, functions):
    """Assert that in `stacks`, each keep_* of `functions` has SIZE bytes, and the others none."""
    measured = {name: stacks.filter_by_frame(name).total() for name in functions}
    expected = {name: SIZE if name.startswith("keep_") else 0 for name in functions}
    # The error is below two periods, and a busy recorder can raise the period from 256 KB to 1 MB.
    assert measured == pytest.approx(expected, abs=SIZE / 4)
    assert stacks.get_percent(lambda stack: stack[1] == "_start") > 95, stacks


def assert_killed_at_limit(store, limit_cgroup, limit_bytes, *arguments):
    """Assert that the report has one OOM kill, of `page_sources grow` at the given limit."""
    assert "may be missing" not in store.run_report("--memory", *arguments).stdout
    report = json.loads(store.run_report("--memory", "-l", "--format=json", *arguments).stdout)
    [kill] = report["profile"]["oom_kills"]
    assert (kill["process"], kill["limit_bytes"]) == ("page_sources", limit_bytes)
    # The path also has any ancestors that a cgroup namespace hides.
    assert kill["limit_cgroup"].endswith(limit_cgroup), kill
    # The kernel's counters lag by a batch of pages on each CPU, and the limit includes page tables.
    assert kill["bytes"] == pytest.approx(limit_bytes, rel=0.25)
    stacks = store.read_stacks("--memory", *arguments).filter_by_frame("grow_until_killed")
    assert stacks.total() == pytest.approx(limit_bytes, rel=0.25)
