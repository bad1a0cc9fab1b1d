"""`veilsum archive`."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

from veilsum.audit.archiving import Archived, write_archive
from veilsum.commands.outputs import require_writable
from veilsum.commands.sources import Access, open_record
from veilsum.errors import InputError, RunError
from veilsum_aggregator.model.wire import MalformedError


def archive(source: str | Path, output: str | Path, **access: Unpack[Access]) -> Archived:
    """Copy a federation's history and blobs into a new folder, which `audit` reads offline. It holds no key."""
    if os.path.lexists(output := Path(output)):
        raise InputError(f"{output} exists. Give -o the name of a new folder.")
    require_writable(output, "-o")
    try:
        with (
            open_record(source, **access) as record,
            TemporaryDirectory(".partial", f".{output.name}.", output.parent) as staging,
        ):
            (staged := Path(staging, "archive")).mkdir()
            archived = write_archive(record, staged)
            staged.rename(output)
    except MalformedError as error:
        raise RunError(f"The record cannot be read: {error}. `veilsum audit` says more.") from error
    archived.folder = str(output)
    return archived
