"""Four lenders, each with a home, a peer and an IPFS node of its own."""

import json
import logging
import re
from decimal import Decimal
from threading import Event

import polars as pl
import pytest

from consortium import eventually, make_members
from veilsum import api
from veilsum.cli.main import main
from veilsum.errors import InputError, RunError
from veilsum.member.home import Home
from veilsum.member.membership import Membership
from veilsum.testnet.local import local_testnet
from veilsum_aggregator.veils import lookup

PERSON, PRICE = "QQ 12 34 56 C", 10**17
BOOKS = [
    f"Borrower,Lent\n{PERSON},999\n",
    "borrower;lent\nqq123456c;1200,50\n0042;7,5\nQQ123456C;300\n",
    "lent,borrower\n80,42\n",
]


def test_a_member_asks_beside_its_peer_resumes_and_the_audit_passes(tmp_path, capsys, caplog, monkeypatch):
    may_answer, answer = Event(), lookup.answer
    monkeypatch.setattr(lookup, "answer", lambda *parts: may_answer.wait(60) and answer(*parts))
    caplog.set_level(logging.DEBUG, "veilsum")
    with local_testnet("anvil", print) as net:
        members = asker, *others = make_members(tmp_path, 4, net)
        for member, book in zip(members, BOOKS, strict=False):
            member.work["data"].write_text(book)
        pl.DataFrame({"borrower": [PERSON], "lent": [0.25]}).write_parquet(members[3].work["data"])
        founded = api.create(
            rpc=net.rpc_url,
            validators=[member.address for member in others[:2]],
            trainers=[others[2].address],
            settings={"job": "query", "column": "borrower", "amount": "lent", "daily_queries": 2},
            data=asker.work["data"],
            invitation=tmp_path / "invitation.json",
            **asker.signing,
        )
        assert founded.quote.pool_wei == PRICE
        with pytest.raises(InputError, match="has not started"):
            api.query(PERSON, **asker.signing)
        for member in others:
            api.join(founded.invitation, home=member.home)
        peers = [member.serve(task=None, listen="127.0.0.1:0", linger_s=0) for member in members]
        eventually(lambda: "No query is open" in api.status(home=asker.home).waiting.why, "all have joined")

        with pytest.raises(RunError, match=r"not answered yet.* takes the query up again"):
            api.query(PERSON, wait_s=0, **asker.signing)
        may_answer.set()
        [pending] = asker.home.glob("federations/*/queries/*")
        assert pending.stat().st_mode & 0o777 == 0o600
        lines = []
        lending = api.query(PERSON.lower(), progress=lines.append, **asker.signing)
        assert re.search(r"Taking up query 0, of \d{4}-\d\d-\d\d \d\d:\d\d UTC", lines[-1])
        assert (lending.lenders, lending.total, lending.answerers, lending.query) == (2, Decimal("1500.75"), 3, 0)
        assert not pending.exists()
        membership = Membership.find(Home.at(asker.home), None)
        with membership.node(None, None, print) as kubo:
            answers = membership.follow(None).ledger.bureau.queries[0].answers.values()
            assert not any(kubo.has(each.blob, 0) for each in answers)
        capsys.readouterr()
        assert main(asker.command("query", "42.0", "--json")[3:]) == 0
        assert json.loads(capsys.readouterr().out).items() >= {"lenders": 2, "total": "87.50", "query": 1}.items()
        with pytest.raises(InputError, match="daily_queries=2"):
            api.query("somebody", **asker.signing)

        eventually(lambda: api.status(home=asker.home).chain_round == 2, "both are settled")
        net.advance_to(lending.answered_at + 10**6)
        taken = api.withdraw(**others[2].signing)
        assert (taken.amount_wei, taken.again_in_s) == (2 * (PRICE * 4 // 5 // 3), None)
        report = api.audit(founded.federation, home=asker.home, csv=tmp_path / "audit.csv", html=tmp_path / "a.html")
        assert (report.ok, report.rounds, [asked.standing for asked in report.queries]) == (True, 2, ["answered"] * 2)
        for member in members[:2]:
            api.vote("end", **member.signing)
        assert [peer.result(60).model for peer in peers] == [None] * 4

    kept = [path for member in members for path in member.home.rglob("*") if path.is_file()]
    for written in (caplog.text.encode(), *(path.read_bytes() for path in kept)):
        assert b"qq123456c" not in written.lower().replace(b" ", b"")
