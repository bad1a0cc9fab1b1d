"""Paying, waiting, refusing and settling, on a real chain, with members that cheat or stay away."""

import os
from contextlib import ExitStack, closing
from dataclasses import replace

import msgspec
import pytest

from federations import dropping, forging, step_until, topic_of
from veilsum import api
from veilsum.charter.reading import make_charter
from veilsum.errors import InputError, RunError
from veilsum.peer.actions import View
from veilsum.runtime import asking
from veilsum.runtime.motions import post_note
from veilsum.simulation.attacks import Attack
from veilsum.simulation.lenders import Lenders, LoanWorkload
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.splits import Split
from veilsum_aggregator.model.events import Step
from veilsum_aggregator.model.messages import Submission, Topic
from veilsum_aggregator.model.notes import Erasure
from veilsum_aggregator.model.wire import decode, encode
from veilsum_aggregator.round.billing import Bill, Tariff
from veilsum_aggregator.round.bureau import DAY_S
from veilsum_aggregator.veils.lookup import Asker

PRICE = 10**17
BOOKS = [{"ann": 1_000_000}, {"ann": 2_500_000}, {"bob": 7}, {"ann": 10_000}, {}]
SILENT = dropping(lambda view, action: topic_of(action) == Topic.UPDATE)


@pytest.fixture
def lenders(net, tmp_path):
    """Three seats, which are the first three peers."""
    with ExitStack() as stack:

        def found(attacks=None, peers=4, **settings):
            charter = make_charter({"job": "query", "column": "id", "amount": "lent", "seats": 3} | settings)
            (tmp_path / "loans.csv").write_text("id,lent\nann,1\n")
            workload = LoanWorkload(Recipe(charter, peers, tmp_path / "loans.csv", None, Split("iid"), 0, 3))
            workload.books = BOOKS[:peers]
            cast = [(attacks or {}).get(peer, Attack()) for peer in range(peers)]
            (out := tmp_path / "run").mkdir()
            rehearsal = stack.enter_context(closing(Lenders(net, workload, cast, out, lambda report: None)))
            rehearsal.out, rehearsal.bureau = out, rehearsal.host.ledger.bureau
            return rehearsal

        yield found


def earned(rehearsal):
    return [member.earned_wei for member in rehearsal.host.ledger.members.values()]


def audited(rehearsal):
    rehearsal.recorder._writer.flush()
    return api.audit(rehearsal.out)


def ask_unchecked(rehearsal, peer, enquiry=None, pay_wei=PRICE):
    account = rehearsal.participants[peer].account
    if pay_wei:
        rehearsal.federation.transact(account, "fund", pay_wei, value_wei=pay_wei)
    post_note(rehearsal._follower, account, enquiry or Asker.about("ann", os.urandom).enquiry)
    rehearsal.host.sync()


def settle_all(rehearsal):
    step_until(rehearsal.host, lambda ledger: ledger.bureau.is_idle)


def move_on(net, rehearsal):
    """As any stranger may."""
    net.advance_to(rehearsal.host.ledger.deadline + 1)
    rehearsal.federation.transact(rehearsal.founder, "moveOn")
    rehearsal.host.sync()


def test_promise_queries_take_turns_and_each_pays_its_answerers_and_the_seats(lenders):
    rehearsal = lenders()
    puts = [rehearsal.put(0, "ann"), rehearsal.put(3, "ann")]
    assert [query.state for _, query in puts] == ["open", "queued"]
    settle_all(rehearsal)
    found = [asking.read_answers(query, asker, rehearsal.blobs, PRICE) for asker, query in puts]
    assert [(lending.lenders, str(lending.total)) for lending in found] == [(2, "2.51"), (2, "3.50")]
    seat, answer = PRICE // 5 // 3, PRICE * 4 // 5 // 3
    assert earned(rehearsal) == [2 * seat + answer, 2 * seat + 2 * answer, 2 * seat + 2 * answer, answer]
    assert rehearsal.host.ledger.round.budget_wei == PRICE  # the founder's one price is still there
    report = audited(rehearsal)
    assert (report.ok, report.outvoted) == (True, [])
    assert [(asked.standing, asked.settled_in) for asked in report.queries] == [("answered", 0), ("answered", 1)]
    assert api.audit(rehearsal.out, keyless=True).queries == report.queries


def test_promise_an_unpaid_repeated_or_malformed_query_is_not_taken(lenders):
    rehearsal, enquiry = lenders(), Asker.about("ann", os.urandom).enquiry
    ask_unchecked(rehearsal, 0, enquiry, pay_wei=PRICE - 1)
    ask_unchecked(rehearsal, 1, enquiry, pay_wei=0)
    ask_unchecked(rehearsal, 0, msgspec.structs.replace(enquiry, points=bytes(len(enquiry.points))), pay_wei=1)
    ask_unchecked(rehearsal, 0, msgspec.structs.replace(enquiry, version=2), pay_wei=0)
    assert rehearsal.bureau.queries == []
    for _ in range(2):
        ask_unchecked(rehearsal, 0, enquiry)
    assert (len(rehearsal.bureau.queries), rehearsal.bureau.credit_wei[rehearsal.addresses[0]]) == (1, 2 * PRICE)


def test_promise_a_query_over_the_daily_limit_gets_no_answer(net, lenders):
    rehearsal = lenders(daily_queries=1)
    rehearsal.ask(0, "ann")
    with pytest.raises(InputError, match=r"daily_queries=1 allows\. Ask again in .* kept for your next"):
        rehearsal.ask(0, "bob")
    before = earned(rehearsal)
    ask_unchecked(rehearsal, 0, pay_wei=0)
    settle_all(rehearsal)
    assert rehearsal.bureau.queries[1].answers == {}
    assert [now - then for now, then in zip(earned(rehearsal), before, strict=True)] == [PRICE // 15] * 3 + [0]
    net.advance_to(rehearsal.bureau.queries[1].asked_at + DAY_S)
    assert rehearsal.ask(0, "bob").lenders == 1
    report = audited(rehearsal)
    assert (report.ok, [asked.standing for asked in report.queries]) == (True, ["answered", "refused", "answered"])
    assert [finding.party for finding in report.outvoted] == [rehearsal.addresses[0]]


def wrong_size(view, draft, blobs):
    answer = decode(draft.body, Submission)
    return replace(draft, body=encode(Submission(msgspec.structs.replace(answer.blob, size=2**40), bytes(32))))


@pytest.mark.parametrize(
    ("attack", "why"), [(SILENT, "did not answer in time"), (forging(Topic.UPDATE, wrong_size), "no usable answer")]
)
def test_promise_a_query_that_is_not_answered_is_paid_back(lenders, attack, why):
    rehearsal = lenders({3: attack})
    with pytest.raises(RunError, match=f"{rehearsal.addresses[3]} .*{why}"):
        rehearsal.ask(0, "ann")
    assert earned(rehearsal) == [PRICE, 0, 0, 0]
    report = audited(rehearsal)
    assert (report.ok, report.void_rounds, report.queries[0].standing) == (True, 0, "lapsed")


def test_promise_no_query_is_taken_with_two_answerers(lenders):
    rehearsal = lenders(peers=3)
    with pytest.raises(InputError, match="needs 3 answerers"):
        asking.require_askable(rehearsal.host.ledger, rehearsal.addresses[0], Tariff(1, 20), 0)
    ask_unchecked(rehearsal, 0)
    assert rehearsal.bureau.is_idle


def test_promise_no_sum_opens_over_a_second_set(lenders):
    rehearsal = lenders(peers=5)
    _, query = rehearsal.put(0, "ann")
    rehearsal.federation.transact(rehearsal.participants[4].account, "resign")
    rehearsal.host.sync()
    settle_all(rehearsal)
    assert (query.state, query.answers, earned(rehearsal)[0]) == ("lapsed", {}, PRICE)
    assert asking.why_lapsed(query, rehearsal.host.ledger, ", ".join).endswith("found a new one.")
    with pytest.raises(InputError, match=f"{rehearsal.addresses[4]} has left"):
        asking.require_askable(rehearsal.host.ledger, rehearsal.addresses[0], Tariff(9, 20), 0)
    ask_unchecked(rehearsal, 0)
    assert rehearsal.bureau.is_idle


def test_promise_an_idle_federation_spends_nothing_and_no_stranger_can_stall_it(net, lenders):
    rehearsal = lenders(max_stalls=3)
    ledger, history = rehearsal.host.ledger, rehearsal.federation.history_hash
    rehearsal.host._clock.idle(ledger.deadline + DAY_S)
    assert all(rehearsal.host.step() for _ in range(3))
    assert rehearsal.federation.history_hash == history
    for _ in range(3):
        for _ in range(3):
            move_on(net, rehearsal)
        settle_all(rehearsal)
    assert (ledger.step, len(ledger.lineage.links), earned(rehearsal)) == (Step.SUBMIT, 3, [0] * 4)
    assert audited(rehearsal).ok


def test_promise_a_query_whose_round_is_voided_is_answered_again_under_new_masks(net, lenders):
    rehearsal = lenders({3: dropping(lambda view, action: view.ledger.round_number == 0)})
    for _ in range(2):
        move_on(net, rehearsal)
    asker, query = rehearsal.put(0, "ann")
    step_until(rehearsal.host, lambda ledger: len(query.answers) == 2)
    first = query.inputs, query.answers
    move_on(net, rehearsal)
    settle_all(rehearsal)
    assert asking.read_answers(query, asker, rehearsal.blobs, PRICE).lenders == 2
    assert (query.round, query.inputs != first[0]) == (1, True)
    with pytest.raises(RunError, match="do not add up"):
        asking.read_answers(replace(query, answers=query.answers | first[1]), asker, rehearsal.blobs, PRICE)
    assert audited(rehearsal).ok


def test_promise_no_seat_signs_in_a_round_that_a_reorganisation_could_give_to_a_query(net, lenders):
    rehearsal = lenders(max_stalls=2)
    for _ in range(3):
        move_on(net, rehearsal)
    ledger, seat = rehearsal.host.ledger, rehearsal.participants[0]

    def signs(final_block):
        return Topic.SET in map(topic_of, seat.decide(View(ledger, None, set(), {}, final_block), seat.journal))

    assert [signs(ledger.round.began_in_block - behind) for behind in (1, 0)] == [False, True]


def test_an_answer_that_copies_another_is_named(lenders):
    rehearsal = lenders()
    asker, query = rehearsal.put(0, "ann")
    settle_all(rehearsal)
    first, second, _ = query.answerers
    query.answers[second] = query.answers[first]
    with pytest.raises(RunError, match=f"{first} and {second} posted the same answer"):
        asking.read_answers(query, asker, rehearsal.blobs, PRICE)


def test_a_note_that_withdraws_data_means_nothing_where_there_is_no_model(lenders):
    rehearsal = lenders()
    rehearsal.ask(0, "ann")
    post_note(rehearsal._follower, rehearsal.participants[3].account, Erasure(whole=True))
    assert rehearsal.ask(0, "ann").lenders == 2
    assert audited(rehearsal).withdrawn == []


def test_the_audit_finds_seats_that_pay_themselves(lenders, monkeypatch):
    rehearsal, honest = lenders(), Bill.outcome

    def greedy(bill, quorum):
        return msgspec.structs.replace(honest(bill, quorum), payees=bill.round.seats[:1], amounts_wei=(PRICE,))

    with monkeypatch.context() as patch:
        patch.setattr(Bill, "outcome", greedy)
        rehearsal.ask(3, "ann")
    [finding] = audited(rehearsal).findings
    assert (finding.what, finding.blame) == ("The payouts are not those that the round earned.", "quorum")


def test_the_audit_finds_seats_that_call_a_query_lapsed_too_soon(lenders, monkeypatch):
    rehearsal = lenders()
    with monkeypatch.context() as patch:
        patch.setattr(Tariff, "standing", lambda tariff, query: "lapsed")
        rehearsal.put(0, "ann")
        settle_all(rehearsal)
    assert ["still open" in finding.what for finding in audited(rehearsal).findings] == [True]
