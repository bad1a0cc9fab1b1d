"""Letting an outside auditor in: a motion that carries an invitation, sealed to the auditor's key."""

import re

import msgspec
from eth_account import Account
from eth_account.messages import SignableMessage, encode_defunct
from eth_account.signers.local import LocalAccount
from eth_keys.exceptions import BadSignature
from eth_utils.exceptions import ValidationError

from veilsum.errors import InputError
from veilsum.member.invitation import Invitation
from veilsum.runtime.joining import box_key, collect_viewing_keys
from veilsum_aggregator.encoding.keyring import Grant, Keyring
from veilsum_aggregator.round.ledger import Ledger
from veilsum_aggregator.veils.pieces import public_key

_PREFIX = "veilsum-auditor-1"
_CODE = re.compile(f"{_PREFIX}:(0x[0-9a-f]{{40}}):([0-9a-f]{{64}}):([0-9a-f]{{130}})")


def auditor_code(account: LocalAccount) -> str:
    """It is public: the address, a key to seal to, and a signature that joins the two."""
    key = public_key(box_key(account))
    return f"{_PREFIX}:{account.address.lower()}:{key.hex()}:{bytes(account.sign_message(_claim(key)).signature).hex()}"


def read_code(text: str) -> tuple[str, bytes]:
    """The auditor's address and key. Mail may have broken the line."""
    if not (code := _CODE.fullmatch("".join(text.lower().split()))):
        raise InputError(f"grant takes the line beginning {_PREFIX}: that `veilsum keys --auditor` gives the auditor.")
    key = bytes.fromhex(code[2])
    try:
        signer = Account.recover_message(_claim(key), signature=bytes.fromhex(code[3])).lower()
    except (BadSignature, ValidationError, ValueError):
        signer = None
    if signer != code[1]:
        raise InputError("The auditor's code has been changed or mistyped. Ask for it again.")
    return code[1], key


def grant_to(key: bytes, invitation: Invitation, ledger: Ledger, voter: LocalAccount) -> Grant:
    """Every validator arrives at the same one."""
    keyring, key_ids = invitation.keyring, [None, *(rotation.key_id for rotation in ledger.rotations)]
    collect_viewing_keys(ledger, voter, keyring)
    if not all(map(keyring.holds, key_ids)):
        raise InputError("This home lacks a viewing key. Join again with a fresh invitation from another member.")
    shared = msgspec.structs.replace(invitation.holding(Keyring(map(keyring.key, key_ids))), rpc="")
    return Grant.to(key, msgspec.json.encode(shared))


def granted_invitation(ledger: Ledger, auditor: LocalAccount) -> Invitation:
    grant = ledger.grants.get(auditor.address.lower())
    if grant is None or not (text := grant.open(box_key(auditor))):
        raise InputError(
            f"The federation has granted nothing to {auditor.address}. Send its validators the line from "
            "`veilsum keys --auditor`, for `veilsum vote grant`. Or join with an invitation file."
        )
    return Invitation.parse(text, "The grant")


def _claim(key: bytes) -> SignableMessage:
    return encode_defunct(text=f"Seal Veilsum's records for me to the key {key.hex()}")
