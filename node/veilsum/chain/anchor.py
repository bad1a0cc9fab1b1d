"""What ties a history to a chain without asking the chain: block headers, and a proof of the contract's state."""

from typing import Any, NamedTuple

import msgspec
import rlp
from eth_hash.auto import keccak

from veilsum.chain import replies
from veilsum_aggregator.model.wire import Bytes32, MalformedError

HISTORY_SLOT = bytes(32)
# A header's fields in order. Each fork has added some at the end.
_FIELDS = (
    *("parentHash", "sha3Uncles", "miner", "stateRoot", "transactionsRoot", "receiptsRoot", "logsBloom"),
    *("difficulty", "number", "gasLimit", "gasUsed", "timestamp", "extraData", "mixHash", "nonce", "baseFeePerGas"),
    *("withdrawalsRoot", "blobGasUsed", "excessBlobGas", "parentBeaconBlockRoot", "requestsHash"),
    *("blockAccessListHash", "slotNumber"),
)
_NUMBERS = {*_FIELDS[7:12], "baseFeePerGas", "blobGasUsed", "excessBlobGas", "slotNumber"}
_DAMAGE = (rlp.RLPException, ValueError, TypeError, LookupError, RecursionError)


class Header(msgspec.Struct, frozen=True):
    number: int
    time: int
    hash: Bytes32
    rlp: bytes | None  # None on a chain that hashes its headers otherwise than Ethereum does


class StateProof(msgspec.Struct, frozen=True):
    """As in EIP-1186."""

    code: bytes
    account: list[bytes]
    storage: list[bytes]


class Roots(NamedTuple):
    parent: bytes
    state: bytes


def header_from(block: Any) -> Header:
    present = [name for name in _FIELDS if block.get(name) is not None]
    encoded = rlp.encode([(replies.quantity if name in _NUMBERS else replies.data)(block[name]) for name in present])
    number, time, hash_ = (*map(replies.quantity, (block["number"], block["timestamp"])), replies.data(block["hash"]))
    return Header(number, time, hash_, encoded if keccak(encoded) == hash_ else None)


def proof_from(code: bytes, reply: Any) -> StateProof:
    account, storage = reply["accountProof"], reply["storageProof"][0]["proof"]
    return StateProof(code, list(map(replies.data, account)), list(map(replies.data, storage)))


def roots_of(header: Header) -> Roots | None:
    """Raises MalformedError unless its bytes have its hash, number and time."""
    if header.rlp is None:
        return None
    try:
        fields = dict(zip(_FIELDS, rlp.decode(header.rlp), strict=False))
        claims = keccak(header.rlp), int.from_bytes(fields["number"]), int.from_bytes(fields["timestamp"])
    except _DAMAGE as error:
        raise MalformedError(f"the header of block {header.number} cannot be read") from error
    if claims != (header.hash, header.number, header.time):
        raise MalformedError(f"the header of block {header.number} does not have its hash, number and time")
    return Roots(fields["parentHash"], fields["stateRoot"])


def proven_history_hash(header: Header, address: str, proof: StateProof) -> bytes:
    """The contract's running hash as of that block. Raises MalformedError unless it and the code are proven."""
    if (roots := roots_of(header)) is None:
        raise MalformedError("there is no header to check the proof against")
    try:
        _, _, storage_root, code_hash = rlp.decode(_leaf(roots.state, bytes.fromhex(address[2:]), proof.account))
        history_hash = bytes(rlp.decode(_leaf(storage_root, HISTORY_SLOT, proof.storage)))
    except _DAMAGE as error:
        raise MalformedError(f"the proof does not lead to the state of block {header.number}") from error
    if keccak(proof.code) != code_hash:
        raise MalformedError(f"the code is not the contract's in block {header.number}")
    return history_hash.rjust(32, b"\0")


def _leaf(root: bytes, key: bytes, nodes: list[bytes]) -> bytes:
    from trie import HexaryTrie, exceptions  # which peers should not wait for

    try:
        return bytes(HexaryTrie.get_from_proof(root, keccak(key), list(map(rlp.decode, nodes))))
    except (exceptions.BadTrieProof, exceptions.InvalidNode, exceptions.ValidationError) as error:
        raise ValueError from error
