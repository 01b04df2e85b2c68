"""Tests sysreport --explain on a running recording."""

import datetime
import math
import subprocess
import time

from harness import PROGRAMS, run_in_background, wait_until
from incident_store import read_explanation, run_suggested_command

FUNCTIONS = {"transfer_funds", "refund_payment"}


def test_deadlock_is_explained_while_it_lasts(store, shared_symbols, temp_dir):
    """Blocked threads, unlike CPU time, have the same amount on a loaded machine."""
    with (run_in_background("/usr/bin/python3", PROGRAMS / "waits/waits.py", cwd=temp_dir,
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as workload,
          store.record_in_background("--pid", workload.pid)):
        baseline_end = math.ceil(time.time()) + 1
        wait_until(lambda: time.time() >= baseline_end)
        print("deadlock", file=workload.stdin, flush=True)
        assert workload.stdout.readline() == "started\n"
        wait_until(lambda: time.time() >= baseline_end + 5)

        def find_deadlock():
            rows = read_explanation(store, "{", f"until:@{baseline_end}", "}",
                                    "{", f"since:@{baseline_end}", "}")["rows"]
            return next((row for row in rows if row["kind"] == "deadlock"), None)

        row = wait_until(find_deadlock, timeout=60, interval=0.5)
        assert (row["service"], {row["symbol"], row["holder_symbol"]}) == ("waits.py", FUNCTIONS)
        assert row["file"].endswith("waits.py") and row["line"] > 0
        assert datetime.datetime.fromisoformat(row["start"]).timestamp() >= baseline_end
        assert FUNCTIONS <= set(run_suggested_command(row).split())
