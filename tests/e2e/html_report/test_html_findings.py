"""Tests the panel of findings."""

from html_page import Keys, WaitPage
from incident_store import ORIGIN, SOCKET, Process, Recording, format_range, make_frames

SERVICE = Process(100, "<b>shop</b>", "/usr/bin/python3.11", "shop.py")
CLIENT = Process(200, "client.py", "/usr/bin/python3.11", "client.py")


def make_stack(*functions):
    return make_frames("[python]", "serve", *functions, file="/srv/app.py")


def test_finding_selects_its_range_service_measure_and_path(temp_dir, open_page):
    recording = Recording(1)
    recording.add_cpu(SERVICE, make_stack("browse", "price"), 0.4)
    recording.add_cpu(SERVICE, make_stack("render"), 0.2)
    recording.add_cpu(SERVICE, make_stack("checkout", "price"), 0.9, 130, 170)
    recording.add_cpu(CLIENT, make_stack("parse"), 0.2)
    recording.add_waits(CLIENT, make_stack("fetch"), 0.1, descriptor=SOCKET)
    recording.add_waits(CLIENT, make_stack("fetch"), 2, 140, 160, descriptor=SOCKET)
    store = recording.write_store(temp_dir / "store", (0, 200))
    page = open_page(store, "--explain", *format_range(120, 180), page_class=WaitPage)
    titles = [title.partition(":")[0] for title, _ in page.get_cells("#findings-list button")]
    assert sorted(titles) == ["<b>shop</b>", "client.py"]

    for service, measure, start, end, stack in [
            ("client.py", "Off-CPU", 140, 160, ["fetch", "serve"]),
            ("<b>shop</b>", "CPU", 130, 170, ["price", "checkout"])]:
        page.click_element(f"#findings-list li:nth-child({titles.index(service) + 1}) button")
        assert page.get_measure() == measure
        assert f"range={ORIGIN + start}-{ORIGIN + end}" in page.get_fragment()
        assert page.evaluate_on("#filter-service", "element.selectedOptions[0].text") == service
        assert page.get_text("#findings-command").startswith("sysreport --")
        assert page.get_cursor()[0] == stack[0]
        page.press_keys("g", Keys.UP)
        assert page.get_cursor()[0] == stack[1]
