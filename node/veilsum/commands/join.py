"""`veilsum join` and `veilsum invite`."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from veilsum.chain.federation import Federation
from veilsum.chain.follower import Follower
from veilsum.chain.releases import is_released
from veilsum.chain.rpc import Rpc
from veilsum.chain.token import currency_of
from veilsum.charter.meaning import guarantee_of
from veilsum.charter.settings import Charter
from veilsum.charter.units import Currency
from veilsum.commands.sources import names_contract
from veilsum.errors import InputError
from veilsum.member.granting import granted_invitation
from veilsum.member.home import Home, parse_address
from veilsum.member.invitation import Invitation, require_new_file
from veilsum.member.membership import Membership, charter_in, follow
from veilsum.runtime.joining import collect_viewing_keys


class Joined(msgspec.Struct, frozen=True):
    federation: str
    charter: Charter | None  # None with a relay's invitation, as is the next
    guarantee: str | None
    currency: Currency
    granted: bool = False  # on chain, to an auditor


def join(
    invitation: str | Path, *, rpc: str | None = None, password: str | None = None, home: str | Path | None = None
) -> Joined:
    """Check an invitation against the chain, and keep it. Nothing is spent until `peer` stakes.

    An auditor gives the federation's address instead, with `rpc` and `password`, and takes the one granted on chain.
    """
    place = Home.at(home)
    is_granted = names_contract(invitation)
    invited = _granted(place, str(invitation), rpc, password or "") if is_granted else Invitation.read(Path(invitation))
    if not rpc:
        with suppress(InputError):  # joining again, for newer keys, keeps our own endpoint
            rpc = Membership.find(place, invited.federation).invitation.rpc
    # Our headers must not go to a URL that somebody else chose.
    if not rpc and (not invited.rpc or os.environ.get("VEILSUM_RPC_HEADERS")):
        raise InputError(f"Give your own endpoint for chain {invited.chain_id} with --rpc URL.")
    invited = msgspec.structs.replace(invited, rpc=rpc or invited.rpc)
    follower = follow(place, invited, None)
    if not is_released(follower.federation.rpc.creation_code(follower.created_in)):
        raise InputError(
            f"The contract at {invited.federation} is not Veilsum's, or is from a later release. "
            "Do not stake; upgrade Veilsum, or ask the founder."
        )
    charter = charter_in(invited, follower.ledger) if invited.viewing_keys else None
    if charter:
        invited = msgspec.structs.replace(invited, keep_rounds=charter.keep_rounds)
    currency = currency_of(follower.federation.rpc, follower.ledger.terms.token)
    Membership.save(place, invited)
    return Joined(invited.federation, charter, guarantee_of(charter) if charter else None, currency, is_granted)


def _granted(home: Home, federation: str, rpc: str | None, password: str) -> Invitation:
    if not rpc:
        raise InputError("An address goes with --rpc URL, the chain's endpoint.")
    account, address = home.unlock(password), parse_address(federation)
    granted = granted_invitation(Follower(Federation(Rpc(rpc), address)).ledger, account)
    if granted.federation != address:
        raise InputError(f"The grant is for another federation, {granted.federation}. Ask for it again.")
    return granted


def invite(
    output: str | Path,
    *,
    password: str | None = None,
    for_relay: bool = False,
    federation: str | None = None,
    rpc: str | None = None,
    home: str | Path | None = None,
) -> None:
    """Write an invitation with every viewing key so far. A relay's has none, and needs no password."""
    membership = Membership.find(Home.at(home), federation)
    require_new_file(Path(output))
    invitation = membership.invitation
    if not for_relay:
        keyring = invitation.keyring
        collect_viewing_keys(membership.follow(rpc).ledger, membership.home.unlock(password or ""), keyring)
        invitation = invitation.holding(keyring)
    invitation.shareable(for_relay=for_relay).write(Path(output), replace=False)
