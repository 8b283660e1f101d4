"""Which slots answer for which truths. Slots are numbered across the whole batch."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from ...cfg.sections import GaussianYolo, Yolo
from ...cfg.sections.heads import Anchor
from .overlap import iou, shape_overlap
from .slots import Slots
from .terms import Truths

PAIRS_AT_ONCE = 1 << 22  # bounds the memory of comparing every slot with every truth


class Matches(NamedTuple):
    """Pairs of a slot and a truth, in the order in which Darknet visits them."""

    slot: Tensor
    truth: Tensor


def best_overlaps(boxes: Tensor, truths: Truths) -> tuple[Tensor, Tensor]:
    """For each of the (N, slots, 4) boxes: its best IoU with a truth of its image, and which."""
    owned = truths.image == torch.arange(len(boxes), device=boxes.device)[:, None]
    if not len(truths.image):
        nothing = boxes.new_zeros(boxes.shape[:2]).flatten()
        return nothing, nothing.long()
    owned, order = owned.sort(dim=1, descending=True, stable=True)
    most = int(owned.sum(1).max())
    owned, order = owned[:, :most], order[:, :most]
    padded = truths.boxes[order] * owned[..., None]
    parts = boxes.split(max(PAIRS_AT_ONCE // order.numel(), 1), 1)
    bests = [iou(part[:, :, None], padded[:, None]).nan_to_num(0).max(2) for part in parts]
    which = order.gather(1, torch.cat([best.indices for best in bests], 1))
    return torch.cat([best.values for best in bests], 1).flatten(), which.flatten()


def match_by_shape(head: Yolo, truths: Truths, slots: Slots, size: tuple[int, int]) -> Matches:
    """Each truth's best anchor among those of all heads, and any others above `iou_thresh`."""
    anchors = _on_device(tuple(head.pairs), size, truths.boxes.device)
    centres, sizes = truths.boxes.chunk(2, 1)
    positive = shape_overlap(anchors, sizes[:, None]).argmax(1, keepdim=True) == slots.numbers
    if head.iou_thresh < 1:
        overlap = shape_overlap(slots.anchors, sizes[:, None], head.iou_thresh_kind)
        positive |= overlap > head.iou_thresh
    truth, anchor = positive.nonzero(as_tuple=True)
    points = centres + head.corner * sizes / 2 if isinstance(head, GaussianYolo) else centres
    return Matches(slots.holding(truths.image, points)[truth, anchor], truth)


@lru_cache(maxsize=64)
def _on_device(anchors: tuple[Anchor, ...], size: tuple[int, int], device: torch.device) -> Tensor:
    """As fractions of the input. They are kept, since each copy makes a GPU's host wait."""
    return (torch.tensor(anchors, dtype=torch.float) / torch.tensor(size)).to(device)


def is_last(keys: Tensor) -> Tensor:
    """Where each key stands for the last time. Darknet's later writes replace earlier ones."""
    ordered, order = keys.sort(stable=True)
    last = torch.ones_like(keys, dtype=torch.bool)
    last[order[:-1]] = ordered[:-1] != ordered[1:]
    return last


def is_first(keys: Tensor) -> Tensor:
    """Where each key stands for the first time."""
    return is_last(keys.flip(0)).flip(0)
