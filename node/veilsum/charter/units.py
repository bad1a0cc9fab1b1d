"""Amounts of money, read and written without rounding."""

from contextlib import suppress
from decimal import Decimal

ETHER = 10**18


def ether(wei: int) -> str:
    whole, fraction = divmod(wei, ETHER)
    return f"{whole}.{fraction:018d}".rstrip("0").rstrip(".") + " ether"


def exact_wei(value: object) -> int | None:
    """1.1e22 means those very digits, which a float does not hold."""
    with suppress(ArithmeticError, ValueError):
        amount = Decimal(str(value))
        if amount.adjusted() < 40 and amount == amount.to_integral_value():
            return int(amount)
    return None
