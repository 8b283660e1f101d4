"""What `eval` prints, and the same figures for its JSON."""

from typing import Any

from ..evaluation.coco import PROTOCOL, evaluate_coco
from ..evaluation.darknet import evaluate
from ..evaluation.topk import evaluate_classifier
from ..predict import Classifier, Detector

Report = tuple[str, dict[str, Any]]


def darknet(data: str, detector: Detector, iou: float, points: int, threshold: float) -> Report:
    result = evaluate(data, detector, iou=iou, points=points, threshold=threshold)
    width = max(5, *(len(each.name) for each in result.classes))
    lines = [f"protocol: {result.protocol}", f"{'class':<{width}}  truths      AP      TP      FP"]
    for name, truths, ap, true, false in result.classes:
        lines.append(f"{name:<{width}} {truths:>7} {ap:>7.2%} {true:>7} {false:>7}")
    lines += [
        f"above {threshold:g}: precision {result.precision:.3f}, "
        f"recall {result.recall:.3f}, F1 {result.f1:.3f}",
        f"mAP{100 * iou:g} {result.map50:.2%} on {result.images:,} images "
        f"with {result.truths:,} boxes",
    ]
    keys = "protocol", "map50", "images", "truths", "iou", "threshold", "precision", "recall", "f1"
    figures = {key: getattr(result, key) for key in keys}
    return "\n".join(lines), figures | {"classes": [each._asdict() for each in result.classes]}


def coco(data: str, detector: Detector, instances: str) -> Report:
    result = evaluate_coco(data, detector, instances)
    lines = [
        f"{name:<9} {f'{value:.2%}' if value >= 0 else '-':>7}"
        for name, value in result.figures.items()
    ]
    counts = {"map50": result.figures["AP50"], "images": result.images, "truths": result.truths}
    return "\n".join([f"protocol: {PROTOCOL}", *lines]), {
        "protocol": PROTOCOL,
        **counts,
        "coco": result.figures,
    }


def accuracy(data: str, classifier: Classifier) -> Report:
    result = evaluate_classifier(data, classifier)
    text = f"top-1 {result.top1:.2%}, top-{result.k} {result.topk:.2%} on {result.images:,} images"
    return text, result._asdict()
