"""A model as ONNX, with the decode included."""

import logging
import warnings
from typing import Any

import torch

from ..errors import DarknetError
from ..extras import import_extra
from .deployed import Deployed
from .plan import Plan

OPSET = 18
MOST_PARAMETERS = 500_000_000  # protobuf holds 2 GB


def to_onnx(model: Plan, dynamic_batch: bool = False, dynamic_size: bool = False) -> bytes:
    for needed in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(needed)
    if model.graph.floats > MOST_PARAMETERS:
        raise DarknetError(f"an ONNX file holds at most {MOST_PARAMETERS:,} parameters")
    axes = {0: "batch"} if dynamic_batch else {}
    axes |= {2: "height", 3: "width"} if dynamic_size else {}
    example = torch.zeros(2 if dynamic_batch else 1, *model.spec.input)  # a 1 would be fixed
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns that torchvision is missing
    with warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            Deployed(model, opencv_pixels=False),
            (example,),
            input_names=["images"],
            output_names=["candidates" if model.spec.detects else "probabilities"],
            dynamic_shapes=(axes,) if axes else None,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with paths of this machine
    program.model.metadata_props.update(model.spec.metadata())
    return bytes(program.model_proto.SerializeToString())
