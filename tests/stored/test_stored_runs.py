"""What an earlier release stored must open in this one. Never make a folder here again. Its key guards nothing."""

from pathlib import Path

import torch
from safetensors.torch import load_file

from veilsum.api import audit, export

RUN = Path(__file__).parent / "run-1"


def test_a_run_of_format_1_passes_its_audit_and_exports_the_same_model(tmp_path):
    report = audit(RUN)
    assert (report.findings, report.rounds, report.ending) == ([], 2, "completed")
    export(RUN, tmp_path / "model.safetensors")
    torch.testing.assert_close(
        load_file(tmp_path / "model.safetensors"), load_file(RUN / "model.safetensors"), rtol=0, atol=0
    )
