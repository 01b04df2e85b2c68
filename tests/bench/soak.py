"""Soak test of the daemon's defaults, with short-lived processes, a JVM and Python.

One daemon records the whole machine. A second records only these workloads, so that other programs
do not fill its caches.
"""

import json
import os
import pathlib
import statistics
import subprocess
import time

from measure import BIN, MEGABYTE, CGROUP_ROOT, capture_output, run_daemon, run_workloads

PROCESSES_PER_SECOND = 56
BUSY_SECONDS = 0.25
SHORT_COMMANDS = ["/bin/true", "/bin/ls /usr/bin", "/bin/sh -c :", "/usr/bin/sort /etc/services",
                  "/usr/bin/perl -e 1", "/bin/date", "/usr/bin/md5sum /bin/sh"]


def get_busy_seconds():
    user, nice, system, _, _, irq, softirq = map(int, open("/proc/stat").readline().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def generate_load(freezer):
    """Generate one second of load. Services run for part of it, so the machine is partly idle."""
    start = time.monotonic()
    freezer.write_text("0")
    time.sleep(BUSY_SECONDS)
    freezer.write_text("1")
    for i in range(PROCESSES_PER_SECOND):
        subprocess.run(SHORT_COMMANDS[i % len(SHORT_COMMANDS)].split(), stdout=subprocess.DEVNULL)
    time.sleep(max(0, start + 1 - time.monotonic()))


def get_resource_usage(status):
    descriptors = sum(len(list(pathlib.Path(f"/proc/{status[key]}/fd").iterdir()))
                      for key in ("pid", "recorder_pid"))
    return status["memory_bytes"] / MEGABYTE, descriptors


def run_soak_test(temp_dir, seconds, print_result):
    store = temp_dir / "store"
    usages = []
    with (run_daemon(temp_dir / "own", "--pid", os.getpid()) as scoped_daemon,
          run_workloads("java", "python", warm_up=10) as name, run_daemon(store) as daemon):
        before = get_busy_seconds()
        for _ in range(seconds):
            generate_load(CGROUP_ROOT / name / "cgroup.freeze")
            usages.append([*get_resource_usage(scoped_daemon.get_status()),
                           *get_resource_usage(daemon.get_status())])
        busy = get_busy_seconds() - before
        status = daemon.get_status()
    report = json.loads(capture_output(BIN / "sysreport", "--session-dir", store, "--format=json"))
    sampled = sum(row["samples"] for row in report["rows"]) / status["events"][0]["frequency"]

    print_result("soak", "short processes", seconds * PROCESSES_PER_SECOND)
    labels = "memory, MB", "descriptors", "whole machine: MB", "whole machine: descriptors"
    for label, values in zip(labels, zip(*usages)):
        for third, name in enumerate(["first", "second", "last"]):
            print_result("soak", f"{label}, {name} third",
                         statistics.mean(values[third * seconds // 3:(third + 1) * seconds // 3]))
    print_result("soak", "total apart from /proc/stat's, %", 100 * abs(sampled / busy - 1), 3)
    print_result("soak", "samples lost or dropped", status["lost"] + status["dropped"], 0)
    print_result("soak", "samples shed", status["shed"])
    print_result("soak", "recorders that failed", status["recorder_failures"], 0)
    print_result("soak", "CPU, % of one", 100 * status["cpu_seconds"] / status["seconds"])
