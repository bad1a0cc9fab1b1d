"""Made-up tables of the same customers: a bank's with the labels, a shop's that adds to it, and one of noise."""

import numpy as np
import polars as pl


def tables(rows=600, seed=0):
    """Each party lacks another twentieth of the people, and has the rest in an order of its own."""
    rng = np.random.default_rng(seed)
    income, spend, visits, returns, *noise = rng.normal(size=(7, rows))
    repaid = np.where(income + 2 * spend - visits + rng.normal(size=rows) / 2 > 0, "yes", "no")
    shop = {"spend": spend, "visits": visits, "returns": returns}
    columns = [{"income": income, "repaid": repaid}, shop, dict(zip("abc", noise, strict=True))]
    people = {"customer": [f"c{number}" for number in range(rows)]}
    own_rows = [rng.permutation(np.flatnonzero(np.arange(rows) % 20 != party)) for party in range(3)]
    return [pl.DataFrame(people | own)[places] for own, places in zip(columns, own_rows, strict=True)]


SETTINGS = {"align": "customer", "target": "repaid", "job": "logistic"}
