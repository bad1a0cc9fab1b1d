"""`ranges`: where a table's numbers usually lie, as public knowledge. It takes the place of the scaling round."""

import math
from collections.abc import Iterable

from veilsum.errors import InputError


def scalings_in(ranges: Iterable[str]) -> list[tuple[str, float, float]]:
    """Each column's name, centre and spread. A range is taken to span four standard deviations."""
    scalings = []
    for text in ranges:
        name, *ends = (piece.strip() for piece in text.rsplit(":", 2))
        try:
            low, high = map(float, ends)
        except ValueError:
            low = high = math.nan
        if not (name and -math.inf < low / 4 < high / 4 < math.inf):
            raise InputError(f"ranges must be like age:18:90, with the lower number first, not {text!r}.")
        scalings.append((name, low / 2 + high / 2, high / 4 - low / 4))
    return scalings
