"""Tests which functions of real programs pair in a difference after an edit."""

import json
import re

import pytest

from harness import PROGRAMS, compile_c, run_command
from listings import HIGH_FREQUENCY, run_annotate

pytestmark = pytest.mark.usefixtures("shared_symbols")

DIFFERENCE = "{ session:previous } { session:current }".split()
JAVA_METHODS = [
    "static long encode(int x) { for (int i = 0; i < 20000; i++) x = x * 31 % 65521; return x; }",
    "static long encode(long x) { for (int i = 0; i < 20000; i++) x = x * 17 % 65521; return x; }",
]
# Each program flushes before its loop, so that its runtime is attached, and after the loop, so that
# its names are read before it exits.
JAVA_MAIN = """static void flush() throws Exception {
  new ProcessBuilder("sh", "-c", System.getenv("FLUSH_COMMAND")).start().waitFor();
}
public static void main(String[] a) throws Exception {
  flush();
  for (long i = 0, x = 1; i < 1000 && x > 0; i++) x = %s;
  flush();
} }"""
JAVASCRIPT = """\
class Users { handle(x) { for (let i = 0; i < 1e5; i++) x = x * 31 % 65521; return x; } }
class Orders { handle(x) { for (let i = 0; i < 1e5; i++) x = x * 17 % 65521; return x; } }
const routes = Array.of((x) => { for (let i = 0; i < 1e5; i++) x = x * 13 % 65521; return x; });
const users = new Users(), orders = new Orders();
require("child_process").execSync(process.env.FLUSH_COMMAND);
for (let i = 0, x = 1; i < 150 && x; i++) x = routes[0](users.handle(orders.handle(x)));
require("child_process").execSync(process.env.FLUSH_COMMAND);
"""


def read_rows(store, name, *tags):
    report = store.run_report("--format=json", "-l", "-g", "-i", name, *tags).stdout
    return json.loads(report)["rows"]


def get_presence(rows):
    """Return the first line of each of `rows`, and whether each profile has samples in it."""
    return sorted((row["line"], row["samples_before"] > 0, row["samples"] > 0) for row in rows)


def test_java_overloads_pair_by_signature(store, temp_dir):
    # The edit swaps the overloads, and the first run calls only encode(int).
    for directory, methods, call in (("old", JAVA_METHODS, "encode((int) x)"),
                                     ("new", JAVA_METHODS[::-1], "encode((int) encode(x))")):
        (temp_dir / directory).mkdir()
        source = temp_dir / directory / "Codec.java"
        source.write_text("\n".join(["class Codec {", *methods, JAVA_MAIN % call]))
    run_command("sh", "-ec", 'for source; do /usr/bin/javac -J-XX:TieredStopAtLevel=1 "$source"; '
                "done", "sh", *temp_dir.glob("*/Codec.java"))
    for directory in "old", "new":
        store.record_command("/usr/bin/java", "-cp", temp_dir / directory, "Codec",
                             env=store.build_flush_environment())
    assert get_presence(read_rows(store, "Codec.encode", *DIFFERENCE)) == [
        (2, False, True), (3, True, True)]


def test_javascript_functions_pair_across_lines_and_directories(store, temp_dir):
    for directory, text in ("old", JAVASCRIPT.replace("\n", " ")), ("new", "\n" + JAVASCRIPT):
        (temp_dir / directory).mkdir()
        (temp_dir / directory / "app.js").write_text(text)
        store.record_command("node", temp_dir / directory / "app.js",
                             env=store.build_flush_environment())
    assert [row["line"] for row in read_rows(store, "handle", "session:previous")] == [1, 1]
    # If the shares of the two methods vary too much between the runs, they are merged.
    assert get_presence(read_rows(store, "handle", *DIFFERENCE)) in (
        [(2, True, True), (3, True, True)], [(2, True, True)], [(3, True, True)])
    rows = read_rows(store, "(anonymous app.js:*", *DIFFERENCE)
    frequent_rows = [row for row in rows if max(row["samples_before"], row["samples"]) > 20]
    assert frequent_rows and all(row["samples_before"] and row["samples"] for row in frequent_rows)


def test_native_lines_pair_across_builds(store, temp_dir):
    source = temp_dir / "spin.c"
    for blank_line_count in 0, 5:
        source.write_text("\n" * blank_line_count + (PROGRAMS / "spin.c").read_text())
        store.record_command(compile_c(temp_dir / "spin", source, "-g"), 0.1, flags=HIGH_FREQUENCY)
        if not blank_line_count:
            (temp_dir / "saved").mkdir()
            (temp_dir / "spin").rename(temp_dir / "saved/spin")
    listing = run_annotate(store, "-s", "-x", "-p", temp_dir / "saved", *DIFFERENCE).stdout
    costs = re.search(r"^ *([\d.]+) +([\d.]+) .*:.*BURN\(3 \* iterations\)", listing, re.MULTILINE)
    assert float(costs[1]) > 0 and float(costs[2]) > 0
