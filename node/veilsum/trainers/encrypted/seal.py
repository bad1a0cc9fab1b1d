"""What every use of SEAL needs: TenSEAL's binding of it, its objects as bytes, and noise to go with them."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.special import ndtri

from veilsum.errors import InputError
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.wire import MalformedError


def library() -> Any:
    try:
        from tenseal import sealapi
    except ImportError as error:
        raise InputError("This needs TenSEAL. Run: pip install 'veilsum[vertical]'") from error
    return sealapi


@contextmanager
def distrusting() -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, IndexError, MemoryError) as error:
        raise MalformedError(f"a key or a ciphertext cannot be used: {error}") from error


def saved(thing: Any) -> bytes:
    """The binding reads and writes only files, so it gets a folder that no other user can enter."""
    with TemporaryDirectory() as folder:
        thing.save(str(path := Path(folder, "object")))
        return path.read_bytes()


def loaded(kind: str, context: Any, data: bytes) -> Any:
    with TemporaryDirectory() as folder, distrusting():
        (path := Path(folder, "object")).write_bytes(data)
        (found := getattr(library(), kind)()).load(context, str(path))
        return found


def relinearising(context: Any, keys: Iterable[bytes]) -> Any:
    """Relinearisation keys from their pieces. We frame those ourselves, since SEAL believes a file's count of them."""
    pieces = [saved(loaded("PublicKey", context, key)) for key in keys]
    body = struct.pack("<6Q", *context.key_parms_id(), 1, len(pieces)) + b"".join(pieces)
    return loaded("RelinKeys", context, pieces[0][:5] + struct.pack("<3xQ", 16 + len(body)) + body)


def uniforms(random: bytes) -> Floats:
    """One for each 8 bytes, strictly between 0 and 1."""
    return np.asarray(((np.frombuffer(random, "<u8") >> 12) + 0.5) / 2**52)


def normals(random: bytes) -> Floats:
    return np.asarray(ndtri(uniforms(random)))
