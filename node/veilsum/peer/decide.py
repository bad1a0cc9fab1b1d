"""A peer's next actions, from the current view and its journal alone.

Nothing here remembers an earlier call, so a restart takes the same path as any other moment. A
message is computed once and journalled, and from then on is only ever sent again as it stands.

What cannot be taken back rests on final blocks alone. A share or an erased key outlives its block.
So do the signatures that fix, abandon or finalise a round: the contract takes them on any branch,
even one that lacks the messages behind them, where nobody could finish or audit that round.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from veilsum.peer import work
from veilsum.peer.accusing import accusations
from veilsum.peer.actions import Action, BlobAccess, Call, Draft, Erase, Fetch, Journal, Peer, View
from veilsum.peer.lending import Clerk
from veilsum.peer.party import Party
from veilsum.peer.speaking import GRACES_PER_STEP, Speaker
from veilsum.peer.turns import Turn
from veilsum_aggregator.model.events import Step
from veilsum_aggregator.model.interfaces import Seat
from veilsum_aggregator.model.messages import BlobRef, Topic
from veilsum_aggregator.model.wire import MalformedError, decode
from veilsum_aggregator.round.ledger import Ledger
from veilsum_aggregator.round.poll import Poll
from veilsum_aggregator.round.transcript import Transcript

_FETCHES_PER_STEP = 20
_POLL_WAITS_PER_STEP = 5  # once a majority has given its opinions, the rest have this fraction of a step
_TURNS = 8
_NO_MORE_ROUNDS = 2**32


def decide(peer: Peer, view: View, journal: Journal) -> list[Action]:
    ledger, member = view.ledger, view.ledger.members.get(peer.address)
    actions: list[Action] = [*accusations(peer.address, ledger)]
    if member and member.validator:
        actions += _erase_spent_keys(peer.address, view, journal)
    if ledger.step == Step.ENDED:
        return actions
    if member and ledger.round and (member.active or peer.address in ledger.seats):
        look = peer, view, ledger.round, journal
        if ledger.exchange:
            actions += Party(*look).actions(ledger.exchange)
        else:
            actions += Clerk(*look).actions(ledger.bureau) if ledger.bureau else _Look(*look).actions()
    founding = ledger.step == Step.FORMING and peer.address == ledger.created.founder
    if founding and not ledger.admitted and ledger.validators >= ledger.terms.seats:
        actions.append(Call("start", ()))
    if (due_at := ledger.due_at) is None:
        return actions
    # In turns, so that a late step does not cost every member a transaction.
    turn_s = (member.number % _TURNS if member else _TURNS) * ledger.terms.step_s // GRACES_PER_STEP
    return [*actions, Call("moveOn", (), not_before=due_at + 1 + turn_s)]


def awaited_block(ledger: Ledger, transcript: Transcript | None) -> int:
    """The newest block on whose finality any action can depend."""
    blocks = [ledger.ended_in_block, ledger.round.began_in_block if ledger.round else 0]
    if ledger.bureau:
        blocks.append(ledger.bureau.awaited_block)
    if ledger.exchange:
        blocks += [ledger.exchange.changed_in_block, ledger.exchange.fixed_in_block]
    if transcript:
        blocks += [transcript.decided_in_block, transcript.fixed_in_block, *transcript.shared_in_block.values()]
        blocks += [transcript.veto.closed_in_block or 0] if transcript.veto else []
    return max(blocks)


def _erase_spent_keys(address: str, view: View, journal: Journal) -> Iterator[Erase]:
    ledger = view.ledger
    if ledger.step == Step.ENDED and view.is_final(ledger.ended_in_block):
        spent = journal.seat_keys_before(_NO_MORE_ROUNDS)
    elif ledger.round and ledger.ceremony and view.is_final(ledger.round.began_in_block):
        in_use = {ledger.members[address].seat_key, *ledger.round.ceremony.term.seat_keys}
        spent = journal.seat_keys_before(ledger.round.number) - in_use - set(ledger.ceremony.term.seat_keys)
    else:
        return
    if spent:
        yield Erase(spent)


class _Look(Speaker):
    """One look at a round in progress."""

    def actions(self) -> Iterator[Action]:
        address, transcript = self.peer.address, self.view.transcript
        if address in self.round.seats:
            yield from self._deal_keys()
        if transcript is None:
            with suppress(MalformedError):
                yield from self._fetch([decode(self.round.checkpoint, BlobRef)])
            return
        if address in transcript.cohort and not transcript.submissions_closed and self._owes(Topic.UPDATE):
            yield from self._train(transcript)
        if address in self.round.seats:
            yield from self._validate(transcript)
        if address in self.view.ledger.seats and Topic.VOTE in transcript.inputs:
            yield from self._vote(transcript)

    def _deal_keys(self) -> Iterator[Action]:
        ceremony, seat_key = self.round.ceremony, self._seat_key()
        term = ceremony.term
        # Even once the pieces have started, since a deal is what replaces the seat key.
        if term.seats.index(self.peer.address) not in ceremony.dealers:
            yield from self._say(Topic.DEAL, term.inputs, partial(work.deal, self.peer, term))
        # A late confirmation is of no use, but a seat that skips what others said would count as absent.
        others_confirmed = any((seat, Topic.CONFIRM) in self.round.posted for seat in term.seats)
        if ceremony.can_confirm and seat_key and (ceremony.pieces is None or others_confirmed):
            yield from self._say(Topic.CONFIRM, term.inputs, partial(work.confirm, self.peer, ceremony, seat_key))

    def _train(self, transcript: Transcript) -> Iterator[Action]:
        if self.peer.trainer is None or self.view.ledger.members[self.peer.address].forgotten:
            return self._say(Topic.UPDATE, transcript.inputs[Topic.UPDATE], partial(work.endorse, b""))
        turn = Turn.of(self.peer.address, self.view, transcript) if transcript.order else None

        def train(blobs: BlobAccess) -> Draft:
            return work.update(self.peer, transcript, self.journal.memory(), turn, blobs)

        if turn and turn.handoff and turn.handoff.blob not in self.view.fetched:
            return self._fetch([turn.handoff.blob])
        return self._say(Topic.UPDATE, transcript.inputs[Topic.UPDATE], train, None, turn.not_before if turn else 0)

    def _validate(self, transcript: Transcript) -> Iterator[Action]:
        inputs, fetched, missing = transcript.inputs, self.view.fetched, self.view.missing
        blobs = {sender: submission.blob for sender, submission in transcript.submissions.items()}
        # Promise 5: a sum from this state was opened before, and a reorganisation has undone that round.
        may_open = self.journal.opened_set(transcript.before.state.hash) in (None, transcript.expected.get(Topic.SET))
        decided = self.view.is_final(transcript.decided_in_block)

        if Topic.DRAW in inputs and Topic.SUM not in inputs:
            yield from self._share(transcript, Topic.DRAW, work.draw)
        if Topic.SUM not in inputs and Topic.ABANDON not in inputs:
            # Each is tried as it arrives and until submissions close. One that passed is tried until it is here.
            wanted = transcript.passed if transcript.submissions_closed else blobs
            yield from self._fetch(blob for sender, blob in blobs.items() if blob not in missing or sender in wanted)
            if Topic.BOUND in inputs and all(blob in fetched or blob in missing for blob in blobs.values()):
                yield from self._share(transcript, Topic.BOUND, partial(work.check, self.peer), frozenset(fetched))
            yield from self._endorse(transcript, Topic.REFERENCE)
            if Topic.SCORE in inputs and all(blobs[sender] in fetched for sender in transcript.passed):
                yield from self._share(transcript, Topic.SCORE, partial(work.score, self.peer))
                if transcript.losses and transcript.losses.is_open:
                    yield from self._share(transcript, Topic.LOSSES, partial(work.losses, self.peer))
            yield from self._close(transcript, transcript.losses)
            if Topic.SET in inputs and decided and may_open:
                yield from self._endorse(transcript, Topic.SET)
                set_hash = transcript.expected[Topic.SET]
                yield from self._certify(transcript, Topic.SET, set_hash, "fix", inputs[Topic.SET], set_hash)
        if Topic.ABANDON in inputs and decided:
            yield from self._endorse(transcript, Topic.ABANDON)
            reason = transcript.expected[Topic.ABANDON]
            yield from self._certify(transcript, Topic.ABANDON, reason, "abandon", inputs[Topic.ABANDON], reason[0])
        if Topic.SUM in inputs and transcript.selection and may_open:
            chosen = [blobs[sender] for sender in transcript.selection.chosen]
            yield from self._fetch(chosen)
            # A share outlives its block. Were that replaced, the others could fix a second set, unaware of ours.
            if all(blob in fetched for blob in chosen) and self.view.is_final(transcript.fixed_in_block):
                yield from self._share(transcript, Topic.SUM, partial(work.add, self.peer))

    def _vote(self, transcript: Transcript) -> Iterator[Action]:
        yield from self._fetch(transcript.sum_shares.values())
        shares = {
            seat: blob
            for seat, blob in transcript.sum_shares.items()
            if blob in self.view.fetched and self.view.is_final(transcript.shared_in_block[seat])
        }
        can_open, poll = len(shares) >= transcript.scheme.veil.sum_quorum, transcript.veto
        if poll and poll.is_open:
            if can_open:
                judging = partial(work.veto, self.peer, transcript, shares)
                yield from self._say(Topic.VETO, transcript.inputs[Topic.VETO], judging, attempt=frozenset(shares))
            yield from self._close(transcript, poll)
        elif can_open and (poll is None or self.view.is_final(poll.closed_in_block or 0)):
            voting = partial(work.vote, self.peer, transcript, shares)
            yield from self._say(Topic.VOTE, transcript.inputs[Topic.VOTE], voting, attempt=frozenset(shares))
        if outcome := self.journal.outcome(self.round.number):
            vote = self.journal.said(self.round.number)[Topic.VOTE].body
            yield from self._certify(transcript, Topic.VOTE, vote, "finalize", outcome)

    def _close(self, transcript: Transcript, poll: Poll[Any] | None) -> Iterator[Action]:
        """Say that we wait no longer for the missing opinions. Never while ours is among them."""
        if poll and poll.is_open and poll.majority_at is not None and self.peer.address in poll.spoken:
            due = poll.majority_at + self.view.ledger.terms.step_s // _POLL_WAITS_PER_STEP
            yield from self._say(poll.closing, transcript.inputs[poll.closing], partial(work.endorse, b""), None, due)

    def _endorse(self, transcript: Transcript, topic: Topic) -> Iterator[Action]:
        if topic in transcript.expected:
            yield from self._say(topic, transcript.inputs[topic], partial(work.endorse, transcript.expected[topic]))

    def _share(
        self, transcript: Transcript, topic: Topic, job: Callable[..., Draft], *arguments: object
    ) -> Iterator[Action]:
        """Say something that takes the piece keys."""

        def with_keys(blobs: BlobAccess) -> Draft | None:
            workings = self.peer.workings(transcript)
            seat = workings.seat = workings.seat or self._unlock()
            return job(transcript, seat, *arguments, blobs) if seat else None

        return self._say(topic, transcript.inputs[topic], with_keys)

    def _certify(
        self, transcript: Transcript, topic: Topic, body: bytes, function: str, *arguments: object
    ) -> Iterator[Call]:
        return self._hand_in(transcript.signers(topic, body, self.view.ledger.seats), topic, function, *arguments)

    def _fetch(self, blobs: Iterable[BlobRef]) -> Iterator[Fetch]:
        pause_s = 1 + self.view.ledger.terms.step_s // _FETCHES_PER_STEP
        for blob in blobs:
            if blob not in self.view.fetched:
                yield Fetch(blob, self.view.missing[blob] + pause_s if blob in self.view.missing else 0)

    def _seat_key(self) -> bytes | None:
        term = self.round.ceremony.term
        return self.journal.seat_key(term.seat_keys[term.seats.index(self.peer.address)])

    def _unlock(self) -> Seat | None:
        ceremony, seat_key = self.round.ceremony, self._seat_key()
        if ceremony.pieces is None or seat_key is None:
            return None
        return ceremony.term.unlock(
            self.round.seats.index(self.peer.address), seat_key, ceremony.pieces, ceremony.handovers
        )
