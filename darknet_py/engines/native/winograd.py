"""The kernels of Winograd's method, for 3x3 convolutions at stride 1 or 2.

The map is cut into tiles of up to 6x6 outputs. Transformed by `toom_cook`'s matrices, down and
across, a tile's convolution is one multiply at each of its 8x8 points, where the plain sum takes
324. Over all channels and filters, each point is then a matrix product of its own:

    sums[point] (tiles x filters) = transformed[point] (tiles x channels) @ kernels[point]

Transformed kernels would take seven times the memory, and reading them would take longer than
making them. So they are made as they are needed, a few at a time, and never leave the cache.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from . import calls, toom_cook
from .kernels import storing
from .language import Code, Int, Matrix, Pointer, Variable, Vector
from .memory import LINE
from .processor import winograd_rows
from .toom_cook import Transforms

UNROLLED = 4  # channels in one turn of the innermost loop

Multiplying = calls.MultiplyTiles[Matrix, Int]


def transform_tiles(
    code: Code, call: calls.TransformTiles[Matrix, Int], width: int, stride: int
) -> None:
    """For each tile and chunk of channels: transform its rows into `halfway`, then the columns."""
    tiles, row_length = call.tiles, call.tiles.points_across
    for tile in code.range(tiles.sizes.rows):
        down, across = (tiles.sizes.at(tile, axis).load_index() for axis in (0, 1))
        for chunk in code.range(call.source.columns.divided_up(call.chunk)):
            first = chunk * call.chunk
            depth = (call.source.columns - first).at_most(call.chunk)

            for matrices in _by_size(code, across, stride):
                count = len(matrices.into)
                for y in code.range(toom_cook.points(down, stride)):
                    entries = [tiles.inputs.at(tile, y * row_length + x) for x in range(count)]
                    inputs = [call.source.at(each.load_index(), first) for each in entries]
                    targets = [call.halfway.at(y * row_length + x) for x in range(count)]
                    _transform(code, matrices.into, inputs, targets, depth, width)

            for matrices in _by_size(code, down, stride):
                for x in code.range(toom_cook.points(across, stride)):
                    points = [row_length * y + x for y in range(len(matrices.into))]
                    inputs = [call.halfway.at(point) for point in points]
                    rows = [chunk * tiles.inputs.columns + point for point in points]
                    targets = [call.transformed.at(row, tile * call.chunk) for row in rows]
                    _transform(code, matrices.into, inputs, targets, depth, width)


def multiply_tiles(code: Code, call: Multiplying, width: int, stride: int) -> None:
    """The products at every point, and the way back to pixels.

    for each block of filters:
        for each chunk of channels:
            for each row of points:
                transform the kernels for that row          small enough for the first cache
                for each point of the row:
                    sums[point] += transformed[point] @ kernels[point]
        for each tile:
            transform its sums back, and store them
    """
    tiles = call.tiles
    for block in code.range(call.weights.rows):
        for chunk in code.range(call.channels.divided_up(call.chunk)):
            depth = (call.channels - chunk * call.chunk).at_most(call.chunk)
            weights = call.weights.at(block, chunk * call.chunk * 9 * width)
            upcoming = code.variable(weights + depth * 9 * width)
            for y in code.range(tiles.points_down):
                _transform_kernels(code, call, weights, y, depth, width, stride)
                for x in code.range(tiles.points_across):
                    _multiply_point(code, call, chunk, y, x, depth, upcoming, width)
        for tile in code.range(tiles.sizes.rows):
            _transform_back(code, call, tile, block * width, width, stride)


def _transform_kernels(
    code: Code, call: Multiplying, weights: Pointer, y: Int, depth: Int, width: int, stride: int
) -> None:
    """Mix each kernel's three rows into one for the points of row `y`, then transform that."""
    mix = [call.mixes.at(y, row).broadcast(width) for row in range(3)]
    for matrices in _by_size(code, call.tiles.across, stride):
        for channel in code.range(depth):
            taps = [(weights + (channel * 9 + tap) * width).load(width) for tap in range(9)]
            row = [taps[x] * mix[0] + taps[3 + x] * mix[1] + taps[6 + x] * mix[2] for x in range(3)]
            for x, value in enumerate(_times(matrices.mix, row)):
                call.kernels.at(x, channel * width).store(value)


def _multiply_point(
    code: Code,
    call: Multiplying,
    chunk: Int,
    y: Int,
    x: Int,
    depth: Int,
    upcoming: Variable[Pointer],
    width: int,
) -> None:
    """The matrix product at one point, in near equal groups of tiles."""
    most = winograd_rows(code.lanes)
    point = y * call.tiles.points_across + x
    first, count = (call.users.at(point, column).load_index() for column in (0, 1))
    transformed_row, kernels = chunk * call.users.rows + point, call.kernels.at(x)
    tile, end = code.variable(first), first + count
    for _ in code.repeat(lambda: tile.value < end):
        left = end - tile.value
        group = left.divided_up(left.divided_up(most))
        inputs = call.transformed.at(transformed_row, tile.value * call.chunk)
        targets = call.sums.at(point, tile.value * width)
        earlier = targets.where(chunk >= 1, call.zeros.start)
        for rows in code.cases(group, range(1, most + 1)):
            sums = [code.variable((earlier + row * width).load(width)) for row in range(rows)]
            starts = [inputs + call.chunk * row for row in range(rows)]
            next_group = inputs + call.chunk * rows
            for channels in code.runs(depth, UNROLLED):
                for channel in channels:
                    kernel = (kernels + channel * width).load(width)
                    for start, total in zip(starts, sums, strict=True):
                        total.value += (start + channel).broadcast(width) * kernel
                for offset in range(0, rows * len(channels), LINE):
                    (next_group + channels[0] * rows + offset).prefetch(level=1)
                upcoming.value.prefetch(level=2)
                upcoming.value += call.pace * len(channels)
            for row, total in enumerate(sums):
                (targets + row * width).store(total.value)
        tile.value += group


def _transform_back(
    code: Code, call: Multiplying, tile: Int, first_filter: Int, width: int, stride: int
) -> None:
    """A tile's columns go into the first half of `halfway`, and their rows into the second."""
    tiles, row_length = call.tiles, call.tiles.points_across
    down, across = (tiles.sizes.at(tile, axis).load_index() for axis in (0, 1))
    second_half = call.users.rows
    for place in code.range(tiles.outputs.columns):  # they arrive during the transforms
        pixel = tiles.outputs.at(tile, place).load_index()
        for offset in range(0, width, LINE):
            call.output.map.at(pixel, first_filter + offset).prefetch(level=1)
            call.output.residual.at(pixel, first_filter + offset).prefetch(level=1)

    for matrices in _by_size(code, down, stride):
        size, count = matrices.back.shape
        for x in code.range(toom_cook.points(across, stride)):
            sums = [call.sums.at(row_length * y + x, tile * width) for y in range(count)]
            targets = [call.halfway.at(row_length * y + x) for y in range(size)]
            _transform(code, matrices.back, sums, targets, code.number(width), code.lanes)

    for matrices in _by_size(code, across, stride):
        size, count = matrices.back.shape
        for y in code.range(down):
            sums = [call.halfway.at(y * row_length + x) for x in range(count)]
            targets = [call.halfway.at(second_half + y * tiles.across + x) for x in range(size)]
            _transform(code, matrices.back, sums, targets, code.number(width), code.lanes)

    for store in storing(code, call.output, first_filter, width):
        for y in code.range(down):
            for column in code.range(across):
                place = y * tiles.across + column
                pixel = tiles.outputs.at(tile, place).load_index()
                store(pixel, call.halfway.at(second_half + place).load(width))


def _by_size(code: Code, size: Int, stride: int) -> Iterator[Transforms]:
    """Branch on a tile's size, so that each matrix is written into the code as constants."""
    for known in code.cases(size, range(1, toom_cook.LARGEST[stride] + 1)):
        yield toom_cook.transforms(known, stride)


def _transform(
    code: Code,
    matrix: toom_cook.Matrix,
    inputs: list[Pointer],
    targets: list[Pointer],
    channels: Int,
    width: int,
) -> None:
    """targets = matrix @ inputs, for each channel."""
    for channel in code.range(channels, width):
        values = [(each + channel).load(width) for each in inputs]
        for target, value in zip(targets, _times(matrix, values), strict=True):
            (target + channel).store(value)


def _times(matrix: toom_cook.Matrix, values: Sequence[Vector]) -> list[Vector]:
    """matrix @ values. The points p and -p differ only in signs, and so share half of the work."""
    matrix, values = matrix.copy(), list(values)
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
