"""Running the task file that a charter pins. Nothing here imports torch, so that an audit can use its rule."""

import hashlib
import inspect
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilsum.errors import InputError, VeilsumError
from veilsum_aggregator.jobs.servers import OwnServer, ServerError
from veilsum_aggregator.model.interfaces import RuleError
from veilsum_aggregator.model.state import Arrays, State
from veilsum_aggregator.rules.own import ARGUMENTS, SCORES, OwnRule

_REHEARSAL_UPDATES = 12
_SERVER_ARGUMENTS = ("change", "memory", "round")


def task_source(path: Path) -> tuple[bytes, str]:
    """A task file's bytes, and the hash that a charter pins."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the task file {path}: {error.strerror}. Check the path.") from error
    return source, hashlib.sha256(source).hexdigest()


def pinned_source(path: Path, pinned_hash: str) -> bytes:
    if not pinned_hash:
        raise InputError("The charter pins no task file, so this one would not be used. Leave --task out.")
    source, found_hash = task_source(path)
    if found_hash != pinned_hash:
        raise InputError(
            f"{path} has SHA-256 {found_hash}, but the charter pins {pinned_hash}. Use the task file that it pins."
        )
    return source


def run_task_file(path: Path, pinned_hash: str) -> types.ModuleType:
    """Run the peer's own copy of the task, if it is the one that the charter pins."""
    source = pinned_source(path, pinned_hash)
    module = types.ModuleType(_module_name(pinned_hash))
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # for modules beside it
    try:
        with blaming_task(f"Running {path}"):
            exec(compile(source, module.__file__, "exec"), vars(module))
    except InputError:
        del sys.modules[module.__name__]
        raise
    return module


def own_rule(path: Path | None, pinned_hash: str) -> OwnRule:
    hook, wanted = _own_function(path, pinned_hash, "rule", "rule", ARGUMENTS, RuleError)
    return OwnRule(hook, wanted)


def own_server(path: Path | None, pinned_hash: str) -> OwnServer:
    return OwnServer(_own_function(path, pinned_hash, "algorithm", "server", _SERVER_ARGUMENTS, ServerError)[0])


def _own_function(
    path: Path | None, pinned_hash: str, key: str, name: str, offered: Sequence[str], failure: type[Exception]
) -> tuple[Callable[..., NDArray[Any]], frozenset[str]]:
    """One that every validator runs, and the arguments that it asks for."""
    if path is None:
        raise InputError(
            f"This federation's {key} is a function of its task file, whose SHA-256 is {pinned_hash}. "
            "Give your copy of that file with --task; it will be run."
        )
    pinned_source(path, pinned_hash)
    module = sys.modules.get(_module_name(pinned_hash)) or run_task_file(path, pinned_hash)
    if not callable(hook := getattr(module, name, None)):
        raise InputError(f"{key}=task needs a function {name}() in {path}. Add one, or choose another {key}.")
    parameters = inspect.signature(hook).parameters
    for parameter in parameters.values():
        if parameter.name not in offered and parameter.default is parameter.empty:
            raise InputError(
                f"{name}() in {path} asks for {parameter.name!r}. Name its parameters from these: {', '.join(offered)}."
            )

    def guarded(**arguments: object) -> NDArray[Any]:
        try:
            return np.asarray(hook(**{key: value for key, value in arguments.items() if key in parameters}))
        except (Exception, SystemExit) as error:
            raise failure(f"{name}() failed with {describe_failure(error)}") from error

    return guarded, frozenset(parameters).intersection(offered)


def rehearse_server(server: OwnServer, weights: int) -> None:
    """Twice, on two made-up changes."""

    def outcome() -> bytes:
        arrays: Arrays = {}
        for change in np.random.default_rng(0).normal(0, 0.01, (2, weights)):
            move, memory = server.consult(change, arrays)
            arrays = {**arrays, **memory, "move": move}
        return State(arrays).hash

    try:
        if outcome() != outcome():
            raise ServerError("server() gave two different results, so the validators would not agree")
    except ServerError as error:
        raise InputError(f"On made-up changes, {error}. Fix it in the task file.") from error


def rehearse_rule(rule: OwnRule) -> None:
    """On made-up scores, so that a fault is found before anything starts."""
    rng, count = np.random.default_rng(0), _REHEARSAL_UPDATES
    offered: dict[str, NDArray[Any]] = {name: rng.uniform(0.1, 0.6, count) for name in SCORES}
    halves = rng.uniform(0, 0.3, (count, count))
    offered["cosines"] = np.minimum(halves + halves.T + np.eye(count), 1)
    offered |= {"validators": np.arange(count) < 5, "memory": np.zeros(count)}
    try:
        rule.consult(offered)
    except RuleError as error:
        raise InputError(f"On made-up scores, {error}. Fix it in the task file.") from error


def describe_failure(error: BaseException) -> str:
    """One line for an error in the user's code, with its last place in the task file."""
    frames = [
        f" (line {line} of {Path(frame.f_code.co_filename).name})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("veilsum_task_")
    ]
    return f"{type(error).__name__}: {' '.join(str(error).split())}{frames[-1] if frames else ''}"


@contextmanager
def blaming_task(doing: str) -> Iterator[None]:
    try:
        yield
    except VeilsumError:
        raise
    except Exception as error:
        raise InputError(f"{doing} failed with {describe_failure(error)}. Fix the task or its data.") from error


def _module_name(pinned_hash: str) -> str:
    return f"veilsum_task_{pinned_hash[:12]}"
