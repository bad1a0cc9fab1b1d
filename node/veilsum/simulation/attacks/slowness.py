"""A peer that is honest, but whose training outlasts each round."""

from dataclasses import replace

from veilsum.peer.actions import Action, BlobAccess, Compute, Draft, Peer, View
from veilsum.simulation.attacks.attack import Attack
from veilsum.trainers.late import age_of_update
from veilsum_aggregator.model.messages import Topic


def _rewrite(peer: Peer, view: View, actions: list[Action]) -> list[Action]:
    def slowly(action: Compute) -> Compute:
        def work(blobs: BlobAccess) -> Draft | None:
            draft = action.work(blobs)
            if draft is None or (draft.memory and age_of_update(draft.memory)):
                return draft
            return Draft(b"", memory=draft.memory, remark="its training outlasted the round")

        return replace(action, work=work)

    if view.transcript is None or view.transcript.plan.preparatory:
        return actions
    return [slowly(a) if isinstance(a, Compute) and a.topic == Topic.UPDATE else a for a in actions]


SLOW = Attack(rewrite=_rewrite)
