"""Tests sysannotate on C, C++, JIT-compiled code and managed runtimes."""

import os
import re
import shutil
import time

import pytest

from harness import (BIN, NOBODY, PROGRAMS, SOURCE, Store, assert_ratio, build_cgroup_command,
                     compile_c, run_command)
from listings import (HIGH_FREQUENCY, assert_man_page_matches_help, count_samples_on,
                      parse_listing_rows, parse_sample_total, run_annotate, run_examples)

pytestmark = pytest.mark.usefixtures("shared_symbols")


@pytest.fixture(scope="module")
def spin_store(tmp_path_factory):
    """A recording of spin. Its source file and binary are in the store's parent directory."""
    directory = tmp_path_factory.mktemp("annotate")
    source = shutil.copy(PROGRAMS / "spin.c", directory)
    store = Store(directory / "store")
    store.record_command(compile_c(directory / "spin", source, "-g"), 0.3, flags=HIGH_FREQUENCY)
    return store


def parse_instructions(lines):
    """Map addresses to instructions, omitting objdump's trailing comments."""
    matches = (re.fullmatch(r" *([0-9a-f]+):\t(.*?)( *#.*)?", text) for text in lines)
    return {int(match[1], 16): match[2].strip() for match in matches if match}


def assert_matches_objdump(listing, binary, *flags):
    actual = parse_instructions(row.text for row in parse_listing_rows(listing))
    disassembly = run_command("objdump", "-d", "--no-show-raw-insn", *flags, binary).stdout
    expected = parse_instructions(disassembly.splitlines())
    assert len(actual) > 10 and actual == {address: expected.get(address) for address in actual}


@pytest.mark.sanitized
def test_source_listing_matches_report(spin_store):
    result = run_annotate(spin_store, "-s", "-x")
    report = spin_store.run_report("-n", "--by=line", "-x").stdout
    expected = {int(line): int(count)
                for count, line in re.findall(r"^([1-9]\d*) .*spin\.c:(\d+)", report, re.MULTILINE)}
    listing_rows = parse_listing_rows(result.stdout)
    assert {i + 1: row.samples for i, row in enumerate(listing_rows) if row.samples} == expected
    assert [re.sub(r" /\* (\w+ total|inclusive): .*", "", row.text) for row in listing_rows] == \
        (PROGRAMS / "spin.c").read_text().splitlines()
    hot_count = count_samples_on(result.stdout, "BURN(3 * iterations)")
    assert_ratio(hot_count, parse_sample_total(result.stdout) - hot_count)
    assert re.search(r"/\* hot_a total: +\d+ \d\d\.\d{4} \*/", result.stdout) and not result.stderr


@pytest.mark.sanitized
def test_assembly_listing_matches_objdump_and_report(spin_store):
    binary = spin_store.path.parent / "spin"
    listing = run_annotate(spin_store, "-a", "-x").stdout
    assert_matches_objdump(listing, binary)
    assert listing.index("<hot_a>:") < listing.index("<hot_b>:")
    details = re.findall(r"^  ([0-9a-f]{8}) (\d+)", spin_store.run_report("-d", "-x").stdout,
                         re.MULTILINE)
    actual_by_address = {int(row.text.split(":")[0], 16): row.samples
                         for row in parse_listing_rows(listing) if row.samples}
    assert actual_by_address == {int(address, 16): int(count) for address, count in details}

    intel = run_annotate(spin_store, "-a", "-x", "--objdump-params=-M Intel").stdout
    assert_matches_objdump(intel, binary, "-Mintel")
    assert "\tc3 " in run_annotate(spin_store, "-a", "-x",
                                   "--objdump-params=--show-raw-insn").stdout

    mixed = run_annotate(spin_store, "-a", "-s", "-i", "hot_a").stdout
    assert mixed.index("BURN(3 * iterations)") < mixed.index("imul") and "<hot_b>" not in mixed
    assert re.search(r"hot_a total: +\d+ 100.000", mixed)
    full_listing = run_annotate(spin_store, "-a", "-s").stdout
    assert count_samples_on(full_listing, "") == parse_sample_total(full_listing) > 0


def test_error_distinguishes_missing_lines_from_threshold(spin_store, store, temp_dir):
    store.record_command("sh", "-c", '"$0" 0.02; "$1" 0.4', spin_store.path.parent / "spin",
                         compile_c(temp_dir / "bare", "spin.c", "-g0"), flags=HIGH_FREQUENCY)
    stderr = run_annotate(store, "-s", "-t", "50", status=1).stderr
    assert "too few samples have a source line" in stderr and "/bare" in stderr
    assert "--threshold" in run_annotate(store, "-s", "--include-file=none", status=1).stderr


def test_32_bit_disassembly_matches_objdump(store, temp_dir):
    binary = compile_c(temp_dir / "spin32", "spin.c", "-m32")
    store.record_command(binary, 0.05, flags=HIGH_FREQUENCY)
    assert_matches_objdump(run_annotate(store, "-a", "-i", "hot_a,hot_b").stdout, binary)
    assert "no sample has a source line" in run_annotate(store, "-s", "-x", status=1).stderr


def test_cold_sections_and_inlined_code_are_annotated(store, temp_dir):
    binary = compile_c(temp_dir / "parts", "annotate_parts.c", "-g")
    store.record_command(binary, flags=HIGH_FREQUENCY)
    listing = run_annotate(store, "-a", "-i", "run_hash_loops").stdout
    assert_matches_objdump(listing, binary)
    assert listing.index("<run_hash_loops>:") < listing.index("<run_hash_loops.cold>:")
    inline_listing, caller_listing = (
        run_annotate(store, "-s", "-i", "run_hash_loops", *flags).stdout
        for flags in ([], ["--no-inline"]))
    assert count_samples_on(inline_listing, "/* inside */") > 50
    # The compiler may attribute an instruction of the loop to the line of the call.
    assert (count_samples_on(inline_listing, "/* calls */")
            < count_samples_on(inline_listing, "/* inside */") / 10)
    assert "/* calls */ /* inclusive: " in inline_listing
    assert count_samples_on(caller_listing, "/* calls */") > 50
    assert not count_samples_on(caller_listing, "/* inside */")
    selected = run_annotate(store, "-a", "-x", "symbol:update_hash").stdout
    assert count_samples_on(selected, "") == parse_sample_total(selected) > 50
    assert "<run_hash_loops>:" in selected


def test_output_directory_never_overwrites_other_files(spin_store, temp_dir):
    source = spin_store.path.parent / "spin.c"
    for _ in range(2):
        assert not run_annotate(spin_store, "-s", "-x", "-o", temp_dir / "out").stdout
    output_path = temp_dir / "out" / source.relative_to("/")
    assert "BURN(3 * iterations)" in output_path.read_text().splitlines()[12]
    assert "Total samples for file" in output_path.read_text()
    assert not output_path.stat().st_mode & 0o007

    output_path.write_text("somebody's work\n")
    assert "not a listing" in run_annotate(spin_store, "-s", "-x", "-o", temp_dir / "out",
                                           status=1).stderr
    assert output_path.read_text() == "somebody's work\n"
    shutil.rmtree(output_path.parent)
    (temp_dir / "elsewhere").mkdir()
    output_path.parent.symlink_to(temp_dir / "elsewhere")
    run_annotate(spin_store, "-s", "-x", "-o", temp_dir / "out", status=1)
    assert not list((temp_dir / "elsewhere").iterdir())


def test_moved_newer_and_truncated_source_is_annotated(spin_store, temp_dir):
    lines = (PROGRAMS / "spin.c").read_text().splitlines()[:14]
    (temp_dir / "spin.c").write_bytes("\r\n".join(lines).replace("BURN", "MOVED").encode())
    result = run_annotate(spin_store, "-s", "-x", "-b", f"{spin_store.path.parent}/", "-d",
                          temp_dir)
    assert (count_samples_on(result.stdout, "MOVED(3 * iterations)")
            > count_samples_on(result.stdout, "<line 18>") > 0)
    assert "\\x0d" not in result.stdout
    assert result.stderr.count("spin.c is newer than") == 1


def test_include_file_and_exclude_file_filter_sources(spin_store):
    for pattern in "spin.c", "*.c", spin_store.path.parent.name:
        assert "hot_a total" in run_annotate(spin_store, "-s", "-x", "--include-file",
                                             pattern).stdout
        run_annotate(spin_store, "-s", "-x", "--include-file=spin.c", "--exclude-file", pattern,
                     status=1)


@pytest.mark.sanitized
def test_untrusted_source_paths_are_sanitized(store, temp_dir):
    os.mkfifo(temp_dir / "fifo")
    (temp_dir / "private").mkdir(0o700)
    (temp_dir / "private" / "secret").write_text("the password\n")
    (temp_dir / "codes\033[2J").write_bytes(b"\x1b]0;title\x07\tcaf\xe9\r.\n")
    with open(temp_dir / "huge", "w") as huge_file:
        huge_file.truncate(1 << 36)
    names = ["fifo", "private/secret", "codes\\033[2J", "huge", "../" * 30 + f"{temp_dir}/escaped"]
    paths = [f"{temp_dir}/{name}" for name in names] + ["/dev/zero", "/proc/self/status"]
    loops = (f'#line 1 "{path}"\nfor (volatile int i = 0; i < 30000000; i++);\n' for path in paths)
    (temp_dir / "evil.c").write_text("int main(void) {\n" + "".join(loops) + "}")
    store.record_command(*NOBODY, compile_c(temp_dir / "evil", temp_dir / "evil.c", "-g"),
                         flags=HIGH_FREQUENCY)

    for flags in ["-s"], ["-s", "-a"]:
        result = run_annotate(store, *flags, "-x", "evil", timeout=30)
        assert "\\x1b]0;title\\x07\tcaf\\xe9\\x0d." in result.stdout
        assert not re.search("[^\t\n -~]|password|Name:", result.stdout + result.stderr)
    assert "the password" in run_annotate(store, "-s", "evil", "-d", "/").stdout

    before = set(temp_dir.iterdir())
    run_annotate(store, "-s", "-x", "evil", "-o", temp_dir / "out")
    assert set(temp_dir.iterdir()) - before == {temp_dir / "out"}
    assert {"escaped", "codes\\x1b[2J"} <= {path.name for path in (temp_dir / "out").rglob("*")}


def test_jit_code_is_disassembled(store, temp_dir):
    agents = (BIN / ".." / "agents" / ".libs").resolve()
    toy_jit = compile_c(temp_dir / "toy_jit", "toy_jit.c", f"-I{SOURCE}", f"-L{agents}",
                        "-lopagent", f"-Wl,-rpath,{agents}")
    store.record_command(toy_jit, "opagent", 0.05, flags=HIGH_FREQUENCY, cwd=temp_dir,
                         env={**os.environ, "JITDUMPDIR": str(temp_dir)})
    (temp_dir / "toy.src").write_text("enter\nthe loop\nleave\n")
    listing = run_annotate(store, "-a", "-s", "-i", "A,B", "-d", temp_dir).stdout
    assert listing.index("<A>:") < listing.index("the loop") < listing.index("<B>:")
    assert re.search(r"\tj\w+ +[0-9a-f]+ <A\+0x", listing) and "<no code>" not in listing
    report = store.run_report("-n", "-l", "-i", "A,B").stdout
    assert count_samples_on(listing, "") == sum(int(line.split()[0])
                                                for line in report.splitlines()) > 0


SCRIPTS = {
    "hot.py": ("/usr/bin/python3", "def work():\n    total = 0\n"
               "    for i in range(5000000): total += i * i  # hot\nwork()\n"),
    "hot.rb": ("/usr/bin/ruby", "def work\n  total = i = 0\n"
               "  while i < 15000000 do total += i * i; i += 1 end # hot\nend\nwork\n"),
    "ho t.mjs": ("node", "function work(n) {\n"
                 "  let x = 1; while (n--) x = x * 31 % 65521; return x; // hot\n}\n"
                 "for (let i = 0; i < 600; i++) work(100000);\n"),
    "Hot.java": ("/usr/bin/java", "class Hot {\n  static long work(long x) {\n"
                 "    for (int i = 0; i < 100000; i++) x = x * 31 % 65521; return x; // hot\n  }\n"
                 "  public static void main(String[] a) {\n"
                 "    for (long i = 0, x = 1; i < 1200 && x > 0; i++) x = work(x);\n  }\n}\n"),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_managed_runtime_source_is_annotated(store, temp_dir, name):
    runtime, text = SCRIPTS[name]
    script = temp_dir / name
    script.write_text(text)
    if script.suffix == ".java":
        run_command("/usr/bin/javac", "-J-XX:TieredStopAtLevel=1", script)
        store.record_command(runtime, "-cp", temp_dir, "Hot")
    else:
        store.record_command(runtime, script)
    flags = ["-s", "--include-file", name] + ["-d", temp_dir] * (script.suffix == ".java")
    result = run_annotate(store, *flags)
    assert count_samples_on(result.stdout, " hot") > max(30,
                                                         0.8 * count_samples_on(result.stdout, ""))
    assert "work total:" in result.stdout and not result.stderr
    mixed = run_annotate(store, "-s", "-a", "-d", temp_dir).stdout
    assert " hot\n" in mixed and count_samples_on(mixed, "") == parse_sample_total(mixed)
    os.utime(script, (time.time(), time.time()))
    assert "changed after the recording began" in run_annotate(store, *flags).stderr


def record_with_private_directory(store, temp_dir, *command):
    """Record `command` in a mount namespace where the directory `app` is `root/.../app`."""
    private = temp_dir / "root" / temp_dir.relative_to("/") / "app"
    private.parent.mkdir(parents=True)
    (temp_dir / "app").rename(private)
    (temp_dir / "app").mkdir()
    store.record_command("unshare", "--mount", "sh", "-ec",
                         f'mount --bind {private} {temp_dir}/app; "$@"', "sh", *command,
                         flags=HIGH_FREQUENCY)


def assert_host_source_is_not_shown(store, temp_dir, *flags, expected_line):
    for view in ["-s"], ["-s", "-a"]:
        assert "host text" not in run_annotate(store, *view, *flags).stdout
        assert expected_line in run_annotate(store, *view, *flags, "--root",
                                             temp_dir / "root").stdout
    result = run_annotate(store, "-s", *flags)
    assert count_samples_on(result.stdout, "<line ") > 0 and "with --root" in result.stderr


@pytest.mark.sanitized
def test_native_source_of_container_is_not_read_from_host(store, temp_dir):
    (temp_dir / "app").mkdir()
    source = shutil.copy(PROGRAMS / "spin.c", temp_dir / "app")
    binary = compile_c(temp_dir / "app/spin", source, "-g")
    record_with_private_directory(store, temp_dir, binary, 0.1)
    (temp_dir / "app/spin.c").write_text("host text\n" * 50)
    flags = ["-i", "hot_a", "--image-path", temp_dir / "root"]
    assert_host_source_is_not_shown(store, temp_dir, *flags, expected_line="BURN(3 * iterations)")
    assert "host text" in run_annotate(store, "-s", *flags, "-d", "/").stdout


def test_script_of_container_is_not_read_from_host(store, temp_dir):
    runtime, text = SCRIPTS["hot.py"]
    script = temp_dir / "app/hot.py"
    script.parent.mkdir()
    script.write_text(text)
    record_with_private_directory(store, temp_dir, runtime, script)
    script.write_text("# host text\n" * 5 + text)
    assert_host_source_is_not_shown(store, temp_dir, "-i", "work", expected_line="# hot")

    # With equal definitions, only the task's attributes show that the file may be another one.
    script.write_text(text.replace("# hot", "# host text"))
    for edit in ["host", "other-host"], ["path", "*/python3*", "/container/python3"]:
        edited = Store(shutil.copytree(store.path, temp_dir / edit[0]))
        edited.edit_metadata(*edit)
        assert_host_source_is_not_shown(edited, temp_dir, "-i", "work", expected_line="# hot")


def test_script_in_container_cgroup_needs_explicit_directory(store, temp_dir, cgroup):
    runtime, text = SCRIPTS["hot.py"]
    (temp_dir / "hot.py").write_text(text)
    with store.record_in_background("--cgroup", cgroup, *HIGH_FREQUENCY):
        run_command(*build_cgroup_command(cgroup / f"docker-{'5a' * 32}.scope", runtime,
                                          temp_dir / "hot.py"))
    result = run_annotate(store, "-s", "-i", "work")
    assert "# hot" not in result.stdout and "ran in a container" in result.stderr
    assert "# hot" in run_annotate(store, "-s", "-i", "work", "-d", "/").stdout


@pytest.mark.parametrize("arguments, expected_message", [
    ("", "--source, --assembly or both"), ("-a -o x", "redirect stdout"),
    ("-s -o /", "cannot be /"),
    ("-a --include-file x", "use -i and -e"), ("-s --objdump-params=-Mintel", "add -a"),
    ("-a --objdump-params=--wide", "intel"), ("-s -b /x", "needs --search-dirs"),
    ("-s -d /no/such", "/no/such: No such"), ("-a { spin } { }", "one profile"),
    ("-a --inclusive", "omit -a"),
    ("-s -i hot_c", "exclude every function"), ("-a -t 99", "threshold"), ("-s spn", "closest"),
])
def test_invalid_arguments_are_rejected(spin_store, temp_dir, arguments, expected_message):
    result = run_annotate(spin_store, *arguments.split(), status=1, cwd=temp_dir)
    assert expected_message in result.stderr.splitlines()[-1] and not result.stdout


def test_man_page_matches_help_and_examples_run(spin_store, temp_dir):
    assert_man_page_matches_help("sysannotate")
    *listings, _ = run_examples("sysannotate", spin_store, temp_dir)
    assert listings and all("hot_a total" in listing for listing in listings)
    assert list((temp_dir / "annotated").rglob("spin.c"))
