"""Tests that code which is replaced after a sample gets the correct symbol and line, or none."""

import re
import subprocess

import pytest

from harness import PROGRAMS, compile_c, run_in_background, wait_until
from test_jit import reserve_perf_map
from test_node import each_node, has_maglev

pytestmark = pytest.mark.usefixtures("shared_symbols")


def test_perf_map_snapshot_does_not_apply_to_later_code(store, temp_dir):
    program = compile_c(temp_dir / "snapshot", "stale_snapshot.c")
    with run_in_background(program, stdin=subprocess.PIPE) as process, \
            reserve_perf_map(process.pid), \
            store.record_in_background("--pid", process.pid, "--frequency", 999):
        process.stdin.close()
        store.wait_for_stacks(lambda stacks: stacks.total() > 100)
    leaves = store.read_stacks("comm:snapshot").count_leaves()
    assert leaves.most_common(1)[0][0].startswith("anon") and "Old.run_[j]" not in leaves
    assert "is a snapshot" in store.run_report().stdout


@each_node
def test_recompiled_code_does_not_supply_inlined_frames_for_old_code(store, node):
    flags = ["--allow-natives-syntax", "--expose-gc", "--no-concurrent-recompilation",
             "--min-inlining-frequency=0", *["--no-maglev"] * has_maglev(node)]
    with run_in_background(node, *flags, PROGRAMS / "node" / "reinline.js", stdin=subprocess.PIPE,
                           stdout=subprocess.PIPE, bufsize=0) as process:
        def compile_twice():
            process.stdin.write(b".")
            assert process.stdout.readline() == b"ready\n"
            return True

        assert process.stdout.readline() == b"ready\n"
        with store.record_in_background("--pid", process.pid, "--frequency", 499):
            wait_until(lambda: compile_twice() and any(
                stack[-1].startswith("callee") for stack in store.read_stacks()))
            for _ in range(3):
                # The recorder never sees the first compilation.
                with store.pause_daemon():
                    compile_twice()
                store.run_daemon("--dump")
    stacks = store.read_stacks()
    for comm, other in ("g0", "callee1_[i]"), ("g1", "callee0_[i]"):
        process_stacks = stacks.filter_by(lambda stack: stack[0] == comm)
        assert process_stacks and not process_stacks.filter_by_frame(other)


def test_yjit_helper_does_not_get_line_of_earlier_call(store):
    program = """def work(a, b)
        rand
        i = 0; (a == b; i += 1) while i < 10_000
    end
    a, b = "x", "yy"
    100.times { work(a, b) }
    puts "ready"; $stdout.flush
    loop { work(a, b) }"""
    with run_in_background("/usr/bin/ruby", "--yjit", "--yjit-exec-mem-size=8", "-e", program,
                           stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        store.record_steady_state(process.pid, 0.3)
    stacks = store.read_stacks("--native")
    assert stacks.get_percent(lambda stack: "anon" in "".join(stack)
                              and "anon" not in stack[-1]) > 5
    line_2 = re.search(r"^(\d+) .* -e:2$", store.run_report("--by=line").stdout, re.M)
    assert not line_2 or int(line_2[1]) < stacks.total() / 20
