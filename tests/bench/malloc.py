#!/usr/bin/python3
"""Measure what `--event malloc` adds to each call of an allocator, beside heaptrack."""

import pathlib
import statistics
import sys
import tempfile

sys.dont_write_bytecode = True
from measure import BENCH_DIRECTORY, BIN, capture_output  # noqa: E402

LIBRARIES = {"glibc": "", "jemalloc": "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2"}
SIZES = [64, 16384]
ROUND_COUNT = 5
CALLS_PER_SECOND = 10_000  # of the benchmark's duration, in each measurement


def measure_call_ns(*command):
    """Return the median CPU time of a call, which tests/programs/malloc/timing.c prints."""
    return statistics.median(
        float(line.removeprefix("ns per call: "))
        for _ in range(ROUND_COUNT) for line in capture_output(*command).splitlines()
        if line.startswith("ns per call: "))


def measure_malloc(temp_dir, seconds, print_result):
    source = BENCH_DIRECTORY.parent / "programs" / "malloc" / "timing.c"
    sysprofd = [BIN / "sysprofd", "-d", temp_dir / "store", "--event", "malloc", "--"]
    heaptrack = ["heaptrack", "-o", temp_dir / "trace"]
    for allocator, library in LIBRARIES.items():
        program = temp_dir / allocator
        capture_output("gcc", "-O2", "-o", program, source, *filter(None, [library]))
        for size in SIZES:
            workload = [program, size, seconds * CALLS_PER_SECOND]
            baseline = measure_call_ns(*workload)
            print_result("malloc", f"{allocator}, {size} B: added ns a call",
                         measure_call_ns(*sysprofd, *workload) - baseline,
                         theirs=measure_call_ns(*heaptrack, *workload) - baseline)


def main():
    def print_result(_, label, ours, theirs):
        print(f"{label:40} sysprofd {ours:7.0f}   heaptrack {theirs:7.0f}", flush=True)

    with tempfile.TemporaryDirectory(prefix="sysprofd-bench-") as directory:
        measure_malloc(pathlib.Path(directory), int(sys.argv[1]) if sys.argv[1:] else 20,
                       print_result)


if __name__ == "__main__":
    main()
