"""Darknet's `detector test`, `detector demo`, `detect` and `classifier predict`."""

import os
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
from ...datasets.labels import label_paths, write_labels
from ...errors import DarknetError, log
from ...files import BOM, decode, locate, split_lines
from ...models.model import Model
from ...outputs import Outputs
from ...predict import Classifier, Detector
from ...vision.detections import Detections
from ...vision.images import read_image
from ...vision.origin import Origin
from ...vision.pixels import Image
from ...vision.sources import count_frames, expand
from ...vision.video import Video
from .. import saving, sinks

PROMPT = "Enter Image Path: "
BOX = "left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f}"


def open_detector(args: Namespace) -> Detector:
    model = Model.of(args.cfg, args.weights)
    names = DataFile.read(args.data).names if args.data else None
    options = {"device": args.device, "letterbox": args.letter_box or None}
    detector = Detector(model, names=names, **options)
    with suppress(DarknetError):
        own = model.own_classes
        if (
            own.names
            and own.names != detector.names
            and sorted(own.names) == sorted(detector.names)
        ):
            log.warning("%s has the model's classes in another order than %s", names, own.file)
    return detector


def detect(args: Namespace) -> int:
    args.data = None
    return test(args)


def test(args: Namespace) -> int:
    detector = open_detector(args)
    outputs = Outputs("results", [args.data, args.cfg, args.weights, args.image], args.overwrite)
    with ExitStack() as stack:
        picture = saving.predictions_jpg(args.overwrite)
        chosen = [_printer(args.ext_output), lambda image, found: picture(image.copy(), found)]
        if args.out:
            chosen.append(stack.enter_context(saving.json_file(outputs, args.out)))
        if args.save_labels:
            chosen.append(_save_labels)
        if sinks.has_display() and not args.dont_show:
            chosen.append(stack.enter_context(sinks.window()))

        def handle(path: Path, image: Image) -> None:
            found = _timed(path, lambda: detector(image, args.thresh))
            for sink in chosen:
                sink(image, replace(found, origin=Origin(str(path))))

        return _for_each_image(args.image, detector.spec.input.channels, handle)


def classify(args: Namespace) -> int:
    data = DataFile.read(args.data)
    classifier = Classifier(args.cfg, args.weights, names=data.names, device=args.device)

    def handle(path: Path, image: Image) -> None:
        result = _timed(path, lambda: classifier(image, args.t or data.count("top") or 1))
        for name, probability in zip(result.names, result.probability, strict=True):
            print(f"{name}: {probability:f}")

    return _for_each_image(args.image, classifier.spec.input.channels, handle)


def demo(args: Namespace) -> int:
    detector, items = open_detector(args), list(expand(args.video or args.c))
    outputs = Outputs("results", [args.data, args.cfg, args.weights, args.video], args.overwrite)
    print_objects, times = _printer(args.ext_output), [time.monotonic()] * 2
    if len(items) != 1 or not isinstance(items[0], Video):
        raise DarknetError(f"{args.video} is not a video: use `detector test` for images")

    def report(image: Image, found: Detections) -> None:
        now, frames = time.monotonic(), (found.origin.frame or 0) + 1 - found.origin.dropped
        print("Objects:\n")
        print_objects(image, found)
        print(
            f"\nFPS:{1 / max(now - times[1], 1e-6):.1f} \t AVG_FPS:{frames / (now - times[0]):.1f}"
        )
        times[1] = now

    with ExitStack() as stack:
        files, failures = [], sinks.Failures()
        shown: list[sinks.Sink] = [report]
        if args.out_filename:
            outputs.claim(args.out_filename)
            files.append(stack.enter_context(saving.videos(outputs, lambda _: args.out_filename)))
        if sinks.has_display() and not args.dont_show:
            shown.append(stack.enter_context(sinks.window()))
        with failures.until_stopped():
            stream = detector.stream(items, args.thresh, on_error=failures)
            sinks.pump(stream, count_frames(items), files, shown)
    return failures.status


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
    if hasattr(sys.stdin, "buffer") and sys.stdin.seekable() and not sys.stdin.isatty():
        lines = iter(split_lines(decode(sys.stdin.buffer.read(), "stdin").text))  # `< list.txt`
    print(PROMPT, end="", flush=True)
    for line in lines:
        if written := line.replace(BOM, "").replace("\0", "").strip():
            yield written
            print(PROMPT, end="", flush=True)


def _timed(path: Path, predict: Callable[[], Any]) -> Any:
    started = time.perf_counter()
    result = predict()
    print(f"{path}: Predicted in {1000 * (time.perf_counter() - started):f} milli-seconds.")
    return result


def _printer(extended: bool) -> sinks.Sink:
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
