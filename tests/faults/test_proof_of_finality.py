"""A peer takes a block for final only on proof that it has read the branch which that block is on."""

from random import Random

from fault_simulation.anvil import start_anvil
from fault_simulation.cast import ORIGIN
from fault_simulation.chain import Chain, Transaction
from fault_simulation.chance import Chance
from fault_simulation.provider import Provider
from fault_simulation.timeline import Timeline

from veilsum.chain import abi
from veilsum.chain.federation import Federation
from veilsum.chain.follower import Follower
from veilsum.charter.meaning import terms_of
from veilsum.charter.settings import Charter

FOUNDER, TRAINER, *VALIDATORS = (f"0x{digit * 40}" for digit in "1234567")


def test_a_node_that_is_behind_cannot_make_a_replaced_block_look_final():
    timeline = Timeline()
    with start_anvil() as anvil:
        chain = Chain(anvil, timeline, Random(0), finality_blocks=2)
        anvil.ask("anvil_setBalance", FOUNDER, hex(10**24))
        code = abi.encode_creation(terms_of(Charter(), ORIGIN), VALIDATORS, bytes(32), b"", bytes(32), b"")
        chain.execute([Transaction(FOUNDER, None, code)])
        current, behind = (Provider(chain, timeline, Chance(0, timeline, {}), lambda point: None) for _ in range(2))
        behind.connect()
        behind.frozen_until = float("inf")

        chain.pool.append(Transaction(FOUNDER, chain.contract, abi.encode_call("invite", [TRAINER])))
        chain.keep_mining()
        follower = Follower(Federation(current, chain.contract))
        assert chain.reorganise(1, lambda transaction: False)
        while chain.final < 2:
            timeline.advance()

    follower.federation.rpc = behind
    assert not follower.sync()
    assert TRAINER in follower.ledger.admitted
    assert not follower.is_current(chain.final)

    follower.federation.rpc = current
    assert not follower.is_current(chain.final)
    assert follower.sync()
    assert TRAINER not in follower.ledger.admitted
    assert follower.is_current(chain.final)
