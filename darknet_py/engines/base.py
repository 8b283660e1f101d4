"""What every engine offers, and how optional ones are imported."""

import os
from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError, Problem
from ..nn.channels import rgb_order

Array = NDArray[np.float32]
Calibration = Callable[[], Iterable[Array]]  # gives fitted images, each (1, H, W, C)

ENGINES = ("auto", "torch", "openvino", "onnxruntime")
PRECISIONS = ("float32", "bfloat16", "float16", "int8")
EXTRAS = {
    "openvino": "fast", "xxhash": "fast", "nncf": "int8", "onnx": "onnx", "onnxscript": "onnx",
    "onnxruntime": "onnx", "faster_coco_eval": "coco",
}  # fmt: skip
# These libraries report usage over the network unless told otherwise before they are imported.
TELEMETRY_OFF = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}


class Engine:
    """Safe to call from several threads."""

    name: str
    batch = 1  # how many images it likes to take at once
    workers = 3  # threads that keep it fed

    def for_many(self) -> "Engine":
        """An engine with the same answers, tuned for images per second rather than for latency."""
        return self

    def __call__(self, pixels: Array) -> Array:
        """From (N, H, W, C) BGR in 0..255 to what `Deployed` gives."""
        raise NotImplementedError

    def candidates(self, pixels: Array, threshold: float) -> list[Array]:
        """For each image, the rows whose gate is above the threshold."""
        return [rows[rows[:, 4] > threshold] for rows in self(pixels)]


def installed(module: str) -> bool:
    return find_spec(module) is not None


def import_extra(module: str) -> Any:
    if not installed(module):
        hint = f'in the darknet_py folder, run: pip install ".[{EXTRAS[module]}]"'
        raise DarknetError(
            Problem(None, None, f"this needs {module}, which is not installed", hint)
        )
    os.environ.update(TELEMETRY_OFF)
    return import_module(module)


def rgb_planes(pixels: Array) -> Array:
    """The network's own input, (N, C, H, W) RGB in 0..1, as exported files take it."""
    planes = pixels.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(planes[:, rgb_order(planes.shape[1])] / np.float32(255))
