"""Tests memory data in a fleet. tests/unit/memory_store.c writes the stores."""

import json
import re
import shutil

import pytest

from fleet.helpers import assert_reports_match, read_rows
from harness import BIN, Store, run_command

START = 1798859400
MIB = 1 << 20
TOTAL_VIEWS = ["--memory --format=folded", "--memory --by=service --format=csv"]


def create_store(path, *arguments):
    run_command(BIN / "test-memory-store", path, *arguments)
    return Store(path)


def read_memory_header(report):
    lines = re.findall(r"(?m)^(?:Measure|Usage|Growth|OOM kill):.*", report.stdout)
    return [line.replace(", on host)", ")") for line in lines]


@pytest.mark.sanitized
def test_memory_reports_match_local_reports(fleet, store):
    create_store(store.path, 240)
    assert fleet.push_store(store)[0] == 2
    assert fleet.push_store(store) == (0, 0)
    assert_reports_match(fleet, store, "--format=folded", *TOTAL_VIEWS, *(
        f"--memory --format=csv {view}" for view in [
            "--by=service,symbol symbol:process", "--timeline --step=1m service:nginx",
            "--timeline --step=1m lib-image:[python]", f"-l since:@{START + 60}",
            f"-l since:@{START + 120} comm:nginx,resize", f"--by=service until:@{START + 60}",
            f"--by=service since:@{START + 180} image:/usr/sbin/nginx",
            f"-l {{ until:@{START + 120} }} {{ since:@{START + 120} }}"]))
    expected_header = read_memory_header(store.run_report("--memory"))
    assert read_memory_header(fleet.run_report("--memory")) == expected_header
    assert len(expected_header) == 4

    kill, = json.loads(fleet.run_report("--format=json").stdout)["profile"]["oom_kills"]
    assert (kill["host"], kill["service"], kill["bytes"]) == ("host", "resize.service", 512 * MIB)
    assert "OOM kill" not in fleet.run_report("service:backup").stdout


def test_malloc_samples_and_missing_data(unsharded_fleet, store):
    fleet = unsharded_fleet
    create_store(store.path)
    fleet.push_store(store, "--session=malloc")
    assert_reports_match(fleet, store, "--memory -l --format=csv", "--format=folded",
                         "--memory --format=folded event:malloc-allocated",
                         local_tags=["session:malloc"])
    for session in "usage", "disabled":
        fleet.push_store(store, f"--session={session}", f"--host={session}")
    assert "Incomplete: " in fleet.run_report("--memory").stdout
    for arguments, expected_message in [
            ("host:disabled", "not recorded: --no-memory"), ("host:usage", "by stack: BPF is"),
            ("comm:python4", "closest is comm:python3"), ("symbol:absent", "no sampled page")]:
        assert expected_message in fleet.run_report(
            "--memory", "-l", *arguments.split(), status=1).stderr


def create_growing_store(temp_dir, *lengths):
    """Return stores with one identity, in which `current` has each of `lengths` seconds."""
    stores = [create_store(temp_dir / str(seconds), seconds) for seconds in lengths]
    for store in stores[1:]:
        shutil.copy(stores[0].path / "settings", store.path)
    return stores


def test_growing_segment_counts_once(unsharded_fleet, temp_dir):
    # In the first store, all usage records of nginx precede this view's time range.
    idle_view = f"--memory --by=service --format=csv since:@{START + 60} service:nginx"
    for store in create_growing_store(temp_dir, 70, 240):
        unsharded_fleet.push_store(store)
        assert_reports_match(unsharded_fleet, store, idle_view, *TOTAL_VIEWS)


@pytest.mark.parametrize("pushed_seconds", [210, 240])
def test_rolled_up_memory_counts_once(unsharded_fleet, temp_dir, pushed_seconds):
    fleet = unsharded_fleet
    stores = create_growing_store(temp_dir, *sorted({pushed_seconds, 240}))
    fleet.push_store(stores[0])
    run_command(BIN / "test-replay-store", stores[-1].path, 600)
    assert fleet.push_store(stores[-1])[0] == (pushed_seconds < 240)
    assert_reports_match(fleet, stores[-1], *TOTAL_VIEWS)


def test_usage_is_summed_over_machines_but_not_over_time(unsharded_fleet, temp_dir):
    """Each store is a source. Sources of one host name are its boots, unless they overlap."""
    fleet = unsharded_fleet
    for name in "first", "clone":
        fleet.push_store(create_store(temp_dir / name, 240))
    fleet.push_store(create_store(temp_dir / "rebooted"), "--session=usage")
    report = fleet.run_report("--memory", "--by=service", "--format=csv", "comm:nginx")
    assert read_rows(report, "bytes", "peak_bytes") == [(str(2 * 60 * MIB), str(2 * 90 * MIB))]


def test_command_segment_that_overlaps_machine_recording_is_omitted(unsharded_fleet, store):
    fleet = unsharded_fleet
    expected = create_store(store.path, 70).read_stacks("--memory")
    fleet.push_store(store)
    store.run_daemon("--reset")
    create_store(store.path, 240).edit_metadata("scope", 1)
    fleet.push_store(store)
    assert fleet.read_stacks("--memory", f"until:@{START + 120}") == expected
    report = fleet.run_report("--memory").stdout
    assert "its memory was not pushed" in report and "resize.service (pid 500" in report
