"""`Classifier`: the likeliest classes of images."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import overload

import numpy as np
from numpy.typing import NDArray

from ..engines.base import Array, Engine
from ..errors import DarknetError
from ..vision.origin import Origin
from ..vision.pixels import Image
from ..vision.sources import OneImage, Source
from .base import Batch, OnError, Picture, Predictor, Step
from .fit import fit_all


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
    def __call__(self, image: OneImage, top: int = ...) -> Classification: ...
    @overload
    def __call__(self, image: Batch, top: int = ...) -> list[Classification]: ...
    def __call__(self, image: Source, top: int = 5) -> Classification | list[Classification]:
        return self._one_or_many(image, self._classify(top))

    def stream(
        self, source: Source, top: int = 5, *, on_error: OnError | None = None
    ) -> Iterator[tuple[Image, Classification]]:
        """Each image of a source with its `top` classes, in order, as `Detector.stream`."""
        return self._stream(source, self._classify(top), on_error)

    def _classify(self, top: int) -> Step[Classification]:
        if top < 1:
            raise DarknetError(f"top={top} must be at least 1")

        def classify(engine: Engine, batch: list[Picture]) -> list[Classification]:
            outputs = engine(fit_all([image for image, _ in batch], self.spec))
            ranks = np.argsort(-outputs, axis=1, kind="stable")[:, :top]
            return [
                Classification(best, row[best], [self.names[each] for each in best], origin)
                for row, best, (_, origin) in zip(outputs, ranks, batch, strict=True)
            ]

        return classify
