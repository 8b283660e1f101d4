"""Darknet's non-maximum suppression, class by class."""

import numpy as np
from numpy.typing import NDArray

from .boxes import Floats, iou_matrix, to_corners

BLOCK = 96  # boxes settled at a time, which keeps the matrices small


def suppress(
    boxes: Floats, scores: Floats, classes: NDArray[np.intp], overlap: float, exponent: float | None
) -> NDArray[np.intp]:
    """The indices of the boxes that no better box of their class overlaps, best first.

    With an `exponent` (greedynms, diounms), the distance between centres counts against the IoU.
    """
    corners = to_corners(boxes)
    waiting = np.lexsort((-scores, classes))

    def clashes(a: NDArray[np.intp], b: NDArray[np.intp]) -> NDArray[np.bool_]:
        iou = iou_matrix(corners[a], corners[b])
        clash = (iou > overlap) & (classes[a, None] == classes[b])
        if exponent is not None:
            i, j = np.nonzero(clash)
            clash[i, j] = iou[i, j] - _distance(corners[a[i]], corners[b[j]]) ** exponent > overlap
        return clash

    kept = [waiting[:0]]
    while len(waiting):
        block, waiting = waiting[:BLOCK], waiting[BLOCK:]
        beats = np.triu(clashes(block, block), 1)
        beaten = np.zeros(len(block), bool)
        for row in np.flatnonzero(beats.any(1)).tolist():
            if not beaten[row]:
                beaten |= beats[row]
        kept.append(block[~beaten])
        # Only the block's last class can go on past it.
        if rivals := np.searchsorted(classes[waiting], classes[block[-1]], "right"):
            winners = kept[-1][classes[kept[-1]] == classes[block[-1]]]
            spared = ~clashes(winners, waiting[:rivals]).any(0)
            waiting = np.concatenate([waiting[:rivals][spared], waiting[rivals:]])
    survivors = np.concatenate(kept)
    return survivors[np.argsort(-scores[survivors], kind="stable")]


def _distance(a: Floats, b: Floats) -> Floats:
    """Squared distance between centres, over the squared diagonal of the enclosing box."""
    gap = (a[:, :2] + a[:, 2:] - b[:, :2] - b[:, 2:]) / 2
    enclosing = np.maximum(a[:, 2:], b[:, 2:]) - np.minimum(a[:, :2], b[:, :2])
    return np.square(gap).sum(1) / np.square(enclosing).sum(1)
