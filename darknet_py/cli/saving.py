"""The sinks that write files."""

import glob
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..cfg.datafile import read_names, write_names
from ..datasets.labels import write_labels
from ..errors import DarknetError, log
from ..files import StrPath, UniqueStems
from ..outputs import Outputs, disown, is_ours
from ..vision.addresses import WebImage
from ..vision.detections import Detections
from ..vision.draw import draw, draw_on
from ..vision.images import write_image
from ..vision.origin import Origin
from ..vision.pixels import Image, with_channels
from ..vision.recording import Append, writing_video
from ..vision.results import result_record, writing_json_list
from ..vision.sources import Item, Pages, name_of_item
from ..vision.video import Video
from .sinks import Sink

WRITTEN_SUFFIXES = ".jpg", ".jpeg", ".png", ".bmp", ".webp"
UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$')  # in a file's name, on some system
LONGEST_NAME = 60


def files_of(items: Iterable[Item]) -> list[Path]:
    """The sources that are files, which no output may replace."""
    sources = (item.source if isinstance(item, Video) else item for item in items)
    sources = (source.file if isinstance(source, Pages) else source for source in sources)
    return [source for source in sources if isinstance(source, Path)]


class FileNames:
    """Outputs take their sources' names, numbered where two would be the same."""

    def __init__(self, items: list[Item]) -> None:
        self.of_source: dict[str, Path] = {}
        stems = UniqueStems()
        for item in items:
            if (name := name_of_item(item)) not in self.of_source:
                self.of_source[name] = Path(stems.take(_stem(item)) + _suffix(item))

    def of_image(self, origin: Origin) -> Path:
        """A frame or a page is named with its number."""
        name = self.of_source[origin.name]
        if origin.frame is None:
            return name
        return Path(f"{name.stem}-{origin.frame + 1:06d}{'.jpg' if origin.fps else '.png'}")


def _stem(item: Item) -> str:
    name = name_of_item(item)
    if isinstance(item, WebImage):
        return _safe(Path(name.partition("?")[0]).stem)
    is_stream = isinstance(item, Video) and isinstance(item.source, str)
    return "stream" if is_stream else Path(name).stem


def _suffix(item: Item) -> str:
    if isinstance(item, Video):
        return ".mp4"
    own = Path(name_of_item(item)).suffix
    return own if own.lower() in WRITTEN_SUFFIXES else ".png"


def _safe(name: str) -> str:
    return UNSAFE.sub("_", name[:LONGEST_NAME]) or "_"


def _save(outputs: Outputs, path: StrPath, image: Image) -> None:
    with outputs.writing(path) as draft:
        write_image(draft, image)


@contextmanager
def json_file(outputs: Outputs, path: StrPath) -> Iterator[Sink]:
    """`frame_id` also counts the frames that a video lost, or that a camera dropped."""
    outputs.claim_report(path)
    number, last_frame = 0, -1

    def write(image: Image, found: Detections) -> None:
        nonlocal number, last_frame
        frame = found.origin.frame or 0
        number += frame - last_frame if frame > last_frame else frame + 1
        last_frame = frame
        append(result_record(number, found))

    with writing_json_list(path) as append:
        yield write


def predictions_jpg(overwrite: bool) -> Sink:
    """Darknet's picture of a single image. It draws on the frame, which may be too large to copy.

    Nobody asked for it, so it never fails the job.
    """

    def write(image: Image, found: Detections) -> None:
        if found.origin.frame is None:
            outputs = Outputs("results", [found.origin.name], overwrite)
            try:
                _save(outputs, "predictions.jpg", draw_on(with_channels(image, 3), found))
            except DarknetError as error:
                log.warning("%s", replace(error.problems[0], severity="warning"))

    return write


@contextmanager
def videos(outputs: Outputs, path_for: Callable[[str], StrPath]) -> Iterator[Sink]:
    """Writes each video's annotated frames to a file of its own."""
    append: Append | None = None
    last = Origin()

    def write(image: Image, found: Detections) -> None:
        nonlocal append, last
        origin = found.origin
        if not append or origin.name != last.name or (origin.frame or 0) <= (last.frame or 0):
            current.close()
            video = writing_video(outputs, path_for(origin.name), origin, found.image_size)
            append = current.enter_context(video)
        append(draw(image, found), origin.seconds or 0)
        last = origin

    with ExitStack() as current:
        yield write


def numbered_frames(outputs: Outputs, prefix: str) -> Sink:
    """Each annotated frame as PREFIX_00000001.jpg and on, as Darknet names them."""
    outputs.claim(*sorted(glob.glob(f"{glob.escape(prefix)}_{'[0-9]' * 8}.jpg")))

    def write(image: Image, found: Detections) -> None:
        _save(outputs, f"{prefix}_{(found.origin.frame or 0) + 1:08d}.jpg", draw(image, found))

    return write


@contextmanager
def folder(outputs: Outputs, out: Path, names: FileNames) -> Iterator[Sink]:
    """Annotated images and videos."""
    outputs.claim(*(out / name for name in names.of_source.values()))

    def write(image: Image, found: Detections) -> None:
        if found.origin.fps:
            write_frame(image, found)
        else:
            _save(outputs, out / names.of_image(found.origin), draw(image, found))

    with videos(outputs, lambda name: out / names.of_source[name]) as write_frame:
        yield write


def crops(outputs: Outputs, out: Path, names: FileNames) -> Sink:
    """CLASS/IMAGE_N.jpg for each box, which is also how a classifier's dataset is laid out."""
    folders: dict[str, str] = {}
    stems = UniqueStems()

    def write(image: Image, found: Detections) -> None:
        found, source = found.shown().clipped(), names.of_image(found.origin)
        starts = np.floor(found.xyxy[:, :2]).clip(0).astype(int)
        ends = np.ceil(found.xyxy[:, 2:]).astype(int)
        for row, name in enumerate(found.names):
            if name not in folders:
                folders[name] = stems.take(_safe(name))
            (left, top), (right, bottom) = starts[row], ends[row]
            path = out / folders[name] / f"{source.stem}_{row + 1}{source.suffix}"
            if (part := image[top:bottom, left:right]).size:
                _save(outputs, path, part)

    return write


@contextmanager
def labels(
    outputs: Outputs, out: Path, names: FileNames, classes: dict[int, str]
) -> Iterator[Sink]:
    """Each image with its .txt beside it, and classes.txt. Labels that a person made are kept.

    `classes` has the model's numbers and their names, in the order to write them in.
    """
    listed = out / "classes.txt"
    wanted = [*classes.values()]
    if listed.is_file() and read_names(listed) != wanted and not outputs.overwrite:
        hint = "give the same --classes as before, choose another folder, or add --overwrite"
        raise DarknetError.at(listed, "the labels here have other classes", hint)
    if outputs.overwrite or not listed.is_file():
        outputs.write_together({listed: partial(write_names, names=wanted)})
    numbers = {number: place for place, number in enumerate(classes)}
    kept: list[Path] = []
    labelled: dict[Path, Origin] = {}

    def write(image: Image, found: Detections) -> None:
        source = Path(found.origin.name)
        copy = out / names.of_image(found.origin)
        is_file = found.origin.frame is None and os.path.isfile(source)
        in_place = is_file and source.parent.samefile(out)
        label_file = (source if in_place else copy).with_suffix(".txt")
        if label_file in labelled and labelled[label_file] != found.origin:
            message = f"its labels would replace those of {labelled[label_file]}"
            raise DarknetError.at(source, message, "rename one of the two")
        labelled[label_file] = found.origin
        replaceable = outputs.overwrite or is_ours(outputs.kind, label_file)
        if label_file.exists() and (label_file.samefile(listed) or not replaceable):
            kept.append(label_file)  # and so is its image
            return

        if not in_place:
            as_it_is = is_file and source.suffix == copy.suffix
            writer = (
                partial(shutil.copyfile, source) if as_it_is else partial(write_image, image=image)
            )
            outputs.write_together({copy: writer})
            disown(outputs.kind, copy)  # another image of its name must not replace it
        found = found.shown().best_classes().clipped()
        rows = np.column_stack([[numbers[each] for each in found.class_id], found.relative])
        outputs.write_together({label_file: partial(write_labels, rows=rows)})

    yield write
    if kept:
        log.warning("kept %d label files that we did not write, such as %s", len(kept), kept[0])
