"""Compares the page's values with those of the other formats."""

import collections

from browser import chromium_only
from harness import PROGRAMS, compile_c
from html_page import TIME_ZONE_ENV, Keys, parse_sample_counts, strip_suffixes
from service_store import count_samples


def count_stack_prefixes(stacks, bottom_up=False):
    """Return the expected sample count of each flame graph frame, keyed by its path."""
    frame_counts = collections.Counter()
    for stack, count in stacks.items():
        path = tuple(map(strip_suffixes, reversed(stack) if bottom_up else stack))
        for depth in range(len(path) + 1):
            frame_counts[path[:depth]] += count
    return frame_counts


def sum_self_counts(page):
    return sum(int(row[0].replace(",", "")) for row in page.get_all_function_rows())


def test_flame_graph_counts_match_folded(fixture_store, open_page):
    page, stacks = open_page(fixture_store, "--by=comm"), fixture_store.read_stacks()
    for bottom_up in False, True:
        assert page.traverse_flame_graph() == count_stack_prefixes(stacks, bottom_up)
        page.press_keys("b")


def test_graph_is_rooted_by_service_or_by_the_fields_of_by(service_store, open_page):
    page = open_page(service_store)
    roots = {path: count for path, count in page.traverse_flame_graph().items() if len(path) == 1}
    assert list(roots.items())[:3] == [
        (("billing-api",), 600), (("nginx.service",), 200), (("worker.py",), 180)]
    assert page.hover_frame(0.1, 1)[::2] == ["billing-api", "service"]

    page = open_page(service_store, "--by=script,pid", "service:worker.py,backup")
    assert {path: count for path, count in page.traverse_flame_graph().items()
            if len(path) == 2} == {("worker.py", "300 (python3)"): 120,
                                   ("worker.py", "301 (python3)"): 60,
                                   ("(no script)", "301 (backup)"): 40}


def test_merged_callers_and_callees_match_the_call_tree(service_store, fixture_store, open_page):
    """`walk` is recursive, and `process` is called in two processes."""
    for store, name in (fixture_store, "walk"), (service_store, "process"):
        page = open_page(store, "--by=pid", "comm:mixer,python3")
        callers, callees = collections.Counter(), collections.Counter()
        for path, count in page.traverse_flame_graph().items():
            # Only the outermost call of a recursive function counts.
            if name in path:
                callees[path[path.index(name) + 1:]] += count
                if path.index(name) == len(path) - 1:
                    callers.update(count_stack_prefixes({path[:-1]: count}, bottom_up=True))
        page.search_for(f"/^{name}$/", Keys.DOWN, Keys.ESCAPE, "c")
        assert page.get_cursor() == (name, callers[()])
        assert page.traverse_flame_graph() == callers
        page.press_keys("e")
        assert page.traverse_flame_graph() == callees


def test_header_and_function_table_match_text_report(fixture_store, open_page):
    page = open_page(fixture_store)
    header = fixture_store.run_report(env=TIME_ZONE_ENV).stdout.split("cpu-clock:")[0].splitlines()
    page.click_element("#about")
    assert page.get_visible_text("#header").splitlines() == header
    page.press_keys(Keys.ESCAPE)
    assert page.get_visible_text("#caveats").splitlines() == header[-3:]
    assert "2000 samples" in page.get_text("#facts")

    rows = page.get_all_function_rows()
    assert rows[0] == ["1,220", "61.00%", "1,220", "61.00%", "blend", "[python]", "mixer.py:6"]
    assert sum_self_counts(page) == 2000
    # A recursive function is counted once per sample.
    assert [row[2] for row in rows if row[4] == "walk"] == ["1,600"]
    page.click_element("#heads > :nth-child(3) button")
    assert [row[4] for row in page.get_function_rows()[:3]] == ["main", "walk", "blend"]
    page.click_element("#heads > :nth-child(5) button")
    page.press_keys(Keys.ENTER)
    assert [row[4] for row in page.get_function_rows()[:3]] == ["write_page", "walk", "save"]
    page.click_element("#rows > :nth-child(2)")
    assert page.get_line_rows() == [["mixer.py:6", "0", "0.00%", "1,600", "80.00%"]]
    page.double_click_element("#rows > :nth-child(3)")
    assert page.get_cursor() == ("save", 320)


def test_table_follows_the_zoom(service_store, open_page):
    page = open_page(service_store)

    def get_counts():
        return {row[4]: (int(row[0]), int(row[2])) for row in page.get_all_function_rows()}

    page.click_frame(0.75, 1)
    assert page.get_text("#listed") == "5 functions in the stacks of worker.py"
    assert get_counts() == {"dumps": (120, 120), "Template.render": (60, 60), "render": (0, 60),
                            "process": (0, 180), "<module>": (0, 180)}
    page.click_frame(0.9, 4)
    assert get_counts()["process"] == (0, 60) and "dumps" not in get_counts()
    assert page.get_line_rows()[0][3] == "60"
    # Reducing the magnification leaves the zoomed frame.
    page.press_keys("----")
    assert " in the stacks" not in page.get_text("#listed")

    page.press_keys("b", Keys.DOWN, Keys.ENTER)
    assert page.get_function_names()[0] == "java.util.HashMap.get"
    assert {total for _, total in get_counts().values()} == {300}

    page.press_keys(Keys.ESCAPE)
    page.search_for("/^process$/", Keys.DOWN, Keys.ESCAPE, "c")
    assert len(get_counts()) == 5
    page.press_keys("e", "g", Keys.DOWN, Keys.ENTER)
    assert get_counts() == {"dumps": (120, 120), "process": (0, 120), "<module>": (0, 120)}


def test_filters_match_tags(service_store, open_page):
    page = open_page(service_store)
    for name, label, tags in [("service", "nginx.service", "service:nginx.service"),
                              ("image", "libz.so.1.2.13", "service:nginx.service lib-image:libz*"),
                              ("service", "All services", "lib-image:libz*"),
                              ("image", "[python]", "lib-image:*python?"),
                              ("command", "python3", "lib-image:*python? comm:python3")]:
        page.select_filter(name, label)
        total = count_samples(service_store, tags)
        assert page.get_cursor() == ("all", total)
        assert sum_self_counts(page) == total
    page.drag_range(0.01, 0.45)
    assert parse_sample_counts(page.get_text("#timelines output")) == [120]
    page.select_filter("service", "backup")
    assert page.get_visible_text("#no-frames") == (
        "There are no samples of service backup and command python3 and image [python] "
        "in this report.")


def test_timeline_selection_matches_since_and_until(fixture_store, open_page):
    """The store's two intervals are an hour apart, but have the same local time (DST ends)."""
    page = open_page(fixture_store)
    assert page.hover_element(".plot") == ["not recorded", "for 59 min 50 s"]

    def assert_selection(total):
        selection = page.get_text("#timelines code").split()
        assert fixture_store.read_stacks(*selection).total() == total
        assert page.get_cursor() == ("all", total)
        assert parse_sample_counts(page.get_text("#timelines output")) == [total]
        assert sum_self_counts(page) == total
        return selection

    page.drag_range(0.06, 0.11)
    assert assert_selection(300) == ["since:2026-10-25T02:50:01+02:00",
                                     "until:2026-10-25T02:50:03+02:00"]
    page.drag_range(0.59, 0.11)
    assert assert_selection(800) == ["since:2026-10-25T02:50:02+02:00",
                                     "until:2026-10-25T02:50:01+01:00"]
    page.press_keys(Keys.HOME, Keys.RIGHT)
    page.press_keys(Keys.RIGHT, Keys.RIGHT, modifier=Keys.SHIFT)
    assert_selection(360)
    page.drag_range(0.3, 0.4)
    assert page.get_cursor() == ("all", 0) and page.get_function_rows() == []
    assert "no samples in the selected time range" in page.get_visible_text("#no-frames")
    assert page.get_visible_text("#no-rows") == "No function in the selection has samples."
    page.press_keys(Keys.ESCAPE)
    assert page.get_cursor() == ("all", 2000) and not page.get_visible_text("#no-frames")

    # The zoom is preserved while the drag passes through other time ranges.
    page.click_frame(0.9, 3)
    page.drag_range(0.01, 0.2)
    assert page.get_cursor() == ("save", 160)


def test_weighted_samples_with_long_step_are_counted(fixture_store, open_page):
    page = open_page(fixture_store, "session:current,fast", "--step=1m")
    assert page.get_cursor() == ("all", fixture_store.read_stacks("session:current,fast").total())
    assert "Weighted" in page.get_text("#caveats")
    assert "steps of 1 min" in page.get_text("#timelines output")


@chromium_only
def test_real_recording_matches_text_reports(store, temp_dir, open_page):
    spin_path = compile_c(temp_dir / "spin", "spin.c", "-g")
    # Each flush waits for the recorder, which reads the names from the running interpreter.
    timeit = ["/usr/bin/python3", "-m", "timeit", "-n", 15, "-r", 3,
              "-s", "import os; os.system(os.environ['FLUSH_COMMAND'])",
              "sorted(map(str, range(50000)))"]
    store.record_command("sh", "-c",
                         f'{spin_path} 0.3; dd if=/dev/urandom of=/dev/null bs=1M count=30; "$@"',
                         "sh", *timeit, flags=["--frequency", "999"],
                         env=store.build_flush_environment())
    page, stacks = open_page(store, "--by=comm"), store.read_stacks()
    assert page.get_cursor() == ("all", stacks.total())
    report_lines = store.run_report("-n", "--by=image,symbol", "--inline").stdout.splitlines()
    assert report_lines and [row[0].replace(",", "") for row in page.get_function_rows()[:5]] == [
        line.split()[0] for line in report_lines[:5]]

    # The folded format merges functions with the same name, such as _start in a program and in
    # ld.so.
    page.press_keys("g")
    frame_counts, path = count_stack_prefixes(stacks), ()
    for _ in range(4):
        page.press_keys(Keys.DOWN)
        name, count = page.get_cursor()
        path += (strip_suffixes(name),)
        assert count == frame_counts[path] or name == "_start", path

    for name, kind in ("hot_a", "native"), ("vfs_read", "kernel"), ("Timer.timeit", "managed"):
        page.search_for(f"/^{name}$/", Keys.DOWN)
        total = stacks.filter_by(lambda stack: name in map(strip_suffixes, stack)).total()
        assert total and parse_sample_counts(page.get_text("#found")) == [total]
        assert page.get_function_rows()[0][2] == f"{total:,}"
        assert page.get_text("#lines p").startswith(kind)

    page.search_for("hot_a", Keys.DOWN)
    line = (PROGRAMS / "spin.c").read_text().splitlines().index("\tBURN(3 * iterations);") + 1
    by_line = [row.split() for row in store.run_report("-n", "--by=line").stdout.splitlines()]
    expected = [int(row[0]) for row in by_line if row[-1].endswith(f"spin.c:{line}")]
    assert page.get_line_rows()[0][:2] == [f"spin.c:{line}", f"{expected[0]:,}"]


@chromium_only
def test_inlined_and_tail_calls_are_marked(store, temp_dir, open_page):
    spin_path = compile_c(temp_dir / "spin", "spin.c", "-g", "-Dnoinline=always_inline")
    library = compile_c(temp_dir / "lib.so", "tail_calls.c", "-DLIBRARY", "-shared", "-fPIC")
    tail_call_program = compile_c(temp_dir / "tails", "tail_calls.c", library, "-g")
    store.record_command("sh", "-c", f"{spin_path} 0.1; {tail_call_program} 300",
                         flags=["--frequency", "1999"])
    page, tree = open_page(store), store.run_report("--tree", "-t", "0").stdout
    for name, suffix in ("hot_a", "[inlined]"), ("forward_second", "[tail call]"), ("burn_cpu", ""):
        page.search_for(f"/^{name}$/", Keys.ENTER)
        assert page.get_cursor()[0] == f"{name} {suffix}".strip() and page.get_cursor()[0] in tree
