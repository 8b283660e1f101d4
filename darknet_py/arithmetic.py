"""The formulas that numpy and torch share: each head's only decode, and two of the layers.

A head's input is read as slots, (..., slots, fields), one for each cell and anchor. Its candidates
are (..., slots, 5 + classes): centre x, centre y, width and height as fractions of the network's
input, a gate that no score exceeds (as a rule, objectness), then the scores.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .cfg import sections
from .cfg.graph import Node

Values = Any  # a numpy array or a torch tensor


class Library:
    """The few functions that numpy and torch spell differently. These are numpy's."""

    exp: Any = np.exp
    permute: Any = staticmethod(np.transpose)

    def sigmoid(self, x: Values) -> Values:
        """The logistic function."""
        return 1 / (1 + np.exp(-x))

    def softmax(self, x: Values) -> Values:
        """Along the last axis."""
        powers = np.exp(x - self.largest(x))
        return powers / powers.sum(-1, keepdims=True)

    def largest(self, x: Values, axis: int = -1) -> Values:
        """The axis stays, with a length of 1."""
        return x.max(axis, keepdims=True)

    def join(self, *parts: Values) -> Values:
        """Along the last axis."""
        return np.concatenate(parts, -1)


NUMPY = Library()


class Grid(NamedTuple):
    """Where each slot lies, and the anchor that it predicts with."""

    cells: Values  # (slots, 2): column and row
    anchors: Values  # (slots, 2): width and height as fractions of the input
    size: Values  # (2,): columns and rows


class Decoder[S: sections.AnchorHead]:
    """The decode that all anchor heads share. A subclass changes the parts that differ."""

    def __init__(self, section: S, library: Library) -> None:
        self.section, self.library = section, library

    def anchor_unit(
        self, input_size: tuple[int, int], grid_size: tuple[int, int]
    ) -> tuple[int, int]:
        """The input's width and height in the unit of the anchors."""
        return input_size

    def offset(self, slots: Values) -> Values:
        """The centre within its cell."""
        return self.library.sigmoid(slots[..., :2])

    def growth(self, slots: Values) -> Values:
        """The size, in multiples of the anchor."""
        return self.library.exp(slots[..., 2:4])

    def probabilities(self, slots: Values) -> Values:
        """Objectness, then each class given an object."""
        return self.library.sigmoid(slots[..., self.section.box_fields :])

    def boxes(self, slots: Values, grid: Grid) -> Values:
        """Centre and size, as fractions of the input."""
        centre = (grid.cells + self.offset(slots)) / grid.size
        return self.library.join(centre, self.growth(slots) * grid.anchors)

    def scores(self, slots: Values) -> tuple[Values, Values]:
        """The gate, and each class's score."""
        probabilities = self.probabilities(slots)
        objectness = probabilities[..., :1]
        return objectness, objectness * probabilities[..., 1:]

    def candidates(self, slots: Values, grid: Grid) -> Values:
        """The box, the gate and the scores of each slot."""
        return self.library.join(self.boxes(slots, grid), *self.scores(slots))

    def least_objectness(self, threshold: float) -> float:
        """No slot whose objectness field is this or less has a gate above the threshold."""
        lower = threshold * 0.999  # leaves room for rounding
        return math.log(lower / (1 - lower)) if lower > 0 else -math.inf


class YoloDecoder[Y: sections.Yolo](Decoder[Y]):
    """`[yolo]`, with `scale_x_y` and `new_coords`."""

    def squash(self, values: Values) -> Values:
        """With `new_coords`, the convolution before has applied the logistic."""
        return values if self.section.new_coords else self.library.sigmoid(values)

    def widen(self, offset: Values) -> Values:
        """With `scale_x_y`, a centre can reach past its cell."""
        scale = self.section.scale_x_y
        return offset if scale == 1 else offset * scale - (scale - 1) / 2

    def offset(self, slots: Values) -> Values:
        return self.widen(self.squash(slots[..., :2]))

    def growth(self, slots: Values) -> Values:
        return 4 * slots[..., 2:4] ** 2 if self.section.new_coords else super().growth(slots)

    def probabilities(self, slots: Values) -> Values:
        return self.squash(slots[..., self.section.box_fields :])

    def least_objectness(self, threshold: float) -> float:
        return threshold - 1e-6 if self.section.new_coords else super().least_objectness(threshold)


class GaussianDecoder(YoloDecoder[sections.GaussianYolo]):
    """`[Gaussian_yolo]`, in which an uncertainty follows each of the four box values."""

    def offset(self, slots: Values) -> Values:
        return self.widen(self.library.sigmoid(slots[..., 0:4:2]))

    def growth(self, slots: Values) -> Values:
        return self.library.exp(slots[..., 4:8:2])

    def uncertainty(self, slots: Values) -> Values:
        """Of x, y, width and height, from 0 to 1."""
        return self.library.sigmoid(slots[..., 1:8:2])

    def boxes(self, slots: Values, grid: Grid) -> Values:
        boxes = super().boxes(slots, grid)
        point, size = boxes[..., :2], boxes[..., 2:]
        return self.library.join(point - self.section.corner * size / 2, size)

    def scores(self, slots: Values) -> tuple[Values, Values]:
        objectness, scores = super().scores(slots)
        return objectness, scores * (1 - self.uncertainty(slots).mean(-1)[..., None])


class RegionDecoder(Decoder[sections.Region]):
    """`[region]`, whose anchors count cells, and whose classes may share a softmax."""

    tree: Any = None  # torch's `Hierarchy`, if the section has a tree

    def anchor_unit(
        self, input_size: tuple[int, int], grid_size: tuple[int, int]
    ) -> tuple[int, int]:
        return grid_size

    def probabilities(self, slots: Values) -> Values:
        classes = slots[..., 5:]
        if self.tree is not None:
            classes = self.tree(classes)
        elif self.section.softmax:
            classes = self.library.softmax(classes)
        return self.library.join(self.library.sigmoid(slots[..., 4:5]), classes)

    def scores(self, slots: Values) -> tuple[Values, Values]:
        probabilities = self.probabilities(slots)
        objectness, classes = probabilities[..., :1], probabilities[..., 1:]
        if self.section.classfix == -1:
            objectness = objectness * (objectness >= 0.5)
        if self.tree is not None:
            return objectness, self.tree.deepest(classes)
        scores = objectness * classes
        return objectness if self.section.softmax else self.library.largest(scores), scores

    def least_objectness(self, threshold: float) -> float:
        """Without a softmax the classes have no bound, so objectness rules nothing out."""
        return super().least_objectness(threshold) if self.section.softmax else -math.inf


def decoder_for(section: sections.AnchorHead, library: Library) -> Any:
    """The decoder of this kind of head, for numpy's arrays or torch's."""
    if isinstance(section, sections.Yolo):
        gaussian = isinstance(section, sections.GaussianYolo)
        return (GaussianDecoder if gaussian else YoloDecoder)(section, library)  # type: ignore[arg-type]
    assert isinstance(section, sections.Region)
    return RegionDecoder(section, library)


def class_probabilities(section: sections.Softmax, logits: Values, library: Library) -> Values:
    """`[softmax]` without a tree, on (N, classes)."""
    grouped = logits.reshape(logits.shape[0], section.groups, -1) / section.temperature
    return library.softmax(grouped).reshape(logits.shape)


def reorg(node: Node[sections.Reorg3d], x: Values, library: Library) -> Values:
    """On (N, C, H, W). Neither reorg is `pixel_unshuffle`: they reinterpret memory."""
    count, channels, height, width = x.shape
    s, reverse = node.section.stride, node.section.reverse
    viewed = node.section.viewed(node.inputs[0], node.shape) // s**2
    size = (height * s, width * s) if reverse else (height // s, width // s)
    rows = height if viewed * s * s == channels else size[0]
    if reverse:
        x = library.permute(x.reshape(count, s, s, viewed, rows, -1), (0, 3, 4, 1, 5, 2))
    else:
        x = library.permute(x.reshape(count, viewed * rows, s, -1, s), (0, 2, 4, 1, 3))
    return x.reshape(count, node.shape.channels, *size)


def normalized_factors(factors: Values, normalization: str, library: Library) -> Values:
    """`weights_normalization` of a shortcut's factors, which have one row for each input."""
    if normalization == "none":
        return factors
    softmax = normalization == "softmax"
    positive = (
        library.exp(factors - library.largest(factors, 0)) if softmax else factors.clip(0.001)
    )
    return positive / (positive.sum(0) + 1e-4)
