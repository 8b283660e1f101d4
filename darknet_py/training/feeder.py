"""Makes batches ahead on all cores, so that a GPU never waits for one.

On Linux the workers are forked processes, which the interpreter's lock does not hold back. They
write their pixels to shared memory. Other systems cannot fork safely, and get threads.
"""

import mmap
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from .loader import Batch, Loader, Request

FORKS = sys.platform == "linux"

Tray = NDArray[np.uint8]  # holds the pixels of one batch
Made = tuple[tuple[int, ...], NDArray[np.float32]]  # the shape of the pixels, and the targets

# A forked worker finds its loader and trays here, so they need not be pickled.
_feeds: dict[int, tuple[Loader, list[Tray]]] = {}


def batches_ahead(
    loader: Loader, requests: Iterable[Request], workers: int, largest: Request
) -> Generator[Batch]:
    """The same batches as `Loader.batches`. No request may be larger than `largest`."""
    numbers, (width, height) = largest
    length = len(numbers) * width * height * loader.graph.net.channels
    trays = [np.frombuffer(mmap.mmap(-1, length), np.uint8) for _ in range(2 * workers)]
    feed = id(trays)
    _feeds[feed] = loader, trays
    pending: deque[tuple[Tray, Future[Made]]] = deque()
    # Each worker has one core. OpenCV's own threads would not survive the fork either.
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    pool = _pool(workers)
    try:
        for count, request in enumerate(requests):
            place = count % len(trays)
            pending.append((trays[place], pool.submit(_make, feed, place, request)))
            if len(pending) == len(trays):
                yield _take(*pending.popleft())
        while pending:
            yield _take(*pending.popleft())
    except BrokenExecutor:
        raise DarknetError("a worker that loads images was killed: is memory short?") from None
    finally:
        pool.shutdown(cancel_futures=True)
        cv2.setNumThreads(opencv_threads)
        del _feeds[feed]


def _pool(workers: int) -> Executor:
    if not FORKS or multiprocessing.current_process().daemon:
        return ThreadPoolExecutor(workers)
    return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker)


def _start_worker() -> None:
    """The run decides when to stop. If it is killed, its workers end with it."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.setpgid(0, 0)  # so that a signal to the run's whole group passes them by
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _make(feed: int, place: int, request: Request) -> Made:
    (loader, trays), (numbers, size) = _feeds[feed], request
    batch = loader.collate([loader.sample(number, size) for number in numbers])
    trays[place][: batch.images.size] = batch.images.ravel()
    return batch.images.shape, batch.targets


def _take(tray: Tray, made: Future[Made]) -> Batch:
    shape, targets = made.result()
    return Batch(tray[: np.prod(shape)].reshape(shape).copy(), targets)
