"""Datasets that a file describes: Darknet's .data, or Ultralytics' and Roboflow's data.yaml."""

import os
import posixpath
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ...cfg.datafile import DataFile, read_names
from ...cfg.datayaml import DataYaml
from ...errors import DarknetError, report
from ...models.names import Classes
from ...paths import Start, start_of, tidy
from ..labels import Labels, read_image_labels
from .base import FIT_CLASSES, SPLIT_WORDS, Layout, classes_named, images_in


class DataLayout(Layout):
    """A split is a list or a folder."""

    is_darknets = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.file = DataFile.read(path)
        self._compared: set[str] = set()

    def has(self, split: str) -> bool:
        return self.file.has(split)

    @cached_property
    def has_boxes(self) -> bool:  # type: ignore[override]
        """Darknet's classifiers say `labels`, and `convert` writes that for class folders."""
        return "labels" not in self.file.lines

    def images(self, split: str) -> list[str]:
        return images_in(self.file.file(split), self.path)

    @cached_property
    def classes(self) -> Classes | None:
        if names := self.file.names:
            return classes_named(read_names(names), names)
        return Classes(total) if (total := self.file.count("classes")) else None

    def classes_or_none(self, total: int, spare: bool) -> Classes | None:
        if not (names := self.file.names):
            return self.classes
        try:
            classes = classes_named(read_names(names, total, spare=spare), names)
        except DarknetError:
            return self.classes
        if self.file.text("classes", str(total)) != str(total):  # Darknet never reads it
            message = f"this count is not used, since the model and the names agree on {total}"
            report([replace(self.file.problem("classes", message), severity="warning")])
        return classes

    def classes_for(self, total: int, spare: bool) -> Classes:
        if not self.file.names and (stated := self.file.count("classes")) not in (None, total):
            message = f"classes = {stated}, but the model has {total} classes"
            raise DarknetError(self.file.problem("classes", message, FIT_CLASSES))
        return super().classes_for(total, spare)

    def labels(self, image: str) -> Labels | None:
        self._compare_orders(os.path.dirname(image))
        return read_image_labels(image)

    def _compare_orders(self, folder: str) -> None:
        """LabelImg leaves the order that it numbered the classes in beside the labels."""
        if folder in self._compared:
            return
        self._compared.add(folder)
        labelled_as = Path(folder, "classes.txt")
        if labelled_as.is_file() and self.file.names:
            used, named = read_names(labelled_as), read_names(self.file.names)
            if used != named and sorted(used) == sorted(named):
                message = (
                    f"the labels were numbered in this order, and {self.file.names} has another"
                )
                raise DarknetError.at(labelled_as, message, "make the two files equal")

    def class_labels(self, image: str) -> Labels:
        """As in Darknet, it is the name in the image's path; but not in the folders above DATA."""
        path = Path(os.path.abspath(image))
        home = Path(os.path.abspath(self.path)).parent
        parts = path.relative_to(home).parts if path.is_relative_to(home) else path.parts[-2:]
        numbers, any_name = self._class_names
        found = {path.parent.name.casefold()} & numbers.keys()
        for part in reversed(parts):
            found = found or set(any_name.findall(part.casefold()))
        if len(found) != 1:
            message = f"its path holds {' and '.join(sorted(found)) or 'no class name'}"
            raise DarknetError.at(image, message, "put it in a folder named as its class")
        return Labels([(numbers[found.pop()], 0.5, 0.5, 1, 1)], image, [0])

    @cached_property
    def _class_names(self) -> tuple[dict[str, int], re.Pattern[str]]:
        """With both `labels` and `names`, the second is for display."""
        names = read_names(self.file.file("labels" if self.file.has("labels") else "names"))
        numbers = {name.casefold(): number for number, name in enumerate(names)}
        longest_first = sorted(numbers, key=len, reverse=True)
        return numbers, re.compile("|".join(map(re.escape, longest_first)))


class YamlLayout(Layout):
    """A split is one or more lists or folders, below `path:`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.file = DataYaml.read(path)
        self.keys = {SPLIT_WORDS[key]: key for key in self.file.values if key in SPLIT_WORDS}

    def has(self, split: str) -> bool:
        written = self._written(split) if split in self.keys else []
        # Roboflow names all three splits, also those that it has no images for.
        optional = split == "test" or (split == "valid" and "roboflow" in self.file.values)
        return bool(self._start.finds(written) if optional else written)

    def images(self, split: str) -> list[str]:
        if not self.has(split):
            raise self.file.error(self.keys.get(split, split), f"it has no {split} images")
        images = []
        for written in self._written(split):
            if not os.path.exists(source := self._start.locate(written)):
                hint = "write the path relative to this file; nothing is downloaded"
                raise self.file.error(self.keys[split], f"found no folder or list {written}", hint)
            images += images_in(Path(source), self.path)
        return images

    @cached_property
    def _start(self) -> Start:
        return start_of([each for split in self.keys for each in self._written(split)], self.path)

    def _written(self, split: str) -> list[str]:
        root = tidy("".join(self.file.texts("path")))
        paths = self.file.texts(self.keys[split])
        return [posixpath.normpath(posixpath.join(root, tidy(path))) for path in paths]

    @cached_property
    def classes(self) -> Classes:
        return classes_named(self.file.names, self.path)

    def labels(self, image: str) -> Labels | None:
        return read_image_labels(image, keypoints="kpt_shape" in self.file.values)
