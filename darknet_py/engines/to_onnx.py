"""A model as ONNX, with the decode included, and NMS if it is asked for."""

import io
import warnings
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import DarknetError, UsageError
from ..extras import import_extra
from ..models.loaded import NMS_OVERLAP, Spec
from ..pools import with_lock
from .deployed import Deployed, tracing
from .plan import Plan

OPSETS = range(11, 21)  # 11 is the first in which padding, slicing and resizing are as they are now
MOST_PARAMETERS = 500_000_000  # protobuf holds 2 GB
MOST_BOXES = 512  # the best candidates, which NMS works on
NMS_ROUNDS = 16


class Suppression(nn.Module):
    """From candidates to (N, boxes, 6): corners, confidence and class, best first, then zeros.

    ONNX's own NMS lacks the distance between centres, which most Darknet models ask for. This one
    has fixed shapes and plain operators, so every runtime takes it.
    """

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        assert spec.threshold is not None
        self.threshold = spec.threshold
        self.exponent = spec.nms_exponent
        self.classes = len(spec.names)

    def forward(self, rows: Tensor) -> Tensor:
        # A slot that holds one of the best scores is among the slots with the best top scores.
        count = MOST_BOXES
        rows = F.pad(rows, (0, 0, 0, count))  # a small input has fewer slots
        rows = _take(rows, rows[:, :, 5:].max(2).values.topk(count).indices)
        scores, place = rows[:, :, 5:].flatten(1).topk(count)
        slot = torch.floor((place.float() + 0.5) / self.classes)
        label = place.float() - slot * self.classes
        boxes = _take(rows, slot.long())[:, :, :4]
        half = boxes[:, :, 2:] / 2
        corners = torch.cat([boxes[:, :, :2] - half, boxes[:, :, :2] + half], 2)

        rank = torch.arange(count, device=rows.device)
        rivals = (rank[:, None] < rank) & ((label[:, :, None] - label[:, None]).abs() < 0.5)
        beats = (rivals & (self._overlaps(corners) > NMS_OVERLAP)).float()
        # A box stays unless one that stays beats it. Each round settles one more link of a chain.
        kept = passing = (scores > self.threshold).float()[:, None]
        for _ in range(NMS_ROUNDS):
            kept = passing * (kept @ beats < 0.5).float()

        confidence = (scores * kept[:, 0])[:, :, None]
        final = torch.cat([corners.clamp(-1e4, 1e4), confidence, label[:, :, None]], 2)
        return _take(
            final * kept.transpose(1, 2), (kept[:, 0] * (count - rank)).topk(count).indices
        )

    def _overlaps(self, corners: Tensor) -> Tensor:
        """As in `vision.nms`."""
        left, top, right, bottom = (corners[:, :, side : side + 1] for side in range(4))
        across, down = _Spans(left, right), _Spans(top, bottom)
        shared = across.shared() * down.shared()
        area = (right - left) * (bottom - top)
        iou = shared / (area + area.transpose(1, 2) - shared + 1e-30)
        if self.exponent is None:
            return iou
        distance = (across.gap() ** 2 + down.gap() ** 2) / (across.whole() ** 2 + down.whole() ** 2)
        return iou - distance**self.exponent


class _Spans:
    """Along one axis, each box (N, boxes, 1) against each."""

    def __init__(self, low: Tensor, high: Tensor) -> None:
        self.lows = (low, low.transpose(1, 2))
        self.highs = (high, high.transpose(1, 2))

    def shared(self) -> Tensor:
        return (torch.min(*self.highs) - torch.max(*self.lows)).relu()

    def whole(self) -> Tensor:
        return torch.max(*self.highs) - torch.min(*self.lows)

    def gap(self) -> Tensor:
        return (self.lows[0] + self.highs[0] - self.lows[1] - self.highs[1]) / 2


def _take(rows: Tensor, chosen: Tensor) -> Tensor:
    """(N, rows, fields) by (N, count)."""
    return rows.gather(1, chosen[:, :, None].expand(-1, -1, int(rows.shape[2])))


def exported_module(model: Plan) -> nn.Module:
    """The network with its decode, and with NMS if the model has a threshold."""
    network = Deployed(model, opencv_pixels=False)
    if model.spec.threshold is None:
        return network
    return nn.Sequential(network, Suppression(model.spec)).eval()


def to_onnx(
    model: Plan, dynamic_batch: bool = False, dynamic_size: bool = False, opset: int | None = None
) -> bytes:
    """In the lowest opset that has its operators, and that opset's first IR version."""
    onnx, _ = import_extra("onnx"), import_extra("onnxruntime")
    if model.graph.floats > MOST_PARAMETERS:
        raise DarknetError(f"an ONNX file holds at most {MOST_PARAMETERS:,} parameters")
    if opset is not None and opset not in OPSETS:
        raise UsageError(f"the opset must be {OPSETS[0]} to {OPSETS[-1]}")
    spec = model.spec
    module = exported_module(model)
    output = (
        "boxes" if spec.threshold is not None else "candidates" if spec.detects else "probabilities"
    )
    batch = {0: "batch"} if dynamic_batch else {}
    axes = {"images": batch | ({2: "height", 3: "width"} if dynamic_size else {}), output: batch}
    if dynamic_size and output == "candidates":
        axes[output] = batch | {1: "slots"}

    def written(version: int) -> bytes:
        file = io.BytesIO()
        # torch's newer exporter starts at opset 18, which the runtimes of small boards lack.
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module,
                (torch.zeros(1, *spec.input),),
                file,  # type: ignore[arg-type]
                input_names=["images"],
                output_names=[output],
                dynamic_axes=axes,
                opset_version=version,
                dynamo=False,
            )
        return file.getvalue()

    for version in OPSETS if opset is None else [opset]:
        try:
            proto = onnx.load_from_string(with_lock(tracing, partial(written, version)))
        except torch.onnx.OnnxExporterError as error:
            cause = str(error).splitlines()[0]
            continue
        proto.ir_version = onnx.helper.find_min_ir_version_for(proto.opset_import)
        onnx.helper.set_model_props(proto, spec.metadata())
        return bytes(proto.SerializeToString())
    raise DarknetError(f"it cannot be written in opset {version}", hint=cause)
