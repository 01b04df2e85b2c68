"""Tests corruption of each type of store file, and readers that run concurrently with writers."""

import os
import random
import re
import shutil
import signal
import subprocess

import pytest

from harness import (BIN, NOBODY, SOURCE, Stacks, Store, compile_c, run_command, run_in_background,
                     wait_until)

FORMAT_1_STORE = SOURCE / "tests" / "e2e" / "format1" / "store"
START = 1800000000
ITERATION_COUNT = int(os.environ.get("SYSPROFD_TEST_FAULT_ROUNDS", 2))
FILE_PATTERNS = ["catalog.db", "settings", "samples/*/manifest", "samples/*/manifest.copy",
                 "samples/*/common", "samples/*/stacks", "samples/*/*.samples", "samples/*/*.dump",
                 "samples/*/totals", "symbols/*.sym", "symbols/*.elf"]
REDUNDANT_NAMES = {"catalog.db", "settings", "manifest", "manifest.copy", "totals"}
# The flush waits until the recorder has detected Python, whose names fill the .dump files.
WORKLOAD = """
import json, os, pydoc, subprocess, sys, time
subprocess.run([sys.argv[1], "0.2"])
os.system(os.environ["FLUSH_COMMAND"])
for module in json, pydoc, subprocess, time:
    pydoc.render_doc(module)
    for _ in range(100000):
        time.monotonic()
"""


def truncate_file(path, rng):
    os.truncate(path, rng.randrange(1, path.stat().st_size))


def empty_file(path, rng):
    os.truncate(path, 0)


def delete_file(path, rng):
    path.unlink()


def flip_bit(path, rng):
    contents = bytearray(path.read_bytes())
    contents[rng.randrange(len(contents))] ^= 1 << rng.randrange(8)
    path.write_bytes(contents)


@pytest.fixture(scope="module")
def intact_store(tmp_path_factory):
    """A store with every type of file, in which spin has symbols only in its saved index."""
    directory = tmp_path_factory.mktemp("intact")
    program = compile_c(directory / "spin", "spin.c")
    recording, store = Store(directory / "recording"), Store(directory / "store")
    recording.record_command("/usr/bin/python3", "-Ic", WORKLOAD, program,
                             flags=["--frequency", 2000], env=recording.build_flush_environment())
    program.unlink()
    run_command(BIN / "test-long-store", recording.path, store.path, START, 60, 30, 4, 900)
    run_command(BIN / "test-long-store", store.path, START + 60)
    shutil.copytree(recording.path / "symbols", store.path / "symbols", dirs_exist_ok=True)
    return store


def read_stacks_and_warnings(store):
    # The `cpu:` tag makes the report read the sample files instead of the totals file.
    result = store.run_report("--format=folded", "--no-inline", "--native", "cpu:0,1,2,3", env={
        **os.environ, "XDG_CACHE_HOME": str(store.path.parent / "cache")})
    return Stacks.parse_folded(result.stdout), result.stderr


def count_truncated(stacks):
    return stacks.filter_by(lambda stack: "[truncated]" in stack).total()


def assert_loss_is_reported(path, before, after, warnings):
    lost_counts = re.findall(r"is damaged: (\d+) samples", warnings)
    assert before.total() - after.total() == sum(map(int, lost_counts)), warnings
    if after == before:
        return
    if path.parent.name == "symbols":
        assert re.search(r"no symbols|symbol index is damaged", warnings)
        return
    assert f"samples/{path.parent.name}/{path.name} is damaged" in warnings
    if path.name == "stacks":
        truncated_count = int(re.search(r"the callers of (\d+) samples", warnings)[1])
        added_count = count_truncated(after) - count_truncated(before)
        assert truncated_count - count_truncated(before) <= added_count <= truncated_count


@pytest.mark.sanitized
@pytest.mark.parametrize("pattern", FILE_PATTERNS)
def test_corruption_changes_no_count_or_is_reported(intact_store, store, pattern):
    rng = random.Random(pattern)
    shutil.copytree(intact_store.path, store.path)
    before, warnings = read_stacks_and_warnings(store)
    assert before.filter_by_frame("hot_a") and "amaged" not in warnings
    summary = store.run_report("-n").stdout
    for inject in [truncate_file, empty_file, delete_file, flip_bit, flip_bit] * ITERATION_COUNT:
        original = rng.choice(sorted(intact_store.path.glob(pattern)))
        path = store.path / original.relative_to(intact_store.path)
        inject(path, rng)
        after, warnings = read_stacks_and_warnings(store)
        assert_loss_is_reported(path, before, after, warnings)
        if path.name in REDUNDANT_NAMES:
            assert after == before and store.run_report("-n").stdout == summary
        if path.name in REDUNDANT_NAMES - {"totals"}:
            assert "0 problems" in store.run_daemon("--repair").stdout
        elif path.parent.name != "symbols":
            assert f"{path.name} is damaged" in store.run_daemon("--check", status=1).stderr
        shutil.copy(original, path)


def test_bit_flip_in_sampled_symbol_is_reported(intact_store, store):
    shutil.copytree(intact_store.path, store.path)
    index, = (path for path in store.path.glob("symbols/*.sym") if b"hot_a\0" in path.read_bytes())
    index.write_bytes(index.read_bytes().replace(b"hot_a\0", b"hot_c\0"))
    stacks, warnings = read_stacks_and_warnings(store)
    assert not stacks.filter_by_frame("hot_a")
    assert not stacks.filter_by_frame("hot_c")
    assert stacks.filter_by_frame("hot_b")
    assert "spin: some names are missing: the symbol index is damaged" in warnings


def test_lost_segment_is_reported_until_repair(intact_store, store):
    shutil.copytree(intact_store.path, store.path)
    total = store.read_stacks().total()
    for manifest in store.path.glob("samples/1/manifest*"):
        manifest.unlink()
    stacks, warnings = read_stacks_and_warnings(store)
    assert f"no readable manifest: {total - stacks.total()} samples in session current" in warnings
    assert "moved 1 segment to damaged/" in store.run_daemon("--repair").stderr
    assert list(store.path.glob("damaged/*/samples/1/stacks"))
    assert read_stacks_and_warnings(store)[0] == stacks


def read_sample_files(directory):
    return {path.relative_to(directory): path.read_bytes()
            for path in directory.glob("samples/*/*")}


@pytest.mark.parametrize("size", [0, 1500])
def test_daemon_rebuilds_catalog_without_overwriting_samples(store, spin_path, size):
    flags = ["--append", "--retain", "400d"]
    store.record_command(spin_path, 0.05, flags=flags)
    store.edit_metadata("shift", -100 * 86400)
    store.record_command(spin_path, 0.05, flags=flags[:1])
    files, total = read_sample_files(store.path), store.read_stacks().total()
    os.truncate(store.path / "catalog.db", size)
    assert "catalog.db is damaged" in store.run_daemon("--check", status=1).stderr
    assert "Damaged: catalog.db" in store.run_report().stdout

    assert ("rebuilt catalog.db"
            in store.record_command(spin_path, 0.05, flags=["--session", "new"]).stderr)
    assert "0 problems" in store.run_daemon("--check").stdout
    assert store.read_stacks().total() == total and store.read_stacks("session:new")
    assert files and files.items() <= read_sample_files(store.path).items()


@pytest.fixture
def format_1_store(temp_dir):
    return Store(shutil.copytree(FORMAT_1_STORE, temp_dir / "old"))


@pytest.mark.sanitized_if(size_fraction=0.5)
@pytest.mark.parametrize("size_fraction", [0, 0.5, 0.97, None])
def test_segments_missing_from_format_1_catalog_are_quarantined(format_1_store, size_fraction):
    files, catalog = read_sample_files(format_1_store.path), format_1_store.path / "catalog.db"
    indexes = {path.name for path in format_1_store.path.glob("symbols/*")}
    assert files and indexes
    if size_fraction is None:
        catalog.unlink()
    else:
        os.truncate(catalog, int(catalog.stat().st_size * size_fraction) // 1024 * 1024)
    assert "sysprofd --repair" in format_1_store.run_report(status=1).stderr

    assert "to damaged/" in format_1_store.run_daemon("--repair").stderr
    quarantine_directory, = format_1_store.path.glob("damaged/*")
    assert files.items() <= (
        read_sample_files(format_1_store.path) | read_sample_files(quarantine_directory)).items()
    assert indexes == {path.name for path in format_1_store.path.glob("**/symbols/*")}
    assert (quarantine_directory / "catalog.db").exists() == (size_fraction is not None)
    if size_fraction == 0.97:
        assert read_sample_files(format_1_store.path)


def test_changed_period_in_format_1_catalog_is_detected(format_1_store):
    run_command("sqlite3", format_1_store.path / "catalog.db",
                "UPDATE events SET nanoseconds = nanoseconds * 8 WHERE segment = 2")
    assert "rows of segment 2 in catalog.db are damaged" in format_1_store.run_daemon(
        "--check", status=1).stderr


def test_conversion_preserves_missing_segment_record(format_1_store, spin_path):
    shutil.rmtree(format_1_store.path / "samples" / "4")
    format_1_store.record_command(spin_path, 0.02, flags=["--session", "new", "--retain", "100y"])
    assert ("samples/4 is missing: 683 samples"
            in format_1_store.run_daemon("--check", status=1).stderr)


def test_conversion_with_unreadable_limits_expires_nothing(format_1_store, spin_path):
    expected = format_1_store.read_stacks("event:cpu-clock")
    run_command("sqlite3", format_1_store.path / "catalog.db", "DROP TABLE settings")
    assert ("limits are lost"
            in format_1_store.record_command(spin_path, 0.02, flags=["--session", "new"]).stderr)
    assert format_1_store.read_stacks("event:cpu-clock") == expected


def test_unprivileged_recorder_tolerates_unreadable_files(temp_dir, store, spin_path):
    os.chown(temp_dir, 54329, 54329)
    user = ["setpriv", "--reuid=54329", "--regid=54329", "--clear-groups"]
    run_command(*user, *store.build_command("sysprofd", "--", spin_path, 0.05))
    (store.path / "samples/1/manifest.copy").chmod(0)
    script = f"mkdir {store.path}/samples/99; {spin_path} 0.05"
    run_command(*user, *store.build_command("sysprofd", "--", "sh", "-c", script))
    assert store.read_stacks() and store.read_stacks("session:previous")
    assert list(store.path.glob("damaged/*/samples/99"))


def create_hot_journal(catalog):
    """Kill SQLite in a transaction that has already overwritten pages of the file."""
    script = ("PRAGMA cache_size=1; BEGIN; DELETE FROM segments; CREATE TABLE filler(bytes);"
              "INSERT INTO filler SELECT randomblob(999) FROM generate_series(1, 500);")
    run_command("sqlite3", catalog, script, ".shell kill -9 $PPID", status=-signal.SIGKILL)
    assert catalog.with_name("catalog.db-journal").stat().st_size


@pytest.mark.parametrize("is_converted", [False, True])
def test_group_member_reads_store_after_crash_during_commit(format_1_store, is_converted):
    if is_converted:
        format_1_store.run_daemon("--repair")
    expected = format_1_store.read_stacks("event:cpu-clock")
    create_hot_journal(format_1_store.path / "catalog.db")
    run_command("chgrp", "-R", "65534", format_1_store.path)
    run_command("chmod", "-R", "g=rX,o=", format_1_store.path)
    result = run_command(
        *NOBODY, *format_1_store.build_command("sysreport", "--format=folded", "event:cpu-clock"))
    assert Stacks.parse_folded(result.stdout) == expected and "amaged" not in result.stderr
    assert "0 problems" in format_1_store.run_daemon("--repair").stdout
    assert (format_1_store.path / "catalog.db").stat().st_gid == 65534


def test_suspended_report_blocks_no_writer_and_stays_correct(intact_store, store, spin_path):
    shutil.copytree(intact_store.path, store.path)
    store.edit_metadata("repeat", 2, *range(START + 60, START + 1200, 30))
    arguments = ["--format=folded", "--no-inline", "cpu:0"]
    expected = Stacks.parse_folded(store.run_report(*arguments).stdout)
    # strace stops the report when it first opens a file in segment 2.
    trace_path = store.path.with_name("trace")
    trace_path.touch()
    with run_in_background("strace", "-D", "-o", trace_path, "-P", store.path / "samples" / "2",
                           "-e", "trace=openat", "-e", "inject=openat:signal=SIGSTOP:when=1",
                           *store.build_command("sysreport", *arguments),
                           stdout=subprocess.PIPE) as report:
        wait_until(lambda: "stopped by SIGSTOP" in trace_path.read_text())
        run_command(BIN / "test-replay-store", store.path, 60)
        store.record_command(spin_path, 0.05, flags=["--session", "meanwhile"])
        assert not (store.path / "samples" / "2").exists()
        assert store.read_stacks("session:meanwhile")
        report.send_signal(signal.SIGCONT)
        assert Stacks.parse_folded(report.communicate()[0].decode()) == expected
