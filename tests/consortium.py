"""Real members, each with a home folder, a key and a file of data."""

import json
import socket
import subprocess
import sys
import time
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

import numpy as np
from eth_account import Account

from veilsum import api

PASSWORD = "correct horse"
KEYLESS = ("join", "status", "relay", "audit", "testnet")
TASK = """
import numpy as np
import torch
from torch.utils.data import TensorDataset

def model():
    return torch.nn.Sequential(torch.nn.Linear(8, 128), torch.nn.ReLU(), torch.nn.Linear(128, 2))

def data(path):
    table = torch.tensor(np.loadtxt(path, delimiter=",")).float()
    return TensorDataset(table[:, :-1], table[:, -1].long())
"""


@dataclass
class Member:
    folder: Path
    address: str

    @property
    def home(self):
        return self.folder / "home"

    @property
    def signing(self):
        return {"home": self.home, "password": PASSWORD}

    @property
    def work(self):
        return {"data": self.folder / "rows.csv", "task": self.folder / "task.py"}

    @property
    def model(self):
        """The file that its peer writes at the end, or None."""
        return next(self.home.glob("federations/*/model.safetensors"), None)

    def command(self, name, *arguments):
        """The command line that this member would type."""
        password = [] if name in KEYLESS else ["--password-file", self.folder / "password"]
        work = ["--data", self.work["data"], "--task", self.work["task"]] if name == "peer" else []
        return [sys.executable, "-m", "veilsum", *map(str, [name, *arguments, "--home", self.home, *password, *work])]

    def launch(self, name, *arguments):
        with (self.folder / f"{name}.log").open("a") as log:
            return subprocess.Popen(self.command(name, *arguments), stdout=log, stderr=log)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def serve(self, **options):
        """Its peer, in a thread that cannot keep a failed test from ending."""
        future = Future()

        def run():
            try:
                future.set_result(api.peer(**self.signing | self.work | {"linger_s": 5} | options))
            except BaseException as error:
                future.set_exception(error)

        Thread(target=run, daemon=True).start()
        return future


def rows(count, seed):
    features = np.random.default_rng(seed).normal(size=(count, 8))
    return np.column_stack([features, features[:, 0] + features[:, 1] > 0])


def make_members(parent, count, net=None):
    members = []
    for number in range(count):
        account = Account.create()
        member = Member(parent / f"member{number}", account.address.lower())
        member.home.mkdir(parents=True)
        # A cheap key derivation, or the tests would spend most of their time unlocking.
        (member.home / "keystore.json").write_text(json.dumps(Account.encrypt(account.key, PASSWORD, iterations=2)))
        (member.folder / "password").write_text(PASSWORD + "\n")
        member.work["task"].write_text(TASK)
        np.savetxt(member.work["data"], rows(300, number), delimiter=",")
        if net:
            net.fund(member.address, 1000 * 10**18)
        members.append(member)
    return members


def found_with(net, validators, trainers=(), **settings):
    """The first validator founds it, and the rest join. Returns its address and the invitation."""
    founder, invitation = validators[0], validators[0].folder / "invitation.json"
    founded = api.create(
        rpc=net.rpc_url,
        validators=[member.address for member in validators[1:]],
        trainers=[member.address for member in trainers],
        settings=settings,
        invitation=invitation,
        **founder.signing | founder.work,
    )
    for member in [*validators[1:], *trainers]:
        api.join(invitation, home=member.home)
    return founded.federation, invitation


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(condition, what, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.3)
    return found
