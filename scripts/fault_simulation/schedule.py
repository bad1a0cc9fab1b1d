"""One schedule: found a federation, run it through faults, heal them, and see it to the last withdrawal."""

import hashlib
import logging
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast as as_type
from unittest.mock import patch

from fault_simulation.anvil import CHAIN_ID, Anvil
from fault_simulation.cast import ORIGIN, SILENT, Cast, draw_cast
from fault_simulation.chain import Block, Chain, Transaction
from fault_simulation.chance import STEP_S, Chance
from fault_simulation.node import Node, World
from fault_simulation.promises import Promises
from fault_simulation.record import KeptRecord
from fault_simulation.relay import Relay
from fault_simulation.swarm import Swarm
from fault_simulation.timeline import EPOCH, Timeline
from fault_simulation.weather import Weather
from veilsum.audit.auditor import audited
from veilsum.audit.inquiry import Brief
from veilsum.chain import abi
from veilsum.chain.signatures import Domain
from veilsum.charter.meaning import terms_of
from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.kubo import Kubo
from veilsum.runtime.joining import box_key
from veilsum.runtime.journal import SqliteJournal
from veilsum.simulation.attacks import HONEST
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model import events
from veilsum_aggregator.model.messages import Card, Topic
from veilsum_aggregator.model.state import Checkpoint
from veilsum_aggregator.model.wire import encode
from veilsum_aggregator.veils.pieces import KEY_BYTES, public_key

_RECOVERY_S = 20 * STEP_S
# Faults can spoil the round in progress, and a reorganisation the next, in which peers may already have spoken.
_STALLS_AFTER_HEALING = 2


@dataclass(frozen=True)
class Result:
    seed: int
    cast: str
    ending: str
    stalls: int
    faults: Counter[str]
    failures: dict[str, str]  # by promise
    trace: list[str]  # every block with transactions, on every branch

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr((self.trace, sorted(self.faults.items()))).encode()).hexdigest()[:12]

    def explain(self) -> str:
        breaches = [f"  {promise}: {how}" for promise, how in self.failures.items()]
        command = f"python scripts/fault_simulator.py --seeds {self.seed} --trace"
        return "\n".join([f"Seed {self.seed} failed ({self.cast}).", *breaches, f"Reproduce it with: {command}"])


def run_schedule(anvil: Anvil, seed: int, only: Mapping[str, float] | None = None, cast: Cast | None = None) -> Result:
    """`only` and `cast` overrule the seed's choice of faults and of members, for tests that aim at one thing."""
    timeline = Timeline()
    with tempfile.TemporaryDirectory(prefix="veilsum-faults-") as folder, _simulated(timeline), closing(timeline):
        chance = Chance(seed, timeline, only)
        return _Schedule(anvil, timeline, chance, cast or draw_cast(chance.rng), Path(folder)).run()


@contextmanager
def _simulated(timeline: Timeline) -> Iterator[None]:
    with ExitStack() as stack:
        for module in ("veilsum.member.patience", "veilsum.chain.federation"):
            stack.enter_context(patch(f"{module}.time", timeline))
        for module in ("veilsum.member.patience", "veilsum.runtime.batcher"):
            stack.enter_context(patch.object(logging.getLogger(module), "disabled", True))
        # Every peer decodes the whole history again at each restart and reorganisation.
        stack.enter_context(patch.object(abi, "decode_event", cache(abi.decode_event)))
        yield


class _Schedule:
    def __init__(self, anvil: Anvil, timeline: Timeline, chance: Chance, cast: Cast, folder: Path) -> None:
        self.timeline, self.chance, self.cast = timeline, chance, cast
        self.chain = Chain(anvil, timeline, self.chance.rng, self.cast.finality_blocks)
        self.promises = Promises(self.cast, self.chain)
        swarm, keyring = Swarm(timeline, self.chance), Keyring([ViewingKey(self.chance.rng.randbytes(32))])
        relay = Relay(self.chain, timeline, chance) if cast.relayed else None
        self.world = World(timeline, chance, self.chain, swarm, self.promises, cast.charter, keyring, folder, relay)
        self.archive = swarm.join()  # the founder's node, and in the end the auditor's
        self.blobs = Blobs(folder, keyring, as_type(Kubo, self.archive))
        self.nodes = [Node(self.world, role) for role in self.cast.roles]
        self.trace: list[str] = []
        self.chain.watchers.append(self._note)

    def run(self) -> Result:
        code = self._found()
        self.chance.begin()
        self.chance.struck.update(f"role: {role.attack}" for role in self.cast.roles if role.attack != HONEST)
        for node in self.nodes:
            if node.role.attack != SILENT:
                node.start()
        if self.world.relay:
            self.world.relay.start()
        self.timeline.after(1, self.chain.keep_mining)
        Weather(self.world, self.nodes).tick()
        # Once the peers have gone, blocks go on until the last one that they saw can no longer be replaced.
        while self.timeline.now < self.chance.heals_at + _RECOVERY_S and not self._over():
            self.timeline.advance()
        self.timeline.close()

        entries = [log.entry() for log in self.chain.history()]
        ending = next((entry.event.ending for entry in entries if isinstance(entry.event, events.Ended)), None)
        stalls = _stalls(entries)
        self._check_progress(ending, stalls)
        self._audit(code)
        if ending is not None:
            self._check_erasure()
            self._withdraw()
        name = "unfinished" if ending is None else ending.name.lower()
        return Result(
            self.chance.seed, str(self.cast), name, len(stalls), self.chance.struck, self.promises.failures, self.trace
        )

    def _over(self) -> bool:
        chain = self.chain
        return not any(node.running for node in self.nodes) and not any(b.logs for b in chain.blocks[chain.final + 1 :])

    def _found(self) -> bytes:
        charter, founder, roles = self.cast.charter, self.cast.founder, self.cast.roles
        for address in (founder, *(role.address for role in roles)):
            self.chain.anvil.ask("anvil_setBalance", address, hex(10**24))
        terms, validators = terms_of(charter, ORIGIN), [role.address for role in roles if role.validator]
        settings, model = self.blobs.store(charter.encode()), self.blobs.store(Checkpoint(ORIGIN).encode())
        code = abi.encode_creation(terms, validators, charter.hash, encode(settings), ORIGIN.hash, encode(model))
        self.chain.execute([Transaction(founder, None, code)])
        pool_wei = terms.budget_wei * terms.rounds
        calls = [
            self._call(founder, "fund", pool_wei, value_wei=pool_wei),
            self._call(founder, "invite", [role.address for role in roles if not role.validator]),
        ]
        for node in self.nodes:
            role, seat_key = node.role, node.peer.entropy(KEY_BYTES)
            with closing(node.open_journal()) as file:
                SqliteJournal(file, role.address).keep_first_seat_key(seat_key)
            card = Card(role.trainer is not None, public_key(seat_key), public_key(box_key(role.account)))
            calls.append(self._call(role.address, "join", encode(card), value_wei=terms.stake_wei))
        self.chain.execute(calls)
        self.chain.execute([self._call(founder, "start")])
        return code

    def _check_progress(self, ending: events.Ending | None, stalls: list[int]) -> None:
        late = sum(at > self.chance.heals_at for at in stalls)
        running = [node.role.number for node in self.nodes if node.running]
        if ending is None:
            self.promises.broken(
                "progress", f"the federation has not ended, and {running} are the peers that still run"
            )
        elif late > _STALLS_AFTER_HEALING:
            self.promises.broken("progress", f"it stalled {late} times after the faults had ended")
        elif running:
            self.promises.broken("progress", f"peers {running} never noticed the end")

    def _audit(self, code: bytes) -> None:
        for node in self.nodes:
            self.archive.held |= node.store.held
        domain = Domain(CHAIN_ID, self.chain.contract)
        report = audited(KeptRecord(domain, self.world.keyring, self.blobs, code, self.chain), Brief())
        honest = {role.address for role in self.cast.roles if role.attack == HONEST}
        for finding in report.findings + [finding for finding in report.outvoted if finding.party in honest]:
            self.promises.broken("a clean audit", f"round {finding.chain_round}: {finding.what}")

    def _check_erasure(self) -> None:
        for node in self.nodes:
            if node.role.validator and node.role.attack == HONEST and not node.role.may_leave:
                with closing(node.open_journal()) as file:
                    if file.rows("SELECT 1 FROM seat_keys"):
                        self.promises.broken("keys are erased", f"peer {node.role.number} still has a seat key")

    def _withdraw(self) -> None:
        self.timeline.sleep(self.cast.charter.unbonding_s)
        calls = [
            self._call(address, "withdraw") for address in (*(r.address for r in self.cast.roles), self.cast.founder)
        ]
        self.chain.execute(calls)
        paid = {
            event.member: event.amount_wei
            for event in self.chain.blocks[-1].events
            if isinstance(event, events.Withdrawn)
        }
        for role in self.cast.roles:
            if role.attack == HONEST and paid.get(role.address, 0) < self.cast.charter.stake_wei:
                self.promises.broken("everybody can withdraw", f"peer {role.number} did not get its stake back")
        if left_wei := self.chain.balance_wei():
            self.promises.broken("everybody can withdraw", f"{left_wei} wei are left in the contract")

    def _call(self, sender: str, function: str, *arguments: object, value_wei: int = 0) -> Transaction:
        return Transaction(sender, self.chain.contract, abi.encode_call(function, *arguments), value_wei=value_wei)

    def _note(self, block: Block) -> None:
        numbers = {role.address: role.number for role in self.cast.roles}

        def short(event: events.Event) -> str:
            match event:
                case events.Posted():
                    return f"{Topic(event.message.topic).name.lower()}:{numbers[event.sender]}"
                case events.Seated():
                    return f"Seated{[numbers.get(seat) for seat in event.seats]}"
                case events.RoundBegan():
                    return f"Round({event.round})"
                case events.StepBegan():
                    return f"Step({event.step.name})"
                case events.Finalized():
                    return f"Finalized({event.outcome.model_hash.hex()[:8]})"
            return type(event).__name__

        when = f"{self.timeline.now - EPOCH:7.1f} s{' (healed)' * (0 < self.chance.heals_at <= self.timeline.now)}"
        self.trace.append(f"{when} block {block.number}: {' '.join(map(short, block.events)) or 'no effect'}")


def _stalls(entries: list[events.Entry]) -> list[int]:
    """When rounds were void, or a Sum or Vote deadline was missed."""
    times, step = [], None
    for entry in entries:
        late = step in (events.Step.SUM, events.Step.VOTE)
        if isinstance(entry.event, events.Voided) or (late and entry.event == events.Ended(events.Ending.STALLED)):
            times.append(entry.at)
        elif isinstance(entry.event, events.StepBegan):
            if late and entry.event.step == step:
                times.append(entry.at)
            step = entry.event.step
    return times
