"""What members put on the record outside any round."""

from typing import Annotated, Literal

import msgspec

from veilsum_aggregator.model.events import Motion
from veilsum_aggregator.model.messages import Record
from veilsum_aggregator.model.wire import Bytes32

MAX_ADDRESSES = 16
ENQUIRY_BITS = 48
_POINTS_BYTES = 33 * ENQUIRY_BITS
_Round = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
_Multiaddr = Annotated[str, msgspec.Meta(max_length=400)]


class Whereabouts(Record, frozen=True, tag="whereabouts"):
    """Where a member's IPFS node and its relays are. It replaces the member's last one."""

    addresses: Annotated[tuple[_Multiaddr, ...], msgspec.Meta(max_length=MAX_ADDRESSES)]
    relays: Annotated[tuple[_Multiaddr, ...], msgspec.Meta(max_length=MAX_ADDRESSES)]


class Ballot(Record, frozen=True, tag="ballot"):
    """A validator's signature on a motion, for whoever adds the last one to carry it with."""

    motion: Motion
    signature: Annotated[bytes, msgspec.Meta(min_length=65, max_length=65)]


class Erasure(Record, frozen=True, tag="erasure"):
    """Its sender withdraws data: nobody is to keep its updates so far, or a model that holds them."""

    whole: bool = False  # all its rows, and it trains no more
    since: _Round = 0  # the first chain round in which it had them


class Recall(Record, frozen=True, tag="recall"):
    """The data of a motion to extend, by which the federation goes back to the model that this round began with."""

    round: _Round


class Enquiry(Record, frozen=True, tag="enquiry"):
    """A query, with a point for each bit of a salted hash of the person's id. The points show nothing of the bits."""

    version: Literal[1]  # of the answers too
    salt: Bytes32
    points: Annotated[bytes, msgspec.Meta(min_length=_POINTS_BYTES, max_length=_POINTS_BYTES)]


class Note(Record, frozen=True):
    says: Whereabouts | Ballot | Erasure | Enquiry
