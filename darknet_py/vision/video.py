"""Opening a video, a camera or a stream, and reading one that has an end."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import cv2

from .. import limits
from ..errors import DarknetError, log, without_credentials
from ..files import blaming
from ..pools import with_lock
from .origin import Origin
from .pixels import Image
from .witness import READ_AHEAD, Witness

VIDEO_SUFFIXES = {
    ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".ts", ".mts",
    ".3gp",
}  # fmt: skip
USUAL_FPS = 25.0
STALL_SECONDS = 10  # without a frame, after which a stream counts as lost
MOST_FAILURES = 1000  # reads in a row. A damaged frame fails as the end does, so reading goes on
FEW_FAILURES = 10  # will do after the very frame that a video declares as its last
SHORT_FRAMES = 2.5  # an end that comes earlier than this is looked into
MOST_NAMED = 5  # places of damage
OPTIONS = "OPENCV_FFMPEG_CAPTURE_OPTIONS"

_setting_options = threading.RLock()


class Video:
    """A file, a camera's number, a stream's address or a GStreamer pipeline."""

    def __init__(self, source: Path | int | str, recorded: bool = False) -> None:
        """`recorded` says that an address is known to hold a file."""
        self.source, self.recorded = source, recorded
        if isinstance(source, str):
            self.name = without_credentials(source)
        else:
            self.name = f"camera{source}" if isinstance(source, int) else str(source)

    def __repr__(self) -> str:
        return self.name

    def open(self) -> cv2.VideoCapture:
        """Raises if it cannot be opened, or if its frames are too large."""
        capture = self._capture()
        if not capture.isOpened():
            if isinstance(self.source, Path):
                raise self.error("cannot open it as a video")
            raise self.error("cannot open it", "is it on, and are the address and login right?")
        pixels = capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if pixels > limits.IMAGE_PIXELS:
            raise self.error(f"its frames are over {limits.IMAGE_PIXELS:,} pixels")
        return capture

    def _capture(self) -> cv2.VideoCapture:
        source = self.source
        if isinstance(source, int) or str(source).startswith("/dev/video"):
            return cv2.VideoCapture(source)
        if isinstance(source, Path):
            return _open_file(source)
        backend = cv2.CAP_GSTREAMER if is_pipeline(source) else cv2.CAP_FFMPEG
        if is_pipeline(source) and not cv2.videoio_registry.hasBackend(backend):
            hint = "PyPI's builds lack it: use the OpenCV of your system or of JetPack"
            raise self.error("this OpenCV cannot run a GStreamer pipeline", hint)
        patience = int(1000 * STALL_SECONDS)
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, patience]
        timeouts += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, patience]
        return cv2.VideoCapture(source, backend, timeouts)

    def is_live(self, capture: cv2.VideoCapture) -> bool:
        """A video file on a server has a length, and is read as any file."""
        if isinstance(self.source, Path):
            return self.source.is_char_device()
        has_length = self.recorded or capture.get(cv2.CAP_PROP_FRAME_COUNT) > 0
        return isinstance(self.source, int) or not has_length

    def length(self) -> int | None:
        """The number of frames that a file declares."""
        if not (isinstance(self.source, Path) and self.source.is_file()):
            return None
        return max(int(self.open().get(cv2.CAP_PROP_FRAME_COUNT)), 0) or None

    def error(self, message: str, hint: str = "") -> DarknetError:
        """One that names it, without its credentials."""
        return DarknetError.at(self.name, message, hint)


def is_pipeline(name: str) -> bool:
    """Whether it is GStreamer's."""
    return "!" in name and "appsink" in name.rpartition("!")[2]


def rate_of(capture: cv2.VideoCapture) -> float:
    """Frames per second, or the usual rate if it declares no likely one."""
    fps = capture.get(cv2.CAP_PROP_FPS)
    return fps if 0 < fps < 10_000 else USUAL_FPS


def _is_avi(source: Path | int | str) -> bool:
    is_file = isinstance(source, Path) and (os.path.isfile(source) or not os.path.exists(source))
    if not is_file:  # a pipe can be opened only once
        return False
    with blaming(str(source), "read"), open(source, "rb") as stream:
        return stream.read(4) == b"RIFF"


def _open_file(file: Path) -> cv2.VideoCapture:
    """FFmpeg reads an AVI by its index. It would else skip damage, and renumber the rest."""

    def opened() -> cv2.VideoCapture:
        return cv2.VideoCapture(os.path.abspath(file), cv2.CAP_FFMPEG)

    def by_index() -> cv2.VideoCapture:
        if OPTIONS in os.environ:
            return opened()
        try:
            os.environ[OPTIONS] = "fflags;+sortdts"  # OpenCV takes FFmpeg's options in no other way
            return opened()
        finally:
            os.environ.pop(OPTIONS, None)

    return with_lock(_setting_options, by_index) if _is_avi(file) else opened()


def recorded_frames(video: Video, capture: cv2.VideoCapture) -> Iterator[tuple[Origin, Image]]:
    """Every frame that can be decoded. Damage is raised after the last.

    A frame after damage has the number that its time gives. A gap in the times is also normal at
    a variable frame rate, as an early end is where the sound lasts longer, so a witness decides.
    """
    fps = rate_of(capture)
    declared = capture.get(cv2.CAP_PROP_FRAME_COUNT)
    period = 1 / fps
    count = 0
    number, seconds = -1, -period
    damage: list[str] = []
    unsettled = 0  # after damage, frames are missing here and there until this many have been read
    with closing(Witness(video.source)) as witness:
        for image, failed in _decoded(capture, declared):
            gap = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 - seconds
            gap = gap if gap > 0 else period  # a bare stream has no times
            lost = round(gap / period) - 1 if count else 0
            # A recording that starts between key frames starts with failures, and is sound.
            if count < unsettled:
                number += max(lost, 0)
            elif count and (failed or (lost > 0 and witness.saw_damage(count))):
                damage.append(f"near frame {number + 2}")
                number = number + max(lost, 0)
                unsettled = count + READ_AHEAD
            number, seconds, count = number + 1, seconds + gap, count + 1
            yield Origin(video.name, number, fps, seconds), image
        ends_early = declared - (seconds / period + 1) > SHORT_FRAMES
        # An AVI declares its frames, and not a duration, so it needs no witness.
        if not count or (ends_early and (_is_avi(video.source) or witness.saw_damage(count))):
            damage.append(f"at its end, which comes after frame {number + 1}")
        elif ends_early and not witness.can_read:
            log.warning("%s ends after %d frames, and declares %d", video, count, declared)
    if damage:
        message = f"the video is damaged {', and '.join(damage[:MOST_NAMED])}"
        raise video.error(message, f"the {count} frames that could be read were used")


def _decoded(capture: cv2.VideoCapture, declared: float) -> Iterator[tuple[Image, bool]]:
    """Each frame, and whether a read failed just before it."""
    count = failures = 0
    failing_since = time.monotonic()
    while time.monotonic() - failing_since < STALL_SECONDS:
        if failures == (FEW_FAILURES if 0 < count == declared else MOST_FAILURES):
            return
        image = capture.read()[1]
        if image is None:
            failures += 1
        else:
            yield image, bool(failures)
            count += 1
            failures = 0
            failing_since = time.monotonic()
