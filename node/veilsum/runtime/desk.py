"""Running a party's course, a stage at a time, and turning each into what the party commits on chain."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from veilsum.errors import InputError
from veilsum.peer.actions import Draft
from veilsum.runtime.correspondence import ClosedError, Correspondence, Office
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model.letters import MOST_REASON_LENGTH, Commitment, Index, Remarks, head_of
from veilsum_aggregator.model.messages import Topic
from veilsum_aggregator.model.wire import MalformedError, encode
from veilsum_aggregator.round.exchange import Exchange

if TYPE_CHECKING:
    from veilsum.vertical.course import Prediction, Training

ROWS = "rows"  # the name under which a party keeps the fingerprint of those that it began with
_UNFIT = "Its shared rows do not meet the job's conditions, and its own log says why."
_log = logging.getLogger(__name__)


@dataclass
class CourseDesk:
    course: "Training | Prediction"
    office: Office
    key: ViewingKey
    _aligned: tuple[Correspondence, list[int]] | None = field(default=None, init=False)  # it spares a replay

    def open(self) -> None:
        self.office.open()

    def commitment(self, stage: Topic, exchange: Exchange) -> Draft | None:
        if self.office.box.kept(ROWS) is None:
            self.office.box.keep(ROWS, self.course.fingerprint)
        try:
            return Draft(encode(self._work(stage, exchange)))
        except ClosedError:
            return None
        except InputError as error:
            _log.warning("This party cannot go on. %s", error)
            # Once rows are aligned, the cause would tell the others about those people's labels or columns.
            reason = str(error) if stage == Topic.ALIGNED else _UNFIT
        except MalformedError as error:
            reason = f"Another party's message is unusable: {error}."
        return Draft(encode(Commitment(1, self._sealed(Remarks(reason[:MOST_REASON_LENGTH]), exchange))))

    def _work(self, stage: Topic, exchange: Exchange) -> Commitment:
        aligned, self._aligned = self._aligned, None
        link, places = aligned or (link := Correspondence(self.office), self.course.align(link))
        if stage == Topic.ALIGNED:
            _log.info("The parties share %d of this party's %d rows.", len(places), len(self.course.people.ids))
            commitment = self._committed(link, Remarks("", len(places)), (), exchange)
            self._aligned = link, places
            return commitment
        result = self.course.finish(link, places)
        return self._committed(link, Remarks("", len(places), result.metrics, result.alone), result.worths, exchange)

    def _committed(
        self, link: Correspondence, remarks: Remarks, worths: Sequence[int], exchange: Exchange
    ) -> Commitment:
        index = self.office.blobs.under(self.key).store(encode(Index(1, tuple(link.letters))))
        sent = tuple(head_of(link.letters, link.me, other) for other in range(link.parties))
        received = tuple(head_of(link.letters, other, link.me) for other in range(link.parties))
        return Commitment(1, self._sealed(remarks, exchange), index, sent, received, tuple(worths))

    def _sealed(self, remarks: Remarks, exchange: Exchange) -> bytes:
        return self.key.seal_body(encode(remarks), exchange.inputs, self.office.account.address.lower())
