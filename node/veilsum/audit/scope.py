"""What an audit checked, what it could not, and what it has to assume. `depths` counts the finalised rounds.

A "thinned" round is also counted as rebuilt: retention has taken some of its blobs, but enough were left.
"""

from collections import Counter
from collections.abc import Iterator

from veilsum.audit.inquiry import Inquiry
from veilsum.audit.record import Record
from veilsum.charter.settings import BLENDED, Charter


def checked(inquiry: Inquiry, depths: Counter[str]) -> Iterator[str]:
    terms = ", and the contract's terms against the charter" if inquiry.founding.charter else ""
    yield f"the contract's bytecode{terms}"
    yield f"the chain of hashes and the signatures of {inquiry.place:,} events"
    yield "each committee, each step's order and deadline, and the quorum behind each set, model and motion"
    yield "each payout, slash and withdrawal, against the signed outcomes"
    if inquiry.ledger.bureau:
        yield "that each query was paid for, and put to one set of at least three answerers"
        if inquiry.founding.tariff:
            yield "each member's daily limit, and what each query paid or paid back, to the wei"
        return
    if inquiry.ledger.exchange:
        if inquiry.founding.charter:
            yield "that the parties' transcripts agree if they were paid, and that the pay follows from the worths"
        if depths["rebuilt"]:
            yield "each letter's signature and place in its chain, and that its blob is available and matches its hash"
        return
    if inquiry.founding.charter and inquiry.founding.charter.posts_accounts:
        yield "each trainer's epsilon, from its noise and its updates on chain, in the rounds that the key opens"
    if inquiry.ledger.lineage.requests:
        yield "for each request to be forgotten, whether the latest model descends from a round with those data"
    if with_blobs := depths["rebuilt"] + depths["public"] - depths["thinned"]:
        yield f"that the blobs of {_rounds(with_blobs)} are available and match their hashes"
    if depths["rebuilt"]:
        yield (
            f"the checks, scores, selection and sum of {_rounds(depths['rebuilt'])}, "
            "each model bit for bit, and each payout to the wei"
        )


def unchecked(record: Record, inquiry: Inquiry, depths: Counter[str], forgotten_blobs: int) -> Iterator[str]:
    if inquiry.ledger.bureau:
        yield "the answers on IPFS, which only their asker can read"
        if not inquiry.founding.tariff:
            yield "the daily limit and who was paid for each query, which take the charter and so the viewing key"
        return
    if inquiry.ledger.exchange:
        yield "what the messages say, which only their addressees can read"
        if not inquiry.founding.charter:
            yield "the transcripts and the pay, which take the charter and so the viewing key"
        elif not depths["rebuilt"]:
            yield "the letters and their blobs, which are read only for a round that was paid and asked for"
        return
    if record.blobs is None:
        yield "the blobs, since no IPFS node was named and this home has not joined"
    elif depths["skipped"]:
        yield f"the blobs and arithmetic of {_rounds(depths['skipped'])} outside the range that was asked for"
    if inquiry.founding.charter is None:
        needs = "the charter and the first model" if record.keyring else "the viewing key"
        yield f"the charter's text, the selections, the models and what each member earned, which take {needs}"
    elif depths["public"]:
        later = "under a later viewing key, which a fresh invitation or grant would bring"
        yield f"the arithmetic of {_rounds(depths['public'])} with a finding, or {later}"
    keep_rounds = inquiry.custody.keep_rounds if inquiry.custody else None
    gone = f"removed by retention, which keeps the last {keep_rounds}"
    gone = gone if keep_rounds else "not found; retention may have removed them, but keep_rounds is not known"
    if depths["expired"]:
        yield f"the blobs and arithmetic of {_rounds(depths['expired'])}, {gone}"
    if depths["thinned"]:
        yield f"some blobs of {_rounds(depths['thinned'])} that could still be rebuilt, {gone}"
    if (charter := inquiry.founding.charter) and charter.dp_epsilon and not charter.posts_accounts:
        yield "what privacy each trainer has spent, since a charter of this version keeps that in its journal alone"
    if depths["abandoned"]:
        yield f"the arithmetic of {_rounds(depths['abandoned'])} that were abandoned, and are no part of the model"
    if forgotten_blobs:
        yield f"{forgotten_blobs:,} blobs that were removed because members asked to be forgotten"
    if inquiry.ledger.round:
        yield f"the arithmetic of chain round {inquiry.ledger.round.number}, which has not closed"


def assumptions(record: Record, inquiry: Inquiry, depths: Counter[str]) -> Iterator[str]:
    yield record.assumption
    if inquiry.ledger.bureau:
        yield "members answered from their true loan books, which nobody else can see"
    elif inquiry.ledger.exchange:
        yield "the worths and the metrics, which are the label holder's word, since nobody else has the labels"
    elif depths["rebuilt"]:
        yield "no quorum of seats recorded shares that are false but agree, since the audit reads no update"
    if depths["public"] + depths["expired"] + depths["skipped"]:
        yield "a quorum of seats worked honestly in the rounds that were not rebuilt"
    if inquiry.founding.charter and inquiry.founding.charter.dp_epsilon:
        yield "trainers added the noise that they account for, which nobody else can see"
    if inquiry.ledger.lineage.requests:
        yield "the first model held none of the data that were withdrawn"
    if any(not request.erasure.whole for request in inquiry.ledger.lineage.requests):
        yield "members that withdrew some rows have stopped using them, which nobody else can see"
    if inquiry.resumed_rounds:
        yield f"nobody changed the file that it resumed from, which vouches for {_rounds(inquiry.resumed_rounds)}"


def attested(charter: Charter) -> Iterator[str]:
    if charter.rule in BLENDED:
        yield f"each round's aggregate ({charter.rule}), since the audit reads no update"
    if charter.rule == "loss":
        yield "each seat's opinion of the updates, since its held-out rows are its own"
    if charter.veto:
        yield "each seat's opinion of the new models, since its held-out rows are its own"


def _rounds(count: int) -> str:
    return f"{count:,} chain round{'s' * (count != 1)}"
