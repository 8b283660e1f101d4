"""The kernels of Winograd's method, for 3x3 convolutions at stride 1 or 2.

The map is cut into tiles of up to 6x6 outputs. Transformed by `toom_cook`'s matrices, down and
across, a tile's convolution is one multiply at each of its 8x8 points, where the plain sum takes
324. Over all channels and filters, each point is then a matrix product of its own:

    sums[point] (tiles x filters) = transformed[point] (tiles x channels) @ kernels[point]

Transformed kernels would take seven times the memory, and reading them would take longer than
making them. So each is made in registers, as it is multiplied: `steps` has the order.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from . import calls, toom_cook
from .calls import CHUNK, MIX_AND_KEEP, PAIR, READ, SIDE, TAPS
from .finishing import storing
from .language import Code, Int, Matrix, Pointer, Variable, Vector
from .memory import LINE
from .processor import winograd_rows
from .toom_cook import Transforms

Multiplying = calls.MultiplyTiles[Matrix, Int]


def transform_tiles(
    code: Code, call: calls.TransformTiles[Matrix, Int], width: int, stride: int
) -> None:
    """For each tile and vector of channels: transform its rows into `halfway`, then the columns."""
    tiles, halfway = call.tiles, _square(call.halfway, width)
    next_tile = call.source.pitch * tiles.across * stride
    for tile in code.range(tiles.sizes.rows):
        down, across = (tiles.sizes.at(tile, axis).load_index() for axis in (0, 1))
        for channel in code.range(call.source.columns, width):
            for matrices in _by_size(code, across, stride):
                for y in code.range(toom_cook.points(down, stride)):
                    entries = tiles.inputs.at(tile, y * tiles.points_across)
                    pixels = [(entries + x).load_index() for x in range(len(matrices.into))]
                    inputs = [call.source.at(pixel, channel) for pixel in pixels]
                    for each in inputs:
                        (each + next_tile).prefetch(level=1)
                    _transform(matrices.into, inputs, halfway.row(y), width)

            first = call.transformed.at(channel // CHUNK, tile * CHUNK + channel % CHUNK)
            points = _points(tiles, first, CHUNK)
            for matrices in _by_size(code, down, stride):
                for x in code.range(toom_cook.points(across, stride)):
                    _transform(matrices.into, halfway.column(x), points.column(x), width)


class _Points(NamedTuple):
    """Where the values of one tile lie."""

    first: Pointer
    down: Int  # from a point to the one below it
    across: Int

    def at(self, y: Int | int, x: Int | int) -> Pointer:
        return self.first + self.down * y + self.across * x

    def row(self, y: Int) -> Iterator[Pointer]:
        return (self.at(y, x) for x in range(SIDE))

    def column(self, x: Int) -> Iterator[Pointer]:
        return (self.at(y, x) for y in range(SIDE))


def _square(scratch: Matrix, width: int) -> _Points:
    """Room for the largest tile. Distances that are constants take no arithmetic."""
    code = scratch.start.code
    return _Points(scratch.start, code.number(SIDE * width), code.number(width))


def _points(tiles: calls.Tiles[Matrix, Int], first: Pointer, width: int) -> _Points:
    """One tile among the others, where each place has `width` floats."""
    across = tiles.per_point * width
    return _Points(first, tiles.points_across * across, across)


def multiply_tiles(code: Code, call: Multiplying, width: int, stride: int) -> None:
    """The products at every point, and the way back to pixels.

    for each block of filters:
        for each chunk of channels:
            for each step: a point, and as many of its tiles as the registers hold
                sums[point] += transformed[point] @ kernels[point]
        for each tile:
            transform its sums back, and store them
    """
    for block in code.range(call.weights.rows):
        for channel in code.range(call.channels, call.depth):
            depth = (call.channels - channel).at_most(call.depth)
            weights = call.weights.at(block, channel * TAPS * width)
            upcoming = code.variable(weights + depth * TAPS * width)
            for number in code.range(call.steps.rows - 1):
                _multiply(code, call, number, channel, weights, depth, upcoming, width, stride)
        for tile in code.range(call.tiles.sizes.rows):
            _transform_back(code, call, tile, block * width, width, stride)


def _multiply(
    code: Code,
    call: Multiplying,
    number: Int,
    first_channel: Int,
    weights: Pointer,
    depth: Int,
    upcoming: Variable[Pointer],
    width: int,
    stride: int,
) -> None:
    """One step, for one chunk. The next step's inputs and the next chunk's weights are fetched."""
    fields = len(calls.Step._fields)
    entry = call.steps.start + number * fields
    step = calls.Step(*((entry + field).load_index() for field in range(fields)))
    chunk = call.transformed.at(first_channel // CHUNK, first_channel % CHUNK)
    inputs = chunk + step.place * CHUNK
    next_inputs = code.variable(chunk + (entry + fields).load_index() * CHUNK)
    scratch = call.mixed.start + -TAPS * width
    source = weights.where(step.source < TAPS, scratch) + step.source * width
    target = scratch + step.target * width
    sums = call.sums.start + step.place * width
    earlier = sums.where(first_channel >= 1, call.zeros.start)
    p = call.factors.at(0, number).broadcast(width)
    most = winograd_rows(code.lanes)
    inputs_pace = code.number(most * CHUNK * PAIR).divided_up(call.depth)

    def kernel_of(channel: Int, way: int) -> Vector:
        place = channel * TAPS * width
        if way == READ:
            return (source + place).load(width)
        first, second, third = (
            (source + place + step.distance * n * width).load(width) for n in range(3)
        )
        kernel = (third * p + second) * p + first if stride == 1 else third * p + first
        if way == MIX_AND_KEEP:
            (target + place).store(kernel)
        return kernel

    for case in code.cases(step.tiles * 3 + step.way, range(MIX_AND_KEEP, 3 * (most + 1))):
        rows, way = divmod(case, 3)
        totals = [code.variable((earlier + row * width).load(width)) for row in range(rows)]
        for first in code.range(depth, PAIR):
            for channel in (first + offset for offset in range(PAIR)):
                kernel = kernel_of(channel, way)
                for row, total in enumerate(totals):
                    total.value += (inputs + row * CHUNK + channel).broadcast(width) * kernel
            next_inputs.value.prefetch(level=1)
            next_inputs.value += inputs_pace
            upcoming.value.prefetch(level=2)
            upcoming.value += call.pace * PAIR
        for row, total in enumerate(totals):
            (sums + row * width).store(total.value)


def _transform_back(
    code: Code, call: Multiplying, tile: Int, first_filter: Int, width: int, stride: int
) -> None:
    """A tile's columns go into `halfway`, and then each of its rows is transformed in place."""
    tiles, halfway = call.tiles, _square(call.halfway, width)
    down, across = (tiles.sizes.at(tile, axis).load_index() for axis in (0, 1))
    points = _points(tiles, call.sums.start + tile * width, width)
    output = call.output
    for place in code.range(tiles.outputs.columns):  # they arrive during the transforms
        pixel = tiles.outputs.at(tile, place).load_index()
        for offset in range(0, width, LINE):
            output.map.at(pixel, first_filter + offset).prefetch(level=1)
            output.residual.at(pixel, first_filter + offset).prefetch(level=1)

    for matrices in _by_size(code, down, stride):
        for x in code.range(toom_cook.points(across, stride)):
            _transform(matrices.back, points.column(x), halfway.column(x), width)

    for matrices in _by_size(code, across, stride):
        for y in code.range(down):
            _transform(matrices.back, halfway.row(y), halfway.row(y), width)

    down, across = down.divided_up(tiles.pool), across.divided_up(tiles.pool)
    with code.when(tiles.pool >= 2):
        _pool(code, halfway, down, across, width)

    row_length = tiles.across.divided_up(tiles.pool)
    for store in storing(code, output, first_filter, width):
        for y in code.range(down):
            for x in code.range(across):
                pixel = tiles.outputs.at(tile, y * row_length + x).load_index()
                store(pixel, halfway.at(y, x).load(width))


def _pool(code: Code, pixels: _Points, down: Int, across: Int, width: int) -> None:
    """The largest of each 2x2, in place."""
    for y in code.range(down):
        for x in code.range(across):
            window = (pixels.at(y * 2 + n // 2, x * 2 + n % 2).load(width) for n in range(4))
            pixels.at(y, x).store(reduce(Vector.at_least, window))


def _by_size(code: Code, size: Int, stride: int) -> Iterator[Transforms]:
    """Branch on a tile's size, so that each matrix is written into the code as constants."""
    for known in code.cases(size, range(1, toom_cook.LARGEST + 1)):
        yield toom_cook.transforms(known, stride)


def _transform(
    matrix: toom_cook.Matrix, inputs: Iterable[Pointer], targets: Iterable[Pointer], width: int
) -> None:
    """targets = matrix @ inputs, for as many of each as the matrix has."""
    values = [each.load(width) for each in islice(inputs, matrix.shape[1])]
    for value, target in zip(_times(matrix, values), targets, strict=False):
        target.store(value)


def _times(matrix: toom_cook.Matrix, values: Sequence[Vector]) -> list[Vector]:
    """matrix @ values. The points p and -p differ only in signs, and so share half of the work."""
    matrix = matrix.copy()
    values = list(values)
    for a, b in _mirrored(matrix.T):  # two columns: take the sum and difference of their values
        values[a], values[b] = values[a] + values[b], values[a] - values[b]
        matrix[:, [a, b]] = matrix[:, [a, b]] @ [[0.5, 0.5], [0.5, -0.5]]
    pairs = _mirrored(matrix)  # two rows: work out what they share, and what they differ by
    for a, b in pairs:
        matrix[[a, b]] = [[0.5, 0.5], [0.5, -0.5]] @ matrix[[a, b]]
    results = [_dot(row, values) for row in matrix]
    for a, b in pairs:
        results[a], results[b] = results[a] + results[b], results[a] - results[b]
    return results


def _mirrored(matrix: toom_cook.Matrix) -> list[tuple[int, int]]:
    """The pairs of rows that are equal but for some of their signs. No row is in two pairs."""
    pairs: list[tuple[int, int]] = []
    for a, b in combinations(range(len(matrix)), 2):
        alike = np.array_equal(abs(matrix[a]), abs(matrix[b]))
        some_signs = (matrix[a] - matrix[b]).any() and (matrix[a] + matrix[b]).any()
        if alike and some_signs and not any(a in pair or b in pair for pair in pairs):
            pairs.append((a, b))
    return pairs


def _dot(factors: toom_cook.Matrix, values: Sequence[Vector]) -> Vector:
    """LLVM drops a factor of 1. Such a term goes first, so that the others are multiply-adds."""
    terms = sorted(zip(factors.tolist(), values, strict=True), key=lambda term: term[0] != 1)
    first, *others = (value * factor for factor, value in terms if factor)
    return sum(others, first)
