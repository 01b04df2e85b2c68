#!/usr/bin/python3
"""Resolve random addresses with libsysreport.

Compare the results with those of llvm-symbolizer, and the CPU time with the fastest of
llvm-symbolizer, addr2line and eu-addr2line.
"""

import bisect
import collections
import glob
import math
import os
import pathlib
import random
import re
import resource
import shutil
import subprocess
import sys
import tempfile

sys.dont_write_bytecode = True
from measure import BENCH_DIRECTORY, BIN, capture_output  # noqa: E402

SOURCE = BENCH_DIRECTORY.parents[1]
COUNT = 100_000
# HotSpot serves as a large C++ program; openjdk-17-dbg has its debug information.
FILES = ["/usr/lib/x86_64-linux-gnu/libc.so.6", "/usr/lib/x86_64-linux-gnu/libLLVM-14.so.1",
         "/usr/lib/jvm/java-17-openjdk-*/lib/server/libjvm.so"]
FROM_PYTHON = """
import resource, sys, time, sysprofd
def cpu():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
addresses = [int(line, 16) for line in sys.stdin]
start = cpu()
places = sysprofd.Resolver(sys.argv[1]).resolve_all(addresses)
resolved = cpu()
for place in places:
    pass
print(resolved - start, cpu() - start, file=sys.stderr)
"""


def generate_addresses(path, count, seed):
    start, size = (int(field, 16) for field in re.search(
        r" \.text +\w+ +(\w+) \w+ (\w+)", capture_output("readelf", "-SW", path)).groups())
    rng = random.Random(seed)
    return [start + rng.randrange(size) for _ in range(count)]


def run_timed(command, addresses, timeout=300, **environment):
    """Run `command` on `addresses`. Return its CPU seconds (infinity on timeout) and result."""
    with tempfile.TemporaryFile("w+") as input_file, tempfile.TemporaryFile("w+") as output_file:
        input_file.writelines(f"{address:#x}\n" for address in addresses)
        input_file.seek(0)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        result = subprocess.run(
            command, stdin=input_file, stdout=output_file, stderr=subprocess.PIPE, text=True,
            env={**os.environ, "DEBUGINFOD_URLS": "", **environment},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(timeout),) * 2))
        cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        assert result.returncode in (0, -9), (command, result.stderr)
        output_file.seek(0)
        result.stdout = output_file.read()
    return math.inf if result.returncode else cpu_seconds, result


def build_client(directory):
    program, libraries = directory / "library_lookup", BIN / ".libs"
    capture_output("gcc", "-O2", "-o", program, SOURCE / "tests/programs/library_lookup.c",
                   f"-I{SOURCE}/libpp/api", f"-L{libraries}", f"-Wl,-rpath,{libraries}",
                   "-lsysreport")
    return program


def parse_frames(output_text):
    """Return each address's frames, innermost first, as (function, file base name, line)."""
    frame = re.compile(r"(.*)\n(?:.*/)?(.*?):(\d+)")
    return [frame.findall(block) for block in output_text.split("\n\n")[:-1]]


class Symbols:
    """The symbol table according to nm, used as the reference for function names."""

    def __init__(self, path):
        link = re.search(r"\]\s+(\S+)",
                         capture_output("readelf", "-p", ".gnu_debuglink", path) + "] -")[1]
        build_id = re.search(r"Build ID: (..)(\w+)", capture_output("readelf", "-n", path))
        by_id = build_id and "/usr/lib/debug/.build-id/{}/{}.debug".format(*build_id.groups())
        listing = capture_output("nm", "-DS", "--defined-only", path)
        for item in path, by_id, os.path.join(os.path.dirname(path), link):
            if item and os.path.isfile(item):
                listing += capture_output("nm", "-S", "--defined-only", item)
        self.extents = collections.defaultdict(set)
        for start, size, name in re.findall(r"(?m)^(\w+) (?:(\w\w+) )?\w ([^@\n]+)", listing):
            self.extents[name].add((int(start, 16), int(size or "0", 16)))
        self.starts = sorted(start for item in self.extents.values() for start, _ in item)
        self.cold = [name for name in self.extents if name.endswith(".cold")]

    def is_cold_part_of(self, name, address):
        return any(self.extents[cold[:-5]] & self.extents[name] and self.contains_address(cold,
                                                                                          address)
                   for cold in self.cold)

    def is_last_label(self, name, address):
        last = self.starts[bisect.bisect(self.starts, address) - 1]
        return (last, 0) in self.extents[name]

    def contains_address(self, name, address):
        return any(start <= address < start + size for start, size in self.extents[name])


def classify_difference(symbols, address, ours, theirs):
    """Classify the difference between two results. Upper-case categories are unexplained."""
    our_name, their_name = ours[-1][0], theirs[-1][0].partition("@")[0]
    our_positions, their_positions = ([frame[1:] for frame in frames] for frames in (ours, theirs))
    if our_positions != their_positions:
        if their_positions == [(theirs[0][1], "0")] and our_positions == [("??", "0")]:
            return "no line; llvm-symbolizer takes a file from the symbol table"
        return "OTHER LINES"
    if ours[:-1] != theirs[:-1]:
        return "OTHER INLINED FUNCTIONS"
    if our_name == their_name:
        return "the same"
    if symbols.contains_address(our_name, address):
        return "another name of the same code"
    if symbols.contains_address(our_name + ".cold", address) or symbols.is_cold_part_of(our_name,
                                                                                        address):
        return "a cold part, named after its function"
    if symbols.is_last_label(our_name, address):
        return "after a label without a size"
    if our_name == "??" and not symbols.contains_address(their_name, address):
        return "no name: padding or unnamed code, past the end of the symbol before it"
    return "ANOTHER NAME"


def compare_results(path, addresses, ours, theirs):
    """Group the addresses and both tools' results by the category of their difference."""
    symbols, kinds = Symbols(path), collections.defaultdict(list)
    for results in zip(addresses, parse_frames(ours), parse_frames(theirs), strict=True):
        kinds[classify_difference(symbols, *results)].append(results)
    return kinds


def build_llvm_command(path):
    return ["llvm-symbolizer", "--no-demangle", "--inlines", f"--obj={path}"]


def print_result(label, seconds, peer, target=None):
    ratio = peer / seconds
    verdict = "" if target is None else f">= {target}x" + "  MISSED" * (ratio < target)
    print(f"  {label:44} {1e3 * seconds:9.0f} {1e3 * peer:9.0f} {ratio:8.1f}x  {verdict}",
          flush=True)


def measure_file(path, temp_dir):
    addresses = generate_addresses(path, COUNT, 1)
    client = [build_client(temp_dir), path]
    cache = {"XDG_CACHE_HOME": str(temp_dir / "cache")}
    fastest, reference = run_timed(build_llvm_command(path), addresses)
    name = "llvm-symbolizer"
    for peer in "addr2line", "eu-addr2line":
        fastest, name = min(
            (fastest, name), (run_timed([peer, "-f", "-i", "-e", path], addresses, fastest)[0],
                              peer))

    print(f"{path}\n  {'CPU, ms':44} {'sysprofd':>9} {name:>9}")
    first, results = run_timed(client, addresses, **cache)
    print_result("the first time", first, fastest, 1)
    warm_runs = [run_timed(client, addresses, **cache) for _ in range(3)]
    print_result("again", min(seconds for seconds, _ in warm_runs), fastest, 5)
    python = [[float(field) for field in run_timed(
        [sys.executable, "-B", "-c", FROM_PYTHON, path], addresses, **cache,
        PYTHONPATH=str(SOURCE / "python"), SYSPROFD_LIBRARY=str(BIN / ".libs/libsysreport.so")
    )[1].stderr.split()] for _ in range(2)]
    print_result("other addresses",
                 run_timed(client, generate_addresses(path, COUNT, 2), **cache)[0], fastest, 5)
    from_c = min(float(result.stderr) for _, result in warm_runs)
    print_result("the batch from Python, beside C", min(python)[0], from_c, 0.5)
    print_result("  with a Place made of every answer", min(python)[1], from_c)
    shutil.rmtree(temp_dir / "cache")

    located = sum(frames[0][2] != "0" for frames in parse_frames(results.stdout))
    print(f"  {located:7} have a line. Compared with llvm-symbolizer:")
    for kind, cases in sorted(compare_results(path, addresses, results.stdout,
                                              reference.stdout).items()):
        print(f"  {len(cases):7} {kind}")
        for address, ours, theirs in cases[:3 * kind.isupper()]:
            print(f"          {address:#x}: {ours}, not {theirs}")


def main(paths=()):
    with tempfile.TemporaryDirectory(prefix="sysprofd-bench-") as temp_dir:
        for path in paths or [glob.glob(pattern)[0] for pattern in FILES]:
            measure_file(path, pathlib.Path(temp_dir))


if __name__ == "__main__":
    main(sys.argv[1:])
