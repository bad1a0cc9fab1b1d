"""Building small federations, bending their peers, and reading what they left on chain."""

import json
import subprocess
import sys
import urllib.request
from dataclasses import replace
from unittest.mock import Mock

from veilsum.chain.federation import Federation
from veilsum.chain.follower import Follower
from veilsum.chain.rpc import Rpc
from veilsum.charter.reading import make_charter
from veilsum.charter.task_file import task_source
from veilsum.peer.actions import Compute, Send
from veilsum.runtime.host import Host
from veilsum.simulation.attacks import Attack
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.rehearsal import JumpingClock
from veilsum.simulation.splits import Split
from veilsum.simulation.workloads import prepare
from veilsum_aggregator.model.events import Posted
from veilsum_aggregator.model.interfaces import CannotContributeError


def workload_for(peers=6, data="digits", task=None, split="iid", seed=0, **settings):
    if task:
        settings["task"] = task_source(task)[1]
    if settings.get("job") != "stats":
        settings = {"rounds": 2} | ({} if task else {"model": "mlp:16"}) | settings
    return prepare(Recipe(make_charter(settings, peers), peers, data, task, Split.parse(split), seed), print)


def finished(rehearsal):
    rehearsal.run()
    return rehearsal


def rounds_of(rehearsal):
    return [report for report in rehearsal.recorder.closed if report.round and not report.void]


def slashed(rehearsal):
    return {member.number for member in rehearsal.host.ledger.members.values() if member.slashed_wei}


def final_state(rehearsal):
    return rehearsal.last_state()


def history(net, rehearsal):
    return [log.entry().event for log in Federation(Rpc(net.rpc_url), rehearsal.federation.address).new_logs()]


def posted(events, topic, round_=None):
    return [
        event
        for event in events
        if isinstance(event, Posted) and event.message.topic == topic and round_ in (None, event.message.round)
    ]


def step_until(host, reached):
    while not reached(host.ledger):
        assert host.step(), "the federation ended first"


def restarted_host(net, rehearsal, participants=None):
    """The same keys and journals, and nothing else, as after a crash."""
    rehearsal.host.close()
    federation = Federation(Rpc(net.rpc_url), rehearsal.federation.address)
    peers = participants or rehearsal.participants
    return Host(Follower(federation), rehearsal.scheme, rehearsal.blobs, peers, Mock(), JumpingClock(net), "finalized")


def rpc_call(url, method, *params):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, body, {"Content-Type": "application/json"})) as response:
        return json.load(response)["result"]


def veilsum(*arguments, **options):
    command = [sys.executable, "-m", "veilsum", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=500, check=False, **options)


def topic_of(action):
    return action.topic if isinstance(action, Compute) else action.message.topic if isinstance(action, Send) else None


def dropping(unwanted):
    """A peer that leaves out the actions for which `unwanted(view, action)` holds."""
    return Attack(rewrite=lambda peer, view, actions: [action for action in actions if not unwanted(view, action)])


def forging(topic, forge):
    """A peer whose drafts on a topic pass through `forge(view, draft, blobs)`."""

    def rewrite(peer, view, actions):
        def forged(action):
            return replace(action, work=lambda blobs: (draft := action.work(blobs)) and forge(view, draft, blobs))

        return [forged(a) if isinstance(a, Compute) and a.topic == topic else a for a in actions]

    return Attack(rewrite=rewrite)


def sending(change):
    """A peer whose vectors pass through `change(vectors, plan)` after calibration."""

    def wrap(honest):
        def contribute(state, plan, memory):
            vectors, memory = honest.contribute(state, plan, memory)
            return vectors if plan.preparatory else change(dict(vectors), plan), memory

        return Mock(contribute=contribute)

    return Attack(wrap=wrap)


SITTING_OUT = Attack(wrap=lambda honest: Mock(contribute=Mock(side_effect=CannotContributeError("it rests"))))
