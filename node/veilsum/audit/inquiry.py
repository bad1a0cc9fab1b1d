"""One reading of one history, from its founding on."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from veilsum.audit.case import Case, Signed
from veilsum.audit.custody import Custody
from veilsum.audit.exchanges import check_dividend, check_transcripts
from veilsum.audit.founding import Founding
from veilsum.audit.queries import check_bill
from veilsum.audit.rebuilding import Rebuilder
from veilsum.audit.record import Measures, Record
from veilsum.audit.referee import Referee
from veilsum.audit.report import Finding
from veilsum.audit.spending import check_spending
from veilsum.audit.summaries import Minutes, RoundSummary
from veilsum.audit.workbook import Workbook
from veilsum.chain.abi import SELECTORS
from veilsum.charter.settings import Charter
from veilsum_aggregator.jobs.evaluation import Evaluation
from veilsum_aggregator.model import events
from veilsum_aggregator.model.events import Entry, Step
from veilsum_aggregator.model.messages import Topic, VoidReason
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.round.holdings import named_blob

EVERY_ROUND = range(2**32)
_AHEAD = [SELECTORS[kind] for kind in (events.Joined, events.Departed, events.Noted, events.Carried, events.RoundBegan)]


@dataclass(frozen=True)
class Brief:
    """What is asked of an audit."""

    task: Path | None = None
    rounds: range = EVERY_ROUND  # whose blobs are read. The whole chain is checked in any case.
    measured: bool = False  # each round's gas and metrics are looked up
    # It is shown each trained model that was rebuilt, with its chain round, and may give metrics.
    on_model: Callable[[Charter, int, State], dict[str, float] | None] = lambda charter, number, state: None
    on_round: Callable[[RoundSummary], None] = lambda summary: None


class Inquiry:
    def __init__(self, record: Record, workbook: Workbook, brief: Brief) -> None:
        self._record, self._workbook, self._brief = record, workbook, brief
        self.place = self._looked_to = self._latest_round = 0
        _, self.log = next(workbook.logs(0))
        self.ledger, self._roster = (record.empty_ledger(self.log.entry()) for _ in range(2))
        self._look_ahead()
        self.founding = founding = Founding(record, self.log, self.ledger.created, brief.task)
        self.referee = Referee(record.domain, self.ledger.created, first_release=founding.release == 0)
        keep_rounds = founding.charter.keep_rounds if founding.charter else record.keep_rounds
        self.custody = Custody(record, record.blobs, self._roster, keep_rounds) if record.blobs else None
        self._rebuilder = Rebuilder(founding.scheme, record.blobs) if record.blobs and founding.scheme else None
        self._fixing: Signed | None = None
        self._start = b"", 0  # the latest checkpoint, and the first round that began with it, by which it is kept
        keys = sorted(key.id.hex() for key in record.keyring) if founding.scheme else []
        self._done = workbook.resume(repr((version("veilsum"), keys, bool(record.blobs), brief.rounds, brief.measured)))
        self.resumed_rounds = sum(1 for _ in workbook.rounds()) if workbook.is_kept else 0

    def read_on(self) -> None:
        """Raises BreachError or MalformedError at `log`, after which the history means nothing."""
        self._look_ahead()
        if self.custody:
            self.custody.latest_round = max(self.custody.latest_round, self._latest_round)
        for place, log in self._workbook.logs(self.place):
            self.log = log
            self._take(place, log.entry())
            self.place = place
        self.referee.require_whole()
        self._workbook.commit(self.place)

    def cohort(self) -> frozenset[str] | None:
        """Who was drawn to train in the open round, if we can tell."""
        round_, rebuilder = self.ledger.round, self._rebuilder
        if round_ and round_.speakers[Topic.DRAW] and rebuilder and rebuilder.can_read(round_):
            with suppress(MalformedError):
                return rebuilder.transcript(round_).cohort if rebuilder.holds(round_.checkpoint) else None
        return None

    def _look_ahead(self) -> None:
        """Later events say who holds the blobs, and which of them may be gone."""
        for place, log in self._workbook.logs(self._looked_to, _AHEAD):
            self._looked_to = place
            if isinstance((entry := log.entry()).event, events.RoundBegan):
                self._latest_round = self._roster.round_number = entry.event.round
            else:
                self._roster.apply(entry)
        self._record.reach(self._roster)

    def _take(self, place: int, entry: Entry) -> None:
        ledger, event, round_ = self.ledger, entry.event, self.ledger.round
        timed_out = ledger.step == Step.SCORE and entry.at > ledger.deadline
        self.referee.see(entry, checked_before=place <= self._done)
        ledger.apply(entry)
        if isinstance(event, events.RoundBegan) and ledger.checkpoint != self._start[0]:
            self._start = ledger.checkpoint, event.round
        if isinstance(event, events.SetFixed | events.RoundBegan):
            self._fixing = Signed(entry, self.referee.signers) if isinstance(event, events.SetFixed) else None
        if place <= self._done:
            return
        if isinstance(event, events.Convicted):
            self._workbook.add_findings(place, [self._conviction(event, entry.transaction)], withstood=True)
        elif round_ and ledger.round is None:
            self._close(place, Case(round_, Signed(entry, self.referee.signers), self._fixing, timed_out))

    def _conviction(self, event: events.Convicted, transaction: str) -> Finding:
        what = "It signed two conflicting messages, and was convicted: it lost its whole stake."
        evidence = {"first": event.first.signature.hex(), "second": event.second.signature.hex()}
        return Finding(what, event.first.round, self._record.domain.signer(event.first), transaction, evidence=evidence)

    def _close(self, place: int, case: Case) -> None:
        brief, charter, number = self._brief, self.founding.charter, case.round.number
        case.check_statements()
        if charter and charter.posts_accounts and self._record.keyring.holds(case.round.key_id):
            check_spending(case, charter, self.ledger, self._record.keyring.key(case.round.key_id))
        if self.ledger.bureau and (tariff := self.founding.tariff):
            check_bill(case, self.ledger.bureau, tariff, self.ledger.terms.quorum)
        if (exchange := self.ledger.exchange) and charter:
            check_dividend(case, exchange, charter.validator_percent, self.ledger.terms.quorum)
            if exchange.is_complete and case.outcome and self._record.blobs and number in brief.rounds:
                check_transcripts(case, exchange, self._record, self._record.blobs)
        state = self._examine(case) if number in brief.rounds and not (self.ledger.bureau or exchange) else None
        minutes, trained = Minutes(case, self.ledger), None
        if exchange:
            trained = 1
        elif charter:
            leading = self.ledger.terms.rounds - charter.rounds - charter.evaluate
            trained = max(len(self.ledger.lineage.links) + (case.outcome is None) - leading, 0)
            if charter.evaluate and (case.round.is_last or (case.transcript and case.transcript.plan.preparatory)):
                trained = 0
            if charter.sums_rows and case.transcript:  # it may prepare in fewer rounds than the contract allows for
                trained = 0 if case.transcript.plan.preparatory else case.transcript.before.state.facts["steps"] + 1
        transactions = [transaction.hash for transaction in minutes.papers.transactions]
        measures = self._record.measures(number, transactions) if brief.measured else Measures(number)
        is_model = trained or (charter and charter.sums_rows and state and state.facts["steps"])
        if charter and state and is_model and (metrics := brief.on_model(charter, number, state)):
            measures = Measures(number, measures.gas, {**metrics})
        summary = minutes.summary(trained, measures, Evaluation.of(state) if state else None)
        self._workbook.add_findings(place, case.findings, withstood=False)
        self._workbook.add_findings(place, case.outvoted, withstood=True)
        self._workbook.add_round(place, summary, minutes.papers, minutes.parts)
        self._workbook.commit(place)
        brief.on_round(summary)

    def _examine(self, case: Case) -> State | None:
        """As deeply as the key and the blobs allow."""
        if self.custody is None or self._record.blobs is None:
            return None
        case.depth, case.is_abandoned = "public", self.custody.is_abandoned(case.round)
        try:
            return self._with_blobs(case, self.custody)
        except MalformedError as error:
            case.blame_quorum(case.closing if case.outcome else case.abandoning, f"The round is unusable: {error}.")
        finally:
            self._record.blobs.release()
        return None

    def _with_blobs(self, case: Case, custody: Custody) -> State | None:
        rebuilder = self._rebuilder if self._rebuilder and self._rebuilder.can_read(case.round) else None
        if rebuilder and self._has_start(case, custody, rebuilder):
            rebuilder.reopen(case)
        if case.outcome is None:
            return None
        gone = custody.check(case, checkpoint := named_blob(case.outcome.checkpoint), self.ledger)
        state = rebuilder.rebuild(case, checkpoint, gone) if rebuilder and case.transcript else None
        if case.depth == "public" and case.is_abandoned and case.forgotten_blobs:
            case.depth = "abandoned"
        if case.depth == "public" and case.expired_blobs:
            case.depth = "expired"
        return state

    def _has_start(self, case: Case, custody: Custody, rebuilder: Rebuilder) -> bool:
        if rebuilder.holds(case.round.checkpoint):
            return True
        start = named_blob(case.round.checkpoint)
        absences = custody.fetch(self._start[1], [start], [start] * case.is_abandoned)
        if absences.expired:
            case.depth = "expired"
        elif absences.missing and case.void_reason != VoidReason.LATE:
            what = f"The round cannot be replayed without the checkpoint that it began with: {absences.missing[start]}"
            case.findings.append(case.about(None, None, what, self._record.blob_blame, cid=start.cid))
        return not absences.gone
