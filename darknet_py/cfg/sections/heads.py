"""The sections that turn a map into predictions."""

import math
from collections.abc import Iterator
from typing import ClassVar, Literal

from ..tree import Tree
from .base import Fault, Layer, Shape, key, section_type, training_key

NmsKind = Literal["default", "greedynms", "diounms", "cornersnms"]
Overlap = Literal["iou", "giou", "diou", "ciou"]
Anchor = tuple[float, float]


@section_type
class Head(Layer):
    """The network returns each head's input."""


@section_type
class Softmax(Head):
    """Class probabilities: the head of a classifier."""

    name = "softmax"
    module = "darknet_py.nn.heads:Softmax"
    aliases = ("soft",)
    unbuilt = "spatial"

    groups: int = key(1, "separate softmaxes over this many slices", 1)
    temperature: float = key(1.0, "divides the input", 1e-6)
    tree: Tree | None = key(None, "a file of classes and their parents")
    noloss: bool = training_key(False, "do not train from this layer")

    def shape(self, *inputs: Shape) -> Shape:
        total = inputs[0].total
        if total % self.groups:
            raise Fault("groups", f"groups={self.groups} does not divide the {total} inputs")
        if self.tree and len(self.tree.parents) != total:
            raise Fault("tree", f"the tree has {len(self.tree.parents)} classes, not {total}")
        return inputs[0]


@section_type
class Cost(Layer):
    """After `[softmax]`, adds `scale` times its loss again. It passes its input on."""

    name = "cost"
    module = "torch.nn:Identity"
    untrained = "ratio"

    type: Literal["sse", "masked", "smooth"] = training_key("sse", "alike for probabilities")
    scale: float = training_key(1.0, "weight of the loss")


@section_type
class BoxHead(Head):
    """A head that finds boxes. Augmentation and NMS follow the last one in the cfg."""

    classes: int = key(20, "number of classes", 1, 1e6)
    num: int = key(1, "number of anchors", 1, 1000)
    nms_kind: NmsKind = key("default", "the overlap that NMS compares")
    beta_nms: float = key(0.6, "exponent of the distance term in `diounms`", 0)
    jitter: float = training_key(0.2, "each edge of the image moves by up to this share", 0, 1)
    resize: float = training_key(1.0, "largest zoom, in or out")
    random: float = training_key(0.0, "largest change of the input size; 1 means 1.4", 0, 10)


@section_type
class AnchorHead(BoxHead):
    """A head with one slot per cell and anchor: box, objectness, then the classes."""

    box_fields: ClassVar[int] = 4

    anchors: tuple[float, ...] = key((), "width and height of each anchor", 0)

    @property
    def pairs(self) -> list[Anchor]:
        """All the anchors in the list, also those of other heads."""
        sides = [max(side, 1e-6) for side in self.anchors]  # calc_anchors can round a side to 0
        return list(zip(sides[::2], sides[1::2], strict=False))[: self.num]

    @property
    def slots(self) -> tuple[int, ...]:
        """The anchors that this head predicts with."""
        return tuple(range(self.num))

    @property
    def own_anchors(self) -> list[Anchor]:
        """Width and height of each anchor that this head predicts with."""
        return [self.pairs[slot] for slot in self.slots]

    @property
    def fields(self) -> int:
        """The values in one slot."""
        return self.box_fields + 1 + self.classes

    @property
    def channels(self) -> int:
        """Those that its input must have."""
        return len(self.slots) * self.fields

    @property
    def formula(self) -> str:
        """How `channels` comes about, for messages."""
        return (
            f"{self.channels} = {len(self.slots)} anchors x "
            f"({self.classes} classes + {self.box_fields + 1})"
        )

    def faults(self) -> Iterator[Fault]:
        listed = len(self.anchors) // 2
        last = max(self.slots)
        if last >= self.num:
            message = f"mask uses anchor {last}, but num={self.num} allows 0 to {self.num - 1}"
            hint = f"correct the mask, or set num={last + 1} and that many anchors in every head"
            yield Fault("mask", message, hint)
        elif last >= listed:
            message = f"this head uses anchor {last}, but anchors lists only {listed} pairs"
            yield Fault("anchors", message, f"list {self.num} pairs of width and height")
        elif len(self.anchors) != 2 * self.num:
            message = f"num={self.num}, but anchors lists {len(self.anchors) / 2:g} pairs"
            yield Fault("num", message, f"set num={listed}", "warning")


@section_type
class Yolo(AnchorHead):
    """The detection head of YOLOv3 and later. Anchors are in pixels of the network's input."""

    name = "yolo"
    module = "darknet_py.nn.heads:Yolo"
    inert = (
        "max show_details track_history_size sim_thresh dets_for_track dets_for_show "
        "track_ciou_norm embedding_layer uc_normalizer"
    )
    untrained = "map"

    mask: tuple[int, ...] = key((), "the anchors that this head uses; all if not given", 0)
    scale_x_y: float = key(1.0, "lets a centre reach past its cell", 1e-6)
    new_coords: bool = key(False, "the input has been through a logistic; size is 4a² anchors")

    ignore_thresh: float = training_key(0.5, "IoU above which a slot is not background")
    truth_thresh: float = training_key(1.0, "IoU above which any slot is a positive")
    iou_thresh: float = training_key(1.0, "shape overlap above which more anchors are positive")
    iou_thresh_kind: Overlap = training_key("iou", "the overlap that `iou_thresh` compares")
    iou_loss: Literal["mse", "iou", "giou", "diou", "ciou"] = training_key("mse", "box loss")
    iou_normalizer: float = training_key(0.75, "weight of the box loss")
    obj_normalizer: float = training_key(1.0, "weight of the objectness loss")
    cls_normalizer: float = training_key(1.0, "weight of the true class, with class counters")
    delta_normalizer: float = training_key(1.0, "weight of this whole head")
    max_delta: float = training_key(math.inf, "bound on IoU gradients and on class weights")
    counters_per_class: tuple[int, ...] = training_key((), "boxes per class; lifts rare ones")
    label_smooth_eps: float = training_key(0.0, "class targets become ε/2 and 1 - ε/2", 0, 1)
    focal_loss: bool = training_key(False, "Darknet's focal factor on the class loss")
    objectness_smooth: bool = training_key(False, "objectness learns the IoU")

    exact_giou: bool = training_key(False, "(ours) box loss (2 - wh)(1 - GIoU), true gradient")
    objectness_gamma: float = training_key(0.0, "(ours) exponent of focal loss on objectness")
    objectness_alpha: float | None = training_key(
        None, "(ours) positives weigh α and background 1 - α", 0.001, 0.999
    )
    ignore_any_class: bool = training_key(False, "(ours) `ignore_thresh` has no class condition")

    @property
    def slots(self) -> tuple[int, ...]:
        return self.mask or super().slots

    def faults(self) -> Iterator[Fault]:
        yield from super().faults()
        counters = len(self.counters_per_class)
        if counters and counters != self.classes:
            message = f"counters_per_class has {counters} entries for classes={self.classes}"
            yield Fault("counters_per_class", message, severity="training error")


@section_type
class GaussianYolo(Yolo):
    """`[yolo]` with an uncertainty after each of the four box values."""

    name = "Gaussian_yolo"
    module = "darknet_py.nn.heads:GaussianYolo"
    box_fields = 8

    yolo_point: Literal["center", "left_top", "right_bottom"] = key(
        "center", "the point of the box that x and y give"
    )
    uc_normalizer: float = training_key(1.0, "weight of the uncertainties' loss")

    @property
    def corner(self) -> int:
        """The predicted point lies this many half sizes from the centre."""
        return {"center": 0, "left_top": -1, "right_bottom": 1}[self.yolo_point]

    def faults(self) -> Iterator[Fault]:
        yield from super().faults()
        for name in ("new_coords", "focal_loss", "exact_giou"):
            if getattr(self, name):
                yield Fault(name, f"[{self.name}] has no {name}", "remove it, or use [yolo]")


@section_type
class Region(AnchorHead):
    """The detection head of YOLOv2. Anchors are in grid cells."""

    name = "region"
    module = "darknet_py.nn.heads:Region"
    inert = "max log sqrt absolute mask_scale"
    untrained = "map"

    coords: int = key(4, "values per box", 4, 4)
    softmax: bool = key(False, "class scores go through a softmax")
    tree: Tree | None = key(None, "a file of classes and their parents")
    classfix: int = key(0, "-1 learns IoU as objectness; 1, 2 train ignored slots' classes", -1, 2)
    bias_match: bool = training_key(False, "assign by anchor shape, not by predicted shape")
    rescore: bool = training_key(False, "a positive's objectness learns its IoU")
    thresh: float = training_key(0.5, "IoU above which a slot is not background")
    focal_loss: bool = training_key(False, "Darknet's focal factor on the class loss")
    coord_scale: float = training_key(1.0, "weight of the box loss")
    object_scale: float = training_key(1.0, "weight of the positives' objectness")
    noobject_scale: float = training_key(1.0, "weight of the background's objectness")
    class_scale: float = training_key(1.0, "weight of the class loss")

    def faults(self) -> Iterator[Fault]:
        yield from super().faults()
        if self.tree and len(self.tree.parents) != self.classes:
            message = f"the tree has {len(self.tree.parents)} classes, but classes={self.classes}"
            yield Fault("tree", message)
