"""Export to ONNX, with the decode included."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..cfg.resolve import resolve
from ..errors import DarknetError, Problem
from ..files import StrPath, protect_inputs, replacing
from ..model import Model, Names, find_model
from ..nn.deploy import Deployed
from ..nn.network import Darknet
from .base import import_extra
from .exported import to_metadata
from .onnxruntime import OnnxRuntime

OPSET = 18
MOST_PARAMETERS = 500_000_000  # protobuf holds 2 GB


def export(
    cfg: StrPath,
    weights: StrPath | None = None,
    *,
    out: StrPath,
    names: Names = None,
    letterbox: bool | None = None,
    dynamic_batch: bool = False,
    dynamic_size: bool = False,
) -> Path:
    """Write an .onnx file, but only if ONNX Runtime gets torch's numbers from it."""
    if Path(out).suffix != ".onnx":
        raise DarknetError(Problem(Path(out), None, "the export's name must end in .onnx"))
    protect_inputs([out], [cfg, weights])
    model = find_model(cfg, weights, names, letterbox)
    shapes = [(count, *model.spec.input) for count in ((1, 3) if dynamic_batch else (1,))]
    if dynamic_size:
        shapes.append((1, *_another_size(model)))
    with replacing(out) as draft:
        module = _module(model)
        contents = to_onnx(model, module, dynamic_batch, dynamic_size)
        runtime = OnnxRuntime(contents)
        for shape in shapes:
            x = torch.rand(shape, generator=torch.Generator().manual_seed(0))
            with torch.no_grad():
                expected, actual = module(x).numpy(), runtime.run(x.numpy())
            if actual.shape != expected.shape or not np.allclose(actual, expected, 2e-3, 2e-3):
                message = f"ONNX Runtime and torch disagree on a {shape} input, so it was not kept"
                raise DarknetError(Problem(Path(out), None, message))
        draft.write_bytes(contents)
    return Path(out)


def _module(model: Model) -> Deployed:
    with torch.random.fork_rng([]):
        return Deployed(Darknet(model.graph, model.weights), opencv_pixels=False).eval()


def _another_size(model: Model) -> tuple[int, int, int]:
    channels, height, width = model.spec.input
    step = round(max(node.stride for node in model.graph.nodes))
    size = {"width": width + 2 * step, "height": height + step}
    graph = resolve(model.graph.cfg.with_values({0: size}))
    if not graph.sound or graph.floats != model.graph.floats:
        raise DarknetError("this network runs at one size only, so its size cannot be dynamic")
    return channels, size["height"], size["width"]


def to_onnx(
    model: Model,
    module: Deployed | None = None,
    dynamic_batch: bool = False,
    dynamic_size: bool = False,
) -> bytes:
    for needed in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(needed)
    if model.graph.floats > MOST_PARAMETERS:
        raise DarknetError(f"an ONNX file holds at most {MOST_PARAMETERS:,} parameters")
    axes = ({0: "batch"} if dynamic_batch else {}) | (
        {2: "height", 3: "width"} if dynamic_size else {}
    )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns that torchvision is missing
    with warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            module or _module(model),
            (
                torch.zeros(2 if dynamic_batch else 1, *model.spec.input),
            ),  # a size of 1 would be fixed
            input_names=["images"],
            output_names=["candidates" if model.spec.detects else "probabilities"],
            dynamic_shapes=(axes,) if axes else None,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with paths of this machine
    program.model.metadata_props.update(to_metadata(model.spec))
    return bytes(program.model_proto.SerializeToString())
