"""Runs the ClickHouse cluster `shards` on the loopback interface, in a temporary directory."""

import contextlib
import itertools
import pathlib
import random
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator

PASSWORD = "s3cret"
CONFIG = """<yandex>
<logger><level>warning</level><log>{path}/log</log></logger>
<listen_host>127.0.0.1</listen_host>
<http_port>{http}</http_port><https_port>{https}</https_port><tcp_port>{tcp}</tcp_port>
<openSSL><server>
  <certificateFile>{root}/cert.pem</certificateFile><privateKeyFile>{root}/key.pem</privateKeyFile>
  <verificationMode>none</verificationMode>
</server></openSSL>
<path>{path}/</path><users_config>{root}/users.xml</users_config>
<mark_cache_size>5368709120</mark_cache_size><timezone>Asia/Tokyo</timezone>
<remote_servers><shards>{shards}</shards></remote_servers>
</yandex>"""
SHARD = ("<shard><weight>{1}</weight>"
         "<replica><host>127.0.0.1</host><port>{0}</port></replica></shard>")
USER = """<{0}><password>{1}</password><networks><ip>127.0.0.1</ip></networks>
<profile>{2}</profile><quota>default</quota></{0}>"""
# These two defaults would lose samples silently, so the tools must override them.
USERS = f"""<yandex><profiles>
<default><skip_unavailable_shards>1</skip_unavailable_shards>
  <insert_distributed_sync>0</insert_distributed_sync>
  <connect_timeout_with_failover_ms>120000</connect_timeout_with_failover_ms></default>
<reader><readonly>2</readonly>
  <connect_timeout_with_failover_ms>120000</connect_timeout_with_failover_ms></reader>
</profiles><quotas><default/></quotas><users>
{USER.format("default", "", "default")}{USER.format("reader", PASSWORD, "reader")}
</users></yandex>"""
# An abstract socket reserves each port against other test processes while no server has bound it.
port_locks: list[socket.socket] = []


def find_free_ports() -> Iterator[int]:
    """Yield free ports below the ephemeral range, so that no connection binds them first."""
    for port in random.sample(range(10000, 32768), 1000):
        with contextlib.suppress(OSError):
            port_locks.append(socket.socket(socket.AF_UNIX))
            port_locks[-1].bind(f"\0sysprofd-test-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
            yield port


class Server:
    def __init__(self, path: pathlib.Path, tcp: int, http: int, https: int) -> None:
        self.path, self.tcp_port, self.port = path, tcp, http
        self.url, self.secure_url = f"http://127.0.0.1:{http}", f"https://127.0.0.1:{https}"
        self.process: subprocess.Popen[bytes] | None = None

    def start_process(self) -> None:
        self.process = subprocess.Popen(
            ["/usr/sbin/clickhouse-server", f"--config-file={self.path}/config.xml"],
            cwd=self.path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + 120
        while self.process and self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                self.run_query("SELECT 1")
                return
            time.sleep(0.05)
        raise RuntimeError("clickhouse-server did not start:\n" + (self.path / "log").read_text())

    def kill_process(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def run_query(self, query: str, database: str = "default") -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"{self.url}/?database={database}&insert_distributed_sync=1"
        try:
            with opener.open(url, query.encode(), 300) as response:
                return str(response.read().decode(errors="replace"))
        except urllib.error.HTTPError as error:
            raise RuntimeError(error.read().decode()) from None


class Cluster:
    """A context manager that starts and stops two shards."""

    def __init__(self, root: pathlib.Path) -> None:
        ports = list(itertools.islice(find_free_ports(), 6))
        self.certificate = root / "cert.pem"
        subprocess.run(
            ["/usr/bin/openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes",
             "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1",
             "-keyout", root / "key.pem", "-out", self.certificate],
            check=True, capture_output=True)
        (root / "users.xml").write_text(USERS)
        self.servers = []
        for tcp, http, https in ports[0::2], ports[1::2]:
            path = root / f"shard{len(self.servers)}"
            path.mkdir()
            (path / "config.xml").write_text(CONFIG.format(
                root=root, path=path, tcp=tcp, http=http, https=https,
                shards="".join(SHARD.format(port, 1) for port in ports[:2])))
            self.servers.append(Server(path, tcp, http, https))

    def define_cluster(self, name: str, weights: dict[Server, int]) -> None:
        """Define or redefine the cluster `name` on the running servers. Shards keep their order."""
        shards = "".join(SHARD.format(server.tcp_port, weight)
                         for server, weight in weights.items())
        for server in self.servers:
            (server.path / "conf.d").mkdir(exist_ok=True)
            (server.path / "cluster.tmp").write_text(
                f"<yandex><remote_servers><{name}>{shards}</{name}></remote_servers></yandex>")
            (server.path / "cluster.tmp").rename(server.path / f"conf.d/{name}.xml")
            server.run_query("SYSTEM RELOAD CONFIG")

    def __enter__(self) -> "Cluster":
        with contextlib.ExitStack() as cleanup:
            for server in self.servers:
                cleanup.callback(server.kill_process)
                server.start_process()
            for server in self.servers:
                server.wait_until_ready()
            cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for server in self.servers:
            server.kill_process()
