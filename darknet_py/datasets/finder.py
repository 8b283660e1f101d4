"""Finds the image that an annotation belongs to."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

from ..errors import DarknetError, Problem
from ..files import folders_around, locate
from ..vision.headers import IMAGE_SUFFIXES
from .formats import Annotated

USUAL_FOLDERS = "JPEGImages", "images", "*20[0-9][0-9]"  # beside that of the annotations


class ImageFinder:
    """Tries the path as it is written, then the file's name below `folder` or near `source`."""

    def __init__(self, source: Path, folder: Path | None) -> None:
        self.source, self.folder = source.absolute(), folder

    def find(self, entry: Annotated) -> Path:
        folders = [self.folder] if self.folder else folders_around(entry.file)
        for name in filter(None, entry.candidates):
            direct = locate(name, folders)
            found = [direct] if direct else self._named(Path(name.replace("\\", "/")), entry.file)
            if len(found) == 1:
                return found[0]
            if found:
                raise _lost(entry, f"its image may be {found[0]} or {found[1]}")
        raise _lost(entry, f"the image {entry.candidates[-1] or entry.candidates[0]} was not found")

    def _named(self, wanted: Path, annotation: Path) -> list[Path]:
        found = [
            each for each in self._by_stem[wanted.stem] if wanted.suffix in (".*", each.suffix)
        ]
        if wanted.parent.name in self._folder_names:  # val/1.jpg is not train/1.jpg
            return [each for each in found if each.parent.name == wanted.parent.name]
        # Of several, prefer the one beside the annotation, then VOC's photo to its masks.
        beside = [each for each in found if each.parent.samefile(annotation.parent)]
        return beside or [each for each in found if each.parent.name == "JPEGImages"] or found

    @cached_property
    def _files(self) -> list[Path]:
        here = self.source if self.source.is_dir() else self.source.parent
        usual = [each for name in USUAL_FOLDERS for each in here.parent.glob(name)]
        roots = [self.folder] if self.folder else [here, *usual]
        return sorted({file for root in roots for file in root.rglob("*")})

    @cached_property
    def _folder_names(self) -> set[str]:
        return {file.name for file in self._files if not file.suffix and file.is_dir()}

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for file in self._files:
            if file.suffix.lower() in IMAGE_SUFFIXES:
                index[file.stem].append(file)
        return index


def _lost(entry: Annotated, message: str) -> DarknetError:
    return DarknetError(Problem(entry.file, entry.line, message, "name its folder with --images"))
