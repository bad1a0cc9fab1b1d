"""Count Mean Sketch and RAPPOR against their theory."""

import math

import chainless
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tables.pooled import fitted, workload_of
from veilsum import api
from veilsum.charter.budget import Budget
from veilsum.tables.sketches import bits_of
from veilsum.trainers.privacy.randomness import binomial
from veilsum_aggregator.jobs.frequency import BITS, COHORTS


@pytest.mark.parametrize(
    ("sketch", "hashes", "epsilon"), [("count-mean", 1, 1), ("count-mean", 1, 5), ("rappor", 2, 3)]
)
def test_the_errors_are_unbiased_and_as_large_as_the_theory_says(tmp_path, sketch, hashes, epsilon):
    names, rows = [f"code {number}" for number in range(400)], 40_000
    values = pd.Series(np.random.default_rng(0).choice(names, rows, p=(odds := 1 / np.arange(1, 401)) / odds.sum()))
    given = {"job": "frequency", "column": "v", "sketch": sketch, "levels": names, "dp.epsilon": epsilon}
    found = pd.DataFrame(fitted(workload_of(tmp_path, values.to_frame("v"), **given)).summary().tables["frequencies"])
    errors = found["count"] - found.value.map(values.value_counts()).fillna(0)
    odds = math.exp(epsilon / (2 * hashes))
    theory = math.sqrt(rows * odds / hashes) / (odds - 1)
    assert abs(errors.mean()) < 6 * theory / 20
    assert errors.std() == pytest.approx(theory, rel=0.22)  # six standard errors
    assert found["standard error"].mean() == pytest.approx(theory, rel=0.08)


@pytest.mark.parametrize(("sketch", "hashes"), [("count-mean", 1), ("rappor", 2)])
def test_promise_each_bit_flips_as_often_as_epsilon_demands(tmp_path, sketch, hashes):
    given = {"job": "frequency", "column": "v", "sketch": sketch, "levels": "a", "dp.epsilon": 2}
    sums = fitted(workload_of(tmp_path, pd.DataFrame({"v": ["a"] * 60_000}), **given)).arrays["sketches"][0]
    is_set = np.zeros((COHORTS, BITS), bool)
    np.put_along_axis(is_set, bits_of([b"a"], hashes)[0], True, 1)
    shares = sums[:, :-1] / sums[:, -1:]
    assert 2 * hashes * math.log(shares[is_set].mean() / shares[~is_set].mean()) == pytest.approx(2, abs=0.05)


def test_heavy_hitters_are_found_on_chain_with_no_list_and_no_score_opens(tmp_path):
    heavy = {"heart failure": 24_000, "größe": 12_000, "a name that is longer than the limit": 12_000}
    values = [*np.repeat(list(heavy), list(heavy.values())), *(f"rare {number}" for number in range(12_000))]
    pd.DataFrame({"Cause": values, "other": 1}).to_csv(table := tmp_path / "t.csv", index=False)
    given = {"job": "frequency", "column": "cause", "dp.epsilon": 5}
    run = api.simulate(data=table, peers=3, chain="anvil", out=tmp_path / "run", settings=given)
    found = {row["value"]: row["count"] for row in run.summary.tables["frequencies"] if row["count"] > 2000}
    wanted = {"heart failure": 24_000, "grösse": 12_000, "a name that is longer th...": 12_000}
    assert found == pytest.approx(wanted, abs=1200)
    api.archive(run.out, tmp_path / "archive")  # its update is far larger than its state
    assert api.audit(tmp_path / "archive", viewing_key=tmp_path / "run/viewing.key").rounds == 1
    assert (run.audit.ok, [own.scored for own in run.rounds], run.peers[0].epsilon) == (True, [False], 5)


def test_promise_a_repeated_round_gets_the_same_sketch(tmp_path):
    given = {"job": "frequency", "column": "v", "levels": "a", "dp.epsilon": 2}
    workload = workload_of(tmp_path, pd.DataFrame({"v": ["a"] * 600}), **given)
    (round_,) = chainless.run(workload, workload.trainers)
    again, memory = workload.trainers[4].contribute(round_.before, round_.plan, round_.memories[4])
    assert ((again["sketches"] == round_.updates[4]["sketches"]).all(), Budget.recall(memory).epsilon) == (True, 2)


@pytest.mark.parametrize(("trials", "chance"), [(1, 0.3), (7, 0.01), (5000, 0.45)])
def test_binomial_draws_have_their_law(trials, chance):
    draws = binomial(np.tile([trials, 0], (20_000, 1)), chance)
    cuts = np.unique(stats.binom.ppf([0.1, 0.3, 0.5, 0.6], trials, chance))
    wanted = np.diff([0, *stats.binom.cdf(cuts, trials, chance), 1]) * len(draws)
    assert stats.chisquare(np.bincount(np.searchsorted(cuts, draws[:, 0])), wanted).pvalue > 1e-7
    assert not draws[:, 1].any()
