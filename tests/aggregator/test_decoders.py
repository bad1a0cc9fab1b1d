"""Whatever a peer sends, a decoder returns a usable value or raises MalformedError."""

import hashlib
import io
import random
import tracemalloc
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregator.committee_rig import examples
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model.messages import BlobRef, Card, Submission
from veilsum_aggregator.model.state import Checkpoint, State
from veilsum_aggregator.model.wire import MAX_DEPTH, Bytes32, MalformedError, decode, digest, encode
from veilsum_aggregator.veils.pieces import Handover

KEY = ViewingKey(bytes(32))
BLOB = BlobRef("baf" + "a" * 56, bytes(32), 100)
STATE = State({"w": np.ones((2, 1), np.float32), "n": np.array(7)}, {"steps": 3, "more": {"list": [1.5, None, "é"]}})
RECORDS = [
    BLOB,
    Card(True, bytes(32), bytes(32), "A name"),
    Submission(BLOB, bytes(32)),
    Handover(((1, bytes(32)),), (b"a",), bytes(32)),
]
DECODERS = {
    **{type(record).__name__: (partial(decode, kind=type(record)), encode(record)) for record in RECORDS},
    "State": (lambda data: State.decode(data).hash, STATE.encode()),
    "Checkpoint": (partial(Checkpoint.decode, model_hash=STATE.hash), Checkpoint(STATE, {"a": (0.5, None)}).encode()),
    "draw shares": (partial(decode, kind=list[tuple[int, Bytes32]]), encode([(1, bytes(32)), (2, bytes(32))])),
    "bound shares": (partial(decode, kind=list[bytes | None]), encode([b"share", None])),
    "score shares": (partial(decode, kind=list[tuple[bytes, bytes]]), encode([(b"one", b"two")])),
    "blob": (lambda data: list(KEY.unseal(io.BytesIO(data).read, len(data))), b"".join(KEY.seal(b"data"))),
    "body": (partial(KEY.unseal_body, inputs=b"i", sender="s"), KEY.seal_body(b"data", b"i", "s")),
}
HOSTILE = [
    *(bytes([code]) + b"\xff" * 8 for code in (0xC6, 0xC9, 0xCB, 0xCF, 0xD3, 0xDB, 0xDD, 0xDF)),  # huge sizes, NaN
    b"\xdd\x01\0\0\0",
    b"\xc1",  # never used
    b"\xa2\xc3\x28",  # not UTF-8
    b"\x81\x80\x01",  # a map as a key
    b"\x82\x01\x01\xa1a\x01",  # keys that cannot be sorted
    b"\xc7\x0c\xff" + bytes(4) + b"\x7f" + b"\xff" * 7,  # a timestamp beyond any calendar
    b"\xd4\x01\0",
]
DEEP = [b"\x91" * 100_000 + b"\0", b"\x81\xa1a" * 30_000 + b"\0"]


def mutants(valid, rng):
    for place in range(len(valid)):
        yield valid[:place]
        for fragment in HOSTILE:
            yield valid[:place] + fragment + valid[place + 1 :]
    for _ in range(2000):
        data = bytearray(valid)
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(data))
            data[place : place + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 2))
        yield bytes(data)


@pytest.mark.parametrize("name", DECODERS)
def test_mutated_bytes_raise_only_malformed_error(name):
    decoder, valid = DECODERS[name]
    decoder(valid)
    refused = 0
    for data in mutants(valid, random.Random(0)):
        try:
            decoder(data)
        except MalformedError:
            refused += 1
    assert refused > len(valid)


@pytest.mark.parametrize("name", DECODERS)
def test_deep_nesting_and_huge_stated_sizes_take_little_memory(name):
    decoder, valid = DECODERS[name]
    tracemalloc.start()
    try:
        for place in range(len(valid)):
            for fragment in [*DEEP, *HOSTILE]:
                with suppress(MalformedError):
                    decoder(valid[:place] + fragment)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**23


@pytest.mark.parametrize("name", ["BlobRef", "Card", "Submission", "Handover", "State", "Checkpoint"])
def test_an_extra_field_is_refused(name):
    decoder, valid = DECODERS[name]
    with pytest.raises(MalformedError):
        decoder(bytes([valid[0] + 1]) + valid[1:] + b"\0")


SIZES = st.sampled_from([0, 1, 15, 16, 31, 32, 255, 256, 2**16])
# Strings are filled with bytes that would open an array, were their lengths misread.
FLAT = (
    st.none()
    | st.booleans()
    | st.floats(allow_nan=False)
    | st.builds(lambda bits, sign: sign * (int.from_bytes(b"\x91" * 8) >> bits), st.integers(1, 64), st.integers(-1, 1))
    | SIZES.map(lambda size: b"\x91" * size)
    | SIZES.map(lambda size: "\u0451" * (size // 2))
)


@examples(60)
@given(st.lists(FLAT, max_size=20), st.sampled_from([0, 0, 0, 16, 2**16]), st.booleans())
def test_the_limit_on_nesting_is_exact_whatever_comes_before(before, filler, as_map):
    def nested(depth):
        value = [0]
        for level in range(depth - 2):
            value = {"a": value} if level % 2 else [value]
        items = [*before, *[0] * filler, value]
        return {f"{place:05}": item for place, item in enumerate(items)} if as_map else items

    assert decode(encode(nested(MAX_DEPTH)), object) == nested(MAX_DEPTH)
    with pytest.raises(MalformedError, match="nested"):
        decode(encode(nested(MAX_DEPTH + 1)), object)


@pytest.mark.parametrize(
    "array",
    [
        ("|O", (1,), bytes(8)),
        (">f4", (1,), bytes(4)),
        ("<f4", (-1,), bytes(4)),
        ("<f4", (2,), bytes(4)),
        ("<f4", (1,), bytes(5)),
        ("<f4", (2**32, 2**32), b""),
        ("<f4", (2**64 - 1, 0), b""),
        ("<f4", (1,) * 33, bytes(4)),
    ],
)
def test_an_array_that_is_not_what_it_says_is_malformed(array):
    with pytest.raises(MalformedError):
        State.decode(encode(({"w": array}, {})))


@pytest.mark.parametrize("cid", ["", "../" + BLOB.cid, BLOB.cid + "\n", BLOB.cid[:-1] + "/", BLOB.cid.upper()])
def test_a_cid_is_never_a_path(cid):
    with pytest.raises(MalformedError):
        decode(encode((cid, bytes(32), 1)), BlobRef)


def test_a_checkpoint_of_another_model_is_malformed():
    with pytest.raises(MalformedError, match="another model"):
        Checkpoint.decode(Checkpoint(State()).encode(), STATE.hash)


def test_a_state_keeps_shapes_and_dtypes_and_its_hash_ignores_order_and_layout():
    arrays = {"0-d": np.array(7), "empty": np.zeros((0, 3), np.float32), "turned": np.arange(6.0).reshape(2, 3).T}
    arrays["strided"] = np.arange(10)[::2]
    state = State(arrays, {"b": 1, "a": 2})
    decoded = State.decode(state.encode())
    for name, array in arrays.items():
        np.testing.assert_array_equal(decoded.arrays[name], array, strict=True)
    assert state.hash == decoded.hash == hashlib.sha256(state.encode()).digest()
    assert state.hash == State(dict(reversed(arrays.items())), {"a": 2, "b": 1}).hash


def test_a_digest_stands_for_one_purpose_and_one_split():
    splits = [("a", b"bc"), ("ab", b"c"), ("a", b"b", b"c"), ("a", [b"b", b"c"]), ("a", "bc")]
    assert len({digest(*fields) for fields in splits}) == len(splits)
