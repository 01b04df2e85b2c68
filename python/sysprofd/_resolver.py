"""The Resolver class, which maps addresses to symbols and symbols to addresses."""

from __future__ import annotations

import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from . import _native
from ._native import PLACE, Argument, build_flags
from ._results import Frame, Handle, Results, StringCache, read_frames, make_tuple


class Place(NamedTuple):
    """The symbol and source position of an address. Unknown fields are None."""

    address: int
    function: str | None
    offset: int
    file: str | None  # file and line belong to the innermost frame
    line: int | None
    image: str | None
    raw_function: str | None
    frames: tuple[Frame, ...]  # innermost first; the last is `function` itself


def _read_place(pointer: int, strings: StringCache) -> Place:
    address, image, name, raw_name, offset, frame = PLACE.unpack(PLACE.view_at(pointer))
    frames = read_frames(frame, strings)
    file, line = frames[0][1:3] if frames else (None, None)
    return make_tuple(Place, (address, strings[name], offset, file, line, strings[image],
                              strings[raw_name],
                              frames))


class Resolver(Handle):
    """Resolves the link-time addresses of a file, or those of a live process or the kernel."""

    def __init__(self, file: Argument | None = None, *, pid: int | None = None,
                 kernel: bool = False) -> None:
        if (file is not None) + (pid is not None) + kernel != 1:
            raise TypeError("exactly one of file, pid and kernel must be specified; "
                            f"got {file=}, {pid=}, {kernel=}")
        if file is not None:
            pointer = _native.create_handle("resolver_open_file", _native.encode_argument(file))
        elif pid is not None:
            pointer = _native.create_handle("resolver_open_pid", _native.check_positive(pid, "pid"))
        else:
            pointer = _native.create_handle("resolver_open_kernel")
        super().__init__("resolver", pointer)

    def resolve(self, address: int, *, lines: bool = True, inlines: bool = True) -> Place:
        return self.resolve_all([address], lines=lines, inlines=inlines)[0]

    def resolve_all(self, addresses: Iterable[int], *, lines: bool = True,
                    inlines: bool = True) -> Sequence[Place]:
        """Return a Place for each of `addresses`, in the same order."""
        packed = array.array("Q", list(addresses))
        results = self._create_list("lookup", *packed.buffer_info(), build_flags(lines, inlines))
        return Results(results, "place", _read_place)

    def find(self, pattern: str, *, lines: bool = True) -> Sequence[Place]:
        """Return the start of each function whose name matches the glob `pattern`, by address."""
        results = self._create_list("find", _native.encode_argument(pattern),
                                    build_flags(lines, False))
        return Results(results, "place", _read_place)
