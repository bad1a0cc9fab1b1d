"""Members' EIP-712 signatures on messages."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from eth_hash.auto import keccak
from eth_keys.datatypes import Signature
from eth_keys.exceptions import BadSignature
from eth_typing import Hash32
from eth_utils.exceptions import ValidationError

from veilsum_aggregator.model.messages import Message

if TYPE_CHECKING:
    from eth_account.signers.local import LocalAccount

_DOMAIN_TYPE = keccak(b"EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)")
_MESSAGE_TYPE = keccak(b"Message(uint32 round,uint8 topic,bytes32 inputs,bytes body)")


@dataclass(frozen=True)
class Domain:
    """One federation on one chain. A signature made for it is worthless anywhere else."""

    chain_id: int
    address: str

    def sign(self, account: "LocalAccount", round_: int, topic: int, inputs: bytes, body: bytes) -> Message:
        signed = account.unsafe_sign_hash(Hash32(self._digest(round_, topic, inputs, body)))
        return Message(round_, topic, inputs, body, bytes(signed.signature))

    def signer(self, message: Message) -> str | None:
        if len(message.signature) != 65 or message.signature[64] not in (27, 28):
            return None
        try:
            signature = Signature(message.signature[:64] + bytes([message.signature[64] - 27]))
            digest = self._digest(message.round, message.topic, message.inputs, message.body)
            return signature.recover_public_key_from_msg_hash(digest).to_address()
        except (BadSignature, ValidationError):
            return None

    @cached_property
    def _separator(self) -> bytes:
        contract = int(self.address, 16).to_bytes(32)
        return keccak(_DOMAIN_TYPE + keccak(b"Veilsum") + keccak(b"1") + self.chain_id.to_bytes(32) + contract)

    def _digest(self, round_: int, topic: int, inputs: bytes, body: bytes) -> bytes:
        fields = keccak(_MESSAGE_TYPE + round_.to_bytes(32) + topic.to_bytes(32) + inputs + keccak(body))
        return keccak(b"\x19\x01" + self._separator + fields)
