"""Finds what the paths in a list, a .data file or a data.yaml mean on this machine.

All paths of one file start from one folder, so that no image of another dataset slips in. Unless
that is the file's own folder, or leads into it, the choice is announced.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from . import limits
from .errors import DarknetError, log
from .files import read_lines

SAMPLE = 200  # paths that are tried from each folder
ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class Start(NamedTuple):
    """Paths start from `folder`, once their `prefix` is taken off."""

    folder: Path
    prefix: str = ""

    def locate(self, path: str) -> str:
        """Where a path then leads."""
        return os.path.join(self.folder, path.removeprefix(self.prefix))

    def finds(self, paths: Iterable[str]) -> tuple[str, ...]:
        """Those of the places that exist."""
        places = (self.locate(path) for path in paths)
        return tuple(os.path.abspath(place) for place in places if os.path.exists(place))


def tidy(written: str) -> str:
    """A path that may be quoted, escaped for a shell or written on Windows, with plain slashes."""
    unescaped = re.sub(r"\\([ ()&'])" if "/" in written else r"\\( )", r"\1", written.strip("\"'"))
    return os.path.expanduser(unescaped.replace("\\", "/")).rstrip("/")


def locate(written: str, folders: Iterable[Path]) -> Path | None:
    """The file that a path names, in the first of the folders that has it."""
    paths = (os.path.join(folder, tidy(written)) for folder in folders)
    return next((Path(path) for path in paths if os.path.isfile(path)), None)


def folders_around(*homes: Path) -> list[Path]:
    """Where a relative path may start, the likeliest first, given the folders of its files.

    Darknet starts from the working directory, which is usually one level above the file.
    """
    above = homes[0].parents
    return [*homes, *above[:1], Path.cwd(), *above[1:]]


def start_of(paths: Sequence[str], file: Path, named_in: Path | None = None) -> Start:
    """Where the `tidy` paths that `file` holds start from. `named_in` is the .data of a list."""
    homes = list(
        dict.fromkeys(Path(os.path.abspath(each)).parent for each in (file, named_in or file))
    )
    relative = [path for path in paths if not ABSOLUTE.match(path)]
    sample = _spread(relative or paths)
    if not relative and any(map(os.path.exists, sample)):
        return Start(homes[0])

    plain = map(Start, folders_around(*homes))
    found = next((start for start in plain if start.finds(sample)), None)
    if found and _leads_into(homes, found, sample):
        return found
    rebased = _rebases(sample, homes)
    if not found and not rebased:
        rebased = _rebases(sample, _folders_near(homes[0]) if len(paths) > 1 else [])
    fitting = [found, *rebased] if found else rebased
    if len(fitting) > 1:
        first, second = (start.finds(sample)[0] for start in fitting[:2])
        message = f"its paths may mean {first} or {second}"
        raise DarknetError.at(file, message, "write them relative to this file")
    if rebased:
        log.warning("taking %s to mean %s", rebased[0].prefix, os.path.join(rebased[0].folder, ""))
    elif found:
        log.warning("taking the paths in %s to start from %s", file, found.folder)
    return fitting[0] if fitting else Start(homes[0])


def _spread(paths: Sequence[str]) -> Sequence[str]:
    return paths[:: len(paths) // SAMPLE + 1]


def _leads_into(homes: list[Path], start: Start, sample: Sequence[str]) -> bool:
    """Whether the paths mean what anybody would take them to mean."""
    places = map(Path, start.finds(sample))
    inside = all(any(map(place.is_relative_to, homes)) for place in places)
    return inside or (start.folder in homes and not _rebases(sample, homes))


def _folders_near(home: Path) -> list[Path]:
    return [home.parent, *sorted(each for each in home.glob("[!.]*") if os.path.isdir(each))]


def shared_folder(paths: Sequence[str]) -> str:
    """The longest start of them all that ends in a slash, as it is written."""
    first, last = min(paths, default=""), max(paths, default="")  # all others lie between these
    folders = [first[: slash.end()] for slash in re.finditer(r"[/\\]", first)]
    return max(filter(last.startswith, folders), default="")


def _rebases(sample: Sequence[str], folders: list[Path]) -> list[Start]:
    """The ways to swap a shared prefix for one of the folders that find the most files."""
    shared = shared_folder(sample)
    prefixes = [shared[: slash.end()] for slash in re.finditer("/+", shared)]
    by_files: dict[tuple[str, ...], Start] = {}
    for start in (Start(folder, prefix) for folder in folders for prefix in prefixes):
        by_files.setdefault(start.finds(sample), start)
    most = max(map(len, by_files), default=0)
    return [start for files, start in by_files.items() if len(files) == most > 0]


class Entry(NamedTuple):
    """One line of an image list."""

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
