"""Writes video that a browser plays, and that lasts as long as its source.

The ffmpeg program encodes it, if it is installed. OpenCV's own encoder is many times slower, and
takes only even sizes and a constant rate.
"""

import math
import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import cv2

from ..errors import DarknetError, log
from ..files import StrPath
from ..outputs import Outputs
from .geometry import Size
from .origin import Origin
from .pixels import Image

Append = Callable[[Image, float], None]  # takes a frame and its time in seconds

SUFFIXES = ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"
TICKS = 90_000  # in a second
H264 = "libx264 -preset superfast -crf 23"
VP9 = "libvpx-vp9 -deadline realtime -cpu-used 8 -row-mt 1 -crf 32 -b:v 0"
OPENCV_PIXELS = 2_500_000  # that its VP9 encodes in a second, with time to spare
ENDED_BY_SIGNAL = 255  # ffmpeg has then finished its file. A service manager signals all processes
# The libraries that it loads print remarks of their own, which have no such level.
LOGGED_ERROR = re.compile(r"\[(?:error|fatal|panic)\] (.*)")


@contextmanager
def writing_video(outputs: Outputs, path: StrPath, first: Origin, size: Size) -> Iterator[Append]:
    """A function that appends a frame. Frames of another size are resized."""
    if Path(path).suffix.lower() not in SUFFIXES:
        message = f"use a name that ends in {', '.join(SUFFIXES)}"
        raise DarknetError.at(Path(path), message)
    has_ffmpeg = "libvpx-vp9" in _ask_ffmpeg("-encoders")
    encoder = _through_ffmpeg if has_ffmpeg else partial(_through_opencv, live=first.live)
    with outputs.writing(path) as draft, encoder(draft, first.fps or 1, size) as append:
        yield lambda frame, seconds: append(_even(frame, size), seconds)


def _even(frame: Image, size: Size) -> Image:
    """Colour is stored for squares of four pixels, so an odd side repeats its last line."""
    if frame.shape[1::-1] != size:
        frame = cv2.resize(frame, size)
    right, bottom = size[0] % 2, size[1] % 2
    if right or bottom:
        frame = cv2.copyMakeBorder(frame, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
    return frame


@cache
def _ask_ffmpeg(question: str) -> str:
    """Empty if there is no ffmpeg."""
    if not (program := shutil.which("ffmpeg")):
        return ""
    answer = subprocess.run(
        [program, *question.split()], capture_output=True, stdin=subprocess.DEVNULL
    )
    return answer.stdout.decode(errors="replace")


def _ffmpeg_options(suffix: str, fps: float, size: Size) -> str:
    width, height = size
    options = f"-vf crop={width}:{height}:0:0:exact=1 -colorspace smpte170m"
    is_recent = "-fps_mode" in _ask_ffmpeg("-h long")  # 5.1 or later
    mode = "-fps_mode" if is_recent else "-vsync"
    if suffix == ".avi":  # it has no times
        return f"{options} {mode} cfr -r {fps} -c:v mjpeg -q:v 3"
    takes_h264 = suffix != ".webm" and not (width % 2 or height % 2)
    codec = H264 if takes_h264 and "libx264" in _ask_ffmpeg("-encoders") else VP9
    if suffix not in (".mkv", ".webm"):
        options += " -f mp4"
    if is_recent:  # it would else guess how long the last frame lasts
        options += f" -bsf:v setts=pts=PTS:dts=DTS:duration={1 / fps}/TB"
    return f"{options} {mode} passthrough -enc_time_base 1:{TICKS} -c:v {codec}"


@contextmanager
def _through_ffmpeg(file: Path, fps: float, size: Size) -> Iterator[Append]:
    """Frames reach it as IVF, the simplest format that gives each its time."""
    options = _ffmpeg_options(file.suffix.lower(), fps, size)
    command = f"ffmpeg -v level+error -y -f ivf -i - {options}".split()
    last_tick = -1

    def append(frame: Image, seconds: float) -> None:
        nonlocal last_tick
        last_tick = max(round(seconds * TICKS), last_tick + 1)
        planes = cv2.cvtColor(frame, cv2.COLOR_BGR2YUV_I420)
        try:
            pipe.write(struct.pack("<IQ", planes.size, last_tick))
            pipe.write(planes.data)
        except OSError:  # a broken pipe, which Windows calls an invalid argument
            if process.wait() != ENDED_BY_SIGNAL:
                raise failure() from None

    def first_error() -> str | None:
        complaints.seek(0)
        found = LOGGED_ERROR.search(complaints.read().decode(errors="replace"))
        return found[1].strip() if found else None

    def failure() -> OSError:
        said = first_error()
        return OSError(f"ffmpeg says: {said}" if said else "ffmpeg was stopped; is the disk full?")

    with tempfile.TemporaryFile() as complaints:
        # In a session or on Windows a group of its own, it does not get the terminal's Ctrl-C.
        process = subprocess.Popen(
            [*command, file],
            stdin=subprocess.PIPE,
            stderr=complaints,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert process.stdin
        pipe = process.stdin
        padded = [side + side % 2 for side in size]
        pipe.write(struct.pack("<4sHH4sHHIIQ", b"DKIF", 0, 32, b"I420", *padded, TICKS, 1, 0))
        try:
            yield append
        finally:
            with suppress(OSError):
                pipe.close()
            status = process.wait()
        # Some versions have the status 0 when the end of the file cannot be written.
        if status not in (0, ENDED_BY_SIGNAL) or (not status and first_error()):
            raise failure()


@contextmanager
def _through_opencv(file: Path, fps: float, size: Size, live: bool) -> Iterator[Append]:
    """A frame is repeated until the next one is due."""
    padded = [side + side % 2 for side in size]
    codec = {".avi": "MJPG", ".mov": "mp4v", ".m4v": "mp4v"}.get(file.suffix.lower(), "vp09")
    log.warning("install ffmpeg, to write video many times faster and to keep odd sizes exact")
    if live and codec == "vp09":
        fps = min(fps, max(OPENCV_PIXELS // (size[0] * size[1]), 1))
    rate = round(fps, 2) if codec == "mp4v" else fps  # its clock has only 16 bits
    writer = cv2.VideoWriter(
        str(file), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), rate, padded
    )
    written = skipped = 0
    shown = None

    def append(frame: Image, seconds: float) -> None:
        nonlocal written, skipped, shown
        if live:  # repeating frames takes time, in which ever more would fall due
            skipped = max(skipped, round(seconds * rate) - written - math.ceil(rate))
        due = round(seconds * rate) - skipped
        if due < written - 1:  # frames come faster than the rate
            return
        for each in [frame if shown is None else shown] * (due - written) + [frame]:
            writer.write(each)
            written += 1
        shown = frame

    try:
        yield append
    finally:
        writer.release()
    # OpenCV's writer reports no errors, so count the file's packets.
    stored = cv2.VideoCapture(str(file), cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])
    if sum(iter(stored.grab, False)) < written:
        raise OSError("the video could not be completed; is the disk full?")
