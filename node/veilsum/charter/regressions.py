"""What `job = "linear"` and `"logistic"` make of a charter's other keys."""

from collections.abc import Collection

import msgspec

from veilsum.charter.settings import REGRESSIONS, Charter
from veilsum.errors import InputError

_TABLE_KEYS = ("target", "classes", "ignore", "numbers", "categories")
_MOST_STEPS = 30  # Newton's method usually takes under ten


def as_regression(charter: Charter, given: Collection[str], training_keys: Collection[str]) -> Charter:
    job = charter.job
    idle = ["ridge", "balanced"]
    if job in REGRESSIONS:
        idle = [*(key for key in training_keys if key not in _TABLE_KEYS), "task"]
        idle += ["rounds", "balanced"] * (job == "linear")
    for key in (key for key in idle if key in given):
        if key.startswith("dp."):
            raise InputError(f"job={job} opens exact sums, which {key} cannot cover. Use job=train with model=linear.")
        raise InputError(f"job={job} takes no {key}. Leave it out, or choose another job.")
    if job not in REGRESSIONS:
        return charter
    if charter.admission == "open":
        raise InputError(f"With admission=open, any stranger could set the result of job={job}. Use admission=vote.")
    if job == "linear":
        return msgspec.structs.replace(charter, rounds=1, classes=charter.classes or ("none",))
    return charter if "rounds" in given else msgspec.structs.replace(charter, rounds=_MOST_STEPS)
