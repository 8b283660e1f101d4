"""The order in which Winograd's kernel goes through the points, and makes their kernels.

The kernel at a point is one of `toom_cook`'s mixes of three rows, and then one of that row's three
taps. A mix is  first + p * second + p^2 * third,  or at stride 2  first + p * third,  or it takes
one of the three as it is. So one step can make its kernels in registers while it multiplies:

    shelves 0 to 8     the taps, row by row
    shelves 9 to 11    the taps of the mixed row, each made by the first point that needs it
    shelf 12           the kernel of the present point, for its other groups of tiles
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from . import toom_cook
from .calls import MIX, MIX_AND_KEEP, READ, TAPS, Array
from .planner import split

MIXED_ROW = TAPS
MIXED_TAP = TAPS + 3

Users = tuple[tuple[int, int], ...]  # for each point: the place of its first tile, and its tiles


class Steps(NamedTuple):
    """As `calls.MultiplyTiles` takes them."""

    table: Array  # a row for each `Step`
    factors: Array


class _Mix(NamedTuple):
    way: int
    source: int
    distance: int = 0
    target: int = MIXED_TAP
    factor: float = 0


@lru_cache(256)
def steps_of(users: Users, down: int, across: int, stride: int, most: int) -> Steps:
    """For tiles of up to `down` by `across` outputs, of which a step takes `most`."""
    rows: list[tuple[float, ...]] = []  # a `Step`, and then its factor
    columns = _mixes(across, stride)
    for y, (taken_row, down_factor) in enumerate(_mixes(down, stride)):
        row = MIXED_ROW if taken_row is None else 3 * taken_row
        taps = range(3) if row == MIXED_ROW else []
        unmade = {tap: _Mix(MIX_AND_KEEP, tap, 3, row + tap, down_factor) for tap in taps}
        for point, (taken_tap, factor) in enumerate(columns, y * len(columns)):
            first, count = users[point]
            if not count:
                continue
            if taken_tap is None:
                rows += [(first, 0, *each) for each in unmade.values()]
                unmade = {}
                mix = _Mix(MIX_AND_KEEP if count > most else MIX, row, 1, MIXED_TAP, factor)
            else:
                mix = unmade.pop(taken_tap, _Mix(READ, row + taken_tap))
            leading, *others = _groups(first, count, most)
            kept = _Mix(READ, mix.source if mix.way == READ else mix.target)
            rows += [(*leading, *mix), *((*group, *kept) for group in others)]
    table = np.array([*rows, rows[0]], np.float32)
    return Steps(table[:, :-1].astype(np.int32), table[None, :, -1].copy())


@cache
def _groups(first: int, count: int, most: int) -> list[tuple[int, int]]:
    """Near equal ones, each as its first place and its number of tiles."""
    parts = split(count, math.ceil(count / most))
    return [(first + part.start, part.stop - part.start) for part in parts]


@cache
def _mixes(size: int, stride: int) -> list[tuple[int | None, float]]:
    """For each point along an axis: the one of the three that it takes, if so, and its p."""
    return [
        (int(row.argmax()) if np.count_nonzero(row) == 1 else None, float(row[stride]))
        for row in toom_cook.transforms(size, stride).mix
    ]
