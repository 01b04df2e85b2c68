"""Tests that need a different kernel, or that change kernel state and so cannot run on the host."""

import contextlib
import json
import os
import random
import re
import time

import pytest

import overlay
import page_sources
from guest import TIMEOUT, Guest, make_initramfs
from harness import NOBODY, SOURCE, wait_until
from waits import read_state_seconds

POWER_FAILURE_COUNT = int(os.environ.get("SYSPROFD_TEST_POWER_CUTS", 1))
FREQUENCY = 999
# On the host's clock a sample costs about 1 ms, and several times that on a loaded host. At 99 Hz
# or less, the daemon would subsample to stay within its CPU limit.
SMP_FREQUENCY = 100
USER_HZ = 100
NO_HOOKS = "--no-off-cpu --no-memory"
CPU_1 = "/sys/devices/system/cpu/cpu1/online"

# A single pytest-xdist worker builds the initramfs and boots the guests.
pytestmark = pytest.mark.xdist_group("guest")


@pytest.fixture(scope="module")
def initramfs(tmp_path_factory):
    path = make_initramfs(tmp_path_factory.mktemp("initramfs"))
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def guest(tmp_path_factory, initramfs):
    with Guest(tmp_path_factory.mktemp("guest"), initramfs).boot_kernel() as booted_guest:
        yield booted_guest


@pytest.fixture(scope="module")
def smp_guest(tmp_path_factory, initramfs):
    with Guest(tmp_path_factory.mktemp("smp-guest"), initramfs,
               cpu_count=2).boot_kernel() as booted_guest:
        yield booted_guest


@contextlib.contextmanager
def record_guest(guest, session, flags="", frequency=FREQUENCY, has_hooks=False):
    """Run the daemon for the block. Tests share one store, because indexing the kernel is slow.

    `has_hooks` is off by default, because verifying their BPF programs is slow under emulation.
    """
    flags += "" if has_hooks else f" {NO_HOOKS}"
    guest.run_script(f"sysprofd --start --session {session} --frequency {frequency} {flags}")
    try:
        yield
    finally:
        guest.run_script(f"sysprofd --stop --session {session}")


def build_work_script(name, kind="user", milliseconds=100, argument="", prefix=""):
    """Return a script that runs tests/guest/work.c with the command name `name`."""
    return f"ln -sf /bin/work /tmp/{name}; {prefix} /tmp/{name} {kind} {milliseconds} {argument}"


def assert_complete_stacks(stacks, function="in_user"):
    function_stacks = stacks.filter_by_frame(function)
    assert function_stacks.total() >= 30, stacks
    assert (function_stacks.get_percent(lambda stack: stack[1] == "_start" and "main" in stack)
            > 95), function_stacks


def test_verifier_accepts_every_bpf_program(guest):
    result = guest.run_script("test-load-probes")
    names = [path.name.split(".")[0] for path in SOURCE.glob("daemon/**/*.bpf.c")]
    # This is not a runtime BPF program; the usercopy test below covers it.
    names.remove("kernel_text")
    assert not result.stderr
    assert sorted(result.stdout.splitlines()) == sorted(f"{name}: loaded" for name in names)


def test_bpf_is_disabled_only_on_kernels_with_usercopy_deadlock(guest):
    # For this kernel version, only disassembly shows whether the deadlock is fixed.
    guest.run_script("""
        cd /tmp; echo 5.14.0-284.el9.x86_64 >release
        grep -A1 -F -e find_vm -e __check_object_size -e check_heap_object -e s_read \\
            /proc/kallsyms >all
        grep -v -e __check_object_size -e check_heap_object -e find_vm all |
            sed 's/ ksys_read$/ __check_object_size/; s/ vfs_read$/ find_vmap_area/' >unfixed""")
    # In `unfixed`, __check_object_size names real code that calls find_vmap_area unconditionally.
    for symbols, has_fault in ("all", False), ("unfixed", True):
        guest.run_script(f"""unshare -m sh -ec '
            mount --bind /tmp/release /proc/sys/kernel/osrelease
            mount --bind /tmp/{symbols} /proc/kallsyms
            sysprofd --start --no-vmlinux {NO_HOOKS} --session usercopy'""")
        status = guest.get_status("--session usercopy")
        guest.run_script("sysprofd --stop --session usercopy")
        assert status["stacks"] == ("kernel" if has_fault else "bpf"), status
        assert ("BPF can deadlock this kernel" in " ".join(status["notes"])) == has_fault, status


def test_systemd_unit_limits_and_capabilities_allow_bpf(guest):
    unit = (SOURCE / "dist/sysprofd.service.in").read_text()
    capabilities = ",+".join(["-all", *re.findall(r"CAP_(\w+)", "".join(
        re.findall(r"^CapabilityBoundingSet=.*\n", unit, re.M)))]).lower()
    # The default of systemd 247, which Debian ships with Linux 5.10, is 64 KB.
    limit = "unlimited" if "\nLimitMEMLOCK=infinity\n" in unit else 64
    guest.run_script(f"""
        ulimit -l {limit}; /usr/bin/setpriv --bounding-set={capabilities} --no-new-privs \\
            sysprofd --start --session unit""")
    try:
        status = guest.get_status("--session unit")
        limits = guest.run_script(f"cat /proc/{status['pid']}/limits").stdout
    finally:
        guest.run_script("sysprofd --stop --session unit")
    assert status["stacks"] == "bpf", status
    assert re.search("Max locked memory +unlimited", limits)


def test_command_has_complete_stacks_with_interpreter_frames(guest):
    # BPF verification is slow under emulation, so the scripts wait for a flush between two calls.
    flush_call = 'system("sysprofd --dump --session command")'
    guest.run_script(f"""
        printf 'def inner():\n for _ in range(200000): pass\ndef outer(): inner()\n' >/a.py
        echo 'import posix; inner(); posix.{flush_call}; outer()' >>/a.py
        echo 'def inner; i = 0; i += 1 while i < 400000; end; def outer; inner; end' >/a.rb
        echo 'inner; {flush_call}; outer' >>/a.rb
        sysprofd -d /var/lib/sysprofd --session command {NO_HOOKS} -- sh -ec \
            'work user 100; python3.11 -IS /a.py; ruby3.1 --disable-gems /a.rb'""")
    stacks = guest.fetch_store().read_stacks("session:command")
    assert_complete_stacks(stacks.filter_by(lambda stack: stack[0] == "work"))
    for comm in "python3.11", "ruby3.1":
        process_stacks = stacks.filter_by(lambda stack: stack[0] == comm)
        named_stacks = process_stacks.filter_by(
            lambda stack: re.search(r"outer_\[j\];[^;]*inner_\[j\]", ";".join(stack)))
        assert named_stacks.total() > 30, process_stacks
        named_stacks.assert_complete(99)


def test_system_wide_recording_has_complete_stacks(guest):
    with record_guest(guest, "machine", has_hooks=True):
        assert guest.get_status("--session machine")["stacks"] == "bpf"
        guest.run_script("work user 100; work zeros 100")
        # The flush waits for the symbol indexer, which would keep the CPU busy.
        guest.run_script("sysprofd --dump --session machine; work idle 800")
    store = guest.fetch_store()
    stacks = store.read_stacks("session:machine")
    assert_complete_stacks(stacks)
    assert_complete_stacks(stacks.filter_by_frame("vfs_read_[k]"), "read_zero_[k]")
    # An interrupt of the idle CPU 0 has the boot code among its callers.
    idle_stacks = store.read_stacks("session:machine",
                                    "cpu:0").filter_by_frame("cpu_startup_entry_[k]")
    idle_stacks.assert_min_percent(99, lambda stack: "start_kernel_[k]" in stack)


def test_unloaded_modules_and_bpf_programs_keep_symbols(guest):
    flush_command = "sysprofd --dump --session loadable"
    # Each module load makes the recorder reread kallsyms. A low frequency limits the number of
    # samples that are lost during that read.
    with record_guest(guest, "loadable", frequency=260):
        guest.run_script("insmod /modules/af_alg.ko; insmod /modules/algif_hash.ko")
        for name in "rmd160", "md4":
            guest.run_script(f"""
                insmod /modules/{name}.ko; {build_work_script("unseen", "hash", 50, name)}
                {flush_command}; {build_work_script(name, "hash", 200, name)}; {flush_command}
                rmmod {name}""")
        # The second module reuses the addresses of the first while the recorder is suspended.
        pids = "{pid} {recorder_pid}".format(**guest.get_status("--session loadable"))
        guest.run_script(f"""
            {flush_command}; kill -STOP {pids}
            insmod /modules/md4.ko; {build_work_script("swapped", "hash", 200, "md4")}
            rmmod md4; insmod /modules/rmd160.ko; kill -CONT {pids}; {flush_command}; rmmod rmd160
            {build_work_script("first", "bpf", 200, "first")}
            {build_work_script("second", "bpf", 200, "second")}""")
    stacks = guest.fetch_store().read_stacks("session:loadable")
    for comm, name, other in (("md4", "md4_(transform|update)_", "rmd160"),
                              ("rmd160", "rmd160_transform_", "md4"),
                              ("swapped", r"\[kernel\]|md4_", "rmd160"),
                              ("first", "bpf_prog_[0-9a-f]+_first_", "_second_[k]"),
                              ("second", "bpf_prog_[0-9a-f]+_second_", "_first_[k]")):
        process_stacks = stacks.filter_by(lambda stack: stack[0] == comm)
        assert not process_stacks.filter_by(lambda stack: other in ";".join(stack))
        assert (process_stacks.filter_by(lambda stack: re.match(name, stack[-1])).total()
                > 10), process_stacks


def build_cpu_1_script(name):
    """Return a script that runs on CPU 1 for 80 samples at SMP_FREQUENCY."""
    return build_work_script(name, milliseconds=80 * 1000 // SMP_FREQUENCY, prefix="taskset 2")


def assert_cpu_1_stacks(stacks):
    """Check the samples of build_cpu_1_script().

    On a loaded host, the guest's ring buffer can overflow and lose an mmap record. Stacks are then
    marked as truncated until the recorder has read the mappings again.
    """
    assert_complete_stacks(stacks.filter_by(lambda stack: "[truncated]" not in stack))


@contextlib.contextmanager
def expect_recorder_restart(guest, session):
    """After the block, wait until a new recorder is draining the ring buffers of both CPUs."""
    flags = f"--session {session}"
    old_status = guest.get_status(flags)
    yield old_status

    def has_restarted():
        status = guest.get_status(flags)
        return status["recorder_pid"] != old_status["recorder_pid"] and status["cpus"] == 2

    wait_until(has_restarted, TIMEOUT)
    guest.run_script(f"sysprofd --dump {flags}")


def test_hotplugged_cpus_are_sampled(smp_guest):
    smp_guest.run_script(f"echo 0 >{CPU_1}")
    with record_guest(smp_guest, "cpus", frequency=SMP_FREQUENCY):
        with expect_recorder_restart(smp_guest, "cpus") as old_status:
            smp_guest.run_script(f"echo 1 >{CPU_1}")
        assert old_status["cpus"] == 1
        smp_guest.run_script(build_cpu_1_script("late"))
        with expect_recorder_restart(smp_guest, "cpus"):
            smp_guest.run_script(f"echo 0 >{CPU_1}; echo 1 >{CPU_1}")
        smp_guest.run_script(build_cpu_1_script("again"))
    store = smp_guest.fetch_store()
    for name in "late", "again":
        assert_cpu_1_stacks(store.read_stacks("session:cpus", "cpu:1", f"comm:{name}"))


def test_process_is_sampled_on_previously_offline_cpu(smp_guest):
    pid = int(smp_guest.run_script(f"""mkfifo /tmp/start /tmp/done
        (read line </tmp/start; {build_cpu_1_script("followed")}; : >/tmp/done
         exec sleep inf) >/dev/null 2>&1 &
        echo $!""").stdout)
    with record_guest(smp_guest, "followed", f"--pid {pid}", SMP_FREQUENCY):
        with expect_recorder_restart(smp_guest, "followed"):
            smp_guest.run_script(f"echo 0 >{CPU_1}; echo 1 >{CPU_1}")
        smp_guest.run_script("echo >/tmp/start; cat /tmp/done")
    smp_guest.run_script(f"kill {pid}")
    assert_cpu_1_stacks(
        smp_guest.fetch_store().read_stacks("session:followed", "cpu:1", "comm:followed"))


def test_kptr_restrict_hides_symbols_only_while_set(guest):
    record_command = f"sysprofd -d /tmp/hidden {NO_HOOKS} -- work zeros 100"
    with guest.override_sysctl("kernel.kptr_restrict", 2):
        guest.run_script(record_command)
    guest.run_script(record_command)
    store = guest.fetch_store("/tmp/hidden")
    hidden_stacks = store.read_stacks("session:previous")
    assert (hidden_stacks.get_percent(lambda stack: stack[-1].startswith("[kernel]"))
            > 50), hidden_stacks
    assert store.run_report("session:previous").stdout.count("kptr_restrict") == 1
    assert_complete_stacks(store.read_stacks(), "read_zero_[k]")


def test_samples_in_bpf_system_calls_have_complete_stacks(guest):
    result = guest.run_script(
        f"sysprofd -d /var/lib/sysprofd --session blocked {NO_HOOKS} -- timing bpf 0.5")
    assert "BPF" not in result.stderr
    stacks = guest.fetch_store().read_stacks("session:blocked")
    assert stacks.get_split_percent("look_up_elements", "run_main_loop") == pytest.approx(
        75, abs=10)
    syscall_stacks = stacks.filter_by_frame("bpf_map_copy_value_[k]")
    assert syscall_stacks.total() > 20, stacks.count_leaves()
    assert syscall_stacks.get_percent(lambda stack: stack[1] == "_start"
                                      and "look_up_elements" in stack) > 95


def test_lowered_max_sample_rate_is_respected_and_throttling_is_counted(guest):
    frequency, milliseconds = 2000, 200
    with record_guest(guest, "throttled", frequency=frequency), \
            guest.override_sysctl("kernel.perf_event_max_sample_rate", 100):
        guest.run_script(f"work user {milliseconds}; sysprofd --dump --session throttled")
        status = guest.get_status("--session throttled")
        result = guest.run_script(f"sysprofd -d /var/lib/sysprofd --session slow {NO_HOOKS} true")
    assert "100 Hz" in result.stderr and "perf_event_max_sample_rate" in result.stderr
    store = guest.fetch_store()
    sample_count = store.read_stacks("session:throttled", "comm:work").total()
    expected = frequency * milliseconds / 1000
    tolerance = 4 * expected ** 0.5
    # In each tick at 250 Hz, the kernel allows one sample from each of the daemon's two timers.
    # Linux 5.10 allows two.
    assert 30 < sample_count < expected / 2 + tolerance, status
    assert sample_count + status["throttled"] > expected - tolerance, status
    assert "Throttled" in store.run_report("session:throttled").stdout


@pytest.mark.parametrize("paranoid, mlock_kb, expected_cause, expected_advice", [
    (3, 516, "perf_event_paranoid is 3", "set it to 2"),
    (2, 4, "cannot lock", "perf_event_mlock_kb"),
])
def test_permission_error_is_one_line_with_cause_and_advice(
        guest, paranoid, mlock_kb, expected_cause, expected_advice):
    with guest.override_sysctl("kernel.perf_event_paranoid", paranoid), \
            guest.override_sysctl("kernel.perf_event_mlock_kb", mlock_kb):
        result = guest.run_script(
            f"cd /tmp; ulimit -l 0; /usr/bin/{' '.join(NOBODY)} sysprofd -- echo ran", status=1)
    (line,) = result.stderr.splitlines()
    assert expected_cause in line and expected_advice in line and not result.stdout
    guest.run_script("test ! -e /tmp/sysprofd_data")


def test_timestamps_follow_wall_clock_jumps(guest):
    time_ranges = {}
    with record_guest(guest, "clock"):
        for name, jump_seconds in [("before", 0), ("ahead", 7200), ("behind", -10800),
                                   ("again", 3660)]:
            # date reads a clock that lags by up to two ticks, so it runs well after the workload.
            time_ranges[name] = guest.run_script(f"""
                [ {jump_seconds} = 0 ] || date -s @$(($(date +%s) + {jump_seconds})) >/dev/null
                sysprofd --dump --session clock; date +%s; {build_work_script(name)}
                sleep 0.02; date +%s; sysprofd --dump --session clock""").stdout.split()
    store = guest.fetch_store()
    for name, (start_time, end_time) in time_ranges.items():
        process_stacks = store.read_stacks("session:clock", f"comm:{name}")
        assert_complete_stacks(process_stacks)
        assert process_stacks == store.read_stacks("session:clock", f"comm:{','.join(time_ranges)}",
                                                   f"since:@{start_time}",
                                                   f"until:@{int(end_time) + 1}")


def test_clock_step_is_located_while_recorder_is_starved(guest):
    """The guest has one CPU, so the recorder cannot run until the real-time shell exits."""
    with record_guest(guest, "starved"):
        step_time = int(guest.run_script(f"""/usr/bin/chrt --fifo 50 sh -c '
            {build_work_script("early")}; time=$(($(date +%s) + 7200))
            date -s @$time >/dev/null; {build_work_script("late")}; echo $time'""").stdout)
    with record_guest(guest, "stopped"):
        recorder_pid = guest.get_status("--session stopped")["recorder_pid"]
        guest.run_script(f"""kill -STOP {recorder_pid}; sleep 0.1
            date -s @$(($(date +%s) + 7200)); {build_work_script("stopped")}
            kill -CONT {recorder_pid}""")
    store = guest.fetch_store()
    for name, times in ("early", f"until:@{step_time - 3600}"), ("late", f"since:@{step_time}"):
        process_stacks = store.read_stacks("session:starved", f"comm:{name}")
        assert_complete_stacks(process_stacks)
        assert process_stacks == store.read_stacks("session:starved", "comm:early,late", times)
    assert "earlier clock" not in store.run_report("session:starved").stdout
    assert "earlier clock" in store.run_report("session:stopped").stdout


def test_system_suspend_is_reported_as_gap(smp_guest):
    with record_guest(smp_guest, "suspend", frequency=SMP_FREQUENCY):
        smp_guest.run_script(build_cpu_1_script("awake"))
        # A suspend takes CPU 1 offline.
        with expect_recorder_restart(smp_guest, "suspend"):
            suspend_time, resume_time = smp_guest.suspend_to_ram(seconds=4)
        smp_guest.run_script(build_cpu_1_script("woken"))
    store = smp_guest.fetch_store()
    for name, times in ("awake", f"until:@{suspend_time + 1}"), ("woken", f"since:@{resume_time}"):
        process_stacks = store.read_stacks("session:suspend", f"comm:{name}")
        assert_cpu_1_stacks(process_stacks)
        assert process_stacks == store.read_stacks("session:suspend", "comm:awake,woken", times)
    assert "not recorded" in store.run_report("session:suspend", "--timeline", "--step=1s").stdout


def test_cgroup_v1_is_supported(guest):
    guest.run_script("mkdir /v1; mount -t cgroup -o perf_event none /v1; "
                     "mkdir -p /v1/docker/0123abcd /v1/other")
    with record_guest(guest, "v1", "--cgroup /v1/docker"):
        guest.run_script(
            f"echo 0 >/v1/docker/0123abcd/cgroup.procs; {build_work_script('inside')}; "
            "sysprofd --dump --session v1")
        guest.run_script(f"echo 0 >/v1/other/cgroup.procs; {build_work_script('outside')}")
    store = guest.fetch_store()
    assert_complete_stacks(store.read_stacks("session:v1", "cgroup:/docker/0123abcd"))
    assert not store.read_stacks("session:v1").filter_by(lambda stack: stack[0] == "outside")
    assert " /docker/0123abcd" in store.run_report("session:v1", "--by=cgroup").stdout


@pytest.mark.parametrize("request_name", ["open", "read"])
def test_hung_file_system_loses_only_its_own_symbols(guest, request_name):
    session, mount = f"--session {request_name}", f"/tmp/fuse-{request_name}"
    # Without a build ID the recorder hashes the entire file, of which only a part is in the page
    # cache.
    guest.run_script(f"""
        [ -e /dev/fuse ] || insmod /modules/fuse.ko
        mkdir {mount}; stalling_fs {mount}
        {mount}/bin/stalled user 9999999 >/dev/null & echo $! >/tmp/pid
        until [ $(cut -d' ' -f14 /proc/$!/stat) -gt 10 ]; do sleep 0.1; done; kill -STOP $!""")
    try:
        with record_guest(guest, request_name):
            # A new recorder cannot recover the mappings of a process that has exited.
            guest.run_script(f"work user 100; sysprofd --dump {session}")
            guest.run_script(f"""
                touch /tmp/stall-{request_name}; kill -CONT $(cat /tmp/pid); sleep 0.5
                kill -STOP $(cat /tmp/pid); timeout 90 sysprofd --dump {session}""")
            status = guest.get_status(session)
            assert status["recorder_failures"] == 1, status
            assert "a file" in " ".join(status["notes"]), status
            guest.run_script(build_work_script("afterwards"))
    finally:
        guest.run_script("rm -f /tmp/stall-*; kill -9 $(cat /tmp/pid)")
    store = guest.fetch_store()
    for comm in "work", "afterwards":
        assert_complete_stacks(store.read_stacks(f"session:{request_name}", f"comm:{comm}"))
    assert store.read_stacks(f"session:{request_name}", "comm:stalled").total() > 0


def test_overlayfs_copy_up_gives_no_wrong_symbols(guest):
    guest.load_modules("overlay")
    guest.run_script(
        "unshare -m /overlay/overlay-scenarios /overlay /var/lib/layers --session overlay")
    overlay.assert_all_scenarios(guest.fetch_store().read_stacks("session:overlay"))


def test_kvm_guest_time_is_one_frame_under_vmm(guest):
    guest.load_modules("irqbypass", "kvm", "kvm-amd")
    # The nested guest runs at an address for which its host has a symbol.
    address = guest.run_script("grep -m1 ' _stext$' /proc/kallsyms").stdout.split()[0]
    with record_guest(guest, "kvm"):
        guest_seconds = int(guest.run_script(f"vmm 600 {address}").stdout) / USER_HZ
    stacks = guest.fetch_store().read_stacks("session:kvm", "comm:vmm")
    in_guest = stacks.filter_by_frame("[guest]_[k]")
    # The kernel counts guest time in ticks. They are comparable with samples only on a clock that
    # never stalls: a stall yields one tick, but one sample from each of the daemon's two timers.
    expected = guest_seconds * FREQUENCY
    assert expected > 200 and abs(in_guest.total() - expected) < 4 * expected ** 0.5, stacks
    for stack in in_guest:
        assert stack[1] == "_start" and stack[-3:] == ("run_vcpu", "ioctl", "[guest]_[k]"), stack


def test_power_failures_lose_no_flushed_samples(temp_dir, initramfs):
    guest = Guest(temp_dir, initramfs)
    rng = random.Random(1)
    kernel_starts = set()
    flushed_count = 0
    for boot in range(POWER_FAILURE_COUNT + 1):
        with guest.boot_kernel():
            kernel_starts.add(guest.run_script("grep -m1 ' _stext$' /proc/kallsyms").stdout)
            if boot:
                stored_count = int(
                    re.search(r"(\d+) samples", guest.run_script("sysprofd --check").stdout)[1])
                assert stored_count >= flushed_count > 0, (boot, stored_count, flushed_count)
                flushed_count = stored_count
            guest.run_script(f"sysprofd --start {NO_HOOKS} --frequency {FREQUENCY}")
            guest.run_script(build_work_script(f"boot{boot}", "zeros"))
            guest.run_script("sysprofd --dump")
            flushed_count += guest.get_status()["samples"]
            guest.run_script("sysprofd --dump")
            if boot == POWER_FAILURE_COUNT:
                guest.run_script("sysprofd --stop")
                store = guest.fetch_store()
            else:
                # Continuous flushes make it likely that the power fails during a commit.
                guest.run_script("while sysprofd --dump; do :; done >/dev/null 2>&1 &")
                time.sleep(rng.uniform(0, 1))

    # KASLR gives two boots the same offset with a probability of about 1/500.
    assert len(kernel_starts) > 1 or POWER_FAILURE_COUNT == 1
    boot_counts = [store.read_stacks(f"comm:boot{boot}").filter_by_frame("read_zero_[k]").total()
                   for boot in range(POWER_FAILURE_COUNT + 1)]
    assert min(boot_counts) > 20, (
        boot_counts, store.read_stacks(f"comm:boot{boot_counts.index(min(boot_counts))}"))
    rows = store.run_report("-l", "-n", "--merge=lib", "comm:boot*", "symbol:read_zero").stdout
    assert (sum(int(row.split()[0]) for row in rows.splitlines() if row[0].isdigit())
            == sum(boot_counts))


def test_waits_are_recorded_through_kprobe(guest):
    """Linux 6.1 has no sched_exit_tp, and throttles whole run queues rather than tasks."""
    output = guest.run_script("""
        mkdir -p /tmp/waits; mount -t cgroup2 none /tmp/waits; cd /tmp/waits
        echo +cpu >cgroup.subtree_control; mkdir limited; echo 10000 100000 >limited/cpu.max
        sysprofd -d /var/lib/sysprofd --session waits --frequency 100 -- sh -ec '
            python3.11 -S -c "if 1:
                import _thread
                def deadlock(lock): lock.acquire(); print(flush=True); lock.acquire()
                deadlock(_thread.allocate_lock())" >/tmp/started &
            until [ -s /tmp/started ]; do sleep 0.1; done
            wait_times split 10 20000
            sh -c "echo 0 >limited/cgroup.procs; exec wait_times compute 150 >/dev/null"
            echo $! >/tmp/python.pid'
        kill $(cat /tmp/python.pid); grep throttled_usec limited/cpu.stat
        rmdir limited; echo -cpu >cgroup.subtree_control; cd /; umount /tmp/waits""").stdout
    expected = json.loads(output.splitlines()[0])
    store = guest.fetch_store()
    measured = read_state_seconds(store, "--off-cpu", "session:waits", f"tid:{expected['tid']}")
    # Waits shorter than the 10 ms period are sampled, so each can count as one period.
    tolerance = 0.03 * expected["lifetime"] + 0.03
    for state in "pipe", "lock", "network", "sleep":
        assert measured[state] == pytest.approx(expected[state], abs=tolerance)
    # The group can also be throttled for up to two quota periods as the program exits.
    assert read_state_seconds(store, "--off-cpu", "session:waits")["cpu-quota"] == pytest.approx(
        int(output.split()[-1]) / 1e6, rel=0.1, abs=0.2)
    wakers = store.read_stacks("--wakers", "session:waits", "state:lock")
    locks = store.read_stacks("--off-cpu", "session:waits", "state:lock", "comm:wait_times,python*")
    assert locks.get_complete_percent() >= 99, locks
    assert wakers.filter_by_frame("take_mutex").filter_by_frame("serve_split")
    assert wakers.filter_by_frame("deadlock_[j]")


def test_memory_hooks_see_pages_swap_and_oom_kills(guest):
    limit_bytes = 16 << 20
    guest.run_script(f"""
        mkdir -p /tmp/memory; mount -t cgroup2 none /tmp/memory; cd /tmp/memory
        echo +memory >cgroup.subtree_control; mkdir -p limited/leaf swapping
        echo 5M >swapping/memory.high
        echo {limit_bytes} >limited/memory.max; echo 0 >limited/memory.swap.max
        dd if=/dev/zero of=/var/lib/swap bs=1M count=12; mkswap /var/lib/swap; swapon /var/lib/swap
        sysprofd -d /var/lib/sysprofd --session memory --frequency 10 --no-off-cpu -- sh -ec '
            page_sources all /var/lib/file
            sh -c "echo 0 >swapping/cgroup.procs; exec page_sources swap"
            ! sh -c "echo 0 >limited/leaf/cgroup.procs; exec page_sources grow"'
        swapoff /var/lib/swap; rm /var/lib/swap /var/lib/file
        rmdir limited/leaf limited swapping; echo -memory >cgroup.subtree_control
        cd /; umount /tmp/memory; grep -q 'pswpin [1-9]' /proc/vmstat""")
    store = guest.fetch_store()
    page_sources.assert_resident_bytes(store.read_stacks("--memory", "session:memory"),
                                       page_sources.ALL_FUNCTIONS | page_sources.SWAP_FUNCTIONS)
    page_sources.assert_killed_at_limit(store, "/limited", limit_bytes, "session:memory")
