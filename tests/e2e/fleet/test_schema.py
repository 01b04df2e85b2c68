"""Tests databases of schema version 1, and their upgrade."""

import shutil

import pytest

from fleet.helpers import (Fleet, create_fixture_store, create_growing_segment, move_source,
                           read_rows, sum_stacks)
from harness import BIN, SOURCE, Stacks, Store, run_command
from service_store import write_service_store

# The tables of version 0.1, and the rows that its syspush sent from the session `long` of
# format1/store, with SCHEMA_1_IDENTITY in the file `identity`. These files must never change.
SCHEMA_1 = SOURCE / "tests" / "e2e" / "fleet1"
SCHEMA_1_IDENTITY = b"sysprofd"


def create_schema_1_fleet(cluster, sharded, cluster_name="shards"):
    """Create an empty fleet with the statements of version 0.1."""
    fleet = Fleet(cluster, sharded, cluster_name, should_init=False)
    statements = (SCHEMA_1 / ("cluster.sql" if sharded else "server.sql")).read_text()
    for server in fleet.servers:
        for statement in statements.splitlines():
            server.run_query(statement.format(database=fleet.database, cluster=cluster_name))
    return fleet


@pytest.mark.sanitized_if(sharded=True)
@pytest.mark.parametrize("sharded", [False, True])
def test_schema_1_is_read_written_and_upgraded(cluster, temp_dir, sharded):
    fleet = create_schema_1_fleet(cluster, sharded)
    for table in "frames", "stacks", "minutes":
        fleet.run_query(f"INSERT INTO {table} FORMAT TSV\n"
                        + (SCHEMA_1 / f"{table}.tsv").read_text())
    old_store = Store(shutil.copytree(SOURCE / "tests/e2e/format1/store", temp_dir / "old"))
    (old_store.path / "identity").write_bytes(SCHEMA_1_IDENTITY)
    stores = [create_fixture_store(temp_dir / host, host) for host in ("web1", "web2")]
    old_stacks = Stacks.parse_folded((SCHEMA_1 / "report.folded").read_text())
    assert fleet.read_stacks() == old_stacks and old_stacks.total() == 919

    def assert_hosts_are_complete(host_count):
        assert fleet.push_store(old_store, "--session=long") == (0, 0)
        assert fleet.read_stacks("host:example") == old_stacks
        assert fleet.read_stacks("host:web*") == sum_stacks(stores[:host_count],
                                                            "session:current,previous")
        assert "without user names" in fleet.run_report("user:daemon", status=1).stderr

    assert "keeps schema version 1" in fleet.change_schema("--init").stderr
    fleet.push_store(stores[0])
    assert_hosts_are_complete(1)
    assert "UPGRADING" in fleet.run_report("--off-cpu", status=1).stderr
    assert "stores no memory data" in fleet.run_report("--memory", status=1).stderr

    for _ in range(2):
        assert not fleet.change_schema("--upgrade").stderr
        assert fleet.run_query("SELECT schema_format, keep_days FROM about").split() == ["2", "0"]
    assert_hosts_are_complete(1)
    fleet.push_store(stores[1])
    for server in fleet.servers:
        server.run_query(f"OPTIMIZE TABLE minutes{'_local' * sharded} FINAL", fleet.database)
    assert_hosts_are_complete(2)
    assert "into schema version 1" in fleet.run_report("--wall", "host:web1", status=1).stderr
    assert "into schema version 1" in fleet.run_report("--memory", "host:web1", status=1).stderr
    # A function has one row, although only one of the pushes has sent its first line.
    local = run_command(BIN / "sysreport", "-l", "--format=csv", f"session:{stores[0].path}")
    assert (read_rows(fleet.run_report("-l", "--format=csv", "host:web*"), "symbol")
            == read_rows(local, "symbol"))


def test_duplicates_in_schema_1_are_removed_after_upgrade(cluster, recordings, temp_dir):
    stores = create_growing_segment(recordings, temp_dir, 130, 200)
    cluster.define_cluster("upgraded", {cluster.servers[0]: 1})
    fleet = create_schema_1_fleet(cluster, True, "upgraded")
    fleet.push_store(stores[0])
    move_source(cluster, fleet, cluster.servers[1])
    assert "--upgrade" in run_command(*fleet.build_command(stores[1]), status=1).stderr
    fleet.change_schema("--upgrade")
    fleet.push_store(stores[1])
    assert fleet.read_stacks() == stores[1].read_stacks()


def test_services_of_schema_1_come_from_cgroups(cluster, temp_dir):
    fleet = create_schema_1_fleet(cluster, sharded=False)
    fleet.push_store(write_service_store(temp_dir / "store"))

    def assert_services_are_derived():
        report = fleet.run_report("--by=service", "--format=csv", "service:nginx,3f2a*,backup")
        assert read_rows(report, "service", "samples") == [
            ("3f2a9c1be07d", "600"), ("backup", "40"), ("nginx.service", "200")]

    assert_services_are_derived()
    assert "nginx.service" in fleet.run_report("--format=openmetrics").stdout
    fleet.change_schema("--upgrade")
    assert_services_are_derived()
