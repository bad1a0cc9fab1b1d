"""Encrypted prediction: its answers beside `predict`, what its files show, and bad files."""

import argparse
import json
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import chainless
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tables.pooled import fair, workload_of
from veilsum.cli.encrypted import encrypted, encrypted_options
from veilsum.commands.encrypted import encrypted_answer, encrypted_ask, encrypted_form, encrypted_read
from veilsum.commands.export import as_safetensors
from veilsum.commands.predict import predict
from veilsum.errors import InputError
from veilsum.trainers.encrypted import files
from veilsum.trainers.encrypted.circuit import Circuit, relu
from veilsum.trainers.encrypted.ckks import SHALLOW, scheme_of

FRAME = fair().sample(2100, random_state=0)[["affairs", "rate_marriage", "yrs_married", "religious"]]
MIXED = FRAME.assign(religious=FRAME.religious.map("level {}".format), yrs_married=FRAME.yrs_married.replace(9, np.nan))


@dataclass
class Exchange:
    folder: Path

    def __getattr__(self, name):
        return self.folder / {"table": "table.csv"}.get(name, name)

    @classmethod
    def trained(cls, folder, frame, **settings):
        workload = workload_of(
            folder, frame, "iid", 3, **{n: own for n, own in ({"target": "affairs"} | settings).items() if own}
        )
        state = chainless.run(workload, workload.trainers)[-1].after
        (folder / "model").write_bytes(as_safetensors(workload.recipe.charter, state, {"for": "a test"}))
        return cls(folder)

    def done(self):
        encrypted_form(self.model, self.table, output=self.form)
        encrypted_ask(self.form, self.table, key=self.key, output=self.request)
        encrypted_answer(self.model, self.request, output=self.answer)
        return encrypted_read(self.answer, key=self.key)

    def records(self, kind):
        found = []
        with pytest.raises(InputError, match="ends early"), files.reading(self.folder / kind, kind) as (heading, own):
            found.extend(own)
        return heading, found


@pytest.fixture(scope="module")
def logistic(tmp_path_factory):
    exchange = Exchange.trained(tmp_path_factory.mktemp("logistic"), FRAME.head(300), job="logistic")
    exchange.done()
    return exchange


@pytest.mark.parametrize(
    "settings",
    [
        {"job": "logistic", "target": "religious"},
        {"job": "svm"},
        {"job": "svm", "target": "religious"},
        {"job": "linear", "target": "rate_marriage", "classes": "none"},
        {"model": "linear", "target": "religious", "rule": "none", "rounds": 2},
    ],
)
def test_a_linear_model_answers_as_predict_does(tmp_path, settings):
    exchange = Exchange.trained(tmp_path, MIXED, **settings)  # more rows than a ciphertext has slots
    found, plain = exchange.done(), predict(exchange.model, exchange.table)
    assert found.columns == [*plain.columns, "error"]
    numbers = plain.columns[1:] or plain.columns
    assert np.abs(found[numbers].to_numpy() - plain[numbers].to_numpy()).max() < found["error"].max() < 1e-3
    assert numbers == plain.columns or (found["prediction"] == plain["prediction"]).mean() > 0.99


def test_a_network_answers_as_predict_does_even_for_wild_rows(tmp_path):
    frame = FRAME.drop(columns="religious")
    exchange = Exchange.trained(tmp_path, frame, model="mlp:2", rule="none", rounds=1)
    weights = {
        "0.weight": [[1, -1, 0, 1], [-2, -1, 1, 0]],
        "2.weight": [[1, -0.5], [-1, 2]],
        "4.weight": [[1, 0], [0, 2]],
    }
    arrays = load_file(exchange.model) | {name: np.float32(own) for name, own in weights.items()}
    save_file(arrays, exchange.model)
    with pytest.raises(InputError, match="must be tried first"):
        encrypted_form(exchange.model, output=exchange.form)
    frame.assign(yrs_married=[1e300, -1e9, np.nan, *frame.yrs_married[3:]]).to_csv(exchange.table, index=False)
    found, plain = exchange.done(), predict(exchange.model, exchange.table)
    assert (found["prediction"] == plain["prediction"]).mean() > 0.99
    odds = [np.log(own["p(1)"] / own["p(0)"]).to_numpy() for own in (found, plain)]
    assert (np.abs(odds[0] - odds[1]) <= found["error"].to_numpy()).all()
    assert (odds[0] - odds[1]).std() < 0.03 * odds[1].std()

    # Its output now rests on the small difference between two neurons, which a polynomial cannot follow.
    weights = {"0.weight": [[1, 0, 0, 0]] * 2, "0.bias": [0, 0.01], "2.weight": np.eye(2), "2.bias": [0, 0]}
    save_file(
        arrays | {n: np.float32(own) for n, own in (weights | {"4.weight": 100 * np.eye(2)}).items()}, exchange.model
    )
    with pytest.raises(InputError, match="would give other answers"):
        encrypted_form(exchange.model, exchange.table, output=exchange.form)


@pytest.mark.parametrize(("inputs", "width"), [(2, 1), (2, 20), (3, 4), (9, 9)])
def test_no_row_takes_a_neuron_out_of_the_polynomials_range(inputs, width):
    draws = np.random.default_rng(0)
    layers = [draws.standard_cauchy(shape) for shape in ((width, inputs), (width, width + 1), (2, width + 1))]
    circuit, rows = Circuit.of(layers), draws.normal(size=(20_000, inputs))
    values = rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    for layer in circuit.layers[:-1]:
        assert 1 < np.abs(values @ layer.T).max() < 2
        values = np.column_stack([relu(values @ layer.T), rows[:, -1]])
    assert np.abs(circuit.in_the_clear(rows)).max() <= 1


def test_the_files_show_no_weights_and_no_key(logistic):
    save_file((arrays := load_file(logistic.model)) | {"coefficients": -arrays["coefficients"]}, logistic.other)
    encrypted_form(logistic.other, output=logistic.opposite)
    one, other = (json.loads(path.read_text()) for path in (logistic.form, logistic.opposite))
    assert [name for name in one if one[name] != other[name]] == ["model"]
    assert (one["terms"]["rows"], one["terms"]["classes"]) == (0, [])
    assert logistic.key.stat().st_mode & 0o777 == 0o600
    assert logistic.records("key")[1][-1][100:200] not in logistic.request.read_bytes()
    with pytest.raises(InputError, match="is for another model"):
        encrypted_answer(logistic.other, logistic.request, output=logistic.unused)


def test_an_answer_shows_only_its_rows_outputs(logistic):
    """Without the noise, two answers to one request would be the same to the last bit, with no more in any slot."""
    encrypted_answer(logistic.model, logistic.request, output=logistic.second)
    with files.reading(logistic.second, "answer") as (_, records), scheme_of(SHALLOW) as scheme:
        answers = next(records), logistic.records("answer")[1][0]
        one, other = (scheme.decrypted(logistic.records("key")[1][-1], data) for data in answers)
    assert (one - other)[:300].std() == pytest.approx(2**0.5 * SHALLOW.noise, rel=0.3)
    assert one[300:].std() > 50


def test_what_would_go_wrong_is_refused(logistic, tmp_path):
    own = Exchange.trained(tmp_path, FRAME.head(300), job="stats", target=None)
    with pytest.raises(InputError, match="cannot predict under encryption"):
        encrypted_form(own.model, output=own.form)
    save_file((arrays := load_file(logistic.model)) | {"coefficients": 1e6 * arrays["coefficients"]}, own.model)
    with pytest.raises(InputError, match="noise of encryption"):
        encrypted_form(own.model, output=own.form)
    for wild in (1e6, 1e308):
        FRAME.head(2).assign(yrs_married=[1, wild]).to_csv(own.table, index=False)
        with pytest.raises(InputError, match=r"Row 2 of .* standard deviations"):
            encrypted_ask(logistic.form, own.table, key=own.key, output=own.request)
    with pytest.raises(InputError, match="is taken"):
        encrypted_ask(logistic.form, logistic.table, key=logistic.key, output=own.request)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "table.csv"]
    encrypted_ask(logistic.form, logistic.table, key=own.key, output=own.request)
    with pytest.raises(InputError, match="answers another request"):
        encrypted_read(logistic.answer, key=own.key)
    with pytest.raises(InputError, match="is no request"):
        encrypted_answer(logistic.model, own.key, output=own.answer)


def test_the_four_steps_on_the_command_line(logistic, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("veilsum.cli.terminal.start_logging", lambda as_json: None)
    encrypted_options(parser := argparse.ArgumentParser())
    for words in (
        ["form", logistic.model, "-o", "form"],
        ["ask", "form", logistic.table, "--key", "key", "-o", "request"],
        ["answer", logistic.model, "request", "-o", "answer"],
        ["read", "answer", "--key", "key", "-o", "found.csv"],
    ):
        encrypted(**vars(parser.parse_args(map(str, words))))
    assert capsys.readouterr().out.endswith("Wrote 300 predictions to found.csv\n")
    assert len(Path("found.csv").read_text().splitlines()) == 301


def damaged(data, draws):
    at = int(len(data) ** draws.random()) - 1  # mostly early, where the structure is
    changed = bytes([data[at] ^ int(draws.integers(1, 256))])
    return [data[:at], data[:at] + changed + data[at + 1 :], data[:at] + b"\xff" * 9 + data[at:]][draws.integers(3)]


@pytest.mark.parametrize("kind", ["request", "answer", "key"])
def test_a_damaged_file_is_refused(logistic, tmp_path, kind):
    def use(path):
        if kind == "request":
            return encrypted_answer(logistic.model, path, output=tmp_path / "answer")
        return encrypted_read(**{"answer": logistic.answer, "key": logistic.key, kind: path})

    draws, paths = np.random.default_rng(0), (tmp_path / str(number) for number in count())
    heading, records = logistic.records(kind)
    for _ in range(12):
        (path := next(paths)).write_bytes(damaged((logistic.folder / kind).read_bytes(), draws))
        with pytest.raises(InputError):
            use(path)
    refused = 0
    for place in draws.integers(len(records), size=20):  # with the hashes made to fit, so that SEAL sees it
        spoilt = [*records[:place], damaged(records[place], draws), *records[place + 1 :]]
        files.write(path := next(paths), kind, heading, spoilt)
        try:
            use(path)
        except InputError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize(
    "change",
    [
        {"version": 2},
        {"means": []},
        {"kind": "mlp"},
        {"terms": None},
        {"unit": -1},
        {"schema": {"numbers": [], "categories": [], "target": "", "classes": []}},
        *({"terms": own} for own in ({"numbers": [9]}, {"flags": [0] * 5000}, {"levels": [[["zz", ""]]]})),
    ],
)
def test_a_bad_form_is_refused(logistic, tmp_path, change):
    form, own = json.loads(logistic.form.read_text()), Exchange(tmp_path)
    terms = {"terms": form["terms"] | change["terms"]} if change.get("terms") else {}
    own.form.write_text(json.dumps(form | change | terms))
    with pytest.raises(InputError, match="is no form"):
        encrypted_ask(own.form, logistic.table, key=own.key, output=own.request)
