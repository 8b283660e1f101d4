"""The ONNX Runtime engine, which runs an export."""

from typing import Any

import numpy as np

from ..extras import import_extra
from ..models.loaded import Exported
from .base import Array, Engine, reading_export, rgb_planes
from .plan import Plan
from .table import Choice


def open_engine(model: Plan | Exported, choice: Choice) -> Engine:
    if isinstance(model, Exported):
        with reading_export(model):
            return OnnxRuntime(model.contents)
    from .to_onnx import to_onnx

    return OnnxRuntime(to_onnx(model))


class OnnxRuntime(Engine):
    name = "onnxruntime"

    def __init__(self, model: bytes) -> None:
        runtime = import_extra("onnxruntime")
        self.session: Any = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])

    def __call__(self, pixels: Array) -> Array:
        return np.concatenate([self.run(image[None]) for image in rgb_planes(pixels)])

    def run(self, planes: Array) -> Array:
        return self.session.run(None, {"images": planes})[0]
