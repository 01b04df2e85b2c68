"""Tests which function, line and state a recorded wait in C++ code gets in each view."""

import json
from typing import Any

import pytest

from harness import PROGRAMS, Store, compile_c

SOURCE_NAME = "wait_credit.cpp"


@pytest.fixture(scope="module")
def store(tmp_path_factory: pytest.TempPathFactory) -> Store:
    directory = tmp_path_factory.mktemp("credit")
    store = Store(directory / "store")
    store.record_command(compile_c(directory / "credit", SOURCE_NAME, "-g", compiler="g++"))
    return store


def read_lock_values(store: Store, arguments: str, field: str) -> set[Any]:
    """Return the values of `field` in the records with at least 0.2 s in the state lock."""
    report = json.loads(store.run_report("--format=json", "state:lock", *arguments.split()).stdout)
    return {row[field] for row in report["rows"] if row["seconds"] >= 0.2}


def find_line(text: str) -> int:
    lines = (PROGRAMS / SOURCE_NAME).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


@pytest.mark.parametrize("arguments, expected_symbols", [
    ("-l", {"storage::lock_contended()", "handle_request()"}),
    ("-l --demangle=none", {"_ZN7storage14lock_contendedEv", "_ZL14handle_requestv"}),
    ("--inclusive", {"storage::lock_contended()", "handle_request()"}),
    ("--inline", {"storage::lock_contended()", "update_counter"}),
])
def test_wait_is_credited_to_program_function(store: Store, arguments: str,
                                              expected_symbols: set[str]) -> None:
    assert read_lock_values(store, f"--off-cpu {arguments}", "symbol") == expected_symbols


@pytest.mark.parametrize("arguments, call", [
    ("--by=line", "outer line"), ("-d -g", "outer line"), ("--by=line --inline", "inner line"),
])
def test_line_is_outside_inlined_library_code(store: Store, arguments: str, call: str) -> None:
    assert read_lock_values(store, f"--off-cpu {arguments}", "line") == {
        find_line("SYS_futex"), find_line(call)}


def test_lock_holder_is_joined_to_waiter(store: Store) -> None:
    stacks = store.run_report("--wakers", "--format=folded", "state:lock").stdout.splitlines()
    assert any(stack.startswith("credit;handle_request();[woken by credit];_start;")
               and ";main;" in stack for stack in stacks), stacks
