"""Fits anchors to a dataset's boxes, by k-means with IoU as the likeness."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..cfg.edit.anchors import rounded
from ..cfg.sections.heads import Anchor
from ..errors import DarknetError
from ..vision.boxes import Floats, shape_iou
from ..vision.geometry import Placement, Size
from .split import Split

MOST_BOXES = 20_000  # a sample this large settles the anchors to a pixel
RESTARTS, ROUNDS = 8, 100


class Coverage(NamedTuple):
    """How well some anchors fit some boxes."""

    mean_iou: float  # of each box with its best anchor
    recall: float  # the share of boxes that some anchor overlaps by more than half

    @classmethod
    def of(cls, sizes: Floats, anchors: Sequence[Anchor] | Floats) -> Coverage:
        """Both are rows of width and height."""
        best = shape_iou(sizes, np.array(anchors, float)).max(1)
        return cls(float(best.mean()), float((best > 0.5).mean()))

    def __str__(self) -> str:
        return f"mean IoU {self.mean_iou:.1%}, best possible recall {self.recall:.1%}"


def box_sizes(split: Split, canvas: Size, letterbox: bool) -> Floats:
    """Width and height of every box, in pixels of the network's input."""
    if not letterbox:
        return split.rows[:, 3:] * np.array(canvas, float)
    inner = [Placement.of((w, h), canvas, "letterbox").inner for w, h in split.sizes.tolist()]
    return split.rows[:, 3:] * np.repeat(np.array(inner, float), np.diff(split.starts), 0)


def cluster(sizes: Floats, count: int, seed: int = 0) -> Floats:
    """`count` sizes, from the smallest area to the largest."""
    random = np.random.default_rng(seed)
    sizes = random.permutation(sizes)[:MOST_BOXES]
    distinct = len(np.unique(sizes.round(4), axis=0))
    if not 0 < count <= distinct:
        raise DarknetError(f"cannot fit {count} anchors to boxes of {distinct} different sizes")
    tries = (_k_means(sizes, count, random) for _ in range(RESTARTS))
    best = max(tries, key=lambda centres: Coverage.of(sizes, centres).mean_iou)
    return best[np.argsort(best.prod(1))]


def fit_anchors(sizes: Floats, count: int, seed: int = 0) -> list[Anchor]:
    """As `cluster`, in whole pixels and with no two alike."""
    anchors: list[Anchor] = []
    for width, height in cluster(sizes, count, seed).tolist():
        anchors.append(rounded(width, height, anchors))
    return anchors


def _k_means(sizes: Floats, count: int, random: np.random.Generator) -> Floats:
    centres = sizes[[random.integers(len(sizes))]]
    while len(centres) < count:  # k-means++: start far from one another
        odds = (1 - shape_iou(sizes, centres).max(1)) ** 2 + 1e-18
        centres = np.vstack([centres, random.choice(sizes, p=odds / odds.sum())])
    for _ in range(ROUNDS):
        nearest = shape_iou(sizes, centres).argmax(1)
        members = np.bincount(nearest, minlength=count)[:, None]
        sums = np.stack([np.bincount(nearest, side, count) for side in sizes.T], 1)
        before = centres
        centres = np.where(members, sums / members.clip(1), centres)
        if np.allclose(before, centres, rtol=1e-3):
            break
    return centres
