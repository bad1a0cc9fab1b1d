"""Training in turn: when a peer may begin, what it is handed, and what it hands on."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from veilsum.peer.actions import BlobAccess, Peer, View
from veilsum_aggregator.encoding.keyring import opened, parcel_of
from veilsum_aggregator.encoding.rounding import length_of
from veilsum_aggregator.encoding.sealing import ViewingKey, reblocked, sealed_size
from veilsum_aggregator.jobs.cyclic import HANDED
from veilsum_aggregator.jobs.training import TrainingFacts
from veilsum_aggregator.model.messages import Handoff, Topic
from veilsum_aggregator.model.plan import WORD, Plan, Vectors
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError, encode
from veilsum_aggregator.round.holdings import handoff_in
from veilsum_aggregator.round.transcript import Transcript


@dataclass(frozen=True)
class Turn:
    place: int
    carried: Plan  # the parts that pass from peer to peer
    handoff: Handoff | None
    successors_key: bytes | None
    not_before: int  # until then it waits for a predecessor that has not spoken

    @classmethod
    def of(cls, address: str, view: View, transcript: Transcript) -> "Turn":
        order, state, ledger = transcript.order, transcript.before.state, view.ledger
        place, groups = order.index(address), TrainingFacts.of(state).groups(state.arrays)
        carried = Plan(tuple(part for part in transcript.plan.parts if part.name in groups))
        said = transcript.said[Topic.UPDATE].get(order[place - 1]) if place else None
        handoff = handoff_in(said[0], sealed_size(WORD.itemsize * carried.length)) if said else None
        if handoff and handoff.blob in view.missing:
            handoff = None
        # The step is cut into a slot for each trainer, with one before them for the keys and one to spare.
        latest = ledger.deadline - (len(order) - place + 1) * ledger.terms.submit_s // (len(order) + 2)
        successors_key = ledger.members[order[place + 1]].box_key if order[place + 1 :] else None
        return cls(place, carried, handoff, successors_key, 0 if said or not place else latest)

    def contribute(
        self, peer: Peer, transcript: Transcript, memory: State, blobs: BlobAccess
    ) -> tuple[Vectors, State, bytes]:
        """The update, the memory, and the enclosure for the next in turn."""
        assert peer.trainer is not None
        handed = self._handed(peer, blobs)
        changes = {name: steps * self.carried.part(name).scale for name, steps in handed.items()}
        vectors, memory = peer.trainer.contribute(
            transcript.before.state, transcript.plan, memory.holding(HANDED, changes)
        )
        memory = memory.holding(HANDED, {})
        if self.successors_key is None:
            return vectors, memory, b""
        key, parts = ViewingKey(peer.entropy(32)), self.carried.parts
        blocks = map(
            bytes, reblocked([(vectors[p.name].astype(WORD) + handed.get(p.name, 0)).tobytes() for p in parts])
        )
        blob = blobs.under(key).store_blocks(blocks, WORD.itemsize * self.carried.length)
        return vectors, memory, encode(Handoff(blob, parcel_of(key.secret, self.successors_key)))

    def _handed(self, peer: Peer, blobs: BlobAccess) -> Vectors:
        """Nothing, if it cannot be read or is longer than all the predecessors' updates could be."""
        if self.handoff is None or len(secret := opened(self.handoff.parcel, peer.box_key)) != 32:
            return {}
        with suppress(MalformedError):
            data = b"".join(blobs.under(ViewingKey(secret)).read(self.handoff.blob))
            if len(data) == WORD.itemsize * self.carried.length:
                handed = self.carried.cut(np.frombuffer(data, WORD))
                lengths = (length_of(handed[p.name].astype(np.float64)) / p.bound for p in self.carried.parts)
                return handed if max(lengths, default=0) <= self.place else {}
        return {}
