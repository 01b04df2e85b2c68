"""Tests samples taken in NMI context, as PMU samples are."""

from harness import BIN, compile_c, run_command

WRITE_COUNT = 100
FRAMES = tuple(f"through_{register}" for register in ("rbx", "r12", "r13", "r14", "r15"))


def record_watchpoint(store, temp_dir, *flags):
    """Return the stacks of the kernel's writes to the watched address."""
    program = compile_c(temp_dir / "writer", "callee_saved_cfa.c")
    run_command(BIN / "test-nmi-events", "--session-dir", store.path, "--event", "page-faults",
                *flags, "--", program, WRITE_COUNT)
    stacks = store.read_stacks().filter_by_frame("through_r15")
    assert stacks.total() == WRITE_COUNT, stacks
    return stacks


def test_bpf_supplies_callee_saved_registers_in_nmi(store, temp_dir):
    for stack in record_watchpoint(store, temp_dir):
        first = stack.index("main") + 1
        assert stack[1] == "_start" and stack[first:first + len(FRAMES)] == FRAMES, stack


def test_stack_is_truncated_at_callee_saved_cfa_without_bpf(store, temp_dir):
    for stack in record_watchpoint(store, temp_dir, "--no-bpf"):
        assert stack[1:3] == ("[truncated]", "through_r15"), stack
