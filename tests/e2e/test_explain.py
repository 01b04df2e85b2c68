"""Tests sysreport --explain on stores with seeded noise and planted incidents."""

import dataclasses
import datetime
import math
import random

import pytest

from harness import Store, run_command
from incident_store import (CPU_HOLDER, DAY, HOUR, IO, LISTENER, MEGABYTE, MEMORY_STALL, ORIGIN,
                            RUNNABLE, SOCKET, TASK, THROTTLED, Process, Recording, format_range,
                            make_frames, read_explanation, run_explain, run_suggested_command)

pytestmark = pytest.mark.rootless

# A recording lasts from 0 to END, and its incident from ONSET to RECOVERY.
ONSET, RECOVERY, END = 130, 170, 200
RANGE = format_range(120, 180)

BILLING = Process(100, "billing", "/opt/jdk/bin/java", "billing.jar")
WORKER = Process(200, "worker.py", "/usr/bin/python3.11", "worker.py")
CRON = Process(300, "cron.service", "/usr/sbin/cron")
LIBC = "/usr/lib/x86_64-linux-gnu/libc.so.6"
MUTEX = make_frames(LIBC, "pthread_mutex_lock")


def make_java_stack(*methods):
    return (make_frames("[java]", "java.lang.Thread.run", file="java/lang/Thread.java")
            + make_frames("[java]", "shop.Billing.handle", *methods, file="shop/Billing.java"))


def make_python_stack(*functions, line_shift=0):
    return make_frames("[python]", "serve", *functions, file="/srv/worker.py",
                       line_shift=line_shift)


TAX = (make_java_stack("shop.Billing.computeTax")
       + make_frames("[java]", "java.util.HashMap.get", file="java/util/HashMap.java"))
BILLING_STACKS = [TAX, make_java_stack("shop.Billing.parse"),
                  make_java_stack("shop.Billing.render")]


def create_recording(seed=1):
    """Return a recording with steady background load."""
    recording = Recording(seed)
    for stack in BILLING_STACKS:
        recording.add_cpu(BILLING, stack, 0.1)
    recording.add_cpu(WORKER, make_python_stack("resize"), 0.2)
    recording.add_waits(BILLING, make_java_stack("shop.Billing.query"), 0.2, descriptor=SOCKET)
    recording.add_waits(WORKER, make_python_stack("resize"), 0.03, kind=RUNNABLE)
    return recording


def parse_time(text):
    return int(datetime.datetime.fromisoformat(text).timestamp()) - ORIGIN


def assert_finding(row, kind, service, symbol, start=ONSET, end=RECOVERY):
    """Assert the fields of `row`, and that its command shows `symbol`."""
    assert (row["kind"], row["service"], row["symbol"]) == (kind, service, symbol), row
    assert (parse_time(row["start"]), parse_time(row["end"])) == (start, end), row
    assert symbol in run_suggested_command(row)


def read_rows(recording, temp_dir, *arguments):
    store = recording.write_store(temp_dir / "store", (0, END))
    return read_explanation(store, *(arguments or RANGE))["rows"]


@pytest.fixture(scope="module")
def regression_store(tmp_path_factory):
    recording = create_recording()
    recording.add_cpu(BILLING, TAX, 0.9, ONSET, RECOVERY)
    return recording.write_store(tmp_path_factory.mktemp("explain") / "it's a store", (0, END))


def test_costlier_path_has_its_amounts_lines_and_baseline(regression_store):
    row, = read_explanation(regression_store, *RANGE)["rows"]
    assert_finding(row, "costlier-path", "billing", "shop.Billing.computeTax")
    assert (row["before"], row["during"]) == pytest.approx((0.3, 1.2), rel=0.1)
    assert (row["symbol_before"], row["symbol_during"]) == pytest.approx((0.1, 1), rel=0.1)
    assert (row["unit"], row["file"], row["line"]) == ("cpus", "shop/Billing.java", 24)
    assert [frame["symbol"] for frame in row["path"]] == [name for _, name, *_ in TAX]
    assert (parse_time(row["baseline_start"]), parse_time(row["baseline_end"])) == (0, ONSET)
    assert row["has_onset"] and row["has_ended"] and row["cause"] is None


def test_text_has_the_finding(regression_store):
    text = run_explain(regression_store, *RANGE).stdout
    for expected in ("Examined 2027-01-02 03:02:00 to 03:03:00 +0000: CPU time, waits, memory\n",
                     "1. billing: one code path became costlier\n",
                     "When      2027-01-02 03:02:10 to 03:02:50 (40 s)\n",
                     "Baseline  03:00:00 to 03:02:10\n",
                     "> shop.Billing.computeTax  Billing.java:24\n"):
        assert expected in text, text
    assert run_explain(regression_store, "--quiet", *RANGE).stdout == text


@pytest.mark.parametrize("arguments", [[], format_range(140, 150), ["service:bill*", *RANGE],
                                       ["{", *format_range(0, 60), "}", "{", *RANGE, "}"]])
def test_edges_do_not_depend_on_the_selection(regression_store, arguments):
    row, = read_explanation(regression_store, *arguments)["rows"]
    assert_finding(row, "costlier-path", "billing", "shop.Billing.computeTax")


def test_selected_baseline_is_used_for_a_range_without_an_onset(regression_store):
    row, = read_explanation(regression_store, "{", *format_range(175, END), "}",
                            "{", *format_range(140, 150), "}")["rows"]
    assert_finding(row, "costlier-path", "billing", "shop.Billing.computeTax", 140, 150)
    assert parse_time(row["baseline_start"]) == 175
    assert not row["has_onset"] and not row["has_ended"]


@pytest.mark.parametrize("arguments", [format_range(60, 120), format_range(175, END),
                                       ["service:worker.py", *RANGE]])
def test_steady_selection_has_no_finding(regression_store, arguments):
    text = run_explain(regression_store, *arguments).stdout
    assert "Nothing stands out from noise." in text and "Baseline: 2027-01-02 03:00:00 to" in text
    for output_format in "text", "json":
        result = run_explain(regression_store, "--quiet", f"--format={output_format}", *arguments)
        assert result.stdout + result.stderr == ""


def test_archive_has_the_same_finding(regression_store, temp_dir):
    run_command(*regression_store.build_command("sysarchive", "-o", temp_dir / "archive"))
    row, = read_explanation(Store(temp_dir / "none"), f"archive:{temp_dir}/archive", *RANGE)["rows"]
    assert_finding(row, "costlier-path", "billing", "shop.Billing.computeTax")


@pytest.mark.parametrize("arguments, message", [
    (["-l"], "--explain is a report of its own"),
    (["--format=folded"], "--explain writes only"),
    (["--off-cpu"], "examines CPU time, waits and memory together"),
    (["-t", "5"], "do not apply"),
    (["service:biling", *RANGE], "billing"),
    (format_range(HOUR, 2 * HOUR), "2027-01-02 03:03:20"),
])
def test_invalid_request_names_its_cause(regression_store, arguments, message):
    assert message in run_explain(regression_store, *arguments, status=1).stderr


def test_quiet_needs_explain(regression_store):
    assert "only to --explain" in regression_store.run_report("--quiet", status=1).stderr


def test_proportional_growth_is_more_work(temp_dir):
    recording = create_recording()
    for stack in BILLING_STACKS:
        recording.add_cpu(BILLING, stack, 0.3, ONSET, RECOVERY)
    recording.add_waits(BILLING, make_java_stack("shop.Billing.query"), 0.6, ONSET, RECOVERY,
                        descriptor=SOCKET)
    row, = read_rows(recording, temp_dir)
    assert_finding(row, "more-work", "billing", "shop.Billing.handle")


def test_growth_of_the_only_function_claims_no_cause(temp_dir):
    recording = create_recording()
    recording.add_cpu(WORKER, make_python_stack("resize"), 0.8, ONSET, RECOVERY)
    row, = read_rows(recording, temp_dir)
    assert_finding(row, "more-cpu", "worker.py", "resize")


def test_function_that_displaces_others_is_found_at_a_constant_total(temp_dir):
    recording = Recording()
    recording.add_cpu(WORKER, make_python_stack("resize"),
                      lambda second: 0.3 if ONSET <= second < RECOVERY else 1)
    recording.add_cpu(WORKER, make_python_stack("validate"), 0.7, ONSET, RECOVERY)
    row, = read_rows(recording, temp_dir)
    assert_finding(row, "costlier-path", "worker.py", "validate")
    assert (row["before"], row["during"]) == pytest.approx((1, 1), rel=0.1)


def test_garbage_collection(temp_dir):
    recording = create_recording()
    stack = make_frames("/opt/jdk/lib/server/libjvm.so", "WorkerThread::run()",
                        "G1ParScanThreadState::trim_queue()")
    recording.add_cpu(BILLING, stack, lambda second: 1 if ONSET <= second < RECOVERY else 0.02)
    row, = read_rows(recording, temp_dir)
    assert_finding(row, "garbage-collection", "billing", "G1ParScanThreadState::trim_queue()")


def test_new_build(temp_dir):
    recording = create_recording()
    old = Process(400, "api", "/srv/api-1.4/server")
    new = Process(401, "api", "/srv/api-1.5/server", start=ONSET)
    recording.add_cpu(old, make_frames("", "main", "route"), 0.3, end=ONSET)
    recording.add_cpu(new, make_frames("", "main", "route"), 0.3, ONSET)
    recording.add_cpu(new, make_frames("", "main", "check_token"), 0.6, ONSET)
    row, = read_rows(recording, temp_dir)
    assert_finding(row, "new-build", "api", "check_token", end=END)
    assert row["pid"] == 401 and not row["has_ended"]


@pytest.mark.parametrize("line_shift, kind", [(5, "new-build"), (0, "costlier-path")])
def test_restart_is_a_new_build_only_if_the_source_changed(temp_dir, line_shift, kind):
    recording = Recording()
    restarted = dataclasses.replace(WORKER, pid=201, start=ONSET)
    recording.add_cpu(WORKER, make_python_stack("resize"), 0.3, end=ONSET)
    for function, cpus in ("resize", 0.3), ("validate", 0.6):
        recording.add_cpu(restarted, make_python_stack(function, line_shift=line_shift), cpus,
                          ONSET)
    row, = read_rows(recording, temp_dir)
    assert_finding(row, kind, "worker.py", "validate", end=END)


def test_one_busy_thread_is_found_on_a_large_machine(temp_dir):
    recording = Recording(cpu_count=512)
    recording.add_cpu(WORKER, make_python_stack("resize"), 0.9, ONSET, RECOVERY)
    row, = read_rows(recording, temp_dir)
    assert_finding(row, "more-cpu", "worker.py", "resize")


def add_cron_job(recording, start, end, cpus=1.0):
    shell = Process(1000 + start % 9973, "cron.service", "/bin/sh", parent=CRON, start=start)
    job = Process(shell.pid + 1, "cron.service", "/usr/bin/backup", parent=shell, start=start)
    recording.add_waits(shell, make_frames("", "main") + make_frames("[module]", "do_wait"), 1,
                        start, min(end, start + 60))
    recording.add_cpu(job, make_frames("", "main", "compress"), cpus, start, end)
    return job


def test_new_process_has_its_launcher_and_precedes_its_victim(temp_dir):
    recording = create_recording()
    job = add_cron_job(recording, ONSET, RECOVERY)
    recording.add_waits(BILLING, TAX, 3, ONSET, RECOVERY, RUNNABLE, waker_kind=CPU_HOLDER,
                        waker=job)
    cause, victim = read_rows(recording, temp_dir)
    assert_finding(cause, "new-process", "cron.service", "compress")
    assert (cause["process"], cause["pid"], cause["parent"]) == ("backup", job.pid, "cron")
    assert (victim["kind"], victim["service"]) == ("cpu-contention", "billing")
    assert (victim["holder_service"], victim["cause"]) == ("cron.service", 1)
    assert "[CPU held by backup]" in run_suggested_command(victim)


def test_forked_worker_is_not_a_new_process(temp_dir):
    recording = create_recording()
    server = Process(400, "postgres", "/usr/bin/postgres")
    backend = Process(401, "postgres", "/usr/bin/postgres", parent=server, start=ONSET)
    recording.add_unbroken_wait(server, make_frames("", "main"), 0, LISTENER)
    recording.add_cpu(backend, make_frames("", "main", "ExecSort"), 1, ONSET, RECOVERY)
    row, = read_rows(recording, temp_dir)
    assert_finding(row, "more-cpu", "postgres", "ExecSort")


def test_simultaneous_findings_are_not_linked_without_wakers(temp_dir):
    recording = create_recording()
    recording.add_cpu(WORKER, make_python_stack("validate"), 1, ONSET, RECOVERY)
    recording.add_waits(BILLING, make_java_stack("shop.Billing.query"), 5, ONSET, RECOVERY,
                        descriptor=SOCKET)
    first, second = read_rows(recording, temp_dir)
    assert_finding(first, "costlier-path", "worker.py", "validate")
    assert_finding(second, "upstream-wait", "billing", "shop.Billing.query")
    assert (second["holder_service"], second["cause"]) == (None, None)


def test_lock_holder_is_not_the_waiter_that_passes_the_lock_on(temp_dir):
    recording = create_recording()
    reader = make_java_stack("shop.Billing.readCache")
    holder = make_java_stack("shop.Billing.reloadCache")
    recording.add_cpu(BILLING, holder, 0.5, ONSET, RECOVERY)
    for waker_stack, threads in (holder, 1), (reader, 3):
        recording.add_waits(BILLING, reader + MUTEX, threads, ONSET, RECOVERY, waker_kind=TASK,
                            waker=BILLING, waker_stack=waker_stack)
    cause, victim = read_rows(recording, temp_dir)
    assert_finding(cause, "costlier-path", "billing", "shop.Billing.reloadCache")
    assert_finding(victim, "lock-contention", "billing", "shop.Billing.readCache")
    assert (victim["holder_symbol"], victim["cause"]) == ("shop.Billing.reloadCache", 1)
    assert (victim["unit"], victim["during"]) == ("threads", pytest.approx(4, rel=0.1))


def test_waker_links_a_client_to_the_lock_in_its_server(temp_dir):
    recording = create_recording()
    server = Process(400, "postgres", "/usr/bin/postgres")
    stack = make_frames("", "heap_update", "LockTuple", "LockAcquire", "ProcSleep", "WaitLatch")
    recording.add_waits(server, stack + make_frames(LIBC, "epoll_wait"), 0.5, ONSET, RECOVERY)
    recording.add_waits(BILLING, make_java_stack("shop.Billing.query"), 20, ONSET, RECOVERY,
                        descriptor=SOCKET, waker_kind=TASK, waker=server)
    cause, victim = read_rows(recording, temp_dir)
    assert_finding(cause, "lock-contention", "postgres", "LockTuple")
    assert_finding(victim, "upstream-wait", "billing", "shop.Billing.query")
    assert (victim["holder_service"], victim["cause"]) == ("postgres", 1)


def test_wait_for_the_collector_is_not_lock_contention(temp_dir):
    recording = create_recording()
    stack = make_java_stack() + make_frames("/opt/jdk/lib/server/libjvm.so", "JVM_GC") + MUTEX
    recording.add_waits(BILLING, stack, 4, ONSET, RECOVERY)
    row, = read_rows(recording, temp_dir)
    assert_finding(row, "garbage-collection", "billing", "shop.Billing.handle")


@pytest.mark.parametrize("has_timeouts", [False, True])
def test_deadlock_has_both_functions(temp_dir, has_timeouts):
    recording = create_recording()
    for function in "transfer", "refund":
        if has_timeouts:
            recording.add_waits(WORKER, make_python_stack(function) + MUTEX, 1, ONSET)
        else:
            recording.add_unbroken_wait(WORKER, make_python_stack(function) + MUTEX, ONSET)
    row, = read_rows(recording, temp_dir)
    assert {row["symbol"], row["holder_symbol"]} == {"transfer", "refund"}
    assert_finding(row, "deadlock", "worker.py", row["symbol"], end=END)


@pytest.mark.parametrize("is_restart, kinds", [(True, ["upstream-wait"]), (False, [])])
def test_waits_of_a_new_process_count_only_after_a_restart(temp_dir, is_restart, kinds):
    recording = create_recording()
    process = dataclasses.replace(WORKER, pid=201, start=ONSET,
                                  script=WORKER.script if is_restart else "download.py")
    recording.add_waits(process, make_python_stack("fetch"), 1, ONSET, RECOVERY, descriptor=SOCKET)
    assert [row["kind"] for row in read_rows(recording, temp_dir)] == kinds


@pytest.mark.parametrize("wait_kind, kernel_function, kind", [
    (IO, "io_schedule", "disk-wait"), (THROTTLED, "exit_to_user_mode", "cpu-quota"),
    (MEMORY_STALL, "try_to_free_pages", "reclaim"), (0, "do_nanosleep", "other-wait")])
def test_wait_state_has_its_kind(temp_dir, wait_kind, kernel_function, kind):
    recording = create_recording()
    stack = make_python_stack("save") + make_frames("[module]", kernel_function)
    recording.add_waits(WORKER, stack, 0.8, ONSET, RECOVERY, wait_kind)
    row, = read_rows(recording, temp_dir)
    assert_finding(row, kind, "worker.py", "save")


def test_shell_that_waits_for_a_command_is_no_finding(temp_dir):
    recording = create_recording()
    recording.add_unbroken_wait(Process(400, "bash", "/bin/bash"),
                                make_frames("", "main") + make_frames("[module]", "do_wait"), ONSET)
    assert read_rows(recording, temp_dir) == []


def get_leak_megabytes(second):
    return 200 + 10 * min(max(second + 1 - ONSET, 0), RECOVERY - ONSET)


def test_memory_growth_is_told_from_a_sawtooth(temp_dir):
    recording = create_recording()
    recording.add_memory(BILLING, lambda second: 500 + 20 * (second % 30))
    recording.add_memory(WORKER, get_leak_megabytes, make_python_stack("cache_image"))
    row, = read_rows(recording, temp_dir)
    assert_finding(row, "memory-growth", "worker.py", "cache_image")
    assert (row["unit"], row["before"], row["during"]) == ("bytes", 200 * MEGABYTE, 600 * MEGABYTE)


def test_oom_kill_is_first(temp_dir):
    recording = create_recording()
    recording.add_cpu(BILLING, TAX, 3, ONSET, RECOVERY)
    recording.add_memory(WORKER, lambda second: get_leak_megabytes(second) - 150,
                         make_python_stack("cache_image"), oom_kill=RECOVERY)
    row = read_rows(recording, temp_dir)[0]
    assert_finding(row, "oom-kill", "worker.py", "cache_image", RECOVERY, RECOVERY + 1)
    assert (row["pid"], row["during"]) == (WORKER.pid, 450 * MEGABYTE)
    assert "450.0 MB limit of cgroup /limited" in row["summary"]


@pytest.mark.parametrize("name", ["a'; touch injected; '$(touch injected)\033[2J\n\udcc3", "*",
                                  " -x, [ab]\\,é `touch injected` "])
def test_names_stay_text(temp_dir, monkeypatch, name):
    monkeypatch.chdir(temp_dir)
    recording = create_recording()
    process = Process(400, name, "/usr/bin/python3.11")
    recording.add_cpu(process, make_python_stack("parse"), 0.1)
    recording.add_cpu(process, make_python_stack("render", name), 1, ONSET, RECOVERY)
    row, = read_rows(recording, temp_dir)
    text = run_explain(Store(temp_dir / "store"), *RANGE).stdout
    assert all(line.isprintable() for line in text.split("\n")) and row["command"] in text
    output = run_suggested_command(row)
    assert "render" in output and "resize" not in output and "Billing" not in output
    assert not (temp_dir / "injected").exists()


def test_short_history_and_gaps_are_described(temp_dir):
    recording = create_recording()
    recording.add_cpu(BILLING, TAX, 1, 100)
    store = recording.write_store(temp_dir / "store", (0, 6), (100, 160))
    text = run_explain(store, *format_range(0, 6)).stdout
    assert "There is too little history to compare." in text and "Only 6 s were recorded" in text
    explanation = read_explanation(store, *format_range(90, 200))
    assert explanation["rows"] == [] and explanation["baseline_start"] is None
    first_gap, last_gap, baseline_note = explanation["notes"]
    assert "from 2027-01-02 03:00:06 +0000 to 2027-01-02 03:01:40 +0000" in first_gap
    assert "from 2027-01-02 03:02:40 +0000 to 2027-01-02 03:03:20 +0000" in last_gap
    assert "in progress at its start cannot be found" in baseline_note


def test_steady_noise_has_no_finding(temp_dir):
    """The load has a trend, a random walk, periodic bursts and random bursts."""
    recording = create_recording(seed=2)
    generator = random.Random(4)
    drift = [0.0]
    for _ in range(HOUR // 2):
        drift.append(0.95 * drift[-1] + generator.gauss(0, 0.05))
    random_bursts = {index for index in range(HOUR // 4) if generator.random() < 0.1}
    rates = [lambda second: 0.5 + second / 1000, lambda second: math.exp(drift[second]),
             lambda second: 1 if second % 60 < 5 else 0.05,
             lambda second: 0.8 if second // 4 in random_bursts else 0.1]
    for index, rate in enumerate(rates):
        recording.add_cpu(Process(400 + index, f"noise-{index}", "/usr/bin/python3.11"),
                          make_python_stack("work"), rate)
    store = recording.write_store(temp_dir / "store", (0, HOUR // 2))
    for start in range(300, HOUR // 2, 300):
        assert read_explanation(store, *format_range(start, start + 300))["rows"] == [], start


def test_end_of_a_dip_is_no_onset_and_hides_no_incident(temp_dir):
    recording = Recording()
    stack = make_python_stack("fetch")
    recording.add_waits(WORKER, stack, lambda second: 0.05 if 25 <= second < 40 else 0.5,
                        descriptor=SOCKET)
    recording.add_waits(WORKER, stack, 3, 80, 90, descriptor=SOCKET)
    row, = read_rows(recording, temp_dir, *format_range(70, 100))
    assert_finding(row, "upstream-wait", "worker.py", "fetch", 80, 90)


def test_new_code_is_found_among_routine_bursts(temp_dir):
    recording = Recording()
    recording.add_cpu(WORKER, make_python_stack("flush"),
                      lambda second: 1 if second % 40 < 5 and second < 160 else 0.05)
    recording.add_cpu(WORKER, make_python_stack("validate"), 1, 160, 165)
    explanation = read_explanation(recording.write_store(temp_dir / "store", (0, END)),
                                   *format_range(100, END))
    row, = explanation["rows"]
    assert_finding(row, "costlier-path", "worker.py", "validate", 160, 165)
    assert "worker.py: rises of running time" in explanation["notes"][0]


def test_scan_refines_diluted_incidents_and_finds_recurrence(temp_dir):
    """Three days are rolled up, and the last hours have too many samples to read them all."""
    recording = Recording(cpu_count=32)
    recording.add_cpu(BILLING, TAX, 30)
    recording.add_cpu(WORKER, make_python_stack("resize"), 0.5)
    recording.add_cpu(WORKER, make_python_stack("validate"), 2, 4321, 4381)
    for day in range(-2, 1):
        add_cron_job(recording, day * DAY + 5555, day * DAY + 7000, cpus=2)
    store = recording.write_store(temp_dir / "store", (-3 * DAY, 0, HOUR), (0, 9000))
    explanation = read_explanation(store)
    assert explanation["is_scan"] and explanation["step_seconds"] == HOUR
    job, regression = explanation["rows"]
    assert_finding(job, "new-process", "cron.service", "compress", 5555, 7000)
    assert (job["recurrence_days"], job["during"]) == (3, pytest.approx(2, rel=0.05))
    assert_finding(regression, "costlier-path", "worker.py", "validate", 4321, 4381)
    assert regression["recurrence_days"] is None

    job, = read_explanation(store, *format_range(-DAY + HOUR, -DAY + 2 * HOUR))["rows"]
    assert_finding(job, "new-process", "cron.service", "compress", -DAY + HOUR, -DAY + 2 * HOUR)
