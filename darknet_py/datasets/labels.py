"""Label files: one `class x y width height` per line, in fractions of the image."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import DarknetError, Problem
from ..files import StrPath, read_lines, write_text

Row = tuple[float, float, float, float, float]

OVERSHOOT = 0.05  # a value this far outside 0..1 is a labelling tool's rounding


def label_paths(image: str) -> list[str]:
    """Where an image's labels may lie: beside it, or under labels/ in place of images/."""
    beside = os.path.splitext(image)[0] + ".txt"
    moved = re.sub(r"(.*(?:^|[\\/]))(?:images|JPEGImages)(?=[\\/])", r"\1labels", beside, count=1)
    return [beside] if moved == beside else [beside, moved]


def read_image_labels(image: str, classes: int) -> list[Row]:
    places = label_paths(image)
    found = [read_labels(path, classes) for path in places if os.path.isfile(path)]
    if not found:
        hint = f"write {' or '.join(places)}; leave it empty if the image shows no object"
        raise DarknetError(Problem(image, None, "this image has no label file", hint))
    if found[0] != found[-1]:
        message = f"this image has two label files that differ: {' and '.join(places)}"
        raise DarknetError(Problem(image, None, message, "remove one"))
    return found[0]


def read_labels(path: str, classes: int) -> list[Row]:
    rows, problems = [], []
    for number, line in read_lines(path, comment="#"):
        if text := line.partition("#")[0].strip():
            try:
                rows.append(_parse(text, classes))
            except ValueError as error:
                problems.append(Problem(path, number, *error.args))
    if problems:
        raise DarknetError(*problems)
    return rows


def _parse(text: str, classes: int) -> Row:
    fields = text.replace(",", " ").replace(";", " ").split()
    if len(fields) > 5 and re.search(r"(?<![\d.])\d,\d", text) and "." not in text:
        raise ValueError(f"'{text[:60]}' has decimal commas", "write 0.5, not 0,5")
    try:
        label, x, y, width, height = map(float, fields)
    except ValueError:
        hint = "a line holds five numbers: class, centre x, centre y, width and height"
        raise ValueError(f"'{text[:60]}' is not a box", hint) from None
    if not (label.is_integer() and 0 <= label < classes):
        hint = "the ids seem to start at 1, and must start at 0" if label == classes else ""
        raise ValueError(f"class {fields[0]} is not one of 0 to {classes - 1}", hint)
    if not all(-OVERSHOOT <= value <= 1 + OVERSHOOT for value in (x, y, width, height)):
        pixels = max(x, y, width, height) > 2
        cause = "looks like pixels" if pixels else "lies outside the image"
        hint = "values run from 0 to 1: divide by the image's width and height"
        raise ValueError(f"the box '{' '.join(fields[1:])}' {cause}", hint)
    if (
        min(width, height, x + width / 2, y + height / 2, 1 - x + width / 2, 1 - y + height / 2)
        <= 0
    ):
        raise ValueError("this box has no width or no height in the image", "remove the line")
    return label, x, y, width, height


def write_labels(path: StrPath, rows: Iterable[Iterable[float]], digits: int = 6) -> None:
    line = "{:.0f}" + f" {{:.{digits}f}}" * 4 + "\n"
    write_text(Path(path), "".join(line.format(*row) for row in rows))
