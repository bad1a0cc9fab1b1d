"""What the body of a message holds, by topic. A body that is of no use raises MalformedError."""

from collections.abc import Sequence
from typing import Annotated, TypeVar

import msgspec

from veilsum_aggregator.encoding.sealing import ViewingKey, sealed_size
from veilsum_aggregator.model.messages import BlobRef, EnclosingSubmission, Message, Submission
from veilsum_aggregator.model.wire import Bytes32, MalformedError, decode
from veilsum_aggregator.rules.loss import WORST

T = TypeVar("T")
_Share = Annotated[bytes, msgspec.Meta(max_length=64)]
_Level = Annotated[int, msgspec.Meta(ge=0, le=WORST)]


class Body:
    def __init__(self, message: Message, sender: str, key: ViewingKey) -> None:
        self._message, self._sender, self._key = message, sender, key

    def submission(self, plain_bytes: int, *, encloses: bool) -> Submission:
        submission = decode(self._message.body, EnclosingSubmission if encloses else Submission)
        return _fitting(submission, submission.blob.size == sealed_size(plain_bytes))

    def draw_shares(self) -> dict[int, bytes]:
        """By piece."""
        return dict(self._unsealed(list[tuple[int, Bytes32]]))

    def bound_shares(self, updates: int) -> list[bytes | None]:
        """None for an update that the seat could not fetch or read."""
        shares = self._unsealed(list[_Share | None])
        return _fitting(shares, len(shares) == updates)

    def bound_and_draw_shares(self, updates: int) -> tuple[list[bytes | None], dict[int, bytes]]:
        """Where the plan has noise, the checks bring the draw of its signs along."""
        shares, draw = self._unsealed(tuple[list[_Share | None], list[tuple[int, Bytes32]]])
        return _fitting(shares, len(shares) == updates), dict(draw)

    def score_shares(self, shares_each: Sequence[int]) -> list[list[bytes]]:
        rows = self._unsealed(list[list[_Share]])
        return _fitting(rows, list(map(len, rows)) == list(shares_each))

    def sum_share(self, plain_bytes: int) -> BlobRef:
        blob = decode(self._message.body, BlobRef)
        return _fitting(blob, blob.size == sealed_size(plain_bytes))

    def losses(self, updates: int) -> list[int]:
        levels = self._unsealed(list[_Level])
        return _fitting(levels, len(levels) == updates)

    def objects(self) -> bool:
        return self._unsealed(bool)

    def _unsealed(self, kind: type[T]) -> T:
        return decode(self._key.unseal_body(self._message.body, self._message.inputs, self._sender), kind)


def _fitting(value: T, fits: bool) -> T:
    if not fits:
        raise MalformedError("a message's body does not fit the round")
    return value
