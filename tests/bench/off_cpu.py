"""Measure the cost of recording off-CPU time, beside libbpf-tools' offcputime.

These benchmarks also need the Debian packages libbpf-tools, nginx, redis-server and wrk.
"""

import contextlib
import json
import math
import os
import pathlib
import re
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from measure import BENCH_DIRECTORY, MEGABYTE, capture_output, run_daemon

sys.path.append(str(pathlib.Path(__file__).resolve().parents[1] / "e2e"))
from harness import run_in_background  # noqa: E402

SWITCH_ROUND_COUNT = 100_000
NGINX_CONFIGURATION = """
daemon off; master_process off; pid {directory}/nginx.pid; error_log stderr;
events {{}}
http {{ access_log off; server {{ listen 127.0.0.1:{port}; return 200 "ok"; }} }}
"""


def compile_program(temp_dir):
    capture_output("gcc", "-O2", "-D_GNU_SOURCE", "-o", temp_dir / "wait_times",
                   BENCH_DIRECTORY.parent / "programs" / "wait_times.c")
    return temp_dir / "wait_times"


@contextlib.contextmanager
def run_offcputime():
    with run_in_background("offcputime", stdout=subprocess.DEVNULL) as process:
        descriptors = f"/proc/{process.pid}/fd"
        while "bpf_link" not in subprocess.run(["ls", "-l", descriptors], capture_output=True,
                                               text=True).stdout.replace("-", "_"):
            assert process.poll() is None, "offcputime has exited"
            time.sleep(0.05)
        yield


@contextlib.contextmanager
def run_settled_daemon(store, *flags):
    """Record the whole machine, from the time when the daemon has attached to its processes."""
    with run_daemon(store, *flags) as daemon:
        time.sleep(0.5)
        yield daemon


def compare_profilers(temp_dir, round_count, measure):
    """Call `measure` under each profiler in turn, and return the results by profiler."""
    store = temp_dir / "store"
    profilers = {"none": contextlib.nullcontext,
                 "cpu": lambda: run_settled_daemon(store, "--no-off-cpu"),
                 "default": lambda: run_settled_daemon(store),
                 "offcputime": run_offcputime}
    with run_daemon(store):
        time.sleep(2)
    results = {name: [] for name in profilers}
    for _ in range(round_count):
        for name, start_profiler in profilers.items():
            with start_profiler():
                results[name].append(measure())
    return results


def compute_mean_change(results, name, baseline):
    """Return the mean difference between two profilers' results, and its standard error."""
    changes = [value - base for value, base in zip(results[name], results[baseline])]
    return statistics.mean(changes), statistics.stdev(changes) / math.sqrt(len(changes))


def measure_switches(temp_dir, seconds, print_result):
    """Two threads on one CPU wake each other, so each round has two wakeups and two switches."""
    program = compile_program(temp_dir)

    def measure_switch_us():
        return min(json.loads(capture_output("taskset", "-c", 0, program, "switch",
                                             SWITCH_ROUND_COUNT // 5))["cpu"]
                   for _ in range(5)) * 1e6 / (2 * SWITCH_ROUND_COUNT // 5)

    results = compare_profilers(temp_dir, max(seconds // 4, 2), measure_switch_us)
    ours, error = compute_mean_change(results, "default", "cpu")
    print_result("switches", "no profiler, us a switch", statistics.mean(results["none"]))
    print_result("switches", "added by off-CPU time, us a switch", ours, 10,
                 compute_mean_change(results, "offcputime", "none")[0])
    print_result("switches", "  standard error", error)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def compare_throughput(name, temp_dir, seconds, measure, print_result):
    results = compare_profilers(temp_dir, max(seconds // 2, 2), measure)
    percent = -100 / statistics.mean(results["none"])
    ours, error = compute_mean_change(results, "default", "cpu")
    print_result(name, "throughput lost to off-CPU time, %", ours * percent, 1)
    print_result(name, "  standard error", abs(error * percent))
    for profiler in "default", "offcputime":
        print_result(name, f"  lost beside no profiler: {profiler}",
                     compute_mean_change(results, profiler, "none")[0] * percent)
    # This is less noisy than a difference of throughputs, but omits the tracepoints' own cost.
    with run_settled_daemon(temp_dir / "store") as daemon, ThreadPoolExecutor() as executor:
        deltas = executor.submit(daemon.measure_deltas, 2, 4)
        while not deltas.done():
            measure()
    print_result(name, "  hooks, % of the two CPUs",
                 50 * deltas.result()["scheduler_hook_seconds"] / deltas.result()["seconds"])


def measure_servers(temp_dir, seconds, print_result):
    """Each server has one CPU, and its load generator has another."""
    server_cpu, client_cpu = (["taskset", "-c", cpu] for cpu in sorted(os.sched_getaffinity(0))[:2])
    port = find_free_port()

    def measure_nginx():
        output = capture_output(*client_cpu, "wrk", "-t1", "-c50", "-d1",
                                f"http://127.0.0.1:{port}")
        return float(re.search(r"Requests/sec:\s*(\S+)", output)[1])

    def measure_redis():
        output = capture_output(*client_cpu, "redis-benchmark", "-h", "127.0.0.1", "-p", port, "-t",
                                "get", "-n", 50000, "--csv")
        return float(output.splitlines()[-1].split(",")[1].strip('"'))

    configuration = temp_dir / "nginx.conf"
    configuration.write_text(NGINX_CONFIGURATION.format(directory=temp_dir, port=port))
    with run_in_background(*server_cpu, "nginx", "-e", "stderr", "-c", configuration):
        compare_throughput("nginx", temp_dir, seconds, measure_nginx, print_result)
    with run_in_background(*server_cpu, "redis-server", "--bind", "127.0.0.1", "--port", port,
                           "--save", "", cwd=temp_dir, stdout=subprocess.DEVNULL):
        compare_throughput("redis", temp_dir, seconds, measure_redis, print_result)


def measure_many_threads(temp_dir, seconds, print_result):
    """10,000 threads each wake ten times a second."""
    with run_in_background(compile_program(temp_dir), "threads", 10_000, 100_000,
                           stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with run_daemon(temp_dir / "store") as daemon:
            deltas = daemon.measure_deltas(seconds, seconds)
            status = daemon.get_status()
    percent = 100 / deltas["seconds"] / status["cpus"]
    print_result("threads", "daemon and hooks, % of the machine",
                 (deltas["cpu_seconds"] + deltas["scheduler_hook_seconds"]) * percent, 1)
    print_result("threads", "  hooks alone", deltas["scheduler_hook_seconds"] * percent)
    print_result("threads", "  off-CPU samples a second", deltas["off_cpu_samples"] / seconds)
    print_result("threads", "memory, MB", status["memory_bytes"] / MEGABYTE, 64)
