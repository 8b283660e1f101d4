"""The metadata of an exported .onnx file, and engines that run such a file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..cfg.sections import Shape
from ..errors import DarknetError, Problem
from ..files import blaming
from ..model import Spec
from .base import Engine, installed
from .choose import Choice
from .onnxruntime import OnnxRuntime
from .openvino import OpenVino, core, settings

FORMAT = 1
KEYS = "darknet_py_format", "task", "input", "resize", "names", "nms_exponent"


def to_metadata(spec: Spec) -> dict[str, str]:
    task = "detect" if spec.detects else "classify"
    values = (
        str(FORMAT),
        task,
        json.dumps(spec.input),
        spec.resize,
        json.dumps(spec.names),
        json.dumps(spec.nms_exponent),
    )
    return dict(zip(KEYS, values, strict=True))


def from_metadata(metadata: Mapping[str, Any], path: Path) -> Spec:
    try:
        version, task, shape, resize, names, exponent = (metadata[key] for key in KEYS)
        if int(version) > FORMAT:
            raise DarknetError(
                Problem(path, None, f"it has format {version}, which needs a newer darknet_py")
            )
        return Spec(
            Shape(*json.loads(shape)),
            resize,
            json.loads(names),
            task == "detect",
            json.loads(exponent),
        )
    except (KeyError, ValueError, TypeError):
        raise DarknetError(
            Problem(path, None, "it was not written by `darknet-py export`")
        ) from None


def open_exported(path: Path, choice: Choice) -> tuple[Spec, Engine]:
    if (
        choice.engine == "torch"
        or choice.device not in ("auto", "cpu")
        or choice.precision == "int8"
    ):
        hint = "give the cfg and weights instead"
        message = "an .onnx file runs on the cpu, in openvino or onnxruntime, and not in int8"
        raise DarknetError(Problem(path, None, message, hint))
    with blaming(path, "read"):
        contents = path.read_bytes()
    use_openvino = choice.engine == "openvino" or (
        choice.engine == "auto" and installed("openvino")
    )
    try:
        if not use_openvino:
            engine = OnnxRuntime(contents, choice.precision)
            return from_metadata(engine.metadata, path), engine
        model = core().read_model(contents)
    except DarknetError:
        raise
    except Exception:  # neither runtime has a narrower base class
        raise DarknetError(Problem(path, None, "this is not a whole ONNX model")) from None
    present = [key for key in KEYS if model.has_rt_info(["framework", key])]
    spec = from_metadata(
        {key: model.get_rt_info(["framework", key]).astype(str) for key in present}, path
    )
    model.reshape([1, *spec.input])
    config = settings(choice.precision)

    def load(hint: str) -> Any:
        return core().compile_model(model, "CPU", config | {"PERFORMANCE_HINT": hint})

    return spec, OpenVino(load, on_planes=True)
