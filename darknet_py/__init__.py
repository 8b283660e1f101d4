"""Run, edit and train Darknet models.

Each name is imported on first use, so that reading a cfg never pays for torch or OpenCV.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .cfg.syntax import Cfg as Cfg
    from .checking import check as check
    from .datasets.convert import convert as convert
    from .editing.edit import edit as edit
    from .editing.transfer import transfer as transfer
    from .errors import DarknetError as DarknetError
    from .errors import Problem as Problem
    from .evaluation.evaluate import evaluate as evaluate
    from .exporting import export as export
    from .network import Darknet as Darknet
    from .plugins import activation as activation
    from .plugins import section as section
    from .predict import Classifier as Classifier
    from .predict import Detector as Detector
    from .training.train import train as train
    from .vision.detections import Detections as Detections
    from .vision.draw import draw as draw

__version__ = "0.2.0"

_HOMES = {
    "Cfg": "cfg.syntax",
    "Classifier": "predict",
    "Darknet": "network",
    "DarknetError": "errors",
    "Detections": "vision.detections",
    "Detector": "predict",
    "Problem": "errors",
    "activation": "plugins",
    "check": "checking",
    "convert": "datasets.convert",
    "draw": "vision.draw",
    "edit": "editing.edit",
    "evaluate": "evaluation.evaluate",
    "export": "exporting",
    "section": "plugins",
    "train": "training.train",
    "transfer": "editing.transfer",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
