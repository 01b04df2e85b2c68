"""Python calls embedded Ruby, which calls back. The argument is the path of ruby_runner."""

import ctypes
import sys

DEFINITIONS = b"""
def ruby_inner; i = 0; i += 1 while i < 200_000; end
def ruby_outer; ruby_inner; call_host; end
"""


def python_inner():
    total = 0
    for i in range(200000):
        total = (total * 31 + i) % 1000003


def python_outer():
    runner.run_ruby()


runner = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
callback = ctypes.CFUNCTYPE(None)(python_inner)
runner.start_ruby(callback, DEFINITIONS)
python_outer()
print("ready", file=sys.stderr, flush=True)
while True:
    python_outer()
