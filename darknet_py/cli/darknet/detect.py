"""Darknet's `detector test`, `detect` and `classifier predict`."""

import os
import stat
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...cfg.datafile import DataFile
from ...cfg.sections import Region
from ...datasets.labels import label_paths, write_labels
from ...errors import DarknetError, UsageError, log
from ...files import BOM, decode, split_lines
from ...models.model import Model
from ...outputs import Outputs
from ...paths import locate
from ...predict import Classifier, Detector
from ...vision.detections import Detections
from ...vision.images import read_image
from ...vision.origin import Origin
from ...vision.pixels import Image
from .. import saving, sinks
from ..coco_data import coco_data_names

PROMPT = "Enter Image Path: "
BOX = "left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f}"


def open_detector[D: Detector](args: Namespace, kind: type[D]) -> D:
    """With the names of the .data file. `detect` is given none, and so goes by cfg/coco.data."""
    model = Model.of(args.cfg, args.weights)
    names = DataFile.read(args.data).names if args.data else coco_data_names(model.checked())
    if getattr(args, "hier", None) is not None:
        _check_hier(args.hier, model)
    detector = kind(model, names=names, device=args.device, letterbox=args.letter_box or None)
    with suppress(DarknetError):
        own = model.own_classes
        if (
            own.names
            and own.names != detector.names
            and sorted(own.names) == sorted(detector.names)
        ):
            log.warning("%s has the model's classes in another order than %s", names, own.file)
    return detector


def _check_hier(hier: float, model: Model) -> None:
    if not any(head.section.tree for head in model.graph.all(Region)):
        log.warning("warning: ignoring -hier %g: this model has no tree of classes", hier)
    elif hier != 0.5:
        raise UsageError(f"-hier {hier:g} is not supported: a tree is always read at 0.5")


def wants_window(args: Namespace) -> bool:
    """Darknet opens one unless it is told not to."""
    return sinks.has_display() and not (args.dont_show or args.benchmark)


def test(args: Namespace) -> int:
    """Detect in one image, or in each that stdin names."""
    detector = open_detector(args, Detector)
    outputs = Outputs("results", [args.data, args.cfg, args.weights, args.image], args.overwrite)
    with ExitStack() as stack:
        picture = saving.predictions_jpg(args.overwrite)
        chosen = [object_printer(args.ext_output)]
        chosen.append(lambda image, found: picture(image.copy(), found))
        if args.out:
            chosen.append(stack.enter_context(saving.json_file(outputs, args.out)))
        if args.save_labels:
            chosen.append(_save_labels)
        if wants_window(args):
            chosen.append(stack.enter_context(sinks.window()))

        def handle(path: Path, image: Image) -> None:
            found = _timed(path, lambda: detector(image, args.thresh))
            for sink in chosen:
                sink(image, replace(found, origin=Origin(str(path))))

        return _for_each_image(args.image, detector.spec.input.channels, handle)


def classify(args: Namespace) -> int:
    """Classify one image, or each that stdin names."""
    data = DataFile.read(args.data)
    classifier = Classifier(args.cfg, args.weights, names=data.names, device=args.device)

    def handle(path: Path, image: Image) -> None:
        result = _timed(path, lambda: classifier(image, args.t or data.count("top") or 1))
        for name, probability in zip(result.names, result.probability, strict=True):
            print(f"{name}: {probability:f}")

    return _for_each_image(args.image, classifier.spec.input.channels, handle)


def _for_each_image(given: str | None, channels: int, handle: Callable[[Path, Image], None]) -> int:
    """One at a time, since a program at the other end of the pipe waits for each answer."""
    failures = sinks.Failures()
    with failures.until_stopped():
        for written in [given] if given else _prompted():
            path = locate(written, [Path()]) or Path(written)
            try:
                image = read_image(path, channels)
            except DarknetError as error:
                failures(error)
            else:
                handle(path, image)
    return failures.status


def _prompted() -> Iterator[str]:
    lines: Iterator[str] = iter(sys.stdin.readline, "")
    if _stdin_is_a_file():
        lines = iter(split_lines(decode(sys.stdin.buffer.read(), "stdin").text))  # `< list.txt`
    print(PROMPT, end="", flush=True)
    for line in lines:
        if written := line.replace(BOM, "").replace("\0", "").strip():
            yield written
            print(PROMPT, end="", flush=True)


def _stdin_is_a_file() -> bool:
    """Only a file can be read to its end at once. On Windows, a pipe too claims to be seekable."""
    try:
        return stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
    except OSError:  # a host program has put another stream in its place
        return False


def _timed(path: Path, predict: Callable[[], Any]) -> Any:
    started = time.perf_counter()
    result = predict()
    print(f"{path}: Predicted in {1000 * (time.perf_counter() - started):f} milli-seconds.")
    return result


def object_printer(extended: bool) -> sinks.Sink:
    """A line for each object, from left to right; `extended` adds its box."""

    def write(image: Image, found: Detections) -> None:
        found = found.shown()
        found = found[np.argsort(found.xyxy[:, 0], kind="stable")]
        for name, ((x1, y1, x2, y2), confidence, _) in zip(found.names, found, strict=True):
            box = BOX.format(x1, y1, x2 - x1, y2 - y1)
            print(f"{name}: {confidence:.0%}" + (f"\t({box})" if extended else ""))

    return write


def _save_labels(image: Image, found: Detections) -> None:
    """Each box with its best class. Darknet would overwrite labels that somebody made by hand."""
    places = label_paths(found.origin.name)
    if present := next(filter(os.path.exists, places), None):
        log.warning("%s exists and is kept; remove it to have it written again", present)
        return
    best = found.best_classes().clipped()
    rows = np.column_stack([best.class_id, best.relative])
    path = places[-1] if os.path.isdir(os.path.dirname(places[-1])) else places[0]
    write_labels(path, rows[rows[:, 3:].min(1) >= 1e-4], digits=4)
