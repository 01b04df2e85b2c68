"""The Usage and OomKill types, and their conversion from the structs of libsysreport."""

from __future__ import annotations

from typing import NamedTuple

from ._native import OOM_KILL, USAGE
from ._results import StringCache, make_tuple
from ._rows import convert_negative_to_none


class Usage(NamedTuple):
    """The anonymous memory and swap of one group. Fields that are not grouping keys are None."""

    bytes: int  # at the end of the time range
    growth_bytes: int
    peak_bytes: int
    swap_bytes: int
    shared_bytes: int  # not included in `bytes`
    oom_kills: int
    bytes_before: int | None  # in a comparison, `bytes` of the first profile
    pid: int | None
    user: int | None
    service: str | None
    container: str | None
    script: str | None
    cmdline: str | None
    comm: str | None
    app: str | None
    cgroup: str | None
    host: str | None


class OomKill(NamedTuple):
    """A process that the kernel killed for lack of memory."""

    time: float  # in Unix time
    pid: int
    bytes: int
    limit_bytes: int | None
    service: str
    comm: str
    limit_cgroup: str | None  # None if the machine ran out of memory
    symbol: str | None  # with the measure "memory", the function that held the most


def read_usage(pointer: int, strings: StringCache) -> Usage:
    members = list(USAGE.unpack(USAGE.view_at(pointer)))
    return make_tuple(Usage, (*members[:6], *convert_negative_to_none(members[6:9]),
                              *(strings[name] for name in members[9:])))


def read_oom_kill(pointer: int, strings: StringCache) -> OomKill:
    members = list(OOM_KILL.unpack(OOM_KILL.view_at(pointer)))
    return make_tuple(OomKill, (*convert_negative_to_none(members[:4]),
                                *(strings[name] for name in members[4:])))
