"""Calls and events as bytes, by the shipped ABI."""

import json
from importlib.resources import files
from typing import Any

import msgspec
from eth_abi.abi import decode, encode
from eth_abi.exceptions import DecodingError
from eth_hash.auto import keccak
from eth_utils.abi import collapse_if_tuple

from veilsum_aggregator.model import events
from veilsum_aggregator.model.wire import MalformedError

_COMPILED = json.loads((files("veilsum.chain") / "compiled/Federation.json").read_bytes())
BYTECODE = bytes.fromhex(_COMPILED["bytecode"])


def _types(fields: list[Any]) -> list[str]:
    return [collapse_if_tuple(field) for field in fields]


def _selector(item: dict[str, Any]) -> bytes:
    return keccak(f"{item['name']}({','.join(_types(item['inputs']))})".encode())


def _items(kind: str) -> list[dict[str, Any]]:
    return [item for item in _COMPILED["abi"] if item["type"] == kind]


_FUNCTIONS = {f["name"]: (_selector(f)[:4], _types(f["inputs"]), _types(f["outputs"])) for f in _items("function")}
_EVENTS = {
    _selector(event): (getattr(events, event["name"]), _types([f for f in event["inputs"] if not f["indexed"]]))
    for event in _items("event")
    if event["name"] != "EIP712DomainChanged"  # inherited, and never emitted
}
_CONSTRUCTOR = _types(_items("constructor")[0]["inputs"])
SELECTORS = {kind: selector for selector, (kind, _) in _EVENTS.items()}
ERROR_NAMES = {_selector(error)[:4]: error["name"] for error in _items("error")}


def _plain(arguments: tuple[object, ...]) -> Any:
    return msgspec.to_builtins(arguments, builtin_types=[bytes])


def encode_creation(*arguments: object) -> bytes:
    return BYTECODE + encode(_CONSTRUCTOR, _plain(arguments))


def created_by(founder: str, arguments: bytes) -> events.Created | None:
    """The event that the constructor emits, given what follows the bytecode."""
    try:
        terms, _, *rest = decode(_CONSTRUCTOR, arguments)
    except (DecodingError, OverflowError):
        return None
    return msgspec.convert((founder, terms, *rest), events.Created)


def encode_call(function: str, *arguments: object) -> bytes:
    selector, inputs, _ = _FUNCTIONS[function]
    return selector + encode(inputs, _plain(arguments))


def decode_result(function: str, data: bytes) -> tuple[Any, ...]:
    try:
        return decode(_FUNCTIONS[function][2], data)
    except DecodingError as error:
        raise MalformedError(f"{function}() did not answer as a federation does") from error


def decode_event(selector: bytes, data: bytes) -> events.Event:
    try:
        kind, types = _EVENTS[selector]
        event: events.Event = msgspec.convert(decode(types, data), kind)
    except (KeyError, DecodingError, OverflowError, msgspec.ValidationError) as error:
        raise MalformedError(f"an event is not one of a federation's: {error!r}") from error
    return event
