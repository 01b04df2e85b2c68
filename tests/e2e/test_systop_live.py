"""Tests systop with running daemons and real programs."""

import os
import re
import shutil
import subprocess
import time

import pytest

from harness import (BIN, NOBODY, build_cgroup_command, compile_c, get_process_state, run_command,
                     run_in_background, wait_until)
from terminal import run_in_terminal

COMMIT_INTERVAL_SECONDS = 9


def count_commits(store):
    return int(*store.query_catalog("SELECT coalesce(sum(commits), 0) FROM segments"))


def list_children(pid):
    return [int(word) for word in open(f"/proc/{pid}/task/{pid}/children").read().split()]


@pytest.mark.sanitized
@pytest.mark.usefixtures("shared_symbols")
def test_attaches_to_the_daemon_without_commits(store, temp_dir, cgroup):
    program = compile_c(temp_dir / "spin", "spin.c", "-g")
    start_time = time.monotonic()
    with (store.record_in_background("--cgroup", cgroup),
          run_in_background(*build_cgroup_command(cgroup, program, 3600)),
          run_in_terminal(temp_dir, BIN / "systop", "--interval=250ms", "comm:spin",
                          SYSPROFD_SESSION_DIR=store.path) as terminal):
        terminal.wait_for_screen(r" live$", r"HISTORY\nspin +\d\.\d\d")
        terminal.send_keys("Enter")
        terminal.wait_for_screen(r"^\d+ \(spin\) +\d\.\d\d")
        terminal.send_keys("Enter")
        terminal.wait_for_screen(r"^Functions by CPU time", r" hot_a +spin$")
        terminal.send_keys("/", "hot_a", "Enter", "l")
        terminal.wait_for_screen(r"^Lines by CPU time", r" spin\.c:\d+ +\S.*;")
        terminal.send_keys("p")
        paused_time = re.search(r"\d\d:\d\d:\d\d-", terminal.wait_for_screen(r" paused$"))[0]
        terminal.send_keys("p")
        terminal.wait_for_screen(r" live$", absent=paused_time)
        elapsed_seconds = time.monotonic() - start_time
        # A stall of the recorder can end a segment early.
        assert count_commits(store) <= elapsed_seconds // COMMIT_INTERVAL_SECONDS + 2

        with store.pause_daemon():
            terminal.wait_for_screen("Only committed samples are shown")
        terminal.wait_for_screen(r" spin\.c:\d+ ", absent="Only committed")
        terminal.send_keys("q")
        assert terminal.wait_for_exit_status() == 0
    store.run_daemon("--check")


def test_keys_work_while_a_load_is_blocked(store, temp_dir):
    store.record_command(compile_c(temp_dir / "spin", "spin.c", "-g"), 0.1)
    # A program prefers the symbol worker in its own directory. This one blocks on line requests.
    shutil.copy(BIN / "systop", temp_dir)
    os.mkfifo(temp_dir / "fifo")
    worker = temp_dir / "sysprofd-symbols"
    worker.write_text(f'#!/bin/sh\n[ "$2" != lines ] || {{ echo $$ >{temp_dir}/worker.pid; '
                      f'exec cat {temp_dir}/fifo; }}\nexec {BIN}/sysprofd-symbols "$@"\n')
    worker.chmod(0o755)
    with (open(os.open(temp_dir / "fifo", os.O_RDWR), "rb"),
          run_in_terminal(temp_dir, temp_dir / "systop", "--session-dir", store.path,
                          "--view=functions") as terminal):
        terminal.wait_for_screen(r" hot_a ")
        terminal.send_keys("l")
        wait_until((temp_dir / "worker.pid").exists)
        terminal.wait_for_screen(r" loading$", r"^Loading\.")
        terminal.resize(100, 30)
        terminal.wait_for_screen(r"\A.{93}loading$")
        terminal.send_keys("BSpace")
        terminal.wait_for_screen(r" hot_a ")
        terminal.send_keys("q")
        assert terminal.wait_for_exit_status() == 0


def test_temporary_recording_is_removed_after_sigkill(temp_dir, spin_process):
    (temp_dir / "tmp").mkdir()
    environment = dict(os.environ, TMPDIR=temp_dir / "tmp", SYSPROFD_SESSION_DIR=temp_dir / "none")
    with run_in_background(BIN / "systop", "--batch", "--interval=250ms", "--view=processes",
                           f"pid:{spin_process.pid}", env=environment,
                           stdout=subprocess.PIPE) as systop:
        assert any(line.startswith(f"{spin_process.pid} (spin) ".encode())
                   for line in systop.stdout)
        assert len(os.listdir(temp_dir / "tmp")) == 1
        (daemon_pid,) = (pid for child in list_children(systop.pid) for pid in list_children(child))
    wait_until(lambda: not os.listdir(temp_dir / "tmp"))
    assert get_process_state(daemon_pid) is None and not (temp_dir / "none").exists()


def test_failure_of_the_temporary_recording_is_reported(temp_dir):
    shutil.copy(BIN / "systop", temp_dir)
    (temp_dir / "sysprofd").write_text("#!/bin/sh\necho 'sysprofd: no events' >&2; exit 1\n")
    (temp_dir / "sysprofd").chmod(0o755)
    (temp_dir / "tmp").mkdir()
    with run_in_terminal(temp_dir, temp_dir / "systop", TMPDIR=temp_dir / "tmp",
                         SYSPROFD_SESSION_DIR=temp_dir / "none") as terminal:
        assert terminal.wait_for_exit_status() == 1
        assert "the temporary recording has ended: sysprofd: no events" in terminal.read_screen()
    assert not os.listdir(temp_dir / "tmp")


def test_user_without_a_daemon_is_told_to_use_root(temp_dir):
    shutil.copy(BIN / "systop", temp_dir)
    result = run_command(*NOBODY, temp_dir / "systop", "--batch", status=1,
                         env=dict(os.environ, SYSPROFD_SESSION_DIR=temp_dir / "none"))
    assert "only root can record the whole machine; run 'sudo systop'" in result.stderr
