"""Tables: for each output pixel, the rows of the source that it reads."""

from typing import Any, NamedTuple

import numpy as np

from ...cfg.graph import Node
from ...cfg.sections import Maxpool, Shape
from . import toom_cook
from .calls import PADDING, RUN, SLIDES, Array, Tiles, span


class Window(NamedTuple):
    """Along one axis: output n reads the inputs n * stride - margin + tap * dilation."""

    outputs: int
    taps: int = 1
    stride: int = 1
    margin: int = 0
    dilation: int = 1

    @property
    def extent(self) -> int:
        """From an output's first input to its last."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def overlap(self) -> int:
        """The inputs that the extents of two neighbours share."""
        return max(self.extent - self.stride, 0)

    def places(self) -> Array:
        """(outputs, taps), of which some may lie outside the map."""
        starts = np.arange(self.outputs, dtype=np.int32) * self.stride - self.margin
        return starts[:, None] + np.arange(self.taps, dtype=np.int32) * self.dilation


def windows_of(node: Node[Any]) -> list[Window]:
    """Those of a convolution or a pool, down and across."""
    section = node.section
    axes = zip(node.shape[1:], section.strides, strict=True)
    if isinstance(section, Maxpool):
        return [Window(side, section.window, stride, section.margins[0]) for side, stride in axes]
    dilation = section.dilation if section.size > 1 else 1
    margin = section.margin * dilation
    return [Window(side, section.size, stride, margin, dilation) for side, stride in axes]


def tile_windows(conv: Node[Any]) -> list[Window]:
    """Down and across, with a Winograd tile for each output. They are as few as can be."""
    windows = []
    for side, stride in zip(conv.shape[1:], conv.section.strides, strict=True):
        count = -(-side // toom_cook.LARGEST)
        size = -(-side // count)
        points = toom_cook.points(size, stride)
        windows.append(Window(count, points, size * stride, conv.section.margin))
    return windows


def table_of(
    source: Shape, down: Array, across: Array, clamp: bool = False, held: int | None = None
) -> Array:
    """From each axis's (outputs, taps) to (pixels, taps), where the source's first pixel is row 1.

    A place outside the map is PADDING, or with `clamp` the nearest pixel. A `Ring` has only `held`
    rows of the map.
    """
    rows = down.clip(0, source.height - 1).astype(np.int32)
    columns = across.clip(0, source.width - 1).astype(np.int32)
    starts = rows % (held or source.height) * source.width + 1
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
            runs = np.stack([firsts, np.append(firsts[1:], np.int32(pixels.stop))], 1)
            # Each input is looked up as a tap of the last pixel that reads it.
            places = np.arange(span(self.size, self.stride))
            readers = np.minimum(places // self.stride, np.diff(runs) - 1)
            taps = np.minimum(places - readers * self.stride, self.size - 1)
            rows = np.arange(0, self.table.shape[1], self.size)[:, None]
            inputs = self.table[(runs[:, :1] + readers)[:, None], rows + taps[:, None]]
            self._parts[key] = runs - pixels.start, inputs.reshape(len(runs), -1)
        return self._parts[key]


class Tiling:
    """A map cut into Winograd tiles of one size, but for smaller ones at the bottom and right."""

    def __init__(self, conv: Node[Any], held: int | None, pool: int) -> None:
        output, windows = conv.shape, tile_windows(conv)
        self.pool = pool
        self.stride = conv.section.strides[0]
        counts = [window.outputs for window in windows]
        self.size = [window.stride // self.stride for window in windows]
        self.points = [window.taps for window in windows]
        down, across = windows
        self.inputs = table_of(conv.inputs[0], down.places(), across.places(), held=held)
        kept = [size // pool for size in self.size]
        down, across = (Window(n, size, size) for n, size in zip(counts, kept, strict=True))
        pooled = Shape(output.channels, output.height // pool, output.width // pool)
        # An output has no row of zeros. What a small tile's row lists past the map is never used.
        self.outputs = table_of(pooled, down.places(), across.places(), clamp=True) - 1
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
            numbers = *self.size, *self.points, per_point, self.pool
            chosen = Tiles(sizes, self.inputs[order], self.outputs[order], *numbers)
            firsts = np.arange(len(has)) * per_point + has.argmax(1)
            self._parts[key] = chosen, np.stack([firsts, has.sum(1)], 1)
        return self._parts[key]
