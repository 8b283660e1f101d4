"""From what a user names as a source to a sequence of frames."""

import glob
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import PIL.Image

from ..errors import ADDRESS, DarknetError, Problem
from ..files import StrPath, blaming
from ..paths import read_image_list
from .addresses import WebImage, kind_of
from .headers import IMAGE_SUFFIXES, JPEG_START, Encoded, name_of, read_header, unread_format
from .images import read_image, read_pages
from .live import RECONNECT_SECONDS, Receiver
from .origin import Origin
from .pixels import Image, for_network, from_pillow
from .video import VIDEO_SUFFIXES, Video, is_pipeline, recorded_frames

SNIFFED_BYTES = 1024
TEXT_MARKS = b"\xff\xfe", b"\xfe\xff"  # UTF-16 is text, though it holds zeros


class Pages(NamedTuple):
    """An image file with several pages or frames."""

    file: Path | Encoded
    total: int


OneImage = StrPath | Image | PIL.Image.Image | bytes
Item = Path | Encoded | WebImage | Image | Pages | Video
Source = OneImage | Item | int | Iterable["Source"]


class Frame(NamedTuple):
    """One picture of a source, which may not be decoded yet."""

    origin: Origin
    content: Path | Encoded | WebImage | Image | DarknetError  # a worker decodes a file later

    def load(self, channels: int) -> Image:
        """Its pixels, with so many channels. Raises if it cannot be read."""
        content = self.content
        if isinstance(content, DarknetError):
            raise content
        if isinstance(content, WebImage):
            content = content.download()
        if isinstance(content, Path | Encoded):
            return read_image(content, channels)
        return for_network(content, channels)


class Items(list[Item]):
    """What `expand` gave, so that no file is looked into a second time."""


def expand(source: Source) -> Iterator[Item]:
    """Images and videos, with folders, globs and .txt lists opened up."""
    if isinstance(source, Items) or (isinstance(source, np.ndarray) and source.ndim == 4):
        yield from source
    elif isinstance(source, int):
        yield Video(source)
    elif isinstance(source, str | os.PathLike):
        yield from _expand_name(os.fspath(source))
    elif isinstance(source, PIL.Image.Image):
        from PIL.ImageOps import exif_transpose

        yield from_pillow(exif_transpose(source))
    elif isinstance(source, bytes | bytearray | memoryview):
        encoded = Encoded(bytes(source))
        yield _as_image(encoded) or encoded
    elif hasattr(source, "shape") or isinstance(source, Encoded | WebImage | Pages | io.IOBase):
        yield cast(Item, source)
    elif isinstance(source, list | tuple):
        yield from (item for each in source for item in expand(each))
    elif isinstance(source, Iterable):  # a generator may fill one buffer again and again
        yield from (item for each in source for item in expand(_own(each)))
    else:
        yield cast(Item, source)  # loading refuses what is no image


def _own(source: Source) -> Source:
    return source.copy() if isinstance(source, np.ndarray) else source


def _expand_name(name: str) -> Iterator[Item]:
    path = Path(name)
    if os.path.isdir(name):
        with blaming(path, "read"):
            files = sorted(each for each in path.iterdir() if not each.name.startswith("."))
        message = "this folder holds no images or videos"
        yield from _media(files, Problem(path, None, message, "for subfolders, give 'NAME/**/*'"))
    elif is_pipeline(name) or ADDRESS.match(name) or (name.isdecimal() and not path.exists()):
        yield _outside(name)
    elif not os.path.exists(name) and is_glob(name):
        files = sorted(map(Path, glob.glob(os.path.expanduser(name), recursive=True)))
        yield from _media(files, Problem(name, None, "no image or video matches this"))
    elif path.suffix.lower() == ".txt":
        for entry in read_image_list(path):
            is_address = ADDRESS.match(entry.path)
            yield _outside(entry.path) if is_address else _named_file(Path(entry.path))
    else:
        yield _named_file(path)


def is_glob(name: str) -> bool:
    """Whether the name has wildcards."""
    return any(sign in name for sign in "*?[") and not ADDRESS.match(name)


def _outside(name: str) -> Item:
    """A camera, a stream, or an image on the web."""
    if name.isdecimal():
        return Video(int(name))
    if name.lower().startswith("file://"):
        return _named_file(_path_of(name))
    kind = kind_of(name)
    return WebImage(name) if kind == "image" else Video(name, recorded=kind == "recording")


def _path_of(address: str) -> Path:
    """People type a path after file:// as it is, so it may be relative, or hold a # or a ?."""
    from urllib.error import URLError
    from urllib.request import url2pathname

    escaped = address.replace("#", "%23").replace("?", "%3F")
    try:
        return Path(url2pathname(escaped, require_scheme=True))
    except URLError:  # what follows the slashes is not this machine's name
        return Path(url2pathname(escaped[len("file://") :]))


def _media(files: list[Path], if_none: Problem) -> list[Item]:
    items = [item for file in files if os.path.isfile(file) and (item := _recognised(file))]
    if not items:
        raise DarknetError(if_none)
    return list(items)


def _named_file(path: Path) -> Item:
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe
        return Video(path)
    return _recognised(path) or path


def _recognised(file: Path) -> Path | Pages | Video | None:
    """By its content. A file that only its suffix speaks for is kept, so that it is reported."""
    suffix = file.suffix.lower()
    try:
        with open(file, "rb") as stream:
            start = stream.read(SNIFFED_BYTES)
    except OSError, ValueError:
        start = b""
    if start.startswith(b"YUV4MPEG2"):  # bare pixels, which may hold no zero
        return Video(file)
    if start.startswith(JPEG_START):  # MJPEG is JPEGs, one after another
        return file if suffix in IMAGE_SUFFIXES or not _plays(Video(file)) else Video(file)
    is_text = b"\0" not in start or start.startswith(TEXT_MARKS)
    if suffix in IMAGE_SUFFIXES or not is_text:
        if image := _as_image(file):
            return cast(Path | Pages, image)
        if unread_format(start):
            return file
    if suffix in VIDEO_SUFFIXES or (not is_text and _plays(Video(file))):
        return Video(file)
    return file if suffix in IMAGE_SUFFIXES else None


def _as_image(file: Path | Encoded) -> Path | Encoded | Pages | None:
    try:
        total = len(read_header(file).pages)
    except DarknetError:
        return None
    return Pages(file, total) if total > 1 else file


def _plays(video: Video) -> bool:
    """Whether it has two frames. FFmpeg also opens sound, icons and damaged images."""
    try:
        capture = video.open()
    except DarknetError:
        return False
    return capture.grab() and capture.grab()


def name_of_item(item: Item) -> str:
    """As the `Origin` of its frames has it."""
    if isinstance(item, Pages | Encoded):
        return name_of(item.file if isinstance(item, Pages) else item)
    return str(item) if isinstance(item, Path | Video | WebImage) else ""


def frames(source: Source, reconnect: float = RECONNECT_SECONDS) -> Iterator[Frame]:
    """What goes wrong in a source becomes a frame too, which raises it when it is loaded."""
    for item in expand(source):
        name = name_of_item(item)
        try:
            if isinstance(item, Video):
                yield from _video_frames(item, reconnect)
            elif isinstance(item, Pages):
                for number, page in enumerate(read_pages(item.file)):
                    yield Frame(Origin(name, number), page)
            else:
                yield Frame(Origin(name), item)
        except DarknetError as error:
            yield Frame(Origin(name), error)


def _video_frames(video: Video, reconnect: float) -> Iterator[Frame]:
    capture = video.open()
    live = video.is_live(capture)
    read = Receiver(video, capture, reconnect).frames() if live else recorded_frames(video, capture)
    return (Frame(origin, image) for origin, image in read)


def count_frames(items: list[Item]) -> int | None:
    """For a progress bar: None if there is no telling."""
    try:
        lengths = [item.length() if isinstance(item, Video) else 1 for item in items]
    except DarknetError:
        return None
    more_pages = sum(item.total - 1 for item in items if isinstance(item, Pages))
    return None if None in lengths else sum(filter(None, lengths)) + more_pages
