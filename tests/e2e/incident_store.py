"""Stores with seeded noise and planted incidents, which tests/unit/scripted_store.c writes."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import pathlib
import random
from collections.abc import Callable, Iterator
from typing import Any

from harness import BIN, Store, run_command

# 2027-01-02 03:00 UTC. All other times in this module are seconds after it.
ORIGIN = 1798858800
HOUR, DAY = 3600, 86400
MEGABYTE = 1 << 20
SAMPLES_PER_SECOND = 100
FOREVER = 1 << 30
# The values of enum wait_kind, enum wait_object and enum waker_kind.
INTERRUPTIBLE, IO, MEMORY_STALL, RUNNABLE, THROTTLED = 0, 2, 3, 4, 5
SOCKET, LISTENER = 1, 2
PENDING, TASK, INTERRUPT, CPU_HOLDER = 1, 2, 3, 4

Frame = tuple[str, str, str, int]
Record = tuple[object, ...]
Rate = float | Callable[[int], float]


def make_frames(image: str, *names: str, file: str = "", line_shift: int = 0) -> list[Frame]:
    """Return frames in `image`, which is "" for the process's executable."""
    return [(image, name, file, line_shift) for name in names]


def encode_stack(frames: list[Frame]) -> str:
    return "\036".join(str(part) for frame in frames for part in frame)


@dataclasses.dataclass(frozen=True)
class Process:
    pid: int
    service: str
    executable: str
    script: str = ""
    parent: Process | None = None
    start: int = -30 * DAY

    @property
    def comm(self) -> str:
        return os.path.basename(self.executable)


@dataclasses.dataclass
class Segment:
    start: int
    end: int
    step: int

    def clip_seconds(self, start: int, end: int) -> range:
        return range(max(start, self.start), min(end, self.end))


class Recording:
    """The activities of a machine. Each has a rate, around which its samples vary at random."""

    def __init__(self, seed: int = 1, cpu_count: int = 4) -> None:
        self.random = random.Random(seed)
        self.cpu_count = cpu_count
        self.processes: list[Process] = []
        self.activities: list[Callable[[Segment], Iterator[Record]]] = []

    def get_task(self, process: Process) -> int:
        if process not in self.processes:
            self.processes.append(process)
        return self.processes.index(process)

    def draw_counts(self, segment: Segment, rate: Rate, start: int,
                    end: int) -> Iterator[tuple[int, int]]:
        """Yield the start and the sample count of each bucket, with sampling and 10% load noise."""
        seconds = segment.clip_seconds(start, end)
        for first in range(seconds.start - seconds.start % segment.step, seconds.stop,
                           segment.step):
            duration = min(first + segment.step, seconds.stop) - max(first, seconds.start)
            mean = (rate(first) if callable(rate) else rate) * SAMPLES_PER_SECOND * duration
            if duration > 0 and mean > 0:
                deviation = math.sqrt(mean + (0.1 * mean) ** 2 / duration)
                if (count := round(self.random.gauss(mean, deviation))) > 0:
                    yield first, count

    def add_cpu(self, process: Process, stack: list[Frame], cpus: Rate, start: int = -FOREVER,
                end: int = FOREVER) -> None:
        task, text = self.get_task(process), encode_stack(stack)
        self.activities.append(lambda segment: (
            ("row", task, ORIGIN + second, 0, count, text)
            for second, count in self.draw_counts(segment, cpus, start, end)))

    def add_waits(self, process: Process, stack: list[Frame], threads: Rate, start: int = -FOREVER,
                  end: int = FOREVER, kind: int = INTERRUPTIBLE, descriptor: int = 0,
                  waker_kind: int = INTERRUPT, waker: Process | None = None,
                  waker_stack: list[Frame] | None = None) -> None:
        task = self.get_task(process)
        fields = (kind, descriptor, encode_stack(stack + make_frames("[module]", "schedule")),
                  waker_kind, self.get_task(waker or process), encode_stack(waker_stack or []))
        self.activities.append(lambda segment: (
            ("wait", task, ORIGIN + second, ORIGIN + second + segment.step, count,
             1000 // SAMPLES_PER_SECOND, *fields)
            for second, count in self.draw_counts(segment, threads, start, end)))

    def add_unbroken_wait(self, process: Process, stack: list[Frame], start: int,
                          descriptor: int = 0) -> None:
        """Add one thread that waits from `start` to the end of the recording."""
        task = self.get_task(process)
        text = encode_stack(stack + make_frames("[module]", "schedule"))

        def generate_wait(segment: Segment) -> Iterator[Record]:
            if seconds := segment.clip_seconds(start, FOREVER):
                yield ("wait", task, ORIGIN + seconds.start, ORIGIN + seconds.stop, 1,
                       1000 * len(seconds), INTERRUPTIBLE, descriptor, text, PENDING, task, "")

        self.activities.append(generate_wait)

    def add_memory(self, process: Process, get_megabytes: Callable[[int], int],
                   stack: list[Frame] | None = None, oom_kill: int = FOREVER) -> None:
        """Set the usage of `process` in each second. `stack` touches every increase."""
        task = self.get_task(process)

        def generate_usage(segment: Segment) -> Iterator[Record]:
            for second in segment.clip_seconds(process.start, oom_kill + 1)[::segment.step]:
                megabytes = get_megabytes(second)
                yield "usage", task, ORIGIN + second, megabytes * MEGABYTE
                if stack and (growth := megabytes - get_megabytes(second - 1)) > 0:
                    yield "row", task, ORIGIN + second, 1, growth, encode_stack(stack)
                if second == oom_kill:
                    yield "oom", task, ORIGIN + second, megabytes * MEGABYTE, "/limited"
                    yield "usage", task, ORIGIN + second, 0

        self.activities.append(generate_usage)

    def generate_records(self, segment: Segment) -> Iterator[Record]:
        yield "begin", ORIGIN + segment.start, segment.step, self.cpu_count
        for task, process in enumerate(self.processes):
            parent = process.parent or Process(1, "systemd", "systemd")
            yield ("task", task, process.pid, process.executable, process.service, process.comm,
                   process.script, parent.pid, parent.comm, ORIGIN + process.start)
        for activity in self.activities:
            yield from activity(segment)
        yield "commit", ORIGIN + segment.end

    def write_store(self, path: pathlib.Path, *spans: tuple[int, int] | tuple[int, int, int],
                    ) -> Store:
        """Record each (start, end[, step]) of `spans`, in segments of 10 minutes or one step."""
        segments = []
        for start, end, step, *_ in ((*span, 1) for span in spans):
            length = max(600, step)
            segments += [Segment(first, min(first + length, end), step)
                         for first in range(start, end, length)]
        run_command(BIN / "test-scripted-store", path, input="".join(
            "\037".join(map(str, record)) + "\0"
            for segment in segments for record in self.generate_records(segment)))
        return Store(path)


def format_range(start: int, end: int) -> list[str]:
    return [f"since:@{ORIGIN + start}", f"until:@{ORIGIN + end}"]


def run_explain(store: Any, *arguments: object, status: int = 0) -> Any:
    """Run `sysreport --explain` in UTC. `store` is a Store or a fleet."""
    return store.run_report("--explain", *arguments, env=dict(os.environ, TZ="UTC"), status=status)


def read_explanation(store: Any, *arguments: object) -> Any:
    return json.loads(run_explain(store, "--format=json", *arguments).stdout)


def run_suggested_command(row: dict[str, Any]) -> str:
    environment = dict(os.environ, PATH=f"{BIN}:{os.environ['PATH']}")
    return run_command("/bin/sh", "-c", row["command"], env=environment).stdout
