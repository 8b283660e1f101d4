"""Torch's side of the formulas in `arithmetic`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..arithmetic import Grid, Library


class Torch(Library):
    """The same functions, on tensors."""

    exp = staticmethod(torch.exp)
    permute = staticmethod(torch.permute)

    def sigmoid(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def softmax(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def largest(self, x: Tensor, axis: int = -1) -> Tensor:
        return x.amax(axis, keepdim=True)

    def join(self, *parts: Tensor) -> Tensor:
        return torch.cat(parts, -1)


TORCH = Torch()


def grid_of(x: Tensor, anchors: Sequence[tuple[float, float]], unit: tuple[int, int]) -> Grid:
    """`unit` is the input's width and height in the unit of the anchors."""

    def pair(first: float, second: float) -> Tensor:
        # Filled on the device, since a copy from the host cannot be part of a CUDA graph.
        return torch.stack([x.new_full((), each, dtype=torch.float) for each in (first, second)])

    height, width = x.shape[2:]
    shape = height, width, len(anchors), 2
    columns = torch.arange(width, device=x.device)[:, None, None] * pair(1, 0)
    rows = torch.arange(height, device=x.device)[:, None, None, None] * pair(0, 1)
    sizes = torch.stack([pair(*anchor) for anchor in anchors]) / pair(*unit)
    cells = (columns + rows).expand(shape).flatten(0, 2)
    return Grid(cells, sizes.expand(shape).flatten(0, 2), pair(width, height))
