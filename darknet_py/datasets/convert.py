"""Builds a dataset in Darknet's layout from other tools' annotations. The source is only read."""

import shutil
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..cfg.datafile import write_names
from ..errors import DarknetError, Problem, report
from ..files import StrPath, UniqueStems, write_text
from ..models.names import Classes, Names
from ..outputs import Outputs, Writer
from ..vision.boxes import to_centres
from ..vision.headers import image_size
from .finder import ImageFinder
from .formats import Annotated, coco_images, read_box_list, read_voc
from .labels import write_labels


class Converted(NamedTuple):
    data: Path
    images: int
    boxes: int
    names: list[str]


def convert(
    source: StrPath,
    out: StrPath,
    *,
    images: StrPath | None = None,
    names: Names = None,
    valid: float = 0.2,
    seed: int = 0,
    overwrite: bool = False,
) -> Converted:
    """`source` is a folder of VOC XML, a COCO .json or a list. `valid` is the share held out.

    >>> convert("VOC/Annotations", "dataset", names=["cat", "dog"]).data
    """
    source, out = Path(source), Path(out)
    if not 0 <= valid <= 1:
        raise DarknetError(f"the share of validation images must be 0 to 1, not {valid}")
    problems: list[Problem] = []
    entries, found_names = _read(source, problems)
    class_names = Classes.given(names, None).labels if names else found_names
    finder = ImageFinder(source, Path(images) if images else None)
    labelled: dict[Path, list[list[float]]] = {}
    for entry in tqdm(entries, "checking", leave=False, unit="image", disable=None):
        try:
            image = finder.find(entry)
            if image in labelled and entry.line is None:  # a list may give each box a line
                raise DarknetError(Problem(entry.file, None, f"{image} is annotated twice"))
            labelled.setdefault(image, []).extend(_rows(entry, image, class_names, problems))
        except DarknetError as error:
            problems += error.problems
    if not any(labelled.values()) and all(each.severity == "warning" for each in problems):
        hint = "a list of images with .txt labels is in Darknet's layout already"
        problems.append(Problem(source, None, "found no boxes in it", hint))
    report(problems)

    files: dict[Path, Writer] = {}
    listed, stems = [], UniqueStems()
    for image, rows in labelled.items():
        stem = stems.take(image.stem)
        listed.append(f"images/{stem}{image.suffix}")
        files[out / f"images/{stem}.txt"] = partial(write_labels, rows=rows)
        files[out / listed[-1]] = partial(shutil.copyfile, image)
    held = set(
        np.random.default_rng(seed).permutation(len(listed))[: round(valid * len(listed))].tolist()
    )
    keys = [f"classes = {len(class_names)}", "names = obj.names", "backup = backup"]
    for split in ("train", "valid"):
        if lines := [
            f"{name}\n" for n, name in enumerate(listed) if (n in held) == (split == "valid")
        ]:
            files[out / f"{split}.txt"] = partial(write_text, text="".join(lines))
            keys.append(f"{split} = {split}.txt")
    files[out / "obj.names"] = partial(write_names, names=class_names)
    files[out / "obj.data"] = partial(write_text, text="".join(f"{key}\n" for key in keys))
    outputs = Outputs("dataset", [source, *labelled], overwrite)
    outputs.claim(*files)
    for path, write in files.items():
        with outputs.writing(path) as draft:
            write(draft)
    return Converted(out / "obj.data", len(listed), sum(map(len, labelled.values())), class_names)


def _read(source: Path, problems: list[Problem]) -> tuple[list[Annotated], list[str]]:
    if source.suffix.lower() == ".json":
        return coco_images(source)
    if source.is_dir() or source.suffix.lower() == ".xml":
        entries = []
        for file in sorted(source.rglob("[!.]*.[xX][mM][lL]")) if source.is_dir() else [source]:
            try:
                entries.append(read_voc(file))
            except DarknetError as error:
                problems += error.problems
        return entries, sorted({box.label for entry in entries for box in entry.boxes})
    entries = list(read_box_list(source))
    labels = {box.label for entry in entries for box in entry.boxes}
    if labels and all(label.isdecimal() and len(label) < 7 for label in labels):
        return entries, [str(number) for number in range(max(map(int, labels)) + 1)]
    return entries, sorted(labels)


def _rows(
    entry: Annotated, image: Path, names: list[str], problems: list[Problem]
) -> list[list[float]]:
    size = image_size(image)
    if entry.size and entry.size != size:
        message = "it was labelled at {}x{}, but {} is {}x{}".format(*entry.size, image, *size)
        hint = "the image was resized since, or its EXIF rotation was ignored when labelling"
        raise DarknetError(Problem(entry.file, entry.line, message, hint))
    rows = []
    for label, corners, _ in (box for box in entry.boxes if not box.crowd):
        if label not in names and not (label.isdecimal() and float(label) < len(names)):
            raise DarknetError(
                Problem(entry.file, entry.line, f"the class {label!r} is not in the names")
            )
        shares = np.array([corners]) / (size * 2)
        if 0 < max(corners) <= 1 or not (np.abs(shares - 0.5) <= 1).all():
            message = (
                f"the box {corners} is not in pixels of {image.name}, which is {size[0]}x{size[1]}"
            )
            raise DarknetError(Problem(entry.file, entry.line, message))
        box = to_centres(shares.clip(0, 1))[0]
        if box[2:].min() > 1e-6:
            rows.append([names.index(label) if label in names else int(label), *box])
        else:
            message = f"left out a {label} box of {image.name} that has no area inside the image"
            problems.append(Problem(entry.file, entry.line, message, severity="warning"))
    return rows
