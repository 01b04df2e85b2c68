"""A fleet database for one test, and the stores that tests push into it."""

import csv
import itertools
import re
import shutil

from harness import BIN, Stacks, Store, run_command

# The start time of the store that tests/unit/sample_store.c writes.
FIXTURE_START = 1792889400
START_TIME = 1792886400  # 2026-10-25 00:00 UTC
# The start time of the stores that tests/unit/off_cpu_store.c writes.
WAITS_START = 1798859400
databases = (f"test{number}" for number in itertools.count())


class Fleet:
    """A new fleet database. Pushes connect to the first shard, and reports to the last."""

    def __init__(self, cluster, sharded=True, cluster_name="shards", should_init=True):
        self.database = next(databases)
        self.servers = cluster.servers[:1 + sharded]
        self.urls = [f"{server.url}/?database={self.database}" for server in self.servers]
        self.cluster_name = cluster_name if sharded else None
        if should_init:
            self.change_schema("--init")

    def change_schema(self, option, **options):
        cluster_options = [f"--cluster={self.cluster_name}"] * bool(self.cluster_name)
        return run_command(BIN / "syspush", option, *cluster_options, *self.urls, **options)

    def build_command(self, store, *arguments):
        return store.build_command("syspush", *arguments, self.urls[0])

    def push_store(self, store, *arguments):
        """Push `store`, and return the numbers of segments and stacks that were sent."""
        stderr = run_command(*self.build_command(store, "-V", *arguments)).stderr
        return tuple(map(int, re.search(r"sent (\d+) segments and (\d+) stacks", stderr).groups()))

    def run_report(self, *arguments, **options):
        return run_command(BIN / "sysreport", "--fleet", self.urls[-1], *arguments, **options)

    def read_stacks(self, *arguments):
        return Stacks.parse_folded(self.run_report("--format=folded", *arguments).stdout)

    def run_query(self, query):
        return self.servers[0].run_query(query, self.database)


def replay_recording(recording, store, host, start, seconds, segment_seconds=100):
    run_command(BIN / "test-replay-store", recording.path, store.path, host, start, seconds,
                segment_seconds, 10)
    shutil.copytree(recording.path / "symbols", store.path / "symbols", dirs_exist_ok=True)
    return store


def create_fixture_store(path, host):
    """Create the store of tests/unit/sample_store.c, whose names need escaping, for `host`."""
    run_command(BIN / "test-sample-store", path)
    Store(path).edit_metadata("host", host)
    return Store(path)


def create_growing_segment(recordings, temp_dir, *lengths):
    """Return stores with one identity, each with the same segment at one of `lengths` seconds."""
    stores = [replay_recording(recordings[0], Store(temp_dir / str(seconds)), "host", START_TIME,
                               seconds, 600) for seconds in lengths]
    for store in stores[1:]:
        shutil.copy(stores[0].path / "settings", store.path)
    return stores


def move_source(cluster, fleet, target, other_weight=1):
    """Make both servers shards, in the order that routes the only source to `target`."""
    other, = set(cluster.servers) - {target}
    source = int(fleet.run_query("SELECT any(source) FROM minutes"))
    weights = [(other, other_weight), (target, 2)]
    is_first = source % (other_weight + 2) < 2
    cluster.define_cluster(fleet.cluster_name, dict(weights[::-1] if is_first else weights))


def sum_stacks(stores, *arguments):
    return Stacks(sum((store.read_stacks(*arguments) for store in stores), Stacks()))


def get_sorted_lines(result):
    """Return the sorted lines of a text report, so that the order of ties does not matter."""
    return sorted(result.stdout.splitlines())


def read_rows(report, *columns):
    """Return `columns` of each row of the CSV `report`, sorted."""
    return sorted(tuple(row[column] for column in columns)
                  for row in csv.DictReader(report.stdout.splitlines()))


def assert_reports_match(fleet, store, *views, local_tags=()):
    for view in views:
        local = store.run_report("-n", *local_tags, *view.split())
        assert get_sorted_lines(fleet.run_report("-n", *view.split())) == get_sorted_lines(
            local), view
