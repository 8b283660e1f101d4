"""The box terms of `[Gaussian_yolo]`: each of the four values has a predicted deviation."""

import math

import torch
from torch import Tensor

from ...cfg.sections import GaussianYolo
from .boxes import Pairs, bounded, overlap_error
from .overlap import darknet_gradient

WIDENING = 0.3  # added to the deviation where it normalises the density


def gaussian_box_terms(head: GaussianYolo, pairs: Pairs, weight: Tensor) -> tuple[Tensor, Tensor]:
    """As `box_terms`, with a delta for each deviation too."""
    size = pairs.raw[:, 4:8:2]
    deviation = pairs.raw[:, 1:8:2].sigmoid()
    point = pairs.truth[:, :2] + head.corner * pairs.truth[:, 2:] / 2
    error = torch.cat([pairs.offset_error(point), pairs.true_growth.log() - size], 1)
    distance = error / deviation
    density = (-distance.square() / 2).exp() / (math.sqrt(2 * math.pi) * (deviation + WIDENING))
    share = pairs.smallness / 2 * density / (density + 1e-9)

    by_mean = share * distance / deviation
    by_deviation = share * (distance.square() / deviation - 1 / (deviation + WIDENING))
    if head.iou_loss != "mse":
        centre, extent = darknet_gradient(pairs.box.detach(), pairs.truth, head.iou_loss).chunk(
            2, 1
        )
        by_mean = torch.cat([centre + head.corner * extent / 2, extent * size.exp()], 1)
    delta = torch.stack([weight * by_mean, head.uc_normalizer * by_deviation], 2).flatten(1)
    return overlap_error(pairs), bounded(delta, head.max_delta)
