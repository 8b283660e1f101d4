"""The result for one image."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..cfg.datafile import class_numbers
from ..errors import DarknetError
from ..extras import import_extra
from .boxes import Floats, to_centres, to_corners
from .draw import draw
from .geometry import Size
from .images import read_image
from .origin import Origin
from .pixels import Image

PRINTED_ROWS = 20
NOTEBOOK_SIDE = 900  # pixels


class NameList(list[str]):
    """A list which, compared with one name, gives a mask, as an array would."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([name == other for name in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """One row per box and class, best first. As in Darknet, boxes may reach past the image.

    >>> dogs = found[found.names == "dog"].clipped()
    """

    relative: Floats  # centre x, centre y, width, height, as fractions of the image
    confidence: Floats
    class_id: NDArray[np.intp]
    image_size: Size
    class_names: Sequence[str]
    origin: Origin = Origin()
    picture: Image | None = field(default=None, kw_only=True)  # kept only in a notebook

    @classmethod
    def from_xyxy(
        cls,
        xyxy: ArrayLike,
        confidence: ArrayLike,
        class_id: ArrayLike,
        image_size: Size,
        class_names: Sequence[str],
    ) -> Detections:
        """From (n, 4) corners in pixels, n confidences and n classes, in an image (width, height).

        >>> Detections.from_xyxy([[10, 20, 50, 80]], [0.9], [1], (640, 480), ["cat", "dog"])
        """
        corners = np.array(xyxy, np.float32, ndmin=2)
        corners = corners if corners.size else corners.reshape(0, 4)
        scores = np.array(confidence, np.float32, ndmin=1)
        classes = np.array(class_id, ndmin=1)
        width, height = image_size
        if not corners.shape == (*scores.shape, 4) == (*classes.shape, 4):
            shapes = f"{corners.shape}, {scores.shape} and {classes.shape}"
            raise DarknetError(f"expected the shapes (n, 4), (n,) and (n,); got {shapes}")
        if not np.isin(classes, range(len(class_names))).all():
            raise DarknetError(f"each class_id must be a number from 0 to {len(class_names) - 1}")
        if (corners[:, 2:] < corners[:, :2]).any() or min(width, height) <= 0:
            raise DarknetError("corners are left, top, right and bottom, in an image with a size")
        relative = to_centres(np.divide(corners, [width, height] * 2, dtype=np.float32))
        size = width, height
        return cls.join([cls(relative, scores, classes.astype(np.intp), size, class_names)])

    @classmethod
    def join(cls, parts: Iterable[Detections]) -> Detections:
        """All the rows of several results for one image, best first; `a + b` joins two.

        Classes meet by name, so the results may come from different models.
        """
        parts = list(parts)
        if len({tuple(part.image_size) for part in parts}) != 1:
            raise DarknetError("expected one or more results, all for images of one size")
        names = list(parts[0].class_names)
        classes = []
        for part in parts:
            own = list(part.class_names)
            names += [name for name in dict.fromkeys(own) if name not in names]
            numbers = range(len(own)) if own == names[: len(own)] else map(names.index, own)
            classes.append(np.fromiter(numbers, np.intp)[part.class_id])
        joined = replace(
            parts[0],
            relative=np.concatenate([part.relative for part in parts]),
            confidence=np.concatenate([part.confidence for part in parts]),
            class_id=np.concatenate(classes),
            class_names=names,
        )
        return joined[np.argsort(-joined.confidence, kind="stable")]

    def __add__(self, other: Detections) -> Detections:
        return self.join([self, other])

    @cached_property
    def xyxy(self) -> Floats:
        """Left, top, right and bottom, in pixels of the source image."""
        return to_corners(self.relative) * np.array(self.image_size * 2, np.float32)

    @property
    def names(self) -> NameList:
        """The name of each row's class."""
        return NameList(self.class_names[each] for each in self.class_id)

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator[tuple[list[float], float, int]]:
        """The corners, confidence and class of each detection."""
        return zip(
            self.xyxy.tolist(), self.confidence.tolist(), self.class_id.tolist(), strict=True
        )

    def __getitem__(self, rows: Any) -> Detections:
        """Select by a mask, a slice or indices: `found[found.class_id == 0]`."""
        if isinstance(rows, bool | np.bool_):  # numpy would take it for all rows, or none
            raise DarknetError(f"expected a mask with a value for each row, not a single {rows}")
        if isinstance(rows, str):
            return self.named(rows)
        rows = np.atleast_1d(np.arange(len(self))[rows])
        columns = self.relative[rows], self.confidence[rows], self.class_id[rows]
        return replace(self, relative=columns[0], confidence=columns[1], class_id=columns[2])

    def named(self, *names: str) -> Detections:
        """The rows of these classes. A name that the model lacks is an error."""
        return self[np.isin(self.class_id, class_numbers(names, self.class_names))]

    def clipped(self) -> Detections:
        """With the boxes cut to the image, and without those that lie outside it."""
        relative = to_centres(to_corners(self.relative).clip(0, 1))
        return replace(self, relative=relative)[(relative[:, 2:] > 0).all(1)]

    def best_classes(self) -> Detections:
        """Each box once, with the likeliest of its classes."""
        return self[np.sort(np.unique(self.relative, axis=0, return_index=True)[1])]

    def shown(self) -> Detections:
        """Without the classes that Darknet hides, whose names begin with dont_show."""
        return self[np.array([not name.startswith("dont_show") for name in self.names], bool)]

    def records(self) -> list[dict[str, Any]]:
        """A dict of plain values for each row, as `json.dumps` and `pandas.DataFrame` take them."""
        return [
            {"name": name, "class_id": class_id, "confidence": confidence}
            | dict(zip(("x1", "y1", "x2", "y2"), corners, strict=True))
            for name, (corners, confidence, class_id) in zip(self.names, self, strict=True)
        ]

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, which its trackers, zones and annotators take."""
        return import_extra("supervision").Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_id.copy(),
            data={"class_name": np.array(self.names, str)},
        )

    def describe(self, most: int | None = None) -> str:
        """A line with the origin and the count, and then one for each of the first `most` rows."""
        lines = [f"{self.origin}: {len(self)} found".removeprefix(": ")]
        for name, (corners, confidence, _) in zip(self[:most].names, self[:most], strict=True):
            place = "{:.0f},{:.0f} to {:.0f},{:.0f}".format(*corners)
            lines.append(f"  {name}: {confidence:.0%} at {place}")
        rest = len(self) - len(lines) + 1
        return "\n".join([*lines, f"  and {rest} more"] if rest else lines)

    def __repr__(self) -> str:
        return self.describe(PRINTED_ROWS)

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows: the boxes on their image, if that is still to be had."""
        image = self.picture
        if image is None and self.origin.frame is None and os.path.isfile(self.origin.name):
            image = read_image(self.origin.name)
        if image is None:
            return None
        zoom = min(NOTEBOOK_SIDE / max(self.image_size), 1)
        width, height = (max(round(side * zoom), 1) for side in self.image_size)
        small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        picture = draw(small, replace(self, image_size=(width, height)))
        return cv2.imencode(".png", picture)[1].tobytes()
