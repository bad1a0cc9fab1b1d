"""What peers say to each other through the contract."""

from enum import IntEnum
from typing import Annotated

import msgspec

from veilsum_aggregator.model.wire import Bytes32

MAX_NAME_LENGTH = 100
ACCOUNT = "privacy"  # the fact in a trainer's memory that says what its updates have cost


class Topic(IntEnum):
    """Numbered as in the contract, which names them in the order of a round up to ABANDON, and carries the rest."""

    DEAL = 0
    CONFIRM = 1
    DRAW = 2
    UPDATE = 3
    BOUND = 4
    REFERENCE = 5
    SCORE = 6
    SET = 7
    SUM = 8
    VOTE = 9
    ABANDON = 10
    LOSSES = 11
    CLOSE_LOSSES = 12
    VETO = 13
    CLOSE_VETO = 14
    ALIGNED = 15


class VoidReason(IntEnum):
    LATE = 0  # given by the contract
    TOO_FEW_POSTED = 1
    TOO_FEW_PASSED = 2
    RULE_FAILED = 3
    HALTED = 4  # a party of a vertical federation cannot go on


class Record(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """A fixed list of fields, which is how both the ABI and our own encoding lay it out."""


class Message(Record, frozen=True):
    round: int
    topic: int
    inputs: bytes  # a hash of all that the body was computed from
    body: bytes
    signature: bytes


class BlobRef(Record, frozen=True):
    # A CIDv1 in base32, and so never a path.
    cid: Annotated[str, msgspec.Meta(pattern=r"\Abaf[a-z2-7]{56}\Z")]
    sha256: Bytes32
    size: Annotated[int, msgspec.Meta(ge=1)]


class Card(Record, frozen=True):
    """What a member says of itself when it joins."""

    trains: bool
    seat_key: Bytes32  # its first term's piece keys are sealed to this
    box_key: Bytes32  # and later viewing keys to this
    name: Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)] = ""


class Submission(Record, frozen=True):
    """The body of an update. A trainer that sits the round out posts an empty body instead."""

    blob: BlobRef
    ephemeral_key: Bytes32


class EnclosingSubmission(Submission, frozen=True):
    """It also brings a sealed privacy account, which only the audit reads, or else a Handoff."""

    enclosure: Annotated[bytes, msgspec.Meta(max_length=512)] = b""


class Handoff(Record, frozen=True):
    """A chain's changes so far, for the next trainer in turn."""

    blob: BlobRef
    parcel: bytes  # the blob's key, sealed to that trainer
