"""Checking a vertical federation's round: its transcripts, their blobs and its pay. No audit can read a message."""

from collections.abc import Iterator, Sequence

from veilsum.audit.case import Case
from veilsum.audit.custody import problems_with
from veilsum.audit.rebuilding import compare_money
from veilsum.audit.record import Record
from veilsum.audit.report import Joint
from veilsum.ipfs.blobs import Blobs
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.model.letters import NO_LETTER, Commitment, Index, Letter, Remarks
from veilsum_aggregator.model.messages import BlobRef, Topic, VoidReason
from veilsum_aggregator.model.state import FULL
from veilsum_aggregator.model.wire import MalformedError, decode
from veilsum_aggregator.round.billing import Dividend
from veilsum_aggregator.round.exchange import STAGES, Exchange

_BLOBS_AT_ONCE = 8  # so that gigabytes of letters take little room


def check_dividend(case: Case, exchange: Exchange, validator_percent: int, quorum: int) -> None:
    if case.void_reason not in (None, VoidReason.LATE) and not exchange.halt:
        case.blame_quorum(case.abandoning, "The seats abandoned the round, although no party had stopped.")
    if not (case.fixing and case.fixed):
        return
    dividend = Dividend(case.round, exchange, validator_percent)
    if not exchange.is_complete:
        what = "The seats settled the round, although the parties had not committed to transcripts that agree."
        case.blame_quorum(case.fixing, what, halted=exchange.why_halted() or "no")
    elif case.fixed.set_hash != dividend.set_hash:
        what = "The seats did not settle the commitments that the record shows."
        case.blame_quorum(case.fixing, what, signed=case.fixed.set_hash.hex(), due=dividend.set_hash.hex())
    elif signed := case.outcome:
        compare_money(case, signed, due := dividend.outcome(quorum))
        if (signed.model_hash, signed.checkpoint) != (due.model_hash, due.checkpoint):
            case.blame_quorum(case.closing, "The outcome changes the federation's state, as no exchange does.")


def check_transcripts(case: Case, exchange: Exchange, record: Record, blobs: Blobs) -> None:
    """The exchange has seen that the last commitments agree, so indexes that lead to them agree too."""
    senders: dict[BlobRef, str] = {}
    for number, party in enumerate(exchange.parties):
        earlier: Sequence[Letter] = ()
        for stage in STAGES:
            commitment = exchange.commitments[stage][party]
            assert commitment.index is not None
            if why := problems_with(blobs, [commitment.index]).get(commitment.index):
                what = f"A transcript is not available: {why}"
                case.findings.append(case.about(party, stage, what, record.blob_blame, cid=commitment.index.cid))
                continue
            try:
                letters = letters_in(blobs, commitment.index)
                _require_sound(letters, earlier, number, commitment, exchange, record)
            except MalformedError as error:
                case.findings.append(case.about(party, stage, f"Its transcript is false: {error}."))
                continue
            senders |= {letter.blob: exchange.parties[letter.sender] for letter in letters}
            earlier = letters
    for batch in in_batches(list(senders)):
        for blob, why in problems_with(blobs, batch).items():
            what, evidence = f"A message is not available: {why}", {"cid": blob.cid, "sha256": blob.sha256.hex()}
            case.findings.append(case.about(senders[blob], Topic.UPDATE, what, record.blob_blame, **evidence))
        blobs.release()
    case.depth = "rebuilt"


def letters_in(blobs: Blobs, index: BlobRef) -> tuple[Letter, ...]:
    return decode(b"".join(blobs.read(index)), Index).letters


def in_batches(blobs: Sequence[BlobRef]) -> Iterator[Sequence[BlobRef]]:
    return (blobs[start : start + _BLOBS_AT_ONCE] for start in range(0, len(blobs), _BLOBS_AT_ONCE))


def described(exchange: Exchange, keyring: Keyring) -> Joint:
    key = keyring.key() if keyring else None
    results, worths = exchange.results(key) if key else Remarks(), exchange.worths.items()
    said = results.shared_rows, results.metrics, results.alone, exchange.why_halted(key)
    return Joint(exchange.parties, {party: worth / FULL for party, worth in worths}, *said)


def _require_sound(
    letters: Sequence[Letter], earlier: Sequence[Letter], me: int, own: Commitment, exchange: Exchange, record: Record
) -> None:
    heads: dict[tuple[int, int], tuple[int, bytes]] = {}  # by way: how many letters went it, and the last one's hash
    for letter in letters:
        way = letter.sender, letter.addressee
        if me not in way or not exchange.is_genuine(letter, record.domain.signer):
            raise MalformedError("a letter is not signed by its sender, or is between other parties")
        if (letter.number, letter.previous) != heads.get(way, (0, NO_LETTER)):
            raise MalformedError("a letter does not follow the one before it")
        heads[way] = letter.number + 1, letter.hash
    for other, pair in enumerate(zip(own.sent, own.received, strict=True)):
        if pair != tuple(heads.get(way, (0, NO_LETTER))[1] for way in ((me, other), (other, me))):
            raise MalformedError("its letters do not lead to the hashes that it committed to")
    if letters[: len(earlier)] != tuple(earlier):
        raise MalformedError("it does not begin with what it committed to after the alignment")
