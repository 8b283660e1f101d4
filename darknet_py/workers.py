"""Overlapping work on threads. Decoders and engines release the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map(function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """Like `map`, on threads, and only a few items ahead of the consumer."""
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) > workers + 1 or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def batched(items: Iterable[T], size: int, urgent: Callable[[T], bool]) -> Iterator[list[T]]:
    """An `urgent` item does not wait for its batch to fill."""
    batch: list[T] = []
    for item in items:
        batch.append(item)
        if len(batch) == size or urgent(item):
            yield batch
            batch = []
    if batch:
        yield batch
