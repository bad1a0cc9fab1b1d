"""Small federations of real peers, through the Python API: joining, leaving, votes and retention."""

import json
import sqlite3
import subprocess
from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest

from consortium import PASSWORD, eventually, found_with, make_members, rows
from federations import rpc_call
from veilsum import api
from veilsum.chain.federation import Federation
from veilsum.chain.rpc import Rpc
from veilsum.member import costs
from veilsum.member.home import Home
from veilsum.member.membership import Membership
from veilsum.member.reporter import Reporter
from veilsum.runtime.joining import stake
from veilsum.runtime.motions import post_note
from veilsum.testnet.local import local_testnet
from veilsum_aggregator.encoding.keyring import Grant, Rotation
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model.events import Motion, MotionKind
from veilsum_aggregator.model.notes import Ballot
from veilsum_aggregator.model.wire import decode, encode

LISTEN = {"listen": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def net():
    # Not the shared one, whose clock simulations move.
    with local_testnet("anvil", print) as started:
        yield started


def carry(validators, *motion):
    tallies = [api.vote(*motion, **validator.signing) for validator in validators]
    assert [tally.carried for tally in tallies] == [False] * (len(validators) - 1) + [True]


def test_two_members_need_committee_privacy_and_keep_only_recent_blobs(net, tmp_path):
    members = make_members(tmp_path, 2, net)
    with pytest.raises(api.InputError, match="privacy=committee"):
        found_with(net, members)
    federation, _ = found_with(net, members, privacy="committee", rounds=6, keep_rounds=2)
    peers = [member.serve(linger_s=20, **LISTEN) for member in members]
    eventually(lambda: all(list(m.home.glob("federations/*/model.safetensors")) for m in members), "both are done")
    report = api.audit(federation, home=members[1].home)
    assert (report.ok, report.rounds + report.expired_rounds, report.rounds in (2, 3)) == (True, 7, True)
    assert {peer.result(120).model_hash for peer in peers} == {report.model_hash}
    with closing(sqlite3.connect(members[0].home / "federations" / federation / "peer.sqlite")) as journal:
        old_pins = journal.execute("SELECT count(*) FROM pins WHERE round < 4").fetchone()[0]
    assert old_pins == 2  # the charter and the first model


def test_a_member_withdraws_some_rows_and_real_peers_train_again_and_take_their_own_models_home(net, tmp_path):
    *validators, member = make_members(tmp_path, 4, net)
    methods = {"algorithm": "cyclic", "show_successor": True, "finetune": 1, "evaluate": True}
    federation, _ = found_with(net, validators, [member], rounds=2, submit_s=600, **methods)
    peers = [validator.serve(**LISTEN) for validator in validators]

    def stop_once_paid(reporter, ledger):
        if reporter._address == member.address and ledger.round_number == 2:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Reporter, "look", stop_once_paid)
        assert isinstance(member.serve().exception(120), KeyboardInterrupt)
    with pytest.raises(api.InputError, match="--since goes with --some-rows"):
        api.forget(since=1, **member.signing)
    said = subprocess.run(member.command("forget", "--some-rows", "--yes"), capture_output=True, text=True, check=True)
    assert "goes back to the start of chain round 0, and repeats 2 rounds" in said.stdout
    with pytest.raises(api.InputError, match="has 300, and had 300"):
        member.serve().result(120)
    np.savetxt(member.work["data"], rows(300, 3)[:200], delimiter=",")
    own = member.serve(linger_s=0).result(180)
    assert {peer.result(120).model_hash for peer in peers} == {own.model_hash}

    report = api.audit(federation, home=validators[0].home)
    assert (report.ok, [w.is_met for w in report.withdrawn], len(report.abandoned)) == (True, [True], 1)
    assert report.forgotten_blobs
    assert (own.evaluation, own.evaluation.rows, own.gain.rows) == (report.evaluation, 3 * 60 + 40, 40)
    assert own.gain.personal["accuracy"] > 0.8
    with pytest.raises(api.InputError, match="has ended"):
        api.forget(**member.signing)


def test_members_come_and_go_by_vote_and_removal_changes_the_key(net, tmp_path):
    *validators, outcast, newcomer, quitter = make_members(tmp_path, 6, net)
    (auditor,) = make_members(tmp_path / "outside", 1)  # with no coin
    founder, voters = validators[0], validators[:2]
    federation, first_invitation = found_with(net, validators, [outcast, quitter], rounds=1000, unbonding_s=1)
    peers = {member.address: member.serve(**LISTEN) for member in [*validators, outcast, quitter]}

    def status():
        assert not any(peer.done() and peer.exception() for peer in peers.values())
        return api.status(home=founder.home)

    def standing(member):
        return next(found for found in status().members if found.address == member.address)

    def pause():
        carry(voters, "pause", 3600)
        eventually(lambda: status().step == "paused", "it pauses")

    eventually(lambda: standing(outcast).earned_wei and standing(quitter).earned_wei, "the trainers are paid")
    with pytest.raises(api.InputError, match="Only validators vote"):
        api.vote("end", **outcast.signing)
    pause()
    assert api.leave(**quitter.signing) == 1
    carry(voters, "remove", outcast.address)
    assert [peers[member.address].result(120).model for member in (quitter, outcast)] == [None, None]

    api.join(first_invitation, home=newcomer.home)
    with pytest.raises(api.InputError, match="is not admitted"):
        newcomer.serve().result(120)
    assert not api.vote("admit", newcomer.address, **founder.signing).carried
    assert [(motion.kind, motion.signers) for motion in status().motions] == [("admit", [founder.address])]
    assert api.vote("admit", newcomer.address, **validators[2].signing).carried
    with pytest.raises(api.InputError, match="viewing key has changed"):
        newcomer.serve().result(120)
    api.invite(tmp_path / "second.json", **founder.signing)
    api.join(tmp_path / "second.json", home=newcomer.home)
    peers[newcomer.address] = newcomer.serve()
    left = status().rounds_left
    carry(voters, "extend", 5)
    api.fund(10**18, **validators[1].signing)
    assert status().rounds_left == left + 5
    eventually(lambda: standing(newcomer).state == "active", "the newcomer joins")
    carry(voters, "resume")
    eventually(lambda: standing(newcomer).earned_wei, "the newcomer is paid")
    pause()

    assert api.audit(federation, home=newcomer.home).ok
    assert api.audit(federation, home=validators[1].home).ok
    with pytest.raises(api.RunError, match="another viewing key"):
        api.export(federation, tmp_path / "stolen", home=outcast.home)
    outside = api.audit(federation, home=outcast.home)
    assert (outside.findings, "under a later viewing key" in outside.unchecked[0]) == ([], True)

    code = api.auditor_code(**auditor.signing)
    with pytest.raises(api.InputError, match="changed or mistyped"):
        api.vote("grant", code.replace(auditor.address, outcast.address), **founder.signing)
    assert not api.vote("grant", code, **founder.signing).carried
    assert [(motion.kind, motion.subject) for motion in status().motions] == [("grant", auditor.address)]
    with pytest.raises(api.InputError, match="has granted nothing"):
        api.join(federation, rpc=net.rpc_url, **auditor.signing)
    (ballot,) = Membership.find(Home.at(founder.home), None).follow(None).ledger.members[founder.address].ballots
    assert decode(ballot.motion.data, Grant).parcel == b""  # or one vote would do
    assert api.vote("grant", f"{code[:70]}\n{code[70:]}", **validators[2].signing).carried
    with pytest.raises(api.InputError, match="has granted nothing"):
        api.join(federation, rpc=net.rpc_url, **outcast.signing)
    assert api.join(federation, rpc=net.rpc_url, **auditor.signing).granted
    granted = api.audit(federation, home=auditor.home)
    assert (granted.findings, granted.unchecked, granted.rounds) == ([], [], granted.finalised_rounds - 1)
    api.archive(federation, tmp_path / "archive", home=auditor.home)
    assert api.audit(tmp_path / "archive", home=auditor.home).rounds == granted.rounds
    assert api.audit(tmp_path / "archive", viewing_key=tmp_path / "second.json").rounds == granted.rounds

    carry(voters, "end")
    assert {peers[member.address].result(120).model_hash for member in [*validators, newcomer]} == {status().model_hash}
    for member in [*validators, outcast, newcomer, quitter]:
        assert api.withdraw(**member.signing).amount_wei > 10**18
    assert Rpc(net.rpc_url).balance_wei(federation) == 0
    assert api.withdraw(**founder.signing).amount_wei == 0


def test_strangers_may_train_in_an_open_federation_and_a_validator_needs_no_data(net, tmp_path):
    *validators, stranger = make_members(tmp_path, 5, net)
    federation, invitation = found_with(net, validators, admission="open", rounds=2, pay="equal")
    api.join(invitation, home=stranger.home)
    peers = [validators[0].serve(**LISTEN), stranger.serve()]
    eventually(lambda: len(api.status(home=stranger.home).members) == 5, "the stranger joins")
    waiting = api.status(home=stranger.home).waiting
    assert (set(waiting.members), "yet to join" in waiting.why) == ({v.address for v in validators[1:]}, True)
    peers += [validators[1].serve(**LISTEN), validators[2].serve(**LISTEN), validators[3].serve(data=None, **LISTEN)]
    assert len({peer.result(240).model_hash for peer in peers}) == 1
    earned = {member.address: member.earned_wei for member in api.status(home=stranger.home).members}
    assert earned[validators[0].address] == earned[stranger.address] + earned[validators[3].address]

    # What `create` quotes is near what was spent.
    eth = Federation(Rpc(net.rpc_url), federation)
    spent = gas_by_transaction(net, eth)
    quoted = costs.FOUNDING_GAS + 3 * (4 * costs.SEAT_GAS + 5 * costs.TRAINER_GAS)
    assert sum(spent) == pytest.approx(quoted, rel=0.25)


def gas_by_transaction(net, federation):
    transactions = {log.transaction for log in federation.new_logs()}
    return [int(rpc_call(net.rpc_url, "eth_getTransactionReceipt", sent)["gasUsed"], 16) for sent in transactions]


def test_a_peer_names_what_is_wrong_before_it_stakes(net, tmp_path):
    founder, *others = members = make_members(tmp_path, 3, net)
    federation, _ = found_with(net, members, submit_s=600)

    def refused(message, member=founder, **options):
        with pytest.raises(api.InputError, match=message):
            member.serve(**LISTEN | options).result(120)

    refused("password does not open", password="wrong password")
    refused("No other member could reach this peer", listen=None)
    refused("is not a relay's address", relays=["/ipns/example"])
    refused("not found", data=tmp_path / "absent.csv")
    (tmp_path / "other.py").write_text("")
    refused("the charter pins", task=tmp_path / "other.py")
    (tmp_path / "narrow.csv").write_text("1,2,0\n3,4,1\n")
    refused("shapes", data=tmp_path / "narrow.csv")
    net.fund(others[0].address, 10**17)
    refused(r"has 0\.1 ether, and needs 1\.0001 ether for its stake", others[0])
    with local_testnet("ganache", print) as elsewhere:
        refused("the federation is on chain", rpc=elsewhere.rpc_url)

    assert 0 < founder.serve(check=True, **LISTEN).result(120).training_s < 300
    assert {member.state for member in api.status(federation=federation, home=founder.home).members} == {"invited"}


def test_nothing_is_spent_on_a_quote_that_is_declined(net, tmp_path):
    founder, *others = make_members(tmp_path, 4, net)
    quotes, before = [], Rpc(net.rpc_url).balance_wei(founder.address)
    options = {"rpc": net.rpc_url, "validators": [m.address for m in others], "invitation": tmp_path / "i.json"}
    with pytest.raises(api.InputError, match="nothing was spent"):
        api.create(confirm=quotes.append, **options | founder.signing | founder.work)
    assert (quotes[0].seats, "stops the round" in quotes[0].guarantee) == (4, True)
    assert Rpc(net.rpc_url).balance_wei(founder.address) == before
    assert not (tmp_path / "i.json").exists()


def test_an_invitation_gives_away_no_more_than_it_must(net, tmp_path, monkeypatch):
    founder, second, third, host = make_members(tmp_path, 4, net)
    _, invitation = found_with(net, [founder, second, third])
    assert invitation.stat().st_mode & 0o077 == 0
    api.join(invitation, rpc=f"{net.rpc_url}/?key=hunter2", home=second.home)
    api.invite(tmp_path / "relay.json", for_relay=True, home=second.home)
    for_relay = json.loads((tmp_path / "relay.json").read_text())
    assert (for_relay["rpc"], for_relay["charter"], for_relay["viewing_keys"]) == ("", "", [])
    assert api.join(tmp_path / "relay.json", rpc=net.rpc_url, home=host.home).charter is None

    forged = json.loads(invitation.read_text())
    (tmp_path / "forged.json").write_text(json.dumps(forged | {"charter": forged["charter"].replace("0.1", "0.2")}))
    with pytest.raises(api.InputError, match="does not fit the federation"):
        api.join(tmp_path / "forged.json", home=host.home)
    (tmp_path / "forged.json").write_text(json.dumps(forged | {"swarm_secret": "A" * 43 + "="}))
    with pytest.raises(api.InputError, match="contradicts the one that you joined with"):
        api.join(tmp_path / "forged.json", home=second.home)
    (tmp_path / "forged.json").write_text(
        json.dumps(forged | {"viewing_keys": ["A" * 43 + "=", *forged["viewing_keys"]]})
    )
    api.join(tmp_path / "forged.json", home=founder.home)
    with pytest.raises(api.InputError, match="another viewing key"):
        founder.serve(check=True, **LISTEN).result(120)
    api.join(invitation, home=founder.home)
    assert founder.serve(check=True, **LISTEN).result(120).training_s

    monkeypatch.setenv("VEILSUM_RPC_HEADERS", "Authorization: ours")
    api.join(invitation, home=second.home)
    assert Membership.find(Home.at(second.home), None).invitation.rpc.endswith("hunter2")
    with pytest.raises(api.InputError, match="your own endpoint"):
        api.join(invitation, home=tmp_path / "stranger")


def staked_without_peers(net, members, **settings):
    federation, _ = found_with(net, members, **settings)
    followers = []
    for member in members:
        membership = Membership.find(Home.at(member.home), None)
        follower, account = membership.follow(None), membership.home.unlock(PASSWORD)
        stake(follower.federation, account, Mock(), 10**18, trains=True, name="")
        followers.append((follower, account))
    api.start(**members[0].signing)
    return federation, followers


@pytest.mark.parametrize("proposer", ["its subject", "a validator that spoils a parcel"])
def test_a_removal_never_takes_up_a_crooked_key(net, tmp_path, proposer):
    *honest, crook, outcast = members = make_members(tmp_path, 5, net)
    _, signing = staked_without_peers(net, members)
    follower, account = signing[members.index(outcast if proposer == "its subject" else crook)]
    follower.sync()
    crooked = ViewingKey(bytes(32))
    box_keys = [member.box_key for member in follower.ledger.members.values()][:4]
    parcels = Rotation.to(crooked, [*box_keys, b""]).parcels
    if proposer != "its subject":
        parcels = (*parcels[:3], parcels[0], b"")
    motion = Motion(0, MotionKind.REMOVE, outcast.address, 0, 2**39, encode(Rotation(crooked.id, parcels)))
    post_note(follower, account, Ballot(motion, follower.federation.domain.signature(account, motion)))
    tallies = [api.vote("remove", outcast.address, **member.signing) for member in honest]
    assert [tally.signers for tally in tallies] == [1, 2, 3]
    assert api.vote("remove", outcast.address, **crook.signing).carried
    follower.sync()
    assert follower.ledger.rotations[0].key_id != crooked.id


def test_withdrawing_winds_up_a_federation_that_everybody_has_deserted(tmp_path):
    with local_testnet("anvil", print) as net:
        members = make_members(tmp_path, 3, net)
        federation, _ = staked_without_peers(net, members, max_stalls=1)
        rpc = Rpc(net.rpc_url)
        for member in members:
            api.leave(**member.signing)
        net.advance_to(rpc.block("latest").timestamp + 8 * 24 * 3600)
        waits = 0
        while again_in_s := api.withdraw(**members[0].signing).again_in_s:
            net.advance_to(rpc.block("latest").timestamp + again_in_s)
            waits += 1
        assert (waits, api.status(home=members[0].home).step) == (2, "ended")
        assert [api.withdraw(**member.signing).amount_wei for member in members[1:]] == [10**18] * 2
        assert rpc.balance_wei(federation) == 0
