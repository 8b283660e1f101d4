"""Darknet's `detector demo`."""

import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice, repeat

from ...errors import DarknetError
from ...outputs import Outputs
from ...predict import Detector
from ...vision.detections import Detections
from ...vision.pixels import Image
from ...vision.sources import Item, count_frames, expand, frames
from ...vision.video import USUAL_FPS, Video
from .. import saving, sinks
from .detect import object_printer, open_detector, wants_window


def demo(args: Namespace) -> int:
    """Detect in a video, a stream or a camera."""
    detector = open_detector(args, Detector)
    items = list(expand(args.video or args.c))
    if len(items) != 1 or not isinstance(items[0], Video):
        raise DarknetError(f"{args.video} is not a video: use `detector test` for images")
    total = count_frames(items)
    failures = sinks.Failures()

    with ExitStack() as stack:
        files = _files(args, stack)
        shown = [_marking(args, _reporter(args.ext_output))]
        if wants_window(args) and not args.prefix:
            shown.append(_marking(args, stack.enter_context(sinks.window())))
        if args.time_limit_sec:
            shown.append(_time_limit(args.time_limit_sec))
        with failures.until_stopped():
            if args.benchmark:
                stream = _first_frame_again(detector, items[0], total, args.thresh)
            else:
                stream = detector.stream(items, args.thresh, on_error=failures)
            sinks.pump(stream, total, files, shown)
    return failures.status


def _files(args: Namespace, stack: ExitStack) -> list[sinks.Sink]:
    outputs = Outputs("results", [args.data, args.cfg, args.weights, args.video], args.overwrite)
    pictures = []
    if args.prefix:
        pictures.append(saving.numbered_frames(outputs, args.prefix))
    if args.out_filename:
        outputs.claim(args.out_filename)
        pictures.append(stack.enter_context(saving.videos(outputs, lambda _: args.out_filename)))
    files = [_marking(args, sink) for sink in pictures]
    if args.json_file_output:
        files.append(stack.enter_context(saving.json_file(outputs, args.json_file_output)))
    return files


def _marking(args: Namespace, sink: sinks.Sink) -> sinks.Sink:
    """Darknet lists the objects as it draws them, so the flags that stop one stop both."""
    if args.dontdraw_bbox or args.benchmark:
        return lambda image, found: sink(image, found[:0])
    return sink


def _reporter(extended: bool) -> sinks.Sink:
    print_objects = object_printer(extended)
    started = previous = time.perf_counter()
    count = 0

    def report(image: Image, found: Detections) -> None:
        nonlocal previous, count
        now = time.perf_counter()
        count += 1
        rate = 1 / max(now - previous, 1e-6)
        average = count / (now - started)
        print("Objects:\n")
        print_objects(image, found)
        print(f"\nFPS:{rate:.1f} \t AVG_FPS:{average:.1f}", flush=True)
        previous = now

    return report


def _time_limit(seconds: float) -> sinks.Sink:
    end = time.monotonic() + seconds

    def check(image: Image, found: Detections) -> None:
        if time.monotonic() > end:
            raise sinks.Quit

    return check


def _first_frame_again(
    detector: Detector, video: Item, times: int | None, threshold: float
) -> Iterator[tuple[Image, Detections]]:
    """What -benchmark times: detection without the reading of frames. None is for ever."""
    first = next(frames([video]))
    copies = islice(repeat(first.load(detector.spec.input.channels)), times)
    fps = first.origin.fps or USUAL_FPS
    for number, (image, found) in enumerate(detector.stream(copies, threshold)):
        origin = first.origin._replace(frame=number, seconds=number / fps)
        yield image, replace(found, origin=origin)
