"""A peer's part in a federation for queries: it answers from its loan book, and as a seat it settles the bill."""

from collections.abc import Iterator, Mapping
from functools import partial

from veilsum.peer.actions import Action, BlobAccess, Draft, Peer
from veilsum.peer.speaking import Speaker
from veilsum_aggregator.model.messages import Submission, Topic
from veilsum_aggregator.model.notes import Enquiry
from veilsum_aggregator.model.wire import MalformedError, encode
from veilsum_aggregator.round.billing import Bill
from veilsum_aggregator.round.bureau import Bureau, Query
from veilsum_aggregator.veils import lookup


class Clerk(Speaker):
    """One look at the open round."""

    def actions(self, bureau: Bureau) -> Iterator[Action]:
        query, tariff = bureau.current, self.peer.tariff
        assert tariff is not None
        # An answer outlives its block, and the payment for it might not. So do signatures on a bill: on a branch where
        # this round has another query, anybody could fix it with them, and no seat would ever finalise it.
        if not self.view.is_final(max(self.round.began_in_block, query.changed_in_block if query else 0)):
            return
        if bill := Bill.of(self.round, bureau, tariff):
            yield from self._settle(bill, bureau.fixed_in_block)
        elif query and self.peer.address in query.answerers:
            yield from self._answer(query, bureau)

    def _answer(self, query: Query, bureau: Bureau) -> Iterator[Action]:
        keys, context = {lender: bureau.lenders[lender] for lender in query.answerers}, query.context(self.peer.address)
        return self._say(
            Topic.UPDATE, query.inputs, partial(answer, self.peer, query.enquiry, keys, query.inputs, context)
        )


def answer(
    peer: Peer, enquiry: Enquiry, lenders: Mapping[str, bytes], inputs: bytes, context: bytes, blobs: BlobAccess
) -> Draft:
    """An empty body declines, so that nobody waits for us."""
    if peer.book is None:
        return Draft(b"", remark="it has no loan book")
    try:
        mask = lookup.mask_of(peer.address, peer.box_key, lenders, inputs)
    except MalformedError as error:
        return Draft(b"", remark=str(error))
    ephemeral_key, blocks = lookup.answer(peer.book, enquiry, mask, context, peer.entropy)
    blob = blobs.store_blocks(blocks, lookup.answer_bytes(lookup.capacity_for(len(peer.book))))
    return Draft(encode(Submission(blob, ephemeral_key)))
