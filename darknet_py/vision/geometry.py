"""Where an image lies in the network's input."""

from typing import NamedTuple

import numpy as np

from ..cfg.graph import Resize
from .boxes import Floats

Size = tuple[int, int]  # width, height


class Placement(NamedTuple):
    """The image is resized to `inner` and centred on `canvas`, which pads or crops it."""

    inner: Size
    canvas: Size

    @classmethod
    def of(cls, image: Size, canvas: Size, resize: Resize) -> Placement:
        """Where an image of this size lies, by this kind of resize."""
        (width, height), (across, down) = image, canvas
        if resize == "stretch":
            return cls(canvas, canvas)
        if (across * height < down * width) == (resize == "letterbox"):
            return cls((across, max(height * across // width, 1)), canvas)
        return cls((max(width * down // height, 1), down), canvas)

    def undo(self, boxes: Floats) -> Floats:
        """Centre boxes from fractions of the canvas to fractions of the image."""
        if self.inner == self.canvas:
            return boxes
        growth = np.divide(self.canvas, self.inner, dtype=np.float32)
        return np.concatenate([(boxes[:, :2] - 0.5) * growth + 0.5, boxes[:, 2:] * growth], 1)


def rgb_order(channels: int) -> list[int]:
    """Where each of the network's channels lies in an OpenCV image."""
    return [2, 1, 0, 3][:channels] if channels in (3, 4) else list(range(channels))
