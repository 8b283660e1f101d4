"""Finds the image that an annotation belongs to."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

from ...errors import DarknetError
from ...paths import locate, tidy
from .base import files_below, is_image, split_of
from .formats import Annotated

USUAL_FOLDERS = "JPEGImages", "images", "*20[0-9][0-9]"  # beside that of the annotations


class ImageFinder:
    """Tries the path as it is written, then the file's name below `folder` or near `source`."""

    def __init__(self, source: Path, folder: Path | None) -> None:
        self.source = source.absolute()
        self.folder = folder

    def find(self, entry: Annotated) -> Path:
        """Raises if there is no such image, or more than one."""
        # A bare name is sought only near the annotation, or another dataset's image might be taken.
        folders = [self.folder] if self.folder else entry.file.absolute().parents[:2]
        for name in filter(None, entry.candidates):
            direct = locate(name, folders if "/" in tidy(name) else folders[:1])
            found = [direct] if direct else self._named(Path(tidy(name)), entry.file)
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
        # Of several, prefer the one beside the annotation, then one of its split, then VOC's photo.
        beside = [each for each in found if each.parent.samefile(annotation.parent)]
        split = split_of([annotation.name, *reversed(annotation.parts[-3:-1])])
        alike = [each for each in found if split and split_of(reversed(each.parts[-3:-1])) == split]
        photos = [each for each in found if each.parent.name == "JPEGImages"]
        return beside or alike or photos or found

    @cached_property
    def _files(self) -> list[Path]:
        return sorted({file for root in self._roots for file in files_below(root)})

    @cached_property
    def _roots(self) -> list[Path]:
        here = self.source if self.source.is_dir() else self.source.parent
        usual = [each for name in USUAL_FOLDERS for each in here.parent.glob(f"{name}/")]
        return [self.folder] if self.folder else [here, *usual]

    @cached_property
    def _folder_names(self) -> set[str]:
        return {folder.name for root in self._roots for folder in root.rglob("*/")}

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for file in self._files:
            if is_image(file):
                index[file.stem].append(file)
        return index


def _lost(entry: Annotated, message: str) -> DarknetError:
    return DarknetError.at(
        entry.file,
        message,
        "`convert --images DIR` takes the images from another folder",
        line=entry.line,
    )
