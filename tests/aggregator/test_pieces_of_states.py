"""A state that is written in pieces has the bytes that MessagePack gives for the whole."""

from itertools import product

import msgspec
import numpy as np
import pytest

from veilsum_aggregator.encoding.sealing import BLOCK_BYTES, in_blocks, reblocked
from veilsum_aggregator.model.state import Checkpoint, State


def whole(value):
    return msgspec.msgpack.encode(value, order="deterministic")


@pytest.mark.parametrize(("count", "reputations"), [*product([0, 1, 15, 16, 40], [{}, {"a": 7}]), (2**16, {})])
def test_any_number_and_size_of_arrays(count, reputations):
    rng = np.random.default_rng(count)
    shapes = [(), (0,), (31,), (2, 16), (63,), (64,), (8191,), (8192,), (128, 128)] if count < 100 else [(1,)]
    arrays = {
        f"{rng.choice(list('zé.A'))}{n}": rng.normal(size=shapes[n % len(shapes)])
        .astype(["<f4", "<f8", "<i8"][n % 3])
        .T
        for n in range(count)
    }
    checkpoint = Checkpoint(State(arrays, {"b": [1], "a": None}), {"x": (0.5, None)}, reputations)
    state = whole(({name: (a.dtype.str, a.shape, a.tobytes()) for name, a in arrays.items()}, checkpoint.state.facts))
    fields = state, checkpoint.standings
    assert checkpoint.encode() == whole((2, *fields, reputations) if reputations else (1, *fields))
    assert Checkpoint.decode(checkpoint.encode(), checkpoint.state.hash).state.encode() == state


@pytest.mark.parametrize("seed", range(20))
def test_pieces_fall_into_the_same_blocks_however_they_are_cut(seed):
    rng = np.random.default_rng(seed)
    pieces = [rng.bytes(size) for size in rng.choice([0, 1, 9, BLOCK_BYTES - 1, BLOCK_BYTES, 2 * BLOCK_BYTES + 1], 7)]
    assert list(map(bytes, reblocked(pieces))) == list(in_blocks(b"".join(pieces)))
