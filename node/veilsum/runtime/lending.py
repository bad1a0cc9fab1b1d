"""A query's result. It is apart from asking.py, which is slow to import."""

from decimal import Decimal

import msgspec


class Lending(msgspec.Struct, frozen=True):
    """What the other members have lent to one person."""

    lenders: int
    total: Decimal
    answerers: int
    query: int  # its number in the federation
    chain_round: int
    transaction: str  # in which it was asked
    answered_at: int  # by the chain's clock
    price_wei: int
