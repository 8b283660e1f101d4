"""`Detector` and `Classifier`: frame, fit, engine, and back to the image."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from .engines.base import Array, Engine
from .engines.plan import Plan
from .engines.table import Choice, open_engine
from .errors import DarknetError, Problem, explaining_memory, refuse_unused
from .files import StrPath
from .forks import holding_off_forks
from .models.loaded import Exported, Loaded, Spec, load
from .models.model import AnyCfg, AnyWeights
from .models.names import Names
from .vision.detections import Detections
from .vision.fit import fit
from .vision.geometry import Placement, Size
from .vision.images import Image
from .vision.nms import suppress
from .vision.sources import Frame, Origin, Source, frames
from .workers import batched, ordered_map

R = TypeVar("R")
Picture = tuple[Image, Origin]
Batch = list[Any] | tuple[Any, ...]
Step = Callable[[Engine, list[Picture]], list[R]]
OnError = Callable[[DarknetError], None]

CALIBRATION_IMAGES = 300
MANY = 8  # frames that make a job worth tuning the engine for


class Predictor(Generic[R]):
    """It may be called from several threads, pickled, and used in a forked child."""

    detects: bool

    def __init__(
        self,
        cfg: AnyCfg | Plan | Loaded | Exported,
        weights: AnyWeights = None,
        *,
        names: Names = None,
        engine: str = "auto",
        precision: str = "float32",
        device: str = "auto",
        letterbox: bool | None = None,
        calibration: Source | None = None,
    ) -> None:
        """A cfg and its weights; or `cfg` alone, as a zoo name, a `Darknet` or an .onnx file.

        `names` is a file or a list. `letterbox` overrides the cfg's own resize. int8 needs images
        for `calibration`.
        """
        if precision != "int8":
            refuse_unused("without --precision int8", calibration=calibration)
        with explaining_memory():
            self.model = cfg if isinstance(cfg, Plan) else _planned(cfg, weights, names, letterbox)
        self.spec = self.model.spec
        if self.spec.detects != self.detects:
            use = "`detect` or Detector" if self.spec.detects else "`classify` or Classifier"
            kind = "finds boxes" if self.spec.detects else "has no head that finds boxes"
            raise DarknetError(f"this model {kind}: use {use}")

        samples = None
        if calibration is not None:
            chosen = list(islice(frames(calibration), CALIBRATION_IMAGES))
            samples = partial(_fit_each, chosen, self.spec)
        self._choice = Choice(engine, precision, str(device), samples)
        self._engines: dict[int, Engine] = {}
        _ = self.engine  # what is wrong with the choice shows now

    @property
    def engine(self) -> Engine:
        """Each process opens its own, since an engine's threads do not survive a fork."""
        process = os.getpid()
        if process not in self._engines:
            with _working():
                self._engines.setdefault(process, open_engine(self.model, self._choice))
        return self._engines[process]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_engines": {}}

    @property
    def names(self) -> list[str]:
        """The name of each class, by its number."""
        return self.spec.names

    def _one_or_many(self, source: Source, predict: Step[R]) -> R | list[R]:
        if isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4:
            return [result for _, result in self._stream(source, predict, None)]
        first = list(islice(frames([source]), 2))
        if len(first) != 1 or (first[0].origin.name and Path(str(source)).is_dir()):
            raise DarknetError(f"{source} is not one image: use .stream() for it")
        with _working():
            image = first[0].load(self.spec.input.channels)
            return predict(self.engine, [(image, first[0].origin)])[0]

    def _stream(
        self, source: Source, predict: Step[R], on_error: OnError | None
    ) -> Iterator[tuple[Image, R]]:
        rest, first = frames(source), []
        for frame in islice(rest, MANY):
            first.append(frame)
            if frame.live:  # a camera wants each answer soon
                break
        engine = self.engine.for_many() if len(first) == MANY else self.engine

        @_working()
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


def _planned(
    cfg: AnyCfg | Loaded | Exported, weights: AnyWeights, names: Names, letterbox: bool | None
) -> Plan | Exported:
    model = load(cfg, weights, names, letterbox)
    return Plan.of(model) if isinstance(model, Loaded) else model


@contextmanager
def _working() -> Iterator[None]:
    with holding_off_forks(), explaining_memory():
        yield


def _size(image: Image) -> Size:
    return image.shape[1], image.shape[0]


def _fit(images: list[Image], spec: Spec) -> Array:
    fitted = [fit(each, Placement.of(_size(each), spec.input.size, spec.resize)) for each in images]
    return fitted[0][None] if len(fitted) == 1 else np.stack(fitted)


def _fit_each(chosen: list[Frame], spec: Spec) -> Iterator[Array]:
    return (_fit([frame.load(spec.input.channels)], spec) for frame in chosen)


def to_detections(
    rows: Array, spec: Spec, size: Size, threshold: float, nms: float, origin: Origin
) -> Detections:
    """From the candidates whose gate is above the threshold to the boxes in an image of `size`."""
    row, classes = np.divmod(np.flatnonzero(rows[:, 5:] > threshold), rows.shape[1] - 5)
    scores = rows[row, 5 + classes]
    boxes = Placement.of(size, spec.input.size, spec.resize).undo(rows[row, :4])
    finite = np.flatnonzero(np.isfinite(boxes).all(1))
    kept = suppress(boxes[finite], scores[finite], classes[finite], nms, spec.nms_exponent)
    return Detections(boxes, scores, classes, size, spec.names, origin)[finite[kept]]


class Detector(Predictor[Detections]):
    """Finds boxes in images and video.

    >>> found = Detector("my.cfg", "my.weights")("photo.jpg", threshold=0.5)
    >>> found.names, found.confidence, found.xyxy
    """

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

        def detect(engine: Engine, batch: list[Picture]) -> list[Detections]:
            candidates = engine.candidates(
                _fit([image for image, _ in batch], self.spec), threshold
            )
            return [
                to_detections(rows, self.spec, _size(image), threshold, nms, origin)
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
    """Gives the likeliest classes of images.

    >>> Classifier("darknet53", "darknet53.weights", names="imagenet.names")("photo.jpg").names
    """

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

        def classify(engine: Engine, batch: list[Picture]) -> list[Classification]:
            outputs = engine(_fit([image for image, _ in batch], self.spec))
            ranks = np.argsort(-outputs, axis=1, kind="stable")[:, :top]
            return [
                Classification(best, row[best], [self.names[each] for each in best], origin)
                for row, best, (_, origin) in zip(outputs, ranks, batch, strict=True)
            ]

        return classify


def predictor_for(
    cfg: AnyCfg,
    weights: AnyWeights = None,
    *,
    names: Names = None,
    letterbox: bool | None = None,
    **engine: Any,
) -> Detector | Classifier:
    """A `Detector` or a `Classifier`, whichever the model is."""
    model = _planned(cfg, weights, names, letterbox)
    return Detector(model, **engine) if model.spec.detects else Classifier(model, **engine)
