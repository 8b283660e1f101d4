"""Picks the engine for a model, a precision and a device."""

import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ..errors import DarknetError
from ..model import Model
from .base import ENGINES, PRECISIONS, Calibration, Engine, installed


@dataclass(frozen=True)
class Choice:
    engine: str = "auto"
    precision: str = "float32"
    device: str = "auto"
    images: int | None = None  # in the whole job, if that is known

    def __post_init__(self) -> None:
        for value, known in (self.engine, ENGINES), (self.precision, PRECISIONS):
            if value not in known:
                raise DarknetError(f"{value!r} is not one of {', '.join(known)}")
        if self.engine in ("openvino", "onnxruntime") and self.device not in ("auto", "cpu"):
            raise DarknetError(
                f"the {self.engine} engine runs on the cpu; use torch for {self.device}"
            )


def open_engine(model: Model, choice: Choice, calibration: Calibration | None) -> Engine:
    # Each is imported only when chosen: a cached OpenVINO model must start without torch.
    name = _fastest(choice) if choice.engine == "auto" else choice.engine
    if name == "openvino":
        from .openvino import compile_model

        return compile_model(model, choice.precision, calibration, choice.images)
    if name == "onnxruntime":
        from .export import to_onnx
        from .onnxruntime import OnnxRuntime

        return OnnxRuntime(to_onnx(model), choice.precision)
    from .torch import Torch

    return Torch(model, choice.precision, choice.device)


def _fastest(choice: Choice) -> str:
    if choice.precision == "int8" and choice.device in ("auto", "cpu"):
        return "openvino"
    on_cpu = choice.device == "cpu" or (choice.device == "auto" and not _has_cuda())
    return "openvino" if on_cpu and installed("openvino") and installed("xxhash") else "torch"


def _has_cuda() -> bool:
    """Importing torch takes a second, so ask it only if there is a driver and a GPU build."""
    drivers = "/dev/nvidiactl", "/dev/dxg", "/dev/kfd", "C:/Windows/System32/nvcuda.dll"
    if "torch" not in sys.modules:
        spec = find_spec("torch")
        libraries = Path(spec and spec.origin or "").with_name("lib")
        gpu_build = any(any(libraries.glob(f"*torch_{kind}*")) for kind in ("cuda", "hip"))
        if not (gpu_build and any(map(os.path.exists, drivers))):
            return False
    import torch

    return torch.cuda.is_available()
