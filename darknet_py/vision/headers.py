"""What an image file says of itself, before any pixel is decoded. Needs no OpenCV."""

from pathlib import Path

import PIL.Image

from .. import limits
from ..errors import DarknetError, Problem
from ..files import StrPath, blaming
from .geometry import Size

IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif",
    ".jp2",
}  # fmt: skip
FORMATS = "JPEG", "PNG", "BMP", "PPM", "GIF", "WEBP", "TIFF", "JPEG2000"
ORIENTATION = 0x0112


def image_size(path: StrPath) -> Size:
    """Width and height once the image is upright, by its EXIF orientation."""
    too_large = Problem(Path(path), None, f"it is over the limit of {limits.IMAGE_PIXELS:,} pixels")
    with blaming(path, "read"), open(path, "rb"):  # given a name, Pillow loads one format's code
        try:
            with PIL.Image.open(path, formats=FORMATS) as image:
                width, height = image.size
                turned = "exif" in image.info and image.getexif().get(ORIENTATION) in (5, 6, 7, 8)
        except PIL.Image.DecompressionBombError:
            raise DarknetError(too_large) from None
        except (OSError, SyntaxError, ValueError):
            hint = "8- and 16-bit JPEG, PNG, WebP, BMP and TIFF work; is it a failed download?"
            raise DarknetError(
                Problem(Path(path), None, "this is not an image that we read", hint)
            ) from None
    if width * height > limits.IMAGE_PIXELS:
        raise DarknetError(too_large)
    return (height, width) if turned else (width, height)
