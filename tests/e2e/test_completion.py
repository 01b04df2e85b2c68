"""Tests Bash completion by sending tab characters to an interactive shell."""

import os
import pty
import re
import subprocess

from harness import BIN, SOURCE, run_command


def complete_lines(directory, lines):
    """Return each of `lines` after Bash has completed it."""
    master_fd, slave_fd = pty.openpty()
    script = (". /usr/share/bash-completion/bash_completion; "
              f". {SOURCE}/pp/completion.bash; show() {{ echo \"$*\" >>words; }}\n")
    environment = {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": str(directory), "TERM": "dumb"}
    with subprocess.Popen(["setsid", "-c", "bash", "--norc", "-i"], stdin=slave_fd, stdout=slave_fd,
                          stderr=slave_fd, cwd=directory, env=environment) as shell:
        os.close(slave_fd)
        with open(master_fd, "r+b", buffering=0) as terminal:
            # Wait for each prompt: earlier input would be handled by the tty driver instead of
            # readline.
            for keys in ["PS1=READY$((6 * 7))\n", script, *(f"{line}\1show \n" for line in lines)]:
                terminal.write(keys.encode())
                output = b""
                while not re.search(rb"\nREADY42$", output):
                    output += terminal.read(4096)
        shell.wait()
    return (directory / "words").read_text().splitlines()


def test_options_tags_and_paths_are_completed(tmp_path):
    run_command(BIN / "test-sample-store", tmp_path / "store")
    (tmp_path / "odd $(touch ran)").touch()
    cases = {
        "sysreport --timel\t": "sysreport --timeline",
        "sysreport --form\tpp\t": "sysreport --format=pprof",
        "sysreport --format js\t": "sysreport --format json",
        "sysreport --by=comm,cg\t": "sysreport --by=comm,cgroup",
        "sysreport --off\tstate:lock,cpu\t": "sysreport --off-cpu state:lock,cpu-quota",
        "sysreport --memo\tevent:res\t": "sysreport --memory event:resident",
        "sysreport -s app\t": "sysreport -s app-name",
        "sysreport -l lib-\tx": "sysreport -l lib-image:x",
        "sysreport image:od\t": "sysreport image:odd $(touch ran)",
        "sysreport -o od\t": "sysreport -o odd $(touch ran)",
        "sysreport --session-dir=st\t session:fast,pr\t":
            "sysreport --session-dir=store/ session:fast,previous",
        "sysreport --session-dir ~/store session-exclude:f\t":
            f"sysreport --session-dir {tmp_path}/store session-exclude:fast",
        "sysannotate --assem\tcgr\tx": "sysannotate --assembly cgroup:x",
        "systop --view=fu\tserv\tx": "systop --view=functions service:x",
        "sysarchive --output-d\tst\t": "sysarchive --output-directory=store/",
        "sysprofd --no-callg\t--format=j\t": "sysprofd --no-callgraph --format=json",
        "sysprofd -d store --session=p\t": "sysprofd -d store --session=previous",
        "sysprofd --frequency=9 -- sysreport --timel\t":
            "sysprofd --frequency=9 -- sysreport --timeline",
    }
    assert complete_lines(tmp_path, cases) == list(cases.values())
    assert not (tmp_path / "ran").exists()
