"""Feeds detections to sinks, which are functions that take a frame and what was found in it.

Those here show them. `saving` has the ones that write files.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import cv2

from ..errors import DarknetError, log
from ..vision.detections import Detections
from ..vision.draw import draw
from ..vision.pixels import Image
from ..workers import deferring_interrupts

Sink = Callable[[Image, Detections], None]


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
        except DarknetError as error:  # one output's fault must not cost the others
            self(error)
        except BrokenPipeError:  # the reader has seen enough, as `head` does
            self.status = 1


def pump(
    stream: Iterator[tuple[Image, Detections]],
    total: int | None,
    saving: list[Sink],
    showing: list[Sink],
) -> None:
    """A frame goes into all the files or into none, whenever an interrupt comes."""
    if total != 1:
        from tqdm import tqdm

        stream = iter(tqdm(stream, total=total, unit="frame", leave=False, disable=None))
    for image, found in stream:
        with deferring_interrupts():
            for sink in saving:
                sink(image, found)
        for sink in showing:
            sink(image, found)


def printer() -> Sink:
    """A sink that prints each frame's boxes, above any progress bar."""

    def write(image: Image, found: Detections) -> None:
        bars = sys.modules.get("tqdm")
        (bars.tqdm.write if bars and sys.stdout.isatty() else print)(found.shown().describe())
        if found.origin.fps:  # a program may be waiting for each frame
            sys.stdout.flush()

    return write


def has_display() -> bool:
    """Whether a window can be opened."""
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
