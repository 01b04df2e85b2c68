"""Tests memory in the Python binding, which cannot load a library that is built with ASan."""

import pytest

from test_library import LIBRARY, sysprofd
from test_memory_reports import DIFFERENCE, HELD_MIB, MIB, START_SECONDS


def test_library_has_bytes_usage_and_oom_kills(memory_store, tmp_path, monkeypatch):
    store = memory_store
    monkeypatch.setenv("SYSPROFD_LIBRARY", str(LIBRARY))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with sysprofd.query(store=store.path, measure="memory") as profile:
        assert [(row.symbol, row.bytes / MIB) for row in profile.rows()] == list(HELD_MIB.items())
        assert [stack.bytes / MIB for stack in profile.stacks()] == list(HELD_MIB.values())
        usage = profile.usage("pid")[1]
        assert (usage.pid, usage.comm, usage.service, usage.growth_bytes) == (
            300, "python3", None, 240 * MIB)
        assert profile.oom_kills() == [(START_SECONDS + 200.25, 500, 512 * MIB, 512 * MIB,
                                        "resize.service", "resize",
                                        "/system.slice/resize.service", "decode_image")]
        with pytest.raises(sysprofd.Error, match="cannot be grouped by symbol"):
            profile.usage("symbol")
    with sysprofd.query(*DIFFERENCE.split(), store=store.path, measure="memory") as profile:
        row = profile.rows()[1]
        assert (row.bytes_before, row.bytes, row.cost_unit) == (80 * MIB, 240 * MIB, "bytes")
    with sysprofd.query("session:usage", store=store.path, measure="memory") as profile:
        assert not profile.rows() and not profile.stacks() and len(profile.usage()) == 4
        assert "BPF is unavailable" in profile.warnings[0]
    with sysprofd.query(store=store.path) as profile:
        assert profile.rows()[0].bytes is None and len(profile.oom_kills()) == 1
