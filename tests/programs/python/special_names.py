"""special_names.py NAMES COMMAND...: use CPU time under each name in the JSON list NAMES.

COMMAND flushes the recorder. It runs before the workload so that the recorder attaches, and after
it so that the recorder reads the names while the process is alive.
"""

import ctypes
import json
import subprocess
import sys
import time


def burn_cpu():
    end = time.process_time() + 0.02
    while time.process_time() < end:
        sum([number * number for number in range(300)])


ctypes.CDLL(None).prctl(15, b"=1+1;\"<\n\x1b[2J\xe2\x82")
codes = [burn_cpu.__code__.replace(co_name=name, co_qualname=name, co_filename=name + ".py")
         for name in json.loads(sys.argv[1])]
burn_cpu()
subprocess.run(sys.argv[2:], check=True)
for code in codes:
    exec(code)
subprocess.run(sys.argv[2:], check=True)
