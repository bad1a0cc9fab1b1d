from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from veilsum.errors import InputError
from veilsum.tables.schema import schema_in
from veilsum.vertical import transfer
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError
from vertical.parties import replayed, together
from vertical.real_tables import Run, dealt, programs_of, sides_of, table


@cache
def taught(name, count=150):
    """The rest of the rows are dealt out too, so that the student's own have no label anywhere."""
    x, y = table(name)
    shared, rest = np.split(np.random.default_rng(0).permutation(len(y)), [count])
    sides = sides_of(dealt(x, 2), y)
    return Run.of(programs_of(transfer, sides, shared, [rest[::2], rest[1::2]])), sides, shared, rest[1::2]


def quality(truth, outputs):
    if outputs.shape[1] == 1:
        return r2_score(truth, outputs)
    return roc_auc_score(np.eye(outputs.shape[1])[truth], softmax(outputs, axis=1))


@pytest.mark.parametrize(
    ("name", "count", "least"), [("cancer", 150, 0.95), ("digits", 200, 0.95), ("diabetes", 150, 0.2)]
)
def test_the_student_labels_its_own_rows_about_as_well_as_if_it_had_the_shared_labels(name, count, least):
    (x, y), (run, sides, shared, own) = table(name), taught(name, count)
    outputs, theirs = transfer.outputs(run.parts[1], sides[1].cells.take(own), []), dealt(x, 2)[1]
    plain = make_pipeline(StandardScaler(), Ridge() if name == "diabetes" else LogisticRegression())
    plain.fit(theirs.iloc[shared], y[shared])
    expected = getattr(plain, "predict_proba", plain.predict)(theirs.iloc[own]).reshape(outputs.shape)
    expected = expected if name == "diabetes" else np.log(expected + 1e-300)
    assert quality(y[own], outputs) > max(least, quality(y[own], expected) - 0.05)
    assert schema_in(run.parts[1]).classes == sides[0].schema.classes


def test_the_label_holder_is_sent_nothing_of_the_students_rows():
    run, sides, _, own = taught("diabetes", 150)
    assert transfer.share(run.parts[1], sides[1].cells.take(own)).shape == (len(own), 0)


def test_each_party_comes_to_the_same_part_after_a_restart():
    run = taught("cancer", 150)[0]
    for program, part, link in zip(run.programs, run.parts, run.links, strict=True):
        assert State(replayed(program, link)).hash == State(part).hash


@pytest.mark.parametrize("change", [{"classes": ["one"]}, {"directions": 16}, {"spread": float("nan")}, {"target": 1}])
def test_a_malformed_lesson_is_named_so(change):
    run = taught("cancer", 150)[0]
    lesson = State(facts={"lesson": run.links[1].received[0][1].facts["lesson"] | change})
    with pytest.raises(MalformedError):
        replayed(run.programs[1], replace(run.links[1], received=[(0, lesson)]))


def test_a_student_gets_no_more_totals_than_it_was_allowed():
    run = taught("cancer", 150)[0]
    with pytest.raises(MalformedError):
        replayed(run.programs[0], replace(run.links[0], received=[(1, State(facts={"width": 17}))]))


@pytest.mark.parametrize(("parties", "rows", "words"), [(3, 150, "for two parties"), (2, 20, "needs 30 shared rows")])
def test_what_cannot_keep_the_promise_is_refused(parties, rows, words):
    x, y = table("anes96")
    with pytest.raises(InputError, match=words):
        together(programs_of(transfer, sides_of(dealt(x, parties), y), slice(rows)))
