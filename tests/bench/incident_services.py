"""Five real services under a light random load, in one cgroup, for the trial in explain.py."""

from __future__ import annotations

import contextlib
import http.client
import os
import pathlib
import queue
import random
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator

from measure import BENCH_DIRECTORY, CGROUP_ROOT, capture_output

SOURCES = BENCH_DIRECTORY / "incidents"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
JDK = pathlib.Path("/usr/lib/jvm/default-java/bin")
REQUESTS_PER_SECOND = 20
CONNECTION_COUNT = 4
START_TIMEOUT = 120
NGINX_CONFIGURATION = """
daemon off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    fastcgi_temp_path fastcgi;
    proxy_temp_path proxy;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {{
        listen 127.0.0.1:{port};
        root .;
        location / {{ try_files /page.html =404; }}
        location /compressed {{ gzip on; gzip_comp_level 9; try_files /page.html =404; }}
    }}
}}
"""


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + START_TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition is still false after {START_TIMEOUT} s")
        time.sleep(0.05)


def is_listening(port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


class UpstreamHandler(socketserver.BaseRequestHandler):
    """Answers the byte `s` after 100 ms, and any other at once."""

    def handle(self) -> None:
        time.sleep(0.1 if self.request.recv(1) == b"s" else 0)
        self.request.sendall(b".")


class Client:
    """Requests `path` at exponentially distributed intervals, and drops what cannot be sent."""

    def __init__(self, port: int, stop_event: threading.Event) -> None:
        self.port, self.stop_event = port, stop_event
        self.path = "/"
        self.rate: float = REQUESTS_PER_SECOND
        self.requests: queue.Queue[str] = queue.Queue(CONNECTION_COUNT)
        for target in [self.schedule_requests] + CONNECTION_COUNT * [self.send_requests]:
            threading.Thread(target=target, daemon=True).start()

    def schedule_requests(self) -> None:
        while not self.stop_event.wait(random.expovariate(self.rate)):
            with contextlib.suppress(queue.Full):
                self.requests.put_nowait(self.path)

    def send_requests(self) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        while not self.stop_event.is_set():
            try:
                connection.request("GET", self.requests.get(), headers={"Accept-Encoding": "gzip"})
                connection.getresponse().read()
            except (OSError, http.client.HTTPException):
                connection.close()

    def select_fault(self, name: str) -> None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", f"/fault/{name}")
            connection.getresponse().read()


class Services:
    """The services run in `cgroup`. Their clients and their upstream server do not."""

    def __init__(self, directory: pathlib.Path, cgroup: pathlib.Path,
                 exit_stack: contextlib.ExitStack) -> None:
        self.directory, self.cgroup, self.exit_stack = directory, cgroup, exit_stack
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.ports = {name: find_free_port() for name in ("api.py", "shop.js", "Billing", "nginx")}
        self.postgres_tools = max(pathlib.Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
        self.postgres_options = ["--host", str(directory), "--port=5432", "--username=postgres"]
        stop_event = threading.Event()
        exit_stack.callback(stop_event.set)
        self.upstream = socketserver.ThreadingTCPServer(("127.0.0.1", 0), UpstreamHandler)
        self.upstream.daemon_threads = True
        threading.Thread(target=self.upstream.serve_forever, daemon=True).start()

        shutil.copytree(SOURCES, directory, dirs_exist_ok=True)
        os.chown(directory, 65534, 65534)
        self.start_python()
        self.start_process("shop.js", shutil.which("node"), "--expose-gc", "shop.js",
                           self.ports["shop.js"])
        capture_output(JDK / "javac", "-d", directory, directory / "Billing.java")
        self.start_process("Billing", JDK / "java", "-Xmx256m", "-XX:-UsePerfData", "-cp",
                           directory, "Billing", self.ports["Billing"])
        self.start_nginx()
        self.start_postgres()
        wait_until(lambda: all(map(is_listening, self.ports.values())))
        self.clients = {name: Client(port, stop_event) for name, port in self.ports.items()}
        # A job's launcher is a shell that reads its commands from a pipe.
        self.start_process("launcher", "/bin/bash", stdin=subprocess.PIPE)

    def start_process(self, name: str, *command: object, stdin: int = subprocess.DEVNULL) -> None:
        self.processes[name] = subprocess.Popen(
            ["sh", "-c", 'echo 0 >"$0"/cgroup.procs; exec "$@"', self.cgroup, *map(str, command)],
            cwd=self.directory, stdin=stdin, stdout=subprocess.DEVNULL)

    def start_python(self) -> None:
        self.start_process("api.py", "/usr/bin/python3", "api.py", self.ports["api.py"],
                           self.upstream.server_address[1])

    def start_nginx(self) -> None:
        words = [f"{random.getrandbits(12):x}" for _ in range(100_000)]
        (self.directory / "page.html").write_text(" ".join(words))
        configuration = self.directory / "nginx.conf"
        configuration.write_text(NGINX_CONFIGURATION.format(port=self.ports["nginx"]))
        self.start_process("nginx", *NOBODY, "/usr/sbin/nginx", "-e", "stderr", "-p",
                           self.directory, "-c", configuration)

    def start_postgres(self) -> None:
        tools, data = self.postgres_tools, self.directory / "data"
        subprocess.run([*NOBODY, tools / "initdb", "--no-sync", "--auth=trust", "--locale=C",
                        "--username=postgres", data], cwd="/", check=True, capture_output=True)
        self.start_process("postgres", *NOBODY, tools / "postgres", "-D", data, "-h", "", "-p",
                           5432, "-k", self.directory, "-F", "-c", "log_min_messages=panic")
        wait_until(lambda: not subprocess.run([tools / "pg_isready", *self.postgres_options],
                                              capture_output=True).returncode)
        capture_output(tools / "pgbench", *self.postgres_options, "--initialize", "postgres")
        load = self.exit_stack.enter_context(subprocess.Popen(
            [tools / "pgbench", *self.postgres_options, "--no-vacuum", "--client=4", "--rate=40",
             "--latency-limit=200", "--time=3600", "postgres"],
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        self.exit_stack.callback(load.kill)

    def run_sql(self, sql: str) -> None:
        capture_output(self.postgres_tools / "psql", *self.postgres_options, "--no-psqlrc",
                       "--command", sql)

    def launch_job(self, command: str) -> None:
        stdin = self.processes["launcher"].stdin
        assert stdin
        stdin.write(f"{command}\n".encode())
        stdin.flush()


@contextlib.contextmanager
def run_services() -> Iterator[Services]:
    cgroup = CGROUP_ROOT / f"sysprofd-bench-{os.getpid()}"

    def remove_cgroup() -> None:
        (cgroup / "cgroup.kill").write_text("1")
        wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for path in sorted(cgroup.glob("**/"), reverse=True):
            path.rmdir()

    with contextlib.ExitStack() as exit_stack:
        # /tmp is often a tmpfs, which has no disk waits.
        directory = exit_stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))
        cgroup.mkdir()
        exit_stack.callback(remove_cgroup)
        yield Services(pathlib.Path(directory), cgroup, exit_stack)


@contextlib.contextmanager
def limit_cpu(services: Services, name: str, cpus: float) -> Iterator[None]:
    """Give the process `name` a CPU quota, with cgroup v1 if that has the cpu controller."""
    pid = str(services.processes[name].pid)
    paths = dict(line.rstrip("\n").split(":", 2)[1:] for line in open(f"/proc/{pid}/cgroup"))
    controllers = next((key for key in paths if "cpu" in key.split(",")), None)
    quota = round(cpus * 100_000)
    if controllers:
        parent = pathlib.Path(f"/sys/fs/cgroup/{controllers}{paths[controllers]}")
        limited, setting = parent / f"{services.cgroup.name}-quota", "cpu.cfs_quota_us"
    else:
        # A threaded child can have a controller while its parent has processes.
        parent = services.cgroup
        limited, setting = parent / "quota", "cpu.max"
    limited.mkdir()
    try:
        if not controllers:
            (limited / "cgroup.type").write_text("threaded")
            for path in CGROUP_ROOT, parent:
                (path / "cgroup.subtree_control").write_text("+cpu")
        (limited / setting).write_text(str(quota))
        (limited / "cgroup.procs").write_text(pid)
        yield
    finally:
        (parent / "cgroup.procs").write_text(pid)
        limited.rmdir()
