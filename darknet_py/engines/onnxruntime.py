"""The ONNX Runtime engine, which runs an export."""

from typing import Any

import numpy as np

from ..extras import import_extra
from ..models.loaded import Exported
from .base import Array, Engine, reading_export, rgb_planes
from .plan import Plan
from .table import Choice


def open_engine(model: Plan | Exported, choice: Choice) -> Engine:
    """A model that is not an export is first made one, in memory."""
    if isinstance(model, Exported):
        with reading_export(model):
            return OnnxRuntime(model.contents)
    from .to_onnx import to_onnx

    return OnnxRuntime(to_onnx(model))


class OnnxRuntime(Engine):
    """It takes the contents of an .onnx file."""

    name = "onnxruntime"

    def __init__(self, model: bytes) -> None:
        runtime = import_extra("onnxruntime")
        self.session: Any = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])

    def __call__(self, pixels: Array) -> Array:
        return np.concatenate([self.run(image[None]) for image in rgb_planes(pixels)])

    def run(self, planes: Array) -> Array:
        """On the network's own input, (N, C, H, W) RGB in 0..1."""
        return self.session.run(None, {"images": planes})[0]
