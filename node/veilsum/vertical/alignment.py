"""Finding the people whom all parties have, by private set intersection on an elliptic curve.

The label holder is the client of each other party, and so learns which of its people that one has, and how many it has
in all. The others learn how many it has, and the people whom everybody has.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from veilsum.errors import InputError
from veilsum.tables.reading import Table
from veilsum.trainers.book import people_in
from veilsum.vertical.link import HOLDER, Link, fact_in, others
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import Bytes32, MalformedError, digest

MOST_IDS = 2_000_000  # two parties' points then fit in one message
_KEY_BYTES = 31  # so that it is below the order of P-256


def ids_in(table: Table, column: str) -> list[str]:
    if len(table) > MOST_IDS:
        raise InputError(f"{table.path} has {len(table):,} rows, and {MOST_IDS:,} can be aligned. Use fewer.")
    if (missing := table.text(column).is_null()).any():
        raise InputError(f"{table.cell(column, missing.arg_true()[0])}, which is no id. Fill it in, or remove the row.")
    rows: dict[str, int] = {}
    for row, person in enumerate(people_in(table, column)):
        if (first := rows.setdefault(person, row)) != row:
            raise InputError(
                f"{table.cell(column, row)}, which is a duplicate id. {table.cell(column, first)}. "
                "Keep one row for each person. Case, spaces and leading zeros make no difference."
            )
    return list(rows)


def aligned(link: Link, ids: Sequence[str]) -> list[int]:
    """The places of the rows that all parties have, in the order of their ids' hashes."""
    places = {digest("aligned id", person): place for place, person in enumerate(ids)}
    common = (_ask if link.me == HOLDER else _answer)(link, sorted(places))
    if common != sorted(places.keys() & common):
        raise MalformedError("its list of common people is out of order, or names somebody who is not here")
    return [places[person] for person in common]


def _ask(link: Link, people: list[bytes]) -> list[bytes]:
    psi, common = _library(), set(people)
    client = psi.client.CreateFromKey(link.secret("alignment key", _KEY_BYTES), reveal_intersection=True)
    request = client.CreateRequest([person.hex() for person in people]).encrypted_elements
    for party in others(link):
        link.send(party, partial(State, facts={"request": list(request)}))
    for party in others(link):
        message = link.receive(party)
        response, theirs = _points_in(message, "response"), _points_in(message, "own")
        if len(response) != len(people):
            raise MalformedError("its response has another size than the request")
        with _refusing_bad_points():
            setup = psi.ServerSetup(raw={"encrypted_elements": sorted(set(theirs))})
            found = client.GetIntersection(setup, psi.Response(encrypted_elements=response))
        common &= {people[place] for place in found}
    for party in others(link):
        link.send(party, lambda: State(facts={"common": sorted(common)}))
    return sorted(common)


def _answer(link: Link, people: list[bytes]) -> list[bytes]:
    psi = _library()
    server = psi.server.CreateFromKey(link.secret("alignment key", _KEY_BYTES), reveal_intersection=True)
    # A plain list has no false positives, unlike the library's filters. It comes sorted by the blinded points.
    own = server.CreateSetupMessage(0.0, 0, [person.hex() for person in people], psi.DataStructure.RAW).raw
    request = _points_in(link.receive(HOLDER), "request")

    def answer() -> State:
        with _refusing_bad_points():
            response = server.ProcessRequest(psi.Request(reveal_intersection=True, encrypted_elements=request))
        return State(facts={"response": list(response.encrypted_elements), "own": list(own.encrypted_elements)})

    link.send(HOLDER, answer)
    return list(fact_in(link.receive(HOLDER), "common", list[Bytes32]))


def _points_in(message: State, name: str) -> list[bytes]:
    points: list[bytes] = fact_in(message, name, list[bytes])
    if len(points) > MOST_IDS:
        raise MalformedError(f"its {name} has over {MOST_IDS:,} ids")
    return points


@contextmanager
def _refusing_bad_points() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise MalformedError("one of its blinded ids is no point on the curve") from error


def _library() -> Any:
    try:
        import private_set_intersection.python as psi
    except ImportError as error:
        raise InputError("Aligning rows needs openmined.psi. Run: pip install 'veilsum[vertical]'") from error
    return psi
