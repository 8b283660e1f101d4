"""A font for a label. OpenCV's own lacks most Asian scripts, so the system's are tried next."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from ..errors import log

FOLDERS = (
    "~/.fonts", "~/.local/share/fonts", "/usr/share/fonts", "/usr/local/share/fonts",
    "/System/Library/Fonts", "/Library/Fonts", "C:/Windows/Fonts",
)  # fmt: skip


@cache
def font_for(text: str) -> cv2.FontFace | None:
    """The first that has all its letters. If none has, that draws a warning."""
    for font in _fonts():
        if text.isascii() or all(_draws(font, letter) for letter in set(text)):
            return font
    log.warning("no installed font can draw %r, so its number is drawn: install Noto Sans", text)
    return None


def _fonts() -> Iterator[cv2.FontFace]:
    yield cv2.FontFace("sans")
    files = (file for folder in FOLDERS for file in Path(folder).expanduser().rglob("*.[ot]t[fc]"))
    for file in sorted(files, key=lambda f: (bool(re.search("(?i)bold|italic|serif", f.name)), f)):
        if (font := cv2.FontFace()).set(str(file)):
            yield font


def _draws(font: cv2.FontFace, letter: str) -> bool:
    def picture(text: str) -> bytes:
        canvas = np.zeros((32, 32, 3), np.uint8)
        cv2.putText(canvas, text, (4, 22), (255, 255, 255), font, 16)
        return canvas.tobytes()

    return letter.isascii() or picture(letter) != picture("\U0010fffd")  # a letter that none has
