"""Measure the disk usage per day of recording, and the query speed of a one-month store.

A workload is recorded briefly at a high rate, and test-long-store spreads its samples over time at
the default rate. Sizes are as reported by du(1), excluding the symbol indexes, which do not grow.
"""

import contextlib
import json
import shutil
import sqlite3
import subprocess
import time

from measure import BIN, MEGABYTE, measure_best_time, capture_output, run_workloads

HOUR, DAY = 3600, 86400
RATE = 99
CPUS = 16
BUSY_SEGMENT = 600


def record_samples(path, workload, frequency, samples):
    daemon = [BIN / "sysprofd", "--session-dir", path]
    with run_workloads(workload) as group:
        capture_output(*daemon, "--start", "--cgroup", group, "--event", "cpu-clock",
                       "--frequency", frequency)
        try:
            while json.loads(capture_output(*daemon, "--status",
                                            "--format=json"))["samples"] < samples:
                time.sleep(0.5)
        finally:
            capture_output(*daemon, "--stop")
    return path


def generate_segments(recording, store, start, seconds, segment, cpus, rate):
    capture_output(BIN / "test-long-store", recording, store, start, seconds, segment, cpus, rate)


def apply_retention(store, now):
    capture_output(BIN / "test-long-store", store, now)


def get_daily_megabytes(store):
    """Extrapolate the MB per day from a one-hour `store`, excluding an empty store's size."""
    with contextlib.closing(sqlite3.connect(store / "catalog.db")) as catalog:
        rows, = catalog.execute("SELECT sum(pgsize - iif(path = '/', unused, 0)) FROM dbstat "
                                "WHERE name != 'sqlite_schema'").fetchone()
    files = capture_output("du", "--total", "--block-size=1",
                           *(store / "samples").iterdir()).split()[-2]
    return (rows + int(files)) * 24 / MEGABYTE


def measure_disk_usage(temp_dir, print_result):
    """Measure one hour of distinct samples. Idle means one sample per second (1% of a CPU)."""
    cases = [("idle-server", 499, 1, HOUR, [5, None]),
             ("steady", 9900, RATE, BUSY_SEGMENT, [50, 5])]
    for workload, frequency, rate, segment, targets in cases:
        recording = record_samples(temp_dir / workload, workload, frequency, rate * HOUR)
        store = temp_dir / f"{workload}-hour"
        generate_segments(recording, store, DAY, HOUR, segment, 1, rate)
        apply_retention(store, DAY + HOUR)
        print_result(workload, f"{rate} samples a second: MB a day", get_daily_megabytes(store),
                     targets[0])
        apply_retention(store, 4 * DAY)
        print_result(workload, "  rolled up", get_daily_megabytes(store), targets[1])


def repeat_segment(store, segment_id, starts):
    """Copy segment `segment_id` to each time in `starts`. Its files contain no start time."""
    capture_output(BIN / "test-edit-store", store, "repeat", segment_id, *starts)


def make_month(recording, temp_dir, now):
    """Build a month from copies of one rolled-up hour, followed by two days of one segment."""
    month, small_store = temp_dir / "month", temp_dir / "alone"
    first, recent_start = now - 30 * DAY + HOUR, now - 2 * DAY + HOUR
    generate_segments(recording, month, first, BUSY_SEGMENT, BUSY_SEGMENT, CPUS, RATE)
    repeat_segment(month, 1, range(first + BUSY_SEGMENT, first + HOUR, BUSY_SEGMENT))
    apply_retention(month, now)
    hour = int(capture_output("sqlite3", month / "catalog.db", "SELECT id FROM segments"))
    repeat_segment(month, hour, range(first + HOUR, recent_start, HOUR))
    for store in month, small_store:
        generate_segments(recording, store, now - BUSY_SEGMENT, BUSY_SEGMENT, BUSY_SEGMENT, CPUS,
                          RATE)
        apply_retention(store, now)
        shutil.copytree(recording / "symbols", store / "symbols", dirs_exist_ok=True)
    last = int(capture_output("sqlite3", month / "catalog.db", "SELECT max(id) FROM segments"))
    repeat_segment(month, last, range(recent_start, now - BUSY_SEGMENT, BUSY_SEGMENT))
    return month, small_store


def measure_cost(*command):
    """Return the CPU seconds and the peak memory in MB of `command`."""
    result = subprocess.run(["/usr/bin/time", "--format=%U %S %M", *map(str, command)], check=True,
                            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    user, system, peak = map(float, result.stderr.splitlines()[-1].split())
    return user + system, peak / 1024


def measure_month_queries(month, small_store, now, print_result):
    def time_report(store, minutes, *view):
        """Time a report whose range ends inside a segment, which is the typical case."""
        until = now - 150
        return 1e3 * measure_best_time(BIN / "sysreport", "--session-dir", store, *view,
                                       f"since:@{until - 60 * minutes}", f"until:@{until}")

    def print_cost(label, *command):
        seconds, memory = measure_cost(*command)
        print_result("month", f"{label}: CPU, s", seconds)
        print_result("month", "  memory, MB", memory)

    for view in "-c", "-l":
        short = time_report(month, 5, view)
        print_result("month", f"five minutes, {view}, ms", short)
        print_result("month", "  times that on a store of just those",
                     short / time_report(small_store, 5, view), 2)
    longer = short
    for minutes in 50, 500, 5000:
        shorter, longer = longer, time_report(month, minutes, "-l")
        print_result("month", f"{minutes} minutes, -l, times {minutes // 10} minutes",
                     longer / shorter, 3)
    for view in "-l", "--timeline", "-c":
        print_cost(f"all of it, {view}", BIN / "sysreport", "--session-dir", month, view)
    daemon = [BIN / "sysprofd", "--session-dir", month]
    print_cost("--check", *daemon, "--check")
    print_cost("a daemon's start and end", *daemon, "--max-size=1T", "--append", "true")
    print_cost("an hour's retention", BIN / "test-long-store", month, now + 2 * HOUR + 1)


def measure_explanations(recording, month, now, print_result):
    """Append five minutes in which the load doubles, and explain them and their day."""
    end = now + 300
    generate_segments(recording, month, now, end - now, BUSY_SEGMENT, 2 * CPUS, RATE)
    for label, seconds, target in ("a five-minute incident", end - now, 1000), ("a day", DAY, 3000):
        command = [BIN / "sysreport", "--session-dir", month, "--explain", "--format=json",
                   f"since:@{end - seconds}", f"until:@{end}"]
        print_result("month", f"--explain, {label}, ms", 1e3 * measure_best_time(*command), target)
        print_result("month", "  findings", len(json.loads(capture_output(*command))["rows"]), 1,
                     at_least=True)


def measure_month(temp_dir, print_result):
    """The recording is one hour of one CPU, so stacks repeat more than on 16 real CPUs."""
    now = int(time.time()) // HOUR * HOUR
    recording = record_samples(temp_dir / "steady", "steady", 9900, RATE * HOUR)
    month, small_store = make_month(recording, temp_dir, now)
    measure_month_queries(month, small_store, now, print_result)
    measure_explanations(recording, month, now, print_result)
