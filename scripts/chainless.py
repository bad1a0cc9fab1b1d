"""A simulation's rounds in the clear and in one process, for experiments that need thousands of them.

The trainers, attacks, job, rule and pay are the product's. The chain, IPFS and the masks are left out, and a test
holds the outcome to that of `veilsum simulate`.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

from veilsum.charter.jobs import chain_rounds
from veilsum.charter.meaning import require_workable, scheme_of
from veilsum.simulation.workloads import Workload, judges_of
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.encoding.packing import as_read
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.encoding.spreading import signs_from
from veilsum_aggregator.jobs.cyclic import HANDED
from veilsum_aggregator.jobs.evaluation import briefed
from veilsum_aggregator.jobs.training import TrainingFacts
from veilsum_aggregator.model.interfaces import CannotContributeError, CannotJudgeError, Judge, Panel, Trainer, Verdict
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.roll import called, with_attendance
from veilsum_aggregator.model.state import Standings, State
from veilsum_aggregator.round.plain import judge_plainly, one_block
from veilsum_aggregator.round.poll import is_vetoed
from veilsum_aggregator.round.scheme import Scheme
from veilsum_aggregator.round.selection import Selection, draw_givers, fewest_summed, select
from veilsum_aggregator.round.settle import training_pay
from veilsum_aggregator.veils.blending import total_of
from veilsum_aggregator.veils.committee import CommitteeVeil, fits


@dataclass(frozen=True)
class Round:
    before: State
    plan: Plan
    updates: Mapping[int, Vectors]
    selection: Selection  # a peer's address is its number, as text
    pay_wei: Mapping[int, int]
    after: State
    vetoed: bool = False
    memories: Sequence[State] = ()  # the trainers' own list, which later rounds change


def rounds(workload: Workload, trainers: Sequence[Trainer]) -> Iterator[Round]:
    """Without end. All trainers take part, in a fixed order and in no groups, and the seats never rotate."""
    charter, state = workload.recipe.charter, workload.first_state()
    require_workable(charter, state, workload.recipe.task)
    scheme = scheme_of(charter, state, Keyring([ViewingKey(bytes(32))]), workload.recipe.task)
    blend = scheme.veil.blend if isinstance(scheme.veil, CommitteeVeil) else None
    judges = {peer: judge for peer, judge in judges_of(workload).items() if peer < charter.seats}
    budget_wei = charter.reward_wei - charter.reward_wei * charter.validator_percent // 100
    standings: Standings = {}
    memories, numbers = [State()] * len(trainers), count(1)
    last = chain_rounds(charter, state)
    while plan := scheme.job.plan(state := briefed(state, is_last=next(numbers) == last)):
        updates, handed = {}, {}
        for peer, trainer in enumerate(trainers):
            memory = with_attendance(memories[peer], state, peer).holding(HANDED, handed)
            with suppress(CannotContributeError):
                vectors, memories[peer] = trainer.contribute(state, plan, memory)
                updates[peer] = {part.name: as_read(vectors[part.name], part) for part in plan.parts}
                for name in TrainingFacts.of(state).groups(state.arrays).keys() & vectors if plan.in_turn else ():
                    handed[name] = handed.get(name, 0) + vectors[name] * plan.part(name).scale
        passed = {peer: u for peer, u in updates.items() if all(fits(u[part.name], part) for part in plan.parts)}
        verdicts, standings = _judge(scheme, state, plan, passed, charter.seats, judges, standings)
        fewest = fewest_summed(len(updates), scheme.min_updates(plan))
        if plan.noise and len(passed) < fewest:  # the round is void
            last += 1
            continue
        selection = select(dict(zip(map(str, passed), verdicts, strict=True)), standings, fewest)
        chosen = [partial(one_block, passed[int(peer)], plan) for peer in selection.chosen]
        seated = [place for place, peer in enumerate(selection.chosen) if int(peer) < charter.seats]
        total = plan.cut(total_of(chosen, seated, plan, blend))
        givers = draw_givers(selection.chosen, plan.noise.givers, os.urandom(32)) if plan.noise else {}
        for peer, seed in givers.items():
            noise = passed[int(peer)][plan.noise.part.name]
            total[plan.parts[0].name][:] += noise * signs_from(seed, len(noise))
        after, vetoed = scheme.job.advance(state, plan, total), False
        if scheme.veto and scheme.veto.applies(state):
            objections = _poll(judges, partial(scheme.veto.objects, state=state, candidate=after))
            if vetoed := is_vetoed(list(objections.values()), charter.seats):
                after = scheme.veto.undo(state)
        if scheme.keeps_roll and not plan.preparatory:
            after = called(state, after, updates, [int(peer) for peer in selection.chosen if not vetoed], len(trainers))
        pay = training_pay(budget_wei, {} if plan.preparatory else selection.worth, scheme.pays_by_contribution)
        pay_wei = Counter({int(peer): wei for peer, wei in pay.items()})
        yield Round(state, plan, updates, selection, pay_wei, after, vetoed, memories)
        state = after


def run(workload: Workload, trainers: Sequence[Trainer]) -> list[Round]:
    """The charter's training rounds."""
    total = chain_rounds(workload.recipe.charter, workload.first_state())
    return [round_ for round_ in islice(rounds(workload, trainers), total) if not round_.plan.preparatory]


def _poll(judges: Mapping[int, Judge], form: Callable[[Judge], object]) -> dict:
    opinions = {}
    for peer, judge in judges.items():
        with suppress(CannotJudgeError):
            opinions[str(peer)] = form(judge)
    return opinions


def _judge(
    scheme: Scheme,
    state: State,
    plan: Plan,
    passed: Mapping[int, Vectors],
    seats: int,
    judges: Mapping[int, Judge],
    standings: Standings,
) -> tuple[list[Verdict], Standings]:
    if not (scheme.rule and plan.scoring and scheme.opens_scores(plan)):
        return [Verdict()] * len(passed), standings
    seated = frozenset(place for place, peer in enumerate(passed) if peer < seats)
    opinions = {}
    if scheme.appraiser:
        updates = [partial(dict, update) for update in passed.values()]
        opinions = _poll(judges, partial(scheme.appraiser.opinion, state=state, plan=plan, updates=updates))
    panel = Panel(tuple(map(str, passed)), seated, plan.scoring, standings, opinions)
    return judge_plainly(scheme.rule, panel, plan, list(passed.values()))
