"""The box terms of `[yolo]`, for each pair of a slot and its truth."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...cfg.sections import Yolo
from .assignment import Matches
from .overlap import darknet_gradient, giou, iou
from .terms import Prediction, Truths


class Pairs(NamedTuple):
    """Each field has a row for each pair of a slot and the truth that it learns."""

    raw: Tensor
    box: Tensor  # as decoded, and still differentiable
    truth: Tensor
    offset: Tensor  # the predicted point within its cell
    cell: Tensor
    anchor: Tensor
    grid_size: Tensor

    @classmethod
    def of(cls, prediction: Prediction, matches: Matches, truths: Truths) -> Pairs:
        """Gathers the rows of the matches."""
        grid, slot = prediction.slots.whole, matches.slot
        within_image = slot % len(grid.cells)
        return cls(
            prediction.raw.detach().flatten(0, 1)[slot],
            prediction.boxes.flatten(0, 1).index_select(0, slot),
            truths.boxes[matches.truth],
            prediction.offsets.flatten(0, 1)[slot],
            grid.cells[within_image],
            grid.anchors[within_image],
            grid.size[within_image],
        )

    @property
    def smallness(self) -> Tensor:
        """(n, 1): from 1 for a box as large as the image to 2 for a point."""
        return 2 - self.truth[:, 2:].prod(1, keepdim=True)

    def offset_error(self, point: Tensor) -> Tensor:
        """In cells, given the true point as fractions of the image."""
        return point * self.grid_size - self.cell - self.offset

    @property
    def true_growth(self) -> Tensor:
        """The truth's size, in multiples of the anchor."""
        return self.truth[:, 2:] / self.anchor


# From a head, its pairs and their (n, 1) weights, to the summed value and each pair's delta.
BoxTerms = Callable[[Any, Pairs, Tensor], tuple[Tensor, Tensor]]


def box_terms(head: Yolo, pairs: Pairs, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The summed error and each pair's delta, by the head's `iou_loss`."""
    size = pairs.raw[:, 2:4]
    if head.iou_loss == "mse":
        wanted = (pairs.true_growth / 4).sqrt() if head.new_coords else pairs.true_growth.log()
        error = torch.cat([pairs.offset_error(pairs.truth[:, :2]), wanted - size], 1)
        weight = weight * pairs.smallness
        return (weight * error.square() / 2).sum(), weight * error
    delta = weight * darknet_gradient(pairs.box.detach(), pairs.truth, head.iou_loss)
    if not head.new_coords:
        delta[:, 2:] *= size.exp()
    return overlap_error(pairs), bounded(delta, head.max_delta)


def overlap_error(pairs: Pairs) -> Tensor:
    """The sum of 1 - IoU. It is only reported, and has no gradient."""
    return (1 - iou(pairs.box.detach(), pairs.truth).nan_to_num(0)).sum()


def bounded(delta: Tensor, bound: float) -> Tensor:
    """Within plus and minus `bound`, and 0 where it is not finite."""
    return delta.nan_to_num(0, 0, 0).clamp(-bound, bound)


def exact_giou_loss(pairs: Pairs) -> Tensor:
    """For each pair, with its true gradient."""
    return pairs.smallness[:, 0] * (1 - giou(pairs.box, pairs.truth))
