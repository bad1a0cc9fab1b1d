"""Audit a long run as it grows, through an endpoint that allows 10 blocks a log query, and print the memory taken."""

import argparse
import json
import sys
import tempfile
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import torch
from benchmarks.running import print_head, print_row, run

from veilsum.charter.reading import make_charter
from veilsum.simulation.attacks import ATTACKS, HONEST
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.rehearsal import Rehearsal
from veilsum.simulation.splits import Split
from veilsum.simulation.workloads import prepare
from veilsum.testnet.local import local_testnet

PEERS = 5
MOST_BLOCKS = 10


# A child's peak starts at its parent's size, so a small process stands between.
MEASURING = """
import json, sys
from benchmarks.running import veilsum
done = veilsum(*sys.argv[1:], "--json")
print(json.dumps([json.loads(done.printed), f"{done.seconds:.1f}", round(done.peak_bytes / 2**20)]))
"""


def measured(*arguments: object) -> list:
    """The command's result, its seconds and its peak MiB."""
    return json.loads(run(sys.executable, "-c", MEASURING, *arguments, cwd=Path(__file__).parent).printed)


class CappedEndpoint(ThreadingHTTPServer):
    def __init__(self, chain_url: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.chain, self.url = urlsplit(chain_url).netloc, f"http://127.0.0.1:{self.server_port}"
        self.answered = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(body := self.rfile.read(int(self.headers["Content-Length"])))
        query = request["params"][0] if request["method"] == "eth_getLogs" else None
        if query and int(query["toBlock"], 16) - int(query["fromBlock"], 16) >= MOST_BLOCKS:
            reply = b'{"jsonrpc": "2.0", "id": 0, "error": {"code": -32600, "message": "up to a 10 block range"}}'
        else:
            self.server.answered += query is not None
            with closing(HTTPConnection(self.server.chain, timeout=60)) as connection:
                connection.request("POST", "/", body, {"Content-Type": "application/json"})
                reply = connection.getresponse().read()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *arguments: object) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    settings = {"rounds": rounds, "keep_rounds": rounds + 2, "model": "mlp:16", "batch_size": 512}
    workload = prepare(Recipe(make_charter(settings, PEERS), PEERS, "digits", None, Split.parse("iid"), 0), print)
    cast = [(trainer, ATTACKS[HONEST]) for trainer in workload.trainers]
    with (
        tempfile.TemporaryDirectory() as out,
        local_testnet("anvil", print) as net,
        closing(Rehearsal(net, workload, workload.first_state(), cast, PEERS, Path(out), lambda _: None)) as rehearsal,
        CappedEndpoint(net.rpc_url) as endpoint,
    ):
        live = [rehearsal.federation.address, "--rpc", endpoint.url, "--ipfs", net.ipfs_api]
        key = ["--viewing-key", Path(out, "viewing.key")]

        def measure(title: str, *arguments: object) -> None:
            endpoint.answered = 0
            report, *costs = measured("audit", *arguments, "--home", out)
            print_row(title, f"{report['rounds']:,}", endpoint.answered, *costs)

        print_head("Audit of", "Rounds rebuilt", "Log queries", "Seconds", "Peak MiB")
        for last in (rounds // 10, rounds):
            while rehearsal.host.ledger.round_number <= last and rehearsal.host.step():
                pass
            measure("The address", *live, *key, "--resume", Path(out, f"{last}.sqlite"))
        measure("The same, resumed with nothing new", *live, *key, "--resume", Path(out, f"{rounds}.sqlite"))
        _, seconds, peak = measured("archive", *live, *key, "-o", Path(out, "archive"), "--home", out)
        measure("Its archive", Path(out, "archive"), *key)
        print(f"\nArchiving took {seconds} s and {peak} MiB.")


if __name__ == "__main__":
    main()
