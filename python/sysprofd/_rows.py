"""The Row and Stack types, and their conversion from the structs of libsysreport.

Callers unpack the tuples that version 0.1 returned, so those keep their length and have the newer
fields as attributes, as os.stat_result does. A result that version 0.1 could not produce is an
extended tuple of all the fields, so that pandas.DataFrame has a column for each.
"""

from __future__ import annotations

import collections
from typing import Any, NamedTuple, TypeVar

from . import _native
from ._native import DIFFERENCE, ROW, ROW_EXTENSION, STACK, STACK_EXTENSION
from ._results import Frame, StringCache, make_tuple, read_frames

Result = TypeVar("Result", "Row", "Stack")


class _Difference:
    """The fields of a comparison, which are None in any other profile."""

    samples_before: int | None = None
    bytes_before: int | None = None
    cost_before: float | None = None
    cost: float | None = None
    cost_change: float | None = None
    # "cpus", "cpu_seconds", "threads", "seconds", "bytes" or "percent"
    cost_unit: str | None = None
    change: float | None = None  # in percent of `cost_before`; infinite if that is 0
    noise: bool | None = None


class _RowTuple(NamedTuple):
    samples: int
    percent: float
    total: int  # in inclusive rows, this includes the samples of all callees
    total_percent: float
    event: str
    symbol: str | None
    image: str | None
    app: str | None
    file: str | None
    comm: str | None
    cgroup: str | None
    host: str | None
    line: int | None
    tgid: int | None
    tid: int | None
    user: int | None


class Row(_RowTuple, _Difference):
    """The sample counts of one group. Fields that are not grouping keys are None."""

    state: str | None = None
    seconds: float | None = None  # the thread time, if the measure includes waits
    total_seconds: float | None = None
    service: str | None = None
    container: str | None = None
    script: str | None = None
    cmdline: str | None = None
    process: str | None = None  # this field and the next three describe the process `tgid`
    parent_process: str | None = None
    parent_pid: int | None = None
    process_start: float | None = None  # in Unix time
    cpu_seconds: float | None = None  # in a CPU profile, if the event measures time
    total_cpu_seconds: float | None = None
    cpus: float | None = None
    total_cpus: float | None = None
    bytes: int | None = None  # with the measure "memory"
    total_bytes: int | None = None

    @property
    def pid(self) -> int | None:
        """A synonym of `tgid`."""
        return self.tgid


class _StackTuple(NamedTuple):
    samples: int
    percent: float
    event: str
    comm: str
    truncated: bool  # the outermost frames are missing
    frames: tuple[Frame, ...]  # innermost first


class Stack(_StackTuple, _Difference):
    """One stack. The fields are as in Row; `service` and the next two need `services=True`."""

    state: str | None = None
    seconds: float | None = None
    service: str | None = None
    container: str | None = None
    script: str | None = None
    cpu_seconds: float | None = None
    cpus: float | None = None
    bytes: int | None = None


_ADDED_FIELDS: dict[type[Any], tuple[str, ...]] = {
    base: (*base.__annotations__, *_Difference.__annotations__) for base in (Row, Stack)}


def _extend_tuple(base: type[Any], name: str) -> type[Any]:
    """Return a subclass of `base` whose tuple includes the fields that are attributes in `base`."""
    fields = *base._fields, *_ADDED_FIELDS[base]
    extended = collections.namedtuple(name, fields)  # type: ignore[misc]
    return type(name, (extended, base), {"__module__": __name__})


ExtendedRow = _extend_tuple(Row, "ExtendedRow")
ExtendedStack = _extend_tuple(Stack, "ExtendedStack")
_EXTENDED_TYPES: dict[type[Any], type[Any]] = {Row: ExtendedRow, Stack: ExtendedStack}


def convert_negative_to_none(numbers: list[float]) -> list[float | None]:
    return [None if number < 0 else number for number in numbers]


def _read_difference(pointer: int, strings: StringCache) -> tuple[object, ...]:
    if not pointer:
        return (None,) * len(_Difference.__annotations__)
    samples, before, after, unit, change, noise, size = DIFFERENCE.unpack(
        DIFFERENCE.view_at(pointer))
    return (samples, *convert_negative_to_none([size]), before, after, after - before,
            strings[unit], change, bool(noise))


def _make_result(base: type[Result], values: tuple[object, ...], added_values: tuple[object, ...],
                 is_extended: bool) -> Result:
    """Return a `base` of `values`. The last of `added_values` is None outside a comparison."""
    result: Result
    if is_extended or added_values[-1] is not None:
        result = make_tuple(_EXTENDED_TYPES[base], values + added_values)
    else:
        result = make_tuple(base, values)
        vars(result).update((name, value) for name, value in zip(_ADDED_FIELDS[base], added_values)
                            if value is not None)
    return result


def read_row(is_extended: bool, pointer: int, strings: StringCache) -> Row:
    event, samples, total, percent, total_percent, *keys = ROW.unpack(ROW.view_at(pointer))
    values = (samples, percent, total, total_percent, strings[event],
              *(strings[name] for name in keys[:7]), *convert_negative_to_none(keys[7:]))
    if not _native.has_extensions():
        return make_tuple(Row, values)
    state, *members, difference, size, total_size = ROW_EXTENSION.unpack(
        ROW_EXTENSION.view_at(pointer))
    added_values = (strings[state], *convert_negative_to_none(members[:2]),
                    *(strings[name] for name in members[2:8]),
                    *convert_negative_to_none([*members[8:], size, total_size]),
                    *_read_difference(difference, strings))
    return _make_result(Row, values, added_values, is_extended)


def read_stack(is_extended: bool, pointer: int, strings: StringCache) -> Stack:
    event, comm, samples, percent, frame, truncated = STACK.unpack(STACK.view_at(pointer))
    values = (samples, percent, strings[event], strings[comm], bool(truncated),
              read_frames(frame, strings))
    if not _native.has_extensions():
        return make_tuple(Stack, values)
    state, *members, difference, size = STACK_EXTENSION.unpack(STACK_EXTENSION.view_at(pointer))
    added_values = (strings[state], *convert_negative_to_none(members[:1]),
                    *(strings[name] for name in members[1:4]),
                    *convert_negative_to_none([*members[4:], size]),
                    *_read_difference(difference, strings))
    return _make_result(Stack, values, added_values, is_extended)
