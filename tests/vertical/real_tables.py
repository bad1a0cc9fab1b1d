"""Real tables, dealt out by columns, and a way to train on them."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import statsmodels.api as sm
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits

from veilsum.charter.settings import Charter
from vertical.parties import side_of, together

_BUNDLED = {"cancer": load_breast_cancer, "diabetes": load_diabetes, "digits": load_digits}
_TARGETS = {"anes96": "vote", "fair": "affairs", "randhie": "mdvis"}


@cache
def table(name):
    """Its columns, and its target."""
    if name in _BUNDLED:
        x, y = _BUNDLED[name](return_X_y=True, as_frame=True)
        return x, y.to_numpy()
    frame = getattr(sm.datasets, name).load_pandas().data
    return frame.drop(columns=_TARGETS[name]), (frame[_TARGETS[name]] > 0).to_numpy(int)


def dealt(x, parties):
    """The label holder gets the last of each few columns."""
    return [x.iloc[:, parties - 1 - party :: parties] for party in range(parties)]


def sides_of(frames, y):
    names = [list(map(str, frame.select_dtypes("number"))) for frame in frames]
    others = (side_of(frame, numbers=own) for frame, own in zip(frames[1:], names[1:], strict=True))
    return [side_of(frames[0].assign(y=y), "y", numbers=names[0]), *others]


def programs_of(method, sides, shared, unshared=None, **keys):
    charter = Charter(**{"job": "logistic", "ridge": 1.0, "rounds": 60, **keys})
    return [
        partial(method.train, charter=charter, shared=side.take(shared), unshared=side.take(own))
        for side, own in zip(sides, unshared or [[]] * len(sides), strict=True)
    ]


@dataclass
class Run:
    programs: list
    parts: list
    links: list

    @classmethod
    def of(cls, programs):
        return cls(programs, *together(programs))


def held_out(rows):
    """Places to train on, and a fifth to test on."""
    order = np.random.default_rng(0).permutation(rows)
    return order[rows // 5 :], order[: rows // 5]
