"""Compares reported CPU time with the kernel's accounting, on workloads prone to sampling bias."""

import contextlib
import json
import math
import os
import shutil
import signal
import subprocess

import pytest

from harness import (BIN, SIGMA_COUNT, Store, build_cgroup_command, build_user_command, compile_c,
                     get_cpu_seconds, get_process_state, read_steal_seconds, run_command,
                     run_in_background, unused_uids, wait_until)

FREQUENCY = 1000
# The program cannot time its own exit, or the shell that starts it.
UNTIMED_SECONDS = 0.025
KERNEL_ROW = "[unsampled: kernel time]"
UNFOLLOWED_ROW = "[unsampled: processes that could not be followed]"
SHORT_ROW = "[unsampled: first and last period of threads]"


class Recording:
    """One run of tests/programs/timing.c, by root or by an unprivileged user."""

    def __init__(self, temp_dir, is_root=True, frequency=FREQUENCY):
        self.program = compile_c(temp_dir / "timing", "timing.c")
        self.store = Store(temp_dir / "home" / "store")
        self.frequency = frequency
        self.seconds = {}
        uid = next(unused_uids)
        self.user = [] if is_root else build_user_command(uid)
        (temp_dir / "home").mkdir()
        if not is_root:
            os.chown(temp_dir / "home", uid, uid)
        # The unprivileged user may be unable to read the build directory.
        for name in "sysprofd", "sysprofd-symbols":
            shutil.copy(BIN / name, temp_dir)
        self.daemon = [*self.user, temp_dir / "sysprofd", "--session-dir", self.store.path,
                       "--frequency", frequency]

    @contextlib.contextmanager
    def measure_steal_time(self):
        steal_before = read_steal_seconds()
        yield
        self.steal_seconds = read_steal_seconds() - steal_before
        run_command("chown", "-R", "0:0", self.store.path)
        self.stacks = self.store.read_stacks()
        # Without root, a ring buffer holds 64 ms of samples and the recorder has normal priority.
        self.lost_count = self.store.count_lost_samples()

    def record_command(self, *arguments, flags=()):
        with self.measure_steal_time():
            self.parse_output(
                run_command(*self.daemon, *flags, "--", self.program, *arguments).stdout)
        return self

    def record_script(self, script):
        """Record the shell `script`, in which $0 is the program."""
        with self.measure_steal_time():
            self.parse_output(
                run_command(*self.daemon, "--", "sh", "-c", script, self.program).stdout)
        return self

    def parse_output(self, output):
        self.seconds = {name: float(value) for name, value in map(str.split, output.splitlines())}

    def assert_seconds(self, stacks, min_seconds, max_seconds=None, sigmas=SIGMA_COUNT):
        """Compare `stacks` with `min_seconds`, or with the range that ends at `max_seconds`."""
        min_count = min_seconds * self.frequency
        max_count = (max_seconds or min_seconds) * self.frequency
        tolerance = 0.03 * min_count + sigmas * math.sqrt(min_count)
        tolerance += (self.steal_seconds + UNTIMED_SECONDS) * self.frequency
        self.assert_min_count(stacks.total(), min_count - tolerance)
        assert stacks.total() <= max_count + tolerance, (
            self.seconds, self.stacks.count_leaves().most_common(8))

    def assert_min_count(self, sample_count, min_count):
        assert sample_count >= max(1, min_count - self.lost_count), (
            self.seconds, self.lost_count, self.stacks.count_leaves().most_common(8))

    def assert_total(self, min_seconds=None, max_seconds=None):
        """Compare the total with the given range, or else with the program's own total.

        Without root, the total is measured directly. It then has a sampling error only after
        losses, which can make the recorder subsample.
        """
        sigmas = 0 if self.user and not self.lost_count else SIGMA_COUNT
        self.assert_seconds(self.stacks, min_seconds or self.seconds["total"], max_seconds, sigmas)

    def assert_function(self, name):
        self.assert_seconds(self.stacks.filter_by_frame(name), self.seconds[name])

    def assert_equal_jobs(self):
        jobs = [f"job{index}" for index in range(10)]
        sample_count = sum(self.stacks.filter_by_frame(job).total() for job in jobs)
        self.assert_min_count(sample_count, 0.5 * self.seconds["total"] * self.frequency)
        for job in jobs:
            expected = sample_count * self.seconds[job] / self.seconds["total"]
            # The program estimates the seconds from iteration counts, which omit the cost of the
            # ticks and preemptions that fall into the same jobs in every period. Aliasing would
            # leave most jobs without samples.
            tolerance = SIGMA_COUNT * math.sqrt(expected) + 0.3 * expected
            assert self.stacks.filter_by_frame(job).total() == pytest.approx(
                expected, abs=tolerance), self.stacks.count_leaves()


@pytest.mark.parametrize("is_root, period_ns", [(True, 1_000_000), (True, 4_000_000),
                                                (False, 1_000_000)])
def test_periodic_workload_causes_no_aliasing(temp_dir, is_root, period_ns):
    recording = Recording(temp_dir, is_root).record_command("periodic", period_ns, 1.2)
    recording.assert_total()
    recording.assert_equal_jobs()


def test_cgroup_timer_restarts_lose_no_time(temp_dir, cgroup):
    recording = Recording(temp_dir)
    with recording.measure_steal_time(), \
            recording.store.record_in_background("--cgroup", cgroup, "-F", FREQUENCY):
        recording.parse_output(
            run_command(*build_cgroup_command(cgroup, recording.program, "periodic", 1_000_000, 2))
            .stdout)
    recording.assert_total()
    recording.assert_equal_jobs()


@pytest.mark.parametrize("flags", [[], ["--no-bpf"]], ids=["bpf", "no-bpf"])
@pytest.mark.parametrize("mode", ["threads", "processes"])
def test_root_samples_short_tasks(temp_dir, mode, flags):
    recording = Recording(temp_dir).record_command(mode, 1000, 600, flags=flags)
    recording.assert_total()
    recording.assert_function("run_main_loop")
    recording.assert_min_count(recording.stacks.filter_by_frame("run_short_task").total(),
                               0.4 * FREQUENCY)
    assert not recording.stacks.filter_by(lambda stack: stack[-1].startswith("[unsampled"))


@pytest.mark.sanitized_if(mode="threads")
@pytest.mark.parametrize("mode", ["threads", "processes"])
def test_unprivileged_short_tasks_get_unsampled_row(temp_dir, mode):
    recording = Recording(temp_dir, is_root=False).record_command(mode, 1000, 600)
    recording.assert_total()
    recording.assert_function("run_main_loop")
    short_task_stacks = (recording.stacks.filter_by_frame(SHORT_ROW)
                         + recording.stacks.filter_by_frame("run_short_task"))
    recording.assert_min_count(short_task_stacks.total(), 0.4 * FREQUENCY)
    assert "higher --frequency" in recording.store.run_report().stdout


def test_unprivileged_unreaped_children_are_counted(temp_dir):
    recording = Recording(temp_dir, is_root=False).record_command("orphans", 500, 600)
    recording.assert_min_count(recording.stacks.total(),
                               0.97 * (recording.seconds["total"] + 0.3) * FREQUENCY)


def test_unprivileged_kernel_time_is_attributed_to_its_thread(temp_dir):
    recording = Recording(temp_dir, is_root=False).record_command("syscalls", 1.5)
    recording.assert_total()
    recording.assert_function("run_main_loop")
    reader_stacks = recording.store.read_stacks(f"tid:{recording.seconds['reader_tid']:.0f}")
    recording.assert_seconds(reader_stacks, recording.seconds["read_zeros"])
    assert reader_stacks.get_percent(lambda stack: stack[-1] == KERNEL_ROW) > 75, reader_stacks


def test_unprivileged_context_switch_time_is_counted(temp_dir):
    Recording(temp_dir, is_root=False).record_command("switches", 100_000).assert_total()


def test_unprivileged_running_process_is_counted_from_sampling_start(temp_dir):
    recording = Recording(temp_dir, is_root=False)
    command = [*recording.user, recording.program, "syscalls", 3600]
    with recording.measure_steal_time(), \
            run_in_background(*command, stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: get_cpu_seconds(process.pid) > 0.3)
        before_start = get_cpu_seconds(process.pid)
        run_command(*recording.daemon, "--start", "--pid", process.pid)
        after_start = get_cpu_seconds(process.pid)
        wait_until(lambda: get_cpu_seconds(process.pid) > after_start + 1.5, 120)
        before_stop = get_cpu_seconds(process.pid)
        run_command(*recording.daemon, "--stop")
        after_stop = get_cpu_seconds(process.pid)
    recording.assert_total(before_stop - after_start, after_stop - before_start)


def test_unprivileged_exec_in_non_leader_thread_retires_old_tid(temp_dir):
    # The last program's total includes the CPU time of the shell and of its children.
    script = '"$0" exec 0.2; sleep 1.1; exec "$0" user 0'
    Recording(temp_dir, is_root=False).record_script(script).assert_total()


def test_unprivileged_restarted_recorder_counts_running_child_once(temp_dir):
    recording = Recording(temp_dir, is_root=False)
    command = [*recording.daemon, "--", "sh", "-c", '"$0" stop 0.2 0.8 & echo $!; wait',
               recording.program]
    with recording.measure_steal_time(), \
            run_in_background(*command, stdout=subprocess.PIPE, text=True) as daemon:
        def read_status():
            output = run_command(*recording.daemon, "--status", "--format=json", status=None).stdout
            return json.loads(output or "{}")

        # The child is stopped during the restart, so that no sample is lost with the recorder.
        child_pid = int(daemon.stdout.readline())
        wait_until(lambda: get_process_state(child_pid) == "T")
        try:
            recorder_pid = read_status()["recorder_pid"]
            run_command(*recording.daemon, "--dump")
            os.kill(recorder_pid, signal.SIGKILL)
            wait_until(lambda: read_status()["recorder_pid"] not in (0, recorder_pid))
            run_command(*recording.daemon, "--dump")
        finally:
            os.kill(child_pid, signal.SIGCONT)
        recording.parse_output(daemon.communicate(timeout=60)[0])
    recording.assert_total(0.9 * recording.seconds["total"], recording.seconds["total"])


@pytest.mark.parametrize("script", ['exec "$0" user 0.4', '"$0" user 0.4; true'],
                         ids=["command", "child"])
def test_unprivileged_unreadable_program_gets_unsampled_row(temp_dir, script):
    recording = Recording(temp_dir, is_root=False)
    recording.program.chmod(0o711)
    recording.record_script(script).assert_total()
    recording.stacks.assert_min_percent(90, lambda stack: stack[-1] == UNFOLLOWED_ROW)


def test_unprivileged_short_threads_cause_no_aliasing(temp_dir):
    recording = Recording(temp_dir, is_root=False).record_command("phases", 300, 1400)
    recording.assert_total()
    for name in "run_first_phase", "run_second_phase":
        assert recording.stacks.filter_by_frame(name).total() < recording.seconds[name] * FREQUENCY
    assert recording.stacks.get_percent(lambda stack: stack[-1] == SHORT_ROW) > 75, recording.stacks


def test_samples_in_bpf_system_calls_have_complete_stacks(temp_dir):
    recording = Recording(temp_dir).record_command("bpf", 2)
    recording.assert_total()
    recording.assert_function("look_up_elements")
    syscall_stacks = recording.stacks.filter_by_frame("bpf_map_copy_value_[k]")
    assert syscall_stacks.total() > 50, recording.stacks.count_leaves()
    syscall_stacks.assert_min_percent(
        99, lambda stack: stack[1] == "_start" and "look_up_elements" in stack)
    syscall_stacks.assert_min_percent(
        99, lambda stack: not any("hrtimer" in frame for frame in stack))


def record_with_simulated_pmu(store, spin_path, *flags):
    """Return the set of precise_ip values of the hardware events, and the report's event list."""
    # The scale is measured for each CPU. On the program's CPU, the recorder also reads an event and
    # its reference while neither advances.
    output = run_command("taskset", "-c", max(os.sched_getaffinity(0)), BIN / "test-simulated-pmu",
                         "--session-dir", store.path, *flags, "--", spin_path, 1)
    levels = {line.split()[1] for line in output.stdout.splitlines() if "precise_ip" in line}
    return levels, json.loads(store.run_report("--format=json").stdout)["events"]


def test_default_event_is_cpu_clock_even_with_pmu(store, spin_path):
    levels, events = record_with_simulated_pmu(store, spin_path)
    assert not levels and [event["name"] for event in events] == ["cpu-clock"]


def test_cycles_event_uses_frequency_and_is_not_reported_as_time(store, spin_path):
    levels, (event,) = record_with_simulated_pmu(store, spin_path, "--event", "cycles", "-F", 500)
    assert levels == {"0"} and not event.get("nanoseconds")
    store.assert_cpu_time(store.read_stacks().total(), 1, 500)
    assert "Busy" not in store.run_report().stdout


def test_multiplexed_event_is_scaled_and_uses_max_precise_ip(store, spin_path):
    levels, _ = record_with_simulated_pmu(
        store, spin_path, "--no-callgraph", "--event", "branches:250000,instructions:250000")
    assert levels == {"2"}
    store.assert_cpu_time(store.read_stacks("event:branches").total(), 1, 4000)
    # Samples have a quarter of their weight until the first measurement, for up to 0.24 s.
    store.assert_cpu_time(store.read_stacks("event:instructions").total(), 1, 4000,
                          systematic_error=0.2)
    header = store.run_report().stdout
    assert "'instructions' was multiplexed" in header and "'branches' was" not in header
