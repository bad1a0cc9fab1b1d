"""Held-out rows, the poll, and what the loss rule and the veto make of the opinions."""

from dataclasses import replace
from pathlib import Path

import chainless
import numpy as np
import pytest

from federations import workload_for
from other_rules.in_process import rounds_with, wrecked
from veilsum.charter.jobs import job_of
from veilsum.charter.reading import make_charter, read_settings
from veilsum.charter.task_file import task_source
from veilsum.trainers.own_data import founding_state, own_trainer
from veilsum_aggregator.jobs.veto import KEPT_MODELS
from veilsum_aggregator.model.interfaces import CannotJudgeError
from veilsum_aggregator.model.messages import Topic
from veilsum_aggregator.round.poll import Poll, is_vetoed
from veilsum_aggregator.rules.loss import WORST, Appraiser

EXAMPLES = Path(__file__).parents[2] / "examples"
LOSS = {"rule": "loss", "privacy": "committee", "epochs": 4}


def poll_after(*messages):
    """A small letter gives that seat's opinion, and a capital its call to close."""
    poll = Poll(Topic.VETO, Topic.CLOSE_VETO, "abcde")
    for block, letter in enumerate("".join(messages)):
        poll.hear(letter.lower(), Topic.VETO if letter.islower() else Topic.CLOSE_VETO, True, block, block)
    return "".join(poll.opinions), poll.closed_in_block


def test_a_poll_closes_when_all_have_spoken_or_two_seats_will_wait_no_longer():
    assert poll_after("abcde") == ("abcde", 4)
    assert poll_after("abc", "AB", "d") == ("abc", 4)
    assert poll_after("abcd", "A") == ("abcd", None)
    assert poll_after("ab", "AB") == ("ab", None)
    assert poll_after("abcxy", "AXY") == ("abc", None)


def test_a_veto_takes_a_majority_of_all_the_seats():
    assert [is_vetoed([True] * count, 5) for count in (2, 3)] == [False, True]
    assert not is_vetoed([True, True, False, False], 4)


def test_validators_alone_hold_rows_out_and_never_train_on_them():
    plain, holding = workload_for(), workload_for(veto=True)
    assert list(holding.judges) == [0, 1, 2, 3, 4]
    assert len(holding.trainers[5].rows) == len(plain.trainers[5].rows)
    for peer, judge in holding.judges.items():
        held, trained = judge.rows(None).indices.tolist(), holding.trainers[peer].rows.indices.tolist()
        assert sorted(held + trained) == sorted(plain.trainers[peer].rows.indices.tolist())
        assert len(held) == len(held + trained) // 5


def test_a_real_validator_holds_out_the_same_rows_after_a_restart(tmp_path):
    path = tmp_path / "task.py"
    path.write_text(
        "import torch\ndef model(): return torch.nn.Linear(1, 1)\n"
        "def data(path): return [(torch.tensor([n / 50]), torch.tensor(n / 9)) for n in range(int(path))]\n"
    )
    charter = make_charter({"task": task_source(path)[1], "veto": True})
    origin = founding_state(charter, "50", path)
    first, second = (own_trainer(charter, "50", path, validator=True) for _ in range(2))
    assert first.judge.assess(origin) == second.judge.assess(origin)
    assert (first.judge.assess(origin).rows, len(first._trainer.rows)) == (10, 40)
    assert own_trainer(charter, "50", path).judge is None
    with pytest.raises(CannotJudgeError, match="holds none out"):
        own_trainer(charter, "4", path, validator=True).judge.assess(origin)


def test_a_table_is_judged_by_class():
    table, settings = EXAMPLES / "clinic.csv", read_settings(EXAMPLES / "clinic.toml", {"veto": "true", "rounds": 2})
    _, rounds = rounds_with(peers=5, data=str(table), **settings)
    found = own_trainer(make_charter(settings), str(table), None, validator=True).judge.assess(rounds[-1].after)
    assert (found.rows, len(found.errors)) == (80, 4)
    assert sum(found.errors[:2]) == sum(found.errors[2:]) < 40


def test_the_loss_rule_drops_poisoners_although_one_seat_says_the_opposite(monkeypatch):
    honest, seats = Appraiser.opinion, iter(range(100))

    def opinion(*arguments, **named):
        return honest(*arguments, **named) if next(seats) % 5 else [WORST] * 7 + [0] * 3

    monkeypatch.setattr(Appraiser, "opinion", opinion)
    _, rounds = rounds_with("label-flip:3", **LOSS)
    assert rounds[-1].selection.objections == dict.fromkeys(
        "789", "it raises the loss on the validators' held-out rows"
    )
    assert [rounds[-1].pay_wei[peer] > 0 for peer in range(10)] == [True] * 7 + [False] * 3


def test_with_one_opinion_the_scores_decide(monkeypatch):
    monkeypatch.setattr(Appraiser, "opinion", lambda *arguments, **named: [WORST] * 10)
    monkeypatch.setattr(chainless, "judges_of", lambda workload: {0: workload.judges[0]})
    _, rounds = rounds_with("sign-flip:2", **LOSS)
    assert rounds[-1].selection.objections.keys() == {"8", "9"}


@pytest.fixture(scope="module")
def vetoed():
    return wrecked(3, rule="none", veto=True, rounds=6, epochs=6)


def test_the_veto_undoes_sudden_harm(vetoed):
    workload, rounds = vetoed
    _, undefended = wrecked(3, rule="none", rounds=6, epochs=6)
    assert [round_.vetoed for round_ in rounds] == [False] * 2 + [True] * 4
    assert workload.metrics(rounds[-1].after)["accuracy"] > workload.metrics(undefended[-1].after)["accuracy"] + 0.2


def test_promise_5_after_a_veto_nobody_trains_from_the_same_weights_again(vetoed):
    _, rounds = vetoed
    starts = [round_.before.arrays["0.weight"] for round_ in rounds]
    step = np.linalg.norm(starts[2] - starts[1])
    assert min(np.linalg.norm(a - b) for place, a in enumerate(starts) for b in starts[:place]) > step / 20
    assert all(np.linalg.norm(later - starts[2]) < step for later in starts[3:])


@pytest.mark.parametrize("data", ["digits", "diabetes"])
def test_honest_rounds_stand_and_a_broken_model_does_not(data):
    workload, rounds = rounds_with(peers=5, data=data, veto=True, rounds=KEPT_MODELS + 1)
    assert not any(round_.vetoed for round_ in rounds)
    state, job = rounds[-1].after, job_of(workload.recipe.charter, rounds[0].before)
    assert sum(name.endswith(".0.weight") for name in state.arrays) == KEPT_MODELS
    for factor in (-30, np.nan):
        broken = replace(state, arrays={**state.arrays, "4.weight": factor * state.arrays["4.weight"]})
        assert job.objects(workload.judges[0], state, broken)
