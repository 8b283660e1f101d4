"""`Detector`: the boxes in whole images, or in their tiles."""

import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, overload

import numpy as np

from ..cfg.datafile import class_numbers
from ..engines.base import Array, Engine
from ..engines.plan import Plan
from ..errors import DarknetError, UsageError, warn
from ..models.loaded import NMS_OVERLAP, Exported, Loaded, Spec
from ..models.model import AnyCfg, AnyWeights
from ..vision import tiles
from ..vision.boxes import to_centres
from ..vision.detections import Detections
from ..vision.geometry import Placement, Size
from ..vision.live import RECONNECT_SECONDS
from ..vision.nms import suppress
from ..vision.origin import Origin
from ..vision.pixels import Image
from ..vision.sources import OneImage, Source
from ..workers import batched, ordered_map
from .base import Batch, OnError, Picture, Predictor, Step, as_size
from .fit import fit_all, size_of

Classes = Iterable[str | int] | None

LEAST_TILE = 32  # pixels
# Tiles are suggested for an image this many times the network's size across, in which the boxes
# are fewer than this, and cover less than this share of it.
LARGE, FEW_BOXES, SMALL_SHARE = 5, 5, 0.05


class Sieve(NamedTuple):
    """Which of a network's candidates become detections."""

    threshold: float = 0.25
    nms: float = 0.45
    classes: list[int] | None = None
    agnostic: bool = False


def to_detections(rows: Array, spec: Spec, size: Size, sieve: Sieve, origin: Origin) -> Detections:
    """From the candidates whose gate is above the threshold to the boxes in an image of `size`."""
    if spec.threshold is not None:  # an export's final boxes: corners, confidence and class
        scores = rows[:, 4:5] * (rows[:, 5:] == range(len(spec.names)))
        rows = np.hstack([to_centres(rows[:, :4]), rows[:, 4:5], scores])
    passing = rows[:, 5:] > sieve.threshold
    if sieve.classes is not None:
        passing &= np.isin(range(passing.shape[1]), sieve.classes)
    row, classes = np.divmod(np.flatnonzero(passing), passing.shape[1])
    scores = rows[row, 5 + classes]
    boxes = Placement.of(size, spec.input.size, spec.resize).undo(rows[row, :4])
    finite = np.flatnonzero(np.isfinite(boxes).all(1))
    groups = np.zeros_like(finite) if sieve.agnostic else classes[finite]
    kept = suppress(boxes[finite], scores[finite], groups, sieve.nms, spec.nms_exponent)
    return Detections(boxes, scores, classes, size, spec.names, origin)[finite[kept]]


class Detector(Predictor[Detections]):
    """Finds boxes in images and video.

    >>> found = Detector("my.cfg", "my.weights")("photo.jpg", threshold=0.5)
    >>> found.names, found.confidence, found.xyxy
    """

    detects = True

    def __init__(
        self,
        cfg: AnyCfg | Plan | Loaded | Exported,
        weights: AnyWeights = None,
        *,
        tile: Size | int | bool | None = False,
        **options: Any,
    ) -> None:
        """A cfg and its weights; or `cfg` alone, as a zoo name, a `Darknet` or an .onnx file.

        With `tile`, it also looks at overlapping parts of each image, of this (width, height) in
        the image's pixels, or for True of the network's size. The `options` are `names`, `size`,
        `letterbox`, `engine`, `precision`, `device` and `calibration`.
        """
        super().__init__(cfg, weights, **options)
        if tile is not False and tile is not None:
            self.tile = self.spec.input.size if tile is True else as_size(tile, "tile")
            if tile is not True and min(self.tile) < LEAST_TILE:
                raise UsageError(f"a tile must be at least {LEAST_TILE} pixels across")

    @overload
    def __call__(
        self, image: OneImage, threshold: float = ..., nms: float = ..., **choice: Any
    ) -> Detections: ...
    @overload
    def __call__(
        self, image: Batch, threshold: float = ..., nms: float = ..., **choice: Any
    ) -> list[Detections]: ...
    def __call__(
        self, image: Source, threshold: float = 0.25, nms: float = 0.45, **choice: Any
    ) -> Detections | list[Detections]:
        """The boxes in a file, a URL, a cv2 array, a PIL image or a file's bytes.

        A list of them gives a list. `choice` is `classes` and `agnostic_nms`, as in `stream`.
        """
        in_notebook = "ipykernel" in sys.modules and not isinstance(image, list | tuple)
        sieve = self._sieve(threshold, nms, **choice)
        return self._one_or_many(image, self._step(sieve, in_notebook))

    def stream(
        self,
        source: Source,
        threshold: float = 0.25,
        nms: float = 0.45,
        *,
        classes: Classes = None,
        agnostic_nms: bool = False,
        on_error: OnError | None = None,
        reconnect: float = RECONNECT_SECONDS,
    ) -> Iterator[tuple[Image, Detections]]:
        """Each frame of a folder, glob, list, video or camera with its boxes, in order.

        `classes` are the names or numbers to keep. With `agnostic_nms`, an object gets one class.
        A camera gives its newest frame, and if it is lost, is tried for `reconnect` seconds.
        What cannot be read goes to `on_error`, or else is raised after the rest is done.
        """
        sieve = self._sieve(threshold, nms, classes, agnostic_nms)
        return self._stream(source, self._step(sieve), on_error, reconnect)

    def _sieve(
        self, threshold: float, nms: float, classes: Classes = None, agnostic_nms: bool = False
    ) -> Sieve:
        if not (0 <= threshold <= 1 and 0 <= nms <= 1):
            raise DarknetError(f"threshold={threshold} and nms={nms} must lie between 0 and 1")
        if (least := self.spec.threshold) is not None and (threshold < least or nms != NMS_OVERLAP):
            message = f"this export gives only the boxes above {least}, after NMS at {NMS_OVERLAP}"
            raise DarknetError(message, hint="export it without --nms")
        numbers = None if classes is None else class_numbers(classes, self.names)
        return Sieve(threshold, nms, numbers, agnostic_nms)

    def _step(self, sieve: Sieve, keep_pictures: bool = False) -> Step[Detections]:
        def detect(engine: Engine, batch: list[Picture]) -> list[Detections]:
            if self.tile:
                results = [self._in_tiles(engine, sieve, self.tile, *each) for each in batch]
            else:
                results = self._in_whole(engine, sieve, batch)
                self._suggest_tiles(results[0])
            if keep_pictures:
                pairs = zip(results, batch, strict=True)
                return [replace(found, picture=image.copy()) for found, (image, _) in pairs]
            return results

        return detect

    def _in_whole(self, engine: Engine, sieve: Sieve, batch: list[Picture]) -> list[Detections]:
        pixels = fit_all([image for image, _ in batch], self.spec)
        candidates = engine.candidates(pixels, sieve.threshold)
        return [
            to_detections(rows, self.spec, size_of(image), sieve, origin)
            for rows, (image, origin) in zip(candidates, batch, strict=True)
        ]

    def _in_tiles(
        self, engine: Engine, sieve: Sieve, tile: Size, image: Image, origin: Origin
    ) -> Detections:
        size = size_of(image)
        grid = tiles.windows(size, tile)
        if grid == [[(0, 0, *size)]]:
            return self._in_whole(engine, sieve, [(image, origin)])[0]

        # The whole image shows the objects that are larger than a tile.
        windows = [(0, 0, *size), *chain(*grid)]
        engine = engine.for_many()
        look = partial(self._in_windows, engine, sieve, image)
        batches = batched(windows, engine.batch, lambda _: False)
        seen = chain.from_iterable(ordered_map(look, batches, engine.workers, purpose="tiles"))
        whole = next(seen)
        rows = [list(islice(seen, len(row))) for row in grid]
        merged = tiles.merge(rows, whole, tile, sieve.agnostic)

        boxes = to_centres(np.divide(merged.corners, size * 2, dtype=np.float32))
        found = Detections(boxes, merged.confidence, merged.class_id, size, self.names, origin)
        found = found[found.confidence > sieve.threshold]
        return found[np.argsort(-found.confidence, kind="stable")]

    def _in_windows(
        self, engine: Engine, sieve: Sieve, image: Image, windows: list[tiles.Window]
    ) -> list[tiles.Sightings]:
        parts = [(image[top:bottom, left:right], Origin()) for left, top, right, bottom in windows]
        return [
            tiles.Sightings.of(found.xyxy, found.confidence, found.class_id, window, size_of(image))
            for found, window in zip(self._in_whole(engine, sieve, parts), windows, strict=True)
        ]

    def _suggest_tiles(self, found: Detections) -> None:
        times = math.sqrt(math.prod(found.image_size) / math.prod(self.spec.input.size))
        if times < LARGE or not self.suggests_tiles:
            return
        sides = found.relative[found.confidence > Sieve().threshold, 2:]
        if len(sides) < FEW_BOXES and sides.prod(1).sum() < SMALL_SHARE:
            self.suggests_tiles = False
            message = f"the network sees this image {times:.0f} times smaller, and found little"
            hint = "for small objects, detect and eval take --tile (in Python, tile=True)"
            warn(found.origin.name, message, hint)
