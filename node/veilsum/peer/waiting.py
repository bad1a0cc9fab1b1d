"""What a federation is waiting for, and from whom. It needs the chain, and no key."""

from collections.abc import Iterable, Set

import msgspec

from veilsum_aggregator.model.events import NOBODY, Ending, Step
from veilsum_aggregator.model.messages import Topic
from veilsum_aggregator.round.bureau import Bureau
from veilsum_aggregator.round.exchange import Exchange
from veilsum_aggregator.round.ledger import Ledger, Round

_DUTIES = {
    Topic.BOUND: "check the updates against the bound",
    Topic.REFERENCE: "sign which updates passed",
    Topic.SCORE: "score the updates",
    Topic.SET: "sign the set to be summed",
    Topic.SUM: "post shares of the sum, once the set's block is final",
    Topic.VOTE: "vote for the new model",
}
_ENDINGS = {
    Ending.COMPLETED: "The job is complete.",
    Ending.STALLED: "The federation ended, because too many rounds in a row stalled.",
    Ending.MOTION: "The validators ended the federation.",
    Ending.NEVER_FORMED: "The federation ended, because too few validators joined in time.",
}


class Waiting(msgspec.Struct, frozen=True):
    why: str
    members: tuple[str, ...] = ()


def waiting_for(ledger: Ledger, cohort: Set[str] | None = None) -> Waiting:
    """Only the viewing key shows which trainers were drawn."""
    if ledger.exchange and (why := ledger.exchange.why_halted()):
        return Waiting(f"The parties cannot go on, since {why} `veilsum audit` gives any reason.")
    if ledger.exchange and ledger.ending == Ending.STALLED:
        return Waiting("The federation ended, because a party or a seat missed the deadline.")
    if ledger.ending is not None:
        return Waiting(_ENDINGS[ledger.ending])
    if ledger.step == Step.FORMING and ledger.admitted:
        return Waiting("Those who were admitted have yet to join, with `veilsum peer`.", tuple(ledger.admitted))
    if ledger.step == Step.FORMING and ledger.validators < ledger.terms.seats:
        return Waiting("Too few validators are left to start, so the federation ends at its deadline.")
    if ledger.step == Step.FORMING:
        return Waiting("All have joined, and the founder's peer has yet to start.", (ledger.created.founder,))
    if ledger.round is None:
        return Waiting("The federation is paused, until its deadline or a vote to resume.")
    if ledger.bureau:
        return _waiting_at(ledger.bureau, ledger.round, ledger)
    if ledger.exchange:
        return _waiting_among(ledger.exchange, ledger.round, ledger)
    return _waiting_in(ledger.round, ledger, cohort)


def _waiting_among(exchange: Exchange, round_: Round, ledger: Ledger) -> Waiting:
    if parties := exchange.owing(Topic.ALIGNED):
        return Waiting("The parties are finding the rows that they share.", parties)
    if parties := exchange.owing(Topic.UPDATE):
        return Waiting("The rows are aligned, and the parties are at work.", parties)
    return _settling("the parties' pay", round_, ledger)


def _waiting_at(bureau: Bureau, round_: Round, ledger: Ledger) -> Waiting:
    if bureau.is_idle:
        return Waiting("No query is open. `veilsum query` asks one.")
    if (query := bureau.current) and query.state == "open":
        return Waiting(f"Members have yet to answer query {query.number}.", query.silent)
    return _settling(f"query {query.number}" if query else "an empty round", round_, ledger)


def _settling(matter: str, round_: Round, ledger: Ledger) -> Waiting:
    topic = Topic.SET if ledger.step < Step.SUM else Topic.VOTE
    owing = tuple(seat for seat in ledger.seats if seat != NOBODY and (seat, topic) not in round_.posted)
    return Waiting(f"A quorum of {ledger.terms.quorum} seats has yet to settle {matter}.", owing)


def _waiting_in(round_: Round, ledger: Ledger, cohort: Set[str] | None) -> Waiting:
    expected = [address for address in round_.trainers if not cohort or address in cohort]
    seats = [seat for seat in ledger.seats if seat != NOBODY]

    def owing(topic: Topic, members: Iterable[str] = seats) -> tuple[str, ...]:
        return tuple(address for address in members if (address, topic) not in round_.posted)

    def has_quorum(topic: Topic) -> bool:
        return len(seats) - len(owing(topic)) >= ledger.terms.quorum

    if round_.ceremony.pieces is None:
        topic = Topic.CONFIRM if round_.ceremony.can_confirm else Topic.DEAL
        return Waiting("The committee has yet to make this term's keys.", owing(topic))
    begun = [topic for topic in _DUTIES if owing(topic) != tuple(seats)]
    if ledger.step == Step.SUBMIT and not begun and (trainers := owing(Topic.UPDATE, expected)):
        drawing = any(topic == Topic.DRAW for _, topic in round_.posted)
        return Waiting(f"{'The drawn trainers' if drawing else 'Trainers'} have yet to post their updates.", trainers)
    topic = max([*begun, Topic.SUM if ledger.step >= Step.SUM else Topic.BOUND])
    if has_quorum(topic):
        following = {Topic.REFERENCE: Topic.SCORE, Topic.SCORE: Topic.SET, Topic.SUM: Topic.VOTE}
        if topic not in following:
            return Waiting(f"A quorum of seats could {_DUTIES[topic]}, and the next step is due.", owing(topic))
        topic = following[topic]
    return Waiting(f"A quorum of {ledger.terms.quorum} seats has yet to {_DUTIES[topic]}.", owing(topic))
