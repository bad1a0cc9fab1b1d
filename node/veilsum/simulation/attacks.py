"""Misbehaviour to rehearse against. An attack wraps an honest peer's trainer, or rewrites its actions."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import msgspec

from veilsum.errors import InputError
from veilsum.peer.actions import Action, BlobAccess, Compute, Draft, Peer, View
from veilsum_aggregator.model.interfaces import Trainer
from veilsum_aggregator.model.messages import BlobRef, Topic
from veilsum_aggregator.model.plan import Integers, Part, Plan, Vectors
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import decode, encode
from veilsum_aggregator.veils.pieces import Handover

HONEST = "honest"
Rewrite: TypeAlias = Callable[[Peer, View, list[Action]], list[Action]]


@dataclass(frozen=True)
class Attack:
    by_validator: bool = False
    wrap: Callable[[Trainer], Trainer] = lambda trainer: trainer
    rewrite: Rewrite = lambda peer, view, actions: actions


@dataclass(frozen=True)
class _Distorting:
    """Changes the part that matters most: the scored one, or else the first."""

    distort: Callable[[Integers, Part], Integers]
    honest: Trainer

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        vectors, memory = self.honest.contribute(state, plan, memory)
        if plan.preparatory:
            return vectors, memory
        part = plan.scoring.part if plan.scoring else plan.parts[0]
        return {**vectors, part.name: self.distort(vectors[part.name], part)}, memory


def _oversized(values: Integers, part: Part) -> Integers:
    values = values.copy()
    values[0] = 2 * part.bound
    return values


def _lying(topics: Collection[Topic]) -> Attack:
    def rewrite(peer: Peer, view: View, actions: list[Action]) -> list[Action]:
        return [
            replace(action, work=partial(_lie, peer, view, action))
            if isinstance(action, Compute) and action.topic in topics
            else action
            for action in actions
        ]

    return Attack(by_validator=True, rewrite=rewrite)


def _lie(peer: Peer, view: View, action: Compute, blobs: BlobAccess) -> Draft | None:
    """A well-formed message with false contents."""
    draft = action.work(blobs)
    if draft is None:
        return None
    if action.topic in (Topic.DEAL, Topic.CONFIRM):
        # Enough holders get the keys for them to be chosen, and the last seat gets rubbish.
        handover = decode(draft.body, Handover)
        parcels = (*handover.parcels[:-1], os.urandom(len(handover.parcels[-1])))
        return replace(draft, body=encode(msgspec.structs.replace(handover, parcels=parcels)))
    assert view.transcript is not None
    scheme = view.transcript.scheme
    if action.topic in (Topic.DRAW, Topic.BOUND, Topic.SCORE):
        shares = msgspec.msgpack.decode(
            view.transcript.viewing_key.unseal_body(draft.body, action.inputs, peer.address)
        )
        return replace(
            draft, body=view.transcript.viewing_key.seal_body(encode(_falsified(shares)), action.inputs, peer.address)
        )
    if action.topic == Topic.SUM:
        false_blocks = _off_by_one(blobs.read(decode(draft.body, BlobRef)))
        return replace(
            draft, body=encode(blobs.store_blocks(false_blocks, scheme.veil.sum_bytes(view.transcript.plan)))
        )
    return Draft(os.urandom(len(draft.body)))


def _falsified(shares: object) -> object:
    if isinstance(shares, list):
        return list(map(_falsified, shares))
    return os.urandom(len(shares)) if isinstance(shares, bytes) else shares


def _off_by_one(blocks: Iterator[bytes]) -> Iterator[bytes]:
    return (bytes([block[0] ^ 1]) + block[1:] for block in blocks)


_LIES = {
    "keys": (Topic.DEAL, Topic.CONFIRM),
    "draw": (Topic.DRAW,),
    "bound": (Topic.BOUND,),
    "reference": (Topic.REFERENCE,),
    "score": (Topic.SCORE,),
    "set": (Topic.SET,),
    "sum": (Topic.SUM,),
    "vote": (Topic.VOTE,),
}
ATTACKS = {
    HONEST: Attack(),
    "offline": Attack(rewrite=lambda peer, view, actions: []),
    "sign-flip": Attack(wrap=partial(_Distorting, lambda values, part: -values)),
    "oversize": Attack(wrap=partial(_Distorting, _oversized)),
    "withhold": Attack(by_validator=True, rewrite=lambda peer, view, actions: []),
    "lie": _lying(set(Topic) - {Topic.UPDATE}),
    **{f"lie-{step}": _lying(topics) for step, topics in _LIES.items()},
}


def assign_roles(attacks: Sequence[str], peers: int, validators: int) -> list[str]:
    """Validators' attacks go to the first validators, which are seated first, and others to the last peers."""
    roles = [HONEST] * peers
    free = {True: list(range(validators)), False: list(reversed(range(validators, peers)))}
    for text in attacks:
        name, colon, count = text.strip().lower().partition(":")
        count = count if colon else "1"
        if name not in (names := [known for known in ATTACKS if known != HONEST]):
            raise InputError(f"{name!r} is not an attack. Use one of {', '.join(names)}.")
        if not count.isdecimal() or len(count) > 6:
            raise InputError(f"{text!r} does not end in a number of peers. Write it like {name}:2.")
        candidates = free[ATTACKS[name].by_validator]
        if int(count) > len(candidates):
            kind, option = ("validators", "validators") if ATTACKS[name].by_validator else ("other peers", "peers")
            raise InputError(
                f"{text} needs {count} {kind}, and {len(candidates)} are left. Lower the count, or raise --{option}."
            )
        for _ in range(int(count)):
            roles[candidates.pop(0)] = name
    return roles
