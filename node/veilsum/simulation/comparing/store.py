"""Finished runs, each in a file that is named after all that it depends on."""

import hashlib
from importlib.metadata import version
from pathlib import Path

from veilsum.simulation.recipe import Recipe


def data_facts(recipe: Recipe) -> list[object]:
    """What decides each peer's rows. A file that has been written since counts as other data."""
    source = Path(recipe.data or "")
    files = [] if recipe.data is None else sorted(source.rglob("*")) if source.is_dir() and recipe.task else [source]
    stamps = [(str(file.absolute()), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
    return [version("veilsum"), recipe.data, stamps, recipe.peers, recipe.validators, repr(recipe.split), recipe.seed]


def name_of(*facts: object) -> str:
    return f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:24]}.json"
