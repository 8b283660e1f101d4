"""Asks FFmpeg whether a video is damaged.

OpenCV passes none of FFmpeg's complaints on: they are only printed. So a second process reads the
same video, and we read what it prints. It is started only when there is a doubt.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ..errors import ADDRESS

# For each number that it is sent, it reads up to that frame, and prints a mark.
PROGRAM = """
import cv2, json, sys
capture, done = cv2.VideoCapture(json.loads(input()), cv2.CAP_FFMPEG), 0
for line in sys.stdin:
    while done < int(line) and capture.grab():
        done += 1
    print("\\nreached", file=sys.stderr, flush=True)
"""
COMPLAINT = re.compile(rb"^\[.* @ (?:0x)?[0-9a-fA-F]+\]")  # FFmpeg names its part and an address
READ_AHEAD = 40  # frames by which a decoder's complaint may come early


class Witness:
    """It reads forwards only, so it must be asked about places in their order."""

    def __init__(self, source: Path | int | str) -> None:
        is_path = isinstance(source, Path)
        self.source = os.path.abspath(str(source)) if is_path else str(source)
        self.can_read = os.path.isfile(self.source) if is_path else bool(ADDRESS.match(self.source))
        self.process: subprocess.Popen[bytes] | None = None

    def saw_damage(self, frames: int) -> bool:
        """Whether FFmpeg complains around the place where this many frames have been read."""
        if not self.can_read:  # a pipe has only one reader
            return False
        self._complains_up_to(max(frames - READ_AHEAD, 1))  # those do not concern this place
        return self._complains_up_to(frames + 2)

    def close(self) -> None:
        """End its process, if it has one."""
        if self.process:
            self.process.kill()
            self.process.communicate()

    def _complains_up_to(self, frame: int) -> bool:
        request = f"{frame}\n"
        if not self.process:
            request = f"{json.dumps(self.source)}\n{request}"  # others can see a command line
            plain = {key: value for key, value in os.environ.items() if "OPENCV_FFMPEG" not in key}
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", PROGRAM],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=plain,
            )
        assert self.process.stdin and self.process.stderr
        with suppress(OSError):  # it has ended, which shows below
            self.process.stdin.write(request.encode())
        complained = False
        for line in self.process.stderr:
            if line.strip() == b"reached":
                return complained
            complained |= bool(COMPLAINT.match(line))
        return True  # the video has crashed it
