"""Finished runs, each in a file that is named after all that it depends on."""

import hashlib
from importlib.metadata import version
from pathlib import Path

from veilsum.simulation.recipe import Recipe


def data_stamps(recipe: Recipe, out: Path) -> list[object]:
    """A file that has been written since counts as other data. Our own files may lie among the data."""
    source, ours = Path(recipe.data or "").resolve(), out.resolve()
    files = [] if recipe.data is None else sorted(source.rglob("*")) if source.is_dir() and recipe.task else [source]
    data = [f for f in files if f.is_file() and not f.is_relative_to(ours / "runs") and "__pycache__" not in f.parts]
    data = [file for file in data if file.with_suffix("") != ours / "comparison"]
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in data]


def data_facts(recipe: Recipe) -> list[object]:
    """What else decides each peer's rows."""
    return [version("veilsum"), recipe.data, recipe.peers, recipe.validators, repr(recipe.split), recipe.seed]


def name_of(*facts: object) -> str:
    return f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:24]}.json"
