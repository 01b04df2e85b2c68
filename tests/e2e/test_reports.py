"""Tests sysreport on the store of tests/unit/sample_store.c. UPDATE_GOLDEN=1 updates golden/."""

import csv
import os
import subprocess

import pytest

from harness import SOURCE, Stacks

pytestmark = pytest.mark.rootless

GOLDEN = SOURCE / "tests" / "e2e" / "golden"
DIFFERENCE = "{ session:previous } { }"
LAYOUTS = {
    "summary": "", "columns": "--separate=cpu -% -f", "symbols": "-l", "details": "-d -g -a",
    "inclusive": "--inclusive", "native": "-l --native", "callgraph": "-c", "tree": "--tree",
    "bottom-up": "--tree -r", "folded": "--format=folded", "by": "--by=comm,user,cgroup,line",
    "timeline": "--timeline --step=5s", "sessions": "--sessions", "difference": DIFFERENCE,
    "difference-callgraph": "-c -i walk " + DIFFERENCE,
    "difference-shares": "--shares " + DIFFERENCE,
    "difference-shares-callgraph": "--shares -c -i walk " + DIFFERENCE,
    "difference-folded": "--format=folded " + DIFFERENCE,
    "rounded": "session:fast since:@1792896603 until:@1792896604",
}


def run_report(store, arguments, **options):
    environment = dict(os.environ, TZ="CET-1CEST,M3.5.0,M10.5.0/3")
    return store.run_report(*arguments.split(), env=environment, **options)


@pytest.mark.parametrize("name", LAYOUTS)
def test_output_matches_golden_file(fixture_store, name):
    text = run_report(fixture_store, LAYOUTS[name]).stdout.replace(str(fixture_store.path), "STORE")
    if os.environ.get("UPDATE_GOLDEN"):
        (GOLDEN / f"{name}.txt").write_text(text)
    assert text == (GOLDEN / f"{name}.txt").read_text()


@pytest.mark.parametrize("selection, total", [
    ("", 2000), ("mixer", 1940), ("image:/gone/ss*", 60), ("lib-image:[ext4]", 200),
    ("lib-image:[python]", 1800), ("image-exclude:sshd", 1940), ("symbol:walk", 1600),
    ("cgroup:mixer", 1940), ("user:54321", 60), ("cpu:1 tid:11", 520), ("comm:mix*", 1940),
    ("session:current,fast", 7667), ("--no-inline", 2000),
    ("since:2026-10-25 02:50:01 until:2026-10-25T02:50:02", 200),
    ("since:2026-10-25T02:50+01:00", 1000), ("until:20261025T005001Z", 600),
])
def test_all_views_have_same_total(fixture_store, selection, total):
    folded = run_report(fixture_store, f"--format=folded {selection}").stdout
    assert Stacks.parse_folded(folded).total() == total
    for view in "", "-l", "--by=tgid", "-c":
        lines = run_report(fixture_store, f"-n {view} {selection}").stdout.splitlines()
        top_level_lines = [line for line in lines if line[0] not in ("\t- " if view else "\t")]
        assert sum(int(line.split()[0]) for line in top_level_lines) == total, view


@pytest.mark.parametrize("arguments, expected_message", [
    ("imge:x", "did you mean 'image:'"), ("mixr", "closest is /gone/mixer"),
    ("session:previos", "closest is session:previous"), ("symbol:blnd", "symbol:blend"),
    ("since:2026-02-30", "month 2 has no day 30"), ("until:2020-01-01", "covers"),
    ("{ mixer }", "two groups"), ("-c -d", "use only one"), ("-t 101", "from 0 to 100"),
    ("--format=folded --separate=cpu", "omit --separate"), ("-o /dev/full", "No space"),
    ("--format=folded --separate=cpu cpu:1", "omit --separate"),
    ("--format=folded --tree", "omit --tree"), ("-X --format=csv", "different formats"),
    ("--format=csv -X", "different formats"), ("cpu:7", "no samples match cpu:7"),
    ("-x lib-image:[python]", "omit -x"),
    ("--sessions session:previous", "all sessions; omit session:"),
])
def test_invalid_arguments_are_rejected(fixture_store, arguments, expected_message):
    result = run_report(fixture_store, arguments, status=1)
    assert expected_message in result.stderr.splitlines()[-1] and not result.stdout


def test_closed_pipe_gives_no_error(fixture_store):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = subprocess.run(fixture_store.build_command("sysreport"), stdout=pipe,
                                stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("arguments, expected_message", [
    ("--timelime", "did you mean '--timeline'?"), ("--from=-15m", "did you mean 'since:'?"),
    ("--session fast", "did you mean 'session:'?"), ("--pid 10", "did you mean 'pid:'?"),
    ("--frobnicate", "see sysreport --help"), ("-h", "see sysreport --help"),
    ("since: -15m", "without a space"), ("since=-15m", "did you mean 'since:'?"),
    ("unit:mixer.service", "did you mean 'service:'?"), ("flavour:x", "--help lists the tags"),
    ("blend", "need a tag such as symbol:"), ("comm:postgres", "--by=comm lists"),
    ("session:nginx", "it has session:"), ("-l -i blnd", "the closest to blnd is blend"),
    ("-l -i blend -e blend", "full names"), ("{ mixer} { sshd}", "spaces around each brace"),
])
def test_suggestion_is_given_only_for_close_match(fixture_store, arguments, expected_message):
    assert expected_message in run_report(fixture_store, arguments, status=1).stderr


@pytest.mark.parametrize("options, expected_prefix", [
    ("-o x.html", "<!doctype html"), ("-o x.JSON", "{"), ("-o x.txt", "cpu:"), ("-o html", "cpu:"),
    ("-o x.html --format=text", "cpu:"), ("-o x.json -X -l", "<?xml"),
    ("-o cpu.pb.gz", "\x1f\x8b"),
])
def test_output_file_extension_selects_format(fixture_store, tmp_path, options, expected_prefix):
    run_report(fixture_store, options, cwd=tmp_path)
    assert (tmp_path / options.split()[1]).read_text("latin-1").lower().startswith(expected_prefix)


def test_threshold_of_shares_applies_to_either_profile(fixture_store):
    def read_rows(options):
        text = run_report(fixture_store, f"--format=csv --shares {options} {DIFFERENCE}").stdout
        return list(csv.DictReader(text.splitlines()))

    all_rows = read_rows("")
    percents = [max(float(row["percent"]), float(row["percent_before"])) for row in all_rows]
    assert len(set(percents)) > 2
    for percent in sorted(set(percents))[1:]:
        expected_rows = [row
                         for row, row_percent in zip(all_rows, percents) if row_percent >= percent]
        assert read_rows(f"-t {percent - 0.001}") == expected_rows
