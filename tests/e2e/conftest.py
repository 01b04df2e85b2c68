import contextlib
import os
import pathlib
import shutil
import tempfile

import pytest

pytest.register_assert_rewrite("harness", "page_sources")

from harness import (BIN, Store, compile_c, create_cgroup, create_controller_cgroup,  # noqa: E402
                     run_command, run_in_background)


def pytest_configure(config):
    config.addinivalue_line("markers", "sanitized: runs on the ASan and UBSan build")
    config.addinivalue_line("markers", "sanitized_if(**parameters): marks matching cases sanitized")
    config.addinivalue_line("markers", "rootless: reads only fixture stores; runs in `make check`")
    if os.geteuid() != 0 and config.option.markexpr != "rootless":
        raise pytest.UsageError("the end-to-end tests need root, except with -m rootless")
    for name in "DEBUGINFOD_URLS", "SYSPROFD_SESSION_DIR":
        os.environ.pop(name, None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(marker.kwargs.items() <= item.callspec.params.items()
               for marker in item.iter_markers("sanitized_if")):
            item.add_marker("sanitized")
    # The guest tests are one long group, so their worker must start with them.
    items.sort(key=lambda item: item.get_closest_marker("xdist_group") is None)


@pytest.fixture
def temp_dir():
    """A temporary directory that unprivileged users can read."""
    path = pathlib.Path(tempfile.mkdtemp(prefix="sysprofd-test-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def store(temp_dir):
    return Store(temp_dir / "store")


def link_files(paths, directory):
    """Create a hard link in `directory` for each of `paths` whose name is not there yet."""
    directory.mkdir(exist_ok=True)
    for path in paths:
        with contextlib.suppress(FileExistsError):
            os.link(path, directory / path.name)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("empty") / "store")
    store.record_command("true")
    store.run_daemon("--reset")
    return store


@pytest.fixture
def shared_symbols(store, empty_store, tmp_path_factory):
    """Share large symbol indexes between stores, so that Node or the kernel is indexed once."""
    run_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_directory = run_directory.parent
    shared_directory = run_directory / "shared-symbols"

    def initialize_store():
        shutil.copytree(empty_store.path, store.path,
                        ignore=shutil.ignore_patterns("symbols", "run", "deletions.log"))
        link_files(shared_directory.glob("*"), store.path / "symbols")

    store.initialize = initialize_store
    yield
    for index in store.path.glob("symbols/*.sym"):
        if index.stat().st_size > 100_000 and index.stat().st_uid == 0:
            # KEY.fVERSION caches the build key of a large file.
            link_files([index, *index.parent.glob(f"{index.stem}.f*")], shared_directory)


@pytest.fixture
def spin_path(temp_dir):
    return compile_c(temp_dir / "spin", "spin.c")


@pytest.fixture
def spin_process(spin_path):
    """A running process of tests/programs/spin.c."""
    with run_in_background(spin_path, 3600) as process:
        yield process


@pytest.fixture(scope="module")
def fixture_store(tmp_path_factory):
    """The store written by tests/unit/sample_store.c, whose samples are constants."""
    store = Store(tmp_path_factory.mktemp("fixture") / "store")
    run_command(BIN / "test-sample-store", store.path)
    return store


@pytest.fixture(scope="module")
def memory_store(tmp_path_factory):
    """The store written by tests/unit/memory_store.c, whose usage and samples are constants."""
    store = Store(tmp_path_factory.mktemp("memory") / "store")
    run_command(BIN / "test-memory-store", store.path)
    return store


@pytest.fixture
def cgroup(temp_dir):
    """A new v2 cgroup. Recording it takes the same code path as a system-wide recording."""
    with create_cgroup(temp_dir.name) as path:
        yield path


@pytest.fixture
def cpu_cgroup(temp_dir):
    """A cgroup of the cpu controller, whose tasks together have the weight of one outside task."""
    with create_controller_cgroup("cpu", temp_dir.name) as path:
        yield path
