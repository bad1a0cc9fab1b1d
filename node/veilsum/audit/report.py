"""What an audit concludes."""

from typing import Literal, TypeAlias

import msgspec

from veilsum.charter.units import COIN, Currency
from veilsum_aggregator.jobs.evaluation import Evaluation

# Storage is whoever should keep the blobs. A copy is a run's folder or an archive, and a file is that of --model.
Blame: TypeAlias = Literal["member", "quorum", "founder", "storage", "endpoint", "copy", "file"]
# An update is only "posted" where nothing shows what became of it.
Fate: TypeAlias = Literal["accepted", "rejected", "absent", "posted", ""]


class Finding(msgspec.Struct, frozen=True):
    what: str
    chain_round: int | None = None
    party: str | None = None  # the member that it concerns
    transaction: str | None = None
    blame: Blame = "member"
    signers: tuple[str, ...] = ()  # of a quorum that is blamed
    evidence: dict[str, str] = {}

    def names(self, address: str) -> bool:
        return address == self.party or address in self.signers


class Part(msgspec.Struct, frozen=True):
    """One member's part in one round."""

    chain_round: int
    address: str
    fate: Fate
    reason: str = ""
    seated: bool = False
    worth: float | None = None  # the share of a full reward that its update deserved
    scores: dict[str, float] = {}
    cid: str | None = None
    transaction: str | None = None
    earned_wei: int = 0
    slashed_wei: int = 0
    epsilon: float | None = None  # spent up to and with this update, as the audit works it out


class Account(msgspec.Struct, frozen=True):
    """A member, and its money. Earnings include bounties; withdrawals include the stake and a funder's refund."""

    address: str
    number: int
    name: str
    role: str
    active: bool
    stake_wei: int
    earned_wei: int
    slashed_wei: int
    withdrawn_wei: int
    unclaimed_wei: int
    epsilon: float | None = None  # spent on all its updates


class Statement(msgspec.Struct, frozen=True):
    account: Account
    rounds: list[Part]
    findings: list[Finding]  # that name it, withstood or not


class Contributor(msgspec.Struct, frozen=True):
    address: str
    name: str
    updates: int  # that are in the model
    unchecked_updates: int  # posted in rounds that could not be rebuilt, and so perhaps in it
    earned_wei: int


class Provenance(msgspec.Struct, frozen=True):
    """Which round's model a file is."""

    round: int
    chain_round: int
    model_hash: str
    transaction: str
    contributors: list[Contributor]
    abandoned: bool = False  # the federation went back on it, as it holds withdrawn data


class Withdrawn(msgspec.Struct, frozen=True):
    """A request to be forgotten."""

    address: str
    chain_round: int
    transaction: str
    whole: bool  # all the member's rows
    since: int
    is_met: bool  # no round of the latest model's lineage had an update of those data


class Abandoned(msgspec.Struct, frozen=True):
    """A lineage that the federation went back on."""

    first_round: int  # chain rounds. The next lineage begins with the model that the first began with.
    last_round: int
    model_hash: str  # its last
    transaction: str  # of the motion


class Asked(msgspec.Struct, frozen=True):
    """A query that was paid for. Nothing shows whom it was about, or the answer."""

    query: int
    asker: str
    asked_at: int
    transaction: str
    standing: Literal["queued", "open", "answered", "lapsed", "refused"]
    answerers: int
    answers: int
    settled_in: int | None  # the chain round that paid for it, or paid it back


class Joint(msgspec.Struct, frozen=True):
    """What the label holder of a vertical federation says of it. All but the worths take the key."""

    parties: list[str]  # the label holder first
    worths: dict[str, float]  # each other party's share of the reward
    shared_rows: int
    metrics: dict[str, float]  # on held-out rows
    alone: dict[str, float]  # the same, from the label holder's columns alone
    halted: str | None  # why


class AuditReport(msgspec.Struct):
    ok: bool = False
    rounds: int = 0  # rebuilt and found right, not counting calibration
    void_rounds: int = 0
    expired_rounds: int = 0  # older than keep_rounds: their signatures are checked, but their blobs are gone
    findings: list[Finding] = []  # where the record is wrong or incomplete
    outvoted: list[Finding] = []  # misbehaviour that the protocol withstood
    vetoed_rounds: int = 0  # of those rebuilt
    attested: list[str] = []  # what rests on the seats' word, since no audit can work it out again
    federation: str | None = None
    ending: str | None = None  # None while it is running
    model_hash: str | None = None
    history_hash: str | None = None
    chain_id: int | None = None
    with_key: bool = False
    finalised_rounds: int = 0  # all whose quorum and money were checked
    forgotten_blobs: int = 0  # gone at their sender's request
    checked: list[str] = []
    unchecked: list[str] = []
    assumptions: list[str] = []
    tie: str | None = None  # how the record is tied to the chain
    charter_hash: str | None = None
    charter: dict[str, object] | None = None  # it takes the key
    terms: dict[str, object] | None = None  # the part of it that the contract enforces
    currency: Currency = COIN
    statement: Statement | None = None
    model: Provenance | None = None
    epsilon: float | None = None  # the most that any member has spent, if the charter has a privacy budget
    evaluation: Evaluation | None = None  # the latest that was rebuilt
    withdrawn: list[Withdrawn] = []
    abandoned: list[Abandoned] = []
    queries: list[Asked] | None = None  # in a federation for queries
    vertical: Joint | None = None
