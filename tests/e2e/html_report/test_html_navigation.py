"""Tests the zoom, the search, the URL fragment, scrolling and the layout."""

import random
import re

import pytest

from browser import chromium_only
from harness import BIN, run_command
from html_page import FLAME_ROW_HEIGHT, Keys, parse_sample_counts

NARROW = (390, 800)


def test_zoom_and_colors(fixture_store, open_page):
    page = open_page(fixture_store)
    assert page.hover_frame(0.7, 4)[:2] == ["clamp [inlined]", "400 samples (20.00%), 4 s of CPU"]
    red, green, blue = page.get_frame_color(0.3, 2)
    assert green > max(red, blue)
    page.click_frame(0.9, 3)
    assert page.hover_frame(0.3, 4)[0] == "write_page"
    red, green, blue = page.get_frame_color(0.3, 4)
    assert blue > max(red, green)
    page.press_keys(Keys.ESCAPE)
    assert page.get_tooltip()[0] == "walk"

    themes = []
    for _ in range(2):
        themes.append((page.evaluate_on("body", "getComputedStyle(element).backgroundColor"),
                       *page.get_frame_color(0.3, 2)))
        page.press_keys("d")
    assert all(light != dark for light, dark in zip(*themes, strict=True))


def test_search_accepts_text_and_regular_expressions(fixture_store, open_page):
    page = open_page(fixture_store)
    for query, expected_counts, names in [
            ("WALK", [1600], ["walk"]), ("[trunc", [20], []), ("w.lk", [0], []),
            ("/WALK/", [0], []), ("/WALK/i", [1600], ["walk"]), ("/usr/lib", [0], []),
            ("/^(blend|save)$/g", [1540], ["blend", "save"])]:
        page.search_for(query, Keys.HOME)
        assert parse_sample_counts(page.get_text("#found")) == expected_counts
        assert page.get_function_names() == names
        assert bool(page.get_visible_text("#no-rows")) != bool(names)
    red, green, blue = page.get_frame_color(0.3, 6)
    assert green < min(red, blue)
    page.search_for("/(/", Keys.ENTER)
    assert page.get_text("#found").startswith("Invalid search")
    page.press_keys(Keys.ESCAPE)
    assert len(page.get_all_function_rows()) == 7 and not page.get_text("#found")


def test_enter_zooms_to_the_match_and_not_to_the_previous_selection(fixture_store, open_page):
    page = open_page(fixture_store)
    page.click_element("#rows > :first-child")
    page.press_keys("/", "save", Keys.ENTER)
    assert page.get_cursor() == ("save", 320) and page.get_text("#lines h3") == "save"
    page.press_keys(Keys.ESCAPE, Keys.ESCAPE, "/", "clamp")
    page.evaluate_on("#functions", "element.focus()")
    page.press_keys(Keys.ENTER)
    assert page.get_cursor() == ("clamp [inlined]", 400)


def test_next_and_previous_visit_each_call_path(service_store, open_page):
    page = open_page(service_store, "--by=pid")

    def get_position():
        return page.get_text("#position"), *page.get_cursor()

    page.search_for("/^(process|deflate)$/", Keys.HOME)
    assert page.get_text("#position") == "3 frames"
    for expected in [("1 of 3", "deflate", 150), ("2 of 3", "process", 120),
                     ("3 of 3", "process", 60), ("1 of 3", "deflate", 150)]:
        page.press_keys(Keys.ENTER)
        assert get_position() == expected
    page.press_keys(Keys.ENTER, modifier=Keys.SHIFT)
    assert get_position() == ("3 of 3", "process", 60)
    # Without a search, the frames of the selected function are visited.
    page.press_keys(Keys.ESCAPE, "n")
    assert get_position() == ("1 of 2", "process", 120)
    page.click_element("#previous")
    assert get_position() == ("2 of 2", "process", 60)


def describe_view(page):
    """Return what the page shows, including the flame graph's pixels."""
    return page.run_script("""() => [
        location.hash, document.querySelector("#flame canvas").toDataURL(),
        ...[...document.querySelectorAll("input, select")].map(({value}) => value),
        ...[...document.querySelectorAll(
            "output, code, #rows, #lines, [aria-sort], [aria-pressed=true], [aria-selected=true]")]
            .map(({textContent, ariaSort}) => textContent + ariaSort)]""")


def test_reload_and_history_restore_each_view(service_store, open_page):
    page = open_page(service_store)
    views = [describe_view(page)]
    for action in [lambda: page.drag_range(0.15, 0.65),
                   lambda: page.select_filter("command", "java"),
                   lambda: page.click_frame(0.1, 3),
                   lambda: page.press_keys("/", "a", Keys.END, "p"),
                   lambda: page.click_element("#heads > :nth-child(5) button"),
                   lambda: page.click_element("#heads > :nth-child(5) button"),
                   lambda: page.press_keys("e"),
                   lambda: page.press_keys("g", "++"),
                   lambda: page.click_element("#fold")]:
        action()
        views.append(describe_view(page))
    assert len({view[0] for view in views}) == len(views)
    page.reload()
    assert describe_view(page) == views[-1]
    for view in reversed(views[:-1]):
        page.traverse_history(-1)
        assert describe_view(page) == view
    page.traverse_history(3)
    assert describe_view(page) == views[3]


def test_fragment_is_current_after_a_burst_of_input(fixture_store, open_page):
    """Browsers ignore or reject frequent updates of the history."""
    page = open_page(fixture_store)
    page.run_script("""() => {
        for (let i = 0; i < 301; i++)
            document.querySelector("#fold").click();
        document.querySelector("#bottom-up").click();
    }""")
    page.wait_for_condition("location.hash === '#graph=bottom-up&table=0'")


def test_stale_fragment_keeps_what_still_applies(service_store, open_page):
    page = open_page(service_store)
    page.drag_range(0.15, 0.65)
    page.select_filter("command", "java")
    page.search_for("HashMap", Keys.ENTER, Keys.ESCAPE)
    fragment = page.get_fragment()
    # The range is not in this session, and its functions have other indexes.
    page = open_page(service_store, "session:command-doubled", fragment=fragment)
    assert page.get_cursor() == ("java.util.HashMap.get", 600)
    page = open_page(service_store, "symbol:*readValue", fragment=fragment)
    assert page.get_cursor() == ("com.example.Billing.handle", 120)
    page = open_page(service_store, "session:doubled", "comm:nginx", fragment=fragment)
    assert page.get_cursor() == ("all", 400)


def test_malformed_fragments_are_harmless(service_store, open_page):
    page = open_page(service_store, "--wall", fragment="%E0%A4%A&graph=callers&measure=wakers")
    assert page.get_text("#cursor b") == "all"
    page.drag_range(0.15, 0.65)
    page.search_for("handle", Keys.ENTER, Keys.ESCAPE, "+e", Keys.DOWN, Keys.ENTER)
    generator, valid = random.Random(1), page.get_fragment().split("&")
    names = ("measure range range2 service command image search graph root zoom magnify function "
             "sort reverse table").split()
    values = ["", "0", "-1", "NaN", "1e999", "0-Infinity", "9-1", "0_1e-300", "0.9_0.9", "%", "/(/",
              "__proto__", "constructor", "callers", "bottom-up", "cpu", "state", "<img src=x>",
              "z" * 300, *(item.split("=")[1] + suffix
                           for item in valid for suffix in ("", "_1", "_99999999999", ".."))]
    fragments = ["&".join([*(f"{name}={generator.choice(values)}"
                             for name in generator.sample(names, 4)), *valid]) for _ in range(25)]
    captions = page.run_script("""async fragments => {
        const captions = [];
        for (const fragment of fragments) {
            await new Promise(resolve => {
                addEventListener("popstate", resolve, {once: true});
                location.replace(`#${fragment}`);
            });
            captions.push(document.querySelector("#cursor").textContent);
        }
        return captions;
    }""", fragments)
    assert len(set(captions)) > 3 and not re.search("NaN|undefined|Infinity", "".join(captions))
    page.navigate("unknown=1")
    assert page.get_text("#cursor span") == "17.6 s (100.00%)"


def test_table_returns_to_its_first_row(service_store, open_page):
    page = open_page(service_store)
    for action in [lambda: page.drag_range(0.15, 0.65), lambda: page.search_for("e", Keys.HOME),
                   lambda: page.search_for("handle", Keys.HOME)]:
        page.scroll_element("#functions", 10000)
        assert page.evaluate_on("#rows > div", "element.ariaRowIndex") != "2"
        action()
        assert page.evaluate_on("#rows > div", "element.ariaRowIndex") == "2"


def test_zoom_scrolls_into_view_and_tooltip_follows(service_store, open_page):
    """The root fields put the function in row 16, below the flame graph's viewport."""
    page = open_page(service_store,
                     "--by=state,host,user,cgroup,container,service,script,app,comm,pid,tid",
                     size=(800, 400))

    def hover_zoomed_frame():
        offset = page.evaluate_on("#flame", "element.scrollTop")
        assert offset > FLAME_ROW_HEIGHT
        return page.hover_element("#flame", 0.5, 16.5 * FLAME_ROW_HEIGHT - offset)[0]

    page.search_for("sortBy", Keys.ENTER)
    assert hover_zoomed_frame() == "sortBy"
    page.reload()
    page.evaluate_on("#flame", "element.scrollIntoView()")
    page.wait_for_render()
    assert hover_zoomed_frame() == "sortBy"
    page.scroll_element("#flame", f"element.scrollTop - {FLAME_ROW_HEIGHT}")
    assert page.get_tooltip()[0] == "recommend"


@pytest.mark.parametrize("arguments", [[], ["--wall", "{", "}", "{", "session:regressed", "}"]],
                         ids=["cpu", "wall-difference"])
def test_range_and_function_names_are_visible_at_each_width(service_store, open_page, arguments):
    page = open_page(service_store, *arguments)
    for width in 1120, 800, 390:
        page.browser.set_viewport(width, 900)
        page.wait_for_condition(f"innerWidth === {width}")
        assert page.evaluate_on("html", "element.scrollWidth <= element.clientWidth")
        for selector, min_width in [("#timelines code :first-child", 200), ("#rows .name", 150),
                                    ("#timelines code :last-child", 200), (".copy", 30)]:
            box = page.get_rectangle(selector)
            assert box["width"] >= min_width and box["right"] < width, (selector, width)


def test_range_is_copied_by_keyboard(fixture_store, open_page):
    page = open_page(fixture_store, size=NARROW)
    page.press_keys("t", Keys.HOME)
    page.press_keys(Keys.TAB, Keys.TAB, modifier=Keys.SHIFT)
    page.press_keys(Keys.ENTER, "/")
    page.press_keys("v", modifier=Keys.CONTROL)
    assert page.evaluate_on("#search", "element.value") == (
        "since:2026-10-25T02:50:00+02:00 until:2026-10-25T02:50:01+02:00")


@chromium_only
def test_page_handles_200000_functions(store, open_page):
    run_command(BIN / "test-wide-store", store.path)
    page = open_page(store)
    assert page.get_cursor() == ("all", 399999) and page.get_text("#listed") == "200,000 functions"
    assert len(page.get_function_rows()) < 40
    assert page.hover_frame(0.9, 3)[0] == "99,999 frames too narrow to draw"
    for _ in range(4):
        page.click_frame(0.9, 3)
    assert page.get_tooltip()[0].startswith("org.example.Generated")
    page.press_keys("b", Keys.DOWN)
    assert page.get_cursor()[1] == 3
    page.search_for("/method199998$/", Keys.DOWN)
    assert page.get_line_rows() == [["Generated.java:49", "1", "<0.01%", "1", "<0.01%"]]
    page.press_keys(Keys.ENTER)
    assert page.hover_frame(0.5, 3)[0].endswith(".method199998")
    page.press_keys(Keys.ESCAPE, Keys.ESCAPE, "f", Keys.END)
    assert page.evaluate_on("#rows > [aria-selected=true]", "element.ariaRowIndex") == "200001"
