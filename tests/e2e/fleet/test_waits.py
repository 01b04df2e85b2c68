"""Tests off-CPU time in a fleet."""

import re
import shutil

import pytest

from fleet.helpers import WAITS_START, assert_reports_match
from harness import BIN, Store, run_command


@pytest.mark.sanitized
def test_wait_reports_match_local_reports(unsharded_fleet, store):
    fleet = unsharded_fleet
    run_command(BIN / "test-off-cpu-store", store.path)
    assert fleet.push_store(store)[0] == 2
    assert fleet.push_store(store) == (0, 0)
    session_tag = "session:current,previous"
    assert_reports_match(
        fleet, store, "--format=folded", "--off-cpu", "--off-cpu -l --format=csv",
        "--wakers --tree", "--wakers -l --format=csv symbol:update", "--wall -c",
        "--wall --timeline --step=1m",
        "--by=state,user --format=csv state:all", "state:running,lock --format=folded",
        "--wall -l comm:web cgroup:web lib-image:[python]",
        f"--off-cpu -l --format=csv {{ until:@{WAITS_START} }} {{ since:@{WAITS_START} }}",
        local_tags=[session_tag])
    assert fleet.read_stacks("--off-cpu").total() == 19_000_000

    fleet_lines, local_lines = (
        re.findall(r"(?m)^(?:Thread time|Idle|Samples|Truncated): [\d.]+", report.stdout)
        for report in (fleet.run_report("--wall"), store.run_report("--wall", session_tag)))
    assert fleet_lines == local_lines and len(local_lines) == 4

    for session in "disabled", "idle":
        fleet.push_store(store, f"--session={session}", f"--host={session}")
    assert "has no off-CPU samples: --no-off-cpu" in fleet.run_report("--off-cpu").stdout
    # This host has no CPU samples, so the tag matches only in the waits.
    assert fleet.read_stacks("--wall", "host:idle", "comm:web", "state:all").total() == 10_000_000
    for arguments, expected_message in [
            ("--wall host:disabled", "not recorded: --no-off-cpu"),
            ("--off-cpu host:idle", "add state:idle"), ("--wall comm:wab", "closest is comm:web"),
            ("--off-cpu event:cpu-clock", "do not apply")]:
        assert expected_message in fleet.run_report(*arguments.split(), status=1).stderr


def test_recorded_waits_match_local_reports(fleet, recordings, store):
    shutil.copytree(recordings[2].path, store.path)
    fleet.push_store(store)
    assert fleet.read_stacks("state:child")
    assert_reports_match(fleet, store, "--off-cpu --format=folded state:all",
                         "--wakers --format=folded", "--off-cpu --by=state,symbol --format=csv")


def create_growing_waits(temp_dir):
    """Return a store for each commit of add_growing_segment() in tests/unit/off_cpu_store.c."""
    stores = [Store(temp_dir / str(commit_count)) for commit_count in (1, 2, 3)]
    for commit_count, store in enumerate(stores, 1):
        run_command(BIN / "test-off-cpu-store", store.path, commit_count)
        if commit_count > 1:
            shutil.copy(stores[0].path / "settings", store.path)
    return stores


@pytest.mark.sanitized
def test_later_commits_correct_pushed_waits(fleet, temp_dir):
    stores = create_growing_waits(temp_dir)
    for number, store in enumerate(stores):
        assert fleet.push_store(store, f"--label=push={number}")[0] == 1
        assert_reports_match(fleet, store, "--wakers --format=folded state:all")
    assert fleet.push_store(stores[2]) == (0, 0)
    assert_reports_match(fleet, stores[2], "--off-cpu --timeline --step=1m --format=csv",
                         f"--off-cpu -l --format=csv since:@{WAITS_START + 60}")
    assert fleet.read_stacks("state:lock", f"since:@{WAITS_START + 60}").filter_by_frame(
        "handle_[j]").total() == 50_000_000

    # The last push has not sent the first four minutes again, and they keep their labels. The
    # 2,001 idle threads are one element of `hits`.
    versions, labels, idle_counts = zip(*map(str.split, fleet.run_query(
        "SELECT version, labels[1], countEqual(hits.object, 2) FROM waits FINAL WHERE step != 0 "
        "ORDER BY minute").splitlines()))
    assert [version == versions[-1] for version in versions] == [False] * 4 + [True] * 3
    assert labels == ("push=0",) * 3 + ("push=1",) + ("push=2",) * 3
    assert idle_counts == ("1",) * 7


@pytest.mark.parametrize("commit_count", [1, 3])
def test_rolled_up_waits_count_once(unsharded_fleet, temp_dir, commit_count):
    fleet = unsharded_fleet
    stores = create_growing_waits(temp_dir)
    fleet.push_store(stores[commit_count - 1])
    run_command(BIN / "test-replay-store", stores[2].path, 600)
    assert fleet.push_store(stores[2])[0] == (commit_count < 3)
    assert_reports_match(fleet, stores[2], "--wall --format=folded state:all")


@pytest.mark.parametrize("step, sent_since", [(None, 190), (60, 240)])
def test_waits_of_command_are_omitted_during_machine_recording(
        unsharded_fleet, store, step, sent_since):
    fleet = unsharded_fleet
    run_command(BIN / "test-off-cpu-store", store.path, 1)
    expected = store.read_stacks("--wakers")
    fleet.push_store(store)
    store.run_daemon("--reset")
    run_command(BIN / "test-off-cpu-store", store.path, 3)
    store.edit_metadata("scope", 1)
    expected += store.read_stacks("--wakers", f"since:@{WAITS_START + sent_since}")
    if step:
        run_command(BIN / "test-replay-store", store.path, step)
    fleet.push_store(store)
    assert fleet.read_stacks("--wakers") == expected
    assert ("unknown part of its waits" in fleet.run_report("--off-cpu").stdout) == bool(step)
