"""Tests what the file reveals, and that the names in it remain text."""

import os

import pytest

from browser import chromium_only
from harness import run_command
from html_page import Keys, Page


def test_page_contains_only_selected_samples(fixture_store):
    text = fixture_store.run_report("--format=html", "symbol:walk").stdout
    assert '"clamp"' in text and "write_page" not in text and "sshd" not in text
    assert str(fixture_store.path) in text
    assert str(fixture_store.path) not in fixture_store.run_report("--format=html", "-n").stdout


def test_page_contains_only_requested_measures(wait_store):
    cpu_page = wait_store.run_report("--format=html").stdout
    assert '"handle"' in cpu_page and '"fetch"' not in cpu_page and "WaitModel" not in cpu_page
    lock_page = wait_store.run_report("--format=html", "--off-cpu", "state:lock").stdout
    assert '"deadlock"' in lock_page and '"fetch"' not in lock_page
    assert '"fetch"' in wait_store.run_report("--format=html", "--off-cpu", "event:off-cpu").stdout
    assert "--no-off-cpu is set" in wait_store.run_report(
        "--format=html", "--off-cpu", "session:disabled", status=1).stderr


def test_page_contains_only_selected_services_and_requested_command_lines(service_store):
    def write_page(*arguments):
        return service_store.run_report("--format=html", *arguments).stdout

    assert "hunter2" not in write_page() + write_page("--by=pid,script", "--wall")
    assert "hunter2" in write_page("--by=cmdline")
    assert "billing" not in write_page("--by=cmdline", "service:worker.py")


def test_markup_in_service_is_text_in_filter_and_fragment(service_store, open_page):
    name = "=a) b;<x>%s,\"'\\x0a\\x1b[2J\\xc3"
    page = open_page(service_store)
    page.select_filter("service", name)
    page.reload()
    assert page.hover_frame(0.5, 1)[:2] == [name, "30 samples (100.00%), 0.3 s of CPU"]
    assert page.evaluate_on("x", "element") is None


@chromium_only
@pytest.mark.sanitized
def test_markup_in_names_is_escaped(store, temp_dir, spin_path, open_page):
    names = {
        "hot_a": ("</script><script>document.title='x'</script><!--<script>",) * 2,
        "hot_b": ("<img/src=x>\"'\\&amp;\x1b\n\u202e\udcffé",
                  "<img/src=x>\"'\\&amp;\\x1b\\x0a\\xe2\\x80\\xae\\xffé"),
    }
    program = temp_dir / '<b>"&lt;\udcc3'
    # objcopy rejects `=` in a symbol name, so the names are padded and then overwritten in the
    # file.
    run_command("objcopy", *(f"--redefine-sym={old}={old.ljust(80, '@')}" for old in names),
                spin_path)
    image = spin_path.read_bytes()
    for old, (new, _) in names.items():
        image = image.replace(old.ljust(80, "@").encode(), os.fsencode(new).ljust(80, b"\0"))
    program.write_bytes(image)
    program.chmod(0o755)
    store.record_command(program, "0.2", flags=["--frequency", "999"])

    page, command = open_page(store, "--by=comm"), '<b>"&lt;\\xc3'
    assert [row[4:6] for row in page.get_function_rows()[:2]] == [
        [escaped_name, command] for _, escaped_name in names.values()]
    assert page.get_text("#title").endswith(command) and command in page.get_text("title")
    assert page.hover_frame(0.5, 1)[0] == command
    page.press_keys("b")
    first, second = (float(row[1].rstrip("%")) / 100 for row in page.get_function_rows()[:2])
    for x_fraction, (_, escaped_name) in zip((first / 2, first + second / 2), names.values()):
        page.click_frame(x_fraction, 1)
        assert page.get_tooltip()[0] == page.get_text("#lines h3") == escaped_name
        page.press_keys(Keys.ESCAPE)
    assert page.run_script("() => [document.scripts.length, document.images.length]") == [2, 0]


def test_csp_blocks_injected_scripts_and_truncated_page_shows_error(
        fixture_store, browser, temp_dir):
    text, path = fixture_store.run_report("--format=html").stdout, temp_dir / "changed.html"
    path.write_text(text + "<script>document.body.id = 'ran'</script>")
    page = Page(browser, path)
    assert page.get_cursor() == ("all", 2000) and page.evaluate_on("body", "element.id") == ""
    page.wait_for_condition("testErrors.length")
    assert page.read_errors() == ["CSP: script-src-elem"]

    path = temp_dir / "truncated.html"
    path.write_text(text[:-40])
    page = Page(browser, path)
    assert "incomplete or damaged" in page.get_visible_text("#loading") and page.read_errors()
