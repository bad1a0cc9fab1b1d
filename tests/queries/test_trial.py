"""Trying queries out with `veilsum simulate`."""

import io
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

from veilsum import api
from veilsum.cli.main import main
from veilsum.errors import InputError

LOANS = Path(__file__).parents[2] / "examples" / "loans.csv"
QUERY = {"job": "query", "column": "borrower", "amount": "amount"}


def test_the_example_is_answered_audited_and_has_no_model(tmp_path, capsys):
    # Peer 0, which asks, is dealt no row.
    options = ["--data", LOANS, "--peers", 5, "--split", "sizes:0.001:1:1:1:1", "--chain", "anvil"]
    options += [f"--set={key}={value}" for key, value in QUERY.items()]
    assert (
        main(["simulate", *map(str, options), "--ask", "b-0001", "--ask", "B-9999", "--out", str(tmp_path / "r")]) == 0
    )
    rows = pl.read_csv(LOANS, infer_schema=False).filter(borrower="B-0001")
    printed = capsys.readouterr().out
    assert f"have lent to this person, {sum(map(Decimal, rows['amount'])):,} in all" in printed
    assert "None of the 4 members" in printed
    assert "Audit passed: 2 queries" in printed
    with pytest.raises(InputError, match="has no model"):
        api.export(tmp_path / "r", tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"asks": []}, "Give --ask PERSON"),
        ({"asks": [" "]}, "no letter or digit"),
        ({"data": None}, "your own table"),
        ({"attacks": ["sign-flip:1"]}, "takes no --attack"),
        ({"rounds": 3}, "takes no --rounds"),
        ({"split": "shards:2"}, "Use iid or sizes"),
        ({"settings": {}}, "--ask goes with --set job=query"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        api.simulate(**{"data": LOANS, "settings": QUERY, "asks": ["B-0001"]} | options)


def test_no_id_on_standard_input_is_refused(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    assert main(["query"]) == 2
    assert "No id was given" in capsys.readouterr().err
