"""What a charter amounts to: for the contract, for a round, and for its members."""

from veilsum.charter.jobs import chain_rounds, job_of
from veilsum.charter.settings import Charter
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model.events import NOBODY, Terms
from veilsum_aggregator.model.interfaces import Rule
from veilsum_aggregator.model.state import State
from veilsum_aggregator.round.scheme import Scheme
from veilsum_aggregator.rules.agreement import AgreementRule
from veilsum_aggregator.rules.none import NoRule
from veilsum_aggregator.veils.shares import SharesVeil

GUARANTEES = {
    5: "No one validator can read an update. Rounds stay right and go on although one lies or is gone.",
    4: "No one validator can read an update. A lie is detected, and a liar or an absentee stops the round.",
    3: "No one validator can read an update. All three must be present and follow the protocol.",
}
_RULES: dict[str, Rule] = {"agreement": AgreementRule(), "none": NoRule()}


def scheme_of(charter: Charter, origin: State, viewing_key: ViewingKey) -> Scheme:
    job = job_of(charter, origin)
    return Scheme(job, _RULES[charter.rule], SharesVeil(charter.seats), viewing_key, charter.validator_percent)


def terms_of(charter: Charter, scheme: Scheme, origin: State) -> Terms:
    return Terms(
        token=NOBODY,
        stake_wei=charter.stake_wei,
        cut_wei=charter.stake_wei * charter.cut_percent // 100,
        budget_wei=charter.reward_wei,
        rounds=chain_rounds(charter, origin),
        term_rounds=charter.term_rounds,
        note_fee_wei=charter.reward_wei // 1000,
        note_gap_s=1,
        forming_s=charter.forming_s,
        submit_s=charter.submit_s,
        step_s=charter.step_s,
        unbonding_s=charter.unbonding_s,
        seats=charter.seats,
        quorum=scheme.veil.quorum,
        max_stalls=charter.max_stalls,
        open=charter.admission == "open",
    )
