"""What a privacy budget makes of a charter's other keys, and where it cannot work."""

import math
from collections.abc import Collection, Mapping

import msgspec

from veilsum.charter.budget import Budget
from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum_aggregator.round.selection import sample_size

_PEER_KEYS = ("dp.givers", "dp.colluders", "dp.noise")
_SGD_KEYS = ("dp.clip", "lr", "schedule", "warmup", "batch_size", "epochs")
_DATALESS = 2  # allowing for these, five validators with no data and three trainers still open a sum
_LUCKY_DEVIATIONS = 2


def privacy_defaults(given: Mapping[str, object]) -> dict[str, object]:
    if given.get("dp.level") == "peer":
        return {"rule": "none"}
    return {} if given.get("dp.method", "sgd") == "sgd" else {"rounds": 1, "model": "linear"}


def with_privacy(charter: Charter, given: Collection[str], members: int | None) -> Charter:
    """Refuses what cannot keep the promise, and works out the noise that all peers must agree on."""
    if (epsilon := charter.dp_epsilon) is None:
        _refuse_any(
            [key for key in given if key.startswith("dp.")], given, "without a budget. Add --set dp.epsilon=NUMBER"
        )
        return charter
    if charter.dp_method == "sgd":
        _refuse_any(["dp.ridge"], given, "with dp.method=sgd. Add --set dp.method=output")
    elif charter.dp_level != "record":
        raise InputError(f"dp.method={charter.dp_method} protects rows. Leave out either it or dp.level.")
    else:
        _refuse_any(_SGD_KEYS, given, f"with dp.method={charter.dp_method}, which solves exactly. Use dp.method=sgd")
    if charter.dp_level != "peer":
        _refuse_any(_PEER_KEYS, given, f"with dp.level={charter.dp_level}. Use dp.level=peer")
        return charter
    _require_hidden_sum(charter)
    charter = _with_givers(charter, "dp.givers" in given, members)
    rounds, budget = _rounds_drawn(charter, members), Budget.for_count(charter, 1)
    if "dp.noise" not in given:
        return msgspec.structs.replace(charter, dp_noise=budget.sized_for(charter, rounds).noise)
    if (spent := budget.epsilon_after(charter, rounds)) > epsilon:
        raise InputError(
            f"dp.noise={charter.dp_noise:g} would cost epsilon {spent:.3g}, so peers would stop before the end. "
            "Leave it out, and it is worked out from dp.epsilon."
        )
    return charter


def promise_of(charter: Charter) -> str:
    terms = f"is private with epsilon {charter.dp_epsilon:g} and delta {charter.dp_delta:g}"
    if charter.job == "frequency":
        return f"Each row's value is randomised by itself, and is private with epsilon {charter.dp_epsilon:g}."
    if charter.dp_level == "record":
        return f"Each row {terms}."
    if charter.dp_level == "local":
        return f"All of each peer's data {terms}, whoever reads its updates."
    members = (
        "any one member"
        if charter.dp_colluders == 1
        else f"any {charter.dp_colluders} members with one validator at most"
    )
    return (
        f"All of each peer's data {terms}, compared with its sending zeros, against {members}. "
        f"A sum needs {charter.dp_givers} updates."
    )


def _refuse_any(keys: Collection[str], given: Collection[str], why: str) -> None:
    if idle := [key for key in keys if key in given]:
        raise InputError(f"{idle[0]} does nothing {why}, or leave it out.")


def _require_hidden_sum(charter: Charter) -> None:
    if charter.privacy != "shares":
        raise InputError(
            "dp.level=peer adds noise to the sum, and with privacy=committee the seats read each update without it. "
            "Use privacy=shares, or dp.level=local."
        )
    if charter.rule != "none":
        raise InputError(
            f"rule={charter.rule} opens scores of each update, which dp.level=peer gives no noise. "
            "Leave rule out, and the bound stands alone; or use dp.level=record."
        )
    if charter.admission == "open":
        raise InputError(
            "With admission=open, one stranger under many names could give all the noise of dp.level=peer, or none. "
            "Use admission=vote, or dp.level=record or local."
        )


def _with_givers(charter: Charter, is_given: bool, members: int | None) -> Charter:
    updates = sample_size(charter.sample, members, None) if members else None
    if not is_given:
        givers = max(((updates or 0) - _DATALESS) // 2, charter.dp_colluders + 2)
        charter = msgspec.structs.replace(charter, dp_givers=min(givers, 1000))
    if charter.dp_givers <= charter.dp_colluders:
        raise InputError(f"dp.colluders={charter.dp_colluders} could give all the noise. Raise dp.givers above it.")
    if updates and charter.dp_givers > updates:
        raise InputError(
            f"A sum needs the noise of {charter.dp_givers} updates, and a round has {updates}. "
            "Add members, raise sample, or lower dp.givers and dp.colluders."
        )
    if members and charter.dp_givers == updates != members:
        raise InputError(
            f"A sum needs the noise of all {updates} updates, so one absent peer would void a round. Raise sample."
        )
    return charter


def _rounds_drawn(charter: Charter, members: int | None) -> int:
    """For which a peer's budget is sized. The draw is public, so it earns no credit; one drawn more often stops."""
    share = sample_size(charter.sample, members, None) / members if members else 1
    usual = share * charter.rounds
    return min(math.ceil(usual + _LUCKY_DEVIATIONS * math.sqrt(usual * (1 - share))), charter.rounds)
