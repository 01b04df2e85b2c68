"""Tests pushes that are interrupted, and pushes of damaged stores."""

import http.server
import os
import random
import shutil
import socket
import subprocess
import threading
import time

import pytest

from fleet.helpers import (START_TIME, create_growing_segment, get_sorted_lines, replay_recording,
                           sum_stacks)
from harness import BIN, Store, run_command, run_in_background

KILL_COUNT = int(os.environ.get("SYSPROFD_FLEET_KILLS", 6))


def test_killed_pushes_and_shard_restart_preserve_totals(fleet, recordings, temp_dir):
    stores = [Store(temp_dir / f"host{number}") for number in range(3)]
    rng, killed_count, max_seconds = random.Random(1), 0, 0.0
    for iteration in range(20 * KILL_COUNT):
        store = replay_recording(recordings[iteration % 3], stores[iteration % 3],
                                 f"host{iteration % 3}", START_TIME + 250 * iteration, 250)
        start = time.monotonic()
        with run_in_background(*fleet.build_command(store), stderr=subprocess.DEVNULL) as push:
            try:
                # The first push runs to completion, to measure its duration on this machine.
                push.wait(rng.uniform(0, max_seconds) if max_seconds else None)
                max_seconds = time.monotonic() - start
            except subprocess.TimeoutExpired:
                killed_count += 1
                max_seconds *= 1.2
                if killed_count == KILL_COUNT // 2:
                    fleet.servers[1].kill_process()
                    push.wait()
        if fleet.servers[1].process.poll() is not None:
            failed_report = run_command(BIN / "sysreport", "--fleet", fleet.urls[0], status=1)
            assert "a shard is not responding" in failed_report.stderr and not failed_report.stdout
            fleet.servers[1].start_process()
            fleet.servers[1].wait_until_ready()
        if killed_count == KILL_COUNT:
            break
    assert killed_count == KILL_COUNT

    for store in stores:
        fleet.push_store(store)
        assert fleet.push_store(store) == (0, 0)
    expected = sum_stacks(stores)
    assert expected.total() > 5000 and fleet.read_stacks() == expected
    assert fleet.read_stacks("host:host1") == stores[1].read_stacks()
    session_tag = "session:" + ",".join(str(store.path) for store in stores)
    for view in [], ["-x"], ["--by=host,comm"], ["--by=user,cgroup"], ["--timeline", "--step=10m"]:
        local = run_command(BIN / "sysreport", "-n", session_tag, *view)
        assert get_sorted_lines(fleet.run_report("-n", *view)) == get_sorted_lines(local)


@pytest.mark.parametrize("table", ["frames", "stacks", "minutes", "waits", "memory"])
def test_interrupted_insert_is_completed_by_next_push(fleet, recordings, store, table):
    """Random kills rarely interrupt a request, so a proxy truncates the insert into `table`."""
    class TruncatingProxy(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            should_truncate = f"INTO%20{table}" in self.path
            request_header = f"POST {self.path} HTTP/1.0\r\n" + str(self.headers).replace(
                "\n", "\r\n")
            with socket.create_connection(("127.0.0.1", fleet.servers[0].port)) as shard:
                shard.sendall(request_header.encode() + (
                    body[:len(body) * 2 // 3] if should_truncate else body))
                shard.shutdown(socket.SHUT_WR)
                response = shard.makefile("rb").read()
            self.wfile.write(b"" if should_truncate else response)

    replay_recording(recordings[1], store, "host", START_TIME, 600)
    if table == "waits":
        run_command(BIN / "test-off-cpu-store", store.path, 3)
    if table == "memory":
        run_command(BIN / "test-memory-store", store.path, 240)
    with http.server.HTTPServer(("127.0.0.1", 0), TruncatingProxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_port}/?database={fleet.database}"
        assert "Empty reply" in run_command(*store.build_command("syspush", url), status=1).stderr
        proxy.shutdown()
    assert fleet.push_store(store)[0] > 0
    measure = {"waits": ["--off-cpu"], "memory": ["--memory"]}.get(table, [])
    assert fleet.read_stacks(*measure) == store.read_stacks(*measure)


@pytest.mark.parametrize("files", ["2", "2/manifest*"])
def test_unreadable_segment_does_not_block_other_segments(fleet, recordings, store, files):
    replay_recording(recordings[0], store, "host", START_TIME, 300)
    expected = store.read_stacks(f"until:@{START_TIME + 100}") + store.read_stacks(
        f"since:@{START_TIME + 200}")
    run_command("rm", "-r", *(store.path / "samples").glob(files))
    assert "damaged" in run_command(*fleet.build_command(store)).stderr
    assert fleet.read_stacks() == expected


@pytest.mark.parametrize("name", ["catalog.db", "settings"])
def test_rebuilt_store_is_not_pushed_again(fleet, recordings, store, name):
    replay_recording(recordings[0], store, "host", START_TIME, 300)
    fleet.push_store(store)
    (store.path / name).unlink()
    assert fleet.push_store(store) == (0, 0)
    store.run_daemon("--repair")
    assert fleet.push_store(store) == (0, 0)
    assert fleet.read_stacks() == store.read_stacks()


@pytest.mark.sanitized
def test_corrupt_segment_keeps_earlier_minutes_and_is_pushed_once_restored(
        fleet, recordings, temp_dir):
    """The segment in `long_store` is a later state of the segment in `short_store`."""
    short_store, long_store = create_growing_segment(recordings, temp_dir, 130, 300)
    fleet.push_store(short_store)
    shutil.copytree(long_store.path / "samples/1", temp_dir / "backup")
    for path in (long_store.path / "samples/1").glob("[!m]*"):
        path.unlink()
    assert "damaged" in run_command(*fleet.build_command(long_store)).stderr
    assert fleet.read_stacks() == short_store.read_stacks(f"until:@{START_TIME + 120}")
    assert fleet.push_store(long_store) == (0, 0)
    shutil.copytree(temp_dir / "backup", long_store.path / "samples/1", dirs_exist_ok=True)
    assert fleet.push_store(long_store)[0] == 1
    assert fleet.read_stacks() == long_store.read_stacks()


def test_restored_stacks_are_pushed_again(fleet, recordings, store, temp_dir):
    replay_recording(recordings[0], store, "host", START_TIME, 300, 600)
    (store.path / "samples/1/stacks").rename(temp_dir / "stacks.backup")
    assert "damaged" in run_command(*fleet.build_command(store)).stderr
    assert fleet.read_stacks().get_complete_percent() < 50
    (temp_dir / "stacks.backup").rename(store.path / "samples/1/stacks")
    assert fleet.push_store(store)[0] == 1
    assert fleet.read_stacks() == store.read_stacks()
