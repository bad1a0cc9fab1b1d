"""Reading a federation through endpoints that are less helpful than a full node."""

import pytest

from federations import finished
from veilsum.chain.federation import Federation, RevertedError
from veilsum.chain.rpc import QueryRefusedError, Rpc
from veilsum.errors import ServiceError


@pytest.fixture(scope="module")
def rehearsal(found):
    return finished(found(rounds=1))


def test_an_endpoint_that_caps_its_range_gives_the_same_history(net, rehearsal):
    class Capped(Rpc):
        def logs(self, address, first_block, last_block):
            if last_block - first_block >= 5:
                raise QueryRefusedError("range too wide")
            return super().logs(address, first_block, last_block)

    capped, full = (Federation(rpc(net.rpc_url), rehearsal.federation.address).new_logs() for rpc in (Capped, Rpc))
    assert capped == full
    assert len(full) > 80


@pytest.mark.parametrize("keep", [lambda logs: logs[:50], lambda logs: [], lambda logs: logs[:9] + logs[10:]])
def test_an_endpoint_that_drops_events_is_found_out(net, rehearsal, keep):
    class Forgetful(Rpc):
        def logs(self, *query):
            return keep(super().logs(*query))

    with pytest.raises(ServiceError, match="do not add up"):
        Federation(Forgetful(net.rpc_url), rehearsal.federation.address).new_logs()


def test_a_revert_is_named(rehearsal):
    with pytest.raises(RevertedError, match=r"moveOn.*AlreadyEnded"):
        rehearsal.federation.transact(rehearsal.founder, "moveOn")
