"""Riding out a service's bad moments."""

import logging
import sqlite3
import time
from collections.abc import Callable
from typing import TypeVar

from veilsum.errors import ServiceError

T = TypeVar("T")
PATIENCE_S = 15 * 60
_LONGEST_PAUSE_S = 20
_log = logging.getLogger(__name__)


def patiently(attempt: Callable[[], T]) -> T:
    """Try again while the chain, IPFS or the disk fails, up to a deadline. `attempt` must be safe to repeat."""
    deadline, pause_s = time.monotonic() + PATIENCE_S, 0.5
    while True:
        try:
            return attempt()
        except (ServiceError, OSError, sqlite3.OperationalError) as error:
            if time.monotonic() > deadline:
                raise ServiceError(f"{error} That has gone on for {PATIENCE_S} s. Mend it and start again.") from error
            _log.warning("%s Trying again in %g s.", f"{error}".rstrip(".") + ".", pause_s)
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
