"""Helpers that record a workload and time commands."""

import contextlib
import dataclasses
import json
import os
import pathlib
import re
import shutil
import signal
import subprocess
import threading
import time

BENCH_DIRECTORY = pathlib.Path(__file__).resolve().parent
BIN = pathlib.Path(os.environ.get("SYSPROFD_BIN", BENCH_DIRECTORY.parents[1] / "build" / "bin"))
REPORT_TIMEOUT = 20
MEGABYTE = 1 << 20
CGROUP_ROOT = next(pathlib.Path(line.split()[1]) for line in open("/proc/mounts")
                   if "cgroup2" in line)


def capture_output(*command):
    return subprocess.run([str(argument) for argument in command], capture_output=True, text=True,
                          errors="replace", check=True).stdout


@contextlib.contextmanager
def run_workloads(*names, warm_up=1):
    """Run the workloads `names` in a new cgroup, so only they are recorded. Yield its name."""
    group = CGROUP_ROOT / f"sysprofd-bench-{os.getpid()}"
    group.mkdir()
    processes = [subprocess.Popen(
        ["sh", "-c", f'echo $$ >{group}/cgroup.procs; exec "$0"',
         BENCH_DIRECTORY / "workloads" / name],
        stdout=subprocess.DEVNULL, start_new_session=True) for name in names]
    try:
        time.sleep(warm_up)
        yield group.name
    finally:
        (group / "cgroup.kill").write_text("1")
        for process in processes:
            process.wait()
        while "populated 1" in (group / "cgroup.events").read_text():
            time.sleep(0.05)
        group.rmdir()


@dataclasses.dataclass
class Daemon:
    path: pathlib.Path

    def get_status(self):
        return json.loads(capture_output(BIN / "sysprofd", "-d", self.path, "--status",
                                         "--format=json"))

    def measure_deltas(self, warm_up, seconds):
        """Return the increase of each numeric status field over `seconds`, after `warm_up`."""
        time.sleep(warm_up)
        before = self.get_status()
        time.sleep(seconds)
        return {key: value - before[key] for key, value in self.get_status().items()
                if isinstance(value, (int, float))}


@contextlib.contextmanager
def run_daemon(path, *flags, program=(BIN / "sysprofd",)):
    capture_output(*program, "-d", path, "--start", *flags)
    try:
        yield Daemon(path)
    finally:
        capture_output(BIN / "sysprofd", "-d", path, "--stop")


@dataclasses.dataclass
class Recording:
    path: pathlib.Path
    cpu: float = 0  # CPU seconds of all recorder processes, from start to exit
    memory: int = 0  # peak anonymous memory of all recorder processes, in bytes
    size: int = 0
    samples: int = 0
    lost: int = 0
    truncated: int = 0

    @property
    def us_per_sample(self):
        return 1e6 * self.cpu / self.samples

    @property
    def bytes_per_sample(self):
        return self.size / self.samples


def get_anonymous_memory(pid):
    try:
        match = re.search(r"Pss_Anon:\s+(\d+)", open(f"/proc/{pid}/smaps_rollup").read())
        children = open(f"/proc/{pid}/task/{pid}/children").read().split()
    except OSError:
        return 0
    return (int(match[1]) << 10 if match else 0) + sum(map(get_anonymous_memory, children))


def run_recorder(recording, command, seconds, before_stop=lambda: None):
    process = subprocess.Popen([str(argument) for argument in command], stderr=subprocess.DEVNULL)
    for _ in range(2 * seconds):
        time.sleep(0.5)
        recording.memory = max(recording.memory, get_anonymous_memory(process.pid))
    before_stop()
    os.kill(process.pid, signal.SIGINT)
    usage = os.wait4(process.pid, 0)[2]
    process.returncode = 0
    recording.cpu = usage.ru_utime + usage.ru_stime


def record_cgroup(path, group, seconds, *flags, frequency=999):
    """Record cgroup `group` into the store `path`, keeping only earlier runs' symbol indexes."""
    for part in "samples", "run":
        shutil.rmtree(path / part, ignore_errors=True)
    if path.exists():
        (path / "catalog.db").write_bytes(b"")
    recording = Recording(path)
    daemon = [BIN / "sysprofd", "--session-dir", path]

    def read_status():
        status = Daemon(path).get_status()
        recording.lost = status["lost"] + status["dropped"]
        recording.truncated = status["truncated"]

    run_recorder(recording, [*daemon, "--foreground", "--cgroup", group, "--event", "cpu-clock",
                             "--frequency", frequency, *flags], seconds, read_status)
    files = [path / "catalog.db", *(path / "samples").glob("*/*")]
    recording.size = sum(file.stat().st_size for file in files)
    total = "SELECT sum(samples) FROM segments"
    recording.samples = int(capture_output("sqlite3", path / "catalog.db", total))
    return recording


def record_warm(path, group, seconds):
    """Like record_cgroup(), but also return the CPU microseconds per sample after 5 seconds."""
    snapshots = []

    def take_snapshot():
        snapshots.append(Daemon(path).get_status())

    timers = [threading.Timer(delay, take_snapshot) for delay in (5, 5 + seconds)]
    for timer in timers:
        timer.start()
    recording = record_cgroup(path, group, seconds + 6)
    cpu, samples = (snapshots[1][key] - snapshots[0][key] for key in ("cpu_seconds", "samples"))
    return recording, 1e6 * cpu / samples


def record_perf(path, group, seconds, *flags):
    recording = Recording(path)
    path.unlink(missing_ok=True)
    run_recorder(recording, ["perf", "record", "-a", "-N", "-e", "cpu-clock", "-G", group,
                             "-F", 999, "-o", path, *flags], seconds)
    recording.size = path.stat().st_size
    statistics = capture_output("perf", "report", "-i", path, "--stats")
    recording.samples = int(re.search(r"SAMPLE events:\s+(\d+)", statistics)[1])
    return recording


def measure_time(*command):
    """Return the wall time of one run of `command` in seconds, or infinity if it times out."""
    start = time.perf_counter()
    process = subprocess.Popen([str(argument) for argument in command], stdout=subprocess.DEVNULL,
                               stderr=subprocess.DEVNULL, start_new_session=True)
    # Popen.wait() with a timeout polls, which is too coarse.
    timer = threading.Timer(REPORT_TIMEOUT, os.killpg, (process.pid, signal.SIGKILL))
    timer.start()
    status = process.wait()
    timer.cancel()
    if status == -signal.SIGKILL:
        return float("inf")
    if status:
        raise subprocess.CalledProcessError(status, command)
    return time.perf_counter() - start


def measure_best_time(*command):
    """Return the minimum wall time of up to five runs, stopping after three seconds in total."""
    times = [measure_time(*command)]
    while len(times) < 5 and sum(times) < 3:
        times.append(measure_time(*command))
    return min(times)
