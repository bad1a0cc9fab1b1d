"""The probes and seats by name, and what a lab reports. This imports nothing slow."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Literal, NamedTuple

import msgspec

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.simulation.results import Simulation


class Evidence(StrEnum):
    """What an attack works from, weakest first."""

    CIPHERTEXT = "ciphertext"  # an update as it is on IPFS
    MASKED = "masked update"  # opened with the viewing key
    SHARE = "one seat's view"  # with every mask taken off that one seat can make
    MODEL = "final model"
    SUM = "sum"  # less the attacker's own update
    SCORES = "sum and scores"
    SEAT_SCORES = "sum and a seat's scores"  # a validator also knows the update that one score is taken against
    UPDATE = "readable update"


class Probe(NamedTuple):
    measure: str
    needs: Literal[
        "updates", "numbers", "classes"
    ]  # of the data: nothing, inputs that are floats, or those and classes
    on_model: bool = False
    on_updates: bool = False


_MEMBER = Evidence.MODEL, Evidence.SUM
SEATS = {
    "outsider": (Evidence.CIPHERTEXT,),
    "user": (Evidence.MODEL,),
    "member": (*_MEMBER, Evidence.MASKED, Evidence.SCORES),
    "validator": (*_MEMBER, Evidence.SHARE, Evidence.SEAT_SCORES),
    "colluders": (*_MEMBER, Evidence.UPDATE),
    "reader": (*_MEMBER, Evidence.UPDATE),
}
PROBES = {
    "update": Probe("share of what sets a peer's update apart", "updates", on_updates=True),
    "sums": Probe("share of what sets a peer's mean update apart", "updates"),
    "gradient-inversion": Probe("share of a peer's rows that come out recognisably", "classes", on_updates=True),
    "labels": Probe("chance to tell which of two peers has more of a class", "classes", on_updates=True),
    "membership": Probe("chance to tell a peer's row from an unseen one", "numbers", on_model=True, on_updates=True),
    "source": Probe("chance to name the peer that holds a row", "numbers", on_updates=True),
    "attribute": Probe("chance to tell which of two rows has the higher hidden value", "numbers", on_model=True),
    "model-inversion": Probe("likeness of the recovered inputs to the classes' means", "classes", on_model=True),
    "extraction": Probe("share of new inputs on which a copy gives the model's answer", "classes", on_model=True),
    "canary": Probe("lower bound on epsilon", "numbers"),
}
_ONLY_WITH = {"validator": "shares", "colluders": "shares", "reader": "committee"}


class Leak(msgspec.Struct, frozen=True):
    probe: str
    evidence: str
    seats: list[str]  # that have it
    measure: str
    value: float
    baseline: float  # what the same measure gives where nothing leaks


class CanaryAudit(msgspec.Struct, frozen=True):
    stated_epsilon: float
    lower_bound: float  # with 99% confidence
    without_noise: float  # the same, had the canary's peer added none
    ceiling: float  # the most that so many decoys can show


class ProbeReport(msgspec.Struct, frozen=True):
    leaks: list[Leak]
    canary: CanaryAudit | None
    skipped: dict[str, str]  # by probe, why
    pictures: list[str]
    simulation: Simulation


def seats_named(names: Sequence[str], charter: Charter) -> list[str]:
    """With no names, all that the charter has."""
    seats = _chosen(names, SEATS, "--seat")
    if (misfits := [seat for seat in seats if _ONLY_WITH.get(seat, charter.privacy) != charter.privacy]) and names:
        raise InputError(
            f"--seat {misfits[0]} is for privacy={_ONLY_WITH[misfits[0]]}. Set that, or choose another seat."
        )
    return [seat for seat in seats if seat not in misfits]


def probes_named(names: Sequence[str]) -> list[str]:
    return _chosen(names, PROBES, "--probe")


def _chosen(names: Sequence[str], known: Iterable[str], option: str) -> list[str]:
    wanted = {name.strip().lower().replace("_", "-") for text in names for name in text.split(",")}
    if unknown := sorted(wanted.difference(known)):
        raise InputError(f"{option} must be one of {', '.join(known)}, not {unknown[0][:80]!r}.")
    return [name for name in known if name in wanted or not wanted]
