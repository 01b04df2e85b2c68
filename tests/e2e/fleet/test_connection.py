"""Tests the URLs, credentials and arguments of syspush and sysreport --fleet."""

import http.server
import os
import re
import socket
import threading

from clickhouse import PASSWORD
from fleet.helpers import START_TIME, create_fixture_store, replay_recording
from harness import BIN, run_command


def test_child_processes_do_not_inherit_password(fleet, recordings, store, temp_dir):
    replay_recording(recordings[0], store, "host", START_TIME, 60)
    for cache_file in store.path.glob("symbols/*.jumps"):
        cache_file.unlink()
    run_command("strace", "-fv", "-s100", "-e", "execve", "-o", temp_dir / "calls",
                *fleet.build_command(store), status=None, env={"SYSPROFD_FLEET_PASSWORD": ""})
    parent_call, *children = re.findall(r"execve\(.*", (temp_dir / "calls").read_text())
    assert "PASSWORD" in parent_call and children and "PASSWORD" not in "".join(children)


def test_tls_certificates_and_credentials_are_checked(cluster, fleet, temp_dir):
    fleet.push_store(create_fixture_store(temp_dir / "store", "web1"))
    url = f"{cluster.servers[0].secure_url}/?database={fleet.database}"

    def run_fleet_report(url, status, **variables):
        env = os.environ | {f"SYSPROFD_FLEET_{key}": str(value) for key, value in variables.items()}
        result = run_command(BIN / "sysreport", "--fleet", url, status=status, env=env)
        assert PASSWORD not in result.stdout + result.stderr
        return result.stdout + result.stderr

    ca_variable = {"CA": cluster.certificate}
    assert "certificate" in run_fleet_report(url, 1)
    assert "certificate" in run_fleet_report(url.replace("127.0.0.1", "localhost"), 1,
                                             **ca_variable)
    assert "Samples: 2700" in run_fleet_report(url, 0, USER="reader", PASSWORD=PASSWORD,
                                               **ca_variable)
    assert "rejected the credentials" in run_fleet_report(url, 1, USER="reader", PASSWORD="no",
                                                          **ca_variable)
    for password, status in (PASSWORD, 0), ("wrong", 1):
        (temp_dir / "netrc").write_text(
            f"\r\nmachine 127.0.0.1 login reader password {password}\r\n")
        run_fleet_report(url, status, NETRC=temp_dir / "netrc", **ca_variable)
    assert "command line" in run_fleet_report(url.replace("//", f"//reader:{PASSWORD}@"), 1)
    assert "command line" in run_fleet_report(f"{url}&password={PASSWORD}", 1)
    assert "syspush --init" in run_fleet_report(cluster.servers[0].url + "?database=missing", 1)
    for arguments, expected_message in [([], "created with --cluster"),
                                        (["--cluster=x"], "no cluster 'x'")]:
        assert expected_message in run_command(BIN / "syspush", "--init", *arguments, fleet.urls[0],
                                               status=1).stderr


def test_invalid_arguments_are_rejected(temp_dir):
    store = create_fixture_store(temp_dir / "store", "web1")
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused_socket.getsockname()[1]}"
        for arguments, expected_message in [
            ("-d", "no addresses"), ("--format=gmon -o /dev/null", "no addresses"),
            ("-g", "no source lines"), ("--by=tid", "no processes"), ("cpu:0", "cpu: does not"),
            ("--native", "interpreters"), ("--sessions", "does not apply to --fleet"),
            ("pid:1", "pid: does not"), ("--by=pid", "--by=pid"),
            ("--by=cmdline", "no command lines"), ("-l", "connect"),
        ]:
            result = run_command(BIN / "sysreport", "--fleet", url, *arguments.split(), status=1)
            assert expected_message in result.stderr
        # The same socket, with an address syntax that sysreport does not classify as loopback.
        result = run_command(BIN / "sysreport", "--fleet", url.replace(
            "127.0.0.1", "[::ffff:127.0.0.1]"), status=1, env={"SYSPROFD_FLEET_PASSWORD": PASSWORD})
        assert "use https://" in result.stderr
        for arguments, expected_message in [
            ([], "specify one server URL"), ([url[7:]], "must be a URL"), ([url + "?x=1"], "only"),
            ([url + "?database=a;b"], "only"),
            (["--label=a", url], "KEY=VALUE"), (["--label=a=1", "--label=a=2", url], "twice"),
            (["--session=previous", url], "renamed"), (["--keep=9d", url], "--init"),
            (["--upgrade", url], "send no samples"),
        ]:
            assert expected_message in run_command(*store.build_command("syspush", *arguments),
                                                   status=1).stderr
    assert "has no user 'billing'" in store.run_report("user:billing", status=1).stderr
    assert "label: applies only to a fleet" in store.run_report("label:a=b", status=1).stderr
    assert "the closest is host:web1" in store.run_report("host:web2", status=1).stderr
    assert store.read_stacks("host:web*").total() == 2000
    loader_log = store.run_report(env=os.environ | {"LD_DEBUG": "files"}).stderr
    assert "libsqlite3" in loader_log and "libcurl" not in loader_log


def test_non_clickhouse_server_is_rejected(temp_dir):
    class HtmlHandler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            # Closing a socket with unread data would reset the connection.
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"<html>Welcome</html>")

    store = create_fixture_store(temp_dir / "store", "web1")
    with http.server.HTTPServer(("127.0.0.1", 0), HtmlHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        result = run_command(
            *store.build_command("syspush", f"http://127.0.0.1:{server.server_port}"), status=1)
    assert "not valid ClickHouse RowBinary" in result.stderr
