#!/usr/bin/python3
"""Benchmark syspush with real and replayed recordings, and reports on 100 and 1,000 hosts."""

import argparse
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time

sys.dont_write_bytecode = True
sys.path.append(str(pathlib.Path(__file__).resolve().parents[1] / "e2e"))
from clickhouse import Cluster  # noqa: E402
from harness import get_cpu_seconds  # noqa: E402
from measure import BIN, capture_output, record_cgroup, run_workloads  # noqa: E402

HOUR = 1792886400
SLOWDOWN = 10  # from the recording's 999 Hz to about the default rate


def print_result(label, value, target=""):
    print(f"{'fleet':7} {label:38} {value:9.4g} {'':19}  {target}", flush=True)


def measure_cost(*command):
    """Run `command`. Return wall seconds, CPU seconds including children, peak MB and stderr."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        # Use time(1), because a direct child's peak would include memory inherited from Python.
        process = subprocess.Popen(["/usr/bin/time", "-f%M", "-o", peak.name, *map(str, command)],
                                   stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        with process.stderr:
            stderr = process.stderr.read()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            raise RuntimeError(stderr)
        return (time.perf_counter() - start, usage.ru_utime + usage.ru_stime,
                int(peak.read()) / 1024, stderr)


def print_percent(label, percent):
    print_result(label, percent, "<= 10" + "  MISSED" * (percent > 10))


def push_recordings(name, temp_dir, url, seconds):
    """Push two recordings. The first has only new builds and stacks; the second repeats some."""
    store = temp_dir / name
    with run_workloads(name) as group:
        record_cgroup(store, group, 3)
        for iteration in "first", "next":
            recording = record_cgroup(store, group, seconds)
            _, cpu, _, stderr = measure_cost(BIN / "syspush", "-V", "--session-dir", store, url)
            *_, stacks, _, _, sent, _ = stderr.split()
            print_percent(f"{name}, {iteration} push: % of recording's CPU",
                          100 * cpu / recording.cpu)
            print_result("  CPU, ms", 1e3 * cpu)
            print_result("  new stacks for 100 samples", 100 * int(stacks) / recording.samples)
            print_result("  bytes a sample", int(sent) / recording.samples)
    return recording


def push_replayed_hosts(recording, temp_dir, url, host_count):
    cpu, sent = [], []
    for number in range(host_count):
        store = temp_dir / "replayed"
        capture_output(BIN / "test-replay-store", recording.path, store, f"host{number}", HOUR,
                       3600, 600,
                       SLOWDOWN)
        shutil.copytree(recording.path / "symbols", store / "symbols", dirs_exist_ok=True)
        samples = int(capture_output("sqlite3", store / "catalog.db",
                                     "SELECT sum(samples) FROM segments"))
        _, seconds, memory, stderr = measure_cost(BIN / "syspush", "-V", "--session-dir", store,
                                                  url)
        cpu.append(seconds)
        sent.append(int(stderr.split()[-2]))
        shutil.rmtree(store)
    percent = 100 * sum(cpu) / host_count / (samples * recording.cpu / recording.samples)
    print_result("samples in a host's hour", samples)
    print_result("push: CPU, ms for that", 1e3 * sum(cpu) / host_count)
    print_percent("push: CPU, % of the recording's", percent)
    print_result("push: memory, MB", memory)
    print_result("push: kB sent by the first host", sent[0] / 1e3)
    print_result("push: kB sent by the last", sent[-1] / 1e3)


def clone_hosts(cluster, first, last):
    """Add hosts `first` to `last` - 1 by copying the rows of host0, which replay would repeat."""
    columns = [line.split("\t")[0] for line in
               cluster.servers[0].run_query("DESCRIBE minutes", "sysprofd").splitlines()]
    for number in range(first, last):
        overrides = {"source": f"toUInt64({number})", "host": f"'host{number}'"}
        cluster.servers[number % 2].run_query(
            f"INSERT INTO minutes_local SELECT {', '.join(overrides.get(c, c) for c in columns)} "
            "FROM pattern", "sysprofd")


def measure_queries(cluster, host_count):
    sql = "SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND database = 'sysprofd'"
    stored = sum(int(server.run_query(sql)) for server in cluster.servers)
    print_result(f"{host_count} hosts: kB stored for each", stored / host_count / 1e3)
    for view in "-l", "--format=folded":
        before = sum(get_cpu_seconds(server.process.pid) for server in cluster.servers)
        wall, _, memory, _ = measure_cost(BIN / "sysreport", "--fleet", cluster.servers[0].url,
                                          view)
        after = sum(get_cpu_seconds(server.process.pid) for server in cluster.servers)
        print_result(f"{host_count} hosts: {view}, s", wall)
        print_result("  the servers' CPU, s", after - before)
        print_result("  the client's memory, MB", memory)


def run_benchmark(seconds=20, pushed=5, sizes=(100, 1000)):
    with tempfile.TemporaryDirectory(prefix="sysprofd-bench-") as directory:
        temp_dir = pathlib.Path(directory)
        with Cluster(temp_dir) as cluster:
            urls = [server.url for server in cluster.servers]
            real_urls = [f"{url}/?database=real" for url in urls]
            for shard_urls in urls, real_urls:
                capture_output(BIN / "syspush", "--init", "--cluster=shards", "--keep=forever",
                               *shard_urls)
            push_recordings("deep", temp_dir, real_urls[0], seconds)
            recording = push_recordings("steady", temp_dir, real_urls[0], seconds)
            push_replayed_hosts(recording, temp_dir, urls[0], pushed)
            for server in cluster.servers:
                server.run_query("CREATE TABLE pattern ENGINE = Memory AS "
                                 "SELECT * FROM minutes WHERE host = 'host0'", "sysprofd")
            for size in sizes:
                clone_hosts(cluster, pushed, size)
                pushed = max(pushed, size)
                measure_queries(cluster, pushed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=20, help="duration of each recording")
    parser.add_argument("--pushed", type=int, default=5,
                        help="hosts that run syspush; the servers copy the others' rows")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000],
                        help="fleet sizes to report on, in hosts")
    run_benchmark(**vars(parser.parse_args()))
