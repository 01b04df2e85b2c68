"""Tests Python frames in CPython and PyPy. tests/matrix/python runs them on other versions."""

import contextlib
import functools
import os
import re
import subprocess
import sys

import pytest

from harness import (PROGRAMS, SOURCE, Stacks, assert_ratio, build_cgroup_command, compile_c,
                     has_managed_frame, run_command, run_in_background, wait_for_cpu_time,
                     wait_until)

pytestmark = pytest.mark.usefixtures("shared_symbols")

SHAPES = PROGRAMS / "python" / "shapes.py"
UNKNOWN = "[unknown Python function]"


def find_interpreters(variable, program, *default):
    prefixes = [prefix for prefix in os.environ.get(variable, "").split(":") if prefix]
    return [f"{prefix}/bin/{program}" for prefix in prefixes] or list(default)


CPYTHONS = find_interpreters("SYSPROFD_PYTHONS", "python3", "/usr/bin/python3")
PYPYS = find_interpreters("SYSPROFD_PYPYS", "pypy3", "/usr/bin/pypy3")
each_cpython = pytest.mark.parametrize("python", CPYTHONS)
each_pypy = pytest.mark.parametrize("python", PYPYS)
each_python = pytest.mark.parametrize("python", CPYTHONS + PYPYS)


@functools.cache
def get_method_name(python, qualified):
    """Return the reported name of method `qualified`, which includes the class since 3.11."""
    minor = int(run_command(python, "-Sc", "import sys; print(sys.version_info.minor)").stdout)
    return qualified if minor >= 11 else qualified.rpartition(".")[2]


@contextlib.contextmanager
def start_python(python, script, *arguments):
    with run_in_background(python, "-B", script, *arguments, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        if python in PYPYS:
            wait_for_cpu_time(process.pid, 0.3)
        yield process.pid


def record_workload(store, python, workload, seconds=0.3, until=None):
    with start_python(python, SHAPES, workload) as pid:
        return store.record_steady_state(pid, seconds, "--frequency", 4999, until=until)


def test_running_process_of_cgroup_has_frames_from_first_sample(store, cgroup):
    # A process that never waits cannot be found by the sweep of waiting threads.
    command = build_cgroup_command(cgroup / "child", CPYTHONS[0], "-Suc", "print()\nwhile 1: pass")
    with run_in_background(*command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with store.record_in_background("--cgroup", cgroup.name, "--frequency", 4999):
            wait_for_cpu_time(process.pid, 0.1)
            store.wait_for_stacks(lambda stacks: stacks.filter_by(has_managed_frame))
    assert store.read_stacks().filter_by(lambda stack: not has_managed_frame(stack)).total() <= 5


def get_python_functions(stack):
    """Return the Python frames of `stack`. An inlined frame counts only if its caller is Python."""
    names, in_python = [], False
    for frame in stack:
        in_python = frame.endswith("_[j]") or in_python and frame.endswith("_[i]")
        names += [frame[:-4]] * in_python
    return tuple(names)


def extract_python_stacks(stacks):
    """Reduce each stack to its Python frames from <module> on, dropping stacks without any."""
    result = Stacks()
    for stack, count in stacks.items():
        names = get_python_functions(stack)
        if names:
            start = names.index("<module>") if "<module>" in names else 0
            result[("python", *names[start:])] += count
    return result


def filter_complete_stacks(stacks):
    """Return the `stacks` that start at <module> and have no unknown frame. Most of them must."""
    def is_complete(stack):
        return stack[1] == "<module>" and UNKNOWN not in stack

    stacks.assert_min_percent(95, is_complete)
    return stacks.filter_by(is_complete)


def get_caller_percents(stacks, name):
    """Map each caller chain between main and `name` to its percentage of the samples in `name`."""
    chains = Stacks()
    for stack, count in stacks.filter_by_frame(name).items():
        chains[stack[3:stack.index(name)]] += count
    assert chains.total() >= 20, stacks.most_common(10)
    return {chain: 100 * count / chains.total() for chain, count in chains.items()}


@each_python
def test_sample_ratio_matches_workload(store, python):
    stacks = extract_python_stacks(record_workload(store, python, "split", 0.7))
    heavy, light = get_method_name(python, "Ledger.heavy"), get_method_name(python, "Ledger.light")
    stacks.assert_split(heavy, light)
    stacks.assert_min_percent(
        95, lambda stack: stack[1:] in [
            ("<module>", "main", "split", name, "burn_cpu") for name in (heavy, light)])
    first_row = re.search(r"^ *\d+ +[\d.]+ .*", store.run_report("-l").stdout, re.M)
    assert first_row[0].endswith(" burn_cpu")
    assert "burn_cpu" not in store.run_report("-l", "--native").stdout
    first_line = SHAPES.read_text().splitlines().index("def burn_cpu(iterations):") + 1
    assert re.search(rf"shapes\.py:{first_line} .* burn_cpu$", store.run_report("-l", "-g").stdout,
                     re.M)


@each_python
def test_standard_library_workload_has_complete_stacks(store, python):
    def has_visitor(stacks):
        return extract_python_stacks(stacks).filter_by_frame(
            get_method_name(python, "NodeVisitor.visit")).total() > 20

    with start_python(python, PROGRAMS / "python" / "source_tools.py") as pid:
        stacks = store.record_steady_state(pid, 1.2, "--frequency", 1999, until=has_visitor)
    stacks.assert_min_percent(
        95 if python in PYPYS else 98,
        lambda stack: "[truncated]" not in stack and "<module>" in get_python_functions(stack)
        and UNKNOWN not in get_python_functions(stack))


@pytest.mark.sanitized
@each_python
def test_generators_coroutines_callbacks_and_recursion(store, python):
    def has_all_functions(stacks):
        return all(extract_python_stacks(stacks).filter_by_frame(name).total() >= 50
                   for name in ("produce", "größe", "inner", "compare"))

    recorded = record_workload(store, python, "mixed", 0.5, until=has_all_functions)
    stacks = extract_python_stacks(recorded)
    in_produce = filter_complete_stacks(stacks.filter_by_frame("produce"))
    assert {chain[:2] for chain in get_caller_percents(in_produce, "produce")} == {
        ("mixed", "consume")}
    stacks.filter_by_frame("größe").assert_min_percent(
        95, lambda stack: stack[3:stack.index("größe")] == ("mixed", "関数"))
    stacks.filter_by_frame("inner").assert_min_percent(
        95, lambda stack: stack[3:5] == ("mixed", "coroutine")
        and stack[stack.index("inner") - 1] == "outer")

    in_compare = recorded.filter_by(lambda stack: "compare" in get_python_functions(stack))
    in_compare.assert_min_percent(
        95, lambda stack: re.search(r";callback_\[j\];.*qsort.*;compare_\[[ji]\]", ";".join(stack)))

    if python in CPYTHONS:
        leaves = filter_complete_stacks(stacks.filter_by(lambda stack: stack[-1] == "burn_cpu"))
        assert set(get_caller_percents(leaves.filter_by_frame("construct"), "burn_cpu")) == {
            ("mixed", "construct", get_method_name(python, "Account.__init__"))}
        assert {stack.count("descend") for stack in leaves.filter_by_frame("descend")} == {501}


@each_python
def test_thread_without_gil_has_own_frames(store, python):
    def filter_zlib_stacks(stacks):
        return stacks.filter_by(get_python_functions).filter_by_frame("deflate")

    stacks = record_workload(store, python, "threads",
                             until=lambda stacks: filter_zlib_stacks(stacks).total() > 200)
    filter_zlib_stacks(stacks).assert_min_percent(
        99, lambda stack: get_python_functions(stack)[-2:] == (
            get_method_name(python, "Thread.run"), "compress"))
    assert not stacks.filter_by(
        lambda stack: {"compress", "split"} <= set(get_python_functions(stack)))


@each_python
def test_forked_workers_are_symbolized(store, python):
    def filter_child_stacks(stacks):
        # A sample in a copy-on-write fault cannot read the frames or names on the faulting page.
        return extract_python_stacks(stacks.filter_user_mode()).filter_by_frame("in_child")

    with run_in_background(python, "-B", SHAPES, "forks", stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        stacks = store.record_steady_state(
            parent.pid, 0, until=lambda stacks: filter_child_stacks(stacks).total() > 200)
    in_child = filter_complete_stacks(filter_child_stacks(stacks))
    assert get_caller_percents(in_child, "in_child") == {("forks",): 100}


@each_cpython
def test_short_lived_scripts_are_symbolized_after_exit(store, python):
    script = ("def short_lived():\n for _ in range(300000): pass\n"
              "with open('/proc/self/comm', 'w') as comm: comm.write('short_lived')\nshort_lived()")
    loop = 'for _ in 1 2 3 4 5 6 7 8; do "$@"; sleep 0.03; done'
    shell_script = (f'read go; "$0" -B {SHAPES} split >/dev/null & read go; kill $!; '
                    f'while read go; do {loop}; echo; done')

    def run_scripts():
        shell.stdin.write(b"\n")
        assert shell.stdout.readline() == b"\n"
        stacks = store.read_stacks("--native", "comm:short_lived").filter_by_frame(
            "_PyEval_EvalFrameDefault")
        return stacks.total() > 30 and stacks.get_percent(
            lambda stack: get_python_functions(stack) == ("<module>", "short_lived")) > 80

    with run_in_background("sh", "-c", shell_script, python, python, "-ISc", script,
                           stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as shell, \
            store.record_in_background("--pid", shell.pid, "--frequency", "999"):
        # The recorder must first have attached to one process of this interpreter.
        shell.stdin.write(b"\n")
        store.wait_for_stacks(lambda stacks: stacks.filter_by(has_managed_frame))
        shell.stdin.write(b"\n")
        wait_until(run_scripts)


@each_python
def test_reused_addresses_give_no_wrong_symbols(store, python):
    def count_pairs(stacks):
        pairs = Stacks()
        for stack, count in extract_python_stacks(stacks).items():
            if len(stack) > 3 and stack[-1] == "burn_cpu" and stack[-3].startswith("caller_"):
                pairs[stack[-3:-1]] += count
        return pairs

    def is_correct(pair):
        return pair[0].replace("caller", "generated") == pair[1].rstrip("_")

    pairs = count_pairs(record_workload(
        store, python, "churn", 0.5,
        until=lambda stacks: len(count_pairs(stacks).filter_by(is_correct)) == 10))
    assert {callee for _, callee in pairs - pairs.filter_by(is_correct)} <= {UNKNOWN}
    if python in CPYTHONS:
        pairs.assert_min_percent(95, is_correct)


@each_cpython
def test_stack_beyond_depth_limit_is_marked_truncated(store, python):
    stacks = record_workload(store, python, "too_deep", 0.01, until=lambda stacks: (
        stacks.filter_by_frame("burn_cpu_[j]").total() > 50)).filter_by_frame("burn_cpu_[j]")
    assert stacks.get_complete_percent() == 0
    expected = {"descend", "burn_cpu"}
    assert all(set(get_python_functions(stack)) <= expected | {UNKNOWN} for stack in stacks)
    stacks.assert_min_percent(98, lambda stack: set(get_python_functions(stack)) == expected)


@each_cpython
def test_line_table_decoder_matches_python(temp_dir, python):
    program = compile_c(
        temp_dir / "lines", "python/line_tables.c", "-I", SOURCE, SOURCE / "libutil/array.c",
        SOURCE / "daemon/runtime/python/cpython_lines.c")
    tables = subprocess.check_output([python, PROGRAMS / "python" / "line_tables.py"])
    match_count, mismatch_count = map(int, subprocess.check_output(program, input=tables).split())
    assert match_count > 5000 and mismatch_count == 0


@each_pypy
def test_functions_inlined_in_traces_are_symbolized(store, python):
    stacks = record_workload(store, python, "inlining").filter_by(get_python_functions)
    assert stacks.filter_user_mode().get_percent(
        lambda stack: stack[-3:] == ("main_[j]", "inlining_[j]", "hash_value_[i]")) > 30


@each_cpython
def test_sample_ratio_by_line_matches_workload(store, python):
    record_workload(store, python, "lines", 0.7)
    details = store.run_report("-l", "-g", "-d").stdout
    source = [line.rpartition("# ")[2] for line in SHAPES.read_text().splitlines()]
    triple_count, single_count = (
        int(re.search(rf"^ +(\d+) .*shapes.py:{line}$", details, re.M)[1])
        for line in (source.index("three sums") + 1, source.index("one sum") + 1))
    assert_ratio(triple_count, single_count)


@each_cpython
def test_paths_with_same_suffix_are_distinguished(store, python):
    record_workload(store, python, "churn_paths", until=lambda stacks: all(
        stacks.filter_by_frame(f"caller_{n}_[j]") for n in range(3)))
    for n in range(3):
        report = store.run_report("-l", "-g", "--long-filenames", "--inclusive",
                                  f"symbol:caller_{n}")
        assert set(re.findall(r"/release_(\d)/", report.stdout)) == {str(n)}


def assert_native_only(store, reason):
    stacks = store.read_stacks()
    assert stacks.total() > 20 and not stacks.filter_by(get_python_functions)
    report = store.run_report()
    diagnostics = re.findall("no Python functions: .*", report.stdout + report.stderr)
    assert len(diagnostics) == 1 and re.search(reason, diagnostics[0]), diagnostics


def test_unknown_version_gives_native_frames_and_diagnostic(store, temp_dir):
    fake_interpreter = compile_c(temp_dir / "python3", "python/future.c", "-rdynamic")
    store.record_command(fake_interpreter)
    assert_native_only(store, r"python3 is Python 3\.99")
    for python in find_interpreters("SYSPROFD_UNKNOWN_PYTHONS", "python3"):
        store.record_command(python, "-B", SHAPES, "split", 200)
        assert_native_only(store, "older than|free-threaded")


def test_unknown_pypy_is_reported_in_status(store, temp_dir):
    fake_interpreter = compile_c(temp_dir / "pypy3", "python/future.c", "-rdynamic", "-DPYPY")
    with run_in_background("sh", "-c", 'while :; do "$0"; done', fake_interpreter) as shell:
        with store.record_in_background("--pid", shell.pid, "--frequency", "999"):
            wait_until(lambda: store.get_status()["samples"] > 50)
            wait_until(lambda: "no Python functions: " in store.run_daemon("--status").stdout)
            assert store.run_daemon("--status").stdout.count("no Python functions: ") == 1
    assert_native_only(store, r"pypy3 is not PyPy for Python 3\.9")


def test_missing_bpf_gives_native_frames_and_diagnostic(store):
    capabilities = "--bounding-set=-bpf,-sys_admin"
    run_command("setpriv", capabilities,
                *store.build_command("sysprofd", "--", CPYTHONS[0], "-B", SHAPES, "split", 200))
    assert_native_only(store, "BPF is not available")


def test_embedded_libpython_is_symbolized(store, temp_dir):
    version = f"python3.{sys.version_info.minor}"
    python = compile_c(
        temp_dir / "server", "python/embed.c", f"-I/usr/include/{version}", f"-l{version}")
    assert (extract_python_stacks(record_workload(store, python, "split"))
            .filter_by_frame("Ledger.heavy").total() > 200)


def test_virtual_environment_is_symbolized(store, temp_dir):
    run_command(CPYTHONS[0], "-m", "venv", "--without-pip", "--copies", temp_dir / "venv")
    stacks = extract_python_stacks(record_workload(store, temp_dir / "venv/bin/python", "split"))
    assert stacks.filter_by_frame("burn_cpu").total() > 200


def test_same_name_functions_get_separate_rows_and_moved_function_is_matched(store, temp_dir):
    script = temp_dir / "same_name.py"
    for blank_lines in 0, 10:
        script.write_text("\n" * blank_lines + """first = lambda: sum(range(9000))
second = lambda: sum(range(9000))
def sum_range(): return sum(range(9000))
import os, time
for seconds in 0.05, 0.3:
    while time.process_time() < seconds: first(), second(), sum_range()
    os.system(os.environ["FLUSH_COMMAND"])
""")
        store.record_command(CPYTHONS[0], script, flags=("--frequency", "999"),
                             env=store.build_flush_environment())

    def read_rows(*selection):
        report = store.run_report("-l", "--debug-info", *selection).stdout
        return sorted((name, int(line)) for line, name in
                      re.findall(r"same_name\.py:(\d+) .*(<lambda>|sum_range)$", report, re.M))

    assert read_rows() == [("<lambda>", 11), ("<lambda>", 12), ("sum_range", 13)]
    assert read_rows(*"{ session:previous } { }".split()) == read_rows()
