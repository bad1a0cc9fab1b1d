"""The computing behind each message. It runs off the loop, on parts of the transcript that no longer change."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial

from veilsum.peer.actions import BlobAccess, Draft, Peer
from veilsum.peer.turns import Turn
from veilsum_aggregator.jobs.restart import memory_for
from veilsum_aggregator.model.interfaces import CannotContributeError, CannotJudgeError, Hidden, Judge, Seat, Veil
from veilsum_aggregator.model.messages import ACCOUNT, BlobRef, EnclosingSubmission, Submission, Topic
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.questions import Survey
from veilsum_aggregator.model.roll import with_attendance
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError, encode
from veilsum_aggregator.round.settle import settle
from veilsum_aggregator.round.transcript import Transcript
from veilsum_aggregator.veils import pieces
from veilsum_aggregator.veils.committee import CommitteeVeil


def deal(peer: Peer, term: pieces.Term, blobs: BlobAccess) -> Draft:
    seat_key = peer.entropy(pieces.KEY_BYTES)
    handover = term.deal(term.seats.index(peer.address), pieces.public_key(seat_key), peer.entropy)
    return Draft(encode(handover), seat_key=seat_key)


def confirm(peer: Peer, ceremony: pieces.Ceremony, seat_key: bytes, blobs: BlobAccess) -> Draft:
    term = ceremony.term
    return Draft(encode(term.confirm(term.seats.index(peer.address), seat_key, ceremony.first_deals)))


def draw(transcript: Transcript, seat: Seat, blobs: BlobAccess) -> Draft:
    return _sealed(transcript, Topic.DRAW, seat, _draw_share(transcript, Topic.DRAW, seat))


def update(peer: Peer, transcript: Transcript, memory: State, turn: Turn | None, blobs: BlobAccess) -> Draft:
    assert peer.trainer is not None
    assert transcript.pieces is not None
    plan, veil, state, enclosure = transcript.plan, transcript.scheme.veil, transcript.before.state, b""
    memory = with_attendance(memory_for(state, memory, peer.entropy), state, transcript.round.trainers[peer.address])
    # An empty body says that we sit this round out, so that nobody waits for us.
    try:
        if turn:
            vectors, memory, enclosure = turn.contribute(peer, transcript, memory, blobs)
        else:
            vectors, memory = peer.trainer.contribute(state, plan, memory)
        context = transcript.context(peer.address)
        ephemeral_key, blocks = veil.hide(vectors, plan, transcript.pieces, context, peer.entropy)
    except CannotContributeError as reason:
        return Draft(b"", remark=str(reason))
    except MalformedError as error:
        return Draft(b"", remark=f"it cannot use the round's model or keys: {error}")
    submission = Submission(blobs.store_blocks(blocks, veil.update_bytes(plan)), ephemeral_key)
    if transcript.scheme.accounted and ACCOUNT in memory.facts:
        account, inputs = encode(memory.facts[ACCOUNT]), transcript.inputs[Topic.UPDATE]
        enclosure = transcript.viewing_key.seal_body(account, inputs, peer.address)
    if enclosure:
        submission = EnclosingSubmission(submission.blob, ephemeral_key, enclosure)
    return Draft(encode(submission), memory=memory)


def check(peer: Peer, transcript: Transcript, seat: Seat, fetched: Set[BlobRef], blobs: BlobAccess) -> Draft:
    here = [sender for sender, submission in transcript.submissions.items() if submission.blob in fetched]
    updates = {sender: hidden(transcript, sender, blobs) for sender in here}
    veil = _having_read(peer, transcript, seat, list(updates.values()), transcript.survey_of(tuple(here)))

    def share(sender: str) -> bytes | None:
        if sender not in updates:
            return None
        try:
            return veil.check(updates[sender], transcript.plan, seat, transcript.inputs[Topic.BOUND])
        except MalformedError:
            return None

    shares = [share(sender) for sender in transcript.submissions]
    body = (shares, _draw_share(transcript, Topic.BOUND, seat)) if transcript.plan.noise else shares
    return _sealed(transcript, Topic.BOUND, seat, body)


def score(peer: Peer, transcript: Transcript, seat: Seat, blobs: BlobAccess) -> Draft:
    assert transcript.survey is not None
    updates = [hidden(transcript, sender, blobs) for sender in transcript.passed]
    veil = _having_read(peer, transcript, seat, updates, transcript.survey)
    shares = veil.score(updates, transcript.survey, transcript.plan, seat, transcript.inputs[Topic.SCORE])
    return _sealed(transcript, Topic.SCORE, seat, shares)


def losses(peer: Peer, transcript: Transcript, seat: Seat, blobs: BlobAccess) -> Draft:
    appraiser, veil, plan = transcript.scheme.appraiser, transcript.scheme.veil, transcript.plan
    assert appraiser is not None
    assert isinstance(veil, CommitteeVeil)
    updates = [partial(veil.read, hidden(transcript, sender, blobs), plan, seat) for sender in transcript.passed]
    state = transcript.before.state
    return _opinion(peer, transcript, Topic.LOSSES, lambda judge: appraiser.opinion(judge, state, plan, updates))


def add(peer: Peer, transcript: Transcript, seat: Seat, blobs: BlobAccess) -> Draft:
    assert transcript.selection is not None
    plan, veil = transcript.plan, peer.workings(transcript).veil
    blocks = veil.add((hidden(transcript, sender, blobs) for sender in transcript.selection.chosen), plan, seat)
    return Draft(encode(blobs.store_blocks(blocks, veil.sum_bytes(plan))), opens=transcript.before.state.hash)


def veto(peer: Peer, transcript: Transcript, sum_shares: Mapping[int, BlobRef], blobs: BlobAccess) -> Draft | None:
    job, state = transcript.scheme.veto, transcript.before.state
    assert job is not None
    if (total := _open_sum(peer, transcript, sum_shares, blobs)) is None:
        return None
    candidate = job.advance(state, transcript.plan, total)
    return _opinion(peer, transcript, Topic.VETO, lambda judge: job.objects(judge, state, candidate))


def vote(peer: Peer, transcript: Transcript, sum_shares: Mapping[int, BlobRef], blobs: BlobAccess) -> Draft | None:
    if (total := _open_sum(peer, transcript, sum_shares, blobs)) is None:
        return None
    settlement = settle(transcript, total)
    del total  # it is as large as the model
    outcome = settlement.outcome(blobs.store(*settlement.after.pieces()))
    return Draft(outcome.vote(), outcome=outcome)


def hidden(transcript: Transcript, sender: str, blobs: BlobAccess) -> Hidden:
    submission, seated = transcript.submissions[sender], sender in transcript.round.seats
    blob, signs = submission.blob, transcript.givers.get(sender)
    return Hidden(transcript.context(sender), submission.ephemeral_key, blob.sha256, blobs.reader(blob), seated, signs)


def endorse(body: bytes, blobs: BlobAccess) -> Draft:
    return Draft(body)


def _having_read(
    peer: Peer, transcript: Transcript, seat: Seat, updates: Sequence[Hidden], survey: Survey | None
) -> Veil:
    workings = peer.workings(transcript)
    workings.veil = workings.veil.having_read(updates, survey, transcript.plan, seat, peer.room)
    return workings.veil


def _open_sum(
    peer: Peer, transcript: Transcript, sum_shares: Mapping[int, BlobRef], blobs: BlobAccess
) -> Vectors | None:
    readers = {seat: blobs.reader(blob) for seat, blob in sum_shares.items()}
    arguments = transcript.scheme.veil, readers, replace(transcript.plan, scoring=None)
    return peer.room.run(_sum_of, *arguments) if peer.room else _sum_of(*arguments)


def _sum_of(veil: Veil, readers: Mapping[int, Callable[[], Iterable[bytes]]], plan: Plan) -> Vectors | None:
    """The fewest shares open it unless one is false. Naming who lied is left to the audit."""
    for count in sorted({veil.sum_quorum, len(readers)}):
        if opened := veil.open_sum({seat: read() for seat, read in list(readers.items())[:count]}, plan):
            return opened.value
    return None


def _opinion(peer: Peer, transcript: Transcript, topic: Topic, form: Callable[[Judge], object]) -> Draft:
    """A seat with none says so, and nobody waits for it."""
    opinion, remark, round_ = None, "", transcript.round
    has_withdrawn = peer.address in round_.enrolled and peer.address not in round_.trainers
    try:
        opinion = form(peer.judge) if peer.judge and not has_withdrawn else None
    except CannotJudgeError as reason:
        remark = str(reason)
    return Draft(
        transcript.viewing_key.seal_body(encode(opinion), transcript.inputs[topic], peer.address), remark=remark
    )


def _draw_share(transcript: Transcript, topic: Topic, seat: Seat) -> list[tuple[int, bytes]]:
    return sorted(pieces.draw_share(seat, transcript.inputs[topic]).items())


def _sealed(transcript: Transcript, topic: Topic, seat: Seat, shares: object) -> Draft:
    sender = transcript.round.seats[seat.index]
    return Draft(transcript.viewing_key.seal_body(encode(shares), transcript.inputs[topic], sender))
