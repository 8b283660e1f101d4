"""Reading and writing images, which are (height, width, channels), 8-bit, in OpenCV's BGR order."""

import io
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from ..errors import DarknetError, Problem
from ..files import StrPath, blaming, replacing
from .headers import image_size

Image = NDArray[Any]

READ_MODES = {1: cv2.IMREAD_GRAYSCALE, 4: cv2.IMREAD_UNCHANGED}
REDUCTIONS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,  # with IMREAD_COLOR, these are the flags for colour
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
JPEG_END = b"\xff\xd9"
CONVERSIONS = {
    (1, 3): cv2.COLOR_GRAY2BGR,
    (1, 4): cv2.COLOR_GRAY2BGRA,
    (3, 1): cv2.COLOR_BGR2GRAY,
    (3, 4): cv2.COLOR_BGR2BGRA,
    (4, 1): cv2.COLOR_BGRA2GRAY,
    (4, 3): cv2.COLOR_BGRA2BGR,
}


def read_image(path: StrPath, channels: int = 3, reduction: int = 1) -> Image:
    """The image, upright by its EXIF orientation.

    A `reduction` of 2, 4 or 8 makes it that many times smaller, which a JPEG decodes faster.
    """
    image_size(path)  # refuses what is not an image, or too large
    with blaming(path, "read"):
        data = Path(path).read_bytes()  # cv2.imread fails on some paths on Windows
    mode = READ_MODES.get(channels, cv2.IMREAD_COLOR) | REDUCTIONS[reduction]
    image = _decode(data, mode)
    if image is None and _lacks_only_its_end(data):
        image = _decode(data + JPEG_END, mode)
    if image is None:
        raise DarknetError(Problem(Path(path), None, "the image is damaged or cut short"))
    return with_channels(
        (image // 256).astype(np.uint8) if image.dtype == np.uint16 else image, channels
    )


def _decode(data: bytes, mode: int) -> Image | None:
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), mode)
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError from error
        return None


def _lacks_only_its_end(data: bytes) -> bool:
    """Whether it is a JPEG with all its pixels. Those do not depend on what follows the file."""
    try:
        first, second = (
            PIL.Image.open(io.BytesIO(data + filler + JPEG_END), formats=["JPEG"]).tobytes()
            for filler in (b"", b"\xa5\x3c" * 64)
        )
    except (OSError, SyntaxError, ValueError):
        return False
    return first == second


def with_channels(image: Image, channels: int) -> Image:
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.ndim not in (2, 3):
        got = (
            f"{image.dtype} {image.shape}"
            if isinstance(image, np.ndarray)
            else type(image).__name__
        )
        raise DarknetError(f"expected a path, or a uint8 array as cv2.imread gives it; got {got}")
    image = np.atleast_3d(image)
    change = image.shape[2], channels
    if not image.size or (change[0] != channels and change not in CONVERSIONS):
        raise DarknetError(f"expected an image (height, width, {channels}); got {image.shape}")
    return (
        image if change[0] == channels else np.atleast_3d(cv2.cvtColor(image, CONVERSIONS[change]))
    )


def write_image(path: StrPath, image: Image) -> None:
    """In the format that the name's suffix says."""
    suffix = Path(path).suffix
    if not cv2.haveImageWriter(f"image{suffix}"):
        raise DarknetError(Problem(Path(path), None, "use a name that ends in .jpg or .png"))
    with replacing(path) as draft:
        draft.write_bytes(cv2.imencode(suffix, image)[1].data)
