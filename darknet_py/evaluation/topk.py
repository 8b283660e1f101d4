"""A classifier's top-1 and top-k accuracy."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..cfg.datafile import DataFile
from ..datasets.dataset import Dataset, load_classes
from ..files import StrPath
from ..predict import Classifier


class Accuracy(NamedTuple):
    top1: float
    topk: float
    k: int
    images: int


def evaluate_classifier(data: StrPath, classifier: Classifier, k: int | None = None) -> Accuracy:
    file = DataFile.read(data)
    dataset = load_classes(file, "valid", len(classifier.names))
    return accuracy(dataset, classifier, k or file.count("top") or 5)


def accuracy(dataset: Dataset, classifier: Classifier, k: int) -> Accuracy:
    stream = classifier.stream(map(Path, dataset.images), k)
    bar = tqdm(stream, "evaluating", len(dataset), leave=False, unit="image", disable=None)
    right = np.array([result.class_id for _, result in bar]) == dataset.rows[:, :1]
    return Accuracy(float(right[:, 0].mean()), float(right.any(1).mean()), k, len(dataset))
