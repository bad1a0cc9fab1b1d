"""`job = "linear"` and `"logistic"`, with no coordinator. Nobody sees a residual, or another's score of a row.

At each step the label holder encrypts the waves of its scores, and party 1, the *partner*, multiplies them by its own,
which gives it the encrypted residuals. Further parties split their scores between those two, and are passed the result.
Each party then gets its own gradient as totals over all rows, and the label holder steers by their inner products.
"""

import hashlib
import logging
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.tables.features import Cells, standardised
from veilsum.tables.schema import schema_in
from veilsum.vertical import blocks
from veilsum.vertical.descent import Descent
from veilsum.vertical.link import HOLDER, Link, array_in, fact_in, others, secret_normals
from veilsum.vertical.products import NOISE, WAVE_SCALE, KeyHolder, Multiplier
from veilsum.vertical.side import Side
from veilsum.vertical.waves import TURN, Waves, bounded, farthest, reach_of
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.regression import MOST_COEFFICIENTS
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.survey import Terms, class_weights
from veilsum_aggregator.model.state import Arrays, State
from veilsum_aggregator.model.wire import Bytes32, MalformedError

PARTNER = 1
STEPS, CONVERGED = "steps", "converged"  # in the label holder's part
MOST_ROWS, MOST_CELLS, MOST_STEPS = 500_000, 2**24, 200
_FEWEST_SHARED_ROWS = 100
_SETTLED = 3 * NOISE  # the gradient's usual entry. Another sample of rows would move it by about 0.3.
_USUAL_RAREST = 250  # rows. With more, the same gradient leaves less error in each score.
_BLUR = 0.005  # of each target, so that the first totals have too few digits to be solved for the labels
_LEAST_SCATTER = 0.01  # of a standardised quantity about the fit
_LOG_ODDS_SCATTER = 0.4  # rounding a share then moves a chance by at most 0.013
_LARGEST = 1e15  # of inner products, and of the coefficients of gradients
_Width = Annotated[int, Meta(ge=1, le=MOST_COEFFICIENTS + 1)]
_log = logging.getLogger(__name__)

share = blocks.share


def train(link: Link, charter: Charter, shared: Side, unshared: Side) -> Arrays:
    block = _Block(link, charter, shared)
    return _lead(link, charter, block, shared) if link.me == HOLDER else _follow(link, charter, block)


def outputs(part: Arrays, cells: Cells, shares: Sequence[Floats]) -> Floats:
    scores = blocks.with_shares(part, cells, shares)
    return scores if schema_in(part).classes else scores * part[SPREADS][-1] + part[MEANS][-1]


class _Block(blocks.Block):
    """One party's weights as they move."""

    def __init__(self, link: Link, charter: Charter, shared: Side) -> None:
        self.described, self.is_logistic = shared.described(), charter.job == "logistic"
        _require_size(charter, len(shared), Terms.of(self.described).width - 1)
        terms = blocks.terms_of(self.described, shared.cells)
        if link.me != HOLDER:
            blocks.require_cover(self.described, terms)
        self.curvature = 0.25 if self.is_logistic else 1.0  # the most that a row's loss has
        super().__init__(terms, charter.ridge, self.curvature, has_intercept=link.me == HOLDER)
        self._weights, self._gradients = np.zeros(self.width), np.empty((0, self.width))

    def scores(self, offsets: Floats | float = 0.0) -> Floats:
        return bounded(self.columns @ self._weights + offsets, is_logistic=self.is_logistic)

    def inner_products(self, totals: Floats) -> Floats:
        """Of the gradient that has these totals, with each one so far."""
        self._gradients = np.vstack([self._gradients, totals + self.penalty * self._weights])
        return np.asarray(self._gradients @ self._gradients[-1])

    def move_to(self, coefficients: Floats) -> None:
        self._weights = coefficients @ self._gradients

    def part(self, scatter: float, offset: float = 0.0) -> Arrays:
        weights, intercept = self.for_terms(self._weights[:, None])
        return blocks.part_of(self.described, weights, intercept + offset, self.scores()[:, None], scatter)


def _lead(link: Link, charter: Charter, block: _Block, shared: Side) -> Arrays:
    _require_target(charter, shared)
    rows, targets, rarest, described = len(shared), shared.targets, blocks.rarest(shared), block.described
    blur = _BLUR * secret_normals(link, "blur of the targets", rows)
    if block.is_logistic:
        weights = class_weights(described, balanced=charter.balanced)[targets.astype(int)]
        offset = float(np.log(weights @ targets / (weights @ (1 - targets))))
        offsets = np.full(rows, offset)
    else:
        weights, offset = np.ones(rows), 0.0
        offsets = blur - standardised(targets, described[MEANS][-1:], described[SPREADS][-1:])
    _tell_all(link, State(facts={"width": block.width}))
    widths = {party: fact_in(link.receive(party), "width", _Width) for party in others(link)}
    _require_rare_rows(rarest, max(widths.values()))
    key, descent = KeyHolder(link, rows), Descent(charter.rounds, 1 / block.curvature)
    tolerance = _SETTLED**2 * (block.width + sum(widths.values())) * max(rarest / _USUAL_RAREST, 1)
    key.send_columns(PARTNER, block.columns)
    for steps in range(1, charter.rounds + 1):
        waves, phases = _holders_phases(link, block, block.scores(offsets))
        wave = partial(waves.of_holder, phases=phases, labels=targets + blur, weights=weights)
        key.send_vectors(PARTNER, len(waves), wave, WAVE_SCALE)
        products = block.inner_products(key.own_totals(PARTNER, block.width))
        for party, width in widths.items():
            key.answer(party, width)
        descent.advance(products + sum(_modest(link.receive(party), "inner products", steps) for party in widths))
        is_settled = descent.steepness <= tolerance
        is_last = is_settled or steps == charter.rounds
        point = State({"coefficients": (descent.best if is_last else descent.trial)[:steps]}, {"last": is_last})
        block.move_to(_modest(point, "coefficients", steps))
        _tell_all(link, point)
        if is_last:
            break
    if not is_settled:
        _log.warning("The regression had not settled after %d steps. Raise rounds, or ridge.", steps)
    unexplained = min(max(1 - 2 * descent.fall / rows, _LEAST_SCATTER**2), 1.0)
    scatter = _LOG_ODDS_SCATTER if block.is_logistic else unexplained**0.5
    _tell_all(link, State(facts={"scatter": scatter}))
    return {**block.part(scatter, offset), STEPS: np.array(steps, np.int64), CONVERGED: np.array(is_settled, np.int64)}


def _follow(link: Link, charter: Charter, block: _Block) -> Arrays:
    link.send(HOLDER, lambda: State(facts={"width": block.width}))
    holders_width = fact_in(link.receive(HOLDER), "width", _Width)
    if holders_width * len(block.columns) > 2 * MOST_CELLS:
        raise MalformedError("it has more terms than a regression allows")
    multiplier = Multiplier(link, block.columns)
    holders_columns = multiplier.receive_columns(holders_width) if link.me == PARTNER else []
    for steps in range(1, charter.rounds + 1):
        scores = block.scores()
        link.send(HOLDER, partial(State, facts={"reach": reach_of(scores)}))
        waves = Waves(block.is_logistic, _reach_in(link.receive(HOLDER), block, link.parties))
        if link.me == PARTNER:
            residuals = _partners_residuals(link, multiplier, waves, waves.phases(scores))
            multiplier.send_holders_totals(residuals, holders_columns)
        else:
            _split(link, link.secret(f"split of scores {steps}", 32), waves.phases(scores))
            (residuals,) = multiplier.receive_vectors(PARTNER, 1)
        link.send(HOLDER, partial(State, {"inner products": block.inner_products(multiplier.own_totals(residuals))}))
        block.move_to(_modest(point := link.receive(HOLDER), "coefficients", steps))
        if fact_in(point, "last", bool):
            return block.part(fact_in(link.receive(HOLDER), "scatter", Annotated[float, Meta(gt=0, le=1)]))
    raise MalformedError("it takes more steps than the charter allows")


def _holders_phases(link: Link, block: _Block, scores: Floats) -> tuple[Waves, NDArray[np.int64]]:
    reach = reach_of(scores) + sum(_reach_in(link.receive(party), block, 1) for party in others(link))
    _tell_all(link, State(facts={"reach": reach}))
    phases = (waves := Waves(block.is_logistic, reach)).phases(scores)
    for party in _further(link):
        phases = (phases + _random_phases(fact_in(link.receive(party), "seed", Bytes32), len(scores))) % TURN
    return waves, phases


def _partners_residuals(link: Link, multiplier: Multiplier, waves: Waves, phases: NDArray[np.int64]) -> list[Any]:
    for party in _further(link):
        phases = (phases + array_in(link.receive(party), "phases", np.int64, len(phases))) % TURN
    residuals = multiplier.combined(len(waves), partial(waves.of_partner, phases=phases))
    for party in _further(link):
        multiplier.pass_on(party, residuals)
    return residuals


def _split(link: Link, seed: bytes, phases: NDArray[np.int64]) -> None:
    link.send(HOLDER, lambda: State(facts={"seed": seed}))
    link.send(PARTNER, lambda: State({"phases": (phases - _random_phases(seed, len(phases))) % TURN}))


def _random_phases(seed: bytes, rows: int) -> NDArray[np.int64]:
    return np.asarray(np.frombuffer(hashlib.shake_256(seed).digest(8 * rows), "<i8") % TURN)


def _further(link: Link) -> range:
    return range(PARTNER + 1, link.parties)


def _tell_all(link: Link, message: State) -> None:
    for party in others(link):
        link.send(party, lambda: message)


def _reach_in(message: State, block: _Block, parties: int) -> int:
    most = parties * farthest(is_logistic=block.is_logistic)
    return int(fact_in(message, "reach", Annotated[int, Meta(ge=1, le=most)]))


def _modest(message: State, name: str, size: int) -> Floats:
    if np.abs(values := array_in(message, name, np.float64, size)).max() > _LARGEST:
        raise MalformedError(f"its {name} are larger than any rows could make them")
    return values


def _require_size(charter: Charter, rows: int, terms: int) -> None:
    if rows > MOST_ROWS or terms > MOST_COEFFICIENTS or rows * terms > MOST_CELLS:
        raise InputError(
            f"This party has {rows:,} shared rows of {terms:,} terms. A regression allows {MOST_ROWS:,} rows, "
            f"{MOST_COEFFICIENTS} terms and {MOST_CELLS:,} values. Use fewer rows, or ignore some columns."
        )
    if rows < (fewest := max(blocks.ROWS_PER_TERM * terms, _FEWEST_SHARED_ROWS)):
        raise InputError(
            f"With {terms} terms, this party's totals over {rows:,} shared rows would say too much of each one. "
            f"Bring {fewest:,} rows to train on, or ignore some columns, or use job=transfer."
        )
    if charter.rounds > MOST_STEPS:
        raise InputError(f"Each step shows a little more, so a regression takes at most {MOST_STEPS}. Lower rounds.")


def _require_target(charter: Charter, shared: Side) -> None:
    classes = len(shared.schema.classes)
    if classes != (2 if charter.job == "logistic" else 0):
        kind = f"has {classes} classes" if classes else "is a quantity"
        raise InputError(
            f"The target {shared.schema.target!r} {kind}. Between parties, job=logistic tells two classes apart, and "
            "job=linear predicts a quantity. Use the one that fits, or job=boosting or job=train for more classes."
        )


def _require_rare_rows(rarest: int, width: int) -> None:
    """With fewer, a party's first totals are enough equations to find them."""
    if rarest < 2 * width:
        raise InputError(
            f"Another party has {width} terms, whose totals could show which {rarest} shared rows have the rarer "
            f"values of the target. Bring {2 * width} such rows, or have it ignore some columns."
        )
