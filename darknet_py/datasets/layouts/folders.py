"""Datasets that nothing describes: images with .txt labels, and one folder for each class."""

from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Self

from ...cfg.datafile import read_names
from ...errors import DarknetError, log
from ...models.names import Classes
from ..labels import Labels, label_paths
from .base import Layout, classes_named, images_in, is_image, split_named, split_of

NAMES_FILES = "_darknet.labels", "classes.txt", "_classes.txt", "labels.txt", "labelmap.txt"


class LabelFolder(Layout):
    """Roboflow's Darknet export, LabelImg's folder, and Label Studio's YOLO export."""

    def __init__(self, root: Path, images: list[Path], files: list[Path]) -> None:
        # A folder with no label file at all holds something else, such as results.
        labelled = {image.parent for image in images if has_label_file(image)}
        kept = [image for image in images if image.parent in labelled]
        if others := [image for image in images if image.parent not in labelled]:
            log.warning(
                "left out %d images in folders without labels, such as %s", len(others), others[0]
            )
        super().__init__(root, by_split(root, kept))
        self.names_files = names_files(files)
        lists = [file for file in files if file.parent == root and file.suffix == ".txt"]
        self.lists = {
            split: file for file in lists if (split := split_named(file.name)) and _is_list(file)
        }

    def has(self, split: str) -> bool:
        return split in (self.lists or self.splits)

    def images(self, split: str) -> list[str]:
        return images_in(self.lists[split]) if split in self.lists else super().images(split)

    @cached_property
    def classes(self) -> Classes | None:
        found = {tuple(read_names(file)): file for file in reversed(self.names_files)}
        if len(found) > 1:
            first, second, *_ = found.values()
            message = f"it names other classes than {second}"
            raise DarknetError.at(first, message, "make them equal, or remove one")
        return next((classes_named(list(names), file) for names, file in found.items()), None)


class NamedLabels(Layout):
    """A layout whose labels carry names."""

    carries_names = True

    def __init__(self, path: Path, splits: dict[str, list[str]], names: list[str]) -> None:
        super().__init__(path, splits)
        self.names = names
        self.numbers = {name: number for number, name in enumerate(names)}

    @property
    def classes(self) -> Classes:
        return classes_named(self.names)

    def renumbered(self, names: list[str]) -> Self:
        places = {name.casefold(): number for number, name in reversed(list(enumerate(names)))}
        if self.classes.names is None:  # the labels are numbers already
            places = {str(number): number for number in range(len(names))} | places
        numbers = {name: places.get(name.casefold(), -1) for name in self.names}
        if -1 in numbers.values() or len(set(numbers.values())) < len(numbers):
            return self
        layout = copy(self)
        layout.names, layout.numbers = names, numbers
        return layout


class ClassFolders(NamedLabels):
    """An image's class is the name of its folder."""

    has_boxes = False

    def __init__(self, root: Path, images: list[Path]) -> None:
        images = [image for image in images if image.parent != root]
        splits: dict[str, list[str]] = {}
        self.class_of: dict[str, str] = {}
        # train/cat/1.jpg has a split, and train/1.jpg is a picture of a train.
        top = {image.relative_to(root).parts[0] for image in images}
        nested = all(map(split_named, top))
        for image in images:
            folders = image.relative_to(root).parts[:-1]
            if nested and len(folders) == 1:
                continue
            split = split_named(folders[0] if nested else root.absolute().name)
            splits.setdefault(split or "train", []).append(str(image))
            self.class_of[str(image)] = folders[1 if nested else 0]
        names = sorted(set(self.class_of.values()))
        if all(name.isdecimal() for name in names):
            names.sort(key=int)
        super().__init__(root, splits, names)

    def labels(self, image: str) -> Labels:
        hint = "a detector needs labels as YOLO, VOC, COCO, CVAT, LabelMe or Label Studio has them"
        raise DarknetError.at(self.path, "found images in it, but no boxes", hint)

    def class_labels(self, image: str) -> Labels:
        return Labels([(self.numbers[self.class_of[image]], 0.5, 0.5, 1, 1)], image, [0])


def has_label_file(image: Path) -> bool:
    """Whether a .txt lies where its labels would."""
    return any(Path(path).is_file() for path in label_paths(str(image)))


def names_files(files: list[Path]) -> list[Path]:
    """Those that tools write the class names to."""
    return [file for file in files if file.suffix == ".names" or file.name in NAMES_FILES]


def by_split(root: Path, images: list[Path]) -> dict[str, list[str]]:
    """By the names of their folders, from `root` down. Images in no such folder are trained on."""
    splits: dict[str, list[str]] = {}
    named = {folder: split_below(root, folder) for folder in {image.parent for image in images}}
    for image in images:
        splits.setdefault(named[image.parent] or "train", []).append(str(image))
    return splits


def split_below(root: Path, path: Path) -> str | None:
    """The split that the names below `root` stand for, or else `root`'s own name."""
    parts = path.relative_to(root).parts if path.is_relative_to(root) else ()
    return split_of([*parts, root.absolute().name])


def _is_list(file: Path) -> bool:
    """test.txt may as well be the labels of test.jpg."""
    return not any(map(is_image, file.parent.glob(f"{file.stem}.*")))
