"""Carries the filters of a head's output layer across a change of anchors or classes."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ...cfg.graph import Node
from ...cfg.sections import AnchorHead, Region
from ...cfg.sections.heads import Anchor
from ...weights.file import Array
from ...weights.fresh import SILENT_OBJECTNESS

Indices = NDArray[np.intp]  # for each new row or column, the old one; -1 if there is none

SILENT_CLASS = -2.0  # 0.12, so that a new class scores low also where the model sees an object


HeadNode = Node[AnchorHead]


def pixel_anchors(head: HeadNode) -> list[Anchor]:
    """[region] counts its anchors in cells, and the other heads in pixels."""
    unit = head.stride if isinstance(head.section, Region) else 1
    return [(unit * width, unit * height) for width, height in head.section.own_anchors]


def former_slots(old: HeadNode, new: HeadNode) -> Indices:
    """Each anchor takes over from the old one most like it."""

    def distance(pair: tuple[int, int]) -> float:
        sides = zip(after[pair[0]], before[pair[1]], strict=True)
        return sum(abs(math.log(a / b)) for a, b in sides)

    before, after = pixel_anchors(old), pixel_anchors(new)
    slots = np.full(len(after), -1)
    for slot, former in sorted(product(range(len(after)), range(len(before))), key=distance):
        if slots[slot] < 0 and former not in slots:
            slots[slot] = former
    return slots


def former_rows(old: HeadNode, new: HeadNode, classes: Sequence[int]) -> Indices:
    """For each filter before the new head, the old one that it takes over from, or -1."""
    objectness = old.section.box_fields
    box = np.full(new.section.box_fields, -1)
    box[_box_places(new.section)] = _box_places(old.section)
    if new.section.box_fields == objectness:
        box = np.arange(objectness)
    scores = [objectness + 1 + each if each >= 0 else -1 for each in classes]
    fields = np.array([*box, objectness, *scores])
    slots = former_slots(old, new)[:, None]
    return np.where((slots >= 0) & (fields >= 0), slots * old.section.fields + fields, -1).ravel()


def _box_places(head: AnchorHead) -> list[int]:
    """Of x, y, width and height in a slot. In [Gaussian_yolo], an uncertainty follows each."""
    return list(range(0, head.box_fields, head.box_fields // 4))


def silent_bias(head: AnchorHead) -> Array:
    """With these biases and kernels of zero, a head finds nothing."""
    slot = [0.0] * head.box_fields + [SILENT_OBJECTNESS] + [SILENT_CLASS] * head.classes
    return np.array(slot * len(head.slots), np.float32)


def size_correction(old: HeadNode, new: HeadNode) -> Array:
    """What to add to the bias, so that new anchors predict the sizes that the old ones did."""
    correction = np.zeros((len(new.section.slots), new.section.fields), np.float32)
    # With new_coords a size is a squared logistic, which no bias rescales.
    if not any(getattr(head.section, "new_coords", False) for head in (old, new)):
        before, after = pixel_anchors(old), pixel_anchors(new)
        sizes = _box_places(new.section)[2:]
        for slot, former in enumerate(former_slots(old, new)):
            if former >= 0:
                correction[slot, sizes] = np.log(np.divide(before[former], after[slot]))
    return correction.ravel()
