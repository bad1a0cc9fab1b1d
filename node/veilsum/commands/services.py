"""`veilsum relay` and `veilsum testnet`. Each runs until it is interrupted."""

import logging
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import NoReturn

from veilsum.charter.units import ETHER, ether
from veilsum.errors import InputError
from veilsum.member import costs
from veilsum.member.batching import batching
from veilsum.member.home import Home, parse_address
from veilsum.member.membership import Membership
from veilsum.member.patience import patiently
from veilsum.member.post import RELAY, Post
from veilsum.member.relaying import Relay
from veilsum.member.station import Station, open_station
from veilsum.runtime.purse import Purse
from veilsum.testnet.chains import Chain
from veilsum.testnet.lasting import lasting_testnet

_FUNDS_WEI = 1000 * ETHER
_log = logging.getLogger(__name__)


def relay(
    federation: str | None = None,
    *,
    listen: str,
    announce: str | None = None,
    batch_wei: int | None = None,
    password: str | None = None,
    rpc: str | None = None,
    home: str | Path | None = None,
) -> NoReturn:
    """Hold everybody's ciphertext on one port, for members that accept no connections. That needs no key.

    With `batch_wei`, it also posts members' messages in batches, and pays up to that much a day with the home's key.
    """
    membership = Membership.find(Home.at(home), federation)
    follower = membership.follow(rpc)
    with (
        open_station(membership, "relay", None, listen, _log.info) as station,
        nullcontext() if batch_wei is None else _batching(station, rpc, batch_wei, password or ""),
        Post(follower, station, RELAY).serving() if follower.ledger.exchange else nullcontext(),
    ):
        addresses = station.addresses(announce)
        membership.keep_relay_addresses(addresses)
        for address in addresses:
            _log.info("The relay is at %s", address)
        with closing(Relay(follower, station)) as running:
            while True:
                patiently(running.step)


def _batching(station: Station, url: str | None, daily_wei: int, password: str) -> AbstractContextManager[None]:
    membership = station.membership
    account, follower = membership.home.unlock(password), membership.follow(url)
    rpc = follower.federation.rpc
    least_wei = costs.BATCHING_GAS * rpc.quote().fees.cap_wei
    if daily_wei < max(least_wei, 1):
        raise InputError(f"--batch {daily_wei} would not pay for a round. Give at least {max(least_wei, 1)} wei.")
    if (balance_wei := rpc.balance_wei(account.address)) < least_wei:
        raise InputError(
            f"{account.address} has {ether(balance_wei)}, and needs {ether(least_wei)} to batch a round. "
            "Send it more, or leave --batch out."
        )
    _log.info("It batches members' messages, and %s pays up to %s a day.", account.address, ether(daily_wei))
    purse = Purse(follower.federation, account, daily_wei, membership.folder / "relay-spending.json")
    return batching(follower, purse, station.kubo)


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
