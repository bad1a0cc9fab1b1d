"""What happened in a round, for statements, reports and the dashboard."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import msgspec

from veilsum.audit.case import Case, Depth
from veilsum.audit.rebuilding import payouts_in
from veilsum.audit.record import Measures
from veilsum.audit.report import Fate, Part
from veilsum_aggregator.jobs.evaluation import Evaluation
from veilsum_aggregator.model import events
from veilsum_aggregator.model.messages import BlobRef, Topic, VoidReason
from veilsum_aggregator.model.state import FULL
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.round.bureau import Query
from veilsum_aggregator.round.holdings import largest_in_round, named_blob, posted_blob
from veilsum_aggregator.round.ledger import Ledger
from veilsum_aggregator.round.transcript import Transcript
from veilsum_aggregator.rules.scores import read_scores

_LETTERS = {"accepted": "a", "rejected": "r", "absent": "x", "posted": "p", "": "."}
_UNFINISHED: tuple[Fate, str] = "absent", "it did not finish"
_EACH_ROUND = ("accuracy", "rmse", "loss")
_TOPICS = {topic.value: topic.name.lower().replace("_", " ") for topic in Topic}
_VOID = {
    VoidReason.LATE.value: "the committee did not fix a set in time",
    VoidReason.TOO_FEW_POSTED.value: "too few updates were posted",
    VoidReason.TOO_FEW_PASSED.value: "too few updates passed the bound check",
    VoidReason.RULE_FAILED.value: "the rule failed",
    VoidReason.HALTED.value: "a party could not go on",
}


class RoundSummary(msgspec.Struct, frozen=True):
    chain_round: int
    round: int | None  # as `simulate` counts: from 1, and 0 for one that only prepares. None without the charter.
    closed: str  # finalised, void or unfinished
    why: str  # if it was not finalised
    depth: Depth
    findings: int
    vetoed: bool
    expired_blobs: int
    forgotten_blobs: int
    closed_at: int
    transaction: str
    model_hash: str | None
    paid_wei: int
    bytes: int
    gas: int | None
    metrics: dict[str, float | None]
    fates: str  # a letter for each member, by number: accepted, rejected, x for absent, posted, or a dot
    accepted_score: float | None  # the median agreement with the reference
    rejected_score: float | None
    epsilon: float | None = None  # the most that any of its trainers has spent
    lineage: int = 0  # how often the federation had gone back
    evaluation: Evaluation | None = None  # the latest, on the peers' held-out rows


class Transaction(msgspec.Struct, frozen=True):
    hash: str
    block: int
    at: int
    what: str


class RoundPapers(msgspec.Struct, frozen=True):
    seats: Sequence[str]
    signers: Sequence[str]
    checkpoint: str | None
    shares: dict[str, str]  # CIDs by seat
    transactions: list[Transaction]


class Minutes:
    """One round's. `ledger` has taken its closing in."""

    def __init__(self, case: Case, ledger: Ledger) -> None:
        self._case, self._ledger, most_bytes = case, ledger, largest_in_round(ledger, case.round)
        self._updates, self._shares = (
            {s: blob for s, said in case.said[topic].items() if (blob := posted_blob(said.message, most_bytes))}
            for topic in (Topic.UPDATE, Topic.SUM)
        )
        self._checkpoint: BlobRef | None = None
        with suppress(MalformedError):
            self._checkpoint = named_blob(case.outcome.checkpoint) if case.outcome else None
        self.parts = list(self._parts())
        self.papers = RoundPapers(
            case.round.seats,
            case.closing.signers if case.outcome else (),
            self._checkpoint.cid if self._checkpoint else None,
            {seat: blob.cid for seat, blob in self._shares.items()},
            transactions_of(case.round.entries),
        )

    def summary(self, number: int | None, measures: Measures, evaluation: Evaluation | None) -> RoundSummary:
        held_out = {f"held-out {k}": v for k, v in evaluation.metrics.items() if k in _EACH_ROUND} if evaluation else {}
        case, outcome, reason = self._case, self._case.outcome, self._case.void_reason
        fates = {part.address: _LETTERS[part.fate] for part in self.parts}
        blobs = [*self._updates.values(), *self._shares.values(), self._checkpoint]
        why = "the federation ended" if reason is None else _VOID.get(reason, f"the committee gave reason {reason}")
        return RoundSummary(
            chain_round=case.round.number,
            round=number,
            closed="finalised" if outcome else "unfinished" if reason is None else "void",
            why="" if outcome else why,
            depth=case.depth,
            findings=len(case.findings),
            vetoed=bool(outcome and case.transcript and case.transcript.vetoed),
            expired_blobs=case.expired_blobs,
            forgotten_blobs=case.forgotten_blobs,
            closed_at=case.closing.entry.at,
            transaction=case.closing.entry.transaction,
            model_hash=outcome.model_hash.hex() if outcome else None,
            paid_wei=sum(outcome.amounts_wei) if outcome else 0,
            bytes=sum(blob.size for blob in blobs if blob),
            gas=measures.gas,
            metrics=measures.metrics | held_out,
            fates="".join(fates.get(address, ".") for address in self._ledger.members),
            accepted_score=self._median_score("accepted"),
            rejected_score=self._median_score("rejected"),
            epsilon=max(case.epsilons.values(), default=None),
            lineage=case.round.lineage,
            evaluation=evaluation,
        )

    def _median_score(self, fate: Fate) -> float | None:
        scores = [part.scores["reference"] for part in self.parts if part.fate == fate and part.scores]
        return statistics.median(scores) if scores else None

    def _parts(self) -> Iterator[Part]:
        case, transcript, said = self._case, self._case.transcript, self._case.said[Topic.UPDATE]
        earned_wei, cuts = (payouts_in(case.outcome), case.outcome.cuts) if case.outcome else ({}, ())
        scores = _scores(transcript) if transcript else {}
        selection = transcript.selection if transcript and case.outcome else None
        fates, worths = self._fates(), self._ledger.exchange.worths if self._ledger.exchange else {}
        for address, member in self._ledger.members.items():
            seated = address in case.round.seats
            if address in fates or address in case.epsilons or seated or address in earned_wei or address in cuts:
                worth = selection.worth.get(address) if selection and scores else worths.get(address)
                yield Part(
                    case.round.number,
                    address,
                    *fates.get(address, ("", "")),
                    seated=seated,
                    worth=None if worth is None else worth / FULL,
                    scores=scores.get(address, {}),
                    cid=self._updates[address].cid if address in self._updates else None,
                    transaction=said[address].transaction if address in said else None,
                    earned_wei=earned_wei.get(address, 0),
                    # The contract slashes after the closing event.
                    slashed_wei=min(self._ledger.terms.cut_wei, member.stake_wei) if address in cuts else 0,
                    epsilon=case.epsilons.get(address),
                )

    def _fates(self) -> dict[str, tuple[Fate, str]]:
        case, transcript, said = self._case, self._case.transcript, self._case.said[Topic.UPDATE]
        if bureau := self._ledger.bureau:
            return _answers(bureau.matters.get(case.round.number), case.round.number)
        if exchange := self._ledger.exchange:
            fate: Fate = "accepted" if case.outcome else "posted"
            unfinished = dict.fromkeys(exchange.owing(Topic.UPDATE), _UNFINISHED)
            return dict.fromkeys(exchange.parties, (fate, "")) | unfinished
        everybody = () if case.said[Topic.DRAW] or case.round.ceremony.pieces is None else case.round.trainers
        fates: dict[str, tuple[Fate, str]] = {}
        for address in transcript.cohort if transcript else everybody:
            fates[address] = "absent", "it posted nothing in time"
        for address, (message, _) in said.items():
            if not message.body:
                fates[address] = "absent", "it sat the round out"
            elif transcript is None or address in transcript.submissions:
                fates[address] = "posted", ""
        if transcript:
            fates |= {address: ("rejected", why) for address, why in transcript.dropped.items()}
        if transcript and transcript.selection and case.outcome and Topic.SUM in transcript.inputs:
            objections = transcript.selection.objections
            fates |= {address: ("rejected", why) for address, why in objections.items()}
            for address in transcript.selection.chosen:
                why = objections.get(address)
                fates[address] = "accepted", f"unpaid, and summed only to keep the sum large, as {why}" if why else ""
        return fates


def _answers(query: Query | None, number: int) -> dict[str, tuple[Fate, str]]:
    if query is None or query.round != number:
        return {}
    fate: Fate = "accepted" if query.state == "answered" else "posted"
    return {a: (fate, "") if a in query.answers else ("absent", "it gave no answer") for a in query.answerers}


def _scores(transcript: Transcript) -> Mapping[str, dict[str, float]]:
    """Cosines, and the length in units of the bound. `agreement` opens no lengths, so it has none."""
    if not (transcript.survey and transcript.plan.scoring and transcript.answers and "length" in transcript.answers[0]):
        return {}
    scores = read_scores(transcript.survey.rows, transcript.answers)
    columns = {"reference": scores.reference, "progress": scores.progress, "crowd": scores.crowd}
    columns["length"] = scores.length / transcript.plan.scoring.part.bound
    places = enumerate(transcript.passed)
    return {sender: {name: round(float(row[place]), 4) for name, row in columns.items()} for place, sender in places}


def transactions_of(entries: Sequence[events.Entry]) -> list[Transaction]:
    """Those of the round itself. The one that began it belongs to the round before."""
    contents, places = defaultdict[str, Counter[str]](Counter), {}
    for entry in entries:
        match event := entry.event:
            case events.Posted():
                what = _TOPICS.get(event.message.topic, "message")
            case events.StepBegan() if event.step != events.Step.SUBMIT:
                what = f"{event.step.name.lower()} step begins"
            case events.SetFixed():
                what = "set fixed"
            case events.Finalized() | events.Voided() | events.Ended():
                what = type(event).__name__.lower().replace("ized", "ised")
            case _:
                continue
        contents[entry.transaction][what] += 1
        places[entry.transaction] = entry.block, entry.at
    return [
        Transaction(hash_, *places[hash_], ", ".join(f"{what} ({n})" if n > 1 else what for what, n in counts.items()))
        for hash_, counts in contents.items()
    ]
