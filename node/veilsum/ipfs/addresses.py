"""Which of the addresses that members announce may be dialled."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address

# The id is an Ed25519, secp256k1 or RSA key's, in base58.
_PEER_ADDRESS = re.compile(
    r"(?:/(?P<kind>ip[46]|dns[46]?)/(?P<host>[0-9A-Za-z.:-]{1,253})/tcp/(?P<port>[1-9][0-9]{0,4}))?"
    r"/p2p/(?P<peer>(?:12D3KooW|16Uiu2HA[km]|Qm)[1-9A-HJ-NP-Za-km-z]{44})"
)
_HOST_NAME = re.compile(r"(?:[0-9A-Za-z-]{1,63}\.)*[A-Za-z][0-9A-Za-z-]{0,62}")
_MAX_PEERS = 256
MAX_ADDRESSES_PER_PEER = 8


def is_dialable(address: str) -> bool:
    return "/tcp/" in address and _peer_at(address) is not None


def by_peer(addresses: Iterable[str]) -> dict[str, list[str]]:
    """The usable addresses of each peer, of which one that accepts no connections has none."""
    peers: dict[str, list[str]] = {}
    for address in addresses:
        peer = _peer_at(address)
        if peer is None or (peer not in peers and len(peers) == _MAX_PEERS):
            continue
        dialable = peers.setdefault(peer, [])
        if address not in (f"/p2p/{peer}", *dialable) and len(dialable) < MAX_ADDRESSES_PER_PEER:
            dialable.append(address)
    return peers


def _peer_at(address: str) -> str | None:
    """The id in an address that another member may make us dial, or None for any other text."""
    match = _PEER_ADDRESS.fullmatch(address)
    if match is None or (
        match["kind"] and not (int(match["port"]) < 1 << 16 and _is_host(match["kind"], match["host"]))
    ):
        return None
    return match["peer"]


def _is_host(kind: str, host: str) -> bool:
    if kind.startswith("dns"):
        return _HOST_NAME.fullmatch(host) is not None
    try:
        address = IPv4Address(host) if kind == "ip4" else IPv6Address(host)
    except ValueError:
        return False
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return False
    return address.is_loopback or not (
        address.is_link_local or address.is_multicast or address.is_unspecified or address.is_reserved
    )
