"""Helpers for the tests that compare off-CPU time with the kernel's own accounting."""

import collections
import json


def read_state_seconds(store, *arguments):
    """Return the seconds of each state, in a report with `arguments`."""
    report = store.run_report("--by=state", "--format=json", *arguments).stdout
    seconds = collections.Counter()
    for row in json.loads(report)["rows"]:
        seconds[row["state"]] += row["seconds"]
    return seconds
