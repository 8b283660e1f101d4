"""Reading video files, cameras and streams, and writing video."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2

from .. import limits
from ..errors import DarknetError, Problem
from ..files import StrPath, blaming
from ..outputs import Outputs
from .images import Image

CODECS = {".mp4": "mp4v", ".m4v": "mp4v", ".mov": "mp4v", ".avi": "MJPG", ".mkv": "mp4v"}
VIDEO_SUFFIXES = {*CODECS, ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".ts", ".mts", ".3gp"}
USUAL_FPS = 25.0


class Video:
    """A file, a camera's number or a stream's address."""

    def __init__(self, source: Path | int | str) -> None:
        self.source = source
        self.name = f"camera{source}" if isinstance(source, int) else str(source)

    @contextmanager
    def _capture(self) -> Iterator[cv2.VideoCapture]:
        if isinstance(self.source, Path):
            with blaming(self.source, "read"):
                self.source.open("rb").close()
            capture = cv2.VideoCapture(os.path.abspath(self.source), cv2.CAP_FFMPEG)
        else:
            capture = cv2.VideoCapture(self.source)
        try:
            if not capture.isOpened():
                raise self._error("cannot open it as a video")
            pixels = capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
            if pixels > limits.IMAGE_PIXELS:
                raise self._error(f"its frames are over {limits.IMAGE_PIXELS:,} pixels")
            yield capture
        finally:
            capture.release()

    def length(self) -> int | None:
        """The number of frames that a file declares."""
        if not isinstance(self.source, Path):
            return None
        with self._capture() as capture:
            return max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0) or None

    def frames(self) -> Iterator[tuple[Image, float]]:
        """Each frame, with the rate in frames per second."""
        with self._capture() as capture:
            fps, declared = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
            count = 0
            while (frame := capture.read()[1]) is not None:
                count += 1
                yield frame, fps if 0 < fps < 1000 else USUAL_FPS
        # Other containers only estimate their length, and an edit list may hide a few frames.
        counted = Path(self.name).suffix.lower() in (".mp4", ".m4v", ".mov", ".avi")
        if not count or (counted and count < 0.9 * declared):
            raise self._error(f"the video is damaged: it ends after {count} frames")

    def _error(self, message: str) -> DarknetError:
        return DarknetError(Problem(self.name, None, message))


@contextmanager
def writing_video(
    outputs: Outputs, path: StrPath, fps: float, first: Image
) -> Iterator[Callable[[Image], None]]:
    """A function that appends a frame. All frames take the size of `first`."""
    codec, size = CODECS.get(Path(path).suffix.lower()), (first.shape[1], first.shape[0])
    if codec is None:
        raise DarknetError(
            Problem(Path(path), None, f"use a name that ends in {', '.join(CODECS)}")
        )
    written = 0

    def append(frame: Image) -> None:
        nonlocal written
        writer.write(frame if frame.shape == first.shape else cv2.resize(frame, size))
        written += 1

    with outputs.writing(path) as draft:
        writer = cv2.VideoWriter(str(draft), cv2.VideoWriter.fourcc(*codec), fps, size)
        try:
            yield append
        finally:
            writer.release()
        # OpenCV's writer reports no errors, so ask the file.
        if cv2.VideoCapture(str(draft), cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FRAME_COUNT) < written - 1:
            raise OSError("the video could not be completed; is the disk full?")
