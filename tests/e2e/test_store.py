"""Tests that stores of released formats stay readable, and that totals files change no report.

format1/store must never change. Version 0.1 recorded it in the guest of guest.py, from spin,
toy_jit, work and a Python script. Its symbol indexes contain only the sampled functions, its build
IDs are random so that no file on the test machine matches, it has no copy of the vDSO, and the
session `long` has totals files. A report may gain columns, but the columns in format1/reports must
keep their values.
"""

import csv
import io
import json
import os
import shutil
import time

import pytest

from harness import BIN, SOURCE, Stacks, Store, run_command, wait_until

FORMAT_1 = SOURCE / "tests" / "e2e" / "format1"
UTC = {"env": {**os.environ, "TZ": "UTC"}}
SESSIONS = "current", "kept", "long"
# These reports are unchanged by a rollup.
AGGREGATE_REPORTS = {
    "native.folded": "comm:spin,toy_jit,work",
    "python.folded": "tid:158",
    "user.folded": "session:kept user:54321 event:page-faults",
    "totals.folded": "session:long symbol:hot_b",
    "inclusive.csv": "--inclusive --native -t 3 comm:python3.11",
    "lines.csv": "--by=symbol,file,line lib-image:[python]",
    "addresses.csv": "-d lib-image:[jit],[bpf],spin",
    "threads.csv": "--by=tgid,tid,comm,cgroup,host session:kept",
    "cpus.csv": "--separate=cpu session:long",
    "sessions.csv": "--sessions",
}
TIMELINE_REPORTS = {
    "seconds.csv": "--timeline --step=1s since:2025-03-05",
    "rolled-up.csv": "--timeline --step=1m until:2025-03-02",
}


@pytest.fixture
def format_1_store(temp_dir):
    return Store(shutil.copytree(FORMAT_1 / "store", temp_dir / "old"))


def assert_reports(store, reports):
    for name, arguments in reports.items():
        kind = name.partition(".")[2]
        expected = (FORMAT_1 / "reports" / name).read_text()
        report = store.run_report(f"--format={kind}", *arguments.split(), **UTC).stdout
        if kind == "folded":
            assert Stacks.parse_folded(report) == Stacks.parse_folded(expected), name
            continue
        columns, *rows = csv.reader(io.StringIO(expected))
        # Version 0.1 did not list the lines whose samples are all in callees.
        actual = [[row[column] for column in columns] for row in csv.DictReader(io.StringIO(report))
                  if row.get("session", "kept") in SESSIONS
                  and (name != "lines.csv" or row["samples"] != "0")]
        assert sorted(actual) == sorted(rows), name


def assert_warnings(store):
    report = json.loads(store.run_report("--format=json", "session:long").stdout)
    assert report["profile"]["lost"] == 414 and "--no-bpf" in report["notes"][0]


def read_csv(store, *arguments):
    return list(csv.DictReader(io.StringIO(store.run_report("--format=csv", *arguments).stdout)))


@pytest.mark.rootless
def test_format_1_store_gives_expected_reports(format_1_store):
    check_output = format_1_store.run_daemon("--check").stdout
    assert "2017 samples in 6 segments, 11 symbol indexes, 0 problems" in check_output
    assert_reports(format_1_store, AGGREGATE_REPORTS | TIMELINE_REPORTS)
    assert_warnings(format_1_store)


def test_format_1_store_supports_append_and_rollup(format_1_store, spin_process):
    before = [format_1_store.read_stacks(f"session:{name}", "event:cpu-clock") for name in SESSIONS]
    flags = ["--session", "new"]
    format_1_store.run_daemon("--start", "--pid", spin_process.pid, "--frequency", 999, *flags)
    try:
        wait_until(lambda: format_1_store.run_report("session:new", status=None).returncode == 0)
    finally:
        format_1_store.run_daemon("--stop", *flags)
    # Retention treats the years since the recording as a possible clock error, so it counts only
    # the days that follow.
    assert_reports(format_1_store, TIMELINE_REPORTS)
    run_command(BIN / "test-long-store", format_1_store.path, int(time.time()) + 3 * 86400)
    assert not format_1_store.query_catalog("SELECT id FROM segments WHERE step = 1")
    assert "0 problems" in format_1_store.run_daemon("--check").stdout
    assert [format_1_store.read_stacks(f"session:{name}", "event:cpu-clock")
            for name in SESSIONS] == before
    assert_reports(format_1_store, AGGREGATE_REPORTS)
    assert_warnings(format_1_store)


@pytest.mark.sanitized
def test_totals_files_change_no_report(store, temp_dir):
    # Python frames are captured only after the recorder has detected the runtime.
    script = ("import json, os\nos.system(os.environ['FLUSH_COMMAND'])\n"
              "for _ in range(20000): json.loads(json.dumps([1.5] * 20))")
    recording = Store(temp_dir / "recording")
    recording.record_command("/usr/bin/python3", "-Ic", script, flags=["--event", "cpu-clock"],
                             env=recording.build_flush_environment())
    start = 1800000000
    run_command(BIN / "test-long-store", recording.path, store.path, start, 90, 30, 4, 900)
    shutil.copytree(recording.path / "symbols", store.path / "symbols", dirs_exist_ok=True)
    pid = read_csv(store, "--by=tgid")[0]["tgid"]
    views = ["--format=folded", "-l --native", "--by=comm,user,cgroup", "--by=tid", "cpu:1",
             f"tgid:{pid}", "--separate=cpu", "lib-image:[python]", "--timeline --step=1m",
             "--timeline --step=20s", f"-l since:@{start + 1} until:@{start + 89}"]

    def render_reports():
        return [sorted(store.run_report(*view.split()).stdout.splitlines()) for view in views]

    before = render_reports()
    run_command(BIN / "test-long-store", store.path, start + 90)
    assert len(list(store.path.glob("samples/*/totals"))) == 3
    assert render_reports() == before
    # Reports read the totals file when possible, so they work without the sample files.
    for samples in (store.path / "samples").glob("*/*.samples"):
        samples.unlink()
    assert sorted(store.run_report(views[0]).stdout.splitlines()) == before[0]
