"""What every layout gives, and what they share."""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Self

from ...errors import DarknetError, Problem, folded, report
from ...files import blaming
from ...models.names import Classes
from ...paths import read_image_list
from ...vision.headers import IMAGE_SUFFIXES
from ..labels import Labels, read_image_labels

SPLIT_WORDS = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "valid", "valid": "valid", "validate": "valid", "validation": "valid",
}  # fmt: skip
# What may stand around such a word: obj_train_data, instances_val2017.json, test_set.
FILLERS = {
    "obj", "data", "set", "images", "labels", "instances", "annotations", "coco", "json", "txt",
}  # fmt: skip
FIT_CLASSES = (
    "`train --auto` fits a cfg to a dataset's classes, and so does `edit CFG --names FILE`"
)


class Layout:
    """Unless a subclass says otherwise, the labels are Darknet's .txt files."""

    is_darknets = False  # it has a .data file
    carries_names = False  # its labels name their classes, so any order of them is as good
    has_boxes = True

    def __init__(self, path: Path, splits: dict[str, list[str]] | None = None) -> None:
        self.path = path
        self.splits = splits or {}

    def has(self, split: str) -> bool:
        """Whether it comes with this split."""
        return split in self.splits

    def images(self, split: str) -> list[str]:
        """Raises if the split, or one of its images, is missing."""
        if not self.has(split):
            raise DarknetError.at(self.path, f"it has no {split} images")
        return self.splits[split]

    @cached_property
    def classes(self) -> Classes | None:
        """None if it does not say."""
        return None

    def labels(self, image: str) -> Labels | None:
        """An image's boxes, or None if it has no label file."""
        return read_image_labels(image)

    def class_labels(self, image: str) -> Labels:
        """An image's class, as a box around all of it."""
        hint = "a classifier learns from one folder of images for each class"
        raise DarknetError.at(self.path, "it holds boxes, for a detector", hint)

    def renumbered(self, names: list[str]) -> Self:
        """With the classes numbered as `names`, if its labels carry names that are all there."""
        return self

    def classes_or_none(self, total: int, spare: bool) -> Classes | None:
        """`classes`, read with the knowledge that a model has `total`."""
        return self.classes

    def classes_for(self, total: int, spare: bool) -> Classes:
        """Its classes, which must be `total`."""
        own = self.classes_or_none(total, spare) or Classes(total)
        if own.total != total:
            message = f"it has {own.total} classes, but the model has {total} classes"
            raise DarknetError.at(own.file or self.path, message, FIT_CLASSES)
        return own


def split_named(name: str) -> str | None:
    """The split that a file's or a folder's name stands for. test_tube is none."""
    words = set(re.findall(r"[^\W\d_]+", name.lower())) - FILLERS
    return SPLIT_WORDS.get(words.pop()) if len(words) == 1 else None


def split_of(parts: Iterable[str]) -> str | None:
    """By the first of these names that stands for one."""
    return next(filter(None, map(split_named, parts)), None)


def files_below(folder: Path) -> list[Path]:
    """Sorted, and without hidden files, the litter of archives and the folders of runs."""
    files = []
    visited = set()
    with blaming(folder, "read"):
        for parent, folders, names in os.walk(folder, onerror=_stop, followlinks=True):
            is_new = (real := os.path.realpath(parent)) not in visited  # links may form a loop
            visited.add(real)
            if not is_new or any(name.endswith("_resume.pt") for name in names):
                folders[:], names = [], []
            folders[:] = [each for each in folders if not each.startswith((".", "__MACOSX"))]
            files += [os.path.join(parent, name) for name in names if not name.startswith(".")]
    return [Path(file) for file in sorted(files)]


def _stop(error: OSError) -> None:
    raise error


def is_image(file: Path) -> bool:
    """Going by its name."""
    return file.suffix.lower() in IMAGE_SUFFIXES


def images_in(source: Path, named_in: Path | None = None) -> list[str]:
    """The images below a folder, or those that a list names."""
    if source.is_dir():
        images = [str(file) for file in files_below(source) if is_image(file)]
    else:
        entries = list(read_image_list(source, named_in))
        hint = "a path relative to the list works on any machine"
        lost = (entry for entry in entries if not entry.found)
        report(
            folded(Problem(source, e.line, f"the image {e.path} was not found", hint) for e in lost)
        )
        images = [entry.path for entry in entries]
    if not images:
        cause = "this folder holds no images" if source.is_dir() else "this list names no images"
        raise DarknetError.at(source, cause)
    return images


def classes_named(names: list[str], file: Path | None = None) -> Classes:
    """Names that only count from 0 are no names."""
    numbers = Classes(len(names), file=file)
    return numbers if names == numbers.labels else numbers._replace(names=names)
