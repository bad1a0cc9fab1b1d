"""The tables that `job = "stats"` publishes. No figure rests on few rows, and no total shows one that is left out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import combinations, product
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np

from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.quantiles import PERCENTS
from veilsum_aggregator.jobs.summing import FARTHEST
from veilsum_aggregator.jobs.survey import Terms, text_in
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.state import Arrays
from veilsum_aggregator.model.wire import MalformedError

Row: TypeAlias = dict[str, str | int | float | None]
FIGURES, NAMES = "figures", "names"  # arrays of JSON
OTHER, MISSING = "(other)", "(missing)"


class Names(msgspec.Struct, frozen=True):
    numbers: tuple[str, ...]
    texts: tuple[str, ...]
    group_by: tuple[int, ...]  # places among the texts


class Cells(NamedTuple):
    """By group and column."""

    rows: Floats  # 0 where there are too few
    centres: Floats
    units: Floats
    quantiles: Floats


class Pairs(NamedTuple):
    """By group and two columns, over the rows that have both."""

    rows: Floats
    products: Floats
    moments: Floats  # the first column's mean, and its mean square

    def correlations(self) -> Floats:
        """NaN where a column does not vary."""
        means, squares = self.moments
        spreads = np.sqrt(np.where(squares - means * means > 1e-9, squares - means * means, np.nan))
        covariances = self.products / self.rows - means * means.transpose(0, 2, 1)
        return np.asarray(np.clip(covariances / (spreads * spreads.transpose(0, 2, 1)), -1, 1))


@dataclass(frozen=True)
class Sheet:
    names: Names
    levels: Sequence[Sequence[str]]  # of each column of text

    @classmethod
    def of(cls, arrays: Arrays) -> "Sheet":
        try:
            names = msgspec.json.decode(text_in(arrays[NAMES]), type=Names)
        except (KeyError, msgspec.DecodeError, UnicodeDecodeError) as error:
            raise MalformedError(f"the statistics name no columns: {error}") from error
        levels = Terms.of(arrays).levels or [()] * len(names.texts)
        return cls(names, [[name or MISSING for _, name in own] for own in levels])

    @property
    def combinations(self) -> int:
        return math.prod(len(self.levels[place]) for place in self.names.group_by)

    @property
    def counted(self) -> dict[int, Sequence[str]]:
        """The categories of the columns that do not form groups."""
        return {place: own for place, own in enumerate(self.levels) if place not in self.names.group_by}

    def figures(
        self, groups: Integers, cells: Cells, pairs: Pairs, edges: Floats, bins: Floats, fewest: float
    ) -> dict[str, list[Row]]:
        labels = [*map(" / ".join, product(*(self.levels[place] for place in self.names.group_by))), OTHER]
        named = dict(zip(groups.tolist(), labels, strict=True))  # the last label of each group stays
        correlations = pairs.correlations()
        tables: dict[str, list[Row]] = {
            "groups": [],
            "columns": [],
            "histograms": [],
            "categories": [],
            "correlations": [],
        }
        for group in sorted(
            (g for g in named if g >= 0 and bins[g, 0] >= fewest), key=lambda g: (named[g] == OTHER, named[g])
        ):
            head: Row = {"group": named[group]} if self.names.group_by else {}
            counts, rows = iter(np.maximum(bins[group, 1:], 0).astype(np.int64).tolist()), cells.rows[group]
            tables["groups"].append(head | {"count": int(bins[group, 0])})
            for place, name in enumerate(self.names.numbers):
                own = [next(counts) for _ in range(edges.shape[1] + 1)]
                cell = Cells(*(array[group, place] for array in cells))
                tables["columns"].append(head | {"column": name} | _described(cell, fewest))
                merged = _merged(own, edges[place].tolist(), fewest) if rows[place] else ()
                tables["histograms"] += [head | {"column": name} | row for row in merged]
            for place, levels in self.counted.items():
                pooled = _pooled({level: next(counts) for level in levels}, next(counts), fewest)
                tables["categories"] += [head | {"column": self.names.texts[place]} | row for row in pooled]
            for (one, name), (other, second) in combinations(enumerate(self.names.numbers), 2):
                value = float(correlations[group, one, other])
                is_shown = (
                    rows[one] and rows[other] and pairs.rows[group, one, other] >= fewest and math.isfinite(value)
                )
                tables["correlations"].append(
                    head | {"column": name, "with": second, "correlation": round(value, 9) if is_shown else None}
                )
        return {name: table for name, table in tables.items() if table}


def edges_for(cells: Cells, bins: int, fewest: int) -> Floats:
    """Round numbers in equal steps, over most of each column's values in all groups."""
    edges = np.zeros((cells.rows.shape[1], bins - 1))
    for place in np.flatnonzero(cells.rows.any(axis=0)):
        own = Cells(*(array[cells.rows[:, place] > 0, place] for array in cells))
        has_tails = _is_shown(PERCENTS[0], own.rows, fewest)
        with np.errstate(over="ignore"):
            low = np.nan_to_num(np.where(has_tails, own.quantiles[:, 0], own.centres - 2 * own.units)).min()
            high = np.nan_to_num(np.where(has_tails, own.quantiles[:, -1], own.centres + 2 * own.units)).max()
        least = (Decimal(high) - Decimal(low)) / bins or Decimal(own.units.max() or 1)
        step = next(s for digit in (1, 2, 5, 10) if (s := Decimal(digit).scaleb(least.adjusted())) >= least)
        first = math.floor(Decimal(low) / step) + 1
        edges[place] = [float(step * (first + count)) for count in range(bins - 1)]
    return np.nan_to_num(edges)


def from_histograms(bins: Floats, edges: Floats, cells: Cells) -> Floats:
    """Quantiles, as if each bin's rows were spread evenly over it, and none lay outside the range."""
    found = np.zeros_like(cells.quantiles)
    for group, place in np.ndindex(cells.rows.shape):
        centre, reach = cells.centres[group, place], FARTHEST * cells.units[group, place]
        ends, totals = [centre - reach, *edges[place], centre + reach], np.append(0, bins[group, place].cumsum())
        totals = np.maximum.accumulate(totals)
        for number, wanted in enumerate(totals[-1] * np.array(PERCENTS) / 100 if totals[-1] else ()):
            own = int(np.searchsorted(totals, wanted)) - 1
            share = (wanted - totals[own]) / (totals[own + 1] - totals[own])
            found[group, place, number] = ends[own] * (1 - share) + ends[own + 1] * share
    return found


def _is_shown(percent: int, rows: Floats, fewest: float) -> Floats:
    """A quantile near an end would be one of the few outermost rows."""
    return np.asarray(min(percent, 100 - percent) * rows >= 50 * fewest)


def _described(cell: Cells, fewest: float) -> Row:
    rows, spread = int(cell.rows), float(cell.units)
    variance = spread * spread * rows / (rows - 1) if rows > 1 else None
    figures: Row = {"count": rows or None, "mean": float(cell.centres) if rows else None, "variance": variance}
    for percent, value in zip(PERCENTS, cell.quantiles.tolist(), strict=True):
        figures["median" if percent == 50 else f"p{percent}"] = value if _is_shown(percent, cell.rows, fewest) else None
    return figures


def _merged(counts: list[int], edges: list[float], fewest: float) -> Iterator[Row]:
    """A small bin joins the next, or the last ones the one before."""
    low, count, rest = None, 0, sum(counts)
    for own, high in zip(counts, edges, strict=False):
        count, rest = count + own, rest - own
        if min(count, rest) >= fewest:
            yield {"from": low, "under": high, "count": count}
            low, count = high, 0
    yield {"from": low, "under": None, "count": count + rest}


def _pooled(counts: dict[str, int], others: int, fewest: float) -> Iterator[Row]:
    """Small categories join the others, and so do the next smallest until those are not few."""
    kept = sorted(counts, key=lambda name: (-counts[name], name))
    while kept and (counts[kept[-1]] < fewest or 0 < others < fewest):
        others += counts[kept.pop()]
    for name, count in [*((name, counts[name]) for name in kept), *[(OTHER, others)] * (others > 0)]:
        yield {"category": name, "count": count}
