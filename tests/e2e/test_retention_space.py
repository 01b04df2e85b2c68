"""Tests that retention prefers samples to symbols and JIT code, which have per-owner quotas."""

import itertools
import os
import re
import shutil
import time

import pytest

from harness import BIN, SOURCE, Stacks, build_cgroup_command, compile_c, run_command, wait_until

AGENTS = (BIN / ".." / "agents" / ".libs").resolve()
MB = 1 << 20


def get_tree_size(path):
    return int(run_command("du", "-s", "--block-size=1", path).stdout.split()[0])


@pytest.fixture
def flooding_jit(temp_dir):
    """The command line of a JIT that emits functions of 128 KB, runnable by any user."""
    shutil.copy(AGENTS / "libopagent.so.1", temp_dir)
    (temp_dir / "dumps").mkdir()
    os.chmod(temp_dir / "dumps", 0o1777)
    program = compile_c(temp_dir / "flooding_jit", "flooding_jit.c", f"-I{SOURCE}", f"-L{AGENTS}",
                        "-lopagent", f"-Wl,-rpath,{temp_dir}")
    return ["env", f"JITDUMPDIR={temp_dir}/dumps", program]


def has_code_bytes(store, function):
    listing = run_command(*store.build_command("sysannotate", "-a", "-i", function),
                          status=None).stdout
    return "dec " in listing


@pytest.mark.parametrize("prefix", [[], ["setpriv", "--reuid=54321"]], ids=["service", "user"])
def test_jit_code_bytes_are_limited_by_quota(store, cgroup, flooding_jit, prefix):
    with store.record_in_background("--cgroup", cgroup, "--frequency", 999, "--max-size", "32M"):
        run_command(*build_cgroup_command(cgroup / "flood", *prefix, *flooding_jit, "flood", 200))
        run_command(*build_cgroup_command(cgroup / "modest", *flooding_jit, "modest", 4))
    assert get_tree_size(store.path / "samples") < 4 * MB
    names = [name.removesuffix("_[j]") for name in store.read_stacks().count_leaves()]
    flood_indexes = sorted(int(name[6:]) for name in names if name.startswith("flood_"))
    assert len(flood_indexes) > 100
    assert has_code_bytes(store, f"flood_{flood_indexes[0]}")
    assert not has_code_bytes(store, f"flood_{flood_indexes[-1]}")
    assert has_code_bytes(store, max(name for name in names if name.startswith("modest_")))
    assert "share of --max-size" in store.run_report().stdout


def test_command_recording_keeps_all_code_bytes_by_default(store, flooding_jit):
    store.record_command(*flooding_jit, "flood", 200)
    function_count = sum(name.startswith("flood_") for name in store.read_stacks().count_leaves())
    assert get_tree_size(store.path / "samples") > function_count * MB / 8 > 12 * MB


def test_old_code_bytes_are_deleted_before_samples(store, flooding_jit):
    flags = ["--max-size", "16M", "--no-callgraph", "--event", "cpu-clock:1000000:0:0:1"]
    logs = [store.record_command(*flooding_jit, f"run{number}", 16, flags=flags).stderr
            for number in range(9)]
    assert "of JIT code bytes of cgroup" in "".join(logs)
    assert get_tree_size(store.path) <= 16 * MB
    sessions = re.findall(r"run-[-.\d]+|previous|current", store.run_report("--sessions").stdout)
    names = store.read_stacks("session:" + ",".join(sessions)).count_leaves()
    assert {name[:4] for name in names if name.endswith("_[j]")} == {f"run{n}" for n in range(9)}


@pytest.fixture
def make_build(temp_dir):
    """A function that returns a new build of spin, with 2 MB of symbols, on each call."""
    names = temp_dir / "names.s"
    names.write_text("".join(f"{'f' * 200}{i}: ret\n" for i in range(9000)))
    program = compile_c(temp_dir / "large", "spin.c", names, "-Wa,--noexecstack")
    numbers = itertools.count(1)

    def copy_program(owner=0):
        number = next(numbers)
        build = temp_dir / f"build{number}"
        build.write_bytes(program.read_bytes() + bytes(number))
        build.chmod(0o755)
        os.chown(build, owner, owner)
        return build
    return copy_program


def expire_index_leases(store):
    """Backdate the symbol indexes past the 15 s for which retention keeps a newly used index."""
    for index in (store.path / "symbols").glob("*.sym"):
        modified_time = index.stat().st_mtime
        if modified_time > time.time() - 30:
            os.utime(index, (modified_time - 100, modified_time - 100))


def get_index_size(store, build):
    (index,) = (store.path / "symbols").glob(f"*-{build.stat().st_size:x}h*.sym")
    return index.stat().st_size


@pytest.mark.parametrize("owner, max_full_count", [(0, 9), (54321, 2)])
def test_many_builds_lose_no_samples_or_symbols(store, cgroup, spin_process, make_build, owner,
                                                max_full_count):
    def has_capacity_for_build():
        expire_index_leases(store)
        store.run_daemon("--dump")
        sizes = [index.stat().st_size for index in (store.path / "symbols").glob("*.sym")]
        return sum(1.8 * MB < size < 2.2 * MB for size in sizes) <= max_full_count

    store.record_pid(spin_process.pid, 0.1, "--max-size", "32M", "--no-bpf")
    spin_process.kill()
    history = store.read_stacks()
    with store.record_in_background("--cgroup", cgroup, "--frequency", 999):
        for _ in range(16):
            build = make_build(owner)
            run_command(*build_cgroup_command(cgroup, build, 0.05))
            store.run_daemon("--dump")
            build.unlink()
            wait_until(has_capacity_for_build)
    assert get_tree_size(store.path) <= 32 * MB
    assert "trimmed the symbol index of" in (store.path / "deletions.log").read_text()
    assert store.read_stacks("comm:spin") == history
    assert len({stack[0] for stack in store.read_stacks().filter_by_frame("hot_a")}) == 17
    assert not [name for stack in store.read_stacks()
                for name in stack if re.match(r"build\d+\+", name)]
    assert "0 problems" in store.run_daemon("--check").stdout


def test_index_over_quota_is_saved_after_stale_index_is_trimmed(
        store, cgroup, make_build, temp_dir):
    def has_new_index():
        store.run_daemon("--dump")
        return any((store.path / "symbols").glob(f"*-{new_build.stat().st_size:x}h*.sym"))

    # The quota is 4.8 MB: the stale index is under 60% of it, and the new one takes 4 MB.
    names = temp_dir / "more_names.s"
    names.write_text("".join(f"{'f' * 200}{i}: ret\n" for i in range(18000)))
    new_build = compile_c(temp_dir / "larger", "spin.c", names, "-Wa,--noexecstack")
    os.chown(new_build, 54321, 54321)
    stale_build = make_build(54321)
    store.record_command(stale_build, 0.05,
                         flags=["--max-size", "24M", "--no-bpf", "--session", "old"])
    expire_index_leases(store)
    assert get_index_size(store, stale_build) > MB
    with store.record_in_background("--cgroup", cgroup, "--frequency", 999, "--no-bpf"):
        run_command(*build_cgroup_command(cgroup, new_build, 0.05))
        wait_until(has_new_index)
    assert get_index_size(store, stale_build) < MB


def test_trimmed_index_is_restored_when_build_is_sampled_again(store, temp_dir, make_build):
    def record_build(build):
        store.record_command(build, 0.03, flags=["--max-size", "16M", "--no-callgraph", "--append"])
        expire_index_leases(store)

    first_build = make_build()
    record_build(first_build)
    full_size = get_index_size(store, first_build)
    expected = store.read_stacks()
    for _ in range(5):
        record_build(make_build())
        if get_index_size(store, first_build) < full_size:
            break
    assert get_index_size(store, first_build) < full_size / 100

    # A report that finds the binary must not restore the trimmed index.
    environment = dict(os.environ, XDG_CACHE_HOME=str(temp_dir / "cache"))
    folded = store.run_report("--format=folded", f"comm:{first_build.name}", env=environment).stdout
    assert Stacks.parse_folded(folded) == expected.filter_by(
        lambda stack: stack[0] == first_build.name)
    assert get_index_size(store, first_build) < full_size / 100
    record_build(first_build)
    assert get_index_size(store, first_build) == full_size
