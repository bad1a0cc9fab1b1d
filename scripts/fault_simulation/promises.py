"""What must hold at every moment and on every branch. It sees all that peers send, and every block."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fault_simulation.cast import Cast, Role
from fault_simulation.chain import Block, Chain
from veilsum.peer.actions import Journal
from veilsum.simulation.attacks import HONEST
from veilsum_aggregator.model.events import Ended, Finalized, Posted, SetFixed, Slashed, StepBegan
from veilsum_aggregator.model.messages import Message, Topic
from veilsum_aggregator.model.state import State
from veilsum_aggregator.round.ledger import Round
from veilsum_aggregator.round.transcript import Transcript
from veilsum_aggregator.veils.pieces import QUORUMS

_SIGNED_FIRST = {Topic.SCORE: Topic.REFERENCE, Topic.SUM: Topic.SET}
_FEWEST_SUMMED = 3


@dataclass(frozen=True)
class _Set:
    transcript: Transcript
    chosen: tuple[str, ...]


class Promises:
    def __init__(self, cast: Cast, chain: Chain) -> None:
        self.failures: dict[str, str] = {}  # the first breach of each
        self._chain, self._quorum = chain, QUORUMS[cast.charter.seats]
        self._roles = {role.address: role for role in cast.roles}
        self._said: dict[tuple[str, int, int], Message] = {}
        self._signers: defaultdict[tuple[int, int, bytes], set[str]] = defaultdict(set)
        self._sets: dict[bytes, _Set] = {}
        self._opened: dict[bytes, bytes] = {}  # by state, the set
        chain.watchers.append(self._mined)

    def broken(self, promise: str, how: str) -> None:
        self.failures.setdefault(promise, f"at block {len(self._chain.blocks) - 1}, {how}")

    def reading(self, transcript: Transcript) -> None:
        """The chain holds only a set's hash, so its members are learnt from whoever works it out."""
        if transcript.selection:
            self._sets.setdefault(transcript.expected[Topic.SET], _Set(transcript, transcript.selection.chosen))

    def serving(self, role: Role, round_: Round, journal: Journal) -> None:
        """The round is the chain's current one."""
        term = round_.ceremony.term
        if role.address in term.seats and not journal.seat_key(term.seat_keys[term.seats.index(role.address)]):
            self.broken("keys in use are kept", f"peer {role.number} has no seat key for round {round_.number}")

    def sent(self, role: Role, message: Message) -> None:
        topic = Topic(message.topic)
        what = f"peer {role.number}'s {topic.name} of round {message.round}"
        self._signers[message.round, topic, message.body].add(role.address)
        if self._said.setdefault((role.address, message.round, topic), message) != message:
            self.broken("one message a topic", f"{what} differs from its first")
        if (
            topic in _SIGNED_FIRST
            and len(self._signers[message.round, _SIGNED_FIRST[topic], message.inputs]) < self._quorum
        ):
            self.broken("a quorum signs first", f"{what} left before a quorum had signed its inputs")
        if topic == Topic.SUM:
            self._check_share(what, message.inputs)

    def finished(self, role: Role) -> None:
        final = self._chain.blocks[: self._chain.final + 1]
        if not any(isinstance(event, Ended) for block in final for event in block.events):
            self.broken("peers stay to the end", f"peer {role.number} stopped before the end was final")

    def _check_share(self, what: str, set_hash: bytes) -> None:
        transcript, chosen = self._sets[set_hash].transcript, self._sets[set_hash].chosen
        if self._opened.setdefault(transcript.before.state.hash, set_hash) != set_hash:
            self.broken("one sum a state", f"{what} is a share of a second set")
        if set_hash not in self._sets_until(self._chain.final):
            self.broken("shares wait for finality", f"{what} is for a set that no final block has fixed")
        if len(set(chosen)) < max(_FEWEST_SUMMED, len(transcript.submissions) / 2):
            self.broken("sums are wide", f"{what} covers {len(chosen)} of {len(transcript.submissions)} updates")

    def _sets_until(self, number: int) -> list[bytes]:
        events = (event for block in self._chain.blocks[: number + 1] for event in block.events)
        return [event.set_hash for event in events if isinstance(event, SetFixed)]

    def _mined(self, block: Block) -> None:
        for event in block.events:
            if isinstance(event, Slashed) and (role := self._roles[event.member]).attack == HONEST:
                self.broken("honest stakes are safe", f"peer {role.number} lost {event.amount_wei} wei")
            if isinstance(event, Finalized):
                plain = self._plain_model(self._sets[self._sets_until(block.number)[-1]])
                if event.outcome.model_hash != plain.hash:
                    self.broken("the model is the plain sum", "another model was finalised")
        if not all(isinstance(event, Posted | StepBegan | SetFixed) for event in block.events):
            self._check_money()

    def _plain_model(self, fixed: _Set) -> State:
        state, plan = fixed.transcript.before.state, fixed.transcript.plan
        trainers = filter(None, (self._roles[sender].trainer for sender in fixed.chosen))
        updates = [trainer.contribute(state, plan, State())[0] for trainer in trainers]
        total = {part.name: np.sum([update[part.name] for update in updates], axis=0) for part in plan.parts}
        return fixed.transcript.scheme.job.advance(state, plan, total)

    def _check_money(self) -> None:
        chain = self._chain
        owed_wei = chain.read("poolWei")[0] + sum(sum(chain.read("members", member)[:2]) for member in self._roles)
        if (held_wei := chain.balance_wei()) < owed_wei:
            self.broken("the balance covers the debts", f"the contract holds {held_wei} wei and owes {owed_wei}")
