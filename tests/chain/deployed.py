"""A bare federation, with nothing on IPFS."""

from veilsum.chain.federation import Federation
from veilsum_aggregator.model.events import Terms
from veilsum_aggregator.model.messages import BlobRef

_TERMS = Terms(
    token="0x" + "00" * 20,
    stake_wei=1000,
    cut_wei=400,
    budget_wei=1000,
    rounds=10,
    term_rounds=1,
    note_fee_wei=0,
    note_gap_s=1,
    forming_s=10_000,
    submit_s=10_000,
    step_s=10_000,
    unbonding_s=10_000,
    seats=5,
    quorum=4,
    max_stalls=3,
    open=False,
)
_BLOB = bytes(32), BlobRef("baf" + "a" * 56, bytes(32), 1)
_FIVE = [f"0x{number:040x}" for number in range(1, 6)]


def deploy(rpc, founder, validators=_FIVE):
    return Federation.deploy(rpc, founder, _TERMS, validators, _BLOB, _BLOB)[0]
