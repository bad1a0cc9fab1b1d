"""Checking a federation's queries: that each was settled as the record demands. It takes the charter, and no blob."""

from collections.abc import Iterator

from veilsum.audit.case import Case
from veilsum.audit.rebuilding import compare_money
from veilsum.audit.report import Asked
from veilsum_aggregator.model.messages import Topic, VoidReason
from veilsum_aggregator.round.billing import Bill, Tariff
from veilsum_aggregator.round.bureau import Bureau


def check_bill(case: Case, bureau: Bureau, tariff: Tariff, quorum: int) -> None:
    bill, query = Bill.of(case.round, bureau, tariff), bureau.matters.get(case.round.number)
    case.depth = "rebuilt"
    if query and tariff.standing(query) == "refused":
        what = f"It asked more often than the {tariff.daily_queries} times a day that the charter allows."
        case.outvoted += [case.about(query.asker, None, what, asked_in=query.transaction)] * bool(case.outcome)
        what = "It answered a query that was over its asker's limit."
        case.outvoted += [case.about(answerer, Topic.UPDATE, what) for answerer in query.answers]
    if case.void_reason not in (None, VoidReason.LATE):
        case.blame_quorum(case.abandoning, "The committee abandoned a round, which no query gives a reason for.")
    if not (case.fixing and case.fixed):
        return
    if bill is None or (query and query.was_cut_short and tariff.standing(query) != "refused"):
        case.blame_quorum(case.fixing, "The seats settled a round that had no query, or one that was still open.")
    elif case.fixed.set_hash != bill.set_hash:
        what = "The seats did not settle the round's query as the record shows it."
        case.blame_quorum(case.fixing, what, signed=case.fixed.set_hash.hex(), due=bill.set_hash.hex())
    elif signed := case.outcome:
        compare_money(case, signed, due := bill.outcome(quorum))
        if (signed.model_hash, signed.checkpoint, signed.last) != (due.model_hash, due.checkpoint, due.last):
            case.blame_quorum(case.closing, "The outcome changes the federation's state or ends it, as no query does.")


def listed(bureau: Bureau, tariff: Tariff | None) -> Iterator[Asked]:
    """Without the charter, a query that was over the limit shows as lapsed."""
    for query in bureau.queries:
        standing = tariff.standing(query) if tariff else query.state
        counts = len(query.answerers), len(query.answers)
        yield Asked(query.number, query.asker, query.asked_at, query.transaction, standing, *counts, query.settled_in)
