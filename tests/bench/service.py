"""Measure the overhead of running the daemon continuously at its default rate."""

import statistics
import subprocess
import time

from measure import BENCH_DIRECTORY, MEGABYTE, record_cgroup, run_daemon, run_workloads


def measure_all_runtimes(names, temp_dir, seconds, print_result):
    with run_workloads(*names, "workers", warm_up=15) as group:
        first = record_cgroup(temp_dir / "store", group, 5)
        ours = record_cgroup(temp_dir / "store", group, seconds)
    print_result("mixed", "five runtimes, 50 workers: memory, MB", ours.memory / MEGABYTE, 64)
    print_result("mixed", "  while their symbols are saved", first.memory / MEGABYTE)


def measure_jvm_slowdown(temp_dir, seconds, print_result):
    """Compare the throughput of a warm JVM in alternating periods without and with recording."""
    command = ["/usr/bin/java", "-cp", "/usr/share/java/h2.jar",
               BENCH_DIRECTORY.parent / "programs" / "java" / "Bank.java", "count"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as jvm:
        def read_iteration_count():
            jvm.stdin.write(b"\n")
            return int(jvm.stdout.readline())

        def measure_throughput():
            start, before = time.perf_counter(), read_iteration_count()
            time.sleep(1)
            return (read_iteration_count() - before) / (time.perf_counter() - start)

        try:
            jvm.stdout.readline()
            time.sleep(10)
            slowdowns = []
            for _ in range(seconds):
                baseline = measure_throughput()
                with run_daemon(temp_dir / "store", "--pid", jvm.pid):
                    slowdowns.append(100 * (1 - measure_throughput() / baseline))
        finally:
            jvm.kill()
    error = statistics.stdev(slowdowns) / len(slowdowns) ** 0.5
    print_result("java", "slower at 99 Hz, % (target: 2 errors)", statistics.mean(slowdowns),
                 round(2 * error, 2))


def measure_idle_growth(store, seconds, *flags):
    """Record the idle machine. Return the MB a day, and the status deltas of three intervals."""
    def get_store_size():
        return sum(file.stat().st_size for file in [store / "catalog.db",
                                                    *store.glob("samples/*/*")])

    with run_daemon(store, *flags) as daemon:
        time.sleep(10)
        before = get_store_size()
        # The median excludes one-time costs, such as reading kallsyms.
        intervals = [daemon.measure_deltas(0, seconds) for _ in range(3)]
        return (get_store_size() - before) / (3 * seconds) * 86400 / MEGABYTE, intervals


def measure_idle(temp_dir, seconds, print_result):
    """Record the whole idle machine. The store is deleted with the temporary directory."""
    daily_megabytes, intervals = measure_idle_growth(temp_dir / "store", seconds)
    print_result("idle", "samples a second",
                 sum(interval["samples"] for interval in intervals) / (3 * seconds))
    cpu_seconds = statistics.median(interval["cpu_seconds"] for interval in intervals)
    print_result("idle", "CPU, % of one", 100 * cpu_seconds / seconds, 0.05)
    print_result("idle", "growth, MB a day", daily_megabytes, 10)
