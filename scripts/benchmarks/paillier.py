"""An epoch of logistic regression between two parties, beside the textbook protocol on python-paillier with gmpy2.

That protocol is timed in its lightest form: scores travel in the clear, the label holder encrypts each residual, and
the other party has its masked gradient decrypted. Both sides run in this process, so neither pays for a network.
"""

import sys
import time
from functools import partial
from pathlib import Path
from secrets import randbits

import numpy as np
import pandas as pd
import phe
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.running import print_head, print_row
from veilsum.charter.settings import Charter
from veilsum.vertical import regression

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from vertical.parties import side_of, together

ROWS, HELD_OUT, COLUMNS = 30_000, 10_000, 24
TIMED_ROWS = {"a slice of 1,000 rows, scaled": 1000, "a whole epoch": ROWS}
KEY_BITS = 2048
_UNIT = 2**20  # whole numbers spare python-paillier the work of matching exponents


def made_up() -> tuple[np.ndarray, np.ndarray]:
    """Columns that are correlated, also across the parties."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS + HELD_OUT, COLUMNS)) @ (np.eye(COLUMNS) + 0.2 * rng.normal(size=(COLUMNS, COLUMNS)))
    return x, (x @ rng.normal(0, 0.3, COLUMNS) + rng.logistic(size=len(x)) > 1).astype(int)


def veilsum_seconds(x: np.ndarray, y: np.ndarray) -> float:
    """Of processor time an epoch, with the keys and all other preparation shared out among the epochs."""
    first, second = map(pd.DataFrame, np.hsplit(x, 2))
    sides, held = [side_of(first.assign(y=y), "y"), side_of(second)], slice(ROWS, None)
    train = partial(regression.train, charter=Charter(job="logistic", ridge=1.0, rounds=60))
    began = time.process_time()
    parts, links = together([partial(train, shared=side.take(slice(ROWS)), unshared=side.take([])) for side in sides])
    seconds, epochs = time.process_time() - began, int(parts[0][regression.STEPS])
    shares = [regression.share(parts[1], sides[1].cells.take(held))]
    ours = regression.outputs(parts[0], sides[0].cells.take(held), shares)[:, 1]
    joined = LogisticRegression().fit(x[:ROWS], y[:ROWS]).decision_function(x[held])
    sizes = [len(message.encode()) for link in links for _, message in link.received]
    print(
        f"Veilsum: {epochs} epochs in {seconds:.1f} s, with {len(sizes)} messages of {sum(sizes) / 1e6:.0f} MB in all."
    )
    print(f"AUC: {roc_auc_score(y[held], ours):.4f}, and {roc_auc_score(y[held], joined):.4f} on the joined table.\n")
    return seconds / epochs


def paillier_seconds(x: np.ndarray, y: np.ndarray) -> float:
    """Of processor time for one gradient, without making the keys."""
    if not phe.util.HAVE_GMP:
        sys.exit("python-paillier is many times slower without gmpy2. Install it.")
    public, private = phe.generate_paillier_keypair(n_length=KEY_BITS)
    residuals, theirs = expit(x @ np.full(COLUMNS, 0.1)) - y, x[:, COLUMNS // 2 :]
    began, gradient = time.process_time(), []
    encrypted = [public.encrypt(round(residual * _UNIT)) for residual in residuals.tolist()]
    for column in theirs.T.tolist():
        mask = randbits(128)
        products = (cipher * round(value * _UNIT) for cipher, value in zip(encrypted, column, strict=True))
        gradient.append((private.decrypt(sum(products, public.encrypt(mask))) - mask) / _UNIT**2)
    seconds = time.process_time() - began
    np.testing.assert_allclose(gradient, residuals @ theirs, atol=0.01)
    return seconds


def main(only: str) -> None:
    x, y = made_up()
    ours = veilsum_seconds(x, y)
    print_head(f"Paillier at {KEY_BITS} bits, timed on", "Seconds an epoch", "Veilsum", "Ratio")
    for title, rows in TIMED_ROWS.items():
        if only in title:
            theirs = paillier_seconds(x[:rows], y[:rows]) * ROWS / rows
            print_row(title, f"{theirs:.0f}", f"{ours:.2f}", f"{theirs / ours:.0f}")
