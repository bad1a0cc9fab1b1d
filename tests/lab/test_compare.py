"""`veilsum compare`, on real runs."""

import csv
from pathlib import Path
from statistics import fmean, stdev
from types import SimpleNamespace

import pytest

from veilsum.api import InputError, compare, simulate
from veilsum.cli.lab import comparison_lines
from veilsum.simulation.comparing.results import Line, Run
from veilsum.simulation.comparing.store import data_stamps

SMALL = {"chain": "anvil", "peers": 4, "validators": 3, "rounds": 2, "data": "wine", "model": "linear"}


def test_an_interrupted_sweep_goes_on_and_gives_one_table_with_each_runs_own_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("=1+$x$.toml").write_text('dp.epsilon = 50\ndp.level = "local"\n')
    started = []

    def progress(line):
        started.append(line)
        if len(started) == 3:
            raise KeyboardInterrupt

    sweep = {"vary": {"dp.epsilon": ["None", 50]}, "seeds": 2, "progress": progress, **SMALL}
    with pytest.raises(KeyboardInterrupt):
        compare(["=1+$x$.toml"], **sweep)
    comparison = compare(["=1+$x$.toml"], **sweep)
    assert ([line.split()[1] for line in started], comparison.reused_runs) == (["1", "2", "3", "3", "4"], 2)

    plain, private = comparison.lines
    alone = simulate(seed=1, **SMALL)
    first = 2 * plain.figures["score"].mean - alone.metrics["accuracy"]
    assert plain.figures["score"].deviation == pytest.approx(stdev([first, alone.metrics["accuracy"]]))
    assert plain.figures["bytes"].mean == pytest.approx(
        sum(r.bytes for r in alone.preparation + alone.rounds), rel=0.01
    )
    assert ("epsilon" in plain.figures, 30 < private.figures["epsilon"].mean <= 50) == (False, True)
    assert plain.figures["gap_to_pooled"].mean < 0
    with Path(comparison.csv).open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["case"] for row in rows] == ["'=1+$x$.toml dp.epsilon=None", "'=1+$x$.toml dp.epsilon=50"]
    assert float(rows[1]["score_mean"]) == private.figures["score"].mean
    assert Path(comparison.plot).read_bytes()[:4] == b"\x89PNG"
    assert any("±" in line for line in comparison_lines(comparison))


def test_a_table_that_changes_is_run_again_and_a_stalled_federation_is_counted(tmp_path):
    table = tmp_path / "rows.csv"
    table.write_text("x,y\n" + "".join(f"{n * 1000},{n * 3.5 + 100}\n" for n in range(60)))
    sweep = SMALL | {"data": table, "settings": {"target": "y", "numbers": "x"}, "seeds": 1, "out": tmp_path / "out"}
    good, stalled = compare(attacks=["none", "offline:1:1"], **sweep).lines
    assert (good.metric, good.runs, stalled.runs) == ("rmse", 1, 0)
    assert good.figures["gap_to_pooled"].mean > 0
    assert "stopped after 3 stalls" in stalled.failures[0]
    assert compare(**sweep).reused_runs == 1
    table.write_text(table.read_text() + "1,2\n")
    assert compare(**sweep).reused_runs == 0


def test_results_that_lie_among_the_data_do_not_count_as_a_change_to_them(tmp_path):
    recipe, out = SimpleNamespace(data=str(tmp_path), task=tmp_path / "task.py"), tmp_path / "out"
    (tmp_path / "rows.bin").write_text("1")
    before = data_stamps(recipe, out)
    (out / "runs").mkdir(parents=True)
    (out / "runs/a.json").write_text("{}")
    (out / "comparison.csv").write_text("")
    assert data_stamps(recipe, out) == before
    (tmp_path / "rows.bin").write_text("22")
    assert data_stamps(recipe, out) != before


def test_a_line_leaves_out_failed_runs_and_missing_figures():
    runs = [Run("accuracy", [0.1, score], {"score": score, "epsilon": None}) for score in (0.5, 0.7, 0.9)]
    line = Line.of("case", "none", [*runs, Run(failure="it stalled")])
    assert (line.runs, line.failures, list(line.figures)) == (3, ["it stalled"], ["score"])
    assert (line.curve[1].mean, line.curve[1].deviation) == pytest.approx((fmean([0.5, 0.7, 0.9]), 0.2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"rule": ["none", "kum"]}}, "In the case rule=kum: rule must be one of"),
        ({"vary": {"peers": [5, "x"]}}, "peers must be a whole number"),
        ({"vary": {"split": ["iid", "shards:9999"]}}, "In the case split=shards:9999: .* cannot make"),
        ({"attacks": ["none", "ipm:99"]}, "needs 99 other peers"),
        ({"seeds": 0}, "That makes 0 runs"),
        ({"seeds": 10**9}, "1 to 10,000 are allowed"),
        ({"settings": {"job": "stats", "column": 0}}, "no model to compare"),
    ],
)
def test_every_case_is_checked_before_the_first_runs(options, message, monkeypatch, tmp_path):
    monkeypatch.setattr("veilsum.commands.simulate.local_testnet", lambda *_: pytest.fail("the testnet was started"))
    with pytest.raises(InputError, match=message):
        compare(out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
