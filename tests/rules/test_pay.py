"""Honest work pays best, and reputation follows it."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from aggregator.committee_rig import examples
from federations import finished, slashed
from rules.judging import DIGITS, Run
from veilsum.api import audit, simulate
from veilsum.charter.reading import make_charter
from veilsum.errors import InputError
from veilsum.simulation.attacks.goals import Labelled
from veilsum_aggregator.model.state import FULL
from veilsum_aggregator.round.selection import draw_cohort
from veilsum_aggregator.round.settle import training_pay


@pytest.mark.parametrize("split", ["iid", "dirichlet:0.5"])
@pytest.mark.parametrize("attack", ["free-ride:2", "free-ride-noise:2", "replay:2", "sign-flip:6", "ipm:6"])
def test_those_who_do_no_work_or_do_harm_earn_next_to_nothing(attack, split):
    run = Run(attack, split=split)
    assert run.pay(run.attackers) < 0.05 * run.pay(run.honest)


@pytest.mark.parametrize(("attack", "most"), [("replay-padded:2", 0.4), ("replay-stale:2", 1)])
def test_a_disguised_replay_earns_less_than_work(attack, most):
    run = Run(attack)
    assert run.pay(run.attackers) < most * run.pay(run.honest)


def test_equal_pay_pays_a_replay_that_is_kept():
    run = Run("replay:1", pay="equal")
    assert run.pay(run.attackers) > 0.5 * run.pay(run.honest)


def test_peers_that_hold_the_rarer_of_two_labels_are_paid_and_noise_is_not():
    run = Run("free-ride-noise:1", data="breast-cancer", peers=10, split="dirichlet:0.5", lr=0.1, epochs=1)
    pays = [run.pay([peer]) for peer in run.honest]
    assert min(pays) > 0.4 * max(pays)
    assert run.pay(run.attackers) < 0.05 * run.pay(run.honest)


def test_an_aggregate_does_not_pay_what_it_outvotes_even_with_equal_pay():
    run = Run("free-ride:1", "ipm:2", peers=10, rounds=2, rule="median", privacy="committee", pay="equal")
    assert run.pay(run.attackers) == 0 < run.pay(run.honest)


def test_the_largest_peers_are_not_taken_for_replays():
    run = Run(peers=9, split="sizes:1:2:7", lr=0.1, epochs=1)
    assert run.pay([2, 5, 8]) > run.pay([0, 3, 6])


def test_a_file_of_version_1_keeps_its_defaults():
    charter = make_charter({"version": 1}, 20)
    assert (charter.rule, charter.pay, charter.room) == ("agreement", "equal", 16)


def test_noisy_labels_pay_less():
    def spoilt(peer, trainer):
        own, generator = Labelled.of(trainer.rows), torch.Generator().manual_seed(peer)
        wrong = torch.rand(len(own), generator=generator) < peer / 10
        labels = torch.where(wrong, torch.randint(10, (len(own),), generator=generator), own.labels)
        return replace(trainer, rows=Labelled(own.inputs, labels).rows())

    run = Run(peers=8, change=spoilt)
    assert run.pay([0, 1]) > run.pay([4, 5]) > run.pay([6, 7])


@examples(200)
@given(st.integers(0, 2**96), st.dictionaries(st.text(max_size=2), st.integers(0, FULL)), st.booleans())
def test_pay_stays_within_the_budget_and_an_equal_share(budget_wei, worth, by_contribution):
    pay = training_pay(budget_wei, worth, by_contribution)
    assert sum(pay.values()) <= budget_wei
    assert all(0 <= wei * len(worth) <= budget_wei for wei in pay.values())


def test_a_bad_reputation_is_drawn_less_and_a_good_one_no_more_than_a_newcomer():
    reputations = {f"good {n}": FULL for n in range(20)} | {f"bad {n}": 0 for n in range(20)}
    trainers = [*reputations, *(f"new {n}" for n in range(20))]
    drawn = Counter(
        trainer.split()[0]
        for draw in range(400)
        for trainer in draw_cohort([(t,) for t in trainers], (), 6, bytes(draw), reputations)
    )
    assert drawn["good"] / drawn["new"] == pytest.approx(1, abs=0.15)
    assert drawn["bad"] / drawn["new"] == pytest.approx(0.2, abs=0.06)


def test_the_chain_pays_and_learns_what_the_plain_arithmetic_says(tmp_path):
    settings, attacks = {key: DIGITS[key] for key in ("lr", "epochs", "model")}, ["ipm:2:1", "replay:1"]
    plain = Run(*attacks, peers=9, rounds=3, split="dirichlet:0.5")
    options = {"peers": 9, "rounds": 3, "split": "dirichlet:0.5", "chain": "anvil", "out": tmp_path}
    real = simulate(attacks=attacks, settings=settings, **options)
    assert real.model_hash == plain.rounds[-1].after.hash.hex()
    due = [sum(round_.pay_wei[peer] for round_ in plain.rounds) for peer in range(9)]
    assert [peer.training_reward_wei for peer in real.peers] == due
    assert len(set(due)) > 3
    assert not any(peer.slashed_wei for peer in real.peers)
    assert real.audit.ok


def test_reputations_are_recorded_and_audited_with_a_sample_and_a_lying_seat(found):
    rehearsal = finished(found({1: "lie-score", 6: "sign-flip"}, peers=8, sample=7, rounds=3, rule="circle"))
    ledger = rehearsal.host.ledger
    reputations = rehearsal.blobs.load_checkpoint(ledger.checkpoint, ledger.model_hash).reputations
    assert reputations[rehearsal.addresses[6]] < FULL // 2 < max(reputations.values())
    assert slashed(rehearsal) == {1}
    assert audit(rehearsal.out).ok


def test_a_rule_that_measures_nothing_pays_equally_or_is_refused():
    assert make_charter({"rule": "agreement"}).pay == "equal"
    with pytest.raises(InputError, match="does not measure contributions"):
        make_charter({"rule": "none", "pay": "contribution"})


@pytest.mark.parametrize(
    ("settings", "members", "room"),
    [({}, 3, 16), ({}, 4, 2.5), ({"admission": "open"}, 3, 2.5), ({"rule": "none"}, 20, 16), ({"room": 3}, 3, 3)],
)
def test_the_default_room_is_wide_only_among_a_few_or_with_no_scrutiny(settings, members, room):
    assert make_charter(settings, members).room == room
