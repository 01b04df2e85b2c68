"""ctypes bindings for sysreport.h: loads libsysreport and converts its errors to exceptions."""

from __future__ import annotations

import ctypes
import errno
import functools
import os
import shutil
import struct
from collections.abc import Iterable
from ctypes import POINTER, c_char_p, c_double, c_int, c_size_t, c_uint, c_void_p
from typing import Literal, Union

SONAME = "libsysreport.so.0"
LINES, INLINES, INCLUSIVE, MY_CODE, SHARES, SERVICES = 1, 2, 4, 64, 128, 256
ALL_PROCESSES = 1024
MEASURE_FLAGS = {"cpu": 0, "off-cpu": 8, "wall": 16, "wakers": 32, "memory": 512}

Argument = Union[str, bytes, "os.PathLike[str]"]
Measure = Literal["cpu", "off-cpu", "wall", "wakers", "memory"]


class Error(OSError):
    """An error reported by libsysreport. `errno` identifies the kind of error."""

    def __str__(self) -> str:
        return self.strerror or ""


class NotInstalledError(Error):
    """libsysreport cannot be loaded."""


class NoProcessError(Error, ProcessLookupError):
    """The process does not exist or has exited."""


class NoSamplesError(Error):
    """No samples were recorded, or none match the specification."""


class ClosedError(Error):
    """The resolver or profile has been closed."""


class Layout(struct.Struct):
    """The layout of a libsysreport struct. Unpacking all members at once is faster than ctypes."""

    def __init__(self, members: str) -> None:
        super().__init__(members)
        self.view_at = (ctypes.c_char * self.size).from_address


FRAME, PLACE, ROW, STACK = map(Layout, ["5P2I", "Q3PqP", "P2Q2d7P4q", "2PQdPI"])
# The members that version 0.2 appended, which a library of version 0.1 does not have.
ROW_EXTENSION = Layout(f"{ROW.size}xP2d6Pq5dP2q")
STACK_EXTENSION = Layout(f"{STACK.size}xPd3P2dPq")
DIFFERENCE, USAGE, OOM_KILL = map(Layout, ["Q2dPdIq", "9q8P", "d3q4P"])


class Recording(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t), ("command", POINTER(c_char_p)), ("seconds", c_double),
        ("event", c_char_p), ("keep", c_char_p), ("pid", c_int), ("frequency", c_uint)]


_OUT = POINTER(c_void_p)
_SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "error": (c_char_p, []),
    "list_size": (c_size_t, [c_void_p]),
    "list_place": (c_void_p, [c_void_p, c_size_t]),
    "list_row": (c_void_p, [c_void_p, c_size_t]),
    "list_stack": (c_void_p, [c_void_p, c_size_t]),
    "list_close": (None, [_OUT]),
    "resolver_open_file": (c_int, [c_char_p, _OUT]),
    "resolver_open_pid": (c_int, [c_int, _OUT]),
    "resolver_open_kernel": (c_int, [_OUT]),
    "resolver_close": (None, [_OUT]),
    "resolver_lookup": (c_int, [c_void_p, c_void_p, c_size_t, c_uint, _OUT]),
    "resolver_find": (c_int, [c_void_p, c_char_p, c_uint, _OUT]),
    "resolver_warnings": (c_char_p, [c_void_p]),
    "profile_query": (c_int, [c_char_p, POINTER(c_char_p), c_uint, _OUT]),
    "profile_record": (c_int, [POINTER(Recording), c_uint, _OUT]),
    "profile_close": (None, [_OUT]),
    "profile_rows": (c_int, [c_void_p, c_char_p, c_uint, _OUT]),
    "profile_stacks": (c_int, [c_void_p, _OUT]),
    "profile_status": (c_int, [c_void_p]),
    "profile_warnings": (c_char_p, [c_void_p]),
}
# The functions that version 0.2 of the library added.
_OPTIONAL_SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "profile_measure": (c_char_p, [c_void_p]),
    "profile_format_openmetrics": (c_int, [c_void_p, _OUT]),
    "profile_usage": (c_int, [c_void_p, c_char_p, _OUT]),
    "profile_oom_kills": (c_int, [c_void_p, _OUT]),
    "list_usage": (c_void_p, [c_void_p, c_size_t]),
    "list_oom_kill": (c_void_p, [c_void_p, c_size_t]),
}


def _get_library_paths() -> list[str]:
    if os.environ.get("SYSPROFD_LIBRARY"):
        return [os.environ["SYSPROFD_LIBRARY"]]
    # The dynamic loader does not search a private prefix, or /usr/local until ldconfig has run.
    daemon = shutil.which("sysprofd")
    if not daemon:
        return [SONAME]
    bin_directory = os.path.dirname(os.path.realpath(daemon))
    return [SONAME,
            *(f"{bin_directory}/{subdirectory}/{SONAME}" for subdirectory in ("../lib", ".libs"))]


def _is_extended(library: ctypes.CDLL) -> bool:
    return hasattr(library, "sysreport_profile_measure")


def has_extensions() -> bool:
    """Return whether the library has the functions and struct members of version 0.2."""
    return _is_extended(load_library())


def require_extensions(method: str) -> None:
    if not has_extensions():
        raise Error(errno.ENOTSUP, f"{method}() needs libsysreport 0.2")


@functools.lru_cache(maxsize=None)
def load_library() -> ctypes.CDLL:
    errors = []
    for path in _get_library_paths():
        try:
            library = ctypes.CDLL(path)
            signatures = _SIGNATURES | (_OPTIONAL_SIGNATURES if _is_extended(library) else {})
            for name, (result, arguments) in signatures.items():
                function = getattr(library, f"sysreport_{name}")
                function.restype, function.argtypes = result, arguments
            return library
        except (OSError, AttributeError) as error:
            errors.append(error)
    raise NotInstalledError(
        errno.ENOENT,
        f"the sysprofd tools are not installed ({errors[0]}); this package needs them: run "
        f"'make install' in their build, or set SYSPROFD_LIBRARY to the path of {SONAME}")


def create_handle(name: str, *arguments: object) -> c_void_p:
    """Call sysreport_`name` and return the handle that it stores in its last parameter."""
    handle = c_void_p()
    code = -getattr(load_library(), f"sysreport_{name}")(*arguments, ctypes.byref(handle))
    if code:
        error_classes = {errno.ESRCH: NoProcessError, errno.ENODATA: NoSamplesError,
                         errno.EBADF: ClosedError}
        raise error_classes.get(code, Error)(code, decode_string(load_library().sysreport_error()))
    return handle


def get_profile_measure(profile: c_void_p) -> str:
    """Return the measure of `profile`. Version 0.1 of the library has only CPU profiles."""
    if not has_extensions():
        return "cpu"
    return decode_string(load_library().sysreport_profile_measure(profile))


def decode_string(raw: bytes) -> str:
    """Decode `raw` as UTF-8. Invalid bytes become escapes, so that any name can be printed."""
    return raw.decode("utf-8", "backslashreplace")


def encode_argument(argument: Argument) -> bytes:
    raw = os.fsencode(argument)
    if b"\0" in raw:
        raise ValueError(f"embedded null byte in argument {argument!r}")
    return raw


def encode_arguments(arguments: Iterable[Argument]) -> ctypes.Array[c_char_p]:
    """Encode `arguments` as a NULL-terminated array of C strings."""
    encoded = [encode_argument(argument) for argument in arguments]
    return (c_char_p * (len(encoded) + 1))(*encoded)


def check_positive(number: int, name: str) -> int:
    """Return `number` if it is a positive C int. ctypes would silently truncate a larger value."""
    if not 0 < number < 1 << 31:
        raise ValueError(f"{name}: {number} is out of range (1 to {(1 << 31) - 1})")
    return number


def build_flags(lines: bool, inlines: bool, measure: Measure = "cpu", my_code: bool = False,
                shares: bool = False, services: bool = False, all_processes: bool = False) -> int:
    if measure not in MEASURE_FLAGS:
        raise ValueError(f"measure: {measure!r} is not one of {', '.join(MEASURE_FLAGS)}")
    options = {LINES: lines, INLINES: inlines, MY_CODE: my_code, SHARES: shares, SERVICES: services,
               ALL_PROCESSES: all_processes}
    return MEASURE_FLAGS[measure] | sum(flag for flag, is_set in options.items() if is_set)
