"""Tests that sysarchive copies memory data. tests/unit/memory_store.c writes the store."""

import json

import pytest

from harness import BIN, Store, run_command

START_SECOND = 1798859400
STACK_VIEWS = ["--format=folded", "-l --format=csv"]
USAGE_VIEWS = ["--by=pid --format=csv", "--timeline --step=1m --format=csv"]


@pytest.fixture(autouse=True)
def private_cache(temp_dir, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(temp_dir / "cache"))


def create_archive(store, directory, *specification):
    """Archive `specification` in `directory`, and return the tag that selects the archive."""
    run_command(*store.build_command("sysarchive", "-o", directory / "archive", *specification))
    return f"archive:{directory}/archive"


def run_report(store, *arguments, **options):
    return run_command(*store.build_command("sysreport", *arguments), **options)


def read_oom_kills(store, *arguments):
    report = json.loads(run_report(store, "--format=json", *arguments).stdout)
    return report["profile"]["oom_kills"]


def assert_reports_match(store, views, store_tags, archive_tags):
    for view in views:
        expected = run_report(store, "--memory", *view.split(), *store_tags).stdout
        actual = run_report(store, "--memory", *view.split(), *archive_tags).stdout
        assert expected and actual == expected, view


@pytest.mark.parametrize("specification", [
    "", "service:nginx", "comm:resize", "image:/home/user/bin/backup", "session:malloc",
    f"since:@{START_SECOND + 60} until:@{START_SECOND + 180}",
    f"since:@{START_SECOND + 180} pid:500"])
def test_archive_has_memory_of_selected_processes(memory_store, temp_dir, specification):
    archive = create_archive(memory_store, temp_dir, *specification.split())
    assert_reports_match(memory_store, STACK_VIEWS + USAGE_VIEWS, specification.split(), [archive])


@pytest.mark.parametrize("tag", ["symbol:remember", "lib-image:[python]", "tid:500", "-x"])
def test_archive_has_only_selected_stacks(memory_store, temp_dir, tag):
    archive = create_archive(memory_store, temp_dir, tag)
    assert_reports_match(memory_store, STACK_VIEWS, [tag], [tag, archive])
    stack_lines = [line for line in run_report(
        memory_store, "--memory", "--format=folded", archive).stdout.splitlines() if ";" in line]
    assert stack_lines == run_report(
        memory_store, "--memory", "--format=folded", tag).stdout.splitlines()
    assert "archive of selected" in run_report(memory_store, "--memory", archive).stdout


def test_archive_of_rollup_has_its_memory(temp_dir):
    store = Store(temp_dir / "store")
    run_command(BIN / "test-memory-store", store.path)
    expected = [run_report(store, "--memory", *view.split()).stdout
                for view in ("--format=folded", "--by=service --format=csv")]
    run_command(BIN / "test-replay-store", store.path, 60)
    assert expected == [run_report(store, "--memory", *view.split()).stdout
                        for view in ("--format=folded", "--by=service --format=csv")]
    since_tag = f"since:@{START_SECOND + 70}"
    archive = create_archive(store, temp_dir, since_tag)
    assert_reports_match(store, STACK_VIEWS + USAGE_VIEWS, [since_tag], [archive])


def test_archive_has_usage_without_samples(memory_store, temp_dir):
    archive = create_archive(memory_store, temp_dir, "session:usage")
    assert_reports_match(memory_store, USAGE_VIEWS, ["session:usage"], [archive])


def test_event_tag_selects_malloc_samples_alone(memory_store, temp_dir):
    archive = create_archive(memory_store, temp_dir, "session:malloc", "event:malloc")
    tags = ["event:malloc-allocated"]
    assert_reports_match(memory_store, STACK_VIEWS, ["session:malloc", *tags], [archive, *tags])
    assert "specification excluded it" in run_report(
        memory_store, "--memory", "-l", "event:resident", archive, status=1).stderr


def test_archive_of_cpu_event_has_only_oom_kills(memory_store, temp_dir):
    archive = create_archive(memory_store, temp_dir, "event:cpu-clock")
    assert read_oom_kills(memory_store, archive) == read_oom_kills(memory_store) != []
    assert "specification excluded it" in run_report(
        memory_store, "--memory", "-l", archive, status=1).stderr


def test_unmatched_symbol_is_an_error_despite_usage(memory_store, temp_dir):
    result = run_command(*memory_store.build_command(
        "sysarchive", "-o", temp_dir / "archive", "symbol:absent"), status=1)
    assert "symbol:absent" in result.stderr and not (temp_dir / "archive").exists()
