"""Numbers the slots of several heads in one row, so that a loss runs once for all of them."""

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from ...arithmetic import Grid
from ..library import grid_of


class HeadShape(NamedTuple):
    """All that the places of a head's slots depend on."""

    cells: tuple[int, int]  # columns and rows
    anchors: tuple[tuple[float, float], ...]
    numbers: tuple[int, ...]  # of those anchors, in the cfg's list
    unit: tuple[int, int]  # the input's width and height, in the unit of the anchors


class Slots(NamedTuple):
    """An image's slots are the first head's, then the second's. Then the next image's follow.

    The fields after `whole` have one row for each anchor of each head.
    """

    grids: list[Grid]  # of each head
    whole: Grid  # of all heads, with a size for each slot
    first: Tensor  # the anchor's slot in the top left cell
    steps: Tensor  # (anchors, 2): from there to the next column, and to the next row
    cells: Tensor  # (anchors, 2): its head's columns and rows
    anchors: Tensor  # (anchors, 2): its width and height as fractions of the input
    numbers: Tensor  # in the cfg's list

    def number(self, image: Tensor, cell: Tensor) -> Tensor:
        """The slot of each anchor, from images (..., 1) and their cells (..., anchors, 2)."""
        return image * len(self.whole.cells) + self.first + (cell.long() * self.steps).sum(-1)

    def holding(self, image: Tensor, points: Tensor) -> Tensor:
        """(n, anchors): the slots of the cells that hold the points (n, 2) of the images (n,)."""
        cell = (points[:, None] * self.cells).clamp(min=0).minimum(self.cells - 1)
        return self.number(image[:, None], cell)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def slots_of(heads: tuple[HeadShape, ...], device: torch.device) -> Slots:
    """It is made once for each input size."""
    maps = [torch.empty(0, 0, *head.cells[::-1], device=device) for head in heads]
    grids = [grid_of(x, head.anchors, head.unit) for x, head in zip(maps, heads, strict=True)]
    per_slot = [grid._replace(size=grid.size.expand_as(grid.cells)) for grid in grids]
    whole = Grid(*map(torch.cat, zip(*per_slot, strict=True)))
    starts = accumulate((len(grid.cells) for grid in grids), initial=0)
    rows = [
        (start + place, (len(head.anchors), len(head.anchors) * head.cells[0]), number)
        for head, start in zip(heads, starts, strict=False)
        for place, number in enumerate(head.numbers)
    ]
    first, steps, numbers = (torch.tensor(each, device=device) for each in zip(*rows, strict=True))
    return Slots(grids, whole, first, steps, whole.size[first], whole.anchors[first], numbers)
