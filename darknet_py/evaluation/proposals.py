"""The figures of Darknet's `detector recall`: how many objects get a box, of whatever class."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ..datasets.split import Split
from ..engines.base import Engine
from ..predict.base import Picture, Step
from ..predict.detector import Detector, Sieve, to_detections
from ..predict.fit import fit_all, size_of
from ..vision.boxes import iou_matrix, to_corners
from ..vision.detections import Detections
from .detecting import detect_all

THRESHOLD, NMS, IOU = 0.001, 0.4, 0.5  # fixed in Darknet
BOX_GATE_GATE = [0, 1, 2, 3, 4, 4]  # the columns of a candidate whose only score is its gate


class Proposer(Detector):
    """Finds boxes of the one class "object", ranked by objectness and suppressed by plain IoU."""

    def _step(self, sieve: Sieve, keep_pictures: bool = False) -> Step[Detections]:
        spec = replace(self.spec, names=["object"], nms_exponent=None)

        def propose(engine: Engine, batch: list[Picture]) -> list[Detections]:
            pixels = fit_all([image for image, _ in batch], spec)
            candidates = engine.candidates(pixels, sieve.threshold)
            return [
                to_detections(rows[:, BOX_GATE_GATE], spec, size_of(image), sieve, origin)
                for rows, (image, origin) in zip(candidates, batch, strict=True)
            ]

        return propose


class Tally(NamedTuple):
    """Sums over the images so far."""

    proposals: int = 0
    truths: int = 0
    found: int = 0  # truths that a proposal overlaps by more than `IOU`
    overlap: float = 0.0  # of each truth with its best proposal


def running_tallies(split: Split, proposer: Proposer) -> Iterator[Tally]:
    """One after each image."""
    tally = Tally()
    for index, proposals in enumerate(detect_all(split.images, proposer, THRESHOLD, NMS)):
        truths = to_corners(split.labels(index)[:, 1:])
        best = iou_matrix(truths, to_corners(proposals.relative)).max(1, initial=0)
        tally = Tally(
            tally.proposals + len(proposals),
            tally.truths + len(truths),
            tally.found + int((best > IOU).sum()),
            tally.overlap + float(best.sum()),
        )
        yield tally
