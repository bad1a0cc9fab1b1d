"""Through the contract and IPFS, to the same model as the chain-free loop, and a record that audits."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from federations import dropping, finished, rounds_of, slashed, topic_of, workload_for
from other_rules.in_process import rounds_with, wrecked, wrecking
from veilsum.api import InputError, RunError, audit
from veilsum.cli.findings import audit_lines
from veilsum.cli.printing import round_lines
from veilsum.peer.actions import Peer
from veilsum.peer.decide import decide
from veilsum.simulation.attacks import Attack
from veilsum_aggregator.model.messages import Topic

EXAMPLES = Path(__file__).parents[2] / "examples"


def assert_as_in_process(rehearsal, *attacks, **options):
    assert rehearsal.host.ledger.model_hash == rounds_with(*attacks, **options)[1][-1].after.hash


def test_a_robust_aggregate_with_crfl_despite_a_false_share(found):
    options = {"peers": 6, "rule": "fltrust", "privacy": "committee", "crfl.clip": 4, "crfl.noise": 0.01}
    rehearsal = finished(found({0: "lie-sum", 5: "sign-flip"}, **options))
    assert_as_in_process(rehearsal, "sign-flip:1", **options)
    report = audit(rehearsal.out)
    assert report.ok
    assert "Attested by the seats, not recomputed: each round's aggregate (fltrust)" in "".join(audit_lines(report))


def test_the_loss_rule(found):
    options = {"peers": 7, "rule": "loss", "privacy": "committee", "epochs": 3, "rounds": 1}
    rehearsal = finished(found({6: "sign-flip"}, **options))
    assert_as_in_process(rehearsal, "sign-flip:1", **options)
    assert [(list(report.rejected), report.opinions) for report in rounds_of(rehearsal)] == [([6], 5)]
    assert audit(rehearsal.out).ok


def test_a_silent_seat_a_liar_and_one_with_no_data_stall_neither_poll(found):
    silent = dropping(lambda view, action: (topic_of(action) or 0) > Topic.ABANDON)
    no_data = Attack(
        rewrite=lambda peer, view, _: decide(Peer(peer.address, peer.trainer, peer.entropy), view, journal)
    )
    rehearsal = found({0: silent, 1: no_data, 2: "lie"}, rule="loss", privacy="committee", veto=True)
    journal = rehearsal.participants[1].journal
    assert [(report.opinions, report.vetoed_by) for report in rounds_of(finished(rehearsal))] == [(3, [])] * 2
    assert (rehearsal.host.ledger.round_number, slashed(rehearsal)) == (2, {2})
    assert audit(rehearsal.out).ok


def test_a_veto_with_hidden_updates(found):
    options = {"peers": 3, "seats": 3, "rule": "none", "veto": True, "epochs": 6}
    early = []

    def look_back(peer, view, actions):
        """What the peer would do if the poll's end could still be taken back."""
        if view.transcript and view.transcript.veto and Topic.VOTE in map(topic_of, actions):
            unsure = replace(view, final_block=view.transcript.veto.closed_in_block - 1)
            early.append(Topic.VOTE in map(topic_of, decide(peer, unsure, rehearsal.participants[0].journal)))
        return actions

    cast = dict.fromkeys(range(3), wrecking(2)) | {0: replace(wrecking(2), rewrite=look_back)}
    rehearsal = found(cast, validators=3, **options)
    finished(rehearsal)
    assert set(early) == {False}
    assert rehearsal.host.ledger.model_hash == wrecked(2, **options)[1][-1].after.hash
    assert "vetoed by peers" in "".join(round_lines(rounds_of(rehearsal)[-1]))
    report = audit(rehearsal.out)
    assert (report.ok, report.rounds, report.vetoed_rounds) == (True, 2, 1)


def test_a_round_is_finished_late_if_the_seats_never_judge_its_model(found):
    silent = dropping(lambda view, action: topic_of(action) == Topic.VETO)
    rehearsal = finished(found({0: silent, 1: silent}, peers=3, validators=3, seats=3, veto=True))
    assert audit(rehearsal.out).rounds == 2


def test_the_shipped_rule_and_its_audit(found):
    options = {"peers": 6, "task": EXAMPLES / "own_rule.py", "rule": "task", "epochs": 3}
    rehearsal = finished(found({5: "sign-flip"}, **options))
    assert_as_in_process(rehearsal, "sign-flip:1", **options)
    assert [report.rejected for report in rounds_of(rehearsal)] == [{5: "the task's rule dropped it"}] * 2
    assert audit(rehearsal.out, task=options["task"]).ok
    with pytest.raises(InputError, match="Give your copy of that file with --task"):
        audit(rehearsal.out)
    with pytest.raises(InputError, match="but the charter pins"):
        audit(rehearsal.out, task=EXAMPLES / "own_attack.py")


def own_rule(found, path, body, **settings):
    path.write_text(f"import torch\ndef model(): return torch.nn.Linear(64, 20)\nLEVEL = 0\ndef rule(memory):\n {body}")
    return found(workload=workload_for(4, task=path, rule="task", rounds=1, seats=3, **settings), validators=3)


def test_a_rule_that_fails_voids_its_round_and_says_why(found, tmp_path):
    rehearsal = own_rule(found, tmp_path / "task.py", "return memory[11] <= memory", max_stalls=1)
    with pytest.raises(RunError, match=r"rule\(\) failed with IndexError.*line 5 of task.py"):
        rehearsal.run()
    assert audit(rehearsal.out, task=tmp_path / "task.py").ok


def test_a_rule_whose_memory_differs_elsewhere_leads_to_another_set(found, tmp_path):
    rehearsal = finished(own_rule(found, tmp_path / "task.py", "memory += LEVEL\n return memory > -1"))
    sys.modules[f"veilsum_task_{rehearsal.workload.recipe.charter.task[:12]}"].LEVEL = 1
    (finding,) = audit(rehearsal.out, task=tmp_path / "task.py").findings
    assert "rule() may give other results" in finding.what
