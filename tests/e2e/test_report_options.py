"""Tests sysreport's options and error handling on real recordings."""

import collections
import contextlib
import json
import os
import pathlib
import pty
import re
import shutil
import time
import signal

import pytest

from harness import (BIN, NOBODY, PROGRAMS, Store, compile_c, run_command, run_in_background,
                     wait_until)

pytestmark = pytest.mark.usefixtures("shared_symbols")

HIGH_FREQUENCY = ["--frequency", "4000"]
RECONCILE = "ledger::reconcile(std::vector<char, std::allocator<char> >&)"


def read_flat_rows(store, *arguments):
    """Map the label of each row of a flat report to its sample count. Labels can repeat."""
    number_count = 3 if any(argument.startswith("--by=") for argument in arguments) else 2
    counts = collections.Counter()
    for line in store.run_report("-n", *arguments).stdout.splitlines():
        fields = line.split()
        counts[" ".join(fields[number_count:])] += int(fields[0])
    return counts


def read_json_rows(store, *arguments):
    return json.loads(store.run_report("--format=json", *arguments).stdout)["rows"]


def sum_by_suffix(table, suffix):
    return sum(samples for row, samples in table.items() if row.endswith(suffix))


@pytest.fixture(scope="module")
def ledger_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ledger")
    store = Store(directory / "store")
    store.program = compile_c(directory / "ledger", "ledger.cpp", "-g", compiler="g++")
    store.record_command(store.program, 200, flags=HIGH_FREQUENCY)
    return store


@pytest.fixture
def recorded_program(temp_dir, store):
    """A recorded program with debug information, for which no report has cached lines yet."""
    program = compile_c(temp_dir / "spin", "spin.c", "-g")
    store.record_command(program, 0.05, flags=HIGH_FREQUENCY)
    return program


@pytest.mark.sanitized
def test_demangling_and_inlining_options(ledger_store):
    table = read_flat_rows(ledger_store, "-l")
    self_count = sum_by_suffix(table, RECONCILE)
    assert self_count >= 10
    assert sum_by_suffix(read_flat_rows(ledger_store, "-l", "-D", "smart"),
                         "ledger::reconcile(vector<char>&)") == self_count
    assert sum_by_suffix(read_flat_rows(ledger_store, "-l", "-D", "none"),
                         "_ZN6ledger9reconcileERSt6vectorIcSaIcEE") == self_count
    inlined = read_flat_rows(ledger_store, "--inline")
    assert sum_by_suffix(inlined, "ledger::mix() [inlined]") >= 0.9 * self_count - 3
    assert sum(inlined.values()) == sum(table.values())
    assert ledger_store.read_stacks().filter_by_frame("ledger::mix()_[i]")
    assert not ledger_store.read_stacks("--no-inline").filter_by_frame("ledger::mix()_[i]")


def test_filter_merge_and_sort_options(ledger_store):
    table, images = read_flat_rows(ledger_store, "-l"), read_flat_rows(ledger_store, "--by=image")
    total = sum(table.values())
    assert images["libc.so.6"] >= 10 and sum(images.values()) == total
    assert sum(read_flat_rows(ledger_store, "-l", "-x").values()) == images["ledger"]
    filtered_table = read_flat_rows(ledger_store, "-l", "-e", "ledger::reconcile")
    assert sum(filtered_table.values()) == total - sum_by_suffix(table, RECONCILE)
    assert read_flat_rows(ledger_store, "-m", "lib") == images
    assert "\t" in ledger_store.run_report("-n").stdout
    assert "\t" not in ledger_store.run_report("-nm", "lib").stdout

    for options, field, is_descending in (("", "samples", True), ("-r", "samples", False),
                                          ("-s image", "image", False),
                                          ("-s symbol", "symbol", False)):
        values = [row[field] for row in read_json_rows(ledger_store, "-l", *options.split())]
        assert len(set(values)) > 1 and values == sorted(values, reverse=is_descending), options


@pytest.mark.parametrize("option", ["-p", "-R"])
def test_moved_binary_is_found(temp_dir, store, recorded_program, option):
    moved = temp_dir / "tree" / recorded_program.relative_to("/")
    moved.parent.mkdir(parents=True)
    recorded_program.rename(moved)
    assert "spin.c" not in store.run_report("-l", "-g").stdout
    assert re.search(r"spin\.c:\d+ .*hot_a",
                     store.run_report("-g", option, temp_dir / "tree").stdout)


def test_user_and_cgroup_tags_select_samples(temp_dir, store, spin_path):
    mount_point = next(line.split()[1] for line in open("/proc/mounts") if " cgroup2 " in line)
    group = pathlib.Path(mount_point) / f"{temp_dir.name}.service"
    other = shutil.copy(spin_path, temp_dir / "other")
    group.mkdir()
    try:
        store.record_command("sh", "-c", f"{' '.join(NOBODY)} {spin_path} 0.1; "
                             f"echo $$ >{group}/cgroup.procs; exec {other} 0.1",
                             flags=HIGH_FREQUENCY)
    finally:
        group.rmdir()
    hot_stacks = store.read_stacks("symbol:hot_a")
    first, second = (hot_stacks.filter_by(lambda stack: stack[0] == name)
                     for name in ("spin", "other"))
    assert first and second
    selections = {"user:nobody": first, "user:65534": first, "user:root": second,
                  f"cgroup:{temp_dir.name}": second, f"cgroup:{group}": second}
    for selection, expected in selections.items():
        assert store.read_stacks("symbol:hot_a", selection) == expected, selection
    assert read_flat_rows(store, "--by=user,comm", "symbol:hot_a") == {
        "nobody spin": first.total(), "root other": second.total()}
    assert (sum_by_suffix(read_flat_rows(store, "--by=cgroup", "symbol:hot_a"), group.name)
            == second.total())


def test_multiple_events_get_separate_columns(store, ledger_store):
    store.record_command(ledger_store.program, 100,
                         flags=["-e", "cpu-clock:250000", "-e", "page-faults:10"])
    totals = [store.read_stacks(f"event:{event}").total() for event in ("cpu-clock", "page-faults")]
    assert min(totals) >= 10
    text = store.run_report().stdout
    assert re.search(r"cpu-clock:\S*\s*\|\s*page-faults:", text)
    table = [line.split() for line in store.run_report("-n", "--by=image").stdout.splitlines()]
    assert [sum(int(row[column]) for row in table) for column in (0, 3)] == totals
    assert re.search(r"CPU \d+; event page-faults", store.run_report("--separate=cpu").stdout)
    assert "event:" in store.run_report("--format=folded", status=1).stderr


def test_report_flushes_running_recorder(store, spin_process):
    with store.record_in_background("--pid", spin_process.pid, "--frequency", "999"):
        stored_count = 0
        for _ in range(2):
            min_count = stored_count + 100
            wait_until(lambda: store.get_status()["samples"] >= min_count)
            stored_count = store.read_stacks().total()
            assert stored_count >= min_count


def test_image_tag_resolves_symlinks(store):
    assert pathlib.Path("/usr/bin/java").is_symlink()
    # The loop gives the shell samples of its own, which the tag must exclude.
    store.record_command("sh", "-c", "for i in $(seq 20000); do :; done; /usr/bin/java -version",
                         flags=HIGH_FREQUENCY)
    canonical_stacks = store.read_stacks(f"image:{os.path.realpath('/usr/bin/java')}")
    assert 20 <= canonical_stacks.total() < store.read_stacks().total()
    assert store.read_stacks("image:/usr/bin/java") == canonical_stacks
    assert store.read_stacks("image:java") == canonical_stacks


def test_bpf_programs_are_symbolized(temp_dir, store):
    store.record_command(compile_c(temp_dir / "filter", "bpf_filter.c"), 150, flags=HIGH_FREQUENCY)
    (name, samples), = store.read_stacks("lib-image:[bpf]").count_leaves().most_common(1)
    assert re.fullmatch(r"bpf_prog_[0-9a-f]{16}_multiply_\[k\]", name) and samples >= 100
    store.read_stacks().filter_by_frame(name).assert_min_percent(95, lambda stack: "main" in stack)


def test_debug_package_is_suggested(temp_dir, store):
    command = "head -c {} /usr/bin/python3 | {} >/dev/null"
    store.record_command("sh", "-c", command.format(300000, "/usr/bin/xz"), flags=HIGH_FREQUENCY)
    assert re.search(r"^Unnamed: \d+% .* liblzma.*; install liblzma5-dbgsym",
                     store.run_report("-l").stdout, re.M)
    assert "Unnamed" not in store.run_report().stdout
    # The larger input keeps the unnamed start-up samples of sh and head below the hint's threshold.
    gzip_path = shutil.copy("/usr/bin/gzip", temp_dir)
    store.record_command("sh", "-c", command.format(3000000, gzip_path), flags=HIGH_FREQUENCY)
    assert "Unnamed" not in store.run_report("-l").stdout


@contextlib.contextmanager
def run_on_terminal(command, **variables):
    """Run `command` on a pty. Yield the process, and a list that receives its output on exit."""
    master_fd, slave_fd = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    output = []
    with run_in_background(*command, stdout=slave_fd, stderr=slave_fd, env=environment) as process:
        os.close(slave_fd)
        yield process, output
        data = b""
        with open(master_fd, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                data += chunk
        output.append(data.decode())
        assert process.wait() == 0


def test_diff_is_colored_only_on_color_terminal(temp_dir, store):
    source = (PROGRAMS / "spin.c").read_text()
    for text in source, source.replace("BURN(iterations);", "BURN(9 * iterations);"):
        run_command("gcc", "-O2", "-xc", "-", "-o", temp_dir / "spin", input=text)
        store.record_command(temp_dir / "spin", 0.3, flags=HIGH_FREQUENCY)
    arguments = "{ session:previous } { }".split()
    changes = dict(reversed(row) for row in re.findall(
        r" ([-+][\d.]+)\s.*(hot_.)$", store.run_report("--shares", *arguments).stdout, re.M))
    # The ratio of hot_a to hot_b changes from 3:1 to 1:3.
    assert -80 < float(changes["hot_a"]) < -50 and 120 < float(changes["hot_b"]) < 320

    for variables, is_colored in ({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False):
        command = store.build_command("sysreport", *arguments)
        with run_on_terminal(command, **variables) as (_, output):
            pass
        assert bool(re.search(r"\033\[[\d;]+m *[-+]\d", output[0])) == is_colored


@pytest.fixture(scope="module")
def long_session(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("long") / "store")
    run_command(BIN / "test-sample-store", store.path, 150)
    return store


def test_memory_use_is_independent_of_dynamic_symbol_table_count(long_session):
    def measure_peak_kb(*selection):
        command = long_session.build_command("sysreport", "-l", "session:long", *selection)
        return int(run_command("/usr/bin/time", "-f", "%M", *command).stderr.split()[-1])

    assert long_session.read_stacks("session:long").filter_by_frame("walk_[j]").total() == 150 * 800
    # The dynamic symbol tables of the other 100 segments total 18 MB.
    assert measure_peak_kb() - measure_peak_kb("until:@1792889900") < 6000


def list_children(pid):
    with contextlib.suppress(OSError):
        return [int(field) for field in
                pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return []


def build_stalling_report(temp_dir, store, kind):
    """Return a sysreport command whose first symbol worker of type `kind` blocks reading stdin."""
    tools = temp_dir / "bin"
    tools.mkdir()
    shutil.copy(BIN / "sysreport", tools)
    os.mkfifo(temp_dir / "never")
    (tools / "sysprofd-symbols").write_text(
        f'#!/bin/sh\n[ "$2" = {kind} ] && [ ! -e {temp_dir}/stalled ] &&'
        f' exec <>{temp_dir}/never 9>{temp_dir}/stalled\nexec {BIN}/sysprofd-symbols "$@"\n')
    (tools / "sysprofd-symbols").chmod(0o755)
    return [tools / "sysreport", "--session-dir", store.path, "-g", "lib-image:spin"]


def find_stalled_worker(temp_dir, report):
    """Return the pids of the symbol worker's watchdog process and of its parser process."""
    def has_alarm_handler(pid):
        status = pathlib.Path(f"/proc/{pid}/status").read_text()
        return int(re.search(r"SigCgt:\s*(\w+)", status)[1], 16) >> (signal.SIGALRM - 1) & 1

    wait_until((temp_dir / "stalled").exists)
    (watchdog_pid,) = list_children(report.pid)
    wait_until(lambda: list_children(watchdog_pid) and has_alarm_handler(watchdog_pid))
    return watchdog_pid, list_children(watchdog_pid)[0]


@pytest.mark.parametrize("pid_index, signal_number, expected_message", [
    (0, signal.SIGALRM, "timed out"), (1, signal.SIGILL, "terminated by SIGILL"),
    (1, signal.SIGKILL, "was killed")], ids=["deadline", "crash", "kill"])
def test_failed_symbol_worker_loses_only_line_numbers(temp_dir, store, recorded_program, pid_index,
                                                      signal_number, expected_message):
    with run_on_terminal(build_stalling_report(temp_dir, store, "lines")) as (report, output):
        pids = find_stalled_worker(temp_dir, report)
        os.kill(pids[pid_index], signal_number)
    # The progress line is erased before any other output.
    progress, _, text = output[0].rpartition("\r\033[K")
    assert "looking up names" in progress and "\n" not in progress
    assert text.count(f"{recorded_program}: no lines: ") == 1 and expected_message in text
    assert "hot_a" in text and "spin.c" not in text
    assert "spin.c" in store.run_report("-g").stdout


def test_symbol_worker_timeout_is_not_cached(temp_dir, store, recorded_program):
    for index in (store.path / "symbols").glob("*.sym"):
        if b"hot_a" in index.read_bytes():
            index.unlink()
    with run_on_terminal(build_stalling_report(temp_dir, store, "symbols")) as (report, output):
        os.kill(find_stalled_worker(temp_dir, report)[0], signal.SIGALRM)
    assert "no symbols: parsing the file timed out" in output[0] and "hot_a" not in output[0]
    assert "hot_a" in store.run_report("-l").stdout


def test_threads_are_shown_with_names(store):
    store.record_command("/usr/bin/python3", "-Sc", """if True:
        import threading, time
        def work():
            open("/proc/thread-self/comm", "w").write("worker")
            while time.thread_time() < 0.1: pass
        threading.Thread(target=work).start()""", flags=HIGH_FREQUENCY)
    for option in "--by=tid", "--separate=tid":
        thread_names = {row["tid"]: row["thread"] for row in read_json_rows(store, option)}
        assert sorted(thread_names.values()) == ["python3", "worker"]
        assert all(f"{tid} ({name})" in store.run_report(option).stdout
                   for tid, name in thread_names.items())


def test_rebuilt_program_gives_missing_build_warning(store, recorded_program):
    compile_c(recorded_program, "spin.c", "-g", "-O0")
    message = "the sampled build was not found; specify its directory with --image-path"
    assert store.run_report("-l", "-g").stderr.count(message) == 1
    assert message not in store.run_report("-l").stderr
    result = run_command(*store.build_command("sysannotate", "-s", "-x"), status=1)
    assert message in result.stderr.splitlines()[-1]


def test_recording_without_stacks_gives_warning(store, spin_path, ledger_store):
    store.record_command(spin_path, 0.05, flags=[*HIGH_FREQUENCY, "--no-callgraph"])
    warning = "recorded without stacks"
    assert warning in store.run_report("-c").stdout
    assert warning in store.run_report("--format=folded").stderr
    assert warning not in store.run_report("-l").stdout + ledger_store.run_report("-c").stdout


def test_missing_lines_and_addresses_are_omitted(fixture_store, ledger_store):
    assert not re.search(r":0\s", ledger_store.run_report("-g", "--inline").stdout)
    assert {row["address"]
            for row in read_json_rows(fixture_store, "-w", "lib-image:[python]")} == {None}
    lines = [(row["app"], row["symbol"], row["line"], row["address"])
             for row in read_json_rows(fixture_store, "-d", "-g", "lib-image:[python]")]
    assert len(lines) == len(set(lines)) > 1 and {line[3] for line in lines} == {None}
    assert "-s is ignored" in fixture_store.run_report("-X", "-s", "symbol").stderr


def test_partial_time_bucket_has_correct_load(store, recorded_program):
    # Move the recording to 10 minutes past an hour, so that it lies within one bucket.
    store.edit_metadata("shift", 600 - int(time.time()) % 3600 - 3600)
    steps = read_json_rows(store, "--timeline", "--step=1h")
    load = sum(row["cpu_seconds"] for row in steps if row["epoch"] == steps[0]["epoch"])
    first = store.run_report("-n", "--timeline", "--step=1h").stdout.splitlines()[0]
    reported_load = float(re.search(r"(\d+\.\d+) +#", first)[1])
    assert reported_load == pytest.approx(load / steps[0]["recorded_seconds"], rel=0.05, abs=0.01)


def test_empty_result_mentions_other_sessions_and_stores(temp_dir, store, spin_path):
    store.record_command(spin_path, 0.05, flags=["--session", "kept"])
    assert "it has session:kept" in store.run_report(status=1).stderr
    (temp_dir / "sysprofd_data").mkdir()
    os.chown(temp_dir / "sysprofd_data", 65534, 65534)
    result = run_command(BIN / "sysreport", "session:nowhere", cwd=temp_dir, status=1)
    assert "./sysprofd_data was ignored" in result.stderr
