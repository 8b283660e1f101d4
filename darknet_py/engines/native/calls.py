"""What each kernel takes, and the checks that keep it inside that.

A call's arguments are whole numbers and two-dimensional arrays. A kernel takes every count from
their shapes, and numpy cannot slice past an array's end. So it is enough to check that the shapes
agree, and that each index in a table names a row of its matrix.

In these tuples, M is a matrix, B one of bytes, and N a whole number. The planner fills them with
numpy arrays and ints. A kernel gets the same tuple, with the `Matrix` and `Int` of its language.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from . import toom_cook
from .processor import LONGEST_TURN, MOST_ROWS, TILE_ROWS

Array = NDArray[Any]

CHUNK = 32  # channels that Winograd's kernels work on at a time
PAIR = 2  # channels in one turn of their innermost loop
TAPS = 9  # of the 3x3 kernels that they multiply by
SIDE = toom_cook.points(toom_cook.LARGEST, max(toom_cook.STRIDES))  # the most points along a tile
READ, MIX, MIX_AND_KEEP = range(3)  # the ways in which a `Step` gets its kernels
PADDING = 0  # a source that is read through a table has a row of zeros before its pixels
RUN = 7  # pixels that the depthwise kernel takes together. Little is left over of 13, 20 or 26
SLIDES = (1, 1), (3, 1), (3, 2), (5, 1), (5, 2)  # the sizes and strides across that it has code for
# A convolution can do a 2x2 pool as it stores, from four vectors of sums or two: see `pooling`.
POOLED, POOLED_IN_HALVES = 4, 2
COLOURS = 3  # channels of a pixel, for the kernels that read an image
IMAGE_RUN = 12  # pixels that `ConvolveImage` takes together
IMAGE_VARIANTS = (1, 1), (2, 1), (1, 2)  # the strides, and sides of a pool, that it has code for
CURVES = "plain", "capped", "logistic", "swish", "mish"


def require(holds: object, what: str) -> None:
    """A failure is a fault of the planner, which must stop before a kernel runs."""
    if not holds:
        raise AssertionError(f"the native engine planned a call in which it is false that {what}")


def _require_table(table: Array, rows: int, least: int = 0) -> None:
    require(table.dtype == "int32", "a table holds int32")
    require(least <= table.min() and table.max() < rows, "a table stays inside its matrix")


class Output[M, N](NamedTuple):
    """Where sums go, and what happens to them on the way:

    y = sum + bias
    plain:   max(y, slope * y)                          the usual case, which is the cheapest
    capped:  min(max(y, slope * y), cap) + residual
    others:  curve(y) + residual
    """

    map: M
    residual: M  # as large as the map; all its rows may be one row of zeros
    finish: M  # three rows: each channel's bias, slope and cap
    curve: N  # its place in CURVES

    def check(self: Output[Any, Any], rows: int, width: int) -> None:
        """Raise unless it has `rows` pixels, in whole blocks of `width` channels."""
        require(len(self.map) == rows and self.map.shape[1] % width == 0, "the output is whole")
        require(self.residual.shape == self.map.shape, "the residual is as large as the output")
        require(self.finish.shape == (3, self.map.shape[1]), "each channel has its finish")


class Convolve[M, N](NamedTuple):
    """Some pixels of a convolution, by the plain sum."""

    source: M
    table: M  # for each output pixel, or each that is pooled into it, and tap: the source's row
    chosen: M  # one row: the output pixels to work out
    used: M  # one value: how many of them are in use
    weights: M  # a row for each block of filters: (taps, source columns, filters of the block)
    output: Output[M, N]

    def check(self: Convolve[Any, Any], width: int, pooled: int) -> None:
        """Raise if the kernel would leave these arrays."""
        pixels = len(self.table) // pooled
        taps = self.table.shape[1]
        depth = self.source.shape[1]
        _require_table(self.table, len(self.source))
        _require_table(self.chosen, pixels)
        _require_table(self.used, self.chosen.size + 1)
        require(len(self.chosen) == 1, "the chosen pixels are one row")
        self.output.check(pixels, width)
        blocks = self.output.map.shape[1] // width
        require(self.weights.shape == (blocks, taps * depth * width), "each tap has its weights")


class Pointwise[M, N](NamedTuple):
    """Some pixels of a 1x1 convolution. It needs no table, which counts if the channels are few."""

    source: M
    weights: M  # a row for each block of filters: (source columns, filters of the block)
    output: Output[M, N]

    @staticmethod
    def takes(source: Array) -> bool:
        """Else `Convolve` must do it."""
        return len(source) >= TILE_ROWS and source.shape[1] % LONGEST_TURN == 0

    def check(self: Pointwise[Any, Any], width: int) -> None:
        """Raise if the kernel would leave these arrays."""
        pixels, depth = self.source.shape
        self.output.check(pixels, width)
        blocks = self.output.map.shape[1] // width
        require(Pointwise.takes(self.source), "there is a whole tile, and the turns are whole")
        require(self.weights.shape == (blocks, depth * width), "each channel has its weights")


class ConvolveImage[M, N](NamedTuple):
    """Whole rows of the usual first layer: 3x3, on a colour image with a margin of one pixel."""

    image: M  # a row for each of the image's
    first_row: N  # of the output's map
    across: N  # the convolution's pixels in a row, before any pool
    weights: M  # a row for each tap and colour
    zeros: M  # the margin
    output: Output[M, N]

    def check(self: ConvolveImage[Any, Any], width: int, stride: int, pool: int) -> None:
        """Raise if the kernel would leave these arrays."""
        pixels, filters = self.output.map.shape
        last_centre = (self.across - 1) * stride
        self.output.check(pixels, width)
        require((last_centre + 1) * COLOURS <= self.image.shape[1], "each pixel has its inputs")
        require(self.across >= IMAGE_RUN and self.across % pool == 0, "there is a whole run")
        require(pixels % (self.across // pool) == 0, "the rows are whole")
        require(self.weights.shape == (TAPS * COLOURS, filters), "each tap has its weights")
        require(self.zeros.shape[1] >= COLOURS, "there are enough zeros")


class Header[N](NamedTuple):
    """Where a thread stands in one run."""

    step: N  # the row of its schedule that it has come to
    steps: N
    give_way: N  # the system's function that frees the core
    longest_streak: N  # tasks, after which it calls that


class Choose[M, N](NamedTuple):
    """Lists the rows of `gates` that have a value not below its limit, for a `Convolve` to take."""

    gates: M
    limits: M  # one row
    chosen: M
    used: M

    def check(self: Choose[Any, Any], width: int) -> None:
        """Raise if the kernel would leave these arrays."""
        require(self.limits.shape == (1, self.gates.shape[1]), "each gate has its limit")
        require(self.gates.shape[1] % width == 0, "the gates are whole vectors")
        require(self.chosen.shape == (1, len(self.gates)), "every row can be chosen")


class Gather[M, N](NamedTuple):
    """Appends to `found` the slots of a head whose objectness is not below its limit."""

    objectness: M  # a row for each cell
    spacing: N  # between its columns for two anchors
    limits: M  # one row: a column for each anchor
    slots: M  # a row for each cell: (anchors, fields)
    grid: M  # a row for each slot
    found: M  # in each row a slot's fields, and then its grid
    used: M  # one value: the rows of `found` that are in use

    def check(self: Gather[Any, Any], width: int) -> None:
        """Raise if the kernel would leave these arrays."""
        cells, anchors = len(self.slots), self.limits.shape[1]
        fields = self.found.shape[1] - self.grid.shape[1]
        last = (anchors - 1) * self.spacing
        require(len(self.objectness) == cells, "each cell has its objectness")
        require(0 <= last < self.objectness.shape[1], "each anchor has its objectness")
        require(self.slots.shape[1] == anchors * fields, "a found row holds a slot")
        require(len(self.grid) == cells * anchors, "each slot has its grid")


class Copy[M, N](NamedTuple):
    """Rows of any length."""

    source: M
    target: M

    def check(self: Copy[Any, Any], width: int) -> None:
        """Raise if the kernel would leave these arrays."""
        require(self.source.shape == self.target.shape, "the shapes agree")


def span(size: int, stride: int, run: int = RUN) -> int:
    """The inputs that a run of pixels reads from one row of the map."""
    return (run - 1) * stride + size


class Depthwise[M, N](NamedTuple):
    """Some pixels of a convolution in which each channel has a filter of its own."""

    source: M
    runs: M  # the first pixel and the end of each run of neighbours
    inputs: M  # for each run: (rows of the kernel, span) of the source's rows
    weights: M  # a row for each tap
    output: Output[M, N]

    def check(self: Depthwise[Any, Any], width: int, size: int, stride: int) -> None:
        """Raise if the kernel would leave these arrays."""
        (pixels, channels), (first, end) = self.output.map.shape, self.runs.T
        rows = len(self.weights) // size
        _require_table(self.inputs, len(self.source))
        _require_table(self.runs, pixels + 1)
        self.output.check(pixels, width)
        require((first < end).all(), "no run is empty")
        require(self.inputs.shape == (len(first), rows * span(size, stride)), "runs have inputs")
        require(self.weights.shape == (rows * size, channels), "each tap has its weights")
        require(self.source.shape[1] == channels, "the channels agree")


class Pool[M, N](NamedTuple):
    """The largest of each pixel's taps. With one tap it copies, or upsamples."""

    source: M
    table: M
    target: M

    def check(self: Pool[Any, Any], width: int) -> None:
        """Raise if the kernel would leave these arrays."""
        _require_table(self.table, len(self.source))
        require(self.target.shape == (len(self.table), self.source.shape[1]), "the shapes agree")
        require(self.source.shape[1] % width == 0, "the channels are whole vectors")


class Total[M, N](NamedTuple):
    """The sum of all pixels, times a factor."""

    source: M
    factor: M  # one value
    output: Output[M, N]

    def check(self: Total[Any, Any], width: int) -> None:
        """Raise if the kernel would leave these arrays."""
        self.output.check(1, width)
        require(self.source.shape[1] == self.output.map.shape[1], "the channels agree")


class Add[M, N](NamedTuple):
    """first * factors[0] + second * factors[1]. A factor of 0 hides whatever the second holds."""

    first: M
    second: M
    table: M  # for each pixel, the second's row
    factors: M
    output: Output[M, N]

    def check(self: Add[Any, Any], width: int) -> None:
        """Raise if the kernel would leave these arrays."""
        pixels, channels = self.first.shape
        _require_table(self.table, len(self.second))
        self.output.check(pixels, width)
        require(
            len(self.table) == pixels and self.factors.shape == (2, channels), "the shapes agree"
        )
        require(self.second.shape[1] == self.output.map.shape[1] == channels, "the channels agree")


class Multiply[M, N](NamedTuple):
    """Each value times its gate."""

    source: M
    gate: M  # as large as the source, or with one column that serves every channel
    output: Output[M, N]

    def check(self: Multiply[Any, Any], width: int) -> None:
        """Raise if the kernel would leave these arrays."""
        pixels, channels = self.source.shape
        self.output.check(pixels, width)
        require(self.gate.shape in ((pixels, channels), (pixels, 1)), "the gate fits")
        require(self.output.map.shape[1] == channels, "the channels agree")


class Shuffle[M, N](NamedTuple):
    """Moves single values: each of the target's comes from a row and a column of the source."""

    source: M
    rows: M
    columns: M
    target: M

    def check(self: Shuffle[Any, Any], width: int) -> None:
        """Raise if the kernel would leave these arrays."""
        _require_table(self.rows, self.source.shape[0])
        _require_table(self.columns, self.source.shape[1])
        require(self.rows.shape == self.columns.shape == self.target.shape, "the shapes agree")


class Blend[M](NamedTuple):
    """A row for each value that lies between two others."""

    places: M  # of those two
    shares: M  # one column: how much the second counts

    def check(self: Blend[Any], count: int, places: int) -> None:
        """Raise unless it makes `count` values from so many `places`."""
        _require_table(self.places, places)
        require(self.places.shape == (count, 2), "each value has two places")
        require(self.shares.shape == (count, 1), "each value has its share")
        require(self.shares.dtype == "float32", "the shares are floats")


class Resize[B, M](NamedTuple):
    """An 8-bit image to floats of another size. Here a matrix has a row for each of the image's."""

    source: B
    down: Blend[M]  # for each row of the target: rows of the source
    across: Blend[M]  # for each pixel of a row, or each of its values: columns of the source
    line: M  # scratch: one row
    target: M

    def check(self: Resize[Any, Any], together: int) -> None:
        """Raise if the kernel would leave these arrays."""
        rows, columns = self.source.shape
        self.down.check(len(self.target), rows)
        self.across.check(self.target.shape[1] // together, columns - together + 1)
        require(self.source.dtype == "uint8", "the source holds bytes")
        require(self.line.dtype == self.target.dtype == "float32", "the results are floats")
        require(self.line.shape == (1, columns), "the scratch holds a row")


class Tiles[M, N](NamedTuple):
    """Some of a map's tiles, a row for each. The last ones down and across may be smaller."""

    sizes: M  # output pixels down and across
    inputs: M  # (points_down, points_across): the source's rows
    outputs: M  # (down, across), after the pool: the output's rows
    down: N  # of the largest tile
    across: N
    points_down: N
    points_across: N
    per_point: N  # places. Values are kept by point, and within a point by tile
    pool: N  # 2 if only the largest of each 2x2 outputs is kept, or else 1

    def places(self: Tiles[Any, Any]) -> int:
        """Of all the points."""
        return int(self.inputs.shape[1] * self.per_point)

    def check(self: Tiles[Any, Any], stride: int) -> None:
        """Raise unless the tables are as large as the tiles need."""
        count = len(self.sizes)
        largest = (self.down, self.across)
        points = tuple(toom_cook.points(size, stride) for size in largest)
        _require_table(self.sizes, toom_cook.LARGEST + 1, least=1)
        require(self.sizes.shape[1] == 2 and (self.sizes <= largest).all(), "no tile is too large")
        require(max(largest) <= toom_cook.LARGEST, "there is code for the largest tile")
        require(points == (self.points_down, self.points_across), "the points follow the size")
        require(self.inputs.shape == (count, points[0] * points[1]), "each point has an input")
        require(count <= self.per_point, "each tile has its place")
        require(self.pool in (1, 2) and not (self.sizes % self.pool).any(), "pools fill the tiles")
        outputs = self.down * self.across // self.pool**2
        require(self.outputs.shape == (count, outputs), "each tile has outputs")


class TransformTiles[M, N](NamedTuple):
    """The first step of Winograd's method."""

    source: M
    tiles: Tiles[M, N]
    transformed: M  # a row for each chunk: (places, channels of the chunk)
    halfway: M  # scratch: one row

    def check(self: TransformTiles[Any, Any], width: int, stride: int) -> None:
        """Raise if the kernel would leave these arrays."""
        channels = self.source.shape[1]
        self.tiles.check(stride)
        _require_table(self.tiles.inputs, len(self.source))
        require(channels % width == 0 and CHUNK % width == 0, "the channels are whole vectors")
        shape = -(-channels // CHUNK), self.tiles.places() * CHUNK
        require(self.transformed.shape == shape, "each point of each tile has its place")
        require(self.halfway.shape == (1, SIDE * SIDE * width), "the scratch holds a tile")


class Step[N](NamedTuple):
    """Multiplies some tiles at one point by that point's kernels, which it may make on the way.

    A shelf holds a tap for each channel of a chunk and filter of a block. Shelves 0 to 8 are the
    weights themselves, and the next ones are scratch. `steps` explains how they are mixed.
    """

    place: N  # of the first tile
    tiles: N  # with none, it only mixes
    way: N
    source: N  # the shelf that has the kernels, or the first of the three that they are mixed from
    distance: N  # between those three
    target: N  # the shelf that keeps the mix for later steps


class MultiplyTiles[M, N](NamedTuple):
    """The other steps of Winograd's method, for some blocks of filters."""

    transformed: M
    tiles: Tiles[M, N]
    steps: M  # a row for each `Step`, and one more that is only looked ahead to
    factors: M  # one row: the factor that each step mixes by
    channels: N
    depth: N  # the channels that a step takes: a chunk, or a part of one
    weights: M  # a row for each block of filters: (channels, 9 taps, filters of the block)
    pace: N  # how far the prefetch of the next weights moves with each channel multiplied
    mixed: M  # scratch: one row, laid out like the weights of a chunk
    sums: M  # scratch: one row: (places, filters)
    halfway: M  # scratch: one row
    zeros: M  # one row, that the sums start from
    output: Output[M, N]

    def check(self: MultiplyTiles[Any, Any], width: int, stride: int) -> None:
        """Raise if the kernel would leave these arrays."""
        tiles, places = self.tiles, self.tiles.places()
        tiles.check(stride)
        _require_table(tiles.outputs, len(self.output.map))
        _require_table(self.steps, 2**31)
        step = Step(*self.steps.T)
        last = step.source + 2 * step.distance
        require(((step.source < TAPS) == (last < TAPS)).all(), "a step mixes shelves of one kind")
        require(last.max() < 2 * TAPS, "a step reads shelves that exist")
        require(self.steps.flags.c_contiguous and step.way.max() <= MIX_AND_KEEP, "steps are sound")
        require((step.target // TAPS == 1).all(), "a step writes to scratch")
        require((step.place + step.tiles).max() <= places, "a step's tiles exist")
        require(self.channels % PAIR == self.depth % PAIR == 0, "the channels come in pairs")
        require(self.depth > 0 and CHUNK % self.depth == 0, "a step stays inside a chunk")
        require(self.factors.shape == (1, len(self.steps)), "each step has its factor")
        self.output.check(len(self.output.map), width)
        shape = -(-self.channels // CHUNK), places * CHUNK
        require(self.transformed.shape == shape, "each point of each tile has its place")
        blocks = self.output.map.shape[1] // width
        require(
            self.weights.shape == (blocks, self.channels * TAPS * width), "each tap has weights"
        )
        require(self.mixed.shape == (1, CHUNK * TAPS * width), "the mixed kernels fit")
        require(self.sums.shape == (1, places * width), "the sums fit")
        require(self.halfway.shape == (1, SIDE * SIDE * width), "the scratch holds a tile")
        require(self.zeros.shape[1] >= MOST_ROWS * width, "there are enough zeros")


def kernel_name(kind: type, *variant: int) -> str:
    """A kernel is compiled for each width that it works in, and some for each stride too."""
    return "_".join([kind.__name__, *map(str, variant)])
