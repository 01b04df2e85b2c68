"""Helpers that parse sysannotate listings and check the man pages of the report tools."""

import collections
import re
import shlex

from harness import BIN, SOURCE, run_command

Row = collections.namedtuple("Row", "samples text")
HIGH_FREQUENCY = ["--frequency", "4000"]


def parse_listing_rows(listing):
    """Parse the lines of a single-event `listing` that have a sample count column."""
    matches = re.finditer(r"^(?: {14}| *(\d+) [ \d.e-]{7}) :(.*)$", listing, re.MULTILINE)
    return [Row(int(match[1] or 0), match[2]) for match in matches]


def count_samples_on(listing, text):
    return sum(row.samples for row in parse_listing_rows(listing) if text in row.text)


def parse_sample_total(report):
    return int(re.search(r"Samples: (\d+)", report)[1])


def run_annotate(store, *arguments, **options):
    return run_command(*store.build_command("sysannotate", *arguments), **options)


def read_man_page(tool):
    return (SOURCE / "doc" / f"{tool}.1").read_text().replace("\\-", "-")


def assert_man_page_matches_help(tool):
    options = read_man_page(tool).partition(".SH EXAMPLES")[0].replace("--show-raw-insn", "")
    text = run_command(BIN / tool, "--help").stdout
    assert set(re.findall(r"--[a-z][a-z-]+", text)) == set(re.findall(r"--[a-z][a-z-]+", options))
    for short, name in re.findall(r"^ +(-.), (--[a-z-]+)", text, re.MULTILINE):
        assert re.search(rf'{re.escape(short)}[ ",]+{name}\b', options), name


def run_examples(tool, store, cwd):
    """Run each example in the man page of `tool`, and return the list of their outputs."""
    lines = read_man_page(tool).partition(".SH EXAMPLES\n.nf\n")[2].partition(".fi")[0].splitlines()
    return [run_command(*store.build_command(*shlex.split(line)), cwd=cwd).stdout for line in lines]
