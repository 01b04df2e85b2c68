"""Tests systop on fixture stores, in batch mode and under tmux."""

import json
import os
import re
import signal
import unicodedata

import pytest

from harness import BIN, Store, run_command
from incident_store import (HOUR, ORIGIN, TASK, THROTTLED, Process, Recording, format_range,
                            make_frames)
from service_store import write_service_store
from terminal import ENVIRONMENT, run_in_terminal

pytestmark = pytest.mark.sanitized

WIDE_NAME = "数据库服务-データベースのとても長い名前"
CONTROL_NAME = "evil\033[2J\a\n\u202ename"
FILLER_COUNT = 30


def make_python_frames(*names):
    return make_frames("[python]", *names, file="/srv/api.py")


@pytest.fixture(scope="module")
def history_store(tmp_path_factory):
    """An hour that is rolled up, 03:00 to 03:15 with lock contention from 03:10, and 03:20."""
    recording = Recording()
    workers = [Process(pid, "api.service", "/usr/bin/python3", "api.py") for pid in (10, 11)]
    for worker, cpus in zip(workers, (0.8, 0.4)):
        recording.add_cpu(worker, make_python_frames("serve", "handle", "render"), cpus)
        recording.add_cpu(worker, make_python_frames("serve", "handle"), cpus / 4)
        recording.add_memory(worker, lambda second: 100)
    recording.add_waits(
        workers[0], make_python_frames("serve", "handle", "charge")
        + make_frames("libc.so.6", "pthread_mutex_lock") + make_frames("[module]", "futex_wait"),
        3, 600, 720, waker_kind=TASK, waker_stack=make_python_frames("serve", "write_audit_log"))
    for pid, service, function in ((20, "nginx.service", "proxy_request"),
                                   (21, "nginx", "check_configuration"),
                                   (30, WIDE_NAME, "查询"), (40, CONTROL_NAME, CONTROL_NAME)):
        process = Process(pid, service, f"/usr/bin/program{pid}")
        recording.add_cpu(process, make_frames("", "main", function), 6 / pid)
        recording.add_memory(process, lambda second, pid=pid: 10 * pid)
    for index in range(FILLER_COUNT):
        process = Process(100 + index, f"job{index}", "/usr/bin/job")
        recording.add_waits(process, make_frames("", "main"), 0.2, 1200, 1210, kind=THROTTLED)
    return recording.write_store(tmp_path_factory.mktemp("history") / "store",
                                 (-2 * HOUR, -HOUR, HOUR), (0, 900), (1200, 1230))


def run_batch(store, *arguments, locale="C.UTF-8", **options):
    return run_command(*store.build_command("systop", "--batch", *arguments),
                       env=os.environ | ENVIRONMENT | {"LC_ALL": locale}, encoding="utf-8",
                       **options)


def parse_services(text):
    """Return the numeric columns of each row of a screen of services, by name and title."""
    lines = text.splitlines()
    titles = lines[2].split()[1:]
    titles = titles[:titles.index("OTHER") + 1]
    name_width = lines[2].index("CPUS") - 2
    return {line[:name_width].strip(): {title: float(value.replace("-", "0")) for title, value
                                        in zip(titles, line[name_width:].split())}
            for line in lines[3:]}


def start_systop(directory, store, *arguments, **options):
    return run_in_terminal(directory, *store.build_command("systop", *arguments), **options)


def get_width(text):
    return sum(2 if unicodedata.east_asian_width(character) == "W" else 1 for character in text)


def test_batch_values_equal_those_of_sysreport(tmp_path):
    store = write_service_store(tmp_path / "store")
    services = parse_services(run_batch(store).stdout)
    titles = {"running": "CPUS", "network": "NET", "lock": "LOCK", "disk": "DISK"}
    rows = json.loads(store.run_report("--wall", "--by=service,state", "--format=json").stdout)
    compared_rows = [row for row in rows["rows"] if row["service"] in services]
    assert len(compared_rows) >= len(rows["rows"]) - 1 >= 10
    for row in compared_rows:
        assert services[row["service"]][titles[row["state"]]] == round(row["seconds"] / 10, 2)
    assert list(services)[0] == "billing-api" and services["nginx.service"]["OTHER"] == 0


def test_batch_separates_two_processes_with_one_pid(tmp_path):
    text = run_batch(write_service_store(tmp_path / "store"), "--view=processes", "pid:301").stdout
    assert re.findall(r"(?m)^301 \((\w+)\) +(\S+)", text) == [
        ("python3", "0.06"), ("backup", "0.04")]


def test_batch_shows_memory_and_oom_kills(tmp_path):
    run_command(BIN / "test-memory-store", tmp_path / "store")
    text = run_batch(Store(tmp_path / "store"), "--step=4m").stdout
    assert re.search(r"(?m)^worker\.py .* 340\.0 MB +\+240\.0 MB", text)
    assert re.search(r"(?m)^OOM kill: 500 .* of resize\.service at 2027-01-02 03:13:20", text)
    text = run_batch(Store(tmp_path / "store"), *format_range(690, 700)).stdout
    assert re.findall(r"(?m)^([\w.]+) .* \d+\.0 MB", text) == ["worker.py", "nginx.service"]
    text = run_batch(Store(tmp_path / "store"), "--step=4m", "--memory", "--view=functions",
                     "service:worker.py").stdout
    assert re.search(r"(?m)^ 100\.0% 100\.0% +240\.0 MB  remember", text)


@pytest.mark.parametrize("arguments, expected_times", [
    ([], ["03:20:20-03:20:30"]),
    (format_range(600, 720), ["03:10:00-03:12:00"]),
    ([*format_range(600, 720), "--step=1m"], ["03:10:00-03:11:00", "03:11:00-03:12:00"]),
    ([f"since:@{ORIGIN + 890}", "-n", 2], ["03:14:50-03:15:00", "03:20:00-03:20:10"]),
    ([f"since:@{ORIGIN + 1210}"], ["03:20:10-03:20:20", "03:20:20-03:20:30"]),
    ([f"until:@{ORIGIN + 600}"], ["03:09:50-03:10:00"]),
    ([f"since:@{ORIGIN - HOUR - 100}", "-n", 2], ["01:00:00-02:00:00", "03:00:00-03:00:10"]),
])
def test_batch_steps_through_the_selected_range(history_store, arguments, expected_times):
    text = run_batch(history_store, *arguments).stdout
    assert re.findall(r"2027-01-02 (\S+-\S+)", text) == expected_times


def test_batch_sparkline_shows_gaps(history_store):
    text = run_batch(history_store, "--step=1m", "service:api", locale="C").stdout
    assert re.search(r"(?m)^api\.service .*[*#]{15} {5}[*#]$", text)


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_batch_escapes_names(history_store, locale):
    for view in "services", "functions":
        text = run_batch(history_store, f"--view={view}", locale=locale).stdout
        assert r"evil\x1b[2J\x07\x0a\xe2\x80\xaename" in text
        assert text.replace("\n", "").isprintable() and text.isascii() == (locale == "C")


@pytest.mark.parametrize("arguments, message", [
    (["--iterations=0"], "--iterations: '0' is not a number from 1"),
    (["--interval=1ms"], "--interval: 1ms is out of range (250ms to 1h)"),
    (["--step=1.5s"], "--step: 1.5s is invalid"),
    (["--view=lines"], "expected services, processes, functions or findings"),
    (["{", "comm:a", "}", "{", "comm:b", "}"], "systop shows one specification"),
    (["session:absent"], "absent"),
])
def test_bad_arguments_are_explained(history_store, arguments, message):
    result = run_batch(history_store, *arguments, status=1)
    assert message in result.stderr and not result.stdout


def test_enter_descends_to_calls_and_escape_returns(history_store, tmp_path):
    with start_systop(tmp_path, history_store, f"since:@{ORIGIN + 610}") as terminal:
        terminal.wait_for_screen(
            r"03:10:10-03:10:20 \(10 s\)  history$",
            r"HISTORY\napi\.service +1\.\d\d +- +- +[23]\.\d\d +- +200\.0 MB  \S+$")
        terminal.send_keys("Enter")
        terminal.wait_for_screen(r"^\(all processes\) .*\n10 \(python3\) .*\n11 \(python3\) ")
        terminal.send_keys("Down", "Enter")
        terminal.wait_for_screen(r"^Functions by CPU time: api\.service > 10 \(python3\)$",
                                 r"FILE\n.* render +api\.py\n.* 100\.0% .* handle ")
        terminal.send_keys("Down", "Enter")
        terminal.wait_for_screen(r" handle .*\nCallers\n 100\.0% .* serve .*\n"
                                 r"Callees\n.* render .*\n.* \(self\)")
        terminal.send_keys("Down", "Enter")
        terminal.wait_for_screen(r"^Calls by CPU time: .* > serve$", r"Callees\n.* handle ")
        terminal.send_keys("BSpace", "BSpace", "Tab")
        terminal.wait_for_screen(r"^Functions by waits", r"FILE\n 100\.0% .* lock +charge ")
        terminal.send_keys("Tab")
        terminal.wait_for_screen(r"^Functions by wakers", r"FILE\n 100\.0% .* write_audit_log ")
        terminal.send_keys("Escape")
        terminal.wait_for_screen(r"^Processes: api\.service$")
        terminal.send_keys("?")
        terminal.wait_for_screen(r"^Help$", r"Pause or resume", r"includes its callees\.$")
        terminal.send_keys("q")
        assert terminal.wait_for_exit_status() == 0


def test_keys_move_through_history(history_store, tmp_path):
    with start_systop(tmp_path, history_store) as terminal:
        for keys, expected in [
            ([], "03:20:20-03:20:30 .* stopped"),
            (["Left", "Left"], "03:20:00-03:20:10 .* history"),
            (["Left"], "03:14:50-03:15:00"),
            (["["], "03:13:10-03:13:20"),
            (["+", "+"], r"03:13:10-03:14:10 \(1 min"),
            (["-", "Right"], "03:13:40-03:14:10"),
            (["g", "tuesday?", "Enter"], r"'tuesday\?'"),
            (["g", "2027-01-02 03:17", "Enter"],
             r"03:20:00-03:20:30(.*\n)*Nothing was recorded at 2027-01-02 03:17:00"),
            (["g", "2027-01-02 03:00", "Enter", "Left", "Left"], "01:00:00-02:00:00"),
            (["Right"], "03:00:00-03:00:30"),
            (["n"], "03:20:00-03:20:30 .* stopped"),
            (["Space"], "03:20:00-03:20:30 .* history"),
        ]:
            terminal.send_keys(*keys)
            terminal.wait_for_screen(expected)


def test_search_sort_and_scroll(history_store, tmp_path):
    with start_systop(tmp_path, history_store, f"since:@{ORIGIN + 1200}") as terminal:
        terminal.wait_for_screen(r"↓CPUS +RUNQ QUOTA .*\napi\.service")
        terminal.send_keys("<", "End")
        terminal.wait_for_screen(r"SERVICE↑", rf"^job{FILLER_COUNT - 1} ", absent=r"^api\.service ")
        terminal.send_keys("<", "<")
        terminal.wait_for_screen(r"↓MEMORY.*\nevil.* 400\.0 MB")
        terminal.send_keys("/", "NGINXé", "BSpace", "Enter", "r")
        terminal.wait_for_screen(r"/NGINX\n.*↑MEMORY.*\nnginx\.service .*\nnginx .*\n\n")
        # The tag service:nginx would also select nginx.service.
        terminal.send_keys("Down", "Enter")
        terminal.wait_for_screen(r"^Processes: nginx\nPROCESS .*\n21 \(program21\) .*\n\n")
        terminal.send_keys("Enter")
        terminal.wait_for_screen(r"^Functions by memory growth: nginx > 21")


def test_sort_column_selects_the_state_of_functions(history_store, tmp_path):
    with start_systop(tmp_path, history_store, "--view=processes",
                      f"since:@{ORIGIN + 610}") as terminal:
        terminal.wait_for_screen("↓CPUS")
        terminal.send_keys(*">>>>>", "Enter")
        terminal.wait_for_screen(r"^Functions by waits \(lock\): 10 ", r"FILE\n.* charge ")


def test_findings_follow_the_time_on_screen(history_store, tmp_path):
    with start_systop(tmp_path, history_store, f"since:@{ORIGIN + 300}") as terminal:
        terminal.wait_for_screen(r"^No findings: nothing stands out")
        terminal.send_keys("g", "2027-01-02 03:11", "Enter")
        terminal.wait_for_screen(r"^1\. api\.service: lock contention")
        terminal.send_keys("f")
        terminal.wait_for_screen(r"^Findings$", r"When +2027-01-02 03:10:00 to 03:12:00",
                                 r"> charge")
        terminal.send_keys("Enter")
        terminal.wait_for_screen(r"03:10:00-03:12:00", r"^Functions by waits \(lock\): api",
                                 r"FILE\n 100\.0% .* charge ")
    text = run_batch(history_store, "--view=findings", *format_range(600, 720)).stdout
    assert "1. api.service: lock contention" in text


def test_screen_fits_every_size(history_store, tmp_path):
    with start_systop(tmp_path, history_store, f"since:@{ORIGIN + 300}") as terminal:
        for width, height, pattern in [(80, 24, r"NET +MEMORY  HISTORY"), (1, 2, r"\A…\n"),
                                       (160, 40, r"SLEEP OTHER +MEMORY +GROWTH  HISTORY"),
                                       (3, 2, r"\A20…\n"),
                                       (40, 8, r"^SERVICE +↓CPUS +RUNQ +DISK$")]:
            terminal.resize(width, height)
            terminal.wait_for_screen(pattern)
            if height <= 2:
                continue
            screen = terminal.wait_for_screen(rf"\A(.*\n){{{height - 1}}}\? help", "^数据库")
            # The first value is in the same column in every row.
            assert len({get_width(match[0]) for line in screen.splitlines()[1:]
                        if (match := re.match(r"\S+ +\d\.\d\d(?= )", line))}) == 1
        terminal.resize(80, 24)
        terminal.wait_for_screen(r"^evil\\x1b.*…\S*name ", r"^数据库服务-…\S*長い名前 +0\.\d\d ")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color_disables_colors(history_store, tmp_path, no_color):
    with start_systop(tmp_path, history_store, NO_COLOR=no_color) as terminal:
        terminal.wait_for_screen(r"^api\.service ", r"^\? help")
        screen = terminal.read_screen("-e")
    assert bool(re.search(r"\033\[[34][0-8]", screen)) == (not no_color)
    assert re.search(r"\033\[(\d+;)*7m", screen)


def test_signal_restores_the_terminal(history_store, tmp_path):
    with start_systop(tmp_path, history_store) as terminal:
        terminal.wait_for_screen(r"^api\.service ")
        os.kill(terminal.get_pid(), signal.SIGTERM)
        assert terminal.wait_for_exit_status() == 128 + signal.SIGTERM
        assert terminal.run_tmux("display", "-p", "#{alternate_on}#{cursor_flag}") == "01\n"


@pytest.mark.parametrize("arguments, variables, message", [
    (["--session-dir=absent"], {}, "no samples in absent"),
    ([], {"TERM": "dumb"}, "TERM=dumb is unknown or cannot position"),
])
def test_failure_to_start_is_reported_after_the_screen(history_store, tmp_path, arguments,
                                                       variables, message):
    with start_systop(tmp_path, history_store, *arguments, **variables) as terminal:
        assert terminal.wait_for_exit_status() == 1
        assert message in terminal.read_screen("-J")
