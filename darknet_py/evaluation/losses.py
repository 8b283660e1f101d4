"""Where the mAP goes: how much would be gained if one kind of error were mended.

The kinds follow TIDE (Bolya and others, 2020). Each gain is measured alone, so they do not add up.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..vision.boxes import Floats
from .figures import Evaluation, Ranking
from .matches import BACKGROUND, DUPLICATE, EXCUSED, HIT, POOR_BOX, WRONG_CLASS, Mask

SIDES = 0, 16, 32, 96, np.inf  # bounds of the size groups, in pixels of the network's input
SIZE_NAMES = "under 16", "16 to 32", "32 to 96", "over 96"


class Loss(NamedTuple):
    """`errors` counts above the evaluation's threshold, and `gain` covers every confidence."""

    name: str
    errors: int
    gain: float


class SizeLoss(NamedTuple):
    """`gain` comes from mending every error with objects of this size."""

    name: str
    truths: int
    recall: float
    gain: float


@dataclass(frozen=True)
class Losses:
    """The errors of one evaluation.

    >>> Losses(evaluate("my-export", "my.cfg", "my.weights")).by_kind
    """

    result: Evaluation

    @cached_property
    def kinds(self) -> NDArray[np.int8]:
        """Of each detection."""
        return self.result.matches.kinds(self.result.iou)

    @cached_property
    def shown(self) -> Mask:
        """Whether each detection is above the threshold, and counts."""
        above = self.result.matches.rows["confidence"] > self.result.threshold
        return above & (self.kinds != EXCUSED)

    @cached_property
    def unseen(self) -> Mask:
        """Whether each truth is without a hit above the threshold."""
        return ~self.result.matches.found(self.shown & (self.kinds == HIT))

    @cached_property
    def by_kind(self) -> list[Loss]:
        """Wrong class, poor box, duplicate, background and miss."""
        kinds = {
            "wrong class": WRONG_CLASS,
            "poor box": POOR_BOX,
            "duplicate": DUPLICATE,
            "background": BACKGROUND,
        }
        losses = [
            Loss(name, int((self.shown & (self.kinds == kind)).sum()), self._mending(kind))
            for name, kind in kinds.items()
        ]
        # A miss is a truth that no other error accounts for.
        missed = ~self._aimed_at(self.kinds != EXCUSED)
        gain = self._gain(False, self.result.matches.truth_classes[missed])
        return [*losses, Loss("miss", int((~self._aimed_at(self.shown)).sum()), gain)]

    def by_size(self, scales: Floats) -> list[SizeLoss]:
        """`scales` has the width and height that each image takes in the network's input."""
        matches = self.result.matches
        rows, split = matches.rows, matches.split
        areas = scales.prod(1).astype(np.float32)
        truth_areas = split.rows[:, 3:].prod(1) * np.repeat(areas, np.diff(split.starts))
        box_areas = rows["box"][:, 2:].prod(1, np.float32) * areas[rows["image"]]
        missed, losses = ~matches.found(self.kinds == HIT), []
        for name, low, high in zip(SIZE_NAMES, SIDES, SIDES[1:], strict=False):
            truths = (truth_areas >= low**2) & (truth_areas < high**2)
            false = (box_areas >= low**2) & (box_areas < high**2) & (self.kinds != HIT)
            gain = self._gain(false, matches.truth_classes[truths & missed])
            count = int(truths.sum())
            recall = (truths & ~self.unseen).sum() / max(count, 1)
            losses.append(SizeLoss(name, count, float(recall), gain))
        return losses

    @cached_property
    def _aims(self) -> NDArray[np.intc]:
        """The truth that each detection is taken to mean, or -1."""
        rows = self.result.matches.rows
        aims = np.where(self.kinds == WRONG_CLASS, rows["other_truth"], rows["truth"])
        return np.where(self.kinds == BACKGROUND, -1, aims)

    def _aimed_at(self, chosen: Mask) -> Mask:
        aims = self._aims[chosen]
        return np.isin(np.arange(self.result.truths), aims[aims >= 0])

    def _mending(self, kind: int) -> float:
        """Of the errors that mean a truth without a hit, the most confident becomes its hit."""
        matches = self.result.matches
        wrong = self.kinds == kind
        candidates = np.flatnonzero(wrong & (self._aims >= 0))
        candidates = candidates[~matches.found(self.kinds == HIT)[self._aims[candidates]]]
        confidence = matches.rows["confidence"]
        candidates = candidates[np.argsort(-confidence[candidates], kind="stable")]
        truths, first = np.unique(self._aims[candidates], return_index=True)
        return self._gain(wrong, matches.truth_classes[truths], confidence[candidates[first]])

    def _gain(
        self,
        removed: Mask | bool,
        added: NDArray[np.intp],
        confidence: Floats | None = None,
    ) -> float:
        """In mAP, without the `removed` detections and with hits of the `added` classes.

        The new hits have the given `confidence`, or else the highest.
        """
        result, rows = self.result, self.result.matches.rows
        kept = (self.kinds != EXCUSED) & np.logical_not(removed)
        labels = rows["class_id"][kept]
        hits = self.kinds[kept] == HIT
        # This key sorts by class and then by falling confidence, as the table is sorted.
        new = np.sort(2.0 * added - (1 if confidence is None else confidence))
        places = np.searchsorted(2.0 * labels - rows["confidence"][kept], new)
        labels = np.insert(labels, places, np.sort(added))
        hits = np.insert(hits, places, True)
        precisions = Ranking(labels, hits).average_precisions(
            result.matches.truth_counts, result.points
        )
        return max(float(precisions.mean()) - result.map, 0.0)
