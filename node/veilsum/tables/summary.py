"""What a job on a table has found, as it is reported. This imports nothing slow."""

import msgspec


class Summary(msgspec.Struct, frozen=True):
    tables: dict[str, list[dict[str, str | int | float | None]]]  # by name; each row has the same keys
    remarks: list[str]
