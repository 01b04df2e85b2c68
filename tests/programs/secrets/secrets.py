"""secrets.py COMMAND...: use CPU time in code whose file names contain $SECRET.

COMMAND flushes the recorder. It runs before the workload so that the recorder attaches, and after
it so that the recorder reads the names while the process is alive.
"""

import os
import subprocess
import sys
import time

SECRET = os.environ["SECRET"]
FILES = {"in_url": f"https://user:{SECRET}@example.org/a.py?key={SECRET}",
         "in_source": f"password = '{SECRET}'", "in_plain": "<frozen plain>"}
SOURCE = """def {0}():
    end = time.process_time() + 0.06
    while time.process_time() < end:
        sum(range(300))
{0}()"""

exec(SOURCE.format("warm_up"), {"time": time})
subprocess.run(sys.argv[1:], check=True)
# PyPy's names can be read only until the garbage collector frees the code.
CODE_OBJECTS = [compile(SOURCE.format(name), file, "exec") for name, file in FILES.items()]
for code in CODE_OBJECTS:
    exec(code, {"time": time})
subprocess.run(sys.argv[1:], check=True)
