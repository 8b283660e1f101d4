"""Where detections go. A sink is a function that takes a frame and what was found in it."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import cv2

from ..errors import DarknetError, log
from ..files import StrPath, UniqueStems
from ..outputs import Outputs
from ..predict import Detector
from ..vision.detections import Detections
from ..vision.draw import draw
from ..vision.images import Image, write_image
from ..vision.results import result_record, writing_json_list
from ..vision.sources import Item
from ..vision.video import Video, writing_video

Sink = Callable[[Image, Detections], None]

WRITTEN_SUFFIXES = ".jpg", ".jpeg", ".png", ".bmp", ".webp"


class Quit(Exception):
    """A sink has seen enough."""


class Failures:
    """Reports each unreadable source as it comes, and remembers that there was one."""

    status = 0

    def __call__(self, error: DarknetError) -> None:
        log.error("%s", error)
        self.status = 1

    @contextmanager
    def until_stopped(self) -> Iterator[None]:
        """Ctrl-C keeps what is done, since a camera or a prompt has no other end."""
        try:
            yield
        except Quit:
            pass
        except KeyboardInterrupt:
            log.warning("interrupted: the outputs hold what was done so far")
            self.status = 130


def pump(
    detector: Detector,
    items: list[Item],
    total: int | None,
    sinks: list[Sink],
    threshold: float,
    nms: float = 0.45,
) -> int:
    """Run the sources through the sinks, and return the exit status."""
    failures = Failures()
    stream = detector.stream(items, threshold, nms, on_error=failures)
    if total != 1:
        from tqdm import tqdm

        stream = iter(tqdm(stream, total=total, unit="frame", leave=False, disable=None))
    with failures.until_stopped():
        for image, found in stream:
            for sink in sinks:
                sink(image, found)
    return failures.status


def files_of(items: Iterable[Item]) -> list[Path]:
    sources = (item.source if isinstance(item, Video) else item for item in items)
    return [source for source in sources if isinstance(source, Path)]


def printer() -> Sink:
    def write(image: Image, found: Detections) -> None:
        found = found.shown()
        lines = [f"{found.origin}: {len(found)} found"]
        for name, (corners, confidence, _) in zip(found.names, found, strict=True):
            lines.append(
                "  {}: {:.0%} at {:.0f},{:.0f} to {:.0f},{:.0f}".format(name, confidence, *corners)
            )
        bars = sys.modules.get("tqdm")
        (bars.tqdm.write if bars and sys.stdout.isatty() else print)("\n".join(lines))

    return write


@contextmanager
def json_file(outputs: Outputs, path: StrPath) -> Iterator[Sink]:
    outputs.claim_report(path)
    numbers = count(1)
    with writing_json_list(path) as append:
        yield lambda image, found: append(result_record(next(numbers), found))


def predictions_jpg(overwrite: bool) -> Sink:
    """Darknet's picture of a single image. Nobody asked for it, so it never fails the job."""

    def write(image: Image, found: Detections) -> None:
        if found.origin.frame is None:
            try:
                with Outputs("results", [found.origin.name], overwrite).writing(
                    "predictions.jpg"
                ) as draft:
                    write_image(draft, draw(image, found))
            except DarknetError as error:
                log.warning("%s", replace(error.problems[0], severity="warning"))

    return write


@contextmanager
def videos(outputs: Outputs, path_for: Callable[[str], StrPath]) -> Iterator[Sink]:
    """Writes each video's annotated frames to a file of its own."""
    with ExitStack() as current:
        appenders: list[Callable[[Image], None]] = []

        def write(image: Image, found: Detections) -> None:
            picture, (name, frame, fps) = draw(image, found), found.origin
            if frame == 0 and fps:
                current.close()
                appenders[:] = [
                    current.enter_context(writing_video(outputs, path_for(name), fps, picture))
                ]
            appenders[0](picture)

        yield write


@contextmanager
def folder(outputs: Outputs, out: Path, items: list[Item]) -> Iterator[Sink]:
    """Outputs take their sources' names, numbered where two would be the same."""
    paths: dict[str, Path] = {}
    stems = UniqueStems()
    for item in items:
        name = item.name if isinstance(item, Video) else str(item)
        source = Path(re.sub(r"^\w+://.*", "stream", name))  # an address may hold a password
        kept = not isinstance(item, Video) and source.suffix.lower() in WRITTEN_SUFFIXES
        suffix = source.suffix if kept else ".mp4" if isinstance(item, Video) else ".png"
        if name not in paths:
            paths[name] = out / f"{stems.take(source.stem)}{suffix}"
    outputs.claim(*paths.values())

    def write(image: Image, found: Detections) -> None:
        if found.origin.frame is None:
            with outputs.writing(paths[found.origin.name]) as draft:
                write_image(draft, draw(image, found))
        else:
            write_frame(image, found)

    with videos(outputs, paths.__getitem__) as write_frame:
        yield write


def has_display() -> bool:
    return sys.platform != "linux" or bool(
        os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )


@contextmanager
def window() -> Iterator[Sink]:
    """An image waits for a key, and a video plays. Esc or q quits."""
    if not has_display():  # OpenCV would abort the process
        raise DarknetError("there is no display to show it on: use --out DIR")

    def show(image: Image, found: Detections) -> None:
        try:
            cv2.namedWindow("darknet-py", cv2.WINDOW_NORMAL)
        except cv2.error:
            raise DarknetError("this OpenCV is a headless build: use --out DIR") from None
        cv2.imshow("darknet-py", draw(image, found))
        if cv2.waitKey(0 if found.origin.frame is None else 1) in (27, ord("q")):
            raise Quit

    yield show
