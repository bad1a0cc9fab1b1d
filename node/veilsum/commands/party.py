"""What `veilsum peer` does for a party of a vertical federation."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from veilsum.charter.settings import Charter
from veilsum.commands.predict import write_csv
from veilsum.errors import InputError, RunError
from veilsum.member.home import write_private
from veilsum.member.membership import Membership
from veilsum.member.post import Post
from veilsum.member.serving import Service
from veilsum.peer.waiting import waiting_for
from veilsum.runtime.correspondence import Office
from veilsum.runtime.desk import ROWS, CourseDesk
from veilsum.runtime.letterbox import Letterbox
from veilsum.vertical.course import Prediction, Training, people_to_train, prediction_of
from veilsum.vertical.part import PART_FILE, Part
from veilsum.vertical.sides import table_of
from veilsum_aggregator.model.events import Ending, Step
from veilsum_aggregator.model.messages import Topic
from veilsum_aggregator.model.state import FULL
from veilsum_aggregator.round.ledger import Ledger

_PREDICTIONS = "predictions.csv"
_log = logging.getLogger(__name__)


def own_course(
    charter: Charter, membership: Membership, ledger: Ledger, us: str, data: Path | None, part: Path | None
) -> Training | Prediction | None:
    """None for a validator that has no table."""
    has_labels = us == ledger.created.founder
    if data is None:
        if has_labels or part:
            raise InputError("This party needs its table. Give --data.")
        return None
    if ledger.exchange and ledger.step not in (Step.FORMING, Step.ENDED) and us not in ledger.exchange.parties:
        raise InputError("The parties were fixed when the federation started, without this one. Found another.")
    table, folder = table_of(charter, data), membership.folder
    if not charter.predict:
        people, write = people_to_train(charter, table, has_labels=has_labels), partial(write_private, replace=True)
        return Training(charter, people, folder.name, folder / PART_FILE, write)
    own = Part.read(part or folder.with_name(charter.predict) / PART_FILE)
    return prediction_of(charter, table, own, partial(write_csv, output=folder / _PREDICTIONS), has_labels=has_labels)


@contextmanager
def open_desk(service: Service, course: Training | Prediction | None) -> Iterator[CourseDesk | None]:
    """A member with no table still passes the others' letters on."""
    follower, station = service.follower, service.station
    post = Post(follower, station, service.address)
    if course is None:
        with post.serving():
            yield None
        return
    with closing(Letterbox(station.membership.folder / "letters.sqlite")) as box:
        _require_same_rows(service, course, box)
        parts = service.account, follower.federation.domain, lambda: follower.ledger, box, station.blobs, post.carry
        with closing(Office(*parts)) as office, post.serving(office.take):
            yield CourseDesk(course, office, station.keyring.key())
        if follower.ledger.step == Step.ENDED:
            box.erase_kept()


def report_ending(service: Service) -> tuple[str | None, str | None]:
    """Where this party's part is, and where its predictions are."""
    ledger, folder, key = service.follower.ledger, service.station.membership.folder, service.station.keyring.key()
    assert ledger.exchange is not None
    if ledger.ending != Ending.COMPLETED:
        why = ledger.exchange.why_halted(key)
        raise RunError(
            f"{f'The parties cannot go on, since {why}' if why else waiting_for(ledger).why} "
            "`veilsum withdraw` takes the stake, once it has unbonded."
        )
    results, earned = ledger.exchange.results(key), ledger.members[service.address].earned_wei
    for whose, metrics in {"Together": results.metrics, "The label holder alone": results.alone}.items():
        if metrics:
            _log.info("%s, on held-out rows: %s.", whose, ", ".join(f"{k} {v:.4g}" for k, v in metrics.items()))
    if (worth := ledger.exchange.worths.get(service.address)) is not None:
        _log.info("This party's worth is %.3f, and it has earned %s.", worth / FULL, service.currency.show(earned))
    part, predictions = (str(path) if path.exists() else None for path in (folder / PART_FILE, folder / _PREDICTIONS))
    where = f" This party's part of the model is in {part}" if part else f" The predictions are in {predictions}"
    _log.info("The job is complete.%s", where if part or predictions else "")
    return part, predictions


def _require_same_rows(service: Service, course: Training | Prediction, box: Letterbox) -> None:
    exchange, began_with = service.follower.ledger.exchange, box.kept(ROWS)
    if exchange is None or not exchange.is_open:
        return
    if began_with not in (None, course.fingerprint):
        raise InputError(
            "This party began with other rows than --data has now, and the others' work rests on those. "
            "Start it again with the table that it had, or `veilsum leave`, which ends the run for all."
        )
    if began_with is None and service.address in exchange.commitments[Topic.ALIGNED]:
        raise InputError(
            "The chain shows work of this party, but its home has none of its letters. "
            "Run it from the home that it had, or `veilsum leave`, which ends the run for all."
        )
