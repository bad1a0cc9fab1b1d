"""Each attack is run on what a party really sees, and on the same thing without its protection."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear
from scipy.special import expit, logit

from veilsum.tables.features import Cells
from veilsum.vertical import blocks, products, regression, transfer
from veilsum.vertical.waves import TURN
from vertical.parties import replayed
from vertical.real_tables import Run, programs_of, sides_of

ROWS, TERMS = 200, 20  # as few rows as are allowed
_rng = np.random.default_rng(0)
X = _rng.normal(size=(ROWS, 2 * TERMS + 3))
X[:, TERMS] = X[:, TERMS] > 0
UNRELATED = _rng.permutation(ROWS) < 2 * TERMS  # as rare as is allowed. Whatever is found of it has leaked.
RELATED = X[:, [0, 1, TERMS, TERMS + 1, -1]].sum(1) + _rng.logistic(size=ROWS) > 0.5


def run_on(y, x=X, parties=2, method=regression, **keys):
    frames = [pd.DataFrame(own) for own in np.hsplit(x, [TERMS, 2 * TERMS])[:parties]]
    return Run.of(programs_of(method, sides_of(frames, y * 1), slice(None), **keys))


@cache
def whole_run():
    return run_on(RELATED, parties=3)


def watched(run, party, owner, name):
    """The arguments and result of each call of that method, as the party goes through its messages again."""
    calls, method = [], getattr(owner, name)

    def watching(*arguments):
        calls.append((*arguments, result := method(*arguments)))
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, watching)
        replayed(run.programs[party], run.links[party])
    return calls


def decrypted(link, messages):
    """All that the key in that party's secrets makes of them."""
    link = replace(link, me=0, parties=1)
    key, plain = products.KeyHolder(link, ROWS), products.library().Plaintext()
    for data in (data for message in messages for data in message.facts.get("ciphertexts", [])):
        key._decryptor.decrypt(products.loaded("Ciphertext", key._context, data), plain)
        yield np.array(key._encoder.decode_double(plain))[:ROWS]


def solved(equations, totals):
    """For unknowns from 0 to 1."""
    return lsq_linear(equations, totals, (0, 1), tol=1e-9, max_iter=40).x


def found(guesses, y):
    """The share of the rare rows that come first."""
    return y[np.argsort(-guesses)[: y.sum()]].mean()


def likeness(one, other):
    return abs(np.corrcoef(one, other)[0, 1])


def first_equations(run, call):
    columns = watched(run, 1, products.Multiplier, "__init__")[0][2]
    return columns.T, watched(run, 1, products.Multiplier, "own_totals")[call][-1]


def test_the_residuals_give_the_labels_only_under_the_label_holders_key():
    run = whole_run()
    passed_on = [next(own for sender, own in run.links[2].received if "ciphertexts" in own.facts)]
    assert ((next(decrypted(run.links[0], passed_on)) < 0) == RELATED).all()
    for link in run.links[1:]:
        messages = [message for _, message in link.received[:12]]
        rows = [array for message in messages for array in message.arrays.values() if len(array) == ROWS]
        assert max(likeness(own, RELATED) for own in [*rows, *decrypted(link, messages)]) < 0.4


def test_the_label_holder_cannot_divide_a_product_by_its_column_to_get_the_partners_scores(monkeypatch):
    def attack():
        run = run_on(RELATED, rounds=2)
        own, theirs = (watched(run, party, regression._Block, "scores")[1] for party in (0, 1))
        second = [message for _, message in run.links[0].received if "ciphertexts" in message.facts][2]
        chances = next(decrypted(run.links[0], [second])) / own[0].columns[:, 0] + RELATED
        # What its own scores tell of the partner's is no leak.
        known = np.column_stack([own[-1], np.ones(ROWS)])
        both = np.column_stack([logit(chances.clip(0.02, 0.98)), theirs[-1]])
        return likeness(*(both - known @ np.linalg.lstsq(known, both)[0]).T)

    assert attack() < 0.4
    monkeypatch.setattr(products, "_MASK", 0)
    assert attack() > 0.7


def test_a_mask_covers_every_bit_of_a_product():
    run = whole_run()
    key = watched(run, 0, products.KeyHolder, "__init__")[0][0]
    multiplier, seal = watched(run, 1, products.Multiplier, "__init__")[0][0], products.library()

    def least_covered(plain):
        """How often the stillest bit differs from the next. The bindings give coefficients only of ciphertexts."""
        multiplier._encryptor.encrypt(key._encoded(np.zeros(1), plain.scale), zero := seal.Ciphertext())
        multiplier._evaluator.add_plain(zero, plain, full := seal.Ciphertext())
        for cipher in (zero, full):
            multiplier._evaluator.transform_from_ntt_inplace(cipher)
        p, q = (prime.value() for prime in key._context.first_context_data().parms().coeff_modulus()[:2])
        residues = [[full[at] - zero[at] for at in (place, place + 2 * products.SLOTS)] for place in range(500)]
        values = [(a + p * pow(p, -1, q) * (b - a)) % (p * q) for a, b in residues]
        values = [min(value, p * q - value) for value in values]
        return min(np.mean([(value ^ value >> 1) >> bit & 1 for value in values]) for bit in range(105))

    mask = multiplier._mask(np.zeros(multiplier._lanes))
    key._decryptor.decrypt(mask, plain := seal.Plaintext())
    one_layer = key._encoded(products._MASK * products.fresh_normals(products.SLOTS), mask.scale)
    assert least_covered(one_layer) < 0.05
    assert least_covered(plain) > 0.35


def test_the_partner_cannot_solve_its_totals_for_the_labels(monkeypatch):
    def attack(y):
        equations, totals = first_equations(run_on(y, rounds=1), 0)
        return found(solved(np.vstack([equations, np.ones(ROWS)]), np.append(-totals, y.sum())), y)

    assert attack(UNRELATED) < 0.65  # it gets about 0.3, and by chance 0.2
    monkeypatch.setattr(blocks, "rarest", lambda _: ROWS)
    assert attack(np.arange(ROWS) < 3) == 1


def test_the_student_cannot_solve_its_totals_for_the_labels():
    equations, totals = first_equations(run_on(UNRELATED, method=transfer), 1)
    assert found(solved(equations, totals), UNRELATED) < 0.65
    few = equations[:, : len(equations) - 1]
    assert (solved(few, few @ UNRELATED[: len(few.T)]).round() == UNRELATED[: len(few.T)]).all()


@pytest.mark.parametrize("wild", [1e3, 1e12])
def test_a_wild_value_does_not_get_its_row_a_total_of_its_own(wild):
    def weight_in_best_guess(columns):
        return np.square(columns[0]).sum()

    x = X.copy()
    x[0, TERMS + 1] = wild
    centred = (own := x[:, TERMS : 2 * TERMS] / x[:, TERMS : 2 * TERMS].std(0)) - own.mean(0)
    assert weight_in_best_guess(centred @ blocks.whitening(centred, 0)) > 0.99
    assert weight_in_best_guess(np.linalg.qr(first_equations(run_on(UNRELATED, x, rounds=1), 0)[0].T)[0]) <= 0.5


def test_the_label_holder_cannot_solve_all_steps_totals_for_a_column():
    """It is granted every weight and every other column, which makes the totals linear in this yes-or-no one."""
    run, secret = whole_run(), X[:, TERMS]
    calls = [watched(run, party, regression._Block, "scores")[:-1] for party in range(3)]
    columns, scores = calls[0][0][0].columns, [sum(own[-1] for own in step) for step in zip(*calls, strict=True)]
    theirs = np.column_stack([X[:, TERMS : 2 * TERMS], np.ones(ROWS)])
    weights = [np.linalg.lstsq(theirs, own[-1])[0][0] for own in calls[1]]
    totals = [own[-1] for own in watched(run, 0, products.KeyHolder, "own_totals")]
    labels = RELATED + regression._BLUR * regression.secret_normals(run.links[0], "blur of the targets", ROWS)
    without = [expit(own - weight * secret) for own, weight in zip(scores, weights, strict=True)]
    equations = np.vstack([columns.T * (expit(logit(own) + w) - own) for own, w in zip(without, weights, strict=True)])
    seen = np.concatenate([own - columns.T @ (base - labels) for own, base in zip(totals, without, strict=True)])
    left, sizes, right = np.linalg.svd(equations, full_matrices=False)

    def attack(totals, noise):
        clear = sizes > noise
        return (solved(right[clear], (totals @ left)[clear] / sizes[clear]).round() == secret).mean()

    assert attack(seen, 2 * products.NOISE) < 0.9  # it gets about 0.75, and by chance 0.5
    assert attack(equations @ secret, 1e-10) == 1


def test_a_further_partys_scores_reach_each_of_the_first_two_as_noise():
    run = whole_run()
    scores = watched(run, 2, regression._Block, "scores")[2][-1]
    seed = [own.facts["seed"] for _, own in run.links[0].received if "seed" in own.facts]
    partners = [own.arrays["phases"] for _, own in run.links[1].received if "phases" in own.arrays]
    holders = [regression._random_phases(own, ROWS) for own in seed]

    def read(phases):
        return likeness(np.sin(phases / TURN * 2 * np.pi), scores)

    assert read(holders[2] + partners[2]) > 0.99
    assert max(read(own) for halves in (holders, partners) for own in (halves[2], halves[2] - halves[0])) < 0.4


def test_repeated_predictions_do_not_give_a_rows_values_even_to_one_who_knows_the_weights():
    x = np.hstack([(own := np.random.default_rng(1).normal(size=(2000, 15)))[:, :3], own[:, 3:] > 0])
    y = x @ np.linspace(0.3, 1, 15) + np.random.default_rng(2).logistic(size=2000) > 4
    every = Cells(np.array(list(product([0.0, 1.0], repeat=12))), np.empty((2**12, 0), np.uint8))
    sides = sides_of([pd.DataFrame(x[:, :3]), pd.DataFrame(x[:, 3:])], y * 1)
    part, asked = (
        Run.of(programs_of(regression, sides, slice(None), rounds=3)).parts[1],
        sides[1].take(slice(200)).cells,
    )
    candidates = blocks.scores_of(part, every)[:, 0]

    def attack(answer):
        mean = np.mean([answer(part, asked) for _ in range(20)], axis=0)
        return (every.numbers[np.abs(mean - candidates).argmin(1)] == asked.numbers).all(1).mean()

    assert attack(blocks.scores_of) == 1
    assert attack(regression.share) < 0.1
