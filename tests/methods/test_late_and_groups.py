"""Updates that miss their round, and trainers that are summed only together."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from federations import dropping, final_state, finished, history, posted, rounds_of
from methods.references import Problem, error_of
from veilsum.api import audit
from veilsum.peer.actions import Send
from veilsum_aggregator.model.interfaces import Verdict
from veilsum_aggregator.model.messages import Submission, Topic
from veilsum_aggregator.model.wire import decode
from veilsum_aggregator.round.selection import BROKEN_GROUP, select, whole_groups

PLAIN = {"validators": 3, "seats": 3, "peers": 4, "model": "linear", "rule": "none", "lr": 0.02, "batch_size": 50}


def missing(*rounds):
    """It trains, masks and signs, and its message never reaches the chain."""
    return dropping(
        lambda view, a: isinstance(a, Send) and a.message.topic == Topic.UPDATE and a.message.round in rounds
    )


@pytest.mark.parametrize(
    ("missed", "trained_from"), [((1,), [None, 0, 2, 3]), ((1, 2), [None, None, 2, 3])], ids=["late", "too late"]
)
def test_a_late_update_counts_once_in_a_later_round_and_only_within_the_staleness(found, missed, trained_from):
    rehearsal = finished(found({3: missing(*missed)}, **PLAIN, staleness=1, rounds=4))

    def reference(p, x, step, starts):
        starts[step], old = x, trained_from[step]
        changes, weights = [p.local(x, peer, step) - x for peer in range(3)], [len(y) for _, y in p.data]
        if old is not None:
            changes.append(p.local(starts[old], 3, old) - starts[old])
            weights[3] = np.ceil(weights[3] / np.sqrt(1 + step - old))
        return x + np.average(changes, axis=0, weights=weights[: len(changes)])

    assert error_of(final_state(rehearsal), Problem(rehearsal.workload), reference) < 5e-4
    assert audit(rehearsal.out).ok


def test_a_late_update_has_fresh_masks(found, net):
    rehearsal = finished(found({3: missing(1)}, **PLAIN, staleness=1))
    unsent = decode(rehearsal.participants[3].journal.said(1)[Topic.UPDATE].body, Submission)
    (sent,) = (
        decode(e.message.body, Submission)
        for e in posted(history(net, rehearsal), Topic.UPDATE, 2)
        if e.sender == rehearsal.addresses[3]
    )
    first, second = (np.frombuffer(b"".join(rehearsal.blobs.read(s.blob)), "<i8")[:650] for s in (unsent, sent))
    assert np.median(np.abs(first - second)) > 2**50


@pytest.mark.parametrize(("staleness", "accepted"), [(0, [False] * 3), (2, [False, True, False])])
def test_a_peer_that_is_always_slow_counts_only_with_a_staleness(found, staleness, accepted):
    rehearsal = finished(found({3: "slow"}, **PLAIN, staleness=staleness, rounds=3))
    assert [3 in report.accepted for report in rounds_of(rehearsal)] == accepted


def test_promise_sums_differ_by_whole_groups_whoever_is_drawn_absent_or_rejected(found):
    attacks = {6: "offline", 11: "sign-flip"}
    rehearsal = finished(found(attacks, peers=15, group=3, sample=12, rounds=4, model="mlp:32"))
    sums = [set(report.accepted) for report in rounds_of(rehearsal)]
    assert all(summed == {3 * (peer // 3) + n for peer in summed for n in range(3)} for summed in sums)
    assert all({0, 1, 2, 3, 4, 5} <= summed and 7 not in summed for summed in sums)
    assert any(report.rejected.get(7) == BROKEN_GROUP for report in rounds_of(rehearsal))
    assert audit(rehearsal.out).ok


@settings(max_examples=200, derandomize=True)
@given(st.lists(st.tuples(st.booleans(), st.floats(-1, 1)), min_size=12, max_size=12), st.sampled_from([1, 2, 3, 4]))
def test_groups_are_kept_or_dropped_whole_and_their_honest_members_are_paid(judged, size):
    verdicts = {f"{n:02}": Verdict("no" if is_bad else None, merit) for n, (is_bad, merit) in enumerate(judged)}
    groups = whole_groups(list(verdicts), size, verdicts)
    selection = select(verdicts, {}, 6, groups)
    assert all(len(set(group).intersection(selection.chosen)) in (0, size) for group in groups)
    clean = sum(size for group in groups if not any(verdicts[sender].objection for sender in group))
    assert len(selection.chosen) == max(clean, -(-6 // size) * size)
    assert set(selection.worth) == {sender for sender, verdict in verdicts.items() if not verdict.objection}
