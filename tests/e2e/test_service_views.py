"""Tests the text views on tests/unit/service_store.c. UPDATE_GOLDEN=1 updates golden/."""

import os

import pytest

from harness import SOURCE
from service_store import run_report, write_service_store

pytestmark = pytest.mark.rootless

REGRESSION = "{ session:current } { session:regressed }"
LAYOUTS = {
    "by": "--by=service,container,script", "pid": "--by=pid", "cmdline": "--by=cmdline",
    "inclusive": "--by=service,line --inclusive -t 10",
    "tree": "--tree --by=service,pid -t 10", "bottom-up": "--tree -r --by=service -t 12",
    "states": "--off-cpu --tree --by=state,service",
    "difference-by": "--by=service " + REGRESSION, "difference-tree": "--tree -t 10 " + REGRESSION,
    "difference-inclusive": "--inclusive -a -t 20 " + REGRESSION,
    "difference-commands": "{ session:command } { session:command-regressed }",
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_service_store(tmp_path_factory.mktemp("services") / "store")


def read_rows(store, arguments):
    return [line.split() for line in run_report(store, f"-n {arguments}").stdout.splitlines()]


@pytest.mark.parametrize("name", LAYOUTS)
def test_output_matches_golden_file(store, name):
    text = run_report(store, LAYOUTS[name]).stdout.replace(str(store.path), "STORE")
    path = SOURCE / "tests" / "e2e" / "golden" / f"service-{name}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()


def test_reused_pid_has_two_rows_and_two_roots(store):
    assert [row[:1] + row[3:6] for row in read_rows(store, "--by=pid pid:301")] == [
        ["60", "301", "python3", "bash"], ["40", "301", "backup", "sh"]]
    assert read_rows(store, "--by=comm,pid") == read_rows(store, "--by=pid")
    assert [row[-2:] for row in read_rows(store, "--tree --by=pid -t 100 pid:301")] == [
        ["301", "(python3)"], ["301", "(backup)"]]


def test_command_line_is_shown_only_by_its_field(store):
    assert "hunter2" in run_report(store, "--by=cmdline").stdout
    for view in "", "-l", "-c", "--tree --by=pid", "--timeline", "--by=service,script,pid,tid":
        assert "hunter2" not in run_report(store, view).stdout, view


@pytest.mark.parametrize("arguments, expected_message", [
    ("--by=cmdline comm:cron", "record with sysprofd --record-cmdline"),
    ("--tree --by=cmdline comm:cron", "record with sysprofd --record-cmdline"),
    ("--tree --by=service,line", "--by=line differs between their frames"),
    ("--format=folded --by=symbol", "--format=folded groups entire stacks"),
    ("--format=gmon --by=service", "does not support --by"),
])
def test_unusable_field_is_rejected(store, arguments, expected_message):
    assert expected_message in run_report(store, arguments, status=1).stderr


@pytest.mark.parametrize("sessions, expected", [
    ("current longer", ["0.600", "0.600", "0", "0"]),
    ("current doubled", ["0.600", "1.200", "+0.600", "+100.0"]),
    ("command command-doubled", ["6.000", "12.000", "+6.000", "+100.0"]),
])
def test_difference_compares_cost(store, sessions, expected):
    groups = " ".join(f"{{ session:{name} }}" for name in sessions.split())
    assert read_rows(store, f"--by=service {groups}")[0] == [*expected, "billing-api"]


def test_difference_is_sorted_by_change(store):
    improvement = "{ session:regressed } { session:current }"
    assert read_rows(store, f"--by=service {improvement}")[-1][2::2] == ["-0.300", "billing-api"]
    assert read_rows(store, f"-l {improvement}")[-1][-1] == "java.util.HashMap.get"
    for option in "-r", "-s sample", "--shares":
        assert read_rows(store, f"-l {option} {improvement}")[0][-1] == "java.util.HashMap.get"
    block = read_rows(store, f"-c -i com.example.Billing.handle {improvement}")
    assert block[-2][2:] == ["-0.300", "-50.0", "[java]", "com.example.Tax.compute"]
    assert read_rows(store, f"--tree -t 100 {improvement}")[-1][-1] == "java"


def test_difference_marks_new_gone_and_noisy_rows(store):
    arguments = "--by=comm { comm:backup } { comm:java }"
    assert read_rows(store, arguments) == [["0", "0.600", "+0.600", "new", "java"],
                                           ["0.040", "0", "-0.040", "gone", "backup"]]
    # backup is all of the first profile, but less than 7% of the larger one.
    assert [row[-1] for row in read_rows(store, f"-t 7 {arguments}")] == ["java"]
    assert len(read_rows(store, f"-t 7 --shares {arguments}")) == 2
    assert read_rows(store, "--by=comm comm:cron { session:current } { session:doubled }") == [
        ["0.0100", "0.0200", "+0.0100~", "+100.0", "cron"]]


def test_function_filters_take_patterns(store):
    rows = read_rows(store, "-l -i java.*,*::trim_queue,de* -e deflat?")
    assert [row[-1] for row in rows] == ["java.util.HashMap.get",
                                         "G1ParScanThreadState::trim_queue()"]
