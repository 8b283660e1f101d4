"""Label files: one `class x y width height` per line, in fractions of the image."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .. import limits
from ..errors import DarknetError, Problem
from ..files import StrPath, read_lines, write_text

Row = tuple[float, float, float, float, float]

OVERSHOOT = 0.05  # a value this far outside 0..1 is a labelling tool's rounding
FIVE_NUMBERS = "a line holds five numbers: class, centre x, centre y, width and height"


class Labels(NamedTuple):
    """One image's labels, and where they were read."""

    rows: list[Row]
    file: str
    lines: list[int]  # of each row; 0 where the format has no lines


def label_paths(image: str) -> list[str]:
    """Where an image's labels may lie: beside it, or under labels/ in place of images/."""
    beside = os.path.splitext(image)[0] + ".txt"
    moved = re.sub(
        r"(.*(?:^|[\\/]))(?:[Ii]mages|JPEGImages)(?=[\\/])", r"\1labels", beside, count=1
    )
    return [beside] if moved == beside else [beside, moved]


def read_image_labels(image: str, keypoints: bool = False) -> Labels | None:
    """None if the image has no label file."""
    found = [read_labels(path, keypoints) for path in label_paths(image) if os.path.isfile(path)]
    if found and found[0].rows != found[-1].rows:
        message = f"this image has two label files that differ: {found[0].file} and {found[1].file}"
        raise DarknetError.at(image, message, "remove one")
    return found[0] if found else None


def read_labels(path: str, keypoints: bool = False) -> Labels:
    """A longer line is a polygon, which counts as its box; or with `keypoints`, a box and those."""
    labels = Labels([], path, [])
    problems = []
    for number, line in read_lines(path, comment="#"):
        if text := line.partition("#")[0].strip():
            try:
                labels.rows.append(_parse(text, keypoints))
                labels.lines.append(number)
            except ValueError as error:
                problems.append(Problem(path, number, *error.args))
    if problems:
        raise DarknetError(*problems)
    return labels


def _parse(text: str, keypoints: bool) -> Row:
    fields = text.replace(",", " ").replace(";", " ").split()
    if len(fields) > 5 and re.search(r"(?<![\d.])\d,\d", text) and "." not in text:
        raise ValueError(f"'{text[:60]}' has decimal commas", "write 0.5, not 0,5")
    fields = fields[:5] if keypoints else fields
    try:
        label, *values = map(float, fields)
    except ValueError:
        raise ValueError(f"'{text[:60]}' is not a box", FIVE_NUMBERS) from None
    run_together = len(fields) > 5 and not len(fields) % 5 and all(map(str.isdecimal, fields[::5]))
    if len(values) < 4 or len(values) % 2 or run_together:
        raise ValueError(f"'{text[:60]}' is not a box", FIVE_NUMBERS)
    if not (label.is_integer() and 0 <= label < limits.CLASSES):
        raise ValueError(f"{fields[0]} is not a class", "classes are whole numbers from 0")
    if not all(-OVERSHOOT <= value <= 1 + OVERSHOOT for value in values):
        cause = "looks like pixels" if max(values) > 2 else "lies outside the image"
        hint = "values run from 0 to 1: divide by the image's width and height"
        raise ValueError(f"the box '{' '.join(fields[1:])[:60]}' {cause}", hint)
    if len(values) == 4:
        return label, values[0], values[1], values[2], values[3]
    left = min(values[::2])
    right = max(values[::2])
    top = min(values[1::2])
    bottom = max(values[1::2])
    return label, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def write_labels(path: StrPath, rows: Iterable[Iterable[float]], digits: int = 6) -> None:
    """Rows are class, centre x, centre y, width and height."""
    line = "{:.0f}" + f" {{:.{digits}f}}" * 4 + "\n"
    write_text(Path(path), "".join(line.format(*row) for row in rows))
