"""Parties as threads with no chain, and a record of all that each one sees."""

import hashlib
import os
from collections import defaultdict
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue

import polars as pl

from veilsum.tables.features import category_names, cells_of, targets_of
from veilsum.tables.reading import Table
from veilsum.tables.schema import infer_schema
from veilsum.vertical.link import MOST_MESSAGE_BYTES
from veilsum.vertical.side import Side
from veilsum_aggregator.model.state import State


@dataclass
class LocalLink:
    me: int
    parties: int
    queues: dict
    kept: dict = field(default_factory=dict)
    received: list = field(default_factory=list)  # each sender and message, which with `kept` is the party's view

    def send(self, to, make):
        data = make().encode()
        assert len(data) <= MOST_MESSAGE_BYTES
        self.queues[self.me, to].put(data)

    def receive(self, sender):
        if (data := self.queues[sender, self.me].get()) is None:
            raise ConnectionAbortedError
        self.received.append((sender, message := State.decode(data)))
        return message

    def keep(self, name, make):
        if name not in self.kept:
            self.kept[name] = make()
        return self.kept[name]

    def secret(self, name, size):
        return hashlib.shake_256(self.keep("seed", lambda: os.urandom(32)) + name.encode()).digest(size)


def together(programs):
    """Each takes its link. Returns their results, and the links."""
    count = len(programs)
    queues = {(one, other): SimpleQueue() for one in range(count) for other in range(count)}
    links = [LocalLink(party, count, queues) for party in range(count)]
    with ThreadPoolExecutor(count) as threads:
        running = [threads.submit(program, link) for program, link in zip(programs, links, strict=True)]
        failed = [own for own in wait(running, return_when=FIRST_EXCEPTION).done if own.exception()]
        for queue in queues.values():
            queue.put(None)
    return [own.result() for own in failed or running], links


def replayed(program, link):
    """What that party's program gives after a restart at the very end."""
    queues = defaultdict(SimpleQueue)
    for sender, message in link.received:
        queues[sender, link.me].put(message.encode())
    for sender in range(link.parties):
        queues[sender, link.me].put(None)  # or one that wants more would wait for ever
    again = LocalLink(link.me, link.parties, queues, link.kept)
    again.send = lambda to, make: None
    return program(again)


def side_of(frame, target="", **keys):
    """From a pandas frame."""
    columns = [pl.Series(frame[name].tolist(), strict=False) for name in frame]
    table = Table(Path("table"), list(map(str, frame)), columns)
    schema = infer_schema(table, target, **keys)
    return Side(schema, cells_of(table, schema), targets_of(table, schema), category_names(table, schema))
