"""The fleet tests share two real ClickHouse shards, and three recordings."""

import pytest

pytest.register_assert_rewrite("fleet.helpers")

from clickhouse import Cluster  # noqa: E402
from fleet.helpers import Fleet  # noqa: E402
from harness import Store, compile_c  # noqa: E402


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("clickhouse")) as running_cluster:
        yield running_cluster


@pytest.fixture
def fleet(cluster):
    return Fleet(cluster)


@pytest.fixture
def unsharded_fleet(cluster):
    return Fleet(cluster, sharded=False)


@pytest.fixture(scope="package")
def recordings(tmp_path_factory):
    """Three stores, with recordings of a C program, a Python script and a shell pipeline."""
    root = tmp_path_factory.mktemp("recordings")
    commands = [
        [compile_c(root / "spin", "spin.c", "-g"), 0.3],
        ["/usr/bin/python3", "-c", "import difflib as d; d.SequenceMatcher(None, "
         "str(7 ** 3000), str(3 ** 3000), False).ratio()"],
        ["/bin/sh", "-c", "head -c 400k /bin/bash | xz | gzip | sha1sum"],
    ]
    stores = [Store(root / f"store{number}") for number in range(3)]
    for store, command in zip(stores, commands):
        store.record_command(*command, flags=["--event", "cpu-clock"])
    return stores
