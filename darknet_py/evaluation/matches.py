"""`Matches`: every detection beside the labelled box that it comes nearest to.

The table holds overlaps and no verdicts, so figures at any IoU derive from it. The protocol is that
of Darknet's `detector map`: a detection hits the truth of its class that it overlaps most, unless a
more confident one took that truth.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..datasets.split import Split
from ..vision.boxes import Floats, iou_matrix, to_corners
from ..vision.detections import Detections

Mask = NDArray[np.bool_]

ROW = np.dtype(
    [
        ("image", "i4"),  # its place in the split
        ("class_id", "i4"),
        ("confidence", "f4"),
        ("box", "f2", 4),  # centre x, centre y, width and height as fractions, for pictures
        ("truth", "i4"),  # the split's row of this class that it overlaps most, or -1
        ("overlap", "f4"),
        ("other_truth", "i4"),  # the same among the other classes
        ("other_overlap", "f4"),
        ("difficult_overlap", "f4"),  # with a box that is too hard to count
    ]
)
HIT, WRONG_CLASS, POOR_BOX, DUPLICATE, BACKGROUND, EXCUSED = range(6)
NEAR = 0.1  # a box that overlaps a truth less than this did not mean it


@dataclass(frozen=True, eq=False)
class Matches:
    """`rows` is a numpy table with the columns of `ROW`, by class and then by falling confidence.

    >>> matches = evaluate("my-export", "my.cfg", "my.weights").matches
    >>> false = matches.rows[~matches.hits(0.5) & (matches.rows["confidence"] > 0.25)]
    >>> [matches.split.images[number] for number in false["image"]]
    """

    rows: NDArray[Any]
    split: Split
    names: list[str]
    image_sizes: NDArray[np.intc]  # width and height of each image

    @classmethod
    def of(
        cls,
        split: Split,
        detections: Iterable[Detections],
        names: list[str],
        difficult: Split | None = None,
    ) -> Matches:
        """`detections` has one entry for each image of the split, and is read only once."""
        packed = bytearray()
        sizes = np.zeros((len(split), 2), np.intc)
        for index, found in zip(range(len(split)), detections, strict=True):
            packed += _rows_of(found, index, split, difficult).tobytes()
            sizes[index] = found.image_size
        rows = np.frombuffer(packed, ROW)
        order = np.lexsort((-rows["confidence"], rows["class_id"]))
        for column in ROW.names or ():  # one at a time, so that the table is never held twice
            rows[column] = rows[column][order]
        return cls(rows, split, names, sizes)

    @cached_property
    def truth_classes(self) -> NDArray[np.intp]:
        """Of each row of the split."""
        return self.split.rows[:, 0].astype(np.intp)

    @cached_property
    def truth_counts(self) -> NDArray[np.intp]:
        """Of each class."""
        return np.bincount(self.truth_classes, minlength=len(self.names))

    def hits(self, iou: float) -> Mask:
        """Whether each detection is the first to find its truth."""
        near = np.flatnonzero(self.rows["overlap"] > iou)
        hits = np.zeros(len(self.rows), bool)
        hits[near[np.unique(self.rows["truth"][near], return_index=True)[1]]] = True
        return hits

    def excused(self, iou: float) -> Mask:
        """Whether each detection found only a difficult box, and so counts neither way."""
        return (self.rows["overlap"] <= iou) & (self.rows["difficult_overlap"] > iou)

    def kinds(self, iou: float) -> NDArray[np.int8]:
        """What each detection is: HIT, WRONG_CLASS, POOR_BOX, DUPLICATE, BACKGROUND or EXCUSED."""
        rows = self.rows
        first_that_holds = {
            HIT: self.hits(iou),
            EXCUSED: self.excused(iou),
            DUPLICATE: rows["overlap"] > iou,
            WRONG_CLASS: rows["other_overlap"] > iou,
            POOR_BOX: rows["overlap"] > NEAR,
        }
        choices = list(map(np.int8, first_that_holds))
        return np.select(list(first_that_holds.values()), choices, np.int8(BACKGROUND))

    def found(self, chosen: Mask) -> Mask:
        """Whether each row of the split is the truth of one of the chosen detections."""
        found = np.zeros(len(self.split.rows), bool)
        found[self.rows["truth"][chosen]] = True
        return found


def _rows_of(found: Detections, index: int, split: Split, difficult: Split | None) -> NDArray[Any]:
    rows = np.zeros(len(found), ROW)
    rows["image"], rows["class_id"], rows["confidence"] = index, found.class_id, found.confidence
    rows["box"] = found.relative.clip(-100, 100)
    overlaps, same = _overlaps(found, split.labels(index))
    for prefix, wanted in ("", same), ("other_", ~same):
        among = np.pad(overlaps * wanted, [(0, 0), (1, 0)])  # the first column stands for none
        nearest = among.argmax(1)
        rows[f"{prefix}truth"] = np.where(nearest, split.starts[index] + nearest - 1, -1)
        rows[f"{prefix}overlap"] = among.max(1)
    if difficult:
        overlaps, same = _overlaps(found, difficult.labels(index))
        rows["difficult_overlap"] = (overlaps * same).max(1, initial=0)
    return rows


def _overlaps(found: Detections, truths: Floats) -> tuple[Floats, Mask]:
    """Of each detection with each truth, and whether the two have one class."""
    overlaps = iou_matrix(to_corners(found.relative), to_corners(truths[:, 1:]))
    return np.fmax(overlaps, 0), found.class_id[:, None] == truths[:, 0]
