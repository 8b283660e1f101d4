"""Runs a detector over the images that are to be scored."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from ..datasets.dataset import Meeting
from ..errors import DarknetError
from ..predict import Detector
from ..vision.detections import Detections

CANDIDATE_THRESHOLD = 0.005  # as in Darknet's `detector map`


def detect_all(
    images: list[str], detector: Detector, threshold: float = CANDIDATE_THRESHOLD, nms: float = 0.45
) -> Iterator[Detections]:
    """An image that cannot be read stops it, since a score over some of them would mislead."""
    stream = detector.stream(map(Path, images), threshold, nms, on_error=_stop)
    for _, found in tqdm(
        stream, "evaluating", len(images), leave=False, unit="image", disable=None
    ):
        yield found


def renumbered(found: Detections, meeting: Meeting) -> Detections:
    """With the dataset's classes, and without those that only the model has."""
    found = replace(found, class_id=meeting.numbers[found.class_id], class_names=meeting.names)
    return found[found.class_id >= 0]


def _stop(error: DarknetError) -> None:
    raise error
