from unittest.mock import Mock

import pytest

from veilsum.chain.rpc import Block, QueryRefusedError
from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.member import costs


def chain(final, *latest):
    heads = iter([*latest, *[latest[-1]] * 9])
    return Mock(block=lambda tag: next(heads) if tag == "latest" else final)


def test_a_chain_whose_finality_is_too_slow_for_the_steps_is_refused():
    blocks = Block(36, 1000), Block(100, 1768), Block(101, 1780)
    with pytest.raises(InputError, match="needs step_s=3072 or more"):
        costs.require_timely_finality(chain(*blocks), Charter())
    costs.require_timely_finality(chain(*blocks), Charter(step_s=3072))


def test_a_chain_that_would_never_make_our_blocks_final_is_refused(monkeypatch):
    monkeypatch.setattr(costs, "_LONGEST_BLOCK_S", 0)
    with pytest.raises(InputError, match="makes none by itself"):
        costs.require_timely_finality(chain(Block(0, 1000), Block(3, 1001)), Charter())


def test_a_chain_that_knows_no_final_block_is_refused():
    with pytest.raises(InputError, match="finality=latest"):
        costs.require_timely_finality(Mock(block=Mock(side_effect=QueryRefusedError)), Charter())
