"""Tests the files that `make install` installs."""

import re

from harness import BIN, SOURCE, Stacks, run_command


def install_to(root):
    """Install with DESTDIR=`root`, as a package build does, and return the installed prefix."""
    # -o Makefile prevents an outdated Makefile from rebuilding binaries that other tests are
    # running.
    run_command("make", "-s", "-C", BIN.parent, "-o", "Makefile", "install", f"DESTDIR={root}",
                timeout=600)
    return next(root.rglob("bin/sysprofd")).parents[1]


def test_installed_tools_run_without_source_tree(temp_dir, spin_path):
    prefix = install_to(temp_dir / "root")
    real_prefix = "/" / prefix.relative_to(temp_dir / "root")
    script = f"""
        mount -t tmpfs none {BIN.parent}; mount -t tmpfs none {SOURCE}
        mount --bind {prefix} {real_prefix}; cd {temp_dir}; PATH={real_prefix}/bin:/usr/bin
        systemd-analyze verify {real_prefix}/lib/systemd/system/sysprofd.service
        sysprofd -- {spin_path} 0.3; rm {spin_path}; sysreport --format=folded"""
    result = run_command("unshare", "--mount", "sh", "-ec", script)
    # These diagnostics depend on the host.
    assert all("steal time" in line or "cgroup v1" in line for line in result.stderr.splitlines())
    stacks = Stacks.parse_folded(result.stdout)
    assert stacks.filter_by_frame("hot_a").total() > 150
    stacks.assert_complete(95)

    cron = next(prefix.rglob("sysprofd.cron")).read_text()
    assert f" root {real_prefix}/bin/sysprofd --duration 30s\n" in cron
    config = next((temp_dir / "root").rglob("etc/sysprofd.conf"))
    config.write_text("retain = 7d\n")
    install_to(temp_dir / "root")
    assert config.read_text() == "retain = 7d\n"


def test_example_configuration_matches_defaults(store, temp_dir, spin_process):
    text = (SOURCE / "dist/sysprofd.conf").read_text()
    (temp_dir / "config").write_text(re.sub(r"^#(?!cgroup)(?=\w)", "", text, flags=re.M))
    settings = []
    for config in "/dev/null", temp_dir / "config":
        with store.record_in_background("--config", config, "--pid", spin_process.pid):
            status = store.get_status()
        settings.append([status[key] for key in ("stacks", "retain_seconds", "max_store_bytes")])
    assert settings[0] == settings[1] and status["events"][0]["frequency"] == 99
