"""Tests the tags service:, container:, script: and pid: on tests/unit/service_store.c."""

import pytest

from harness import BIN, run_command
from service_store import BILLING_ID, CART, count_samples, run_report, write_service_store

pytestmark = pytest.mark.rootless


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_service_store(tmp_path_factory.mktemp("services") / "store")


@pytest.mark.parametrize(("arguments", "expected"), [
    ("service:billing-api", 600), ("service:nginx.service", 200), ("service:nginx", 200),
    ("service:*.py,backup", 220), (f"service:{CART}", 80), ("service:production-*", 80),
    ("container:billing-api", 600), (f"container:{BILLING_ID}", 600), ("container:3f2a", 600),
    ("container:*", 730), ("script:worker.py", 180), ("script:*", 890),
    ("pid:301", 100), ("PID:301 service:backup", 40), ("tgid:100 pid:200", 200),
    ("--off-cpu service:billing-api", 300), ("--off-cpu container:3f2a9c1be07d", 300),
    ("--wall script:worker.py", 380),
    # A multi-call binary has both the name that was run and that of its file.
    ("image:redis-server", 20), ("image:redis-check-rdb", 20), ("-x image:redis-server", 20),
    ("image-exclude:redis-server", 1140),
    # These tasks were recorded without a service.
    ("service:cron", 10), ("service:77aa5500c0ff", 20), ("container:77aa5500c0ffee11", 20),
])
def test_tag_selects_samples(store, arguments, expected):
    assert count_samples(store, arguments) == expected


@pytest.mark.parametrize(("arguments", "expected"), [
    ("service:biling-api", "the closest is service:billing-api"),
    ("script:workers.py", "the closest is script:worker.py"),
    ("service:postgresql", "--by=service lists the services"),
    # The id of another container starts with these two digits.
    ("container:db", "--by=container lists the containers"),
    ("container:3f2a script:worker.py", "no samples match all of"),
    ("pid:99999999", "no samples match pid:99999999"),
    ("pid:abc", "pid: expects comma-separated numbers"),
    ("unit:nginx", "did you mean 'service:'"),
])
def test_unmatched_tag_is_diagnosed(store, arguments, expected):
    assert expected in run_report(store, arguments, status=1).stderr


def test_command_lines_are_not_merged(store):
    text = run_report(store, "--by=cmdline script:worker.py").stdout
    assert "--queue mail" in text and "--queue sms" in text


@pytest.mark.parametrize("options", [[], ["--include-cmdline"]])
def test_archive_has_services_and_only_requested_command_lines(store, tmp_path, options):
    archive = tmp_path / "archive"
    run_command(BIN / "sysarchive", "--session-dir", store.path, "-o", archive, *options)
    for selection in ("service:billing-api", "container:3f2a", "script:billing.jar"):
        assert count_samples(store, f"archive:{archive} {selection}") == 600
    result = run_report(store, f"archive:{archive} --by=cmdline", status=0 if options else 1)
    assert "hunter2" in result.stdout if options else "no command lines" in result.stderr
