"""A QEMU guest with Debian's cloud kernel, for tests that change global kernel state."""

import base64
import contextlib
import json
import os
import pathlib
import re
import select
import shutil
import socket
import subprocess
import time

import overlay
from harness import BIN, SOURCE, Store, compile_c, run_command, run_in_background

GUEST = SOURCE / "tests" / "guest"
# The Debian release whose kernel is booted. By default it is the host's release.
SUITE = os.environ.get("SYSPROFD_TEST_KERNEL_SUITE", "")
KERNEL = BIN.parent / f"guest-kernel-{SUITE}".rstrip("-")
MODULES = "af_alg", "algif_hash", "md4", "rmd160", "fuse", "overlay", "irqbypass", "kvm", "kvm-amd"
# Listed in load order; Linux 5.10 has no virtio_pci_* modules. The disks use virtio because the
# NVMe driver of Linux 5.10 loses QEMU's disks across a suspend.
DISK_MODULES = ("virtio_ring", "virtio", "virtio_pci_legacy_dev", "virtio_pci_modern_dev",
                "virtio_pci", "virtio_blk")
# In host seconds, with a margin for a heavily loaded host.
TIMEOUT = 600
KERNEL_PARAMETERS = (
    "console=ttyS0", "quiet", "panic=-1", "mitigations=off", "cryptomgr.notests", "no_timer_check",
    # QEMU caches translated code by virtual address, so ASLR would make it translate every
    # program and library again at each exec.
    "norandmaps")


def copy_programs(root, *programs):
    """Copy `programs` and their shared libraries to the same paths under `root`; return `root`."""
    libraries = re.findall(r"(/\S+) \(0x", run_command("ldd", *programs, status=None).stdout)
    for path in {*map(str, programs), *libraries}:
        copy = root / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    return root


def make_initramfs(directory):
    run_command("flock", BIN.parent, GUEST / "fetch-kernel", KERNEL, SUITE, timeout=TIMEOUT)
    root = directory / "root"
    for name in "bin dev etc modules/disk proc sys sysprofd tmp var/lib".split():
        (root / name).mkdir(parents=True)
    tools = [BIN / name for name in ("sysprofd", "sysprofd-symbols", "test-load-probes")]
    tools.append(compile_c(directory / "stalling_fs", GUEST / "stalling_fs.c", "-lfuse3"))
    copy_programs(root, *tools, "/usr/bin/python3.11", "/usr/bin/ruby3.1", "/usr/bin/setpriv",
                  "/usr/bin/chrt")
    for tool in tools:
        run_command("strip", "--strip-debug", "-o", root / "sysprofd" / tool.name, tool)
        (root / tool.relative_to("/")).unlink()
    shutil.copytree("/usr/lib/python3.11/encodings", root / "usr/lib/python3.11/encodings")
    compile_c(root / "bin/stalled", GUEST / "work.c", "-Wl,--build-id=none")
    with open(root / "bin/stalled", "ab") as file:
        file.write(bytes(1 << 20))
    compile_c(root / "bin/work", GUEST / "work.c")
    compile_c(root / "bin/timing", "timing.c")
    compile_c(root / "bin/wait_times", "wait_times.c")
    compile_c(root / "bin/page_sources", "page_sources.c", "-fno-optimize-sibling-calls")
    compile_c(root / "bin/vmm", GUEST / "vmm.c")
    overlay.build_files(root / "overlay")
    for module in MODULES:
        shutil.copy(next(KERNEL.rglob(f"{module}.ko")), root / "modules")
    for index, module in enumerate(DISK_MODULES):
        for path in KERNEL.rglob(f"{module}.ko"):
            shutil.copy(path, root / f"modules/disk/{index}.ko")
    shutil.copy("/bin/busybox", root / "bin")
    shutil.copy(GUEST / "init", root)
    (root / "bin/sh").symlink_to("busybox")
    (root / "tmp").chmod(0o1777)
    run_command("sh", "-c", "find . | cpio --quiet -o -H newc >../initramfs", cwd=root)
    shutil.rmtree(root)
    return directory / "initramfs"


class Guest:
    """A guest with a persistent disk at /var/lib, and a second disk for exporting stores.

    While a single-CPU guest is not idle, its clock advances by 4 ns per instruction, so sample
    counts, sampling overhead and the daemon's timeouts do not depend on the host's speed or load.
    In that mode QEMU 7.2 starves every CPU but the first, so a guest with a `cpu_count` above 1
    uses the host's clock.
    """

    def __init__(self, directory, initramfs, cpu_count=1):
        self.directory = pathlib.Path(directory)
        self.initramfs = initramfs
        self.cpu_count = cpu_count
        run_command("truncate", "--size=512M", "disk", "export", cwd=directory)
        run_command("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "disk", cwd=directory)

    @contextlib.contextmanager
    def boot_kernel(self):
        """Boot the guest. Leaving the block kills QEMU, which simulates a power failure."""
        options = ["-smp", self.cpu_count]
        kernel_parameters = list(KERNEL_PARAMETERS)
        if self.cpu_count == 1:
            options += ["-icount", "shift=2"]
            # Evaluating the ACPI interrupt routing table takes a fifth of the boot time, but
            # without it the kernel finds only one CPU.
            kernel_parameters.append("pci=noacpi")
        for name in "disk", "export":
            # The host's page cache outlives QEMU, so syncing it would only add latency.
            options += ["-drive", f"file={name},format=raw,if=virtio,cache=unsafe"]
        with run_in_background(
                "qemu-system-x86_64", "-accel", "tcg", "-m", 512, *options,
                "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
                "-qmp", "unix:qmp,server=on,wait=off",
                "-serial", "file:console", "-serial", "stdio", "-initrd", self.initramfs,
                "-kernel", next(KERNEL.glob("boot/vmlinuz-*")),
                "-append", " ".join(kernel_parameters),
                cwd=self.directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as self.qemu:
            assert self.read_line() == b"ready\n"
            yield self

    def read_line(self):
        ready = select.select([self.qemu.stdout], [], [], TIMEOUT)[0]
        line = ready and self.qemu.stdout.readline()
        console = self.directory / "console"
        assert line, f"no response from the guest; console output:\n{console.read_text()}"
        return line

    def send_script(self, script):
        self.qemu.stdin.write(base64.b64encode(script.encode()) + b"\n")
        self.qemu.stdin.flush()

    def read_result(self, script, status=0):
        code, *outputs = self.read_line().split(b",")
        result = subprocess.CompletedProcess(
            script, int(code), *(base64.b64decode(text).decode() for text in outputs))
        assert status in (None, result.returncode), result
        return result

    def run_script(self, script, status=0):
        """Run `script` with sh -e, and assert that it exits with `status` unless that is None."""
        self.send_script(script)
        return self.read_result(script, status)

    def suspend_to_ram(self, seconds):
        """Suspend the guest for `seconds`, and return its Unix times before and afterwards."""
        script = "date +%s; echo mem >/sys/power/state; date +%s"
        with socket.socket(socket.AF_UNIX) as monitor, monitor.makefile() as messages:
            monitor.settimeout(TIMEOUT)
            # An absolute path could exceed the size of sun_path.
            with contextlib.chdir(self.directory):
                monitor.connect("qmp")
            monitor.sendall(b'{"execute": "qmp_capabilities"}\n')
            assert any("return" in json.loads(line) for line in messages)
            self.send_script(script)
            assert any(json.loads(line).get("event") == "SUSPEND" for line in messages)
            time.sleep(seconds)
            monitor.sendall(b'{"execute": "system_wakeup"}\n')
            return [int(line) for line in self.read_result(script).stdout.split()]

    def get_status(self, flags=""):
        return json.loads(self.run_script(f"sysprofd --status --format=json {flags}", None).stdout)

    def load_modules(self, *names):
        for name in names:
            self.run_script(
                f"[ -d /sys/module/{name.replace('-', '_')} ] || insmod /modules/{name}.ko")

    @contextlib.contextmanager
    def override_sysctl(self, name, value):
        old_value = self.run_script(f"sysctl -n {name}; sysctl -qw {name}={value}").stdout.strip()
        try:
            yield
        finally:
            self.run_script(f"sysctl -qw {name}={old_value}")

    def fetch_store(self, path="/var/lib/sysprofd"):
        """Copy the store at `path` to the host, so that reports run under a different kernel."""
        self.run_script(f"tar -C {path} -cf /dev/vdb . 2>/dev/null; sync /dev/vdb")
        copy = self.directory / "store"
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()
        run_command("tar", "-C", copy, "--no-same-owner", "-xf", self.directory / "export")
        return Store(copy)
