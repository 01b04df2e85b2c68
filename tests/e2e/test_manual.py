"""Runs the examples in the manual. Those of the formats, tools and library are tested elsewhere."""

import glob
import os
import re
import subprocess
import time

import pytest

from harness import (BIN, PROGRAMS, SOURCE, Store, compile_c, create_cgroup, run_command,
                     run_in_background)

PAGES = ["README.md",
         *(f"doc/{name}.md" for name in ("recipes", "production", "java", "javascript", "html"))]
UNIT = "/sys/fs/cgroup/system.slice/nginx.service"
# The examples on off-CPU time need waits that are not idle.
PAUSE_REPEATEDLY = "while kill -STOP $0; do sleep 0.02; kill -CONT $0; sleep 0.2; done"
# Runs in UNIT until the shell exits, however long the daemon takes to start.
UNIT_WORKLOAD = f"""./program 3600 & trap "kill $!; wait" EXIT; echo $! >{UNIT}/cgroup.procs"""
TOOLS = ["sysprofd", "sysreport", "sysannotate", "sysarchive", "syspush", "systop"]


def list_examples(page):
    """Return the command lines in `page`, except those with --start or --stop."""
    lines = re.findall(r"(?m)^    (?:sudo )?(sys(?:profd|report|annotate|archive) .*)",
                       (SOURCE / page).read_text())
    return [line.replace("--duration 1m", "--duration 1") for line in lines
            if "--start" not in line and "--stop" not in line]


@pytest.fixture(scope="module")
def system_setup(tmp_path_factory):
    """(mount commands, TZ value) that simulate a host whose JVM was recorded now and 90 min ago."""
    store = Store(tmp_path_factory.mktemp("lib") / "sysprofd")
    (faketime,) = glob.glob("/usr/lib/*/faketime/libfaketime.so.1")
    past_environment = dict(os.environ, LD_PRELOAD=faketime, FAKETIME="-90m",
                            FAKETIME_DONT_FAKE_MONOTONIC="1", NO_FAKE_STAT="1")
    # Choose a time zone in which the local time is 03:12.
    minutes = (int(time.time()) // 60 - 3 * 60 - 12) % 1440
    with create_cgroup(f"sysprofd-manual-{os.getpid()}") as root_cgroup:
        groups = (root_cgroup / "system.slice/docker-0123abcd.scope",
                  root_cgroup / "system.slice/nginx.service")
        # The examples need source lines, so the JVM must spend its time in Java code.
        with run_in_background("/usr/bin/java", "-XX:TieredStopAtLevel=1",
                               PROGRAMS / "java/Ledger.java", "split",
                               stdout=subprocess.PIPE) as jvm:
            jvm.stdout.readline()
            for group, environment in zip(groups, (past_environment, None)):
                group.mkdir(parents=True)
                (group / "cgroup.procs").write_text(str(jvm.pid))
                with run_in_background("sh", "-c", PAUSE_REPEATEDLY, jvm.pid):
                    store.run_daemon("--pid", jvm.pid, "--duration", 1, "--frequency", 499,
                                     env=environment)
        mounts = f"mount --bind {store.path.parent} /var/lib && "
        mounts += f"mount --bind {root_cgroup} /sys/fs/cgroup"
        yield mounts, f"LOCAL{minutes // 60}:{minutes % 60:02}"


@pytest.mark.parametrize("page", PAGES)
def test_documented_examples_run(page, system_setup, temp_dir):
    mounts, zone = system_setup
    (temp_dir / "src").symlink_to(PROGRAMS / "java")
    compile_c(temp_dir / "program", "spin.c", "-g")
    (temp_dir / "build.js").write_text("for (let end = Date.now() + 500; Date.now() < end;);")
    (temp_dir / "Makefile").write_text("all:\n\t./program 0.3\n")
    environment = dict(os.environ, TZ=zone, PATH=f"{BIN}:/usr/bin:/bin")
    assert list_examples(page)
    for line in list_examples(page):
        workload = UNIT_WORKLOAD if "--cgroup" in line else ""
        result = run_command("unshare", "--mount", "sh",
                             "-ec", f"{mounts} || exit\n{workload}\n{line}", cwd=temp_dir,
                             env=environment)
        output = re.search(r" -o (\S+)", line)
        if output:
            assert (temp_dir / output[1]).exists(), line
        elif "--explain" in line:
            assert "too little history" in result.stdout, line
        elif not line.startswith("sysprofd"):
            assert re.search(r"\d\.\d{3}", result.stdout), line


def test_documented_cron_line_matches_installed_file():
    line = (SOURCE / "dist/sysprofd.cron.in").read_text().splitlines()[-1]
    assert line.replace("@bindir@", "/usr/bin") in (SOURCE / "doc/production.md").read_text()


@pytest.mark.parametrize("tool", TOOLS)
def test_man_page_options_match_help(tool):
    def parse_options(text):
        return set(re.findall(r"(?<![\w-])(--[a-z][a-z-]+|-[a-zA-Z?%])(?![\w-])", text))

    help_texts = {name: run_command(BIN / name, "--help").stdout for name in TOOLS}
    page = run_command("man", "--no-hyphenation", "-l", SOURCE / "doc" / f"{tool}.1",
                       env={"PATH": os.defpath, "MANWIDTH": "2000"}).stdout
    help_options = parse_options(
        "\n".join(re.findall(r"(?m)^ +((?:-., )?--[\w-]+)", help_texts[tool])))
    assert len(help_options) > 10 and help_options <= parse_options(page)
    # A page may mention the other tools' options, and those of objdump.
    assert parse_options(page) - parse_options("".join(help_texts.values())) <= {
        "-M", "--show-raw-insn"}
    headings = "\n".join(re.findall(r"(?m)^ {7}(-.*?)(?: {2}|\s[A-Z][a-z]|$)", page))
    assert parse_options(headings)
    assert {option for option in parse_options(headings) if option.startswith("--")} <= help_options
