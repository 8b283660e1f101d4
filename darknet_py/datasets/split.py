"""`Split`: the images of one part of a dataset with their labels, all read and checked."""

import hashlib
import os
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError, Problem, folded, some_of
from ..vision.boxes import Floats, to_centres, to_corners
from ..vision.headers import image_size
from .labels import Labels, label_paths


@dataclass(frozen=True)
class Split:
    """Rows are class, centre x, centre y, width and height. A classifier's image has one row."""

    images: list[str]
    rows: Floats  # of all images, in one array so that a long list stays small
    starts: NDArray[np.intp]  # each image's first row, and then the number of rows
    label_files: list[str]  # of each image; empty where it has none
    lines: NDArray[np.intc]  # of each row in its label file, or 0
    warnings: tuple[Problem, ...] = ()

    @classmethod
    def read(cls, images: list[str], labels_of: Callable[[str], Labels | None]) -> Split:
        """Boxes are clipped to their image. An image without a label file shows no object."""
        values = array("f")
        lines = array("i")
        starts = [0]
        files = []
        for labels in for_each(images, labels_of):
            if labels:
                values.extend(chain.from_iterable(labels.rows))
                lines.extend(labels.lines)
            files.append(labels.file if labels else "")
            starts.append(len(lines))
        rows = np.array(values, np.float32).reshape(-1, 5)
        split = cls(images, rows, np.array(starts), files, np.array(lines, np.intc))
        return replace(split, warnings=tuple(split._unlabelled()))._clipped()

    def __len__(self) -> int:
        return len(self.images)

    def labels(self, index: int) -> Floats:
        """The rows of one image."""
        return self.rows[self.starts[index] : self.starts[index + 1]]

    @cached_property
    def sizes(self) -> NDArray[np.intp]:
        """Each image's width and height, from its header."""
        return np.array(list(for_each(self.images, image_size)))

    def require_images(self) -> Split:
        """Raise if a file's header is not that of an image that we read."""
        _ = self.sizes
        return self

    def fingerprint(self) -> str:
        """It changes with the images or the labels, and not when their folder is moved."""
        digest = hashlib.sha256(self.rows.tobytes() + self.starts.tobytes())
        for image in self.images:
            digest.update(os.fsencode(f"{os.path.basename(image)} {os.path.getsize(image)}"))
        return digest.hexdigest()

    def place(self, row: int) -> tuple[str, int | None]:
        """The file and the line that a row was read from."""
        image = np.searchsorted(self.starts, row, "right") - 1
        return self.label_files[image], int(self.lines[row]) or None

    def require_classes(self, total: int) -> None:
        """Raise one error for all the boxes whose class is not below `total`."""
        labels = self.rows[:, 0].astype(int)
        beyond = np.flatnonzero(labels >= total)
        if not len(beyond):
            return
        used = np.unique(labels[beyond]).tolist()
        message = (
            f"class{'es' if len(used) > 1 else ''} {some_of(used)} in {_boxes(len(beyond))}, "
            f"but the classes are 0 to {total - 1}"
        )
        hint = "give every class a name, or renumber the labels; `train --auto` fits a cfg to them"
        if used == [total] and (labels.min() > 0 or len(beyond) == 1):
            hint = "the ids seem to start at 1, and must start at 0"
        elif used[0] == 15:
            hint = "LabelImg counts its 15 sample classes first: use its classes.txt as the names"
        raise DarknetError(Problem(*self.place(beyond[0]), message, hint))

    def _unlabelled(self) -> Iterator[Problem]:
        bare = [
            image for image, file in zip(self.images, self.label_files, strict=True) if not file
        ]
        if 2 * len(bare) > len(self):
            message = f"{len(bare):,} of {len(self):,} images have no label file, such as this one"
            hint = (
                f"write {' or '.join(label_paths(bare[0]))}; leave it empty if it shows no object"
            )
            raise DarknetError.at(bare[0], message, hint)
        if bare:
            named = some_of(map(os.path.basename, bare), 5)
            message = (
                f"{len(bare):,} of {len(self):,} images have no label file, "
                f"and count as background: {named}"
            )
            yield Problem(os.path.dirname(bare[0]), None, message, severity="warning")

    def _clipped(self) -> Split:
        corners = to_corners(self.rows[:, 1:])
        inside = corners.clip(0, 1)
        outside = np.abs(corners - inside).max(1, initial=0)
        kept = (inside[:, 2:] > inside[:, :2]).all(1)
        rows = self.rows.copy()
        rows[outside > 0, 1:] = to_centres(inside[outside > 0])
        warnings = list(self.warnings)
        for chosen, message in (
            (kept & (outside > 1e-3), "clipped {} to the image"),
            (~kept, "left out {} with no width or no height in the image"),
        ):
            if len(found := np.flatnonzero(chosen)):
                message = message.format(_boxes(len(found))) + (
                    ", first here" if len(found) > 1 else ""
                )
                warnings.append(Problem(*self.place(found[0]), message, severity="warning"))
        starts = np.append(0, kept.cumsum())[self.starts]
        return Split(
            self.images, rows[kept], starts, self.label_files, self.lines[kept], tuple(warnings)
        )


def for_each[T](items: list[str], read: Callable[[str], T]) -> Iterator[T]:
    """Like `map`, but the faults of all items are raised together, at the end."""
    problems: list[Problem] = []
    for item in items:
        try:
            yield read(item)
        except DarknetError as error:
            problems += error.problems
    if problems:
        raise DarknetError(*folded(problems))


def _boxes(count: int) -> str:
    return "1 box" if count == 1 else f"{count:,} boxes"
