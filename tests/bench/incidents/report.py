"""A batch job that uses one CPU for the number of seconds in its argument."""

import sys
import time


def aggregate_rows() -> int:
    return sum(map(hash, range(100_000)))


deadline = time.monotonic() + float(sys.argv[1])
while time.monotonic() < deadline:
    aggregate_rows()
