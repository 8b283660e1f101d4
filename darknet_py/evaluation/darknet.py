"""Mean average precision, by the protocol of Darknet's `detector map`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ..cfg.datafile import DataFile
from ..datasets.dataset import Dataset, load_boxes
from ..errors import DarknetError, Problem
from ..files import StrPath
from ..predict import Detector
from ..vision.boxes import Floats, iou_matrix, to_corners
from ..vision.detections import Detections

CANDIDATE_THRESHOLD = 0.005


class ClassResult(NamedTuple):
    name: str
    truths: int
    ap: float
    true_positives: int  # these two count the detections above `Evaluation.threshold`
    false_positives: int


@dataclass(frozen=True)
class Evaluation:
    classes: list[ClassResult]
    images: int
    detections: int
    average_iou: float  # over the detections above `threshold`, with false ones as 0
    iou: float
    points: int
    threshold: float
    map50: float  # at an overlap of 0.5, whatever `iou` is

    @property
    def map(self) -> float:
        """The mean over all classes, at the overlap `iou`."""
        return float(np.mean([each.ap for each in self.classes]))

    @property
    def truths(self) -> int:
        return sum(each.truths for each in self.classes)

    @property
    def true_positives(self) -> int:
        return sum(each.true_positives for each in self.classes)

    @property
    def false_positives(self) -> int:
        return sum(each.false_positives for each in self.classes)

    @property
    def precision(self) -> float:
        return self.true_positives / max(self.true_positives + self.false_positives, 1)

    @property
    def recall(self) -> float:
        return self.true_positives / max(self.truths, 1)

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / (self.precision + self.recall or 1)

    @property
    def protocol(self) -> str:
        area = f"{self.points} recall points" if self.points else "area under the curve"
        return f"Darknet's detector map: IoU above {self.iou:g}, {area}, every class counted"


def evaluate_detector(
    data: StrPath, detector: Detector, *, iou: float = 0.5, points: int = 0, threshold: float = 0.25
) -> Evaluation:
    """Score the `valid` list of a .data file. `threshold` affects precision and recall, not mAP."""
    if not 0 < iou < 1 or points == 1 or points < 0:
        raise DarknetError(
            f"iou={iou} must lie between 0 and 1, and points={points} be 0 or over 1"
        )
    file, classes = DataFile.read(data), len(detector.names)
    dataset = load_boxes(file, file.validation_split, classes)
    names = file.class_names(detector.names)
    difficult = load_boxes(file, "difficult", classes) if "difficult" in file.lines else None
    if difficult and len(difficult) != len(dataset):
        message = "this list must have one line for each line of the valid list"
        raise DarknetError(Problem(file.file("difficult"), None, message))
    return score(dataset, detector, names, difficult, iou, points, threshold)


def detect_all(
    images: list[str], detector: Detector, threshold: float, nms: float = 0.45
) -> Iterator[Detections]:
    stream = detector.stream(map(Path, images), threshold, nms, on_error=_stop)
    for _, found in tqdm(
        stream, "evaluating", len(images), leave=False, unit="image", disable=None
    ):
        yield found


def _stop(error: DarknetError) -> None:
    raise error  # a score over some of the images would mislead


def score(
    dataset: Dataset,
    detector: Detector,
    names: list[str],
    difficult: Dataset | None = None,
    iou: float = 0.5,
    points: int = 0,
    threshold: float = 0.25,
) -> Evaluation:
    tables: dict[float, list[Floats]] = {iou: [], 0.5: []}
    for index, found in enumerate(detect_all(dataset.images, detector, CANDIDATE_THRESHOLD)):
        excused = difficult.labels(index) if difficult else dataset.rows[:0]
        for overlap, parts in tables.items():
            parts.append(_matches(found, dataset.labels(index), excused, overlap))

    truths = np.bincount(dataset.rows[:, 0].astype(int), minlength=len(names)).tolist()
    joined = {overlap: np.concatenate(parts) for overlap, parts in tables.items()}
    classes = {o: _by_class(table, names, truths, points, threshold) for o, table in joined.items()}
    map50 = float(np.mean([each.ap for each in classes[0.5]]))
    confident = joined[iou][joined[iou][:, 1] > threshold]
    average_iou = float(confident[:, 2].mean()) if len(confident) else 0.0
    return Evaluation(
        classes[iou], len(dataset), len(joined[iou]), average_iou, iou, points, threshold, map50
    )


def _matches(found: Detections, truths: Floats, difficult: Floats, iou: float) -> Floats:
    """A row of class, confidence and overlap for each detection. A false one overlaps by 0."""
    truth, overlap = _nearest(found, truths, iou)
    # The best detection of a truth takes it, and later ones do not fall back to another.
    first = np.zeros(len(found), bool)
    first[np.unique(truth, return_index=True)[1]] = True
    counted = (truth >= 0) | (_nearest(found, difficult, iou)[0] < 0)
    columns = found.class_id, found.confidence, overlap * (first & (truth >= 0))
    return np.column_stack(columns).astype(np.float32)[counted]


def _by_class(
    table: Floats, names: list[str], truths: list[int], points: int, threshold: float
) -> list[ClassResult]:
    label, confidence, overlap = table[np.lexsort((-table[:, 1], table[:, 0]))].T
    bounds = np.searchsorted(label, np.arange(len(names) + 1))
    classes = []
    for name, count, start, end in zip(names, truths, bounds[:-1], bounds[1:], strict=True):
        hits = overlap[start:end] > 0
        shown = hits[confidence[start:end] > threshold]
        ap = average_precision(hits, count, points)
        classes.append(ClassResult(name, count, ap, int(shown.sum()), int((~shown).sum())))
    return classes


def _nearest(found: Detections, rows: Floats, iou: float) -> tuple[NDArray[np.intp], Floats]:
    """For each detection, the truth of its class that it overlaps most (or -1), and by how much."""
    if not len(rows):
        return np.full(len(found), -1), np.zeros(len(found))
    overlaps = iou_matrix(to_corners(found.relative), to_corners(rows[:, 1:]))
    overlaps = np.where((found.class_id[:, None] == rows[:, 0]) & (overlaps > iou), overlaps, 0)
    best = overlaps.max(1)
    return np.where(best > 0, overlaps.argmax(1), -1), best


def average_precision(hits: NDArray[np.bool_], truths: int, points: int = 0) -> float:
    """`hits` says of each detection, best first, whether it found a new truth."""
    if not truths or not len(hits):
        return 0.0
    found = hits.cumsum()
    envelope = np.maximum.accumulate((found / np.arange(1, len(hits) + 1))[::-1])[::-1]
    if not points:
        return float(envelope[hits].sum() / truths)
    reached = np.searchsorted(found * (points - 1), np.arange(points) * truths)
    return float(np.append(envelope, 0)[reached].mean())
