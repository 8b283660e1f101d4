"""The memory that kernels write to. It is planned once, and each session then gets its own."""

import math
from itertools import accumulate

import numpy as np

from .calls import Array

LINE = 16  # floats in a cache line


def allocate(size: int) -> Array:
    """Zeroed floats that start on a cache line. The system gives the memory at its first use."""
    spare = np.zeros(size + LINE, np.float32)
    return spare[-address_of(spare) // 4 % LINE :][:size]


def address_of(array: Array) -> int:
    """That of its first value."""
    return array.ctypes.data


def whole_lines(size: int) -> int:
    """A number of floats, rounded up to fill cache lines."""
    return math.ceil(size / LINE) * LINE


def spaced(columns: int) -> int:
    """A pitch for rows. At a large power of two, all would compete for one set of the cache."""
    return columns + LINE if columns % 128 == 0 else columns


class Space:
    """A run of memory of which each session has a copy, or with `per_thread` each of its threads.

    The planner works on stand-ins, which are never written to, and so take addresses only.
    """

    def __init__(self, per_thread: bool) -> None:
        self.per_thread = per_thread
        self.grown = [np.empty(0, np.float32)]  # each stands for the start of the space
        self.starts: dict[int, int] = {}  # their addresses, by the `id` of their memory's owner

    @property
    def size(self) -> int:
        """In floats."""
        return len(self.grown[-1])

    def first(self, size: int) -> Array:
        """The first floats of the space, which grows to hold them."""
        if size > self.size:
            self.grown.append(stand_in := allocate(size))
            self.starts[id(stand_in.base)] = address_of(stand_in)
        return self.grown[-1][:size]

    def matrices(self, *shapes: tuple[int, int]) -> list[Array]:
        """Matrices that lie one after another, from the start of the space."""
        sizes = [rows * spaced(columns) for rows, columns in shapes]
        starts = [0, *accumulate(map(whole_lines, sizes))]
        memory = self.first(starts[-1])
        return [
            memory[start : start + size].reshape(rows, -1)[:, :columns]
            for start, size, (rows, columns) in zip(starts, sizes, shapes, strict=False)
        ]
