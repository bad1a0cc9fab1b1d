"""What an algorithm makes of a charter's other keys, and which methods cannot work together."""

import math
from collections.abc import Collection, Iterator, Mapping

import msgspec

from veilsum.charter.settings import ADAPTIVE, BLENDED, DISTILLING, NORMALISED, Charter
from veilsum.errors import InputError
from veilsum_aggregator.round.selection import MIN_DRAWN

_DEFAULTS: Mapping[object, Mapping[str, object]] = {
    "fedprox": {"prox": 0.01},
    "fedsam": {"sam": 0.05},
    "fedavgm": {"momentum": 0.9},
    "fedadam": {"debias": True},
    "pfedme": {"prox": 2.0, "finetune": 1},
    "feded": {"finetune": 1},
    "fedkt": {"rounds": 1, "epochs": 10, "finetune": 1},
    "cyclic": {"rule": "none"},
}
SUCCESSORS_READ = (
    "Each peer reads the work of those before it: the second in a chain reads the first's update, "
    "and the last but one can work out the last's."
)
_SERVER_KEYS = ("server_lr", "momentum")
_IDLE_KEYS = {
    "fedavg": (*_SERVER_KEYS, "prox", "sam"),
    "fedsgd": ("epochs", "prox", "sam"),
    "fedsvrg": ("prox", "sam"),
    "pfedme": ("sam",),
    "task": _SERVER_KEYS,
    **dict.fromkeys(ADAPTIVE, ("momentum",)),
    **dict.fromkeys(DISTILLING, _SERVER_KEYS),
}
_INSTEAD = {"server_lr": "fedadam", "momentum": "fedavgm", "prox": "fedprox", "sam": "fedsam", "debias": "fedadam"}
_STEP_CUTS = (0.5, 0.75)  # the shares of the rounds after which schedule=step cuts the rate to a tenth


def method_defaults(given: Mapping[str, object]) -> dict[str, object]:
    algorithm = given.get("algorithm", "fedavg")
    defaults = dict(_DEFAULTS.get(algorithm, {}))
    if algorithm not in ("fedavg", *ADAPTIVE):
        defaults["server_lr"] = 1.0
    if given.get("version") in (1, 2):  # a file that names those has always meant the paper's Adam
        defaults.pop("debias", None)
    has_no_whole_model = (given.get("personal") or algorithm in DISTILLING) and "dp.epsilon" not in given
    return defaults | {"evaluate": bool(given.get("patience") or has_no_whole_model)}


def lr_at(charter: Charter, steps: int) -> float:
    """After that many rounds. Rounds that a motion adds keep the last one's."""
    if steps < charter.warmup:
        return charter.lr * (steps + 1) / (charter.warmup + 1)
    done = (min(steps, charter.rounds - 1) - charter.warmup) / (charter.rounds - charter.warmup)
    cuts = sum(done >= share for share in _STEP_CUTS)
    shares = {"constant": 1, "cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "step": 0.1**cuts}
    return charter.lr * shares[charter.schedule]


def plain_training(charter: Charter) -> Charter:
    """For training that is no part of a round."""
    return msgspec.structs.replace(charter, algorithm="fedavg", prox=0.0, sam=0.0)


def steers_steps(charter: Charter) -> bool:
    """Whether local steps are other than the optimiser's own, or must be counted."""
    return bool(charter.prox or charter.sam) or charter.algorithm in ("fedsgd", "pfedme", *NORMALISED)


def why_not_retrainable(charter: Charter) -> str | None:
    if charter.version < 3:
        return "its charter is of an earlier version, which does not provide for that"
    if charter.align:
        return "each party's columns are a part of its model"
    if charter.job != "train":
        return (
            f"job={charter.job} sums the same rows throughout, and a second set of them would show the withdrawn rows"
        )
    return "its members' privacy budgets cannot pay for the rounds twice" if charter.dp_epsilon else None


def require_workable_method(charter: Charter, given: Collection[str], members: int | None) -> None:
    algorithm = charter.algorithm
    idle = [*_IDLE_KEYS.get(algorithm, ()), *["debias"] * (algorithm != "fedadam")]
    for key in (key for key in [*idle, *["show_successor"] * (algorithm != "cyclic")] if key in given):
        other = f"Add --set algorithm={_INSTEAD[key]}, or leave" if key in _INSTEAD else "Leave"
        raise InputError(f"algorithm={algorithm} takes no {key}. {other} it out.")
    if algorithm == "task" and not charter.task:
        raise InputError("algorithm=task calls the function server() of a task file. Give that file with --task.")
    if algorithm == "cyclic" and not charter.show_successor:
        raise InputError(
            f"With algorithm=cyclic, peers train in turn. {SUCCESSORS_READ} "
            "Accept that with --set show_successor=true, or choose another algorithm."
        )
    if algorithm == "fedsvrg" and charter.rounds % 2:
        raise InputError("algorithm=fedsvrg takes two rounds for each step. Make rounds an even number.")
    if algorithm == "fedkt" and charter.rounds > 1:
        raise InputError("algorithm=fedkt takes one round. Leave rounds out, or use algorithm=feded.")
    if algorithm == "pfedme" and not (charter.prox and charter.finetune):
        raise InputError("algorithm=pfedme needs prox and finetune above 0. Leave them out to get its defaults.")
    if charter.lr * charter.prox > 1:
        raise InputError(f"lr times prox is {charter.lr * charter.prox:g}, and over 1 each step overshoots. Lower one.")
    if charter.warmup >= charter.rounds:
        raise InputError(f"warmup={charter.warmup} leaves no round at the full lr. Make it less than rounds.")
    if charter.patience and not charter.evaluate:
        raise InputError("patience goes by the peers' held-out rows. Leave out either it or evaluate=false.")
    for one, other, why in _clashes(charter):
        if one and other:
            raise InputError(f"{one} does not go with {other}: {why}. Leave out one of them.")
    if charter.group > 1 and members and (members % charter.group or members - charter.group < MIN_DRAWN):
        raise InputError(
            f"{members} members do not make whole groups of {charter.group}, with {MIN_DRAWN} updates left when one "
            "is absent. Change group, or the number of members."
        )


def _clashes(charter: Charter) -> Iterator[tuple[str, str, str]]:
    """Each side is the setting as a user writes it, or empty if the charter does not have it."""

    def algorithm(*names: str) -> str:
        return f"algorithm={charter.algorithm}" if charter.algorithm in names else ""

    def first(*keys: str) -> str:
        return next((key for key in keys if getattr(charter, key.replace(".", "_"))), "")

    private, opinions = first("dp.epsilon"), first("veto") or "rule=loss" * (charter.rule == "loss")
    by_row = "dp.level=record" * bool(private and charter.dp_level == "record")
    compression = "compression" * (charter.compression != "none")
    distilling, cyclic, groups = algorithm(*DISTILLING), algorithm("cyclic"), "group" * (charter.group > 1)
    blend, rule = (f"rule={charter.rule}" * has for has in (charter.rule in BLENDED, charter.rule != "none"))
    extra = algorithm(*NORMALISED) or first("patience", "evaluate") or cyclic or distilling
    yield extra, private, "what it sends has no noise"
    yield first("staleness"), private, "an update that is sent twice would be counted twice"
    yield algorithm("fedsgd", "fedprox", "fedsam", "pfedme") or first("prox", "sam"), by_row, "DP-SGD has its own steps"
    yield first("personal", "finetune"), by_row, "one more row would change which are held out"
    yield algorithm(*NORMALISED) or cyclic or distilling, compression, "what compression leaves out cannot be carried"
    yield algorithm("scaffold"), blend, "the control variates need a true sum"
    yield algorithm("fedsvrg") or cyclic or distilling, first("staleness"), "a late update would not fit its round"
    yield algorithm("fedsvrg") or distilling or first("personal"), opinions, "the seats have no whole new model to try"
    yield distilling or first("personal"), first("patience"), "the peers' own layers cannot go back to the best round"
    yield distilling, first("personal", "crfl.clip", "crfl.noise"), "the peers share labels, and no weights"
    yield distilling, first("target"), "a table has no public rows, which take a task file"
    yield cyclic, rule, "later peers have built on an update before any rule could drop it"
    yield cyclic, "two seats" * (charter.seats == 2), "they cannot draw an order that neither can steer"
    yield cyclic, groups, "a chain cannot lose a group after it has been built on"
    yield groups, "admission=open" * (charter.admission == "open"), "one stranger could fill a group around its victim"
