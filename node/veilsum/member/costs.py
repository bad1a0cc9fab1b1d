"""What a federation spends on gas, fitted to the figures in docs/performance.md."""

import time

from veilsum.chain.rpc import QueryRefusedError, Rpc
from veilsum.chain.token import APPROVAL_GAS, Token
from veilsum.charter.settings import Charter
from veilsum.charter.units import ether
from veilsum.errors import InputError
from veilsum_aggregator.model.events import NOBODY, Terms

FOUNDING_GAS = 6_800_000  # the limit that deployment asks for
# For one round: when each peer posts for itself, and then when a relay batches.
TRAINER_GAS, SEAT_GAS = 86_000, 325_000
BATCHED_TRAINER_GAS, BATCHED_SEAT_GAS = 54_000, 142_000
_ANSWER_GAS, _QUERY_SEAT_GAS, _BATCHED_QUERY_SEAT_GAS = 60_000, 160_000, 62_000  # for one query
_PARTY_GAS = 150_000  # for its two commitments, which no relay batches
BATCHING_GAS = 2_000_000  # the limit that a relay asks for to finalise a small round
ASKING_GAS = 600_000  # the limit that a query's note asks for
_LONGEST_BLOCK_S = 60


def round_gas(terms: Terms, members: int, *, batched: bool) -> int:
    if terms.takes_queries:
        return _ANSWER_GAS * members + (_BATCHED_QUERY_SEAT_GAS if batched else _QUERY_SEAT_GAS) * terms.seats
    if terms.is_vertical:
        return _PARTY_GAS * members + _QUERY_SEAT_GAS * terms.seats
    if batched:
        return BATCHED_TRAINER_GAS * members + BATCHED_SEAT_GAS * terms.seats
    return TRAINER_GAS * members + SEAT_GAS * terms.seats


def require_balance(rpc: Rpc, address: str, amount_wei: int, token: str, purpose: str, gas: int) -> None:
    """`token` is as in the contract's terms. Gas is paid in the coin either way."""
    also = f"{ether(amount_wei)} for {purpose} and "
    if token != NOBODY:
        if shortfall := Token(rpc, token).shortfall(address, amount_wei, purpose):
            raise InputError(shortfall)
        amount_wei, gas, also = 0, gas + APPROVAL_GAS, ""
    gas_wei = 3 * gas * rpc.gas_price_wei()  # a transaction must be able to pay its highest fee
    if (balance_wei := rpc.balance_wei(address)) < amount_wei + gas_wei:
        raise InputError(
            f"{address} has {ether(balance_wei)}, and needs {also}about {ether(gas_wei)} for gas. "
            f"Send it more; on a testnet, restart that with --fund {address}."
        )


def require_timely_finality(rpc: Rpc, charter: Charter) -> None:
    """A step can wait twice for a block to become final, and must have time left for its work."""
    try:
        latest, final = rpc.block("latest"), rpc.block(charter.finality)
    except QueryRefusedError as error:
        raise InputError(
            f"The chain does not say which block is {charter.finality}. If its blocks are final at once, as with "
            "QBFT, the charter needs finality=latest. Otherwise use another endpoint."
        ) from error
    deadline = time.monotonic() + _LONGEST_BLOCK_S
    while final.number < latest.number and rpc.block("latest") == latest:
        if time.monotonic() > deadline:
            raise InputError(
                "This chain's blocks become final only under later ones, and it makes none by itself, so rounds would "
                "wait for ever. Use `veilsum testnet`, or start anvil with --block-time or --slots-in-an-epoch 0."
            )
        time.sleep(0.5)
    if 3 * (lag_s := latest.timestamp - final.timestamp) > charter.step_s:
        raise InputError(
            f"Blocks here take {lag_s} s to become {charter.finality}, too long for step_s={charter.step_s}. "
            f"The charter needs step_s={4 * lag_s} or more."
        )
