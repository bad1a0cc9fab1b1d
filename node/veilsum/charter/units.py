"""Amounts of money, read and written without rounding."""

from contextlib import suppress
from decimal import Decimal
from typing import Annotated

import msgspec

ETHER = 10**18


class Currency(msgspec.Struct, frozen=True):
    """What stakes, rewards and fees are paid in. A wei is its smallest unit."""

    symbol: str
    decimals: Annotated[int, msgspec.Meta(ge=0, le=255)]
    token: str | None = None  # None for the chain's coin

    def digits(self, wei: int) -> str:
        whole, fraction = divmod(wei, 10**self.decimals)
        return f"{whole}.{fraction:0{self.decimals}d}".rstrip("0").rstrip(".")

    def show(self, wei: int) -> str:
        return f"{self.digits(wei)} {self.symbol}"


COIN = Currency("ether", 18)
ether = COIN.show


def exact_wei(value: object) -> int | None:
    """1.1e22 means those very digits, which a float does not hold."""
    with suppress(ArithmeticError, ValueError):
        amount = Decimal(str(value))
        if amount.adjusted() < 40 and amount == amount.to_integral_value():
            return int(amount)
    return None
