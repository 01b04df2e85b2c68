"""Tests reports on the store of tests/unit/memory_store.c. UPDATE_GOLDEN=1 updates golden/."""

import csv
import json
import os
import re

import pytest

from harness import BIN, SOURCE, run_command
from test_formats import run_pprof

pytestmark = pytest.mark.rootless

GOLDEN = SOURCE / "tests" / "e2e" / "golden"
START_SECONDS = 1798859400
MIB = 1 << 20
DIFFERENCE = "{ session:previous } { }"
HELD_MIB = {"decode_image": 512, "remember": 240, "read_index": 64, "ngx_cache_fill": 10}
OLDER = "[before this time]"
LAYOUTS = {
    "symbols": "", "callgraph": "-c -i read_index", "tree": "--tree", "lines": "--by=line",
    "services": "--by=service", "timeline": "--timeline --step=40s", "folded": "--format=folded",
    "malloc": "session:malloc", "difference": DIFFERENCE,
    "usage-difference": "--by=service " + DIFFERENCE, "openmetrics": "--format=openmetrics",
}


@pytest.fixture
def store(memory_store):
    return memory_store


def run_report(store, arguments, status=0):
    return store.run_report(*arguments.split(), env=dict(os.environ, TZ="UTC"), status=status)


def read_json(store, arguments):
    return json.loads(run_report(store, f"--memory --format=json {arguments}").stdout)


def read_mib(store, arguments, key="symbol", field="bytes"):
    return {row[key]: row[field] / MIB for row in read_json(store, arguments)["rows"]}


def format_range(since, until):
    return f"since:@{START_SECONDS + since} until:@{START_SECONDS + until}"


@pytest.mark.parametrize("name", LAYOUTS)
def test_output_matches_golden_file(store, name):
    text = run_report(store, f"--memory {LAYOUTS[name]}").stdout.replace(str(store.path), "STORE")
    path = GOLDEN / f"memory-{name}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()


@pytest.mark.parametrize("arguments, expected_mib", [
    ("", HELD_MIB | {OLDER: 150}),
    ("--my-code -i remember", {"remember": 240}),
    ("service:nginx", {"ngx_cache_fill": 10, OLDER: 50}),
    ("symbol:handle_upload", {"decode_image": 512}),
    ("lib-image:backup", {"read_index": 64}),
    # The release at 150 is of memory that nginx touched at 30, in the previous segment.
    (f"pid:200 {format_range(0, 140)}", {"ngx_cache_fill": 40, OLDER: 50}),
    (f"pid:200 {format_range(60, 240)}", {"ngx_cache_fill": 10, OLDER: 50}),
    ("session:malloc", {"make_key": 24}),
    ("session:malloc event:malloc-allocated", {"make_buffer": 2400, "make_key": 24}),
    ("session:malloc event:resident", {"remember": 240, OLDER: 100}),
])
def test_functions_have_the_bytes_that_are_still_held(store, arguments, expected_mib):
    assert read_mib(store, f"-l {arguments}") == expected_mib


def test_rows_sum_to_the_usage_and_percentages_to_the_growth(store):
    rows = list(csv.DictReader(
        run_report(store, "--memory --format=csv service:worker.py").stdout.splitlines()))
    assert [(row["symbol"], row["percent"]) for row in rows] == [
        ("remember", "100.0000"), (OLDER, "")]
    usage_bytes = read_json(store, "service:worker.py")["profile"]["usage_bytes"]
    assert sum(int(row["bytes"]) for row in rows) == usage_bytes == 340 * MIB


def test_usage_has_growth_and_peak(store):
    rows = read_json(store, f"--by=service {format_range(100, 240)}")["rows"]
    assert [(row["service"], row["oom_kills"],
             *(row[field] / MIB for field in ("bytes", "growth_bytes", "peak_bytes", "swap_bytes")))
            for row in rows] == [("resize.service", 1, 0, 0, 512, 0),
                                 ("worker.py", 0, 340, 138, 350, 0),
                                 ("nginx.service", 0, 60, -30, 90, 8)]
    assert read_mib(store, "--timeline --step=1m service:nginx", "epoch") == {
        START_SECONDS + 60 * step: mib for step, mib in enumerate([80, 90, 60, 60])}
    assert read_mib(store, "--by=service event:resident", "service")["resize.service"] == 512


@pytest.mark.parametrize("arguments, has_kill", [
    ("--memory", True), ("--memory session:usage", True), ("-l", True), ("--timeline", True),
    ("service:worker.py", False), (f"--memory {format_range(0, 200)}", False),
])
def test_header_has_the_selected_oom_kills(store, arguments, has_kill):
    pattern = r"^OOM kill: .* 03:.3:20 .* resize.service .*/system.slice/resize.service .* 512.0 MB"
    assert bool(re.search(pattern, run_report(store, arguments).stdout, re.M)) == has_kill


def test_cpu_report_has_no_byte_events(store):
    result = run_report(store, "--format=json -l session:malloc")
    assert [event["name"] for event in json.loads(result.stdout)["events"]] == ["cpu-clock"]
    assert "memory-touched" not in run_report(store, "event:memory-touche", status=1).stderr
    assert not run_report(store, "--format=folded").stderr


def test_difference_of_few_samples_is_noise(store):
    def read_row(first_range, second_range):
        arguments = f"-l symbol:remember {{ {first_range} }} {{ {second_range} }}"
        row, = read_json(store, arguments)["rows"]
        return row["bytes_before"] / MIB, row["bytes"] / MIB, row["cost_unit"], row["noise"]

    assert read_row(format_range(0, 3), format_range(3, 9)) == (3, 6, "bytes", True)
    assert read_row(format_range(0, 75), format_range(75, 225)) == (75, 150, "bytes", False)


def test_difference_accepts_one_range_without_growth(store):
    steady, growing = (f"{{ {format_range(*bounds)} }}" for bounds in [(100, 200), (0, 100)])
    for ranges, expected_mib in (f"{steady} {growing}", (0, 40)), (f"{growing} {steady}", (40, 0)):
        row, = read_json(store, f"-l service:nginx {ranges}")["rows"]
        assert (row["bytes_before"] / MIB, row["bytes"] / MIB) == expected_mib
        text = run_report(store, f"--memory service:nginx {ranges}").stdout
        assert "ngx_cache_fill" in text and not re.search(r"\b(nan|inf)\b", text)
    for arguments, expected_message in [(f"service:nginx {steady} {steady}", "no sampled page"),
                                        ("{ session:usage } { }", "not recorded by stack"),
                                        ("{ service:ngnix.service } { }", "the closest is")]:
        assert expected_message in run_report(store, f"--memory -l {arguments}", status=1).stderr


def test_pprof_has_heap_sample_types(store, tmp_path):
    def read_flat_mib(*arguments):
        text = run_pprof(tmp_path / "heap.pb.gz", "-top", "-unit=MB", "-nodefraction=0", *arguments)
        return {name: int(mib) for mib, name in re.findall(r"^ *(\d+)MB .* (\S+)$", text, re.M)}

    run_report(store, f"--memory -o {tmp_path}/heap.pb.gz")
    assert read_flat_mib("-sample_index=inuse_space") == HELD_MIB
    run_report(store, f"--memory -o {tmp_path}/heap.pb.gz session:malloc")
    assert read_flat_mib() == {"make_key": 24}
    assert read_flat_mib("-sample_index=alloc_space") == {"make_buffer": 2400, "make_key": 24}


def test_openmetrics_output_is_valid(store):
    text = run_report(store, "--memory --format=openmetrics").stdout
    result = run_command("promtool", "check", "metrics", input=text)
    assert not result.stdout + result.stderr


def test_annotation_has_bytes_on_the_credited_line(store, tmp_path):
    (tmp_path / "srv").mkdir()
    (tmp_path / "srv" / "worker.py").write_text("".join(f"line{n}\n" for n in range(1, 20)))
    command = [BIN / "sysannotate", "--session-dir", store.path, "--memory", "-s", "-d", tmp_path,
               "service:worker.py"]
    assert " 240.0 MB 100.000 :line9\n" in run_command(*command).stdout
    assert re.search(r"80.0 MB +240.0 MB +\+200.0% \+\+ +:line9\n",
                     run_command(*command, *DIFFERENCE.split()).stdout)


@pytest.mark.parametrize("arguments, expected_message", [
    ("-l session:usage", "not recorded by stack: BPF is unavailable"),
    ("session:disabled", "memory was not recorded: --no-memory is set"),
    ("--timeline session:older", "an older version of sysprofd"),
    ("event:malloc", "not run with --event malloc"),
    ("event:cpu-clock", "expected resident, malloc-live, malloc-allocated or malloc"),
    ("event:resident,malloc", "one event at a time"),
    ("service:ngnix.service", "the closest is service:nginx.service"),
    (f"-l service:nginx {format_range(100, 200)}", "no sampled page"),
    ("cpu:0", "cpu: does not apply"), ("state:lock", "state: does not apply"),
    ("--separate=cpu", "omit --separate=cpu"), ("--by=state", "--by=state does not apply"),
    ("--format=xml", "no unit for bytes"), ("--wall", "different measures"),
])
def test_refusal_names_the_cause(store, arguments, expected_message):
    assert expected_message in run_report(store, f"--memory {arguments}", status=1).stderr
