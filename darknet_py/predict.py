"""`Detector` and `Classifier`: frame, fit, engine, and back to the image."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from .cfg.syntax import Cfg
from .engines.base import Array, Engine
from .engines.choose import Choice, open_engine
from .engines.exported import open_exported
from .errors import DarknetError, Problem
from .files import StrPath
from .model import Model, Names, find_model, given_names
from .vision.detections import Detections
from .vision.fit import fit
from .vision.geometry import Placement
from .vision.images import Image
from .vision.sources import Frame, Origin, Source, frames
from .workers import batched, ordered_map

R = TypeVar("R")
Loaded = tuple[Image, Origin]
Batch = list[Any] | tuple[Any, ...]
Step = Callable[[Engine, list[Loaded]], list[R]]
OnError = Callable[[DarknetError], None]

CALIBRATION_IMAGES = 300
MANY = 8  # frames that make a job worth tuning the engine for


class WrongKind(DarknetError):
    """A classifier was opened as a detector, or the reverse."""


class Predictor(Generic[R]):
    """One may be called from several threads."""

    detects: bool

    def __init__(
        self,
        cfg: StrPath | Cfg | Model,
        weights: StrPath | None = None,
        *,
        names: Names = None,
        engine: str = "auto",
        precision: str = "float32",
        device: str = "auto",
        letterbox: bool | None = None,
        calibration: Source | None = None,
        expected_images: int | None = None,
    ) -> None:
        """A cfg and its weights; or `cfg` alone, as a zoo name or an exported .onnx file.

        `letterbox` overrides the model's own resize. int8 needs images for `calibration`.
        With few `expected_images`, less time goes into compiling.
        """
        choice = Choice(engine, precision, str(device), expected_images)
        if not isinstance(cfg, Cfg | Model) and Path(cfg).suffix.lower() == ".onnx":
            self.spec, self.engine = open_exported(Path(cfg), choice)
            self._require_kind()
            if names is not None:
                self.spec = replace(self.spec, names=given_names(names, len(self.spec.names)))
            if letterbox is not None:
                self.spec = replace(self.spec, resize="letterbox" if letterbox else "stretch")
            return

        offered = frames([] if calibration is None else calibration)
        chosen = list(islice(offered, CALIBRATION_IMAGES))

        def samples() -> Iterator[Array]:
            return (self._fit([frame.load(self.spec.input.channels)]) for frame in chosen)

        model = cfg if isinstance(cfg, Model) else find_model(cfg, weights, names, letterbox)
        self.spec = model.spec
        self._require_kind()
        self.engine = open_engine(model, choice, None if calibration is None else samples)

    @property
    def names(self) -> list[str]:
        return self.spec.names

    def _require_kind(self) -> None:
        if self.spec.detects != self.detects:
            use = "`detect` or Detector" if self.spec.detects else "`classify` or Classifier"
            kind = "finds boxes" if self.spec.detects else "has no head that finds boxes"
            raise WrongKind(f"this model {kind}: use {use}")

    def _fit(self, images: list[Image]) -> Array:
        canvas, resize = self.spec.input.size, self.spec.resize
        fitted = [fit(each, Placement.of(_size(each), canvas, resize)) for each in images]
        return fitted[0][None] if len(fitted) == 1 else np.stack(fitted)

    def _one_or_many(self, source: Source, predict: Step[R]) -> R | list[R]:
        if isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4:
            return [result for _, result in self._stream(source, predict, None)]
        first = list(islice(frames([source]), 2))
        if len(first) != 1 or (first[0].origin.name and Path(str(source)).is_dir()):
            raise DarknetError(f"{source} is not one image: use .stream() for it")
        return predict(self.engine, [(first[0].load(self.spec.input.channels), first[0].origin)])[0]

    def _stream(
        self, source: Source, predict: Step[R], on_error: OnError | None
    ) -> Iterator[tuple[Image, R]]:
        rest, first = frames(source), []
        for frame in islice(rest, MANY):
            first.append(frame)
            if frame.live:  # a camera wants each answer soon
                break
        engine = self.engine.for_many() if len(first) == MANY else self.engine

        def work(batch: list[Frame]) -> tuple[list[tuple[Image, R]], list[DarknetError]]:
            loaded, errors = [], []
            for frame in batch:
                try:
                    loaded.append((frame.load(self.spec.input.channels), frame.origin))
                except DarknetError as error:
                    errors.append(error)
            results = predict(engine, loaded) if loaded else []
            return [(image, r) for (image, _), r in zip(loaded, results, strict=True)], errors

        unread: list[Problem] = []
        batches = batched(chain(first, rest), engine.batch, lambda frame: frame.live)
        for results, errors in ordered_map(work, batches, engine.workers):
            yield from results
            for error in errors:
                if on_error:
                    on_error(error)
                else:
                    unread += error.problems
        if unread:
            raise DarknetError(*unread)


def _size(image: Image) -> tuple[int, int]:
    return image.shape[1], image.shape[0]


class Detector(Predictor[Detections]):
    detects = True

    @overload
    def __call__(
        self, image: StrPath | Image, threshold: float = ..., nms: float = ...
    ) -> Detections: ...
    @overload
    def __call__(
        self, image: Batch, threshold: float = ..., nms: float = ...
    ) -> list[Detections]: ...
    def __call__(
        self, image: Source, threshold: float = 0.25, nms: float = 0.45
    ) -> Detections | list[Detections]:
        """The boxes in an image file or array. A list of them gives a list."""
        return self._one_or_many(image, self._detect(threshold, nms))

    def stream(
        self,
        source: Source,
        threshold: float = 0.25,
        nms: float = 0.45,
        *,
        on_error: OnError | None = None,
    ) -> Iterator[tuple[Image, Detections]]:
        """Each frame of a folder, list, video or camera with its boxes, in order.

        What cannot be read goes to `on_error`, or else is raised after the rest is done.
        """
        return self._stream(source, self._detect(threshold, nms), on_error)

    def _detect(self, threshold: float, nms: float) -> Step[Detections]:
        if not (0 <= threshold <= 1 and 0 <= nms <= 1):
            raise DarknetError(f"threshold={threshold} and nms={nms} must lie between 0 and 1")

        def detect(engine: Engine, batch: list[Loaded]) -> list[Detections]:
            candidates = engine.candidates(self._fit([image for image, _ in batch]), threshold)
            return [
                Detections.from_candidates(rows, self.spec, _size(image), threshold, nms, origin)
                for rows, (image, origin) in zip(candidates, batch, strict=True)
            ]

        return detect


@dataclass(frozen=True, eq=False)
class Classification:
    """The likeliest classes, best first."""

    class_id: NDArray[np.intp]
    probability: Array
    names: list[str]
    origin: Origin


class Classifier(Predictor[Classification]):
    detects = False

    @overload
    def __call__(self, image: StrPath | Image, top: int = ...) -> Classification: ...
    @overload
    def __call__(self, image: Batch, top: int = ...) -> list[Classification]: ...
    def __call__(self, image: Source, top: int = 5) -> Classification | list[Classification]:
        return self._one_or_many(image, self._classify(top))

    def stream(
        self, source: Source, top: int = 5, *, on_error: OnError | None = None
    ) -> Iterator[tuple[Image, Classification]]:
        return self._stream(source, self._classify(top), on_error)

    def _classify(self, top: int) -> Step[Classification]:
        if top < 1:
            raise DarknetError(f"top={top} must be at least 1")

        def classify(engine: Engine, batch: list[Loaded]) -> list[Classification]:
            outputs = engine(self._fit([image for image, _ in batch]))
            ranks = np.argsort(-outputs, axis=1, kind="stable")[:, :top]
            return [
                Classification(best, row[best], [self.names[each] for each in best], origin)
                for row, best, (_, origin) in zip(outputs, ranks, batch, strict=True)
            ]

        return classify
