"""The `veilsum` command."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TextIO

from veilsum.cli.options import parser
from veilsum.errors import InputError, VeilsumError


def main(arguments: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options = parser().parse_args(arguments)
        if options.version:
            from importlib.metadata import version

            print(f"veilsum {version('veilsum')}")
            return 0
        if options.command is None:
            raise InputError("No command was given. Try `veilsum simulate`, or see `veilsum --help`.")
        return {"simulate": _simulate, "audit": _audit, "export": _export}[options.command](options)
    except (VeilsumError, OSError) as error:
        _say([f"veilsum: {error}"], sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        _say(["veilsum: interrupted."], sys.stderr)
        return 130


def _simulate(options: Namespace) -> int:
    from veilsum.cli import printing
    from veilsum.commands.simulate import simulate

    with _stdout_to_stderr() if options.json else nullcontext():
        simulation = simulate(
            options.charter,
            peers=options.peers,
            validators=options.validators,
            rounds=options.rounds,
            data=options.data,
            task=options.task,
            model=options.model,
            split=options.split,
            attacks=options.attack,
            settings=dict(options.set),
            chain=options.chain,
            seed=options.seed,
            out=options.out,
            on_round=lambda report: _say(printing.round_lines(report), sys.stdout),
            progress=lambda line: _say([line], sys.stdout),
        )
    _report(simulation, printing.simulation_lines(simulation), options.json)
    return 0 if simulation.audit.ok else 1


def _audit(options: Namespace) -> int:
    from veilsum.cli import printing
    from veilsum.commands.audit import audit

    report = audit(options.source, rpc=options.rpc, ipfs=options.ipfs, viewing_key=options.viewing_key)
    _report(report, printing.audit_lines(report), options.json)
    return 0 if report.ok else 1


def _export(options: Namespace) -> int:
    from veilsum.commands.export import export

    model_hash = export(
        options.source, options.output, rpc=options.rpc, ipfs=options.ipfs, viewing_key=options.viewing_key
    )
    _say([f"Wrote {options.output}, the model with hash {model_hash}"], sys.stdout)
    return 0


def _report(result: object, lines: Iterable[str], as_json: bool) -> None:
    import msgspec

    if as_json:
        print(msgspec.json.encode(result).decode())
    else:
        _say(lines, sys.stdout)


def _say(lines: Iterable[str], stream: TextIO) -> None:
    for line in lines:
        # Text from a task, a file or a peer must not drive the terminal.
        print("".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in line), file=stream, flush=True)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keeps standard output for the JSON alone, whatever a task or its libraries print."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
