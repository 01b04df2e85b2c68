"""Tests sysreport --explain on a fleet."""

from incident_store import (IO, Process, Recording, format_range, make_frames, read_explanation,
                            run_suggested_command)


def test_cpu_finding_has_the_resolution_of_the_fleet(unsharded_fleet, temp_dir):
    worker = Process(200, "worker.py", "/usr/bin/python3.11", "worker.py")
    resize, validate = (make_frames("[python]", "serve", function, file="/srv/worker.py")
                        for function in ("resize", "validate"))
    recording = Recording()
    recording.add_cpu(worker, resize, 0.5)
    recording.add_cpu(worker, validate, 1, 900, 1020)
    recording.add_waits(worker, resize, 1, 900, 1020, IO)
    unsharded_fleet.push_store(recording.write_store(temp_dir / "store", (0, 1200)))
    assert read_explanation(unsharded_fleet, *format_range(600, 840))["rows"] == []
    for arguments in format_range(840, 1140), []:
        row, = read_explanation(unsharded_fleet, *arguments)["rows"]
        assert (row["kind"], row["service"], row["symbol"], row["step_seconds"]) == (
            "costlier-path", "worker.py", "validate", 60)
        assert (row["start"], row["end"]) == ("2027-01-02T03:15:00+00:00",
                                              "2027-01-02T03:17:00+00:00")
    assert "validate" in run_suggested_command(row)
