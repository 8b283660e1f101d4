"""`Detector` and `Classifier`: frame, fit, engine, and back to the image."""

from typing import Any

from ..errors import refuse_unused
from ..models.model import AnyCfg, AnyWeights
from ..models.names import Names
from ..vision.geometry import Size
from .base import planned
from .classifier import Classifier
from .detector import Detector

__all__ = ["Classifier", "Detector", "predictor_for"]


def predictor_for(
    cfg: AnyCfg,
    weights: AnyWeights = None,
    *,
    names: Names = None,
    letterbox: bool | None = None,
    size: Size | None = None,
    tile: Size | bool = False,
    **engine: Any,
) -> Detector | Classifier:
    """A `Detector` or a `Classifier`, whichever the model is."""
    model = planned(cfg, weights, names, letterbox, size)
    if model.spec.detects:
        return Detector(model, tile=tile, **engine)
    refuse_unused("on a classifier", tile=tile)
    return Classifier(model, **engine)
