"""Changing a copy of a record, as a forger would."""

import hashlib
import json

import msgspec
from eth_abi import encode

from veilsum.chain import abi
from veilsum.chain.history import EMPTY_HASH, Log, extend_hash
from veilsum_aggregator.model import events
from veilsum_aggregator.round.holdings import named_blob, posted_blob


def logs_in(folder):
    return msgspec.json.Decoder(Log).decode_lines((folder / "history.jsonl").read_bytes())


def edit_json(path, change):
    description = json.loads(path.read_text())
    path.write_text(json.dumps(description | change(description)))


def reseal(archive):
    """Make an archive's checksums fit its files again."""

    def checksums(manifest):
        return {"sha256": {n: hashlib.sha256((archive / n).read_bytes()).hexdigest() for n in manifest["sha256"]}}

    edit_json(archive / "archive.json", checksums)


def rewrite_history(folder, logs, *, cover_up=True):
    """To cover up is to make the links and the running hash fit again."""
    if cover_up:
        priors = [0, *(log.block for log in logs)]
        logs = [msgspec.structs.replace(log, prior=prior) for log, prior in zip(logs, priors, strict=False)]
        description = next(path for path in (folder / "run.json", folder / "archive.json") if path.exists())
        edit_json(description, lambda old: {"history_hash": extend_hash(EMPTY_HASH, logs).hex()})
    (folder / "history.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(logs))


def carrying(log, event):
    """Another event in that log's place."""
    selector = abi.SELECTORS[type(event)]
    data = encode(abi._EVENTS[selector][1], msgspec.to_builtins(event, builtin_types=[bytes]))
    return msgspec.structs.replace(log, selector=selector, data=data)


class Forger:
    """It works on one round of a run's folder, and picks its victims at random."""

    def __init__(self, folder, number, rng):
        self.folder, self.number, self.rng, self.logs = folder, number, rng, logs_in(folder)
        self.events, self.rounds = [log.entry().event for log in self.logs], []
        for event in self.events:
            self.rounds.append(event.round if isinstance(event, events.RoundBegan) else [None, *self.rounds][-1])

    def places(self, kind, wanted=lambda event: True, anywhere=False):
        return [
            place
            for place, event in enumerate(self.events)
            if isinstance(event, kind) and wanted(event) and (anywhere or self.rounds[place] == self.number)
        ]

    def pick(self, kind, wanted=lambda event: True, anywhere=False):
        place = self.rng.choice(self.places(kind, wanted, anywhere))
        return place, self.events[place]

    def message(self, topic):
        return self.pick(events.Posted, lambda event: event.message.topic == topic)

    def file_of(self, event):
        is_posted = isinstance(event, events.Posted)
        blob = posted_blob(event.message, 2**40) if is_posted else named_blob(event.outcome.checkpoint)
        return self.folder / "blobs" / blob.sha256.hex()

    def splice(self, place, removed, *added):
        new = [carrying(self.logs[place], event) for event in added]
        rewrite_history(self.folder, [*self.logs[:place], *new, *self.logs[place + removed :]])

    def change(self, place, **fields):
        self.splice(place, 1, msgspec.structs.replace(self.events[place], **fields))
