"""What a simulation returns, and prints with --json."""

import msgspec

from veilsum.audit.report import AuditReport, Joint
from veilsum.runtime.lending import Lending
from veilsum.tables.fit import Fit
from veilsum.tables.summary import Summary
from veilsum.trainers.gain import Gain
from veilsum_aggregator.jobs.evaluation import Evaluation


class RoundReport(msgspec.Struct, frozen=True):
    round: int  # from 1, and 0 for one that only prepares; a void round has the number that it would have had
    chain_round: int  # the contract's number, which counts void rounds too
    seconds: float
    gas: int
    bytes: int  # of the updates, sum shares and checkpoint on IPFS
    accepted: list[int]
    rejected: dict[int, str]
    absent: dict[int, str]
    topped_up: list[int]  # accepted against the rule's verdict, to keep the sum large enough; unpaid
    scored: bool
    clipped: int
    cuts: dict[int, str]
    metrics: dict[str, float]
    evaluation_failure: str | None = None
    void: str | None = None  # why
    blended: bool = False  # a robust aggregate took the place of the sum
    opinions: int | None = None  # with rule=loss, how many seats gave one
    vetoed_by: list[int] = []  # the seats that objected to the new model, if they were enough to undo it
    evaluation: Evaluation | None = None  # on the peers' held-out rows, of the model that it began with
    lineage: int = 0  # how often the federation had gone back
    query: int | None = None  # the one that it settled
    messages: int | None = None  # between the parties of a vertical federation


class PeerReport(msgspec.Struct, frozen=True):
    peer: int
    address: str
    role: str
    validator: bool
    earned_wei: int
    training_reward_wei: int
    slashed_wei: int
    withdrawn_wei: int
    epsilon: float | None = None  # spent, if the charter has a budget
    gain: Gain | None = None  # of its own model, if the charter gives it one


class Simulation(msgspec.Struct, frozen=True):
    federation: str
    model_hash: str
    metrics: dict[str, float]
    rounds: list[RoundReport]
    preparation: list[RoundReport]
    void_rounds: list[RoundReport]
    peers: list[PeerReport]
    guarantee: str
    audit: AuditReport
    out: str
    model: str  # empty with job=query or align
    abandoned_rounds: list[RoundReport] = []  # that the federation went back on
    personal: str | None = None  # the folder of the peers' own models
    fit: Fit | None = None  # of a regression
    answers: list[Lending] = []  # with job=query, in the order of asking
    summary: Summary | None = None  # of any other job on a table's rows
    xgboost: str | None = None  # the file that holds the trees in XGBoost's format
    vertical: Joint | None = None
    parts: str | None = None  # the folder of the parties' parts of the model
    transferred: dict[str, float] = {}  # how the model that job=transfer gave party 1 does on rows that it lacks
