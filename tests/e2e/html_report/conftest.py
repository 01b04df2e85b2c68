import pytest

from browser import BROWSER_PARAMETERS, start_browser
from harness import BIN, Store, run_command
from html_page import TIME_ZONE_ENV, Page, WaitPage
from service_store import write_service_store


@pytest.fixture(scope="package", params=BROWSER_PARAMETERS)
def browser(request):
    with start_browser(request.param) as session:
        yield session


@pytest.fixture
def open_page(browser, temp_dir):
    """A function that opens a store's HTML report. No page may have raised an error."""
    pages = []

    def open_report(store, *arguments, page_class=Page, **options):
        if pages:
            assert pages[-1].read_errors() == []
        path = temp_dir / f"page{len(pages)}.html"
        store.run_report("-o", path, *arguments, env=TIME_ZONE_ENV)
        pages.append(page_class(browser, path, **options))
        return pages[-1]

    yield open_report
    assert not pages or pages[-1].read_errors() == []


@pytest.fixture(scope="package")
def service_store(tmp_path_factory):
    return write_service_store(tmp_path_factory.mktemp("services") / "store")


@pytest.fixture(scope="package")
def wait_store(tmp_path_factory):
    """The store written by tests/unit/off_cpu_store.c, whose waits are constants."""
    store = Store(tmp_path_factory.mktemp("waits") / "store")
    run_command(BIN / "test-off-cpu-store", store.path)
    return store


@pytest.fixture
def open_wait_page(wait_store, open_page):
    """A function that opens an HTML report of `wait_store`."""
    return lambda *arguments: open_page(wait_store, *arguments, page_class=WaitPage)
