"""Image lists: one path per line."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .. import limits
from ..files import read_lines
from ..paths import start_of, tidy


class Entry(NamedTuple):
    line: int
    path: str  # as it was written, if it was not found
    found: bool


def read_image_list(path: Path, named_in: Path | None = None) -> Iterator[Entry]:
    """`named_in` is the .data file or data.yaml that names the list."""
    lines = {number: tidy(text) for number, text in read_lines(path, limits.LIST_BYTES, "^#")}
    start = start_of([text for text in lines.values() if text[:1] != "#"], path, named_in)
    for number, text in lines.items():
        if os.path.isfile(place := start.locate(text)):
            yield Entry(number, place, True)
        elif not text.startswith("#"):
            yield Entry(number, text, False)
