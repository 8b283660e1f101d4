"""`export`. It is not called export.py, since a module of that name would hide `dk.export`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from .cfg.graph import Graph
from .cfg.resolve import at_size
from .engines.deployed import Deployed
from .engines.onnxruntime import OnnxRuntime
from .engines.plan import Plan
from .engines.to_onnx import to_onnx
from .errors import DarknetError, refuse_unused
from .files import StrPath
from .models.loaded import Loaded
from .models.model import AnyCfg, AnyWeights, Model
from .models.names import Names
from .outputs import Outputs
from .weights.file import write_weights


def export(
    cfg: AnyCfg,
    weights: AnyWeights = None,
    *,
    out: StrPath,
    names: Names = None,
    letterbox: bool | None = None,
    dynamic_batch: bool = False,
    dynamic_size: bool = False,
    nms: bool = False,
    threshold: float | None = None,
    opset: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a .weights file for Darknet, or an .onnx file that gives torch's numbers.

    With `nms`, the .onnx file gives the final boxes above `threshold` (0.25). `opset` is by default
    the lowest that can hold the network.

    >>> export("my.cfg", "my.weights", out="my.onnx", dynamic_batch=True)
    """
    out = Path(out)
    if out.suffix not in (".onnx", ".weights"):
        raise DarknetError.at(out, "the export's name must end in .onnx or .weights")
    source = Model.trained(cfg, weights, names)
    outputs = Outputs("export", source.files, overwrite)
    if not nms:
        refuse_unused("without --nms", threshold=threshold)
    if out.suffix == ".weights":
        shapes = {"dynamic_batch": dynamic_batch, "dynamic_size": dynamic_size}
        refuse_unused(
            "on .weights", names=names, letterbox=letterbox, nms=nms, opset=opset, **shapes
        )
        with outputs.writing(out) as draft:
            write_weights(draft, source.checked().graph, source.read_weights())
        return out

    model = Plan.of(Loaded.of(source, letterbox))
    if not model.spec.detects:
        refuse_unused("on a classifier", nms=nms)
    inputs = [(count, *model.spec.input) for count in ((1, 3) if dynamic_batch else (1,))]
    if dynamic_size:
        inputs.append((1, *_another_size(source.graph)))
    with outputs.writing(out) as draft:
        contents = to_onnx(model, dynamic_batch, dynamic_size, opset)
        _require_agreement(model, contents, inputs, out)
        if nms:  # it is checked without, since a rounding error may reorder the boxes of noise
            spec = replace(model.spec, threshold=0.25 if threshold is None else threshold)
            contents = to_onnx(replace(model, spec=spec), dynamic_batch, dynamic_size, opset)
            OnnxRuntime(contents).run(np.zeros(inputs[-1], np.float32))
        draft.write_bytes(contents)
    return out


def _require_agreement(
    model: Plan, contents: bytes, inputs: list[tuple[int, int, int, int]], out: Path
) -> None:
    module = Deployed(model, opencv_pixels=False)
    runtime = OnnxRuntime(contents)
    for shape in inputs:
        x = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            expected = module(x).numpy()
            actual = runtime.run(x.numpy())
        if actual.shape != expected.shape or not np.allclose(actual, expected, 2e-3, 2e-3):
            message = f"ONNX Runtime and torch disagree on a {shape} input, so it was not kept"
            raise DarknetError.at(out, message)


def _another_size(graph: Graph) -> tuple[int, int, int]:
    channels, height, width = graph.net.shape
    width += 2 * graph.largest_stride
    height += graph.largest_stride
    if not at_size(graph, width, height):
        raise DarknetError("this network runs at one size only, so its size cannot be dynamic")
    return channels, height, width
