"""Reading a camera or a stream, which does not wait for its reader, and may fail at any time."""

import atexit
import threading
import time
from collections.abc import Iterator

import cv2

from ..errors import DarknetError, log
from .origin import Origin
from .pixels import Image
from .video import Video, rate_of

RECONNECT_SECONDS = 30.0
RETRY_SECONDS = 0.5


class Receiver:
    """A thread takes every frame as it comes, and keeps only the newest."""

    def __init__(self, video: Video, capture: cv2.VideoCapture, reconnect: float) -> None:
        """A lost source is tried again for `reconnect` seconds."""
        self.video, self.capture, self.reconnect = video, capture, reconnect
        self.newest: tuple[Origin, Image] | None = None
        self.failure: BaseException | None = None
        self.arrived, self.stopped = threading.Event(), threading.Event()
        self.thread = threading.Thread(target=self._receive, name="camera", daemon=True)

    def frames(self) -> Iterator[tuple[Origin, Image]]:
        """The newest frame each time. Its number counts those that were dropped too."""
        self.thread.start()
        atexit.register(self._end)
        used, last = 0, -1
        try:
            while True:
                self.arrived.wait(RETRY_SECONDS)  # on Windows, Ctrl-C cannot end an endless wait
                self.arrived.clear()
                failure, newest = self.failure, self.newest
                if newest and (number := newest[0].frame or 0) > last:
                    yield newest[0]._replace(dropped=number - used), newest[1]
                    used = used + 1
                    last = number
                elif failure:
                    raise failure
        finally:
            self.stopped.set()
            if dropped := last + 1 - used:
                log.info("%s: dropped %d of %d frames to keep up", self.video, dropped, last + 1)

    def _end(self) -> None:
        """Python aborts if it ends while a thread comes out of OpenCV."""
        self.stopped.set()
        self.thread.join()

    def _receive(self) -> None:
        fps = rate_of(self.capture)
        number = 0
        first = lost_at = None
        try:
            while not self.stopped.is_set():
                image = self.capture.read()[1]
                now = time.monotonic()
                if image is None:
                    if lost_at is None and self.reconnect:
                        log.warning("%s: lost; trying again for %g s", self.video, self.reconnect)
                    lost_at = now if lost_at is None else lost_at
                    self._connect_again(lost_at + self.reconnect)
                    continue
                if lost_at is not None:
                    log.warning("%s: back after %.0f s", self.video, now - lost_at)
                first = now if first is None else first
                lost_at = None
                self.newest = Origin(self.video.name, number, fps, now - first, live=True), image
                self.arrived.set()
                number += 1
        except BaseException as error:
            self.failure = error
            self.arrived.set()
        finally:
            self.capture.release()
            atexit.unregister(self._end)

    def _connect_again(self, deadline: float) -> None:
        self.capture.release()
        while not self.stopped.wait(RETRY_SECONDS):
            if time.monotonic() > deadline:
                message = f"it was lost, and did not come back in {self.reconnect:g} s"
                raise self.video.error(message, "--reconnect sets how long to try")
            try:
                self.capture = self.video.open()
            except DarknetError:
                continue
            return
