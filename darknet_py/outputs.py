"""The one rule for replacing a file.

A job never writes over its own inputs. It replaces another file only if that is an unchanged
earlier output of the same kind of job, or if the user says `overwrite`.

The proof is a mark: an empty file in the cache, named by a hash of the kind, the path and the
contents. It is made before the output appears, so a job that is killed can be run again.
Training leaves no marks, and so nothing replaces a trained model.
"""

import filecmp
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from .errors import DarknetError, Problem
from .files import StrPath, blaming, cache_folder, is_stream, replacing
from .workers import deferring_interrupts

Kind = Literal["model", "backbone", "export", "dataset", "results"]
Writer = Callable[[Path], object]  # writes a whole file to the path that it is given

# A report can be made again, so a report replaces any other: ours, or one by C Darknet.
REPORT_START = re.compile(
    rb'[\s[]*{\s*("frame_id"|"protocol"|"top1"|"filename": .*, "top"|"image_id".*"score")'
)
JSON_DATA = re.compile(rb'["\d]')  # any string or number


class Outputs:
    """The files that one job writes, given those that it reads."""

    def __init__(
        self, kind: Kind, inputs: Iterable[StrPath | None] = (), overwrite: bool = False
    ) -> None:
        self.inputs = {_identity(path) for path in inputs if path} - {None}
        self.kind, self.overwrite = kind, overwrite

    def claim(self, *paths: StrPath) -> None:
        """Raise, before any work is spent, if one of these files may not be replaced."""
        if refusals := [problem for path in paths if (problem := self._refusal(Path(path)))]:
            raise DarknetError(*refusals)

    def claim_report(self, path: StrPath) -> None:
        """As `claim`, for a JSON report. A .json that holds other data, such as labels, is kept."""
        if os.path.isfile(path) and _identity(path) not in self.inputs:
            with blaming(path, "write"), open(path, "rb") as file:
                start = file.read(256)
            spare = Path(path).suffix.lower() == ".json" and not JSON_DATA.search(start)
            if spare or REPORT_START.match(start):
                return
        self.claim(path)

    @contextmanager
    def writing(self, path: StrPath) -> Iterator[Path]:
        """Yield a draft to write to, which becomes `path` if all goes well."""
        self.claim(path)
        with _marking(self.kind, Path(path)) as draft:
            yield draft
            self.claim(path)  # somebody may have put a file there during a long job

    def write_together(self, files: Mapping[Path, Writer | None]) -> None:
        """Write all of these files or none. None for a writer means that the file must go."""
        with deferring_interrupts(), ExitStack() as renames:
            drafts = {}
            for path, write in files.items():
                if write:
                    drafts[path] = renames.enter_context(_marking(self.kind, path))
                    write(drafts[path])
            changing = [path for path in files if not _same_contents(path, drafts.get(path))]
            self.claim(
                *(path for path in files if path in changing or _identity(path) in self.inputs)
            )
            for path in files.keys() - drafts.keys():
                with blaming(path, "remove"):
                    disown(self.kind, path)
                    path.unlink(missing_ok=True)

    def _refusal(self, path: Path) -> Problem | None:
        if os.path.isdir(path):
            return Problem(path, None, "this is a folder", "give the name of a file")
        if not os.path.isfile(path):
            return None
        if _identity(path) in self.inputs:
            message = "this output would overwrite one of the inputs"
            return Problem(path, None, message, "choose another name")
        if self.overwrite or not os.path.getsize(path) or is_ours(self.kind, path):
            return None
        message = "this would overwrite a file that darknet-py did not write, or that has changed"
        return Problem(path, None, message, "choose another name, or add --overwrite")


def is_ours(kind: Kind, path: Path) -> bool:
    """Whether the file is an earlier output, and nobody has changed it."""
    return any(map(os.path.exists, _marks(kind, path, path)))


def disown(kind: Kind, path: Path) -> None:
    """From now on, the file counts as the user's."""
    _remove(_marks(kind, path, path))


@contextmanager
def _marking(kind: Kind, path: Path) -> Iterator[Path]:
    """As `replacing`, and the new contents take over the mark of the old."""
    with replacing(path) as draft:
        yield draft
        if is_stream(path):
            return
        old_marks, new_marks = _marks(kind, path, path), _marks(kind, path, draft)
        for mark in new_marks:
            with suppress(OSError):
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()
                break
    _remove(set(old_marks) - set(new_marks))


def _remove(marks: Iterable[Path]) -> None:
    for mark in marks:
        with suppress(OSError):
            mark.unlink()


def _marks(kind: Kind, path: Path, contents: Path) -> list[Path]:
    """Where the mark may lie: in the cache or, if that cannot be written, beside the output."""
    try:
        with open(contents, "rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    except OSError:
        return []
    digest.update(os.fsencode(kind + os.path.realpath(path)))
    folders = cache_folder() / "written", path.parent / ".darknet_py"
    return [folder / digest.hexdigest() for folder in folders]


def _same_contents(path: Path, draft: Path | None) -> bool:
    return draft is not None and path.is_file() and filecmp.cmp(path, draft, shallow=False)


def _identity(path: StrPath) -> tuple[int, int] | None:
    """Equal for all the names of one file: links, and other letter cases on some disks."""
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino
