"""The job that a charter names."""

from pathlib import Path

from veilsum.charter.budget import MASKS_SHARE
from veilsum.charter.compression import compression_of
from veilsum.charter.settings import NORMALISED, UNMEASURED, Charter
from veilsum.charter.table_jobs import table_job_of, table_rounds
from veilsum.charter.task_file import own_server
from veilsum_aggregator.jobs.crfl import CrflJob
from veilsum_aggregator.jobs.cyclic import CyclicJob
from veilsum_aggregator.jobs.drift import ScaffoldJob, SvrgJob
from veilsum_aggregator.jobs.evaluation import EvaluatedJob
from veilsum_aggregator.jobs.noisy import NoisyJob
from veilsum_aggregator.jobs.query import QueryJob
from veilsum_aggregator.jobs.scaling import MEANS, ScalingJob, needs_scaling
from veilsum_aggregator.jobs.servers import Server, ServerAdam, ServerMomentum, ServerYogi
from veilsum_aggregator.jobs.stats import StatsJob
from veilsum_aggregator.jobs.training import TrainingJob
from veilsum_aggregator.jobs.veto import VetoJob
from veilsum_aggregator.model.interfaces import Job
from veilsum_aggregator.model.state import State
from veilsum_aggregator.rules.loss import Appraiser
from veilsum_aggregator.veils.shares import exposure_for

_JOBS = {"scaffold": ScaffoldJob, "fedsvrg": SvrgJob, "cyclic": CyclicJob}


def job_of(charter: Charter, origin: State, task: Path | None = None) -> Job:
    if charter.sums_rows:
        return table_job_of(charter)
    if charter.job == "query" or charter.align:
        return QueryJob()
    if charter.job == "stats":
        return StatsJob()
    job = _training_job(charter, origin, _server_of(charter, task), scrutinised=charter.rule not in UNMEASURED)
    if charter.crfl_clip or charter.crfl_noise:
        job = CrflJob(job, charter.crfl_clip, charter.crfl_noise, charter.rounds)
    if charter.evaluate:
        job = EvaluatedJob(job, charter.patience)
    if _is_scaled(charter, origin):
        job = ScalingJob(job)
    return VetoJob(job) if charter.veto else job


def plain_job_of(charter: Charter, origin: State) -> Job:
    """It takes plain means, since the server's optimiser and noise would blur what one update does."""
    return _training_job(charter, origin, None, scrutinised=True)


def appraiser_of(charter: Charter, origin: State) -> Appraiser | None:
    return Appraiser(plain_job_of(charter, origin)) if charter.rule == "loss" else None


def chain_rounds(charter: Charter, origin: State) -> int:
    """How many rounds the contract must finalise, with those that train nothing: scaling, calibration, evaluation."""
    if charter.align:
        return 1
    if charter.sums_rows:
        return table_rounds(charter, origin)
    calibrations = 0 if charter.job != "train" or charter.noises_sum else 1 + (charter.algorithm == "fedsvrg")
    return charter.rounds + _is_scaled(charter, origin) + calibrations + charter.evaluate


def _server_of(charter: Charter, task: Path | None) -> Server | None:
    match charter.algorithm:
        case "task":
            return own_server(task, charter.task)
        case "fedadam":
            return ServerAdam(charter.server_lr, charter.debias)
        case "fedyogi":
            return ServerYogi(charter.server_lr)
    is_plain = charter.algorithm == "fedavg" or (charter.server_lr, charter.momentum) == (1, 0)
    return None if is_plain else ServerMomentum(charter.server_lr, charter.momentum)


def _training_job(charter: Charter, origin: State, server: Server | None, *, scrutinised: bool) -> Job:
    shared = origin, charter.sample, charter.room, server
    if not charter.noises_sum:
        job = _JOBS.get(charter.algorithm, TrainingJob)(*shared, scrutinised, charter.algorithm in NORMALISED)
        return compression_of(charter).wrap(job)
    # In each round, a peer's data shift the masks of its update, and those of the noise that makes up for it.
    exposure = exposure_for(MASKS_SHARE * charter.dp_delta / (2 * charter.rounds))
    noisy = NoisyJob(
        *shared,
        clip=charter.dp_clip,
        noise=charter.dp_noise,
        givers=charter.dp_givers,
        colluders=charter.dp_colluders,
        exposure=exposure,
    )
    return compression_of(charter).wrap(noisy)


def _is_scaled(charter: Charter, origin: State) -> bool:
    return bool(charter.target) and len(origin.arrays.get(MEANS, ())) > 0 and needs_scaling(origin)
