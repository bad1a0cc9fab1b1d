"""A query and its answer, for people."""

import sys
from typing import TYPE_CHECKING

from veilsum.errors import InputError

if TYPE_CHECKING:
    from veilsum.runtime.lending import Lending

_LONGEST_LINE = 1000


def typed_person() -> str:
    """Unlike an argument, it reaches neither the shell's history nor the machine's other users."""
    if sys.stdin.isatty():
        print("The person's id: ", end="", file=sys.stderr, flush=True)
    try:
        person = sys.stdin.readline(_LONGEST_LINE).strip()
    except UnicodeDecodeError as error:
        raise InputError("The person's id is not text in this terminal's encoding. Give it as UTF-8.") from error
    if not person:
        raise InputError("No id was given. Give it after `veilsum query`, or as a line on standard input.")
    return person


def lending_line(lending: "Lending") -> str:
    if not lending.lenders:
        return f"None of the {lending.answerers} members that answered has lent to this person."
    have = "has" if lending.lenders == 1 else "have"
    return (
        f"{lending.lenders} of the {lending.answerers} members that answered {have} lent to this person, "
        f"{lending.total:,} in all."
    )
