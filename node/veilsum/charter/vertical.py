"""What the key `align` makes of a charter's other keys."""

from collections.abc import Collection, Mapping

import msgspec

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum_aggregator.model.letters import MOST_PARTIES
from veilsum_aggregator.model.state import State

FIRST_STATE = State(facts={"vertical": 1})
_ANY = (
    *("version", "align", "seats", "admission", "forming_s", "submit_s", "step_s", "finality", "token", "stake_wei"),
    *("reward_wei", "validator_percent", "unbonding_s"),
)
_TRAINING = ("job", "target", "classes", "ignore", "numbers", "categories")
_REGRESSION = {"ridge": 1.0, "rounds": 60}
_TREES = {"trees": 50, "depth": 4, "bins": 32, "lr": 0.3, "ridge": 1.0}
_ORDER_SHOWN = "Splits show the founder how each of the others' columns orders people, though not its name or values."
# The keys that each job reads, with their defaults.
_JOBS: Mapping[str, Mapping[str, object]] = {
    "linear": {**_REGRESSION, "classes": ("none",)},
    "logistic": {**_REGRESSION, "balanced": False},
    "boosting": {**_TREES, "min_weight": None, "balanced": False, "show_order": False},
    "train": {"model": "mlp:32", "epochs": 10, "batch_size": 256, "lr": 0.01, "balanced": False},
    "transfer": {"ridge": 1.0},
}
# One deadline covers the whole job. The seats are the parties, and are paid for their columns.
_DEFAULTS = {"submit_s": 24 * 3600, "step_s": 3600, "validator_percent": 0}
_WHY_NOT = {
    "dp": "Its protocols add no noise that a budget could account for.",
    "rule": "Parties post no updates for a rule to judge.",
    "privacy": "Each message is readable only by its addressee, however many seats there are.",
    "pay": "Each party is paid by what its columns add.",
}


def require_no_vertical_keys(charter: Charter) -> None:
    given = {"predict": charter.predict, "job=transfer": charter.job == "transfer", "show_order": charter.show_order}
    for key in filter(given.get, given):
        raise InputError(
            f"{key} is for parties with different columns. Name the column of their ids with --set align=COLUMN."
        )


def for_vertical(charter: Charter, given: Collection[str], members: int | None) -> Charter:
    if charter.job not in _JOBS:
        raise InputError(f"With align, job is one of {', '.join(_JOBS)}, not {charter.job}. Change one of them.")
    own = {} if charter.predict else _JOBS[charter.job]
    for key in (key for key in given if key not in (*_ANY, *own, *(["predict"] if charter.predict else _TRAINING))):
        subject = "A prediction" if charter.predict else f"With align, job={charter.job}"
        why = _WHY_NOT.get(key.partition(".")[0], "")
        raise InputError(f"{subject} takes no {key}. {why}{' ' * bool(why)}Leave it out.")
    if charter.admission == "open":
        raise InputError(
            "With admission=open, any stranger could join as a party, and learn who is in the others' tables. "
            "Use admission=vote."
        )
    if members is not None and members > MOST_PARTIES:
        raise InputError(f"With align, a federation has up to {MOST_PARTIES} members, not {members}. Use fewer.")
    if charter.job == "transfer" and members not in (None, 2):
        raise InputError(f"job=transfer is for two members, not {members}. Found a federation for each pair.")
    if charter.predict and (charter.align == "prediction" or charter.align.startswith("p(")):
        raise InputError(f"The predictions have their own column {charter.align!r}. Rename the column of ids.")
    if charter.target.casefold() == charter.align.casefold():
        raise InputError(f"{charter.align!r} cannot be both the ids and the target. Change align or target.")
    if charter.job == "boosting" and "lr" in given and charter.lr > 1:
        raise InputError(f"With lr={charter.lr:g}, each tree would overshoot. Make it 1 or less.")
    if charter.job == "boosting" and not charter.show_order:
        raise InputError(f"{_ORDER_SHOWN} Accept that with --set show_order=true, or choose another job.")
    defaults = {key: value for key, value in {**_DEFAULTS, **own}.items() if key not in given}
    return msgspec.structs.replace(charter, rule="none", max_stalls=1, **defaults)


def promise_to_parties(charter: Charter) -> str:
    gets = (
        "The founder gets the predictions, and each party's share of them."
        if charter.predict
        else "Each keeps its own part of the model. The founder has the labels, and the others are paid on its word."
    )
    gets += " A party's share of a prediction roughly shows the founder any column that dominates it." * (
        charter.job != "transfer"
    )
    gets += f" {_ORDER_SHOWN}" * charter.show_order
    return (
        "Each message is readable only by its addressee. The parties learn which of their ids they share, and are "
        f"trusted to follow the protocol. {gets} Every party must stay to the end."
    )
