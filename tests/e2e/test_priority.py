"""Tests that the daemon gets enough CPU time under overload, and no child inherits its priority."""

import contextlib
import os
import pathlib
import re
import subprocess
import time

from harness import build_user_command, run_command, run_in_background, unused_uids, wait_until

RAISED_NICE = -15
FREQUENCY = 999
# Once the recorder has attached to Ruby, the workers wait on a pipe, and then all become
# runnable at once.
WORKERS = """
def work(count) = count.times { |i| i * i }
work(1_000_000)
system(ENV["FLUSH_COMMAND"])
reader, writer = IO.pipe
150.times do
  fork do
    writer.close
    reader.read
    work(2000) while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < 0.012
    exit!(0)
  end
end
writer.close
Process.waitall
"""
# Forks 30 workers twice. Each uses some CPU time, and then sleeps until the script ends.
IDLE_WORKERS = "; ".join("""$stdout.sync = true
reader, writer = IO.pipe
2.times { 30.times { fork { 50_000.times {}; writer.putc(1); sleep }; reader.getc }
puts "forked"
gets }
Process.kill(:KILL, *File.read("/proc/self/task/#$$/children").split.map(&:to_i))""".splitlines())


def read_thread_nice_values(pid):
    return {os.getpriority(os.PRIO_PROCESS, int(tid)) for tid in os.listdir(f"/proc/{pid}/task")}


def read_autogroup(pid):
    """Return the name and the nice value of the autogroup of `pid`.

    The file is empty for the default autogroup, which has the processes in init's session.
    """
    fields = pathlib.Path(f"/proc/{pid}/autogroup").read_text().split()
    return (fields[0], int(fields[-1])) if fields else ("default", 0)


def make_nice_command(nice):
    """Return a command prefix that sets the absolute nice value `nice`."""
    return ["nice", "-n", nice - os.getpriority(os.PRIO_PROCESS, 0)]


@contextlib.contextmanager
def record_shell(store, *prefix):
    """Record a shell, and yield the daemon's process, the shell's pid and the daemon's status."""
    command = store.build_command("sysprofd", "--", "sh", "-c", 'echo $$; read line; eval "$line"')
    with run_in_background(*prefix, *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                           bufsize=0) as daemon:
        yield daemon, int(daemon.stdout.readline()), store.get_status()
        daemon.stdin.close()
        daemon.wait(120)


def test_command_and_symbol_workers_keep_normal_priority(store):
    with record_shell(store, *make_nice_command(0)) as (daemon, shell, status):
        assert read_thread_nice_values(status["pid"]) == {RAISED_NICE}
        assert read_thread_nice_values(status["recorder_pid"]) == {RAISED_NICE}
        assert read_autogroup(status["recorder_pid"])[1] == RAISED_NICE
        assert read_thread_nice_values(shell) == {0}
        assert os.sched_getscheduler(shell) == os.SCHED_OTHER
        assert read_autogroup(shell) == read_autogroup("self")
        assert read_autogroup(shell)[1] != RAISED_NICE

        worker_nice_values = set()

        def observe_workers():
            children = pathlib.Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text()
            for pid in set(map(int, children.split())) - {shell, status["recorder_pid"]}:
                with contextlib.suppress(OSError):
                    worker_nice_values.update(read_thread_nice_values(pid))
            return worker_nice_values - {0}

        # Node has enough symbols to keep a worker running for many polls.
        daemon.stdin.write(b"node -e 'for (let i = 0; i < 3e8; i++);'; read line\n")
        wait_until(observe_workers, 120)
        assert min(worker_nice_values) >= 0


def test_explicit_nice_value_is_kept(store):
    with record_shell(store, *make_nice_command(7)) as (_, shell, status):
        for pid in status["pid"], status["recorder_pid"], shell:
            assert read_thread_nice_values(pid) == {7}


def count_broker_wakeups(supervisor):
    [broker] = set(os.listdir(f"/proc/{supervisor}/task")) - {str(supervisor)}
    status = pathlib.Path(f"/proc/{supervisor}/task/{broker}/status").read_text()
    return int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", status)[1])


def test_unprivileged_recorder_does_not_compete_with_workload(store):
    """The recorder has its own autogroup. The broker has none, so forks must not depend on it."""
    store.path.mkdir()
    uid = next(unused_uids)
    os.chown(store.path, uid, uid)
    prefix = [*make_nice_command(0), *build_user_command(uid)]
    with record_shell(store, *prefix) as (daemon, shell, status):
        assert read_autogroup(status["recorder_pid"])[0] != read_autogroup(shell)[0]
        assert read_thread_nice_values(status["recorder_pid"]) == {0}
        daemon.stdin.write(f"/usr/bin/ruby -e '{IDLE_WORKERS}'\n".encode())
        wakeup_counts = []
        start_time = time.monotonic()
        for _ in range(2):
            assert daemon.stdout.readline() == b"forked\n"
            store.run_daemon("--dump")
            wakeup_counts.append(count_broker_wakeups(status["pid"]))
            daemon.stdin.write(b"\n")
        elapsed_seconds = time.monotonic() - start_time
    # Memory usage takes up to two reads a second.
    assert wakeup_counts[1] - wakeup_counts[0] < 20 + 2 * elapsed_seconds


def test_no_samples_are_lost_among_150_runnable_workers(store, temp_dir, cpu_cgroup):
    times_path = temp_dir / "times"
    run_command("sh", "-c", 'echo $$ >"$0"; exec "$@"', cpu_cgroup / "cgroup.procs",
                *make_nice_command(0), "taskset", "-c", max(os.sched_getaffinity(0)),
                *store.build_command("sysprofd", "--frequency", FREQUENCY, "--"), "time", "-o",
                times_path, "-f", "%U %S", "/usr/bin/ruby", "-e", WORKERS, timeout=300,
                env=store.build_flush_environment())
    assert "Lost:" not in store.run_report().stdout
    stacks = store.read_stacks()
    store.assert_cpu_time(stacks.total(), sum(map(float, times_path.read_text().split())))
    assert stacks.get_percent(lambda stack: "Object#work_[j]" in stack) > 25
    stacks.assert_min_percent(99, lambda stack: "[unknown Ruby code]_[j]" not in stack)
