"""Which blobs the record names. This needs no key."""

from collections import Counter
from contextlib import suppress

from veilsum_aggregator.encoding.sealing import sealed_size
from veilsum_aggregator.model.events import Posted
from veilsum_aggregator.model.messages import BlobRef, EnclosingSubmission, Handoff, Message, Topic
from veilsum_aggregator.model.state import MAX_CHECKPOINT_BYTES
from veilsum_aggregator.model.wire import MalformedError, decode
from veilsum_aggregator.round.ledger import Ledger, Round
from veilsum_aggregator.veils.lookup import MOST_BORROWERS, answer_bytes

_MOST_AGREED_BYTES = 2**29


def named_blob(reference: bytes) -> BlobRef:
    """A charter or a checkpoint, as the contract names it."""
    blob = decode(reference, BlobRef)
    if blob.size > MAX_CHECKPOINT_BYTES:
        raise MalformedError(f"{blob.cid} is said to be {blob.size} bytes long, which is over the limit")
    return blob


def lasting_blobs(ledger: Ledger) -> set[BlobRef]:
    """What a new member needs, however old the federation is, and the models that it may have to go back to."""
    blobs, touched = set(), {request.touched for request in ledger.lineage.requests} - {None}
    untouched = [link.checkpoint for link in ledger.lineage.links if link.round in touched] if touched else []
    for reference in (ledger.created.charter, ledger.created.checkpoint, ledger.checkpoint, *untouched):
        with suppress(MalformedError):
            blobs.add(named_blob(reference))
    return blobs.union(ledger.exchange.indexes if ledger.exchange else ())


def largest_posted_bytes(ledger: Ledger) -> int:
    """Without the plan, go by the model: a value of 4 bytes there is a word of 8 in an update."""
    if ledger.bureau:
        return sealed_size(answer_bytes(MOST_BORROWERS))
    return 2 * max((blob.size for blob in lasting_blobs(ledger)), default=0) + 2**20


def largest_in_round(ledger: Ledger, round_: Round) -> int:
    """A table's sums can be far larger than its state, so this also takes a size that most of the updates agree on.

    Not where strangers may post, who could agree on any.
    """
    posted = (entry.event.message for entry in round_.entries if isinstance(entry.event, Posted))
    blobs = (posted_blob(message, _MOST_AGREED_BYTES) for message in posted if message.topic == Topic.UPDATE)
    sizes = Counter(blob.size for blob in blobs if blob and not ledger.terms.open)
    agreed = [size for size, count in sizes.items() if count > max(sizes.total() / 2, 1)]
    return max([largest_posted_bytes(ledger), *agreed])


def handoff_in(message: Message, most_bytes: int) -> Handoff | None:
    with suppress(MalformedError):
        handoff = decode(decode(message.body, EnclosingSubmission).enclosure, Handoff)
        return handoff if message.topic == Topic.UPDATE and handoff.blob.size <= most_bytes else None
    return None


def posted_blob(message: Message, most_bytes: int) -> BlobRef | None:
    """The update or the share of the sum that a message names."""
    if message.topic not in (Topic.UPDATE, Topic.SUM):
        return None
    try:
        is_update = message.topic == Topic.UPDATE
        blob = decode(message.body, EnclosingSubmission).blob if is_update else decode(message.body, BlobRef)
    except MalformedError:
        return None
    return blob if blob.size <= most_bytes else None
