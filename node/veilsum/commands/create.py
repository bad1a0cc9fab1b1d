"""`veilsum create`."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec

from veilsum.chain.federation import Federation
from veilsum.chain.follower import Follower
from veilsum.chain.rpc import Rpc
from veilsum.chain.token import currency_of
from veilsum.charter.meaning import guarantee_of, require_workable, terms_of
from veilsum.charter.reading import make_charter
from veilsum.charter.settings import Charter
from veilsum.charter.units import Currency
from veilsum.charter.vertical import FIRST_STATE
from veilsum.commands.settings import MAX_PEERS, MAX_VALIDATORS, charter_settings, require_fitting_models
from veilsum.errors import InputError, ServiceError
from veilsum.ipfs.blobs import Blobs
from veilsum.member import costs
from veilsum.member.home import Home, parse_address
from veilsum.member.invitation import FORMAT_VERSION, Invitation, require_new_file
from veilsum.member.membership import Membership, open_node
from veilsum.runtime.joining import invite
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model.state import Checkpoint, State


class Quote(msgspec.Struct, frozen=True):
    """What founding promises and costs. The gas figures are estimates."""

    guarantee: str
    validators: int
    trainers: int
    seats: int
    currency: Currency  # of the stake and the pool; gas is paid in the coin
    stake_wei: int
    pool_wei: int
    founding_gas: int
    round_gas: int  # of all members together
    batched_round_gas: int  # the same round, from a relay that batches
    gas_price_wei: int


class Founded(msgspec.Struct, frozen=True):
    federation: str
    invitation: str
    quote: Quote


def create(
    charter: str | Path | None = None,
    *,
    rpc: str,
    password: str,
    validators: Sequence[str] = (),
    trainers: Sequence[str] = (),
    data: str | Path | None = None,
    task: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
    start_from: str | Path | None = None,
    invitation: str | Path = "invitation.json",
    ipfs: str | None = None,
    home: str | Path | None = None,
    confirm: Callable[[Quote], bool] = lambda quote: True,
    progress: Callable[[str], None] = lambda line: None,
) -> Founded:
    """Deploy a federation with this home's key as its first validator, fund its pool, and write an invitation.

    `start_from` is a safetensors file with the first weights. Nothing is spent unless `confirm` accepts the quote.
    """
    place, invitation = Home.at(home), Path(invitation)
    founder = place.unlock(password)
    seated = list(dict.fromkeys([founder.address.lower(), *map(parse_address, validators)]))
    others = [address for address in dict.fromkeys(map(parse_address, trainers)) if address not in seated]
    if not 2 <= len(seated) <= MAX_VALIDATORS or len(seated) + len(others) > MAX_PEERS:
        raise InputError(
            f"A federation has 2 to {MAX_VALIDATORS} validators, with you, and up to {MAX_PEERS} members. "
            "Name each of the others with --validator ADDRESS or --trainer ADDRESS."
        )
    agreed = make_charter(charter_settings(charter, task, len(seated), settings or {}), len(seated) + len(others))
    require_new_file(invitation)
    require_fitting_models(agreed, start_from, None)
    start = Path(start_from) if start_from else None
    origin = _first_state(agreed, None if data is None else str(data), Path(task) if task else None, start)
    require_workable(agreed, origin, Path(task) if task else None)
    terms, endpoint = terms_of(agreed, origin), Rpc(rpc, place.subfolder("locks"))
    quote = Quote(
        guarantee=guarantee_of(agreed, origin),
        validators=len(seated),
        trainers=len(others),
        seats=agreed.seats,
        currency=currency_of(endpoint, terms.token),
        stake_wei=terms.stake_wei,
        pool_wei=terms.first_pool_wei,
        founding_gas=costs.FOUNDING_GAS,
        round_gas=costs.round_gas(terms, len(seated) + len(others), batched=False),
        batched_round_gas=costs.round_gas(terms, len(seated) + len(others), batched=True),
        gas_price_wei=endpoint.gas_price_wei(),
    )
    costs.require_timely_finality(endpoint, agreed)
    costs.require_balance(
        endpoint, seated[0], quote.pool_wei + terms.stake_wei, terms.token, "the pool and its stake", quote.founding_gas
    )
    if not confirm(quote):
        raise InputError("Nothing was deployed, and nothing was spent.")

    key, swarm_secret = ViewingKey(os.urandom(32)), os.urandom(32)
    # The node's lasting folder is named after the contract, which needs the CIDs first.
    with tempfile.TemporaryDirectory(dir=place.subfolder("federations")) as staging:
        repo = Path(staging, "ipfs")
        with open_node(ipfs, repo, swarm_secret, None, progress) as kubo:
            blobs = Blobs(Path(staging), Keyring([key]), kubo)
            published = agreed.hash, blobs.store(agreed.encode())
            model = origin.hash, blobs.store(*Checkpoint(origin).pieces())
        federation, _ = Federation.deploy(endpoint, founder, terms, seated, published, model)
        ours = Invitation(
            FORMAT_VERSION,
            federation.address,
            endpoint.chain_id,
            Follower(federation).created_in,
            rpc,
            swarm_secret,
            agreed.keep_rounds,
            agreed.encode().decode(),
            (key.secret,),
        )
        membership = Membership.save(place, ours)
        if not ipfs:
            repo.rename(membership.node_folder("peer"))
    try:
        invite(federation, founder, others)
        federation.pay(founder, "fund", quote.pool_wei, quote.pool_wei, terms.token)
        ours.shareable(for_relay=False).write(invitation, replace=False)
    except (ServiceError, OSError) as error:
        raise ServiceError(
            f"The federation is at {federation.address}, but is not ready: {error} "
            "`veilsum status` shows who is admitted, `veilsum fund` fills the pool, and `veilsum invite` invites."
        ) from error
    return Founded(federation.address, str(invitation), quote)


def _first_state(charter: Charter, data: str | None, task: Path | None, start: Path | None) -> State:
    if not charter.align:
        from veilsum.trainers.own_data import founding_state  # imports torch

        return founding_state(charter, data, task, start)
    from veilsum.vertical.course import people_to_train  # imports polars
    from veilsum.vertical.sides import table_of

    if data is not None:  # a misspelt column is best found before the charter is on chain
        table = table_of(charter, Path(data))
        table.place(charter.align) if charter.predict else people_to_train(charter, table, has_labels=True)
    elif not charter.predict:
        raise InputError("With align, the founder has the labels. Give its table with --data, to have it checked.")
    return FIRST_STATE
