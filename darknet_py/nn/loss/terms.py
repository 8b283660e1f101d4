"""What the losses take and give."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...errors import DarknetError
from .slots import Slots

Terms = dict[str, Tensor]


class Prediction(NamedTuple):
    """The slots of one or more heads, as (N, slots, fields)."""

    raw: Tensor
    slots: Slots
    boxes: Tensor
    offsets: Tensor  # the centre within its cell
    probabilities: Tensor  # objectness, then the classes


class Truths(NamedTuple):
    """The labelled boxes of a batch: each one's image, class, and centre and size."""

    image: Tensor
    label: Tensor
    boxes: Tensor

    @classmethod
    def of(cls, targets: Tensor) -> Truths:
        """From rows of six, as `Darknet.loss` takes them."""
        return cls(targets[:, 0].long(), targets[:, 1].long(), targets[:, 2:])


def require_boxes(targets: Tensor, images: int, classes: int) -> Tensor:
    """The targets, if each row names an image and a class that exist, and a real box."""
    if not targets.numel():
        return targets.reshape(0, 6)
    if targets.ndim != 2 or targets.shape[1] != 6:
        raise DarknetError(f"targets must have 6 columns, not the shape {tuple(targets.shape)}")
    rows = targets.numpy(force=True)
    most = np.array([images - 1, classes - 1, 1, 1, 2, 2])
    sound = ((rows >= 0) & (rows <= most)).all(1) & (rows[:, 4:] > 0).all(1)
    if not sound.all():
        raise DarknetError(
            f"the target {rows[~sound][0].tolist()} should be an image below {images}, a class "
            f"below {classes}, then centre x, centre y, width and height as fractions of the image"
        )
    return targets


class _WithDelta(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, raw: Tensor, delta: Tensor) -> Tensor:
        context.save_for_backward(delta)
        return value.clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor, None]:
        return None, -gradients[0] * context.saved_tensors[0], None


def with_delta(value: Tensor, raw: Tensor, delta: Tensor) -> Tensor:
    """`value`, with minus `delta` as its gradient by `raw`."""
    return _WithDelta.apply(value.detach(), raw, delta.detach())


def cross_entropy(probability: Tensor, target: Tensor) -> Tensor:
    """Of each probability with its target, which may lie between 0 and 1."""
    probability = probability.clamp(1e-7, 1 - 1e-7)
    return -target * probability.log() - (1 - target) * (-probability).log1p()


def focal_factor(true_probability: Tensor) -> Tensor:
    """What `focal_loss=1` multiplies a slot's class deltas by."""
    p = true_probability + 1e-15
    return 0.5 * (1 - p) * (1 - p - 2 * p * p.log())
