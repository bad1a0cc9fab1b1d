"""The rounds that the present model descends from, and the withdrawn data that they hold. This needs no key.

Data count as in a round once their owner has posted an update or an opinion to it. An update that was rejected
has still moved the scores.
"""

from dataclasses import dataclass
from typing import NamedTuple

from veilsum_aggregator.model.notes import Erasure

MOST_REQUESTS = 16  # of one member


class Link(NamedTuple):
    """A finalised round, with the model that it began from."""

    round: int
    model_hash: bytes
    checkpoint: bytes
    senders: int  # a bit for each member that posted one, by its number


@dataclass
class Request:
    address: str
    member: int
    erasure: Erasure
    round: int  # in which it was made, and so the last that may hold the data
    transaction: str
    touched: int | None = None  # the first round of the present lineage that does
    was_retrained: bool = False

    def see(self, link: Link) -> None:
        if self.touched is None and self.erasure.since <= link.round <= self.round and link.senders >> self.member & 1:
            self.touched = link.round


@dataclass
class Return:
    rounds: range  # that it abandons
    transaction: str
    model_hash: bytes | None = None  # the last that was abandoned, once it has taken effect


class Lineage:
    def __init__(self) -> None:
        self.links: list[Link] = []
        self.requests: list[Request] = []
        self.returns: list[Return] = []

    @property
    def owed(self) -> list[Request]:
        """Those that no motion has met yet."""
        return [r for r in self.requests if r.touched is not None and not self._is_recalled(r.touched)]

    def requests_of(self, address: str) -> list[Request]:
        return [request for request in self.requests if request.address == address]

    def ask(self, request: Request) -> None:
        if len(self.requests_of(request.address)) < MOST_REQUESTS:
            self.requests.append(request)
            for link in self.links:
                request.see(link)

    def grow(self, link: Link) -> None:
        self.links.append(link)
        for request in self.requests:
            request.see(link)

    def go_back(self, model_hash: bytes) -> Link | None:
        """As a round begins, from that model. Returns the first round that is dropped, if any."""
        if not (due := [back for back in self.returns if back.model_hash is None]):
            return None
        for back in due:
            back.model_hash = model_hash
        dropped = [link for link in self.links if self._is_recalled(link.round)]
        del self.links[len(self.links) - len(dropped) :]
        for request in self.requests:
            if request.touched is not None and self._is_recalled(request.touched):
                request.touched, request.was_retrained = None, True
        return dropped[0] if dropped else None

    def _is_recalled(self, round_: int) -> bool:
        return any(round_ in back.rounds for back in self.returns)
