"""Tests tail-call reconstruction and recursion, on programs with known call paths."""

import os
import pathlib
import random
import re
import shutil

import pytest

from harness import PROGRAMS, Stacks, compile_c, run_command

pytestmark = pytest.mark.usefixtures("shared_symbols")

HIGH_FREQUENCY = ["--frequency", "4000"]
# The expected callees of each function, in the stacks that end in a hot loop.
PATHS = {
    "run_chain": {"forward_first forward_second forward_third burn_cpu"},
    "run_fork": {"select_branch merge_branches burn_cpu"},
    "run_indirect": {"call_pointer burn_cpu"},
    "run_switch": {"use_jump_table finish_switch burn_cpu"},
    "run_loop": {"decrement_counter check_counter burn_cpu"},
    "run_cold": {"call_cold_path burn_cpu", "call_cold_path run_rare_path burn_cpu"},
    "run_library": {"call_library enter_library burn_library_cpu"},
    "run_recursion": {"recurse_to_depth forward_recursion " * 3 + "recurse_to_depth burn_cpu"},
}


def build_program(temp_dir, *flags):
    library = compile_c(temp_dir / "libtails.so", "tail_calls.c", "-DLIBRARY", "-shared", "-fPIC",
                        *(flag for flag in flags if "pie" not in flag))
    return compile_c(temp_dir / "tails", "tail_calls.c", library, *flags)


def get_call_paths(stacks, function, leaves):
    matching_stacks = stacks.filter_by_frame(function).filter_by(lambda stack: stack[-1] in leaves)
    return {" ".join(stack[stack.index(function) + 1:]) for stack in matching_stacks}


def assert_call_paths(stacks, rename=lambda name: name):
    leaves = {rename("burn_cpu"), rename("burn_library_cpu")}
    for function, paths in PATHS.items():
        expected = {" ".join(map(rename, path.split())) for path in paths}
        assert get_call_paths(stacks, rename(function), leaves) == expected


@pytest.mark.parametrize("flags", [
    pytest.param("", marks=pytest.mark.sanitized), "-g", "-fno-pie -no-pie", "-fcf-protection",
    "-fuse-ld=lld", "-fno-plt"])
def test_c_tail_calls_are_reconstructed(temp_dir, store, flags):
    store.record_command(build_program(temp_dir, *flags.split()), 150, flags=HIGH_FREQUENCY)
    stacks = store.read_stacks()
    assert_call_paths(stacks)
    assert not stacks.filter_by_frame("take_dead_branch")
    assert get_call_paths(stacks, "run_cold_switch", {"burn_cpu"}) == {
        "select_cold_case run_rare_path burn_cpu"}
    # The second report reads the jump targets from the cache, so it does not need the binaries.
    (temp_dir / "tails").unlink()
    (temp_dir / "libtails.so").unlink()
    assert_call_paths(store.read_stacks())


def test_tail_calls_are_reconstructed_in_stripped_binary(temp_dir, store):
    program = build_program(temp_dir)
    symbols = re.findall(r"^0*(\w+) [tT] (\S+)$", run_command("nm", program).stdout, re.M)
    # In gcc's PIEs, addresses are file offsets.
    names = {name: f"tails+0x{address}" for address, name in symbols}
    run_command("strip", program)
    store.record_command(program, 150, flags=HIGH_FREQUENCY)
    stacks = store.read_stacks()
    cold_stacks = stacks.filter_by_frame(names["run_cold"]).filter_by_frame(names["run_rare_path"])
    assert cold_stacks
    assert not cold_stacks.filter_by_frame(names["call_cold_path"])
    assert cold_stacks == cold_stacks.filter_by_frame(names["call_cold_path.cold"])
    for stack in cold_stacks:
        stacks[tuple(names["call_cold_path"] if frame == names["call_cold_path.cold"] else frame
                     for frame in stack)] = 1
        del stacks[stack]
    assert_call_paths(stacks, lambda name: names.get(name, name))
    # The cold section has no frame and is reached only through a jump table. take_dead_case
    # never runs.
    paths = get_call_paths(stacks, names["run_cold_switch"], {names["burn_cpu"]})
    assert paths == {" ".join(names[name]
                              for name in ("select_cold_case", "run_rare_path", "burn_cpu"))}


def test_retpoline_jumps_add_no_frames(temp_dir, store):
    store.record_command(build_program(temp_dir, "-mindirect-branch=thunk"), 150,
                         flags=HIGH_FREQUENCY)
    assert (get_call_paths(store.read_stacks(), "run_indirect", {"burn_cpu"})
            == {"call_pointer burn_cpu"})


def test_rebuilt_program_is_not_disassembled(temp_dir, store):
    store.record_command(build_program(temp_dir), 100, flags=HIGH_FREQUENCY)
    build_program(temp_dir, "-O1", "-foptimize-sibling-calls")
    assert get_call_paths(store.read_stacks(), "run_chain", {"burn_cpu"}) == {"burn_cpu"}


@pytest.mark.sanitized
def test_corrupt_code_is_disassembled_safely(temp_dir, store):
    program = build_program(temp_dir)
    store.record_command(program, 100, flags=HIGH_FREQUENCY)
    contents, leaves = program.read_bytes(), store.read_stacks().count_leaves()
    start, size = (int(field, 16)
                   for field in re.search(r"\.text +PROGBITS +\w+ (\w+) (\w+)",
                                          run_command("readelf", "-SW", program).stdout).groups())
    rng = random.Random(1)
    for _ in range(10):
        for cache_file in store.path.glob("symbols/*.jumps"):
            cache_file.unlink()
        damaged = bytearray(contents)
        for _ in range(size // 10):
            damaged[start + rng.randrange(size)] = rng.choice(b"\xe8\xe9\xeb\xff\x25\x00")
        program.write_bytes(damaged)
        result = store.run_report("--format=folded")
        assert "no jumps" not in result.stderr
        assert Stacks.parse_folded(result.stdout).count_leaves() == leaves


def test_tail_call_markers_recursion_and_selection(temp_dir, store):
    store.record_command(build_program(temp_dir), 200, flags=HIGH_FREQUENCY)
    stacks = store.read_stacks()
    total = stacks.filter_by_frame("recurse_to_depth").total()
    assert total >= 20
    for name in "recurse_to_depth", "forward_second":
        assert store.read_stacks(f"symbol:{name}") == stacks.filter_by_frame(name) != Stacks()

    def find_rows(name, *arguments):
        lines = store.run_report("-n", "-t", "0", *arguments).stdout.splitlines()
        return [line for line in lines if re.search(rf"\b{name}\b", line)]

    (row,) = find_rows("recurse_to_depth", "--inclusive")
    assert int(row.split()[2]) == total
    # A sample in a function before its tail call has a real frame, so select only later samples.
    tree = "--tree", "symbol:burn_cpu"
    assert find_rows("forward_second", *tree) and find_rows("burn_cpu", *tree)
    assert all("tail call" in row for row in find_rows("forward_second", *tree))
    assert not any("tail call" in row for row in find_rows("burn_cpu", *tree))
    activations = find_rows("recurse_to_depth", *tree)
    assert len(activations) == 4
    assert (int(activations[0].split()[0])
            == stacks.filter_by_frame("recurse_to_depth").filter_by_frame("burn_cpu").total())
    # A caller is counted once per sample, even if it occurs several times in the stack.
    callers = [row for row in find_rows("forward_recursion", "-c", "-i", "recurse_to_depth")
               if row.startswith(" ")]
    expected_count = stacks.filter_by(
        lambda stack: "forward_recursion recurse_to_depth" in " ".join(stack)).total()
    assert int(callers[0].split()[0]) == expected_count


@pytest.mark.parametrize("prefix", ["/usr", *filter(None, [os.environ.get("OCAML5")])])
def test_ocaml_tail_calls_are_reconstructed(temp_dir, store, prefix):
    shutil.copy(PROGRAMS / "tail_calls.ml", temp_dir / "ledger.ml")
    run_command(pathlib.Path(prefix, "bin/ocamlopt"), "-o", "ledger", "ledger.ml", cwd=temp_dir,
                env={"PATH": f"{prefix}/bin:/usr/bin", "OCAMLLIB": f"{prefix}/lib/ocaml"})
    store.record_command(temp_dir / "ledger", flags=HIGH_FREQUENCY)
    stacks = store.read_stacks()
    for function, path in (("run_chain", "reconcile_entry settle_entry burn_cpu"),
                           ("run_loop", "decrement_counter check_counter burn_cpu"),
                           ("run_closure", "apply_closure burn_cpu")):
        expected = " ".join(f"Ledger.{name}" for name in path.split())
        assert get_call_paths(stacks, f"Ledger.{function}", {"Ledger.burn_cpu"}) == {expected}


def test_rust_tail_calls_through_got_are_reconstructed(temp_dir, store):
    run_command("/usr/bin/rustc", "-O", "-o", temp_dir / "accounts", PROGRAMS / "tail_calls.rs")
    store.record_command(temp_dir / "accounts", flags=HIGH_FREQUENCY)
    pad = "core::fmt::Formatter::pad"
    pad_stacks = store.read_stacks().filter_by_frame(pad)
    assert pad_stacks.total() >= 20
    callers = {stack[stack.index(pad) - 1] for stack in pad_stacks}
    assert callers - {"[truncated]"} == {"<str as core::fmt::Display>::fmt"}
