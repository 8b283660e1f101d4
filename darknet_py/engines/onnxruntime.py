"""The ONNX Runtime engine, which runs an export."""

from typing import Any

import numpy as np

from ..errors import DarknetError
from .base import Array, Engine, import_extra, rgb_planes


class OnnxRuntime(Engine):
    name = "onnxruntime"

    def __init__(self, model: bytes, precision: str = "float32") -> None:
        if precision != "float32":
            raise DarknetError(f"the onnxruntime engine has no {precision}")
        runtime = import_extra("onnxruntime")
        self.session: Any = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self.session.get_modelmeta().custom_metadata_map)

    def __call__(self, pixels: Array) -> Array:
        return np.concatenate([self.run(image[None]) for image in rgb_planes(pixels)])

    def run(self, planes: Array) -> Array:
        return self.session.run(None, {"images": planes})[0]
