"""`veilsum forget`."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from typing import Unpack

import msgspec

from veilsum.charter.methods import why_not_retrainable
from veilsum.charter.settings import Charter
from veilsum.commands.governing import Where, membership_in, signing
from veilsum.errors import InputError
from veilsum.member.row_count import note_withdrawal
from veilsum.runtime.journal import JournalFile, SqliteJournal
from veilsum.runtime.motions import post_note
from veilsum.runtime.retraining import is_automatic, return_round
from veilsum_aggregator.model.events import Step
from veilsum_aggregator.model.notes import Erasure
from veilsum_aggregator.round.ledger import Ledger
from veilsum_aggregator.round.lineage import MOST_REQUESTS, Request
from veilsum_aggregator.round.selection import whole_groups


class Forgetting(msgspec.Struct, frozen=True):
    """What a request brings about, as the chain stands."""

    returns_to: int | None  # the chain round whose starting model is used again; None if no model holds the data
    rounds_undone: int
    needs_vote: bool  # validators must `vote retrain`
    trainers_left: int


def forget(
    *,
    password: str,
    some_rows: bool = False,
    since: int = 0,
    confirm: Callable[[Forgetting], bool] = lambda outlook: True,
    **where: Unpack[Where],
) -> Forgetting:
    """Withdraw all this member's data, or with `some_rows` those that its peer will lack at its next start.

    `since` is the first chain round in which it had those rows. Nothing is sent unless `confirm` accepts.
    """
    membership, (follower, account) = membership_in(where), signing(password, where)
    ledger, address = follower.ledger, account.address.lower()
    _require_possible(ledger, charter := membership.charter(ledger), address)
    if not 0 <= since <= ledger.round_number * some_rows:
        raise InputError(f"--since goes with --some-rows, and is a chain round from 0 to {ledger.round_number}.")
    request = Request(address, ledger.members[address].number, Erasure(not some_rows, since), ledger.round_number, "")
    for link in ledger.lineage.links:
        request.see(link)
    first, enrolled = return_round(ledger, charter, request), [a for a, m in ledger.members.items() if m.trains]
    staying = [a for a, m in ledger.members.items() if m.active and not m.forgotten and (some_rows or a != address)]
    outlook = Forgetting(
        first,
        sum(first is not None and link.round >= first for link in ledger.lineage.links),
        not is_automatic(ledger, charter, request),
        charter.group * len(whole_groups(enrolled, charter.group, staying)),
    )
    with membership.alone("peer") if some_rows else nullcontext():  # a running peer still holds the rows
        if not confirm(outlook):
            raise InputError("Nothing was withdrawn, and nothing was spent.")
        if some_rows:
            with closing(JournalFile(membership.folder / "peer.sqlite")) as file:
                note_withdrawal(SqliteJournal(file, address))
        post_note(follower, account, request.erasure)
    return outlook


def _require_possible(ledger: Ledger, charter: Charter, address: str) -> None:
    member = ledger.members.get(address)
    if ledger.step == Step.ENDED:
        raise InputError(
            "The federation has ended, and its contract takes no more requests or rounds. "
            "Ask the members to delete its model and blobs, and to found a new one without your data."
        )
    if not (member and member.active and member.trains) or member.forgotten:
        raise InputError(f"{address} is not a member with data, or has withdrawn them already. See `veilsum status`.")
    if why := why_not_retrainable(charter):
        raise InputError(f"This federation cannot train again, as {why}. `veilsum leave` stops any further use.")
    if len(ledger.lineage.requests_of(address)) >= MOST_REQUESTS:
        raise InputError(f"A member can make {MOST_REQUESTS} requests, and this one has. `veilsum leave` remains.")
