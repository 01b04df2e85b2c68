"""Workloads with known stacks, for CPython and PyPy: shapes.py NAME [ITERATIONS]."""

import asyncio
import ctypes
import os
import sys
import threading
import zlib


def burn_cpu(iterations):
    total = 0
    for i in range(iterations):
        total = (total * 31 + i) % 1000003
    return total


# PyPy runs faster, and inlines the loops unless they are long.
UNIT = 100000 if sys.implementation.name == "pypy" else 3000


class Ledger:
    def heavy(self):
        burn_cpu(3 * UNIT)

    def light(self):
        burn_cpu(UNIT)


def split():
    ledger = Ledger()
    ledger.heavy()  # three parts
    ledger.light()  # one part


def lines():
    numbers = range(10000)
    sum(numbers), sum(numbers), sum(numbers)  # three sums
    sum(numbers)  # one sum


def produce():
    for _ in range(10):
        yield burn_cpu(UNIT)


def consume():
    sum(produce())


async def inner():
    await asyncio.sleep(0)
    burn_cpu(10 * UNIT)


async def outer():
    await inner()


def coroutine():
    asyncio.run(outer())


class Account:
    def __init__(self):
        burn_cpu(UNIT)


def construct():
    for _ in range(10):
        Account()


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
def compare(first, second):
    burn_cpu(UNIT)
    return 0


def callback():
    ctypes.CDLL(None).qsort((ctypes.c_int * 8)(), 8, 4, compare)


def größe():
    burn_cpu(5 * UNIT)


def 関数():
    größe()


def descend(depth):
    return descend(depth - 1) if depth else burn_cpu(10 * UNIT)


def deep():
    descend(500)


def mixed():
    for part in consume, coroutine, construct, callback, 関数, deep:
        part()


def too_deep():
    sys.setrecursionlimit(5000)
    descend(2000)


def compress(data=os.urandom(1 << 18)):
    while True:
        zlib.compress(data)  # releases the GIL


def threads():
    threading.Thread(target=compress, daemon=True).start()
    while True:
        split()


def in_child():
    burn_cpu(UNIT)


def forks():
    for _ in range(4):
        if not os.fork():
            for _ in range(100):
                in_child()
            os._exit(0)
        os.wait()


def churn():
    """Run short-lived functions at reused addresses. caller_N calls generated_N."""
    for n, caller in enumerate(CALLERS):
        scope = {"burn_cpu": burn_cpu}
        name = f"generated_{n}" + "_" * 80  # gives all names the same suffix
        exec(f"def {name}(): burn_cpu({UNIT})", scope)
        caller(scope.pop(name))


def churn_paths():
    """Like churn(), but with one function name, in files whose paths have the same suffix."""
    for n, caller in enumerate(CALLERS):
        scope = {"burn_cpu": burn_cpu}
        path = f"/release_{n}/{'x' * 80}.py"
        exec(compile(f"def generated(): burn_cpu({UNIT})", path, "exec"), scope)
        caller(scope.pop("generated"))


def make_caller(n):
    scope = {}
    exec(f"def caller_{n}(function): function()", scope)
    return scope[f"caller_{n}"]


CALLERS = [make_caller(n) for n in range(10)]


def hash_value(x):
    return (x * x + 7) % 1000003 % 10007 % 101


def inlining():
    total = 0
    for i in range(UNIT):
        total += hash_value(i)


def main():
    workload = globals()[sys.argv[1]]
    print("ready", flush=True)
    for _ in range(int(sys.argv[2]) if sys.argv[2:] else sys.maxsize):
        workload()


main()
