"""Tests JIT symbols from perf maps, jitdump files, libopagent and the VTune API."""

import contextlib
import os
import pathlib
import subprocess
import time

import pytest

from harness import (BIN, NOBODY, PROGRAMS, SOURCE, Stacks, build_cgroup_command, compile_c,
                     run_command, run_in_background, wait_for_cpu_time, wait_until)

pytestmark = pytest.mark.usefixtures("shared_symbols")

AGENTS = (BIN / ".." / "agents" / ".libs").resolve()
DISABLE_RUNTIMES = ["--disable-runtime", "node,hotspot"]
HIGH_FREQUENCY = ["--frequency", "4000"]
# SYSPROFD_TOY_SECONDS=1 runs A for 3 s and B for 1 s.
TOY_SECONDS = float(os.environ.get("SYSPROFD_TOY_SECONDS", 0.2))
A, B = "A_[j]", "B_[j]"
# A command prefix that gives perf maps a private /tmp, and preserves the working directory.
PRIVATE_TMP = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c",
               'mount -t tmpfs none /tmp && exec "$@"', "sh"]


@pytest.fixture(scope="module")
def toy_jit(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("toy") / "toy_jit", "toy_jit.c", f"-I{SOURCE}",
                     "-fno-omit-frame-pointer", f"-L{AGENTS}", "-lopagent",
                     f"-Wl,-rpath,{AGENTS}")


@contextlib.contextmanager
def reserve_perf_map(pid):
    path = pathlib.Path(f"/tmp/perf-{pid}.map")
    path.unlink(missing_ok=True)
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def record_toy_jit(store, toy_jit, interface, seconds=TOY_SECONDS, **environment):
    """Record toy_jit under a shell that deletes the perf map after the program exits."""
    script = '"$@" & wait $!; status=$?; rm -f /tmp/perf-$!.map; exit $status'
    store.record_command("sh", "-c", script, "sh",
                         toy_jit, interface, seconds, flags=HIGH_FREQUENCY, cwd=store.path.parent,
                         env={**os.environ, "JITDUMPDIR": str(store.path.parent), **environment})
    return store.read_stacks("comm:toy_jit")


def assert_no_wrong_name(stacks):
    assert not stacks.filter_by_frame("run_a").filter_by_frame(B)
    assert not stacks.filter_by_frame("run_b").filter_by_frame(A)


@pytest.mark.parametrize("interface", [
    "dump", "ticks", "opagent",
    pytest.param("unwind", marks=pytest.mark.sanitized),
    pytest.param("vtune", marks=pytest.mark.sanitized)])
def test_reused_and_moved_code_is_symbolized(store, toy_jit, interface):
    stacks = record_toy_jit(store, toy_jit, interface)
    stacks.assert_split(A, B)
    assert_no_wrong_name(stacks)
    stacks.filter_by_frame(A).assert_min_percent(
        99, lambda stack: "main" in stack and "run_a" in stack)
    if interface == "vtune":
        stacks.filter_by_frame(B).assert_min_percent(90, lambda stack: "loop_[i]" in stack)
    if interface in ("opagent", "vtune"):
        assert "toy.src:2" in store.run_report("-l", "--details", "--debug-info").stdout


def test_perf_map_handles_address_reuse_in_memfd(store, toy_jit):
    stacks = record_toy_jit(store, toy_jit, "map", max(TOY_SECONDS, 0.4), TOY_MEMFD="1",
                            **store.build_flush_environment())
    # A perf map has no timestamps, so samples close to a reuse of the address have no symbol.
    stacks.assert_split(A, B, systematic_error=5)
    assert_no_wrong_name(stacks)


def test_code_replaced_without_perf_map_entry_has_no_symbol(store, toy_jit):
    stacks = record_toy_jit(store, toy_jit, "unreported", 0.3, **store.build_flush_environment())
    assert stacks.filter_by_frame(A).total() > 500 and stacks.filter_by_frame("run_b").total() > 500
    assert_no_wrong_name(stacks)
    assert "the perf map of toy_jit omits replaced code" in store.run_report().stdout


def test_forked_child_keeps_inherited_symbols(store, toy_jit):
    stacks = record_toy_jit(store, toy_jit, "fork", **store.build_flush_environment())
    stacks.assert_split(A, B)
    assert_no_wrong_name(stacks)


def test_program_that_exits_before_first_poll_cycle_is_symbolized(store, toy_jit):
    stacks = record_toy_jit(store, toy_jit, "opagent", 0.01)
    assert stacks.filter_by_frame(A).total() > 50 and stacks.filter_by_frame(B).total() > 10


def create_perf_map(kind, path, temp_dir):
    """Create a perf map of type `kind` at `path`, covering the entire code region of toy_jit."""
    target_path = temp_dir / "canary" if kind == "link" else path
    if kind == "fifo":
        os.mkfifo(path)
        return
    with target_path.open("w") as file:
        if kind == "huge":
            file.seek(2 << 30)
        file.write("\n70000000 10000 preexisting\n")
    if kind == "link":
        path.symlink_to(target_path)
    elif kind == "foreign":
        os.chown(path, 65534, 65534)
    else:
        # The kernel's own timestamp is that of the last timer tick, which can precede the process.
        os.utime(path, (time.time() - (3600 if kind == "stale" else 0),) * 2)


@pytest.mark.sanitized_if(kind="own")
@pytest.mark.parametrize("kind", ["own", "huge", "fifo", "link", "foreign", "stale"])
def test_only_trusted_perf_map_files_are_read(store, temp_dir, toy_jit, kind):
    with run_in_background(toy_jit, "none", 100, stdin=subprocess.PIPE) as process, \
            reserve_perf_map(process.pid) as path:
        create_perf_map(kind, path, temp_dir)
        with store.record_in_background("--pid", process.pid, "--frequency", "999"):
            process.stdin.close()
            frame = "preexisting_[j]" if kind in ("own", "huge") else "run_a"
            wait_for_cpu_time(process.pid, 0.2)
            store.wait_for_stacks(
                lambda stacks: stacks.filter_by_frame("run_a").filter_by_frame(frame).total() > 100)
            if kind == "foreign":
                wait_until(lambda: "another owner" in store.run_report().stdout)
            process.kill()
    stacks = store.read_stacks().filter_by_frame("run_a")
    assert stacks.total() > 100
    named_count = stacks.filter_by_frame("preexisting_[j]").total()
    assert named_count > 100 if kind in ("own", "huge") else named_count == 0
    if kind == "foreign":
        assert "another owner" in store.run_report().stdout


def record_node_processes(store, cgroup, node_command, seconds, *function_names):
    """Record one process of jit_hot.js for each of `function_names`, and return their stacks.

    The processes outlive the recording, because the unwinder reads their generated code.
    """
    command = build_cgroup_command(cgroup, *node_command, "-e",
                                   (PROGRAMS / "jit_hot.js").read_text(), str(seconds))
    with contextlib.ExitStack() as exit_stack, \
            store.record_in_background("--cgroup", cgroup, "--frequency", 999, *DISABLE_RUNTIMES):
        processes = [
            exit_stack.enter_context(subprocess.Popen(
                [*command, name], cwd=store.path.parent, stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)) for name in function_names]
        for process in processes:
            assert process.stderr.readline() == b"done\n"
    return store.read_stacks("image:node")


def test_two_node_processes_with_pid_1_use_own_perf_maps(store, cgroup):
    node = [*PRIVATE_TMP, "node", "--perf-basic-prof", "--no-logfile-per-isolate",
            "--logfile=/dev/null"]
    stacks = record_node_processes(store, cgroup, node, 0.8, "first", "second")
    # The processes spend different amounts of their CPU time on compilation.
    stacks.assert_split("first_[j]", "second_[j]", 50, systematic_error=10)
    stacks.filter_by_frame("first_[j]").assert_min_percent(
        95, lambda stack: "node::Start" in str(stack))


def test_node_jitdump_of_other_user_is_read(store, temp_dir, cgroup):
    temp_dir.chmod(0o777)
    node = [*NOBODY, "node", "--perf-prof", "--perf-prof-unwinding-info"]
    stacks = record_node_processes(store, cgroup, node, 1, "mixer")
    assert stacks.count_leaves()["mixer_[j]"] > 500
    stacks.filter_by_frame("mixer_[j]").assert_min_percent(
        95, lambda stack: "node::Start" in str(stack))
    assert "hot.js:3" in store.run_report("-l", "--details", "--debug-info").stdout


def test_hotspot_perf_map_applies_only_to_earlier_samples(store):
    # With a single tier, the method is not compiled again after the perf map is written.
    command = ["/usr/bin/java", "-XX:+PreserveFramePointer", "-XX:CompileCommand=quiet",
               "-XX:CompileCommand=dontinline,MapHot::computeHash", "-XX:-UsePerfData",
               "-XX:TieredStopAtLevel=1", PROGRAMS / "MapHot.java"]
    with run_in_background(*command, stdout=subprocess.PIPE) as java, reserve_perf_map(java.pid):
        assert java.stdout.readline() == b"warm\n"

        def measure_named_percent():
            before = Stacks.parse_folded(store.run_report("--format=folded", status=None).stdout)
            wait_for_cpu_time(java.pid, 0.2)
            new_stacks = Stacks(store.read_stacks() - before).filter_user_mode()
            return new_stacks.get_percent(lambda stack: stack[-1] == "MapHot.computeHash_[j]")

        run_command("/usr/bin/jcmd", "-J-XX:TieredStopAtLevel=1", java.pid, "Compiler.perfmap")
        with store.record_in_background("--pid", java.pid, "--frequency", "999", *DISABLE_RUNTIMES):
            assert measure_named_percent() == 0
            assert "is a snapshot" in store.run_daemon("--status").stdout
            run_command("/usr/bin/jcmd", "-J-XX:TieredStopAtLevel=1", java.pid, "Compiler.perfmap")
            wait_until(lambda: "MapHot.computeHash_[j]" in store.read_stacks().count_leaves())
            assert measure_named_percent() > 70


@pytest.mark.parametrize("profile", ["1", "12"], ids=["collector", "jitdump-on-the-tsc"])
def test_onednn_kernels_are_symbolized(store, temp_dir, profile):
    gemm = compile_c(temp_dir / "gemm", "dnnl_gemm.c", "-ldnnl")
    store.record_command(gemm, "0.6",
                         env={**os.environ, "OMP_NUM_THREADS": "1", "JITDUMPDIR": str(temp_dir),
                              "ONEDNN_JIT_PROFILE": profile})
    stacks = store.read_stacks().filter_user_mode()
    assert stacks.get_percent(lambda stack: "gemm" in stack[-1] and stack[-1].endswith("_[j]")) > 25


@pytest.mark.parametrize("library, symbols", [
    ("libsysprofd-vtune.so", "Initialize NotifyEvent"),
    ("libopagent.so.1", "OPAGENT_1.0 op_close_agent op_major_version op_minor_version "
     "op_open_agent op_unload_native_code op_write_debug_line_info op_write_native_code")])
def test_agents_export_only_their_api_and_depend_only_on_libc(library, symbols):
    exported = run_command("nm", "-D", "--defined-only", "-j", AGENTS / library).stdout
    assert sorted(exported.replace("@@OPAGENT_1.0", "").split()) == symbols.split()
    headers = run_command("objdump", "-p", AGENTS / library).stdout
    needed = [line.split()[1] for line in headers.splitlines() if "NEEDED" in line]
    assert needed == ["libc.so.6"]
