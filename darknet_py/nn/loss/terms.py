"""What the losses take and give."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...errors import DarknetError

Terms = dict[str, Tensor]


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
        zeros = x.new_zeros((height, width, len(anchors), 2), dtype=torch.float)
        columns = torch.arange(width, device=x.device)[:, None, None] * pair(1, 0)
        rows = torch.arange(height, device=x.device)[:, None, None, None] * pair(0, 1)
        sizes = torch.stack([pair(*anchor) for anchor in anchors]) / pair(*unit)
        cells = (zeros + columns + rows).flatten(0, 2)
        return cls(cells, (zeros + sizes).flatten(0, 2), pair(width, height))


class Prediction(NamedTuple):
    """One head's slots, as (N, slots, fields)."""

    raw: Tensor
    grid: Grid
    boxes: Tensor
    offsets: Tensor  # the centre within its cell
    probabilities: Tensor  # objectness, then the classes


class Truths(NamedTuple):
    image: Tensor
    label: Tensor
    boxes: Tensor

    @classmethod
    def of(cls, targets: Tensor) -> "Truths":
        return cls(targets[:, 0].long(), targets[:, 1].long(), targets[:, 2:])


def require_boxes(targets: Tensor, images: int, classes: int) -> Tensor:
    if not targets.numel():
        return targets.reshape(0, 6)
    if targets.ndim != 2 or targets.shape[1] != 6:
        raise DarknetError(f"targets must have 6 columns, not the shape {tuple(targets.shape)}")
    most = targets.new_tensor([images - 1, classes - 1, 1, 1, 2, 2])
    sound = ((targets >= 0) & (targets <= most)).all(1) & (targets[:, 4:] > 0).all(1)
    if not sound.all():
        raise DarknetError(
            f"the target {targets[~sound][0].tolist()} should be an image below {images}, a class "
            f"below {classes}, then centre x, centre y, width and height as fractions of the image"
        )
    return targets


def with_delta(value: Tensor, raw: Tensor, delta: Tensor) -> Tensor:
    """`value`, with minus `delta` as its gradient by `raw`."""
    surrogate = -(delta.detach() * raw).sum()
    return value.detach() + (surrogate - surrogate.detach())


def cross_entropy(probability: Tensor, target: Tensor) -> Tensor:
    probability = probability.clamp(1e-7, 1 - 1e-7)
    return -target * probability.log() - (1 - target) * (-probability).log1p()


def focal_factor(true_probability: Tensor) -> Tensor:
    """What `focal_loss=1` multiplies a slot's class deltas by."""
    p = true_probability + 1e-15
    return 0.5 * (1 - p) * (1 - p - 2 * p * p.log())
