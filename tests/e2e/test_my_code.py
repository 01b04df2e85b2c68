"""Tests --my-code on tests/unit/service_store.c, and on inlined C++."""

import json

import pytest

from harness import Stacks, compile_c
from service_store import count_samples, run_report, write_service_store


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return write_service_store(tmp_path_factory.mktemp("services") / "store")


def read_folded(store, arguments):
    text = run_report(store, f"--my-code --format=folded {arguments}").stdout
    return {stack: int(count) for stack, count in
            (line.replace("_[j]", "").rsplit(" ", 1) for line in text.splitlines())}


@pytest.mark.rootless
@pytest.mark.parametrize(("arguments", "expected"), [
    ("service:billing-api", {"java;com.example.Billing.handle;com.example.Tax.compute": 300,
                             "java;com.example.Billing.handle": 200,
                             "java;[runtime: libjvm.so]": 100}),
    ("service:nginx", {"nginx;main;ngx_http_gzip_body_filter": 150, "nginx;main;ngx_writev": 50}),
    ("service:worker.py", {"python3;<module>;process": 120, "python3;<module>;process;render": 60}),
    ("service:backup", {"backup;main;copy_file": 40}),
    ("script:server.js", {"node;recommend": 80}),
    ("symbol:deflate", {"nginx;main;ngx_http_gzip_body_filter": 150}),
    ("lib-image:libz*", {"nginx;main;ngx_http_gzip_body_filter": 150}),
    ("--off-cpu", {"java;com.example.Billing.handle;[network]": 3_000_000,
                   "python3;<module>;process;[lock]": 2_000_000,
                   "backup;main;copy_file;[disk]": 1_000_000}),
    ("--wakers service:backup", {"backup;copy_file;[unknown waker];[disk]": 1_000_000}),
])
def test_stacks_have_only_own_frames(services, arguments, expected):
    assert read_folded(services, arguments) == expected


@pytest.mark.rootless
@pytest.mark.parametrize(("measure", "expected"), [
    ("", 1160), ("--off-cpu", 600), ("--wall", 1760)])
def test_total_is_unchanged(services, measure, expected):
    assert count_samples(services, f"--my-code {measure}") == expected
    assert count_samples(services, measure) == expected


@pytest.mark.rootless
def test_flat_view_credits_the_calling_line(services):
    text = run_report(services, "--my-code --by=line --format=json service:billing-api").stdout
    first = json.loads(text)["rows"][0]
    assert (first["file"], first["line"], first["samples"]) == ("com/example/Tax.java", 24, 300)


@pytest.mark.rootless
def test_regression_in_a_library_call_is_the_first_row(services):
    text = run_report(services, "--my-code -l --format=json { } { session:regressed }").stdout
    assert json.loads(text)["rows"][0]["symbol"] == "com.example.Tax.compute"


@pytest.mark.usefixtures("shared_symbols")
def test_function_inlined_into_the_standard_library_is_kept(store, temp_dir):
    store.record_command(compile_c(temp_dir / "sort", "sort_callbacks.cpp", "-g", compiler="g++"))
    stacks = Stacks.parse_folded(store.run_report("--my-code", "--format=folded").stdout)
    frames = {frame for stack in stacks if "main" in stack for frame in stack}
    assert any(frame.startswith("has_lower_remainder") for frame in frames)
    assert not [frame for frame in frames if frame.startswith(("std::", "void std::", "__"))]
    text = store.run_report("--my-code", "-l", "--format=json").stdout
    assert [row["symbol"] for row in json.loads(text)["rows"]].count("operator()") == 1
