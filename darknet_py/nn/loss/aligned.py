"""The aligned loss, which is ours: each truth teaches the slots that already predict it best.

Darknet gives a truth to the anchor of its shape, however poor that slot's box is, and teaches it
an objectness of 1. Here objectness learns how well the box fits, so NMS keeps the best box. The
decode is the same, so Darknet runs the result.

No tensor's shape depends on a value, so a GPU never waits for the host.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ...cfg.sections import Yolo
from .overlap import giou, iou
from .slots import Slots
from .terms import Prediction, Terms, Truths

ANCHOR_REACH = 4  # a slot may learn boxes this many times larger or smaller than its anchor
OWN_CELL_BONUS = 0.05  # while no box overlaps a truth yet, its own cell comes first
BOX_WEIGHT, CLASS_WEIGHT = 6.0, 0.5
TINY = 1e-9


def aligned_loss(head: Yolo, prediction: Prediction, truths: Truths, slots_each: int) -> Terms:
    """`head` stands for all the heads that predicted."""
    boxes = prediction.boxes.flatten(0, 1)
    logits = prediction.raw.flatten(0, 1)[:, 4:]
    if head.new_coords:  # the layer before has applied the logistic
        logits = logits.logit(1e-7)
    with torch.no_grad():
        slot, overlap = _assign(prediction.slots, boxes, truths, slots_each)
        # Of a truth's slots, the best learns its own overlap, and the others much less.
        best = overlap.amax(1, keepdim=True)
        merit = overlap / best.clamp(min=TINY)
        objectness = _largest_by_slot(best * merit**4, slot, len(boxes))
        weight = merit**2

    # Unlike indexing, index_select sums its gradient in a fixed order, which exact resuming needs.
    taught_boxes = boxes.index_select(0, slot.flatten()).unflatten(0, slot.shape)
    taught_classes = logits.index_select(0, slot.flatten())[:, 1:].unflatten(0, slot.shape)
    classes = torch.arange(head.classes, device=boxes.device)
    true_classes = (truths.label[:, None, None] == classes).float().expand_as(taught_classes)
    class_error = F.binary_cross_entropy_with_logits(taught_classes, true_classes, reduction="none")
    box_error = 1 - giou(taught_boxes, truths.boxes[:, None])
    return {
        "box": BOX_WEIGHT * (weight * box_error).sum(),
        "objectness": F.binary_cross_entropy_with_logits(logits[:, 0], objectness, reduction="sum"),
        "class": CLASS_WEIGHT * (weight * class_error.sum(2)).sum(),
    }


def _assign(slots: Slots, boxes: Tensor, truths: Truths, slots_each: int) -> tuple[Tensor, Tensor]:
    """Each truth's slots, and their overlaps with it: 0 for one that went to another truth."""
    slot, allowed, own_cell = (each.flatten(1) for each in _candidates(slots, truths))
    overlap = iou(boxes[slot], truths.boxes[:, None]).nan_to_num(0).clamp(min=1e-3)
    claim = (overlap + OWN_CELL_BONUS * own_cell) * allowed
    claim, chosen = claim.topk(min(slots_each, claim.shape[1]), 1)
    slot = slot.gather(1, chosen)
    overlap = overlap.gather(1, chosen)
    strongest = _largest_by_slot(claim, slot, len(boxes))
    return slot, overlap * ((claim > 0) & (claim == strongest[slot]))


def _candidates(slots: Slots, truths: Truths) -> tuple[Tensor, Tensor, Tensor]:
    """Every anchor of the four cells whose centres surround a truth's, as (truths, 4, anchors).

    It gives their slots, whether each may learn the truth, and whether its cell holds the truth.
    """
    four = torch.arange(4, device=truths.boxes.device)
    corners = torch.stack([four % 2, four // 2], 1)[:, None]
    centre = truths.boxes[:, None, None, :2] * slots.cells
    wanted = (centre - 0.5).floor() + corners
    cell = wanted.clamp(min=0).minimum(slots.cells - 1)
    misfit = (truths.boxes[:, None, None, 2:] / slots.anchors).log().abs().amax(3)
    # A truth that no anchor reaches still has its nearest.
    fits = misfit <= misfit.amin(2, keepdim=True).clamp(min=math.log(ANCHOR_REACH))
    allowed = fits & (cell == wanted).all(3)
    return slots.number(truths.image[:, None, None], cell), allowed, (cell == centre.floor()).all(3)


def _largest_by_slot(values: Tensor, slot: Tensor, slots: int) -> Tensor:
    return values.new_zeros(slots).scatter_reduce_(0, slot.flatten(), values.flatten(), "amax")
