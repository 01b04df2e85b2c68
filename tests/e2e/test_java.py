"""Tests Java frames in JVMs that start before the recording, without an agent or profiling flag."""

import collections
import contextlib
import json
import os
import pathlib
import re
import subprocess

import pytest

from harness import (PROGRAMS, assert_ratio, compile_c, run_command, run_in_background,
                     wait_for_cpu_time)

pytestmark = pytest.mark.usefixtures("shared_symbols")

JDKS = os.environ.get("SYSPROFD_TEST_JDKS", "/usr/lib/jvm/default-java").split(":")
SOURCES = sorted((PROGRAMS / "java").glob("*.java"))
MIN_SAMPLE_COUNT = 250
H2 = "/usr/share/java/h2.jar"
NOT_INLINED = ["-XX:CompileCommand=quiet", "-XX:CompileCommand=dontinline,demo/Ledger.burnCpu"]


class Jdk:
    def __init__(self, prefix, classes):
        self.java = pathlib.Path(prefix, "bin", "java").resolve()
        self.home = self.java.parents[1]
        self.classes = classes
        run_command(self.java.with_name("javac"), "-J-XX:TieredStopAtLevel=1", "-d", classes,
                    *SOURCES)

    @contextlib.contextmanager
    def start_program(self, program, *arguments, flags=()):
        """Start `program`, and yield its pid once it has printed "ready" after its warm-up."""
        path = f"{self.classes}:{H2}:{self.home}/lib/tools.jar"
        with run_in_background(self.java, *flags, "-cp", path, f"demo.{program}", *arguments,
                               stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout.readline() == "ready\n"
                yield process.pid
            finally:
                # SIGTERM lets the JVM delete its hsperfdata file.
                process.terminate()
                process.wait(30)

    def record_profile(self, store, program, *arguments, flags=(), seconds=1.0, recorder_flags=()):
        with self.start_program(program, *arguments, flags=flags) as pid, \
                store.record_in_background("--pid", pid, "--frequency", 999, *recorder_flags):
            wait_for_cpu_time(pid, seconds)
            # The compiler threads may have used most of that time.
            store.wait_for_stacks(
                lambda stacks: stacks.filter_by(has_java_frame).total() >= MIN_SAMPLE_COUNT)
        return store.read_stacks()


@pytest.fixture(scope="module", params=JDKS, ids=os.path.basename)
def jdk(request, tmp_path_factory):
    return Jdk(request.param, tmp_path_factory.mktemp("classes"))


def strip_suffixes(stack):
    return [re.sub(r"(\$\d+)?_\[[jik]\]$", "", frame) for frame in stack]


def has_call_sequence(stack, *names):
    """Return whether `names` are consecutive frames of `stack`."""
    return ";" + ";".join(names) + ";" in ";" + ";".join(strip_suffixes(stack)) + ";"


def is_unnamed(frame):
    return frame.startswith(("anon", "[unknown"))


def has_java_frame(stack):
    """Return whether `stack` has a frame in the code cache, symbolized or not."""
    return any(frame.endswith("_[j]") or is_unnamed(frame) for frame in stack)


def filter_java_stacks(stacks):
    java_stacks = stacks.filter_by(has_java_frame)
    assert java_stacks.total() >= MIN_SAMPLE_COUNT, stacks.most_common(5)
    return java_stacks


def find_line_number(marker):
    lines = (PROGRAMS / "java" / "Ledger.java").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {marker}"))


@pytest.mark.parametrize("mode", [
    pytest.param([], id="compiled"),
    pytest.param(["-XX:TieredStopAtLevel=1"], id="c1"),
    pytest.param(["-Xint"], id="interpreted"),
])
def test_sample_ratio_matches_workload(jdk, store, mode):
    stacks = filter_java_stacks(
        jdk.record_profile(store, "Ledger", "split", flags=NOT_INLINED + mode))
    stacks.assert_min_percent(
        99, lambda stack: "[truncated]" not in stack
        and has_call_sequence(stack, "demo.Ledger.main", "demo.Ledger.repeatForever",
                              "demo.Ledger.repeat"))

    def filter_by_callee(name):
        return stacks.filter_by(lambda stack: has_call_sequence(
            stack, "demo.Ledger.repeat", "demo.Ledger$$Lambda.applyAsLong",
            "demo.Ledger.lambda$main", "demo.Ledger.reconcile", name, "demo.Ledger.burnCpu"))

    heavy, light = filter_by_callee("demo.Ledger.heavy"), filter_by_callee("demo.Ledger.light")
    assert heavy.total() + light.total() >= 0.95 * stacks.total(), stacks.most_common(5)
    assert_ratio(heavy.total(), light.total())
    suffix = "_[j]" if "-Xint" in mode else "_[i]"
    heavy.assert_min_percent(80, lambda stack: "demo.Ledger.heavy" + suffix in stack)
    assert f"demo/Ledger.java:{find_line_number('burnCpu')}" in store.run_report(
        "-l", "--details", "--debug-info", "--long-filenames").stdout


def test_samples_of_loop_are_not_attributed_to_next_loop(jdk, store):
    jdk.record_profile(store, "Ledger", "sumRates", flags=["-Xbatch"], seconds=0.5)
    rows = json.loads(store.run_report("--my-code", "--by=line", "--format=json").stdout)["rows"]
    counts = collections.Counter({row["line"]: row["samples"] for row in rows
                                  if row["file"] == "demo/Ledger.java"})
    # The ratio of the iterations is 20.
    assert counts[find_line_number("long loop")] > 4 * counts[find_line_number("short loop")]


@pytest.mark.parametrize("mode, leaf",
                         [([], "demo.Ledger.burnCpu"), (["-Xint"], "[stub] Interpreter")],
                         ids=["compiled", "interpreted"])
def test_leaf_frames_are_symbolized_without_callgraph(jdk, store, mode, leaf):
    stacks = jdk.record_profile(store, "Ledger", "split", flags=NOT_INLINED + mode, seconds=0.5,
                                recorder_flags=["--no-callgraph"])
    stacks.filter_by(lambda stack: "_[j]" in stack[-1] or is_unnamed(stack[-1])).assert_min_percent(
        90, lambda stack: stack[-1] == leaf + "_[j]")


@pytest.mark.sanitized
def test_samples_in_prologues_stubs_and_adapters_are_unwound(jdk, store):
    def has_all_leaves(stacks):
        leaves = " ".join(stacks.count_leaves())
        return all(re.search(pattern, leaves) for pattern in (
            "itable|vtable", "arraycopy", "adapters", r"Wedge\.area", r"Ledger\.runInterpreted"))

    flags = ["-XX:CompileCommand=quiet", "-XX:CompileCommand=exclude,demo/Ledger.runInterpreted",
             "-XX:CompileCommand=dontinline,demo/Ledger.callShapes"]
    with jdk.start_program("Ledger", "callShapes", flags=flags) as pid, \
            store.record_in_background("--pid", pid, "--frequency", 999):
        wait_for_cpu_time(pid, 2)
        store.wait_for_stacks(has_all_leaves)
    stacks = filter_java_stacks(store.read_stacks())
    stacks.assert_min_percent(
        99, lambda stack: "[truncated]" not in stack
        and has_call_sequence(stack, "demo.Ledger.main", "demo.Ledger.repeatForever"))

    callers = collections.defaultdict(set)
    for stack in stacks:
        for caller, callee in zip(strip_suffixes(stack), strip_suffixes(stack)[1:]):
            if caller != "[truncated]" and not is_unnamed(caller):
                callers[callee].add(caller)
    assert callers["demo.Ledger.runInterpreted"] == {"demo.Ledger.callShapes"}
    assert callers["demo.Ledger$Wedge.area"] == {"demo.Ledger.callShapes"}
    assert callers["demo.Ledger$Strip.area"]
    assert callers["demo.Ledger$Strip.area"] <= {"demo.Ledger.callShapes",
                                                 "demo.Ledger.runInterpreted"}


def test_native_and_kernel_frames_are_unwound(jdk, store, temp_dir):
    library = compile_c(temp_dir / "libledger.so", "java/ledger.c", "-shared", "-fPIC",
                        f"-I{jdk.home}/include", f"-I{jdk.home}/include/linux")
    stacks = filter_java_stacks(jdk.record_profile(store, "Ledger", "native", library))
    stacks.assert_min_percent(
        99, lambda stack: "[truncated]" not in stack and "demo.Ledger.main_[j]" in stack)
    native = stacks.filter_by(
        lambda stack: has_call_sequence(stack, "demo.Ledger.descend", "Java_demo_Ledger_descend"))
    assert native.total() >= 0.9 * stacks.total()
    assert native.get_percent(lambda stack: "read_zeros" in stack
                              and stack[-1].endswith("_[k]")) > 5
    assert native.get_percent(
        lambda stack: any("JavaCalls::call_helper" in f for f in stack[-6:])
        and has_call_sequence(stack, "[stub] call_stub", "demo.Ledger.callBack")) > 5


def test_deoptimized_frames_keep_inlined_callers(jdk, store):
    stacks = filter_java_stacks(jdk.record_profile(
        store, "Ledger", "deoptimise", seconds=0.5,
        flags=[*NOT_INLINED, "-XX:CompileCommand=dontinline,demo/Ledger.loadSubclass", "-Xbatch"]))
    # Only the deoptimized frame's original PC shows that prepare() was inlined.
    stacks.assert_min_percent(
        99, lambda stack: "demo.Ledger.prepare_[i]" in stack
        and has_call_sequence(stack, "demo.Ledger.main", "demo.Ledger.audit", "demo.Ledger.prepare",
                              "demo.Ledger.loadSubclass"))


@pytest.mark.parametrize("flags", [[], ["-XX:-UseCompressedOops"]], ids=["narrow", "wide"])
def test_thread_names_are_recorded_for_many_threads(jdk, store, flags):
    jdk.record_profile(store, "Ledger", "startThreads", flags=NOT_INLINED + flags, seconds=0.7)
    rows = json.loads(store.run_report("--format=json", "--by=tid").stdout)["rows"]
    names = [row["thread"] for row in rows if row["thread"].startswith("settlement")]
    # A thread keeps the kernel's truncated name if the garbage collector is moving its full name.
    assert names.count("settlement-pool") < len(names) / 20
    pool_names = set(names) - {"settlement-pool"}
    assert len(pool_names) > 40
    for name in pool_names:
        assert re.fullmatch(r"settlement-pool-(heavy-\d*[02468]|light-ж-\d*[13579])", name)


@pytest.mark.sanitized_if(mode=[])
@pytest.mark.parametrize("mode", [[], ["-Xint"]], ids=["compiled", "interpreted"])
def test_reused_addresses_give_no_wrong_symbols(jdk, store, mode):
    # If inlined, the task's loop may lack a debug record and be attributed to its caller.
    flags = ["-Xmx32m", "-XX:+UseSerialGC", "-XX:CompileCommand=quiet",
             "-XX:CompileCommand=dontinline,*::applyAsLong", *mode]

    def get_task_number(stack):
        task = re.search(r"Unloader\$Task(\d+)\.applyAsLong", ";".join(stack))
        return int(task[1]) if task and "demo.Unloader.runTask" in strip_suffixes(stack) else None

    with jdk.start_program("Unloader", flags=flags) as pid, \
            store.record_in_background("--pid", pid, "--frequency", 999):
        wait_for_cpu_time(pid, 2)
        store.wait_for_stacks(lambda stacks: stacks.filter_by(get_task_number).total() >= 200)
    stacks = store.read_stacks().filter_by(
        lambda stack: get_task_number(stack) is not None and not any(map(is_unnamed, stack)))
    stacks.assert_complete(90)
    for stack in stacks:
        depth = strip_suffixes(stack).count("demo.Unloader.recurseToDepth")
        expected_depth = get_task_number(stack) % 10 + 1
        assert depth <= expected_depth if "[truncated]" in stack else depth == expected_depth, stack


@pytest.mark.parametrize("program", ["Compile", "Bank"], ids=["javac", "h2"])
def test_real_programs_have_complete_stacks(jdk, store, temp_dir, program):
    if program == "Bank" and (jdk.home / "jre").is_dir():
        pytest.skip("Debian's H2 needs JDK 11")
    stacks = filter_java_stacks(
        jdk.record_profile(store, program, "-d", temp_dir, *SOURCES, seconds=2))
    stacks.assert_min_percent(98, lambda stack: "[truncated]" not in stack)
    stacks.assert_min_percent(98, lambda stack: not any(map(is_unnamed, stack)))
    package = "com.sun.tools.javac." if program == "Compile" else "org.h2."
    stacks.assert_min_percent(
        90, lambda stack: f"demo.{program}.main" in strip_suffixes(stack)
        and any(frame.startswith(package) for frame in stack))


def test_unknown_version_is_reported_once(jdk, store, temp_dir):
    library = next(jdk.home.rglob("server/libjvm.so"))
    release = re.search(r"VM .*\(build ([^,]*),",
                        run_command(jdk.java, "-version").stderr)[1].encode()
    future_release = b"99" + release[2:]
    run_command("cp", "--recursive", "--symbolic-link", jdk.home, temp_dir / "future")
    copy = temp_dir / "future" / library.relative_to(jdk.home)
    copy.unlink()
    copy.write_bytes(library.read_bytes().replace(release + b"\0", future_release + b"\0"))
    stacks = jdk.record_profile(store, "Ledger", "split", flags=[f"-XXaltjvm={copy.parent}"],
                                seconds=0.5)
    assert stacks.get_percent(lambda stack: any(map(is_unnamed, stack))) > 50
    assert not any("demo." in frame for stack in stacks for frame in stack)
    report = store.run_report()
    assert len(re.findall(r"HotSpot 99\S* is not supported", report.stdout + report.stderr)) == 1
