import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from veilsum.simulation.splits import Split

LABELS = np.arange(2000) % 10


def deal(split, peers, targets=LABELS, seed=0):
    return Split.parse(split).deal(len(targets), lambda: targets, peers, np.random.default_rng(seed))


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(["iid", "dirichlet:0.001", "dirichlet:100", "shards:3", "sizes:1:2:7"]),
    st.integers(3, 200),
    st.integers(0, 99),
)
def test_every_row_goes_to_exactly_one_peer(split, peers, seed):
    shards = deal(split, peers, seed=seed)
    assert len(shards) == peers
    assert sorted(np.concatenate(shards)) == list(range(len(LABELS)))


def test_sizes_repeat_over_the_peers():
    assert [len(shard) for shard in deal("sizes:1:2:7", 6)] == [100, 200, 700] * 2


def test_two_shards_hold_at_most_two_labels():
    assert max(len(set(LABELS[shard])) for shard in deal("shards:2", 10)) == 2


@pytest.mark.parametrize(("split", "least", "most"), [("dirichlet:0.05", 0.5, 1), ("dirichlet:1000", 0.1, 0.13)])
def test_dirichlet_sets_the_skew(split, least, most):
    commonest = [np.bincount(LABELS[shard]).max() / len(shard) for shard in deal(split, 10) if len(shard)]
    assert least <= np.mean(commonest) <= most


def test_real_targets_are_sharded_by_range():
    targets = np.random.default_rng(0).random(1000)
    assert all(np.ptp(targets[shard]) < 0.15 for shard in deal("shards:1", 10, targets))
