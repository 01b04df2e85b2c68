#!/usr/bin/python3
"""Measure the time to systop's first screen, and its CPU usage beside that of `perf top -g`.

Run it as root on an idle host. The daemon and perf sample only the benchmark's workloads. With
--cpus, the daemon samples faster, so that systop reads as many samples as on a larger host.
"""

import argparse
import contextlib
import fcntl
import os
import pathlib
import pty
import select
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator

sys.dont_write_bytecode = True
from measure import BIN, run_daemon, run_workloads  # noqa: E402

DEFAULT_FREQUENCY = 99
START_COUNT = 5
TIMEOUT_SECONDS = 60


class Program:
    """A process on a pseudoterminal of 80 by 24."""

    def __init__(self, pid: int, terminal_fd: int) -> None:
        self.pid, self.terminal_fd = pid, terminal_fd

    def read_output(self, seconds: float, until: bytes | None = None) -> bytes:
        output = b""
        deadline = time.monotonic() + seconds
        while not (until and until in output) and (remaining := deadline - time.monotonic()) > 0:
            if select.select([self.terminal_fd], [], [], remaining)[0]:
                output += os.read(self.terminal_fd, 1 << 16)
        if until and until not in output:
            sys.exit(f"{until!r} is not in the output after {seconds} s: {output[-2000:]!r}")
        return output

    def get_cpu_seconds(self) -> float:
        """Return the CPU time of all threads, and of the children that have exited."""
        process = pathlib.Path(f"/proc/{self.pid}")
        fields = (process / "stat").read_text().rpartition(")")[2].split()
        return ((int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
                + sum(int(path.read_text().split()[0]) / 1e9
                      for path in process.glob("task/*/schedstat")))

    def measure_cpu_percent(self, warm_up_seconds: float, seconds: float) -> float:
        self.read_output(warm_up_seconds)
        start_cpu_seconds = self.get_cpu_seconds()
        self.read_output(seconds)
        return 100 * (self.get_cpu_seconds() - start_cpu_seconds) / seconds


@contextlib.contextmanager
def run_on_terminal(*command: object) -> Iterator[Program]:
    master_fd, slave_fd = pty.openpty()
    fcntl.ioctl(slave_fd, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    process = subprocess.Popen(["setsid", "--ctty", *map(str, command)], stdin=slave_fd,
                               stdout=slave_fd, stderr=slave_fd,
                               env=dict(os.environ, TERM="xterm", LC_ALL="C.UTF-8"))
    os.close(slave_fd)
    try:
        yield Program(process.pid, master_fd)
    finally:
        process.send_signal(signal.SIGKILL)
        process.wait()
        os.close(master_fd)


def measure_first_screen_ms(command: list[object]) -> float:
    start_time = time.perf_counter()
    with run_on_terminal(*command) as program:
        program.read_output(TIMEOUT_SECONDS, until=b"SERVICE")
        return 1e3 * (time.perf_counter() - start_time)


def print_result(label: str, value: float, target: float | None = None) -> None:
    verdict = "" if target is None else f"<= {target}{'' if value <= target else '  MISSED'}"
    print(f"{label:56} {value:9.3f}  {verdict}", flush=True)


def measure_systop(store: pathlib.Path, group: str, options: argparse.Namespace) -> float:
    """Print the results of systop, and return the CPU percentage of its screen of services."""
    frequency = DEFAULT_FREQUENCY * max(1, options.cpus // (os.cpu_count() or 1))
    command: list[object] = [BIN / "systop", "--session-dir", store]
    percents = {}
    with run_daemon(store, "--cgroup", group, "--frequency", frequency) as daemon:
        deltas = daemon.measure_deltas(options.history, options.seconds)
        print_result("samples a second", deltas["samples"] / options.seconds)
        print_result("daemon alone, % of a CPU", 100 * deltas["cpu_seconds"] / options.seconds)
        for view in "services", "functions":
            with run_on_terminal(*command, f"--view={view}") as program:
                program.read_output(options.warm_up)
                start_cpu_seconds = daemon.get_status()["cpu_seconds"]
                percents[view] = program.measure_cpu_percent(0, options.seconds)
                cpu_seconds = daemon.get_status()["cpu_seconds"] - start_cpu_seconds
            print_result(f"systop on {view}, % of a CPU", percents[view],
                         1 if view == "services" else None)
            print_result("  the daemon meanwhile", 100 * cpu_seconds / options.seconds)
        times_ms = [measure_first_screen_ms(command) for _ in range(START_COUNT)]
    print_result("first screen, median ms", statistics.median(times_ms), 300)
    print_result("  the slowest", max(times_ms), 300)
    return percents["services"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="duration of each measurement")
    parser.add_argument("--history", type=int, default=240, help="seconds to record beforehand")
    parser.add_argument("--warm-up", type=int, default=10, help="seconds before a measurement")
    parser.add_argument("--cpus", type=int, default=1, help="the CPU count to imitate")
    options = parser.parse_args()
    with (tempfile.TemporaryDirectory(prefix="sysprofd-bench-") as directory,
          run_workloads("steady") as group):
        systop_percent = measure_systop(pathlib.Path(directory) / "store", group, options)
        for flags in [], ["-F", str(DEFAULT_FREQUENCY)]:
            with run_on_terminal("perf", "top", "-g", "-e", "cpu-clock", "-G", group,
                                 *flags) as program:
                percent = program.measure_cpu_percent(options.warm_up, options.seconds)
            print_result(f"perf top -g {' '.join(flags)}".strip() + ", % of a CPU", percent)
            print_result("  systop's fraction of that", systop_percent / percent,
                         None if flags else 0.2)


if __name__ == "__main__":
    main()
