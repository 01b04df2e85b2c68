"""Tests libsysreport, the Python package and the examples."""

import concurrent.futures
import errno
import os
import pathlib
import random
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest

import overlay
from harness import BIN, NOBODY, SOURCE, compile_c, run_command, run_in_background, wait_until

sys.path += [str(SOURCE / "python"), str(SOURCE / "tests" / "bench")]
import resolve as bench  # noqa: E402
import sysprofd  # noqa: E402

LIBC = "/usr/lib/x86_64-linux-gnu/libc.so.6"
LIBRARY = BIN / ".libs" / "libsysreport.so"
EXAMPLES = SOURCE / "examples"


@pytest.fixture(autouse=True)
def environment(temp_dir, monkeypatch):
    (temp_dir / "tmp").mkdir()
    for name, value in dict(XDG_CACHE_HOME=temp_dir / "cache", TMPDIR=temp_dir / "tmp",
                            SYSPROFD_LIBRARY=LIBRARY, PYTHONPATH=SOURCE / "python").items():
        monkeypatch.setenv(name, str(value))


def link_client(output, source):
    sanitize = ["-fsanitize=address,undefined"] * ("libasan" in run_command("ldd", LIBRARY).stdout)
    return compile_c(output, source, *sanitize, f"-I{SOURCE}/libpp/api", f"-L{LIBRARY.parent}",
                     f"-Wl,-rpath,{LIBRARY.parent}", "-lsysreport")


def read_symbol_addresses(path):
    rows = (line.split() for line in run_command("nm", "--defined-only", path).stdout.splitlines())
    return {name: int(address, 16) for address, _, name in rows}


def get_load_address(pid, path):
    maps = pathlib.Path(f"/proc/{pid}/maps")
    wait_until(lambda: "libc.so" in maps.read_text() and str(path) in maps.read_text())
    return int(re.search(rf"(?m)^(\w+)-.* {re.escape(str(path))}", maps.read_text())[1], 16)


def read_doc_example(start):
    """Return the Python example in doc/library.md whose code begins with `start`."""
    text = (SOURCE / "doc" / "library.md").read_text()
    return re.search(rf"(?s)```python\n(import sysprofd\n\n{re.escape(start)}.*?)```", text)[1]


def test_exported_symbols_match_header():
    exported = re.findall(r" [A-Z] (\w+)@",
                          run_command("nm", "-D", "--defined-only", LIBRARY).stdout)
    header = (SOURCE / "libpp/api/sysreport.h").read_text()
    assert exported and set(exported) == set(re.findall(r"\b(sysreport_\w+)\(", header))
    for language in ["c", "-std=c99"], ["c++"]:
        run_command("gcc", "-x", *language, "-pedantic", "-Werror", "-fsyntax-only", "-",
                    input=header)


@pytest.mark.sanitized
def test_resolve_example_maps_names_and_addresses_in_live_process(temp_dir):
    example = link_client(temp_dir / "resolve", EXAMPLES / "resolve.c")
    program = compile_c(temp_dir / "spin", "spin.c", "-g")
    symbols = read_symbol_addresses(program)
    with run_in_background(program, 60) as process:
        base = get_load_address(process.pid, program)
        process.send_signal(signal.SIGSTOP)
        program.unlink()
        a, b = (base + symbols[name] for name in ("hot_a", "hot_b"))
        lines = run_command(example, process.pid, "hot_?", hex(b + 2), "0x10").stdout.splitlines()
    assert lines[::2] == [f"{a:#x} hot_a+0 in {program}", f"{b:#x} hot_b+0 in {program}",
                          f"{b + 2:#x} hot_b+2 in {program}", "0x10 ??+0 in ??"]
    assert re.fullmatch(r"\thot_a at /.*/spin.c:1[23]", lines[1])
    assert "there is no process" in run_command(example, process.pid, "main", status=1).stderr


@pytest.mark.sanitized
def test_libc_lookups_match_llvm_symbolizer(temp_dir):
    """A small batch is looked up directly, and a large batch builds the full line table."""
    client = link_client(temp_dir / "client", "library_lookup.c")
    addresses = bench.generate_addresses(LIBC, 6000, 3)
    small_output, large_output, cached_output = (
        bench.run_timed([client, LIBC], batch)[1].stdout
        for batch in (addresses[:2000], addresses, addresses[:2000]))
    assert list((temp_dir / "cache/sysprofd").glob("*.linetable"))
    assert small_output == cached_output and large_output.startswith(small_output)
    llvm_output = bench.run_timed(bench.build_llvm_command(LIBC), addresses)[1].stdout
    kinds = bench.compare_results(LIBC, addresses, large_output, llvm_output)
    assert not {kind: cases[:3] for kind, cases in kinds.items() if kind.isupper()}
    assert sum(len(frames) > 1 for _, frames, _ in kinds["the same"]) > 300


def test_find_accepts_demangled_mangled_and_glob_names(temp_dir):
    program = compile_c(temp_dir / "inlines", "symbols_inlines.cpp", "-g", "-no-pie",
                        compiler="g++")
    mangled, start = next(item for item in read_symbol_addresses(program).items() if re.fullmatch(
        r"_ZN6ledger9reconcile\w+", item[0]))
    with sysprofd.Resolver(program) as resolver:
        for pattern in "ledger::reconcile", "ledger::rec*", mangled:
            assert [symbol.address for symbol in resolver.find(pattern)] == [start]
        assert not resolver.find("ledger::rec") and not resolver.find("")
        cold = resolver.resolve(read_symbol_addresses(program)[mangled + ".cold"])
        assert (cold.raw_function, cold.address - cold.offset) == (mangled, start)
        deepest = max(resolver.resolve_all(range(start, start + 400)), key=lambda p: len(p.frames))
        assert [frame.inlined for frame in deepest.frames[-3:]] == [True, True, False]
        # A template instantiated for a lambda has no linkage name, so its name lacks the namespace.
        assert deepest.frames[-2].function.startswith(("std::", "void std::", "sort<"))
        assert resolver.resolve(deepest.address, inlines=False).frames == deepest.frames[-1:]
        assert resolver.resolve(deepest.address, lines=False).file is None

    with sysprofd.Resolver(pid=os.getpid()) as resolver:
        [alias] = resolver.find("__libc_malloc")
        assert (alias.function, alias.image) == ("malloc", LIBC)
        assert [symbol.image for symbol in resolver.find("__vdso_time")] == ["[vdso]"]
    scope = {}
    exec(read_doc_example("with sysprofd.Resolver"), scope)
    assert [(value.function, value.offset) for value in scope.values()
            if hasattr(value, "offset")] == [("malloc", 0), ("malloc", 40)]


def test_find_omits_indirect_functions(temp_dir):
    (temp_dir / "indirect.c").write_text("""
        static int scale_generic(int value) { return 3 * value; }
        static void *select_scale(void) { return scale_generic; }
        int scale(int value) __attribute__((ifunc("select_scale")));
        int scale_twice(int value) { return scale(scale(value)); }""")
    library = compile_c(temp_dir / "indirect.so", temp_dir / "indirect.c", "-shared", "-fPIC")
    with sysprofd.Resolver(library) as resolver:
        [selector] = resolver.find("select_scale")
        assert selector.address == read_symbol_addresses(library)["scale"]
        assert [symbol.function for symbol in resolver.find("scale_g*")] == ["scale_generic"]
        assert not resolver.warnings and not resolver.find("scale")
    run_command("strip", library)
    with sysprofd.Resolver(library) as resolver:
        assert {symbol.function for symbol in resolver.find("scale*")} == {
            "scale@plt", "scale_twice"}
        assert not resolver.find("scale") and not resolver.find("scale")
        [warning] = resolver.warnings
        assert "scale matches an indirect function" in warning
    # libc also has an old version of memcpy, which is not indirect and which no new program calls.
    with sysprofd.Resolver(LIBC) as resolver:
        assert not resolver.find("memcpy") and not resolver.find("strlen")


@pytest.mark.parametrize("change, expected", [
    ("chmod u+x root/old.so", "burn_cpu"), ("cat files/new.so >root/old.so", None)])
def test_process_on_overlayfs_is_symbolized_only_from_mapped_contents(temp_dir, change, expected):
    overlay.build_files(temp_dir / "files")
    script = f"{overlay.MOUNT_SCRIPT}; exec root/library_user root/old.so"
    with run_in_background("unshare", "--mount", "sh", "-ec", script, cwd=temp_dir,
                           stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        address = int(process.stdout.readline(), 16)
        run_command("nsenter", "--mount", "--wd", "--target", process.pid, "sh", "-ec", change)
        with sysprofd.Resolver(pid=process.pid) as resolver:
            assert resolver.resolve(address).function == expected


def test_kernel_lookups_match_kallsyms():
    rows = [line.split() for line in open("/proc/kallsyms")]
    calls = {name: int(address, 16) for address, kind, name, *_ in rows
             if kind in "TW" and re.fullmatch(r"__x64_sys_get\w+", name)}
    with sysprofd.Resolver(kernel=True) as resolver:
        assert {symbol.address for symbol in resolver.find("__x64_sys_get*")} >= set(calls.values())
        symbol = resolver.resolve(calls["__x64_sys_getcwd"] + 5)
        assert (symbol.function, symbol.offset, symbol.image) == ("__x64_sys_getcwd", 5, "[kernel]")
        assert [symbol.image for symbol in resolver.resolve_all([0, 2**64 - 1])] == [None, None]


def test_kernel_resolver_finds_bpf_programs_loaded_later(store, spin_process):
    def list_bpf_programs():
        return {(int(line[:16], 16), line.split()[2]) for line in open("/proc/kallsyms")
                if line.endswith("[bpf]\n") and " bpf_prog_" in line}

    def resolve_programs():
        programs = list_bpf_programs()
        results = (resolver.resolve_all(address + 4 for address, _ in programs),
                   resolver.find("bpf_prog_*_*"))
        # kallsyms can omit any program while another process loads or unloads one.
        return programs == list_bpf_programs() and (programs, results)

    with sysprofd.Resolver(kernel=True) as resolver, \
            store.record_in_background("--pid", spin_process.pid):
        programs, results = wait_until(resolve_programs)
    assert programs
    for symbols in results:
        assert {(symbol.address - symbol.offset, symbol.function) for symbol in symbols} >= programs


def test_rebuilt_file_does_not_supply_lines_for_old_build(temp_dir):
    program = compile_c(temp_dir / "program", "spin.c", "-g")
    address = read_symbol_addresses(program)["hot_a"]
    with sysprofd.Resolver(program) as replaced:
        shutil.copy(program, temp_dir / "copy")
        with sysprofd.Resolver(temp_dir / "copy") as overwritten:
            compile_c(program, "chains.c", "-g")
            (temp_dir / "copy").write_bytes(program.read_bytes())
            assert overwritten.resolve(address)[1:4] == ("hot_a", 0, None)
            assert "overwritten" in overwritten.warnings[0]
        assert replaced.resolve(address).file.endswith("/spin.c")


def test_corrupt_files_and_caches_give_errors_or_partial_results(temp_dir):
    program = compile_c(temp_dir / "spin", "spin.c", "-g")
    contents, addresses = program.read_bytes(), range(0x1000, 0x2400)
    os.mkfifo(temp_dir / "fifo")
    run_command("gcc", "-c", "-o", temp_dir / "spin.o", SOURCE / "tests/programs/spin.c")
    for path, reason in [("fifo", "not a regular file"), ("cache/..", "cannot open"),
                         ("/etc/passwd", "not a readable ELF file"),
                         ("spin.o", "no loadable code")]:
        with pytest.raises(sysprofd.Error, match=reason):
            sysprofd.Resolver(temp_dir / path)

    expected = list(sysprofd.Resolver(program).resolve_all(addresses))
    assert any(symbol.line for symbol in expected)
    cache_files = list((temp_dir / "cache/sysprofd").glob("*.lines"))
    assert cache_files
    for cache_file in cache_files:
        data = cache_file.read_bytes()
        cache_file.write_bytes(data[:-40] + b"\1" * 40)
    assert list(sysprofd.Resolver(program).resolve_all(addresses)) == expected

    rng, opened_count = random.Random(1), 0
    for iteration in range(24):
        damaged = bytearray(contents if iteration % 4 else contents[:rng.randrange(len(contents))])
        for _ in range(100):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        program.write_bytes(damaged)
        shutil.rmtree(temp_dir / "cache", ignore_errors=True)
        try:
            with sysprofd.Resolver(program) as resolver:
                assert len(resolver.resolve_all(addresses)[::9]) == 569
                assert all(symbol.offset == 0 for symbol in resolver.find("*"))
                opened_count += 1
        except sysprofd.Error as error:
            assert str(program) in str(error)
    assert opened_count


def test_close_is_safe_during_concurrent_lookups():
    resolver = sysprofd.Resolver(pid=os.getpid())
    matches = resolver.find("PyList_New")

    def resolve_until_closed(_):
        with pytest.raises(sysprofd.ClosedError):
            while resolver.resolve(matches[0].address).function == "PyList_New":
                pass

    with concurrent.futures.ThreadPoolExecutor() as pool:
        outcomes = pool.map(resolve_until_closed, range(3))
        time.sleep(0.05)
        resolver.close()
        list(outcomes)
    resolver.close()
    assert matches[0].function == "PyList_New"
    for invalid_arguments in dict(pid=2**32 + os.getpid()), dict(file="/bin/sh\0x"):
        with pytest.raises(ValueError):
            sysprofd.Resolver(**invalid_arguments)


def test_rows_and_stacks_match_sysreport(temp_dir, store, capfd):
    import pandas
    program = compile_c(temp_dir / "spin", "spin.c", "-g")
    command = ["sh", "-c", f"{program} 0.3; echo done >&2; exit 3"]
    with sysprofd.record(command, frequency=4000, keep=store.path, inlines=True) as profile:
        assert (profile.status, capfd.readouterr()) == (3, ("", "done\n"))
        folded, stacks = store.read_stacks(), profile.stacks()
        assert sum(stack.samples for stack in stacks) == folded.total()
        path = (stacks[0].comm, *(frame.function for frame in reversed(stacks[0].frames)))
        assert folded.most_common(1) == [(path, stacks[0].samples)]
        table = pandas.DataFrame(profile.rows()).set_index("symbol")
        assert table.samples["hot_b"] == folded.count_leaves()["hot_b"]
        assert table.percent.sum() == pytest.approx(100)
        inclusive = {row.symbol: row.total for row in profile.rows("symbol", inclusive=True)}
        assert inclusive["main"] == folded.filter_by_frame("main").total()
        for by, reason in ("symbl", "symbol"), ("line", "with source lines"):
            with pytest.raises(sysprofd.Error, match=reason):
                profile.rows(by)

    run_command(BIN / "sysarchive", "--session-dir", store.path, "-o", temp_dir / "archive")
    shutil.rmtree(store.path)
    archive = f"archive:{temp_dir}/archive"
    [row] = sysprofd.query(archive, "symbol:hot_b", lines=True).top(1, ["line", "comm", "user"])
    assert (row.line, row.comm, row.user, row.symbol) == (18, "spin", 0, None)
    with pytest.raises(sysprofd.NoSamplesError):
        sysprofd.query(archive, "image:spun")


def test_pid_example_and_system_wide_recording(temp_dir, spin_process, monkeypatch):
    monkeypatch.setattr(sysprofd._profile, "DEFAULT_SECONDS", 0.7)
    get_load_address(spin_process.pid, temp_dir / "spin")
    printed = []
    exec(read_doc_example("with sysprofd.record(pid").replace("1234", str(spin_process.pid)),
         {"print": lambda *arguments: printed.append(arguments)})
    assert any("hot_a" in arguments or "hot_b" in arguments for arguments in printed)
    with sysprofd.record(seconds=0.5, frequency=499) as profile:
        assert spin_process.pid in [row.tgid for row in profile.rows("tgid")]
    assert not list((temp_dir / "tmp").iterdir())


def test_failed_recordings_raise_and_clean_up(temp_dir, capfd):
    with run_in_background("sleep", 60) as idle_process:
        wait_until(lambda: " S " in pathlib.Path(f"/proc/{idle_process.pid}/stat").read_text())
        with pytest.raises(sysprofd.NoSamplesError, match="used no CPU"):
            sysprofd.record(pid=idle_process.pid, seconds=0.05)
    with pytest.raises(ProcessLookupError):
        sysprofd.record(pid=idle_process.pid)
    with pytest.raises(sysprofd.Error, match="cannot run /nonexistent"):
        sysprofd.record(["/nonexistent"])
    with pytest.raises(sysprofd.Error, match="there is no event 'none'"):
        sysprofd.record(["true"], event="none")
    with pytest.raises(sysprofd.Error) as exception_info:
        sysprofd.record(["true"], keep=temp_dir)
    assert exception_info.value.errno == errno.EEXIST
    assert not list((temp_dir / "tmp").iterdir()) and capfd.readouterr() == ("", "")


def test_lost_exit_status_is_none(spin_path):
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        profile = sysprofd.record(["sh", "-c", f"{spin_path} 0.05; exit 3"])
    finally:
        signal.signal(signal.SIGCHLD, before)
    assert profile.status is None and profile.rows()


def test_share_check_example_detects_growth(store, spin_path):
    store.record_command("sh", "-c", f"{spin_path} 0.2; head -c 300M /dev/zero | cksum -a md5",
                         flags=["--frequency=4000"])
    midnight = int(time.time()) + 1
    wait_until(lambda: time.time() > midnight)
    store.record_command(spin_path, 0.2, flags=["--append", "--frequency=4000"])
    zone = "LOCAL" + time.strftime("%H:%M:%S", time.gmtime(midnight))

    def run_share_check(*arguments, status):
        return run_command(sys.executable, EXAMPLES / "share-check", "--store",
                           store.path, "--points=15", *arguments, env={**os.environ, "TZ": zone},
                           status=status).stderr

    assert "share of hot_a rose from" in run_share_check("hot_a", status=1)
    assert run_share_check("hot_a", "image:spin", status=0) == ""
    assert "no samples in function hot_c" in run_share_check("hot_c", status=2)


def test_package_installs_from_wheel_and_git(temp_dir, spin_path, monkeypatch):
    """Install the tools in a private mount namespace, and run them as an unprivileged user."""
    monkeypatch.chdir(temp_dir)
    for name in "SYSPROFD_LIBRARY", "PYTHONPATH", "XDG_CACHE_HOME", "TMPDIR", "MAKEFLAGS":
        monkeypatch.delenv(name, raising=False)
    shutil.copytree(SOURCE / "python", "repository/python")
    shutil.copytree(EXAMPLES, "examples")
    run_command("sh",
                "-ec", "git init -q; git add .; git -c user.name=t -c user.email=t commit -qm t",
                cwd="repository")
    run_command(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", ".",
                "repository/python")
    for target, source in [("from-wheel", *temp_dir.glob("sysprofd-*.whl")),
                           ("from-git", f"git+file://{temp_dir}/repository#subdirectory=python")]:
        run_command(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", target)
        run_command(f"{target}/bin/python", "-m", "pip", "--isolated", "install", "--no-index",
                    "--no-build-isolation", "--no-cache-dir", source)
        assert list(temp_dir.glob(f"{target}/lib/*/site-packages/sysprofd/py.typed"))
    missing_library = run_command("from-git/bin/python",
                                  "examples/hottest-stacks", "true", status=1,
                                  env={"SYSPROFD_LIBRARY": "/nonexistent/libsysreport.so.0"})
    assert "the sysprofd tools are not installed" in missing_library.stderr

    run_command("make", "-s", "-C", BIN.parent, "-o", "Makefile", "install-exec-am",
                "install-includeHEADERS", "install-pkgconfigDATA", f"DESTDIR={temp_dir}/root")
    prefix = re.search(r"(?m)^prefix = (.*)", (BIN.parent / "Makefile").read_text())[1]
    result = run_command("unshare", "--mount", "sh", "-ec", f"""
        mount -t overlay -o lowerdir={temp_dir}/root{prefix}:{prefix} overlay {prefix} ||
            mount --bind root{prefix} {prefix}
        cc -o resolve examples/resolve.c $(pkg-config --cflags --libs libsysreport)
        LD_LIBRARY_PATH={prefix}/lib ./resolve $$ getppid
        {" ".join(NOBODY)} from-wheel/bin/python examples/hottest-stacks {spin_path} 0.3
        """, env={"PATH": f"{prefix}/bin:/usr/bin", "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"})
    assert f" getppid+0 in {LIBC}\n" in result.stdout
    assert re.search(r"%  _start > .* > main > hot_a\n", result.stdout)
