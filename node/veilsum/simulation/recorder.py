"""Watching a simulation as its rounds close."""

import time
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from veilsum.audit.record import Measures
from veilsum.audit.run_folder import RunWriter
from veilsum.charter.settings import BLENDED
from veilsum.errors import InputError
from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.kubo import BlobUnavailableError
from veilsum.simulation.results import RoundReport
from veilsum.simulation.workloads import Workload
from veilsum_aggregator.jobs.evaluation import Evaluation, is_closing
from veilsum_aggregator.model.events import NOBODY, Finalized, Voided
from veilsum_aggregator.model.messages import BlobRef, Topic, VoidReason
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import decode
from veilsum_aggregator.round.bureau import Query
from veilsum_aggregator.round.settle import payouts
from veilsum_aggregator.round.transcript import Transcript


class Recorder:
    """The host's observer: it reports each round, and completes the folder of blobs."""

    def __init__(
        self,
        addresses: Sequence[str],
        workload: Workload,
        blobs: Blobs,
        writer: RunWriter,
        on_round: Callable[[RoundReport], None],
    ) -> None:
        self.closed: list[RoundReport] = []
        self.void_reason: VoidReason | None = None  # of the last round that closed
        self.training_reward_wei: Counter[str] = Counter()
        self._numbers = {address: number for number, address in enumerate(addresses)}
        self._workload, self._blobs, self._writer, self._on_round = workload, blobs, writer, on_round
        self.on_finalised: Callable[[Transcript, State], None] = lambda transcript, after: None
        self.restart_clock()

    def restart_clock(self) -> None:
        self._began, self._gas = time.perf_counter(), 0
        self._remarks: dict[str, str] = {}

    def spent(self, gas: int) -> None:
        self._gas += gas

    def remarked(self, address: str, remark: str) -> None:
        self._remarks[address] = remark

    def round_closed(self, transcript: Transcript, closing: Finalized | Voided) -> None:
        blobs = [*(s.blob for s in transcript.submissions.values()), *transcript.sum_shares.values()]
        if isinstance(closing, Finalized):
            blobs.append(decode(closing.outcome.checkpoint, BlobRef))
        for blob in blobs:  # the folder gets also those that no peer needed
            try:
                self._blobs.fetch(blob)
            except BlobUnavailableError:
                self._writer.could_not_fetch(blob.cid)
        report = self._outline(transcript, sum(blob.size for blob in blobs))
        if isinstance(closing, Finalized):
            report = self._with_outcome(report, transcript, closing)
        else:
            report = msgspec.structs.replace(report, void=self._why_void(transcript, closing))
        self.void_reason = VoidReason(closing.reason) if isinstance(closing, Voided) else None
        self._close(report)

    def query_settled(self, query: Query, metrics: dict[str, float]) -> None:
        assert query.settled_in is not None
        report = RoundReport(
            round=query.number + 1,
            chain_round=query.settled_in,
            seconds=round(time.perf_counter() - self._began, 3),
            gas=self._gas,
            bytes=sum(answer.blob.size for answer in query.answers.values()),
            accepted=sorted(self._numbers[address] for address in query.answers),
            rejected={},
            absent=self._by_number({a: self._remarks.get(a, "it gave no answer") for a in query.silent}),
            topped_up=[],
            scored=False,
            clipped=0,
            cuts={},
            metrics=metrics,
            query=query.number,
        )
        self._close(report, is_private=True)

    def exchange_settled(self, messages: int, message_bytes: int, metrics: dict[str, float]) -> None:
        seconds, parties = round(time.perf_counter() - self._began, 3), list(self._numbers.values())
        facts = 1, 0, seconds, self._gas, message_bytes, parties
        self._close(RoundReport(*facts, {}, {}, [], False, 0, {}, metrics, messages=messages))

    def _close(self, report: RoundReport, *, is_private: bool = False) -> None:
        self.closed.append(report)
        self._writer.round_closed(Measures(report.chain_round, report.gas, {} if is_private else {**report.metrics}))
        self._on_round(report)
        self.restart_clock()  # evaluation and printing are the simulator's, and no part of a round

    def _outline(self, transcript: Transcript, blob_bytes: int) -> RoundReport:
        silent = transcript.cohort - transcript.submissions.keys() - transcript.dropped.keys()
        return RoundReport(
            round=0 if transcript.plan.preparatory else transcript.before.state.facts.get("steps", 0) + 1,
            chain_round=transcript.round.number,
            seconds=round(time.perf_counter() - self._began, 3),
            gas=self._gas,
            bytes=blob_bytes,
            accepted=[],
            rejected=self._by_number(transcript.dropped),
            absent=self._by_number({a: self._remarks.get(a, "it posted nothing by the deadline") for a in silent}),
            topped_up=[],
            scored=bool(transcript.openings.score_shares),
            clipped=0,
            cuts={},
            metrics={},
            lineage=transcript.round.lineage,
        )

    def _with_outcome(self, report: RoundReport, transcript: Transcript, closing: Finalized) -> RoundReport:
        assert transcript.selection is not None
        chosen, objections = transcript.selection.chosen, transcript.selection.objections
        paid = payouts(transcript)
        self.training_reward_wei.update(paid.training_wei)
        state = self._blobs.load_checkpoint(closing.outcome.checkpoint, closing.outcome.model_hash).state
        self.on_finalised(transcript, state)
        try:
            report = msgspec.structs.replace(report, metrics=self._workload.metrics(state))
        except InputError as error:  # the round is final, and the model is worth more than its metrics
            report = msgspec.structs.replace(report, evaluation_failure=str(error))
        vetoes = transcript.veto.opinions if transcript.veto and transcript.vetoed else {}
        return msgspec.structs.replace(
            report,
            blended=self._workload.recipe.charter.rule in BLENDED and not transcript.plan.preparatory,
            opinions=len(transcript.losses.opinions) if transcript.losses else None,
            vetoed_by=sorted(self._numbers[seat] for seat, objects in vetoes.items() if objects),
            accepted=[self._numbers[address] for address in chosen],
            rejected=self._by_number(transcript.dropped | {a: why for a, why in objections.items() if a not in chosen}),
            topped_up=[self._numbers[address] for address in chosen if address in objections],
            clipped=0 if is_closing(transcript.before.state) else self._workload.clipped(state),
            evaluation=Evaluation.of(state),
            cuts=self._by_number(dict(paid.faults)),
        )

    def _why_void(self, transcript: Transcript, closing: Voided) -> str:
        if closing.reason == VoidReason.TOO_FEW_POSTED:
            needed = transcript.min_updates
            return f"{len(transcript.submissions)} updates were posted, and a sum needs {needed}"
        if closing.reason == VoidReason.TOO_FEW_PASSED:
            return "too few of the updates passed the bound check"
        if closing.reason == VoidReason.RULE_FAILED:
            return transcript.rule_failure
        quorum = f"a quorum is {transcript.scheme.veil.quorum} of {len(transcript.round.seats)}"
        if absent := [str(self._numbers[address]) for address in closing.absent if address != NOBODY]:
            return f"no answer came from validator {' and '.join(absent)}, and {quorum}"
        step = "scores" if Topic.SCORE in transcript.inputs else "updates"
        return f"the validators did not agree on the {step}, and {quorum}"

    def _by_number(self, reasons: dict[str, str]) -> dict[int, str]:
        return dict(sorted((self._numbers[address], why) for address, why in reasons.items()))
