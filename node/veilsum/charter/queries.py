"""What `job = "query"` makes of a charter's other keys."""

from collections.abc import Collection

import msgspec

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum_aggregator.round.billing import Tariff
from veilsum_aggregator.round.bureau import MIN_ANSWERERS

_OWN_KEYS = ("amount", "daily_queries")
_KEYS = (
    *("version", "job", "column", *_OWN_KEYS, "rounds", "seats", "admission", "term_rounds", "forming_s", "submit_s"),
    *("step_s", "max_stalls", "finality", "keep_rounds", "token", "stake_wei", "reward_wei", "validator_percent"),
    "unbonding_s",
)
# It is a standing service, so it should outlast a validator's holiday. Answers are large, and of use to one member.
_DEFAULTS = {"rounds": 100_000, "max_stalls": 255, "keep_rounds": 10}


def require_no_query_keys(given: Collection[str]) -> None:
    for key in (key for key in _OWN_KEYS if key in given):
        raise InputError(f"{key} belongs to job=query. Add --set job=query, or leave {key} out.")


def for_queries(charter: Charter, given: Collection[str], members: int | None) -> Charter:
    for key in (key for key in given if key not in _KEYS):
        raise InputError(f"job=query takes no {key}. Leave it out, or choose another job.")
    if not (charter.column and charter.amount) or charter.column.casefold() == charter.amount.casefold():
        raise InputError(
            "job=query needs two columns of the loan books. Add --set column=NAME for the person's id, "
            "and --set amount=NAME for what was lent."
        )
    if charter.admission == "open":
        raise InputError(
            "With admission=open, one stranger could pose as all the answerers but one, and read that one's loans. "
            "Use admission=vote."
        )
    if members is not None and members <= MIN_ANSWERERS:
        raise InputError(
            f"A query needs {MIN_ANSWERERS} answerers besides the asker, or the sum would show too much of each, "
            f"and there are {members} members in all. Add members."
        )
    if charter.seats < 3:
        raise InputError("job=query needs three seats or more. Add a validator, or raise seats.")
    if charter.max_stalls < 2:
        raise InputError("With max_stalls=1, anybody could end the federation while no query is open. Raise it.")
    return msgspec.structs.replace(charter, pay="equal", **{k: v for k, v in _DEFAULTS.items() if k not in given})


def tariff_of(charter: Charter) -> Tariff | None:
    return Tariff(charter.daily_queries, charter.validator_percent) if charter.job == "query" else None


def promise_to_lenders(charter: Charter) -> str:
    return (
        "Nobody learns whom a query is about. Its asker learns how many of the others have lent to that person and "
        f"how much in all, on their word, and not who. A member may ask {charter.daily_queries} times a day. "
        "Every member that had a book at the start must answer, so if one leaves, queries stop for good."
    )
