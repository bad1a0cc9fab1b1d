"""What an earlier release stored must open in this one. Never make a folder here again. Its key guards nothing."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from veilsum.api import audit, coefficients, export
from veilsum.tables.features import Cells
from veilsum.vertical.part import Part, method_of


@pytest.mark.parametrize(
    ("name", "rounds"),
    [
        ("run-1", 2),
        ("run-2", 3),
        ("run-low-rank", 3),
        ("run-noisy", 2),
        ("run-forgetting", 4),  # SCAFFOLD with momentum, groups, staleness and patience
        ("run-cyclic", 2),
        ("run-logistic", 5),
        ("run-boosting", 4),
        ("run-forest", 3),  # with noise
        ("run-kmeans", 2),
        ("run-svm", 2),  # with a holdout by date
        ("run-stats", 1),
        ("run-noisy-stats", 1),
    ],
)
def test_a_stored_run_passes_its_audit_and_exports_the_same_model(tmp_path, name, rounds):
    run = Path(__file__).parent / name
    report = audit(run)
    assert (report.findings, report.rounds, report.ending) == ([], rounds, "completed")
    export(run, tmp_path / "model.safetensors")
    torch.testing.assert_close(
        load_file(tmp_path / "model.safetensors"), load_file(run / "model.safetensors"), rtol=0, atol=0
    )


def test_a_stored_regression_gives_the_same_coefficients():
    own = coefficients(Path(__file__).parent / "run-logistic/model.safetensors").coefficients[-1]
    assert (own.term, own.coefficient, own.standard_error) == (
        "ward = b",
        pytest.approx(0.62845977),
        pytest.approx(0.44867909),
    )


def test_stored_trees_give_the_same_file_for_xgboost(tmp_path):
    export(run := Path(__file__).parent / "run-boosting", tmp_path / "trees.json")
    ours, stored = (json.loads(path.read_text())["learner"] for path in (tmp_path / "trees.json", run / "xgboost.json"))
    splits = (own["gradient_booster"]["model"]["trees"][1]["split_conditions"] for own in (ours, stored))
    assert next(splits) == pytest.approx(next(splits))


def test_a_stored_query_passes_its_audit():
    report = audit(Path(__file__).parent / "run-query")
    assert (report.findings, len(report.queries)) == ([], 1)


def test_a_stored_vertical_run_passes_its_audit_and_its_parts_predict_the_same():
    run = Path(__file__).parent / "run-vertical"
    assert audit(run).findings == []
    holder, other = parts = [Part.read(run / f"parts/party-{party}.safetensors") for party in (0, 1)]
    ours, theirs = (Cells(part.arrays["means"][None], np.zeros((1, 0), np.uint8)) for part in parts)
    outputs = holder.outputs(ours, [method_of("train").share(other.arrays, theirs)])
    assert np.diff(outputs).item() == pytest.approx(0.996116, abs=1e-5)


def test_a_stored_archive_keeps_its_proof_and_a_stored_audit_of_it_resumes(tmp_path):
    stored = Path(__file__).parent
    papers = shutil.copy(stored / "audit-1.sqlite", tmp_path)
    for options in ({}, {"resume": papers}):
        report = audit(stored / "archive-1", viewing_key=stored / "archive-1.key", **options)
        assert (report.findings, report.rounds, report.outvoted, "A Merkle proof" in report.tie) == ([], 2, [], True)
