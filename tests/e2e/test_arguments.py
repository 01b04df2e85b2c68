"""Tests the options and arguments that users of perf and journalctl type out of habit."""

import json
import os
import shutil

import pytest

from harness import BIN, run_command

pytestmark = pytest.mark.rootless


def get_timeline_seconds(store):
    rows = json.loads(store.run_report("--timeline", "--step=1s", "--format=json").stdout)["rows"]
    return sorted({row["time"] for row in rows if row.get("samples")})


def test_time_options_equal_tags(fixture_store):
    first, *_, last = get_timeline_seconds(fixture_store)
    expected = fixture_store.read_stacks(f"since:{first}", f"until:{last}")
    assert 0 < expected.total() < fixture_store.read_stacks().total()
    assert fixture_store.read_stacks("--since", first, f"--until={last}") == expected


def test_time_options_belong_to_enclosing_braces(fixture_store):
    *_, last = get_timeline_seconds(fixture_store)
    expected = fixture_store.run_report("{", f"until:{last}", "}", "{", f"since:{last}", "}")
    actual = fixture_store.run_report("{", "--until", last, "}", "{", "--since", last, "}")
    assert actual.stdout == expected.stdout


def test_environment_selects_store_unless_option_does(fixture_store, tmp_path):
    expected = fixture_store.run_report("-n").stdout
    environment = dict(os.environ, SYSPROFD_SESSION_DIR=str(fixture_store.path))
    assert run_command(BIN / "sysreport", "-n", env=environment).stdout == expected
    environment["SYSPROFD_SESSION_DIR"] = str(tmp_path)
    assert fixture_store.run_report("-n", env=environment).stdout == expected


@pytest.mark.parametrize("tool, options", [
    ("sysreport", ["-d"]), ("sysreport", []), ("sysannotate", ["-s", "-d"])])
def test_misplaced_store_is_recognized(fixture_store, tool, options):
    result = run_command(*fixture_store.build_command(tool, *options, fixture_store.path), status=1)
    assert f"is a store; read it with --session-dir={fixture_store.path}" in result.stderr


def test_misplaced_archive_is_recognized(fixture_store, tmp_path):
    shutil.copytree(fixture_store.path, tmp_path / "var/lib/sysprofd")
    assert f"read it with archive:{tmp_path}" in fixture_store.run_report(tmp_path, status=1).stderr


@pytest.mark.parametrize("argument", [
    "perf.data", "-iperf.data", "--session-dir=perf.data", "archive:perf.data",
    "session:./perf.data"])
def test_perf_data_is_recognized(fixture_store, tmp_path, argument):
    (tmp_path / "perf.data").write_bytes(b"PERFILE2".ljust(104, b"\0"))
    (line,) = fixture_store.run_report(argument, cwd=tmp_path, status=1).stderr.splitlines()
    assert "perf.data was written by perf record" in line
