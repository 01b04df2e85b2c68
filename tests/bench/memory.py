"""Measure the cost of recording memory: the difference between the default and --no-memory."""

import contextlib
import json
import os
import pathlib
import resource
import statistics
import subprocess
import time
from collections.abc import Callable

from measure import BENCH_DIRECTORY, MEGABYTE, capture_output, run_daemon, run_workloads
from off_cpu import compute_mean_change, run_settled_daemon
from service import measure_idle_growth

FLAGS = {"default": [], "no-memory": ["--no-memory"]}
CHURN_MEGABYTES = 1024
PAGE_SIZE = 4096
IDLE_PROCESS_COUNT = 2000
STORM_SOURCES = sorted((BENCH_DIRECTORY.parents[1] / "libutil").glob("*.c"))[:8]


def compare_settings(store: pathlib.Path, round_count: int,
                     measure: Callable[[], float]) -> tuple[float, float, float]:
    """Return the mean of `measure` with --no-memory, its increase by default, and that's error."""
    results: dict[str, list[float]] = {name: [] for name in FLAGS}
    for index in range(round_count):
        for name in sorted(FLAGS, reverse=bool(index % 2)):
            with run_settled_daemon(store, *FLAGS[name]):
                results[name].append(measure())
    return statistics.mean(results["no-memory"]), *compute_mean_change(results, *FLAGS)


def measure_daemon_cost(store: pathlib.Path, seconds: int) -> tuple[float, float]:
    """Return the CPUs that memory adds to the daemon, and its samples a second, once warm."""
    deltas = {}
    for name, flags in FLAGS.items():
        with run_daemon(store, *flags) as daemon:
            deltas[name] = daemon.measure_deltas(seconds, seconds)
    default, baseline = (delta["cpu_seconds"] / delta["seconds"] for delta in deltas.values())
    return default - baseline, deltas["default"]["memory_samples"] / seconds


def print_costs(name: str, hook_cpus: float, error_cpus: float, daemon_cost: tuple[float, float],
                print_result: Callable[..., None]) -> None:
    daemon_cpus, sample_rate = daemon_cost
    print_result(name, "memory, % of the machine",
                 100 * (hook_cpus + daemon_cpus) / len(os.sched_getaffinity(0)), 0.5)
    print_result(name, "  hooks, % of one CPU", 100 * hook_cpus)
    print_result(name, "    standard error", 100 * error_cpus)
    print_result(name, "  daemon, % of one CPU", 100 * daemon_cpus)
    print_result(name, "  samples a second", sample_rate)


def measure_faults(temp_dir: pathlib.Path, seconds: int,
                   print_result: Callable[..., None]) -> None:
    """One thread faults in and unmaps 1 GB a second, in base pages."""
    program, store = temp_dir / "page_sources", temp_dir / "store"
    capture_output("gcc", "-O2", "-D_GNU_SOURCE", "-o", program,
                   BENCH_DIRECTORY.parent / "programs" / "page_sources.c")

    def measure_fault_ns() -> float:
        # The first 2 s of the processes of one executable share a period, as one process would.
        runs = [json.loads(capture_output("taskset", "-c", 0, program, "churn", 1e6, 0.1))
                for _ in range(30)]
        return statistics.median(1e9 * run["cpu"] * PAGE_SIZE / run["bytes"] for run in runs[10:])

    fault_ns, hook_ns, error_ns = compare_settings(store, max(seconds // 2, 2), measure_fault_ns)
    with subprocess.Popen([program, "churn", str(CHURN_MEGABYTES), "inf"]) as process:
        try:
            daemon_cost = measure_daemon_cost(store, seconds)
        finally:
            process.kill()
    cpus_per_ns = CHURN_MEGABYTES * MEGABYTE / PAGE_SIZE / 1e9
    print_costs("1 GB/s", hook_ns * cpus_per_ns, error_ns * cpus_per_ns, daemon_cost, print_result)
    print_result("1 GB/s", "  ns a fault, with --no-memory", fault_ns)
    print_result("1 GB/s", "  ns a fault, added", hook_ns)


def measure_storm(temp_dir: pathlib.Path, seconds: int, print_result: Callable[..., None]) -> None:
    """The hooks' cost is measured on a fixed part of the workload `storm`, which fills two CPUs."""
    def read_child_cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def measure_compilation(source: pathlib.Path) -> float:
        start = read_child_cpu_seconds()
        capture_output("gcc", "-O1", "-D_GNU_SOURCE", "-I", source.parents[1], "-c", "-o",
                       os.devnull, source)
        return read_child_cpu_seconds() - start

    store = temp_dir / "store"
    cpu_seconds, added_seconds, error_seconds = compare_settings(
        store, max(seconds // 2, 2),
        lambda: sum(min(measure_compilation(source) for _ in range(5)) for source in STORM_SOURCES))
    with run_workloads("storm"):
        daemon_cost = measure_daemon_cost(store, seconds)
    print_costs("storm", 2 * added_seconds / cpu_seconds, 2 * error_seconds / cpu_seconds,
                daemon_cost, print_result)


def measure_idle_processes(temp_dir: pathlib.Path, seconds: int,
                           print_result: Callable[..., None]) -> None:
    """The usage of each process is read from time to time, although none of them runs."""
    with contextlib.ExitStack() as stack:
        for _ in range(IDLE_PROCESS_COUNT):
            process = stack.enter_context(subprocess.Popen(["sleep", "inf"]))
            stack.callback(process.kill)
        daemon_cpus, _ = measure_daemon_cost(temp_dir / "store", seconds)
    print_result("idle", f"memory of {IDLE_PROCESS_COUNT} processes, % of one CPU",
                 100 * daemon_cpus, 0.5)


def measure_memory(temp_dir: pathlib.Path, seconds: int, print_result: Callable[..., None]) -> None:
    """Record the whole machine. The stores are deleted with `temp_dir`."""
    with run_daemon(temp_dir / "store"):
        time.sleep(2)
    measure_faults(temp_dir, seconds, print_result)
    measure_storm(temp_dir, seconds, print_result)
    measure_idle_processes(temp_dir, seconds, print_result)
    default, baseline = (measure_idle_growth(temp_dir / name, seconds, *flags)[0]
                         for name, flags in FLAGS.items())
    print_result("idle", "memory, MB a day", default - baseline, 5)
