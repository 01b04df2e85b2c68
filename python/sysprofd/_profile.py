"""The Profile class, and the functions that record or query a profile."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence

from . import _native
from ._memory import OomKill, Usage, read_oom_kill, read_usage
from ._native import Argument, Measure, build_flags, encode_argument
from ._results import Handle, Results
from ._rows import Row, Stack, read_row, read_stack

DEFAULT_SECONDS = 5.0
# Rows that are grouped by one of these keys are extended tuples.
EXTENDED_KEYS = {"service", "container", "script", "cmdline", "pid"}


def _join_fields(by: str | Sequence[str]) -> str:
    return by if isinstance(by, str) else ",".join(by)


class Profile(Handle):
    """An in-memory set of samples, returned by record() or query()."""

    def __init__(self, pointer: ctypes.c_void_p, services: bool = False) -> None:
        super().__init__("profile", pointer)
        self._services = services
        status: int = _native.load_library().sysreport_profile_status(pointer)
        #: The exit status of the recorded command, None if SIGCHLD is ignored, or 0 if no command
        #: was recorded.
        self.status = None if status < 0 else status
        #: "cpu", "off-cpu", "wall", "wakers" or "memory".
        self.measure = _native.get_profile_measure(pointer)

    def _query_rows(self, by: str | Sequence[str], inclusive: bool) -> Results[Row]:
        fields = _join_fields(by)
        is_extended = self.measure != "cpu" or not EXTENDED_KEYS.isdisjoint(fields.split(","))
        flags = _native.INCLUSIVE if inclusive else 0
        return Results(self._create_list("rows", encode_argument(fields), flags), "row",
                       functools.partial(read_row, is_extended))

    def rows(self, by: str | Sequence[str] = "symbol,image", *,
             inclusive: bool = False) -> list[Row]:
        """Group the samples by the Row fields in `by`, and return the rows by descending count.

        If the measure includes waits, they are sorted by time, for memory by bytes, and in a
        comparison by their growth in cost. The result can be passed to pandas.DataFrame.
        """
        return list(self._query_rows(by, inclusive))

    def top(self, count: int = 10, by: str | Sequence[str] = "symbol,image", *,
            inclusive: bool = False) -> list[Row]:
        """Return the first `count` rows of rows()."""
        return self._query_rows(by, inclusive)[:count]

    def stacks(self) -> Sequence[Stack]:
        """Return the distinct stacks, sorted in the same way as rows()."""
        is_extended = self.measure != "cpu" or self._services
        return Results(self._create_list("stacks"), "stack",
                       functools.partial(read_stack, is_extended))

    def usage(self, by: str | Sequence[str] = "service") -> list[Usage]:
        """Return the memory usage by attributes of a process. It needs the measure "memory"."""
        _native.require_extensions("usage")
        fields = encode_argument(_join_fields(by))
        return list(Results(self._create_list("usage", fields), "usage", read_usage))

    def oom_kills(self) -> list[OomKill]:
        """Return the OOM kills of the selected processes, in time order."""
        _native.require_extensions("oom_kills")
        return list(Results(self._create_list("oom_kills"), "oom_kill", read_oom_kill))

    def format_openmetrics(self) -> str:
        """Return the output of `sysreport --format=openmetrics`. The measure "wall" adds waits."""
        _native.require_extensions("format_openmetrics")
        with self._lock:
            text = _native.create_handle("profile_format_openmetrics", self._pointer)
            return ctypes.string_at(text).decode()


def query(*specification: Argument, store: Argument | None = None, lines: bool = False,
          inlines: bool = False, measure: Measure = "cpu", my_code: bool = False,
          shares: bool = False, services: bool = False, all_processes: bool = False) -> Profile:
    """Load the samples that match a sysreport `specification`, e.g. "image:nginx", "since:-1h".

    With the default `measure`, a "state:" tag selects the measure "wall". Two specifications in
    braces load a comparison of costs, or of percentages with `shares`. `my_code` hides library and
    runtime frames. `services` separates the stacks of each service, container and script.
    `all_processes` counts the memory of every exited process.
    """
    flags = build_flags(lines, inlines, measure, my_code, shares, services, all_processes)
    return Profile(_native.create_handle("profile_query",
                                         None if store is None else encode_argument(store),
                                         _native.encode_arguments(specification), flags), services)


def record(command: Sequence[Argument] | None = None, *, pid: int | None = None,
           seconds: float | None = None, frequency: int | None = None, event: str | None = None,
           keep: Argument | None = None, lines: bool = False, inlines: bool = False,
           measure: Measure = "cpu", my_code: bool = False, services: bool = False) -> Profile:
    """Record `command` until it exits, or else `pid` or the whole machine for `seconds` (default
    5).

    The store is temporary, unless `keep` is the path of a new directory for it.
    """
    if isinstance(command, (str, bytes)):
        raise TypeError(f"command must be a sequence of arguments, not a string: {command!r}")
    if seconds is None:
        seconds = DEFAULT_SECONDS if command is None else 0
    recording = _native.Recording(
        size=ctypes.sizeof(_native.Recording),
        command=None if command is None else _native.encode_arguments(command),
        seconds=seconds,
        event=None if event is None else encode_argument(event),
        keep=None if keep is None else encode_argument(keep),
        pid=0 if pid is None else _native.check_positive(pid, "pid"),
        frequency=0 if frequency is None else _native.check_positive(frequency, "frequency"))
    flags = build_flags(lines, inlines, measure, my_code, services=services)
    return Profile(_native.create_handle("profile_record", recording, flags), services)
