"""Tests Ruby frames, on Debian's Ruby and on each prefix in $SYSPROFD_TEST_RUBIES."""

import collections
import contextlib
import itertools
import json
import os
import pathlib
import re
import shutil
import signal
import subprocess

import pytest

from harness import (PROGRAMS, SOURCE, compile_c, run_command, run_in_background, wait_for_cpu_time,
                     wait_until)

pytestmark = pytest.mark.usefixtures("shared_symbols")

DEBIAN_RUBY = "/usr/bin/ruby"
OTHER_RUBIES = [f"{prefix}/bin/ruby"
                for prefix in os.environ.get("SYSPROFD_TEST_RUBIES", "").split(":") if prefix]
SPLIT = PROGRAMS / "ruby_split.rb"
RDOC = SOURCE / "tests" / "bench" / "workloads" / "ruby"
HEAVY, LIGHT = "Books::Ledger#heavy_[j]", "Books::Ledger.light_[j]"
ITERATION_FRAMES = ("Books::Ledger#run_iteration_[j]", "Array#each_[j]",
                    "block in Books::Ledger#run_iteration_[j]")
UNKNOWN = "[unknown Ruby code]_[j]"


@pytest.fixture(params=[DEBIAN_RUBY] + OTHER_RUBIES,
                ids=lambda path: pathlib.Path(path).parents[1].name)
def ruby(request):
    return request.param


@contextlib.contextmanager
def start_ruby(*command, **options):
    with run_in_background(*command, stdout=subprocess.PIPE, **options) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process


def record_steady_state(store, pid, seconds, frequency=4999):
    return store.record_steady_state(pid, seconds, "--frequency", frequency)


def get_ruby_frames(stack):
    return tuple(frame for frame in stack if frame.endswith("_[j]"))


def is_complete(stack, root):
    return ("[truncated]" not in stack and UNKNOWN not in stack
            and get_ruby_frames(stack)[:1] == (root,))


def assert_split(stacks, callers):
    expected = {callers + ITERATION_FRAMES + (leaf,) for leaf in (HEAVY, LIGHT)}
    workload_stacks = stacks.filter_by(lambda stack: HEAVY in stack or LIGHT in stack)
    assert workload_stacks.total() > 0.7 * stacks.total(), stacks.most_common(5)
    workload_stacks.assert_min_percent(98, lambda stack: get_ruby_frames(stack) in expected)
    stacks.assert_min_percent(98, lambda stack: is_complete(stack, callers[0]))
    stacks.assert_split(HEAVY, LIGHT)


def test_my_code_hides_standard_library(ruby, store):
    with start_ruby(ruby, PROGRAMS / "ruby_library_calls.rb") as process:
        record_steady_state(store, process.pid, 0.2, frequency=999)
    assert any("Set#each" in frame for stack in store.read_stacks() for frame in stack)
    stacks = store.read_stacks("--my-code").filter_by(
        lambda stack: "Object#build_index_[j]" in stack)
    call_chain = ("<main>_[j]", "Object#build_index_[j]", "block in Object#build_index_[j]",
                  "Object#weigh_[j]")
    assert {call_chain[:2], call_chain} <= {stack[1:] for stack in stacks}
    stacks.assert_min_percent(98, lambda stack: stack[1:] == call_chain[:len(stack) - 1])


def find_marked_line(name):
    lines = SPLIT.read_text().splitlines()
    return 1 + next(i for i, line in enumerate(lines) if line.endswith(f"# line: {name}"))


@pytest.mark.sanitized
def test_sample_ratio_and_lines_match_workload(store, ruby):
    with start_ruby(ruby, SPLIT) as process:
        stacks = record_steady_state(store, process.pid, 0.7)
    assert_split(stacks, ("<main>_[j]", "Books::Ledger#run_[j]"))
    assert not stacks.filter_by(get_ruby_frames).filter_by_frame("rb_vm_exec")
    store.read_stacks("--native").assert_min_percent(98, lambda stack: "rb_vm_exec" in stack)

    lines = collections.Counter()
    for row in store.run_report("--details", "--debug-info").stdout.splitlines():
        if match := re.match(r"\s+(\d+)\s.*ruby_split\.rb:(\d+)$", row):
            lines[int(match[2])] += int(match[1])
    assert [line for line, _ in lines.most_common(2)] == [find_marked_line("heavy"),
                                                          find_marked_line("light")]


@pytest.mark.parametrize("mode, root", [("thread", "block in <main>_[j]"),
                                        ("fiber", "block (2 levels) in <main>_[j]")])
def test_threads_and_fibers_have_own_stacks(store, ruby, mode, root):
    with start_ruby(ruby, SPLIT, mode) as process:
        assert_split(record_steady_state(store, process.pid, 0.2), (root, "Books::Ledger#run_[j]"))


def test_method_names_include_owner(store, ruby):
    def get_callers(stacks):
        # While the VM pushes the innermost frame, its slot can still describe an earlier call.
        return {caller[:-4] for stack in stacks if UNKNOWN not in stack
                for caller, callee in itertools.pairwise(get_ruby_frames(stack)[:-1])
                if callee == "Object#spin_[j]"}

    with start_ruby(ruby, PROGRAMS / "ruby_owners.rb") as process:
        stacks = store.record_steady_state(process.pid, 0.1,
                                           until=lambda stacks: len(get_callers(stacks)) >= 8)
    assert get_callers(stacks) == {
        "Shop::Taxed#tax", "Shop::Taxed.rate", "Shop::Cart#total", "Shop::Cart.open",
        "Shop::Item#net", "Shop::Late#named_late", "unnamed", "own"}


def test_relative_script_has_absolute_path(store, temp_dir, ruby):
    (temp_dir / "r.rb").write_text("""def spin = 1000.times { generated }
        eval "def generated = 99.times { }", nil, "template.erb"
        puts "ready"; $stdout.flush
        spin while true""")
    with start_ruby(ruby, "r.rb", cwd=temp_dir) as process:
        record_steady_state(store, process.pid, 0.1)
    report = store.run_report("-l", "--inclusive", "--debug-info", "--long-filenames").stdout
    assert f" {temp_dir.resolve()}/r.rb:1 " in report and " template.erb:1 " in report


def test_forked_worker_is_symbolized(store, ruby):
    def run_worker():
        process.stdin.write(b"\n")
        assert process.stdout.readline() == b"done\n"
        return store.read_stacks().filter_by_frame(HEAVY).total()

    with start_ruby(ruby, SPLIT, "fork", stdin=subprocess.PIPE, bufsize=0) as process:
        with store.record_in_background("--pid", process.pid, "--frequency", "4999"):
            # The first worker can exit before the recorder has attached its BPF program.
            wait_until(lambda: run_worker() > 200)
    store.read_stacks().filter_by_frame(HEAVY).assert_min_percent(
        98, lambda stack: is_complete(stack, "<main>_[j]")
        and get_ruby_frames(stack)[-5:] == ("block in <main>_[j]", *ITERATION_FRAMES, HEAVY))


def test_yjit_code_is_symbolized(store, ruby):
    if "+YJIT" not in run_command(ruby, "--yjit", "-v").stdout:
        assert ruby != DEBIAN_RUBY
        pytest.skip("this Ruby was built without YJIT")
    with start_ruby(ruby, "--yjit", "--yjit-exec-mem-size=8", SPLIT, "yjit") as process:
        stacks = record_steady_state(store, process.pid, 0.3)
    assert_split(stacks, ("<main>_[j]", "Books::Ledger#run_[j]"))
    assert store.read_stacks("--native").get_percent(lambda stack: "anon" in stack[-1]) > 50


@pytest.mark.sanitized_if(depth=3000)
@pytest.mark.parametrize("depth, is_truncated", [(700, False), (3000, True)])
def test_deep_stacks_are_truncated_only_beyond_limit(store, ruby, depth, is_truncated):
    with start_ruby(ruby, SPLIT, "deep", depth) as process:
        stacks = store.record_steady_state(
            process.pid, 0.2, "--frequency", 499,
            until=lambda stacks: stacks.filter_by_frame(HEAVY).total() > 20).filter_by_frame(HEAVY)
    frame = "Books::Ledger#recurse_[j]"
    stacks.assert_min_percent(
        98, lambda stack: ("[truncated]" in stack) == is_truncated
        and stack.count(frame) == (762 if is_truncated else depth + 1))
    for stack in stacks:
        assert "[truncated]" in stack or UNKNOWN in stack or stack.count(frame) == depth + 1


def test_extension_frames_are_in_call_order(store, temp_dir, ruby):
    headers = run_command(ruby, "-e",
                          "puts RbConfig::CONFIG.values_at('rubyhdrdir', 'rubyarchhdrdir')")
    extension = compile_c(temp_dir / "ruby_extension.so", "ruby_extension.c", "-shared", "-fPIC",
                          *(f"-I{path}" for path in headers.stdout.split()))
    program = """puts "ready"; $stdout.flush
        def inner = Relay.pass { Relay.burn_cpu }
        Relay.pass { inner } while true"""
    with start_ruby(ruby, "-r", extension, "-e", program) as process:
        stacks = record_steady_state(store, process.pid, 0.1)
    relay = ("Relay.pass_[j]", "relay_pass", "relay_inner")
    expected = ("<main>_[j]", *relay, "block in <main>_[j]", "Object#inner_[j]", *relay,
                "block in Object#inner_[j]", "Relay.burn_cpu_[j]", "relay_burn")
    stacks.filter_user_mode().assert_min_percent(
        90, lambda stack: stack[-len(expected):] == expected)


@pytest.mark.parametrize("varying_part", ["all", "class", "file"])
def test_reused_addresses_give_no_wrong_symbols(store, ruby, varying_part):
    with start_ruby(ruby, PROGRAMS / "ruby_address_reuse.rb", varying_part) as process:
        store.record_steady_state(process.pid, 0.5, until=lambda stacks: len(
            {stack[0] for stack in stacks if re.match(r"g\d+;.*#work_", ";".join(stack))}) >= 2)
    named_count = 0
    for comm in {stack[0] for stack in store.read_stacks()} - {"between", "ruby"}:
        n = comm[1:]
        name = f"Gen{0 if varying_part == 'file' else n}#work_{n if varying_part == 'all' else 0}"
        path = f"gen_{0 if varying_part == 'class' else n}.rb"
        for row in store.run_report("-l", "--debug-info", f"comm:{comm}").stdout.splitlines():
            if re.search(r"work_\d", row):
                # The garbage collector may have freed the class name before the recorder read it.
                assert row.split()[-1] in (name, name.partition("#")[2]) and f"{path}:1" in row
                named_count += row.split()[-1] == name
    assert named_count >= 2


def test_rdoc_has_complete_stacks(store, ruby):
    program = 'require "rdoc/rdoc"; puts "ready"; $stdout.flush; load ARGV.shift'
    with start_ruby(ruby, "-e", program, RDOC, stderr=subprocess.DEVNULL) as process:
        stacks = record_steady_state(store, process.pid, 1, 999)
    stacks.assert_min_percent(98, lambda stack: is_complete(stack, "<main>_[j]"))
    stacks.assert_min_percent(90, lambda stack: "RDoc::RDoc#document_[j]" in stack)


def test_top_ten_functions_match_stackprof(store, temp_dir):
    # StackProf counts garbage collection separately, and samples only at the VM's interrupt checks.
    program = f"""require "json"; require "stackprof"
        trap("USR1") {{ StackProf.start(mode: :cpu, interval: 1000) }}
        trap("USR2") do
          StackProf.stop
          File.write("{temp_dir}/stackprof.json", JSON.dump(StackProf.results))
          exit!(0)
        end
        puts "ready"; $stdout.flush
        load "{RDOC}" """
    with start_ruby(DEBIAN_RUBY, "-e", program) as process:
        with store.attach_recorder(process.pid) as warm_up_stacks:
            process.send_signal(signal.SIGUSR1)
            wait_for_cpu_time(process.pid, 3)
        process.send_signal(signal.SIGUSR2)
        assert process.wait(120) == 0
    stackprof_counts, actual_counts = collections.Counter(), collections.Counter()
    for frame in json.loads((temp_dir / "stackprof.json").read_text())["frames"].values():
        if not frame["name"].startswith("("):
            stackprof_counts[frame["name"]] += frame["samples"]
    for stack, count in (store.read_stacks() - warm_up_stacks).items():
        for frame in get_ruby_frames(stack)[-1:]:
            actual_counts[re.sub(r"^block (\(\d+ levels\) )?in ", "", frame)[:-4]] += count
    actual_top, stackprof_top = ([name for name, _ in item.most_common(25)]
                                 for item in (actual_counts, stackprof_counts))
    assert len(set(actual_top[:10]) & set(stackprof_top)) >= 8
    assert len(set(stackprof_top[:10]) & set(actual_top)) >= 8


def find_libruby(ruby):
    return pathlib.Path(re.search(r"libruby\S* => (\S+)", run_command("ldd", ruby).stdout)[1])


def test_stripped_libruby_is_supported(store, temp_dir, ruby):
    library = temp_dir / find_libruby(ruby).name
    run_command("strip", "-o", library, find_libruby(ruby))
    with start_ruby("env", f"LD_PRELOAD={library}", f"RUBYLIB={get_load_path(ruby)}", ruby,
                    "--disable-gems", SPLIT) as process:
        assert str(library) in pathlib.Path(f"/proc/{process.pid}/maps").read_text()
        assert_split(record_steady_state(store, process.pid, 0.2),
                     ("<main>_[j]", "Books::Ledger#run_[j]"))


def get_load_path(ruby):
    return run_command(ruby, "-e", "print $:.join(':')").stdout


def test_missing_bpf_gives_native_frames_and_diagnostic(store):
    with start_ruby(DEBIAN_RUBY, "--disable-gems", SPLIT) as process:
        with store.record_in_background("--pid", process.pid, "--no-bpf", "--frequency", "999"):
            wait_until(lambda: "no Ruby frames: BPF is not available"
                       in store.run_daemon("--status").stdout)
            wait_for_cpu_time(process.pid, 0.1)
    assert store.run_report().stdout.count("no Ruby frames: BPF is not available") == 1
    store.read_stacks().assert_min_percent(
        98, lambda stack: "rb_vm_exec" in stack and not get_ruby_frames(stack))


def test_unknown_version_gives_native_frames_and_diagnostic(store, temp_dir):
    library = pathlib.Path(shutil.copy(find_libruby(DEBIAN_RUBY), temp_dir))
    version = run_command(DEBIAN_RUBY, "-e", "print RUBY_VERSION").stdout.encode()
    library.write_bytes(library.read_bytes().replace(version + b"\0", b"9" + version[1:] + b"\0"))
    with start_ruby("env", f"LD_PRELOAD={library}", DEBIAN_RUBY,
                    "--disable-gems", SPLIT) as process:
        store.record_pid(process.pid, 0.2)
    assert store.run_report().stdout.count("no Ruby frames for Ruby 9.") == 1
    stacks = store.read_stacks()
    stacks.assert_min_percent(
        98, lambda stack: "rb_vm_exec" in stack and not get_ruby_frames(stack))
