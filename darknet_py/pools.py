"""Threads that last as long as the process, and sleep when idle.

`concurrent.futures` will not do: it refuses work once the main thread has returned, and its locks
are written in Python, so a Ctrl-C at the wrong moment leaves one held for ever.
"""

import atexit
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any


def with_lock[R](lock: threading.RLock, work: Callable[[], R]) -> R:
    """As `with lock`, which in Python 3.14 keeps the lock if a Ctrl-C comes just as it is taken."""
    try:
        lock.acquire()
        return work()
    finally:
        try:  # noqa: SIM105 (`suppress` is Python code, in which a Ctrl-C may be raised)
            lock.release()
        except RuntimeError:  # it was interrupted while it waited
            pass


class Job[R]:
    """A call that another thread makes, unless it is `cancelled` first."""

    def __init__(self, function: Callable[[], R]) -> None:
        self.function = function
        self.cancelled = self.done = False
        self._error: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()

    def run(self) -> None:
        """Make the call on this thread, and keep its result or its error."""
        try:
            if not self.cancelled:
                self._value = self.function()
        except BaseException as error:
            self._error = error
        self.done = True
        self._running.release()

    def wait(self) -> None:
        """Until it has run."""
        if not self.done:
            with self._running:
                pass

    def result(self) -> R:
        """Wait, and then return what the call returned, or raise what it raised."""
        self.wait()
        if self._error:
            raise self._error
        return self._value


class Pool:
    """So many threads, which take jobs in the order in which they came."""

    def __init__(self, purpose: str, count: int) -> None:
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._serve, name=f"{purpose}_{number}", daemon=True)
            for number in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def submit[R](self, function: Callable[[], R]) -> Job[R]:
        """The call is made when a thread is free."""
        self._jobs.put(job := Job(function))
        return job

    def close(self) -> None:
        """End the threads, after the jobs that are waiting."""
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while job := self._jobs.get():
            job.run()
            del job  # or it would keep its model alive


_pools: dict[tuple[str, int], Pool] = {}


def lasting_threads(purpose: str, count: int) -> Pool:
    """The process's one pool of this purpose and size."""
    key = purpose, count
    return _pools.get(key) or _pools.setdefault(key, Pool(purpose, count))


@atexit.register
def _finish_jobs() -> None:
    """Python aborts if it ends while a thread is inside OpenCV or torch."""
    while _pools:
        _pools.popitem()[1].close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)
