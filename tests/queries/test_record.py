"""The ledger of a federation for queries, under whatever members could put on the record."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

from veilsum.charter.meaning import terms_of
from veilsum.charter.reading import make_charter
from veilsum_aggregator.encoding.sealing import sealed_size
from veilsum_aggregator.jobs.query import FIRST_STATE
from veilsum_aggregator.model import events
from veilsum_aggregator.model.messages import BlobRef, Card, Message, Submission, Topic
from veilsum_aggregator.model.notes import Note
from veilsum_aggregator.model.wire import encode
from veilsum_aggregator.round.billing import Bill, Tariff
from veilsum_aggregator.round.ledger import Ledger
from veilsum_aggregator.veils.lookup import Asker, answer_bytes

TERMS = terms_of(make_charter({"job": "query", "column": "id", "amount": "lent", "seats": 3}), FIRST_STATE)
PRICE, TARIFF = TERMS.budget_wei, Tariff(3, 20)
*LENDERS, LATECOMER = MEMBERS = [f"0x{number + 1:040x}" for number in range(5)]
NOTES = [encode(Note(Asker.about("ann", random.Random(seed).randbytes).enquiry)) for seed in range(12)]
ANSWER = encode(Submission(BlobRef("baf" + "a" * 56, bytes(32), sealed_size(answer_bytes(1024))), bytes(32)))


def perhaps_damaged(rng, body):
    at = rng.choice([rng.randrange(16), rng.randrange(len(body))])
    return rng.choice([body[:at], body[:at] + rng.randbytes(1) + body[at + 1 :], *[body] * 6])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_promise_no_history_pays_more_than_askers_did_or_changes_a_bill_or_the_answerers(seed):
    rng, now, funded_wei, paid_wei, bills = random.Random(seed), 0, 0, 0, {}
    ledger = Ledger(1, LENDERS[0], events.Created(LENDERS[0], TERMS, b"", b"", b"", b""))

    def apply(*happened):
        for event in happened:
            ledger.apply(events.Entry(event, now, now, ""))

    joined = [events.Joined(member, True, encode(Card(True, bytes(32), bytes(32)))) for member in MEMBERS]
    apply(*joined[:4], events.Seated(1, tuple(LENDERS[:3])), events.RoundBegan(0, PRICE), joined[4])
    for _ in range(150):
        now += rng.choice([TERMS.submit_s, *[1] * 30])
        member, move, round_, query = rng.choice(MEMBERS), rng.random(), ledger.round, ledger.bureau.current
        if bill := Bill.of(round_, ledger.bureau, TARIFF):
            assert bills.setdefault(round_.number, bill.set_hash) == bill.set_hash
        if move < 0.15:
            funded_wei += (amount_wei := rng.choice([0, PRICE // 2, PRICE, PRICE]))
            apply(events.Funded(member, amount_wei), events.Noted(member, perhaps_damaged(rng, rng.choice(NOTES))))
        elif move < 0.17:
            apply(events.Voided(0, ()), events.RoundBegan(round_.number + 1, PRICE))
        elif move < 0.4 and bill:
            paid_wei += sum((outcome := bill.outcome(TERMS.quorum)).amounts_wei)
            apply(events.Finalized(outcome, ()), events.RoundBegan(round_.number + 1, PRICE))
        elif query and (member, Topic.UPDATE) not in round_.posted:
            message = Message(round_.number, Topic.UPDATE, query.inputs, perhaps_damaged(rng, ANSWER), b"")
            apply(events.Posted(member, message))
        assert paid_wei + PRICE * len(ledger.bureau.queue) + ledger.bureau.credit_wei.total() <= funded_wei
    assert ledger.bureau.queries
    for query in ledger.bureau.queries:
        assert set(query.answerers) == set(LENDERS) - {query.asker}
        assert (query.state == "answered") == (query.answers.keys() == set(query.answerers))
