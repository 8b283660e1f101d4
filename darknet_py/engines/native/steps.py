"""The order in which Winograd's kernel goes through the points, and makes their kernels.

The kernel at a point is one of `toom_cook`'s mixes of three rows, and then one of that row's three
taps. A mix is  first + p * second + p^2 * third,  or at stride 2  first + p * third,  or it takes
one of the three as it is. So one step can make its kernels in registers while it multiplies:

    slots 0 to 8     the taps, row by row
    slots 9 to 11    the taps of the mixed row, each made by the first point that needs it
    slot 12          the kernel of the present point, for its other groups of tiles
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from . import toom_cook
from .calls import TAPS, Array, Step
from .planner import split

MIXED_ROW, MIXED_TAP = TAPS, TAPS + 3

Users = tuple[tuple[int, int], ...]  # for each point: the first tile that has it, and how many do


class Steps(NamedTuple):
    table: Array  # a row for each `Step`
    factors: Array


class _Mix(NamedTuple):
    source: int
    distance: int
    target: int
    factor: float


@lru_cache(256)
def steps_of(users: Users, down: int, across: int, stride: int, most: int) -> Steps:
    """For tiles of up to `down` by `across` outputs, of which a step takes `most`."""
    steps: list[Step[int]] = []
    factors: list[float] = []

    def add(point: int, tiles: slice, mix: _Mix) -> None:
        steps.append(Step(point, tiles.start, tiles.stop - tiles.start, *mix[:3]))
        factors.append(mix.factor)

    columns = _mixes(across, stride)
    for y, (taken_row, down_factor) in enumerate(_mixes(down, stride)):
        row = MIXED_ROW if taken_row is None else 3 * taken_row
        unmade = {tap: _Mix(tap, 3, row + tap, down_factor) for tap in range(3) if row == MIXED_ROW}
        for x, (taken_tap, factor) in enumerate(columns):
            point = y * len(columns) + x
            first, count = users[point]
            if not count:
                continue
            if taken_tap is None:
                while unmade:
                    add(point, slice(0, 0), unmade.popitem()[1])
                mix = _Mix(row, 1, MIXED_TAP if count > most else 0, factor)
            else:
                mix = unmade.pop(taken_tap, _as_it_is(row + taken_tap))
            for group in split(count, math.ceil(count / most)):
                add(point, slice(first + group.start, first + group.stop), mix)
                mix = _as_it_is(mix.target) if mix.distance else mix
    return Steps(np.array(steps, np.int32), np.array([factors], np.float32))


def _as_it_is(slot: int) -> _Mix:
    return _Mix(slot, 0, 0, 0)


def _mixes(size: int, stride: int) -> list[tuple[int | None, float]]:
    """For each point along an axis: the one of the three that it takes, if so, and its p."""
    rows = toom_cook.transforms(size, stride).mix
    return [
        (int(row.argmax()) if np.count_nonzero(row) == 1 else None, row[stride]) for row in rows
    ]
