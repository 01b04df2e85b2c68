"""Input files and assertions for tests/programs/overlay-scenarios, on the host and in the guest."""

import shutil

from harness import PROGRAMS, compile_c

# In NAMED_SCENARIOS the mapped file contents can still be opened; in the others they cannot.
NAMED_SCENARIOS = "before", "after", "link", "rename", "exit", "write-new", "lost-new"
OVERWRITTEN_SCENARIOS = "write", "no-id", "lost"
# Mounts an overlay of ./files on ./root.
MOUNT_SCRIPT = """mkdir root; mount -t tmpfs none root; mkdir root/upper root/work
    mount -t overlay -o lowerdir=files,upperdir=root/upper,workdir=root/work none root"""


def build_files(directory):
    directory.mkdir()
    shutil.copy(PROGRAMS / "overlay-scenarios", directory)
    compile_c(directory / "library_user", "library_user.c")
    # The function names differ in length, which also changes the generated code.
    for name, function in ("old", "run_in_old"), ("new", "run_in_newer"):
        flags = "library_user.c", "-shared", "-fPIC", f"-DFUNCTION={function}"
        compile_c(directory / f"{name}.so", *flags)
        compile_c(directory / f"{name}-no-id.so", *flags, "-Wl,--build-id=none")
    return directory


def assert_scenario(stacks, comm, must_be_named):
    expected, unexpected = (("run_in_newer", "run_in_old") if comm.endswith("new")
                            else ("run_in_old", "run_in_newer"))
    process_stacks = stacks.filter_by(lambda stack: stack[0] == comm)
    named = process_stacks.filter_by_frame(expected)
    unnamed = process_stacks.filter_by(
        lambda stack: f"{comm.removesuffix('-new')}.so+0x" in ";".join(stack))
    assert not process_stacks.filter_by_frame(unexpected), (comm, process_stacks)
    assert named or unnamed, (comm, process_stacks)
    if must_be_named:
        # A sample in the library's initialization code may have no symbol.
        assert named.total() > unnamed.total(), (comm, process_stacks)
        for stack in named:
            assert stack[1] == "_start" and "main" in stack and "burn_cpu" in stack, stack


def assert_all_scenarios(stacks):
    assert_scenario(stacks, "one-early", False)
    for layout in "one", "two":
        for scenario in NAMED_SCENARIOS + OVERWRITTEN_SCENARIOS:
            assert_scenario(stacks, f"{layout}-{scenario}", scenario in NAMED_SCENARIOS)
