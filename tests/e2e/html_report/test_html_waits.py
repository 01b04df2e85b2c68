"""Tests the page of off-CPU and wall time."""

import collections
import json
import re
import statistics

import pytest

from browser import chromium_only
from harness import SOURCE
from html_page import Keys, WaitPage, parse_seconds

MEASURE_ARGUMENTS = {"Off-CPU": ["--off-cpu"], "Wall": ["--wall"],
                     "CPU": ["--wall", "state:running"]}
# The page shows times with three significant digits.
TIME_TOLERANCE = 0.005


def read_rows(store, *arguments):
    return json.loads(store.run_report("--format=json", *arguments).stdout)["rows"]


def sum_seconds(store, field, *arguments):
    """Return the nonzero seconds of a JSON report by `field`, for comparison with the page."""
    seconds = collections.Counter()
    for row in read_rows(store, *arguments):
        seconds[row[field]] += row["seconds"]
    return pytest.approx(dict(+seconds), rel=TIME_TOLERANCE)


def assert_matches_json_report(page, store, *arguments):
    state_seconds = {state: seconds for state, (seconds,) in page.get_state_seconds().items()
                     if seconds}
    assert state_seconds == sum_seconds(store, "state", "--by=state", *arguments)
    assert page.get_self_seconds() == sum_seconds(store, "symbol", "-l", "--inline", *arguments)


def test_each_measure_matches_json_report(wait_store, open_wait_page):
    page = open_wait_page("--off-cpu")
    assert "10.000 s of idle time omitted" in page.get_text("#facts")
    for (measure, arguments), seconds in zip(MEASURE_ARGUMENTS.items(), (11, 13, 2), strict=True):
        assert page.get_measure() == measure and page.get_cursor() == ("all", seconds)
        assert_matches_json_report(page, wait_store, *arguments)
        page.press_keys("m")

    assert page.get_function_rows()[0][:6] == [
        "5.75 s", "52.27%", "7.75 s", "70.45%", "lock 69%", "handle"]
    page.press_keys("f", Keys.DOWN)
    assert page.get_line_rows() == [["web.py:8", "5.75 s", "52.27%", "7.75 s", "70.45%"]]

    # The bottom-up graph starts at the credited frames, not at the scheduler.
    page.press_keys("g", "b", Keys.DOWN)
    assert page.get_cursor() == ("handle", 5.75)
    assert page.get_cells("#cursor")[0][2:] == ["lock 4 s", "disk 1 s", "runnable 750 ms"]
    page.press_keys(Keys.DOWN)
    assert page.get_cursor() == ("main", 5.75)


def test_measure_switch_preserves_range_search_and_zoom(wait_store, open_wait_page):
    page = open_wait_page("--wall")
    assert page.get_measure() == "Wall"
    page.drag_range(0.55, 0.85)
    selection = page.get_text("#timelines code").split()
    assert_matches_json_report(page, wait_store, "--wall", *selection)
    # In the search field, `m` is text.
    page.press_keys("/", "/fetch|missing/", Keys.ENTER, Keys.DOWN)
    assert page.get_cursor() == ("fetch", 1)

    # `fetch` has no CPU time, so its caller is shown until the measure includes it again.
    page.press_keys("m")
    assert page.get_cursor() == ("handle", 1) and page.get_function_rows() == []
    assert parse_seconds(page.get_text("#found")) == [0]
    assert parse_seconds(page.get_text("#timelines output")) == [1, 4]
    page.reload()
    assert page.get_measure() == "CPU" and page.get_cursor() == ("handle", 1)
    page.evaluate_on("#measure-off-cpu", "element.focus()")
    page.press_keys(Keys.SPACE)
    assert page.get_measure() == "Off-CPU" and page.get_cursor() == ("fetch", 1)
    assert page.hover_frame(0.99, 4)[:3] == ["fetch", "1 s (21.05%)", "network 1 s"]
    assert parse_seconds(page.get_text("#found")) == [1]
    assert page.get_text("#timelines code").split() == selection
    # The tooltip follows the measure while the pointer rests.
    assert page.hover_element(".plot", 0.75)[1].endswith("threads")
    page.press_keys("mm")
    assert page.get_tooltip()[1].endswith("CPUs")
    page.traverse_history(-2)
    assert page.get_measure() == "Off-CPU"


def compute_contrast_ratio(*colors):
    """Return the WCAG 2 contrast ratio of two RGB colors."""
    def compute_luminance(color):
        return sum(weight * (part / 255 / 12.92 if part <= 10 else
                             ((part / 255 + 0.055) / 1.055) ** 2.4)
                   for weight, part in zip((0.2126, 0.7152, 0.0722), color, strict=True))
    darker, lighter = sorted(map(compute_luminance, colors))
    return (lighter + 0.05) / (darker + 0.05)


def test_views_use_the_colors_of_the_legend(open_wait_page):
    page = open_wait_page("--wall")
    for _ in range(2):
        colors = page.get_state_colors()
        # The root is divided among the states: 7 s, 2 s and 1 s of 13 s, and at the end 2 s.
        for state, start in ("lock", 0.4), ("network", 0.6), ("disk", 0.7), ("running", 0.9):
            assert statistics.mode(page.get_canvas_colors(
                "#flame canvas", start, start + 0.05, row=0)) == colors[state]
        # Second 8 has one running thread, and one that waits for a lock.
        timeline_colors = set(page.get_canvas_colors(".plot canvas", 0.84, 0.85))
        assert {state for state in colors if colors[state] in timeline_colors} == {
            "running", "lock"}
        assert statistics.mode(page.get_canvas_colors("#rows > :nth-child(2) canvas")) == (
            colors["lock"])
        page.press_keys("d")
        assert not set(colors.values()) & set(page.get_state_colors().values())
    assert page.hover_element(".plot", 0.75)[1:4] == [
        "1.75 s, 1.75 threads", "lock 1 s", "runnable 750 ms"]


def test_every_state_has_a_distinct_pattern_and_a_legible_color(wait_store, browser, temp_dir):
    """The fixture lacks some states, so the page's data is edited to give a sample to each."""
    states = re.findall(r'ROW\(\w+, "(.+)"\)', (SOURCE / "libpp/model/thread_state.h").read_text())
    text, path = wait_store.run_report("--wall", "--format=html").stdout, temp_dir / "states.html"
    encoded_rows = "".join(f"{chr(ord('A') + state)}AB" for state in range(len(states)))
    path.write_text(text.replace('"amounts":"', '"amounts":"' + encoded_rows))
    page = WaitPage(browser, path)
    for _ in range(2):
        colors = page.get_state_colors()
        assert list(colors) == states and len(set(colors.values())) == len(states)
        text_color = page.evaluate_on("body", "getComputedStyle(element).color")
        text_color = [int(part) for part in re.findall(r"\d+", text_color)[:3]]
        assert min(compute_contrast_ratio(color, text_color) for color in colors.values()) >= 4.5
        patterns = {tuple(pixel == color for pixel in
                          page.get_canvas_colors(f"#states :nth-child({i}) > canvas"))
                    for i, color in enumerate(colors.values(), 1)}
        assert len(patterns) == len(states)
        page.press_keys("d")
    assert page.read_errors() == []


def test_wakers_page_shows_joined_stacks(wait_store, open_wait_page):
    page = open_wait_page("--wakers", "--by=comm")
    page.press_keys("m", "g")
    assert page.get_cells("#measures .switch") == []
    path = []
    for _ in range(6):
        page.press_keys(Keys.DOWN)
        path.append(page.get_cursor())
    assert path == [("web", 11), ("handle", 5.75), ("[woken by bat;ch\\x1b]", 4), ("main", 4),
                    ("update", 4), ("try_to_wake_up", 4)]
    assert_matches_json_report(page, wait_store, "--wakers")


def test_measure_without_samples_is_empty(open_wait_page):
    page = open_wait_page("--off-cpu", "state:idle")
    assert page.get_state_seconds() == {"idle": [10]}
    page.click_element("#measure-cpu")
    assert page.get_cursor() == ("all", 0) and "no samples" in page.get_text("#states")
    assert page.get_visible_text("#no-frames") == "There are no CPU samples in this report."


def test_filters_roots_and_callers_have_states(service_store, open_page):
    page = open_page(service_store, "--wall", "--by=state,service", page_class=WaitPage)
    page.select_filter("service", "worker.py")
    assert_matches_json_report(page, service_store, "--wall", "service:worker.py")
    assert {path: seconds for path, seconds in page.traverse_flame_graph().items()
            if len(path) == 2} == {("lock", "worker.py"): 2, ("running", "worker.py"): 1.8}
    page.search_for("/^process$/", Keys.DOWN, Keys.ESCAPE)
    for key in "ec":
        page.press_keys(key)
        assert page.get_cells("#cursor")[0] == [
            "process", "3.8 s (100.00%)", "lock 2 s", "running 1.8 s"]
    page.press_keys("g", Keys.DOWN, Keys.DOWN, Keys.DOWN, Keys.ENTER)
    assert page.get_cursor() == ("lock", 2) and page.get_self_seconds() == {"process": 2}


@chromium_only
def test_recorded_waits_match_json_report(store, open_page):
    store.record_command("/usr/bin/python3", "-c", "import os, time\n"
                         "def flush(): os.system(os.environ['FLUSH_COMMAND'])\n"
                         "def pause(): time.sleep(0.5)\n"
                         "while time.process_time() < 0.05: pass\n"
                         "flush(); pause(); flush()", env=store.build_flush_environment())
    page = open_page(store, "--off-cpu", page_class=WaitPage)
    page.search_for("/^pause$/", Keys.DOWN)
    rows = [row for row in read_rows(store, "--off-cpu", "-l") if row["symbol"] == "pause"]
    expected_seconds = sum(row["seconds"] for row in rows)
    assert expected_seconds > 0.4 and "sleep" in {row["state"] for row in rows}
    assert page.get_self_seconds() == pytest.approx({"pause": expected_seconds}, rel=TIME_TOLERANCE)
    assert page.get_function_rows()[0][4].startswith(rows[0]["state"])
