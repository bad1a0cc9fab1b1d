"""`veilsum peer`."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path

import msgspec

from veilsum.chain.token import currency_of
from veilsum.charter.budget import Budget
from veilsum.charter.meaning import require_workable
from veilsum.charter.methods import why_not_retrainable
from veilsum.charter.settings import Charter
from veilsum.commands.export import write_model
from veilsum.commands.settings import require_fitting_models
from veilsum.errors import InputError, RunError
from veilsum.ipfs.addresses import is_dialable
from veilsum.member.home import Home, write_private
from veilsum.member.membership import Membership
from veilsum.member.reporter import Reporter
from veilsum.member.row_count import check_rows
from veilsum.member.serving import Service
from veilsum.member.station import open_station
from veilsum.peer.waiting import waiting_for
from veilsum.trainers.gain import Gain, Personal
from veilsum_aggregator.jobs.evaluation import Evaluation
from veilsum_aggregator.jobs.restart import memory_for
from veilsum_aggregator.model.events import Ending, Step
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.messages import MAX_NAME_LENGTH
from veilsum_aggregator.model.notes import MAX_ADDRESSES, Whereabouts
from veilsum_aggregator.round.ledger import Ledger
from veilsum_aggregator.veils.lookup import Asker, Book, answer, capacity_for

_log = logging.getLogger(__name__)


class PeerResult(msgspec.Struct, frozen=True):
    federation: str
    model: str | None = None  # None after a check, after queries, or if this peer left before the end
    model_hash: str | None = None
    training_s: float | None = None  # after a check
    evaluation: Evaluation | None = None  # the federation's latest, with `evaluate`
    personal_model: str | None = None
    gain: Gain | None = None
    part: str | None = None  # of a vertical federation's model
    predictions: str | None = None


def peer(
    federation: str | None = None,
    *,
    password: str,
    data: str | Path | None = None,
    task: str | Path | None = None,
    own_model: str | None = None,
    part: str | Path | None = None,
    name: str = "",
    listen: str | None = None,
    announce: str | None = None,
    relays: Sequence[str] = (),
    batching: bool = True,
    epsilon: float | None = None,
    check: bool = False,
    linger_s: float = 60,
    metrics_port: int | None = None,
    rpc: str | None = None,
    ipfs: str | None = None,
    home: str | Path | None = None,
) -> PeerResult:
    """Check everything, stake if that is not yet done, and take part until the end. It logs to `veilsum`.

    With `check`, it also times a local round, and returns without spending anything. With `batching`, it offers
    its messages to any relay that posts them in batches. `epsilon` is a stricter privacy budget than the charter's.
    `own_model` is this peer's architecture, in a federation that distils. `part` is this party's part of the model
    that the charter's `predict` names, unless that is in its home.
    """
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"--name must be at most {MAX_NAME_LENGTH} printable characters.")
    if not 0 <= linger_s < 2**31:
        raise InputError(f"--linger must be 0 or more seconds, not {linger_s}.")
    if unusable := [relay for relay in relays if not is_dialable(relay)]:
        raise InputError(f"--relay {unusable[0]} is not a relay's address. Give one that `veilsum relay` printed.")
    membership = Membership.find(Home.at(home), federation)
    account, follower = membership.home.unlock(password), membership.follow(rpc)
    charter, address, trainer = membership.charter(follower.ledger), follower.federation.address, None
    task_file = Path(task) if task else None
    require_fitting_models(charter, None, own_model)
    if epsilon is not None:
        _require_stricter(epsilon, charter, has_data=data is not None)
    book = _own_book(charter, data, task_file, follower.ledger, account.address.lower())
    if part and not charter.predict:
        raise InputError("--part is for a federation with the key predict. Leave it out.")
    if charter.align:
        if task:
            raise InputError("With align, a federation runs no task. Leave --task out, and give the table with --data.")
        from veilsum.commands import party  # imports polars

        files = Path(data) if data else None, Path(part) if part else None
        course = party.own_course(charter, membership, follower.ledger, account.address.lower(), *files)
    elif data is not None and book is None:
        from veilsum.trainers.own_data import own_trainer  # imports torch

        trainer = own_trainer(
            charter, str(data), task_file, follower.ledger.is_validator(account.address.lower()), own_model
        )
    currency = currency_of(follower.federation.rpc, follower.ledger.terms.token)
    reporter = Reporter(account.address.lower(), currency)

    with (
        nullcontext() if metrics_port is None else reporter.serving(metrics_port),
        open_station(membership, "peer", ipfs, listen, _log.info) as station,
        ExitStack() as stack,
    ):
        if relays:
            membership.keep_relay_addresses(list(relays))
        station.relays = membership.relay_addresses()
        ours = Whereabouts(tuple(station.addresses(announce)[:MAX_ADDRESSES]), tuple(station.relays[:MAX_ADDRESSES]))
        service = Service(account, follower, charter, station, currency, batching)
        service.check_standing(has_data=data is not None)
        if epsilon is not None:
            service.hold_to(epsilon, for_good=not check)
        if trainer and not why_not_retrainable(charter):
            check_rows(service.journal(), trainer.rows, for_good=not check)
        if not ipfs:  # members may share a node that they name, or have connected theirs already
            service.check_reach(ours)
        origin = service.origin()
        require_workable(charter, origin, task_file)
        if trainer:
            trainer.rehearse(origin)
        desk = stack.enter_context(party.open_desk(service, course)) if charter.align else None
        _log.info("The task, data, balance, chain and IPFS are in order.")
        if check and charter.align:
            return PeerResult(address)
        if check:
            began = time.perf_counter()
            if trainer:
                trainer.train_once(origin)
            if book:
                _rehearse_answer(book)
            return PeerResult(address, training_s=_within_deadline(time.perf_counter() - began, charter.submit_s))

        judge = trainer.judge if trainer else None
        service.take_part(origin, trainer, judge, task_file, reporter, name, ours, book, desk)
        ledger = follower.ledger
        if not ledger.members[service.address].active:
            _log.info("This peer is no longer a member. `veilsum withdraw` takes what it is owed.")
            return PeerResult(address)
        if ledger.exchange:
            stack.close()
            own_part, predictions = party.report_ending(service)
            time.sleep(linger_s)  # for a relay or an auditor to fetch the transcripts
            return PeerResult(address, part=own_part, predictions=predictions)
        ending = waiting_for(ledger).why
        if ledger.bureau:
            _log.info("%s", ending)
            time.sleep(linger_s)  # the last asker may have yet to fetch our answer
            if ledger.ending == Ending.STALLED:
                raise RunError(f"{ending} `veilsum withdraw` takes what this member is owed.")
            return PeerResult(address)
        model = membership.folder / "model.safetensors"
        write_model(model, charter, ledger.created.model_hash, state := service.last_state(), address)
        _log.info("%s The model, with hash %s, is in %s", ending, ledger.model_hash.hex(), model)
        result = PeerResult(address, str(model), ledger.model_hash.hex(), evaluation=Evaluation.of(state))
        if result.evaluation:
            _log.info("%s", result.evaluation)
        if trainer and charter.personalises and not ledger.members[service.address].forgotten:
            personal = trainer.personalise(origin, state, memory_for(state, service.journal().memory(), os.urandom))
            result = _with_personal(result, personal, membership.folder / "personal.safetensors")
        time.sleep(linger_s)  # others may have yet to fetch the last model from us
    if ledger.ending == Ending.STALLED:
        raise RunError(f"{ending} Its last model is in {model}.")
    return result


def _own_book(charter: Charter, data: str | Path | None, task: Path | None, ledger: Ledger, us: str) -> Book | None:
    if charter.job != "query" or data is None:
        return None
    if task:
        raise InputError("job=query runs no task. Leave --task out, and give the loan book with --data.")
    from veilsum.trainers.book import read_book  # imports polars

    book = read_book(Path(data), charter.column, charter.amount)
    if ledger.bureau and ledger.step != Step.FORMING and us not in ledger.bureau.lenders:
        _log.warning("This member can ask, but its book is never asked: the answerers were fixed at the start.")
    _log.info("The book has %d borrowers. Others see only that it has at most %d.", len(book), capacity_for(len(book)))
    return book


def _rehearse_answer(book: Book) -> None:
    for _ in answer(book, Asker.about("nobody", os.urandom).enquiry, 0, b"", os.urandom)[1]:
        pass


def _with_personal(result: PeerResult, personal: Personal | None, path: Path) -> PeerResult:
    if personal is None:
        return result
    write_private(path, personal.safetensors, replace=True)
    _log.info("This peer's own model is in %s%s", path, f": {personal.gain}" if personal.gain else "")
    return msgspec.structs.replace(result, personal_model=str(path), gain=personal.gain)


def _require_stricter(epsilon: float, charter: Charter, *, has_data: bool) -> None:
    if charter.dp_epsilon is None or not has_data:
        raise InputError("--epsilon is for a peer with --data, in a federation with dp.epsilon. Leave it out.")
    if not 0 < epsilon <= charter.dp_epsilon:
        raise InputError(f"--epsilon must be above 0, and at most the charter's {charter.dp_epsilon:g}.")
    try:
        Budget.for_count(charter, 1, epsilon).after_round(charter, epsilon)
    except (InputError, CannotContributeError) as error:
        raise InputError(f"Not even one round keeps within --epsilon {epsilon:g}. Raise it.") from error


def _within_deadline(training_s: float, submit_s: int) -> float:
    # The deadline also covers fetching the model, masking, and a block or two.
    if 2 * training_s > submit_s:
        raise InputError(
            f"A local round takes {training_s:.0f} s, over half of the {submit_s} s that the charter allows. "
            "Use a faster machine or fewer rows, or ask for a federation with a longer submit_s."
        )
    return training_s
