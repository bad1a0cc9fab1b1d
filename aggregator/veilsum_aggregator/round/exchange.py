"""A vertical federation's one round: its parties, and what they have committed to. This needs no key and no blob.

Each party commits once the rows are aligned, and again at the end. The round is then paid, unless it has halted.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model import events
from veilsum_aggregator.model.events import Entry
from veilsum_aggregator.model.letters import MOST_LETTER_BYTES, MOST_PARTIES, Commitment, Letter, Remarks
from veilsum_aggregator.model.messages import BlobRef, Message, Topic
from veilsum_aggregator.model.state import FULL
from veilsum_aggregator.model.wire import MalformedError, decode

STAGES = (Topic.ALIGNED, Topic.UPDATE)


class Halt(NamedTuple):
    party: str
    why: str  # it follows the party's name
    remarks: bytes = b""


class Exchange:
    def __init__(self) -> None:
        self.box_keys: dict[str, bytes] = {}  # of the parties, in order. The first has the labels.
        self.inputs = b""
        self.commitments: dict[int, dict[str, Commitment]] = {stage: {} for stage in STAGES}
        self.halt: Halt | None = None
        self.changed_in_block = self.fixed_in_block = 0
        self._is_open = False

    @property
    def parties(self) -> list[str]:
        return list(self.box_keys)

    @property
    def is_complete(self) -> bool:
        return bool(self.box_keys) and not self.halt and not any(map(self.owing, STAGES))

    @property
    def is_open(self) -> bool:
        """Whether letters are still of any use."""
        return self._is_open and not self.halt and not self.is_complete

    @property
    def worths(self) -> dict[str, int]:
        """In thousandths, as the label holder gave them."""
        last = self.commitments[Topic.UPDATE].get(self.parties[0]) if self.box_keys else None
        return dict(zip(self.parties[1:], last.worths if last else (), strict=False))

    @property
    def indexes(self) -> list[BlobRef]:
        return [own.index for stage in self.commitments.values() for own in stage.values() if own.index]

    def owing(self, stage: Topic) -> tuple[str, ...]:
        return tuple(party for party in self.box_keys if party not in self.commitments[stage])

    def is_genuine(self, letter: Letter, signer: Callable[[Message], str | None]) -> bool:
        """Whether one party has signed it for another."""
        parties = self.parties
        fits = letter.sender != letter.addressee and max(letter.sender, letter.addressee) < len(parties)
        is_signed = fits and signer(letter.as_message(self.inputs)) == parties[letter.sender]
        return is_signed and letter.blob.size <= MOST_LETTER_BYTES

    def results(self, key: ViewingKey) -> Remarks:
        """The label holder's latest."""
        for stage in reversed(STAGES):
            for party, own in self.commitments[stage].items():
                if party == self.parties[0]:
                    return self._opened(own.remarks, party, key)
        return Remarks()

    def why_halted(self, key: ViewingKey | None = None) -> str | None:
        if self.halt is None:
            return None
        reason = self._opened(self.halt.remarks, self.halt.party, key).reason if key else ""
        reason = "".join(letter if letter.isprintable() else " " for letter in reason)
        return f"{self.halt.party} {self.halt.why}{f': {reason}' if reason else '.'}"

    def begin(self, inputs: bytes, founder: str, box_keys: Mapping[str, bytes], entry: Entry) -> None:
        """`box_keys` are those of the members that have data."""
        self.box_keys = dict(sorted(box_keys.items(), key=lambda item: item[0] != founder))
        self.inputs, self.changed_in_block, self._is_open = inputs, entry.block, True
        if founder not in box_keys or not 2 <= len(box_keys) <= MOST_PARTIES:
            self.halt = Halt(founder, f"was not among 2 to {MOST_PARTIES} members with a table at the start")

    def see(self, entry: Entry) -> None:
        match event := entry.event:
            case events.Posted() if self.is_open and event.sender in self.box_keys and event.message.topic in STAGES:
                self.changed_in_block = entry.block
                self.halt = self._hear(event) or self._disagreement()
            case events.Departed() if self.is_open and event.member in self.owing(Topic.UPDATE):
                self.halt, self.changed_in_block = Halt(event.member, "has left"), entry.block
            case events.SetFixed():
                self.fixed_in_block, self._is_open = entry.block, False
            case events.Voided() | events.Ended():
                self._is_open = False

    def _hear(self, posted: events.Posted) -> Halt | None:
        party, message, count = posted.sender, posted.message, len(self.box_keys)
        with suppress(MalformedError):
            own = decode(message.body, Commitment)
            if own.index is None:
                return Halt(party, "has stopped", own.remarks)
            worths = (count - 1) * (party == self.parties[0] and message.topic == Topic.UPDATE)
            fits = (message.inputs, len(own.sent), len(own.received)) == (self.inputs, count, count)
            if fits and len(own.worths) == worths and sum(own.worths) <= FULL and own.index.size <= MOST_LETTER_BYTES:
                self.commitments[message.topic][party] = own
                return None
        return Halt(party, "has posted something that is no commitment")

    def _disagreement(self) -> Halt | None:
        last, numbers = self.commitments[Topic.UPDATE], {party: number for number, party in enumerate(self.box_keys)}
        for sender, its in last.items():
            for addressee, other in last.items():
                if its.sent[numbers[addressee]] != other.received[numbers[sender]]:
                    return Halt(sender, f"and {addressee} have committed to different transcripts")
        return None

    def _opened(self, remarks: bytes, party: str, key: ViewingKey) -> Remarks:
        with suppress(MalformedError):
            return decode(key.unseal_body(remarks, self.inputs, party), Remarks)
        return Remarks()
