"""Carries the filters of a head's output layer across a change of anchors or classes."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ..cfg.sections import AnchorHead, Yolo
from .file import Array

Indices = NDArray[np.intp]  # for each new row or column, the old one; -1 if there is none

# A new slot scores 0.011 x 0.12: far under any threshold, and still with a gradient to learn by.
SILENT_OBJECTNESS, SILENT_CLASS = -4.5, -2.0


def former_slots(old: AnchorHead, new: AnchorHead) -> Indices:
    """Each anchor takes over from the old one most like it."""

    def distance(pair: tuple[int, int]) -> float:
        sides = zip(after[pair[0]], before[pair[1]], strict=True)
        return sum(abs(math.log(a / b)) for a, b in sides)

    before, after = old.own_anchors, new.own_anchors
    slots = np.full(len(after), -1)
    for slot, former in sorted(product(range(len(after)), range(len(before))), key=distance):
        if slots[slot] < 0 and former not in slots:
            slots[slot] = former
    return slots


def former_rows(old: AnchorHead, new: AnchorHead, classes: Sequence[int]) -> Indices:
    first = old.box_fields + 1
    fields = np.array([*range(first), *(first + each if each >= 0 else -1 for each in classes)])
    slots = former_slots(old, new)[:, None]
    return np.where((slots >= 0) & (fields >= 0), slots * old.fields + fields, -1).ravel()


def silent_bias(head: AnchorHead) -> Array:
    slot = [0.0] * head.box_fields + [SILENT_OBJECTNESS] + [SILENT_CLASS] * head.classes
    return np.array(slot * len(head.slots), np.float32)


def size_correction(old: AnchorHead, new: AnchorHead) -> Array:
    """What to add to the bias, so that new anchors predict the sizes that the old ones did."""
    correction = np.zeros((len(new.slots), new.fields), np.float32)
    if not (isinstance(new, Yolo) and new.new_coords):  # no bias rescales a squared logistic
        sizes = [2, 3] if new.box_fields == 4 else [4, 6]
        for slot, former in enumerate(former_slots(old, new)):
            if former >= 0:
                correction[slot, sizes] = np.log(
                    np.divide(old.own_anchors[former], new.own_anchors[slot])
                )
    return correction.ravel()
