"""Draws boxes with legible labels."""

import colorsys
import threading
from typing import TYPE_CHECKING

import cv2
import numpy as np

from ..pools import with_lock
from .fonts import font_for
from .pixels import Image, with_channels

if TYPE_CHECKING:
    from .detections import Detections

Colour = tuple[int, ...]
Row = tuple[list[int], np.float32, int, str]  # corners, confidence, class and name

_drawing_text = threading.RLock()  # a font holds its current size


def colour_of(number: int) -> Colour:
    """Bright enough for black text; the golden ratio keeps neighbouring classes apart."""
    rgb = colorsys.hsv_to_rgb((0.3 + number * 0.618034) % 1, 0.65, 1)
    return tuple(round(255 * part) for part in reversed(rgb))


def draw(image: Image, found: Detections, *, scores: bool = True) -> Image:
    """A colour copy of the image, with each detection's box, name and confidence.

    >>> cv2.imwrite("boxes.jpg", draw(image, detector(image)))
    """
    return draw_on(with_channels(image, 3).copy(), found, scores)


def draw_on(picture: Image, found: Detections, scores: bool = True) -> Image:
    """As `draw`, on the colour image itself."""
    height, width = picture.shape[:2]
    found = found.shown()
    # Labels grow with the image, but not so far that they would hide many small objects.
    usual_box = np.median(found.xyxy[:, 2:] - found.xyxy[:, :2]) if len(found) else 0
    text_size = max(int(min((height + width) // 80, max(usual_box / 4, 24))), 11)
    thickness = max(round(text_size / 8.75), 1)
    corners = np.clip(found.xyxy.round(), 0, [width - 1, height - 1] * 2).astype(int).tolist()
    rows = list(zip(corners, found.confidence, found.class_id.tolist(), found.names, strict=True))
    for (x1, y1, x2, y2), _, number, _ in reversed(rows):
        cv2.rectangle(picture, (x1, y1), (x2, y2), colour_of(number), thickness)
    with_lock(_drawing_text, lambda: _label(picture, rows, text_size, scores))
    return picture


def _label(picture: Image, rows: list[Row], text_size: int, scores: bool) -> None:
    height, width = picture.shape[:2]
    tags = []  # the best label is placed first, and drawn last
    cell = max(text_size // 8, 1)  # of the map of what labels cover
    taken = np.zeros((height // cell + 1, width // cell + 1), bool)
    for (x1, y1, _, y2), confidence, number, name in rows:
        font = font_for(name)
        text = (name if font else f"class {number}") + (f" {confidence:.0%}" if scores else "")
        font = font or cv2.FontFace("sans")
        across = cv2.getTextSize((0, 0), text, (0, 0), font, text_size)[2] + text_size // 2
        down = round(1.35 * text_size)
        left = max(min(x1, width - across), 0)
        tops = [max(min(top, height - down), 0) for top in (y1 - down, y1, y1 + down, y2)]
        columns = taken[:, left // cell : (left + across) // cell]
        top = next((t for t in tops if not columns[t // cell : (t + down) // cell].any()), tops[0])
        columns[top // cell : (top + down) // cell] = True
        tags.append((text, font, number, left, top, across, down))
    for text, font, number, left, top, across, down in reversed(tags):
        picture[top : top + down, left : left + across] = colour_of(number)
        start = left + text_size // 4, top + text_size
        cv2.putText(picture, text, start, (0, 0, 0), font, text_size)
