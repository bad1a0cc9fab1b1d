"""Whose money the contract holds, worked out again."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Treasury:
    founder: str
    least_refund_wei: int  # the first release let a funder's share round down to nothing
    pool_wei: int = 0
    stakes_wei: Counter[str] = field(default_factory=Counter)
    credits_wei: Counter[str] = field(default_factory=Counter)
    funded_wei: Counter[str] = field(default_factory=Counter)

    def fund(self, funder: str, amount_wei: int) -> None:
        self.funded_wei[funder] += amount_wei
        self.pool_wei += amount_wei

    def pay(self, payee: str, amount_wei: int) -> None:
        self.credits_wei[payee] += amount_wei
        self.pool_wei -= amount_wei

    def slash(self, member: str, most_wei: int) -> int:
        amount_wei = min(self.stakes_wei[member], most_wei)
        self.stakes_wei[member] -= amount_wei
        self.pool_wei += amount_wei
        return amount_wei

    def withdraw(self, address: str, *, with_stake: bool, with_refund: bool) -> int:
        stake_wei = self.stakes_wei.pop(address, 0) if with_stake else 0
        return self.credits_wei.pop(address, 0) + stake_wei + (self._refund(address) if with_refund else 0)

    def _refund(self, funder: str) -> int:
        total_wei, amount_wei = self.funded_wei.total(), 0
        if share_wei := self.funded_wei.pop(funder, 0):
            amount_wei = max(self.pool_wei * share_wei // total_wei, min(self.least_refund_wei, self.pool_wei))
        elif not total_wei and funder == self.founder:
            amount_wei = self.pool_wei
        self.pool_wei -= amount_wei
        return amount_wei
