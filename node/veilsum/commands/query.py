"""`veilsum query`."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

from eth_account.signers.local import LocalAccount

from veilsum.chain.follower import Follower
from veilsum.chain.pace import Pace
from veilsum.chain.token import currency_of
from veilsum.charter.queries import tariff_of
from veilsum.commands.governing import Where, membership_in, signing
from veilsum.errors import InputError, RunError, ServiceError
from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.kubo import BlobUnavailableError
from veilsum.member import costs
from veilsum.member.membership import everybodys_addresses
from veilsum.member.patience import patiently
from veilsum.member.pending import Pending
from veilsum.member.status import named
from veilsum.peer.waiting import waiting_for
from veilsum.runtime import asking
from veilsum.runtime.joining import box_key
from veilsum.runtime.lending import Lending
from veilsum.trainers.book import asked_id
from veilsum_aggregator.round.billing import Tariff
from veilsum_aggregator.round.bureau import Query
from veilsum_aggregator.veils.lookup import Asker

_AGAIN = "The same command takes the query up again, at no further cost."


def query(
    person: str,
    *,
    password: str,
    wait_s: float | None = None,
    afresh: bool = False,
    ipfs: str | None = None,
    progress: Callable[[str], None] = lambda line: None,
    **where: Unpack[Where],
) -> Lending:
    """Pay the charter's `reward_wei`, and learn how many other members have lent to that person, and how much in all.

    An earlier query about that person whose answer was never read is taken up instead, unless `afresh`. It waits until
    the query is answered or lapses, or else for `wait_s`. Raises InputError before anything is spent.
    """
    person = asked_id(person)
    if wait_s is not None and not 0 <= wait_s < 2**31:
        raise InputError(f"--wait must be 0 or more seconds, not {wait_s}.")
    membership = membership_in(where)
    with membership.alone("query"):  # two at once could each count on the same credit, or the day's last query
        follower, account = signing(password, where)
        bureau, tariff = asking.bureau_of(follower.ledger), tariff_of(membership.charter(follower.ledger))
        if tariff is None:
            raise InputError("The contract's terms are not those of the charter. Tell the founder.")
        address, pending = account.address.lower(), Pending.about(person, membership.folder, box_key(account))
        asker = (None if afresh else pending.recall(person)) or Asker.about(person, os.urandom)
        if not (earlier := bureau.find(address, asker.salt)):
            _require_ready(follower, account, tariff)
        with membership.node(ipfs, None, progress) as kubo, TemporaryDirectory(prefix="veilsum-answers-") as cache:
            kubo.peer_with(everybodys_addresses(follower.ledger))
            if earlier:
                asked = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(earlier.asked_at))
                progress(f"Taking up query {earlier.number}, of {asked}, which is paid for. --afresh asks a new one.")
            else:
                pending.keep(asker)
                asking.put(follower, account, asker, tariff)
                price = currency_of(follower.federation.rpc, follower.ledger.terms.token).show(bureau.price_wei)
                progress(f"Asked, for {price}. If you stop waiting, the same command takes the query up again.")
            closed = _awaited(follower, address, asker, wait_s)
            kubo.peer_with(everybodys_addresses(follower.ledger))

            def tidy() -> None:
                if not ipfs:  # our own node, which would keep every answer that it has fetched
                    with suppress(ServiceError):
                        kubo.collect_garbage()
                pending.drop()

            try:
                if closed.state == "lapsed":
                    raise RunError(asking.why_lapsed(closed, follower.ledger, partial(named, follower.ledger)))
                blobs = Blobs(Path(cache), membership.invitation.keyring, kubo)
                lending = asking.read_answers(closed, asker, blobs, bureau.price_wei)
            except BlobUnavailableError as error:
                raise ServiceError(
                    f"An answer could not be fetched: {error} Its sender's peer or a relay must be running and "
                    f"reachable. {_AGAIN} Answers are kept for keep_rounds queries; after that, add --afresh."
                ) from error
            except RunError:
                tidy()
                raise
            tidy()
    return lending


def _require_ready(follower: Follower, account: LocalAccount, tariff: Tariff) -> None:
    ledger, rpc, address = follower.ledger, follower.federation.rpc, account.address.lower()
    asking.require_askable(ledger, address, tariff, max(rpc.block("latest").timestamp, int(time.time())))
    due_wei = asking.shortfall_wei(ledger, address) + ledger.terms.note_fee_wei
    costs.require_balance(rpc, address, due_wei, ledger.terms.token, "the query", costs.ASKING_GAS)


def _awaited(follower: Follower, address: str, asker: Asker, wait_s: float | None) -> Query:
    """By default as long as the queue can take while peers are running."""
    terms, pace = follower.ledger.terms, Pace()
    if wait_s is None:
        wait_s = len(asking.bureau_of(follower.ledger).queue) * (terms.submit_s + 2 * terms.step_s)
    until = time.monotonic() + wait_s
    while True:
        ledger = follower.ledger
        bureau = asking.bureau_of(ledger)
        if (found := bureau.find(address, asker.salt)) is None:
            why = bureau.obstacle(address, ledger.rounds_left) or "The chain may have been reorganised. Ask again."
            raise RunError(f"The record does not show the query as taken, and its price was not charged. {why}")
        if found.is_closed:
            return found
        if time.monotonic() >= until:
            waiting = waiting_for(ledger)
            whom = f" Waiting for {named(ledger, waiting.members)}." * bool(waiting.members)
            raise RunError(f"Query {found.number} is not answered yet. {waiting.why}{whom} {_AGAIN}")
        time.sleep(pace.poll_s(follower.federation.history_hash))
        patiently(follower.sync)
