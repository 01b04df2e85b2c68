"""Tests the service, container, script and origin that recordings give to real processes."""

import contextlib
import datetime
import errno
import json
import os
import pathlib
import shutil
import signal
import subprocess
import time

import pytest

from guest import copy_programs
from harness import (BIN, NOBODY, Store, build_cgroup_command, build_user_command, run_command,
                     run_in_background, unused_uids, wait_until)
from test_redaction import SECRET, read_raw_bytes

pytestmark = pytest.mark.usefixtures("shared_symbols")

NOBODY_ID = 65534
SHELL_LOOP = "while :; do :; done"


def read_rows(store, keys, *arguments):
    """Return the rows of `--by=keys`, which are absent while no sample matches."""
    output = store.run_report("--format=json", f"--by={keys}", *arguments, status=None).stdout
    return json.loads(output)["rows"] if output else []


def wait_for_labels(store, keys, expected, *arguments):
    """Wait until the comma-separated `keys` have had each tuple of values in `expected`."""
    labels = set()

    def has_expected_labels():
        labels.update(tuple(row[key] or None for key in keys.split(","))
                      for row in read_rows(store, keys, *arguments))
        return labels >= expected

    try:
        wait_until(has_expected_labels, interval=0.1)
    except AssertionError:
        pytest.fail(f"expected {expected}, got {labels}")
    return labels


def write_program(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.mark.sanitized_if(is_root=True)
@pytest.mark.parametrize("is_root", [True, False])
def test_processes_of_command_are_named_by_what_they_run(store, temp_dir, cgroup, spin_path,
                                                         is_root):
    (temp_dir / "applet").symlink_to(spin_path)
    (temp_dir / "worker.py").write_text("import os\nos.fork()\nwhile True: pass\n")
    write_program(temp_dir / "start", f"""#!/bin/sh
        exec >/dev/null 2>&1
        /usr/bin/python3 -S -W ignore worker.py --key={SECRET} & echo $! >output/worker
        perl -e '1 while "{SECRET}"' {SECRET} &
        ./applet 3600 &
        {SHELL_LOOP}""")
    output_directory = temp_dir / "output"
    output_directory.mkdir()
    (output_directory / "worker").touch()
    (output_directory / "worker").chmod(0o666)
    uid = next(unused_uids)
    prefix = [] if is_root else build_user_command(uid)
    if is_root:
        store.initialize()
    else:
        os.chown(output_directory, uid, uid)
        store = Store(output_directory / "store")
    (temp_dir / "bin").mkdir()
    for name in "sysprofd", "sysprofd-symbols":
        shutil.copy(BIN / name, temp_dir / "bin")
    daemon = [*prefix, temp_dir / "bin/sysprofd", "-d", store.path, "-F", 199, "--"]
    start_time = time.time()
    command = build_cgroup_command(cgroup / "cron.service", *daemon, "setsid", "./start")
    with run_in_background(*command, cwd=temp_dir) as recording:
        try:
            labels = wait_for_labels(store, "service,script", {
                ("worker.py", "worker.py"), ("start", "start"), ("perl", None), ("applet", None)})
            wait_until(lambda: len(read_rows(store, "pid", "script:worker.py")) == 2)
            worker_pid = int(wait_until((output_directory / "worker").read_text))
            shell_pid = os.getpgid(worker_pid)
            os.killpg(shell_pid, signal.SIGKILL)
            recording.wait(timeout=120)
        finally:
            (cgroup / "cgroup.kill").write_text("1")
            wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())

    assert {script for _, script in labels} == {"worker.py", "start", None}
    assert "cron.service" not in {service for service, _ in labels}
    assert str(temp_dir / "applet") in {row["app"] for row in read_rows(store, "app")}
    rows = read_rows(store, "pid", "script:worker.py")
    assert {(row["parent_pid"], row["parent_process"]) for row in rows} == {
        (shell_pid, "start"), (worker_pid, "python3")}
    for row in rows:
        row_time = datetime.datetime.fromisoformat(row["process_start"]).timestamp()
        assert start_time - 2 <= row_time <= time.time()
    stored = read_raw_bytes(store.path)
    assert b"worker.py" in stored and SECRET.encode() not in stored


def test_running_processes_are_named_despite_titles_and_argument_files(store, temp_dir, cgroup):
    titled = write_program(temp_dir / "queue", (
        '#!/usr/bin/perl\n$0 = "queue: a title that is long";\n'
        'print "\\n"; close STDOUT; 1 while 1'))
    # yes(1) stands in for the Java launcher, because it accepts any argument.
    java = shutil.copy("/usr/bin/yes", temp_dir / "java")
    for name, uid in ("own", NOBODY_ID), ("private", 0):
        (temp_dir / name).write_text(f"-ea org.{name}.Main\n")
        (temp_dir / name).chmod(0o600)
        os.chown(temp_dir / name, uid, uid)
    (temp_dir / "link").symlink_to("/usr/bin/perl")
    (temp_dir / "applet").symlink_to("/usr/bin/sleep")
    (temp_dir / "alias").symlink_to("/usr/bin/perl")
    commands = [(cgroup, titled, SECRET),
                (cgroup, "./link", "-e", "sleep 3600"),
                (cgroup, *NOBODY, java, "@own"),
                (cgroup, *NOBODY, java, "@private"),
                (cgroup / "mail@a\\x2db.service", "./applet", 3600),
                (cgroup / "titled.service", "./alias", "-e", '$0 = "retitled"; sleep 3600')]
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(run_in_background(
            *build_cgroup_command(*command), cwd=temp_dir,
            stdout=subprocess.PIPE if titled in command else subprocess.DEVNULL))
            for command in commands]
        processes[0].stdout.readline()
        for process, comm in zip(processes[1:], ("link", "java", "java", "applet", "retitled")):
            wait_until(lambda: pathlib.Path(f"/proc/{process.pid}/comm").read_text() == f"{comm}\n")
        with store.record_in_background("--cgroup", cgroup.name, "--record-cmdline"):
            labels = wait_for_labels(store, "service,script,cmdline", {
                ("queue", "queue", "queue: a title that is long"),
                ("org.own.Main", "org.own.Main", f"{java} @own"),
                ("java", None, f"{java} @private"),
                ("link", None, "./link -e sleep 3600"),
                ("titled.service", None, "retitled"),
                ("mail@a-b.service", None, "./applet 3600")}, "--wall")
    assert "/usr/bin/applet" in {row["app"] for row in read_rows(store, "app", "--wall")}
    assert {script for _, script, _ in labels} == {"queue", "org.own.Main", None}
    rows = read_rows(store, "pid", "--wall", "script:queue")
    assert [(row["pid"], row["parent_pid"]) for row in rows] == [(processes[0].pid, os.getpid())]


def test_process_is_one_row_in_several_recordings(store, spin_process):
    for _ in range(2):
        store.record_pid(spin_process.pid, 0.05, "--no-bpf")
    assert [row["pid"] for row in read_rows(store, "pid")] == [spin_process.pid]


def test_store_is_taken_from_environment(store, temp_dir, spin_path):
    store.initialize()
    run_command(BIN / "sysprofd", "--no-bpf", "--", spin_path, 0.1, cwd=temp_dir,
                env={**os.environ, "SYSPROFD_SESSION_DIR": str(store.path)})
    assert read_rows(store, "service", "service:spin")


def make_root_file_system(path):
    (path / "bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", path / "bin")
    (path / "bin/sh").symlink_to("busybox")
    (path / "job.sh").write_text(SHELL_LOOP)
    return path


def try_remove_cgroup(path):
    """Remove the cgroup `path`, and return False if it still has a task."""
    try:
        path.rmdir()
    except OSError as error:
        assert error.errno == errno.EBUSY
        return False
    return True


def remove_cgroups(name):
    """Remove the cgroup `name` and its descendants from each v1 hierarchy."""
    for mount in map(str.split, open("/proc/mounts")):
        if mount[2] != "cgroup":
            continue
        for path in sorted(pathlib.Path(mount[1], name).glob("**/"), reverse=True):
            wait_until(lambda: try_remove_cgroup(path))


class Podman:
    """Podman with all of its state in `directory`, and its processes below `cgroup`."""

    def __init__(self, directory, cgroup, is_root):
        self.directory, self.cgroup = directory, cgroup
        self.root = make_root_file_system(directory / "rootfs")
        # The default locks are in shared memory, which concurrent tests would race to create.
        (directory / "containers.conf").write_text(
            f'[engine]\nlock_type = "file"\n[network]\nnetwork_config_dir = "{directory}/net"\n')
        self.command = ["env", "-i", "PATH=/usr/bin:/usr/sbin", f"HOME={directory}",
                        f"CONTAINERS_CONF={directory}/containers.conf",
                        f"XDG_RUNTIME_DIR={directory}", "podman", "--root", directory / "storage",
                        "--runroot", directory / "run", "--tmpdir", directory / "tmp",
                        "--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--runtime=runc",
                        "--events-backend=none"]
        self.cgroup_options = [f"--cgroup-parent=/{cgroup.name}"]
        if not is_root:
            run_command("chown", "-R", f"{NOBODY_ID}:{NOBODY_ID}", directory)
            self.command = build_cgroup_command(cgroup, *NOBODY, *self.command)
            self.cgroup_options = []

    def run(self, *arguments):
        return run_command(*self.command, *arguments, cwd=self.directory).stdout.strip()

    def start_container(self, options, *command):
        """Start `command` in a new container, and return the container's id."""
        return self.run("run", "--detach", "--network=none", "--ulimit=nofile=1024:1024",
                        "--ulimit=nproc=1024:1024", *self.cgroup_options, *options, "--rootfs",
                        self.root, *command)

    def remove_all(self):
        self.run("rm", "--all", "--force", "--time=0")
        # A rootless Podman leaves a process that keeps its user namespace alive.
        for path in self.directory.rglob("pause.pid"):
            os.kill(int(path.read_text()), signal.SIGKILL)
        wait_until(lambda: "populated 0" in (self.cgroup / "cgroup.events").read_text())
        remove_cgroups(self.cgroup.name)


@pytest.fixture
def podman(temp_dir, cgroup, is_root):
    instance = Podman(temp_dir / "podman", cgroup, is_root)
    yield instance
    instance.remove_all()


@pytest.mark.parametrize("is_root", [True, False])
def test_podman_container_is_named(store, cgroup, podman):
    podman.start_container(["--name=billing-api", f"--env=KEY={SECRET}"],
                           "/bin/sh", "/job.sh", SECRET)
    # A wait of the rootless pause process would make the daemon index the large podman binary.
    with store.record_in_background("--cgroup", cgroup.name, "--no-off-cpu"):
        wait_for_labels(store, "service,container,script,app",
                        {("billing-api", "billing-api", "job.sh", "/bin/sh")})
    assert SECRET.encode() not in read_raw_bytes(store.path)


@pytest.mark.parametrize("is_root", [True])
def test_daemon_in_privileged_container_names_other_container(store, podman):
    container_id = podman.start_container(["--name=billing-api"], "/bin/sh", "/job.sh")
    pid = podman.run("inspect", "--format={{.State.Pid}}", container_id)
    copy_programs(podman.root, BIN / "sysprofd", BIN / "sysprofd-symbols")
    store.initialize()
    podman.start_container(
        ["--privileged", "--pid=host", "--cgroupns=private", f"--volume={store.path}:/store"],
        BIN / "sysprofd", "--session-dir=/store", "--pid", pid)
    wait_for_labels(store, "service,script", {("billing-api", "job.sh")})


def test_daemon_in_cgroup_namespace_records_paths_of_pid_1(store, cgroup, spin_path):
    store.initialize()
    daemon = store.build_command("sysprofd", "--no-bpf", "--", spin_path, 0.2)
    run_command("unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", '"$@"; exit', "sh",
                *build_cgroup_command(cgroup, "unshare", "--cgroup", *daemon))
    assert f"/{cgroup.name}" in {row["cgroup"] for row in read_rows(store, "cgroup")}
