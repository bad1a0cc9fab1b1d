"""Running a job on a table's rows, split among peers, to set its result beside that of the pooled rows."""

import chainless
import numpy as np
import statsmodels.api as sm

from veilsum.commands.simulate import load, set_up
from veilsum.tables.models import model_in

UNEVEN = "sizes:1:2:4:8:16"


def workload_of(tmp_path, frame, split=UNEVEN, peers=5, **given):
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    return load(set_up(None, peers, None, path, None, split, [], [given], "anvil", 0), print)[0]


def fitted(workload):
    return model_in(chainless.run(workload, workload.trainers)[-1].after.arrays)


def training_rows(frame):
    """Those that a simulation with seed 0 does not hold out."""
    return frame.iloc[np.random.default_rng(0).permutation(len(frame))[round(len(frame) / 5) :]]


def held_out_rows(frame):
    return frame.iloc[np.random.default_rng(0).permutation(len(frame))[: round(len(frame) / 5)]]


def fair():
    frame = sm.datasets.fair.load_pandas().data
    return frame.assign(affairs=(frame.affairs > 0).astype(int))
