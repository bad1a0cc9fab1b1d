"""Results, for people."""

from collections.abc import Iterator
from decimal import Decimal
from typing import TYPE_CHECKING

from veilsum.charter.units import ether
from veilsum.cli.findings import aligned, audit_lines, counted, metrics_text
from veilsum.cli.queries import lending_line
from veilsum.simulation.results import RoundReport, Simulation
from veilsum.tables.fit import Fit
from veilsum.tables.summary import Summary

if TYPE_CHECKING:
    from veilsum.commands.create import Quote
    from veilsum.commands.forget import Forgetting
    from veilsum.commands.join import Joined
    from veilsum.member.status import Status

_MOST_SHOWN = 30  # rows of a table, at the end of a simulation


def round_lines(report: RoundReport) -> Iterator[str]:
    cost = f"{report.gas:>10,} gas  {report.seconds:6.2f} s"
    if report.query is not None:
        yield f"query {report.query:<5}  {len(report.accepted):>3} answers  {cost}"
        return
    if report.messages is not None:
        yield f"{counted(report.messages, 'message')} of {report.bytes / 1e6:,.1f} MB in all  {cost}"
        return
    name = (
        f"round {report.round}"
        if report.round
        else "evaluation"
        if report.evaluation and report.evaluation.final
        else "preparation"
    )
    if report.void:
        yield f"{name:<11}  void: {report.void}"
    else:
        peers = len(report.accepted) + len(report.rejected) + len(report.absent)
        yield f"{name:<11}  {metrics_text(report.metrics)}  {len(report.accepted):>3}/{peers} accepted  {cost}"
    for reasons, happened in ((report.rejected, "rejected"), (report.absent, "absent"), (report.cuts, "lost stake")):
        for why in dict.fromkeys(reasons.values()):
            yield f"  {_peers([peer for peer in reasons if reasons[peer] == why])} {happened}: {why}"
    if report.evaluation and not report.evaluation.final:
        yield f"  {report.evaluation}"
    if report.evaluation_failure:
        yield f"  {report.evaluation_failure}"
    if report.topped_up:
        yield f"  {_peers(report.topped_up)} summed against the rule's verdict, so that the sum covers enough updates"
    if report.clipped:
        yield f"  {report.clipped} clipped to the bound; if a peer has far more rows than the rest, raise `room`"
    if report.round == 1 and not report.void and not report.scored:
        alone = "every update is paid alike" if report.blended else "the bound check stands alone"
        yield f"  no scores are opened (no rule applies, or there are under 1,024 values), so {alone}"
    if report.opinions is not None and report.opinions < 3:
        yield f"  {counted(report.opinions, 'seat')} gave an opinion; an update with under two was judged on its scores"
    if report.vetoed_by:
        yield f"  the new model was vetoed by {_peers(report.vetoed_by)}, and undone"


def simulation_lines(simulation: Simulation) -> Iterator[str]:
    yield ""
    width = max(24, *(len(f"{peer.role}, validator") for peer in simulation.peers))
    yield f"{'peer':>4}  {'role':<{width}}  {'earned':>10}  {'for training':>12}  {'slashed':>10}   (in ether)"
    for peer in simulation.peers:
        role = f"{peer.role}, validator" if peer.validator else peer.role
        earned, training, slashed = map(_amount, (peer.earned_wei, peer.training_reward_wei, peer.slashed_wei))
        yield f"{peer.peer:>4}  {role:<{width}}  {earned:>10}  {training:>12}  {slashed:>10}"
    for epsilon in dict.fromkeys(spent := [f"{p.epsilon:.3g}" for p in simulation.peers if p.epsilon is not None]):
        yield f"Epsilon spent: {epsilon} by {_peers([peer for peer, own in enumerate(spent) if own == epsilon])}"
    yield from (f"Peer {peer.peer}'s own model: {peer.gain}" for peer in simulation.peers if peer.gain)
    yield ""
    yield from [*fit_lines(simulation.fit), ""] if simulation.fit else ()
    yield from [*summary_lines(simulation.summary, _MOST_SHOWN), ""] if simulation.summary else ()
    yield from audit_lines(simulation.audit)
    if simulation.answers:
        yield from (f"Query {answer.query}: {lending_line(answer)}" for answer in simulation.answers)
        yield f"Record: {simulation.out}"
        return
    yield from [f"Result: {metrics_text(simulation.metrics)}"] * bool(simulation.metrics)
    yield from [f"Party 1's own model: {metrics_text(simulation.transferred)}"] * bool(simulation.transferred)
    yield f"Parts:  {simulation.parts}" if simulation.parts else f"Model:  {simulation.model}"
    yield from [f"For XGBoost: {simulation.xgboost}"] * bool(simulation.xgboost)
    yield from [f"Peers' own models: {simulation.personal}"] * bool(simulation.personal)
    yield f"Record: {simulation.out}"


def fit_lines(fit: Fit) -> Iterator[str]:
    rows = [["outcome", "term", "coefficient", "standard error", "p-value", "95% from", "to"]]
    for own in fit.coefficients:
        numbers = own.coefficient, own.standard_error, own.p_value, own.low_95, own.high_95
        rows.append([own.outcome, own.term, *("-" if number is None else f"{number:.5g}" for number in numbers)])
    yield from aligned(rows, texts=2)
    yield from fit.remarks


def summary_lines(summary: Summary, most: int | None = None) -> Iterator[str]:
    for name, rows in summary.tables.items():
        cells = [
            ["-" if own is None else f"{own:{'.6g' * isinstance(own, float)}}" for own in row.values()] for row in rows
        ]
        texts = sum(isinstance(own, str) for own in rows[0].values())
        yield f"{name.capitalize()}:"
        yield from aligned([list(rows[0]), *cells[:most]], texts)
        yield from [f"... `veilsum summary` shows all {len(rows):,} rows."] * (len(cells[:most]) < len(rows))
        yield ""
    yield from summary.remarks


def _peers(numbers: list[int]) -> str:
    return f"peer{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def _amount(wei: int, decimals: int = 18) -> str:
    return f"{Decimal(wei).scaleb(-decimals):.6f}"


def quote_lines(quote: "Quote") -> Iterator[str]:
    def cost(gas: int) -> str:
        return f"about {gas:,} gas, or {ether(gas * quote.gas_price_wei)} at today's price"

    trainers = counted(quote.trainers, "other trainer")
    yield f"Members:   {quote.validators} validators for {quote.seats} seats, {trainers}"
    yield f"Guarantee: {quote.guarantee}"
    if quote.currency.token:
        yield f"Token:     {quote.currency.symbol}, at {quote.currency.token}"
    yield f"Stake:     {quote.currency.show(quote.stake_wei)} from each member, when its peer joins"
    yield f"Pool:      {quote.currency.show(quote.pool_wei)} from you, now; what is left at the end comes back"
    yield f"Founding:  {cost(quote.founding_gas)}"
    yield f"A round:   {cost(quote.round_gas)}, among all members"
    yield f"           or {cost(quote.batched_round_gas)}, from a relay that batches"


def forgetting_lines(outlook: "Forgetting") -> Iterator[str]:
    if outlook.returns_to is None:
        yield "No finalised model holds those data. If the open round takes them in, the federation goes back on it."
    else:
        undone = counted(outlook.rounds_undone, "round")
        yield f"The federation goes back to the start of chain round {outlook.returns_to}, and repeats {undone}."
    if outlook.needs_vote:
        yield "The federation has trained again before, so that takes the validators' `veilsum vote retrain`."
    if outlook.trainers_left < 3:
        yield f"It leaves {counted(outlook.trainers_left, 'trainer')}, which may be too few for any new model."
    yield "What is on chain stays there, and copies of earlier models that others have made cannot be recalled."


def joined_lines(joined: "Joined") -> Iterator[str]:
    yield f"The invitation is good for the federation at {joined.federation}."
    if joined.charter is None:
        yield "It is a relay's. Next: `veilsum relay --listen HOST:PORT`."
        return
    charter = joined.charter
    yield f"Guarantee: {joined.guarantee}"
    yield f"Charter:   {charter.encode().decode()}"
    if joined.granted:
        yield f"Next: `veilsum audit {joined.federation}`."
        return
    task = " --task FILE.py" * bool(charter.task)
    stake = joined.currency.show(charter.stake_wei)
    yield f"Nothing is spent yet. `veilsum peer --data PATH{task}` stakes {stake} and takes part."


def status_lines(status: "Status") -> Iterator[str]:
    names = {member.address: member.name or member.address for member in status.members}
    deadline = "" if status.seconds_left is None else f", due within {status.seconds_left} s"
    yield f"Federation {status.federation}"
    yield f"Step:  {status.step}{deadline}; chain round {status.chain_round}, {status.rounds_left} still to finalise"
    yield f"Model: {status.model_hash}"
    if status.currency.token:
        yield f"Token: {status.currency.symbol}, at {status.currency.token}"
    yield status.waiting.why
    if status.waiting.members:
        yield f"Waiting for: {', '.join(names.get(address, address) for address in status.waiting.members)}"
    for address in status.withdrawn:
        yield f"The model holds data that {names[address]} has withdrawn. `veilsum vote retrain` goes back."
    if not status.reachable:
        yield "No member accepts connections yet. One must give its peer --listen or --relay."
    yield ""
    yield f"{'address':<42}  {'role':<9}  {'state':<7}  {'last round':>10}  {'earned':>10}  {'slashed':>10}  name"
    decimals = status.currency.decimals
    for member in status.members:
        money = "  ".join(f"{_amount(wei, decimals):>10}" for wei in (member.earned_wei, member.slashed_wei))
        last = "-" if member.last_round is None else member.last_round
        yield f"{member.address}  {member.role:<9}  {member.state:<7}  {last:>10}  {money}  {member.name}"
    for motion in status.motions:
        about = motion.subject or motion.value or ""
        yield f"Open motion: {motion.kind} {about}, signed by {len(motion.signers)} of the {motion.needed} needed"
