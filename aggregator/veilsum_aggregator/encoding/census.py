"""Which categories the peers have, and how many rows of each, from one hidden sum.

It is an invertible Bloom lookup table (Goodrich and Mitzenmacher 2011). Each category is added to a few cells, and a
cell that holds only one gives it back, which frees other cells in turn.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from veilsum_aggregator.model.plan import Integers, Part

MOST_CATEGORIES = 255  # of a column, so that with a missing value they fit a byte
CODE_BYTES, _NAME_BYTES, _CHECK_BYTES, _COUNT_BYTES = 8, 40, 4, 3
_KEY_BYTES = CODE_BYTES + _NAME_BYTES + _CHECK_BYTES
_WIDTH = 1 + _KEY_BYTES + _COUNT_BYTES  # of a cell, whose first value counts its entries
_ROWS = 4
_CROWDING = 4  # the bound allows for this many entries in each cell that has any


class Category(NamedTuple):
    code: bytes  # what tells it from others
    name: str  # a long one comes back cut short, and marked with its code


class Census(NamedTuple):
    cells: int  # in each of its rows. It gives back about three categories for each.
    listed: int  # the most categories that one peer lists for a column

    def part(self, name: str, columns: int) -> Part:
        square = 255**2 * _WIDTH * _ROWS * self.listed * _CROWDING
        return Part(name, columns * _ROWS * self.cells * _WIDTH, math.isqrt(columns * square))

    def encode(self, counts: Mapping[Category, int]) -> Integers:
        """For one column."""
        cells = np.zeros((_ROWS, self.cells, _WIDTH), np.int64)
        for category, count in counts.items():
            name, mark = category.name.encode(), f"~{category.code.hex()[:6]}".encode()
            name = name if len(name) <= _NAME_BYTES else name[: _NAME_BYTES - len(mark)] + mark
            key = _checked(category.code + name.ljust(_NAME_BYTES, b"\0"))
            cells[self._places(key)] += [1, *key, *count.to_bytes(_COUNT_BYTES, "little")]
        return cells.ravel()

    def decode(self, total: Integers) -> dict[Category, int]:
        """Some or all are missing if there are too many, or if a peer has cheated."""
        cells, counts = total.reshape(_ROWS, self.cells, _WIDTH).copy(), dict[Category, int]()
        keys = list(map(_key_in, flat := cells.reshape(-1, _WIDTH)))
        for _ in keys:
            if (key := next(filter(None, keys), None)) is None:
                break
            cell, name = flat[keys.index(key)], key[CODE_BYTES:-_CHECK_BYTES].rstrip(b"\0").decode(errors="ignore")
            limbs = cell[-_COUNT_BYTES:].tolist()
            counts[Category(key[:CODE_BYTES], name)] = sum(limb << 8 * place for place, limb in enumerate(limbs))
            cells[places := self._places(key)] -= cell.copy()
            for place in np.ravel_multi_index(places, cells.shape[:2]):
                keys[place] = _key_in(flat[place])
        return counts

    def _places(self, key: bytes) -> tuple[Integers, Integers]:
        return np.arange(_ROWS), np.frombuffer(key[-_ROWS:], np.uint8).astype(np.int64) % self.cells


NARROW, WIDE = Census(64, 100), Census(256, MOST_CATEGORIES)


def _key_in(cell: Integers) -> bytes:
    """Empty unless all its entries are of one category."""
    if cell[0] < 1:
        return b""
    key, rest = np.divmod(cell[1 : 1 + _KEY_BYTES], cell[0])
    data = key.astype(np.uint8).tobytes()
    return data if not (rest.any() or (key >> 8).any()) and _checked(data[:-_CHECK_BYTES]) == data else b""


def _checked(data: bytes) -> bytes:
    return data + hashlib.sha256(data).digest()[:_CHECK_BYTES]
