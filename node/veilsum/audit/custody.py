"""Whether the blobs that a round names are there, and match their hashes. This needs no key."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from veilsum.audit.case import Case
from veilsum.audit.record import Record
from veilsum.charter.settings import Charter
from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.kubo import BlobUnavailableError
from veilsum_aggregator.model.messages import BlobRef, Topic
from veilsum_aggregator.round.holdings import largest_in_round, posted_blob
from veilsum_aggregator.round.ledger import Ledger, Round
from veilsum_aggregator.round.statements import reference_hash, set_hash

_FETCH_THREADS = 16  # a blob that nobody has keeps one waiting
_FEWEST_KEPT_ROUNDS, _USUAL_KEPT_ROUNDS = 2, Charter().keep_rounds
_SEARCH_S = 2
_BARREN_ROUNDS = 2  # after which old blobs are no longer searched for on other nodes
_FEWEST_SHARES = 2  # that open a sum, under either privacy


class Named(NamedTuple):
    """A finalised round's blobs, by sender."""

    checkpoint: BlobRef
    updates: Mapping[str, BlobRef]
    shares: Mapping[str, BlobRef]


class Absences(NamedTuple):
    missing: dict[BlobRef, str]  # with no excuse, and why
    expired: set[BlobRef]
    forgotten: set[BlobRef]

    @property
    def gone(self) -> set[BlobRef]:
        return self.missing.keys() | self.expired | self.forgotten


def problems_with(
    blobs: Blobs, wanted: Collection[BlobRef], doubtful: Collection[BlobRef] = (), search_s: float = 0
) -> dict[BlobRef, str]:
    """Fetch them all, and say why some did not come. Those that are likely to be gone get only a short search."""

    def problem(blob: BlobRef) -> str:
        try:
            if blob in doubtful and not blobs.is_at_hand(blob, search_s):
                return f"{blob.cid} has been removed."
            blobs.fetch(blob)
        except BlobUnavailableError as error:
            return str(error)
        return ""

    with ThreadPoolExecutor(_FETCH_THREADS, "audit") as pool:
        return {blob: why for blob, why in zip(wanted, pool.map(problem, wanted), strict=True) if why}


class Custody:
    """`roster` is a ledger of the members as they are at the end of the history."""

    def __init__(self, record: Record, blobs: Blobs, roster: Ledger, keep_rounds: int | None) -> None:
        self._record, self._blobs, self._roster = record, blobs, roster
        self.keep_rounds = keep_rounds
        self.latest_round = 0
        self._barren = 0  # old rounds in a row of which nothing was found

    def fetch(self, number: int, wanted: Sequence[BlobRef], erased: Collection[BlobRef] = ()) -> Absences:
        """Blobs that were pinned in that round. The first is a checkpoint, which every member once had."""
        if self._may_have_expired(number):
            problems = self._problems_with_old(number, wanted)
        else:
            # Where the checkpoint is erased too, the round was abandoned, and is not worth a search.
            problems = problems_with(self._blobs, wanted, erased, _SEARCH_S * (wanted[0] not in erased))
        if problems:  # a running federation may have moved on meanwhile
            self.latest_round = max(self.latest_round, self._record.latest_round())
        forgotten = {blob for blob in problems if blob in erased and not self._blobs.is_at_hand(blob)}
        excusable = problems.keys() - forgotten if self._may_have_expired(number) else ()
        expired = {blob for blob in excusable if not self._record.vouches_for(blob)}
        missing = {blob: why for blob, why in problems.items() if blob not in expired and blob not in forgotten}
        return Absences(missing, expired, forgotten)

    def is_abandoned(self, round_: Round) -> bool:
        return self._roster.is_abandoned(round_.number)

    def has_erased(self, sender: str, round_: Round) -> bool:
        member = self._roster.members.get(sender)
        asked_in_block = member.erased_in_block if member else None
        return asked_in_block is not None and asked_in_block >= round_.began_in_block

    def check(self, case: Case, checkpoint: BlobRef, ledger: Ledger) -> set[BlobRef]:
        """Returns the blobs that are not to be had."""
        named = _named(case, checkpoint, ledger)
        erased = {blob for sender, blob in named.updates.items() if self.has_erased(sender, case.round)}
        wanted = list(dict.fromkeys([checkpoint, *named.updates.values(), *named.shares.values()]))
        absences = self.fetch(case.round.number, wanted, set(wanted) if case.is_abandoned else erased)
        case.expired_blobs, case.forgotten_blobs = len(absences.expired), len(absences.forgotten)
        self._judge(case, named, absences.missing)
        return absences.gone

    def _problems_with_old(self, number: int, wanted: Sequence[BlobRef]) -> dict[BlobRef, str]:
        likely_kept = self.keep_rounds is None and number > self.latest_round - _USUAL_KEPT_ROUNDS
        search_s = _SEARCH_S * (likely_kept or self._barren < _BARREN_ROUNDS)
        if not (search_s or self._record.is_copy or self._blobs.is_at_hand(wanted[0])):
            return dict.fromkeys(wanted, "it was not looked for")
        problems = problems_with(self._blobs, wanted, set(wanted), search_s)
        self._barren = self._barren + 1 if len(problems) == len(wanted) else 0
        return problems

    def _may_have_expired(self, number: int) -> bool:
        oldest_kept = self.latest_round - (self.keep_rounds or _FEWEST_KEPT_ROUNDS) + 1
        return number < oldest_kept and not self._record.keeps_every_round

    def _judge(self, case: Case, named: Named, problems: Mapping[BlobRef, str]) -> None:
        def note(kind: str, sender: str | None, topic: Topic | None, blob: BlobRef, *, is_fault: bool) -> None:
            what, evidence = f"{kind} is not available: {problems[blob]}", {"sha256": blob.sha256.hex()}
            finding = case.about(sender, topic, what, self._record.blob_blame, cid=blob.cid, **evidence)
            (case.findings if is_fault else case.outvoted).append(finding)

        if named.checkpoint in problems:
            note("The checkpoint", None, None, named.checkpoint, is_fault=True)
        used = named.updates.keys() if case.transcript or not problems else _surely_used(case, named.updates)
        for sender, blob in named.updates.items():
            if blob in problems:
                note("An update", sender, Topic.UPDATE, blob, is_fault=sender in used)
        # The others prove the sum, and one validator must not be able to fail an audit by naming a blob that never was.
        needed = case.transcript.scheme.veil.sum_quorum if case.transcript else _FEWEST_SHARES
        too_few = sum(blob not in problems for blob in named.shares.values()) < needed
        for sender, blob in named.shares.items():
            if blob in problems:
                note("A share of the sum", sender, Topic.SUM, blob, is_fault=too_few or self._record.vouches_for(blob))


def _named(case: Case, checkpoint: BlobRef, ledger: Ledger) -> Named:
    if transcript := case.transcript:
        updates = {sender: transcript.submissions[sender].blob for sender in transcript.passed}
        return Named(
            checkpoint, updates, {case.round.seats[seat]: blob for seat, blob in transcript.sum_shares.items()}
        )
    updates = _alike(case, Topic.UPDATE, case.round.trainers, ledger)
    return Named(checkpoint, updates, _alike(case, Topic.SUM, case.round.seats, ledger))


def _alike(case: Case, topic: Topic, senders: Collection[str], ledger: Ledger) -> dict[str, BlobRef]:
    """Without the plan, the blobs that fit the round are those with the usual size and inputs."""
    most_bytes, said = largest_in_round(ledger, case.round), case.said[topic]
    messages = {sender: said[sender].message for sender in senders if sender in said}
    blobs = {sender: blob for sender, message in messages.items() if (blob := posted_blob(message, most_bytes))}
    shapes = {sender: (blob.size, messages[sender].inputs) for sender, blob in blobs.items()}
    usual = [shape for shape, _ in Counter(shapes.values()).most_common(1)]
    return {sender: blob for sender, blob in blobs.items() if shapes[sender] in usual}


def _surely_used(case: Case, senders: Collection[str]) -> Collection[str]:
    """Without the key: all that were not cut, if the seats signed that, and otherwise the trainers that were paid."""
    assert case.outcome is not None
    assert case.fixed is not None
    uncut = [sender for sender in senders if sender not in case.outcome.cuts]
    signed = {case.fixed.set_hash}
    references = Counter(said.message.body for s, said in case.said[Topic.REFERENCE].items() if s in case.round.seats)
    signed |= {body for body, seats in references.items() if 2 * seats > len(case.round.seats)}
    for inputs in {said.message.inputs for said in case.said[Topic.BOUND].values()}:
        if signed & {reference_hash(inputs, uncut), set_hash(inputs, uncut)}:
            return uncut
    return set(case.outcome.payees) - set(case.round.seats)
