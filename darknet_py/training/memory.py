"""Keeps freed memory in the process while our own command trains on a CPU.

glibc returns each large tensor to the system and faults it in again at the next iteration, which
can take longer than the arithmetic.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # parameters of mallopt(3)

own_process = False  # our command sets it. Another program's allocator is not ours to retune


@contextmanager
def keeping_freed_memory(device_type: str) -> Iterator[None]:
    """It does nothing on a GPU, in a host program, or without glibc."""
    if not own_process or device_type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(MMAP_MAX, 0)
    libc.mallopt(TRIM_THRESHOLD, -1)
    try:
        yield
    finally:  # the values that glibc's own tuning would have reached
        libc.mallopt(MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(MMAP_MAX, 65536)
        libc.mallopt(TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
