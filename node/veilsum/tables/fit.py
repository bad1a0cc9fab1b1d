"""A regression's result, as it is reported. This imports nothing slow."""

import msgspec


class Coefficient(msgspec.Struct, frozen=True):
    outcome: str  # the target, or a class that is set against the first
    term: str
    coefficient: float
    standard_error: float | None
    p_value: float | None
    low_95: float | None
    high_95: float | None


class Fit(msgspec.Struct, frozen=True):
    coefficients: list[Coefficient]
    converged: bool
    remarks: list[str]
