"""Runs a full-screen program in a private tmux server, and reads its screen."""

import contextlib
import os
import re
import shlex

from harness import run_command, wait_until

ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C.UTF-8", "TZ": "UTC"}
SANITIZER_VARIABLES = "ASAN_OPTIONS", "UBSAN_OPTIONS", "LSAN_OPTIONS"
CONFIGURATION = """
set -g status off
set -g default-terminal screen
set -g default-shell /bin/sh
"""


class Terminal:
    def __init__(self, directory):
        self.directory = directory

    def run_tmux(self, *arguments, **options):
        inherited = {name: os.environ[name] for name in SANITIZER_VARIABLES if name in os.environ}
        return run_command("tmux", "-u", "-S", self.directory / "tmux.sock",
                           "-f", self.directory / "tmux.conf", *arguments,
                           env=ENVIRONMENT | inherited, encoding="utf-8", **options).stdout

    def read_screen(self, *flags):
        return self.run_tmux("capture-pane", "-p", *flags)

    def wait_for_screen(self, *patterns, absent=None):
        """Return the first screen that matches all `patterns`, and not the pattern `absent`."""
        def read_matching_screen():
            screen = self.read_screen()
            if absent and re.search(absent, screen, re.M):
                return None
            return all(re.search(pattern, screen, re.M) for pattern in patterns) and screen

        try:
            return wait_until(read_matching_screen)
        except AssertionError as error:
            raise AssertionError(f"expected {patterns} in:\n{self.read_screen()}") from error

    def send_keys(self, *keys):
        """Send `keys`, each of which is a key name of tmux or a text."""
        self.run_tmux("send-keys", "--", *keys)

    def resize(self, width, height):
        self.run_tmux("resize-window", "-x", width, "-y", height)

    def get_pid(self):
        """Return the pid of the program, which must have drawn a screen."""
        return int((self.directory / "pid").read_text())

    def wait_for_exit_status(self):
        return int(re.search(r"status (\d+)", self.wait_for_screen(r"^exit status \d+"))[1])


@contextlib.contextmanager
def run_in_terminal(directory, *command, width=80, height=24, **variables):
    """Run `command` with the environment `variables`. The screen remains after it has exited."""
    (directory / "tmux.conf").write_text(CONFIGURATION)
    assignments = [f"{name}={value}" for name, value in variables.items()]
    program = shlex.join(map(str, ["sh", "-c", 'echo $$ >"$0"; exec env "$@"', directory / "pid",
                                   *assignments, *command]))
    terminal = Terminal(directory)
    terminal.run_tmux("new-session", "-d", "-x", width, "-y", height, "-c", directory,
                      f'trap : INT; {program}; echo "exit status $?"; read line')
    try:
        yield terminal
    finally:
        terminal.run_tmux("kill-server", status=None)
