"""A classifier's top-1 and top-k accuracy."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ..datasets.split import Split
from ..predict import Classifier
from ..vision.detections import Detections
from .matches import Matches


class Accuracy(NamedTuple):
    """The shares of the images whose class is the likeliest, and is among the `k` likeliest."""

    top1: float
    topk: float
    k: int
    images: int


def accuracy(
    split: Split, classifier: Classifier, k: int, names: list[str], numbers: NDArray[np.intp]
) -> tuple[Accuracy, Matches]:
    """`numbers` gives the place in `names` of each of the classifier's classes, or -1.

    In the table of matches, each image's likeliest class is a box around all of it.
    """
    stream = classifier.stream(map(Path, split.images), k)
    among: list[bool] = []

    def answers() -> Iterator[Detections]:
        bar = tqdm(stream, "evaluating", len(split), leave=False, unit="image", disable=None)
        for (image, result), truth in zip(bar, split.rows, strict=True):
            labels = numbers[result.class_id]
            size = (image.shape[1], image.shape[0])
            among.append(truth[0] in labels)
            best = Detections(truth[None, 1:], result.probability[:1], labels[:1], size, names)
            yield best[best.class_id >= 0]

    matches = Matches.of(split, answers(), names)
    top1 = matches.hits(0.5).sum() / len(split)
    return Accuracy(float(top1), float(np.mean(among)), k, len(split)), matches
