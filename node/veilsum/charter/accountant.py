"""Opacus's accountants. A `noise` is a standard deviation, in units of the most that one row or peer can change."""

import math
import warnings
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

from veilsum.errors import InputError

LEAST_NOISE, MOST_NOISE = 0.01, 1e6
# Opacus's own orders stop at 63, too low for a small epsilon, and its hundred fractional ones are slow.
_ORDERS = (1.5, 2.5, 3.5, 4.5, *range(2, 33), 40, 48, 64, 96, 128, 192, 256, 512, 1024)
_TOLERANCE = 1e-3
_LARGEST_EXACT = 400  # beyond it, the exact formula runs out of range


def epsilon_of_steps(noise: float, rate: float, steps: int, delta: float) -> float:
    """By Rényi divergences, which also covers sampled rows."""
    if not steps:
        return 0.0
    with warnings.catch_warnings():
        # It warns when the first or last order is the best. Its epsilon is an upper bound all the same.
        warnings.filterwarnings("ignore", "Optimal order is the")
        spent = _one_step(noise, rate) * steps
        epsilon, _ = _analysis("rdp").get_privacy_spent(orders=_ORDERS, rdp=spent, delta=delta)
    return max(float(epsilon), 0.0)


def epsilon_of_gaussians(noise: float, steps: int, delta: float) -> float:
    """Exact, for noise that is added to whole results. It needs about 8% less of it than the bound above."""
    shift, analysis = math.sqrt(steps) / noise, _analysis("gdp")
    if not steps or analysis.delta_eps_mu(eps=0, mu=shift) <= delta:
        return 0.0
    if (bound := epsilon_of_steps(noise, 1.0, steps, delta)) > _LARGEST_EXACT:
        return bound
    return float(analysis.eps_from_mu(mu=shift, delta=delta))


def noise_for(epsilon: float, cost: Callable[[float], float]) -> float:
    """The least that keeps a hair within `epsilon`, so that another CPU's logarithms cannot take it over."""
    low, high = LEAST_NOISE, 8.0
    while (spent := cost(high)) > (target := epsilon * (1 - 1e-9)):
        if (high := 2 * (low := high)) > MOST_NOISE:
            raise InputError("No amount of noise keeps within so small a budget. Raise dp.epsilon or dp.delta.")
    while spent < epsilon * (1 - _TOLERANCE) and high > low * (1 + 1e-6):
        if (tried := cost(middle := math.sqrt(low * high))) > target:
            low = middle
        else:
            high, spent = middle, tried
    return high


@lru_cache(4096)
def _one_step(noise: float, rate: float) -> Any:
    return _analysis("rdp").compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=_ORDERS)


@cache
def _analysis(name: str) -> Any:
    """These modules need only SciPy. Importing their package would bring torch, which an audit does without."""
    package = find_spec("opacus")
    assert package is not None
    spec = PathFinder.find_spec(name, [str(Path(str(package.origin)).parent / "accountants" / "analysis")])
    assert spec is not None
    assert spec.loader is not None
    spec.loader.exec_module(module := module_from_spec(spec))
    return module
