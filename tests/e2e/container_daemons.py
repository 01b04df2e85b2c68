"""Tests with private instances of dockerd and containerd. tests/matrix/containers runs them."""

import contextlib
import subprocess

import pytest

from harness import run_command, wait_until
from test_redaction import SECRET, read_raw_bytes
from test_services import make_root_file_system, remove_cgroups, wait_for_labels

pytestmark = pytest.mark.usefixtures("shared_symbols")

JOB = ["/bin/sh", "/job.sh"]


@contextlib.contextmanager
def run_server(command, probe_command):
    """Start `command`, wait until `probe_command` succeeds, and terminate it after the block."""
    def is_ready():
        assert server.poll() is None, f"{command[0]} exited"
        return run_command(*probe_command, status=None).returncode == 0

    with subprocess.Popen([str(argument) for argument in command]) as server:
        try:
            wait_until(is_ready, interval=0.2)
            yield
        finally:
            server.terminate()


@pytest.fixture
def containerd_socket(temp_dir, cgroup):
    socket = temp_dir / "containerd.sock"
    (temp_dir / "containerd.toml").write_text(
        'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", '
        '"io.containerd.internal.v1.opt"]\n')
    with run_server(["containerd", "--config", temp_dir / "containerd.toml", "--address", socket,
                     "--root", temp_dir / "root", "--state", temp_dir / "state"],
                    ["ctr", "--address", socket, "version"]):
        yield socket
    remove_cgroups(cgroup.name)


def test_docker_container_is_named(store, temp_dir, cgroup, containerd_socket):
    host = f"--host=unix://{temp_dir}/docker.sock"
    docker = ["docker", host, "--config", temp_dir / "client"]
    (temp_dir / "docker.json").write_text(f'{{"deprecated-key-path": "{temp_dir}/key.json"}}')
    run_command("tar", "-C", make_root_file_system(temp_dir / "rootfs"), "-cf",
                temp_dir / "image.tar", ".")
    with run_server(["dockerd", host, "--config-file", temp_dir / "docker.json",
                     "--containerd", containerd_socket, "--data-root", temp_dir / "data",
                     "--exec-root", temp_dir / "exec", "--pidfile", temp_dir / "docker.pid",
                     "--storage-driver=vfs", "--bridge=none", "--iptables=false",
                     "--ip-forward=false", "--ip-masq=false", f"--cgroup-parent=/{cgroup.name}",
                     "--exec-opt=native.cgroupdriver=cgroupfs"], [*docker, "info"]):
        run_command(*docker, "import", temp_dir / "image.tar", "job")
        with store.record_in_background("--cgroup", cgroup.name):
            run_command(*docker, "run", "--detach", "--pull=never", "--network=none",
                        "--stop-signal=KILL", "--name=billing-api", f"--env=KEY={SECRET}",
                        "job", *JOB)
            wait_for_labels(store, "service,container,script",
                            {("billing-api", "billing-api", "job.sh")})
    assert SECRET.encode() not in read_raw_bytes(store.path)


@pytest.mark.parametrize("container_id, annotations, expected_name", [
    ("billing-api", {}, "billing-api"),
    ("3f" * 32, {}, "3f" * 6),
    ("4e" * 32, {"sandbox-namespace": "shop", "sandbox-name": "billing-7d9f8b6c5d-x2k4q",
                 "container-name": "api"}, "shop/billing/api")])
def test_containerd_container_is_named(store, temp_dir, cgroup, containerd_socket, container_id,
                                       annotations, expected_name):
    ctr = ["ctr", "--address", containerd_socket, "--namespace", temp_dir.name.replace("_", "0")]
    options = [f"--annotation=io.kubernetes.cri.{key}={value}"
               for key, value in annotations.items()]
    run_command(*ctr, "run", "--detach", "--null-io", f"--cgroup=/{cgroup.name}/{container_id}",
                *options, "--rootfs", make_root_file_system(temp_dir / "rootfs"), container_id,
                *JOB)
    try:
        with store.record_in_background("--cgroup", cgroup.name):
            wait_for_labels(store, "service,container,script",
                            {(expected_name, expected_name, "job.sh")})
    finally:
        run_command(*ctr, "task", "delete", "--force", container_id)
        run_command(*ctr, "container", "delete", container_id)
