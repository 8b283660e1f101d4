"""Writes any dataset out in Darknet's layout. The source is only read."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ..cfg.datafile import write_names
from ..errors import DarknetError, refuse_unused
from ..files import StrPath, UniqueStems, write_text
from ..models.names import Names
from ..outputs import Outputs, Writer
from .dataset import HELD_OUT, SPLITS, Dataset
from .labels import write_labels


class Converted(NamedTuple):
    """The new .data file, and what it holds."""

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
    valid: float | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> Converted:
    """Copy the images of any dataset to `out`, with Darknet's labels, lists and .data file.

    A split that the source has is kept. Otherwise about the share `valid` (0.2) is held out.

    >>> convert("VOC/Annotations", "dataset", names=["cat", "dog"]).data
    """
    if valid is not None and not 0 <= valid <= 1:
        raise DarknetError(f"the share of validation images must be 0 to 1, not {valid}")
    dataset = Dataset.of(source, images)
    out = Path(out)
    if dataset.layout.has("valid") or dataset.layout.has("test"):
        refuse_unused("on a dataset that has its own split", valid=valid, seed=seed)
    dataset = replace(dataset, share=HELD_OUT if valid is None else valid, seed=seed or 0)
    dataset, classes = dataset.with_names(names)

    files: dict[Path, Writer] = {}
    keys = [f"classes = {classes.total}", "names = obj.names", "backup = backup"]
    keys += [] if dataset.layout.has_boxes else ["labels = obj.names"]
    stems = UniqueStems()
    sources = []
    boxes = 0
    for name in filter(dataset.has, SPLITS):
        if not dataset.images(name):
            continue
        split = dataset.load(name, dataset.layout.has_boxes, classes.total)
        listed = []
        for index, image in enumerate(map(Path, split.images)):
            stem = stems.take(image.stem)
            rows = split.labels(index)
            if dataset.layout.has_boxes:
                files[out / f"images/{stem}.txt"] = partial(write_labels, rows=rows.tolist())
                listed.append(f"images/{stem}{image.suffix}")
            else:
                listed.append(f"images/{classes.labels[int(rows[0, 0])]}/{stem}{image.suffix}")
            files[out / listed[-1]] = partial(shutil.copyfile, image)
        files[out / f"{name}.txt"] = partial(write_text, text=_lines(listed))
        keys.append(f"{name} = {name}.txt")
        sources += split.images
        boxes += len(split.rows)
    files[out / "obj.names"] = partial(write_names, names=classes.labels)
    files[out / "obj.data"] = partial(write_text, text=_lines(keys))

    outputs = Outputs("dataset", [source, dataset.path, *sources], overwrite)
    outputs.claim(*files)
    for path, write in tqdm(files.items(), "writing", leave=False, unit="file", disable=None):
        with outputs.writing(path) as draft:
            write(draft)
    return Converted(out / "obj.data", len(sources), boxes, classes.labels)


def _lines(texts: list[str]) -> str:
    return "".join(f"{text}\n" for text in texts)
