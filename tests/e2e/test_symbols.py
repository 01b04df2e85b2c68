"""Tests symbol and line lookup by file offset, against nm, objdump and llvm-symbolizer."""

import collections
import json
import os
import pathlib
import re
import shutil
import subprocess

import pytest

from harness import BIN, PROGRAMS, compile_c, run_command, run_in_background, wait_until

pytestmark = pytest.mark.usefixtures("shared_symbols")

LIBC = pathlib.Path("/usr/lib/x86_64-linux-gnu/libc.so.6")
ELF, KERNEL = 1, 3
LookupResult = collections.namedtuple("LookupResult", "name start frames")


def read_build_id(path):
    match = re.search(r"Build ID: (\w+)", run_command("readelf", "-n", path, status=None).stdout)
    return match[1] if match else ""


def read_functions(path):
    """Map the name of each function in `path` to its address and size."""
    rows = (line.split() for line in run_command("nm", "-S", path).stdout.splitlines())
    return {row[3]: (int(row[0], 16), int(row[1], 16))
            for row in rows if len(row) == 4 and row[2] in "tTW"}


class Image:
    """Indexes a binary as the daemon does, and looks up addresses in it as a report does."""

    def __init__(self, temp_dir, path, root="/"):
        self.path, self.id = path, read_build_id(path)
        self.key = run_command(BIN / "test-lookup", path, self.id).stdout.strip()
        self.loads = [[int(field, 16) for field in line.split()[1:5]] for line in
                      run_command("readelf", "-lW", path).stdout.splitlines() if " LOAD " in line]
        self.symbols = temp_dir / "symbols"
        shutil.rmtree(self.symbols, ignore_errors=True)
        self.symbols.mkdir()
        self.index = self.symbols / f"{self.key}.sym"
        run_command("sh", "-c", 'exec "$0" index "$1" 3<"$1" 4<"$2" >"$3"',
                    BIN / "sysprofd-symbols", path, root, self.index)

    def get_file_offset(self, address):
        return next(address - start + offset for offset, start, _, size in self.loads
                    if start <= address < start + size)

    def lookup_addresses(self, addresses, prefix=(), **options):
        result = run_command(
            *prefix, BIN / "test-lookup", self.symbols, ELF, self.path, self.key, self.id,
            input="".join(f"{self.get_file_offset(a):x}\n" for a in addresses), **options)
        self.warnings = result.stderr
        self.files, *rows = (line.split("\t") for line in result.stdout.splitlines())
        return [LookupResult(row[0], int(row[1], 16),
                             [(row[i], os.path.basename(row[i + 1]), int(row[i + 2]))
                              for i in range(2, len(row), 3)]) for row in rows]

    def lookup_names(self, *addresses, **options):
        return [lookup.name for lookup in self.lookup_addresses(addresses, **options)]


def build_library(temp_dir, *flags, name="libwork.so"):
    path = compile_c(temp_dir / name, "symbols_library.c", "-shared", "-fPIC", "-g",
                     "-fno-toplevel-reorder", *flags)
    return path, read_functions(path)["hidden_work"][0]


def split_debug_file(path, debug):
    debug.parent.mkdir(parents=True, exist_ok=True)
    run_command("objcopy", "--only-keep-debug", path, debug)
    run_command("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", path)


@pytest.mark.parametrize("layout", ["-pie", "-no-pie", "-static"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_sample_ratio_matches_for_each_linker_and_layout(temp_dir, store, linker, layout):
    spin_path = compile_c(temp_dir / "spin", "spin.c", f"-fuse-ld={linker}", layout)
    store.record_command(spin_path, "0.3", flags=["--frequency", "5000", "--no-callgraph"])
    store.read_stacks().assert_split("hot_a", "hot_b")


def test_symbols_survive_replacing_and_deleting_the_binary(temp_dir, store):
    for version in "ab":
        compile_c(temp_dir / version, "spin.c", f"-Dhot_a=only_{version}", "-Wl,--build-id=none")
    script = 'for v in a b; do mv $v spin; ./spin 0.4; eval "$FLUSH_COMMAND"; done; rm spin'
    store.record_command("sh", "-c", script, cwd=temp_dir, env=store.build_flush_environment())
    store.read_stacks().assert_split("only_a", "only_b", 50)


@pytest.mark.parametrize("flags", [[], ["-m32"], ["-fuse-ld=lld"], ["-Wl,--build-id=none"]])
def test_stripped_code_is_not_attributed_to_adjacent_symbol(temp_dir, flags):
    path, hidden_address = build_library(temp_dir, *flags)
    exported_address = read_functions(path)["exported_function"][0]
    run_command("strip", path)
    image = Image(temp_dir, path)
    unnamed = f"libwork.so+0x{image.get_file_offset(hidden_address):x}"
    assert image.lookup_names(exported_address, hidden_address, hidden_address + 9) == [
        "exported_function", unnamed, unnamed]


@pytest.mark.sanitized
def test_labels_name_only_their_own_code(temp_dir):
    path = compile_c(temp_dir / "labels", "labels.s", "-nostdlib", "-static")
    rows = (line.split() for line in run_command("nm", path).stdout.splitlines())
    starts = {name: int(address, 16) for address, _, name in rows}
    # The expected name of each position, with local symbols and without them.
    cases = {
        ("_start", 15): ("_start", "_start"),
        ("local_helper", 0): ("local_helper", None),
        ("checked_loop", 2): ("checked_loop", "checked_loop"),
        ("checked_loop", 8): ("checked_loop", "checked_loop"),
        ("local_after_return", 0): ("local_after_return", None),
        ("dispatch", 7): ("dispatch", "dispatch"),
        ("dispatch", 9): ("dispatch", None),
        ("local_split_loop", 2): ("local_split_loop", None),
        ("with_frame", 2): ("with_frame", "with_frame"),
        ("local_after_marker", 0): ("local_after_marker", None),
        ("interior_label", 0): ("local_with_label", None),
    }

    def lookup_cases(copy_name, *strip_flags):
        run_command("objcopy", *strip_flags, path, temp_dir / copy_name)
        names = Image(temp_dir, temp_dir / copy_name).lookup_names(
            *(starts[symbol] + offset for symbol, offset in cases))
        return {case: None if "+0x" in name else name for case, name in zip(cases, names)}

    expected = {case: names[0] for case, names in cases.items()}
    assert lookup_cases("complete") == expected
    assert lookup_cases("partial", "--strip-symbol=local_after_return") == {
        **expected, ("local_after_return", 0): None}
    assert lookup_cases("global", "--discard-all") == {
        case: names[1] for case, names in cases.items()}


@pytest.mark.parametrize("flags", [
    [], ["-Wl,-z,now"], ["-fcf-protection", "-Wl,-z,ibtplt"], ["-m32"], ["-m32", "-no-pie"],
    ["-fuse-ld=gold"], ["-fuse-ld=lld"], ["-fuse-ld=mold"]])
def test_plt_stubs_are_symbolized(temp_dir, flags):
    path = compile_c(temp_dir / "spin", "spin.c", *flags)
    calls = re.findall(r"call +(\w+) <(rand|clock)[@$]plt>",
                       run_command("objdump", "-d", path).stdout)
    assert len(calls) >= 2
    run_command("strip", path)
    assert Image(temp_dir, path).lookup_names(*(int(address, 16) + 5 for address, _ in calls)) == [
        f"{name}@plt" for _, name in calls]


@pytest.mark.sanitized_if(flags=[])
@pytest.mark.parametrize("flags", [[], ["-Wl,--build-id=none"]])
def test_matching_debug_file_is_used_once_available(temp_dir, flags):
    path, hidden_address = build_library(temp_dir, *flags)
    other, _ = build_library(temp_dir, "-Dexported_function=other", *flags, name="other")
    split_debug_file(path, temp_dir / "separate" / "work.debug")
    split_debug_file(other, temp_dir / "work.debug")
    image = Image(temp_dir, path)
    assert "+0x" in image.lookup_names(hidden_address)[0]

    path.unlink()
    shutil.move(temp_dir / "separate", temp_dir / ".debug")
    [lookup] = image.lookup_addresses([hidden_address])
    assert lookup.name == "hidden_work" and lookup.frames[0][1] == "symbols_library.c"
    assert image.files[:2] == ["", str(temp_dir / ".debug" / "work.debug")]
    shutil.rmtree(temp_dir / ".debug")
    assert image.lookup_addresses([hidden_address]) == [lookup]


def test_debug_files_are_read_only_inside_process_root(temp_dir):
    path, hidden_address = build_library(temp_dir)
    hex_id = read_build_id(path)
    debug_path = temp_dir / f"root/usr/lib/debug/.build-id/{hex_id[:2]}/{hex_id[2:]}.debug"
    split_debug_file(path, debug_path)
    assert Image(temp_dir, path, temp_dir / "root").lookup_names(hidden_address) == ["hidden_work"]

    os.chown(debug_path, 65534, 65534)
    assert "+0x" in Image(temp_dir, path, temp_dir / "root").lookup_names(hidden_address)[0]
    os.chown(debug_path, 0, 0)
    debug_path.rename(temp_dir / "outside")
    debug_path.symlink_to(temp_dir / "outside")
    assert "+0x" in Image(temp_dir, path, temp_dir / "root").lookup_names(hidden_address)[0]
    debug_path.unlink()
    os.mkfifo(debug_path)
    assert "+0x" in Image(temp_dir, path, temp_dir / "root").lookup_names(hidden_address)[0]


def test_debug_file_with_different_base_address_is_relocated(temp_dir):
    path, hidden_address = build_library(temp_dir)
    split_debug_file(path, temp_dir / "work.debug")
    run_command("objcopy", "--change-addresses=0x100000", temp_dir / "work.debug")
    assert read_functions(temp_dir / "work.debug")["hidden_work"][0] != hidden_address
    assert Image(temp_dir, path).lookup_names(hidden_address) == ["hidden_work"]


def test_vdso_is_symbolized(temp_dir, store):
    source = temp_dir / "now.c"
    source.write_text("#include <time.h>\n"
                      "int main(void) { for (long i = 0; i < 100000000; i++) time(0); }\n")
    run_command("gcc", "-O2", source, "-o", temp_dir / "now")
    store.record_command(temp_dir / "now", flags=["--frequency", "5000"])
    assert store.read_stacks().count_leaves()["time"] > 20


def test_mini_debug_info_is_read(temp_dir):
    path, hidden_address = build_library(temp_dir)
    run_command("objcopy", "--only-keep-debug", path, temp_dir / "mini")
    run_command("objcopy", "-S", "--keep-symbol=hidden_work", temp_dir / "mini")
    run_command("xz", temp_dir / "mini")
    run_command("objcopy", "-S", f"--add-section=.gnu_debugdata={temp_dir}/mini.xz", path)
    assert Image(temp_dir, path).lookup_names(hidden_address + 3) == ["hidden_work"]


def test_stripped_go_and_ocaml_are_symbolized(temp_dir):
    path = pathlib.Path("/usr/lib/go/bin/gofmt").resolve()
    entry = int(
        re.search(r"Entry point.*(0x\w+)", run_command("readelf", "-h", path).stdout)[1], 16)
    assert ".symtab" not in run_command("readelf", "-S", path).stdout
    assert Image(temp_dir, path).lookup_names(entry) == ["_rt0_amd64_linux"]

    (temp_dir / "ledger.ml").write_text("let[@inline never] reconcile x = x + 1\n")
    run_command("/usr/bin/ocamlopt", "ledger.ml", "-o", "ledger", cwd=temp_dir)
    [address] = (address_range[0] for name, address_range in read_functions(temp_dir / "ledger")
                 .items() if "reconcile" in name)
    run_command("strip", temp_dir / "ledger")
    assert Image(temp_dir, temp_dir / "ledger").lookup_names(address) == ["Ledger.reconcile"]


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_go_text_start_is_read_from_moduledata(temp_dir, linker):
    path = compile_c(temp_dir / "go", "go_module.s", f"-fuse-ld={linker}")
    start = int(re.search(r"(\w+) t go_text", run_command("nm", path).stdout)[1], 16)
    run_command("strip", path)
    assert Image(temp_dir, path).lookup_names(start, start + 31) == ["main.work"] * 2


def test_corrupt_index_or_binary_gives_no_wrong_symbols(temp_dir):
    path, hidden_address = build_library(temp_dir)
    image = Image(temp_dir, path)
    image.index.write_bytes(image.index.read_bytes().replace(b"hidden_work", b"hidden_worm"))
    assert "+0x" in image.lookup_names(hidden_address)[0]

    data = bytearray(path.read_bytes())
    headers = int.from_bytes(data[0x28:0x30], "little")
    data[headers:] = b"\xff" * (len(data) - headers)
    path.write_bytes(data)
    image = Image(temp_dir, path)
    assert image.lookup_names(hidden_address + 9) == [
        f"libwork.so+0x{image.get_file_offset(hidden_address):x}"]
    assert "damaged" in image.warnings

    result = run_command("sh", "-c", 'exec "$0" index /x 3<"$1"', BIN / "sysprofd-symbols",
                         __file__, status=1)
    assert result.stderr.count("\n") == 1 and "ELF" in result.stderr


def test_kernel_symbols_come_from_best_matching_source(temp_dir):
    source = temp_dir / "kernel.c"
    source.write_text('__asm__(".text\\n.globl _stext\\n_stext:");\n'
                      "void from_vmlinux(void) {}\n"
                      '__asm__(".text\\n.globl _etext\\n_etext:");\n')
    vmlinux = temp_dir / "vmlinux"
    run_command("gcc", "-g", "-fno-toplevel-reorder", "-nostdlib", "-static", "-Wl,--build-id,-e,0",
                source, "-o", vmlinux)
    (temp_dir / "boot").mkdir()
    (temp_dir / f"boot/System.map-{os.uname().release}").write_text(
        "ffffffff81000040 T _etext\r\nffffffff81000000 T _stext\r\n"
        "ffffffff81000020 T from_map\r\nffffffff81000000 t from_map.cold\r\n")
    this_boot = "k" + pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    def lookup_kernel_symbol(key, build_id_hex):
        result = run_command(BIN / "test-lookup", temp_dir, KERNEL, "/vmlinux", key, build_id_hex,
                             temp_dir, input="1\n")
        return result.stdout.splitlines()[1].split("\t")

    assert lookup_kernel_symbol("k1", read_build_id(vmlinux)) == [
        "from_vmlinux", "0", "", str(source), "2"]
    assert lookup_kernel_symbol(this_boot, "ab" * 20) == ["from_map", "20"]
    assert lookup_kernel_symbol("k2", "ab" * 20) == lookup_kernel_symbol("k3", "") == [
        "vmlinux+0x1", "1"]


def test_debug_package_name_is_found(temp_dir):
    image = Image(temp_dir, pathlib.Path("/usr/bin/xz"))
    image.lookup_addresses([])
    assert image.files == ["/usr/bin/xz", "", "xz-utils-dbgsym"]


def sample_addresses(path, count):
    """Return about `count` addresses, evenly distributed over the functions in `path`."""
    addresses = sorted({start + i for start, size in read_functions(path).values()
                        for i in range(size)})
    return addresses[::max(1, len(addresses) // count)]


def read_llvm_frames(path, addresses):
    output = run_command("llvm-symbolizer", f"--obj={path}", "--no-demangle", "--output-style=JSON",
                         input="".join(f"{address:#x}\n" for address in addresses)).stdout
    for line in output.splitlines():
        frames = [(frame["FunctionName"], os.path.basename(frame["FileName"]), frame["Line"])
                  for frame in json.loads(line)["Symbol"]]
        yield frames[:-1] + [("", *frames[-1][1:])] if frames[0][1] else []


def assert_frames(image, addresses, expected):
    actual = [result.frames for result in image.lookup_addresses(addresses)]
    assert not image.warnings
    mismatches = [(hex(a), g, e) for a, g,
                  e in zip(addresses, actual, expected, strict=True) if g != e]
    assert not mismatches[:3], len(mismatches)
    assert sum(len(frames) > 1 for frames in actual) > len(actual) / 10


def test_libc_lines_match_llvm_symbolizer(temp_dir):
    image = Image(temp_dir, LIBC)
    debug = f"/usr/lib/debug/.build-id/{image.id[:2]}/{image.id[2:]}.debug"
    addresses = sample_addresses(debug, 3000)
    assert_frames(image, addresses, read_llvm_frames(LIBC, addresses))


@pytest.fixture(scope="module")
def inlines_program(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("inlines") / "inlines", "symbols_inlines.cpp", "-g",
                     compiler="g++")


@pytest.mark.sanitized_if(compression="zstd")
@pytest.mark.sanitized_if(compression="dwz")
@pytest.mark.parametrize("compression", ["none", "zlib", "zlib-gnu", "zstd", "dwz"])
def test_cpp_lines_match_llvm_symbolizer(temp_dir, inlines_program, compression):
    path = pathlib.Path(shutil.copy(inlines_program, temp_dir))
    if compression == "dwz":
        run_command("dwz", "-m", "common.debug", path, shutil.copy(path, temp_dir / "duplicate"),
                    cwd=temp_dir)
    else:
        run_command("objcopy", f"--compress-debug-sections={compression}", path)
    addresses = sample_addresses(inlines_program, 1000)
    assert_frames(Image(temp_dir, path), addresses, read_llvm_frames(inlines_program, addresses))
    if compression == "dwz":
        (temp_dir / "common.debug").unlink()
        image = Image(temp_dir, path)
        assert "main" in image.lookup_names(*addresses) and "common.debug" in image.warnings


@pytest.mark.parametrize("compiler,version", [("g++", 4), ("g++", 5), ("clang++", 5)])
def test_split_dwarf_lines_match_llvm_symbolizer(temp_dir, compiler, version):
    run_command(compiler, "-O2", f"-gdwarf-{version}", "-gsplit-dwarf", "-c",
                PROGRAMS / "symbols_inlines.cpp", cwd=temp_dir)
    path = temp_dir / "inlines"
    run_command(compiler, "symbols_inlines.o", "-o", path, cwd=temp_dir)
    addresses = sample_addresses(path, 1000)
    expected = list(read_llvm_frames(path, addresses))
    assert_frames(Image(temp_dir, path), addresses, expected)

    # Neither dwp nor llvm-dwp can read GCC's DWARF 5 output.
    if (compiler, version) != ("g++", 5):
        run_command("dwp" if version == 4 else "llvm-dwp", "-e", path, "-o", f"{path}.dwp",
                    cwd=temp_dir)
        (temp_dir / "symbols_inlines.dwo").unlink()
        assert_frames(Image(temp_dir, path), addresses, expected)


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_lines_of_discarded_functions_are_ignored(temp_dir, linker):
    """The linker relocates the lines of unused() to address 0, so their range overlaps main()."""
    source = temp_dir / "unused.c"
    source.write_text("volatile int v;\nint main(void) { v = 1; v = 2; v = 3; return v; }\n"
                      "void unused(void) {\n" + "v++;\n" * 1000 + "}\n")
    path = temp_dir / "unused"
    run_command("gcc", "-g", "-ffunction-sections", "-Wl,--gc-sections", f"-fuse-ld={linker}",
                source, "-o", path)
    start, size = read_functions(path)["main"]
    results = Image(temp_dir, path).lookup_addresses(range(start, start + size))
    assert [item.frames for item in results] == [[("", "unused.c", 2)]] * size


def test_cold_sections_are_merged_and_names_are_demangled(temp_dir, inlines_program):
    symbols = read_functions(inlines_program)
    [cold] = (name for name in symbols if "reconcile" in name and name.endswith(".cold"))
    cold_part, parent = Image(temp_dir, inlines_program).lookup_addresses(
        [symbols[cold][0], symbols[cold[:-5]][0]])
    assert cold_part[:2] == parent[:2] and parent.name.startswith("ledger::reconcile(std::vector<")


def test_debuginfod_is_used_only_when_configured(temp_dir):
    path, hidden_address = build_library(temp_dir)
    split_debug_file(path, temp_dir / "served" / "work.debug")
    image = Image(temp_dir, path)
    # debuginfod listens on all addresses, so it runs in a network namespace with only loopback.
    with run_in_background("unshare", "--net", "sh", "-c", 'ip link set lo up; echo; exec "$@"',
                           "sh", "debuginfod", "-d", ":memory:", "-F", temp_dir / "served",
                           stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        server.stdout.readline()
        nsenter_prefix = ["nsenter", f"--net=/proc/{server.pid}/ns/net"]
        assert "+0x" in image.lookup_names(hidden_address, prefix=nsenter_prefix)[0]

        def has_fetched_symbols():
            shutil.rmtree(temp_dir / "cache", ignore_errors=True)
            [lookup] = image.lookup_addresses([hidden_address], prefix=nsenter_prefix, env={
                "PATH": os.defpath, "DEBUGINFOD_URLS": "http://127.0.0.1:8002",
                "DEBUGINFOD_CACHE_PATH": str(temp_dir / "cache")})
            return lookup.name == "hidden_work" and lookup.frames
        wait_until(has_fetched_symbols)
