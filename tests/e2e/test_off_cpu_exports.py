"""Tests the measures that include waits in pprof, XML, gmon.out, sysannotate and the library."""

import collections
import errno
import pickle
import re

import pytest

from harness import BIN, Store, compile_c, run_command
from listings import run_annotate
from test_formats import (iterate_symbols, read_json_rows, read_xml_report, run_pprof, sum_by,
                          sum_counts)
from test_library import LIBRARY, read_doc_example, sysprofd

# A sampled duration differs from the real one by up to a sampling period at each end.
SAMPLING_ERROR_SECONDS = 0.05
MEASURES = ["off-cpu", "wall", "wakers"]
# The waits of the session `current` in tests/unit/off_cpu_store.c, without the idle one.
WAIT_SECONDS = {"lock": 7, "network": 2, "disk": 1, "runnable": 0.75, "pipe": 0.25}
STATE_SECONDS = {"off-cpu": WAIT_SECONDS, "wall": {**WAIT_SECONDS, "running": 2},
                 "wakers": WAIT_SECONDS}


@pytest.fixture(autouse=True)
def library_environment(temp_dir, monkeypatch):
    monkeypatch.setenv("SYSPROFD_LIBRARY", str(LIBRARY))
    monkeypatch.setenv("XDG_CACHE_HOME", str(temp_dir / "cache"))


@pytest.fixture(scope="module")
def wait_store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("waits") / "store")
    run_command(BIN / "test-off-cpu-store", store.path)
    return store


@pytest.fixture(scope="module")
def native_store(tmp_path_factory):
    """A recording of wait_lines.c, with its `binary` and the `durations` that it measured."""
    directory = tmp_path_factory.mktemp("native-waits")
    store = Store(directory / "store")
    store.binary = compile_c(directory / "wait_lines", "wait_lines.c", "-g")
    store.durations = [float(word) for word in store.record_command(store.binary).stdout.split()]
    return store


def read_pprof_tags(path, key, index):
    """Map the values of the label `key` to their totals of the sample type `index`."""
    text = run_pprof(path, "-tags", f"-tagshow=^{key}$", f"-sample_index={index}",
                     *["-unit=ms"] * (index != "samples"))
    return {name: float(total) for total, name in re.findall(r"([\d.]+)\w* \(.*?%\): (.*)", text)}


def parse_timed_rows(listing):
    """Return the seconds and the text of each line of `listing` that has time."""
    rows = re.findall(r"(?m)^ *(\d+\.\d+) [ \d.e-]{7} :(.*)$", listing)
    return [(float(seconds), text.strip()) for seconds, text in rows]


@pytest.mark.sanitized
@pytest.mark.parametrize("measure", MEASURES)
def test_pprof_has_time_samples_and_states(wait_store, temp_dir, measure):
    path = temp_dir / "waits.pb.gz"
    wait_store.run_report(f"--{measure}", "--format=pprof", "-o", path)
    assert f"\nsamples/count {measure}/nanoseconds[dflt]\n" in run_pprof(path, "-raw")
    assert read_pprof_tags(path, "state", measure) == {
        state: 1000 * seconds for state, seconds in STATE_SECONDS[measure].items()}
    rows = read_json_rows(wait_store, f"--{measure}", "-l")
    assert +collections.Counter(read_pprof_tags(path, "function", "samples")) == sum_by(
        rows, "symbol")


@pytest.mark.sanitized
@pytest.mark.parametrize("measure", MEASURES)
def test_xml_counts_are_microseconds(wait_store, measure):
    expected = sum_by(read_json_rows(wait_store, f"--{measure}", "-l"), "symbol",
                      count_field="seconds")
    for view in ["-l"], ["-c"], ["-d", "-g"]:
        root, table = read_xml_report(wait_store, f"--{measure}", *view)
        assert root.get("processor") == "Example_CPU"
        [event] = root.iterfind("setup/eventsetup")
        assert (event.get("eventname"), event.get("setupcount")) == (measure, "1000")
        symbols = [(table[symbol.get("idref")].get("name"), sum_counts(symbol) / 1e6)
                   for _, symbol in iterate_symbols(root.find("binary")) if sum_counts(symbol)]
        assert sorted(symbols) == sorted(expected.items())
    assert expected.total() == sum(STATE_SECONDS[measure].values())


@pytest.mark.sanitized
def test_source_listing_shows_seconds_on_lines_that_waited(wait_store, temp_dir):
    (temp_dir / "src").mkdir()
    (temp_dir / "src/web.py").write_text("".join(f"statement_{i}\n" for i in range(1, 12)))
    for flags, expected in [
            (["--off-cpu"], {7: 2, 8: 5.75, 10: 3.25}),
            (["--wall"], {7: 2, 8: 7.75, 10: 3.25}),
            (["state:lock"], {8: 4, 10: 3}),
            (["--off-cpu", "state:idle"], {7: 10}),
            (["--wakers"], {8: 4, 11: 0.25})]:
        listing = run_annotate(wait_store, "-s", "-d", temp_dir, *flags).stdout
        assert {int(re.match(r"statement_(\d+)", text)[1]): seconds
                for seconds, text in parse_timed_rows(listing)} == expected
        assert "Total seconds for file" in listing
        assert len({line.index(":statement") for line in listing.splitlines()
                    if ":statement" in line}) == 1


@pytest.mark.sanitized
def test_listings_account_for_wakers_without_stacks(wait_store):
    listing = run_annotate(wait_store, "--wakers", "-a", "-s").stdout
    assert sum(seconds for seconds, _ in parse_timed_rows(listing)) == sum(WAIT_SECONDS.values())
    assert re.search(r"\[still waiting\] total: +3\.000 ", listing)
    assert "[unknown waker] has no stack" in run_annotate(
        wait_store, "--wakers", "-s", "state:network", status=1).stderr


@pytest.mark.sanitized
def test_native_wait_is_credited_to_its_line_and_call(native_store):
    for view, patterns in [("-s", ["long wait", "short wait"]),
                           ("-a", [r"\tcall .*<usleep@plt>"] * 2)]:
        listing = run_annotate(native_store, view, "--off-cpu", "-i", "wait_twice").stdout
        rows = [row for row in parse_timed_rows(listing) if "usleep" in row[1]]
        for (seconds, text), pattern, requested, measured in zip(
                rows, patterns, [0.3, 0.1], native_store.durations, strict=True):
            assert re.search(pattern, text)
            assert requested - SAMPLING_ERROR_SECONDS < seconds < measured + SAMPLING_ERROR_SECONDS


@pytest.mark.sanitized
def test_gmon_has_seconds(native_store, temp_dir):
    native_store.run_report("--off-cpu", "--format=gmon", "-o", temp_dir / "gmon.out")
    expected = sum_by(read_json_rows(native_store, "--off-cpu", "-l"), "symbol",
                      count_field="seconds")["wait_twice"]
    report = run_command("gprof", "-b", native_store.binary, temp_dir / "gmon.out").stdout
    seconds = re.search(r"(?m)^ *[\d.]+ +[\d.]+ +([\d.]+) .* wait_twice$", report)[1]
    assert float(seconds) == pytest.approx(expected, abs=0.006) and expected > 0.3
    assert re.search(r"Each sample counts as \S+ seconds", report)
    assert re.search(r" main \[\d\]\n.* wait_twice ", report)


@pytest.mark.parametrize("measure", MEASURES)
def test_library_rows_and_stacks_match_sysreport(wait_store, measure):
    profile = sysprofd.query(store=wait_store.path, measure=measure)
    assert profile.measure == measure
    assert {row.state: row.seconds for row in profile.rows("state")} == STATE_SECONDS[measure]
    rows = profile.rows("symbol", inclusive=True)
    expected = read_json_rows(wait_store, f"--{measure}", "-l", "--inclusive")
    fields = "symbol", "state", "samples", "seconds", "inclusive", "inclusive_seconds"
    # Reports escape control characters, and the library does not.
    assert {(row.symbol.replace("\x1b", r"\x1b"), row.state, row.samples, row.seconds, row.total,
             row.total_seconds) for row in rows} == {
        tuple(row[field] for field in fields) for row in expected}
    stacks = [stack._asdict() for stack in profile.stacks()]
    assert sum_by(stacks, "state", count_field="seconds") == STATE_SECONDS[measure]
    assert sum_by(stacks, "state") == sum_by(expected, "state")
    for times in [row.total_seconds for row in rows], [stack["seconds"] for stack in stacks]:
        assert times == sorted(times, reverse=True)


def test_library_keeps_cpu_tuples_and_explains_errors(wait_store):
    profile = sysprofd.query(store=wait_store.path)
    [row], [stack] = profile.rows("comm"), profile.stacks()
    assert (profile.measure, len(row), len(stack), row.samples) == ("cpu", 16, 6, 200)
    assert (row.state, row.seconds, stack.state, stack.seconds) == (None, None, None, None)
    with pytest.raises(sysprofd.Error, match="requires a profile loaded with the measure"):
        profile.rows("state")

    profile = sysprofd.query("state:lock", store=wait_store.path)
    [row] = profile.rows("comm")
    assert (profile.measure, row.state, row.seconds, row.percent) == ("wall", None, 7, 100)
    assert isinstance(row, sysprofd.Row) and pickle.loads(pickle.dumps(row)).seconds == 7
    with pytest.raises(sysprofd.NoSamplesError, match="not recorded: --no-off-cpu is set"):
        sysprofd.query("session:disabled", store=wait_store.path, measure="off-cpu")
    with pytest.raises(sysprofd.Error) as exception_info:
        sysprofd.query("state:running", store=wait_store.path, measure="off-cpu")
    assert exception_info.value.errno == errno.EINVAL
    with pytest.raises(ValueError, match="'offcpu' is not one of cpu, off-cpu, wall, wakers"):
        sysprofd.query(store=wait_store.path, measure="offcpu")


def test_library_example_prints_waits(wait_store):
    printed = []
    example = read_doc_example("with sysprofd.query").replace('"since:-15m"', "store=path")
    exec(example, {"path": wait_store.path, "print": lambda *words: printed.append(words)})
    assert printed[0] == ("   4.000 s", "lock", "handle")


def test_library_records_waits(native_store):
    rows = sysprofd.record([native_store.binary], measure="off-cpu").rows("symbol")
    [seconds] = [row.seconds for row in rows if (row.symbol, row.state) == ("wait_twice", "sleep")]
    assert seconds > 0.3
