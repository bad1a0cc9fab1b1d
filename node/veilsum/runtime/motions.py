"""Validators' votes. Each puts its signature on the record, and the last one that is needed carries the motion."""

import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
from eth_account.signers.local import LocalAccount

from veilsum.chain.follower import Follower
from veilsum.errors import InputError
from veilsum.runtime.joining import box_key
from veilsum_aggregator.encoding.keyring import Grant, Rotation
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model.events import Motion, MotionKind, Step
from veilsum_aggregator.model.notes import Ballot, Enquiry, Erasure, Note, Whereabouts
from veilsum_aggregator.model.wire import MalformedError, decode, encode
from veilsum_aggregator.round.ledger import Ledger, recall_in

_OPEN_FOR_S = 7 * 24 * 3600
_LAST_MINUTES_S = 600  # a motion that is about to expire is proposed anew


@dataclass(frozen=True)
class Tally:
    carried: bool
    signers: int
    needed: int


def signers_needed(ledger: Ledger) -> int:
    validators = ledger.validators
    return max(-(-2 * validators // 3), ledger.terms.seats // 2 + 1)


def open_motions(follower: Follower, now: int) -> dict[Motion, dict[str, bytes]]:
    """Each motion that could still be carried, with its signatures by signer."""
    ledger, motions = follower.ledger, dict[Motion, dict[str, bytes]]()
    for address, member in ledger.members.items():
        for ballot in member.ballots if member.active else ():
            motion = ballot.motion
            current = motion.number == ledger.motions and now + _LAST_MINUTES_S < motion.expires_at < 2**40
            well_formed = re.fullmatch("0x[0-9a-f]{40}", motion.subject) and 0 <= motion.value < 2**32
            signer = follower.federation.domain.recover(motion, ballot.signature) if current and well_formed else None
            # A grant's signature covers the parcel that its ballot leaves out, so only a voter can check it.
            if signer == address or (signer and name_of(motion) == "grant"):
                motions.setdefault(motion, {})[address] = ballot.signature
    return motions


def name_of(motion: Motion) -> str:
    """As `veilsum vote` takes it. A grant of a new key to those who stay is a removal."""
    if recall_in(motion):
        return "retrain"
    if motion.kind != MotionKind.GRANT:
        return motion.kind.name.lower().replace("_", "-").removesuffix("-trainer")
    try:
        decode(motion.data, Grant)
    except MalformedError:
        return "remove"
    return "grant"


def post_note(follower: Follower, account: LocalAccount, says: Whereabouts | Ballot | Erasure | Enquiry) -> int:
    """Returns the gas used."""
    terms, noted_at = follower.ledger.terms, follower.ledger.members[account.address.lower()].noted_at
    if follower.federation.rpc.block("latest").timestamp < noted_at + terms.note_gap_s:
        time.sleep(terms.note_gap_s)  # the contract's rate limit
    return follower.federation.pay(account, "note", encode(Note(says)), terms.note_fee_wei, terms.token)


def vote(
    follower: Follower, account: LocalAccount, kind: MotionKind, subject: str, value: int, grant: Grant | None = None
) -> Tally:
    """A grant's parcel goes on chain only with the motion that is carried, or the first ballot would give it away."""
    ledger, federation, address = follower.ledger, follower.federation, account.address.lower()
    require_sensible(ledger, address, kind, subject)
    if kind == MotionKind.REMOVE and subject in ledger.members and not ledger.members[subject].active:
        kind = MotionKind.GRANT  # it has left by itself, so only the key changes
    changes_key = kind in (MotionKind.REMOVE, MotionKind.GRANT) and grant is None
    data = encode(Grant(grant.box_key, b"")) if grant else b""
    now = federation.rpc.block("latest").timestamp

    def is_ours(motion: Motion) -> bool:
        same = (motion.kind, motion.subject, motion.value) == (kind, subject, value)
        return same and (_is_fair_rotation(ledger, account, motion) if changes_key else motion.data == data)

    def whole(motion: Motion) -> Motion:
        return msgspec.structs.replace(motion, data=encode(grant)) if grant else motion

    def sound(motion: Motion, signatures: dict[str, bytes]) -> dict[str, bytes]:
        return {s: own for s, own in signatures.items() if federation.domain.recover(whole(motion), own) == s}

    # Whoever proposes a removal knows the new key, so its subject's own proposal is never taken up.
    proposed = [(motion, sound(motion, signers)) for motion, signers in open_motions(follower, now).items()]
    matching = {motion: signers for motion, signers in proposed if signers.keys() - {subject} and is_ours(motion)}
    if matching:
        motion, signatures = max(matching.items(), key=lambda pair: len(pair[1]))
    else:
        rotation = Rotation.to(ViewingKey(os.urandom(32)), _box_keys(ledger, subject))
        motion = Motion(
            ledger.motions, kind, subject, value, now + _OPEN_FOR_S, encode(rotation) if changes_key else data
        )
        signatures = {}

    return sign(follower, account, motion, signatures, whole(motion))


def sign(
    follower: Follower, account: LocalAccount, motion: Motion, others: Mapping[str, bytes], whole: Motion
) -> Tally:
    """Add our signature to those on the record. A ballot shows `motion`, and `whole` is what is carried."""
    address, federation = account.address.lower(), follower.federation
    signed_before, needed = address in others, signers_needed(follower.ledger)
    signatures = {**others, address: federation.domain.signature(account, whole)}
    if len(signatures) >= needed:
        federation.transact(account, "carry", whole, [signatures[signer] for signer in sorted(signatures)])
    elif not signed_before:
        post_note(follower, account, Ballot(motion, signatures[address]))
    return Tally(len(signatures) >= needed, len(signatures), needed)


def _box_keys(ledger: Ledger, left_out: str) -> list[bytes]:
    return [member.box_key if member.active and a != left_out else b"" for a, member in ledger.members.items()]


def _is_fair_rotation(ledger: Ledger, account: LocalAccount, motion: Motion) -> bool:
    """Whether the new key reaches exactly those who stay."""
    try:
        rotation = decode(motion.data, Rotation)
    except MalformedError:
        return False
    key = rotation.open(ledger.members[account.address.lower()].number, box_key(account))
    return key is not None and rotation == Rotation.to(key, _box_keys(ledger, motion.subject))


def require_sensible(ledger: Ledger, voter: str, kind: MotionKind, subject: str) -> None:
    member = ledger.members.get(voter)
    if not (member and member.validator and member.active):
        raise InputError(f"Only validators vote, and {voter} is not one. An admitted one joins with `veilsum peer`.")
    if ledger.step in (Step.FORMING, Step.ENDED):
        stage = "has not started" if ledger.step == Step.FORMING else "has ended"
        remedy = "`veilsum invite` lets an auditor in." if kind == MotionKind.GRANT else "See `veilsum status`."
        raise InputError(f"The federation {stage}, so it takes no motions. {remedy}")
    if subject == voter:
        raise InputError("A validator does not vote on itself. `veilsum leave` gives up membership.")
    known = subject in ledger.members or subject in ledger.admitted
    if kind in (MotionKind.ADMIT_TRAINER, MotionKind.ADMIT_VALIDATOR) and known:
        raise InputError(f"{subject} was admitted before, and an address is admitted only once. It needs a new key.")
    if kind == MotionKind.REMOVE and not known:
        raise InputError(f"{subject} is not a member. See `veilsum status` for the addresses.")
