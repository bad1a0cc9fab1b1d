"""Meeting a request to be forgotten: the motion that takes a federation back, and gives it its rounds again."""

import logging

from eth_account.signers.local import LocalAccount

from veilsum.chain.federation import RevertedError
from veilsum.chain.follower import Follower
from veilsum.charter.methods import why_not_retrainable
from veilsum.charter.settings import Charter
from veilsum.runtime.motions import Tally, open_motions, sign
from veilsum_aggregator.model.events import NOBODY, Motion, MotionKind, Step
from veilsum_aggregator.model.notes import Recall
from veilsum_aggregator.model.wire import encode
from veilsum_aggregator.round.ledger import Ledger
from veilsum_aggregator.round.lineage import Request

_NEVER = 2**40 - 1  # every validator proposes the very same motion, so it cannot depend on the time
_MARGIN_ROUNDS = 2  # a node may have pinned a checkpoint a round before it was used
_log = logging.getLogger(__name__)


def is_automatic(ledger: Ledger, charter: Charter, request: Request) -> bool:
    """Whether validators meet it with no vote. A member that stays can make the others start again only once."""
    is_repeated = not request.erasure.whole and any(
        r.was_retrained for r in ledger.lineage.requests_of(request.address)
    )
    return len(ledger.lineage.returns) < charter.retrainings and not is_repeated


def return_round(ledger: Ledger, charter: Charter, request: Request) -> int | None:
    """Whose starting model is the last that is free of those data and still kept. The first always is."""
    if request.touched is None or request.round - request.touched <= charter.keep_rounds - _MARGIN_ROUNDS:
        return request.touched
    return ledger.lineage.links[0].round


def vote_to_retrain(follower: Follower, account: LocalAccount, charter: Charter) -> Tally:
    """One motion meets all the requests that are owed."""
    ledger = follower.ledger
    recall = Recall(min(return_round(ledger, charter, request) or 0 for request in ledger.lineage.owed))
    motion = Motion(ledger.motions, MotionKind.EXTEND, NOBODY, ledger.rounds, _NEVER, encode(recall))
    return sign(follower, account, motion, open_motions(follower, follower.latest_at).get(motion, {}), motion)


def attend_to_requests(follower: Follower, account: LocalAccount, charter: Charter) -> bool:
    """A validator's duty, within what the charter allows. Returns whether the chain should be read again."""
    ledger = follower.ledger
    member = ledger.members.get(account.address.lower())
    if not (member and member.validator and member.active) or ledger.step == Step.ENDED or why_not_retrainable(charter):
        return False
    if not any(is_automatic(ledger, charter, request) for request in ledger.lineage.owed):
        return False
    try:
        if vote_to_retrain(follower, account, charter).carried:
            _log.info("A member has withdrawn data, so the federation trains again. `veilsum fund` pays for that.")
    except RevertedError as error:
        _log.debug("Somebody else was quicker: %s", error)
    return True
