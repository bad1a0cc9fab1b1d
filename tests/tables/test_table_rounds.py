"""Peers agree on a table's scaling through the hidden sum, and learn from it."""

import statistics
import sys

import numpy as np
import polars as pl
import pytest

from federations import final_state, finished, rounds_of, workload_for
from veilsum.api import audit, export
from veilsum.tables.features import standardised
from veilsum.tables.reading import MAX_COLUMNS
from veilsum.trainers.prediction import predict
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS, ScalingJob, encode_moments
from veilsum_aggregator.model.state import State
from veilsum_aggregator.veils.shares import leak

JOB = ScalingJob(then=None)


def unscaled(columns):
    return State({MEANS: np.zeros(columns), SPREADS: np.zeros(columns)})


@pytest.mark.parametrize(
    "values",
    [
        [1e15 + step / 8 for step in range(30)],
        [1e300, 1.0, -1e300, 2.0, 3e-300, 0.0],
        [sys.float_info.max, -sys.float_info.max, sys.float_info.max],
        [5e-324, 2e-310, -3e-315],
        [0.1] * 9,
    ],
)
def test_the_scaling_is_exact_whatever_the_magnitudes(values):
    state, column = unscaled(1), np.array([*values, np.nan])[:, None]
    (part,) = (plan := JOB.plan(state)).parts
    updates = [encode_moments(column[peer::3])[part.name] for peer in range(3)]
    assert all(int(update @ update) <= part.bound**2 for update in updates)
    scaling = JOB.advance(state, plan, {part.name: sum(updates)}).arrays
    assert (scaling[MEANS][0], scaling[SPREADS][0]) == (statistics.mean(values), statistics.pstdev(values))
    assert np.abs(standardised(column, scaling[MEANS], scaling[SPREADS])).max() < 3


def test_false_moments_leave_the_scaling_finite():
    (part,) = (plan := JOB.plan(unscaled(50))).parts
    total = np.random.default_rng(0).integers(-(2**40), 2**40, part.length)
    scaling = JOB.advance(unscaled(50), plan, {part.name: total}).arrays
    assert np.isfinite([scaling[MEANS], scaling[SPREADS]]).all()


def test_promise_1_the_widest_scaling_plan_leaks_under_the_limit():
    assert leak(JOB.plan(unscaled(MAX_COLUMNS))) < 2**-24


@pytest.fixture
def prices(tmp_path):
    rng = np.random.default_rng(0)
    tiny, huge, town = rng.normal(0, 1e-9, 300), rng.normal(1e12, 1e3, 300), rng.integers(0, 4, 300)
    price = 5e6 + 1e12 * tiny + (huge - 1e12) + 1000 * np.array([0, 2, -1, 1])[town]
    columns = {"tiny": tiny, "huge": huge, "same": 7, "town": np.array(list("nesw"))[town], "price": price}
    pl.DataFrame(columns).write_parquet(tmp_path / "prices.parquet")
    return tmp_path / "prices.parquet"


def test_a_regression_is_scaled_once_by_training_rows_alone_and_predicts_in_its_own_unit(found, prices, tmp_path):
    rehearsal = finished(found(data=str(prices), target="Price", model="linear", epochs=20, split="sizes:1:2"))
    assert [report.round for report in rehearsal.recorder.closed] == [0, 0, 1, 2]
    trained_on = np.concatenate([trainer.examples.targets for trainer in rehearsal.workload.trainers]).tolist()
    assert len(trained_on) == 240
    assert final_state(rehearsal).arrays[MEANS][-1] == statistics.mean(trained_on)
    assert 0.01 < rounds_of(rehearsal)[-1].metrics["rmse"] < 100  # the prices' spread is 1,800
    assert audit(rehearsal.out).ok

    export(rehearsal.out, tmp_path / "model.safetensors")
    (tmp_path / "new.csv").write_text("Town;same;huge;tiny\nE;8;1000000001000,0;0\nnever seen;;;\n")
    known, strange = predict(tmp_path / "model.safetensors", tmp_path / "new.csv")["prediction"]
    assert known == pytest.approx(5_003_000, abs=200)
    assert strange == pytest.approx(5e6, abs=5000)


def test_a_table_of_text_alone_needs_no_scaling(found, tmp_path):
    rows = "".join(f"kind {kind},{'abc'[kind % 3]}\n" for kind in list(range(15)) * 20)
    (tmp_path / "t.csv").write_text("kind,y\n" + rows)
    rehearsal = finished(found(data=str(tmp_path / "t.csv"), target="y", model="mlp:32", epochs=30, lr=0.5))
    assert [report.round for report in rehearsal.recorder.closed] == [0, 1, 2]
    export(rehearsal.out, tmp_path / "model.safetensors")
    predicted = predict(tmp_path / "model.safetensors", tmp_path / "t.csv")
    assert predicted.columns == ["prediction", "p(a)", "p(b)", "p(c)"]
    assert predicted["prediction"].to_list() == list("abc" * 100)


def test_a_nearly_empty_column_stays_out_of_the_sum(tmp_path):
    (tmp_path / "t.csv").write_text("rare,y\n" + "4.5,a\n" * 2 + ",a\n,b\n" * 30)
    for trainer in workload_for(data=str(tmp_path / "t.csv"), target="y").trainers:
        assert not any(vector.any() for vector in trainer.examples.moments().values())


def test_stats_on_a_files_column(found, prices):
    rehearsal = finished(found(job="stats", data=str(prices), column=" HUGE"))
    mean = pl.read_parquet(prices)["huge"].mean()
    assert rounds_of(rehearsal)[0].metrics == {"count": 300, "mean": pytest.approx(mean, rel=1e-14)}
