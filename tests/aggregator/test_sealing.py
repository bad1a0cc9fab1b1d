import io
import random

import pytest

from veilsum_aggregator.encoding.sealing import BLOCK_BYTES, ViewingKey, sealed_size
from veilsum_aggregator.model.wire import MalformedError

KEY, OTHER_KEY = ViewingKey(bytes(32)), ViewingKey(bytes(31) + b"\1")
DATA = random.Random(0).randbytes(3 * BLOCK_BYTES)
HEADER, FIRST, SECOND, THIRD = KEY.seal(DATA)


def unseal(*chunks, key=KEY, size=None):
    blob = b"".join(chunks)
    return b"".join(key.unseal(io.BytesIO(blob).read, size or len(blob)))


@pytest.mark.parametrize("size", [0, 1, BLOCK_BYTES - 1, BLOCK_BYTES, BLOCK_BYTES + 1, 3 * BLOCK_BYTES])
def test_a_blob_round_trips_at_its_stated_size(size):
    blob = b"".join(KEY.seal(DATA[:size]))
    assert len(blob) == sealed_size(size)
    assert unseal(blob) == DATA[:size]


def test_equal_data_seal_alike_and_other_data_share_no_block():
    assert list(KEY.seal(DATA)) == [HEADER, FIRST, SECOND, THIRD]
    assert len({*KEY.seal(bytes(2 * BLOCK_BYTES)), *KEY.seal(bytes(2 * BLOCK_BYTES - 1) + b"\1")}) == 6
    assert DATA[:16] not in FIRST


def test_any_changed_bit_is_noticed():
    blob = b"".join(KEY.seal(b"ten bytes."))
    for bit in range(8 * len(blob)):
        with pytest.raises(MalformedError):
            unseal((int.from_bytes(blob) ^ 1 << bit).to_bytes(len(blob)))


TAMPERED = {
    "moved": (HEADER, SECOND, FIRST, THIRD),
    "repeated": (HEADER, FIRST, FIRST, THIRD),
    "dropped": (HEADER, FIRST, SECOND),
    "dropped, with the header to match": (HEADER[:-8] + (2 * BLOCK_BYTES).to_bytes(8, "little"), FIRST, SECOND),
    "appended": (HEADER, FIRST, SECOND, THIRD, b"\0"),
    "foreign": (HEADER, FIRST, list(KEY.seal(DATA[:-1] + b"?"))[2], THIRD),
    "headless": (FIRST, SECOND, THIRD),
    "empty": (),
}


@pytest.mark.parametrize("how", TAMPERED)
def test_tampered_blocks_are_noticed(how):
    with pytest.raises(MalformedError):
        unseal(*TAMPERED[how])


@pytest.mark.parametrize("kept", [0, 5, BLOCK_BYTES])
def test_a_stream_that_ends_early_is_noticed(kept):
    with pytest.raises(MalformedError, match="block 2"):
        unseal(HEADER, FIRST, SECOND, THIRD[:kept], size=sealed_size(len(DATA)))


def test_the_wrong_key_reads_nothing_even_under_its_own_id():
    with pytest.raises(MalformedError, match="another viewing key"):
        unseal(HEADER, FIRST, SECOND, THIRD, key=OTHER_KEY)
    with pytest.raises(MalformedError, match="authentication"):
        unseal(HEADER.replace(KEY.id, OTHER_KEY.id), FIRST, SECOND, THIRD, key=OTHER_KEY)


def test_a_body_is_bound_to_its_key_inputs_and_sender():
    sealed = KEY.seal_body(b"shares", b"inputs", "alice")
    assert sealed == KEY.seal_body(b"shares", b"inputs", "alice")
    assert KEY.unseal_body(sealed, b"inputs", "alice") == b"shares"
    for key, body, inputs, sender in [
        (OTHER_KEY, sealed, b"inputs", "alice"),
        (KEY, sealed[:-1], b"inputs", "alice"),
        (KEY, sealed, b"others", "alice"),
        (KEY, sealed, b"inputs", "bob"),
        (KEY, sealed, b"inputsa", "lice"),
    ]:
        with pytest.raises(MalformedError):
            key.unseal_body(body, inputs, sender)


def test_a_key_does_not_print_its_secret():
    assert "hunter2" not in repr(ViewingKey(b"hunter2"))
