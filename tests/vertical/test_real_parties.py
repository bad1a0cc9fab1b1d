"""A bank and a shop, each with a home and a peer of its own."""

import sqlite3
import subprocess
import sys
from concurrent.futures import wait
from contextlib import ExitStack, closing

import polars as pl
import pytest

from consortium import eventually, make_members
from veilsum import api
from veilsum.errors import InputError, RunError
from veilsum.member.home import Home
from veilsum.member.membership import Membership
from veilsum.member.post import Post
from veilsum.member.station import Station
from veilsum.testnet.local import local_testnet
from veilsum.vertical import course
from veilsum.vertical.course import Training
from veilsum_aggregator.model.messages import Topic
from veilsum_aggregator.model.state import State
from vertical.customers import SETTINGS, tables

REWARD_WEI = 10**17


@pytest.fixture(scope="module")
def net():
    with local_testnet("anvil", print) as running:
        yield running


def launch(stack, member, name, *arguments):
    command = [sys.executable, "-m", "veilsum", name, "--home", member.home, *arguments]
    command += ["--password-file", member.folder / "password"] * (name != "relay")
    with (member.folder / f"{name}.log").open("a") as log:
        process = stack.enter_context(subprocess.Popen(list(map(str, command)), stdout=log, stderr=log))
    stack.callback(process.terminate)
    return process


def letters_of(member):
    for path in member.home.glob("federations/*/letters.sqlite"):
        with closing(sqlite3.connect(path)) as db:
            if db.execute("PRAGMA user_version").fetchone()[0]:
                return db.execute("SELECT count(*) FROM letters").fetchone()[0]
    return 0


def together(net, members, frames, invitation, **settings):
    """A federation whose peers are threads that share one IPFS node."""
    for member, frame in zip(members, frames, strict=True):
        frame.write_csv(member.work["data"])
    (founder, *others), node = members, {"ipfs": net.ipfs_api}
    founded = api.create(
        rpc=net.rpc_url,
        validators=[member.address for member in others],
        settings=settings,
        data=founder.work["data"],
        invitation=invitation,
        **founder.signing | node,
    )
    for member in others:
        api.join(invitation, home=member.home)
    return founded.federation, [m.serve(federation=founded.federation, task=None, linger_s=0, **node) for m in members]


def test_parties_behind_a_relay_train_although_one_is_killed_and_then_predict(net, tmp_path):
    (bank, shop, host), (labelled, bought, _) = make_members(tmp_path, 3, net), tables()
    labelled.write_csv(bank.work["data"])
    bought.write_csv(shop.work["data"])
    with ExitStack() as stack:
        settings = [f"--set={key}={value}" for key, value in (SETTINGS | {"rounds": 6}).items()]
        founding = ["--rpc", net.rpc_url, "--validator", shop.address, "--data", bank.work["data"], "--yes", *settings]
        assert launch(stack, bank, "create", *founding, "-o", tmp_path / "invitation").wait() == 0, bank.log("create")
        federation = api.join(tmp_path / "invitation", home=shop.home).federation
        api.invite(tmp_path / "for-relay", for_relay=True, **bank.signing)
        api.join(tmp_path / "for-relay", home=host.home)
        launch(stack, host, "relay", "--listen", "127.0.0.1:0")
        relay, *_ = eventually(Membership.find(Home.at(host.home), None).relay_addresses, "the relay listens")

        def peer(member):
            return launch(stack, member, "peer", "--data", member.work["data"], "--relay", relay, "--linger", 0)

        holder, victim = peer(bank), peer(shop)
        eventually(lambda: letters_of(shop) > 6 or victim.poll() is not None, "the training is under way")
        victim.kill()
        assert victim.wait() == -9, shop.log("peer")
        assert shop.address in api.status(home=bank.home).waiting.members
        bought.with_columns(pl.col("spend") * 2).write_csv(other := tmp_path / "other.csv")
        with pytest.raises(InputError, match="began with other rows"):
            api.peer(data=other, **shop.signing)
        assert (peer(shop).wait(240), holder.wait(60)) == (0, 0), bank.log("peer") + shop.log("peer")

    api.archive(federation, tmp_path / "archive", home=shop.home)  # from its own node, since all others have gone
    report = api.audit(tmp_path / "archive", viewing_key=tmp_path / "invitation", html=tmp_path / "audit.html")
    joint, ledger = report.vertical, Membership.find(Home.at(bank.home), None).follow(None).ledger
    assert (report.ok, report.rounds, report.ending, joint.shared_rows) == (True, 1, "completed", 540)
    assert joint.metrics["auc"] > 0.95 > 0.8 > joint.alone["auc"]
    assert ledger.members[shop.address].earned_wei == REWARD_WEI * round(1000 * joint.worths[shop.address]) // 1000 > 0
    history = pl.read_ndjson(tmp_path / "archive" / "history.jsonl")
    assert history["transaction"].n_unique() <= 20 < letters_of(shop)
    with pytest.raises(InputError, match="each party has its part"):
        api.export(tmp_path / "archive", tmp_path / "model", viewing_key=tmp_path / "invitation")

    labelled, bought, _ = tables(100, seed=1)
    frames = labelled.drop("repaid"), bought.with_columns(pl.col("customer").str.to_uppercase())
    frames = [frame.with_columns(customer="new " + pl.col("customer")) for frame in frames]
    asked, peers = together(net, [bank, shop], frames, tmp_path / "asking", align="customer", predict=federation)
    ours, theirs = (each.result(120) for each in peers)
    predicted = pl.read_csv(ours.predictions).with_columns(pl.col("customer").str.strip_prefix("new "))
    joined = predicted.join(labelled, on="customer")
    assert (len(joined), theirs.predictions) == (90, None)
    assert (joined["prediction"] == joined["repaid"]).mean() > 0.85
    assert api.audit(asked, home=bank.home, ipfs=net.ipfs_api).ok


def test_too_small_an_overlap_ends_the_run_for_all_with_the_reason_and_frees_the_stakes(net, tmp_path):
    members, (labelled, bought, _) = make_members(tmp_path, 2, net), tables()
    frames = labelled, bought.with_columns(pl.col("customer") + "x")
    federation, peers = together(net, members, frames, tmp_path / "invitation", **SETTINGS, unbonding_s=1)
    for each in peers:
        with pytest.raises(RunError, match="The parties share 0 ids"):
            each.result(120)
    report = api.audit(federation, home=members[1].home, ipfs=net.ipfs_api)
    assert (report.ok, report.ending, "share 0 ids" in report.vertical.halted) == (True, "stalled", True)
    net.advance_to(Membership.find(Home.at(members[0].home), None).follow(None).ledger.ended_at + 2)
    assert [api.withdraw(**member.signing).amount_wei // REWARD_WEI for member in members] == [11, 10]


@pytest.mark.parametrize("leaves", [True, False])
def test_nobody_waits_for_ever_for_a_party_that_has_crashed(net, tmp_path, monkeypatch, leaves):
    align, members = Training.align, make_members(tmp_path, 2, net)
    monkeypatch.setattr(Training, "align", lambda course, link: 1 / 0 if link.me else align(course, link))
    _, (waiting, crashed) = together(net, members, tables()[:2], tmp_path / "invitation", **SETTINGS, step_s=10)
    assert isinstance(crashed.exception(120), ZeroDivisionError)
    if leaves:
        api.leave(**members[1].signing)
    follower = Membership.find(Home.at(members[0].home), None).follow(None)
    while not (leaves or waiting.done()):
        follower.sync()
        net.advance_to(max(follower.ledger.deadline + 1, follower.federation.rpc.block("latest").timestamp + 1))
        wait([waiting], 0.3)
    with pytest.raises(RunError, match="has left" if leaves else "missed the deadline"):
        waiting.result(120)


def test_a_party_that_restarts_after_its_last_commitment_still_delivers_its_letters(net, tmp_path, monkeypatch):
    members, is_down = make_members(tmp_path, 2, net), [True]
    carry, tend = Post.carry, Station.tend

    def finish(self, link, places):
        link.send(0, State) if link.me else link.receive(1)
        return course.Result([400] * (not link.me))

    def carry_all_but_the_last(post, letter, is_receipt):
        return not (is_down and (letter.sender, letter.number) == (1, 1)) and carry(post, letter, is_receipt)

    def die_once_committed(station, ledger):
        has_committed = members[1].address.lower() in ledger.exchange.commitments[Topic.UPDATE]
        if is_down and has_committed and station.cache.is_relative_to(members[1].home):
            raise ZeroDivisionError
        tend(station, ledger)

    monkeypatch.setattr(course.Training, "finish", finish)
    monkeypatch.setattr(Post, "carry", carry_all_but_the_last)
    monkeypatch.setattr(Station, "tend", die_once_committed)
    federation, (bank, shop) = together(net, members, tables()[:2], tmp_path / "invitation", **SETTINGS)
    assert isinstance(shop.exception(90), ZeroDivisionError)
    is_down.clear()
    again = members[1].serve(federation=federation, task=None, linger_s=0, ipfs=net.ipfs_api)
    assert bank.result(90).federation == again.result(90).federation == federation
