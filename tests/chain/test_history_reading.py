"""Reading a federation through reorganisations, and through endpoints that are less helpful than a full node."""

import pytest

from chain.deployed import deploy
from chain.provider import Http, error, result
from veilsum.chain import abi, endpoint
from veilsum.chain.federation import Federation
from veilsum.chain.follower import Follower
from veilsum.chain.history import HistoryChangedError
from veilsum.chain.rpc import Rpc
from veilsum.errors import InputError, ServiceError

LOGS, CALL = "eth_getLogs", "eth_call"


@pytest.fixture
def writer(provider, account):
    """Past the faults."""
    return deploy(Rpc(provider.chain_url), account)


@pytest.fixture
def fund(writer, account):
    def fund(times=1, wei=1):
        for _ in range(times):
            writer.transact(account, "fund", wei, value_wei=wei)

    return fund


@pytest.fixture
def reader(provider, writer):
    return Federation(Rpc(provider.url), writer.address)


def whole(writer):
    return Federation(writer.rpc, writer.address).new_logs()


def stop_at(provider, height):
    """Answer as a node that has no later block."""

    def call(params, forward):
        if params[1] != "latest" and int(params[1], 16) > height:
            return error(-32000, "header not found")
        return forward([params[0], hex(height) if params[1] == "latest" else params[1]])

    provider.faults[CALL] = call
    provider.faults["eth_getBlockByNumber"] = lambda params, forward: forward([hex(height), False])


def forget_old_states(provider):
    def call(params, forward):
        is_latest = params[1] in ("latest", provider.chain("eth_blockNumber"))
        return forward(params) if is_latest else error(-32000, "missing trie node")

    provider.faults[CALL] = call


@pytest.mark.parametrize(
    "refusal",
    [
        error(-32005, "query returned more than 10000 results"),
        Http(400, b'{"error": {"code": -32600, "message": "up to a 5 block range"}}'),
        error(-32005, "request limited to a range of 5 blocks"),
        Http(413),
    ],
)
def test_an_endpoint_that_caps_its_range_gives_the_same_history(provider, writer, fund, reader, refusal):
    def capped(params, forward):
        return refusal if int(params[0]["toBlock"], 16) - int(params[0]["fromBlock"], 16) >= 5 else forward(params)

    fund(12)
    provider.faults[LOGS] = capped
    assert reader.new_logs() == whole(writer)


def test_an_endpoint_that_returns_only_100_logs_gives_the_same_history(provider, writer, fund, reader):
    fund(110)
    provider.rewrite(LOGS, lambda logs: logs[:100])
    assert reader.new_logs() == whole(writer)


@pytest.mark.parametrize(
    "keep",
    [lambda logs: logs[:4], lambda logs: logs[-4:], lambda logs: logs[:5] + logs[6:], lambda logs: logs[::-1] * 2],
)
def test_an_endpoint_that_spoils_long_replies_gives_the_same_history(provider, writer, fund, reader, keep):
    fund(9)
    provider.rewrite(LOGS, keep)
    assert reader.new_logs() == whole(writer)


def test_a_reply_cut_inside_its_last_block_is_read_again(provider, writer, account, fund, reader):
    reader.new_logs()
    fund(3)
    provider.chain("evm_increaseTime", 100_000)
    writer.transact(account, "moveOn")
    provider.rewrite(LOGS, lambda logs: logs[:3] + logs[3:][:-1])
    assert reader.new_logs() == whole(writer)[-4:]


@pytest.mark.parametrize(
    "spoil", [lambda logs: [], lambda logs: logs[1:], lambda logs: [log | {"data": "0x"} for log in logs]]
)
def test_an_endpoint_that_drops_events_is_found_out_and_recovered_from(provider, writer, fund, reader, spoil):
    first = reader.new_logs()
    fund(3)
    provider.rewrite(LOGS, spoil)
    with pytest.raises(ServiceError, match="do not add up"):
        reader.new_logs()
    provider.script(LOGS, *[result([])] * 3)
    assert first + reader.new_logs() == whole(writer)


def test_a_rate_limit_is_no_range_cap(provider, writer, fund, reader):
    fund(3)
    provider.script(LOGS, error(-32005, "daily request count exceeded, request rate limited"), Http(429))
    assert reader.new_logs() == whole(writer)
    assert provider.methods.count(LOGS) == 3


@pytest.mark.parametrize("fault", [Http(429), error(-32005, "limit exceeded"), error(-32000, "header not found")])
def test_a_failing_endpoint_is_not_a_missing_federation(monkeypatch, provider, reader, fault):
    monkeypatch.setattr(endpoint, "_RETRY_S", 0)
    provider.always(CALL, fault)
    with pytest.raises(ServiceError):
        reader.new_logs()


@pytest.mark.parametrize("code", ["0x", "0x5f5ffd", "0xfe"])
def test_an_address_with_no_federation_is_bad_input(provider, account, code):
    provider.chain("anvil_setCode", account.address, code)
    with pytest.raises(InputError, match="There is no federation"):
        Federation(Rpc(provider.url), account.address).new_logs()


@pytest.mark.parametrize("blocks_behind", [1, 3, 4])
def test_a_node_that_falls_behind_has_no_news(provider, writer, fund, reader, blocks_behind):
    fund(3)
    first = reader.new_logs()
    stop_at(provider, first[-1].block - blocks_behind)
    assert reader.new_logs() == []
    fund()
    provider.faults.clear()
    assert first + reader.new_logs() == whole(writer)


def test_an_old_head_among_fresh_replies_causes_no_rewind(provider, fund, reader):
    old = provider.forward(CALL, [{"to": reader.address, "data": "0x" + abi.encode_call("head").hex()}, "latest"])
    fund()
    reader.new_logs()
    provider.script(CALL, old)
    assert reader.new_logs() == []


def test_our_own_transaction_is_waited_for(provider, account, reader):
    height = reader.new_logs()[-1].block
    reader.transact(account, "fund", 1, value_wei=1)
    provider.script(CALL, *[lambda params, forward: forward([params[0], hex(height)])] * 2)
    assert len(reader.new_logs()) == 1


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("events_after", [0, 1, 3])
def test_a_reorganisation_is_reported_until_rewound(provider, writer, fund, reader, events_after, pruned):
    fund(3)
    reader.new_logs()
    provider.chain("anvil_reorg", 2, [])
    fund(events_after, wei=2)
    provider.chain("evm_mine")
    if pruned:
        forget_old_states(provider)
    for _ in range(2):
        with pytest.raises(HistoryChangedError):
            reader.new_logs()
    reader.rewind()
    assert reader.new_logs() == whole(writer)
    assert reader.new_logs() == []


@pytest.mark.parametrize("own_net", ["anvil", "ganache"], indirect=True)
@pytest.mark.parametrize("events_after", [1, 2, 3])
def test_other_events_in_the_same_blocks_are_a_reorganisation(provider, fund, reader, events_after):
    snapshot = provider.chain("evm_snapshot")
    fund(2)
    reader.new_logs()
    provider.chain("evm_revert", snapshot)
    fund(events_after, wei=2)
    with pytest.raises(HistoryChangedError):
        reader.new_logs()


def test_a_reorganisation_of_unread_blocks_needs_no_rewind(provider, writer, fund, reader):
    first = reader.new_logs()
    fund(2)
    provider.script(LOGS, lambda params, forward: provider.chain("anvil_reorg", 1, []) or forward(params))
    assert first + reader.new_logs() == whole(writer)


@pytest.mark.parametrize("calls", ["know the tag", "take it for latest", "have no such old state", "come back empty"])
def test_events_are_final_only_once_their_block_is_however_the_endpoint_treats_calls(provider, account, calls):
    federation = deploy(Rpc(provider.url), account)
    follower, final = Follower(federation), federation.rpc.block("latest").number
    federation.transact(account, "fund", 1, value_wei=1)

    def calling(params, forward):
        if params[1] != "finalized":
            return forward(params)
        if calls == "come back empty":
            return result("0x")
        if calls == "have no such old state":
            return error(-32000, "missing trie node")
        return forward([params[0], hex(final) if calls == "know the tag" else "latest"])

    provider.faults["eth_call"] = calling
    provider.faults["eth_getBlockByNumber"] = lambda params, forward: forward(
        [hex(final) if params[0] == "finalized" else params[0], params[1]]
    )
    assert follower.final_block("finalized", 0, follower.sync) == final
    final += 1
    assert follower.final_block("finalized", 0, follower.sync) == final
    assert federation.new_logs() == []
