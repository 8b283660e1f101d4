"""Tables: for each output pixel, the rows of the source that it reads."""

from typing import NamedTuple

import numpy as np

from ...cfg.sections import Shape
from . import toom_cook
from .calls import PADDING, RUN, SLIDES, Array, Tiles, span


class Window(NamedTuple):
    """Along one axis: output n reads the inputs n * stride - margin + tap * dilation."""

    outputs: int
    taps: int = 1
    stride: int = 1
    margin: int = 0
    dilation: int = 1

    def places(self) -> Array:
        """(outputs, taps), of which some may lie outside the map."""
        starts = np.arange(self.outputs, dtype=np.int32) * self.stride - self.margin
        return starts[:, None] + np.arange(self.taps, dtype=np.int32) * self.dilation


def table_of(source: Shape, down: Array, across: Array, clamp: bool = False) -> Array:
    """From each axis's (outputs, taps) to (pixels, taps), where the source's first pixel is row 1.

    A place outside the map is PADDING, or with `clamp` the nearest pixel.
    """
    rows = down.clip(0, source.height - 1).astype(np.int32)
    columns = across.clip(0, source.width - 1).astype(np.int32)
    starts = rows * source.width + 1
    if not clamp:
        outside = -source.height * source.width - 1  # any sum with it is below 0
        starts[rows != down] = columns[columns != across] = outside
    # Both are first spread over a whole row of the map, since numpy is slow on short rows.
    starts = np.tile(np.repeat(starts, across.shape[1], 1), (1, len(across)))
    table = starts + np.tile(columns, (1, down.shape[1])).ravel()
    return np.maximum(table, PADDING, out=table).reshape(len(down) * len(across), -1)


class Runs:
    """Cuts pixels of a map into runs of neighbours, for the depthwise kernel."""

    def __init__(self, table: Array, across: Window) -> None:
        self.table, self.row_length = table, across.outputs
        slides = (across.taps, across.stride) in SLIDES and across.dilation == 1
        # Else nothing is shared, and each tap counts as a row of the kernel.
        self.size, self.stride = (across.taps, across.stride) if slides else (1, 1)
        self._parts: dict[tuple[int, int], tuple[Array, Array]] = {}

    def part(self, pixels: slice) -> tuple[Array, Array]:
        """The `runs` and the `inputs` of a call that works out these pixels."""
        if (key := (pixels.start, pixels.stop)) not in self._parts:
            numbers = np.arange(pixels.start, pixels.stop, dtype=np.int32)
            in_row = np.minimum(numbers % self.row_length, numbers - pixels.start)
            firsts = numbers[in_row % RUN == 0]
            runs = np.stack([firsts, np.append(firsts[1:], pixels.stop)], 1).astype(np.int32)
            # Each input is looked up as a tap of the last pixel that reads it.
            places = np.arange(span(self.size, self.stride))
            readers = np.minimum(places // self.stride, np.diff(runs) - 1)
            taps = np.minimum(places - readers * self.stride, self.size - 1)
            rows = np.arange(0, self.table.shape[1], self.size)[:, None]
            inputs = self.table[(firsts[:, None] + readers)[:, None], rows + taps[:, None]]
            self._parts[key] = runs - pixels.start, inputs.reshape(len(runs), -1)
        return self._parts[key]


class Tiling:
    """A map cut into Winograd tiles of one size, but for smaller ones at the bottom and right."""

    def __init__(self, source: Shape, output: Shape, stride: int, margin: int) -> None:
        self.stride = stride
        counts = [-(-side // toom_cook.LARGEST) for side in output[1:]]
        self.size = [-(-side // count) for side, count in zip(output[1:], counts, strict=True)]
        self.points = [toom_cook.points(size, stride) for size in self.size]
        axes = list(zip(counts, self.size, self.points, strict=True))
        down, across = (
            Window(count, points, size * stride, margin) for count, size, points in axes
        )
        self.inputs = table_of(source, down.places(), across.places())
        down, across = (Window(count, size, size) for count, size, _ in axes)
        # An output has no row of zeros. What a small tile's row lists past the map is never used.
        self.outputs = table_of(output, down.places(), across.places(), clamp=True) - 1
        starts = np.indices(counts).reshape(2, -1).T * self.size
        self.sizes = np.minimum(output[1:] - starts, self.size).astype(np.int32)
        self._parts: dict[tuple[int, int], tuple[Tiles[Array, int], Array]] = {}

    def __len__(self) -> int:
        return len(self.sizes)

    def part(self, tiles: slice) -> tuple[Tiles[Array, int], Array]:
        """These tiles, and for each point the place of the first that has it, and how many do.

        In the order narrow, whole, short, both, the tiles that have any one point are neighbours.
        """
        if (key := (tiles.start, tiles.stop)) not in self._parts:
            short, narrow = (self.sizes[tiles] < self.size).T
            order = tiles.start + np.argsort(np.where(short, 2 + narrow, 1 - narrow), kind="stable")
            sizes = self.sizes[order]
            own_points = self.points - self.stride * (self.size - sizes)
            has = (np.indices(self.points).reshape(2, -1, 1) < own_points.T[:, None]).all(0)
            per_point = len(order) | 1  # an even number would crowd them into few sets of the cache
            tables = sizes, self.inputs[order], self.outputs[order]
            chosen = Tiles(*tables, *self.size, *self.points, per_point)
            firsts = np.arange(len(has)) * per_point + has.argmax(1)
            self._parts[key] = chosen, np.stack([firsts, has.sum(1)], 1)
        return self._parts[key]
