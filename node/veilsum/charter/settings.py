"""The charter's keys, with their defaults and limits."""

import hashlib
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from veilsum.charter.units import ETHER
from veilsum_aggregator.model.wire import MalformedError

_Comparing = Literal["multi-krum", "flame", "foolsgold", "circle"]
_Blended = Literal["median", "trimmed-mean", "geometric-median", "bulyan", "fltrust", "nnm"]
RuleName = Literal["scrutiny", "agreement", "none", _Comparing, _Blended, "loss", "task"]
DEFAULT_RULE: RuleName = "scrutiny"
COMPARING = get_args(_Comparing)  # the rules that open the cosine of every pair of updates
BLENDED = get_args(_Blended)  # those that put a robust aggregate in place of the sum
UNMEASURED = ("agreement", "none")  # the rules that open too little to check a claim of rows, or to pay by
_Correcting = Literal["scaffold", "fedsvrg"]
_Distilling = Literal["feded", "fedkt"]
_Adaptive = Literal["fedadam", "fedyogi"]
Algorithm = Literal[
    "fedavg",
    "fedsgd",
    "fedprox",
    "fedsam",
    "fednova",
    _Correcting,
    "fedavgm",
    _Adaptive,
    "pfedme",
    _Distilling,
    "cyclic",
    "task",
]
NORMALISED = ("fednova", *get_args(_Correcting))  # the algorithms that send a slope, and not a change
DISTILLING, ADAPTIVE = get_args(_Distilling), get_args(_Adaptive)
_Regression = Literal["linear", "logistic", "svm"]
_Trees = Literal["boosting", "forest"]
_OnRows = Literal[_Regression, _Trees, "kmeans", "stats", "frequency"]
JobName = Literal["train", _OnRows, "query", "transfer"]
REGRESSIONS, TREES = get_args(_Regression), get_args(_Trees)
WIDE_ROOM = 16.0
_YEAR_S = 365 * 24 * 3600


def _whole(least: int, most: int) -> Meta:
    return Meta(ge=least, le=most, description=f"a whole number from {least} to {most}")


_Seconds = Annotated[int, _whole(1, _YEAR_S)]
_Switch = Annotated[bool, Meta(description="true or false")]
_Wei = Annotated[int, Meta(ge=0, description="a whole number of wei, 0 or more")]
_Names = Annotated[
    tuple[Annotated[str, Meta(min_length=1, max_length=200)], ...],
    Meta(max_length=2000, description="a list of names, or names with commas between them"),
]
_Compression = Annotated[
    str,
    Meta(
        pattern=r"\A(none|low-rank(:[1-9][0-9]{0,2})?|sketch(:([2-9]|[1-9][0-9]{1,2}))?"
        r"|top-k(:0\.[0-9]{0,5}[1-9])?|quantise(:[2-8])?)\Z",
        description="none, low-rank:RANK (1 to 999), sketch:RATIO (2 to 999), top-k:SHARE (0.000001 to under 1) "
        "or quantise:BITS (2 to 8)",
    ),
]


def _key_of(field: str) -> str:
    return field.replace("dp_", "dp.").replace("crfl_", "crfl.")


class Charter(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename=_key_of):
    """Each description completes the sentence "KEY must be ..."."""

    version: Annotated[Literal[1, 2, 3, 4], Meta(description="1 to 4, the charter formats that this release reads")] = 4
    job: Annotated[JobName, Meta(description=f"one of {', '.join(get_args(JobName))}")] = "train"
    privacy: Annotated[Literal["shares", "committee"], Meta(description="shares or committee")] = "shares"
    rule: Annotated[RuleName, Meta(description=f"one of {', '.join(get_args(RuleName))}")] = DEFAULT_RULE
    poisoners: Annotated[float, Meta(ge=0, lt=0.5, description="a share from 0 to under 0.5")] = 0.3
    veto: _Switch = False
    crfl_clip: Annotated[float, Meta(gt=0, le=1e9, description="a number above 0, up to 1e9")] | None = None
    crfl_noise: Annotated[float, Meta(ge=0, le=1e3, description="a number from 0 to 1000")] = 0.0

    algorithm: Annotated[Algorithm, Meta(description=f"one of {', '.join(get_args(Algorithm))}")] = "fedavg"
    server_lr: Annotated[float, Meta(gt=0, le=1e6, description="a number above 0, up to 1e6")] = 0.01
    momentum: Annotated[float, Meta(ge=0, lt=1, description="a number from 0 to under 1")] = 0.0
    debias: _Switch = False
    prox: Annotated[float, Meta(ge=0, le=1e6, description="a number from 0 to 1e6")] = 0.0
    sam: Annotated[float, Meta(ge=0, le=1e3, description="a number from 0 to 1000")] = 0.0
    show_successor: _Switch = False
    model: Annotated[
        str, Meta(pattern=r"\A(linear|mlp:[1-9][0-9]{0,3})\Z", description="linear, or mlp:WIDTH up to mlp:9999")
    ] = "mlp:200"
    task: Annotated[str, Meta(pattern=r"\A([0-9a-f]{64})?\Z", description="the SHA-256 of a task file")] = ""
    rounds: Annotated[int, _whole(1, 100_000)] = 10
    lr: Annotated[float, Meta(gt=0, le=1e6, description="a number above 0, up to 1e6")] = 0.1
    schedule: Annotated[
        Literal["constant", "cosine", "linear", "step"], Meta(description="constant, cosine, linear or step")
    ] = "constant"
    warmup: Annotated[int, _whole(0, 100_000)] = 0
    batch_size: Annotated[int, _whole(1, 2**30)] = 32
    epochs: Annotated[int, _whole(1, 10_000)] = 1
    sample: Annotated[
        float, Meta(gt=0, le=1e6, description="a share of the trainers (above 0, up to 1), or their number")
    ] = 1.0
    room: Annotated[float, Meta(ge=1, le=1000, description="a number from 1 to 1000")] = 2.5
    compression: _Compression = "none"
    group: Annotated[int, _whole(1, 500)] = 1
    staleness: Annotated[int, _whole(0, 100)] = 0
    evaluate: _Switch = False
    patience: Annotated[int, _whole(0, 100_000)] = 0
    personal: _Names = ()
    finetune: Annotated[int, _whole(0, 10_000)] = 0
    retrainings: Annotated[int, _whole(0, 1000)] = 3
    column: Annotated[str, Meta(max_length=200, description="a column's name or number")] = ""
    amount: Annotated[str, Meta(max_length=200, description="a column's name")] = ""
    daily_queries: Annotated[int, _whole(1, 100_000)] = 100

    dp_level: Annotated[Literal["record", "peer", "local"], Meta(description="record, peer or local")] = "record"
    dp_method: Annotated[Literal["sgd", "output", "objective"], Meta(description="sgd, output or objective")] = "sgd"
    dp_epsilon: Annotated[float, Meta(gt=0, le=1000, description="a number above 0, up to 1000")] | None = None
    dp_delta: Annotated[float, Meta(ge=1e-12, le=0.01, description="a number from 1e-12 to 0.01")] = 1e-5
    dp_clip: Annotated[float, Meta(gt=0, le=1e6, description="a number above 0, up to 1e6")] = 1.0
    dp_ridge: Annotated[float, Meta(ge=1e-6, le=1e3, description="a number from 1e-6 to 1000")] = 0.01
    dp_givers: Annotated[int, _whole(3, 1000)] = 3
    dp_colluders: Annotated[int, _whole(1, 999)] = 1
    dp_noise: Annotated[float, Meta(ge=0.01, le=1e6, description="a number from 0.01 to 1e6")] = 1.0

    target: Annotated[str, Meta(max_length=200, description="a column's name")] = ""
    align: Annotated[str, Meta(max_length=200, description="a column's name")] = ""
    predict: Annotated[str, Meta(pattern=r"\A(0x[0-9a-f]{40})?\Z", description="the address of a federation")] = ""
    classes: _Names = ()
    ignore: _Names = ()
    columns: _Names = ()
    numbers: _Names = ()
    categories: _Names = ()
    ranges: _Names = ()
    levels: _Names = ()
    holdout: Annotated[str, Meta(max_length=220, description="none, or like issued:2024-01-31")] = ""
    ridge: Annotated[float, Meta(ge=0, le=1e9, description="a number from 0 to 1e9")] = 0.0
    balanced: _Switch = False
    class_weights: _Names = ()
    trees: Annotated[int, _whole(1, 5000)] = 100
    depth: Annotated[int, _whole(1, 12)] = 6
    bins: Annotated[int, _whole(2, 256)] = 64
    min_weight: Annotated[float, Meta(ge=1e-3, le=1e12, description="a number from 0.001 to 1e12")] | None = None
    overlap: _Switch = True
    show_order: _Switch = False
    clusters: Annotated[int, _whole(2, 1000)] = 8
    starts: Annotated[int, _whole(1, 100)] = 10
    group_by: _Names = ()
    min_cell: Annotated[int, _whole(3, 10**9)] = 10
    sketch: Annotated[Literal["count-mean", "rappor"], Meta(description="count-mean or rappor")] = "count-mean"

    seats: Annotated[Literal[2, 3, 4, 5], Meta(description="2, 3, 4 or 5")] = 5
    admission: Annotated[Literal["vote", "open"], Meta(description="vote or open")] = "vote"
    term_rounds: Annotated[int, _whole(1, 100_000)] = 20
    forming_s: _Seconds = 7 * 24 * 3600
    submit_s: _Seconds = 3600
    step_s: _Seconds = 600
    max_stalls: Annotated[int, _whole(1, 255)] = 3
    finality: Annotated[Literal["finalized", "safe", "latest"], Meta(description="finalized, safe or latest")] = (
        "finalized"
    )
    keep_rounds: Annotated[int, _whole(2, 1_000_000)] = 50

    token: Annotated[str, Meta(pattern=r"\A(0x[0-9a-f]{40})?\Z", description="the address of an ERC-20 token")] = ""
    pay: Annotated[Literal["contribution", "equal"], Meta(description="contribution or equal")] = "contribution"
    stake_wei: _Wei = ETHER
    cut_percent: Annotated[int, _whole(0, 100)] = 10
    reward_wei: _Wei = ETHER // 10
    validator_percent: Annotated[int, _whole(0, 100)] = 20
    unbonding_s: _Seconds = 7 * 24 * 3600

    @property
    def sums_rows(self) -> bool:
        """Whether it is a job on a table that trains no network. One column's count and mean take a shorter way."""
        return self.job in get_args(_OnRows) and not (self.align or (self.job == "stats" and self.column))

    @property
    def holds_out(self) -> bool:
        """Whether validators keep some rows out of their training, to judge by."""
        return self.veto or self.rule == "loss"

    @property
    def personalises(self) -> bool:
        """Whether each peer ends with a model of its own."""
        return bool(self.personal or self.finetune) or self.algorithm in DISTILLING

    @property
    def measures(self) -> bool:
        """Whether every peer keeps some rows out of its training, to measure models by."""
        return self.evaluate or self.personalises

    @property
    def runs_task(self) -> bool:
        """Whether validators and the audit run the task file."""
        return "task" in (self.rule, self.algorithm)

    @property
    def noises_sum(self) -> bool:
        return self.dp_epsilon is not None and self.dp_level == "peer"

    @property
    def posts_accounts(self) -> bool:
        """Whether each update brings its sender's privacy account."""
        return self.dp_epsilon is not None and self.version >= 3

    def encode(self) -> bytes:
        """Every key is written out, so that a later change of default leaves a federation as it was."""
        return msgspec.json.encode(self, order="sorted")

    @property
    def hash(self) -> bytes:
        return hashlib.sha256(self.encode()).digest()

    @classmethod
    def decode(cls, data: bytes, charter_hash: bytes) -> "Charter":
        if hashlib.sha256(data).digest() != charter_hash:
            raise MalformedError("the charter does not have the hash that is on chain")
        try:
            charter = msgspec.json.decode(data, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise MalformedError(f"this release cannot read the charter: {error}") from error
        if charter.noises_sum and (charter.dp_givers <= charter.dp_colluders or charter.privacy != "shares"):
            raise MalformedError("the charter's noise would hide nothing")
        return msgspec.structs.replace(charter, pay="equal") if charter.version == 1 else charter


# A key that may be unset is still given as its first type.
KINDS: dict[str, Any] = {
    field.encode_name: get_args(field.type)[0] if field.default is None else field.type
    for field in msgspec.structs.fields(Charter)
}
