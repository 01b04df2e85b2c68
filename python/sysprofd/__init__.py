"""Resolve addresses, and record and query profiles. A thin wrapper around libsysreport."""

from ._memory import OomKill, Usage
from ._native import ClosedError, Error, NoProcessError, NoSamplesError, NotInstalledError
from ._profile import Profile, query, record
from ._resolver import Place, Resolver
from ._results import Frame
from ._rows import Row, Stack

__all__ = [
    "ClosedError", "Error", "Frame", "NoProcessError", "NoSamplesError", "NotInstalledError",
    "OomKill", "Place", "Profile", "Resolver", "Row", "Stack", "Usage", "query", "record",
]
