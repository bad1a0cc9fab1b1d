"""One round's state machine. It takes the round's log and does no I/O.

A topic is *open* once `inputs` holds its hash: all that its messages depend on is then settled. A
message counts only if it names those inputs, and each step closes at a place that the log alone
decides. So every reader of the same log reaches the same verdicts, whenever it reads.

The order of opening is what keeps updates hidden: SCORE opens only after a quorum has signed the
reference, and SUM only after the contract has fixed the set.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from veilsum_aggregator.jobs.evaluation import briefed
from veilsum_aggregator.jobs.restart import in_lineage
from veilsum_aggregator.model import events
from veilsum_aggregator.model.events import NOBODY, Entry, MotionKind, Step
from veilsum_aggregator.model.interfaces import Answers, Panel, RuleError, Verdict
from veilsum_aggregator.model.messages import BlobRef, Message, Submission, Topic, VoidReason
from veilsum_aggregator.model.questions import Survey
from veilsum_aggregator.model.roll import COHORT
from veilsum_aggregator.model.state import Checkpoint, Standings
from veilsum_aggregator.model.wire import MalformedError, digest
from veilsum_aggregator.round import selection, statements
from veilsum_aggregator.round.bodies import Body
from veilsum_aggregator.round.ledger import PiecesStarted, Round
from veilsum_aggregator.round.openings import Openings
from veilsum_aggregator.round.poll import Poll, is_vetoed
from veilsum_aggregator.round.scheme import Scheme
from veilsum_aggregator.veils.pieces import open_draw


class Transcript:
    def __init__(self, scheme: Scheme, round_: Round, before: Checkpoint) -> None:
        state = in_lineage(before.state, round_.lineage)
        before = replace(before, state=briefed(state, is_last=round_.is_last, has_closed=round_.has_closed))
        plan = scheme.job.plan(before.state)
        if plan is None:
            raise MalformedError("a round began after the job had finished")
        self.scheme, self.round, self.before, self.plan = scheme, round_, before, plan
        self.viewing_key = scheme.keyring.key(round_.key_id)
        self.inputs: dict[Topic, bytes] = {}
        self.expected: dict[Topic, bytes] = {}  # the body to sign, for topics on which all must say the same
        self.said: defaultdict[int, dict[str, tuple[Message, int]]] = defaultdict(dict)  # with the time, in order

        self.pieces: tuple[bytes, ...] | None = None
        self.cohort: frozenset[str] = frozenset()
        self.order: tuple[str, ...] = ()  # of the cohort, where it trains in turn
        self.submissions: dict[str, Submission] = {}  # in the members' order, once submissions close
        self.dropped: dict[str, str] = {}  # updates that never reach the rule, and why
        self.passed: tuple[str, ...] = ()
        self.survey: Survey | None = None  # what the rule asks about them
        self.answers: Answers = ()
        self.selection: selection.Selection | None = None
        self.givers: dict[str, bytes] = {}  # whose noise goes into the sum, with the seed of its signs
        self.sum_shares: dict[int, BlobRef] = {}
        self.losses: Poll[list[int]] | None = None  # opens with the scores
        self.veto: Poll[bool] | None = None  # opens with the sum
        self.rule_failure = ""
        # The contract counts rounds to spare after a return, so the outcome must then say which is the last.
        self.ends_lineage = round_.is_last and round_.lineage > 0

        # What cannot be taken back waits until these blocks are final.
        self.decided_in_block = 0  # the log has led to a set, or to abandoning the round
        self.fixed_in_block = 0
        self.shared_in_block: dict[int, int] = {}  # by seat, for its share of the sum

        self.openings = Openings(scheme.veil)
        self._draw_shares: dict[int, dict[int, bytes]] = {}
        self._sign_shares: dict[int, dict[int, bytes]] = {}
        self._step = Step.SUBMIT
        self._read = 0
        self._block = round_.began_in_block

    def follow(self) -> "Transcript":
        """Take in what the round's log has gained."""
        for item in self.round.log[self._read :]:
            if isinstance(item, Entry):
                self._block = item.block
            match item:
                case PiecesStarted():
                    self._start(item.pieces)
                case Entry(event=events.Posted() as posted):
                    self._hear(posted.sender, posted.message, item.at)
                case Entry(event=events.StepBegan() as began):
                    self._step = began.step
                case Entry(event=events.SetFixed() as fixed):
                    self._fix(fixed)
                case Entry(event=events.Carried() as carried) if Topic.SUM not in self.inputs:
                    self.ends_lineage &= carried.motion.kind != MotionKind.EXTEND
                case Entry(event=events.Seated()) if self.veto:
                    self.veto.close(self._block)  # a deadline has passed, and any committee must be able to finish
            self._advance()
        self._read = len(self.round.log)
        return self

    @property
    def vetoed(self) -> bool:
        return self.veto is not None and is_vetoed(list(self.veto.opinions.values()), len(self.round.seats))

    def context(self, sender: str) -> bytes:
        return digest("masks", self.inputs[Topic.UPDATE], sender)

    def survey_of(self, passed: tuple[str, ...]) -> Survey | None:
        """What the rule asks, if just these updates pass the bound."""
        asks = self.scheme.opens_scores(self.plan) and len(passed) >= self.scheme.veil.min_updates
        return self.scheme.rule.ask(self._panel(passed)) if self.scheme.rule and asks else None

    def signers(self, topic: Topic, body: bytes, seats: Collection[str]) -> dict[str, tuple[Message, int]]:
        return {sender: said for sender, said in self.said[topic].items() if sender in seats and said[0].body == body}

    def _start(self, pieces: tuple[bytes, ...]) -> None:
        self.pieces = pieces
        if fixed := set(self.before.state.facts.get(COHORT, ())):
            self._open_submissions(frozenset(a for a, number in self.round.trainers.items() if number in fixed))
        elif self._sample_size < len(self.round.trainers) or self.plan.in_turn:
            self.inputs[Topic.DRAW] = digest("draw inputs", self.round.inputs, pieces)
        else:
            self._open_submissions(frozenset().union(*self._groups(self.round.trainers)))

    def _open_submissions(self, cohort: frozenset[str]) -> None:
        self.cohort = cohort
        self.inputs[Topic.UPDATE] = digest("update inputs", self.round.inputs, self.pieces)

    def _hear(self, sender: str, message: Message, at: int) -> None:
        topic = next((topic for topic in self.inputs if topic == message.topic), None)
        if topic is None or message.inputs != self.inputs[topic]:
            return
        if topic > Topic.ABANDON:
            self._hear_opinion(sender, message, at)
            return
        if topic == Topic.UPDATE:
            allowed = sender in self.cohort and not self.submissions_closed
        elif topic == Topic.VOTE:
            allowed = True  # the seats may change before the vote, so signers are sifted when counted
        else:
            allowed = sender in self.round.seats and (topic == Topic.SUM or Topic.SUM not in self.inputs)
        if allowed:
            self.said[topic][sender] = message, at
            with suppress(MalformedError):  # the sender has spoken, and said nothing of use
                self._read_body(topic, sender, message)

    def _hear_opinion(self, sender: str, message: Message, at: int) -> None:
        """Whatever is not an opinion is an abstention."""
        opinion: Any = None
        body = Body(message, sender, self.viewing_key)
        with suppress(MalformedError):
            if message.topic == Topic.VETO:
                opinion = body.objects()
            elif message.topic == Topic.LOSSES:
                opinion = body.losses(len(self.passed))
        for poll in (self.losses, self.veto):
            if poll and message.topic in (poll.topic, poll.closing):
                poll.hear(sender, message.topic, opinion, at, self._block)

    def _open_poll(self, topic: Topic, closing: Topic, about: bytes) -> Poll[Any]:
        self.inputs[topic] = self.inputs[closing] = digest("poll", topic, about)
        return Poll(topic, closing, self.round.seats)

    def _read_body(self, topic: Topic, sender: str, message: Message) -> None:
        body, veil, seat = Body(message, sender, self.viewing_key), self.scheme.veil, self.round.seats.index
        if topic == Topic.UPDATE and message.body:
            self.dropped[sender] = "its message is malformed"
            encloses = self.scheme.accounted or self.plan.in_turn
            self.submissions[sender] = body.submission(veil.update_bytes(self.plan), encloses=encloses)
            del self.dropped[sender]
        elif topic == Topic.DRAW:
            self._draw_shares[seat(sender)] = body.draw_shares()
        elif topic == Topic.BOUND and self.plan.noise:
            checks, self._sign_shares[seat(sender)] = body.bound_and_draw_shares(len(self.submissions))
            self.openings.bound_shares[seat(sender)] = checks
        elif topic == Topic.BOUND:
            self.openings.bound_shares[seat(sender)] = body.bound_shares(len(self.submissions))
        elif topic == Topic.SCORE and self.survey:
            shares_each = [len(list(self.survey.bundles(place))) for place in range(len(self.passed))]
            self.openings.score_shares[seat(sender)] = body.score_shares(shares_each)
        elif topic == Topic.SUM:
            self.sum_shares[seat(sender)] = body.sum_share(veil.sum_bytes(self.plan))
            self.shared_in_block[seat(sender)] = self._block

    @property
    def submissions_closed(self) -> bool:
        return Topic.BOUND in self.inputs or Topic.ABANDON in self.inputs

    @property
    def min_updates(self) -> int:
        return max(self.scheme.min_updates(self.plan), len(self.before.state.facts.get(COHORT, ())))

    @property
    def _fewest_summed(self) -> int:
        posted = self.scheme.group * len(self._groups(self.submissions))
        return selection.fewest_summed(posted, self.min_updates)

    @property
    def _sample_size(self) -> int:
        most = self.scheme.rule.most_updates if self.scheme.rule else None
        return selection.sample_size(self.plan.sample, len(self.round.trainers), most)

    def _groups(self, present: Collection[str]) -> selection.Groups:
        return selection.whole_groups(self.round.enrolled, self.scheme.group, present)

    def _panel(self, senders: tuple[str, ...]) -> Panel:
        assert self.plan.scoring is not None
        seated = frozenset(place for place, sender in enumerate(senders) if sender in self.round.seats)
        opinions = self.losses.opinions if self.losses else {}
        return Panel(senders, seated, self.plan.scoring, self.before.standings, opinions)

    def _advance(self) -> None:
        if Topic.SET in self.inputs or Topic.ABANDON in self.inputs:
            return
        if Topic.DRAW in self.inputs and Topic.UPDATE not in self.inputs:
            self._try_draw()
        if not self.submissions_closed:
            self._try_close_submissions()
        if Topic.BOUND in self.inputs and not self.passed:
            self._try_close_bound()
        if Topic.REFERENCE in self.inputs and Topic.SCORE not in self.inputs:
            reference = self.expected[Topic.REFERENCE]
            if len(self.signers(Topic.REFERENCE, reference, self.round.seats)) >= self.scheme.veil.quorum:
                self.inputs[Topic.SCORE] = reference
                if self.scheme.appraiser:
                    self.losses = self._open_poll(Topic.LOSSES, Topic.CLOSE_LOSSES, reference)
        if Topic.SCORE in self.inputs and not (self.losses and self.losses.is_open):
            self._try_close_scores()

    def _try_draw(self) -> None:
        if draw := open_draw(self._draw_shares, len(self.round.seats)):
            groups, reputations = self._groups(self.round.trainers), self.before.reputations
            seats = () if self.plan.noise else self.round.seats  # their budgets are no larger than the others'
            self._open_submissions(selection.draw_cohort(groups, seats, self._sample_size, draw, reputations))
            self.order = selection.draw_order(self.cohort, draw) if self.plan.in_turn else ()

    def _try_close_submissions(self) -> None:
        all_spoke = Topic.UPDATE in self.inputs and len(self.said[Topic.UPDATE]) == len(self.cohort)
        if not all_spoke and self._step == Step.SUBMIT:
            return
        self.submissions = {
            s: self.submissions[s] for s in sorted(self.submissions, key=self.round.trainers.__getitem__)
        }
        if len(self.submissions) < self.min_updates:
            self._abandon(VoidReason.TOO_FEW_POSTED)
        else:
            self.inputs[Topic.BOUND] = digest("bound inputs", self.inputs[Topic.UPDATE], self.submissions)

    def _try_close_bound(self) -> None:
        late = self._step >= Step.SCORE
        if len(self.said[Topic.BOUND]) < self.scheme.veil.quorum and not late:
            return
        silent = sum(seat != NOBODY for seat in self.round.seats) - len(self.said[Topic.BOUND])
        if (failures := self.openings.failures(len(self.submissions), 0 if late else silent)) is None:
            return
        dropped = {sender: failures[place] for place, sender in enumerate(self.submissions) if place in failures}
        passed = tuple(sender for group in self._groups(self.submissions.keys() - dropped) for sender in group)
        left_out = self.submissions.keys() - passed
        self.dropped |= {s: dropped.get(s, selection.BROKEN_GROUP) for s in self.submissions if s in left_out}
        if len(passed) < self._fewest_summed:
            self._abandon(VoidReason.TOO_FEW_PASSED)
            return
        if self.plan.noise:
            if (draw := open_draw(self._sign_shares, len(self.round.seats))) is None:
                return
            self.givers = selection.draw_givers(passed, self.plan.noise.givers, draw)
        self.passed = passed
        self.survey = self.survey_of(passed)
        if self.survey:
            self._expect(Topic.REFERENCE, statements.reference_hash(self.inputs[Topic.BOUND], passed))
        else:
            self._select([Verdict()] * len(passed), self.before.standings)

    def _try_close_scores(self) -> None:
        assert self.scheme.rule is not None
        assert self.survey is not None
        if (answers := self.openings.answers(self.survey)) is None:
            return
        self.answers = answers
        try:
            self._select(*self.scheme.rule.choose(self._panel(self.passed), self.survey, answers))
        except RuleError as error:
            self.rule_failure = str(error)
            self._abandon(VoidReason.RULE_FAILED)

    def _select(self, verdicts: Sequence[Verdict], standings: Standings) -> None:
        judged = dict(zip(self.passed, verdicts, strict=True))
        self.selection = selection.select(judged, standings, self._fewest_summed, self._groups(self.passed))
        self.decided_in_block = self._block
        # Seats that differ on these must find out while the round can still be void, and not at the vote.
        verdicts_too = (self.selection.worth, standings) if self.scheme.signs_verdicts else ()
        self._expect(Topic.SET, statements.set_hash(self.inputs[Topic.BOUND], self.selection.chosen, *verdicts_too))

    def _abandon(self, reason: VoidReason) -> None:
        self.decided_in_block = self._block
        self._expect(Topic.ABANDON, bytes([reason]))

    def _expect(self, topic: Topic, body: bytes) -> None:
        self.inputs[topic], self.expected[topic] = statements.statement_inputs(self.round.inputs, topic, body), body

    def _fix(self, fixed: events.SetFixed) -> None:
        """A set other than the one that the log leads to opens nothing, whoever signed it."""
        if fixed.set_hash == self.expected.get(Topic.SET):
            self.inputs[Topic.SUM] = self.inputs[Topic.VOTE] = fixed.set_hash
            self.fixed_in_block = self._block
            if self.scheme.veto and self.scheme.veto.applies(self.before.state):
                self.veto = self._open_poll(Topic.VETO, Topic.CLOSE_VETO, fixed.set_hash)
