"""What each kernel takes, and the checks that keep it inside that.

A call's arguments are whole numbers and two-dimensional arrays. A kernel takes every count from
their shapes, and numpy cannot slice past an array's end. So it is enough to check that the shapes
agree, and that each index in a table names a row of its matrix.

The planner fills these tuples with numpy arrays and ints. A kernel gets the same tuple, filled with
the `Matrix` and `Int` of its language.
"""

from typing import Any, Generic, NamedTuple, TypeVar

from numpy.typing import NDArray

from . import toom_cook
from .processor import MOST_ROWS

M = TypeVar("M")  # a matrix
N = TypeVar("N")  # a whole number
Array = NDArray[Any]

PADDING = 0  # a source that is read through a table has a row of zeros before its pixels
CURVES = "plain", "capped", "logistic", "swish", "mish"


def require(holds: object, what: str) -> None:
    """A failure is a fault of the planner, which must stop before a kernel runs."""
    if not holds:
        raise AssertionError(f"the native engine planned a call in which it is false that {what}")


def _require_table(table: Array, rows: int, least: int = 0) -> None:
    require(table.dtype == "int32", "a table holds int32")
    require(least <= table.min() and table.max() < rows, "a table stays inside its matrix")


class Output(NamedTuple, Generic[M, N]):
    """Where sums go, and what happens to them on the way:

    y = sum * scale + bias
    plain:   max(y, slope * y)                          the usual case, which is the cheapest
    capped:  min(max(y, slope * y), cap) + residual
    others:  curve(y) + residual
    """

    map: M
    residual: M  # as large as the map; all its rows may be one row of zeros
    finish: M  # four rows: each channel's scale, bias, slope and cap
    curve: N  # its place in CURVES

    def check(self: "Output[Any, Any]", rows: int, width: int) -> None:
        require(len(self.map) == rows and self.map.shape[1] % width == 0, "the output is whole")
        require(self.residual.shape == self.map.shape, "the residual is as large as the output")
        require(self.finish.shape == (4, self.map.shape[1]), "each channel has its finish")


class Convolve(NamedTuple, Generic[M, N]):
    source: M
    table: M  # for each output pixel and tap, the source's row
    chosen: M  # one row: the output pixels to work out, up to the first that is negative
    weights: M  # a row for each block of filters: (taps, source columns, filters of the block)
    output: Output[M, N]

    def check(self: "Convolve[Any, Any]", width: int) -> None:
        (pixels, taps), depth = self.table.shape, self.source.shape[1]
        _require_table(self.table, len(self.source))
        _require_table(self.chosen, pixels, least=-1)
        require(len(self.chosen) == 1, "the chosen pixels are one row")
        self.output.check(pixels, width)
        blocks = self.output.map.shape[1] // width
        require(self.weights.shape == (blocks, taps * depth * width), "each tap has its weights")


class Header(NamedTuple, Generic[N]):
    """The first row of a thread's schedule."""

    step: N  # the row that it has come to
    steps: N
    give_way: N  # the system's function that frees the core
    longest_streak: N  # tasks, after which it calls that


class Choose(NamedTuple, Generic[M, N]):
    """Lists the rows of `gates` that have a value not below its limit, for a `Convolve` to take."""

    gates: M
    limits: M  # one row
    chosen: M

    def check(self: "Choose[Any, Any]", width: int) -> None:
        require(self.limits.shape == (1, self.gates.shape[1]), "each gate has its limit")
        require(self.gates.shape[1] % width == 0, "the gates are whole vectors")
        require(self.chosen.shape == (1, len(self.gates)), "every row can be chosen")


class Depthwise(NamedTuple, Generic[M, N]):
    source: M
    table: M
    weights: M  # a row for each tap
    output: Output[M, N]

    def check(self: "Depthwise[Any, Any]", width: int) -> None:
        (pixels, taps), channels = self.table.shape, self.output.map.shape[1]
        _require_table(self.table, len(self.source))
        self.output.check(pixels, width)
        require(self.weights.shape == (taps, channels), "each tap has its weights")
        require(self.source.shape[1] == channels, "the channels agree")


class Pool(NamedTuple, Generic[M, N]):
    """The largest of each pixel's taps. With one tap it copies, or upsamples."""

    source: M
    table: M
    target: M

    def check(self: "Pool[Any, Any]", width: int) -> None:
        _require_table(self.table, len(self.source))
        require(self.target.shape == (len(self.table), self.source.shape[1]), "the shapes agree")
        require(self.source.shape[1] % width == 0, "the channels are whole vectors")


class Total(NamedTuple, Generic[M, N]):
    """The sum of all pixels."""

    source: M
    output: Output[M, N]

    def check(self: "Total[Any, Any]", width: int) -> None:
        self.output.check(1, width)
        require(self.source.shape[1] == self.output.map.shape[1], "the channels agree")


class Add(NamedTuple, Generic[M, N]):
    """first * factors[0] + second * factors[1]. A factor of 0 hides whatever the second holds."""

    first: M
    second: M
    table: M  # for each pixel, the second's row
    factors: M
    output: Output[M, N]

    def check(self: "Add[Any, Any]", width: int) -> None:
        pixels, channels = self.first.shape
        _require_table(self.table, len(self.second))
        self.output.check(pixels, width)
        require(
            len(self.table) == pixels and self.factors.shape == (2, channels), "the shapes agree"
        )
        require(self.second.shape[1] == self.output.map.shape[1] == channels, "the channels agree")


class Multiply(NamedTuple, Generic[M, N]):
    source: M
    gate: M  # as large as the source, or with one column that serves every channel
    output: Output[M, N]

    def check(self: "Multiply[Any, Any]", width: int) -> None:
        pixels, channels = self.source.shape
        self.output.check(pixels, width)
        require(self.gate.shape in ((pixels, channels), (pixels, 1)), "the gate fits")
        require(self.output.map.shape[1] == channels, "the channels agree")


class Shuffle(NamedTuple, Generic[M, N]):
    """Moves single values: each of the target's comes from a row and a column of the source."""

    source: M
    rows: M
    columns: M
    target: M

    def check(self: "Shuffle[Any, Any]", width: int) -> None:
        _require_table(self.rows, self.source.shape[0])
        _require_table(self.columns, self.source.shape[1])
        require(self.rows.shape == self.columns.shape == self.target.shape, "the shapes agree")


class Tiles(NamedTuple, Generic[M, N]):
    """Some of a map's tiles, a row for each. The last ones down and across may be smaller."""

    sizes: M  # output pixels down and across
    inputs: M  # (points_down, points_across): the source's rows
    outputs: M  # (down, across): the output's rows
    down: N  # of the largest tile
    across: N
    points_down: N
    points_across: N

    def check(self: "Tiles[Any, Any]", stride: int) -> None:
        count, largest = len(self.sizes), (self.down, self.across)
        points = tuple(toom_cook.points(size, stride) for size in largest)
        _require_table(self.sizes, toom_cook.LARGEST[stride] + 1, least=1)
        require(self.sizes.shape[1] == 2 and (self.sizes <= largest).all(), "no tile is too large")
        require(max(largest) <= toom_cook.LARGEST[stride], "there is code for the largest tile")
        require(points == (self.points_down, self.points_across), "the points follow the size")
        require(self.inputs.shape == (count, points[0] * points[1]), "each point has an input")
        require(self.outputs.shape == (count, self.down * self.across), "each tile has outputs")


class TransformTiles(NamedTuple, Generic[M, N]):
    """The first step of Winograd's method."""

    source: M
    tiles: Tiles[M, N]
    chunk: N  # channels that are worked on at a time
    transformed: M  # a row for each chunk and point: (tiles, channels of the chunk)
    halfway: M  # scratch: a row for each point

    def check(self: "TransformTiles[Any, Any]", width: int, stride: int) -> None:
        (count, points), channels = self.tiles.inputs.shape, self.source.shape[1]
        self.tiles.check(stride)
        _require_table(self.tiles.inputs, len(self.source))
        require(channels % width == 0 and self.chunk % width == 0, "the channels are whole vectors")
        shape = -(-channels // self.chunk) * points, count * self.chunk
        require(self.transformed.shape == shape, "each point of each tile has its place")
        require(self.halfway.shape == (points, self.chunk), "the scratch holds a tile")


class MultiplyTiles(NamedTuple, Generic[M, N]):
    """The other steps of Winograd's method, for some blocks of filters."""

    transformed: M
    tiles: Tiles[M, N]
    users: M  # for each point: the first tile that has it, and how many do
    channels: N
    chunk: N
    weights: M  # a row for each block of filters: (channels, 9 taps, filters of the block)
    mixes: M  # for each point down, the factors of the kernel's three rows
    pace: N  # how far the prefetch of the next weights moves with each channel multiplied
    kernels: M  # scratch: a row for each point across: (channels of the chunk, filters)
    sums: M  # scratch: a row for each point: (tiles, filters)
    halfway: M  # scratch: a row for each point, and then for each output pixel: (filters)
    zeros: M  # one row, that the sums start from
    output: Output[M, N]

    def check(self: "MultiplyTiles[Any, Any]", width: int, stride: int) -> None:
        tiles, (count, points) = self.tiles, self.tiles.inputs.shape
        tiles.check(stride)
        _require_table(tiles.outputs, len(self.output.map))
        _require_table(self.users, count + 1)
        self.output.check(len(self.output.map), width)
        require(self.users.shape == (points, 2) and self.users.sum(1).max() <= count, "users exist")
        shape = -(-self.channels // self.chunk) * points, count * self.chunk
        require(self.transformed.shape == shape, "each point of each tile has its place")
        blocks = self.output.map.shape[1] // width
        require(self.weights.shape == (blocks, self.channels * 9 * width), "each tap has weights")
        require(self.mixes.shape == (tiles.points_down, 3), "each point has its mix")
        require(self.kernels.shape == (tiles.points_across, self.chunk * width), "kernels fit")
        require(self.sums.shape == (points, count * width), "the sums fit")
        require(self.halfway.shape == (2 * points, width), "the scratch holds a tile")
        require(self.zeros.shape[1] >= MOST_ROWS * width, "there are enough zeros")


def kernel_name(kind: type, *variant: int) -> str:
    """A kernel is compiled for each width that it works in, and Winograd's for each stride too."""
    return "_".join([kind.__name__, *map(str, variant)])
