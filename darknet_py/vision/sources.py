"""From what a user names as a source to a sequence of frames."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from ..errors import DarknetError, Problem
from ..files import StrPath, blaming
from .headers import IMAGE_SUFFIXES
from .images import Image, read_image, with_channels
from .lists import read_image_list
from .video import VIDEO_SUFFIXES, Video

Source = StrPath | int | Image | Video | Iterable["Source"]
Item = Path | Video | Image


class Origin(NamedTuple):
    name: str = ""  # empty for an array
    frame: int | None = None  # within a video, from 0
    fps: float | None = None

    def __str__(self) -> str:
        return self.name if self.frame is None else f"{self.name}, frame {self.frame + 1}"


class Frame(NamedTuple):
    origin: Origin
    content: Path | Image | DarknetError  # a file is decoded later, by a worker
    live: bool = False  # from a camera or a stream

    def load(self, channels: int) -> Image:
        if isinstance(self.content, DarknetError):
            raise self.content
        if isinstance(self.content, Path):
            return read_image(self.content, channels)
        return with_channels(self.content, channels)


def expand(source: Source) -> Iterator[Item]:
    """Images and videos, with folders and .txt lists opened up."""
    if isinstance(source, np.ndarray) and source.ndim == 4:
        yield from source
    elif isinstance(source, int):
        yield Video(source)
    elif isinstance(source, str | os.PathLike):
        yield from _expand_name(os.fspath(source))
    elif (
        isinstance(source, Iterable)
        and not isinstance(source, bytes | io.IOBase)
        and not hasattr(source, "shape")
    ):
        yield from (item for each in source for item in expand(each))
    else:
        yield cast(Item, source)  # loading refuses what is no image


def _expand_name(name: str) -> Iterator[Item]:
    path = Path(name)
    if re.match(r"(rtsps?|rtmp|https?|udp|tcp)://", name):
        yield Video(name)
    elif name.isdecimal() and not os.path.exists(name):
        yield Video(int(name))
    elif os.path.isdir(name):
        with blaming(path, "read"):
            files = sorted(each for each in path.iterdir() if not each.name.startswith("."))
        known = [each for each in files if each.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES]
        if not known:
            hint = "folders inside it are not searched"
            raise DarknetError(Problem(path, None, "this folder holds no images or videos", hint))
        yield from (Video(f) if f.suffix.lower() in VIDEO_SUFFIXES else f for f in known)
    elif path.suffix.lower() == ".txt":
        yield from (Path(entry.path) for entry in read_image_list(path))
    else:
        yield Video(path) if path.suffix.lower() in VIDEO_SUFFIXES else path


def frames(source: Source) -> Iterator[Frame]:
    for item in expand(source):
        if not isinstance(item, Video):
            yield Frame(Origin(str(item) if isinstance(item, Path) else ""), item)
            continue
        try:
            for number, (image, fps) in enumerate(item.frames()):
                yield Frame(
                    Origin(item.name, number, fps), image, not isinstance(item.source, Path)
                )
        except DarknetError as error:
            yield Frame(Origin(item.name), error)


def count_frames(items: list[Item]) -> int | None:
    """For a progress bar: None if there is no telling."""
    try:
        lengths = [item.length() if isinstance(item, Video) else 1 for item in items]
    except DarknetError:
        return None
    return None if None in lengths else sum(filter(None, lengths))
