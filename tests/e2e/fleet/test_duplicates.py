"""Tests that each sample counts once after roll-ups, cloning and changes of the shards."""

import shutil
import time

import pytest

from fleet.helpers import (START_TIME, Fleet, create_growing_segment, get_sorted_lines,
                           move_source, replay_recording)
from harness import BIN, Store, run_command, run_in_background, wait_until
from service_store import write_service_store


@pytest.mark.sanitized_if(pushed_seconds=250)
@pytest.mark.parametrize("pushed_seconds", [0, 250, 500])
def test_rolled_up_segments_count_once(cluster, recordings, store, pushed_seconds):
    """Push none, half or all of the time range that retention later merges into one segment."""
    fleet = Fleet(cluster, sharded=pushed_seconds > 0)
    if pushed_seconds:
        fleet.push_store(replay_recording(recordings[1], store, "host", START_TIME, pushed_seconds))
    if pushed_seconds < 500:
        replay_recording(recordings[1], store, "host", START_TIME + pushed_seconds,
                         500 - pushed_seconds)
    expected = store.read_stacks()
    assert expected
    for step, expected_count in (3600, pushed_seconds < 500), (86400, 0):
        run_command(BIN / "test-replay-store", store.path, step)
        assert fleet.push_store(store)[0] == expected_count
        assert fleet.read_stacks() == expected
    minutes = fleet.run_query("SELECT uniqExact(minute) FROM minutes FINAL WHERE samples > 0")
    assert int(minutes) == (9 if pushed_seconds == 500 else 1)


def test_rewritten_segment_is_counted_once(fleet, recordings, store):
    fleet.push_store(replay_recording(recordings[1], store, "host", START_TIME, 500))
    expected = store.read_stacks()
    for step in 1, 3600:
        run_command(BIN / "test-replay-store", store.path, step)
        assert fleet.push_store(store)[0] == 0
        assert fleet.read_stacks() == expected


def test_command_recorded_during_system_wide_recording_is_not_pushed(fleet, store, spin_process):
    with store.record_in_background("--pid", spin_process.pid, "--frequency", 999):
        wait_until(lambda: store.get_status()["samples"] > 0)
        # A second is omitted if its midpoint is in the recording of the machine.
        time.sleep(0.5)
        store.record_command("sh", "-c", "for i in $(seq 50000); do :; done")
        time.sleep(0.5)
    store.edit_metadata("scope", 0)
    fleet.push_store(store)
    machine_stacks = store.read_stacks()
    assert machine_stacks and fleet.read_stacks() == machine_stacks

    store.run_daemon("--reset")
    assert "run-" in store.run_report("--sessions").stdout
    fleet.push_store(store)
    assert fleet.read_stacks() == machine_stacks


@pytest.mark.parametrize("is_machine_remote", [False, True])
def test_command_is_pushed_from_end_of_system_wide_recording(
        fleet, recordings, store, is_machine_remote):
    replay_recording(recordings[0], store, "host", START_TIME, 200, 200)
    store.edit_metadata("scope", 0)
    machine_stacks = store.read_stacks()
    if is_machine_remote:
        fleet.push_store(store)
        store.run_daemon("--reset")
    replay_recording(recordings[0], store, "host", START_TIME + 100, 200, 200)
    later_stacks = store.read_stacks(f"since:@{START_TIME + 200}")
    fleet.push_store(store)
    assert machine_stacks and later_stacks
    assert fleet.read_stacks() == machine_stacks + later_stacks
    if is_machine_remote:
        run_command(BIN / "test-replay-store", store.path, 3600)
        fleet.push_store(store)
        assert fleet.read_stacks() == machine_stacks + later_stacks


def test_partly_covered_rollup_of_command_is_not_counted_twice(unsharded_fleet, recordings, store):
    """Only the first 100 s of the command's second time step are in the machine's recording."""
    fleet = unsharded_fleet
    replay_recording(recordings[0], store, "host", START_TIME, 700, 700)
    store.edit_metadata("scope", 0)
    machine_stacks = store.read_stacks()
    fleet.push_store(store)
    store.run_daemon("--reset")
    replay_recording(recordings[0], store, "host", START_TIME + 500, 800, 800)
    unsent_count = store.read_stacks(f"since:@{START_TIME + 600}",
                                     f"until:@{START_TIME + 1200}").total()
    later_stacks = store.read_stacks(f"since:@{START_TIME + 1200}")
    run_command(BIN / "test-replay-store", store.path, 600)
    message = f"{unsent_count} samples of commands were not pushed"
    assert message in run_command(*fleet.build_command(store)).stderr
    assert later_stacks and fleet.read_stacks() == machine_stacks + later_stacks
    assert message in fleet.run_report().stdout
    assert not run_command(*fleet.build_command(store)).stderr


def test_rollup_of_command_whose_end_was_omitted_is_not_sent(unsharded_fleet, recordings, store):
    fleet = unsharded_fleet
    replay_recording(recordings[0], store, "host", START_TIME + 150, 250, 250)
    store.edit_metadata("scope", 0)
    machine_stacks = store.read_stacks()
    fleet.push_store(store)
    store.run_daemon("--reset")
    replay_recording(recordings[0], store, "host", START_TIME, 300)
    expected = machine_stacks + store.read_stacks(f"until:@{START_TIME + 150}")
    assert fleet.push_store(store)[0] == 2
    run_command(BIN / "test-replay-store", store.path, 600)
    assert fleet.push_store(store)[0] == 0
    assert fleet.read_stacks() == expected


def create_clones(recordings, fleet, temp_dir):
    """Push a store, and return it with a copy that has the same identity and history."""
    original = replay_recording(recordings[0], Store(temp_dir / "a"), "host", START_TIME - 100, 100)
    fleet.push_store(original)
    return original, Store(shutil.copytree(original.path, temp_dir / "b"))


def test_cloned_hosts_with_one_name_are_separate(unsharded_fleet, recordings, temp_dir):
    """After the cloning, both hosts record segments with equal numbers and start times."""
    fleet = unsharded_fleet
    clones = create_clones(recordings, fleet, temp_dir)
    expected = clones[0].read_stacks()
    for boot_id, clone in enumerate(clones, 1):
        recording = Store(shutil.copytree(recordings[boot_id].path, temp_dir / f"boot{boot_id}"))
        recording.edit_metadata("boot", boot_id)
        replay_recording(recording, clone, "host", START_TIME, 200)
        expected += clone.read_stacks(f"since:@{START_TIME}")
        assert fleet.push_store(clone)[0] == 2
    assert fleet.read_stacks() == expected


@pytest.mark.parametrize("is_pushed_before_rollup", [False, True])
def test_rollup_keeps_segments_of_clone_with_same_boot_id(
        unsharded_fleet, recordings, temp_dir, is_pushed_before_rollup):
    fleet = unsharded_fleet
    first, second = create_clones(recordings, fleet, temp_dir)
    fleet.push_store(replay_recording(recordings[0], first, "host", START_TIME, 100))
    fleet.push_store(replay_recording(recordings[0], second, "host", START_TIME + 10, 100))
    replay_recording(recordings[0], first, "host", START_TIME + 100, 100)
    if is_pushed_before_rollup:
        fleet.push_store(first)
    expected = fleet.read_stacks()
    run_command(BIN / "test-replay-store", first.path, 3600)
    result = run_command(*fleet.build_command(first), status=int(not is_pushed_before_rollup))
    assert ("have the same host name" in result.stderr) != is_pushed_before_rollup
    assert fleet.read_stacks() == expected


@pytest.mark.sanitized
def test_minutes_count_once_after_shards_change(cluster, recordings, temp_dir):
    stores = create_growing_segment(recordings, temp_dir, 130, 200, 270, 330, 400)
    cluster.define_cluster("growing", {cluster.servers[0]: 1})
    fleet = Fleet(cluster, cluster_name="growing")
    fleet.push_store(stores[0])
    for store, server in zip(stores[1:3], reversed(cluster.servers)):
        move_source(cluster, fleet, server)
        fleet.push_store(store)
        assert fleet.read_stacks() == store.read_stacks()
        assert int(fleet.run_query("SELECT sum(samples) FROM minutes FINAL")) == \
            store.read_stacks().total()
        assert fleet.push_store(store) == (0, 0)

    move_source(cluster, fleet, cluster.servers[1], other_weight=0)
    assert "nonzero weight" in run_command(*fleet.build_command(stores[3]), status=1).stderr
    move_source(cluster, fleet, cluster.servers[1])
    fleet.push_store(stores[3])
    assert fleet.read_stacks() == stores[3].read_stacks()

    # The tombstones must reach the rows on both shards.
    run_command(BIN / "test-replay-store", stores[4].path, 3600)
    assert fleet.push_store(stores[4])[0] == 1
    assert fleet.read_stacks() == stores[4].read_stacks()
    assert fleet.push_store(stores[4]) == (0, 0)


def test_growing_segments_and_renamed_sessions_count_once(fleet, store, spin_path):
    with run_in_background(spin_path, 3600) as process, \
            store.record_in_background("--pid", process.pid, "--frequency", 999):
        wait_until(lambda: store.get_status()["samples"] > 0)
        assert fleet.push_store(store)[0] == 1
        first = fleet.read_stacks().total()
        wait_until(lambda: store.read_stacks().total() > first)
    assert fleet.push_store(store)[0] == 1
    assert fleet.read_stacks() == store.read_stacks()

    # Recording a command renames `current` only if that session also holds a command.
    store.edit_metadata("scope", 1)
    store.record_command(spin_path, 0.05, flags=["--frequency", 999])
    (store.path.parent / "moved").symlink_to(store.path)
    assert fleet.push_store(Store(store.path.parent / "moved"), "--host=renamed")[0] == 1
    assert fleet.read_stacks() == store.read_stacks("session:previous,current")
    assert fleet.read_stacks("host:renamed") == store.read_stacks()


def test_rollup_keeps_services(unsharded_fleet, temp_dir):
    store = write_service_store(temp_dir / "store")
    view = "-n", "--wall", "--by=service,container,script"
    expected = get_sorted_lines(store.run_report(*view))
    run_command(BIN / "test-replay-store", store.path, 600)
    unsharded_fleet.push_store(store)
    for source in store, unsharded_fleet:
        assert get_sorted_lines(source.run_report(*view)) == expected
