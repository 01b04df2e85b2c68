"""Tests that stacks are complete and correct, on programs with known call chains and real ones."""

import contextlib
import itertools
import os
import pathlib
import re
import shutil

import pytest

from harness import (BIN, PROGRAMS, Stacks, build_cgroup_command, build_user_command, compile_c,
                     run_command, unused_uids)

pytestmark = pytest.mark.usefixtures("shared_symbols")

HIGH_FREQUENCY = ["--frequency", "4000"]
CAPTURE_MODES = {"bpf": HIGH_FREQUENCY, "kernel-copy": [*HIGH_FREQUENCY, "--no-bpf"]}
PROGRAM_FUNCTIONS = set(re.findall(r"^FRAME .*?(\w+)\(\w", (PROGRAMS / "chains.c").read_text(),
                                   re.M)) | {"main"}

# The expected frames of chains.c for each case, outermost first.
CHAINS = {
    "edges": "main run_edges clobber_frame_pointer save_registers",
    "library": "main run_library compare",
    "vdso": "main run_vdso",
    "noreturn": "main run_noreturn burn_and_exit burn_cpu leaf",
    "signal": "main run_signal handle_signal burn_cpu leaf",
    "altstack": "main run_altstack run_signal handle_signal burn_cpu leaf",
    "vfork": "main run_vfork",
    "realigned": "main run_realigned burn_cpu leaf",
    "cold": "main run_cold run_rare_path burn_cpu leaf",
    "large": "main run_large burn_cpu leaf",
    "thread": "in_thread burn_cpu leaf",
    "context": "burn_cpu leaf",
}
BUILDS = {
    "glibc": ("gcc", [], CHAINS),
    "static": ("gcc", ["-static"], ["edges", "library", "signal", "thread"]),
    "i386": ("gcc", ["-m32"], ["edges", "vdso", "signal", "thread"]),
    "lld": ("gcc", ["-fuse-ld=lld"], ["library"]),
    "mold": ("gcc", ["-fuse-ld=mold"], ["library"]),
    "musl": ("musl-gcc", [], ["library", "vdso", "noreturn", "signal", "thread"]),
    "musl-static": ("musl-gcc", ["-static"], ["library", "signal", "thread"]),
    "debug-frame": ("gcc", ["-g", "-gz", "-fno-asynchronous-unwind-tables"], ["noreturn"]),
    "no-unwind-data": ("gcc", ["-fno-asynchronous-unwind-tables"], ["edges", "signal", "cold"]),
}


def is_complete(stack):
    return "[truncated]" not in stack


def get_program_frames(stack):
    names = (name.removesuffix(".cold") for name in stack[1:])
    return [name for name in names if name in PROGRAM_FUNCTIONS]


def record_stacks(store, *command, flags=HIGH_FREQUENCY):
    store.record_command(*command, flags=flags, env=store.build_flush_environment())
    return store.read_stacks()


@contextlib.contextmanager
def record_cgroup(store, cgroup, flags):
    """Yield a function that runs a command in a new child of `cgroup`, and returns its stacks.

    Without BPF, a recording of a command also copies the stacks of unrelated tasks, which can fill
    the ring buffers before the command runs.
    """
    run_numbers = itertools.count()

    def sample_command(*command):
        child = cgroup / str(next(run_numbers))
        run_command(*build_cgroup_command(child, *command))
        return store.read_stacks(f"cgroup:/{cgroup.name}/{child.name}")

    with store.record_in_background("--cgroup", cgroup, *flags):
        yield sample_command


def assert_chain(stacks, chain, min_complete_percent=97):
    """Assert that complete stacks are prefixes of `chain`, and truncated ones are subsequences."""
    matching_stacks = stacks.filter_by(
        lambda stack: set(get_program_frames(stack)) & set(chain) - {"main"})
    assert matching_stacks.total() >= 50, stacks.most_common(3)
    for stack in matching_stacks:
        frames = get_program_frames(stack)
        if frames[-2:] == ["run_cold", "leaf"]:
            continue
        if is_complete(stack):
            assert frames == chain[:len(frames)], stack
            assert chain[0] != "main" or stack[1] == "_start", stack
        else:
            assert " ".join(frames) in " ".join(chain), stack
    if min_complete_percent:
        matching_stacks.assert_complete(min_complete_percent)
    return matching_stacks


@pytest.mark.sanitized_if(build="glibc")
@pytest.mark.parametrize("build", BUILDS)
def test_stacks_match_known_chains(temp_dir, store, build):
    compiler, flags, cases = BUILDS[build]
    program = compile_c(temp_dir / "chains", "chains.c", *flags, compiler=compiler)
    for case in cases:
        # Each vfork child starts a new sampling period.
        frequency_flags = ["--frequency", "20000"] if case == "vfork" else HIGH_FREQUENCY
        stacks = record_stacks(store, program, case, 100, flags=frequency_flags)
        assert_chain(stacks, CHAINS[case].split(),
                     min_complete_percent=90 if "musl" in build else 97)


def test_stacks_match_known_chains_without_bpf(temp_dir, store, cgroup):
    program = compile_c(temp_dir / "chains", "chains.c")
    with record_cgroup(store, cgroup, CAPTURE_MODES["kernel-copy"]) as sample_command:
        stacks_by_case = {case: sample_command(program, case, 100)
                          for case in CHAINS if case != "vfork"}
    for case, stacks in stacks_by_case.items():
        exceeds_snapshot = case in ("altstack", "large")
        matching_stacks = assert_chain(stacks, CHAINS[case].split(),
                                       min_complete_percent=0 if exceeds_snapshot else 97)
        assert (not exceeds_snapshot
                or matching_stacks.filter_by_frame("burn_cpu").get_complete_percent() == 0)


def test_unprivileged_user_gets_complete_stacks(temp_dir, store):
    program = compile_c(temp_dir / "chains", "chains.c")
    tools = shutil.copytree(BIN, temp_dir / "bin")
    uid = next(unused_uids)
    os.chown(temp_dir, uid, uid)
    user = build_user_command(uid)
    daemon = [tools / "sysprofd", "--session-dir", store.path]
    # The limit on locked memory allows ring buffers of only a few dozen samples.
    script = 'for _ in 1 2 3 4; do "$0" signal 30; "$@" --dump; done'
    run_command(*user, *daemon, *HIGH_FREQUENCY, "--", "sh", "-ec", script, program, *daemon)
    folded = run_command(*user, tools / "sysreport", "--session-dir", store.path,
                         "--format=folded")
    assert_chain(Stacks.parse_folded(folded.stdout), CHAINS["signal"].split())


@pytest.mark.parametrize("mode", CAPTURE_MODES)
def test_deep_stacks_are_truncated_only_beyond_limit(temp_dir, store, cgroup, mode):
    program = compile_c(temp_dir / "chains", "chains.c")
    with record_cgroup(store, cgroup, CAPTURE_MODES[mode]) as sample_command:
        stacks_by_depth = {depth: sample_command(program, "deep", 100, depth)
                           for depth in (100, 200, 2000)}
        deeper_stacks = sample_command(program, "deep", 100, 6000).filter_by_frame("burn_cpu")
    for depth, stacks in stacks_by_depth.items():
        chain = ["main", "run_deep", *["recurse"] * depth, "burn_cpu", "leaf"]
        assert assert_chain(stacks, chain).filter_by_frame("leaf").total() >= 50
    assert deeper_stacks.total() >= 50 and deeper_stacks.get_complete_percent() == 0


@pytest.mark.parametrize("command", [
    "head -c 1000000 /usr/bin/python3 | xz >/dev/null",
    "sqlite3 :memory: 'with recursive c(x) as (select 1 union all select x + 1 from c"
    " limit 1000000) select count(distinct x % 9999) from c'",
    "echo 'std::map<int, int> m; int f(int i) { return m[i]++; }' |"
    " clang++ -O2 -include map -xc++ -c -o /dev/null -",
    f"for i in 1 2 3 4 5; do gcc -O2 -S -o /dev/null {PROGRAMS}/chains.c; done",
    # GMP's assembly has no unwind data.
    "echo 'int main() { mpz_t n; mpz_init(n); mpz_fac_ui(n, 2000000); }' |"
    " gcc -include gmp.h -xc - -lgmp -o \"$0\" && \"$0\"",
], ids=["xz", "sqlite3", "clang", "gcc", "gmp"])
def test_real_programs_have_complete_stacks(temp_dir, store, command):
    stacks = record_stacks(store, "/bin/sh", "-c", command, temp_dir / "program", flags=[])
    assert stacks.total() >= 100
    stacks.assert_complete(95)


def assert_callers(stacks, function, callers):
    """Assert that 90% of stacks with `function` are complete, and contain `callers` in order."""
    matching_stacks = stacks.filter_by_frame(function)
    assert matching_stacks.total() >= 50, stacks.most_common(3)
    matching_stacks.assert_complete(90)
    for stack in matching_stacks.filter_by(is_complete):
        remaining_frames = iter(stack)
        assert all(any(caller in frame for frame in remaining_frames) for caller in callers), stack


@pytest.mark.parametrize("prefix", os.environ.get("SYSPROFD_TEST_GOS", "/usr").split(":"))
@pytest.mark.parametrize("flags", [
    [], ["-ldflags=-s -w"], ["-buildmode=pie", "-ldflags=-s -w -extldflags=-fuse-ld=lld"],
], ids=["plain", "stripped", "pie"])
def test_go_stacks_are_complete(temp_dir, store, prefix, flags):
    run_command(f"{prefix}/bin/go",
                "build", *flags, "-o", temp_dir / "chains", PROGRAMS / "chains.go",
                env={**os.environ, "CGO_ENABLED": "1", "CC": "gcc"})
    stacks = record_stacks(store, temp_dir / "chains")
    root_frames = ["runtime.goexit", "runtime.main", "main.main"]
    assert_callers(stacks, "main.recurse", root_frames)
    deep_stacks = stacks.filter_by_frame("main.recurse").filter_by_frame("main.leaf").filter_by(
        is_complete)
    assert {stack.count("main.recurse") for stack in deep_stacks} == {2000}
    for switch, caller in ("runtime.asmcgocall", "main.viaC"), ("runtime.systemstack", "main.via"):
        switched_stacks = stacks.filter_by(
            lambda stack: any(switch in frame for frame in stack[:-1]))
        assert switched_stacks.total() >= 50
        switched_stacks.assert_min_percent(
            80, lambda s: is_complete(s) and any(caller in f for f in s))


def test_rust_stacks_are_complete(temp_dir, store):
    run_command("/usr/bin/rustc", "-O", "-o", temp_dir / "chains", PROGRAMS / "chains.rs")
    assert_callers(record_stacks(store, temp_dir / "chains"), "compare_numbers",
                   ["thread", "sort_numbers"])


# $OCAML5 is the installation prefix of OCaml 5, which Debian 12 does not package.
@pytest.mark.parametrize("prefix", ["/usr", *filter(None, [os.environ.get("OCAML5")])])
def test_ocaml_stacks_are_complete(temp_dir, store, prefix):
    shutil.copy(PROGRAMS / "chains.ml", temp_dir)
    run_command(pathlib.Path(prefix, "bin/ocamlopt"), "-o", "chains", "chains.ml", cwd=temp_dir,
                env={"PATH": f"{prefix}/bin:/usr/bin", "OCAMLLIB": f"{prefix}/lib/ocaml"})
    stacks = record_stacks(store, temp_dir / "chains")
    root_frames = ["_start", "main", "caml_start_program"]
    assert_callers(stacks, "Chains.recurse", root_frames)
    assert_callers(stacks, "caml_MD5Transform", [*root_frames, "Chains.via_c"])
    assert_callers(stacks, "Chains.finaliser",
                   [*root_frames, "Chains.via_callback", "caml_start_program"])
