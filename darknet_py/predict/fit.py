"""Darknet's resize: bilinear between the corner pixels' centres, and never rounded to 8 bits.

OpenCV resizes to floats only from floats, and converting a video's whole frame takes longer than a
small network does. So one of our kernels does it, for every engine.
"""

from functools import lru_cache

import numpy as np

from ..engines.base import Array
from ..engines.native import processor
from ..engines.native.calls import COLOURS, Blend, Resize
from ..engines.native.compiler import Kernels, kernels_for
from ..engines.native.program import Call, call_now
from ..models.loaded import Spec
from ..vision.geometry import Placement, Size
from ..vision.pixels import Image

GREY = 127.5


def size_of(image: Image) -> Size:
    """Width and height."""
    return image.shape[1], image.shape[0]


def load_kernels() -> Kernels:
    """The first call on a machine compiles them."""
    return kernels_for(processor.current())


def fit_all(images: list[Image], spec: Spec) -> Array:
    """(N, H, W, C): the images at the network's size, as engines take them."""
    channels, height, width = spec.input
    batch = np.empty((len(images), height, width, channels), np.float32)
    for image, canvas in zip(images, batch, strict=True):
        fit(image, Placement.of(size_of(image), spec.input.size, spec.resize).inner, canvas)
    return batch


def fit(image: Image, size: Size, canvas: Array) -> None:
    """Resize the image to `size`, and centre it on the canvas, which crops it or pads it grey."""
    height, width, channels = image.shape
    room = size_of(canvas)
    shown = min(size[0], room[0]), min(size[1], room[1])
    if shown != room:
        canvas.fill(GREY)
    left, top = (room[0] - shown[0]) // 2, (room[1] - shown[1]) // 2
    target = canvas[top : top + shown[1], left : left + shown[0]].reshape(shown[1], -1, copy=False)

    source = image.reshape(height, -1)
    if source.strides[0] < 0 or source.strides[1] != 1:  # a flipped view, or one of some channels
        source = source.copy()
    together = COLOURS if channels == COLOURS else 1
    down = _blend(height, size[1], shown[1])
    across = _blend(width, size[0], shown[0], channels, together)
    line = np.empty((1, width * channels), np.float32)
    call_now(load_kernels(), Call(Resize(source, down, across, line, target), (together,)))


@lru_cache(64)
def _blend(
    length: int, resized: int, shown: int, channels: int = 1, together: int = 1
) -> Blend[Array]:
    """Along one axis, for the `shown` pixels in the middle of the resized image."""
    step = (length - 1) / max(resized - 1, 1)
    before, shares = np.divmod(step * ((resized - shown) // 2 + np.arange(shown)), 1)
    pixels = np.minimum(before[:, None] + (0, 1), length - 1)
    firsts = np.arange(0, channels, together)  # of each group of channels in a pixel
    places = pixels[:, None] * channels + firsts[:, None]
    shares = np.repeat(shares, len(firsts))
    return Blend(places.reshape(-1, 2).astype(np.int32), shares[:, None].astype(np.float32))
