"""What every engine offers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError, explaining_memory
from ..models.loaded import Exported
from ..vision.geometry import rgb_order

Array = NDArray[np.float32]
Calibration = Callable[[], Iterable[Array]]  # gives fitted images, each (1, H, W, C)


class Engine:
    """Safe to call from several threads."""

    name: str
    batch = 1  # how many images it likes to take at once
    workers = 3  # threads that keep it fed

    def for_many(self) -> Engine:
        """An engine with the same answers, tuned for images per second rather than for latency."""
        return self

    def __call__(self, pixels: Array) -> Array:
        """From (N, H, W, C) BGR in 0..255 to what `Deployed` gives."""
        raise NotImplementedError

    def candidates(self, pixels: Array, threshold: float) -> list[Array]:
        """For each image, the rows whose gate is above the threshold."""
        return [rows[rows[:, 4] > threshold] for rows in self(pixels)]


def rgb_planes(pixels: Array) -> Array:
    """The network's own input, (N, C, H, W) RGB in 0..1, as exported files take it."""
    planes = pixels.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(planes[:, rgb_order(planes.shape[1])] / np.float32(255))


@contextmanager
def reading_export(model: Exported) -> Iterator[None]:
    """Blame the file if a runtime cannot read it."""
    try:
        with explaining_memory():
            yield
    except DarknetError:
        raise
    except Exception:  # neither runtime has a narrower base class
        raise DarknetError.at(model.path, "this is not a whole ONNX model") from None
