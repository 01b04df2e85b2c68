"""Tests of `--event malloc`, which samples live allocations through uprobes."""

import contextlib
import os
import pathlib
import re
import shutil
import subprocess

import pytest

from harness import (PROGRAMS, Stacks, build_cgroup_command, compile_c, run_command,
                     run_in_background, wait_until)

LIBRARY_DIRECTORY = pathlib.Path("/usr/lib/x86_64-linux-gnu")
JEMALLOC = LIBRARY_DIRECTORY / "libjemalloc.so.2"
PRELOADS = {"glibc": "LD_PRELOAD=", "jemalloc": f"LD_PRELOAD={JEMALLOC}"}
FLAGS = ["--no-vmlinux", "--no-off-cpu", "--event", "malloc"]
# With a period of one byte, every allocation is sampled.
EXACT_FLAGS = [*FLAGS[:-1], "malloc:1", "--no-memory"]
# These describe tests/programs/malloc/leak.c.
OBJECT_SIZE = 100
TEMPORARY_COUNT = 4

pytestmark = pytest.mark.usefixtures("shared_symbols")


def read_live_stacks(store, *arguments):
    return store.read_stacks("--memory", *arguments)


def read_allocated_stacks(store):
    return store.read_stacks("--memory", "event:malloc-allocated")


def count_bytes(stacks, function):
    return stacks.filter_by(lambda stack: any(function in frame for frame in stack)).total()


@contextlib.contextmanager
def run_server(*command):
    """Start a program that echoes each line of stdin, and wait until it has started."""
    with run_in_background(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                           bufsize=1) as process:
        send_request(process, 0)
        yield process


def send_request(process, count):
    print(count, file=process.stdin)
    assert process.stdout.readline() == f"{count}\n"


def is_code_modified(pid, name_pattern=r"lib(?:c|jemalloc)\.so.*"):
    """Return whether the code of a library in `pid` differs from its file."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, offset, path in re.findall(
                rf"(\w+)-(\w+) r-xp (\w+) .* (/.*/{name_pattern})",
                pathlib.Path(f"/proc/{pid}/maps").read_text()):
            size = int(end, 16) - int(start, 16)
            expected = pathlib.Path(path).read_bytes()[int(offset, 16):][:size]
            if os.pread(memory.fileno(), size, int(start, 16)) != expected:
                return True
    return False


def has_uprobe_definitions(daemon_pid, temp_dir):
    definitions = run_command("unshare", "--mount", "sh", "-ec",
                              'mount -t tracefs nodev "$0"; cat "$0/uprobe_events"', temp_dir)
    return f"sysprofd/pid{daemon_pid}_" in definitions.stdout


def assert_leak_dominates(store, leaked_bytes, temporary_count, tolerance=0.2):
    """Each stack has several hundred samples, so the default `tolerance` is 5 sigma."""
    live, allocated = read_live_stacks(store), read_allocated_stacks(store)
    assert count_bytes(live, "leak_object") >= 0.95 * live.total()
    assert count_bytes(live, "leak_object") == pytest.approx(leaked_bytes, rel=tolerance)
    assert count_bytes(live, "create_temporary") == 0
    assert count_bytes(allocated, "create_temporary") == pytest.approx(
        temporary_count * leaked_bytes, rel=tolerance)
    assert allocated.get_complete_percent() >= 99
    return live


@pytest.fixture
def leak_path(temp_dir):
    return compile_c(temp_dir / "leak", "malloc/leak.c")


def test_leak_among_temporaries_agrees_with_heaptrack(store, temp_dir, leak_path):
    object_count = 20_000
    run_command("heaptrack", "-o", temp_dir / "trace", leak_path, object_count, cwd=temp_dir)
    run_command("heaptrack_print", *temp_dir.glob("trace.*"), "--flamegraph-cost-type", "leaked",
                "--print-flamegraph", temp_dir / "folded")
    expected = Stacks.parse_folded((temp_dir / "folded").read_text())
    assert count_bytes(expected, "leak_object") == object_count * OBJECT_SIZE

    store.record_command(leak_path, object_count, flags=["--no-vmlinux", "--event", "malloc"])
    live = assert_leak_dominates(store, count_bytes(expected, "leak_object"), TEMPORARY_COUNT)
    assert all(stack[1] == "_start" and "handle_requests" in stack for stack in live)
    rows = store.run_report("--memory", "-l", "--format=csv").stdout.splitlines()
    assert "leak_object" in rows[1]


@pytest.mark.sanitized_if(allocator="jemalloc")
@pytest.mark.parametrize("allocator", PRELOADS)
def test_each_function_counts_its_block_once(store, temp_dir, allocator):
    # The sizes take the paths of a thread cache, of an arena and of mmap().
    sizes = [256, 1 << 16, 1 << 26]
    program = compile_c(temp_dir / "functions", "malloc/functions.cpp", compiler="g++")
    store.record_command("env", PRELOADS[allocator], program, *sizes, flags=EXACT_FLAGS)
    live, allocated = read_live_stacks(store), read_allocated_stacks(store)
    names = re.findall(r"(?m)^CASE\((\w+)", (PROGRAMS / "malloc/functions.cpp").read_text())

    def count_block_bytes(stacks, name):
        return stacks.filter_by_frame(name).filter_by(
            lambda stack: "__cxa_allocate_exception" not in stack).total()

    for name in names:
        if name.startswith("resized") or name.endswith("allocx") and allocator == "glibc":
            assert count_block_bytes(live, name) == 0, name
            continue
        expected_bytes = 0 if name == "failed" else sum(sizes)
        assert count_block_bytes(allocated, name) == expected_bytes, name
        assert count_block_bytes(live, name) == expected_bytes * name.startswith("live"), name


@pytest.mark.parametrize("allocator", PRELOADS)
def test_running_python_process(store, allocator):
    object_count, object_size = 9000, 1033
    with run_server("env", PRELOADS[allocator], "/usr/bin/python3",
                    PROGRAMS / "malloc/leak.py") as process:
        with store.record_in_background("--pid", process.pid, *FLAGS):
            send_request(process, object_count)
        assert not is_code_modified(process.pid)
        send_request(process, 1)
    assert_leak_dominates(store, object_count * object_size, 3)


@pytest.mark.parametrize("link_flag", ["-static", "-l:libjemalloc.so.2"])
def test_linked_allocator_is_probed_from_first_call(store, temp_dir, link_flag):
    program = compile_c(temp_dir / "leak", "malloc/leak.c", link_flag)
    assert "alloc" not in store.record_command(program, 10, flags=EXACT_FLAGS).stderr
    assert count_bytes(read_live_stacks(store), "leak_object") == 10 * OBJECT_SIZE


def test_short_lived_descendants_are_probed_from_first_call(store, leak_path):
    script = 'for i in 1 2 3 4 5; do ("$0" 10; "$0" 10); done'
    store.record_command("sh", "-c", script, leak_path, flags=EXACT_FLAGS)
    assert count_bytes(read_allocated_stacks(store), "leak_object") == 100 * OBJECT_SIZE


def test_cgroup_with_own_libc_is_probed_and_other_processes_are_not(store, temp_dir, cgroup,
                                                                    leak_path):
    script = 'mount --bind "$0" "$1"; exec "$2"'
    libc = LIBRARY_DIRECTORY / "libc.so.6"
    container = ["unshare", "--mount", "sh", "-ec", script, shutil.copy(libc, temp_dir), libc,
                 leak_path]
    with (run_server(*build_cgroup_command(cgroup / "container", *container)) as contained,
          run_server(leak_path) as joining, run_server(leak_path) as outside,
          store.record_in_background("--cgroup", cgroup, *EXACT_FLAGS)):
        (cgroup / "container" / "cgroup.procs").write_text(str(joining.pid))
        wait_until(lambda: store.run_daemon("--dump") and is_code_modified(joining.pid))
        # The recorder answers this only after the probes are complete.
        store.run_daemon("--dump")
        assert not is_code_modified(outside.pid)
        for process, object_count in (contained, 10), (joining, 20), (outside, 40):
            send_request(process, object_count)
    assert count_bytes(read_live_stacks(store), "leak_object") == 30 * OBJECT_SIZE


@pytest.mark.parametrize("allocator", PRELOADS)
def test_process_is_unharmed_when_daemon_is_killed(store, temp_dir, allocator):
    program = compile_c(temp_dir / "stress", "malloc/stress.cpp", compiler="g++")
    with run_server("env", PRELOADS[allocator], program) as process:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(store.run_daemon, "--stop", status=None)
            store.run_daemon("--start", "--pid", process.pid, *FLAGS)
            status = store.get_status()
            send_request(process, 1)
            assert is_code_modified(process.pid)
            assert has_uprobe_definitions(status["pid"], temp_dir)
            store.kill_daemon(status)
        send_request(process, 2)
        wait_until(lambda: not has_uprobe_definitions(status["pid"], temp_dir))
        assert not is_code_modified(process.pid)
        send_request(process, 3)
        process.stdin.close()
        assert process.wait() == 0


def test_overwritten_library_gets_no_stale_probes(store, temp_dir):
    library = pathlib.Path(shutil.copy(JEMALLOC, temp_dir / "libjemalloc.so"))
    # The shell echoes a line, and then replaces itself with one that preloads the next line.
    script = 'read line; echo $line; read path; exec env LD_PRELOAD="$path" sh -c "$0" "$0"'
    with (run_server("env", f"LD_PRELOAD={library}", "sh", "-c", script, script) as process,
          store.record_in_background("--pid", process.pid, *FLAGS)):
        print(file=process.stdin)
        send_request(process, 1)
        library.write_bytes((LIBRARY_DIRECTORY / "libm.so.6").read_bytes())
        print(library, file=process.stdin)
        send_request(process, 2)
        assert not is_code_modified(process.pid, library.name)


def test_process_outside_target_tree_is_not_attached(store):
    # The subshell exits at once, so `cat` is an orphan. It runs until the pipe is closed.
    script = 'exec 3<&0; read line; echo $line; read line; (cat <&3 &); exec cat <&3'

    def has_warning():
        store.run_daemon("--dump")
        result = store.run_report("--memory", "-l", status=None)
        return "its parent exited before it was attached" in result.stdout + result.stderr

    with (run_server("sh", "-c", script) as process,
          store.record_in_background("--pid", process.pid, *FLAGS)):
        with store.pause_daemon():
            print(file=process.stdin)
            wait_until(lambda: pathlib.Path(f"/proc/{process.pid}/comm").read_text() == "cat\n")
        send_request(process, 1)
        wait_until(has_warning)


def test_unsupported_allocator_is_named(store, temp_dir):
    program = compile_c(temp_dir / "leak", "malloc/leak.c", compiler="musl-gcc")
    message = r"cannot record the allocator of \S*musl\S*: its malloc\(\) is neither glibc's nor"
    with run_server(program) as process:
        result = store.run_daemon("--pid", process.pid, *FLAGS, status=1)
    assert re.search(message, result.stderr)
    stripped = compile_c(temp_dir / "stripped", "malloc/leak.c", "-static", "-s")
    result = store.record_command(stripped, 1, flags=FLAGS)
    assert f"the allocator of {stripped}: it is statically linked" in result.stderr


@pytest.mark.parametrize("arguments, message", [
    (["--event=malloc", "--duration=1"], "needs --pid, --cgroup or a command"),
    (["--event=malloc", "--no-bpf", "true"], "--event malloc needs BPF: --no-bpf was given"),
    (["--event=malloc:2000000000", "true"], "at most 1073741824"),
    (["--event=malloc:1:2", "true"], "takes only a count"),
    (["--event=malloc,malloc:8", "true"], "given twice"),
])
def test_invalid_recording_is_refused(store, arguments, message):
    assert message in run_command(*store.build_command("sysprofd", *arguments), status=1).stderr
    assert not store.path.exists()
