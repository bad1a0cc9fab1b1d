"""An audit that keeps up with its record in a thread, for the server's threads to look at."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from veilsum.audit.auditor import Auditor
from veilsum.dashboard.views import Overview, overview_of
from veilsum.errors import ServiceError

_ROUNDS_AT_ONCE = 2000
_REDRAW_S = 2


class _StoppedError(Exception):
    """The dashboard has been closed."""


class Watch:
    url = ""

    def __init__(self, auditor: Auditor) -> None:
        self.workbook, self._auditor = auditor.workbook, auditor
        self._overview: Overview | None = None
        self._version, self._drawn_at = 0, 0.0
        self._trouble = ""
        self._failure: Exception | None = None
        self._caught_up, self._over = threading.Event(), threading.Event()

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run, name="veilsum-audit", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._over.set()
            thread.join()

    def wait(self, *, until_caught_up: bool = False) -> None:
        """For ever, unless told otherwise. Raises what has stopped the audit, such as a wrong key."""
        while not self._over.wait(0.1) and not (until_caught_up and self._caught_up.is_set()):
            pass
        if self._failure:
            raise self._failure

    def note_progress(self) -> None:
        """From the audit, after each round."""
        if self._over.is_set():
            raise _StoppedError
        if time.monotonic() > self._drawn_at + _REDRAW_S:
            self._draw()

    def news(self, version: int, first_round: int) -> dict[str, object]:
        """What a page lacks that has that version of the overview, and the rounds before that one."""
        latest, caught_up = self._version, self._caught_up.is_set()
        rounds = list(islice(self.workbook.rounds(first_round), _ROUNDS_AT_ONCE))
        overview = None if version == latest else self._overview
        status = {"version": latest, "trouble": self._trouble, "caught_up": caught_up and len(rounds) < _ROUNDS_AT_ONCE}
        return {**status, "overview": overview, "rounds": rounds}

    def _run(self) -> None:
        try:
            self._look()
            while not self._over.wait(self._auditor.record.poll_s):
                self._look()
        except _StoppedError:
            pass
        except Exception as error:
            self._failure, self._trouble = error, str(error)
            self._over.set()

    def _look(self) -> None:
        try:
            if self._auditor.catch_up() or self._trouble:
                self._draw()
            self._trouble = ""
            self._caught_up.set()
        except ServiceError as error:
            if self._overview is None:
                raise
            self._trouble = str(error)

    def _draw(self) -> None:
        self._overview, self._drawn_at = overview_of(self._auditor, self._auditor.report()), time.monotonic()
        self._version += 1
