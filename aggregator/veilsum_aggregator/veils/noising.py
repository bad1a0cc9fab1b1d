"""Putting the givers' noise into a seat's share of the sum. Shares are linear, so a sign on one is a sign on all."""

from collections.abc import Iterator, Sequence

import numpy as np

from veilsum_aggregator.encoding.spreading import signs_from
from veilsum_aggregator.model.interfaces import Hidden, Seat
from veilsum_aggregator.model.plan import WORD, Plan
from veilsum_aggregator.veils.answering import within
from veilsum_aggregator.veils.masks import BLOCK, Unmasking, blocks_of, word_count


def with_noise(totals: Iterator[bytes], chosen: Sequence[Hidden], plan: Plan, seat: Seat) -> Iterator[bytes]:
    """`totals` is the share of every part's sum. That of the noise itself stays here."""
    givers, length = [(update, update.signs) for update in chosen if update.signs], plan.summed.length
    if plan.noise is None or len(givers) != plan.noise.givers:
        raise ValueError("a sum must have exactly the plan's noise")
    total = np.concatenate([np.frombuffer(next(totals), WORD) for _ in blocks_of(length)])[:length]
    share, span = np.empty(BLOCK, WORD), plan.spans()[-1]
    for update, seed in givers:
        unmasking, signs = Unmasking([update], plan, seat), signs_from(seed, len(span))
        for start, words in blocks_of(word_count(plan)):
            unmasking.next_share(0, share[:words])
            columns, where = within(start, words, span)
            total[where] += share[columns] * signs[where]
    return (total[start : start + words].tobytes() for start, words in blocks_of(length))
