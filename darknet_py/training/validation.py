"""Scores a network in training, through the same Detector or Classifier that users run."""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..datasets.split import Split
from ..evaluation.detecting import detect_all
from ..evaluation.figures import Evaluation
from ..evaluation.matches import Matches
from ..evaluation.topk import accuracy
from ..models.loaded import Loaded, Spec
from ..nn.network import Network
from ..predict import Classifier, Detector
from ..vision.draw import draw
from ..vision.pixels import Image

PICTURES = 4


class Validation(NamedTuple):
    """`score` picks the best weights, and the rest is for show."""

    score: float
    details: dict[str, float]
    pictures: list[Image]
    result: Evaluation
    seconds: float  # that it took


def validate(net: Network, split: Split, names: list[str], device: str, iou: float) -> Validation:
    """The score is mAP at `iou`, or a classifier's top-1."""
    started = time.monotonic()
    model = Loaded(Spec.of(net.graph, names), net.graph, net.weights())
    if not net.graph.detects:
        classifier = Classifier(model, engine="torch", device=device)
        right, matches = accuracy(split, classifier, 5, names, np.arange(len(names)))
        result = Evaluation(matches, threshold=0)
        return Validation(right.top1, {"top-5": right.topk}, [], result, time.monotonic() - started)
    detector = Detector(model, engine="torch", device=device)
    detector.suggests_tiles = False
    result = Evaluation(Matches.of(split, detect_all(split.images, detector), names), iou)
    samples = detector.stream(map(Path, split.images[:PICTURES]))
    details = {"mAP50-95": result.map50_95}
    details |= {f"AP/{each.name}": each.ap for each in result.classes}
    pictures = [draw(image, found[:100]) for image, found in samples]
    return Validation(result.map, details, pictures, result, time.monotonic() - started)
