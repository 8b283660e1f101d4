"""What `eval` prints, and the same figures for its JSON."""

from typing import Any

from ..evaluation.coco import PROTOCOL, evaluate_coco
from ..evaluation.darknet import Evaluation
from ..evaluation.topk import Accuracy
from ..predict import Detector

Report = tuple[str, dict[str, Any]]


def of(result: Evaluation | Accuracy) -> Report:
    return _accuracy(result) if isinstance(result, Accuracy) else _mean_ap(result)


def _mean_ap(result: Evaluation) -> Report:
    width = max(5, *(len(each.name) for each in result.classes))
    lines = [f"protocol: {result.protocol}", f"{'class':<{width}}  truths      AP      TP      FP"]
    for name, truths, ap, true, false in result.classes:
        lines.append(f"{name:<{width}} {truths:>7} {ap:>7.2%} {true:>7} {false:>7}")
    lines += [
        f"above {result.threshold:g}: precision {result.precision:.3f}, "
        f"recall {result.recall:.3f}, F1 {result.f1:.3f}",
        f"mAP{100 * result.iou:g} {result.map:.2%} on {result.images:,} images "
        f"with {result.truths:,} boxes",
    ]
    keys = "protocol map50 map images truths iou threshold precision recall f1"
    figures = {key: getattr(result, key) for key in keys.split()}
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


def _accuracy(result: Accuracy) -> Report:
    text = f"top-1 {result.top1:.2%}, top-{result.k} {result.topk:.2%} on {result.images:,} images"
    return text, result._asdict()
