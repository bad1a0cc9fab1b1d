"""What the parties of a vertical federation send each other, and what they commit to on chain."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal

import msgspec

from veilsum_aggregator.model.messages import BlobRef, Message, Record, Topic
from veilsum_aggregator.model.state import FULL
from veilsum_aggregator.model.wire import Bytes32, digest

MOST_PARTIES = 16
MOST_LETTER_BYTES = 2**28 + 2**20  # a message and its seal
MOST_REASON_LENGTH = 600
NO_LETTER = bytes(32)
_NO_ROUND = 2**32 - 1
_Party = Annotated[int, msgspec.Meta(ge=0, lt=MOST_PARTIES)]
_Metrics = Annotated[dict[Annotated[str, msgspec.Meta(pattern=r"\A\w{1,20}\Z")], float], msgspec.Meta(max_length=8)]


class Letter(Record, frozen=True):
    """A message's header, which travels off chain. Only its addressee can read the blob."""

    version: Literal[1]
    sender: _Party
    addressee: _Party
    number: Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
    previous: Bytes32  # the hash of that sender's letter before it to that addressee
    blob: BlobRef
    signature: Annotated[bytes, msgspec.Meta(max_length=65)] = b""

    @property
    def hash(self) -> bytes:
        return digest("letter", self.version, self.sender, self.addressee, self.number, self.previous, self.blob)

    def as_message(self, inputs: bytes) -> Message:
        """What its sender signs. Nobody can post that in a round, or convict anybody with it."""
        return Message(_NO_ROUND, Topic.ALIGNED, digest("signed letter", inputs, self.hash), b"", self.signature)


def head_of(letters: Sequence[Letter], sender: int, addressee: int) -> bytes:
    """It stands for all of those that went that way."""
    with suppress(StopIteration):
        return next(own.hash for own in reversed(letters) if (own.sender, own.addressee) == (sender, addressee))
    return NO_LETTER


class Index(Record, frozen=True):
    """All that one party has sent and received. It is a blob, under the viewing key."""

    version: Literal[1]
    letters: tuple[Letter, ...]


class Remarks(Record, frozen=True):
    """What a party tells the members."""

    reason: Annotated[str, msgspec.Meta(max_length=MOST_REASON_LENGTH)] = ""  # why it has stopped
    shared_rows: int = 0
    metrics: _Metrics = msgspec.field(default_factory=dict)  # on the held-out rows
    alone: _Metrics = msgspec.field(default_factory=dict)  # the same, from the label holder's columns alone


class Commitment(Record, frozen=True):
    """A party's transcript so far. With no index, the party has stopped."""

    version: Literal[1]
    remarks: bytes  # sealed under the viewing key
    index: BlobRef | None = None
    sent: tuple[Bytes32, ...] = ()  # the head of its letters to each party
    received: tuple[Bytes32, ...] = ()
    worths: tuple[Annotated[int, msgspec.Meta(ge=0, le=FULL)], ...] = ()  # of the others, if it is the label holder
