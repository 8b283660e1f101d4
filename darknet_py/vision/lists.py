"""Image lists: one path per line."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .. import limits
from ..files import folders_around, locate, read_lines


class Entry(NamedTuple):
    line: int
    path: str  # as it was written, if it was not found
    found: bool


def read_image_list(path: Path, named_in: Path | None = None) -> Iterator[Entry]:
    """Paths may start from the list, from the .data file that names it, or from above either."""
    around = folders_around(path)
    folders = list(dict.fromkeys(around[:1] + folders_around(named_in or path)[:1] + around))
    for number, text in read_lines(path, limits.LIST_BYTES, comment="^#"):
        found = locate(text, folders)
        if found or not text.startswith("#"):
            yield Entry(number, str(found or text), found is not None)
