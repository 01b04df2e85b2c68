"""Validates the CSV, JSON, XML, pprof, gmon.out and folded formats with third-party parsers."""

import collections
import csv
import gzip
import io
import json
import os
import pty
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from harness import BIN, PROGRAMS, SOURCE, Stacks, Store, compile_c, run_command

FLAMEGRAPH = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"
DIFFERENCE = ["{", "session:previous", "}", "{", "}"]
NAMES = ["=cmd|' /C calc'!A0", "+1", "-1", "@SUM(A1)", " =2", "'quoted", 'say "a", \\b', "a;=1",
         "</symbol>&amp;]]><script>", "two\r\nlines\x1b[2J\x07\x7f\x85", "größe_日本\u202e\ufffe"]
ESCAPED_NAMES = NAMES[:-2] + [r"two\x0d\x0alines\x1b[2J\x07\x7f\xc2\x85",
                              r"größe_日本\xe2\x80\xae\xef\xbf\xbe"]
COMM = r'=1+1;"<\x0a\x1b[2J\xe2\x82'
VIEWS = ["", "-l", "-l -g -w --inline", "-d -g", "--inclusive", "-c", "--tree", "--tree -r",
         "--by=comm,tgid,tid,user,cgroup,host,app,symbol,line", "--timeline --by=image",
         "--sessions", "-l --separate=cpu,tgid,tid", "--by=tgid --separate=tgid",
         "--by=service,container,script", "--tree --by=service,pid"]


@pytest.fixture(scope="module")
def recorded_store(tmp_path_factory):
    """Two sessions with stripped and unstripped native code, inlining, Python and kernel code."""
    directory = tmp_path_factory.mktemp("formats")
    store = Store(directory / "store")
    store.spin = compile_c(directory / "spin", "spin.c", "-g")
    special_program = shutil.copy(store.spin, directory / "-a\"&<\udcff,\tb")
    store.record_command(store.spin, 0.1)
    script = '"$0" 0.2; "$1" 0.02; shift; head -c 100k "$1" | xz | wc; "$@"'
    store.record_command("sh", "-ec", script, store.spin, special_program, "/usr/bin/python3",
                         "-BS", PROGRAMS / "python" / "special_names.py", json.dumps(NAMES),
                         *store.build_command("sysprofd", "--dump"), flags=["--frequency", 4999])
    store.folded = store.read_stacks()
    return store


def read_report_text(store, *arguments):
    """Return the report, after asserting that it is UTF-8 without control characters."""
    text = store.run_report(*arguments).stdout
    assert not re.search("[\0-\t\v-\x1f\x7f-\x9f\u202e\ud800-\udfff]", text)
    return text


def read_json_rows(store, *arguments):
    return json.loads(read_report_text(store, "--format=json", *arguments))["rows"]


def sum_by(rows, *fields, count_field="samples"):
    counts = collections.Counter()
    for row in rows:
        counts[tuple(row[field]
                     for field in fields) if fields[1:] else row[fields[0]]] += row[count_field]
    return +counts


def strip_suffixes(stacks):
    """Return `stacks` without the _[k], _[j] and _[i] frame suffixes."""
    counts = Stacks()
    for stack, count in stacks.items():
        counts[tuple(re.sub(r"_\[[kji]\]$", "", frame) for frame in stack)] += count
    return counts


def escape_folded_names(names):
    return tuple(name.replace(";", ":") for name in names)


def count_arcs(stacks):
    arcs = collections.Counter()
    for stack, count in stacks.items():
        frames = [frame for frame in stack[1:] if frame != "[truncated]"]
        arcs.update(dict.fromkeys(zip(frames, frames[1:]), count))
    return arcs


def is_cell_equal(cell, value):
    if isinstance(value, str):
        return cell.removeprefix("'") == re.sub(r';(?=[ "]*[-=+@])', r"\\x3b", value)
    return (json.loads(cell) if cell else None) == value


@pytest.mark.sanitized
def test_csv_and_json_have_same_documented_fields(recorded_store):
    manual = (SOURCE / "doc" / "formats.md").read_text()
    differences = [view.split() + DIFFERENCE for view in ("", "-c", "--tree", "--by=comm")]
    for view in [view.split() for view in VIEWS] + differences:
        document = json.loads(read_report_text(recorded_store, "--format=json", *view))
        column_names, *lines = csv.reader(
            io.StringIO(read_report_text(recorded_store, "--format=csv", *view)), strict=True)
        assert len(lines) == len(document["rows"]) > 0
        for line, row in zip(lines, document["rows"]):
            assert list(row) == column_names and len(line) == len(column_names), view
            assert all(map(is_cell_equal, line, row.values())), (view, line, row)
        for field in *column_names, *document, *document.get("profile", ()):
            assert f"`{re.sub('^(inclusive|self)_(before$)?', '', field) or 'samples'}`" in manual


def test_json_rows_match_text_report(recorded_store):
    total = recorded_store.folded.total()
    for view in "", "-l", "-d", "--by=comm,line", "--timeline", "-l --separate=cpu,tid":
        document = json.loads(read_report_text(recorded_store, "--format=json", *view.split()))
        assert sum(row["samples"] for row in document["rows"]) == total, view
        assert document["profile"]["samples"] == total
    lines = recorded_store.run_report("-l", "-n").stdout.splitlines()
    for line, row in zip(lines, read_json_rows(recorded_store, "-l"), strict=True):
        assert int(line.split()[0]) == row["samples"] and line.endswith(row["symbol"])
        assert float(line.split()[1]) == pytest.approx(row["percent"], abs=1e-4)
    programs = [line.split(maxsplit=2) for line in recorded_store.run_report("-n", "-f")
                .stdout.splitlines() if line[0] != "\t"]
    assert sum_by(read_json_rows(recorded_store), "app") == {
        app: int(count) for count, _, app in programs}
    assert sum_by(read_json_rows(recorded_store, "--sessions"), "session")["current"] == total


def test_separate_tgid_partitions_call_graph(recorded_store):
    fields = "app", "image", "symbol", "inlined", "callee_image", "callee", "callee_inlined"
    separate = read_json_rows(recorded_store, "-c", "--separate=tgid")
    assert len(sum_by(separate, "tgid")) > 1
    for tgid in sum_by(separate, "tgid"):
        column = [row for row in separate if row["tgid"] == tgid]
        filtered_rows = read_json_rows(recorded_store, "-c", f"tgid:{tgid}")
        for count in "samples", "inclusive":
            actual, expected = ([row for row in rows if row[count]]
                                for rows in (column, filtered_rows))
            assert sum_by(actual, *fields, count_field=count) == sum_by(
                expected, *fields, count_field=count)


def test_tree_and_arcs_match_folded(recorded_store):
    paths, stacks = {None: ()}, Stacks()
    for row in read_json_rows(recorded_store, "--tree", "-t", 0):
        paths[row["id"]] = paths[row["parent"]] + escape_folded_names(
            [row["comm"] or row["symbol"]])
        assert len(paths[row["id"]]) == row["depth"]
        stacks[paths[row["id"]]] += row["self"]
    assert +stacks == strip_suffixes(recorded_store.folded)

    rows = read_json_rows(recorded_store, "-c", "image:spin")
    spin_stacks = strip_suffixes(recorded_store.read_stacks("image:spin"))
    assert (sum_by([row for row in rows if not row["callee"]], "symbol")
            == spin_stacks.count_leaves())
    arcs = sum_by([row for row in rows if row["callee"]], "symbol", "callee")
    assert arcs.keys() == count_arcs(spin_stacks).keys()
    # A truncated stack can contain hot_a without main.
    hot_stacks = spin_stacks.filter_by_frame("hot_a")
    assert arcs["main", "hot_a"] == hot_stacks.filter_by_frame("main").total()
    filtered_rows = read_json_rows(recorded_store, "-c", "-i", "hot_a", "image:spin")
    assert sum_by(filtered_rows, "symbol", "callee")["main", "hot_a"] == arcs["main", "hot_a"]
    assert filtered_rows[0]["inclusive"] == hot_stacks.total()


@pytest.mark.rootless
def test_fixture_store_has_same_samples_in_every_format(fixture_store, tmp_path):
    stacks = fixture_store.read_stacks()
    assert stacks.total() == 2000
    for view in "", "-l", "--by=comm", "--timeline":
        for rows in (read_json_rows(fixture_store, *view.split()), csv.DictReader(
                io.StringIO(read_report_text(fixture_store, "--format=csv", *view.split())))):
            assert sum(int(row["samples"]) for row in rows) == stacks.total()
    binaries = read_xml_report(fixture_store, "-l")[0].iterfind("binary")
    assert sum(map(sum_counts, binaries)) == stacks.total()
    fixture_store.run_report("--format=pprof", "-o", tmp_path / "cpu.pb.gz")
    assert read_pprof_stacks(tmp_path / "cpu.pb.gz") == strip_suffixes(stacks)


@pytest.mark.rootless
def test_fixture_store_has_expected_values(fixture_store):
    rows = {row["symbol"]: row for row in read_json_rows(fixture_store, "--shares", *DIFFERENCE)}
    fields = "samples", "percent", "samples_before", "percent_before", "change", "noise"
    assert [rows["blend"][field] for field in fields] == [1220, 61, 310, 44.2857, 37.7419, False]
    assert [rows["save"][field] for field in fields] == [120, 6, 60, 8.5714, -30, True]

    environment = dict(os.environ, TZ="NST3:30")
    document = json.loads(fixture_store.run_report("--format=json", "--timeline", "--step=1s",
                                                   env=environment).stdout)
    assert [document["profile"][field] for field in ("lost", "truncated")] == [10, 20]
    fields = "time", "epoch", "samples", "cpu_seconds", "comm"
    first, idle = ([document["rows"][i][field] for field in fields] for i in (0, 6))
    assert first == ["2026-10-24T21:20:00-03:30", 1792889400, 600, 6, "mixer"]
    assert idle == ["2026-10-24T21:20:06-03:30", 1792889406, 0, 0, None]

    column_names = "samples,percent,event,unit_mask,app,image,symbol,inlined,cpu_seconds,cpus\n"
    assert read_report_text(fixture_store, "--format=csv", "-l", "-t", 99) == column_names
    assert read_report_text(fixture_store, "--format=csv", "-l", "-n").startswith("1220,61.0000,")
    assert read_json_rows(fixture_store, "-l", "-t", 99) == []


def test_special_characters_in_names_are_escaped(recorded_store):
    rows = read_json_rows(recorded_store, "-c", "-g")
    files = {row["symbol"]: row["file"] for row in rows}
    for name in ESCAPED_NAMES:
        # A file name with a semicolon or a newline is redacted as source code.
        expected = "[redacted-" if re.search(";|lines", name) else name + ".py"
        assert files[name].startswith(expected)
    assert str(recorded_store.spin.parent / r'-a"&<\xff,\x09b') in sum_by(rows, "app")
    assert COMM in sum_by(read_json_rows(recorded_store, "--by=comm"), "comm")
    for view in ["-c", "-g"], ["--by=comm"]:
        for delimiter in ",;":
            lines = io.StringIO(read_report_text(recorded_store, "--format=csv", *view))
            cells = [cell for line in csv.reader(lines, delimiter=delimiter) for cell in line]
            assert cells and not [cell for cell in cells if re.match('[ "]*[-=+@]', cell)]


def read_xml_report(store, *arguments):
    text = read_report_text(store, "-X", *arguments)
    assert not run_command("xmllint", "--noout", "--nonet", "-", input=text).stderr
    root = ElementTree.fromstring(text)
    return root, {data.get("id"): data for data in root.iterfind("symboltable/symboldata")}


def sum_counts(element):
    return sum(int(count.text) for count in element.iterfind("count"))


def iterate_symbols(element):
    """Yield (image name, symbol element) for each symbol under `element`, checking subtotals."""
    children = [part for part in element if part.tag != "count"]
    assert sum_counts(element) == sum(map(sum_counts, children))
    for part in children:
        yield from [(element.get("name"), part)] if part.tag == "symbol" else iterate_symbols(part)


@pytest.mark.sanitized
def test_xml_symbols_and_calls_match_json(recorded_store):
    root, table = read_xml_report(recorded_store, "-c")
    assert [part.tag for part in root][:3] == ["options", "setup", "binary"]
    assert set(ESCAPED_NAMES) <= {data.get("name") for data in table.values()}
    self_counts, callers, callees = (collections.Counter() for _ in range(3))
    for binary in root.iterfind("binary"):
        for image, symbol in iterate_symbols(binary):
            name = table[symbol.get("idref")].get("name")
            self_counts[binary.get("name"), image, name] += sum_counts(symbol)
            assert sum_counts(symbol.find("callees//symbol[@self='true']")) == sum_counts(symbol)
            for other in symbol.iterfind("callers//symbol"):
                callers[table[other.get("idref")].get("name"), name] += sum_counts(other)
            for other in symbol.iterfind("callees//symbol"):
                if not other.get("self"):
                    callees[name, table[other.get("idref")].get("name")] += sum_counts(other)
    rows = read_json_rows(recorded_store, "-c")
    assert +self_counts == sum_by([row for row in rows if not row["callee"]], "app", "image",
                                  "symbol")
    assert callers == callees == sum_by([row for row in rows if row["callee"]], "symbol", "callee")
    assert (sum(map(sum_counts, read_xml_report(recorded_store)[0].iterfind("binary")))
            == recorded_store.folded.total())


@pytest.mark.sanitized
def test_xml_threads_and_details_match_json(recorded_store):
    view = ["-d", "-g", "--separate=cpu,tgid,tid"]
    root, table = read_xml_report(recorded_store, *view)
    cpus = {item.get("name"): int(item.get("cpu")) for item in root.iterfind("classes/class")}
    details = {item.get("id"): list(item) for item in root.iterfind("detailtable/symboldetails")}
    actual = collections.Counter()
    for process in root.iterfind("process"):
        for _, symbol in iterate_symbols(process):
            symbol_details = details[symbol.get("idref")][
                int(symbol.get("detaillo")):int(symbol.get("detailhi")) + 1]
            assert sum(map(sum_counts, symbol_details)) == sum_counts(symbol)
            for detail in symbol_details:
                for count in detail:
                    actual[int(process.get("pid")), cpus[count.get("class")],
                           hex(int(detail.get("vmaoffset"), 16)),
                           int(detail.get("line", 0)) or None] += int(count.text)
    # The XML format requires an offset even for samples that have no address.
    rows = read_json_rows(recorded_store, *view)
    assert sum_by([row for row in rows if row["address"]], "tgid", "cpu", "address",
                  "line") <= actual
    lines = collections.Counter()
    for (tgid, cpu, _, line), count in actual.items():
        lines[tgid, cpu, line] += count
    assert lines == sum_by(rows, "tgid", "cpu", "line")

    hot_symbol = next(data for data in table.values() if data.get("name") == "hot_a")
    assert hot_symbol.get("file").endswith("spin.c")
    listing = run_command("objdump", "--disassemble=hot_a", "--insn-width=16",
                          recorded_store.spin).stdout
    assert f"{int(hot_symbol.get('startingaddr'), 16):016x} <hot_a>:" in listing
    code = "".join(re.findall(r"(?m)^ +\w+:\t([0-9a-f ]+)\t", listing))
    assert root.find(f"bytestable/bytes[@id='{hot_symbol.get('id')}']").text == \
        code.replace(" ", "").upper()


def test_xml_includes_code_only_while_binary_matches(store, spin_path, temp_dir, monkeypatch):
    def read_code_bytes():
        root = ElementTree.fromstring(read_report_text(store, "-X", "-d", "lib-image:spin"))
        return [item.text for item in root.iterfind("bytestable/bytes")]

    monkeypatch.setenv("XDG_CACHE_HOME", str(temp_dir / "cache"))
    store.record_command(spin_path, 0.05)
    expected = read_code_bytes()
    assert expected and read_code_bytes() == expected
    [cache_file] = (temp_dir / "cache/sysprofd").glob("*.paths")
    cache_file.write_bytes(cache_file.read_bytes()[:-9])
    assert read_code_bytes() == expected
    spin_path.write_bytes(compile_c(temp_dir / "other", "spin.c", "-O0").read_bytes())
    assert not read_code_bytes()


def run_pprof(path, *arguments):
    result = run_command("/usr/bin/go", "tool", "pprof", *arguments, path,
                         env=dict(os.environ, HOME=str(path.parent)))
    assert not result.stderr
    return result.stdout


def read_pprof_stacks(path, index="samples"):
    stacks = Stacks()
    for trace in re.split(r"-+\+-+\n", run_pprof(path, "-traces", f"-sample_index={index}"))[1:-1]:
        comm = re.search(r"comm:  (.*)", trace)[1]
        lines = [line for line in trace.splitlines() if line[10] != ":"]
        frames = [line[13:].removesuffix(" (inline)") for line in reversed(lines)]
        stacks[escape_folded_names([comm, *frames])] += int(lines[0][:10])
    return +stacks


@pytest.mark.sanitized
def test_pprof_output_matches_folded_and_json(recorded_store, fixture_store, tmp_path):
    path = tmp_path / "cpu.pb.gz"
    recorded_store.run_report("--format=pprof", "-o", path)
    assert read_pprof_stacks(path) == strip_suffixes(recorded_store.read_stacks())
    assert b"<module>" in gzip.decompress(path.read_bytes())

    recorded_store.run_report("--format=pprof", "--separate=cpu", "-d", "-o", path, "image:spin")
    top = run_pprof(path, "-top", "-lines", "-nodefraction=0", "-sample_index=samples")
    assert "File: spin\n" in top and re.search(r"Build ID: \w{40}\n", top)
    line = max((row for row in read_json_rows(recorded_store, "--by=symbol,line", "image:spin")
                if row["symbol"] == "hot_a"), key=lambda row: row["samples"])
    assert re.search(rf"(?m)^ +{line['samples']} .* hot_a {line['file']}:{line['line']}$", top)
    assert re.search(r"(?m)^ +\S+ms +\S+ms +[0-9a-f]+: ", run_pprof(path, "-disasm=hot_a"))
    assert " cpu: Total" in run_pprof(path, "-tags")

    fixture_store.run_report("--format=pprof", "-o", path)
    fixture_store.run_report("--format=pprof", "-o", tmp_path / "base", "session:previous")
    top = run_pprof(path, "-top", "-sample_index=samples", f"-diff_base={tmp_path}/base",
                    "-tagfocus=comm=mixer")
    assert re.search(r"(?m)^ +910 .* blend$", top)


def test_two_events_have_same_totals_in_all_formats(store, spin_path, tmp_path):
    store.record_command(spin_path, 0.05,
                         flags=["--event", "cpu-clock:500000", "--event", "page-faults:1"])
    totals = sum_by(read_json_rows(store, "-l"), "event")
    assert len(totals) == 2
    store.run_report("--format=pprof", "-o", tmp_path / "both")
    root = read_xml_report(store)[0]
    for event in root.iterfind("setup/eventsetup"):
        name = event.get("eventname")
        assert read_pprof_stacks(tmp_path / "both", name + "_samples").total() == totals[name]
        group = root.find(f"classes/class[@event='{event.get('id')}']").get("name")
        counts = root.iterfind(f"binary/count[@class='{group}']")
        assert sum(int(count.text) for count in counts) == totals.pop(name)
    assert not totals
    assert "choose with event:" in store.run_report("--format=gmon", status=1).stderr


def assert_matches_gprof(store, binary, names, path, *selection):
    store.run_report("--format=gmon", "-o", path, *selection)
    rows = [row for row in read_json_rows(store, "-c", "--no-inline", *selection)
            if row["image"] == str(binary)]
    flat_profile = re.findall(r"(?m)^ *[\d.]+ +[\d.]+ +([\d.]+) +(?:(\d+) .* )?(\w+)$",
                              run_command("gprof", "-b", "-p", binary, path).stdout)
    self_counts = sum_by([row for row in rows if not row["callee"]], "symbol")
    calls = sum_by([row for row in rows if row["callee_image"] == str(binary)], "callee")
    for name in names:
        assert (f"{self_counts[name]}.00", str(calls[name]), name) in flat_profile


@pytest.mark.sanitized
def test_gmon_output_is_readable_by_gprof(recorded_store, tmp_path):
    for selection in ["image:spin"], ["lib-image:spin"]:
        assert_matches_gprof(recorded_store, recorded_store.spin, ["hot_a", "hot_b"],
                             tmp_path / "gmon.out", *selection)
    stderr = recorded_store.run_report("--format=gmon", "-o", tmp_path / "python.out",
                                       "image:python3*").stderr
    assert re.search(
        rf"contains \d+ of {recorded_store.read_stacks('image:python3*').total()} samples", stderr)
    assert re.search(r"main \[1\]\n.* hot_a .*\n.* hot_b ", run_command(
        "gprof", "-b", "-q", recorded_store.spin, tmp_path / "gmon.out").stdout)
    for selection, expected_message in [([], "choose with image:"),
                                        (["lib-image:[python]"], "needs an ELF")]:
        assert (expected_message
                in recorded_store.run_report("--format=gmon", *selection, status=1).stderr)


def test_gmon_does_not_misattribute_symbols_that_gprof_ignores(store, temp_dir):
    """gprof ignores such names for hot_b, and would add its samples to the preceding hot_a."""
    built_path = compile_c(temp_dir / "built", "spin.c", "-fno-toplevel-reorder")
    for name in "hot_b.part.0", "hot_b.constprop.0", "hot$b":
        binary = temp_dir / "spin"
        run_command("objcopy", f"--redefine-sym=hot_b={name}", f"--localize-symbol={name}",
                    built_path, binary)
        store.record_command(binary, 0.1)
        assert any(row["symbol"].startswith(name[:5]) for row in read_json_rows(store, "-l"))
        assert_matches_gprof(store, binary, ["hot_a"], temp_dir / "gmon.out")


def test_gmon_supports_32_bit_code_and_large_counts(store, temp_dir):
    """The first recording has a 100 times shorter period, so each later sample has weight 100."""
    binary = compile_c(temp_dir / "one", "one_address.c", "-m32")
    store.record_command(binary, 1000, flags=["--event", "cpu-clock:10000"])
    store.record_command(binary, 1400000, flags=["--event", "cpu-clock:1000000", "--append"])
    assert max(row["samples"] for row in read_json_rows(store, "-d")) > 65535
    assert_matches_gprof(store, binary, ["spin_forever"], temp_dir / "gmon.out")


def test_flamegraph_reads_folded(recorded_store):
    result = run_command("perl", FLAMEGRAPH, "--minwidth=0",
                         input=read_report_text(recorded_store, "--format=folded"))
    # flamegraph.pl truncates labels by byte count, which can split a UTF-8 character.
    svg = ElementTree.fromstring(result.stdout.encode(errors="replace"))
    titles = [title.text for title in svg.iterfind(".//{*}title")]
    assert not result.stderr and f"all ({recorded_store.folded.total():,} samples, 100%)" in titles
    count = recorded_store.folded.filter_by(
        lambda stack: stack[:2] == ("spin", "_start")).filter_by_frame("hot_a").total()
    assert any(title.startswith(f"hot_a ({count:,} samples") for title in titles)
    assert any(title.startswith('say "a", \\b') for title in titles)


def test_documented_examples_run(spin_path):
    directory = spin_path.rename(spin_path.with_name("prog")).parent
    run_command(BIN / "sysprofd", "--", "./prog", 0.05, cwd=directory)
    manual = (SOURCE / "doc" / "formats.md").read_text()
    manual = re.sub(r"(?s)\n## html.*?(?=\n## |\Z)", "", manual)
    examples = re.findall(r"(?m)^    ((?:sysreport|go|gprof) .*)", manual)
    assert len(examples) >= 7
    for example in examples:
        result = run_command("sh", "-c", example, cwd=directory,
                             env={"PATH": f"{BIN}:/usr/bin:/bin", "HOME": str(directory)})
        assert ("hot_a" in result.stdout
                or (directory / example.split(" -o ")[1].split()[0]).exists())


@pytest.mark.parametrize("arguments, expected_message", [
    ("--format=csv -a", "omit -a"), ("--format=json -d --inclusive", "use only one"),
    ("--format=json --timeline { } { }", "cannot show a difference"),
    ("-X -a", "-a does not apply"), ("-X -%", "-% does not apply"),
    ("-X --tree", "does not support"),
    ("-X { } { }", "cannot represent a difference"), ("-X --separate=tid", "--separate=tgid,tid"),
    ("--format=pprof -t 1", "exports every sample"),
    ("--format=pprof --by=symbol", "groups entire stacks"),
    ("--format=gmon --by=comm", "does not support"),
    ("--format=openmetrics --by=comm", "does not support"),
    ("--format=openmetrics { } { }", "cannot represent a difference"),
    ("--format=gmon --inline", "omit --inline"), ("--format=gmon mixer", "has a symbol for"),
    *((f"--format={name} -o /dev/full", "No space") for name in ("csv", "json", "xml", "pprof")),
])
def test_invalid_arguments_are_rejected(fixture_store, arguments, expected_message):
    result = fixture_store.run_report(*arguments.split(), status=1)
    assert expected_message in result.stderr.splitlines()[-1] and not result.stdout


@pytest.mark.rootless
@pytest.mark.parametrize("name", ["pprof", "gmon"])
def test_binary_formats_are_not_written_to_terminal(fixture_store, name):
    master_fd, slave_fd = pty.openpty()
    with open(master_fd, "rb", buffering=0) as master, \
            open(slave_fd, "wb", buffering=0) as terminal:
        for output in [], ["-o", os.ttyname(slave_fd)]:
            result = subprocess.run(fixture_store.build_command(
                "sysreport", f"--format={name}", *output), stdout=terminal, stderr=subprocess.PIPE)
            assert result.returncode == 1 and b"cannot be written to a terminal" in result.stderr
        terminal.write(b"end")
        assert master.read(100) == b"end"
