"""Reads other tools' annotations: VOC XML, COCO JSON, and lists with one line per image."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from .. import limits
from ..cfg.keys import NUMBER
from ..errors import DarknetError, Problem
from ..files import read_lines, read_text


class Box(NamedTuple):
    label: str
    corners: list[float]  # pixels, from 0 at the left and top edges
    crowd: bool = False  # COCO's region of many objects, which is no box to learn


class Annotated(NamedTuple):
    candidates: list[str]  # what the image may be called, the likeliest first
    boxes: list[Box]
    file: Path
    line: int | None = None
    size: tuple[int, int] | None = None  # as the annotation states it


def read_voc(path: Path) -> Annotated:
    """VOC counts pixels from 1, and includes both edges."""

    def number(element: ElementTree.Element, name: str) -> float:
        text = element.findtext(name, "").strip()
        if not NUMBER.fullmatch(text) or not math.isfinite(float(text)):
            raise DarknetError(Problem(path, None, f"<{name}> is {text!r}, not a number"))
        return float(text)

    try:
        root = ElementTree.fromstring(read_text(path).text.lstrip())
    except ElementTree.ParseError as error:
        raise DarknetError(
            Problem(path, error.position[0], "this XML is not well formed")
        ) from None
    if root.tag != "annotation":
        raise DarknetError(Problem(path, None, f"expected VOC's <annotation>, not <{root.tag}>"))
    boxes = []
    for each in root.findall("object"):
        x1, y1, x2, y2 = (
            number(each, f"bndbox/{name}") for name in ("xmin", "ymin", "xmax", "ymax")
        )
        if not (label := " ".join(each.findtext("name", "").split())):
            raise DarknetError(Problem(path, None, "an <object> has no <name>"))
        boxes.append(Box(label, [min(x1, x2) - 1, min(y1, y2) - 1, max(x1, x2), max(y1, y2)]))
    sized = root.findtext("size/width", "").strip() not in ("", "0")
    size = (int(number(root, "size/width")), int(number(root, "size/height"))) if sized else None
    # Files get renamed after labelling, so the XML's own name counts for more than <filename>.
    return Annotated(
        [f"{path.stem}.*", root.findtext("filename", "").strip()], boxes, path, None, size
    )


def read_coco(path: Path) -> dict[str, Any]:
    needed = {
        "images": {"id", "file_name"},
        "categories": {"id", "name"},
        "annotations": {"image_id", "category_id", "bbox"},
    }
    try:
        coco = json.loads(read_text(path, limits.LIST_BYTES).text)
    except json.JSONDecodeError as error:
        raise DarknetError(Problem(path, error.lineno, f"this is not JSON: {error.msg}")) from None
    for part, keys in needed.items():
        entries = coco.get(part) if isinstance(coco, dict) else None
        if not isinstance(entries, list) or not all(
            isinstance(e, dict) and keys <= e.keys() for e in entries
        ):
            message = (
                f'expected COCO\'s "{part}": a list whose entries have {", ".join(sorted(keys))}'
            )
            raise DarknetError(Problem(path, None, message))
    return dict(coco)


def coco_images(path: Path) -> tuple[list[Annotated], list[str]]:
    """The images, and the category names in the order of their ids."""
    coco = read_coco(path)
    names: dict[int, str] = {}
    images: dict[Any, Annotated] = {}
    try:
        for entry in coco["categories"]:
            names[int(entry["id"])] = " ".join(entry["name"].split()) or str(entry["id"])
        for entry in coco["images"]:
            size = int(entry.get("width") or 0), int(entry.get("height") or 0)
            file = str(entry["file_name"])
            images[entry["id"]] = Annotated([file], [], path, None, size if all(size) else None)
        for entry in coco["annotations"]:
            x, y, width, height = map(float, entry["bbox"])
            name, crowd = names[int(entry["category_id"])], entry.get("iscrowd") in (1, "1")
            images[entry["image_id"]].boxes.append(Box(name, [x, y, x + width, y + height], crowd))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"has the unlisted id {error}" if isinstance(error, KeyError) else "is malformed"
        raise DarknetError(
            Problem(path, None, f"the entry {json.dumps(entry)[:150]} {cause}")
        ) from None
    return list(images.values()), list(dict.fromkeys(names[key] for key in sorted(names)))


def read_box_list(path: Path) -> Iterator[Annotated]:
    """Lines of `path x1,y1,x2,y2,class ...`. The path may hold spaces."""
    for number, line in read_lines(path, limits.LIST_BYTES):
        image, *words = re.split(r"\s+(?=[-\d.]+,)", re.sub(r"(?<=\d),\s+(?=[-\d])", ",", line))
        boxes = []
        for word in words:
            *corners, label = word.split(",")
            if len(corners) != 4 or not all(
                re.fullmatch(r"-?(\d+\.?\d*|\.\d+)", c) for c in corners
            ):
                raise DarknetError(Problem(path, number, f"'{word[:60]}' is not x1,y1,x2,y2,class"))
            boxes.append(Box(label.strip(), [float(each) for each in corners]))
        yield Annotated([image], boxes, path, number)
