"""Lets Ctrl-C wait for the end of the iteration, so that the run can be saved whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferring_interrupts() -> Iterator[threading.Event]:
    """The event is set by the first SIGINT or SIGTERM. A second one acts at once."""
    asked = threading.Event()

    def handle(number: int, frame: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    in_main = threading.current_thread() is threading.main_thread()
    former = {n: signal.signal(n, handle) for n in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield asked
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)
