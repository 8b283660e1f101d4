"""Reading and writing images, which are (height, width, channels), 8-bit, in OpenCV's BGR order."""

import io
import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from .. import limits
from ..errors import DarknetError, warn
from ..files import StrPath, blaming, replacing
from .headers import Encoded, Header, ImageFile, image_error, name_of, opened, read_header
from .pixels import Image, for_network, from_pillow

REDUCTIONS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,  # with IMREAD_COLOR, these are the flags for colour
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
LARGE_PIXELS = 16_000_000
JPEG_END = b"\xff\xd9"
# For each EXIF orientation: whether rows become columns, and then cv2.flip's code.
TURNS = {
    1: (False, None), 2: (False, 1), 3: (False, -1), 4: (False, 0),
    5: (True, None), 6: (True, 1), 7: (True, -1), 8: (True, 0),
}  # fmt: skip


def read_image(file: ImageFile, channels: int = 3, reduction: int = 1) -> Image:
    """The image, upright, with the size that its header gives.

    A `reduction` of 2, 4 or 8 makes it that many times smaller, which a JPEG decodes faster.
    """
    header = read_header(file)
    if len(header.pages) > 1:
        message = f"only the first of its {len(header.pages)} pages is read"
        warn(name_of(file), message, "`detect` reads all")
    if header.format == "JPEG":
        image = _decode_jpeg(file, header, channels, reduction)
    elif header.needs_pillow:
        with opened(file) as picture:
            image = from_pillow(picture)
    else:
        image = _decode_file(file, header, cv2.IMREAD_UNCHANGED)
    if image is None:
        raise image_error(file, "the image is damaged or cut short")
    image = _finished(image, file, header, channels)
    if reduction > 1 and header.format != "JPEG":
        size = [-(-side // reduction) for side in header.size]
        image = np.atleast_3d(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    return image


def read_pages(file: ImageFile, channels: int = 3) -> Iterator[Image]:
    """Each page of a TIFF, or each frame of an animated image."""
    header = read_header(file)
    # Pillow would drop the low byte of a TIFF's 16-bit colours.
    contents = _contents(file) if header.format == "TIFF" and not header.needs_pillow else b""
    with opened(file) as picture:
        for number in header.pages:
            picture.seek(number)
            if picture.width * picture.height > limits.IMAGE_PIXELS:
                raise PIL.Image.DecompressionBombError
            if not contents:
                yield _finished(from_pillow(picture), file, header, channels)
                continue
            span = number, number + 1
            decoded, pages = cv2.imdecodemulti(
                np.frombuffer(contents, np.uint8), cv2.IMREAD_UNCHANGED, range=span
            )
            if not (decoded and pages):
                raise EOFError
            yield _finished(pages[0], file, header, channels)


def _finished(image: Image, file: ImageFile, header: Header, channels: int) -> Image:
    if image.dtype not in (np.uint8, np.uint16):
        message = f"its pixels are {image.dtype}, whose range of brightness is not known"
        raise image_error(file, message, "save it with 8 or 16 bits")
    transposed, flip = TURNS[header.orientation]
    image = cv2.transpose(image) if transposed else image
    image = image if flip is None else cv2.flip(image, flip, image)
    return for_network(image, channels, name_of(file))


def _contents(file: ImageFile) -> bytes:
    if isinstance(file, Encoded):
        return file.contents
    with blaming(file, "read"):
        return Path(file).read_bytes()


def _decode_jpeg(file: ImageFile, header: Header, channels: int, reduction: int) -> Image | None:
    colour = cv2.IMREAD_GRAYSCALE if channels == 1 else cv2.IMREAD_COLOR
    mode = colour | REDUCTIONS[reduction] | cv2.IMREAD_IGNORE_ORIENTATION
    image = _decode_file(file, header, mode)
    if image is None and _lacks_only_its_end(data := _contents(file)):
        return _decode_file(Encoded(data + JPEG_END), header, mode)
    return image


def _decode_file(file: ImageFile, header: Header, mode: int) -> Image | None:
    """imdecode holds the pixels twice. imread does not, but fills up a JPEG that is cut short."""
    data = _contents(file)
    is_large = math.prod(header.size) > LARGE_PIXELS and not isinstance(file, Encoded)
    is_whole = header.format != "JPEG" or data.endswith(JPEG_END)
    try:
        if is_large and is_whole and str(file).isascii():  # on Windows it opens no other path
            del data
            return cv2.imread(str(file), dst=None, flags=mode)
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
    except OSError, SyntaxError, ValueError:
        return False
    return first == second


def write_image(path: StrPath, image: Image) -> None:
    """In the format that the name's suffix says."""
    suffix = Path(path).suffix
    if not cv2.haveImageWriter(f"image{suffix}"):
        raise DarknetError.at(Path(path), "use a name that ends in .jpg or .png")
    with replacing(path) as draft:
        draft.write_bytes(cv2.imencode(suffix, image)[1].data)
