"""Tests interpreters that fork one process per job, which may exit before its samples are read."""

import contextlib
import os
import re
import subprocess

import pytest

from harness import PROGRAMS, compile_c, run_command, run_in_background, wait_until

pytestmark = pytest.mark.usefixtures("shared_symbols")

JOBS = PROGRAMS / "forks"
RUBIES = ["/usr/bin/ruby"] + [
    f"{prefix}/bin/ruby" for prefix in os.environ.get("SYSPROFD_TEST_RUBIES", "").split(":")
    if prefix]
INTERPRETERS = [*RUBIES, "/usr/bin/python3", "/usr/bin/pypy3"]


@contextlib.contextmanager
def record_jobs(store, cgroup, interpreter, *arguments):
    """Yield a function that runs jobs. The parent uses almost no CPU time itself."""
    script = JOBS / ("jobs.rb" if interpreter in RUBIES else "jobs.py")
    with run_in_background(interpreter, script, *arguments, stdin=subprocess.PIPE,
                           stdout=subprocess.PIPE, bufsize=0) as parent:
        assert parent.stdout.readline() == b"ready\n"
        (cgroup / "cgroup.procs").write_text(str(parent.pid))

        def run_jobs(kind, count):
            parent.stdin.write(f"{kind} {count}\n".encode())
            assert parent.stdout.readline() == b"done\n"

        with store.record_in_background("--cgroup", cgroup, "--frequency", "999"):
            with suspend_recorder(store):
                run_jobs("warmup", 2)
            run_jobs("warmup", 3)
            store.run_daemon("--dump")
            yield run_jobs


@contextlib.contextmanager
def suspend_recorder(store):
    """Suspend the recorder, so that it reads the block's samples only after the block exits."""
    with store.pause_daemon():
        yield
    store.run_daemon("--dump")


def read_job_stacks(store, kind):
    """Return the user-space stacks of the jobs of type `kind`."""
    return store.read_stacks(f"comm:{kind}*").filter_user_mode()


def has_frame(stack, text):
    return any(text in frame for frame in stack[1:])


@pytest.mark.sanitized_if(interpreter=RUBIES[0])
@pytest.mark.parametrize("interpreter", INTERPRETERS)
def test_exited_children_get_inherited_symbols(store, cgroup, interpreter):
    with record_jobs(store, cgroup, interpreter) as run_jobs:
        # The deep stacks of six PyPy jobs fill a ring buffer.
        for _ in range(4):
            with suspend_recorder(store):
                run_jobs("inherited", 2)
    stacks = read_job_stacks(store, "inherited")
    # A child has no interpreter frames while it exits.
    stacks.assert_min_percent(
        98, lambda stack: has_frame(stack, "_[j]") and not has_frame(stack, "[unknown"))
    workload_stacks = stacks.filter_by(lambda stack: has_frame(stack, "burn_cpu"))
    assert workload_stacks.total() > 10
    workload_stacks.assert_min_percent(99, lambda stack: has_frame(stack, "inherited_outer"))
    if interpreter in RUBIES:
        workload_stacks.assert_min_percent(99, lambda stack: "Billing#inherited_inner_[j]" in stack)
        lines = (JOBS / "jobs.rb").read_text().splitlines()
        line = 1 + next(i for i, text in enumerate(lines) if text.endswith("# line: burn_cpu"))
        assert f"jobs.rb:{line}\n" in store.run_report(
            "--details", "--debug-info", "comm:inherited*").stdout


@pytest.mark.parametrize("ruby", RUBIES)
def test_sample_in_copy_on_write_fault_does_not_affect_later_samples(store, cgroup, ruby):
    """The first sample of about one child in 150 finds a page of its names unmapped."""
    with record_jobs(store, cgroup, ruby) as run_jobs:
        for _ in range(24):
            with suspend_recorder(store):
                run_jobs("inherited", 10)
    stacks = read_job_stacks(store, "inherited").filter_by_frame("Object#burn_cpu_[j]")
    assert stacks.total() > 1000
    # A child has about 10 samples.
    assert stacks.filter_by(lambda stack: has_frame(stack, "[unknown")).total() < 5


@pytest.mark.parametrize("interpreter", INTERPRETERS)
def test_children_never_get_symbols_of_parent_or_siblings(store, cgroup, interpreter):
    def read_named_stacks():
        return read_job_stacks(store, "own").filter_by(lambda stack: has_frame(stack, "Own"))

    # A PyPy function is symbolized only if the recorder reads it before the child exits.
    min_count = 1 if "pypy" in interpreter else 50
    with record_jobs(store, cgroup, interpreter) as run_jobs:
        wait_until(lambda: run_jobs("own", 32) or read_named_stacks().total() >= min_count)
    for stack in read_named_stacks():
        assert set(re.findall(r"Own(\d+)", ";".join(stack))) == {stack[0].removeprefix("own")}


@pytest.mark.parametrize("ruby", RUBIES)
def test_sibling_extensions_at_same_address_keep_own_symbols(store, temp_dir, cgroup, ruby):
    headers = run_command(ruby, "-e",
                          'puts RbConfig::CONFIG.values_at("rubyhdrdir", "rubyarchhdrdir")')
    paths = [temp_dir / str(index) / "extension.so" for index in range(2)]
    for index, path in enumerate(paths):
        path.parent.mkdir()
        compile_c(path, "forks/extension.c", "-shared", "-fPIC", f'-DMETHOD_NAME="call{index}"',
                  *(f"-I{directory}" for directory in headers.stdout.split()))

    def read_named_stacks(index):
        return read_job_stacks(store, "extension").filter_by_frame(f"Extension.call{index}_[j]")

    with record_jobs(store, cgroup, ruby, *paths) as run_jobs:
        wait_until(lambda: run_jobs("extension", 28)
                   or all(read_named_stacks(index).total() > 50 for index in range(2)))
    for index in range(2):
        assert {int(stack[0][-1]) % 2 for stack in read_named_stacks(index)} == {index}


@pytest.mark.parametrize("ruby", RUBIES)
def test_code_loaded_by_every_child_is_symbolized_from_sibling(store, cgroup, ruby):
    def count_named_samples():
        store.run_daemon("--dump")
        return store.read_stacks().filter_by_frame("Autoloaded#run_[j]").total()

    with record_jobs(store, cgroup, ruby) as run_jobs:
        wait_until(lambda: run_jobs("autoload", 5) or count_named_samples())
        earlier_count = count_named_samples()
        with suspend_recorder(store):
            run_jobs("autoload", 10)
        assert count_named_samples() - earlier_count > 60
