"""What a peer takes home from a federation with personal models. This imports nothing slow."""

from typing import NamedTuple, Protocol

import msgspec

from veilsum_aggregator.model.state import State


class Gain(msgspec.Struct, frozen=True):
    """Metrics on the peer's own held-out rows."""

    rows: int
    personal: dict[str, float]
    alone: dict[str, float]  # of the same model, trained as long on the peer's rows only
    shared: dict[str, float] = {}  # of the federation's model, if that is whole

    def __str__(self) -> str:
        name = next((name for name in ("accuracy", "rmse") if name in self.personal), next(iter(self.personal), ""))
        ours, alone = self.personal.get(name, 0.0), self.alone.get(name, 0.0)
        shared = f", {self.shared[name]:.4g} with the shared model" if name in self.shared else ""
        return f"{name} {ours:.4g} on {self.rows} held-out rows; {alone:.4g} alone ({ours - alone:+.3g}){shared}"


class Personal(NamedTuple):
    safetensors: bytes
    gain: Gain | None  # None with too few rows to hold any out


class Personalising(Protocol):
    def personalise(self, origin: State, state: State, memory: State) -> Personal | None:
        """None with no rows."""
