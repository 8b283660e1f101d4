"""Threads and signals. Decoders and engines release the interpreter's lock."""

import math
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from .pools import Job, lasting_threads

# Where versions 2 and 1 of Linux's control groups give a quota and its period.
QUOTA_FILES = [
    ["/sys/fs/cgroup/cpu.max"],
    ["/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"],
]


def cores() -> int:
    """Those that this process may run on, within its container's CPU quota."""
    allowed = os.process_cpu_count() or 1
    for files in QUOTA_FILES:
        with suppress(OSError, ValueError):  # there is no such file, or no quota
            quota, period = map(int, " ".join(Path(each).read_text() for each in files).split())
            return min(allowed, math.ceil(quota / period)) if quota > 0 else allowed
    return allowed


def threads() -> int:
    """How many an engine uses: one for each core, or fewer if OMP_NUM_THREADS says so."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(limit), cores()) if limit.isdecimal() and int(limit) else cores()


def ordered_map[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    workers: int,
    urgent: Callable[[T], bool] = lambda _: False,
    purpose: str = "map",
) -> Iterator[R]:
    """Like `map`, on threads, and only a few items ahead of the consumer.

    The item after an `urgent` one is not taken before it is asked for. A map inside another's
    function needs its own `purpose`, and so its own threads.
    """
    pending: deque[Job[R]] = deque()
    pool = lasting_threads(purpose, workers)
    try:
        for item in items:
            pending.append(pool.submit(partial(function, item)))
            while pending and (len(pending) > workers + 1 or pending[0].done or urgent(item)):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for job in pending:
            job.cancelled = True
        for job in pending:
            job.wait()


def batched[T](items: Iterable[T], size: int, urgent: Callable[[T], bool]) -> Iterator[list[T]]:
    """An `urgent` item does not wait for its batch to fill."""
    batch: list[T] = []
    for item in items:
        batch.append(item)
        if len(batch) == size or urgent(item):
            yield batch
            batch = []
    if batch:
        yield batch


@contextmanager
def handling_interrupts(handler: Callable[..., object]) -> Iterator[None]:
    """Send both Ctrl-C and SIGTERM to `handler`. Only the main thread gets signals."""
    in_main = threading.current_thread() is threading.main_thread()
    former = {n: signal.signal(n, handler) for n in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield
    finally:
        for number, former_handler in former.items():
            signal.signal(number, former_handler)


@contextmanager
def deferring_interrupts() -> Iterator[threading.Event]:
    """A first interrupt sets the event, and is raised at the end. A second is raised at once."""
    asked = threading.Event()

    def handle(number: int, frame: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    with handling_interrupts(handle):
        yield asked
    if asked.is_set():
        raise KeyboardInterrupt
