"""Any calls, by anybody, in any order, against a model of who may do what and who is owed what.

VEILSUM_EXAMPLES=1000 runs it for longer, from a seed that --hypothesis-seed can fix.
"""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

from contracts.harness import (
    FIRST_MODEL,
    FOUNDER,
    FUNDER,
    INPUTS,
    NOBODY,
    STRANGER,
    TERMS,
    TRAINERS,
    VALIDATORS,
    Contract,
    Federation,
    Kind,
    RevertedError,
    Status,
    Step,
    Topic,
    decode_event,
    named,
    outcome,
    vote_for,
)
from veilsum.audit.referee import Referee
from veilsum.chain import replies
from veilsum.chain.signatures import Domain

LONG = os.environ.get("VEILSUM_EXAMPLES")
SETTINGS = settings(
    max_examples=int(LONG or 15),
    stateful_step_count=40,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
BLOCKER = "a contract that refuses to be paid"
FIRST_VALIDATORS = VALIDATORS[:7]
KEY_HOLDERS = [*FIRST_VALIDATORS, *TRAINERS[:2], FOUNDER, FUNDER, STRANGER]
PLENTY_WEI = 10**9

signers = st.sampled_from(KEY_HOLDERS)
anybody = st.sampled_from([BLOCKER, *KEY_HOLDERS])
payouts = st.dictionaries(anybody, st.integers(0, TERMS.budget_wei * 3 // 5), max_size=3)
cuts = st.lists(anybody, max_size=2, unique=True)
flaws = st.sampled_from([None, None, None, "too few", "an outsider", "one twice", "another round"])


@dataclass
class Account:
    status: Status = Status.STRANGER
    stake_wei: int = 0
    credit_wei: int = 0
    funded_wei: int = 0
    release_at: int = 0
    next_note_at: int = 0

    @property
    def active(self):
        return self.status in (Status.TRAINER, Status.VALIDATOR)


class Machine(RuleBasedStateMachine):
    """The model works out money and rights for itself. It takes seats, steps and deadlines from the events."""

    def __init__(self, chain, token, blocker, seen):
        super().__init__()
        self.chain, self.token, self.blocker, self.seen = chain, token, blocker, seen
        self.accounts = defaultdict(Account)
        self.pool_wei = self.budget_wei = self.paid_in_wei = self.paid_out_wei = 0
        self.step, self.round, self.seats, self.ended_at = Step.FORMING, 0, [], None
        self.models, self.sets, self.posted, self.certificates = {}, {}, set(), []
        self.sound = False  # whether nothing has failed, so that teardown hides no failure behind its own
        self.taken = self.checked = 0
        self.restore = chain.snapshot()

    @initialize(
        joined=st.sampled_from([7, 6, 5, 4]),
        started=st.sampled_from([True, True, False]),
        pool_wei=st.sampled_from([3001, 0, 700]),
        rounds=st.sampled_from([100, 3]),
        open_=st.booleans(),
        fixed=st.booleans(),
    )
    def deploy(self, joined, started, pool_wei, rounds, open_, fixed):
        changes = {"rounds": rounds, "open": open_, "unbonding_s": 25_000, "max_stalls": 4}
        federation = self.federation = Federation(self.chain, FIRST_VALIDATORS, self.token, **changes)
        self.terms, self.rounds_left, self.deadline = federation.terms, rounds, federation.read("deadline")
        self.block(True)
        if self.token:
            for holder in KEY_HOLDERS:
                self.token.send("mintAndApprove", federation.address, PLENTY_WEI, by=holder)
            minting = self.token.calldata("mintAndApprove", federation.address, PLENTY_WEI)
            self.blocker.send("forward", self.token.address, minting)
        self.now = self.chain.now() + 100  # the model keeps the time, so that an example can be repeated
        for validator in FIRST_VALIDATORS:
            self.accounts[validator].status = Status.ADMITTED_VALIDATOR
        for trainer in (TRAINERS[0], BLOCKER):
            self.invite(FOUNDER, trainer)
        for member in (*FIRST_VALIDATORS[:joined], TRAINERS[0], BLOCKER):
            self.join(member)
        self.fund(FUNDER, pool_wei)
        if started:
            self.start(FOUNDER)
            if fixed:
                self.fix(None)

    @rule(by=st.sampled_from([FOUNDER, FOUNDER, STRANGER]), who=anybody)
    def invite(self, by, who):
        account = self.accounts[who]
        allowed = by == FOUNDER and self.step == Step.FORMING and account.status == Status.STRANGER
        if self.call(allowed, "invite", [self.address(who)], by=by):
            account.status = Status.ADMITTED_TRAINER

    @rule(by=st.sampled_from([FOUNDER, STRANGER]))
    def start(self, by):
        enough = len(self.validators) >= self.terms.seats
        self.call(by == FOUNDER and self.step == Step.FORMING and enough, "start", by=by)

    @rule(who=anybody)
    def join(self, who):
        account = self.accounts[who]
        admitted = account.status in (Status.ADMITTED_TRAINER, Status.ADMITTED_VALIDATOR)
        welcome = admitted or (account.status == Status.STRANGER and self.terms.open)
        if self.call(welcome and not self.ended_at, "join", b"card", by=who, pays_wei=self.terms.stake_wei):
            account.status = Status.VALIDATOR if account.status == Status.ADMITTED_VALIDATOR else Status.TRAINER
            account.stake_wei = self.terms.stake_wei

    @rule(who=anybody)
    def resign(self, who):
        if self.call(self.accounts[who].active, "resign", by=who):
            self.depart(who)

    @rule(who=anybody, amount_wei=st.integers(0, 1000))
    def fund(self, who, amount_wei):
        if self.call(not self.ended_at, "fund", amount_wei, by=who, pays_wei=amount_wei):
            self.pool_wei += amount_wei
            self.accounts[who].funded_wei += amount_wei

    @rule(who=anybody)
    def note(self, who):
        account = self.accounts[who]
        allowed = account.active and not self.ended_at and self.now >= account.next_note_at
        if self.call(allowed, "note", b"note", by=who, pays_wei=self.terms.note_fee_wei):
            self.pool_wei += self.terms.note_fee_wei
            account.next_note_at = self.now + self.terms.note_gap_s

    @rule(
        other=signers,
        topic=st.sampled_from([Topic.BOUND, Topic.REFERENCE, Topic.SUM, Topic.VOTE]),
        ahead=st.sampled_from([0, 0, 1]),
    )
    def post(self, other, topic, ahead):
        senders = [*self.seated[: self.terms.quorum], other]
        messages = [self.federation.message(sender, topic, round_=self.round + ahead) for sender in senders]
        timely = self.in_round and not ahead
        heard = {sender for sender in senders if timely and (sender in self.seats or self.accounts[sender].active)}
        expected = self.posted | {(self.round, sender, topic) for sender in heard}
        if self.call(not timely or self.accounts[other].status >= Status.TRAINER, "post", messages):
            assert self.posted == expected

    @rule(flaw=flaws)
    def fix(self, flaw):
        set_hash = bytes([self.round % 256]) * 32
        valid, signatures = self.certificate(Topic.SET, INPUTS, set_hash, flaw)
        self.call(valid and Step.SUBMIT <= self.step <= Step.SCORE, "fix", INPUTS, set_hash, signatures)

    @rule(flaw=flaws)
    def abandon(self, flaw):
        valid, signatures = self.certificate(Topic.ABANDON, INPUTS, b"\1", flaw)
        self.call(valid and Step.SUBMIT <= self.step <= Step.SCORE, "abandon", INPUTS, 1, signatures)

    @rule(flaw=flaws, paid=payouts, cut=cuts)
    def finalize(self, flaw, paid, cut):
        result = outcome({self.address(who): wei for who, wei in paid.items()}, sorted(map(self.address, cut)))
        result = result._replace(model_hash=(1 + len(self.certificates)).to_bytes(32))
        valid, signatures = self.certificate(Topic.VOTE, self.federation.read("setHash"), vote_for(result), flaw)
        allowed = valid and self.step in (Step.SUM, Step.VOTE) and sum(paid.values()) <= self.budget_wei

        def settle():
            for who, amount_wei in paid.items():
                self.accounts[who].credit_wei += amount_wei
                self.pool_wei -= amount_wei
            for who in cut:
                self.slash(who, self.terms.cut_wei)

        self.call(allowed, "finalize", result, signatures, first=settle)

    @precondition(lambda self: self.in_round)
    @rule(payee=signers, cut=cuts, extra_wei=st.sampled_from([0, 0, 1]))
    def pay_the_whole_budget(self, payee, cut, extra_wei):
        self.fix(None)
        third_wei = self.budget_wei // 3
        self.finalize(None, {BLOCKER: third_wei, payee: self.budget_wei - third_wei + extra_wei}, cut)

    @precondition(lambda self: self.in_round)
    @rule(payee=anybody)
    def pay_and_withdraw(self, payee):
        self.fix(None)
        self.finalize(None, {payee: self.budget_wei // 2}, [])
        self.withdraw(payee)

    @precondition(lambda self: self.in_round and self.seated)
    @rule(short_s=st.sampled_from([0, 1]), seated=st.booleans())
    def leave_and_withdraw(self, short_s, seated):
        self.resign(who := self.seated[0] if seated else TRAINERS[0])
        self.wait_for_unbonding(short_s)
        self.withdraw(who)

    @precondition(lambda self: self.certificates)
    @rule(back=st.integers(0, 3))
    def replay_a_certificate(self, back):
        self.call(False, *self.certificates[-1 - back % len(self.certificates)])

    @rule(late_s=st.sampled_from([1, 0, None]))
    def move_on(self, late_s):
        if late_s is not None:
            self.now = max(self.now, self.deadline + late_s)
        self.call(not self.ended_at and self.now > self.deadline, "moveOn")

    @rule(short_s=st.sampled_from([0, 1]))
    def wait_for_unbonding(self, short_s):
        self.now += self.terms.unbonding_s - short_s

    @rule(kind=st.sampled_from(Kind), who=anybody, value=st.sampled_from([2, 0, 5000]), absent=st.integers(0, 3))
    def carry(self, kind, who, value, absent):
        account, voters = self.accounts[who], self.validators[absent:]
        sensible = {
            Kind.ADMIT_TRAINER: account.status == Status.STRANGER,
            Kind.ADMIT_VALIDATOR: account.status == Status.STRANGER,
            Kind.REMOVE: account.status != Status.GONE,
            Kind.PAUSE: value > 0,
        }.get(kind, True)
        majority = 3 * len(voters) >= 2 * len(self.validators) and 2 * len(voters) > self.terms.seats
        motion = self.federation.motion(kind, self.address(who), value)
        allowed = sensible and majority and self.step not in (Step.FORMING, Step.ENDED)
        if not self.call(allowed, "carry", motion, self.federation.endorsements(motion, voters)):
            return
        if kind in (Kind.ADMIT_TRAINER, Kind.ADMIT_VALIDATOR):
            account.status = Status[kind.name.replace("ADMIT", "ADMITTED")]
        elif kind == Kind.REMOVE:
            self.depart(who)
        elif kind == Kind.EXTEND:
            self.rounds_left += value

    @rule(culprit=signers, by=anybody, change=st.sampled_from([{}, {}, {"body": b"one"}, {"inputs": bytes(32)}]))
    def convict(self, culprit, by, change):
        first = self.federation.message(culprit, Topic.SUM, b"one", round_=0)
        second = self.federation.message(culprit, Topic.SUM, round_=0, **{"body": b"two"} | change)
        stake_wei = self.accounts[culprit].stake_wei
        if self.call(stake_wei > 0 and not change, "convict", first, second, by=by):
            self.slash(culprit, stake_wei)
            self.pool_wei -= stake_wei // 10
            self.accounts[by].credit_wei += stake_wei // 10

    @rule(who=anybody)
    def withdraw(self, who):
        account = self.accounts[who]
        released = account.status == Status.GONE and self.now >= account.release_at
        released = released and not (self.in_round and who in self.seats)
        released = released or (self.ended_at and self.now >= self.ended_at + self.terms.unbonding_s)
        stake_wei, refund_wei = account.stake_wei if released else 0, self.refund_wei(who)
        due_wei = account.credit_wei + stake_wei + refund_wei
        if self.call(due_wei > 0 and not (who == BLOCKER and self.blocked), "withdraw", by=who):
            account.credit_wei, account.stake_wei = 0, account.stake_wei - stake_wei
            account.funded_wei *= not self.ended_at
            self.pool_wei -= refund_wei
            self.paid_out_wei += due_wei

    @precondition(lambda self: self.taken > self.checked)  # a refused call changes nothing
    @invariant()
    def the_contract_agrees_with_the_model(self):
        self.sound, self.checked = False, self.taken
        self.money_is_conserved()
        self.the_model_is_the_last_that_was_finalised()
        self.sound = True

    def money_is_conserved(self):
        """Counts only those with an account in the model: money that went to another would be missing."""
        owed_wei = self.federation.read("poolWei")
        assert owed_wei == self.pool_wei
        for who, account in self.accounts.items():
            member = self.federation.member(self.address(who))
            expected = account.status, account.stake_wei, account.credit_wei, who in self.seats
            assert (member.status, member.stake_wei, member.credit_wei, member.seated) == expected, who
            owed_wei += member.stake_wei + member.credit_wei
        assert self.federation.balance() == owed_wei == self.paid_in_wei - self.paid_out_wei

    def the_model_is_the_last_that_was_finalised(self):
        assert self.federation.read("modelHash") == [FIRST_MODEL, *self.models.values()][-1]
        assert self.federation.read("roundsLeft") == self.rounds_left
        assert self.rounds_left or self.ended_at

    def teardown(self):
        try:
            if self.sound:
                self.the_audit_agrees()
                self.every_stake_can_be_withdrawn()
                self.the_audit_agrees()
        finally:
            self.restore()

    def the_audit_agrees(self):
        """Its referee takes whatever the contract did, and arrives at the contract's state."""
        query = {"address": self.federation.address, "fromBlock": hex(self.federation.receipt["blockNumber"])}
        entries = [log.entry() for log in replies.logs(self.chain.rpc("eth_getLogs", query)["result"])]
        referee = Referee(Domain(self.chain.id, self.federation.address), entries[0].event, first_release=False)
        for entry in entries:
            referee.see(entry)
        referee.require_whole()
        assert referee.getters == {getter: self.federation.read(getter) for getter in referee.getters}

    def every_stake_can_be_withdrawn(self):
        """Deadlines alone end it, and then everybody gets everything, before the blocker and whatever it does."""
        for _ in range(2 + 3 * self.terms.max_stalls):  # forming, a pause, and three deadlines for each stall
            if not self.ended_at:
                self.move_on(late_s=1)
        assert self.ended_at
        self.wait_for_unbonding(short_s=0)
        for who in (BLOCKER, *KEY_HOLDERS):
            self.withdraw(who)
        assert not any(self.accounts[who].stake_wei + self.accounts[who].credit_wei for who in KEY_HOLDERS)
        self.block(False)
        self.now = self.chain.now() + 1
        self.withdraw(BLOCKER)
        while who := next(filter(self.refund_wei, self.accounts), None):
            self.withdraw(who)
        self.money_is_conserved()
        assert self.federation.balance() == 0

    def call(self, allowed, function, *arguments, by=STRANGER, pays_wei=0, first=lambda: None):
        """The contract takes it exactly if the model allows it. `first` is what it does before a round can begin."""
        self.sound, refusal = False, None
        value, target = 0 if self.token else pays_wei, self.federation.address
        data = self.federation.calldata(function, *arguments)
        if by == BLOCKER:
            by, target, data = STRANGER, self.blocker.address, self.blocker.calldata("forward", target, data)
        self.chain.mine_next_at(self.now)
        try:
            events = [decode_event(log) for log in self.chain.send(by, target, data, value)["logs"]]
        except RevertedError as error:
            refusal = str(error)
        assert bool(allowed) == (refusal is None), f"{function} in {self.step.name}: {refusal or 'taken out of turn'}"
        assert refusal != "Panic"
        if allowed:
            first()
            self.taken += 1
            self.paid_in_wei += pays_wei
            self.follow(events)
            if function in ("fix", "abandon", "finalize", "carry"):
                self.certificates.append((function, *arguments))
        self.sound = True
        return allowed

    def follow(self, events):
        self.seen.update(event.name for event in events)
        for event in events:
            match event.name:
                case "Seated":
                    self.seats = list(event.seats)
                case "RoundBegan":
                    self.budget_wei = min(self.pool_wei, self.terms.budget_wei)
                    assert (event.round, event.budgetWei) == (self.round, self.budget_wei)
                case "StepBegan":
                    closed = named(events, "Finalized") or named(events, "Voided")
                    assert event.step >= self.step or closed or self.step == Step.PAUSED
                    self.step, self.deadline = Step(event.step), event.deadline
                case "Posted":
                    key = self.round, event.sender, event.message[1]
                    assert key not in self.posted
                    self.posted.add(key)
                case "SetFixed":
                    assert self.round not in self.sets
                    self.sets[self.round] = event.setHash
                case "Finalized":
                    assert self.round in self.sets
                    assert self.round not in self.models
                    self.models[self.round] = event.outcome[0]
                    self.rounds_left -= 1
                case "Voided":
                    assert self.round not in self.sets
                case "Ended":
                    self.step, self.ended_at = Step.ENDED, self.now
            self.round += event.name in ("Finalized", "Voided") and not named(events, "Ended")

    def certificate(self, topic, inputs, body, flaw):
        """Whether it is valid, and its signatures."""
        chosen = self.seated[: self.terms.quorum]
        if flaw in ("too few", "an outsider", "one twice"):
            outsider = next(who for who in KEY_HOLDERS if who not in self.seats)
            chosen = chosen[1:] + {"too few": [], "an outsider": [outsider], "one twice": chosen[1:2]}[flaw]
        signatures = self.federation.signatures(topic, inputs, body, chosen, self.round + (flaw == "another round"))
        return flaw is None and len(chosen) == self.terms.quorum, signatures

    def slash(self, who, most_wei):
        account = self.accounts[who]
        amount_wei = min(account.stake_wei, most_wei)
        account.stake_wei -= amount_wei
        self.pool_wei += amount_wei
        if account.active and not account.stake_wei:
            self.depart(who)

    def depart(self, who):
        self.accounts[who].status, self.accounts[who].release_at = Status.GONE, self.now + self.terms.unbonding_s

    def refund_wei(self, who):
        if not self.ended_at:
            return 0
        if total_wei := sum(account.funded_wei for account in self.accounts.values()):
            funded_wei = self.accounts[who].funded_wei
            return max(self.pool_wei * funded_wei // total_wei, min(self.pool_wei, funded_wei, 1))
        return self.pool_wei if who == FOUNDER else 0

    def block(self, blocked):
        self.blocked = blocked
        if self.token:
            self.token.send("freeze", self.blocker.address, blocked)
        else:  # when it does take the coin, it asks for it again
            self.blocker.send("onCoin", blocked, self.federation.calldata("withdraw"))

    def address(self, who):
        return self.blocker.address if who == BLOCKER else who

    @property
    def validators(self):
        return [who for who, account in self.accounts.items() if account.status == Status.VALIDATOR]

    @property
    def seated(self):
        return [seat for seat in self.seats if seat != NOBODY]

    @property
    def in_round(self):
        return Step.SUBMIT <= self.step <= Step.VOTE


@pytest.mark.parametrize("money", ["coin", "token"])
def test_promise_9_no_order_of_calls_breaks_an_invariant(empty_chain, compiled_mock, money):
    chain = empty_chain
    token = Contract(chain, compiled_mock) if money == "token" else None
    blocker, seen = Contract(chain, compiled_mock), Counter()
    machine = partial(Machine, chain, token, blocker, seen)
    run(machine if LONG else seed(money)(machine), settings=SETTINGS)
    print(f"Events: {dict(seen)}")
    assert {"Finalized", "Voided", "Slashed", "Departed", "Withdrawn"} <= seen.keys(), "the examples were too shallow"
