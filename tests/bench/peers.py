"""Compare the top ten Python functions by self time with those of py-spy and PyPy's vmprof."""

import collections
import re
import shutil
import signal
import struct
import subprocess
import time

from measure import BENCH_DIRECTORY, BIN, capture_output

SOURCE_TOOLS = BENCH_DIRECTORY.parent / "programs" / "python" / "source_tools.py"
# Other tools cannot name code that is compiled while vmprof runs, so a signal starts it later.
UNDER_VMPROF = """import _vmprof, os, runpy, signal, sys
out = open(sys.argv[1], "wb")
signal.signal(signal.SIGUSR1, lambda *_: _vmprof.enable(out.fileno(), 0.004, 0, 0, 0, 0))
signal.signal(signal.SIGUSR2, lambda *_: (_vmprof.disable(), os._exit(0)))
runpy.run_path(sys.argv[2])"""
SAMPLE, NAME, TRAILER, HEADER, START, METADATA = 1, 2, 3, 5, 6, 7
INTERPRETED, COMPILED = 1, 3


def count_leaves(folded, pattern):
    """Count the samples in `folded` by the last match of `pattern` in each stack."""
    counts = collections.Counter()
    for line in folded.splitlines():
        stack, _, count = line.rpartition(" ")
        for name in re.findall(pattern, stack)[-1:]:
            counts[name] += int(count)
    return counts


def count_sysprofd_leaves(store):
    """Count our leaf functions, including inlined ones. Strip class names, as other tools do."""
    folded = capture_output(BIN / "sysreport", "--session-dir", store, "--format=folded")
    return count_leaves(re.sub(r"_\[j\](?:;[^;]*_\[i\])*;([^;]*)_\[i\]", r";\1_[j]", folded),
                        r"([^;.]*)_\[j\]")


def count_vmprof_leaves(path):
    ids, names = collections.Counter(), {}
    with path.open("rb") as file:
        def read_words(count):
            return struct.unpack(f"{count}q", file.read(8 * count))

        read_words(5)
        while (marker := file.read(1)[0]) != TRAILER:
            if marker == SAMPLE:
                count, depth = read_words(2)
                stack = read_words(depth + 1)[:-1]
                codes = [code for tag, code in zip(stack[::2], stack[1::2])
                         if tag in (INTERPRETED, COMPILED) and code]
                ids.update(codes[:1] * count)
            elif marker == NAME:
                code, length = read_words(2)
                names[code] = file.read(length).decode().split(":")[1]
            elif marker == HEADER:
                file.read(file.read(4)[3])
            elif marker == START:
                read_words(3)
            elif marker == METADATA:
                file.read(*read_words(1))
                file.read(*read_words(1))
    counts = collections.Counter()
    for code, count in ids.items():
        counts[names.get(code)] += count
    return counts


def compare_top_functions(name, peer, ours, theirs, print_result):
    first, second = ({name for name, _ in counts.most_common(10)} for counts in (ours, theirs))
    gap = max(abs(ours[key] / ours.total() - theirs[key] / theirs.total())
              for key in first | second)
    print_result(name, f"of {peer}'s top ten, in ours", len(first & second))
    print_result(name, "  the largest gap, points", 100 * gap)


def start_recording(store, pid, seconds):
    return subprocess.Popen([BIN / "sysprofd", "--session-dir", store, "--pid", str(pid),
                             "--frequency", "999", "--duration", str(seconds)],
                            stderr=subprocess.DEVNULL)


def compare_with_py_spy(temp_dir, seconds, print_result):
    with subprocess.Popen([BENCH_DIRECTORY / "workloads" / "python"]) as python:
        try:
            time.sleep(2)
            with start_recording(temp_dir / "python", python.pid, seconds):
                capture_output("py-spy", "record", "--pid", python.pid, "--rate", 150, "--format",
                               "raw",
                               "--duration", seconds, "--output", temp_dir / "py-spy")
        finally:
            python.kill()
    theirs = count_leaves((temp_dir / "py-spy").read_text(), r"(?:^|;)([^; ]*) \(")
    compare_top_functions("python", "py-spy", count_sysprofd_leaves(temp_dir / "python"), theirs,
                          print_result)


def compare_with_vmprof(temp_dir, seconds, print_result):
    with subprocess.Popen(["/usr/bin/pypy3", "-Bc", UNDER_VMPROF, temp_dir / "vmprof",
                           SOURCE_TOOLS], stdout=subprocess.PIPE) as pypy:
        try:
            pypy.stdout.readline()
            pypy.send_signal(signal.SIGUSR1)
            start_recording(temp_dir / "pypy", pypy.pid, seconds).wait()
        finally:
            pypy.send_signal(signal.SIGUSR2)
    theirs = count_vmprof_leaves(temp_dir / "vmprof")
    compare_top_functions("pypy", "vmprof", count_sysprofd_leaves(temp_dir / "pypy"), theirs,
                          print_result)


def compare_with_peers(temp_dir, seconds, print_result):
    compare_with_vmprof(temp_dir, seconds, print_result)
    if shutil.which("py-spy"):
        compare_with_py_spy(temp_dir, seconds, print_result)
    else:
        print("py-spy is not in PATH, so CPython was not compared")
