"""Tests that sysarchive copies the selected waits. tests/unit/off_cpu_store.c writes the store."""

import pathlib

import pytest

from harness import BIN, Store, run_command

MEASURES = [["--off-cpu"], ["--wall"], ["--wakers"], ["--wall", "--by=state"]]
START_SECOND = 1798859400


@pytest.fixture(scope="module")
def wait_store(tmp_path_factory: pytest.TempPathFactory) -> Store:
    store = Store(tmp_path_factory.mktemp("archive_waits") / "store")
    run_command(BIN / "test-off-cpu-store", store.path)
    return store


@pytest.fixture(autouse=True)
def private_cache(temp_dir: pathlib.Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", str(temp_dir / "cache"))


def create_archive(store: Store, directory: pathlib.Path, *specification: str) -> str:
    """Archive `specification` in `directory`, and return the tag that selects the archive."""
    run_command(*store.build_command("sysarchive", "-o", directory / "archive", *specification))
    return f"archive:{directory}/archive"


def run_report(store: Store, *arguments: str) -> str:
    return str(run_command(*store.build_command("sysreport", *arguments)).stdout)


@pytest.mark.parametrize("specification", [
    [], [f"since:@{START_SECOND + 3}", f"until:@{START_SECOND + 9}"], ["tid:13"], ["cpu:1"],
    ["symbol:handle"], ["state:lock,disk"], ["state:running,network"]], ids=" ".join)
def test_archive_has_the_selected_off_cpu_time(
        wait_store: Store, temp_dir: pathlib.Path, specification: list[str]) -> None:
    archive = create_archive(wait_store, temp_dir, *specification)
    for measure in MEASURES:
        view = ["--format=csv"] if "--by=state" in measure else ["--format=folded"]
        expected = run_report(wait_store, *measure, *view, *specification)
        assert expected and run_report(wait_store, *measure, *view, archive) == expected


def test_archive_keeps_idle_time_without_cpu_samples(
        wait_store: Store, temp_dir: pathlib.Path) -> None:
    archive = create_archive(wait_store, temp_dir, "session:idle")
    folded = run_report(wait_store, "--off-cpu", "--format=folded", "state:idle", archive)
    assert ";serve" in folded and folded.split()[-1] == "10000000"
    assert "archive of selected" not in run_report(wait_store, "--off-cpu", "state:idle", archive)


def test_archive_omits_unselected_waits(
        wait_store: Store, temp_dir: pathlib.Path) -> None:
    archive = create_archive(wait_store, temp_dir, "tid:13")
    assert "archive of selected" in run_report(wait_store, "--off-cpu", archive)
    result = run_command(*wait_store.build_command("sysreport", "state:idle", archive), status=1)
    assert not result.stdout


def test_archive_of_another_host_is_an_error(wait_store: Store, temp_dir: pathlib.Path) -> None:
    result = run_command(
        *wait_store.build_command("sysarchive", "-o", temp_dir / "archive", "host:other"), status=1)
    assert "host:" in result.stderr and not (temp_dir / "archive").exists()
