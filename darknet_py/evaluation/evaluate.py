"""`evaluate`: mAP for a detector, and accuracy for a classifier."""

from typing import Any

from ..errors import UsageError, refuse_unused
from ..files import StrPath
from ..models.model import AnyCfg, AnyWeights
from ..models.names import Names
from ..predict import Classifier, Detector, predictor_for
from .darknet import Evaluation, evaluate_detector
from .topk import Accuracy, evaluate_classifier


def evaluate(
    data: StrPath,
    detector: Detector | Classifier | AnyCfg,
    weights: AnyWeights = None,
    *,
    names: Names = None,
    iou: float | None = None,
    points: int | None = None,
    threshold: float | None = None,
) -> Evaluation | Accuracy:
    """Score a `Detector`, a `Classifier` or any model on the `valid` list of a .data file.

    `iou` (0.5) is the overlap that makes a hit, and `points` (0, the exact area) the number of
    recall points. `threshold` (0.25) affects precision and recall, and not mAP.

    >>> evaluate("obj.data", "my.cfg", "my.weights").map50
    """
    if not isinstance(detector, Detector | Classifier):
        detector = predictor_for(detector, weights, names=names)
    elif weights is not None or names is not None:
        raise UsageError(f"a {type(detector).__name__} has its weights and names already")
    options: dict[str, Any] = {"iou": iou, "points": points, "threshold": threshold}
    if isinstance(detector, Classifier):
        refuse_unused("on a classifier", **options)
        return evaluate_classifier(data, detector)
    return evaluate_detector(data, detector, **{k: v for k, v in options.items() if v is not None})
