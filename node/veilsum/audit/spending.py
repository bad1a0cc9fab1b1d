"""Each trainer's privacy account, worked out again from its noise and from the updates that the chain shows."""

from collections.abc import Iterator

from veilsum.audit.case import Case
from veilsum.charter.budget import Budget
from veilsum.charter.settings import Charter
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model.messages import EnclosingSubmission, Topic
from veilsum_aggregator.model.wire import MalformedError, decode
from veilsum_aggregator.round.ledger import Ledger, Member

_SLACK = 1e-6  # CPUs differ in the last digits of a logarithm


def check_spending(case: Case, charter: Charter, ledger: Ledger, key: ViewingKey) -> None:
    """Nobody can see whether a peer really added its noise. A wrong account harms only that peer's own rows."""
    for sender, claim in _claims(case, key):
        if (member := ledger.members.get(sender)) is None:
            continue
        if claim is None and not charter.noises_sum:
            case.outvoted.append(case.about(sender, Topic.UPDATE, "It sent an update with no privacy account."))
            continue
        epsilon = case.epsilons[sender] = _recomputed(claim, charter, member)
        evidence = {"claimed": f"{claim.epsilon:.6g}" if claim else "nothing", "recomputed": f"{epsilon:.6g}"}
        if not epsilon <= (charter.dp_epsilon or 0) * (1 + _SLACK):
            what = f"Its updates have cost more than dp.epsilon={charter.dp_epsilon:g}."
            case.outvoted.append(case.about(sender, Topic.UPDATE, what, "member", **evidence))
        elif claim and claim.epsilon < epsilon * (1 - _SLACK):
            what = "Its privacy account shows less than its updates have cost."
            case.outvoted.append(case.about(sender, Topic.UPDATE, what, "member", **evidence))


def _claims(case: Case, key: ViewingKey) -> Iterator[tuple[str, Budget | None]]:
    for sender, (message, _) in case.said[Topic.UPDATE].items():
        if message.body:
            try:
                sealed = decode(message.body, EnclosingSubmission).enclosure
                yield sender, decode(key.unseal_body(sealed, message.inputs, sender), Budget)
            except MalformedError:
                yield sender, None


def _recomputed(claim: Budget | None, charter: Charter, member: Member) -> float:
    """A peer may have paid for an update that never reached the chain, so it may claim more rounds, but not fewer."""
    if claim is None or charter.noises_sum:
        return Budget.for_count(charter, 1).epsilon_after(charter, member.models_trained)
    if charter.sums_rows:  # a round that is repeated gets the same noisy sums again
        return claim.epsilon_after(charter, max(claim.rounds, member.models_trained))
    free = member.first_model_updates if charter.dp_level == "local" else 0  # they only calibrate, with no data
    return claim.paced(charter).epsilon_after(charter, max(claim.rounds, member.updates - free))
