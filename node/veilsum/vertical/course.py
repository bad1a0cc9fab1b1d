"""A party's whole course: aligning, and then training a model or predicting with one."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NoReturn

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.tables.reading import Table
from veilsum.tables.schema import schema_in
from veilsum.vertical import worth
from veilsum.vertical.alignment import aligned
from veilsum.vertical.link import HOLDER, Link, array_in, fact_in, others
from veilsum.vertical.part import About, Part, method_of
from veilsum.vertical.sides import People, schema_of
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.state import FULL, State
from veilsum_aggregator.model.wire import MalformedError, digest

FEWEST_SHARED = 50
_HELD_OUT = 5  # one row in so many
_MOST_HELD_OUT = 20_000
_ROWS_A_MESSAGE = 4096
_REHEARSED_ROWS = 20_000


@dataclass(frozen=True)
class Result:
    """Only the label holder's says anything."""

    worths: Sequence[int] = ()
    metrics: dict[str, float] = field(default_factory=dict)
    alone: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Training:
    charter: Charter
    people: People
    federation: str
    path: Path  # of the part
    write: Callable[[Path, bytes], None]

    @property
    def fingerprint(self) -> bytes:
        return self.people.fingerprint

    def align(self, link: Link) -> list[int]:
        if len(places := aligned(link, self.people.ids)) < FEWEST_SHARED:
            raise InputError(
                f"The parties share {len(places)} ids, and training takes {FEWEST_SHARED}. "
                f"Check that {self.charter.align!r} names people in the same way in every table."
            )
        return places

    def finish(self, link: Link, places: Sequence[int]) -> Result:
        side, method = self.people.side, method_of(self.charter.job)
        held, every = list(places[::_HELD_OUT][:_MOST_HELD_OUT]), np.arange(len(side))
        shared = np.array(places)[~np.isin(places, held)]
        arrays = method.train(link, self.charter, side.take(shared), side.take(np.setdiff1d(every, places)))
        part = Part(About(1, self.federation, self.charter.job, link.me, link.parties), arrays, self.path)
        self.write(self.path, part.encode())
        if link.me != HOLDER:
            _send_shares(link, part, self.people, held)
            return Result()
        shares = [np.concatenate(own) for own in zip(*(own for _, own in _shares(link, held)), strict=True)]
        tested = side.take(held)
        outputs = partial(part.outputs, tested.cells)
        alone = worth.outputs_alone(self.charter, side.take(np.setdiff1d(every, held)), tested)
        worths = worth.worths(outputs, shares, alone, tested, int.from_bytes(link.secret("shuffles", 16)))
        return Result(worths, worth.quality(outputs(shares), tested), worth.quality(alone, tested))


@dataclass(frozen=True)
class Prediction:
    people: People
    written_ids: pl.Series
    part: Part
    deliver: Callable[[pl.DataFrame], None]

    @property
    def fingerprint(self) -> bytes:
        return digest("rows and part", self.people.fingerprint, self.part.about)

    def align(self, link: Link) -> list[int]:
        if link.parties != self.part.about.parties:
            raise InputError(
                f"The model has {self.part.about.parties} parts, and {link.parties} parties have joined. "
                "Found the prediction with all who trained it."
            )
        if not (places := aligned(link, self.people.ids)):
            raise InputError("The parties share no id, so there is nobody to predict for. Check their tables.")
        return places

    def finish(self, link: Link, places: Sequence[int]) -> Result:
        if link.me != HOLDER:
            _send_shares(link, self.part, self.people, places)
            return Result()
        cells = self.people.side.cells
        outputs = np.concatenate([self.part.outputs(cells.take(rows), own) for rows, own in _shares(link, places)])
        frame = self.part.predictions(outputs).insert_column(0, self.written_ids.gather(list(places)))
        self.deliver(frame[np.argsort(places)])
        return Result([FULL // (link.parties - 1)] * (link.parties - 1))


def people_to_train(charter: Charter, table: Table, *, has_labels: bool) -> People:
    """Finds all that one party can know to be wrong."""
    people = People.of(table, charter.align, schema_of(charter, table, has_labels=has_labels))
    if len(people.ids) < FEWEST_SHARED:
        raise InputError(
            f"{table.path} has {len(people.ids)} usable rows, and the parties must share {FEWEST_SHARED}. Add some."
        )
    with suppress(_OpeningError):
        side = people.side.take(_varied(people.side.targets)[:_REHEARSED_ROWS])
        method_of(charter.job).train(_Opening(HOLDER if has_labels else 1), charter, side, side)
    return people


def prediction_of(
    charter: Charter, table: Table, part: Part, deliver: Callable[[pl.DataFrame], None], *, has_labels: bool
) -> Prediction:
    if part.about.federation != charter.predict:
        raise InputError(f"{part.path} is from {part.about.federation}, not {charter.predict}. Change --part.")
    if has_labels != (part.about.party == HOLDER):
        raise InputError("The party that had the labels gets the predictions, and nobody else. It must be the founder.")
    if part.about.job == "transfer":
        raise InputError(f"{part.path} is a whole model, and needs no other party. Use `veilsum predict`.")
    method_of(part.about.job)
    part.touch_shares()
    schema = msgspec.structs.replace(schema_in(part.arrays), target="", classes=())
    people = People.of(table, charter.align, schema)
    return Prediction(people, table.as_written(charter.align).alias(charter.align), part, deliver)


class _OpeningError(Exception):
    pass


@dataclass(frozen=True)
class _Opening:
    """A link on which a method runs only up to its first key or message, by when it has checked its own side."""

    me: int
    parties: int = 2

    def send(self, *_: object) -> NoReturn:
        raise _OpeningError

    receive = keep = send

    def secret(self, name: str, size: int) -> bytes:
        return os.urandom(size)


def _varied(targets: Floats) -> NDArray[np.intp]:
    """The rows' places, with each target taking its turn, so that the first ones have the rare classes too."""
    order = targets.argsort(kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
    return order[turns.argsort(kind="stable")]


def _in_batches(places: Sequence[int]) -> Iterator[list[int]]:
    return (list(places[start : start + _ROWS_A_MESSAGE]) for start in range(0, len(places), _ROWS_A_MESSAGE))


def _send_shares(link: Link, part: Part, people: People, places: Sequence[int]) -> None:
    def message(rows: list[int]) -> State:
        shares = part.share([people.ids[row] for row in rows], people.side.cells.take(rows))
        return State({"shares": shares.astype(np.float64)}, {"party": part.about.party})

    for rows in _in_batches(places):
        link.send(HOLDER, partial(message, rows))


def _shares(link: Link, places: Sequence[int]) -> Iterator[tuple[list[int], list[Floats]]]:
    """Some rows at a time. The shares are in the order in which the parties trained, whichever they have now."""
    widths: dict[int, int] = {}
    for rows in _in_batches(places):
        by_party = {fact_in(message, "party", int): message for message in map(link.receive, others(link))}
        if sorted(by_party) != others(link):
            raise MalformedError("the parties do not hold one part each of the same model")
        shares = {p: array_in(by_party[p], "shares", np.float64, len(rows), widths.get(p)) for p in others(link)}
        widths = {party: own.shape[1] for party, own in shares.items()}
        yield rows, list(shares.values())
