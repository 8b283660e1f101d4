"""The pictures of a report. Boxes are laid over them by the page, so that names stay text."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from ..vision.boxes import Floats, to_corners
from ..vision.images import read_image
from .losses import Losses
from .matches import HIT, Matches
from .pages import embedded
from .suspects import LabelFault

WHOLE_SIDE, CUT_SIDE = 640, 260  # pixels, at most
MOST_MARKS = 150
SURROUNDINGS = 2.2  # a cut-out is this many times as large as its box
WHOLE = np.array([0.0, 0.0, 1.0, 1.0])


class Mark(NamedTuple):
    """A box over a picture."""

    style: str  # found or missed for a truth; right or false for a detection
    text: str
    place: list[float]  # left, top, width and height, in percent of the picture


class Scene(NamedTuple):
    """An image, or a part of one, with its marks."""

    picture: str
    image: str
    marks: list[Mark]


def whole_scene(losses: Losses, index: int) -> Scene:
    """An image with all its truths, and its detections above the threshold."""
    matches = losses.result.matches
    split, marks = matches.split, []
    for row in range(split.starts[index], split.starts[index + 1]):
        style = "missed" if losses.unseen[row] else "found"
        marks.append(_truth_mark(matches, row, style, WHOLE))
    own = np.flatnonzero(losses.shown & (matches.rows["image"] == index))
    own = own[np.argsort(-matches.rows["confidence"][own], kind="stable")]
    for row in own[:MOST_MARKS]:
        style = "right" if losses.kinds[row] == HIT else "false"
        marks.append(_detection_mark(matches, matches.rows[row], style, WHOLE))
    return Scene(_picture(matches, index, WHOLE, WHOLE_SIDE), split.images[index], marks)


def fault_scene(matches: Matches, fault: LabelFault) -> Scene:
    """The surroundings of a detection, with the labels there."""
    index = int(fault.detection["image"])
    box = fault.detection["box"].astype(float)
    size = matches.image_sizes[index]
    sides = np.minimum(max(SURROUNDINGS * (box[2:] * size).max(), 48) / size, 1)
    low = (box[:2] - sides / 2).clip(0, 1 - sides)
    window = np.concatenate([low, low + sides])
    rows = range(matches.split.starts[index], matches.split.starts[index + 1])
    marks = [
        _truth_mark(matches, row, "missed" if row == fault.truth else "found", window)
        for row in rows
    ]
    marks = [mark for mark in marks if min(mark.place[2:]) > 0][:MOST_MARKS]
    marks.append(_detection_mark(matches, fault.detection, "false", window))
    return Scene(_picture(matches, index, window, CUT_SIDE), matches.split.images[index], marks)


def _truth_mark(matches: Matches, row: int, style: str, window: Floats) -> Mark:
    name = matches.names[matches.truth_classes[row]]
    return Mark(style, name, _place(matches.split.rows[row, 1:], window))


def _detection_mark(matches: Matches, row: Any, style: str, window: Floats) -> Mark:
    text = f"{matches.names[row['class_id']]} {row['confidence']:.0%}"
    return Mark(style, text, _place(row["box"], window))


def _place(box: Floats, window: Floats) -> list[float]:
    corners = to_corners(box[None].astype(float)).reshape(2, 2)
    low, high = ((corners - window[:2]) / (window[2:] - window[:2])).clip(0, 1)
    return (100 * np.concatenate([low, high - low])).round(1).tolist()


def _picture(matches: Matches, index: int, window: Floats, side: int) -> str:
    image = read_image(matches.split.images[index])
    left, top, right, bottom = (window * (image.shape[1::-1] * 2)).round().astype(int)
    part = image[top : max(bottom, top + 1), left : max(right, left + 1)]
    shrink = min(side / max(part.shape[:2]), 1)
    size = [max(round(shrink * length), 1) for length in part.shape[1::-1]]
    small = cv2.resize(part, size, interpolation=cv2.INTER_AREA)
    return embedded(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes())
