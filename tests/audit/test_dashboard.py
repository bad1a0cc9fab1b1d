"""The dashboard and the HTML report, in Chromium."""

import os
import random
import re
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import msgspec
import numpy as np
import pytest
from playwright.sync_api import Error, expect, sync_playwright
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from audit.forging import Forger
from consortium import TASK, rows
from federations import dropping, finished, rounds_of, step_until, topic_of
from veilsum.api import InputError, audit, dashboard, simulate
from veilsum.audit.report import Part
from veilsum.audit.workbook import Workbook
from veilsum.chain.signatures import Domain
from veilsum.dashboard.server import serving
from veilsum.dashboard.watch import Watch
from veilsum.runtime.joining import new_card
from veilsum_aggregator.model.messages import Topic

HOSTILE = '</script><img src=x onerror="window.hacked=1"><b>&amp;'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        try:
            path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
            yield playwright.chromium.launch(executable_path=path, args=QUIET)
        except Error:
            if os.environ.get("CI"):
                raise
            pytest.skip("there is no Chromium: put one on PATH, or run `.venv/bin/playwright install chromium`")


@pytest.fixture
def page(browser):
    """A script's error, a breach of the page's policy, or a request to anywhere else fails the test."""
    troubles = []
    with closing(browser.new_context(viewport={"width": 1280, "height": 900})) as context:
        page = context.new_page()
        page.on("pageerror", troubles.append)
        page.on(
            "console",
            lambda message: re.search("ERR_CONNECTION|readback", message.text) or troubles.append(message.text),
        )
        page.on(
            "request", lambda r: r.url.startswith(("http://127.0.0.1:", "file:", "data:")) or troubles.append(r.url)
        )
        yield page
        assert page.evaluate("window.hacked") is None
    assert troubles == []


@pytest.fixture(scope="module")
def eventful(found):
    """Peer 5 cheats, peer 6 is gone, and the committee misses round 2."""
    late = dropping(lambda view, action: view.ledger.round_number == 2 and topic_of(action) == Topic.SCORE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "veilsum.simulation.rehearsal.new_card", lambda *given, **_: new_card(*given, trains=True, name=HOSTILE)
        )
        return finished(found({0: late, 1: late, 5: "oversize", 6: "offline"}, peers=7, rounds=3))


def section(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))


def point_at(page, peer, round_):
    """Returns the cell's place and colour."""
    canvas = page.locator(".map canvas")
    canvas.scroll_into_view_if_needed()
    spot = {"x": 150 + 60 * round_ + 10, "y": 22 + 18 * peer + 9}
    canvas.hover(position=spot)
    return spot, canvas.evaluate("(c, s) => [...c.getContext('2d').getImageData(s.x, s.y, 1, 1).data]", spot)


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_it_follows_a_run_and_says_whom_the_round_waits_for(found, page):
    rehearsal = found({5: "offline"}, rounds=2)
    step_until(rehearsal.host, lambda ledger: ledger.round_number == 1 and ledger.round.speakers[Topic.UPDATE] == 5)
    with dashboard(rehearsal.out) as watch:
        page.goto(watch.url)
        expect(page.locator("h1")).to_have_text("Audit passed so far")
        now = section(page, "Chain round 1, with 2 still to finalise")
        expect(now.locator("[aria-current]")).to_have_text("Submit5 updates")
        expect(now.locator("dt:text('Waiting for') + dd")).to_have_text("peer 5")
        finished(rehearsal)
        expect(page.locator("h1")).to_have_text("Audit passed")
        expect(section(page, "Rounds").locator("tbody tr")).to_have_count(3)
        expect(page.locator(".tiles")).to_contain_text(f"Accuracy{rounds_of(rehearsal)[-1].metrics['accuracy']:.4g}")
        expect(section(page, "Rounds")).to_contain_text(f"{rounds_of(rehearsal)[-1].gas:,}")
        for title in (
            "Learning curve: accuracy",
            "Median score against the reference",
            "Paid, ether",
            "Gas",
            "Bytes on IPFS",
        ):
            expect(section(page, title).locator("canvas")).to_be_visible()
    expect(page.locator("#status")).to_have_text("Not connected")


def test_the_map_leads_to_reasons_cids_and_transactions_and_names_stay_text(eventful, on_chain, page):
    with dashboard(eventful.federation.address, **on_chain(eventful)) as watch:
        page.goto(watch.url)
        expect(page.locator("h1")).to_have_text("Audit passed")
        expect(section(page, "Members").get_by_role("link").first).to_have_text(f"0 · {HOSTILE}")
        expect(section(page, "Rounds")).to_contain_text("void: the committee did not fix a set in time")
        expect(section(page, "Rounds")).to_contain_text(f"{rounds_of(eventful)[-1].gas:,}")  # from the receipts
        colours = []
        for peer, words in [
            (4, "accepted"),
            (6, "absent (it posted nothing in time)"),
            (5, "rejected (it is over the bound)"),
        ]:
            spot, colour = point_at(page, peer, 3)
            colours.append(tuple(colour))
            expect(page.locator(".pointed")).to_have_text(f"{peer} · {HOSTILE}, chain round 3: {words}")
        assert len(set(colours)) == 3

        page.locator(".map canvas").click(position=spot)
        expect(page.locator("h1")).to_have_text("Chain round 3")
        part = audit(eventful.out, peer=eventful.addresses[5]).statement.rounds[3]
        row = section(page, "Peers").locator("tr", has_text="over the bound")
        row.get_by_text("Show").click()
        expect(row.get_by_text(part.cid)).to_be_visible()
        expect(section(page, "Transactions")).to_contain_text(part.transaction)
        expect(section(page, "Shares of the sum").locator("tbody tr")).to_have_count(5)
        row.get_by_role("link").click()
        expect(page.locator("h1")).to_have_text(f"5 · {HOSTILE}")
        expect(section(page, "Withstood")).to_contain_text("It sent an update over the bound.")
        assert page.locator("main img, main script").count() == 0


def test_the_report_is_one_file_that_shows_a_finding_in_light_and_dark_and_on_a_phone(eventful, page, tmp_path):
    forger = Forger(shutil.copytree(eventful.out, tmp_path / "run"), 1, random.Random(0))
    _, share = forger.message(Topic.SUM)
    forger.file_of(share).unlink()
    (finding,) = audit(forger.folder, html=tmp_path / "report.html").findings
    shutil.rmtree(forger.folder)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("h1")).to_have_text("Audit failed: 1 finding")
    for words in (finding.what, finding.transaction, finding.evidence["cid"], HOSTILE):
        expect(section(page, "Findings")).to_contain_text(words)
    expect(page.get_by_text("no quorum of seats recorded shares")).to_be_visible()

    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")
    light = point_at(page, 0, 1)[1]
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 26)")
    assert point_at(page, 0, 1)[1] != light
    page.get_by_role("button", name="Light or dark").click()
    assert point_at(page, 0, 1)[1] == light

    page.set_viewport_size({"width": 360, "height": 700})
    for route, title in [("round/1", "Peers"), (f"member/{share.sender}", "Rounds"), ("", "Members")]:
        page.goto(f"{(tmp_path / 'report.html').as_uri()}#/{route}")
        expect(section(page, title).locator("tbody tr").first).to_be_visible()
        assert fits_the_screen(page)


def test_a_thousand_peers_by_a_thousand_rounds_can_be_searched_and_scrolled(eventful, page):
    with dashboard(eventful.out) as real:
        real.wait(until_caught_up=True)
        news, papers = real.news(0, 0), real.workbook.papers(1)
    overview, model = news["overview"], news["rounds"][1]
    members = [
        msgspec.structs.replace(overview.members[0], address=f"0x{n:040x}", number=n, name="") for n in range(1000)
    ]
    with closing(Workbook(None, Domain(1, members[1].address))) as workbook:
        for number in range(1000):
            parts = [Part(number, member.address, "rejected", "made up") for member in members if number == 999]
            summary = msgspec.structs.replace(model, chain_round=number, fates="a" * 999 + "r")
            workbook.add_round(number, summary, papers, parts)
        watch = Watch(SimpleNamespace(workbook=workbook))
        watch._overview, watch._version = msgspec.structs.replace(overview, members=members), 1
        with serving(watch, 0) as url:
            page.goto(url)
            table = section(page, "Members")
            expect(table).to_contain_text("1 to 15 of 1,000")
            assert page.locator("main *").count() < 1500
            table.get_by_role("button", name="Rejected").click()
            expect(table.locator("tbody tr").first).to_contain_text("peer 999")
            table.get_by_role("searchbox").fill("PEER 642")
            expect(table.locator("tbody tr")).to_have_count(1)

            page.locator(".map").evaluate("map => map.scrollTo(map.scrollWidth, map.scrollHeight)")
            page.locator(".map").scroll_into_view_if_needed()
            box = page.locator(".map").bounding_box()
            width, height = page.locator(".map").evaluate("map => [map.clientWidth, map.clientHeight]")
            page.mouse.move(box["x"] + width - 7, box["y"] + height - 9)
            expect(page.locator(".pointed")).to_have_text("peer 999, chain round 999: rejected (made up)")
            page.mouse.click(box["x"] + width - 7, box["y"] + height - 9)
            expect(section(page, "Peers")).to_contain_text("1 to 15 of 1,000")


def test_the_command_serves_only_loopback_only_under_its_secret_and_only_reads(eventful):
    command = [sys.executable, "-m", "veilsum", "dashboard", eventful.out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = urlsplit(re.search(r"http\S+", process.stdout.readline())[0])

            def status(method, path):
                with closing(HTTPConnection(url.netloc, timeout=30)) as connection:
                    connection.request(method, path)
                    return connection.getresponse().status

            assert (url.hostname, status("GET", url.path), status("GET", f"{url.path}news/0/0")) == (
                "127.0.0.1",
                200,
                200,
            )
            assert {status("GET", path) for path in ("/", "/news/0/0", f"/x{url.path[1:]}", url.path[:-1])} == {403}
            assert {status("GET", url.path + path) for path in ("../run.json", "round/99", "round/" + "9" * 40)} == {
                404
            }
            assert status("POST", url.path) == 501
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.2", url.port), 5)
            with pytest.raises(InputError, match="Choose another --port"), dashboard(eventful.out, port=url.port):
                pass
        finally:
            process.terminate()
    assert process.returncode == 0


def test_a_private_run_shows_the_epsilon_that_was_spent(found, page):
    settings = {"dp.level": "local", "dp.epsilon": 5, "seats": 3, "model": "linear", "data": "iris"}
    rehearsal = finished(found(validators=3, peers=3, **settings))
    with dashboard(rehearsal.out) as watch:
        page.goto(watch.url)
        expect(page.locator(".tiles")).to_contain_text(f"Epsilon, of 5{rehearsal.epsilon_spent(0):.4g}")
        expect(section(page, "Epsilon spent, by the trainer that has spent most").locator("canvas")).to_be_visible()


def test_it_shows_who_was_forgotten_and_draws_the_held_out_curve(found, page):
    rehearsal = found(validators=3, seats=3, peers=4, model="linear", evaluate=True)
    rehearsal.run({3: 1})
    page.set_viewport_size({"width": 375, "height": 800})
    with dashboard(rehearsal.out) as watch:
        page.goto(watch.url)
        expect(page.locator(".verdict")).to_contain_text(f"is free of the data that {rehearsal.addresses[3]} withdrew")
        expect(section(page, "Learning curve: held-out accuracy").locator("canvas")).to_be_visible()
        assert fits_the_screen(page)


def scalars(folder, tag):
    return [
        (event.step, float(make_ndarray(event.tensor_proto)))
        for event in EventAccumulator(str(folder)).Reload().Tensors(tag)
    ]


def test_metrics_go_to_tensorboard_from_a_simulation_and_from_ones_own_rows(tmp_path):
    (task := tmp_path / "task.py").write_text(TASK)
    np.savetxt(tmp_path / "rows.csv", rows(600, 0), delimiter=",")
    np.savetxt(tmp_path / "own.csv", rows(200, 1) * ([-1] * 8 + [1]), delimiter=",")
    options = {"peers": 3, "rounds": 2, "chain": "anvil", "task": task}
    run = simulate(data=tmp_path / "rows.csv", out=tmp_path / "run", tensorboard=tmp_path / "simulated", **options)
    accuracies = [(report.round, pytest.approx(report.metrics["accuracy"])) for report in run.rounds]
    assert scalars(tmp_path / "simulated", "metrics/accuracy") == accuracies
    assert scalars(tmp_path / "simulated", "updates/accepted") == [(r.round, len(r.accepted)) for r in run.rounds]

    with dashboard(run.out, data=tmp_path / "own.csv", task=task, tensorboard=tmp_path / "own") as watch:
        watch.wait(until_caught_up=True)
    own = scalars(tmp_path / "own", "metrics/accuracy")
    assert ([step for step, _ in own], own[-1][1] < 0.3, run.metrics["accuracy"] > 0.7) == ([1, 2], True, True)
    with pytest.raises(InputError, match="pins a task file"), dashboard(run.out, data=tmp_path / "own.csv") as watch:
        watch.wait()
