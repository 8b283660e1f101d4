"""Scores a network in training, through the same Detector or Classifier that users run."""

from pathlib import Path
from typing import NamedTuple

from ..datasets.dataset import Dataset
from ..evaluation import darknet, topk
from ..models.loaded import Loaded, Spec
from ..nn.network import Network
from ..predict import Classifier, Detector
from ..vision.draw import draw
from ..vision.images import Image

PICTURES = 4


class Validation(NamedTuple):
    measure: str
    score: float
    details: dict[str, float]
    pictures: list[Image]


def validate(
    net: Network, dataset: Dataset, names: list[str], device: str, iou: float
) -> Validation:
    model = Loaded(Spec.of(net.graph, names), net.graph, net.weights())
    if not net.graph.detects:
        accuracy = topk.accuracy(dataset, Classifier(model, engine="torch", device=device), 5)
        return Validation("top-1", accuracy.top1, {"top-5": accuracy.topk}, [])
    detector = Detector(model, engine="torch", device=device)
    result = darknet.score(dataset, detector, names, iou=iou)
    samples = detector.stream(map(Path, dataset.images[:PICTURES]))
    details = {f"AP/{each.name}": each.ap for each in result.classes}
    pictures = [draw(image, found[:100]) for image, found in samples]
    return Validation(f"mAP{100 * iou:g}", result.map, details, pictures)
