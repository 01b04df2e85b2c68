"""Measure the percentage of samples with interpreted frames in scripts that run for 0.1 s."""

import pathlib
import subprocess
import time
from typing import Callable

from measure import BIN, capture_output

# Each script runs until it has used 0.1 s of CPU time, including startup.
SCRIPTS = {
    "python": ["/usr/bin/python3", "-c", "import time\n"
               "def work():\n while time.process_time() < 0.1: sum(range(3000))\nwork()"],
    "ruby": ["/usr/bin/ruby", "--disable-gems", "-e", "def work = (3000.times { } while "
             "Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < 0.1); work"],
}
EVALUATORS = {"_PyEval_EvalFrameDefault", "rb_vm_exec"}
RUNS = 12


def measure_named_percent(store: pathlib.Path, command: list[str], pause: float) -> float:
    """Return the percentage of samples inside the evaluator that have named script frames.

    The daemon runs as a service does: at 99 Hz, with its normal poll interval.
    """
    daemon = [BIN / "sysprofd", "--session-dir", store]
    loop = f'read go; for _ in $(seq {RUNS}); do "$@"; sleep {pause}; done; echo; read end'
    with subprocess.Popen(["sh", "-c", loop, "sh", *command], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, bufsize=0) as shell:
        assert shell.stdin and shell.stdout
        capture_output(*daemon, "--start", "--pid", shell.pid)
        time.sleep(0.3)
        shell.stdin.write(b"\n")
        shell.stdout.readline()
        capture_output(*daemon, "--stop")
    named = total = 0
    report = capture_output(BIN / "sysreport", "--session-dir", store, "--format=folded",
                            "--native")
    for line in report.splitlines():
        stack, _, count = line.rpartition(" ")
        if EVALUATORS & set(stack.split(";")):
            total += int(count)
            named += int(count) * ("_[j]" in stack and "[unknown " not in stack)
    return 100 * named / total


def measure_short_scripts(temp_dir: pathlib.Path,
                          print_result: Callable[[str, str, float], None]) -> None:
    for name, command in SCRIPTS.items():
        for mode, pause in ("back to back", 0.0), ("0.6 s apart", 0.6):
            percent = measure_named_percent(temp_dir / f"{name}{pause}", command, pause)
            print_result(name, f"0.1 s scripts {mode}, named %", percent)
