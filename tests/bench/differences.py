#!/usr/bin/python3
"""Check that a difference finds a regression, and reports nothing for unchanged code.

A Java, a Python and a Node service each handle requests at a fixed rate. The regression adds a line
with 15% more work to one function of each, and comment lines that move all other lines. Run this as
root on an idle host. The exit status is 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

sys.dont_write_bytecode = True
from measure import BIN, CGROUP_ROOT, capture_output  # noqa: E402

REGRESSION_MARKER = "regression"
WARM_UP_SECONDS = 5
JAVA_SOURCE = """import java.util.*;
public class Shop {
  static final TreeMap<Integer, Integer> TAXES = new TreeMap<>();
  static volatile long sink;
  static long price(int n) {
    long sum = 0;
    for (int i = 0; i < 100 * n; i++) sum += TAXES.get(i & 63);
    for (int i = 0; i < 15 * n; i++) sum += TAXES.get(i & 63); // regression
    return sum;
  }
  static long encode(int x) {
    for (int i = 0; i < 150000; i++) x = x * 31 % 65521;
    return x;
  }
  static long encode(long x) {
    for (int i = 0; i < 100000; i++) x = x * 17 % 65521;
    return x;
  }
  static long render(long x) {
    for (int i = 0; i < 100000; i++) x = x * 13 % 65521;
    return x;
  }
  public static void main(String[] arguments) throws Exception {
    for (int i = 0; i < 64; i++) TAXES.put(i, i);
    for (long next = System.nanoTime(); ; next += 20000000) {
      sink = price(2500) + encode((int) sink) + encode(sink) + render(sink);
      Thread.sleep(Math.max(next - System.nanoTime(), 0) / 1000000);
    }
  }
}
"""
PYTHON_SOURCE = """import json, time
ORDER = {"id": 1, "items": list(range(20))}
def price(n):
    for _ in range(100 * n): json.dumps(ORDER)
    for _ in range(15 * n): json.dumps(ORDER)  # regression
def validate():
    for i in range(8000): i * i % 7
def render():
    for i in range(4000): str(i)
first = lambda: sum(range(20000))
second = lambda: sum(range(30000))
deadline = time.monotonic()
while True:
    price(5), validate(), render(), first(), second()
    deadline += 0.02
    time.sleep(max(deadline - time.monotonic(), 0))
"""
NODE_SOURCE = """const order = { id: 1, items: [...Array(20).keys()] };
function price(n) {
  let size = 0;
  for (let i = 0; i < 100 * n; i++) size += JSON.stringify(order).length;
  for (let i = 0; i < 15 * n; i++) size += JSON.stringify(order).length; // regression
  return size;
}
class Users {
  handle(x) { for (let i = 0; i < 100000; i++) x = x * 31 % 65521; return x; }
}
class Orders {
  handle(x) { for (let i = 0; i < 150000; i++) x = x * 17 % 65521; return x; }
}
const routes = [(x) => { for (let i = 0; i < 100000; i++) x = x * 13 % 65521; return x; }];
const users = new Users(), orders = new Orders();
let deadline = performance.now(), sink = 1;
function serve() {
  sink = 1 + (price(100) + users.handle(sink) + orders.handle(sink) + routes[0](sink)) % 1000;
  deadline += 20;
  setTimeout(serve, Math.max(deadline - performance.now(), 0));
}
serve();
"""
# The file name, the source, the comment prefix and the tag that selects each service.
SERVICES = [("Shop.java", JAVA_SOURCE, "//", "script:Shop"),
            ("shop.py", PYTHON_SOURCE, "#", "script:shop.py"),
            ("shop.js", NODE_SOURCE, "//", "script:shop.js")]


def deploy_services(directory: pathlib.Path, has_regression: bool) -> None:
    for name, source, comment, _ in SERVICES:
        lines = [line for line in source.splitlines()
                 if has_regression or REGRESSION_MARKER not in line]
        header = [f"{comment} Licence header"] * (3 * has_regression)
        (directory / name).write_text("\n".join([*header, *lines, ""]))
    capture_output("javac", directory / "Shop.java")


@contextlib.contextmanager
def run_services(directory: pathlib.Path) -> Iterator[str]:
    """Run the services in a new cgroup, and yield its name."""
    group = CGROUP_ROOT / f"sysprofd-bench-{os.getpid()}"
    group.mkdir()
    commands = [["java", "-cp", str(directory), "Shop"],
                ["/usr/bin/python3", str(directory / "shop.py")],
                ["node", str(directory / "shop.js")]]
    processes = [subprocess.Popen(["sh", "-c", f'echo $$ >{group}/cgroup.procs; exec "$@"', "sh",
                                   *command]) for command in commands]
    try:
        time.sleep(WARM_UP_SECONDS)
        yield group.name
    finally:
        for process in processes:
            process.kill()
            process.wait()
        group.rmdir()


def record_services(directory: pathlib.Path, session: str, seconds: int) -> None:
    """Restart the services, and record them as `session`."""
    with run_services(directory) as cgroup:
        capture_output(BIN / "sysprofd", "--session-dir", directory / "store", "--session", session,
                       "--cgroup", cgroup, "--frequency", 999, "--duration", f"{seconds}s")


def compare_sessions(directory: pathlib.Path, sessions: tuple[str, str], tool: str,
                     *arguments: Any) -> str:
    tags = [tag for session in sessions for tag in ("{", f"session:{session}", "}")]
    return str(capture_output(BIN / tool, "--session-dir", directory / "store", "--my-code",
                              *arguments, *tags))


def read_rows(directory: pathlib.Path, sessions: tuple[str, str], *tags: str) -> list[Any]:
    text = compare_sessions(directory, sessions, "sysreport", "--format=json", "-l", *tags)
    return list(json.loads(text)["rows"])


def format_row(row: Any) -> str:
    change = "new" if row["change"] is None else f"{row['change']:+.1f}%"
    return f"{row['symbol']} in {row['image']} {change}{' (noise)' * row['noise']}"


def check_regression(directory: pathlib.Path, sessions: tuple[str, str]) -> bool:
    is_met = True
    for name, _, _, tag in SERVICES:
        row = read_rows(directory, sessions, tag)[0]
        listing = compare_sessions(directory, sessions, "sysannotate", "-s", "-d", directory,
                                   "--include-file", name, tag)
        marked_lines = [line for line in listing.splitlines()
                        if " ++" in line.partition(":")[0] and not line.startswith(" *")]
        is_marked = len(marked_lines) == 1 and REGRESSION_MARKER in marked_lines[0]
        is_found = row["symbol"].endswith("price") and not row["noise"] and is_marked
        print(f"{name}: the first row is {format_row(row)}; the line is "
              f"{'marked' if is_marked else 'not the only marked one'}"
              f"{'' if is_found else '  MISSED'}",
              flush=True)
        is_met &= is_found
    return is_met


def record_trials(directory: pathlib.Path, trial_count: int, seconds: int) -> None:
    directory.mkdir()
    deploy_services(directory, has_regression=False)
    for trial in range(trial_count + 1):
        record_services(directory, f"run-{trial}", seconds)
    deploy_services(directory, has_regression=True)
    record_services(directory, "regressed", seconds)


def analyze_trials(directory: pathlib.Path, trial_count: int) -> bool:
    quiet_count = 0
    for trial in range(1, trial_count + 1):
        rows = [row for row in read_rows(directory, (f"run-{trial - 1}", f"run-{trial}"))
                if not row["noise"]]
        print(f"trial {trial}: {', '.join(map(format_row, rows)) or 'no significant row'}",
              flush=True)
        quiet_count += not rows
    is_quiet = 20 * quiet_count >= 19 * trial_count
    print(f"{quiet_count} of {trial_count} trials had no significant row"
          f"{'' if is_quiet else '  MISSED'}")
    return check_regression(directory, (f"run-{trial_count}", "regressed")) and is_quiet


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20, help="comparisons of unchanged code")
    parser.add_argument("--seconds", type=int, default=60, help="the length of each recording")
    parser.add_argument("--directory", type=pathlib.Path,
                        help="a new directory in which to retain the store and the sources")
    parser.add_argument("--analyze-only", action="store_true",
                        help="analyze an existing --directory, recorded with the same --trials")
    options = parser.parse_args()
    if options.analyze_only and not (options.directory and (options.directory / "store").is_dir()):
        parser.error("--analyze-only requires the --directory of an earlier run")
    if not options.analyze_only and options.directory and options.directory.exists():
        parser.error(f"--directory {options.directory} exists; add --analyze-only to analyze it")
    with tempfile.TemporaryDirectory() as temp_dir:
        directory = (options.directory or pathlib.Path(temp_dir) / "trial").resolve()
        if not options.analyze_only:
            record_trials(directory, options.trials, options.seconds)
        return 0 if analyze_trials(directory, options.trials) else 1


if __name__ == "__main__":
    sys.exit(main())
