"""`veilsum relay` and `veilsum testnet`. Each runs until it is interrupted."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NoReturn

from veilsum.charter.units import ETHER
from veilsum.member.home import Home, parse_address
from veilsum.member.membership import Membership
from veilsum.member.patience import patiently
from veilsum.member.relaying import Relay
from veilsum.member.station import open_station
from veilsum.testnet.chains import Chain
from veilsum.testnet.lasting import lasting_testnet

_FUNDS_WEI = 1000 * ETHER
_log = logging.getLogger(__name__)


def relay(
    federation: str | None = None,
    *,
    listen: str,
    announce: str | None = None,
    rpc: str | None = None,
    home: str | Path | None = None,
) -> NoReturn:
    """Hold everybody's ciphertext on one port, for members that accept no connections. It needs no key."""
    membership = Membership.find(Home.at(home), federation)
    follower = membership.follow(rpc)
    with open_station(membership, "relay", None, listen, _log.info) as station:
        addresses = station.addresses(announce)
        membership.keep_relay_addresses(addresses)
        for address in addresses:
            _log.info("The relay is at %s", address)
        with closing(Relay(follower, station)) as running:
            while True:
                patiently(running.step)


def run_testnet(
    *,
    fund: Sequence[str] = (),
    chain: Chain = "ganache",
    host: str = "127.0.0.1",
    port: int = 8545,
    block_time_s: float | None = None,
    home: str | Path | None = None,
) -> NoReturn:
    """Run a lasting chain and IPFS node in the home folder, and give each address in `fund` play money."""
    funded = list(map(parse_address, fund))
    with lasting_testnet(
        Home.at(home).subfolder(f"testnet-{chain}"), chain, host, port, block_time_s, _log.info
    ) as net:
        for address in funded:
            net.fund(address, _FUNDS_WEI)
        _log.info("The chain is at %s and IPFS at %s", net.rpc_url, net.ipfs_api)
        while True:
            time.sleep(1)
            net.check_alive()
