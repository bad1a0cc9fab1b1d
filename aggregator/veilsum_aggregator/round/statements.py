"""The hashes that a quorum signs alike. Whoever can guess their fields can check them with no key."""

from collections.abc import Sequence

from veilsum_aggregator.model.messages import Topic
from veilsum_aggregator.model.wire import digest


def reference_hash(bound_inputs: bytes, passed: Sequence[str]) -> bytes:
    return digest("reference", bound_inputs, passed)


def set_hash(bound_inputs: bytes, chosen: Sequence[str], *verdicts: object) -> bytes:
    return digest("set", bound_inputs, chosen, *verdicts)


def statement_inputs(round_inputs: bytes, topic: Topic, body: bytes) -> bytes:
    """The body is among the inputs, so that two readings of a forked chain never convict anybody."""
    return digest("statement", round_inputs, topic, body)
