"""Tests the page of memory, on the store that tests/unit/memory_store.c describes."""

from html_page import Page, parse_megabytes


class MemoryPage(Page):
    def parse_values(self, text):
        return parse_megabytes(text)

    def get_self_megabytes(self):
        return {row[4]: parse_megabytes(row[0])[0] for row in self.get_all_function_rows()
                if row[0] != "0 B"}


def test_page_shows_held_bytes_usage_and_oom_kill(memory_store, open_page):
    page = open_page(memory_store, "--memory", "--step=30s", page_class=MemoryPage)
    assert page.get_self_megabytes() == {
        "decode_image": 512, "remember": 240, "read_index": 64, "ngx_cache_fill": 10}
    assert page.get_cursor() == ("all", 826)
    assert "event:resident" in page.get_text("#facts")
    assert "--event malloc" in page.get_text("#caveats")
    assert "OOM kill: resize.service (pid 500, resize)" in page.hover_element(".plot", 205 / 240)

    page.select_filter("service", "worker.py")
    assert page.hover_element(".plot", 235 / 240)[1:3] == ["30.0 MB, 1.0 MB/s", "usage 340.0 MB"]
    assert not any("OOM" in line for line in page.hover_element(".plot", 205 / 240))
    page.drag_range(5 / 240, 55 / 240)
    assert page.get_self_megabytes() == {"remember": 60}


def test_difference_compares_bytes(memory_store, open_page):
    page = open_page(memory_store, "--memory", "{", "session:previous", "}", "{", "}")
    changes = {row[6]: row[:3] for row in page.get_all_function_rows()}
    assert changes["remember"] == ["80.0 MB", "240.0 MB", "+160.0 MB"]
    assert changes["read_index"] == ["64.0 MB", "64.0 MB", "noise"]
