"""`export`. It is not called export.py, since a module of that name would hide `dk.export`."""

from pathlib import Path

import numpy as np
import torch

from .cfg.graph import Graph
from .cfg.resolve import resolve
from .engines.deployed import Deployed
from .engines.onnxruntime import OnnxRuntime
from .engines.plan import Plan
from .engines.to_onnx import to_onnx
from .errors import DarknetError, Problem
from .files import StrPath
from .models.loaded import Loaded
from .models.model import AnyCfg, AnyWeights, Model
from .models.names import Names
from .outputs import Outputs


def export(
    cfg: AnyCfg,
    weights: AnyWeights = None,
    *,
    out: StrPath,
    names: Names = None,
    letterbox: bool | None = None,
    dynamic_batch: bool = False,
    dynamic_size: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write an .onnx file, but only if ONNX Runtime gets torch's numbers from it.

    >>> export("my.cfg", "my.weights", out="my.onnx", dynamic_batch=True)
    """
    if Path(out).suffix != ".onnx":
        raise DarknetError(Problem(Path(out), None, "the export's name must end in .onnx"))
    source = Model.trained(cfg, weights, names)
    model = Plan.of(Loaded.of(source, letterbox))
    shapes = [(count, *model.spec.input) for count in ((1, 3) if dynamic_batch else (1,))]
    if dynamic_size:
        shapes.append((1, *_another_size(source.graph)))
    with Outputs("export", source.files, overwrite).writing(out) as draft:
        contents = to_onnx(model, dynamic_batch, dynamic_size)
        module, runtime = Deployed(model, opencv_pixels=False), OnnxRuntime(contents)
        for shape in shapes:
            x = torch.rand(shape, generator=torch.Generator().manual_seed(0))
            with torch.no_grad():
                expected, actual = module(x).numpy(), runtime.run(x.numpy())
            if actual.shape != expected.shape or not np.allclose(actual, expected, 2e-3, 2e-3):
                message = f"ONNX Runtime and torch disagree on a {shape} input, so it was not kept"
                raise DarknetError(Problem(Path(out), None, message))
        draft.write_bytes(contents)
    return Path(out)


def _another_size(graph: Graph) -> tuple[int, int, int]:
    channels, height, width = graph.net.shape
    step = round(max(node.stride for node in graph.nodes))
    size = {"width": width + 2 * step, "height": height + step}
    resized = resolve(graph.cfg.with_values({0: size}))
    if not resized.sound or resized.floats != graph.floats:
        raise DarknetError("this network runs at one size only, so its size cannot be dynamic")
    return channels, size["height"], size["width"]
