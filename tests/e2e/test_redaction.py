"""Tests that source text and credentials are neither stored, nor output from an older store.

unredacted/ is a store that version 0.1 recorded from programs/secrets/secrets.mjs, with one session
for each of NODE_SOURCES, and from Secrets.java. It contains only one of its symbol indexes.
"""

import ctypes
import gzip
import os
import re
import shutil

import pytest

from harness import BIN, PROGRAMS, SOURCE, Store, compile_c, run_command

pytestmark = pytest.mark.usefixtures("shared_symbols")

SECRET = "hunter2"
SCRIPTS = PROGRAMS / "secrets"
AGENTS = (BIN / ".." / "agents" / ".libs").resolve()
MARKER = r"\[redacted-[0-9a-f]{6}\]"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
NODE_SOURCES = {"reader": [], "map": ["--perf-basic-prof"], "jitdump": ["--perf-prof"]}


def read_raw_bytes(directory):
    """Return the contents of all files below `directory`, and of the zstd frames in them."""
    zstd = ctypes.CDLL("libzstd.so.1")
    zstd.ZSTD_findFrameCompressedSize.restype = zstd.ZSTD_decompress.restype = ctypes.c_ssize_t
    output = ctypes.create_string_buffer(1 << 22)
    contents = [path.read_bytes() for path in directory.rglob("*")
                if path.is_file() and path.parent.name != "symbols"]
    for data in list(contents):
        for match in re.finditer(re.escape(ZSTD_MAGIC), data):
            frame = data[match.start():]
            size = zstd.ZSTD_findFrameCompressedSize(frame, ctypes.c_size_t(len(frame)))
            length = zstd.ZSTD_decompress(output, ctypes.c_size_t(len(output)), frame,
                                          ctypes.c_size_t(max(size, 0)))
            contents.append(ctypes.string_at(output, max(length, 0)))
    return b"\0".join(contents)


def record_with_secret(store, *command, flags=()):
    store.record_command(*command, flags=["--frequency", 999, *flags], cwd=store.path.parent,
                         env={**os.environ, "SECRET": SECRET})


def assert_store_is_redacted(store, *expected_rows):
    """Assert that `store` lacks SECRET, and that its report matches each of `expected_rows`."""
    stored = read_raw_bytes(store.path)
    assert b"[redacted-" in stored and SECRET.encode() not in stored
    report = store.run_report("-l", "-g", "--inclusive", "--long-filenames").stdout
    for pattern in expected_rows:
        assert re.search(pattern, report), report
    return report


@pytest.mark.parametrize("source", NODE_SOURCES)
def test_node_script_names_are_redacted(store, source):
    # V8's files list only compiled code, and a background compilation may outlast a function.
    script = ('node --no-concurrent-recompilation "$@" & wait $!; status=$?; '
              'rm -f /tmp/perf-$!.map; exit $status')
    record_with_secret(store, "sh", "-c", script, "sh", *NODE_SOURCES[source],
                       SCRIPTS / "secrets.mjs", *store.build_command("sysprofd", "--dump"),
                       flags=["--disable-runtime", "node"] if source != "reader" else [])
    if source == "jitdump":
        # V8 buffers the file, so any one function can run without its record.
        assert_store_is_redacted(store, rf"(data:|blob:|\?){MARKER}:1 ")
        return
    report = assert_store_is_redacted(store, rf"module\.mjs\?{MARKER}:1 .* inQuery",
                                      r"\(regular expression\)", rf"blob:{MARKER}:1 .* inBlob",
                                      r"/srv/my app/plain\.js:1 .* inPlain", "inSource", "inEval")
    assert len(set(re.findall(rf"data:({MARKER}):1 .* inData", report))) == 2, report


@pytest.mark.parametrize("command", [["/usr/bin/python3", "secrets.py"], ["pypy3", "secrets.py"],
                                     ["ruby", "secrets.rb"]], ids=lambda command: command[0])
def test_python_and_ruby_file_names_are_redacted(store, command):
    record_with_secret(store, command[0], SCRIPTS / command[1],
                       *store.build_command("sysprofd", "--dump"))
    assert_store_is_redacted(store, rf"https://example\.org/a\.\w+\?{MARKER}:1 .*in_url",
                             rf" {MARKER}:1 .*in_source",
                             r"(<frozen plain>|\(eval at plain\.rb:3\)):1 .*in_plain")


def test_java_source_and_thread_names_are_redacted(store, temp_dir):
    run_command("/usr/bin/javac", "-J-XX:TieredStopAtLevel=1", "-d", temp_dir,
                SCRIPTS / "Secrets.java")
    run_command("/usr/bin/java", "Secrets", cwd=temp_dir, env={**os.environ, "SECRET": SECRET})
    record_with_secret(store, "/usr/bin/java", "Secrets",
                       *store.build_command("sysprofd", "--dump"))
    assert_store_is_redacted(store, rf"script\.js\?{MARKER}:\d .* Script\.run")
    assert re.search(rf"GET https://example\.org/a\?{MARKER}", store.run_report("--by=tid").stdout)


@pytest.mark.sanitized_if(interface="vtune")
@pytest.mark.parametrize("interface", ["opagent", "vtune"])
def test_jit_agent_records_are_redacted(store, temp_dir, interface):
    jit = compile_c(temp_dir / "jit", SCRIPTS / "agent_jit.c", f"-I{SOURCE}", f"-L{AGENTS}",
                    "-lopagent", f"-Wl,-rpath,{AGENTS}")
    record_with_secret(store, "env", f"JITDUMPDIR={temp_dir}", jit, interface)
    assert_store_is_redacted(store, rf"in_name\({MARKER}",
                             r"https://example\.org/a\.src.* in_lines", "in_code")
    assert b"an ordinary constant" in read_raw_bytes(store.path)


@pytest.mark.sanitized_if(session="reader")
@pytest.mark.parametrize("session", [*NODE_SOURCES, "java"])
def test_output_from_unredacted_store_is_redacted(temp_dir, session):
    store = Store(shutil.copytree(SOURCE / "tests" / "e2e" / "unredacted", temp_dir / "store"))
    assert SECRET.encode() in read_raw_bytes(store.path)
    selection = f"session:{session}"
    views = ["-l -g --long-filenames --inclusive", "-d -g", "--by=tid,line", "--format=folded",
             "-l -g --format=json", "-l -g --format=csv", "-l -g --format=xml"]
    outputs = [store.run_report(selection, *view.split()).stdout for view in views]
    outputs.append(
        run_command(*store.build_command("sysannotate", "-a", selection), status=None).stdout)
    for name in ("page.html", "profile.pb.gz"):
        store.run_report(selection, "-o", temp_dir / name)
    outputs.append((temp_dir / "page.html").read_text())
    outputs.append(gzip.decompress((temp_dir / "profile.pb.gz").read_bytes()).decode("latin-1"))
    assert ("Script.run" if session == "java" else "inData") in outputs[0]
    assert re.search(MARKER, outputs[0]) and not [text for text in outputs if SECRET in text]

    run_command(*store.build_command("sysarchive", "-o", temp_dir / "archive", "--image-path",
                                     temp_dir, selection))
    archived = read_raw_bytes(next((temp_dir / "archive").rglob("catalog.db")).parent)
    assert b"[redacted-" in archived and SECRET.encode() not in archived
