"""Tests the page of a difference, whose noise test must agree with that of the other formats."""

import json

import pytest

from html_page import WaitPage, strip_suffixes


def build_difference(before, after):
    return ["{", *before.split(), "}", "{", *after.split(), "}"]


PREVIOUS_AND_CURRENT = build_difference("session:previous", "")


def assert_changes_match_json(page, store, *arguments):
    """Compare the sign of each function's self change, which is 0 for noise."""
    rows = json.loads(store.run_report("--format=json", "--by=image,symbol", "--inline",
                                       *arguments).stdout)["rows"]
    signs = {row[-3].removesuffix(" [inlined]"): {"n": 0, "+": 1, "\u2212": -1}[row[2][0]]
             for row in page.get_all_function_rows() if set(row[:2]) - {"0", "0.00%"}}
    names = [row["symbol"] for row in rows]
    assert set(signs) == set(names)
    # The JSON report has a row for each state, so only functions with one state are comparable.
    expected = {row["symbol"]: 0 if row["noise"] else 1 if (row["change"] or 1) > 0 else -1
                for row in rows if names.count(row["symbol"]) == 1}
    assert expected and {name: signs[name] for name in expected} == expected


def test_costs_are_sorted_by_signed_change(service_store, open_page):
    page = open_page(service_store, *build_difference(
        "session:current service:billing-api,nginx.service", "session:regressed comm:java"))
    assert page.get_cells("#heads")[0][:6] == [
        "Self before", "Self after", "Self change", "Total before", "Total after", "Total change"]
    assert page.get_text("#cursor span") == (
        "0.800 → 0.900 CPUs, noise; 800 samples → 900 samples")
    assert page.get_function_rows()[0][:3] == ["0.300", "0.600", "+0.300 CPUs"]
    page.click_element("#heads > :nth-child(3) button")
    assert [(row[2], row[6]) for row in page.get_function_rows()[:2]] == [
        ("\u22120.150 CPUs", "deflate"), ("\u22120.050 CPUs", "tcp_sendmsg")]


def test_runs_of_a_command_are_compared_in_seconds(service_store, open_page):
    page = open_page(service_store,
                     *build_difference("session:command", "session:command-doubled"))
    assert page.get_text("#cursor span").startswith("6.00 → 12.00 s, +6.00 s (+100%)")
    # Parts of the runs may differ in length, so their rates are compared.
    page.drag_range(0.01, 0.45)
    assert page.get_text("#cursor span").startswith("0.600 → 0.600 CPUs, noise")


@pytest.mark.parametrize("options", [[], ["--shares"]], ids=["costs", "shares"])
def test_noise_matches_json_report(service_store, open_page, options):
    before, after = "session:longer", "session:regressed"
    page = open_page(service_store, *options, *build_difference(before, after))
    assert_changes_match_json(page, service_store, *options, *build_difference(before, after))
    page.drag_range(0.01, 0.14)
    assert_changes_match_json(page, service_store, *options, *build_difference(
        f"{before} {page.get_text('#timelines code')}", after))


def test_colors_of_changes_differ_from_the_kernel_color(fixture_store, open_page):
    page = open_page(fixture_store, "--shares", *PREVIOUS_AND_CURRENT)
    assert page.get_cursor() == ("all", 700, 2000)
    rows = {strip_suffixes(row[6]): row[:3] for row in page.get_all_function_rows()}
    assert rows["blend"] == ["44.29%", "61.00%", "+16.71 pt"]
    assert page.hover_frame(0.3, 6)[0] == "blend"
    assert page.hover_frame(0.65, 4)[0] == "clamp [inlined]"
    assert page.hover_frame(0.3, 2)[1].endswith("noise")
    for _ in range(2):
        red, green, blue = page.get_frame_color(0.3, 6)
        assert red > max(green, blue) + 30
        red, green, blue = page.get_frame_color(0.65, 4)
        assert green > red + 30 and green > blue
        # The noise and the timelines are grey.
        colors = {page.get_frame_color(0.3, 2), *page.get_canvas_colors(".plot canvas", 0.2, 0.25)}
        assert max(max(color) - min(color) for color in colors) < 35
        page.press_keys("d")


def test_two_ranges_of_one_recording_are_compared(fixture_store, open_page):
    page = open_page(fixture_store, "{", "}", "{", "}")
    assert {row[2] for row in page.get_function_rows()} == {"noise"}
    page.drag_range(0.01, 0.06)
    page.drag_range(0.01, 0.02, "#timelines > :last-child .plot")
    page.reload()
    assert page.get_cursor() == ("all", 800, 600)
    assert page.get_function_rows()[0][:3] == ["3.00", "6.00", "+3.00 CPUs"]


def test_each_measure_is_compared(service_store, open_page):
    difference = build_difference("session:longer", "session:doubled")
    page = open_page(service_store, "--off-cpu", *difference, page_class=WaitPage)
    assert page.get_state_seconds()["network"] == [6, 6]
    assert page.get_function_rows()[0][:3] == ["0.300", "0.600", "+0.300 threads"]
    for measure, options in ("Off-CPU", ["--off-cpu"]), ("Wall", ["--wall"]), ("CPU", []):
        assert page.get_measure() == measure
        assert_changes_match_json(page, service_store, *options, *difference)
        page.press_keys("m")


def test_noise_of_weighted_waits_matches_json_report(wait_store, open_page):
    difference = build_difference("session:previous", "until:2027-01-02T03:10:04Z")
    page = open_page(wait_store, "--off-cpu", *difference, page_class=WaitPage)
    assert page.get_cursor() == ("all", 8, 4.25)
    assert_changes_match_json(page, wait_store, "--off-cpu", *difference)
