"""The budget, through real rounds and journals."""

import logging
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from federations import history, posted, restarted_host, step_until, workload_for
from veilsum.api import RunError
from veilsum.charter.budget import Budget
from veilsum.simulation.attacks import Attack
from veilsum_aggregator.model.events import Ending, Voided
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.messages import Topic

PRIVATE = {"dp.epsilon": 20, "seats": 3, "model": "linear", "data": "breast-cancer"}


def budgets(rehearsal):
    return [Budget.recall(peer.journal.memory()) for peer in rehearsal.participants]


def resting(rounds):
    """A peer that sits out the first few rounds."""
    rests = iter(range(rounds))

    def wrap(honest):
        def contribute(state, plan, memory):
            if next(rests, None) is not None:
                raise CannotContributeError("it rests")
            return honest.contribute(state, plan, memory)

        return SimpleNamespace(contribute=contribute)

    return Attack(wrap=wrap)


def test_epsilon_keeps_growing_over_a_void_round_and_restarts_with_20_row_shards(found, net, caplog):
    workload = workload_for(peers=3, rounds=3, batch_size=1, lr=0.01, **PRIVATE)  # a third of the batches are empty
    workload.trainers = [replace(trainer, rows=trainer.rows.take(slice(20))) for trainer in workload.trainers]
    rehearsal, seen = found({2: resting(1)}, validators=3, workload=workload), []
    caplog.set_level(logging.INFO, "veilsum.trainers")
    for closed in range(1, 6):
        step_until(
            rehearsal.host, lambda ledger, n=closed: ledger.round_number >= n or ledger.ending == Ending.COMPLETED
        )
        seen.append(budgets(rehearsal)[0])
        rehearsal.host = restarted_host(net, rehearsal)
    rehearsal.host.run()
    rehearsal.host.close()

    events, ledger = history(net, rehearsal), rehearsal.host.ledger
    assert (ledger.ending, sum(isinstance(event, Voided) for event in events)) == (Ending.COMPLETED, 1)
    assert [budget.rounds for budget in seen] == [1, 2, 3, 4, 5]
    assert [budget.rounds for budget in budgets(rehearsal)] == [5, 5, 4]
    assert (np.diff([budget.epsilon for budget in seen]) > 0).all()
    assert 19.9 < seen[-1].epsilon <= 20
    assert len({(budget.rows, budget.noise) for budget in seen}) == 1
    assert f"has spent epsilon {seen[1].epsilon:.3g} of 20" in caplog.text
    arrays = rehearsal.blobs.load_checkpoint(ledger.checkpoint, ledger.model_hash).state.arrays
    assert 0 < np.abs(arrays["0.weight"] - rehearsal.scheme.job.origin.arrays["0.weight"]).max() < math.inf


def test_a_peer_whose_budget_is_spent_sits_out_and_says_why(found, net):
    rehearsal = found({2: resting(2)}, validators=3, peers=3, rounds=1, batch_size=1000, **PRIVATE)
    with pytest.raises(RunError, match="its privacy budget is spent: 3 rounds took epsilon 20"):
        rehearsal.run()
    sent = [event.sender for event in posted(history(net, rehearsal), Topic.UPDATE) if event.message.body]
    assert [sent.count(address) for address in rehearsal.addresses] == [3, 3, 3]
    assert all(budget.epsilon <= 20 for budget in budgets(rehearsal))
