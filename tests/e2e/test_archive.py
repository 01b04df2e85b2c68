"""Tests sysarchive, and reports on archives whose original files were deleted."""

import os
import re
import shutil
import signal
import stat
import subprocess

import pytest

from harness import BIN, NOBODY, Stacks, Store, compile_c, run_command, wait_until
from listings import (HIGH_FREQUENCY, assert_man_page_matches_help, parse_listing_rows,
                      parse_sample_total, run_annotate, run_examples)

VIEWS = ["sysreport -n", "sysreport -n -l", "sysreport -n -d -g", "sysreport -n -c",
         "sysreport --format=folded", "sysannotate -s", "sysannotate -a",
         "sysannotate -a -s --no-inline"]


@pytest.fixture(autouse=True)
def private_cache(temp_dir, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(temp_dir / "cache"))


@pytest.fixture(scope="module")
def two_session_store(tmp_path_factory):
    """A store with a recording of spin in each of the sessions `previous` and `current`."""
    directory = tmp_path_factory.mktemp("archive")
    store = Store(directory / "store")
    binary = compile_c(directory / "spin", "spin.c", "-g")
    for seconds in 0.05, 0.1:
        store.record_command(binary, seconds, flags=HIGH_FREQUENCY)
    return store


def run_archive(store, *arguments, **options):
    return run_command(*store.build_command("sysarchive", *arguments), **options)


def render_views(store, *specification):
    """Return (output without its header, stderr) for each of VIEWS."""
    results = (run_command(*store.build_command(*view.split(), *specification)) for view in VIEWS)
    return [(re.sub(r"(?s)^/\*.*?\*/", "", result.stdout), result.stderr) for result in results]


def run_without_system_debug_files(*command):
    return run_command("unshare", "--mount", "sh", "-c",
                       'mount -t tmpfs none /usr/lib/debug && exec "$@"', "sh", *command)


@pytest.mark.parametrize("debug", [
    pytest.param("link", marks=pytest.mark.sanitized), "dwz", "split"])
def test_archive_reports_match_after_originals_are_deleted(store, temp_dir, debug):
    build_directory = temp_dir / "home"
    build_directory.mkdir()
    binary = build_directory / "parts"
    compile_c(build_directory / "parts.o", "annotate_parts.c", "-c", "-g",
              *["-gsplit-dwarf"] * (debug == "split"))
    run_command("gcc", "-o", binary, build_directory / "parts.o")
    if debug == "dwz":
        run_command("dwz", "-m", "common.debug", binary,
                    shutil.copy(binary, build_directory / "duplicate"), cwd=build_directory)
    run_command("objcopy", "--only-keep-debug", binary, build_directory / "parts.debug")
    run_command("objcopy", "--strip-all", f"--add-gnu-debuglink={build_directory}/parts.debug",
                binary)
    binary.chmod(0o6755)
    store.record_command(binary, flags=HIGH_FREQUENCY)

    listed_paths = run_archive(store, "-l").stdout.splitlines()
    assert {str(binary), f"{binary}.debug", f"{store.path}/catalog.db"} <= set(listed_paths)
    assert all(map(os.path.exists, listed_paths))
    assert not run_archive(store, "-o", temp_dir / "archive", umask=0).stderr
    before = render_views(store)
    assert "run_hash_loops;update_hash_[i]" in before[4][0] and "/* inside */" in before[5][0]

    copy = temp_dir / "archive" / binary.relative_to("/")
    assert copy.read_bytes() == binary.read_bytes()
    assert (copy.parent / ".debug" / "parts.debug").exists()
    for path in [temp_dir / "archive", *(temp_dir / "archive").rglob("*")]:
        status = path.lstat()
        assert stat.S_IMODE(status.st_mode) == (0o750 if path.is_dir() else 0o640), path
        assert path.is_dir() or (stat.S_ISREG(status.st_mode) and status.st_nlink == 1)

    shutil.rmtree(build_directory)
    shutil.rmtree(store.path)
    (temp_dir / "archive").rename(temp_dir / "moved")
    assert render_views(store, f"archive:{temp_dir}/moved") == before
    Store(temp_dir / "moved/var/lib/sysprofd").run_daemon("--check")

    run_archive(store, "-o", temp_dir / "rearchived", f"archive:{temp_dir}/moved")
    shutil.rmtree(temp_dir / "moved")
    assert render_views(store, f"archive:{temp_dir}/rearchived") == before


def test_system_libraries_are_readable_by_another_user(store, temp_dir):
    (temp_dir / "input").write_text("".join(f"{i * 7919 % 100003}\n" for i in range(200000)))
    store.record_command("/usr/bin/sort", "-o", "/dev/null", temp_dir / "input",
                         flags=HIGH_FREQUENCY, env={"LC_ALL": "C"})
    run_archive(store, "-o", temp_dir / "archive", "lib-image:libc.so.6")
    expected = store.run_report("-n", "-d", "-g", "lib-image:libc.so.6").stdout
    assert re.search(r"\.[cS]:\d+", expected)
    for lines in (temp_dir / "archive").rglob("*.lines"):
        lines.unlink()
    run_command("chgrp", "-R", "65534", temp_dir / "archive")
    tools = shutil.copytree(BIN, temp_dir / "bin", ignore=lambda _, names: set(names) - {
        "sysreport", "sysprofd-symbols"})
    assert run_without_system_debug_files(*NOBODY, tools / "sysreport", "-n", "-d", "-g",
                                          f"archive:{temp_dir}/archive").stdout == expected


@pytest.mark.sanitized
def test_two_builds_with_same_path_are_archived(store, temp_dir):
    binary = temp_dir / "spin"
    (temp_dir / "old").mkdir()
    store.record_command(compile_c(binary, "spin.c", "-g", "-Dhot_a=old_a"), 0.05,
                         flags=HIGH_FREQUENCY)
    binary.rename(temp_dir / "old" / "spin")
    store.record_command(compile_c(binary, "spin.c", "-g", "-O1"), 0.05,
                         flags=HIGH_FREQUENCY + ["--append"])

    assert "only its symbols" in run_archive(store, "-o", temp_dir / "partial").stderr
    assert not run_archive(store, "-o", temp_dir / "both", "-p", temp_dir / "old").stderr
    expected = parse_listing_rows(
        run_annotate(store, "-a", "-s", "-x", "-p", temp_dir / "old").stdout)
    shutil.rmtree(temp_dir / "old")
    compile_c(binary, "spin.c", "-O0")
    run_archive(store, "-o", temp_dir / "neither")
    assert not (temp_dir / "neither" / binary.relative_to("/")).exists()

    listing = run_annotate(store, "-a", "-s", "-x", f"archive:{temp_dir}/both").stdout
    assert parse_listing_rows(listing) == expected and "<no code>" not in listing
    assert "<old_a>:" in listing and "<hot_a>:" in listing and listing.count("<hot_b>:") == 2
    assert "old_a" in store.run_report("-l", f"archive:{temp_dir}/neither").stdout


@pytest.mark.sanitized
@pytest.mark.parametrize("selection", [
    "", "image:sshd", "lib-image:[python]", "lib-image:[ext4]", "symbol:walk", "symbol:clamp",
    "cpu:1 tid:11", "user:54321", "since:@1792889401 until:@1792889402", "session:current,fast",
    "session:fast since:@1792896603 until:@1792896604",
])
def test_selection_matches_sysreport(fixture_store, temp_dir, selection):
    tags = selection.split()
    run_archive(fixture_store, "-o", temp_dir / "archive", *tags)
    archive_tags = [f"archive:{temp_dir}/archive",
                    *(tag for tag in tags if tag.startswith("session:"))]
    assert fixture_store.read_stacks(*archive_tags) == fixture_store.read_stacks(*tags) != Stacks()
    header = fixture_store.run_report(*archive_tags).stdout
    original = fixture_store.run_report(*tags).stdout
    assert re.search("Time: .*", header)[0] == re.search("Time: .*", original)[0]
    assert ("archive of selected samples" in header) == (selection[:2] not in ("", "se", "si"))


def test_symbol_selects_inlined_native_code(store, temp_dir):
    store.record_command(compile_c(temp_dir / "parts", "annotate_parts.c", "-g"),
                         flags=HIGH_FREQUENCY)
    run_archive(store, "-o", temp_dir / "archive", "symbol:update_hash")
    assert (store.read_stacks(f"archive:{temp_dir}/archive")
            == store.read_stacks("symbol:update_hash") != Stacks())


def test_symbol_selects_tail_calls(store, temp_dir):
    library = compile_c(temp_dir / "libtails.so", "tail_calls.c", "-DLIBRARY", "-shared", "-fPIC")
    store.record_command(compile_c(temp_dir / "tails", "tail_calls.c", library), 100,
                         flags=HIGH_FREQUENCY)
    run_archive(store, "-o", temp_dir / "archive", "symbol:forward_second")
    expected = store.read_stacks("symbol:forward_second")
    assert expected
    library.unlink()
    (temp_dir / "tails").unlink()
    assert store.read_stacks(f"archive:{temp_dir}/archive") == expected


def test_subset_preserves_lost_sample_percentage(fixture_store, temp_dir):
    run_archive(fixture_store, "-o", temp_dir / "archive", "cpu:1")
    full_match, subset_match = (
        re.search(r"Lost: (\d+) samples \(([\d.]+)%", fixture_store.run_report(*tags).stdout)
        for tags in ([], [f"archive:{temp_dir}/archive"]))
    assert int(subset_match[1]) < int(full_match[1])
    assert float(subset_match[2]) == pytest.approx(float(full_match[2]), 0.2)


def test_vdso_kernel_and_two_events_are_archived(store, temp_dir):
    (temp_dir / "clocks.c").write_text(
        "#include <time.h>\n#include <unistd.h>\nint main(void) { struct timespec now;\n"
        "for (int i = 0; i < 200000; i++) { clock_gettime(CLOCK_MONOTONIC, &now); getppid(); } }")
    store.record_command(compile_c(temp_dir / "clocks", temp_dir / "clocks.c"), flags=HIGH_FREQUENCY
                         + ["--event", "cpu-clock", "--event", "page-faults:1"])
    # A stub for the running kernel's vmlinux, with one zero-filled function of 64 MB.
    (temp_dir / "vmlinux.s").write_text(".globl _stext, _etext\n.type all, @function\n_stext:\n"
                                        "all: .skip 64 << 20\n.size all, .-all\n_etext:\n")
    (temp_dir / "boot").mkdir()
    run_command("gcc", "-nostdlib", "-static", "-Wl,-e,0,--build-id=0x" + "ab" * 20,
                temp_dir / "vmlinux.s", "-o", temp_dir / "boot" / "vmlinux")
    store.edit_metadata("build-id", "/proc/kallsyms", "ab" * 20)
    run_archive(store, "-o", temp_dir / "archive", "-p", temp_dir / "boot")
    shutil.rmtree(temp_dir / "boot")
    shutil.rmtree(store.path)

    kernel, vdso = (run_annotate(store, "-a", f"archive:{temp_dir}/archive", f"lib-image:{name}")
                    .stdout for name in ("kallsyms", "[vdso]"))
    assert "\tadd    %al,(%rax)" in kernel and "<no code>" not in vdso
    assert re.search(r"clock_gettime total: +\d+ +[\d.]+ +\d+ +[\d.]+ \*/", vdso)


def test_man_page_examples_sum_and_compare_archives(two_session_store, temp_dir):
    assert_man_page_matches_help("sysarchive")
    _, _, lines, summed, compared, listing = run_examples("sysarchive", two_session_store, temp_dir)
    assert "spin.c:" in lines and "imul" in listing
    before = two_session_store.read_stacks("session:previous")
    after = two_session_store.read_stacks("image:spin")
    assert parse_sample_total(summed) == before.total() + after.total()
    assert re.search(r"^\d+\.\d+ +\d+\.\d+ +[+-]?[\d.]+~? .*hot_a", compared, re.MULTILINE)
    combined = two_session_store.run_report("--format=folded", "archive:before", "archive:after",
                                            cwd=temp_dir).stdout
    assert Stacks.parse_folded(combined) == before + after


@pytest.mark.parametrize("path", ["/../../{}/escaped/spin", "/var/lib/sysprofd/spin"])
def test_recorded_paths_cannot_escape_archive(two_session_store, temp_dir, path):
    store = Store(shutil.copytree(two_session_store.path, temp_dir / "store"))
    store.edit_metadata("path", "*/spin", path.format(temp_dir))
    run_archive(store, "-o", temp_dir / "archive", "-p", two_session_store.path.parent)
    assert not (temp_dir / "escaped").exists() and not list(temp_dir.rglob("spin"))
    assert "imul" in run_annotate(store, "-a", "-i", "hot_a", f"archive:{temp_dir}/archive").stdout


def test_nonempty_or_foreign_output_directory_is_rejected(two_session_store, temp_dir):
    (temp_dir / "archive").mkdir()
    run_archive(two_session_store, "-o", temp_dir / "archive")
    second_result = run_archive(two_session_store, "-o", temp_dir / "archive", "session:previous",
                                status=1)
    assert "not empty" in second_result.stderr
    assert (two_session_store.read_stacks(f"archive:{temp_dir}/archive")
            == two_session_store.read_stacks())
    (temp_dir / "foreign").mkdir()
    os.chown(temp_dir / "foreign", 65534, 65534)
    assert "another user" in run_archive(two_session_store, "-o", temp_dir / "foreign",
                                         status=1).stderr
    for arguments, expected_message in [("", "-o DIR"), ("-o new spn", "closest"),
                                        ("-o new { spin } { }", "two"),
                                        ("-o new session:old", "session")]:
        assert expected_message in run_archive(two_session_store, *arguments.split(), cwd=temp_dir,
                                               status=1).stderr
    assert not (temp_dir / "new").exists()


@pytest.mark.parametrize("size", ["8k", "48k", "1m"])
def test_full_disk_leaves_no_partial_archive(two_session_store, temp_dir, size):
    script = f'mount -t tmpfs -o size={size} none "$0" || exit 9; "$@"; echo $?; ls -A "$0"'
    result = run_command("unshare", "--mount", "sh", "-c", script, temp_dir,
                         *two_session_store.build_command("sysarchive", "-o", temp_dir))
    assert result.stdout == "1\n" and re.search("No space|disk is full", result.stderr)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_archive_is_rejected(two_session_store, temp_dir, signal_number):
    # This wrapper blocks sysarchive at its first binary until the file `go` exists.
    tool = shutil.copy(BIN / "sysarchive", temp_dir)
    (temp_dir / "sysprofd-symbols").write_text(
        f"#!/bin/sh\ntouch {temp_dir}/held\n"
        f"until [ -e {temp_dir}/go -o ! -e $0 ]; do sleep 0.02; done\n"
        f'exec {BIN}/sysprofd-symbols "$@"\n')
    (temp_dir / "sysprofd-symbols").chmod(0o755)
    with subprocess.Popen(["env", "--default-signal=INT", tool, "--session-dir",
                           two_session_store.path, "-o", temp_dir / "archive"]) as process:
        wait_until((temp_dir / "held").exists)
        process.send_signal(signal_number)
        (temp_dir / "go").touch()
    assert process.returncode == -signal_number
    assert ("not an archive"
            in two_session_store.run_report(f"archive:{temp_dir}/archive", status=1).stderr)
    if signal_number == signal.SIGKILL:
        assert "unfinished" in run_archive(two_session_store, "-o", temp_dir / "archive",
                                           status=1).stderr
    else:
        assert not (temp_dir / "archive").exists()
