"""Who is here, what the round is waiting for, and why. It needs the chain, and no key."""

from collections.abc import Iterable

import msgspec

from veilsum.chain.follower import Follower
from veilsum.chain.token import currency_of
from veilsum.charter.units import Currency
from veilsum.ipfs.addresses import is_dialable
from veilsum.member.membership import everybodys_addresses
from veilsum.peer.waiting import Waiting, waiting_for
from veilsum.runtime.motions import name_of, open_motions, signers_needed
from veilsum_aggregator.model.events import NOBODY, Step
from veilsum_aggregator.round.ledger import Ledger


class MemberStatus(msgspec.Struct, frozen=True):
    address: str
    name: str
    role: str
    state: str  # invited, active, seated or gone
    last_round: int | None = None  # in which it posted
    earned_wei: int = 0
    slashed_wei: int = 0


class MotionStatus(msgspec.Struct, frozen=True):
    kind: str
    subject: str | None
    value: int
    signers: list[str]
    needed: int


class Status(msgspec.Struct, frozen=True):
    federation: str
    step: str
    chain_round: int
    rounds_left: int
    seconds_left: int | None  # until the step's deadline
    waiting: Waiting
    model_hash: str
    reachable: bool  # whether any member's node or relay accepts connections
    members: list[MemberStatus]
    motions: list[MotionStatus]
    currency: Currency
    withdrawn: list[str] = []  # members whose withdrawn data the model still holds


def status_of(follower: Follower) -> Status:
    ledger, now = follower.ledger, follower.federation.rpc.block("latest").timestamp
    members = [
        MemberStatus(
            address,
            member.name,
            "validator" if member.validator else "trainer",
            "gone" if not member.active else "seated" if address in ledger.seats else "active",
            member.last_round,
            member.earned_wei,
            member.slashed_wei,
        )
        for address, member in ledger.members.items()
    ]
    members += [MemberStatus(a, "", "validator" if v else "trainer", "invited") for a, v in ledger.admitted.items()]
    motions = [
        MotionStatus(
            name_of(motion),
            None if motion.subject == NOBODY else motion.subject,
            motion.value,
            sorted(signatures),
            signers_needed(ledger),
        )
        for motion, signatures in open_motions(follower, now).items()
    ]
    return Status(
        federation=follower.federation.address,
        step=ledger.step.name.lower(),
        chain_round=ledger.round_number,
        rounds_left=ledger.rounds_left,
        seconds_left=None if ledger.step == Step.ENDED or ledger.due_at is None else max(ledger.due_at - now, 0),
        waiting=waiting_for(ledger),
        model_hash=ledger.model_hash.hex(),
        reachable=any(map(is_dialable, everybodys_addresses(ledger))),
        members=members,
        motions=motions,
        currency=currency_of(follower.federation.rpc, ledger.terms.token),
        withdrawn=list(dict.fromkeys(request.address for request in ledger.lineage.owed)),
    )


def named(ledger: Ledger, addresses: Iterable[str]) -> str:
    return ", ".join(f"{m.name} ({a})" if (m := ledger.members.get(a)) and m.name else a for a in addresses)
