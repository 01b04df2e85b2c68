"""Measure the cost of one sample, in the interrupt handler and in a daemon serving 256 CPUs."""

import contextlib
import ctypes
import os
import statistics
import struct

from measure import BIN, MEGABYTE, capture_output, run_daemon, run_workloads

FREQUENCY = 5000
MANY_CPUS_RATE = 256 * 99
PERF_EVENT_OPEN = 298
# Prints the median interruption, in microseconds, of a clock-reading loop six frames deep.
MEDIAN_GAP = """
import statistics, time
def watch(depth):
    if depth:
        return sum(map(watch, [depth - 1]))
    gaps, last = [], time.perf_counter_ns()
    while len(gaps) < 2000:
        now = time.perf_counter_ns()
        if now - last > 1500:
            gaps.append(now - last)
        last = now
    return statistics.median(gaps) / 1000
print(watch(4))"""


@contextlib.contextmanager
def enable_bare_interrupts(cpu):
    """Open a cpu-clock event without a ring buffer. It interrupts `cpu` but records nothing."""
    attr = struct.pack("=IIQQ", 1, 128, 0, 10**9 // FREQUENCY).ljust(128, b"\0")
    event = ctypes.CDLL(None).syscall(PERF_EVENT_OPEN, attr, -1, cpu, -1, 0)
    assert event >= 0
    yield
    os.close(event)


def measure_interrupt(temp_dir, seconds, print_result):
    """Estimate the overhead per sample for "steady", which is too small to measure directly.

    A third of that workload is Python, for which a BPF program also runs.
    """
    cpu = max(os.sched_getaffinity(0))
    store = temp_dir / "store"
    command = ["taskset", "-c", cpu, "/usr/bin/python3", "-c", MEDIAN_GAP]
    recorded = [BIN / "sysprofd", "-d", store, "--event", "cpu-clock", "--frequency", FREQUENCY]

    def measure_bare_gap():
        with enable_bare_interrupts(cpu):
            return capture_output(*command)

    runs = [[measure_bare_gap(),
             capture_output(*recorded, "--disable-runtime", "cpython", "--", *command),
             capture_output(*recorded, "--", *command)] for _ in range(5)]
    bare, native, python = (statistics.median(map(float, gaps)) for gaps in zip(*runs))

    with run_workloads("steady") as name, run_daemon(
            store, "--cgroup", name, "--event", "cpu-clock", "--frequency", 999) as daemon:
        deltas = daemon.measure_deltas(5, seconds)
    recorder = 1e6 * deltas["cpu_seconds"] / deltas["samples"]
    print_result("steady", "a bare interrupt, us", bare)
    print_result("steady", "with the copy of the stack, us", native)
    print_result("steady", "with CPython's probe too, us", python)
    print_result("steady", "the daemon once warm, us a sample", recorder)
    print_result("steady", "in all, times a bare interrupt",
                 ((2 * native + python) / 3 + recorder) / bare, 1.4)


def measure_many_cpus(temp_dir, seconds, print_result):
    """Measure a daemon that simulates 256 CPUs. See tests/unit/many_cpus.c."""
    with run_workloads("wide", warm_up=15) as name, run_daemon(
            temp_dir / "store", "--cgroup", name, "--event", "cpu-clock", "--frequency",
            MANY_CPUS_RATE // os.cpu_count(), program=[BIN / "test-many-cpus"]) as daemon:
        deltas = daemon.measure_deltas(5, seconds)
        status = daemon.get_status()
    print_result("256 CPUs", "samples a second", deltas["samples"] / deltas["seconds"])
    print_result("256 CPUs", f"CPU for {MANY_CPUS_RATE} a second, % of one",
                 100 * deltas["cpu_seconds"] / deltas["samples"] * MANY_CPUS_RATE, 25)
    print_result("256 CPUs", "samples shed or dropped", status["shed"] + status["dropped"], 0)
    print_result("256 CPUs", "whole stacks, %", 100 - 100 * deltas["truncated"] / deltas["samples"])
    print_result("256 CPUs", "memory, MB", status["memory_bytes"] / MEGABYTE)
