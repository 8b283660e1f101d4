"""Tells which layout a file or a folder has."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from ... import limits
from ...cfg.datayaml import is_yaml
from ...errors import DarknetError, log
from ...files import StrPath, read_lines, read_text
from ..split import for_each
from .annotated import AnnotatedLayout
from .base import Layout, files_below, images_in, is_image
from .described import DataLayout, YamlLayout
from .folders import ClassFolders, LabelFolder, has_label_file
from .formats import Annotations, read_box_list, read_json, read_xml

READERS = {".xml": read_xml, ".json": read_json}
LIST_SUFFIXES = ".txt", ".csv", ".list", ".lst"
ROBOFLOW_BOX_LIST = "_annotations.txt"
# How those of COCO's files start that hold no boxes.
NOT_BOXES = "captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_"
SETS_TRAIN = re.compile(r"(?im)^\W*(train|val|valid|validation)\W*[:=]")
LAYOUTS = "give a .data file, a data.yaml, or the folder that a labelling tool exported"


def recognise(data: StrPath, images: Path | None = None) -> Layout:
    """`images` is the folder of the images, if they are not near their annotations."""
    if not isinstance(data, str | os.PathLike):
        raise DarknetError(f"expected the path of a dataset, not a {type(data).__name__}")
    path = Path(data)
    return _of_folder(path, images) if os.path.isdir(path) else _of_file(path, images)


def _of_file(path: Path, images: Path | None) -> Layout:
    suffix = path.suffix.lower()
    if is_yaml(path):
        return YamlLayout(path)
    if suffix in (".zip", ".tar", ".gz", ".7z", ".rar"):
        raise DarknetError.at(path, "this is an archive", "unpack it, and give the folder")
    if suffix in READERS:
        if not (annotations := READERS[suffix](path)):
            message = "expected the annotations of VOC, COCO, CVAT, LabelMe or Label Studio"
            raise DarknetError.at(path, message, LAYOUTS)
        return AnnotatedLayout(path, [annotations], [], images)
    if suffix not in LIST_SUFFIXES:
        return DataLayout(path)
    lines = [text for _, text in read_lines(path, limits.LIST_BYTES, "#")]
    if any(re.match(r"(?i)(classes|names|train|valid)\s*=", text) for text in lines[:20]):
        return DataLayout(path)
    if all(text.startswith("#") or is_image(Path(text.strip("\"'"))) for text in lines):
        return Layout(path, {"train": images_in(path)})
    return AnnotatedLayout(path, [read_box_list(path)], [], images)


def _of_folder(root: Path, images_folder: Path | None) -> Layout:
    files = files_below(root)
    if description := _description(root, files):
        log.info("reading %s", description)
        return _of_file(description, images_folder)
    images = list(filter(is_image, files))
    with_txt = sum(map(has_label_file, images))
    # A converted folder holds two kinds of label, and the one that covers more images counts.
    try:
        annotations = _annotations(files) if with_txt < len(images) or not with_txt else []
    except DarknetError:
        if 2 * with_txt <= len(images):
            raise
        annotations = []
    annotated = sum(len(each.images) for each in annotations)
    layout: Layout
    if annotated > with_txt:
        layout = AnnotatedLayout(root, annotations, files, images_folder)
        kind = annotations[0].kind
    elif with_txt:
        layout = LabelFolder(root, images, files)
        kind = "YOLO labels"
    else:
        layout = ClassFolders(_innermost(root, images), images)
        kind = "class folders"
        if not layout.splits:
            found = "images, but no labels" if images else "no images"
            raise DarknetError.at(root, f"found {found} in it", LAYOUTS)
    log.info("reading %s as %s", root, kind)
    return layout


def _description(root: Path, files: list[Path]) -> Path | None:
    """The .data file or data.yaml that lies highest in the folder."""
    named = [file for file in files if is_yaml(file) or file.suffix.lower() == ".data"]
    found = [file for file in named if len(file.relative_to(root).parts) <= 3 and _sets_train(file)]
    highest = min((len(file.parts) for file in found), default=0)
    found = [file for file in found if len(file.parts) == highest]
    found = found if len({file.parent for file in found}) > 1 else _usual(found)
    if len(found) > 1:
        message = f"it holds both {found[0].relative_to(root)} and {found[1].relative_to(root)}"
        raise DarknetError.at(root, message, "give the one that you mean")
    return found[0] if found else None


def _usual(beside_each_other: list[Path]) -> list[Path]:
    usual = [file for file in beside_each_other if file.name in ("data.yaml", "obj.data")]
    return usual[:1] or beside_each_other


def _sets_train(file: Path) -> bool:
    with suppress(DarknetError):
        return bool(SETS_TRAIN.search(read_text(file, comment="").text.replace("\r", "\n")))
    return False


def _annotations(files: list[Path]) -> list[Annotations]:
    """The annotation files of the kind that covers the most images."""

    def read(name: str) -> Annotations | None:
        file = Path(name)
        return READERS.get(file.suffix.lower(), read_box_list)(file)

    chosen = [f for f in files if f.suffix.lower() in READERS or f.name == ROBOFLOW_BOX_LIST]
    kinds = defaultdict(list)
    for found in for_each([str(f) for f in chosen if not f.name.startswith(NOT_BOXES)], read):
        if found:
            kinds[found.kind].append(found)
    return max(
        kinds.values(), key=lambda alike: sum(len(each.images) for each in alike), default=[]
    )


def _innermost(root: Path, images: list[Path]) -> Path:
    """An archive often unpacks into one more folder."""
    shared = Path(os.path.commonpath([image.parent for image in images] or [root]))
    return root if any(image.parent == shared for image in images) else shared
