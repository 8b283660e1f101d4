"""The result for one image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .boxes import Floats, to_corners
from .geometry import Size
from .sources import Origin


@dataclass(frozen=True, eq=False)
class Detections:
    """One row per box and class, best first. As in Darknet, boxes may reach past the image."""

    relative: Floats  # centre x, centre y, width, height, as fractions of the image
    confidence: Floats
    class_id: NDArray[np.intp]
    image_size: Size
    class_names: Sequence[str] = field(repr=False)
    origin: Origin = Origin()

    @cached_property
    def xyxy(self) -> Floats:
        """Left, top, right and bottom, in pixels of the source image."""
        return to_corners(self.relative) * np.array(self.image_size * 2, np.float32)

    @property
    def names(self) -> list[str]:
        return [self.class_names[each] for each in self.class_id]

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator[tuple[list[float], float, int]]:
        """The corners, confidence and class of each detection."""
        return zip(
            self.xyxy.tolist(), self.confidence.tolist(), self.class_id.tolist(), strict=True
        )

    def __getitem__(self, rows: Any) -> "Detections":
        """Select by a mask, a slice or indices: `found[found.class_id == 0]`."""
        rows = np.atleast_1d(np.arange(len(self))[rows])
        columns = self.relative[rows], self.confidence[rows], self.class_id[rows]
        return replace(self, relative=columns[0], confidence=columns[1], class_id=columns[2])

    def shown(self) -> "Detections":
        """Without the classes that Darknet hides, whose names begin with dont_show."""
        return self[np.array([not name.startswith("dont_show") for name in self.names], bool)]
