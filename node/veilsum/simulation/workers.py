"""Peers' work in other processes, so that it uses every core and each trainer has torch's generator to itself."""

import multiprocessing
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
import torch

from veilsum.charter.settings import TREES
from veilsum.runtime.cores import usable_cores
from veilsum.simulation.attacks import HONEST
from veilsum.simulation.attacks.casting import craft_round, in_coalitions
from veilsum.simulation.cluster import cluster_workers
from veilsum.simulation.processes import Rota, Worker, plain_worker, worker_processes
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.workloads import Workload, judges_of, prepare
from veilsum.trainers.devices import CPU, best_device
from veilsum.trainers.gain import Personal, Personalising
from veilsum_aggregator.model.interfaces import Assessment, Judge, Trainer
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import State
from veilsum_aggregator.veils.kernels import exact_dot

T = TypeVar("T")
_MANY_BYTES = 2**22  # of models in a round. With less, seats gain too little from processes to pay for starting them.


class Pool:
    def __init__(self, workers: Sequence[Worker]) -> None:
        self._rota = Rota(workers)
        self._holds: dict[Worker, bytes] = {}

    def call(self, work: Callable[..., T], *arguments: object, state: State | None = None) -> T:
        """`work` is given the worker's workload first, and then the state, which goes to each worker once."""
        with self._rota.turn() as worker:
            if state and self._holds.get(worker) != state.hash:
                worker(_Desk.hold, None)  # or it would have two at once
                worker(_Desk.hold, state)
                self._holds[worker] = state.hash
            result: T = worker(_Desk.run, work, state is not None, *arguments)
            return result


@dataclass(frozen=True)
class PooledTrainer:
    pool: Pool
    peer: int

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        # Only a rule reads the directions, and they would bring two more models along.
        plan = replace(plan, scoring=plan.scoring and replace(plan.scoring, progress=None, last_step=None))
        return self.pool.call(_contribute, self.peer, plan, memory, state=state)


@dataclass(frozen=True)
class PooledJudge:
    pool: Pool
    peer: int

    def assess(self, state: State) -> Assessment:
        model = {name: array for name, array in state.arrays.items() if not name.startswith(".")}  # less to send
        return self.pool.call(_assess, self.peer, State(model, state.facts))


@dataclass(frozen=True)
class Crew:
    trainers: list[Trainer]
    judges: dict[int, Judge]
    trainers_at_once: int
    for_seats: Callable[..., Any]
    pool: Pool

    def personal_models(
        self, origin: State, state: State, memories: Mapping[int, State]
    ) -> Iterator[tuple[int, Personal | None]]:
        def personal(peer: int) -> Personal | None:
            return self.pool.call(_personalise, peer, origin, memories[peer], state=state)

        with ThreadPoolExecutor(self.trainers_at_once) as threads:
            yield from zip(memories, threads.map(personal, memories), strict=True)


@contextmanager
def pooled_peers(workload: Workload, origin: State, roles: Sequence[str], ray: str | None = None) -> Iterator[Crew]:
    """Enter before any thread is started: on Linux the workers are forked, and share the loaded data."""
    method = multiprocessing.get_start_method(allow_none=True) or ("fork" if sys.platform == "linux" else "spawn")
    on_gpu = workload.recipe.task is not None and best_device() != CPU
    if on_gpu or torch.accelerator.is_available():
        # Once torch has seen a GPU and run a backward pass, a forked child can run none, even on the CPU.
        method = "spawn"
    count, charter = len(workload.trainers), workload.recipe.charter
    exact_dot(*np.zeros((2, 1), np.int64))  # numba starts up now, and not again in each fork
    with ExitStack() as stack:
        for_seats: Callable[..., Any] = operator.call
        if charter.privacy == "shares" and count * origin.nbytes > _MANY_BYTES:
            for_seats = Rota(stack.enter_context(worker_processes(charter.seats, method, plain_worker))).call
        desk = partial(_Desk, workload if method == "fork" and not ray else workload.recipe)
        local = 1 if on_gpu else min(usable_cores(), count)
        workers = stack.enter_context(
            cluster_workers(ray, count, desk) if ray else worker_processes(local, method, desk)
        )
        pool = Pool(workers)
        honest: Sequence[Trainer] = [PooledTrainer(pool, peer) for peer in range(count)]
        if charter.job in TREES and not ray:  # each keeps its rows' places from round to round, and frees the GIL
            honest = workload.trainers
        trainers = in_coalitions(honest, roles or [HONEST] * count, partial(pool.call, craft_round))
        yield Crew(
            trainers, {peer: PooledJudge(pool, peer) for peer in judges_of(workload)}, len(workers), for_seats, pool
        )


class _Desk:
    """A worker's side."""

    def __init__(self, source: Workload | Recipe) -> None:
        torch.set_num_threads(1)  # the result of a matrix product depends on the thread count
        self._workload = prepare(source, lambda line: None) if isinstance(source, Recipe) else source
        self._state: State | None = None

    def __call__(self, method: Callable[..., Any], *arguments: object) -> Any:
        return method(self, *arguments)

    def hold(self, state: State | None) -> None:
        self._state = state

    def run(self, work: Callable[..., T], on_state: bool, *arguments: object) -> T:
        try:
            return work(self._workload, *[self._state] * on_state, *arguments)
        finally:
            sys.stdout.flush()


def _contribute(workload: Workload, state: State, peer: int, plan: Plan, memory: State) -> tuple[Vectors, State]:
    vectors, memory = workload.trainers[peer].contribute(state, plan, memory)
    narrow: Any = {part.name: vectors[part.name].astype(np.int32) for part in plan.parts if part.bound < 2**31}
    return {**vectors, **narrow}, memory  # half as much to send and to hold


def _personalise(workload: Workload, state: State, peer: int, origin: State, memory: State) -> Personal | None:
    return cast(Personalising, workload.trainers[peer]).personalise(origin, state, memory)


def _assess(workload: Workload, peer: int, state: State) -> Assessment:
    return judges_of(workload)[peer].assess(state)
