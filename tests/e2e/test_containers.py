"""Tests programs in separate namespaces, roots and cgroups. test_guest.py covers cgroup v1."""

import os
import shlex
import shutil
import subprocess

import pytest

import overlay
from guest import copy_programs
from harness import BIN, build_cgroup_command, compile_c, run_command, run_in_background

pytestmark = pytest.mark.usefixtures("shared_symbols")

CONTAINER_ID = "0123456789abcdef" * 4
# The image is copied to a file system that is destroyed when the container exits.
MOUNTS = {
    "tmpfs": "mount -t tmpfs none root; cp -a image/. root",
    "overlay": """mount -t tmpfs none root; mkdir root/lower root/upper root/work
        cp -a image/. root/lower
        mount -t overlay -o lowerdir=root/lower,upperdir=root/upper,workdir=root/work none root""",
}
ROOT_COMMANDS = {"chroot": "chroot root", "pivot_root": "cd root; pivot_root . mnt; exec"}


def make_image(directory, name):
    """Create a container image whose /app uses CPU time in the function run_in_`name`()."""
    image = directory / "image"
    for path in image / "bin", image / "mnt", directory / "root":
        path.mkdir(parents=True)
    shutil.copy("/bin/busybox", image / "bin/sh")
    copy_programs(image, "/usr/bin/sleep")
    compile_c(image / "app", "lifecycle.c", f"-DVERSION=run_in_{name}")
    return directory


def run_container(store, directory, cgroup, script, mount="overlay", entry="pivot_root"):
    """Run `script` in a container, flush `store`, and delete the container and its image."""
    cgroup.mkdir(exist_ok=True)
    # On overlayfs, an exited process gets names only if its files predate its mappings by 50 ms.
    setup = f"""{MOUNTS[mount]}; rm -r image; sleep 0.06; echo 0 >{cgroup}/cgroup.procs
        {ROOT_COMMANDS[entry]} /bin/sh -ec "$0" """
    with run_in_background("unshare", "--mount", "--pid", "--fork", "sh", "-ec", setup,
                           f"{script}; echo done; read end", cwd=directory, stdin=subprocess.PIPE,
                           stdout=subprocess.PIPE) as container:
        assert container.stdout.readline() == b"done\n"
        store.run_daemon("--dump")
        container.communicate(b"\n")


def assert_container_symbols(stacks, name, min_count):
    named = stacks.filter_by_frame(f"run_in_{name}")
    assert named.total() >= min_count, stacks.most_common(5)
    named.assert_complete(95)
    frames = {frame for stack in stacks for frame in stack}
    assert {frame for frame in frames if frame.startswith("run_in_") and "[k]" not in frame} == {
        f"run_in_{name}"}
    assert stacks.get_percent(lambda stack: stack[-1].startswith("app+")) < 10


@pytest.mark.sanitized_if(mount="overlay")
@pytest.mark.parametrize("mount, entry", [("tmpfs", "chroot"), ("overlay", "pivot_root")])
def test_containers_with_same_path_and_inode_get_own_symbols(store, temp_dir, cgroup, mount, entry):
    units = {"web": "web.service", "db": f"docker-{CONTAINER_ID}.scope"}
    images = {name: make_image(temp_dir / name, name) for name in units}
    with store.record_in_background("--cgroup", cgroup.name, "--frequency", 999):
        for name, unit in units.items():
            run_container(store, images[name], cgroup / unit, "/app burn_cpu 400", mount, entry)

    rows = store.run_report("--by=cgroup", "-n", "comm:app").stdout
    for name, unit in units.items():
        stacks = store.read_stacks(f"cgroup:{unit}", "comm:app")
        assert_container_symbols(stacks, name, store.get_sample_range(0.4)[0])
        (row,) = (row for row in rows.splitlines() if f"/{cgroup.name}/{unit}" in row)
        assert int(row.split()[0]) == stacks.total()
    assert store.read_stacks(f"cgroup:/{cgroup.name}", "comm:app") == store.read_stacks("comm:app")


@pytest.mark.parametrize("command", ["/app burn_cpu 5", "/bin/sh -c '/app burn_cpu 5; true'"])
def test_five_millisecond_container_processes_are_symbolized(store, temp_dir, cgroup, command):
    image = make_image(temp_dir, "short_lived")
    with store.record_in_background("--cgroup", cgroup.name, "--frequency", 999):
        run_container(store, image, cgroup, f"for i in {'i ' * 60}; do {command}; done")
    assert_container_symbols(store.read_stacks(f"cgroup:/{cgroup.name}", "comm:app"),
                             "short_lived", store.get_sample_range(0.3)[0])


def test_overlayfs_copy_up_gives_no_wrong_symbols(store, temp_dir, cgroup):
    files = overlay.build_files(temp_dir / "files")
    # temp_dir may itself be on overlayfs, which cannot be used as an upper layer.
    run_command(
        "unshare", "--mount", "sh", "-ec",
        f"""mkdir layers; mount -t tmpfs none layers; echo 0 >{cgroup}/cgroup.procs; exec "$@" """,
        "sh", files / "overlay-scenarios", files,
        temp_dir / "layers", "--session-dir", store.path, "--cgroup", cgroup.name, cwd=temp_dir,
        env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"})
    overlay.assert_all_scenarios(store.read_stacks())


@pytest.mark.parametrize("has_exited", [False, True])
def test_library_overwritten_in_same_timer_tick_gives_no_wrong_symbols(store, temp_dir, has_exited):
    """File timestamps advance at timer ticks, so the new ctime can precede the mapping's time."""
    overlay.build_files(temp_dir / "files")
    # The second copy has no build id, so only its code distinguishes the two builds.
    program = """import ctypes, os, pathlib
for suffix in "", "-no-id":
    contents = pathlib.Path(f"files/new{suffix}.so").read_bytes()
    library = ctypes.CDLL(f"root/old{suffix}.so")
    os.write(os.open(f"root/old{suffix}.so", os.O_WRONLY), contents)
    library.burn_cpu()
os.system(os.environ.get("FLUSH_COMMAND", "true"))"""
    command = ["unshare", "--mount", "sh", "-ec",
               f'{overlay.MOUNT_SCRIPT}; eval "$1"; /usr/bin/python3 -c "$0"; eval "$2"', program]
    environment = store.build_flush_environment()
    if has_exited:
        # The shell outlives the program, so the recorder can still open the libraries.
        status_command = shlex.join(
            map(str, store.build_command("sysprofd", "--status", "--format=json")))
        pid_filter = r"""sed -nE 's/.*"(recorder_)?pid": ([0-9]+).*/\2/p'"""
        command += [f"pids=$({status_command} | {pid_filter})"
                    "; kill -STOP $pids; trap 'kill -CONT $pids' EXIT",
                    f"kill -CONT $pids; {environment.pop('FLUSH_COMMAND')}"]
    # The samples must fit into the ring buffer of a stopped recorder.
    store.record_command(*command, flags=["--frequency", 333], cwd=temp_dir, env=environment)
    stacks = store.read_stacks("lib-image:*/old*.so")
    assert stacks.total() > 20 and not stacks.filter_by_frame("run_in_newer")


def test_exited_process_in_existing_cgroup_gets_that_cgroup(store, temp_dir, cgroup):
    program = compile_c(temp_dir / "lifecycle", "lifecycle.c", "-pthread")
    (cgroup / "idle").mkdir()
    with store.record_in_background("--cgroup", cgroup.name, "--frequency", 999):
        with store.pause_daemon():
            run_command(*build_cgroup_command(cgroup / "idle", program, "burn_cpu", 50))
    stacks = store.read_stacks("comm:lifecycle")
    assert stacks and stacks == store.read_stacks("comm:lifecycle", f"cgroup:/{cgroup.name}/idle")


def test_python_installed_only_in_container_is_symbolized(store, temp_dir, cgroup):
    image = make_image(temp_dir, "python") / "image"
    copy_programs(image, "/usr/bin/python3.11")
    shutil.copytree("/usr/lib/python3.11/encodings", image / "opt/lib/python3.11/encodings")
    (image / "opt/bin").mkdir()
    (image / "usr/bin/python3.11").rename(image / "opt/bin/python3")
    (image / "job.py").write_text(
        "import time\ndef inside():\n for _ in range(99999): pass\n"
        "while time.process_time() < 1: inside()\n")
    with store.record_in_background("--cgroup", cgroup.name, "--frequency", 999):
        run_container(store, temp_dir, cgroup, "PYTHONHOME=/opt /opt/bin/python3 -S /job.py")
    stacks = store.read_stacks("image:/opt/bin/python3")
    assert stacks.filter_by_frame("inside_[j]").total() > 400, stacks.most_common(5)
    assert stacks.filter_by_frame("Py_BytesMain").total() > 0.9 * stacks.total()


def test_process_that_chroots_to_empty_directory_is_symbolized(store, temp_dir):
    (temp_dir / "empty").mkdir()
    store.record_command("/usr/bin/python3", "-c", "import os, time\nos.chroot('empty')\n"
                         "while time.process_time() < 0.4: sum(range(9999))", cwd=temp_dir)
    stacks = store.read_stacks()
    assert stacks.filter_by_frame("Py_BytesMain").total() > 0.9 * stacks.total() > 250
