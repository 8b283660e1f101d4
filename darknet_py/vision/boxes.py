"""Boxes are (n, 4), as centres (x, y, width, height) or as corners (x1, y1, x2, y2)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]


def to_corners(centres: Floats) -> Floats:
    """From centres, in the same unit."""
    half = centres[:, 2:] / 2
    return np.concatenate([centres[:, :2] - half, centres[:, :2] + half], 1)


def to_centres(corners: Floats) -> Floats:
    """From corners, in the same unit."""
    low, high = corners[:, :2], corners[:, 2:]
    return np.concatenate([(low + high) / 2, high - low], 1)


def iou_matrix(a: Floats, b: Floats) -> Floats:
    """The IoU of each of the corners `a` with each of the corners `b`."""
    a_x1, a_y1, a_x2, a_y2 = a.T[:, :, None]
    b_x1, b_y1, b_x2, b_y2 = np.ascontiguousarray(b.T)
    with np.errstate(invalid="ignore", over="ignore"):  # an untrained model predicts infinite sizes
        shared = np.maximum(np.minimum(a_x2, b_x2) - np.maximum(a_x1, b_x1), 0)
        shared *= np.maximum(np.minimum(a_y2, b_y2) - np.maximum(a_y1, b_y1), 0)
        union = (a_x2 - a_x1) * (a_y2 - a_y1) + (b_x2 - b_x1) * (b_y2 - b_y1) - shared
        return shared / np.maximum(union, 1e-30)


def shape_iou(a: Floats, b: Floats) -> Floats:
    """The IoU of each of the sizes `a` (n, 2) with each of `b` (m, 2), when centred alike."""
    shared = np.minimum(a[:, :1], b[:, 0]) * np.minimum(a[:, 1:], b[:, 1])
    return shared / (a.prod(1)[:, None] + b.prod(1) - shared)
