"""Tests that a process with two runtimes gets the frames of both, in call order."""

import os
import re
import subprocess
import sys

import pytest

from harness import PROGRAMS, Stacks, compile_c, run_command, run_in_background

pytestmark = pytest.mark.usefixtures("shared_symbols")

EMBEDDING = PROGRAMS / "embedding"
PYTHON = f"python3.{sys.version_info.minor}"
PYTHON_CALLS = ("python_outer", "python_inner")


@pytest.fixture(scope="module")
def python_runner(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("embedding") / "librunner.so",
                     "embedding/python_runner.c", "-shared", "-fPIC", f"-I/usr/include/{PYTHON}",
                     f"-l{PYTHON}")


def list_marker_frames(stack):
    """Return the test program's functions in `stack`, without class names and suffixes."""
    matches = (re.search(r"(host|python_|ruby_)(inner|outer)", frame, re.I) for frame in stack[1:])
    return tuple(match[0] for match in matches if match)


def record_steady_state(store, command, expected_calls):
    """Return the stacks of over 400 samples, starting once all `expected_calls` were sampled."""
    with run_in_background(*command, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == b"ready\n"
        with store.record_in_background("--pid", process.pid, "--frequency", "999"):
            store.wait_for_stacks(
                lambda stacks: set(expected_calls) <= set(map(list_marker_frames, stacks)))
            warm_up_stacks = store.read_stacks()
            store.wait_for_stacks(lambda stacks: Stacks(stacks - warm_up_stacks).filter_by(
                list_marker_frames).total() > 400)
    return Stacks(store.read_stacks() - warm_up_stacks)


def is_symbolized(stack):
    return not any(frame.startswith(("[unknown", "(unknown", "anon")) for frame in stack)


def assert_call_order(store, command, expected_calls):
    """Return the complete and symbolized stacks, after comparing them with `expected_calls`.

    Each must match a prefix of one of `expected_calls`, and most must match in full.
    """
    stacks = record_steady_state(store, command, expected_calls).filter_by(list_marker_frames)
    prefixes = {calls[:length] for calls in expected_calls for length in range(len(calls) + 1)}
    complete_stacks = stacks.filter_by(
        lambda stack: "[truncated]" not in stack and is_symbolized(stack))
    assert set(map(list_marker_frames, complete_stacks)) <= prefixes
    stacks.assert_min_percent(85, lambda stack: list_marker_frames(stack) in expected_calls)
    stacks.assert_complete(98)
    stacks.assert_min_percent(99, lambda stack: not any("[unknown" in frame for frame in stack))
    return complete_stacks


@pytest.mark.parametrize("host", ["ruby", "go", "node", "java"])
def test_embedded_python_frames_are_in_call_order(store, temp_dir, python_runner, host):
    if host == "go":
        run_command("/usr/bin/go", "build", "-o", temp_dir / "host", EMBEDDING / "host.go",
                    env={**os.environ, "CGO_ENABLED": "1", "CC": "gcc",
                         "CGO_LDFLAGS": str(python_runner)})
    elif host == "java":
        run_command("javac", "-J-XX:TieredStopAtLevel=1", "-d", temp_dir, EMBEDDING / "Host.java")
    # Code that a JIT compiles during the recording has no inlined frames until it is read.
    command = {"ruby": ["/usr/bin/ruby", EMBEDDING / "host.rb"],
               "go": [temp_dir / "host"],
               "node": ["node", "--no-turbo-inlining", "--no-maglev-inlining",
                        EMBEDDING / "host.js"],
               "java": ["java", "-XX:-Inline", "-cp", temp_dir, "Host"]}[host]
    stacks = assert_call_order(store, [*command, python_runner],
                               [("hostOuter", "hostInner"), ("hostOuter", *PYTHON_CALLS)])
    assert stacks.filter_by_frame("python_inner_[j]")
    for stack in stacks.filter_by_frame("python_inner_[j]"):
        assert "hostOuter" in "".join(stack[:stack.index("<module>_[j]")])


@pytest.mark.parametrize("python", ["/usr/bin/python3", "/usr/bin/pypy3"])
def test_embedded_ruby_and_python_callback_are_in_call_order(store, temp_dir, python):
    flags = run_command("pkgconf", "--cflags", "--libs", "ruby").stdout.split()
    runner = compile_c(temp_dir / "runner.so", "embedding/ruby_runner.c", "-shared", "-fPIC",
                       *flags)
    stacks = assert_call_order(store, [python, EMBEDDING / "host.py", runner],
                               [("python_outer", "ruby_outer", "ruby_inner"),
                                ("python_outer", "ruby_outer", "python_inner")])
    assert stacks.filter_by_frame("python_inner_[j]")
    for stack in stacks.filter_by_frame("python_inner_[j]"):
        expected_order = ["python_outer_[j]", "run_ruby", "Object#ruby_outer_[j]",
                          "Kernel#call_host_[j]", "call_host", "python_inner_[j]"]
        assert [frame for frame in stack if frame in expected_order] == expected_order
