"""Keeps a forked child from hanging.

A child has none of its parent's other threads, so a lock that one of them held inside OpenCV or
torch stays held for ever. They hold such locks as they work, and also as they end.
"""

import os
import sys
import threading
from weakref import WeakSet

inherited_modules: set[str] = set()  # in a forked child, those that its parent had imported

_own = threading.local()
_locks: WeakSet[threading.RLock] = WeakSet()  # one for each thread that has worked for us
_held: list[threading.RLock] = []


def holding_off_forks() -> threading.RLock:
    """A lock to hold while this thread works. A fork waits for it."""
    if not hasattr(_own, "lock"):
        _own.lock = threading.RLock()
        _locks.add(_own.lock)
    return _own.lock


def _before_fork() -> None:
    for lock in list(_locks):
        lock.acquire()
        _held.append(lock)


def _after_fork() -> None:
    while _held:
        _held.pop().release()


def _in_child() -> None:
    _after_fork()
    inherited_modules.update(sys.modules)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
