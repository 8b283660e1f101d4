"""Darknet's resize: bilinear between the corner pixels' centres, and never rounded to 8 bits."""

import cv2
import numpy as np
from numpy.typing import NDArray

from .geometry import Placement, Size
from .pixels import Image

Pixels = NDArray[np.float32]  # as an Image, with its 0..255 in floats

GREY = 127.5


def fit(image: Image, placement: Placement) -> Pixels:
    """The image resized and then padded with grey, or cropped, as the placement says."""
    inner, canvas = placement
    shown = min(inner[0], canvas[0]), min(inner[1], canvas[1])
    cut = (inner[0] - shown[0]) // 2, (inner[1] - shown[1]) // 2
    # OpenCV's fast and exact warp takes 1, 3 or 4 channels.
    planes = [image] if image.shape[2] in (1, 3, 4) else np.split(image, image.shape[2], 2)
    parts = [_resize(plane, inner, cut, shown) for plane in planes]
    pixels = parts[0] if len(parts) == 1 else np.concatenate(parts, 2)
    if shown == canvas:
        return pixels
    padded = np.full((canvas[1], canvas[0], image.shape[2]), GREY, np.float32)
    left, top = (canvas[0] - shown[0]) // 2, (canvas[1] - shown[1]) // 2
    padded[top : top + shown[1], left : left + shown[0]] = pixels
    return padded


def _resize(image: Image, size: Size, start: Size, shown: Size) -> Pixels:
    """The part of the resized image that begins at `start` and has the size `shown`."""
    height, width = image.shape[:2]
    step_x, step_y = (width - 1) / max(size[0] - 1, 1), (height - 1) / max(size[1] - 1, 1)
    warp = np.array([[step_x, 0, step_x * start[0]], [0, step_y, step_y * start[1]]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    if step_y > 4:  # most rows of a large photograph are never read, so do not convert them
        above, share = np.divmod(step_y * (start[1] + np.arange(shown[1])), 1)
        upper, lower = (image.take(above.astype(int) + n, 0, mode="clip") for n in (0, 1))
        floats = np.subtract(lower, upper, dtype=np.float32)
        floats *= share.astype(np.float32)[:, None, None]
        floats += upper
        warp[1] = 0, 1, 0
    else:
        floats = image.astype(np.float32)
    resized = cv2.warpAffine(floats, warp, shown, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return resized.reshape(shown[1], shown[0], -1)  # type: ignore[return-value]
