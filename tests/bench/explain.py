#!/usr/bin/python3
"""Plant incidents in real services, and score what `sysreport --explain` says about them.

The recording needs root, and takes under ten minutes. It leaves its store and the list of its
incidents in OUTPUT_DIRECTORY. If that directory already has them, they are only analysed again.
"""

import argparse
import datetime
import fnmatch
import json
import math
import pathlib
import sys
import time
from typing import Any

sys.dont_write_bytecode = True
from incident_scenarios import DEVELOPMENT_SCENARIOS, HELD_OUT_SCENARIOS  # noqa: E402
from incident_services import run_services  # noqa: E402
from measure import BIN, capture_output, run_daemon  # noqa: E402

HALVES = {"development": DEVELOPMENT_SCENARIOS, "held-out": HELD_OUT_SCENARIOS}
WARM_UP_SECONDS = 10
RECOVERY_SECONDS = 12
# The range that is explained extends this far on both sides of an incident.
MARGIN_SECONDS = 5
ONSET_ERROR_MAX = 2
FIRST_WINDOW_OFFSET = 20
WINDOW_SECONDS = [5, 30]


def record_trial(output_directory: pathlib.Path, patterns: list[str], steady_seconds: int) -> None:
    incidents: list[dict[str, Any]] = []
    with run_services() as services:
        time.sleep(WARM_UP_SECONDS)
        with run_daemon(output_directory / "store", "--cgroup", services.cgroup.name,
                        "--frequency", 99):
            steady_start = math.ceil(time.time())
            trial = {"steady": [steady_start, steady_start + steady_seconds - 1],
                     "incidents": incidents}
            time.sleep(steady_seconds)
            for half, scenarios in HALVES.items():
                for scenario in scenarios:
                    if not any(fnmatch.fnmatch(name, pattern) for pattern in patterns
                               for name in (scenario.name, half)):
                        continue
                    start = time.time()
                    scenario.run_incident(services)
                    incidents.append({"name": scenario.name, "start": start, "end": time.time()})
                    (output_directory / "incidents.json").write_text(json.dumps(trial, indent=1))
                    time.sleep(RECOVERY_SECONDS)


def read_findings(output_directory: pathlib.Path, start: float, end: float) -> Any:
    return json.loads(capture_output(
        BIN / "sysreport", "--session-dir", output_directory / "store", "--explain",
        "--format=json", f"since:@{round(start)}", f"until:@{round(end)}"))["rows"]


def describe_finding(finding: dict[str, Any]) -> str:
    return f"{finding['kind']} in {finding['service']}: {finding['symbol']}"


def score_half(output_directory: pathlib.Path, half: str, incidents: dict[str, Any]) -> None:
    results = []
    for scenario in HALVES[half]:
        if not (incident := incidents.get(scenario.name)):
            continue
        findings = read_findings(output_directory, incident["start"] - MARGIN_SECONDS,
                                 incident["end"] + MARGIN_SECONDS)
        if not findings:
            print(f"MISSED {scenario.name:18} no finding")
            results.append((False, False, False))
            continue
        first = findings[0]
        is_named = first["service"] == scenario.service and any(
            fnmatch.fnmatchcase(first[field] or "", pattern) for pattern in scenario.functions
            for field in ("symbol", "holder_symbol"))
        error = datetime.datetime.fromisoformat(first["start"]).timestamp() - incident["start"]
        results.append((is_named, abs(error) <= ONSET_ERROR_MAX, first["kind"] == scenario.kind))
        print(f"{'ok' if all(results[-1][:2]) else 'MISSED':6} {scenario.name:18} "
              f"onset {error:+5.1f} s, 1 of {len(findings)}: {describe_finding(first)}")
    if results:
        named_count, onset_count, kind_count = map(sum, zip(*results))
        print(f"{half}: of {len(results)} incidents, {named_count} have the right service and "
              f"function (target: 90%), {onset_count} the onset within {ONSET_ERROR_MAX} s, and "
              f"{kind_count} the planted kind\n")


def score_steady_windows(output_directory: pathlib.Path, start: int, end: int) -> None:
    for length in WINDOW_SECONDS:
        starts = range(start + FIRST_WINDOW_OFFSET, end - length + 1, length)
        quiet_count = 0
        for first in starts:
            findings = read_findings(output_directory, first, first + length)
            quiet_count += not findings
            for finding in findings:
                print(f"steady at {first - start} s: {describe_finding(finding)}")
        print(f"steady: {quiet_count} of {len(starts)} windows of {length} s have no finding "
              "(target: 95%)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=pathlib.Path)
    parser.add_argument("scenarios", nargs="*", default=["*"],
                        help=f"globs for the scenarios to record, or one of: {' '.join(HALVES)}")
    parser.add_argument("--steady-seconds", type=int, default=145,
                        help="duration of the steady load before the first incident")
    options = parser.parse_args()
    output_directory = options.output_directory.resolve()
    if not (output_directory / "incidents.json").exists():
        output_directory.mkdir(parents=True, exist_ok=True)
        record_trial(output_directory, options.scenarios, options.steady_seconds)
    trial = json.loads((output_directory / "incidents.json").read_text())
    for half in HALVES:
        score_half(output_directory, half,
                   {incident["name"]: incident for incident in trial["incidents"]})
    score_steady_windows(output_directory, *trial["steady"])


if __name__ == "__main__":
    main()
