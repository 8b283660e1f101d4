"""Brings decoded pixels to what a network takes: 8 bits, opaque, and its number of channels."""

from typing import Any

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from ..errors import DarknetError, warn

Image = NDArray[Any]  # (height, width, channels), 8-bit, in OpenCV's BGR order

CONVERSIONS = {
    (1, 3): cv2.COLOR_GRAY2BGR,
    (1, 4): cv2.COLOR_GRAY2BGRA,
    (3, 1): cv2.COLOR_BGR2GRAY,
    (3, 4): cv2.COLOR_BGR2BGRA,
    (4, 1): cv2.COLOR_BGRA2GRAY,
    (4, 3): cv2.COLOR_BGRA2BGR,
}
SENSOR_BITS = 8, 10, 12, 14, 16
NEARLY_WHITE = 230

_announced: set[str] = set()


def for_network(image: Image, channels: int, name: str = "") -> Image:
    """The picture that a person sees in these pixels. `name` is their file's."""
    if isinstance(image, np.ndarray) and image.size:
        image = np.asarray(image)
        if image.dtype == np.uint16:
            image = _eight_bits(image, name)
        if image.dtype == np.uint8 and image.shape[2:] == (4,) and channels != 4:
            image = _opaque(image, name)
    return with_channels(image, channels)


def with_channels(image: Image, channels: int) -> Image:
    """An 8-bit image as grey, BGR or BGRA. It is not copied if it is that already."""
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.ndim not in (2, 3):
        is_array = isinstance(image, np.ndarray)
        got = f"{image.dtype} {image.shape}" if is_array else type(image).__name__
        expected = "a path, a PIL image, a file's bytes, or a uint8 array as cv2.imread gives it"
        raise DarknetError(f"expected {expected}; got {got}")
    image = np.atleast_3d(np.asarray(image))  # an np.matrix would crash OpenCV
    change = image.shape[2], channels
    if not image.size or (change[0] != channels and change not in CONVERSIONS):
        raise DarknetError(f"expected an image (height, width, {channels}); got {image.shape}")
    return (
        image if change[0] == channels else np.atleast_3d(cv2.cvtColor(image, CONVERSIONS[change]))
    )


def from_pillow(image: PIL.Image.Image) -> Image:
    """A copy in OpenCV's order, with its transparency and all its bits."""
    if image.mode.startswith("I"):
        return np.asarray(image).clip(0, 65535).astype(np.uint16)
    if image.mode == "F":
        return np.array(image)
    if image.has_transparency_data:
        return cv2.cvtColor(np.asarray(image.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
    return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)


def _eight_bits(image: Image, name: str) -> Image:
    """Cameras store their 10 or 12 bits in 16, and the file does not say so."""
    colours = np.atleast_3d(image)[..., :3]
    brightest = int(colours.max())
    bits = next(each for each in SENSOR_BITS if brightest < 2**each)
    if bits < 16:
        _announce(name, f"a 16-bit image with no value over {2**bits - 1} is read as {bits}-bit")
    shifts = np.array([bits - 8] * 3 + [8], np.uint16)[: np.atleast_3d(image).shape[2]]
    return (image >> shifts).astype(np.uint8)


def _opaque(image: Image, name: str) -> Image:
    """On white, as a browser shows it; or on black, if what is drawn is white itself."""
    colours = cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)
    alpha = cv2.extractChannel(image, 3)
    if alpha.min() == 255 or not alpha.any():  # screen grabs leave the fourth channel at 0
        return colours
    is_white = min(cv2.mean(colours, alpha)[:3]) > NEARLY_WHITE
    _announce(name, f"transparent parts are read as {'black' if is_white else 'white'}")
    cover = cv2.cvtColor(alpha, cv2.COLOR_GRAY2BGR)
    drawn = cv2.multiply(colours, cover, scale=1 / 255)
    return drawn if is_white else cv2.add(drawn, 255 - cover)


def _announce(name: str, message: str) -> None:
    """Once, since a dataset may have thousands of such images."""
    if message not in _announced:
        _announced.add(message)
        warn(name, f"{message}, here and from now on")
