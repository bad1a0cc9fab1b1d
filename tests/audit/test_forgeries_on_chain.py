"""A quorum, a founder, the blobs' keepers or an endpoint cheats on a real chain, and is named."""

from contextlib import closing
from dataclasses import replace

import msgspec
import pytest

from chain.provider import result
from federations import SITTING_OUT, dropping, finished, forging, history, posted, step_until, topic_of
from veilsum.api import archive, audit
from veilsum.chain import abi
from veilsum.charter.meaning import terms_of
from veilsum.ipfs.kubo import Kubo
from veilsum.peer.actions import Draft
from veilsum.runtime.motions import post_note
from veilsum.simulation import rehearsal as rehearsing
from veilsum_aggregator.model.events import Finalized, Outcome
from veilsum_aggregator.model.messages import Topic, VoidReason
from veilsum_aggregator.model.notes import Erasure
from veilsum_aggregator.model.state import Checkpoint, State
from veilsum_aggregator.model.wire import encode
from veilsum_aggregator.round.holdings import named_blob, posted_blob
from veilsum_aggregator.round.statements import set_hash, statement_inputs


def other_model(outcome, blobs):
    real = blobs.load_checkpoint(outcome.checkpoint, outcome.model_hash)
    state = State({name: array * 2 for name, array in real.state.arrays.items()}, real.state.facts)
    return {"model_hash": state.hash, "checkpoint": encode(blobs.store(replace(real, state=state).encode()))}


def other_standings(outcome, blobs):
    real = blobs.load_checkpoint(outcome.checkpoint, outcome.model_hash)
    return {"checkpoint": encode(blobs.store(Checkpoint(real.state, {}).encode()))}


def one_wei_moved(outcome, blobs):
    first, second, *rest = outcome.amounts_wei
    return {"amounts_wei": (first + 1, second - 1, *rest)}


OUTCOMES = {
    1: (other_model, "The model that was signed is not"),
    2: (other_standings, "The checkpoint on IPFS is not"),
    3: (one_wei_moved, "The payouts are not"),
    4: (lambda outcome, blobs: {"cuts": outcome.payees[:1]}, "The stakes that were cut are not"),
    6: (lambda outcome, blobs: {"last": True}, "whether the job is finished"),
}


def test_a_quorum_that_signs_wrong_outcomes_is_named_for_each_and_for_no_other_round(found, on_chain, net):
    def vote(view, draft, blobs):
        if (number := view.transcript.round.number) not in OUTCOMES:
            return draft
        outcome = msgspec.structs.replace(draft.outcome, **OUTCOMES[number][0](draft.outcome, blobs))
        return Draft(outcome.vote(), outcome=outcome)

    rehearsal = finished(found(dict.fromkeys(range(5), forging(Topic.VOTE, vote)), rounds=8, keep_rounds=2))
    report = audit(rehearsal.federation.address, **on_chain(rehearsal))
    assert report.findings == audit(rehearsal.out).findings
    assert ([finding.chain_round for finding in report.findings], report.rounds) == (list(OUTCOMES), 1)
    rehearsal.federation.rewind()
    finals = [log for log in rehearsal.federation.new_logs() if isinstance(log.entry().event, Finalized)]
    for finding in report.findings:
        assert OUTCOMES[finding.chain_round][1] in finding.what
        assert (finding.blame, finding.transaction) == ("quorum", finals[finding.chain_round].transaction)
        assert len(set(finding.signers) & set(rehearsal.addresses[:5])) == 4
    assert list(report.findings[2].evidence) == list(finals[3].entry().event.outcome.payees[:2])
    assert audit(rehearsal.out, keyless=True).ok  # which is why a report says what it could not check

    # Retention excuses these, but rebuilding does not need them.
    remove(net, [posted_blob(event.message, 2**40) for event in posted(history(net, rehearsal), Topic.UPDATE, 3)])
    thinned = audit(rehearsal.federation.address, **on_chain(rehearsal))
    assert (thinned.findings, "could still be rebuilt" in thinned.unchecked[0]) == (report.findings, True)


class Plotters:
    """Four seats of a round whose scores are in, and whose set has not been signed."""

    def __init__(self, found):
        stalling = dropping(lambda view, action: topic_of(action) == Topic.SET and view.ledger.round_number == 1)
        self.rehearsal = found(dict.fromkeys(range(5), stalling))
        host, self.federation = self.rehearsal.host, self.rehearsal.federation
        step_until(host, lambda ledger: ledger.round_number == 1 and ledger.round.speakers[Topic.SCORE] == 5)
        self.transcript, self.ledger = host._transcript.follow(), host.ledger
        self.accounts = sorted((p.account for p in self.rehearsal.participants[:4]), key=lambda a: a.address.lower())

    def sign(self, topic, inputs, body):
        return [self.federation.domain.sign(account, 1, topic, inputs, body) for account in self.accounts]

    def call(self, function, *arguments, messages):
        self.federation.transact(self.accounts[0], function, *arguments, [m.signature for m in messages])

    def fix_and_finish(self, inputs, chosen):
        self.call("fix", inputs, chosen, messages=self.sign(Topic.SET, inputs, chosen))
        outcome = Outcome(self.ledger.model_hash, self.ledger.checkpoint, (), (), (), True)
        self.call("finalize", outcome, messages=self.sign(Topic.VOTE, chosen, outcome.vote()))


def wrong_selection(plot):
    chosen = set_hash(plot.transcript.inputs[Topic.BOUND], plot.transcript.selection.chosen[:-1])
    plot.fix_and_finish(statement_inputs(plot.transcript.round.inputs, Topic.SET, chosen), chosen)
    return "The fixed set is not the one", True, False


def set_for_another_model(plot):
    plot.fix_and_finish(bytes(32), plot.transcript.expected[Topic.SET])
    return "The set was not signed for the charter, committee and model", True, True


def false_reason_to_abandon(plot):
    messages = plot.sign(Topic.ABANDON, bytes(32), bytes([VoidReason.TOO_FEW_PASSED]))
    plot.federation.transact(plot.accounts[0], "post", messages)
    plot.call("abandon", bytes(32), VoidReason.TOO_FEW_PASSED, messages=messages)
    return "for a reason that its messages do not bear out", True, False


def false_claim_of_lateness(plot):
    plot.call("abandon", bytes(32), VoidReason.LATE, messages=plot.sign(Topic.ABANDON, bytes(32), b"\0"))
    return "abandoned before its deadline", False, True


@pytest.mark.parametrize(
    "plan", [wrong_selection, set_for_another_model, false_reason_to_abandon, false_claim_of_lateness]
)
def test_a_quorum_that_bends_a_round_is_named(found, on_chain, net, plan):
    plot = Plotters(found)
    words, signers_show, shows_with_no_key = plan(plot)
    finding = audit(plot.federation.address, **on_chain(plot.rehearsal)).findings[0]
    assert (words in finding.what, finding.chain_round, finding.blame) == (True, 1, "quorum")
    assert finding.signers == tuple(account.address.lower() for account in plot.accounts) * signers_show
    assert audit(plot.federation.address, rpc=net.rpc_url).findings == [finding] * shows_with_no_key


def test_a_founder_that_deploys_other_bytecode_is_named(found, net, monkeypatch):
    error = next(selector for selector, name in abi.ERROR_NAMES.items() if name == "NothingAtStake")
    monkeypatch.setattr(abi, "BYTECODE", abi.BYTECODE.replace(error, b"evil"))
    rehearsal = found()
    (finding,) = audit(rehearsal.federation.address, rpc=net.rpc_url).findings
    assert ("bytecode" in finding.what, finding.blame) == (True, "founder")
    assert finding.party == rehearsal.founder.address.lower()


def test_a_founder_whose_terms_are_not_the_charters_is_named(found, on_chain, monkeypatch):
    monkeypatch.setattr(rehearsing, "terms_of", lambda *given: msgspec.structs.replace(terms_of(*given), cut_wei=1))
    rehearsal = found()
    (finding,) = audit(rehearsal.federation.address, **on_chain(rehearsal)).findings
    assert (finding.blame, finding.evidence) == ("founder", {"cut_wei": f"1 on chain, {10**17} by the charter"})


def remove(net, blobs):
    with closing(Kubo(net.ipfs_api)) as kubo:
        kubo.unpin(blob.cid for blob in blobs)
        kubo.collect_garbage()


def test_a_lost_blob_is_a_fault_unless_retention_or_its_senders_request_removed_it(found, on_chain, net, tmp_path):
    rehearsal = found(rounds=5, keep_rounds=3, retrainings=0)
    step_until(rehearsal.host, lambda ledger: ledger.round_number == 4)
    leaver, address, live = rehearsal.participants[5].account, rehearsal.federation.address, on_chain(rehearsal)
    post_note(rehearsal.host._follower, leaver, Erasure())
    rehearsal.host.sync()
    events = history(net, finished(rehearsal))
    assert audit(address, **live).rounds == 5  # old blobs are read if they are still there

    def blobs(topic, number, sender=None):
        return [posted_blob(e.message, 2**40) for e in posted(events, topic, number) if sender in (None, e.sender)]

    first_checkpoint = named_blob(next(e for e in events if isinstance(e, Finalized)).outcome.checkpoint)
    remove(net, [first_checkpoint, *blobs(Topic.SUM, 0), *blobs(Topic.SUM, 1), *blobs(Topic.SUM, 2)])
    remove(net, blobs(Topic.UPDATE, 3, leaver.address.lower()))
    archived = archive(address, tmp_path / "archive", **live)
    # An archive leaves out all five updates from before the request, even those that are still there.
    for report, gone in [(audit(address, **live), 1), (audit(archived.folder, viewing_key=live["viewing_key"]), 5)]:
        assert (report.findings, report.rounds, report.expired_rounds, report.forgotten_blobs) == ([], 3, 3, gone)
        assert "removed by retention" in report.unchecked[0]
        assert "asked to be forgotten" in report.unchecked[1]
    assert audit(address, rpc=net.rpc_url, ipfs=net.ipfs_api).findings == []

    remove(net, blobs(Topic.UPDATE, 5, leaver.address.lower()))  # posted after the request
    for access in (live, live | {"viewing_key": None}):
        (finding,) = audit(address, **access).findings
        assert (finding.chain_round, finding.party, finding.blame) == (5, leaver.address.lower(), "storage")


def test_void_rounds_at_the_edge_of_retention_are_no_fault(found, on_chain, net):
    """In round 3 the last signature to abandon never reaches the chain as a message."""

    def resting(view, action):
        return view.ledger.round_number in (2, 3) and topic_of(action) == Topic.UPDATE

    def also_silent(view, action):
        return resting(view, action) or (view.ledger.round_number == 3 and topic_of(action) == Topic.ABANDON)

    rehearsal = found(
        {peer: dropping(also_silent if peer > 2 else resting) for peer in range(6)}, rounds=3, keep_rounds=2
    )
    step_until(rehearsal.host, lambda ledger: ledger.round_number == 3 and ledger.round.speakers[Topic.ABANDON] == 3)
    said = {event.sender: event.message for event in posted(history(net, rehearsal), Topic.ABANDON, 3)}
    quiet, like = rehearsal.participants[3].account, next(iter(said.values()))
    said[quiet.address.lower()] = rehearsal.federation.domain.sign(quiet, 3, Topic.ABANDON, like.inputs, like.body)
    rehearsal.federation.transact(
        quiet, "abandon", like.inputs, like.body[0], [said[s].signature for s in sorted(said)]
    )
    rehearsal.host.sync()
    events = history(net, finished(rehearsal))
    remove(net, [named_blob(e.outcome.checkpoint) for e in events if isinstance(e, Finalized)][:2])
    remove(net, [posted_blob(e.message, 2**40) for number in (0, 1) for e in posted(events, Topic.SUM, number)])
    assert audit(rehearsal.out).findings == []
    report = audit(rehearsal.federation.address, **on_chain(rehearsal))
    assert (report.findings, report.void_rounds, report.expired_rounds, report.rounds) == ([], 2, 3, 1)


@pytest.mark.parametrize("whole_block", [False, True])
def test_an_endpoint_that_drops_an_event_is_named(honest, provider, monkeypatch, whole_block):
    monkeypatch.setattr("veilsum.chain.federation._CATCH_UP_PAUSES_S", ())
    logs = provider.chain("eth_getLogs", {"address": honest.federation.address, "fromBlock": "0x0"})
    victim = logs[len(logs) // 2]

    def is_dropped(log):
        return log["blockNumber"] == victim["blockNumber"] and (whole_block or log == victim)

    provider.rewrite("eth_getLogs", lambda logs: [log for log in logs if not is_dropped(log)])
    (finding,) = audit(honest.federation.address, rpc=provider.url).findings
    assert (finding.blame, finding.evidence["history_hash"]) == ("endpoint", audit(honest.out).history_hash)
    assert not whole_block or finding.evidence["block"] == str(int(victim["blockNumber"], 16))


def test_an_endpoint_that_hides_the_last_rounds_behind_an_old_head_is_named(honest, provider):
    logs = provider.chain("eth_getLogs", {"address": honest.federation.address, "fromBlock": "0x0"})
    asks_head = {"to": honest.federation.address, "data": f"0x{abi.encode_call('head').hex()}"}
    old_head = provider.chain("eth_call", asks_head, logs[len(logs) // 2]["blockNumber"])
    provider.faults["eth_call"] = lambda params, forward: (
        result(old_head) if params[0] == asks_head else forward(params)
    )
    findings = audit(honest.federation.address, rpc=provider.url).findings
    assert ({finding.blame for finding in findings}, "modelHash()" in findings[0].what) == ({"endpoint"}, True)


def test_an_honest_run_with_dropouts_void_rounds_and_cheats_gives_no_finding(found, on_chain, net, tmp_path):
    def away_in(*numbers, topics=tuple(Topic)):
        return dropping(lambda view, action: view.ledger.round_number in numbers and topic_of(action) in topics)

    def naming_no_blob(view, draft, blobs):
        real = msgspec.msgpack.decode(draft.body)
        return replace(draft, body=encode([[f"bafkrei{'a' * 52}", bytes(32), real[0][2]], real[1]]))

    roles = {0: away_in(1), 1: away_in(1, 3), 2: "lie-sum", 6: "offline", 7: SITTING_OUT, 8: "oversize"}
    roles |= {9: forging(Topic.UPDATE, naming_no_blob), 3: away_in(2, topics=[Topic.UPDATE])}
    rehearsal = finished(found(roles, peers=11, validators=6, rounds=3))
    rehearsal.withdraw_all()
    address, live = rehearsal.federation.address, on_chain(rehearsal)
    archived = archive(address, tmp_path / "archive", **live)
    keyed = [audit(rehearsal.out), audit(address, **live), audit(archived.folder, viewing_key=live["viewing_key"])]
    keyless = [audit(rehearsal.out, keyless=True), audit(address, keyless=True, **live | {"viewing_key": None})]
    for report in (*keyed, *keyless, audit(archived.folder), audit(address, rpc=net.rpc_url)):
        assert (report.findings, report.finalised_rounds, report.ending) == ([], 4, "completed")
        assert (report.void_rounds >= 1, report.rounds) == (True, 3 if report in keyed else 0)
    assert {finding.party for finding in keyed[0].outvoted} == {rehearsal.addresses[2], rehearsal.addresses[8]}
