"""What an image says of itself, before any pixel is decoded. Needs no OpenCV."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import PIL.Image

from .. import limits
from ..errors import DarknetError
from ..files import StrPath, blaming
from .geometry import Size

# The last three cannot be read. They are listed so that a folder of them is not taken for empty.
IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif",
    ".jp2", ".avif", ".heic", ".heif", ".jxl",
}  # fmt: skip
FORMATS = "JPEG", "PNG", "BMP", "PPM", "GIF", "WEBP", "TIFF", "JPEG2000", "AVIF"
JPEG_SUFFIXES = ".jpg", ".jpeg", ".jfif"
JPEG_START = b"\xff\xd8\xff"
# How the formats start that neither OpenCV nor Pillow decodes.
UNREAD_FORMATS = {
    "HEIC": re.compile(rb"....ftyp(?:he[iv][cxms]|m[is]f1)", re.S),
    "JPEG XL": re.compile(rb"\xff\x0a|....JXL ", re.S),
}
START_BYTES = 16
ORIENTATION_TAG, SUBFILE_TAG = 0x0112, 0x00FE

# We have a limit of our own, and below it Pillow's warning only alarms.
warnings.filterwarnings("ignore", category=PIL.Image.DecompressionBombWarning)


class Encoded(NamedTuple):
    """An image file's contents, in memory."""

    contents: bytes
    name: str = ""


ImageFile = StrPath | Encoded


class Header(NamedTuple):
    """What is needed to decode an image, and to turn it upright."""

    format: str
    size: Size  # once the image is upright
    orientation: int  # EXIF's number for the turn that the decoded pixels need
    pages: list[int]  # their numbers in the file
    needs_pillow: bool  # OpenCV would lose its transparency, or leave its 10 bits unscaled


def name_of(file: ImageFile) -> str:
    """For messages."""
    return file.name if isinstance(file, Encoded) else str(file)


def image_error(file: ImageFile, message: str, hint: str = "") -> DarknetError:
    """One that names the file."""
    place = file.name if isinstance(file, Encoded) else Path(file)
    return DarknetError.at(place, message, hint)


def unread_format(start: bytes) -> str | None:
    """The name of the format that a file's first bytes show, if it is one that we cannot read."""
    return next((name for name, magic in UNREAD_FORMATS.items() if magic.match(start)), None)


@contextmanager
def opened(file: ImageFile) -> Iterator[Any]:
    """Pillow's image. What is no image, or is too large, is refused."""
    if isinstance(file, Encoded):
        start = file.contents[:START_BYTES]
    else:
        with blaming(file, "read"), open(file, "rb") as stream:
            start = stream.read(START_BYTES)
    too_large = f"it is over the limit of {limits.IMAGE_PIXELS:,} pixels"
    try:  # given a name, Pillow loads one format's code
        source = io.BytesIO(file.contents) if isinstance(file, Encoded) else file
        with PIL.Image.open(source, formats=FORMATS) as image:
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise image_error(file, too_large)
            yield image
    except PIL.Image.DecompressionBombError:
        raise image_error(file, too_large) from None
    except PIL.UnidentifiedImageError:
        if kind := unread_format(start):
            hint = "convert it to JPEG, or set the camera to save JPEG"
            raise image_error(file, f"{kind} images cannot be read", hint) from None
        hint = "JPEG, PNG, WebP, AVIF, BMP, GIF and TIFF work; is it a failed download?"
        raise image_error(file, "this is not an image that we read", hint) from None
    except OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError:
        raise image_error(file, "the image is damaged or cut short") from None


def read_header(file: ImageFile) -> Header:
    """Raises if it is no image that we read, or is too large."""
    with opened(file) as image:
        width, height = image.size
        # The base class reads EXIF and XMP from the header alone, where PNG's would decode it all.
        orientation = PIL.Image.Image.getexif(image).get(ORIENTATION_TAG, 1)
        if image.format == "TIFF" or orientation not in range(1, 9):  # TIFF's decoders turn it
            orientation = 1
        size = (height, width) if orientation >= 5 else (width, height)
        kind = "JPEG" if image.format == "MPO" else image.format  # a phone's photo, with extras
        rare_alpha = image.has_transparency_data and image.mode != "RGBA"
        pages = [0] if kind == "JPEG" else _pages(image)
        return Header(kind, size, int(orientation), pages, rare_alpha or kind in ("AVIF", "GIF"))


def _pages(image: Any) -> list[int]:
    """Without a TIFF's thumbnails and masks."""
    pages = [0]
    for number in range(1, getattr(image, "n_frames", 1)):
        if image.format == "TIFF":
            image.seek(number)
            if image.tag_v2.get(SUBFILE_TAG, 0) & 0b101:
                continue
        pages.append(number)
    return pages


def image_size(file: ImageFile) -> Size:
    """Width and height once the image is upright."""
    return read_header(file).size
