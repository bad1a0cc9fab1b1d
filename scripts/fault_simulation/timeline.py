"""Simulated time. Peers block as they do in real life, so each has a thread, but only one ever runs."""

import heapq
import itertools
import threading
from collections.abc import Callable
from contextlib import suppress

EPOCH = 2_000_000_000


class Killed(BaseException):
    """Like SIGKILL, it gets past every handler in the peer."""


class Timeline:
    """It also stands in for the `time` module."""

    def __init__(self) -> None:
        self.now = float(EPOCH)
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._processes: list[_Process] = []
        self._current: _Process | None = None

    def after(self, delay_s: float, happen: Callable[[], object]) -> None:
        heapq.heappush(self._due, (self.now + delay_s, next(self._order), happen))

    def advance(self) -> None:
        self.now, _, happen = heapq.heappop(self._due)
        happen()

    def spawn(self, body: Callable[[], None]) -> None:
        process = _Process(body)
        self._processes.append(process)
        self.after(0, lambda: self._resume(process))

    def monotonic(self) -> float:
        return self.now

    def sleep(self, delay_s: float) -> None:
        if (process := self._current) is None:
            self.now += delay_s
            return
        self.after(delay_s, lambda: self._resume(process))
        process.suspend()

    def close(self) -> None:
        for process in self._processes:
            process.doomed = True
            self._resume(process)

    def _resume(self, process: "_Process") -> None:
        self._current = process
        try:
            process.resume()
        finally:
            self._current = None


class _Process:
    def __init__(self, body: Callable[[], None]) -> None:
        self.doomed = self._done = False
        self._error: Exception | None = None
        self._go, self._back = threading.Lock(), threading.Lock()
        self._go.acquire()
        self._back.acquire()
        threading.Thread(target=self._run, args=(body,), daemon=True).start()

    def resume(self) -> None:
        if not self._done:
            self._go.release()
            self._back.acquire()
            if self._error:
                raise self._error

    def suspend(self) -> None:
        self._back.release()
        self._wait()

    def _wait(self) -> None:
        self._go.acquire()
        if self.doomed:
            raise Killed

    def _run(self, body: Callable[[], None]) -> None:
        try:
            with suppress(Killed):
                self._wait()
                body()
        except Exception as error:
            self._error = error
        finally:
            self._done = True
            self._back.release()
