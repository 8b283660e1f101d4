"""A model that is ready to run: all in memory, so that no later change of a file reaches it."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..cfg.graph import Graph, Resize
from ..cfg.resolve import at_size
from ..cfg.sections import Shape
from ..errors import DarknetError, UsageError
from ..files import blaming
from ..weights.file import Weights
from .model import AnyCfg, AnyWeights, Model
from .names import Classes, Names

METADATA_FORMAT = 2  # only a file with NMS needs it, and the others keep format 1
METADATA_FIELD = 14  # of ONNX's ModelProto
NMS_OVERLAP = 0.45  # of an export that includes NMS


@dataclass(frozen=True)
class Spec:
    """All that is needed around an engine. An export carries it as metadata."""

    input: Shape
    resize: Resize
    names: list[str]
    detects: bool
    nms_exponent: float | None
    threshold: float | None = None  # if the model includes NMS, and gives the boxes above this

    @classmethod
    def of(cls, graph: Graph, names: list[str]) -> Spec:
        """A classifier crops, and a detector stretches unless its cfg says `letter_box=1`."""
        spec = cls(graph.net.shape, "crop", names, graph.detects, graph.nms_exponent)
        return spec.with_letterbox(graph.net.letter_box and graph.detects)

    def with_letterbox(self, letterbox: bool | None) -> Spec:
        """None leaves the resize as it is."""
        if letterbox is None:
            return self
        unpadded: Resize = "stretch" if self.detects else "crop"
        return replace(self, resize="letterbox" if letterbox else unpadded)

    def metadata(self) -> dict[str, str]:
        """As an export stores it."""
        nms = {} if self.threshold is None else {"threshold": json.dumps(self.threshold)}
        return nms | {
            "darknet_py_format": str(METADATA_FORMAT if nms else 1),
            "task": "detect" if self.detects else "classify",
            "input": json.dumps(self.input),
            "resize": self.resize,
            "names": json.dumps(self.names),
            "nms_exponent": json.dumps(self.nms_exponent),
        }


@dataclass(frozen=True)
class Loaded:
    """A cfg with its weights."""

    spec: Spec
    graph: Graph
    weights: Weights

    @classmethod
    def of(
        cls, model: Model, letterbox: bool | None = None, size: tuple[int, int] | None = None
    ) -> Loaded:
        """`letterbox` and `size` override the cfg's own."""
        graph = model.checked("prediction error").graph
        weights = model.read_weights()
        graph = _at_size(graph, *size) if size else graph
        return cls(Spec.of(graph, model.classes.labels).with_letterbox(letterbox), graph, weights)


@dataclass(frozen=True)
class Exported:
    """An .onnx file that `export` wrote."""

    spec: Spec
    path: Path
    contents: bytes


def load(
    cfg: AnyCfg | Loaded | Exported,
    weights: AnyWeights = None,
    names: Names = None,
    letterbox: bool | None = None,
    size: tuple[int, int] | None = None,
) -> Loaded | Exported:
    """The model in any form that `Model.trained` takes, or an .onnx file."""
    if isinstance(cfg, str | os.PathLike) and Path(cfg).suffix.lower() == ".onnx":
        cfg = _read_export(Path(cfg))
    if not isinstance(cfg, Loaded | Exported):
        return Loaded.of(Model.trained(cfg, weights, names), letterbox, size)
    if weights is not None:
        raise UsageError("an export holds its own weights, and takes no others")
    if size and size != cfg.spec.input.size:
        raise UsageError("an export runs at its own size: for another, use its cfg and weights")
    spec = cfg.spec.with_letterbox(letterbox)
    if names is not None:
        spec = replace(spec, names=Classes.given(names, len(spec.names), not spec.detects).labels)
    return replace(cfg, spec=spec)


def _at_size(graph: Graph, width: int, height: int) -> Graph:
    if resized := at_size(graph, width, height):
        return resized
    from ..cfg.edit import with_size  # it explains what is wrong, and few starts need it

    try:
        with_size(graph.cfg, width, height)
        hint = "the number of its weights depends on the size"
    except DarknetError as error:
        hint = str(error.problems[0])
    step = graph.largest_stride if graph.detects else 32
    if width % step or height % step:
        nearest = (max(round(side / step), 1) * step for side in (width, height))
        hint = "sides are as a rule multiples of {}: try {}x{}".format(step, *nearest)
    raise DarknetError.at(graph.cfg.path, f"it cannot run at {width}x{height}", hint)


def _read_export(path: Path) -> Exported:
    from google.protobuf.message import DecodeError

    with blaming(path, "read"):
        contents = path.read_bytes()
    try:
        entries = (_fields(data) for number, data in _fields(contents) if number == METADATA_FIELD)
        metadata = {entry[0][1].decode(): entry[-1][1].decode() for entry in entries}
        if int(version := metadata["darknet_py_format"]) > METADATA_FORMAT:
            message = f"it has format {version}, which needs a newer darknet_py"
            raise DarknetError.at(path, message)
        shape, names, exponent = (
            json.loads(metadata[key]) for key in ("input", "names", "nms_exponent")
        )
        detects = metadata["task"] == "detect"
        threshold = json.loads(metadata.get("threshold", "null"))
        spec = Spec(Shape(*shape), metadata["resize"], names, detects, exponent, threshold)
    except DecodeError:
        raise DarknetError.at(path, "this is not a whole ONNX model") from None
    except LookupError, ValueError, TypeError:
        raise DarknetError.at(path, "it was not written by `darknet-py export`") from None
    return Exported(spec, path, contents)


def _fields(message: bytes) -> list[tuple[int, Any]]:
    """The numbered fields of a protobuf message. Reading them so needs no ONNX library."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    return [(each.field_number, each.data) for each in UnknownFieldSet(Empty.FromString(message))]
