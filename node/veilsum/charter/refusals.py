"""Defences that could not work as a charter has them. They are refused before anything starts, never skipped."""

from collections.abc import Collection

from veilsum.charter.compression import require_compressible
from veilsum.charter.jobs import plain_job_of
from veilsum.charter.settings import BLENDED, COMPARING, DEFAULT_RULE, UNMEASURED, Charter
from veilsum.errors import InputError
from veilsum_aggregator.jobs.noisy import is_fine_enough
from veilsum_aggregator.jobs.training import weights_in
from veilsum_aggregator.jobs.veto import KEPT_MODELS
from veilsum_aggregator.model.plan import MIN_SCORED_LENGTH
from veilsum_aggregator.model.state import MAX_CHECKPOINT_BYTES, State
from veilsum_aggregator.round.selection import sample_size
from veilsum_aggregator.rules.blends import most_for_bulyan
from veilsum_aggregator.rules.neighbours import assumed
from veilsum_aggregator.rules.pairwise import MOST_COMPARED

_ASSUMING = ("multi-krum", "circle", "trimmed-mean", "bulyan", "nnm")
_FEWEST_FOR_BULYAN = 7
_OTHER_COPIES = 4  # in a checkpoint: the model itself, its last step, and Adam's two moments


def require_workable_rule(charter: Charter, given: Collection[str], members: int | None) -> None:
    rule = charter.rule
    if charter.job != "train":
        if "rule" in given and rule != "none":
            raise InputError(
                f"job={charter.job} sums every peer's numbers, so rule={rule} would do nothing. Leave it out."
            )
        return
    if (rule in BLENDED or rule == "loss") and charter.privacy != "committee":
        raise InputError(
            f"rule={rule} needs the values of each update, which privacy=shares hides. "
            f"Let the seated validators read them with --set privacy=committee, or use rule={DEFAULT_RULE}."
        )
    if rule == "task" and not charter.task:
        raise InputError("rule=task calls the function rule() of a task file. Give that file with --task.")
    if charter.veto and charter.rounds == 1:
        raise InputError("veto needs an earlier model, and one round has none. Raise rounds, or leave it out.")
    if "poisoners" in given and rule not in _ASSUMING:
        raise InputError(f"rule={rule} takes no poisoners; only {', '.join(_ASSUMING)} do. Leave it out.")
    if charter.holds_out and charter.dp_epsilon:
        raise InputError(
            f"With {'veto' if charter.veto else 'rule=loss'}, validators give opinions on their own rows, "
            "which dp.epsilon does not cover. Leave out one of them."
        )
    if members is not None:
        _require_enough(charter, sample_size(charter.sample, members, None), "poisoners" in given)


def require_workable_model(charter: Charter, origin: State) -> None:
    if charter.job != "train":
        return
    require_compressible(charter, origin)
    if charter.noises_sum and (plan := plain_job_of(charter, origin).plan(origin)) and not is_fine_enough(plan):
        raise InputError(
            f"With dp.level=peer, the noise for {plan.parts[0].length:,} values leaves an update too few bits. "
            "Use compression=low-rank or a smaller model, or raise dp.epsilon or dp.delta."
        )
    weights = weights_in(origin)
    if weights < MIN_SCORED_LENGTH and charter.rule not in (DEFAULT_RULE, *UNMEASURED, *BLENDED):
        raise InputError(
            f"rule={charter.rule} needs scores, and none are opened for a model of under {MIN_SCORED_LENGTH:,} "
            f"weights; this one has {weights:,}. Use a larger model, rule=none, or rule=median with privacy=committee."
        )
    model_bytes = origin.nbytes
    if charter.veto and (KEPT_MODELS + _OTHER_COPIES) * model_bytes > MAX_CHECKPOINT_BYTES:
        raise InputError(
            f"veto keeps {KEPT_MODELS} earlier models in each checkpoint, and this one's {model_bytes:,} bytes are too "
            "many for that. Use a smaller model, or leave veto out."
        )


def _require_enough(charter: Charter, updates: int, share_given: bool) -> None:
    rule, faulty = charter.rule, assumed(charter.poisoners, updates)
    more = "Raise sample" if charter.sample != 1 else "Add members"
    if rule in (*COMPARING, "loss", "task") and updates <= min(charter.seats, 3):
        raise InputError(
            f"A round has {updates} updates, and a sum must cover that many, so rule={rule} could drop none. "
            f"{more}, or leave rule out."
        )
    if rule in COMPARING and charter.seats == 2 and updates > MOST_COMPARED:
        raise InputError(
            f"rule={rule} compares a sample of {MOST_COMPARED} updates, which two seats cannot draw. Add a validator."
        )
    if rule in BLENDED and updates < (fewest := _FEWEST_FOR_BULYAN if rule == "bulyan" else 3):
        raise InputError(
            f"rule={rule} needs {fewest} updates to outvote one, and a round has {updates}. {more}, or leave rule out."
        )
    if rule in _ASSUMING and not faulty:
        raise InputError(
            f"poisoners={charter.poisoners:g} of {updates} updates is less than one, so rule={rule} would withstand "
            f"none. {more}, or raise poisoners."
        )
    if rule == "bulyan" and share_given and faulty > most_for_bulyan(updates):
        raise InputError(
            f"rule=bulyan needs {4 * faulty + 3} updates to withstand {faulty}, and a round has {updates}. "
            "Lower poisoners, or leave it out to get as many as it can withstand."
        )
