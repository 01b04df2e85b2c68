"""Tests services and costs in the machine-readable formats and the library, on a fixture store."""

import csv
import json
import pickle
import re

import pytest

from harness import run_command
from service_store import CART, write_service_store
from test_formats import read_json_rows, read_report_text, run_pprof
from test_library import LIBRARY, read_doc_example, sysprofd

# These values are in tests/unit/service_store.c.
START_SECONDS = 1798859400
SPECIAL_NAME = r"""=a) b;<x>%s,"'\x0a\x1b[2J\xc3"""
CPU_SECONDS = 11.6


@pytest.fixture(autouse=True)
def library_environment(temp_dir, monkeypatch):
    monkeypatch.setenv("SYSPROFD_LIBRARY", str(LIBRARY))
    monkeypatch.setenv("XDG_CACHE_HOME", str(temp_dir / "cache"))
    monkeypatch.setenv("TZ", "UTC0")


@pytest.fixture(scope="module")
def service_store(tmp_path_factory):
    return write_service_store(tmp_path_factory.mktemp("services") / "store")


def compare_sessions(before, after):
    return "{", f"session:{before}", "}", "{", f"session:{after}", "}"


def select_fields(row, names):
    return [row[name] for name in names.split()]


def parse_metrics(text):
    """Validate `text` with promtool, and map each (name, *label values) to its value."""
    result = run_command("promtool", "check", "metrics", input=text)
    assert not result.stdout + result.stderr and text.endswith("\n# EOF\n")
    lines = re.findall(r"(?m)^sysprofd_(\w+)_seconds(\{.*\})? (\S+)$", text)
    metrics = {(name, *map(json.loads, re.findall(r'=("(?:\\.|[^"\\])*")', labels))): float(value)
               for name, labels, value in lines}
    assert len(metrics) == len(re.findall("(?m)^[^#]", text))
    return metrics


def sum_family(metrics, name):
    return sum(value for key, value in metrics.items() if key[0] == name)


def test_openmetrics_has_cpu_and_wait_time(service_store, temp_dir):
    service_store.run_report("-o", temp_dir / "sysprofd.prom")
    metrics = parse_metrics((temp_dir / "sysprofd.prom").read_text())
    assert metrics.items() >= {
        ("recorded",): 10, ("recorded_end_timestamp",): START_SECONDS + 10,
        ("service_cpu", "billing-api"): 6, ("service_cpu", SPECIAL_NAME): 0.3,
        ("service_wait", "billing-api", "network"): 3, ("service_wait", "backup", "disk"): 1,
        ("function_cpu", "nginx.service", "libz.so.1.2.13", "deflate"): 1.5}.items()
    for family in "service", "function":
        assert sum_family(metrics, f"{family}_cpu") == pytest.approx(CPU_SECONDS)
        assert sum_family(metrics, f"{family}_wait") == 6

    text = read_report_text(service_store, "--format=openmetrics", "--my-code")
    assert parse_metrics(text)[
        "function_wait", "billing-api", "[java]", "com.example.Billing.handle", "network"] == 3
    profile = sysprofd.query(store=service_store.path, measure="wall", my_code=True)
    assert profile.format_openmetrics() == profile.format_openmetrics() == text


@pytest.mark.sanitized
def test_openmetrics_is_valid_without_samples_or_waits(service_store, fixture_store):
    def read_metrics(store, *arguments):
        return parse_metrics(read_report_text(store, "--format=openmetrics", *arguments))

    assert read_metrics(service_store, f"until:@{START_SECONDS - 60}") == {("recorded",): 0}
    assert read_metrics(service_store, "service:stopped") == {
        ("recorded",): 10, ("recorded_end_timestamp",): START_SECONDS + 10}
    metrics = read_metrics(fixture_store)
    assert (sum_family(metrics, "service_cpu"), sum_family(metrics, "service_wait")) == (20, 0)
    assert "no metrics for the measure wakers" in service_store.run_report(
        "--format=openmetrics", "--wakers", status=1).stderr


@pytest.mark.sanitized
def test_records_have_services_and_processes(service_store):
    rows = read_json_rows(service_store, "--by=service,container,script")
    assert select_fields(rows[0], "service container script cpu_seconds cpus") == [
        "billing-api", "billing-api", "billing.jar", 6, 0.6]
    assert select_fields(rows[1], "service container script") == ["nginx.service", None, None]
    assert [select_fields(row, "process parent_pid parent_process process_start samples")
            for row in read_json_rows(service_store, "--by=pid") if row["pid"] == 301] == [
        ["python3", 50, "bash", "2027-01-02T03:00:01+00:00", 60],
        ["backup", 60, "sh", "2027-01-02T03:10:05+00:00", 40]]
    for keys, has_arguments in ("service,pid", False), ("cmdline", True):
        text = read_report_text(service_store, "--format=csv", f"--by={keys}")
        assert ("hunter2" in text) == has_arguments and f'''"'{SPECIAL_NAME[:6]}''' in text

    step = read_json_rows(service_store, "--timeline", "--step=5s", "--by=service")[0]
    assert select_fields(step, "service cpu_seconds cpus") == ["billing-api", 3, 0.6]
    nodes = read_json_rows(service_store, "--tree", "--by=service,comm")[:3]
    assert [select_fields(node, "group_key group comm symbol") for node in nodes] == [
        ["service", "billing-api", None, None], ["comm", "java", "java", None],
        [None, None, None, "java.lang.Thread.run"]]


def test_lines_have_inclusive_counts(service_store):
    [row] = [row for row in read_json_rows(service_store, "--by=line")
             if row["file"] == "com/example/Tax.java"]
    assert select_fields(row, "samples inclusive inclusive_cpus") == [0, 300, 0.3]
    rows = sysprofd.query(store=service_store.path, lines=True).rows("line", inclusive=True)
    assert [(row.samples, row.total, row.total_cpus) for row in rows
            if row.file == "com/example/Tax.java"] == [(0, 300, 0.3)]


@pytest.mark.parametrize("view, columns", [
    ("--by=tgid,line", "samples,percent,event,unit_mask,tgid,file,line,"),
    ("--inclusive", "samples,percent,inclusive,inclusive_percent,event,unit_mask,app,image,symbol,"
     "inlined,"),
    ("--timeline", "samples,percent,event,unit_mask,time,epoch,recorded_seconds,cpu_seconds,comm,"),
    ("--by=comm { } { }",
     "samples,percent,samples_before,percent_before,change,noise,event,unit_mask,comm,"),
])
def test_csv_columns_of_version_0_1_keep_their_positions(service_store, view, columns):
    text = read_report_text(service_store, "--format=csv", *view.split())
    assert text.startswith(columns)
    assert len({len(line) for line in csv.reader(text.splitlines())}) == 1


@pytest.mark.parametrize("sessions, flags, expected", [
    ("current longer", [], [600, 0.6, 0.6, 0, "cpus", 0, True]),
    ("current doubled", [], [600, 0.6, 1.2, 0.6, "cpus", 100, False]),
    ("current doubled", ["--shares"], [600, 51.724138, 51.724138, 0, "percent", 0, True]),
    ("command command-doubled", [], [600, 6, 12, 6, "cpu_seconds", 100, False]),
    ("current doubled", ["--off-cpu"], [300, 0.3, 0.6, 0.3, "threads", 100, False]),
])
def test_json_and_library_compare_costs(service_store, sessions, flags, expected):
    fields = "samples_before cost_before cost cost_change cost_unit change noise"
    specification = compare_sessions(*sessions.split())
    document = json.loads(read_report_text(service_store, "--format=json", "--by=service", *flags,
                                           *specification))
    assert document["version"] == (1 if "--shares" in flags else 2)
    profile = sysprofd.query(*specification, store=service_store.path, shares="--shares" in flags,
                             measure="off-cpu" if "--off-cpu" in flags else "cpu")
    for rows in document["rows"], [row._asdict() for row in profile.rows("service")]:
        [row] = [row for row in rows if row["service"] == "billing-api"]
        assert select_fields(row, fields) == pytest.approx(expected, abs=1e-6)


@pytest.mark.sanitized
def test_folded_difference_is_scaled_to_equal_durations(service_store):
    def read_counts(before, after, *flags):
        text = read_report_text(service_store, "--format=folded", *flags,
                                *compare_sessions(before, after))
        [(noise, *counts)] = re.findall(r"HashMap\.get_\[j\](;\[noise\])? (\d+) (\d+)\n", text)
        return *map(int, counts), bool(noise)

    assert read_counts("current", "longer") == (600, 600, True)
    assert read_counts("longer", "regressed") == (300, 600, False)
    assert read_counts("command", "command-doubled") == (300, 600, False)
    assert read_counts("current", "longer", "--shares") == (300, 600, True)

    # The second profile has a tenth of the duration, and the first has 1160 samples.
    text = read_report_text(service_store, "--format=folded", "{", "}", "{",
                            f"until:@{START_SECONDS + 1}", "}")
    assert sum(int(line.split()[-2]) for line in text.splitlines()) == 116


@pytest.mark.sanitized
def test_by_sets_folded_roots(service_store):
    lines = read_report_text(service_store, "--format=folded", "--by=container,pid").splitlines()
    assert "(no container);200 (nginx);main;ngx_http_gzip_body_filter;deflate 150" in lines
    assert f"{SPECIAL_NAME.replace(';', ':')};500 (ss:h\\x09d);<module>_[j] 30" in lines
    assert ("[disk];backup;main;copy_file;gzwrite;write;schedule_[k] 1000000\n"
            in read_report_text(service_store, "--format=folded", "--by=state,service"))


@pytest.mark.sanitized
def test_by_sets_pprof_labels(service_store, temp_dir):
    def read_labels(*flags):
        service_store.run_report("-o", temp_dir / "cpu.pb.gz", *flags)
        text = run_pprof(temp_dir / "cpu.pb.gz", "-tags", "-sample_index=samples")
        return {re.match(r" *(\w+):", block)[1]: {
            name: float(count) for count, name in re.findall(r"([\d.]+) \(.*?%\): (.*)", block)}
            for block in text.strip().split("\n\n")}

    labels = read_labels()
    assert labels.keys() == {"comm", "service", "container", "script"}
    assert (labels["service"]["worker.py"], labels["container"][CART],
            labels["script"]["billing.jar"]) == (180, 80, 600)
    labels = read_labels("--by=pid,user,app")
    assert labels.keys() == {"tgid", "user", "app"}
    assert (labels["tgid"]["200"], labels["user"]["root"], labels["user"]["54321"]) == (200, 10, 30)


def test_library_has_services_and_keeps_released_tuples(service_store):
    import pandas
    profile = sysprofd.query(store=service_store.path)
    table = pandas.DataFrame(profile.rows("service,script")).set_index("service")
    assert select_fields(table.loc["billing-api"], "script cpu_seconds cpus") == [
        "billing.jar", 6, 0.6]
    assert profile.top(1, "cmdline")[0].cmdline == "java -Dpassword=hunter2 -jar billing.jar"

    row, stack = pickle.loads(pickle.dumps((profile.rows("tgid")[0], profile.stacks()[0])))
    assert (len(row), row.pid, row.process, row.parent_pid, row.parent_process, row.process_start,
            row.cpus, row.service, row.noise) == (
        16, 100, "java", 99, "conmon", START_SECONDS - 7200, 0.6, None, None)
    assert (len(stack), stack.cpu_seconds, stack.service) == (6, 3, None)

    [stack] = sysprofd.query("script:server.js", store=service_store.path, services=True,
                             my_code=True).stacks()
    assert (stack.container, [frame.function for frame in stack.frames]) == (CART, ["recommend"])


def test_library_stacks_of_comparison_are_sorted_by_growth(service_store):
    profile = sysprofd.query(*compare_sessions("longer", "regressed"), store=service_store.path)
    regressed, *unchanged = profile.stacks()
    assert (regressed.frames[0].function, regressed.cost_change, regressed.noise) == (
        "java.util.HashMap.get", pytest.approx(0.3), False)
    assert [stack.noise for stack in unchanged] == [True] * 11
    with pytest.raises(sysprofd.Error, match="cannot represent a difference"):
        profile.format_openmetrics()


def test_library_examples_print_services_and_regression(service_store, capsys):
    scope = {"path": service_store.path}
    exec(read_doc_example("profile =").replace('"since:-15m"', "store=path"), scope)
    assert capsys.readouterr().out.startswith("  0.60 CPUs billing-api\n  0.20 CPUs nginx")
    exec(read_doc_example("comparison =")
         .replace('"since:yesterday", "until:today"', '"session:longer"')
         .replace('"since:today"', '"session:regressed"')
         .replace("my_code", "store=path, my_code"), scope)
    assert capsys.readouterr().out == "+0.30 cpus billing-api com.example.Tax.compute\n"
