"""The job that a charter names."""

from veilsum.charter.budget import MASKS_SHARE
from veilsum.charter.compression import compression_of
from veilsum.charter.settings import UNMEASURED, Charter
from veilsum_aggregator.jobs.crfl import CrflJob
from veilsum_aggregator.jobs.noisy import NoisyJob
from veilsum_aggregator.jobs.scaling import MEANS, ScalingJob
from veilsum_aggregator.jobs.server_adam import ServerAdam
from veilsum_aggregator.jobs.stats import StatsJob
from veilsum_aggregator.jobs.training import TrainingJob
from veilsum_aggregator.jobs.veto import VetoJob
from veilsum_aggregator.model.interfaces import Job
from veilsum_aggregator.model.state import State
from veilsum_aggregator.rules.loss import Appraiser
from veilsum_aggregator.veils.shares import exposure_for


def job_of(charter: Charter, origin: State) -> Job:
    if charter.job == "stats":
        return StatsJob()
    server = ServerAdam(charter.server_lr) if charter.algorithm == "fedadam" else None
    job = _training_job(charter, origin, server, scrutinised=charter.rule not in UNMEASURED)
    if charter.crfl_clip or charter.crfl_noise:
        job = CrflJob(job, charter.crfl_clip, charter.crfl_noise, charter.rounds)
    if _is_scaled(charter, origin):
        job = ScalingJob(job)
    return VetoJob(job) if charter.veto else job


def plain_job_of(charter: Charter, origin: State) -> Job:
    """It takes plain means, since the server's optimiser and noise would blur what one update does."""
    return _training_job(charter, origin, None, scrutinised=True)


def appraiser_of(charter: Charter, origin: State) -> Appraiser | None:
    return Appraiser(plain_job_of(charter, origin)) if charter.rule == "loss" else None


def chain_rounds(charter: Charter, origin: State) -> int:
    """How many rounds the contract must finalise, with those that only prepare: scaling, and calibration."""
    return charter.rounds + _is_scaled(charter, origin) + (charter.job == "train" and not charter.noises_sum)


def _training_job(charter: Charter, origin: State, server: ServerAdam | None, *, scrutinised: bool) -> Job:
    shared = origin, charter.sample, charter.room, server
    if not charter.noises_sum:
        return compression_of(charter).wrap(TrainingJob(*shared, scrutinised))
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
    return bool(charter.target) and len(origin.arrays.get(MEANS, ())) > 0
