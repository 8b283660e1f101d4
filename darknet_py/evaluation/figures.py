"""The figures that derive from a table of matches: AP, precision, recall and F1."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..vision.boxes import Floats
from .matches import Mask, Matches

IOUS = np.arange(50, 100, 5) / 100  # that mAP50-95 averages over
THRESHOLDS = np.arange(1, 100) / 100  # that the best F1 is sought among


class ClassResult(NamedTuple):
    """One line of the per-class table."""

    name: str
    truths: int
    ap: float
    true_positives: int  # these two count the detections above `Evaluation.threshold`
    false_positives: int


class Ranking(NamedTuple):
    """All that AP depends on: detections by class, and then by falling confidence."""

    class_id: NDArray[np.intc]
    hits: Mask

    def by_class(self, classes: int) -> Iterator[Mask]:
        """The hits of each class."""
        bounds = np.searchsorted(self.class_id, np.arange(1, classes, dtype=np.intc))
        return iter(np.split(self.hits, bounds))

    def average_precisions(self, truths: NDArray[np.intp], points: int = 0) -> Floats:
        """Of each class, given its number of truths."""
        pairs = zip(self.by_class(len(truths)), truths, strict=True)
        return np.array([average_precision(hits, count, points) for hits, count in pairs])


class Curves(NamedTuple):
    """Over all classes, at each of `THRESHOLDS`."""

    precision: Floats
    recall: Floats
    f1: Floats


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A detector's scores, as fractions. `matches` is the table that they derive from."""

    matches: Matches = field(repr=False)
    iou: float = 0.5
    points: int = 0  # of recall that AP is read at; 0 is the exact area
    threshold: float = 0.25  # for precision, recall and the counts

    def ranking(self, iou: float) -> Ranking:
        """Of the detections that count at this overlap."""
        counted = ~self.matches.excused(iou)
        return Ranking(self.matches.rows["class_id"][counted], self.matches.hits(iou)[counted])

    def average_precisions(self, iou: float) -> Floats:
        """Of each class. One without truths has 0, as in Darknet."""
        return self.ranking(iou).average_precisions(self.matches.truth_counts, self.points)

    @cached_property
    def classes(self) -> list[ClassResult]:
        """In the order of the names."""
        matches, labels = self.matches, self.matches.rows["class_id"]
        true, false = (
            np.bincount(labels[self._shown & chosen], minlength=len(matches.names)).tolist()
            for chosen in (self._hits, ~self._hits)
        )
        precisions = self.average_precisions(self.iou).tolist()
        columns = matches.names, matches.truth_counts.tolist(), precisions, true, false
        return [ClassResult(*row) for row in zip(*columns, strict=True)]

    @property
    def map(self) -> float:
        """The mean over all classes, at the overlap `iou`."""
        return float(np.mean([each.ap for each in self.classes]))

    @cached_property
    def map50(self) -> float:
        """At an overlap of 0.5, whatever `iou` is."""
        return float(self.average_precisions(0.5).mean())

    @cached_property
    def ap50_95(self) -> Floats:
        """Each class's mean AP over the overlaps 0.5, 0.55, ... 0.95."""
        return np.mean([self.average_precisions(iou) for iou in IOUS], 0)

    @property
    def map50_95(self) -> float:
        """It rewards tight boxes."""
        return float(self.ap50_95.mean())

    @cached_property
    def curves(self) -> Curves:
        """Precision, recall and F1 by the threshold."""
        confidence, counted = self.matches.rows["confidence"], ~self.matches.excused(self.iou)
        true, shown = _count_above(confidence[self._hits]), _count_above(confidence[counted])
        f1 = 2 * true / np.maximum(shown + self.truths, 1)
        return Curves(true / np.maximum(shown, 1), true / max(self.truths, 1), f1)

    @property
    def best_f1(self) -> float:
        """At `best_threshold`."""
        return float(self.curves.f1.max())

    @property
    def best_threshold(self) -> float:
        """The one with the best F1, or the middle one of several."""
        best = THRESHOLDS[self.curves.f1 == self.best_f1]
        return float(best[len(best) // 2]) if self.best_f1 else self.threshold

    def precision_by_recall(self, points: int = 101) -> Floats:
        """(classes, points): the best precision at each of evenly spaced recalls, or beyond it."""
        truths = self.matches.truth_counts
        pairs = zip(self.ranking(self.iou).by_class(len(truths)), truths, strict=True)
        return np.array([precision_at_recalls(hits, count, points) for hits, count in pairs])

    @property
    def images(self) -> int:
        """How many were scored."""
        return len(self.matches.split)

    @property
    def detections(self) -> int:
        """How many count, at any confidence."""
        return int(np.count_nonzero(~self.matches.excused(self.iou)))

    @property
    def truths(self) -> int:
        """The number of labelled boxes."""
        return len(self.matches.split.rows)

    @property
    def true_positives(self) -> int:
        """Above `threshold`."""
        return sum(each.true_positives for each in self.classes)

    @property
    def false_positives(self) -> int:
        """Above `threshold`."""
        return sum(each.false_positives for each in self.classes)

    @property
    def precision(self) -> float:
        """The share of the detections above `threshold` that are right."""
        return self.true_positives / max(self.true_positives + self.false_positives, 1)

    @property
    def recall(self) -> float:
        """The share of the truths that are found above `threshold`."""
        return self.true_positives / max(self.truths, 1)

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return 2 * self.precision * self.recall / (self.precision + self.recall or 1)

    @property
    def average_iou(self) -> float:
        """Over the detections above `threshold`, with false ones as 0."""
        total = self.matches.rows["overlap"][self._shown & self._hits].sum(dtype=float)
        return float(total / max(self._shown.sum(), 1))

    @property
    def protocol(self) -> str:
        """In words."""
        area = f"{self.points} recall points" if self.points else "area under the curve"
        return f"Darknet's detector map: IoU above {self.iou:g}, {area}, every class counted"

    @cached_property
    def _hits(self) -> Mask:
        return self.matches.hits(self.iou)

    @cached_property
    def _shown(self) -> Mask:
        return (self.matches.rows["confidence"] > self.threshold) & ~self.matches.excused(self.iou)

    def __repr__(self) -> str:
        return f"Evaluation(map50={self.map50:.4f}, map50_95={self.map50_95:.4f})"


def average_precision(hits: Mask, truths: int, points: int = 0) -> float:
    """`hits` says of each detection, best first, whether it found a new truth."""
    if points:
        return float(precision_at_recalls(hits, truths, points).mean())
    return float(_precision_at_hits(hits).sum() / truths) if truths else 0.0


def precision_at_recalls(hits: Mask, truths: int, points: int) -> Floats:
    """At `points` even steps of recall from 0 to 1. It is 0 where that recall is never reached."""
    precisions = _precision_at_hits(hits)
    hits_needed = -(-np.arange(points) * truths // (points - 1))
    return np.append(precisions, 0)[(hits_needed - 1).clip(0, len(precisions))]


def _precision_at_hits(hits: Mask) -> Floats:
    """At each hit: the best precision there, or further down the list."""
    ranks = np.flatnonzero(hits) + 1
    return np.maximum.accumulate((np.arange(1, len(ranks) + 1) / ranks)[::-1])[::-1]


def _count_above(confidences: Floats) -> NDArray[np.intp]:
    """For each of `THRESHOLDS`."""
    steps = THRESHOLDS.astype(np.float32)
    return len(confidences) - np.searchsorted(np.sort(confidences), steps, "right")
