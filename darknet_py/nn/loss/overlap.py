"""Overlap of boxes given as (..., 4): centre x, centre y, width, height."""

import math

import torch
from torch import Tensor


def _corners(boxes: Tensor) -> tuple[Tensor, Tensor]:
    centre = boxes[..., :2]
    half = boxes[..., 2:] / 2
    return centre - half, centre + half


def _spans(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Width and height of the overlap, negative if there is none, and of the enclosing box."""
    (a_low, a_high), (b_low, b_high) = _corners(a), _corners(b)
    return a_high.minimum(b_high) - a_low.maximum(b_low), a_high.maximum(b_high) - a_low.minimum(
        b_low
    )


def _area(sides: Tensor) -> Tensor:
    return sides[..., -2] * sides[..., -1]


def _aspect_gap(a: Tensor, b: Tensor) -> Tensor:
    return torch.atan2(b[..., -2], b[..., -1]) - torch.atan2(a[..., -2], a[..., -1])


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union."""
    (a_low, a_high), (b_low, b_high) = _corners(a), _corners(b)

    def shared(axis: int) -> Tensor:  # one axis at a time, which keeps large broadcasts dense
        high = a_high[..., axis].minimum(b_high[..., axis])
        return (high - a_low[..., axis].maximum(b_low[..., axis])).clamp(min=0)

    return _over_union(shared(0) * shared(1), a, b)


def _over_union(intersection: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return intersection / (_area(a) + _area(b) - intersection).clamp(min=1e-30)


def giou(a: Tensor, b: Tensor) -> Tensor:
    """The IoU, less the share of the enclosing box that neither covers."""
    overlap, enclosing = _spans(a, b)
    intersection = _area(overlap.clamp(min=0))
    union = (_area(a) + _area(b) - intersection).clamp(min=1e-30)
    return intersection / union - 1 + union / _area(enclosing)


def shape_overlap(a: Tensor, b: Tensor, kind: str = "iou") -> Tensor:
    """The overlap of sizes (..., 2) whose centres coincide, so that diou is iou."""
    plain = _over_union(_area(a.minimum(b)), a, b)
    if kind == "giou":
        return plain - 1 + (_area(a) + _area(b) - _area(a.minimum(b))) / _area(a.maximum(b))
    if kind == "ciou":
        v = 4 / math.pi**2 * _aspect_gap(a, b) ** 2
        return plain - v * v / (1 - plain + v + 1e-6)
    return plain


def darknet_gradient(box: Tensor, truth: Tensor, kind: str) -> Tensor:
    """What Darknet takes for the gradient of the overlap by `box`, both (n, 4).

    It is not the true one: the size's share is doubled, and diou's enclosing term has the wrong
    sign for the centre. Published `iou_normalizer` values are tuned to exactly this.
    """
    (low, high), (true_low, true_high) = _corners(box), _corners(truth)
    overlap, enclosing = _spans(box, truth)

    def by_box(by_low: Tensor, by_high: Tensor) -> Tensor:
        return torch.cat([by_high + by_low, by_high - by_low], 1)

    inner = _area(overlap)[:, None]  # not clamped at 0
    union = (_area(box) + _area(truth))[:, None] - inner
    d_inner = by_box(-overlap.flip(1) * (low > true_low), overlap.flip(1) * (high < true_high))
    d_union = by_box(-box[:, 2:].flip(1), box[:, 2:].flip(1)) - d_inner
    gradient = torch.where(union > 0, (union * d_inner - inner * d_union) / union**2, 0)
    if kind == "iou":
        return gradient

    gradient = torch.where((overlap > 0).all(1, keepdim=True), gradient, 0)
    d_sides = by_box(-(low < true_low).float(), (high > true_high).float())
    if kind == "giou":
        hull = _area(enclosing)[:, None]
        d_hull = d_sides * enclosing.flip(1).repeat(1, 2)
        return gradient + (hull * d_union - union * d_hull) / hull**2

    gap = truth[:, :2] - box[:, :2]
    diagonal = enclosing.square().sum(1, keepdim=True)
    spread = d_sides * enclosing.repeat(1, 2) * gap.square().sum(1, keepdim=True) / diagonal**2
    gradient += torch.cat([2 * gap / diagonal - 2 * spread[:, :2], spread[:, 2:]], 1)
    if kind == "ciou":
        angle = _aspect_gap(box, truth)[:, None]
        v = 4 / math.pi**2 * angle**2
        push = v / (1 - inner / union + v + 1e-6) * 8 / math.pi**2 * angle
        gradient[:, 2:] += push * torch.stack([box[:, 3], -box[:, 2]], 1)
    return gradient
