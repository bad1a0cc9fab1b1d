"""The asker's side of a query: paying, putting it on the record, and reading the answers."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

from eth_account.signers.local import LocalAccount

from veilsum.chain.follower import Follower
from veilsum.errors import InputError, RunError
from veilsum.ipfs.blobs import Blobs
from veilsum.runtime.lending import Lending
from veilsum.runtime.motions import post_note
from veilsum_aggregator.model.events import Step
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.round.billing import Tariff
from veilsum_aggregator.round.bureau import DAY_S, Bureau, Query
from veilsum_aggregator.round.ledger import Ledger
from veilsum_aggregator.veils import lookup

_FETCH_THREADS = 4  # each has a whole answer on disk
_NOT_NOW = {
    Step.FORMING: "The federation has not started. `veilsum status` shows whom it waits for.",
    Step.PAUSED: "The federation is paused. Ask again once `veilsum status` shows that it has resumed.",
    Step.ENDED: "The federation has ended, so it takes no more queries. `veilsum withdraw` takes what you are owed.",
}


def bureau_of(ledger: Ledger) -> Bureau:
    if ledger.bureau is None:
        raise InputError("This federation takes no queries. One that does is founded with --set job=query.")
    return ledger.bureau


def require_askable(ledger: Ledger, address: str, tariff: Tariff, now: int) -> None:
    bureau, member = bureau_of(ledger), ledger.members.get(address)
    if ledger.step in _NOT_NOW:
        raise InputError(_NOT_NOW[ledger.step])
    if not (member and member.active):
        raise InputError(f"Only members may ask, and {address} is not one. An admitted one joins with `veilsum peer`.")
    if obstacle := bureau.obstacle(address, ledger.rounds_left):
        raise InputError(obstacle)
    if len(earlier := bureau.asked_in_day(address, now)) >= tariff.daily_queries:
        wait_s = earlier[tariff.daily_queries - 1].asked_at + DAY_S - now
        raise InputError(
            f"This member has asked as often in 24 hours as the charter's daily_queries={tariff.daily_queries} "
            f"allows. Ask again in {wait_s} s."
        )


def shortfall_wei(ledger: Ledger, address: str) -> int:
    bureau = bureau_of(ledger)
    return max(bureau.price_wei - bureau.credit_wei[address], 0)


def put(follower: Follower, account: LocalAccount, asker: lookup.Asker, tariff: Tariff) -> int:
    """Returns the gas used. It is safe to repeat: what was paid is credit until a query is taken, and that is once."""
    address, federation = account.address.lower(), follower.federation
    # Even with nothing to pay: the limit goes by the chain's time, which an idle testnet shows only in a new block.
    due_wei = shortfall_wei(follower.ledger, address)
    gas = federation.pay(account, "fund", due_wei, due_wei, follower.ledger.terms.token)
    follower.sync()
    try:
        require_askable(follower.ledger, address, tariff, follower.latest_at)
    except InputError as error:
        raise InputError(f"{error} What you paid is kept for your next query.") from error
    gas += post_note(follower, account, asker.enquiry)
    follower.sync()
    return gas


def why_lapsed(query: Query, ledger: Ledger, named: Callable[[Iterable[str]], str]) -> str:
    if ledger.step == Step.ENDED and query.settled_in is None:
        return "The federation ended before all had answered. `veilsum withdraw` takes your part of the pool."
    advice = "Ask again when `veilsum status` shows no query open and every member's peer is running."
    if gone := [answerer for answerer in query.answerers if not ledger.members[answerer].active]:
        cause = f"{named(gone)} left the federation"
        advice = "No more can be answered, so end this federation with `veilsum vote end`, and found a new one."
    elif query.declined_by:
        cause = f"{named([query.declined_by])} gave no usable answer"
    else:
        cause = f"{named(query.silent)} did not answer in time"
    return (
        f"Query {query.number} has lapsed, because {cause}. Once the seats have settled it, `veilsum withdraw` takes "
        f"its price back. {advice}"
    )


def read_answers(query: Query, asker: lookup.Asker, blobs: Blobs, price_wei: int) -> Lending:
    """Raises BlobUnavailableError, after which it can be tried again, or RunError."""

    def reading(answerer: str) -> int:
        answer = query.answers[answerer]
        capacity = lookup.capacity_of(answer.blob.size)
        assert capacity is not None
        try:
            return asker.read(blobs.read(answer.blob), capacity, answer.ephemeral_key, query.context(answerer))
        except MalformedError as error:
            raise RunError(f"The answer of {answerer} cannot be read: {error}. Tell the validators.") from error
        finally:
            blobs.forget(answer.blob)

    senders: dict[bytes, str] = {}  # a copy is noise, and would share its file with the original
    for answerer in query.answerers:
        if (other := senders.setdefault(query.answers[answerer].blob.sha256, answerer)) != answerer:
            raise RunError(f"{other} and {answerer} posted the same answer, so one is a copy. Tell the validators.")
    with ThreadPoolExecutor(_FETCH_THREADS, "answers") as pool:
        readings = list(pool.map(reading, query.answerers))
    try:
        exposure = lookup.exposure_in(readings)
    except MalformedError as error:
        raise RunError(
            f"The answers to query {query.number} do not add up, so a member has spoilt its own, and nothing shows "
            "which. It may have spoilt it for some people only, so a complaint or a second query can tell it whether "
            "you asked about one of them."
        ) from error
    assert query.round is not None
    whole, fraction = divmod(exposure.millionths, 10**lookup.AMOUNT_DECIMALS)
    total = Decimal(f"{whole}.{f'{fraction:0{lookup.AMOUNT_DECIMALS}d}'.rstrip('0'):0<2}")
    facts = query.number, query.round, query.transaction, query.changed_at, price_wei
    return Lending(exposure.lenders, total, len(query.answerers), *facts)
