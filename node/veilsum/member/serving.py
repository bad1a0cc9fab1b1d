"""One real peer, from its checks to the federation's end."""

import logging
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from eth_account.signers.local import LocalAccount

from veilsum.chain.follower import Follower
from veilsum.chain.pace import LONGEST_POLL_S, Pace
from veilsum.charter.meaning import scheme_of, terms_of
from veilsum.charter.queries import tariff_of
from veilsum.charter.settings import Charter
from veilsum.charter.units import Currency
from veilsum.errors import InputError, RunError, ServiceError
from veilsum.ipfs.addresses import is_dialable
from veilsum.ipfs.kubo import BlobUnavailableError
from veilsum.member import costs
from veilsum.member.membership import everybodys_addresses
from veilsum.member.offering import SwarmRelay, relays_in_reach
from veilsum.member.patience import patiently
from veilsum.member.reporter import Reporter
from veilsum.member.station import Station
from veilsum.peer.actions import Desk, Peer
from veilsum.peer.decide import decide
from veilsum.runtime.clock import ChainClock
from veilsum.runtime.host import Host, Participant
from veilsum.runtime.joining import box_key, collect_viewing_keys, stake
from veilsum.runtime.journal import SqliteJournal
from veilsum.runtime.motions import post_note
from veilsum.runtime.retraining import attend_to_requests
from veilsum.runtime.workroom import FolderWorkroom
from veilsum.trainers.privacy.account import held_to, own_epsilon
from veilsum_aggregator.encoding.sealing import OtherKeyError
from veilsum_aggregator.model.events import Step
from veilsum_aggregator.model.interfaces import Judge, Trainer
from veilsum_aggregator.model.messages import ACCOUNT
from veilsum_aggregator.model.notes import Whereabouts
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.round.ledger import Ledger
from veilsum_aggregator.veils.lookup import Book

_ROUNDS_OF_GAS = 2
_NEEDS_KEY = (
    "The viewing key has changed, and the new one has not reached this peer. "
    "Ask a member to run `veilsum invite`, and join again with that invitation."
)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    account: LocalAccount
    follower: Follower
    charter: Charter
    station: Station
    currency: Currency
    batching: bool = True

    @property
    def address(self) -> str:
        return self.account.address.lower()

    def check_standing(self, *, has_data: bool) -> None:
        """That we may take part as we mean to, and can afford it."""
        ledger, rpc = self.follower.ledger, self.follower.federation.rpc
        member = ledger.members.get(self.address)
        if member and not member.active:
            raise InputError(f"{self.address} has left this federation. `veilsum withdraw` takes what it is owed.")
        if ledger.step == Step.ENDED:
            if not member:
                raise InputError("The federation has ended, so there is nothing to join.")
            return
        if not member and self.address not in ledger.admitted and not ledger.terms.open:
            raise InputError(f"{self.address} is not admitted. Ask the validators to `veilsum vote admit` it.")
        validator = ledger.is_validator(self.address)
        if not has_data and (not validator or (member and member.trains)) and not (member and member.forgotten):
            raise InputError("This peer trains, so it needs its data. Give --data.")
        if has_data and member and not member.trains:
            raise InputError("This peer joined as a validator with no data, and stays one. Leave --data out.")
        if member and member.updates and self.charter.dp_epsilon and ACCOUNT not in self.journal().memory().facts:
            raise InputError(
                "The chain shows an update from this peer, but its journal has no account of the privacy that it "
                "spent, so training on could pass dp.epsilon. Run it from the home that it had, or `veilsum leave`."
            )
        if member:  # it has staked, and must ride out a slow chain or dear gas rather than refuse to start
            return
        costs.require_timely_finality(rpc, self.charter)
        gas = _ROUNDS_OF_GAS * (costs.TRAINER_GAS + costs.SEAT_GAS * validator)
        due_wei = ledger.terms.stake_wei + ledger.terms.note_fee_wei
        costs.require_balance(rpc, self.address, due_wei, ledger.terms.token, "its stake", gas)

    def hold_to(self, epsilon: float, *, for_good: bool) -> None:
        """A budget of our own. Once it is in the journal it holds at every start, and can only be lowered."""
        memory = self.journal().memory()
        if (earlier := own_epsilon(memory)) and epsilon > earlier:
            raise InputError(f"This peer has chosen --epsilon {earlier:g}, which cannot be raised. Leave it out.")
        if for_good:
            self.journal().remember(held_to(epsilon, memory))

    def check_reach(self, ours: Whereabouts) -> None:
        """Newcomers fetch the first model from the founder, so somebody must be able to connect to somebody."""
        ledger = self.follower.ledger
        others = [m.whereabouts for address, m in ledger.members.items() if m.active and address != self.address]
        known = [address for place in (ours, *others) for address in (*place.addresses, *place.relays)]
        if self.address == ledger.created.founder and not any(map(is_dialable, known)):
            raise InputError(
                "No other member could reach this peer to fetch the first model. Give --listen HOST:PORT, "
                "or start `veilsum relay` somewhere and give its address with --relay."
            )

    def origin(self) -> State:
        """The federation's first state, once it is here and the contract is seen to match the charter."""
        created = self.follower.ledger.created
        try:
            state = patiently(partial(self._fetch, created.checkpoint, created.model_hash))
        except MalformedError as error:
            raise InputError(f"The first model cannot be read: {error}. Ask for the invitation again.") from error
        if terms_of(self.charter, state) != created.terms:
            raise InputError("The contract's terms are not those of the charter. Do not stake; tell the founder.")
        collect_viewing_keys(self.follower.ledger, self.account, self.station.keyring)
        if rotations := self.follower.ledger.rotations:
            try:
                self.station.keyring.key(rotations[-1].key_id)
            except OtherKeyError as error:
                raise InputError(_NEEDS_KEY) from error
        return state

    def _enrol(self, name: str, whereabouts: Whereabouts, *, trains: bool) -> Ledger:
        """Stake and say where we are, unless that is done. It is safe to repeat. Returns the ledger that shows it."""
        follower = self.follower
        follower.sync()
        if self.address not in follower.ledger.members:
            stake_wei, token = follower.ledger.terms.stake_wei, follower.ledger.terms.token
            stake(follower.federation, self.account, self.journal(), stake_wei, trains=trains, name=name, token=token)
            _log.info("Staked %s, and joined as %s.", self.currency.show(stake_wei), self.address)
            follower.sync()
        member = follower.ledger.members.get(self.address)
        if member is None:
            raise ServiceError("The endpoint does not show our stake yet.")
        if member.active and member.whereabouts != whereabouts and follower.ledger.step != Step.ENDED:
            post_note(follower, self.account, whereabouts)
        return follower.ledger

    def take_part(
        self,
        origin: State,
        trainer: Trainer | None,
        judge: Judge | None,
        task: Path | None,
        reporter: Reporter,
        name: str,
        whereabouts: Whereabouts,
        book: Book | None = None,
        desk: Desk | None = None,
    ) -> None:
        """Enrol, and work until the federation ends or we are no longer in it."""
        has_data = trainer is not None or book is not None or desk is not None
        enrol = partial(self._enrol, name, whereabouts, trains=has_data)
        enrolled_in = patiently(enrol)
        scheme = scheme_of(self.charter, origin, self.station.keyring, task)
        peer = Peer(
            self.address,
            trainer,
            os.urandom,
            judge=judge,
            room=FolderWorkroom(self.station.cache),
            box_key=box_key(self.account),
            tariff=tariff_of(self.charter),
            book=book,
            desk=desk,
            validator_percent=self.charter.validator_percent,
        )
        us = Participant(self.account, self.journal(), partial(decide, peer))
        clock, pace = patiently(partial(ChainClock, self.follower.federation.rpc, LONGEST_POLL_S)), Pace()
        parts = self.follower, scheme, self.station.blobs, [us], reporter, clock, self.charter.finality
        host = Host(*parts, relays=self._relays)

        def step() -> bool:
            nonlocal enrolled_in
            if host.ledger is not enrolled_in:
                _log.warning("The chain was reorganised. This peer sends again whatever that took back.")
                if self.address not in host.ledger.members:
                    self.check_standing(has_data=has_data)
                enrolled_in = enrol()
            self.station.tend(host.ledger)
            clock.poll_s = pace.poll_s(self.follower.federation.history_hash)
            if attend_to_requests(self.follower, self.account, self.charter):
                host.sync()
            going_on, ledger = host.step(), host.ledger
            reporter.look(ledger)
            if (member := ledger.members.get(self.address)) is None:
                return True
            return going_on and (member.active or self.address in ledger.seats)

        try:
            while patiently(step):
                pass
        except OtherKeyError as error:
            raise RunError(_NEEDS_KEY) from error
        except MalformedError as error:
            raise RunError(f"The committee finalised something unusable: {error}. Run `veilsum audit`.") from error
        finally:
            host.close(wait=False)

    def last_state(self) -> State:
        ledger = self.follower.ledger
        collect_viewing_keys(ledger, self.account, self.station.keyring)
        return patiently(partial(self._fetch, ledger.checkpoint, ledger.model_hash))

    def _relays(self, ledger: Ledger) -> list[SwarmRelay]:
        batches = self.batching and not ledger.exchange  # a relay would hold its few messages back for long
        return relays_in_reach(self.station.kubo, self.station.relays, ledger) if batches else []

    def journal(self) -> SqliteJournal:
        return SqliteJournal(self.station.journal_file, self.address)

    def _fetch(self, checkpoint: bytes, model_hash: bytes) -> State:
        self.follower.sync()
        ledger, blobs = self.follower.ledger, self.station.blobs
        if self.address != ledger.created.founder and ledger.step == Step.FORMING and not everybodys_addresses(ledger):
            raise ServiceError("No member has said where it can be reached. The founder's peer must run first.")
        self.station.tend(ledger)
        try:
            state = blobs.load_checkpoint(checkpoint, model_hash).state
            # This pins it for auditors, and shows that our first key is the founding one.
            blobs.under(self.station.keyring.key()).load(ledger.created.charter)
        except BlobUnavailableError as error:
            connected = len(self.station.kubo.connected())
            raise BlobUnavailableError(
                f"The model has not come from the {connected} nodes that we are connected to. "
                "The founder's peer, or a relay, must be running and reachable."
            ) from error
        return state
