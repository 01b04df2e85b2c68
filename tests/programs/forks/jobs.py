"""Forks one process per job. Reads "KIND COUNT" lines from stdin, and prints "done" for each."""

import os
import sys
import time

CALL_DEPTH = 40


def burn_cpu(seconds):
    deadline = time.process_time() + seconds
    while time.process_time() < deadline:
        total = 0
        for i in range(5000):
            total = (total * 31 + i) % 1000003


def define_function(name, body="burn_cpu(seconds)"):
    exec(f"def {name}(seconds): {body}", globals())
    return globals()[name]


# The chain has more functions than one CPython sample can carry metadata for.
define_function("inherited_inner")
for depth in range(CALL_DEPTH):
    define_function(f"level{depth}", f"level{depth + 1}(seconds)")
define_function(f"level{CALL_DEPTH}", "inherited_inner(seconds)")
inherited_outer = define_function("inherited_outer", "level0(seconds)")


def run_job(kind, number):
    with open("/proc/self/comm", "w") as comm:
        comm.write(f"{kind}{number:03}")
    if kind == "warmup":
        burn_cpu(0.01)
    elif kind == "inherited":
        inherited_outer(0.01)
    else:
        define_function(f"Own{number:03}")(0.5 if number % 16 == 0 else 0.004)


print("ready", flush=True)
for line in sys.stdin:
    kind, count = line.split()
    for number in range(int(count)):
        pid = os.fork()
        if pid == 0:
            run_job(kind, number)
            os._exit(0)
        if kind == "own":
            define_function(f"Own{500 + number}")
        assert os.waitpid(pid, 0)[1] == 0
    print("done", flush=True)
