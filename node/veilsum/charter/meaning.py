"""What a charter amounts to: for the contract, for a round, and for its members."""

from pathlib import Path

from veilsum.charter.compression import method_of
from veilsum.charter.jobs import appraiser_of, chain_rounds, job_of
from veilsum.charter.methods import SUCCESSORS_READ
from veilsum.charter.privacy import promise_of
from veilsum.charter.queries import promise_to_lenders
from veilsum.charter.refusals import require_workable_model
from veilsum.charter.rules import opened_by, rule_of
from veilsum.charter.settings import BLENDED, Charter
from veilsum.charter.table_jobs import exposure_of
from veilsum.charter.task_file import own_rule, own_server, rehearse_rule, rehearse_server
from veilsum.charter.vertical import promise_to_parties
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.jobs.training import weights_in
from veilsum_aggregator.jobs.veto import VetoJob
from veilsum_aggregator.model.events import NOBODY, VERTICAL_NOTE_GAP_S, Terms
from veilsum_aggregator.model.interfaces import Veil
from veilsum_aggregator.model.plan import MIN_SCORED_LENGTH
from veilsum_aggregator.model.state import State
from veilsum_aggregator.round.scheme import Scheme
from veilsum_aggregator.rules.blends import blend_of
from veilsum_aggregator.veils.committee import CommitteeVeil
from veilsum_aggregator.veils.pieces import QUORUMS
from veilsum_aggregator.veils.shares import SharesVeil

_DESPITE = {
    5: "Rounds stay right and go on although one validator lies or is gone.",
    4: "A lie is detected, but one validator that lies or is gone stops the round.",
    3: "All three validators must be present and follow the protocol.",
    2: "Both must be present and sign each round, and each sum shows each the other's update.",
}
_HIDDEN = {"shares": "No one validator can read an update.", "committee": "Every seated validator reads every update."}


def guarantee_of(charter: Charter, origin: State | None = None) -> str:
    if charter.job == "query":
        return promise_to_lenders(charter)
    if charter.align:
        return promise_to_parties(charter)
    promises = [_HIDDEN[charter.privacy], _DESPITE[charter.seats]]
    if charter.job == "train" and origin and weights_in(origin) < MIN_SCORED_LENGTH:
        left = (
            f"the members see only the aggregate ({charter.rule})"
            if charter.rule in BLENDED
            else "the bound stands alone"
        )
        promises.append(f"The model is too short for scores, so {left}, and all trainers are paid alike.")
    elif charter.job == "train":
        promises.append(f"The rule, {charter.rule}, shows the members {opened_by(charter)}.")
    elif charter.sums_rows:
        promises.append(exposure_of(charter))
    if method_of(charter) == "top-k":
        promises.append("With top-k, a sum shows the members each value that only one peer sent.")
    if charter.veto:
        promises.append("A majority of the seats can veto a new model; members see it, and how each seat voted.")
    if charter.algorithm == "cyclic":
        promises.append(SUCCESSORS_READ)
    if charter.group > 1:
        promises.append(f"Trainers are summed in groups of {charter.group}, by the order of joining, or not at all.")
    if charter.evaluate:
        promises.append("Members see each model's results on all peers' held-out rows together.")
    if charter.dp_epsilon:
        promises.append(promise_of(charter))
    return " ".join(promises)


def require_workable(charter: Charter, origin: State, task: Path | None) -> None:
    """What can be refused only once the first model and the task file are at hand."""
    if charter.align:
        return
    require_workable_model(charter, origin)
    if charter.rule == "task":
        rehearse_rule(own_rule(task, charter.task))
    if charter.algorithm == "task":
        rehearse_server(own_server(task, charter.task), weights_in(origin))


def scheme_of(charter: Charter, origin: State, keyring: Keyring, task: Path | None = None) -> Scheme:
    """The task file is needed, and run, only for its rule() or server()."""
    job = job_of(charter, origin, task)
    return Scheme(
        job,
        rule_of(charter, task),
        veil_of(charter),
        keyring,
        charter.validator_percent,
        pays_by_contribution=charter.pay == "contribution",
        appraiser=appraiser_of(charter, origin),
        veto=job if isinstance(job, VetoJob) else None,
        signs_verdicts=charter.rule == "task",
        accounted=charter.posts_accounts,
        keeps_roll=charter.algorithm == "scaffold" or charter.staleness > 0,
        group=charter.group,
    )


def veil_of(charter: Charter) -> Veil:
    if charter.privacy == "committee" or charter.align:  # parties post no update, and may be only two
        return CommitteeVeil(charter.seats, blend_of(charter.rule, charter.poisoners))
    return SharesVeil(charter.seats)


def terms_of(charter: Charter, origin: State) -> Terms:
    return Terms(
        token=charter.token or NOBODY,
        stake_wei=charter.stake_wei,
        cut_wei=charter.stake_wei * charter.cut_percent // 100,
        budget_wei=charter.reward_wei,
        rounds=chain_rounds(charter, origin),
        term_rounds=charter.term_rounds,
        note_fee_wei=charter.reward_wei // 1000,
        note_gap_s=0 if charter.job == "query" else VERTICAL_NOTE_GAP_S if charter.align else 1,
        forming_s=charter.forming_s,
        submit_s=charter.submit_s,
        step_s=charter.step_s,
        unbonding_s=charter.unbonding_s,
        seats=charter.seats,
        quorum=QUORUMS[charter.seats],
        max_stalls=charter.max_stalls,
        open=charter.admission == "open",
    )
