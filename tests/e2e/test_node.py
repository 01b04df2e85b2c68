"""Tests JavaScript frames in Node. SYSPROFD_TEST_NODES lists other binaries or their prefixes."""

import collections
import contextlib
import functools
import itertools
import json
import math
import os
import random
import re
import shutil
import signal
import subprocess
import time

import pytest

from harness import (PROGRAMS, SIGMA_COUNT, Stacks, compile_c, get_cpu_seconds, run_command,
                     run_in_background, wait_for_cpu_time, wait_until)

pytestmark = pytest.mark.usefixtures("shared_symbols")

SCRIPTS = PROGRAMS / "node"
TYPESCRIPT = "/usr/share/nodejs/typescript"
UNKNOWN = "(unknown JavaScript)"
# Without on-stack replacement, a script's top-level loop never inlines the function under test.
EXPLICIT_OPTIMIZATION_FLAGS = ["--allow-natives-syntax", "--no-use-osr"]
FRAMELESS = r"Builtins_((Keyed)?LoadIC|Call(Function)?_|RecordWrite|\w+_Baseline)"


def find_nodes():
    if configured := os.environ.get("SYSPROFD_TEST_NODES"):
        return [f"{path}/bin/node" if os.path.isdir(path) else path
                for path in configured.split(":")]
    installed = filter(None, map(shutil.which, ("node", "/usr/bin/node")))
    return sorted({os.path.realpath(path) for path in installed}) or ["node"]


NODES = find_nodes()
each_node = pytest.mark.parametrize("node", NODES)

TIERS = {
    "interpreted": ["--jitless"],
    "baseline": ["--always-sparkplug", "--no-opt", "--no-maglev"],
    # Concurrent compilation could leave one function in a slower tier than the other. New code has
    # no inlined frames until the recorder reads it, and V8 can compile a caller at any time.
    "maglev": ["--no-turbofan", "--no-concurrent-recompilation", "--no-maglev-inlining"],
    "optimised": ["--no-maglev", "--no-concurrent-recompilation", "--no-turbo-inlining"],
}


@functools.cache
def get_major_version(node):
    return int(run_command(node, "-p", "parseInt(process.versions.node)").stdout)


def has_maglev(node):
    return get_major_version(node) >= 24


@contextlib.contextmanager
def start_node(node, *arguments):
    if not has_maglev(node):
        arguments = [argument for argument in arguments if argument != "--no-maglev"]
    with run_in_background(node, *arguments, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process.pid


def record_node(store, seconds, node, *arguments, until=None):
    with start_node(node, *arguments) as pid:
        return store.record_steady_state(pid, seconds, "--frequency", 4999, until=until)


def get_js_functions(stack):
    """Return the JavaScript frames of `stack`, without V8 builtins, which can also have _[j]."""
    return tuple(frame[:-4] for frame in stack
                 if frame.endswith(("_[j]", "_[i]")) and not frame.startswith("Builtins_"))


def extract_js_stacks(stacks):
    result = Stacks()
    for stack, count in stacks.items():
        if get_js_functions(stack):
            result[(stack[0], *get_js_functions(stack))] += count
    return result


def find_line_number(script, text):
    lines = (SCRIPTS / script).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def find_hottest_line(store, function):
    report = store.run_report("-d", "-g", "--include-symbols", function).stdout
    lines = collections.Counter()
    for count, location in re.findall(r"^  \w* +(\d+) +[\d.e+-]+ +(\S+:\d+)$", report, re.M):
        lines[os.path.basename(location)] += int(count)
    [(location, count)] = lines.most_common(1)
    assert count > 0.9 * lines.total(), report
    return location


@each_node
@pytest.mark.parametrize("tier", TIERS)
def test_sample_ratio_and_lines_match_workload(store, node, tier):
    if tier == "maglev" and get_major_version(node) < 26:
        pytest.skip("line numbers for Maglev-compiled code require Node 26 or later")
    recorded = record_node(store, 0.6, node, *TIERS[tier], SCRIPTS / "split.js")
    stacks = extract_js_stacks(recorded)
    stacks.assert_split("heavy", "light")
    stacks.assert_min_percent(
        98, lambda stack: stack[-4:-1] == ("(anonymous split.js:1)", "main", "reconcile"))
    recorded.assert_complete(98)
    recorded.assert_min_percent(95, lambda stack: "node::Start" in str(stack))
    for name in ("heavy", "light"):
        assert (find_hottest_line(store, name)
                == f"split.js:{find_line_number('split.js', name + chr(39))}")

    # Without --native, samples in the interpreter and its builtins count towards the function.
    recorded.filter_user_mode().assert_min_percent(
        90, lambda stack: stack[-1][:-4] in ("heavy", "light"))
    if tier == "interpreted":
        assert re.search(r"Builtins_\w+Handler", store.run_report("-l", "--native").stdout)


@each_node
def test_eval_functions_are_symbolized(store, node):
    stacks = record_node(store, 0.1, node, "-e", """
        const generated = new Function("return function generated() { for (;;); }")();
        console.log("ready");
        eval("(function evaluated() { generated(); })")();""")
    stacks.assert_min_percent(
        90, lambda stack: get_js_functions(stack)[-2:] == ("evaluated", "generated"))


@pytest.mark.sanitized_if(node=NODES[-1], compiler="Function")
@each_node
@pytest.mark.parametrize("compiler", ["Function", "Maglev"], ids=["turbofan", "maglev"])
def test_inlined_functions_are_symbolized(store, node, compiler):
    if compiler == "Maglev" and get_major_version(node) < 26:
        pytest.skip("line numbers for Maglev-compiled code require Node 26 or later")
    tier_flag = "--no-turbofan" if compiler == "Maglev" else "--no-maglev"
    stacks = record_node(store, 0.3, node, *EXPLICIT_OPTIMIZATION_FLAGS, tier_flag, "-e", """
        function inner(x) { for (let i = 0; i < 1e5; i++) x = (x ^ (x << 13)) + i | 0; return x; }
        function middle(x) { return inner(x) + 1 | 0; }
        function outer(x) { return middle(x) + 1 | 0; }
        for (const f of [inner, middle, outer]) %PrepareFunctionForOptimization(f);
        outer(1); outer(2);
        %OptimizeCOMPILEROnNextCall(outer);
        outer(3);
        console.log("ready");
        for (;;) outer(4);""".replace("COMPILER", compiler))
    stacks.filter_user_mode().assert_min_percent(
        90, lambda stack: stack[-2:] == ("middle_[i]", "inner_[i]") and stack[-3][:-4] == "outer")


@each_node
def test_callers_inlined_by_maglev_are_symbolized(store, node):
    if not has_maglev(node):
        pytest.skip("the Maglev compiler requires Node 24 or later")
    stacks = record_node(store, 0.3, node, *EXPLICIT_OPTIMIZATION_FLAGS, "--no-turbofan", "-e", """
        function leaf(x) { for (let i = 0; i < 1e5; i++) x = (x ^ (x << 13)) + i | 0; return x; }
        function first(x) { return leaf(x); }
        function second(x) { return leaf(x); }
        function outer(x) { return first(x) ^ first(x) ^ second(x) ^ first(x); }
        %NeverOptimizeFunction(leaf);
        for (const f of [first, second, outer]) %PrepareFunctionForOptimization(f);
        outer(1); outer(2);
        %OptimizeMaglevOnNextCall(outer);
        outer(3);
        console.log("ready");
        for (;;) outer(4);""")
    stacks.assert_split("first_[i]", "second_[i]")


@each_node
def test_maglev_frame_pending_deoptimization_is_symbolized(store, node):
    """The frame's return address is a deoptimization exit, which has no source position entry."""
    if not has_maglev(node):
        pytest.skip("the Maglev compiler requires Node 24 or later")
    stacks = record_node(store, 0.1, node, "--allow-natives-syntax", "--no-turbofan", "-e", """
        function leaf(shouldLoop) {
            if (!shouldLoop) return 1;
            %DeoptimizeFunction(outer);
            console.log("ready");
            for (;;);
        }
        function middle(shouldLoop) { return leaf(shouldLoop) + 1; }
        function outer(shouldLoop) { return middle(shouldLoop) + 1; }
        %NeverOptimizeFunction(leaf);
        for (const f of [middle, outer]) %PrepareFunctionForOptimization(f);
        outer(false); outer(false);
        %OptimizeMaglevOnNextCall(outer);
        outer(true);""")
    stacks.filter_by_frame("middle_[i]").assert_min_percent(
        90, lambda stack: get_js_functions(stack)[-3:] == ("outer", "middle", "leaf"))


@pytest.mark.sanitized_if(node=NODES[-1])
@each_node
def test_mixed_javascript_and_native_stacks_are_complete(store, node):
    def has_all_functions(stacks):
        return all(extract_js_stacks(stacks).filter_by_frame(name).total() >= 50 for name in (
            "matchRegexp", "callWasm", "compareNumbers", "hashBlock", "größe関数", "awaitPromise",
            "recurseToDepth", "runWorkerThread"))

    stacks = record_node(store, 0.8, node, SCRIPTS / "transitions.js", until=has_all_functions)
    stacks.assert_complete(98)

    def assert_matches(name, pattern, min_percent=80):
        """Assert that `min_percent` of the stacks containing function `name` match `pattern`."""
        stacks.filter_by(lambda stack: name in get_js_functions(stack)).assert_min_percent(
            min_percent,
            lambda stack: re.search(pattern, re.sub(r"_\[[ji]\]", "", ";".join(stack))))

    assert_matches("matchRegexp", r";runMainThread;matchRegexp;.*\(regular expression\)")
    assert_matches("callWasm", r";runMainThread;callWasm;.")
    assert_matches("compareNumbers", r";sortArray;Builtins_ArrayPrototypeSort;compareNumbers")
    assert_matches("hashBlock", r";hashBlock;update;.*(?i:md5|libcrypto)", 60)
    assert_matches("größe関数", r";runMainThread;größe関数")
    assert_matches("awaitPromise", r"MicrotaskQueue.*;awaitPromise")
    assert_matches("recurseToDepth", r";runMainThread(;recurseToDepth){201}")
    assert_matches("runWorkerThread", r"Worker::Run.*;runWorkerThread", 95)
    assert "virtual.js:43" in store.run_report("-c", "-g").stdout


def delay_poll_cycles(recorder_pid, is_done):
    """Suspend the recorder at random times until `is_done()`, to simulate a loaded machine."""
    while not is_done():
        os.kill(recorder_pid, signal.SIGSTOP)
        time.sleep(random.uniform(0.01, 0.05))
        os.kill(recorder_pid, signal.SIGCONT)
        time.sleep(0.003)


@each_node
@pytest.mark.parametrize("flags", [[], ["--no-bpf"]], ids=["bpf", "no-bpf"])
def test_reused_addresses_give_no_wrong_symbols(store, node, flags):
    """Node 24 also inlines each variant into one caller, whose machine code stays the same."""
    def has_both_variants(stacks):
        return all(extract_js_stacks(stacks).filter_by_frame(f"runMarker{parity}")
                   .filter_by_frame(f"enterVariant{parity}")
                   .filter_by_frame(f"callMarker{parity}").total() >= 20 for parity in (0, 1))

    def read_script_variant_pairs():
        return set(re.findall(r"script(\d)\.js.* (?:enterVariant|callMarker)(\d)",
                              store.run_report("-c", "-g").stdout))

    expected_pairs = {("0", "0"), ("1", "1")}
    with start_node(node, "--expose-gc", "--no-compilation-cache", "--allow-natives-syntax",
                    SCRIPTS / "address_reuse.js") as pid:
        with store.record_in_background("--pid", pid, "--frequency", 999, *flags):
            target_seconds = get_cpu_seconds(pid) + 2.5
            delay_poll_cycles(store.get_status()["recorder_pid"],
                              lambda: get_cpu_seconds(pid) >= target_seconds)
            store.wait_for_stacks(has_both_variants)
            # The variants that eval() compiles have no script name.
            wait_until(lambda: read_script_variant_pairs() >= expected_pairs)
    stacks = extract_js_stacks(store.read_stacks())
    for parity in (0, 1):
        marker_stacks = stacks.filter_by_frame(f"runMarker{parity}")
        assert not marker_stacks.filter_by(
            lambda stack: {f"enterVariant{1 - parity}", f"callMarker{1 - parity}"} & {*stack})
    assert read_script_variant_pairs() == expected_pairs


@pytest.mark.parametrize("node, flags", [*((node, "") for node in NODES), (NODES[-1], "--no-bpf")])
def test_typescript_compiler_has_complete_stacks(store, node, flags):
    """New code is unsymbolized until the recorder reads it, so this waits for a steady state."""
    def is_complete(stack):
        functions = get_js_functions(stack)
        return ("[truncated]" not in stack and UNKNOWN not in functions
                and "(anonymous compile.js:1)" in functions)

    def has_complete_interval(stacks):
        nonlocal earlier_stacks
        new_stacks = Stacks(stacks - earlier_stacks)
        if new_stacks.total() < 500:
            wait_for_cpu_time(pid, 0.3)
            return False
        earlier_stacks = stacks
        return new_stacks.get_percent(is_complete) >= 95

    earlier_stacks = Stacks()
    with start_node(node, SCRIPTS / "compile.js", TYPESCRIPT) as pid, \
            store.record_in_background("--pid", pid, "--frequency", 499, *flags.split()):
        wait_for_cpu_time(pid, 1.2)
        store.wait_for_stacks(has_complete_interval, f"tid:{pid}")


def get_v8_attribution(stack, node):
    """Return the function to which V8's profiler would attribute the native `stack`, or None.

    Before Node 26, V8 resolves inlined functions only at return addresses. In a frameless builtin,
    it skips the calling function and attributes the sample to that function's caller.
    """
    frames = [frame for frame in stack if not frame.endswith("_[k]")]
    compiled = [index for index, frame in enumerate(frames)
                if frame.endswith("_[j]") and not frame.startswith("Builtins_")]
    if not compiled or re.search("CollectGarbage|HandleProfilerSignal", str(frames)):
        return None
    innermost_index = compiled[-1]
    helpers = list(itertools.dropwhile(lambda frame: frame.endswith("_[i]"),
                                       frames[innermost_index + 1:]))
    if not helpers:
        return frames[-1 if get_major_version(node) >= 26 else innermost_index][:-4]
    frameless = len(helpers) == 1 and re.match(FRAMELESS, helpers[0])
    return (get_js_functions(frames[:innermost_index if frameless else -len(helpers)])
            or [None])[-1]


@each_node
def test_profile_matches_v8_cpu_profiler(store, temp_dir, node):
    """Both profilers record one run. Ranks 8 to 14 are tied, so fractions are compared."""
    store.record_command(node, "--cpu-prof", "--cpu-prof-interval=300", "--cpu-prof-name=v8.json",
                         SCRIPTS / "parse.js", TYPESCRIPT, 2.5, cwd=temp_dir,
                         flags=["--frequency", "2999"])
    v8_counts = collections.Counter()
    for entry in json.loads((temp_dir / "v8.json").read_text())["nodes"]:
        frame = entry["callFrame"]
        if frame["functionName"] and frame["url"].endswith("typescript.js"):
            v8_counts[frame["functionName"]] += entry["hitCount"]
    actual_counts = collections.Counter()
    for stack, count in store.read_stacks("--native").items():
        if (name := get_v8_attribution(stack, node)) in v8_counts:
            actual_counts[name] += count

    top_names = [{name for name, _ in counts.most_common(10)}
                 for counts in (v8_counts, actual_counts)]
    differences = {}
    for name in top_names[0] | top_names[1]:
        fraction = (v8_counts[name] + actual_counts[name]) / (
            v8_counts.total() + actual_counts.total())
        sigma = math.sqrt(fraction / v8_counts.total() + fraction / actual_counts.total())
        difference = abs(
            v8_counts[name] / v8_counts.total() - actual_counts[name] / actual_counts.total())
        differences[name] = 100 * difference
        # The margin covers builtins that the FRAMELESS pattern misclassifies.
        assert difference < SIGMA_COUNT * sigma + 0.015, (
            name, v8_counts.most_common(14), actual_counts.most_common(14))
    print(f"in both top tens: {len(top_names[0] & top_names[1])}; "
          f"largest difference: {max(differences.values()):.2f}")


def test_unknown_version_is_reported_once(store, temp_dir):
    store.record_command(compile_c(temp_dir / "future", "node/future_v8.c", "-rdynamic"))
    report = store.run_report("-l")
    assert (report.stdout + report.stderr).count("V8 99.1 is not supported") == 1
    store.read_stacks().assert_min_percent(
        90, lambda stack: "main" in stack and "_[j]" not in str(stack))
