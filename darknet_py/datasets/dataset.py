"""The images of one list with their labels, all read and checked."""

import hashlib
import os
import re
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..cfg.datafile import DataFile, read_names
from ..cfg.graph import Graph
from ..errors import DarknetError, Problem, log, report
from ..vision.boxes import Floats, to_centres, to_corners
from ..vision.headers import image_size
from ..vision.lists import read_image_list
from .labels import Row, read_image_labels


@dataclass(frozen=True)
class Dataset:
    """Rows are class, centre x, centre y, width and height. A classifier's image has one row."""

    images: list[str]
    rows: Floats  # of all images, in one array so that a long list stays small
    starts: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.images)

    def fingerprint(self) -> str:
        """It changes with the images or the labels, and not when their folder is moved."""
        digest = hashlib.sha256(self.rows.tobytes() + self.starts.tobytes())
        for image in self.images:
            digest.update(os.fsencode(f"{os.path.basename(image)} {os.path.getsize(image)}"))
        return digest.hexdigest()

    def labels(self, index: int) -> Floats:
        return self.rows[self.starts[index] : self.starts[index + 1]]


def load_for(graph: Graph, data: DataFile, split: str) -> Dataset:
    """A list as training needs it: for this network, and with every image's header read."""
    if graph.detects:
        return load_boxes(data, split, graph.classes, open_images=True)
    return load_classes(data, split, graph.classes)


def load_boxes(data: DataFile, split: str, classes: int, *, open_images: bool = False) -> Dataset:
    data.require_classes(classes)

    def labels(image: str) -> list[Row]:
        if open_images:
            image_size(image)
        return read_image_labels(image, classes)

    dataset = _load(data, split, labels)
    # labelImg leaves the order that it numbered the classes in beside the labels.
    labelled_as = Path(dataset.images[0]).with_name("classes.txt")
    if labelled_as.is_file() and data.names:
        used, named = read_names(labelled_as), read_names(data.names)
        if used != named and sorted(used) == sorted(named):
            message = f"the labels were numbered in this order, and {data.names} has another"
            raise DarknetError(Problem(labelled_as, None, message, "make the two files equal"))
    corners = to_corners(dataset.rows[:, 1:])
    outside = np.abs(corners - corners.clip(0, 1)).max(1, initial=0)
    dataset.rows[outside > 0, 1:] = to_centres(corners[outside > 0].clip(0, 1))
    if clipped := np.count_nonzero(outside > 1e-3):
        log.warning(
            "%s: %d boxes reach past their image and were clipped", data.file(split), clipped
        )
    return dataset


def load_classes(data: DataFile, split: str, classes: int) -> Dataset:
    """As in Darknet, an image's class is the name that stands in its path."""
    data.require_classes(classes)
    key = "names" if "labels" not in data.lines else "labels"  # with both, `names` is for display
    names = read_names(data.file(key), classes, spare=True)
    numbers = {name: number for number, name in enumerate(names)}
    any_name = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))

    def label(image: str) -> list[Row]:
        path = Path(image)
        guesses = chain([{path.parent.name} & numbers.keys()], map(named, reversed(path.parts)))
        found = next(filter(None, guesses), set())
        if len(found) != 1:
            message = f"its path holds {' and '.join(sorted(found)) or 'no class name'}"
            raise DarknetError(
                Problem(image, None, message, "put it in a folder named as its class")
            )
        return [(numbers[found.pop()], 0.5, 0.5, 1, 1)]

    def named(part: str) -> set[str]:
        return set(any_name.findall(part))

    return _load(data, split, label)


def image_list(data: DataFile, split: str) -> list[str]:
    problems: list[Problem] = []
    images = list(_listed(data, split, problems))
    report(problems)
    return images


def _listed(data: DataFile, split: str, problems: list[Problem]) -> Iterator[str]:
    listing, entry = data.file(split), None
    for entry in read_image_list(listing, data.path):
        if entry.found:
            yield entry.path
        else:
            hint = "" if problems else "a path relative to the list works on any machine"
            problems.append(
                Problem(listing, entry.line, f"the image {entry.path} was not found", hint)
            )
    if entry is None:
        problems.append(Problem(listing, None, "this list names no images"))


def _load(data: DataFile, split: str, labels: Callable[[str], list[Row]]) -> Dataset:
    images, values, starts = [], array("f"), [0]
    problems: list[Problem] = []
    for image in _listed(data, split, problems):
        try:
            values.extend(chain.from_iterable(labels(image)))
        except DarknetError as error:
            problems += error.problems
        images.append(image)
        starts.append(len(values) // 5)
    report(problems)
    return Dataset(images, np.array(values, np.float32).reshape(-1, 5), np.array(starts))
