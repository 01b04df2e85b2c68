#!/usr/bin/python3
"""Measure CPU time and peak memory of the daemon and every report at two sizes, 10x apart."""

import argparse
import dataclasses
import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time

sys.dont_write_bytecode = True
from measure import BENCH_DIRECTORY, BIN, get_anonymous_memory, capture_output  # noqa: E402

SOURCE = BENCH_DIRECTORY.parents[1]
FREQUENCY = 4999
# A cost may grow in proportion to the input or output, times this factor for caches and noise.
TOLERANCE = 1.5
CHROMIUM = ("chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run "
            "--disable-sync --disable-background-networking --disable-component-update "
            "--disable-dev-shm-usage --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=home")
# Maps each workload to a shell command and the values of $N to run it with.
WORKLOADS = {
    "tiny": ("exec ./scaling threads $N", [5]),
    "chromium": (f"{CHROMIUM} --dump-dom file://{BENCH_DIRECTORY}/workloads/layout.html?$N",
                 [25, 250]),
    "node": ("node -e \"for (let i = 0; i < $N; i++) JSON.stringify(process.config)\"",
             [50_000]),
    "build": (f"cd {SOURCE}; ls lib*/*.c | head -$N | "
              "xargs -n1 -P4 gcc -O1 -D_GNU_SOURCE -I. -w -c -o /dev/null", [6, 60]),
    "threads": ("exec ./scaling threads $N", [200, 2000]),
    "processes": ("exec ./scaling processes $N", [50, 500]),
    "perf-map": ("exec ./scaling map $N", [100_000, 1_000_000]),
    "jitdump": ("exec ./scaling dump $N", [100_000, 1_000_000]),
}
# The first report that needs tail calls or source lines computes and caches them.
COMMANDS = [f"sysreport {options}" for options in [
    "", "-l", "-c", "-l -g", "-d", "-l --inclusive", "--tree", "--tree -r", "--by tid,symbol",
    "-l --separate=tgid,tid", "--format=csv -c --separate=tid", "--timeline", "--sessions",
    "-c { } { }", "--format=folded", "--format=csv -c", "--format=json -c", "-X -c", "-X -d",
    "--format=json --tree -t 0", "--format=pprof", "--format=gmon lib-image:libc.*",
    "--format=html",
]] + ["sysannotate -a", "sysannotate -a -s", "sysarchive -o archive"]


@dataclasses.dataclass
class Cost:
    milliseconds: float
    megabytes: float
    written: int = 0
    error: str = ""


def record_workload(store, script, size):
    """Return the cost of the daemon, including its symbol workers, and the sample count."""
    workload = subprocess.Popen(["sh", "-c", f"read go; N={size}; {script}"], cwd=store.parent,
                                stdin=subprocess.PIPE, stdout=subprocess.DEVNULL,
                                stderr=subprocess.DEVNULL)
    command = [BIN / "sysprofd", "--session-dir", store]
    daemon = subprocess.Popen([*command, "--foreground", f"--pid={workload.pid}",
                               f"--frequency={FREQUENCY}"], stderr=subprocess.DEVNULL)
    while daemon.poll() is None and subprocess.run([*command, "--dump"],
                                                   capture_output=True).returncode:
        time.sleep(0.05)
    workload.stdin.close()
    memory = 0
    while not (wait_result := os.wait4(daemon.pid, os.WNOHANG))[0]:
        workload.poll()
        memory = max(memory, get_anonymous_memory(daemon.pid))
        time.sleep(0.02)
    daemon.returncode = wait_result[1]
    assert workload.wait() == daemon.returncode == 0, script
    pathlib.Path(f"/tmp/perf-{workload.pid}.map").unlink(missing_ok=True)
    report = json.loads(capture_output(BIN / "sysreport", "--session-dir", store, "--format=json"))
    return Cost(1e3 * sum(wait_result[2][:2]), memory / 2**20), report["profile"]["samples"]


def run_report(store, command):
    """Return the cost of `command`. Memory is the largest peak RSS, including mapped files."""
    program, *options = command.split()
    peak = store.parent / "peak"
    shutil.rmtree(store.parent / "archive", ignore_errors=True)
    with tempfile.TemporaryFile() as errors, subprocess.Popen(
            ["/usr/bin/time", "-qf%M", "-o", peak, BIN / program, "--session-dir", store, *options],
            cwd=store.parent, stdout=subprocess.PIPE, stderr=errors) as process:
        written = sum(map(len, iter(lambda: process.stdout.read1(1 << 20), b"")))
        _, process.returncode, usage = os.wait4(process.pid, 0)
        errors.seek(0)
        error = errors.read().decode().splitlines()[-1] if process.returncode else ""
    return Cost(1e3 * sum(usage[:2]), int(peak.read_text()) / 1024, written, error)


def measure_workload(store, script, size):
    daemon, samples = record_workload(store, script, size)
    costs = {"sysprofd": daemon}
    for command in "sysreport -l", "sysreport -c":
        costs[f"{command}, the first time"] = run_report(store, command)
    for command in COMMANDS:
        attempts = [run_report(store, command)]
        while len(attempts) < 3 and sum(attempt.milliseconds for attempt in attempts) < 400:
            attempts.append(run_report(store, command))
        costs[command] = min(attempts, key=lambda attempt: attempt.milliseconds)
    return samples, costs


def print_row(title, cells):
    print(f"{title.replace('sysreport -', '-'):32}", *(f"{'/'.join(cell):>12}" for cell in cells))


def print_table(unit, results):
    print_row(unit, ([name] for name in results))
    for command in next(iter(results.values()))[0][1]:
        print_row(command, (["-" if costs[command].error else
                             f"{getattr(costs[command], unit):.0f}" for _, costs in sizes]
                            for sizes in results.values()))
    print()


def print_regressions(name, sizes):
    (_, small), (_, large) = sizes[0], sizes[-1]
    for command, cost in large.items():
        if cost.error:
            print(f"{name}: {command}: {cost.error}")
        elif not small[command].error:
            allowed = TOLERANCE * max(10, cost.written / max(small[command].written, 1))
            for unit in "milliseconds", "megabytes":
                growth = getattr(cost, unit) / getattr(small[command], unit)
                if growth > allowed:
                    print(f"{name}: {command}: {growth:.0f}x the {unit}  <= {allowed:.0f}x  MISSED")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=" ".join(WORKLOADS))
    parser.add_argument("--keep", type=pathlib.Path, help="leave the stores in this new directory")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="sysprofd-bench-") as directory:
        temp_dir = (options.keep or pathlib.Path(directory)).resolve()
        temp_dir.mkdir(exist_ok=not options.keep)
        os.environ["XDG_CACHE_HOME"] = str(temp_dir / "cache")
        capture_output("gcc", "-O2", "-g", f"-I{SOURCE}", "-o", temp_dir / "scaling",
                       BENCH_DIRECTORY / "workloads" / "scaling.c")
        results = {name: [measure_workload(temp_dir / f"{name}-{size}", WORKLOADS[name][0], size)
                          for size in WORKLOADS[name][1]] for name in options.workloads}
    print_row(f"samples, at {FREQUENCY} Hz", ([str(samples) for samples, _ in sizes]
                                              for sizes in results.values()))
    for unit in "milliseconds", "megabytes":
        print_table(unit, results)
    for name, sizes in results.items():
        print_regressions(name, sizes)


if __name__ == "__main__":
    main()
