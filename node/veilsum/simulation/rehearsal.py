"""A federation on a testnet, from its founding to the last withdrawal."""

import operator
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from eth_account import Account
from eth_account.signers.local import LocalAccount

from veilsum.audit.run_folder import RunWriter
from veilsum.chain import abi
from veilsum.chain.federation import Federation
from veilsum.chain.follower import Follower
from veilsum.chain.gas import call_gas
from veilsum.chain.rpc import Rpc
from veilsum.chain.sending import Payload
from veilsum.charter.budget import Budget
from veilsum.charter.meaning import scheme_of, terms_of
from veilsum.charter.queries import tariff_of
from veilsum.errors import RunError, ServiceError
from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.kubo import Kubo
from veilsum.peer.actions import Action, Desk, Journal, Peer, View
from veilsum.peer.decide import decide
from veilsum.runtime.batcher import Batcher
from veilsum.runtime.courier import RelayLink
from veilsum.runtime.host import Host, Participant
from veilsum.runtime.joining import box_key, invite, new_card
from veilsum.runtime.journal import JournalFile, SqliteJournal
from veilsum.runtime.motions import post_note
from veilsum.runtime.purse import Purse
from veilsum.runtime.retraining import attend_to_requests
from veilsum.runtime.workroom import FolderWorkroom
from veilsum.simulation.attacks import Attack
from veilsum.simulation.attacks.equivocation import KeyHolder
from veilsum.simulation.recorder import Recorder
from veilsum.simulation.results import RoundReport
from veilsum.simulation.workloads import Workload, judges_of
from veilsum.testnet.local import Testnet
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.jobs.restart import memory_for
from veilsum_aggregator.model.events import Ending
from veilsum_aggregator.model.interfaces import Judge, Seat, Trainer
from veilsum_aggregator.model.messages import VoidReason
from veilsum_aggregator.model.notes import Erasure
from veilsum_aggregator.model.state import Checkpoint, State
from veilsum_aggregator.round.transcript import Transcript
from veilsum_aggregator.veils.lookup import Book

_GAS_MONEY_WEI = 10**24


class JumpingClock:
    """The peers share this machine's cores, so deadlines wait for them, and pass at once when all are idle."""

    poll_s = None

    def __init__(self, testnet: Testnet) -> None:
        self._testnet, self._now = testnet, 0

    def now(self) -> int:
        return self._now

    def idle(self, until: int) -> None:
        self._testnet.advance_to(until)
        self._now = until


class Rehearsal:
    """The first `validators` peers are validators. Every key comes from the operating system."""

    def __init__(
        self,
        testnet: Testnet,
        workload: Workload,
        origin: State,
        cast: Sequence[tuple[Trainer | None, Attack]],
        validators: int,
        out: Path,
        on_round: Callable[[RoundReport], None],
        judges: Mapping[int, Judge] | None = None,  # by peer; the workload's own if there are none
        *,
        batching: bool = True,
        trainers_at_once: int = 0,
        for_seats: Callable[..., Any] = operator.call,  # runs their long work
        books: Sequence[Book] = (),  # by peer, in a federation for queries
    ) -> None:
        judges = judges_of(workload) if judges is None else judges
        self._testnet, self._room = testnet, FolderWorkroom(testnet.scratch, for_seats)
        # The charter's token is on another chain, so the same amounts are paid in the testnet's coin.
        self._charter = msgspec.structs.replace(workload.recipe.charter, token="")
        self._peers: dict[str, Peer] = {}
        self.viewing_key = ViewingKey(os.urandom(32))
        accounts: list[LocalAccount] = [Account.create() for _ in cast]
        self.founder: LocalAccount = accounts[0] if self._charter.align else Account.create()  # it has the labels
        self.addresses = [account.address.lower() for account in accounts]
        self._books = dict(zip(self.addresses, books, strict=False))
        self.scheme = scheme_of(self._charter, origin, Keyring([self.viewing_key]), workload.recipe.task)
        with ExitStack() as stack:
            writer = RunWriter(out, self.viewing_key)
            kubo = stack.enter_context(closing(Kubo(testnet.ipfs_api)))
            self.blobs = Blobs(writer.blob_folder, self.scheme.keyring, kubo, on_pin=lambda blob: None)
            self.journal_path = Path(tempfile.mkdtemp(dir=testnet.scratch), "journal.sqlite")
            journals = stack.enter_context(closing(JournalFile(self.journal_path, durable=False)))

            self.federation = self._found(origin, validators, writer)
            self.participants = [
                self._enlist(account, SqliteJournal(journals, address), *part, judges.get(peer))
                for peer, (account, address, part) in enumerate(zip(accounts, self.addresses, cast, strict=True))
            ]
            cards = {
                peer.account: (new_card(peer.account, peer.journal, trains=True, name=""),)
                for peer in self.participants
            }
            self._call_together("join", cards, self._charter.stake_wei)
            self.federation.transact(self.founder, "start")
            self.recorder = Recorder(self.addresses, workload, self.blobs, writer, on_round)
            follower = self._follower = Follower(self.federation, writer.append)
            if list(follower.ledger.members) != self.addresses:
                raise ServiceError("The local chain did not take the peers' stakes in order. Try the other --chain.")
            clock, finality = JumpingClock(testnet), self._charter.finality
            batcher = self._batcher(follower) if batching else None
            self.relays: list[RelayLink] = [batcher] if batcher else []  # peers call it, with no network between
            parts = follower, self.scheme, self.blobs, self.participants, self.recorder, clock, finality
            host = Host(*parts, relays=lambda ledger: self.relays, batcher=batcher, trainers_at_once=trainers_at_once)
            self.host = stack.enter_context(closing(host))
            self._stack = stack.pop_all()

    def run(self, forgets: Mapping[int, int] | None = None) -> None:
        """`forgets` gives, by peer, the round after which it withdraws its data."""
        waiting, closed = dict(forgets or {}), self.recorder.closed
        self.recorder.restart_clock()
        while self.host.step():
            done = closed[-1].round if closed and not closed[-1].void else 0
            for peer in [peer for peer, after in waiting.items() if after <= done and self.host.ledger.round]:
                del waiting[peer]
                self.forget(peer, Erasure(whole=True))
            for validator in self.participants if self.host.ledger.lineage.owed else ():
                if attend_to_requests(self._follower, validator.account, self._charter):
                    self.host.sync()
        if self.host.ledger.ending != Ending.COMPLETED:
            raise RunError(self._why_stopped())

    def forget(self, peer: int, erasure: Erasure) -> None:
        """The founder also pays for the rounds that are done again."""
        ledger = self.host.ledger
        if pool_wei := ledger.terms.budget_wei * (len(ledger.lineage.links) + 1):
            self._testnet.fund(self.founder.address, pool_wei + _GAS_MONEY_WEI)
            self.federation.transact(self.founder, "fund", pool_wei, value_wei=pool_wei)
        post_note(self._follower, self.participants[peer].account, erasure)
        self.host.sync()

    def last_state(self) -> State:
        return self.blobs.load_checkpoint(self.host.ledger.checkpoint, self.host.ledger.model_hash).state

    def memories(self, state: State) -> dict[int, State]:
        """Of the peers that still have their data."""
        members = zip(self.participants, self.host.ledger.members.values(), strict=True)
        return {
            m.number: memory_for(state, peer.journal.memory(), os.urandom) for peer, m in members if not m.forgotten
        }

    def withdraw_all(self) -> None:
        """Wait out the unbonding delay, and let everybody take what they are owed."""
        ledger = self.host.ledger
        self._testnet.advance_to(ledger.ended_at + ledger.terms.unbonding_s)
        members = zip(self.participants, ledger.members.values(), strict=True)
        owed = {peer.account: m for peer, m in members if ledger.terms.stake_wei + m.earned_wei > m.slashed_wei}
        self._call_together("withdraw", dict.fromkeys(owed, ()))
        if self.federation.rpc.balance_wei(self.federation.address):
            self.federation.transact(self.founder, "withdraw")
        self.host.sync()
        if unpaid := [member.number for member in owed.values() if not member.withdrawn_wei]:
            raise ServiceError(f"The local chain did not take peer {unpaid[0]}'s withdrawal. Try the other --chain.")

    def epsilon_spent(self, peer: int) -> float | None:
        """None without a privacy budget."""
        if self._charter.dp_epsilon is None:
            return None
        budget = Budget.recall(self.participants[peer].journal.memory())
        return budget.epsilon if budget else 0.0

    def seats_in(self, transcript: Transcript) -> list[Seat]:
        """Those that took up their piece keys for the round, with the keys."""
        holders = (self._peers[address] for address in transcript.round.seats if address in self._peers)
        return [seat for holder in holders if (seat := holder.workings(transcript).seat)]

    def close(self) -> None:
        self._stack.close()

    def _found(self, origin: State, validators: int, writer: RunWriter) -> Federation:
        terms = terms_of(self._charter, origin)
        pool_wei = terms.first_pool_wei
        self._testnet.fund(self.founder.address, pool_wei + _GAS_MONEY_WEI)
        charter = self._charter.hash, self.blobs.store(self._charter.encode())
        model = origin.hash, self.blobs.store(*Checkpoint(origin).pieces())
        for _, blob in (charter, model):
            self.blobs.fetch(blob)
        rpc = Rpc(self._testnet.rpc_url)
        federation, code = Federation.deploy(rpc, self.founder, terms, self.addresses[:validators], charter, model)
        writer.describe(federation.domain, code)
        federation.transact(self.founder, "fund", pool_wei, value_wei=pool_wei)
        invite(federation, self.founder, self.addresses[validators:])
        return federation

    def _call_together(self, function: str, calls: Mapping[LocalAccount, Sequence[object]], value_wei: int = 0) -> None:
        """A transaction from each account, in that order. A block for each would take several times as long."""
        with self._testnet.mining_together():
            for place, (account, arguments) in enumerate(calls.items()):
                data = abi.encode_call(function, *arguments)
                payload = Payload(self.federation.address, data, call_gas(function, arguments, data), value_wei)
                self.federation.rpc.submit(account, payload, len(calls) - place)  # the dearer is mined first

    def _batcher(self, follower: Follower) -> Batcher:
        account: LocalAccount = Account.create()
        self._testnet.fund(account.address, _GAS_MONEY_WEI)
        return Batcher(follower, Purse(self.federation, account, _GAS_MONEY_WEI, on_spent=self.recorder.spent))

    def _enlist(
        self,
        account: LocalAccount,
        journal: SqliteJournal,
        trainer: Trainer | None,
        attack: Attack,
        judge: Judge | None,
    ) -> Participant:
        self._testnet.fund(account.address, self._charter.stake_wei + _GAS_MONEY_WEI)
        sign = partial(self.federation.domain.sign, account)
        peer = KeyHolder(
            account.address.lower(),
            None if trainer is None else attack.wrap(trainer),
            os.urandom,
            sign,
            judge=judge,
            room=self._room,
            box_key=box_key(account),
            tariff=tariff_of(self._charter),
            book=self._books.get(account.address.lower()),
            desk=self._desk(account),
            validator_percent=self._charter.validator_percent,
        )
        self._peers[peer.address] = peer
        return Participant(account, journal, partial(_decide_as, attack, peer))

    def _desk(self, account: LocalAccount) -> Desk | None:
        """For each peer in turn."""
        return None

    def _why_stopped(self) -> str:
        stopped = f"The federation stopped after {self._charter.max_stalls} stalls in a row"
        last = self.recorder.closed[-1] if self.recorder.closed else None
        if last is None or last.void is None:
            return f"{stopped}: too few validators opened the sum and voted for it. {_MORE_VALIDATORS}"
        if self.recorder.void_reason == VoidReason.RULE_FAILED:
            return f"{stopped}: {last.void}. Fix it in the task file."
        if self.recorder.void_reason == VoidReason.LATE:
            return f"{stopped}: {last.void}. {_MORE_VALIDATORS}"
        reasons = last.absent | last.rejected
        if not reasons:
            return f"{stopped}: {last.void}. Raise --peers."
        peer, why = next(iter(reasons.items()))
        return f"{stopped}: {last.void}. For example, peer {peer} was left out because {why}."


_MORE_VALIDATORS = "Admit spare validators that can take a seat, with --validators."


def _decide_as(attack: Attack, peer: Peer, view: View, journal: Journal) -> list[Action]:
    return attack.rewrite(peer, view, decide(peer, view, journal))
