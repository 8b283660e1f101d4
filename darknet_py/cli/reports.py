"""What `eval` prints, and the same figures for its JSON."""

from typing import Any

from ..evaluation.coco import PROTOCOL, CocoEvaluation
from ..evaluation.figures import Evaluation
from ..evaluation.topk import Accuracy

Report = tuple[str, dict[str, Any]]


def of(result: Evaluation | CocoEvaluation | Accuracy) -> Report:
    """The text, and the figures."""
    if isinstance(result, CocoEvaluation):
        return _coco(result)
    return _accuracy(result) if isinstance(result, Accuracy) else _mean_ap(result)


def _mean_ap(result: Evaluation) -> Report:
    width = max(5, *(len(each.name) for each in result.classes))
    lines = [f"protocol: {result.protocol}", f"{'class':<{width}}  truths      AP      TP      FP"]
    for name, truths, ap, true, false in result.classes:
        lines.append(f"{name:<{width}} {truths:>7} {ap:>7.2%} {true:>7} {false:>7}")
    present = [each.ap for each in result.classes if each.truths]
    if 0 < len(present) < len(result.classes):
        lines.append(
            f"the {len(present)} classes with truths average {sum(present) / len(present):.2%}"
        )
    lines += [
        f"above {result.threshold:g}: precision {result.precision:.3f}, "
        f"recall {result.recall:.3f}, F1 {result.f1:.3f}",
        _best_threshold(result),
        f"mAP50-95 {result.map50_95:.2%}",
        f"mAP{100 * result.iou:g} {result.map:.2%} on {result.images:,} images "
        f"with {result.truths:,} boxes",
    ]
    keys = "protocol map50 map50_95 map images truths iou threshold precision recall f1"
    keys += " best_threshold best_f1"
    figures = {key: getattr(result, key) for key in keys.split()}
    return "\n".join(lines), figures | {"classes": [each._asdict() for each in result.classes]}


def _best_threshold(result: Evaluation) -> str:
    return f"the best F1 is {result.best_f1:.3f}, above {result.best_threshold:g}"


def _coco(result: CocoEvaluation) -> Report:
    lines = [
        f"{name:<9} {f'{value:.2%}' if value >= 0 else '-':>7}"
        for name, value in result.figures.items()
    ]
    table = result.by_darknets_rules
    return "\n".join([f"protocol: {PROTOCOL}", *lines, _best_threshold(table)]), {
        "protocol": PROTOCOL,
        "map50": result.figures["AP50"],
        "map50_95": result.figures["AP"],
        "images": result.images,
        "truths": result.truths,
        "best_threshold": table.best_threshold,
        "best_f1": table.best_f1,
        "coco": result.figures,
    }


def _accuracy(result: Accuracy) -> Report:
    text = f"top-1 {result.top1:.2%}, top-{result.k} {result.topk:.2%} on {result.images:,} images"
    return text, result._asdict()
