"""Libraries that a plain install lacks."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .errors import DarknetError, Problem

# From each module to the extra that installs it.
EXTRAS = {
    "openvino": "fast", "nncf": "int8", "onnx": "onnx", "onnxscript": "onnx",
    "onnxruntime": "onnx", "faster_coco_eval": "coco", "supervision": "supervision",
}  # fmt: skip
# These libraries report usage over the network unless told otherwise before they are imported.
TELEMETRY_OFF = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}


def installed(module: str) -> bool:
    return find_spec(module) is not None


def import_extra(module: str) -> Any:
    """The module, or an error that says how to install it."""
    if not installed(module):
        message = f"this needs {module}, which is not installed"
        hint = f'in the darknet_py folder, run: pip install ".[{EXTRAS[module]}]"'
        raise DarknetError(Problem(None, None, message, hint))
    os.environ.update(TELEMETRY_OFF)
    return import_module(module)
