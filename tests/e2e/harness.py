"""Helpers that run the built tools on real programs and parse their reports."""

import collections
import contextlib
import itertools
import json
import math
import os
import pathlib
import select
import re
import shlex
import signal
import subprocess
import time

SOURCE = pathlib.Path(__file__).resolve().parents[2]
PROGRAMS = SOURCE / "tests" / "programs"
BIN = pathlib.Path(os.environ.get("SYSPROFD_BIN", SOURCE / "build" / "bin"))
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
# The width of statistical tolerances, in standard deviations.
SIGMA_COUNT = 5
# These warnings depend on the load of the machine and of its host, so tests that expect no warning
# ignore them.
LOAD_WARNINGS = r"(?m)^\w+: ((Note: )?steal time was over|waiting for the) .*\n"

compiled_programs = {}
# All processes of a user share the locked-memory limit for perf rings, so each test that records
# without root uses a new uid.
unused_uids = itertools.count(2_000_000 + os.getpid() * 100)


def run_command(*command, status=0, timeout=120, **options):
    """Run `command`, and assert that it exits with `status` unless that is None."""
    result = subprocess.run(
        [str(argument) for argument in command], capture_output=True, text=True,
        errors="surrogateescape", timeout=timeout, **options)
    result.stderr = re.sub(LOAD_WARNINGS, "", result.stderr)
    assert status in (None, result.returncode), f"{command}: {result.returncode}\n{result.stderr}"
    return result


def build_user_command(uid):
    """Return a command prefix that sets the user id and the group id to `uid`."""
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def compile_c(output, source, *flags, compiler="gcc"):
    """Compile tests/programs/`source` with -O2 and a build ID. -m32 selects Debian's GCC.

    The output is cached, unless it depends on files that a test can modify.
    """
    key = compiler, source, flags
    is_cacheable = not any("/" in str(argument) or argument == "-gsplit-dwarf"
                           for argument in (source, *flags))
    if key in compiled_programs:
        pathlib.Path(output).unlink(missing_ok=True)
        pathlib.Path(output).write_bytes(compiled_programs[key])
        os.chmod(output, 0o755)
        return output
    run_command("/usr/bin/gcc" if "-m32" in flags else compiler, "-O2", "-D_GNU_SOURCE",
                "-Wl,--build-id", "-o", output, PROGRAMS / source, *flags)
    if is_cacheable:
        compiled_programs[key] = pathlib.Path(output).read_bytes()
    return output


@contextlib.contextmanager
def run_in_background(*command, **options):
    """Start `command`, and kill it when the block exits."""
    with subprocess.Popen([str(argument) for argument in command], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def create_cgroup(name):
    """Create the v2 cgroup `name`, and remove it and its descendants when the block exits."""
    mount_point = next(line.split()[1] for line in open("/proc/mounts") if " cgroup2 " in line)
    cgroup = pathlib.Path(mount_point) / name
    cgroup.mkdir()
    try:
        yield cgroup
    finally:
        # A process leaves its cgroup at its last context switch, which can follow waitpid().
        wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), timeout=30)
        for path in sorted(cgroup.glob("**/"), reverse=True):
            path.rmdir()


@contextlib.contextmanager
def create_controller_cgroup(controller, prefix):
    """Like create_cgroup(), but in the hierarchy of `controller`, of either version."""
    mounts = [line.split() for line in open("/proc/mounts")]
    roots = [fields[1] for fields in mounts
             if fields[2] == "cgroup" and controller in fields[3].split(",")]
    roots += [fields[1] for fields in mounts if fields[2] == "cgroup2"]
    cgroup = pathlib.Path(roots[0]) / f"{prefix}-{controller}"
    cgroup.mkdir()
    try:
        yield cgroup
    finally:
        for path in sorted(cgroup.glob("**/"), reverse=True):
            wait_until(lambda: not (path / "cgroup.procs").read_text())
            path.rmdir()


def set_memory_limit(cgroup, limit_bytes):
    """Limit `cgroup`, of either version, and forbid swapping."""
    for name, value in (("memory.limit_in_bytes", limit_bytes), ("memory.swappiness", 0),
                        ("memory.max", limit_bytes), ("memory.swap.max", 0)):
        if (cgroup / name).exists():
            (cgroup / name).write_text(str(value))


def build_cgroup_command(cgroup, *command):
    """Return a command line that runs `command` in `cgroup`, which is created if it is missing."""
    cgroup.mkdir(exist_ok=True)
    return ["sh", "-c", 'echo 0 >"$0"/cgroup.procs; exec "$@"', cgroup, *command]


def wait_until(condition, timeout=120, interval=0.02):
    """Call `condition` every `interval` seconds, and return its first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout} s"
        time.sleep(interval)
    return result


def get_process_state(pid):
    """Return the state letter in /proc/`pid`/stat, or None if the process does not exist."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    return None


@contextlib.contextmanager
def stop_process(pid):
    """Keep the process `pid` stopped for the block, unless it exits."""
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: get_process_state(pid) in ("T", "Z", None), interval=0.002)
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def get_cpu_seconds(pid):
    fields = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait_for_cpu_time(pid, seconds):
    """Wait until `pid` has used `seconds` of additional CPU time."""
    target_seconds = get_cpu_seconds(pid) + seconds
    wait_until(lambda: get_cpu_seconds(pid) >= target_seconds)


def read_steal_seconds():
    """Return the hypervisor steal time, which timers sample but no task is charged for."""
    return int(pathlib.Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def get_binomial_tolerance(percent, sample_count):
    """Return the sampling tolerance of `percent` of `sample_count`, in percentage points."""
    return SIGMA_COUNT * math.sqrt(percent * (100 - percent) / sample_count)


def assert_ratio(first_count, second_count, expected_percent=75, systematic_error=2):
    """Assert that `first_count` is `expected_percent` of the sum of both counts.

    `systematic_error` is in percentage points. Its default covers workloads whose ratio is one of
    iteration counts, because the CPU time of an iteration varies with the load of the host.
    """
    sample_count = first_count + second_count
    assert sample_count >= 200
    tolerance = get_binomial_tolerance(expected_percent, sample_count) + systematic_error
    assert abs(100 * first_count / sample_count - expected_percent) <= tolerance


def has_managed_frame(stack):
    return any(frame.endswith("_[j]") and not frame.startswith("Builtins_") for frame in stack)


class Stacks(collections.Counter):
    """Sample counts by stack: a tuple of the command name and the frames, outermost first."""

    @classmethod
    def parse_folded(cls, folded):
        stacks = cls()
        for line in folded.splitlines():
            frames, _, count = line.rpartition(" ")
            stacks[tuple(frames.split(";"))] += int(count)
        return stacks

    def filter_by(self, predicate):
        return Stacks({stack: count for stack, count in self.items() if predicate(stack)})

    def filter_by_frame(self, name):
        return self.filter_by(lambda stack: name in stack[1:])

    def filter_user_mode(self):
        return self.filter_by(lambda stack: not any(frame.endswith("_[k]") for frame in stack))

    def get_percent(self, predicate):
        """Return the percentage of samples whose stack satisfies `predicate`."""
        return 100 * self.filter_by(predicate).total() / self.total()

    def get_complete_percent(self):
        return self.get_percent(lambda stack: "[truncated]" not in stack)

    def get_split_percent(self, first, second):
        """Return the percentage of `first` among the samples that contain `first` or `second`."""
        first_count = self.filter_by_frame(first).total()
        second_count = self.filter_by_frame(second).total()
        assert first_count + second_count >= 200, self.most_common(5)
        return 100 * first_count / (first_count + second_count)

    def assert_min_percent(self, min_percent, predicate):
        """Assert that `min_percent` of the samples satisfy `predicate`, within sampling error."""
        assert self.filter_by(predicate), self.most_common(5)
        mismatches = self.filter_by(lambda stack: not predicate(stack))
        tolerance = get_binomial_tolerance(min_percent, self.total())
        assert self.get_percent(predicate) >= min_percent - tolerance, mismatches.most_common(5)

    def assert_complete(self, min_percent):
        self.assert_min_percent(min_percent, lambda stack: "[truncated]" not in stack)

    def assert_split(self, first, second, expected_percent=75, systematic_error=2):
        """Apply assert_ratio() to the samples that contain the frames `first` and `second`."""
        assert_ratio(self.filter_by_frame(first).total(), self.filter_by_frame(second).total(),
                     expected_percent, systematic_error)

    def count_leaves(self):
        leaves = collections.Counter()
        for stack, count in self.items():
            leaves[stack[-1]] += count
        return leaves


class Store:
    """A sample store in a temporary directory."""

    def __init__(self, path):
        self.path = path
        self.initial_steal_seconds = read_steal_seconds()
        # A function that run_daemon() calls if the store does not exist yet, or None.
        self.initialize = None

    def build_command(self, tool, *arguments):
        return [BIN / tool, "--session-dir", self.path, *arguments]

    def run_daemon(self, *arguments, **options):
        if self.initialize and not self.path.exists():
            self.initialize()
        return run_command(*self.build_command("sysprofd", *arguments), **options)

    def build_flush_environment(self):
        """Return an environment whose $FLUSH_COMMAND waits until the recorder has caught up."""
        command = shlex.join(map(str, self.build_command("sysprofd", "--dump")))
        return {**os.environ, "FLUSH_COMMAND": command}

    def edit_metadata(self, *arguments):
        """Modify the segment metadata. tests/unit/edit_store.c documents `arguments`."""
        run_command(BIN / "test-edit-store", self.path, *arguments)

    def query_catalog(self, sql):
        """Return the words that sqlite3 prints for `sql`."""
        return run_command("sqlite3", "-cmd", ".timeout 30000", self.path / "catalog.db",
                           sql).stdout.split()

    def get_status(self, *flags):
        return json.loads(self.run_daemon("--status", "--format=json", *flags, status=None).stdout)

    def record_command(self, *command, flags=(), **options):
        """Run `sysprofd FLAGS -- COMMAND`."""
        return self.run_daemon(*flags, "--", *command, **options)

    @contextlib.contextmanager
    def record_in_background(self, *flags):
        """Run `sysprofd --start FLAGS`, and stop the daemon when the block exits."""
        self.run_daemon("--start", *flags)
        try:
            yield
        finally:
            # With --pid, the daemon exits when its target process does.
            result = self.run_daemon("--stop", status=None)
            has_exited = "--pid" in flags and "no daemon" in result.stderr
            assert result.returncode == 0 or has_exited, result

    @contextlib.contextmanager
    def pause_daemon(self):
        """Suspend the recorder, and the supervisor that would restart it, for the block."""
        status = self.get_status()
        with stop_process(status["pid"]), stop_process(status["recorder_pid"]):
            yield

    def kill_daemon(self, status):
        """Kill both processes in `status` before either reacts, and wait until they have exited."""
        pidfds = [os.pidfd_open(status[key]) for key in ("pid", "recorder_pid")]
        for pidfd in pidfds:
            signal.pidfd_send_signal(pidfd, signal.SIGSTOP)
        # The stopped supervisor cannot reap the recorder, whereas an orphan is reaped at any time.
        for pidfd in reversed(pidfds):
            signal.pidfd_send_signal(pidfd, signal.SIGKILL)
        for pidfd in pidfds:
            wait_until(lambda: select.select([pidfd], [], [], 0)[0])
            os.close(pidfd)
        wait_until(lambda: self.run_daemon("--status", status=None).returncode == 3)

    def record_pid(self, pid, seconds, *flags):
        """Record `pid` at 999 Hz until it has used `seconds` of additional CPU time."""
        with self.record_in_background("--pid", pid, "--frequency", "999", *flags):
            wait_for_cpu_time(pid, seconds)

    @contextlib.contextmanager
    def attach_recorder(self, pid, *flags):
        """Record `pid`, wait for a frame of its managed runtime, and yield the stacks so far."""
        with self.record_in_background("--pid", pid, "--frequency", "999", *flags):
            self.wait_for_stacks(lambda stacks: stacks.filter_by(has_managed_frame))
            yield self.read_stacks()

    def record_steady_state(self, pid, seconds, *flags, until=None):
        """Return the stacks of `seconds` of CPU time after attach_recorder().

        If samples are lost, the recording continues until it has half of those expected. With
        `until`, it also continues until that function accepts the stacks.
        """
        with self.attach_recorder(pid, *flags) as warm_up_stacks:
            status = self.get_status()
            min_count = status["samples"] + seconds * status["events"][0]["frequency"] / 2
            wait_for_cpu_time(pid, seconds)
            wait_until(lambda: self.get_status()["samples"] >= min_count)
            if until:
                self.wait_for_stacks(lambda stacks: until(Stacks(stacks - warm_up_stacks)))
        return Stacks(self.read_stacks() - warm_up_stacks)

    def run_report(self, *arguments, **options):
        return run_command(*self.build_command("sysreport", *arguments), **options)

    def read_stacks(self, *arguments):
        return Stacks.parse_folded(self.run_report("--format=folded", *arguments).stdout)

    def wait_for_stacks(self, condition, *arguments):
        """Flush the running recorder until the stacks selected by `arguments` meet `condition`."""
        # The report fails while no sample matches `arguments`.
        wait_until(lambda: condition(Stacks.parse_folded(
            self.run_report("--format=folded", *arguments, status=None).stdout)), interval=0.05)

    def count_lost_samples(self):
        """Return the number of samples that the kernel discarded, as it does under overload."""
        totals = json.loads(self.run_report("--format=json").stdout)["profile"]
        return totals["lost"] + totals["throttled"]

    def get_sample_range(self, seconds, frequency=999, systematic_error=0.03):
        """Return the minimum and maximum sample counts for `seconds` of CPU time.

        The range covers sampling error, the fraction `systematic_error`, and the steal time since
        this object was created.
        """
        expected = seconds * frequency
        tolerance = (SIGMA_COUNT * math.sqrt(expected) + systematic_error * expected
                     + (read_steal_seconds() - self.initial_steal_seconds) * frequency)
        return max(1, expected - tolerance), expected + tolerance

    def assert_cpu_time(self, sample_count, seconds, frequency=999, systematic_error=0.03):
        """Assert that `sample_count` is in get_sample_range(), allowing for reported losses."""
        min_count, max_count = self.get_sample_range(seconds, frequency, systematic_error)
        if sample_count < min_count:
            min_count = max(1, min_count - self.count_lost_samples())
        assert min_count <= sample_count <= max_count
