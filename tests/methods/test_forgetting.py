"""Withdrawing data: the request, the return, what is unpinned, and what the audit certifies."""

from contextlib import closing
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

from federations import SITTING_OUT, final_state, finished, history, rounds_of, step_until
from methods.references import weights_of
from veilsum.api import InputError, archive, audit, simulate
from veilsum.commands.export import write_model
from veilsum.ipfs.kubo import Kubo
from veilsum.runtime.journal import JournalFile
from veilsum.runtime.motions import vote
from veilsum.runtime.retention import Retention
from veilsum.runtime.retraining import vote_to_retrain
from veilsum.simulation.attacks.measuring import backdoor_success
from veilsum_aggregator.model.events import NOBODY, Finalized, MotionKind
from veilsum_aggregator.model.notes import Erasure
from veilsum_aggregator.round.holdings import named_blob

SMALL = {"validators": 3, "seats": 3, "peers": 5, "model": "linear", "rounds": 3}


def in_round(rehearsal, number):
    step_until(rehearsal.host, lambda ledger: ledger.round_number == number)
    return rehearsal


def watched(rehearsal):
    """The states before and after each finalised round, by the chain's number."""
    states = {}
    rehearsal.recorder.on_finalised = lambda t, after: states.update({t.round.number: (t.before.state, after)})
    return states


def test_a_backdoor_goes_with_its_peer_and_the_audit_tells_the_lineages_apart(found, tmp_path):
    settings = SMALL | {"rounds": 5, "model": "mlp:32", "epochs": 8, "rule": "none"}
    rehearsal = found({4: "backdoor-replace"}, **settings)
    states = watched(rehearsal)
    rehearsal.run({4: 4})
    clean = finished(found({4: "offline"}, **settings))
    old, new, never = (
        backdoor_success(clean.workload, ["backdoor"], s)
        for s in (states[4][1], final_state(rehearsal), final_state(clean))
    )
    assert (old > 0.5, new) == (True, pytest.approx(never, abs=0.05))
    assert [(r.lineage, r.round) for r in rounds_of(rehearsal)] == [
        (lineage, n) for lineage in (0, 1) for n in range(1, 6)
    ]

    leaver = rehearsal.addresses[4]
    for report in (audit(rehearsal.out), audit(rehearsal.out, keyless=True)):
        assert (report.ok, report.ending, report.model_hash) == (True, "completed", final_state(rehearsal).hash.hex())
        assert [(w.address, w.whole, w.is_met) for w in report.withdrawn] == [(leaver, True, True)]
        assert [(a.first_round, a.last_round, a.model_hash) for a in report.abandoned] == [
            (0, 5, states[5][1].hash.hex())
        ]
    for state, is_old in ((states[3][1], True), (final_state(rehearsal), False)):
        write_model(tmp_path / "m.safetensors", rehearsal.workload.recipe.charter, b"", state, "")
        model = audit(rehearsal.out, model=tmp_path / "m.safetensors").model
        assert (model.abandoned, leaver in [who.address for who in model.contributors]) == (is_old, is_old)


@pytest.mark.parametrize(("keep_rounds", "first"), [(50, 2), (2, 0)], ids=["kept", "expired"])
def test_it_goes_back_only_to_where_the_rows_came_in_and_ends_with_all_its_rounds(found, keep_rounds, first):
    rehearsal = found(**SMALL, algorithm="scaffold", evaluate=True, keep_rounds=keep_rounds)
    states = watched(rehearsal)
    in_round(rehearsal, 3).forget(4, Erasure(since=2))
    last = final_state(finished(rehearsal))
    assert np.array_equal(weights_of(states[4][0]), weights_of(states[first][0]))
    assert (last.facts["steps"], rounds_of(rehearsal)[-1].accepted) == (3, [0, 1, 2, 3, 4])
    report = audit(rehearsal.out)
    assert (report.ok, report.abandoned[0].first_round, report.withdrawn[0].is_met) == (True, first, True)
    assert (report.evaluation.final, report.evaluation.round) == (True, 3)


def test_promise_the_two_lineages_do_not_differ_by_the_leavers_update(found):
    """With full batches, the others' updates from one model would otherwise be exactly the same."""
    rehearsal = found(**SMALL | {"peers": 12, "rounds": 2}, algorithm="fedsgd")
    states = watched(rehearsal)
    rehearsal.run({11: 1})
    old, new = ((weights_of(after) - weights_of(before)).ravel() for before, after in (states[1], states[4]))
    change = rehearsal.workload.trainers[11].changes(states[1][0])["weights"]
    secret = np.column_stack([change[:640].reshape(10, 64), change[640:]]).ravel()

    def unexplained(*vectors):
        return np.linalg.lstsq(np.stack(vectors, axis=1), secret)[1][0]

    assert unexplained(old, new) > 0.6 * unexplained(old)
    assert unexplained(old, (12 * old - secret) / 11) < 1e-6 * unexplained(old)


def test_past_the_charters_retrainings_it_takes_a_vote_and_the_audit_says_so(found):
    unheard, heard = (in_round(found(**SMALL, retrainings=0), 2) for _ in range(2))
    for rehearsal in (unheard, heard):
        rehearsal.forget(4, Erasure(whole=True))
    for validator in heard.participants[:2]:
        vote_to_retrain(heard.host._follower, validator.account, heard.workload.recipe.charter)
        heard.host.sync()
    reports = [audit(finished(rehearsal).out) for rehearsal in (unheard, heard)]
    assert [(r.ok, r.withdrawn[0].is_met, len(r.abandoned)) for r in reports] == [(True, False, 0), (True, True, 1)]
    assert 4 not in rounds_of(unheard)[-1].accepted


def test_a_member_that_stays_gets_one_retraining_with_no_vote(found):
    rehearsal = in_round(found(**SMALL), 1)
    rehearsal.forget(4, Erasure())
    step = rehearsal.host.step

    def asking_again():
        if rehearsal.host.ledger.round_number == 4 and len(rehearsal.host.ledger.lineage.requests) == 1:
            rehearsal.forget(4, Erasure())
        return step()

    rehearsal.host.step = asking_again
    report = audit(finished(rehearsal).out)
    assert ([request.is_met for request in report.withdrawn], len(report.abandoned)) == ([True, False], 1)


def test_opinions_on_held_out_rows_count_as_a_use_of_them(found):
    rehearsal = found({0: SITTING_OUT}, **SMALL, veto=True)
    rehearsal.run({0: 2})
    assert [(old.first_round, old.last_round) for old in audit(rehearsal.out).abandoned] == [(2, 3)]


def test_a_return_that_never_takes_effect_excuses_no_blob(found, tmp_path):
    rehearsal = in_round(found(**SMALL), 2)
    rehearsal.forget(4, Erasure(whole=True))
    follower, charter = rehearsal.host._follower, rehearsal.workload.recipe.charter
    for motion in (
        partial(vote_to_retrain, charter=charter),
        partial(vote, kind=MotionKind.END, subject=NOBODY, value=0),
    ):
        for validator in rehearsal.participants[:2]:
            motion(follower, validator.account)
            rehearsal.host.sync()
    report = audit(archive(rehearsal.out, tmp_path / "archive").folder, viewing_key=rehearsal.out / "viewing.key")
    assert (report.ok, report.rounds, report.abandoned, report.withdrawn[0].is_met) == (True, 1, [], False)


def test_a_peer_that_never_posted_costs_no_retraining(found):
    rehearsal = found({4: "offline"}, **SMALL)
    rehearsal.run({4: 1})
    report = audit(rehearsal.out)
    assert (report.withdrawn[0].is_met, report.abandoned, report.rounds) == (True, [], 3)


def test_abandoned_blobs_are_unpinned_and_neither_an_audit_nor_an_archive_misses_them(found, net, tmp_path):
    rehearsal = found(**SMALL)
    with closing(Kubo(net.ipfs_api)) as kubo, closing(JournalFile(tmp_path / "pins.sqlite")) as file:
        retention = Retention(file, kubo, 50, collects=True)
        rehearsal.blobs._on_pin, step = retention.pinned, rehearsal.host.step
        rehearsal.host.step = lambda: retention.sweep(rehearsal.host.ledger, Mock()) or step()
        rehearsal.run({4: 1})
        models = [named_blob(e.outcome.checkpoint) for e in history(net, rehearsal) if isinstance(e, Finalized)]
        assert [kubo.has(blob, 0) for blob in models] == [False] * 3 + [True] * 4
    (key := tmp_path / "key").write_bytes((rehearsal.out / "viewing.key").read_bytes())
    live = {"rpc": net.rpc_url, "ipfs": net.ipfs_api, "viewing_key": key}
    archived = archive(rehearsal.federation.address, tmp_path / "archive", **live)
    for report in (audit(rehearsal.federation.address, **live), audit(archived.folder, viewing_key=key)):
        assert (report.findings, report.rounds, report.withdrawn[0].is_met) == ([], 3, True)
        assert any("3 chain rounds that were abandoned" in line for line in report.unchecked)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forgets": ["3"]}, "PEER:ROUND"),
        ({"forgets": ["10:1"]}, "from 0 to 9"),
        ({"forgets": ["1:10"]}, "before the last of 10"),
        ({"forgets": ["1:1"], "settings": {"dp.epsilon": 3}}, "cannot pay for the rounds twice"),
        ({"own_models": ["linear"]}, "--own-model is for"),
        ({"start_from": "a", "settings": {"algorithm": "feded"}}, "shares none"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        simulate(**options)
