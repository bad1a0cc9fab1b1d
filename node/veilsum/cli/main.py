"""The `veilsum` command."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence

from veilsum.cli.options import parser
from veilsum.errors import InputError, VeilsumError

_SERVICES = ("peer", "relay", "testnet", "dashboard")
_OBJECTS_PER_COLLECTION = 50_000  # at Python's 700, collecting takes a fifth of the time that the imports do
_REPEAT_S = 0.05


def main(arguments: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = _repeat_lost_interrupt
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    command = None
    try:
        options = vars(parser().parse_args(arguments))
        command = options.pop("command")
        if options.pop("version"):
            from importlib.metadata import version

            print(f"veilsum {version('veilsum')}")
            return 0
        if command is None:
            raise InputError("No command was given. Try `veilsum simulate`, or see `veilsum --help`.")
        from veilsum.cli import handlers

        return getattr(handlers, command)(**options) or 0
    except (VeilsumError, OSError) as error:
        from veilsum.cli.terminal import say

        say(f"veilsum: {error}".split("\n"), sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        if command in _SERVICES:
            # That is how they are stopped. All is saved, and a normal exit would wait for training to finish.
            os._exit(0)
        print("veilsum: interrupted.", file=sys.stderr)
        return 130


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a finaliser. It would drop one that was raised in this hook too."""
    if lost.exc_type is KeyboardInterrupt:
        again = threading.Timer(_REPEAT_S, os.kill, (os.getpid(), signal.SIGTERM))
        again.daemon = True
        again.start()
    else:
        sys.__unraisablehook__(lost)
