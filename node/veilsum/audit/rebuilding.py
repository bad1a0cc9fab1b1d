"""Running a round again from its recorded shares, with the validators' own code. It takes the viewing key."""

from collections.abc import Collection, Mapping

from veilsum.audit.case import Case
from veilsum.ipfs.blobs import Blobs
from veilsum_aggregator.model.events import Outcome
from veilsum_aggregator.model.messages import BlobRef, Topic, VoidReason
from veilsum_aggregator.model.state import Checkpoint, State
from veilsum_aggregator.round.ledger import Round
from veilsum_aggregator.round.scheme import Scheme
from veilsum_aggregator.round.settle import Settlement, settle
from veilsum_aggregator.round.transcript import Transcript

_DIFFERENCES_SHOWN = 20


class Rebuilder:
    """Each round starts from what the chain says, so that one fault is found once."""

    def __init__(self, scheme: Scheme, blobs: Blobs) -> None:
        self._scheme, self._blobs = scheme, blobs
        self._latest: dict[bytes, Checkpoint] = {}  # by its reference; one at most

    def can_read(self, round_: Round) -> bool:
        return self._scheme.keyring.holds(round_.key_id)

    def holds(self, reference: bytes) -> bool:
        return reference in self._latest

    def transcript(self, round_: Round) -> Transcript:
        if not self.holds(round_.checkpoint) or self._latest[round_.checkpoint].state.hash != round_.model_hash:
            self._latest.clear()
            self._latest[round_.checkpoint] = self._blobs.load_checkpoint(round_.checkpoint, round_.model_hash)
        return Transcript(self._scheme, round_, self._latest[round_.checkpoint]).follow()

    def reopen(self, case: Case) -> None:
        """The checks and scores, and with them the rule's choice."""
        transcript = case.transcript = self.transcript(case.round)
        if case.fixing and case.fixed and Topic.SUM not in transcript.inputs:
            why = transcript.rule_failure or "rule() may give other results than it gave the seats"
            hint = f" Here, {why}." if self._scheme.signs_verdicts else ""
            what = f"The fixed set is not the one that the recorded shares and the rule lead to.{hint}"
            due = transcript.expected.get(Topic.SET, b"").hex() or "none"
            chosen = ", ".join(transcript.selection.chosen) if transcript.selection else "none"
            case.blame_quorum(case.fixing, what, signed=case.fixed.set_hash.hex(), due=due, due_updates=chosen)
        elif case.void_reason not in (None, VoidReason.LATE) and not case.findings:
            due_reason = transcript.expected.get(Topic.ABANDON, b"")
            if list(due_reason) != [case.void_reason]:
                what = "The committee abandoned a round for a reason that its messages do not bear out."
                due = str(due_reason[0]) if due_reason else "none"
                case.blame_quorum(case.abandoning, what, reason=str(case.void_reason), due=due)

    def rebuild(self, case: Case, checkpoint: BlobRef, gone: Collection[BlobRef]) -> State | None:
        """The sum and all that follows from it. Returns the model, if it is the one that was signed."""
        transcript, outcome = case.transcript, case.outcome
        assert transcript is not None
        assert outcome is not None
        if Topic.SUM not in transcript.inputs or (settlement := self._settle(case, transcript, gone)) is None:
            return None
        case.depth, due = "rebuilt", settlement.outcome(checkpoint)
        compare_money(case, outcome, due)
        if due.last != outcome.last:
            what = "The outcome is wrong about whether the job is finished."
            case.blame_quorum(case.closing, what, signed=str(outcome.last), due=str(due.last))
        if due.model_hash != outcome.model_hash:
            what = "The model that was signed is not the one that the recorded shares give."
            case.blame_quorum(case.closing, what, signed=outcome.model_hash.hex(), due=due.model_hash.hex())
            return None
        if checkpoint in gone or self._blobs.holds(outcome.checkpoint, settlement.after.pieces()):
            self._latest = {outcome.checkpoint: settlement.after}
        else:
            what = "The checkpoint on IPFS is not the one that the round gives."
            case.blame_quorum(case.closing, what, cid=checkpoint.cid)
        return settlement.after.state

    def _settle(self, case: Case, transcript: Transcript, gone: Collection[BlobRef]) -> Settlement | None:
        if transcript.veto and transcript.veto.is_open:
            case.blame_quorum(case.closing, "The round was finalised before the seats had their say on the new model.")
            return None
        blobs, seats = self._blobs.under(transcript.viewing_key), case.round.seats
        shares = {seat: blobs.read(blob) for seat, blob in transcript.sum_shares.items() if blob not in gone}
        if (opened := self._scheme.veil.open_sum(shares, transcript.plan)) is None:
            cids = {seats[seat]: blob.cid for seat, blob in transcript.sum_shares.items()}
            if len(shares) == len(cids):
                case.blame_quorum(case.closing, "The recorded shares do not open to a sum.", **cids)
            elif not (
                case.findings or case.expired_blobs or (case.is_abandoned and case.forgotten_blobs)
            ):  # a share that is gone may have been the one that opened it
                what = "The shares that are available do not open to a sum."
                case.findings.append(case.about(None, None, what, "storage", **cids))
            return None
        settlement = settle(transcript, opened.value)
        for member, fault in settlement.payouts.faults.items():
            topic = Topic.UPDATE if member in transcript.dropped else Topic.BOUND
            case.outvoted.append(case.about(member, topic, f"It sent {fault}.", proof="the other seats' shares"))
        for seat in sorted(opened.liars):
            cid = transcript.sum_shares[seat].cid
            case.outvoted.append(case.about(seats[seat], Topic.SUM, "It sent a false sum share.", cid=cid))
        return settlement


def compare_money(case: Case, signed: Outcome, due: Outcome) -> None:
    if (due.payees, due.amounts_wei) != (signed.payees, signed.amounts_wei):
        paid, earned = map(payouts_in, (signed, due))
        wrong = [payee for payee in sorted({*paid, *earned}) if paid.get(payee) != earned.get(payee)]
        evidence = {p: f"paid {paid.get(p, 0)} wei, due {earned.get(p, 0)}" for p in wrong[:_DIFFERENCES_SHOWN]}
        case.blame_quorum(case.closing, "The payouts are not those that the round earned.", **evidence)
    if due.cuts != signed.cuts:
        evidence = {"signed": ", ".join(signed.cuts) or "none", "due": ", ".join(due.cuts) or "none"}
        case.blame_quorum(case.closing, "The stakes that were cut are not those of the proven faults.", **evidence)


def payouts_in(outcome: Outcome) -> Mapping[str, int]:
    amounts_wei = dict.fromkeys(outcome.payees, 0)
    for payee, amount_wei in zip(outcome.payees, outcome.amounts_wei, strict=True):
        amounts_wei[payee] += amount_wei
    return amounts_wei
