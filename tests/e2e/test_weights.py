"""Tests weighted samples, and the CPU time of a selection."""

import json

import pytest

from harness import BIN, Store, run_command

pytestmark = pytest.mark.rootless


def get_clamp_change(store, *selections):
    """Return the diff row of `clamp`, which falls from 28.6% to 20% between the two `selections`.
    """
    tags = [tag for selection in selections for tag in ("{", selection, "}")]
    rows = json.loads(store.run_report("--format=json", "--shares", *tags).stdout)["rows"]
    return next(row for row in rows if row["symbol"] == "clamp")


@pytest.mark.parametrize("weight, is_noise", [(1, False), (4, True)])
def test_sample_weights_scale_counts_but_not_significance(temp_dir, weight, is_noise):
    store = Store(temp_dir / "store")
    run_command(BIN / "test-sample-store", store.path, 0, weight)
    row = get_clamp_change(store, "session:previous", "session:current")
    assert (row["samples_before"], row["samples"], row["noise"]) == (200, 400, is_noise)


def test_busy_time_covers_only_selection(fixture_store):
    header = fixture_store.run_report("tgid:20").stdout
    assert ("Busy: 0.03 CPUs, for 0.6 s of CPU time\n"
            "Whole machine: 50.0% of 2 CPUs (1.00 CPUs)\n") in header
    assert "Whole machine" not in fixture_store.run_report().stdout
    profile = json.loads(
        fixture_store.run_report("--format=json", "symbol:clamp").stdout)["profile"]
    assert (profile["busy_seconds"], profile["total_busy_seconds"]) == (4, 20)


def test_lost_samples_advice_mentions_frequency_option(fixture_store):
    assert "record with a lower --frequency" in fixture_store.run_report().stdout
