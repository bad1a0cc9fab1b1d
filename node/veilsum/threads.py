"""Work in the background that lasts as long as a `with` block."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def alongside(work: Callable[[threading.Event], None], name: str) -> Iterator[None]:
    """`work` must return soon after its event is set, since the end of the block waits for it."""
    done = threading.Event()
    thread = threading.Thread(target=work, args=[done], name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
