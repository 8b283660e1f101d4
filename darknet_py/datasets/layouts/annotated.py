"""Datasets of annotation files that name their classes: VOC, COCO, CVAT, LabelMe and box lists."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from ... import limits
from ...cfg.datafile import read_names
from ...errors import DarknetError, Problem, folded, log, report
from ...files import read_lines
from ...vision.headers import image_size
from ..labels import Labels
from .base import is_image, split_named
from .finder import ImageFinder
from .folders import NamedLabels, names_files, split_below
from .formats import BOX_LIST, ONE_IMAGE_EACH, Annotated, Annotations


class AnnotatedLayout(NamedLabels):
    """`files` are all those below `source`, if that is a folder."""

    def __init__(
        self, source: Path, read: list[Annotations], files: list[Path], images: Path | None
    ) -> None:
        entries = [entry for each in read for entry in each.images]
        self.entries = _by_image(entries, ImageFinder(source, images))
        shapes = [box for entry in entries for box in entry.boxes]
        if lines := sum(not box.corners for box in shapes):
            log.warning("left out %d points and lines of %s, which are no boxes", lines, source)
        for entry in entries:
            if any(box.corners and not box.label for box in entry.boxes):
                message = f"a box of {entry.candidates[-1]} has no class"
                raise DarknetError.at(entry.file, message, "name it, or remove it", entry.line)
        if lines == len(shapes):
            raise DarknetError.at(source, "found no boxes in it")

        root = source if source.is_dir() else source.parent
        listed = _image_sets(files or sorted(root.parent.glob("ImageSets/Main/*.txt")))
        splits: dict[str, list[str]] = {}
        folder_splits = {}
        shared = read[0].kind not in ONE_IMAGE_EACH  # then a file's name may say the split
        for image, (entry, *_) in self.entries.items():
            split = listed.get(Path(image).stem) or split_named(entry.subset)
            if not split and source.is_dir():
                split = split_below(root, entry.file if shared else entry.file.parent)
                split = split or split_below(Path(os.path.abspath(root)), Path(image).parent)
            folder_splits[os.path.dirname(image)] = split or "train"
            splits.setdefault(split or "train", []).append(image)
        if not shared:
            for image in self._background(files, folder_splits.keys()):
                split = listed.get(Path(image).stem) or folder_splits[os.path.dirname(image)]
                splits.setdefault(split, []).append(image)
        used = {box.label for box in shapes if box.corners}
        super().__init__(source, splits, _class_order(used, read, files))

    def _background(self, files: list[Path], folders: Collection[str]) -> list[str]:
        """Tools write no file for an image without objects, nor for one that nobody has opened."""
        images = (os.path.abspath(file) for file in files if is_image(file))
        bare = [i for i in images if i not in self.entries and os.path.dirname(i) in folders]
        if len(bare) > len(self.entries):
            log.warning("left out %d images that are not annotated, such as %s", len(bare), bare[0])
            return []
        return bare

    def labels(self, image: str) -> Labels | None:
        if image not in self.entries:
            return None
        width, height = size = image_size(image)
        labels = Labels([], str(self.entries[image][0].file), [])
        for entry in self.entries[image]:
            if entry.size and entry.size != size:
                message = "it was labelled at {}x{}, but {} is {}x{}".format(
                    *entry.size, image, *size
                )
                hint = (
                    "the image was resized since, or its EXIF rotation was ignored when labelling"
                )
                raise DarknetError.at(entry.file, message, hint, line=entry.line)
            for label, corners, line in (box for box in entry.boxes if box.corners):
                x1, y1, x2, y2 = shares = [a / b for a, b in zip(corners, size * 2, strict=True)]
                is_fraction = 0 < max(corners) <= 1 and any(each % 1 for each in corners)
                if is_fraction or not all(abs(share - 0.5) <= 1 for share in shares):
                    written = ", ".join(f"{each:g}" for each in corners)
                    message = (
                        f"the box {written} is not in pixels of {image}, which is {width}x{height}"
                    )
                    hint = "boxes count pixels from the top left"
                    raise DarknetError.at(entry.file, message, hint, line=entry.line)
                labels.rows.append(
                    (self.numbers[label], (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
                )
                labels.lines.append(line)
        return labels


def _by_image(entries: list[Annotated], finder: ImageFinder) -> dict[str, list[Annotated]]:
    found: dict[str, list[Annotated]] = {}
    problems: list[Problem] = []
    for entry in entries:
        try:
            image = os.path.abspath(finder.find(entry))
        except DarknetError as error:
            problems += error.problems
            continue
        if image in found and entry.line is None:  # a list may give each box a line
            message = f"{image} is annotated here, and in {found[image][0].file}"
            problems.append(Problem(entry.file, None, message, "keep one of the annotations"))
        found.setdefault(image, []).append(entry)
    report(folded(problems))
    return found


def _image_sets(files: list[Path]) -> dict[str, str]:
    """From an image's stem to its split, by the lists in VOC's ImageSets/Main."""
    lists = [file for file in files if file.parts[-3:-1] == ("ImageSets", "Main")]
    splits = {split_named(file.stem): file for file in lists}
    return {
        Path(stem).name: split
        for split in ("train", "test", "valid")
        if split in splits
        for _, stem in read_lines(splits[split], limits.LIST_BYTES)
    }


def _class_order(used: set[str], read: list[Annotations], files: list[Path]) -> list[str]:
    """As the annotations or a names file beside them list the classes, or else sorted."""
    if listed := list(dict.fromkeys(name for each in read for name in each.names)):
        return listed + sorted(used - set(listed))
    if read[0].kind == BOX_LIST and all(
        re.fullmatch(r"0|[1-9][0-9]{0,5}", label) for label in used
    ):
        return [str(number) for number in range(max(map(int, used)) + 1)]
    for file in names_files(files):
        listed = [
            name for name in read_names(file) if not name.startswith("_")
        ]  # LabelMe's _background_
        if used <= set(listed):
            return list(dict.fromkeys(listed))
    return sorted(used)
