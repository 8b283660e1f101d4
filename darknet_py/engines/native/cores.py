"""What keeps a team of threads fast on cores that other processes use too."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from typing import Any


@cache
def _system() -> Any:
    if sys.platform == "win32":
        return ctypes.windll.kernel32
    return ctypes.CDLL(None)


@cache
def give_way() -> int:
    """The address of the system's function that lets another process have this core.

    A thread calls it between tasks, before its turn on a busy core is over. It would else be
    stopped in the middle of a task, which the whole team would then wait for.
    """
    function = _system().SwitchToThread if sys.platform == "win32" else _system().sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def current_core() -> int | None:
    """The one that this thread runs on. Only Linux is asked."""
    return _system().sched_getcpu() if sys.platform == "linux" else None


def leave(core: int | None) -> None:
    """If this thread is on that core, move it to another. It stays free to come back.

    When no core is idle, Linux wakes a helper on the core of the thread that it should help.
    """
    if sys.platform == "linux" and current_core() == core:
        allowed = os.sched_getaffinity(0)
        with suppress(OSError):  # it has no other core
            os.sched_setaffinity(0, allowed - {core})
            os.sched_setaffinity(0, allowed)
