"""Leaks objects among temporary ones, for each count on stdin. Both are too large for pymalloc."""

import sys

OBJECT_SIZE = 1000
cache = [None] * 100_000


def leak_object(index):
    cache[index] = bytes(OBJECT_SIZE)


def create_temporary():
    return bytes(OBJECT_SIZE)


def handle_requests(request_count):
    for index in range(request_count):
        temporaries = create_temporary(), create_temporary(), create_temporary()
        leak_object(index)
        del temporaries


for line in sys.stdin:
    handle_requests(int(line))
    print(line, end="", flush=True)
