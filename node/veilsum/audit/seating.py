"""Whom the contract seats, worked out again."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence, Set

from veilsum_aggregator.model.events import NOBODY, Seated
from veilsum_aggregator.model.messages import Topic


class Seating:
    def __init__(self, seats: int) -> None:
        self.validators: list[str] = []  # staked and present, in the order in which they joined
        self.seats = [NOBODY] * seats
        self._term = self._cursor = 0

    def remove(self, validator: str) -> None:
        place = self.validators.index(validator)
        self._cursor -= place < self._cursor
        del self.validators[place]

    def rotate(self) -> Seated:
        taken: set[str] = set()
        self.seats = [self._next(taken) for _ in self.seats]
        return self._begin_term()

    def reseat(self, absent: Collection[str]) -> Seated:
        """Empty seats get the spare validators first."""
        before, taken = self.seats, set(self.seats)
        self.seats = [seat if seat in self.validators else self._next(taken) for seat in before]
        for place, seat in enumerate(before):
            if seat in absent and seat in self.validators and (spare := self._next(taken)) != NOBODY:
                self.seats[place] = spare
        return self._begin_term()

    @property
    def is_stale(self) -> bool:
        """Whether a seat's holder has departed, or an empty seat can be filled."""
        held = [seat for seat in self.seats if seat != NOBODY]
        return not set(held) <= set(self.validators) or len(held) < min(len(self.seats), len(self.validators))

    def absent(self, posted: Mapping[str, Set[int]], optional: Set[Topic]) -> Sequence[str]:
        """By seat, those that posted nothing, or missed a topic that two others posted."""
        duties = {seat: posted.get(seat, set()) - optional for seat in self.seats}
        counts = Counter(topic for topics in duties.values() for topic in topics)
        shared = {topic for topic, count in counts.items() if count > 1}
        return tuple(NOBODY if duties[seat] and shared <= duties[seat] else seat for seat in self.seats)

    def _next(self, taken: set[str]) -> str:
        for turn in range(len(self.validators)):
            place = (self._cursor + turn) % len(self.validators)
            if (validator := self.validators[place]) not in taken:
                taken.add(validator)
                self._cursor = place + 1
                return validator
        return NOBODY

    def _begin_term(self) -> Seated:
        self._term += 1
        return Seated(self._term, tuple(self.seats))
