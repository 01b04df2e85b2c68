"""Write line tables with Python's own decoding of them, for line_tables.c to compare."""

import argparse
import asyncio.base_events
import dis
import pathlib
import struct
import sys

LARGE_LINE_DELTAS = "def f(x):\n while x:" + "\n" * 5000 + "  x = [" + "x, " * 300 + "]\n"


def get_line_numbers(code):
    if sys.version_info >= (3, 10):
        return [line or 0 for start, end, line in code.co_lines() for _ in range(start, end, 2)]
    starts, lines = dict(dis.findlinestarts(code)), [0]
    for position in range(0, len(code.co_code), 2):
        lines.append(starts.get(position, lines[-1]))
    return lines[1:]


def write_code_object(code):
    table = code.co_linetable if sys.version_info >= (3, 10) else code.co_lnotab
    lines = get_line_numbers(code)
    sys.stdout.buffer.write(struct.pack(
        f"<4I{len(table)}s{len(lines)}I",
        sys.version_info.minor, code.co_firstlineno, len(table), len(lines), table, *lines))
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            write_code_object(constant)


for module in argparse, asyncio.base_events:
    write_code_object(compile(pathlib.Path(module.__file__).read_bytes(), "", "exec"))
write_code_object(compile(LARGE_LINE_DELTAS, "", "exec"))
