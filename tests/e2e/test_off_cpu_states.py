"""Tests the state and the credited function of waits in real programs, with default settings."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import json
import os
import pathlib
import shutil
import signal
import socket
import socketserver
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from harness import (NOBODY, PROGRAMS, Store, build_cgroup_command, compile_c,
                     get_binomial_tolerance, run_command, run_in_background, wait_until)

pytestmark = pytest.mark.usefixtures("shared_symbols")

WORKLOADS = PROGRAMS / "waits"
# The states that are left out depend on the load of the machine, rather than on the workload.
ALL_STATES = "disk,lock,network,pipe,child,sleep,other,idle"
# A workload's main thread always waits for input on a pipe, whatever the scenario.
BUSY_STATES = "disk,lock,network,child,sleep,other"
# A server exits after this many seconds, even if its test was killed.
SERVER_LIFETIME = 300
NT_GNU_BUILD_ID = 3
# The default sampling period of the daemon.
PERIOD_US = 10_000

Command = list[Any]
Wait = tuple[str, str]
Waits = collections.Counter[Wait]


class CommandBuilder:
    """Builds each workload on first use, and returns its command line."""

    def __init__(self, output_directory: pathlib.Path) -> None:
        self.output_directory = output_directory

    @functools.cache
    def build_command(self, runtime: str) -> Command:
        output = self.output_directory / runtime
        if runtime == "c":
            return [compile_c(output, "waits/waits.c", "-fno-optimize-sibling-calls")]
        if runtime == "c-stripped-libc":
            return ["env", f"LD_LIBRARY_PATH={self.copy_libc()}", *self.build_command("c")]
        if runtime == "go":
            run_command("go", "build", "-o", output, WORKLOADS / "waits.go", env={
                "PATH": os.environ["PATH"], "GOCACHE": self.output_directory / "go-cache"})
            return [output]
        if runtime == "ocaml":
            shutil.copy(WORKLOADS / "waits.ml", self.output_directory)
            run_command("/usr/bin/ocamlopt", "-I", "+threads", "unix.cmxa", "threads.cmxa", "-o",
                        output, "waits.ml", cwd=self.output_directory)
            return [output]
        if runtime == "java":
            jdk = pathlib.Path("/usr/lib/jvm/default-java/bin")
            run_command(jdk / "javac", "-J-XX:TieredStopAtLevel=1", "-d", output,
                        WORKLOADS / "Waits.java")
            # HotSpot does not record which inlined method releases a monitor.
            return [jdk / "java", "-XX:-UsePerfData", "-XX:CompileCommand=quiet",
                    "-XX:CompileCommand=dontinline,Waits.*Cache", "-cp", output, "Waits"]
        return {"cpython": ["/usr/bin/python3", WORKLOADS / "waits.py"],
                "pypy": ["/usr/bin/pypy3", WORKLOADS / "waits.py"],
                "ruby": ["/usr/bin/ruby", WORKLOADS / "waits.rb"],
                "node": ["node", WORKLOADS / "waits.js"]}[runtime]

    def copy_libc(self) -> pathlib.Path:
        """Return a directory with a libc whose build ID matches no installed debug file."""
        contents = pathlib.Path("/lib/x86_64-linux-gnu/libc.so.6").read_bytes()
        note_header = struct.pack("<III4s", 4, 20, NT_GNU_BUILD_ID, b"GNU")
        build_id = contents.partition(note_header)[2][:20]
        (self.output_directory / "libc.so.6").write_bytes(
            contents.replace(note_header + build_id, note_header + build_id[::-1]))
        return self.output_directory


@dataclasses.dataclass
class Workload:
    process: subprocess.Popen[str]

    def start_scenario(self, *command: object) -> None:
        assert self.process.stdin and self.process.stdout
        print(*command, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "started\n"


StartWorkload = Callable[..., Workload]


@pytest.fixture(scope="module")
def builder(tmp_path_factory: pytest.TempPathFactory) -> CommandBuilder:
    return CommandBuilder(tmp_path_factory.mktemp("waits"))


@pytest.fixture
def start_workload(builder: CommandBuilder, temp_dir: pathlib.Path) -> Iterator[StartWorkload]:
    """A function that starts the workload of a runtime, which runs until the test ends."""
    with contextlib.ExitStack() as processes:
        def start_process(runtime: str, **options: Any) -> Workload:
            return Workload(processes.enter_context(subprocess.Popen(
                builder.build_command(runtime), cwd=temp_dir, stdin=subprocess.PIPE,
                stdout=subprocess.PIPE, text=True, **options)))

        yield start_process


class SlowHandler(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            while request := self.request.recv(1):
                time.sleep(0.1)
                self.request.sendall(request)


@pytest.fixture
def upstream_port() -> Iterator[int]:
    """The port of a server on loopback that echoes each byte after 0.1 s."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), SlowHandler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server.server_address[1]
        server.shutdown()


def read_waits(store: Store, *arguments: str) -> Waits:
    """Return the seconds of each state and credited function."""
    # The report fails while no wait matches `arguments`.
    output = store.run_report("-l", "--threshold=0", "--format=json", *arguments,
                              status=None).stdout
    waits: Waits = collections.Counter()
    for row in json.loads(output)["rows"] if output else []:
        waits[row["state"], row["symbol"]] += row["seconds"]
    return waits


def wait_for_report(store: Store, states: str, condition: Callable[[Waits], bool]) -> None:
    """Wait until the waits in `states` that the running daemon has recorded meet `condition`."""
    try:
        wait_until(lambda: condition(read_waits(store, "--off-cpu", f"state:{states}")),
                   timeout=60, interval=0.2)
    except AssertionError:
        pytest.fail(f"unexpected waits: {read_waits(store, '--off-cpu', f'state:{ALL_STATES}')}")


def wait_for_waits(store: Store, expected_waits: list[Wait], min_seconds: float = 0.3) -> None:
    """Wait until each of `expected_waits` has been recorded for `min_seconds`."""
    wait_for_report(store, ALL_STATES,
                    lambda waits: all(waits[wait] >= min_seconds for wait in expected_waits))


def wait_for_first_wait(store: Store, *accepted_waits: Wait) -> None:
    """Wait until one of `accepted_waits` is the first row, ahead of those of a program's start."""
    wait_for_report(store, BUSY_STATES, lambda waits: any(
        wait in accepted_waits and seconds >= 1 for wait, seconds in waits.most_common(1)))


def wait_for_idle_threads(store: Store, functions: list[str]) -> None:
    """Wait until `functions` are idle, and no thread has another state except to read its input."""
    def is_idle(waits: Waits) -> bool:
        # One thread in another state would have more than 2% in each of these programs.
        idle_seconds = sum(seconds for (state, _), seconds in waits.items() if state == "idle")
        return (all(waits["idle", function] >= 0.3 for function in functions)
                and idle_seconds >= 0.98 * waits.total())

    wait_for_report(store, "idle,lock,network,child,sleep,other", is_idle)


def assert_complete(store: Store, state: str) -> None:
    stacks = store.read_stacks("--off-cpu", f"state:{state}")
    tolerance = get_binomial_tolerance(99, stacks.total() / PERIOD_US)
    assert stacks.get_complete_percent() >= 99 - tolerance, stacks.most_common(5)


def assert_first_wait(store: Store, workload: Workload, expected: Wait) -> None:
    """Record `workload`, and assert that `expected` is the first row of `--off-cpu -l`."""
    with store.record_in_background("--pid", workload.process.pid):
        wait_for_first_wait(store, expected)
    assert_complete(store, expected[0])


@pytest.mark.parametrize("runtime, scenario, function", [
    ("cpython", "lock", "read_settings"),
    ("cpython", "gil", "compute_checksum"),
    ("pypy", "lock", "read_settings"),
    ("ruby", "lock", "Object#read_settings"),
    ("ruby", "gvl", "Object#compute_checksum"),
    ("go", "lock", "main.updateLockedFile"),
    ("node", "lock", "acquireLock"),
    ("ocaml", "lock", "Waits.read_settings"),
])
def test_contended_lock_is_first(store: Store, start_workload: StartWorkload, runtime: str,
                                 scenario: str, function: str) -> None:
    workload = start_workload(runtime)
    workload.start_scenario(scenario)
    assert_first_wait(store, workload, ("lock", function))


@pytest.mark.parametrize("scenario, waiter, holder", [
    ("monitor", "Waits.readCache", "Waits.reloadCache"),
    ("reentrant_lock", "Waits.readIndex", "Waits.rebuildIndex"),
])
def test_java_lock_is_first_and_its_holder_is_the_waker(
        store: Store, start_workload: StartWorkload, scenario: str, waiter: str,
        holder: str) -> None:
    workload = start_workload("java")
    workload.start_scenario(scenario)
    with store.record_in_background("--pid", workload.process.pid):
        wait_for_first_wait(store, ("lock", waiter))
        # A wait has no waker until it ends.
        wait_until(lambda: {("lock", holder), ("lock", waiter)} <= set(
            read_waits(store, "--wakers", "state:lock")), timeout=60, interval=0.2)
    assert_complete(store, "lock")
    wakers = read_waits(store, "--wakers", "state:lock")
    # The holder wakes one waiter, and each waiter then wakes the next. One waiter for a monitor
    # also has a timeout, and so is woken by an interrupt.
    functions = [function for (_, function), _ in wakers.most_common()
                 if function.startswith("Waits")]
    assert set(functions[:2]) == {holder, waiter}, wakers


@pytest.mark.parametrize("runtime, scenario, function", [
    ("cpython", "upstream", "call_upstream"),
    ("cpython", "upstream_with_timeout", "call_upstream"),
    ("java", "upstream", "Waits.callUpstream"),
    ("ruby", "upstream", "Object#call_upstream"),
    ("go", "upstream", "main.callUpstream"),
])
def test_upstream_call_is_first(store: Store, upstream_port: int, start_workload: StartWorkload,
                                runtime: str, scenario: str, function: str) -> None:
    workload = start_workload(runtime)
    workload.start_scenario(scenario, upstream_port)
    assert_first_wait(store, workload, ("network", function))
    # The runtime can briefly stop a thread in any function. One misclassified thread has 25%.
    waits = read_waits(store, "--off-cpu", "state:network,other,idle")
    assert waits["other", function] + waits["idle", function] < 0.1 * waits["network", function]


def test_blocking_read_in_node_is_first(store: Store, upstream_port: int,
                                        start_workload: StartWorkload) -> None:
    with socket.create_connection(("127.0.0.1", upstream_port)) as connection:
        workload = start_workload("node", pass_fds=[connection.fileno()])
        workload.start_scenario("upstream", connection.fileno())
    assert_first_wait(store, workload, ("network", "callUpstream"))


def test_fsync_is_first(store: Store, start_workload: StartWorkload) -> None:
    # /tmp is often a tmpfs, but /var/tmp must persist across reboots.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        workload = start_workload("cpython")
        workload.start_scenario("fsync", directory)
        assert_first_wait(store, workload, ("disk", "write_journal"))


@pytest.mark.parametrize("begins_before_daemon", [False, True])
@pytest.mark.parametrize("runtime, functions", [
    ("c", ["transfer_funds", "refund_payment"]),
    ("java", ["Waits.transferFunds", "Waits.refundPayment"]),
    ("cpython", ["transfer_funds", "refund_payment"]),
])
def test_deadlock_is_reported_while_it_lasts(
        store: Store, start_workload: StartWorkload, runtime: str, functions: list[str],
        begins_before_daemon: bool) -> None:
    expected_waits = {("lock", function) for function in functions}
    workload = start_workload(runtime)
    if begins_before_daemon:
        workload.start_scenario("deadlock")
    with store.record_in_background("--pid", workload.process.pid):
        if not begins_before_daemon:
            workload.start_scenario("deadlock")
        wait_for_report(store, "lock", lambda waits: expected_waits == {
            wait for wait, seconds in waits.most_common(2) if seconds >= 0.3})
    assert_complete(store, "lock")


NATIVE_WAITS = [("lock", "read_index"), ("lock", "lock_file"), ("pipe", "read_pipe"),
                ("sleep", "sleep_repeatedly"), ("child", "join_thread"),
                ("child", "wait_for_process"), ("other", "wait_for_condition"),
                ("idle", "run_event_loop")]


@pytest.mark.parametrize("runtime, expected_waits", [
    ("c", NATIVE_WAITS),
    ("c-stripped-libc", NATIVE_WAITS),
])
def test_each_native_primitive_has_its_state(store: Store, start_workload: StartWorkload,
                                             runtime: str, expected_waits: list[Wait]) -> None:
    workload = start_workload(runtime)
    workload.start_scenario("primitives")
    with store.record_in_background("--pid", workload.process.pid):
        wait_for_waits(store, expected_waits)
    assert_complete(store, ALL_STATES)


PYTHON_IDLE_FUNCTIONS = ["_worker", "take_job", "select_events", "run_event_loop",
                         "accept_connection", "serve_requests"]
PYTHON_WAITS = [("child", "join_thread"), ("other", "wait_for_event"),
                ("lock", "acquire_semaphore"), ("child", "run_process")]


@pytest.mark.parametrize("runtime, idle_functions, later_waits", [
    ("cpython", PYTHON_IDLE_FUNCTIONS, PYTHON_WAITS),
    ("pypy", PYTHON_IDLE_FUNCTIONS, PYTHON_WAITS),
    ("java", ["java.util.concurrent.ThreadPoolExecutor.getTask", "java.util.TimerThread.mainLoop",
              "Waits.takeJob", "Waits.selectEvents", "Waits.acceptConnection"],
     [("child", "Waits.joinThread"), ("other", "Waits.awaitLatch")]),
    ("ruby", ["Object#take_job", "Object#accept_connection"],
     [("child", "Object#join_thread"), ("other", "block in Object#wait_for_condition")]),
    ("go", ["runtime.stopm", "runtime.sysmon", "runtime.netpoll"], []),
    ("node", ["uv__io_poll", "worker"], [("child", "runProcess")]),
], ids=["cpython", "pypy", "java", "ruby", "go", "node"])
def test_pools_are_idle_and_joins_are_not(store: Store, start_workload: StartWorkload, runtime: str,
                                          idle_functions: list[str],
                                          later_waits: list[Wait]) -> None:
    workload = start_workload(runtime)
    workload.start_scenario("idle")
    with store.record_in_background("--pid", workload.process.pid):
        wait_for_idle_threads(store, idle_functions)
        if later_waits:
            workload.start_scenario("primitives")
            wait_for_waits(store, later_waits)
    assert_complete(store, "idle")


@contextlib.contextmanager
def run_server(cgroup: pathlib.Path, stop_signal: str, *command: object) -> Iterator[None]:
    """Run `command` as nobody in `cgroup`, and send it `stop_signal` when the block exits."""
    arguments = ["timeout", "--foreground", "--signal", stop_signal, SERVER_LIFETIME,
                 *build_cgroup_command(cgroup, *NOBODY, *command)]
    with subprocess.Popen(list(map(str, arguments)), cwd="/", stdin=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            # timeout(1) takes SIGALRM for the end of its duration.
            process.send_signal(signal.SIGALRM)


@pytest.fixture
def server_directory(temp_dir: pathlib.Path) -> pathlib.Path:
    directory = temp_dir / "server"
    directory.mkdir()
    os.chown(directory, 65534, 65534)
    return directory


def test_nginx_without_requests_is_idle(store: Store, cgroup: pathlib.Path,
                                        server_directory: pathlib.Path) -> None:
    configuration = server_directory / "nginx.conf"
    configuration.write_text(f"""
        daemon off;
        pid nginx.pid;
        thread_pool default threads=2;
        events {{}}
        http {{
            access_log off;
            client_body_temp_path body;
            fastcgi_temp_path fastcgi;
            proxy_temp_path proxy;
            scgi_temp_path scgi;
            uwsgi_temp_path uwsgi;
            server {{ listen unix:{server_directory}/socket; }}
        }}""")
    with run_server(cgroup, "TERM", "/usr/sbin/nginx", "-e", "stderr", "-p", server_directory,
                    "-c", configuration):
        wait_until((server_directory / "nginx.pid").exists)
        with store.record_in_background("--cgroup", cgroup):
            wait_for_idle_threads(store, ["ngx_master_process_cycle", "ngx_thread_cond_wait"])
    assert_complete(store, "idle")


def test_postgresql_is_idle_until_pgbench_contends_for_a_row(
        store: Store, cgroup: pathlib.Path, server_directory: pathlib.Path) -> None:
    tools = max(pathlib.Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    data_directory = server_directory / "data"
    client_options = ["--host", server_directory, "--port=5432", "--username=postgres"]
    run_command(*NOBODY, tools / "initdb", "--no-sync", "--auth=trust", "--locale=C",
                "--username=postgres", data_directory, cwd="/")
    script = server_directory / "update.sql"
    script.write_text("BEGIN;\nUPDATE balances SET amount = amount + 1;\n\\sleep 5 ms\nCOMMIT;\n")
    with run_server(cgroup, "QUIT", tools / "postgres", "-D", data_directory, "-h", "", "-p", 5432,
                    "-k", server_directory, "-F", "-c", "log_min_messages=fatal"):
        wait_until(lambda: run_command(tools / "pg_isready", *client_options,
                                       status=None).returncode == 0)
        run_command(tools / "psql", *client_options, "--no-psqlrc", "--command",
                    "CREATE TABLE balances AS SELECT 0 AS amount")
        with store.record_in_background("--cgroup", cgroup):
            wait_for_idle_threads(store, ["CheckpointerMain", "WalWriterMain"])
            with run_in_background(tools / "pgbench", *client_options, "--no-vacuum", "--client=6",
                                   f"--time={SERVER_LIFETIME}", "--file", script, "postgres"):
                # A backend waits for the holder's transaction, or behind one that does.
                wait_for_first_wait(store, ("lock", "LockTuple"), ("lock", "XactLockTableWait"))
                wait_for_waits(store, [("idle", "secure_read")])
    assert_complete(store, ALL_STATES)
