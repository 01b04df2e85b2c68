"""Classes shared by resolvers and profiles: handles, result lists and frames."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar, overload

from . import _native
from ._native import FRAME, decode_string

Item = TypeVar("Item")
AnyHandle = TypeVar("AnyHandle", bound="Handle")


class Frame(NamedTuple):
    """A function in a stack or in a chain of inlined calls. Unknown fields are None."""

    function: str | None
    file: str | None
    line: int | None
    inlined: bool
    image: str
    raw_function: str | None


class StringCache(dict[int, Any]):
    """Caches the decoded strings of one result list by address. NULL maps to None."""

    def __missing__(self, address: int) -> str | None:
        decoded = self[address] = decode_string(ctypes.string_at(address)) if address else None
        return decoded


#: Constructs a named tuple twice as fast as calling its class.
make_tuple: Callable[[type[Item], tuple[Any, ...]], Item] = tuple.__new__


def read_frames(address: int, strings: StringCache) -> tuple[Frame, ...]:
    frames = []
    while address:
        address, name, raw_name, image, file, line, inlined = FRAME.unpack(FRAME.view_at(address))
        frames.append(make_tuple(Frame, (strings[name], strings[file], line or None, inlined != 0,
                                         strings[image], strings[raw_name])))
    return tuple(frames)


class PointerOwner:
    """Owns a libsysreport pointer and closes it when garbage-collected; it cannot be copied."""

    def __init__(self, kind: str, pointer: ctypes.c_void_p) -> None:
        self._pointer = pointer
        self._close = getattr(_native.load_library(), f"sysreport_{kind}_close")

    def __del__(self) -> None:
        if hasattr(self, "_close"):
            self._close(self._pointer)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"cannot copy or pickle a {type(self).__name__} object; copy its items instead")


class Results(PointerOwner, Sequence[Item]):
    """A libsysreport list whose items are converted to Python objects on access."""

    def __init__(self, pointer: ctypes.c_void_p, kind: str,
                 convert: Callable[[int, StringCache], Item]) -> None:
        super().__init__("list", pointer)
        self._indexes = range(_native.load_library().sysreport_list_size(pointer))
        self._get_pointer = getattr(_native.load_library(), f"sysreport_list_{kind}")
        self._convert = convert
        self._strings = StringCache()

    def _get_item(self, index: int) -> Item:
        return self._convert(self._get_pointer(self._pointer, index), self._strings)

    def __len__(self) -> int:
        return len(self._indexes)

    def __iter__(self) -> Iterator[Item]:
        return map(self._get_item, self._indexes)

    @overload
    def __getitem__(self, index: int) -> Item:
        ...

    @overload
    def __getitem__(self, index: slice) -> list[Item]:
        ...

    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        if isinstance(index, slice):
            return [self._get_item(position) for position in self._indexes[index]]
        return self._get_item(self._indexes[index])

    def __repr__(self) -> str:
        return f"<{len(self)} results: {self[:3]}{' ...' * (len(self) > 3)}>"


class Handle(PointerOwner):
    """A thread-safe context manager for a resolver or profile. Results outlive close()."""

    def __init__(self, kind: str, pointer: ctypes.c_void_p) -> None:
        super().__init__(kind, pointer)
        self._kind = kind
        self._lock = threading.RLock()

    def close(self) -> None:
        with self._lock:
            self._close(self._pointer)

    def __enter__(self: AnyHandle) -> AnyHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _create_list(self, name: str, *arguments: object) -> ctypes.c_void_p:
        with self._lock:
            return _native.create_handle(f"{self._kind}_{name}", self._pointer, *arguments)

    @property
    def warnings(self) -> list[str]:
        """Warnings about lost or unreadable data, one per item."""
        with self._lock:
            get_warnings = getattr(_native.load_library(), f"sysreport_{self._kind}_warnings")
            return decode_string(get_warnings(self._pointer)).splitlines()
