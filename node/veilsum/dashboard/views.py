"""The data behind the page."""

from collections.abc import Mapping

import msgspec

from veilsum.audit.auditor import Auditor
from veilsum.audit.inquiry import Inquiry
from veilsum.audit.report import Account, AuditReport
from veilsum.audit.workbook import Workbook
from veilsum.peer.waiting import Waiting, waiting_for
from veilsum_aggregator.model.events import NOBODY
from veilsum_aggregator.model.messages import Topic

_STEPS = {
    "Submit": (Topic.UPDATE, "updates"),
    "Bound": (Topic.BOUND, "checks"),
    "Score": (Topic.SCORE, "scores"),
    "Sum": (Topic.SUM, "shares"),
    "Vote": (Topic.VOTE, "votes"),
}
_QUERY_STEPS = {"Submit": (Topic.UPDATE, "answers"), "Sum": (Topic.VOTE, "votes")}
_VERTICAL_STEPS = {"Submit": (Topic.UPDATE, "transcripts"), "Sum": (Topic.VOTE, "votes")}


class Now(msgspec.Struct, frozen=True):
    step: str
    chain_round: int
    rounds_left: int
    deadline: int | None  # None while a federation for queries is idle
    seats: list[str]
    waiting: Waiting
    posted: dict[str, str]  # by step, in a round


class Overview(msgspec.Struct, frozen=True):
    """All but the rounds. It never changes, so another thread may read it."""

    report: AuditReport
    now: Now | None = None
    members: list[Account] = []
    generation: int = 0


def overview_of(auditor: Auditor, report: AuditReport) -> Overview:
    if auditor.inquiry is None:
        return Overview(report)
    members = list(auditor.accounts())
    return Overview(report, _now(auditor.inquiry), members, auditor.generation)


def round_view(workbook: Workbook, number: int) -> Mapping[str, object] | None:
    papers = workbook.papers(number)
    return {"papers": papers, "parts": list(workbook.parts_in(number))} if papers else None


def _now(inquiry: Inquiry) -> Now:
    ledger = inquiry.ledger
    waiting = waiting_for(ledger, inquiry.cohort())
    steps = _QUERY_STEPS if ledger.bureau else _VERTICAL_STEPS if ledger.exchange else _STEPS
    posted = {step: f"{ledger.round.speakers[topic]:,} {noun}" for step, (topic, noun) in steps.items() if ledger.round}
    seats = [seat for seat in ledger.seats if seat != NOBODY]
    step = ledger.step.name.capitalize()
    return Now(step, ledger.round_number, ledger.rounds_left, ledger.due_at, seats, waiting, posted)
