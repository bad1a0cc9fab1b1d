"""K-means against scikit-learn's on the pooled rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.cluster import KMeans

from tables.pooled import UNEVEN, fair, fitted, workload_of
from veilsum import api
from veilsum.api import InputError


def standardised(frame):
    return (frame - frame.mean()) / frame.std(ddof=0)


@pytest.mark.parametrize(("split", "peers"), [(UNEVEN, 5), ("shards:1", 5), ("sizes:1:9", 2)])
def test_it_ends_where_scikit_learn_does_from_the_same_start(tmp_path, split, peers):
    frame = datasets.load_breast_cancer(as_frame=True).data.sort_index(axis=1) * np.logspace(-5, 5, 30)
    model = fitted(workload_of(tmp_path, frame, split, peers, job="kmeans", clusters=4, privacy="committee"))
    ours = model.estimator()
    theirs = KMeans(4, init=ours[-1].init, n_init=1).fit(standardised(frame).to_numpy())
    np.testing.assert_allclose(ours[-1].cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    assert (pickle.loads(pickle.dumps(ours)).predict(frame) == theirs.labels_).all()
    assert [row["count"] for row in model.summary().tables["clusters"]] == np.bincount(theirs.labels_).tolist()
    assert theirs.inertia_ < 1.01 * KMeans(4, n_init=10, random_state=0).fit(standardised(frame)).inertia_


def test_given_centres_on_chain_and_the_commands_use_the_file(tmp_path):
    frame = datasets.load_iris(as_frame=True).data
    frame.to_csv(table := tmp_path / "iris.csv", index=False)
    frame.iloc[[0, 50, 100], ::-1].to_csv(start := tmp_path / "centres.csv", index=False)
    options = {"data": table, "peers": 3, "chain": "anvil", "start_from": start, "out": tmp_path / "run"}
    with pytest.raises(InputError, match="for each of 8 centres"):
        api.simulate(settings={"job": "kmeans"}, **options)
    run = api.simulate(settings={"job": "k-means", "clusters": 3}, **options)
    theirs = KMeans(3, init=standardised(frame).iloc[[0, 50, 100]], n_init=1).fit(standardised(frame))
    assert (run.audit.ok, run.metrics) == (True, {"inertia": pytest.approx(theirs.inertia_)})
    assert api.predict(run.model, table)["prediction"].to_list() == theirs.labels_.tolist()
    assert run.summary.tables["centres"][0] == {
        "column": "petal length (cm)",
        **{f"cluster {n}": pytest.approx(frame["petal length (cm)"][theirs.labels_ == n].mean()) for n in range(3)},
    }


def test_promise_no_centre_is_an_outlying_row(tmp_path):
    frame = fair()[["age", "educ"]].assign(job=lambda own: np.where(own.educ > 15, "desk", "field"))
    frame = pd.concat([frame, pd.DataFrame({"age": [987654], "educ": [9], "job": ["desk"]})])
    model = fitted(workload_of(tmp_path, frame, job="kmeans", clusters=3))
    age, *_, desk, field = model.summary().tables["centres"]
    assert max(age[f"cluster {n}"] for n in range(3)) < 987654 / 10
    assert desk["cluster 0"] + field["cluster 0"] == pytest.approx(1)


def test_it_settles_on_skewed_columns(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(0, 1.5, (3000, 3)), columns=list("abc"))
    assert fitted(workload_of(tmp_path, frame, job="kmeans")).arrays["settled"]
