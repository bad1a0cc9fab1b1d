"""What the jobs that sum over a table's rows make of a charter's keys."""

from collections.abc import Collection, Mapping

import msgspec

from veilsum.charter.budget import Budget
from veilsum.charter.declarations import holdout_date, levels_in, weights_in
from veilsum.charter.settings import REGRESSIONS, TREES, Charter
from veilsum.errors import InputError
from veilsum_aggregator.encoding.census import MOST_CATEGORIES
from veilsum_aggregator.jobs import binning, exact_statistics
from veilsum_aggregator.jobs.clusters import ClustersJob
from veilsum_aggregator.jobs.frequency import FrequencyJob
from veilsum_aggregator.jobs.holdout import HoldoutJob
from veilsum_aggregator.jobs.regression import RegressionJob
from veilsum_aggregator.jobs.statistics import NoisyStatisticsJob
from veilsum_aggregator.jobs.summing import SummingJob
from veilsum_aggregator.jobs.survey import SurveyJob, shape_of
from veilsum_aggregator.jobs.trees import MOST_OVERLAPPING_LR, TreesJob
from veilsum_aggregator.model.interfaces import Job
from veilsum_aggregator.model.state import State

FEWEST_LISTED = 3  # rows of a category at one peer. A rarer one could be a person's name.
_ANY = ("ignore", "columns", "numbers", "categories", "ranges", "levels", "dp.epsilon", "dp.delta", "dp.level")
_PREDICTING = (*_ANY, "target", "classes", "holdout", "ridge")
_CLASSIFYING = (*_PREDICTING, "balanced", "class_weights")
_TREES = (*_CLASSIFYING, "trees", "depth", "bins", "min_weight")
_KEYS: Mapping[str, tuple[str, ...]] = {
    "linear": _PREDICTING,
    "logistic": (*_CLASSIFYING, "rounds"),
    "svm": (*_CLASSIFYING, "rounds"),
    "boosting": (*_TREES, "lr", "overlap"),
    "forest": _TREES,
    "kmeans": (*_ANY, "clusters", "starts", "rounds"),
    "stats": (*_ANY, "group_by", "min_cell", "bins"),
    "frequency": ("column", "levels", "sketch", "dp.epsilon", "dp.level"),
}
_DEFAULTS: Mapping[str, Mapping[str, object]] = {
    "linear": {"rounds": 1, "classes": ("none",)},
    "logistic": {"rounds": 30},  # Newton's method usually takes under ten
    "svm": {"rounds": 60, "ridge": 1.0},
    "boosting": {"lr": 0.3, "ridge": 1.0},
    "forest": {"lr": 1.0, "depth": 8},
    "kmeans": {"rounds": 100},
    "stats": {"rounds": 1, "bins": 10},
    "frequency": {"rounds": 1},
}
# Whatever is summed costs privacy, so less of it gives a better result.
_PRIVATE_DEFAULTS: Mapping[str, Mapping[str, object]] = {
    "logistic": {"rounds": 4},
    "svm": {"rounds": 4},
    "boosting": {"trees": 20, "depth": 3, "bins": 16},
    "forest": {"trees": 10, "depth": 4, "bins": 16},
    "kmeans": {"rounds": 6, "starts": 1},
}
_MOST_LOCAL_EPSILON = 20


def as_table_job(charter: Charter, given: Collection[str], training_keys: Collection[str]) -> Charter:
    """Any other job is only checked for keys that belong to these."""
    job, anybodys = charter.job, {key for keys in _KEYS.values() for key in keys}
    idle = anybodys - {*training_keys, "rounds", "column"}
    if charter.sums_rows:
        idle = {*anybodys, *training_keys, "task"} - set(_KEYS[job])
    for key in (key for key in given if key in idle):
        others = [other for other, keys in _KEYS.items() if key in keys]
        instead = "Set trees, or leave" if (key, job in TREES) == ("rounds", True) else "Leave"
        raise InputError(f"job={job} takes no {key}. {instead} it out{f', or use job={others[0]}' * bool(others)}.")
    if not charter.sums_rows:
        return charter
    defaults = {**_DEFAULTS[job], **(_PRIVATE_DEFAULTS.get(job, {}) if charter.dp_epsilon else {})}
    charter = msgspec.structs.replace(charter, **{key: own for key, own in defaults.items() if key not in given})
    if job == "boosting" and "overlap" not in given:
        charter = msgspec.structs.replace(charter, overlap=charter.lr <= MOST_OVERLAPPING_LR)
    _require_sound(charter, given)
    if isinstance(trees := summing_job_of(charter), TreesJob):
        charter = msgspec.structs.replace(charter, rounds=trees.rounds)
    if charter.dp_epsilon and job != "frequency":
        return msgspec.structs.replace(charter, dp_noise=Budget.for_count(charter, 1).noise)
    return msgspec.structs.replace(charter, dp_level="local") if job == "frequency" else charter


def summing_job_of(charter: Charter) -> SummingJob:
    noise = charter.dp_noise if charter.dp_epsilon else 0
    if charter.job in REGRESSIONS:
        return RegressionJob(charter.ridge, charter.balanced, noise=noise)
    if charter.job in TREES:
        keys = {key: getattr(charter, key) for key in ("trees", "depth", "lr", "ridge", "min_weight", "overlap")}
        bins = min(charter.bins, MOST_CATEGORIES)
        return TreesJob(charter.job == "forest", bins=bins, balanced=charter.balanced, noise=noise, **keys)
    if charter.job == "kmeans":
        return ClustersJob(charter.clusters, charter.starts, noise=noise)
    if charter.job == "stats":
        kind = NoisyStatisticsJob if noise else exact_statistics.ExactStatisticsJob
        return kind(charter.bins, charter.min_cell, noise=noise)
    return FrequencyJob()


def holdout_job_of(charter: Charter) -> HoldoutJob | None:
    """Its totals are exact, so under privacy the later rows are only left out."""
    measures = holdout_date(charter.holdout) and not charter.dp_epsilon
    return HoldoutJob(summing_job_of(charter), charter.rounds) if measures else None


def table_job_of(charter: Charter) -> Job:
    job = holdout_job_of(charter) or summing_job_of(charter)
    # Statistics count each listed category exactly, and only then leave out the small ones.
    return SurveyJob(job, 1) if charter.job == "stats" else SurveyJob(job)


def table_rounds(charter: Charter, origin: State) -> int:
    """The most that it can take. It ends sooner if it needs fewer."""
    if charter.dp_epsilon:
        return charter.rounds
    own = binning.MOST_ROUNDS * (charter.job in TREES) + exact_statistics.MOST_ROUNDS * (charter.job == "stats")
    return charter.rounds + 1 + bool(shape_of(origin).scaled) + own + bool(holdout_job_of(charter))


def exposure_of(charter: Charter) -> str:
    """What its members must trust, and what its sums show them."""
    trust = "The sums take each peer's word, and every peer of the first round must stay to the end."
    if charter.dp_epsilon or charter.job not in (*TREES, "kmeans"):
        return trust
    rows = "in a small node" if charter.job in TREES else "that change cluster"
    return f"{trust} From the exact sums, members can work out rows {rows}, though not whose; dp.epsilon prevents that."


def _require_sound(charter: Charter, given: Collection[str]) -> None:
    job, level = charter.job, "local" if charter.job == "frequency" else "record"
    holdout_date(charter.holdout), levels_in(charter), weights_in(charter.class_weights)
    if charter.admission == "open":
        raise InputError(f"With admission=open, any stranger could set the result of job={job}. Use admission=vote.")
    if charter.balanced and charter.class_weights:
        raise InputError("balanced and class_weights both weigh the classes. Leave out one of them.")
    if job == "svm" and not charter.ridge:
        raise InputError("job=svm needs a ridge above 0, which is 1/C. Leave it out to get 1.")
    if job == "boosting" and charter.lr > 1:
        raise InputError(f"With lr={charter.lr:g}, each tree would overshoot. Make it 1 or less.")
    if job == "boosting" and charter.overlap and charter.lr > MOST_OVERLAPPING_LR:
        raise InputError(f"Trees that overlap do badly with an lr over {MOST_OVERLAPPING_LR}. Leave overlap out.")
    if job == "frequency" and not (charter.column and 0 < (charter.dp_epsilon or 0) <= _MOST_LOCAL_EPSILON):
        raise InputError(
            f"job=frequency needs a column, and a budget of up to {_MOST_LOCAL_EPSILON} for each row. "
            "Add --set column=NAME --set dp.epsilon=4."
        )
    if not charter.dp_epsilon:
        for key in (key for key in given if key in ("ranges", "levels") or key.startswith("dp.")):
            raise InputError(f"{key} does nothing for job={job} without a budget. Add dp.epsilon, or leave it out.")
    elif "dp.level" in given and charter.dp_level != level:
        raise InputError(f"job={job} adds its noise for each row, as dp.level={level}. Leave dp.level out.")
    elif charter.balanced:
        raise InputError("balanced counts the classes exactly, which dp.epsilon cannot cover. Use class_weights.")
