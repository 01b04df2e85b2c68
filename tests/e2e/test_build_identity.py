"""Tests that builds with the same build ID and size share no symbols, lines or debug files."""

import ctypes
import os
import re
import shutil

import pytest

from harness import BIN, compile_c, run_command
from test_symbols import Image, read_build_id, read_functions, split_debug_file

FIXED_ID = "-Wl,--build-id=0x" + "5a" * 20
RECORD_FLAGS = ["--frequency", 999]


def link_with_bolt(directory):
    program = compile_c(directory / "input", "two_layouts.c", "-Wl,-q")
    for name, order in {"one": "hot_a/1\nhot_b/1\n", "two": "hot_b/1\nhot_a/1\n"}.items():
        (directory / "order").write_text(order)
        run_command("llvm-bolt-22", program, "-reorder-functions=user", "-function-order=order",
                    "-o", "out", cwd=directory)
        (directory / "out").rename(directory / name)


def link_with_fixed_id(directory):
    compile_c(directory / "one", "two_layouts.c", FIXED_ID)
    compile_c(directory / "two", "two_layouts.c", FIXED_ID, "-DSWAP")


@pytest.fixture(scope="module", params=[link_with_bolt, link_with_fixed_id], ids=["bolt", "fixed"])
def layouts(request, tmp_path_factory):
    """Two programs in which the addresses of hot_a and hot_b are swapped."""
    directory = tmp_path_factory.mktemp("layouts")
    request.param(directory)
    first, second = directory / "one", directory / "two"
    assert read_build_id(first) == read_build_id(second)
    assert first.stat().st_size == second.stat().st_size
    assert read_functions(first)["hot_a"] == read_functions(second)["hot_b"]
    return first, second


def get_key(path):
    return run_command(BIN / "test-lookup", path, read_build_id(path)).stdout.strip()


def get_section_range(path, name):
    headers = run_command("readelf", "-SW", path).stdout
    row = re.search(rf" {re.escape(name)} +\w+ +\w+ (\w+) (\w+)", headers)
    return int(row[1], 16), int(row[2], 16)


def flip_byte(path, offset):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)


@pytest.mark.sanitized
def test_each_layout_gets_its_own_symbols(store, layouts):
    store.record_command("sh", "-c", '"$0" a; "$1" b', *layouts, flags=RECORD_FLAGS)
    for comm, expected in ("one", "hot_a"), ("two", "hot_b"):
        leaves = store.read_stacks(f"comm:{comm}").count_leaves()
        assert {name for name in leaves if name.startswith("hot_")} == {expected}


@pytest.mark.parametrize("id_flag", [FIXED_ID, "-Wl,--build-id=none"], ids=["id", "no-id"])
def test_key_of_large_file_covers_code_and_tables(temp_dir, id_flag):
    program = compile_c(temp_dir / "large", "two_layouts.c", id_flag, "-g", f"-DPADDING={20 << 20}")
    keys = [get_key(program)]
    for section in ".text", ".symtab", ".strtab", ".dynsym", ".eh_frame", ".debug_line":
        start, size = get_section_range(program, section)
        # A hash that reads only sampled blocks would miss one of these two offsets.
        for offset in {start + size // 2, start + min(size // 2 + 70000, size - 2)}:
            flip_byte(program, offset)
            keys.append(get_key(program))
    assert len(set(keys)) == len(keys)


def test_cached_key_is_invalidated_by_new_contents(store, temp_dir):
    program = temp_dir / "program"
    for flags, argument in ([], "a"), (["-DSWAP"], "b"):
        built_path = compile_c(temp_dir / "built", "two_layouts.c", FIXED_ID,
                               f"-DPADDING={3 << 20}", *flags)
        # The inode, the size and the modification time all stay the same.
        program.write_bytes(built_path.read_bytes())
        program.chmod(0o755)
        os.utime(program, ns=(0, 0))
        store.record_command("sh", "-c", 'sleep 0.1; "$0" "$1"', program, argument,
                             flags=RECORD_FLAGS)
        assert store.read_stacks().count_leaves().most_common(1)[0][0] == f"hot_{argument}"
        assert list((store.path / "symbols").glob(f"{get_key(program)}.f*"))


@pytest.mark.parametrize("is_deleted", [False, True], ids=["present", "deleted"])
def test_debug_file_of_other_layout_is_rejected(temp_dir, layouts, is_deleted):
    address = read_functions(layouts[0])["hot_a"][0]
    for layout in layouts:
        copy = shutil.copy(layout, temp_dir / "program")
        split_debug_file(copy, temp_dir / layout.name / "program.debug")
        shutil.move(copy, temp_dir / layout.name / "program")
    image = Image(temp_dir, shutil.copy(temp_dir / "one" / "program", temp_dir / "program"))
    if is_deleted:
        (temp_dir / "program").unlink()
    shutil.copy(temp_dir / "two" / "program.debug", temp_dir)
    assert image.lookup_names(address)[0].startswith("program+0x")
    shutil.copy(temp_dir / "one" / "program.debug", temp_dir)
    assert image.lookup_names(address) == ["hot_a"]


@pytest.mark.parametrize("is_deleted", [False, True], ids=["present", "deleted"])
def test_debug_file_without_debuglink_is_matched_by_symbols(temp_dir, is_deleted):
    flags = [FIXED_ID, "-g", "-Dstatic=", "-rdynamic"]
    program = compile_c(temp_dir / "program", "two_layouts.c", *flags)
    other = compile_c(temp_dir / "other", "two_layouts.c", *flags, "-DSWAP")
    address = read_functions(program)["hot_a"][0]
    for path in program, other:
        run_command("objcopy", "--only-keep-debug", path, f"{path}.split")
    run_command("strip", program)
    image = Image(temp_dir, program)
    if is_deleted:
        program.unlink()
    debug = temp_dir / "usr/lib/debug/.build-id/5a" / ("5a" * 19 + ".debug")
    debug.parent.mkdir(parents=True)
    for source, expected_debug in (other, ""), (program, str(debug)):
        shutil.copy(f"{source}.split", debug)
        result = run_command(BIN / "test-lookup", image.symbols, 1, program, image.key, image.id,
                             temp_dir, input=f"{image.get_file_offset(address):x}\n")
        files, lookup = (line.split("\t") for line in result.stdout.splitlines())
        assert files[1] == expected_debug and lookup[0] == "hot_a"
        assert (len(lookup) > 2) == bool(expected_debug)


@pytest.mark.parametrize("first_source, second_source, other_flags", [
    ("", "", ["-DSWAP"]),
    ("const char table[8] = {1};", "const char table[16] = {1};", []),
    ("long first = 1, second = 2;", "long second = 2, first = 1;", []),
], ids=["call-sites", "section-size", "variables"])
def test_debug_file_of_other_build_is_rejected_without_crc(temp_dir, first_source, second_source,
                                                           other_flags):
    flags = [FIXED_ID, "-g", "-DDIRECT_CALLS", "-rdynamic", temp_dir / "data.c"]
    (temp_dir / "data.c").write_text(first_source)
    program = compile_c(temp_dir / "program", "two_layouts.c", *flags)
    (temp_dir / "data.c").write_text(second_source)
    other = compile_c(temp_dir / "other", "two_layouts.c", *flags, *other_flags)
    address = read_functions(program)["hot_a"][0]
    assert get_section_range(program, ".text") == get_section_range(other, ".text")
    for path in program, other:
        split_debug_file(path, temp_dir / f"{path.name}.split" / "program.debug")
    image = Image(temp_dir, program)
    for source, expected in ("other", "program+0x"), ("program", "hot_a"):
        # Compression changes the CRC.
        run_command("objcopy", "--compress-debug-sections",
                    temp_dir / f"{source}.split" / "program.debug", temp_dir / "program.debug")
        assert image.lookup_names(address)[0].startswith(expected)


class Hash128(ctypes.Structure):
    _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]


def make_legacy_key(path):
    """Return the version 0.1 key of a root-owned, unstripped file with a build ID."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    xxh3.restype = Hash128
    start, size = get_section_range(path, ".strtab")
    digest = xxh3(path.read_bytes()[start:start + size], ctypes.c_size_t(size))
    return f"{read_build_id(path)}-{path.stat().st_size:x}n{digest.low & 0xffffffff:08x}"


@pytest.mark.parametrize("is_stripped", [False, True], ids=["unstripped", "stripped"])
def test_legacy_key_still_resolves_binary(temp_dir, is_stripped):
    program = compile_c(temp_dir / "program", "two_layouts.c", "-g")
    address = read_functions(program)["hot_a"][0]
    key = make_legacy_key(program)
    if is_stripped:
        split_debug_file(program, temp_dir / "program.debug")
        key = f"{read_build_id(program)}-{program.stat().st_size:x}"
    image = Image(temp_dir, program)
    image.index.unlink()
    image.key = key
    lookup, = image.lookup_addresses([address])
    assert lookup.name == "hot_a" and lookup.frames[0][1] == "two_layouts.c"
    assert image.files[0] == str(program)
