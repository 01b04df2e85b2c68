"""Tests reports on the waits of tests/unit/off_cpu_store.c. UPDATE_GOLDEN=1 updates golden/."""

import csv
import json
import os
from collections import Counter
from typing import Any

import pytest

from harness import BIN, SOURCE, Stacks, Store, run_command

pytestmark = pytest.mark.rootless

GOLDEN = SOURCE / "tests" / "e2e" / "golden"
START_SECONDS = 1798859400
POOL_THREAD_COUNT = 5000
DIFFERENCE = "{ session:previous } { }"
WAIT_SECONDS = {"lock": 7, "network": 2, "disk": 1, "runnable": 0.75, "pipe": 0.25}
LAYOUTS = {
    "summary": "--off-cpu", "symbols": "--wall -l", "details": "--off-cpu -d -g -a",
    "callgraph": "--off-cpu -c -i handle", "tree": "--wall --tree",
    "bottom-up": "--off-cpu --tree -r state:lock", "by": "--wall --by=line",
    "timeline": "--wall --timeline --step=2s", "folded": "--wall --format=folded",
    "wakers": "--wakers --format=folded", "difference": "--off-cpu " + DIFFERENCE,
}


@pytest.fixture(scope="module")
def store(tmp_path_factory: pytest.TempPathFactory) -> Store:
    store = Store(tmp_path_factory.mktemp("waits") / "store")
    run_command(BIN / "test-off-cpu-store", store.path, POOL_THREAD_COUNT, 2)
    return store


def run_report(store: Store, arguments: str, status: int = 0) -> Any:
    return store.run_report(*arguments.split(), env=dict(os.environ, TZ="UTC"), status=status)


def read_json(store: Store, arguments: str) -> Any:
    return json.loads(run_report(store, f"--format=json {arguments}").stdout)


def sum_seconds(store: Store, arguments: str, *fields: str) -> dict[Any, float]:
    """Return the seconds of the report's records, by the value or values of `fields`."""
    seconds: dict[Any, float] = {}
    for row in read_json(store, arguments)["rows"]:
        key = tuple(row[field] for field in fields) if len(fields) > 1 else row[fields[0]]
        seconds[key] = seconds.get(key, 0) + row["seconds"]
    return {key: value for key, value in seconds.items() if value}


@pytest.mark.parametrize("name", LAYOUTS)
def test_output_matches_golden_file(store: Store, name: str) -> None:
    text = run_report(store, LAYOUTS[name]).stdout.replace(str(store.path), "STORE")
    path = GOLDEN / f"off-cpu-{name}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()


@pytest.mark.parametrize("measure", ["--off-cpu", "--wall", "--wakers"])
def test_all_views_have_same_time_in_each_state(store: Store, measure: str) -> None:
    expected = WAIT_SECONDS | ({"running": 2} if measure == "--wall" else {})
    for view in ("", "-l", "-l --native", "-l --no-inline", "-d -g", "--inclusive", "--tree -t 0",
                 "--tree -r -t 0", "--timeline", "--by=state", "--by=symbol", "--by=line",
                 "--by=state,comm,tgid,tid,user,cgroup,host,app,image,file",
                 "-l --separate=cpu,tid"):
        seconds = sum_seconds(store, f"{measure} {view}", "state")
        if "--tree" in view:
            del seconds[None]
        assert seconds == pytest.approx(expected), view

    folded = Counter[str]()
    for line in run_report(store, f"{measure} --format=folded").stdout.splitlines():
        state, microseconds = line.rsplit(";", 1)[1].split()
        folded[state.strip("[]")] += int(microseconds)
    assert folded == {state: seconds * 1e6 for state, seconds in expected.items()}


@pytest.mark.parametrize("selection, wait_seconds, running_seconds", [
    ("python3", 11, 2), ("lib-image:[python]", 11, 2), ("image-exclude:[module]", 11, 2),
    ("tid:13", 3.25, 0), ("cpu:1", 2, 0), ("symbol:handle", 7.75, 2), ("symbol:futex_*", 7, 0),
    ("cgroup:web user:0 comm:web host:host", 11, 2), ("event:cpu-clock count:10000000", 11, 2),
    ("state:lock,disk", 8, 0), ("state:idle", 10, 0), ("state:all", 21, 2),
    ("state:running,pipe", 0.25, 2), ("session:current,previous", 19, 4),
    (f"since:@{START_SECONDS + 5} until:@{START_SECONDS + 9}", 4.75, 1),
])
def test_tags_select_same_waits_in_every_measure(store: Store, selection: str, wait_seconds: float,
                                                 running_seconds: float) -> None:
    for measure, expected in (("--off-cpu", wait_seconds), ("--wakers", wait_seconds),
                              ("--wall", wait_seconds + running_seconds)):
        assert read_json(store, f"{measure} {selection}")["profile"]["seconds"] == expected
        folded = run_report(store, f"{measure} --format=folded {selection}").stdout
        assert Stacks.parse_folded(folded).total() == expected * 1e6


def test_flat_view_credits_function_that_waited(store: Store) -> None:
    rows = read_json(store, "--off-cpu -l")["rows"]
    assert [(row["symbol"], row["state"], row["seconds"], row["samples"]) for row in rows] == [
        ("handle", "lock", 4, 400), ("deadlock", "lock", 3, 1), ("fetch", "network", 2, 1),
        ("handle", "disk", 1, 100), ("handle", "runnable", 0.75, 75),
        ("read_log", "pipe", 0.25, 25)]


def test_flat_view_of_wakers_credits_waker(store: Store) -> None:
    assert sum_seconds(store, "--wakers -l", "symbol") == {
        "update": 4, "[still waiting]": 3, "[unknown waker]": 2, "blk_complete_request": 1,
        "[CPU held by bat;ch\\x1b]": 0.5, "[idle CPU]": 0.25, "write_log": 0.25}
    assert sum_seconds(store, "--wakers -l symbol:update", "symbol") == {"update": 4}


def test_call_graph_has_self_and_inclusive_time(store: Store) -> None:
    rows = read_json(store, "--off-cpu -c state:lock")["rows"]
    functions = {row["symbol"]: (row["seconds"], row["inclusive_seconds"], row["inclusive"])
                 for row in rows if not row["callee"]}
    assert functions == {"handle": (4, 4, 400), "deadlock": (3, 3, 1), "main": (0, 4, 400),
                         "futex_wait": (0, 7, 401), "schedule": (0, 7, 401)}
    calls = {(row["symbol"], row["callee"]): row["samples"] for row in rows if row["callee"]}
    assert calls == {("main", "handle"): 400, ("handle", "futex_wait"): 400,
                     ("deadlock", "futex_wait"): 1, ("futex_wait", "schedule"): 401}


def test_long_wait_is_spread_over_time_steps(store: Store) -> None:
    assert sum_seconds(store, "--off-cpu --timeline --step=1s symbol:fetch,deadlock", "epoch") == {
        START_SECONDS + second: 1 for second in (4, 5, 7, 8, 9)}


def test_group_has_state_only_if_it_is_unique(store: Store) -> None:
    assert sum_seconds(store, "--off-cpu --by=tid state:all", "tid", "state") == {
        (11, None): 7.75, (12, "idle"): 10, (13, None): 3.25}


def test_state_implies_wall_time(store: Store) -> None:
    assert sum_seconds(store, "--by=state", "state") == WAIT_SECONDS | {"running": 2}
    assert sum_seconds(store, "-l state:running", "symbol", "event") == {("handle", "wall"): 2}
    assert read_json(store, "state:running session:older")["profile"]["seconds"] == 2


@pytest.mark.parametrize("selection, idle_seconds", [
    ("", 10), ("tid:11", 0), ("symbol:handle", 0), ("symbol:main", 10), ("state:all", 0),
    ("state:lock", 0), ("session:pool", 2 * 10 * (POOL_THREAD_COUNT + 1)),
])
def test_header_has_omitted_idle_time(store: Store, selection: str, idle_seconds: int) -> None:
    assert read_json(store, f"--off-cpu {selection}")["profile"]["idle_seconds"] == idle_seconds


def test_idle_threads_do_not_count_as_columns(store: Store) -> None:
    assert sum_seconds(store, "--off-cpu --separate=tid session:pool", "tid") == {11: 15.5, 13: 6.5}


def test_noise_depends_on_sample_count(store: Store) -> None:
    text = run_report(store, f"--off-cpu --format=csv {DIFFERENCE}").stdout
    rows = {(row["symbol"], row["state"]): row for row in csv.DictReader(text.splitlines())}
    fields = "seconds_before", "seconds", "samples_before", "samples", "noise"
    assert [rows["handle", "lock"][field] for field in fields] == [
        "1.000000", "4.000000", "100", "400", "false"]
    # The percentage falls from 37.5 to 27.3, which is 3,000,000 microseconds but only one sample.
    assert [rows["deadlock", "lock"][field] for field in fields] == [
        "3.000000", "3.000000", "1", "1", "true"]


def test_cpu_report_has_no_waits(store: Store) -> None:
    report = read_json(store, "-l")
    assert "measure" not in report and report["profile"]["samples"] == 200
    (row,) = report["rows"]
    assert row["symbol"] == "handle" and not {"seconds", "state"} & set(row)


def test_partly_recorded_range_names_cause(store: Store) -> None:
    arguments = "--off-cpu session:current,disabled"
    assert read_json(store, arguments)["profile"]["incomplete"] == "--no-off-cpu is set"
    warning = "Incomplete: part of this time has no off-CPU samples: --no-off-cpu is set"
    assert warning in run_report(store, arguments).stdout
    assert warning in run_report(store, f"--format=folded {arguments}").stderr


@pytest.mark.parametrize("arguments, expected_message", [
    ("--off-cpu session:disabled", "off-CPU time was not recorded: --no-off-cpu is set"),
    ("--wall session:older", "not recorded: an older version"),
    ("--wakers { session:older } { }", "first profile: off-CPU time was not recorded"),
    ("session:idle", "--off-cpu shows"), ("tid:13", "--off-cpu shows"),
    ("--off-cpu session:idle", "for 10 s in total; add state:idle"),
    ("--off-cpu --wall", "use only one"), ("--off-cpu state:running", "use --wall"),
    ("state:blocked", "expected running, runnable, cpu-quota"),
    ("state:reclaim", "--by=state without state: lists"),
    ("--off-cpu comm:webb", "the closest is comm:web"),
    ("--off-cpu symbol:fetc", "the closest is symbol:fetch"),
    ("--off-cpu event:cycles", "no samples match event:cycles"),
    ("--off-cpu lib-image:[module]", "no samples match lib-image:[module]"),
    ("--off-cpu -x", "omit -x"), ("--off-cpu until:2020-01-01", "covers"),
    ("--sessions --wall", "omit --off-cpu"),
])
def test_empty_report_names_cause(store: Store, arguments: str, expected_message: str) -> None:
    result = run_report(store, arguments, status=1)
    assert expected_message in result.stderr.splitlines()[-1] and not result.stdout
