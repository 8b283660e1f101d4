"""Reads annotation files that name their classes and count in pixels."""

import cmath
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from ... import limits
from ...cfg.keys import NUMBER
from ...errors import DarknetError
from ...files import BOM, read_lines, read_text

BOX_LIST = "a list of boxes"
ONE_IMAGE_EACH = "VOC XML", "LabelMe JSON"


class Box(NamedTuple):
    """`corners` are pixels, from 0 at the left and top edges. A point or a line has none."""

    label: str
    corners: list[float]
    line: int = 0


class Annotated(NamedTuple):
    """What a file says of one image."""

    candidates: list[str]  # what the image may be called, the likeliest first
    boxes: list[Box]
    file: Path
    line: int | None = None
    size: tuple[int, int] | None = None  # as the annotation states it
    subset: str = ""  # as CVAT names the split


class Annotations(NamedTuple):
    """What a file holds. `names` are the classes that it lists, in its order."""

    kind: str
    images: list[Annotated]
    names: list[str] = []


def read_xml(path: Path) -> Annotations | None:
    """None if it is neither VOC's nor CVAT's."""
    try:
        root = ElementTree.fromstring(
            read_text(path, limits.LIST_BYTES).text.lstrip(f"{BOM} \t\r\n")
        )
    except ElementTree.ParseError as error:
        raise DarknetError.at(path, "this XML is not well formed", line=error.position[0]) from None
    if root.tag == "annotations":
        return _cvat(root, path)
    return Annotations("VOC XML", [_voc(root, path)]) if root.tag == "annotation" else None


def read_json(path: Path) -> Annotations | None:
    """None if it is not COCO's, LabelMe's or Label Studio's."""
    document = load_json(path)
    if isinstance(document, dict) and "shapes" in document:
        return Annotations("LabelMe JSON", [_labelme(document, path)])
    if isinstance(document, dict) and "images" in document:
        return _coco(require_coco(document, path), path)
    first = document[0] if isinstance(document, list) and document else None
    if isinstance(first, dict) and {"data", "annotations"} <= first.keys():
        return Annotations("Label Studio JSON", [_label_studio(task, path) for task in document])
    return None


def load_json(path: Path) -> Any:
    """The whole document."""
    try:
        return json.loads(read_text(path, limits.LIST_BYTES).text.lstrip(BOM), strict=False)
    except json.JSONDecodeError as error:
        raise DarknetError.at(path, f"this is not JSON: {error.msg}", line=error.lineno) from None
    except RecursionError:
        raise DarknetError.at(path, "this JSON is nested too deeply") from None


def require_coco(coco: Any, path: Path) -> dict[str, Any]:
    """The document, if it has all that COCO's layout needs."""
    needed = {
        "images": {"id", "file_name"},
        "categories": {"id", "name"},
        "annotations": {"image_id", "category_id", "bbox"},
    }
    for part, keys in needed.items():
        entries = coco.get(part) if isinstance(coco, dict) else None
        if not isinstance(entries, list) or not all(
            isinstance(e, dict) and keys <= e.keys() for e in entries
        ):
            message = (
                f'expected COCO\'s "{part}": a list whose entries have {", ".join(sorted(keys))}'
            )
            raise DarknetError.at(path, message)
    return dict(coco)


def coco_classes(coco: dict[str, Any]) -> list[dict[str, Any]]:
    """The categories, but for one that only groups others, as Roboflow's first does."""
    used = {str(annotation["category_id"]) for annotation in coco["annotations"]}

    def groups_others(category: dict[str, Any]) -> bool:
        others = (each for each in coco["categories"] if each is not category)
        return any(each.get("supercategory") == category["name"] for each in others)

    def is_class(category: dict[str, Any]) -> bool:
        # COCO's own person is the supercategory of itself alone.
        return str(category["id"]) in used or not groups_others(category)

    return list(filter(is_class, coco["categories"]))


def read_box_list(path: Path) -> Annotations:
    """Lines of `path x1,y1,x2,y2,class ...`. The path may hold spaces."""
    images = []
    for number, line in read_lines(path, limits.LIST_BYTES):
        image, *words = re.split(r"\s+(?=[-\d.]+,)", re.sub(r"(?<=\d),\s+(?=[-\d])", ",", line))
        boxes = []
        for word in words:
            *corners, label = word.split(",")
            if len(corners) != 4 or not all(
                re.fullmatch(r"-?(\d+\.?\d*|\.\d+)", c) for c in corners
            ):
                raise DarknetError.at(path, f"'{word[:60]}' is not x1,y1,x2,y2,class", line=number)
            boxes.append(Box(label.strip(), [float(each) for each in corners], number))
        images.append(Annotated([image], boxes, path, number))
    return Annotations(BOX_LIST, images)


def _voc(root: ElementTree.Element, path: Path) -> Annotated:
    """VOC counts pixels from 1, and includes both edges."""

    def number(element: ElementTree.Element, name: str) -> float:
        text = element.findtext(name, "").strip()
        if not NUMBER.fullmatch(text) or not math.isfinite(float(text)):
            message = f"<{name}> is {text!r}, not a number"
            raise DarknetError.at(path, message, "give it in pixels")
        return float(text)

    boxes = []
    for each in root.findall("object"):
        x1, y1, x2, y2 = (
            number(each, f"bndbox/{name}") for name in ("xmin", "ymin", "xmax", "ymax")
        )
        if not (label := _name(each.findtext("name", ""))):
            raise DarknetError.at(path, "an <object> has no <name>")
        left, top, right, bottom = _around([x1, y1, x2, y2])
        # Many tools write a 0 at the image's edge, which needs no word about clipping.
        boxes.append(Box(label, [left and left - 1, top and top - 1, right, bottom]))
    sized = root.findtext("size/width", "").strip() not in ("", "0")
    size = (int(number(root, "size/width")), int(number(root, "size/height"))) if sized else None
    # Files get renamed after labelling, so the XML's own name counts for more than <filename>.
    return Annotated(
        [f"{path.stem}.*", root.findtext("filename", "").strip()], boxes, path, None, size
    )


def _cvat(root: ElementTree.Element, path: Path) -> Annotations:
    if root.find("track") is not None:
        hint = 'export the task as "CVAT for images", YOLO or COCO, with its images'
        raise DarknetError.at(path, "it holds tracks in a video", hint)
    images = []
    for image in root.findall("image"):
        with _blaming_entry(path, image.attrib):
            boxes = [_cvat_box(shape) for shape in image if shape.tag != "tag"]
            size = int(image.attrib["width"]), int(image.attrib["height"])
            names = [image.attrib["name"], f"{image.attrib['name']}.*"]
            images.append(Annotated(names, boxes, path, None, size, image.get("subset", "")))
    listed = [_name(each.text or "") for each in root.findall("meta/*/labels/label/name")]
    return Annotations("CVAT XML", images, listed)


def _cvat_box(shape: ElementTree.Element) -> Box:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    corners = []
    if shape.tag == "polygon":
        corners = _around([float(each) for each in re.split("[,;]", shape.attrib["points"])])
    elif shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        corners = [left, top, left + width, top + height]
    elif shape.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        pivot = (x1 + x2) / 2, (y1 + y2) / 2
        corners = _turned([x1, y1, x2, y2], pivot, float(shape.get("rotation", 0)))
    return Box(_name(shape.attrib["label"]), corners)


def _coco(coco: dict[str, Any], path: Path) -> Annotations:
    """A crowd's region is no box to learn."""
    names: dict[int, str] = {}
    images: dict[Any, Annotated] = {}
    for entry in coco_classes(coco):
        with _blaming_entry(path, entry):
            names[int(entry["id"])] = _name(
                "" if entry["name"] is None else str(entry["name"])
            ) or str(entry["id"])
    for entry in coco["images"]:
        with _blaming_entry(path, entry):
            size = int(entry.get("width") or 0), int(entry.get("height") or 0)
            file = str(entry["file_name"])
            if entry["id"] in images:
                raise DarknetError.at(path, f"two images have the id {entry['id']}")
            images[entry["id"]] = Annotated([file], [], path, None, size if all(size) else None)
    for entry in coco["annotations"]:
        with _blaming_entry(path, entry, "has the unlisted id"):
            name, boxes = names[int(entry["category_id"])], images[entry["image_id"]].boxes
            if entry["bbox"]:
                x, y, width, height = map(float, entry["bbox"])
                corners = _around([x, y, x + width, y + height])
            else:
                corners = _around([each for part in entry.get("segmentation", []) for each in part])
            if entry.get("iscrowd") not in (1, "1"):
                boxes.append(Box(name, corners))
    return Annotations("COCO JSON", list(images.values()), [names[key] for key in sorted(names)])


def _labelme(document: dict[str, Any], path: Path) -> Annotated:
    boxes = []
    with _blaming_entry(path, {"imagePath": document.get("imagePath")}):
        for shape in document["shapes"]:
            kind = shape.get("shape_type") or "polygon"
            points = [float(each) for point in shape["points"] for each in point]
            if kind == "circle":
                x, y, radius = *points[:2], math.dist(points[:2], points[2:])
                points = [x - radius, y - radius, x + radius, y + radius]
            has_area = kind not in ("point", "points", "line", "linestrip")
            boxes.append(Box(_name(shape["label"]), _around(points) if has_area else []))
        size = int(document.get("imageWidth") or 0), int(document.get("imageHeight") or 0)
    names = [f"{path.stem}.*", str(document.get("imagePath") or "")]
    return Annotated(names, boxes, path, None, size if all(size) else None)


def _label_studio(task: dict[str, Any], path: Path) -> Annotated:
    """It counts in percent. Of a task's annotations, the latest holds."""
    boxes, size = [], None
    with _blaming_entry(path, task):
        done = [each for each in task["annotations"] if not each.get("was_cancelled")]
        for result in done[-1]["result"] if done else []:
            value = result.get("value", {})
            if not (labels := value.get("rectanglelabels") or value.get("polygonlabels")):
                continue
            size = int(result["original_width"]), int(result["original_height"])
            across, down = size[0] / 100, size[1] / 100
            if "points" in value:
                corners = _around(
                    [each for x, y in value["points"] for each in (x * across, y * down)]
                )
            else:
                x, y = value["x"] * across, value["y"] * down
                upright = [x, y, x + value["width"] * across, y + value["height"] * down]
                corners = _turned(upright, (x, y), value.get("rotation", 0))
            boxes.append(Box(_name(labels[0]), corners))
        address = task["data"].get("image") or next(iter(task["data"].values()), "")
        name = unquote(re.split("[/=]", address)[-1])
    # An upload's name starts with a random prefix, which the user's own file lacks.
    return Annotated([name, re.sub("^[0-9a-f]{8}-", "", name)], boxes, path, None, size)


def _name(text: str) -> str:
    return " ".join(text.replace("\0", "").split())


def _around(points: list[float]) -> list[float]:
    """The corners of the box around x1, y1, x2, y2, x3, ..."""
    xs, ys = points[::2], points[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]


def _turned(corners: list[float], pivot: tuple[float, float], degrees: float) -> list[float]:
    """The corners of the upright box around one that is turned clockwise about `pivot`."""
    centre = complex(*pivot)
    turn = cmath.rect(1, math.radians(degrees))
    points = [centre + (complex(x, y) - centre) * turn for x in corners[::2] for y in corners[1::2]]
    return _around([each for point in points for each in (point.real, point.imag)])


@contextmanager
def _blaming_entry(path: Path, entry: object, missing: str = "lacks") -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{missing} {error}" if isinstance(error, KeyError) else "is malformed"
        message = f"the entry {json.dumps(entry)[:150]} {cause}"
        raise DarknetError.at(path, message) from None
