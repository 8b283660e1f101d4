"""What `Detector` and `Classifier` share: a model, its engine, and frames fed to it in order."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from numbers import Integral
from typing import Any

from ..engines.base import Array, Engine
from ..engines.plan import Plan
from ..engines.table import Choice, open_engine
from ..errors import (
    DarknetError,
    Problem,
    UsageError,
    explaining_memory,
    refuse_unused,
    without_credentials,
)
from ..forks import holding_off_forks
from ..models.loaded import Exported, Loaded, Spec, load
from ..models.model import AnyCfg, AnyWeights
from ..models.names import Names
from ..pools import with_lock
from ..vision.geometry import Size
from ..vision.live import RECONNECT_SECONDS
from ..vision.origin import Origin
from ..vision.pixels import Image
from ..vision.sources import Frame, Items, Pages, Source, expand, frames, is_glob
from ..vision.video import Video
from ..workers import batched, ordered_map
from .fit import fit_all, load_kernels

Picture = tuple[Image, Origin]
Batch = list[Any] | tuple[Any, ...]
type Step[R] = Callable[[Engine, list[Picture]], list[R]]
OnError = Callable[[DarknetError], None]

CALIBRATION_IMAGES = 300
MANY = 8  # frames that make a job worth tuning the engine for


class Predictor[R]:
    """It may be called from several threads, pickled, and used in a forked child."""

    detects: bool
    tile: Size | None = None  # of the parts that each image is cut into
    suggests_tiles = True  # once. A job that has no --tile turns it off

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
        size: Size | int | None = None,
        calibration: Source | None = None,
    ) -> None:
        """A cfg and its weights; or `cfg` alone, as a zoo name, a `Darknet` or an .onnx file.

        `names` is a file or a list. `letterbox` and `size` (width, height) override the cfg's own.
        int8 needs images for `calibration`.
        """
        if precision != "int8":
            refuse_unused("without --precision int8", calibration=calibration)
        with explaining_memory():
            self.model = planned(cfg, weights, names, letterbox, size)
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
        load_kernels()  # or each thread of a first job would compile them

    @property
    def engine(self) -> Engine:
        """Each process opens its own, since an engine's threads do not survive a fork."""
        process = os.getpid()
        if process not in self._engines:
            self._engines.setdefault(process, _working(open_engine, self.model, self._choice))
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
        items = Items(islice(expand(source), 2))
        named = str(source) if isinstance(source, str | os.PathLike) else ""
        a_collection = os.path.isdir(named) or (is_glob(named) and not os.path.exists(named))
        if len(items) != 1 or a_collection or isinstance(items[0], Video | Pages):
            what = without_credentials(named) or f"this {type(source).__name__}"
            raise DarknetError(f"{what} is not one image: use .stream() for it")
        (frame,) = frames(items)
        image = _working(frame.load, self.spec.input.channels)
        return _working(predict, self.engine, [(image, frame.origin)])[0]

    def _stream(
        self,
        source: Source,
        predict: Step[R],
        on_error: OnError | None,
        reconnect: float = RECONNECT_SECONDS,
    ) -> Iterator[tuple[Image, R]]:
        rest = frames(source, reconnect)
        first = []
        for frame in islice(rest, MANY):
            first.append(frame)
            if frame.origin.live:  # a camera wants each answer soon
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
        # One image's tiles keep all the cores busy, and such images are too large to hold many.
        batch_size, workers = (1, 1) if self.tile else (engine.batch, engine.workers)
        batches = batched(chain(first, rest), batch_size, lambda frame: frame.origin.live)
        done = ordered_map(
            lambda batch: _working(work, batch), batches, workers, lambda b: b[-1].origin.live
        )
        for results, errors in done:
            yield from results
            for error in errors:
                if on_error:
                    on_error(error)
                else:
                    unread += error.problems
        if unread:
            raise DarknetError(*unread)


def planned(
    cfg: AnyCfg | Plan | Loaded | Exported,
    weights: AnyWeights,
    names: Names,
    letterbox: bool | None,
    size: Size | int | None,
) -> Plan | Exported:
    """A model in any form, read and made ready for an engine."""
    if isinstance(cfg, Plan):
        return cfg
    model = load(cfg, weights, names, letterbox, None if size is None else as_size(size, "size"))
    return Plan.of(model) if isinstance(model, Loaded) else model


def as_size(given: object, option: str) -> Size:
    """A (width, height), or one number for both."""
    sides: list[Any] = list(given) if isinstance(given, tuple | list) else [given] * 2
    if len(sides) != 2 or not all(isinstance(side, Integral) and int(side) > 0 for side in sides):
        raise UsageError(f"{option} must be (width, height) in pixels, not {given!r}")
    return int(sides[0]), int(sides[1])


def _working[*A, T](work: Callable[[*A], T], *arguments: *A) -> T:
    """Any use of an engine or of OpenCV: a fork waits for it, and lack of memory is explained."""
    with explaining_memory():
        return with_lock(holding_off_forks(), lambda: work(*arguments))


def _fit_each(chosen: list[Frame], spec: Spec) -> Iterator[Array]:
    return (fit_all([frame.load(spec.input.channels)], spec) for frame in chosen)
