"""What a running peer tells its operator: log lines, and metrics for Prometheus."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, start_http_server

from veilsum.charter.units import COIN, Currency
from veilsum.errors import InputError
from veilsum.member.status import named
from veilsum.peer.waiting import Waiting, waiting_for
from veilsum_aggregator.jobs.evaluation import Evaluation, is_closing
from veilsum_aggregator.model.events import Finalized, Voided
from veilsum_aggregator.model.messages import Topic, VoidReason
from veilsum_aggregator.round.bureau import Bureau
from veilsum_aggregator.round.ledger import Ledger
from veilsum_aggregator.round.transcript import Transcript

_MENTION_AFTER_S = 10
_log = logging.getLogger(__name__)


class Reporter:
    """The host's observer for one real peer."""

    def __init__(self, address: str, currency: Currency = COIN) -> None:
        self._address, self._currency = address, currency
        self._waiting: Waiting | None = None
        self._waiting_since: float | None = None
        self._settled: int | None = None  # how many queries were, at the last look
        self._registry = registry = CollectorRegistry()
        self._rounds = Counter("veilsum_rounds", "Closed rounds, by our update's fate", ["update"], registry=registry)
        self._gas = Counter("veilsum_gas", "Gas that this peer has used", registry=registry)
        self._round = Gauge("veilsum_chain_round", "The contract's round number", registry=registry)
        self._left = Gauge("veilsum_rounds_left", "Rounds still to finalise", registry=registry)
        self._earned = Gauge("veilsum_earned_wei", "All that this peer has earned", registry=registry)
        self._slashed = Gauge("veilsum_slashed_wei", "Stake that this peer has lost", registry=registry)
        self._alive = Gauge("veilsum_last_step_timestamp_seconds", "When the loop last ran well", registry=registry)

    @contextmanager
    def serving(self, port: int) -> Iterator[None]:
        try:
            server, _ = start_http_server(port, "127.0.0.1", self._registry)
        except (OSError, OverflowError) as error:
            raise InputError(f"Cannot serve metrics on port {port}: {error}. Choose another --metrics-port.") from error
        _log.info("Metrics are at http://127.0.0.1:%d/metrics", server.server_port)
        with server:
            try:
                yield
            finally:
                server.shutdown()

    def look(self, ledger: Ledger) -> None:
        self._alive.set_to_current_time()
        self._round.set(ledger.round_number)
        self._left.set(ledger.rounds_left)
        if member := ledger.members.get(self._address):
            self._earned.set(member.earned_wei)
            self._slashed.set(member.slashed_wei)
        if ledger.bureau:
            self._mention_queries(ledger.bureau, ledger)
        if (waiting := waiting_for(ledger)) != self._waiting:
            self._waiting, self._waiting_since = waiting, time.monotonic()
        elif self._waiting_since and time.monotonic() > self._waiting_since + _MENTION_AFTER_S:
            self._waiting_since = None
            _log.info("%s %s", waiting.why, f"Waiting for {named(ledger, waiting.members)}." * bool(waiting.members))

    def spent(self, gas: int) -> None:
        self._gas.inc(gas)

    def remarked(self, address: str, remark: str) -> None:
        _log.warning("This peer sits the round out, because %s.", remark)

    def round_closed(self, transcript: Transcript, closing: Finalized | Voided) -> None:
        number = transcript.round.number
        self._mention_rule(transcript, closing)
        if evaluation := Evaluation.of(transcript.before.state):
            _log.info("%s", evaluation)
        if isinstance(closing, Voided):
            reasons = {reason.value: reason.name.lower().replace("_", " ") for reason in VoidReason}
            self._rounds.labels("void").inc()
            _log.warning("Round %d is void: %s.", number, reasons.get(closing.reason, closing.reason))
            return
        chosen = transcript.selection.chosen if transcript.selection else ()
        objections = transcript.dropped | dict(transcript.selection.objections if transcript.selection else {})
        fate = "accepted" if self._address in chosen else "rejected" if self._address in objections else "absent"
        because = f", because {objections[self._address]}" if fate == "rejected" else ""
        earned_wei = dict(zip(closing.outcome.payees, closing.outcome.amounts_wei, strict=True)).get(self._address, 0)
        kind = " (evaluation)" if is_closing(transcript.before.state) else " (preparation)"
        self._rounds.labels(fate).inc()
        _log.info(
            "Round %d%s is final with %d updates. Ours: %s. Earned %s.",
            *(number, kind * transcript.plan.preparatory, len(chosen), fate + because),
            self._currency.show(earned_wei),
            extra={"facts": {"round": number, "update": fate, "model_hash": closing.outcome.model_hash.hex()}},
        )

    def _mention_queries(self, bureau: Bureau, ledger: Ledger) -> None:
        settled = len(bureau.queries) - len(bureau.queue)
        for query in bureau.queries[settled if self._settled is None else self._settled : settled]:
            fate = "accepted" if self._address in query.answers else "absent"
            self._rounds.labels(fate if query.state == "answered" else "void").inc()
            _log.info(
                "Query %d, of %s, is settled with %d of %d answers.",
                *(query.number, named(ledger, [query.asker]), len(query.answers), len(query.answerers)),
                extra={"facts": {"round": query.settled_in, "query": query.number, "state": query.state}},
            )
        self._settled = settled

    def _mention_rule(self, transcript: Transcript, closing: Finalized | Voided) -> None:
        number, ours = transcript.round.number, transcript.expected.get(Topic.SET)
        if transcript.rule_failure:
            _log.error("In round %d, %s.", number, transcript.rule_failure)
        elif transcript.scheme.signs_verdicts and ours:
            seats = transcript.round.seats
            others = [
                s for s in seats if (s, Topic.SET) in transcript.round.posted and s not in transcript.said[Topic.SET]
            ]
            if others:
                _log.error("In round %d, %s signed other verdicts than rule() gave here.", number, ", ".join(others))
        if isinstance(closing, Finalized) and transcript.vetoed:
            _log.warning("The seats vetoed the model of round %d, and it was undone.", number)
        if transcript.losses and len(transcript.losses.opinions) < 3:
            _log.warning("Under three seats gave an opinion in round %d, so scores may have stood in.", number)
