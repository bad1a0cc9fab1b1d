"""Chains whose mining the tests may change, and deadlines short enough to sit through."""

from contextlib import closing

import pytest
from eth_account import Account

from chain.provider import Provider
from veilsum.chain import endpoint, federation, sending
from veilsum.testnet.local import local_testnet


@pytest.fixture(scope="session")
def own_anvil():
    with local_testnet("anvil", print) as started:
        yield started


@pytest.fixture(scope="session")
def own_ganache():
    with local_testnet("ganache", print) as started:
        yield started


@pytest.fixture
def own_net(request):
    return request.getfixturevalue(f"own_{getattr(request, 'param', 'anvil')}")


@pytest.fixture
def provider(own_net):
    with closing(Provider(own_net.rpc_url)) as started:
        yield started
        if own_net.chain == "anvil":
            started.chain("anvil_dropAllTransactions")
            started.chain("evm_setIntervalMining", 0)
            started.chain("evm_setAutomine", True)
            started.chain("evm_setBlockGasLimit", hex(30_000_000))
            started.chain("anvil_setNextBlockBaseFeePerGas", hex(10**9))
            started.chain("evm_mine")


@pytest.fixture
def account(own_net):
    funded = Account.create()
    own_net.fund(funded.address, 10**20)
    return funded


@pytest.fixture(autouse=True)
def _haste(monkeypatch):
    monkeypatch.setattr(endpoint, "_BACKOFF", endpoint._BACKOFF.new(backoff_factor=0.002, backoff_jitter=0))
    monkeypatch.setattr(federation, "_CATCH_UP_PAUSES_S", (0, 0, 0))
    monkeypatch.setattr(sending, "_LAG_S", 0.1)
    monkeypatch.setattr(sending, "_MINING_TIMEOUT_S", 30)
