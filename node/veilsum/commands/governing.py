"""`veilsum status`, `vote`, `start`, `fund`, `withdraw` and `leave`: one look at the chain, or one transaction."""

from pathlib import Path
from typing import Literal, TypedDict, Unpack

import msgspec
from eth_account.signers.local import LocalAccount

from veilsum.chain.federation import RevertedError
from veilsum.chain.follower import Follower
from veilsum.chain.token import currency_of
from veilsum.charter.methods import why_not_retrainable
from veilsum.charter.units import Currency
from veilsum.errors import InputError
from veilsum.member import costs
from veilsum.member.granting import grant_to, read_code
from veilsum.member.home import Home, parse_address
from veilsum.member.membership import Membership
from veilsum.member.status import Status, status_of
from veilsum.peer.party import abandoning
from veilsum.runtime import motions
from veilsum.runtime.retraining import vote_to_retrain
from veilsum_aggregator.model.events import NOBODY, Entry, MotionKind, Step, Withdrawn
from veilsum_aggregator.model.messages import Topic
from veilsum_aggregator.round.bureau import MIN_ANSWERERS

MotionName = Literal["admit", "admit-validator", "remove", "grant", "extend", "retrain", "pause", "resume", "end"]
_KINDS = {
    "admit": MotionKind.ADMIT_TRAINER,
    "admit-validator": MotionKind.ADMIT_VALIDATOR,
    "remove": MotionKind.REMOVE,
    "grant": MotionKind.GRANT,
    "extend": MotionKind.EXTEND,
    "retrain": MotionKind.EXTEND,
    "pause": MotionKind.PAUSE,
    "resume": MotionKind.RESUME,
    "end": MotionKind.END,
}
_NUMBERS = {MotionKind.EXTEND: ("rounds", 100_000), MotionKind.PAUSE: ("seconds", 365 * 24 * 3600)}


class Deposit(msgspec.Struct, frozen=True):
    amount_wei: int
    currency: Currency


class Withdrawal(msgspec.Struct, frozen=True):
    amount_wei: int
    currency: Currency
    again_in_s: int | None = None  # if it moved a deserted federation on, when that can be done next


class Where(TypedDict, total=False):
    federation: str | None
    rpc: str | None
    home: str | Path | None


def status(**where: Unpack[Where]) -> Status:
    """Who is here, what the round is waiting for, and why."""
    return status_of(membership_in(where).follow(where.get("rpc")))


def vote(motion: MotionName, about: str | int | None = None, *, password: str, **where: Unpack[Where]) -> motions.Tally:
    """Sign a motion, and carry it if ours is the last signature needed.

    `about` is an address, an auditor's code, rounds or seconds.
    """
    if motion not in _KINDS:
        raise InputError(f"{motion!r} is not a motion. Use one of {', '.join(_KINDS)}.")
    kind, subject, value = _KINDS[motion], NOBODY, 0
    if motion == "retrain" and about is None:
        return _retrain(password, where)
    if kind == MotionKind.GRANT:
        auditor, key = read_code(str(about))
        follower, account = signing(password, where)
        grant = grant_to(key, membership_in(where).invitation, follower.ledger, account)
        return motions.vote(follower, account, kind, auditor, 0, grant)
    if kind in _NUMBERS and motion != "retrain":
        unit, most = _NUMBERS[kind]
        if not str(about).isdecimal() or len(str(about)) > 10 or not 0 < (value := int(str(about))) <= most:
            raise InputError(f"{motion} takes a number of {unit}, from 1 to {most}.")
    elif kind <= MotionKind.REMOVE:
        subject = parse_address(str(about or ""))
    elif about is not None:
        raise InputError(f"{motion} takes nothing after it. Leave {about} out.")
    if kind == MotionKind.EXTEND:
        membership = membership_in(where)
        if membership.follow(where.get("rpc")).ledger.exchange:
            raise InputError("A vertical federation has one round, in which it does the whole job. Found another.")
        if membership.charter(membership.follow(where.get("rpc")).ledger).dp_epsilon:
            raise InputError(
                "Each peer's privacy budget is sized to the charter's rounds, so nobody could train in more. "
                "Found a new federation, and count its epsilon on top of this one's."
            )
    return motions.vote(*signing(password, where), kind, subject, value)


def start(*, password: str, **where: Unpack[Where]) -> None:
    """As the founder, begin the rounds without waiting for all who were admitted."""
    follower, account = signing(password, where)
    ledger = follower.ledger
    if account.address.lower() != ledger.created.founder or ledger.step != Step.FORMING:
        raise InputError("Only the founder can start a federation, and only while it is forming. See `veilsum status`.")
    if ledger.validators < ledger.terms.seats:
        raise InputError(f"Fewer validators have joined than the {ledger.terms.seats} seats need. Wait for them.")
    if ledger.bureau and sum(m.active and m.trains for m in ledger.members.values()) < MIN_ANSWERERS:
        raise InputError(
            f"Only members that have joined with a book by the start ever answer, and a query needs {MIN_ANSWERERS}. "
            "Wait for more."
        )
    if ledger.exchange and sum(m.active and m.trains for m in ledger.members.values()) < 2:
        raise InputError("Only members that have joined with a table by the start are parties. Wait for a second one.")
    follower.federation.transact(account, "start")


def fund(amount_wei: int, *, password: str, **where: Unpack[Where]) -> Deposit:
    """Top the reward pool up. What is left at the end goes back to those who paid."""
    if not 0 < amount_wei < 2**95:
        raise InputError(f"The amount must be from 1 wei to 2^95, not {amount_wei}.")
    follower, account = signing(password, where)
    if follower.ledger.step == Step.ENDED:
        raise InputError("The federation has ended, so its pool takes no more.")
    rpc, token = follower.federation.rpc, follower.ledger.terms.token
    deposit = Deposit(amount_wei, currency_of(rpc, token))
    costs.require_balance(rpc, account.address, amount_wei, token, "the pool", costs.TRAINER_GAS)
    follower.federation.pay(account, "fund", amount_wei, amount_wei, token)
    return deposit


def withdraw(*, password: str, **where: Unpack[Where]) -> Withdrawal:
    """Take rewards, an unbonded stake and any refund. It also moves on a federation that no peer attends to."""
    follower, account = signing(password, where)
    currency = currency_of(follower.federation.rpc, follower.ledger.terms.token)
    amount_wei, ledger = _take(follower, account), follower.ledger
    # Its end frees the pool and the seats' stakes, and only a deadline can end it.
    overdue_s = follower.federation.rpc.block("latest").timestamp - (ledger.due_at or ledger.deadline)
    # A round with no query is not late, but a seat that has left needs it to be over.
    is_only_idle = ledger.due_at is None and all(m.active for a, m in ledger.members.items() if a in ledger.seats)
    if ledger.step == Step.ENDED or overdue_s <= ledger.terms.step_s or is_only_idle:
        return Withdrawal(amount_wei, currency)
    follower.federation.transact(account, "moveOn")
    follower.sync()
    if follower.ledger.ending is not None:
        return Withdrawal(amount_wei + _take(follower, account), currency)
    return Withdrawal(amount_wei, currency, follower.ledger.deadline + ledger.terms.step_s + 1 - follower.latest_at)


def leave(*, password: str, **where: Unpack[Where]) -> int:
    """Give up membership for good, and return the seconds until the stake can be withdrawn."""
    follower, account = signing(password, where)
    member = follower.ledger.members.get(account.address.lower())
    if not (member and member.active):
        raise InputError(f"{account.address} is not a member, so it cannot leave. See `veilsum status`.")
    follower.federation.transact(account, "resign")
    follower.sync()
    ledger = follower.ledger
    # Without this seat's signature, the other parties could only wait for the deadline.
    if ledger.exchange and ledger.exchange.halt and ledger.round and account.address.lower() in ledger.seats:
        said = ledger.round.number, Topic.ABANDON, *abandoning(ledger.round)
        follower.federation.transact(account, "post", [follower.federation.domain.sign(account, *said)])
    return follower.ledger.terms.unbonding_s


def _retrain(password: str, where: Where) -> motions.Tally:
    follower, account = signing(password, where)
    motions.require_sensible(follower.ledger, account.address.lower(), MotionKind.EXTEND, NOBODY)
    if why := why_not_retrainable(charter := membership_in(where).charter(follower.ledger)):
        raise InputError(f"This federation cannot train again, as {why}. `veilsum vote end` stops it.")
    if not follower.ledger.lineage.owed:
        raise InputError(
            "The model holds no data that were withdrawn, so nothing is to be undone. See `veilsum status`."
        )
    return vote_to_retrain(follower, account, charter)


def membership_in(where: Where) -> Membership:
    return Membership.find(Home.at(where.get("home")), where.get("federation"))


def signing(password: str, where: Where) -> tuple[Follower, LocalAccount]:
    membership = membership_in(where)
    account = membership.home.unlock(password)
    return membership.follow(where.get("rpc")), account


def _take(follower: Follower, account: LocalAccount) -> int:
    taken = []

    def note(entry: Entry) -> None:
        if isinstance(entry.event, Withdrawn) and entry.event.member == account.address.lower():
            taken.append(entry.event.amount_wei)

    try:
        follower.federation.transact(account, "withdraw")
    except RevertedError as error:
        if "NothingToWithdraw" not in str(error):
            raise
    follower.sync(note)
    return sum(taken)
