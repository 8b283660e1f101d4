"""Where each slot of a head lies, and the anchor that it predicts with."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Grid(NamedTuple):
    cells: Tensor  # (slots, 2): column and row
    anchors: Tensor  # (slots, 2): width and height as fractions of the input
    size: Tensor  # (2,): columns and rows

    @classmethod
    def of(cls, x: Tensor, anchors: Sequence[tuple[float, float]], unit: tuple[int, int]) -> "Grid":
        """`unit` is the input's width and height in the unit of the anchors."""

        def pair(first: float, second: float) -> Tensor:
            # Filled on the device, since a copy from the host cannot be part of a CUDA graph.
            return torch.stack(
                [x.new_full((), each, dtype=torch.float) for each in (first, second)]
            )

        height, width = x.shape[2:]
        shape = height, width, len(anchors), 2
        columns = torch.arange(width, device=x.device)[:, None, None] * pair(1, 0)
        rows = torch.arange(height, device=x.device)[:, None, None, None] * pair(0, 1)
        sizes = torch.stack([pair(*anchor) for anchor in anchors]) / pair(*unit)
        cells = (columns + rows).expand(shape).flatten(0, 2)
        return cls(cells, sizes.expand(shape).flatten(0, 2), pair(width, height))
