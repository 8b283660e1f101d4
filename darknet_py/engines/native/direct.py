"""The kernels of convolutions by the plain sum. `width` is the number of filters in a block."""

import math
from functools import reduce

from . import calls
from .calls import COLOURS, IMAGE_RUN
from .finishing import store_tile, tile_from
from .language import Code, Int, Matrix, Pointer, Variable, Vector
from .memory import LINE
from .processor import TILE_ROWS, channels_per_turn, tile_pixels


def convolve(code: Code, call: calls.Convolve[Matrix, Int], width: int, pooled: int) -> None:
    """A convolution of any size and stride, as a matrix product that reads through a table.

        for each block of filters:                  its weights stay in the cache for all pixels
            for each 6 pixels:
                sums = 0                            6 x width, in registers
                for each tap and channel:
                    sums += inputs (6 x 1) * weights (1 x width)
                store the sums, or the largest of each `pooled` of them

    Meanwhile the next block is fetched, a little with each step.
    """
    together = tile_pixels(code.lanes, width, pooled)
    count = call.used.start.load_index().at_most(call.chosen.columns)
    for block in code.range(call.weights.rows):
        upcoming = _Upcoming(call.weights.at(block + 1), width, count.divided_up(together))
        for first in code.range(count, together):
            pixels = [call.chosen.at(0, n).load_index() for n in tile_from(first, count, together)]
            rows = [pixel * pooled + part for pixel in pixels for part in range(pooled)]
            sums = _Sums(code, len(rows), width)
            for tap in code.range(call.table.columns):
                inputs = [call.source.at(call.table.at(row, tap).load_index()) for row in rows]
                weights = call.weights.at(block, tap * call.source.columns * width)
                for channels in code.runs(
                    call.source.columns, channels_per_turn(code.lanes, width)
                ):
                    sums.add(inputs, weights, channels)
                    upcoming.fetch(len(channels))
            values = sums.values()
            largest = [
                reduce(Vector.at_least, values[n : n + pooled]) for n in range(0, len(rows), pooled)
            ]
            if pooled == calls.POOLED_IN_HALVES:
                largest = [value.at_least(value.halves_swapped()) for value in largest]
            store_tile(code, call.output, block * width, pixels, largest)


def pointwise(code: Code, call: calls.Pointwise[Matrix, Int], width: int) -> None:
    """As `convolve`, with one tap and no table. The next pixels are fetched meanwhile, too."""
    source, turn = call.source, channels_per_turn(code.lanes, width)
    for block in code.range(call.weights.rows):
        upcoming = _Upcoming(call.weights.at(block + 1), width, source.rows.divided_up(TILE_ROWS))
        for start in code.range(source.rows, TILE_ROWS):
            first = start.at_most(source.rows - TILE_ROWS)  # the last tile may repeat some pixels
            pixels = [first + row for row in range(TILE_ROWS)]
            inputs = [source.at(pixel) for pixel in pixels]
            sums = _Sums(code, TILE_ROWS, width)
            for channel in code.range(source.columns, turn):
                channels = [channel + offset for offset in range(turn)]
                sums.add(inputs, call.weights.at(block), channels)
                upcoming.fetch(turn)
                source.at(first + TILE_ROWS, channel * TILE_ROWS).prefetch(level=1)
            store_tile(code, call.output, block * width, pixels, sums.values())


def convolve_image(
    code: Code, call: calls.ConvolveImage[Matrix, Int], width: int, stride: int, pool: int
) -> None:
    """With only three channels, `convolve` would spend half of its time outside the sums.

    for each row, run of pixels in it, and block of filters:
        for each of the rows that are pooled:
            work out the run's sums, and keep the largest
        store them
    """
    row_length = call.across // pool
    for row in code.range(call.output.map.rows.divided_up(row_length)):
        for start in code.range(call.across, IMAGE_RUN):
            first = start.at_most(call.across - IMAGE_RUN)  # the last run may repeat some pixels
            pixels = [row * row_length + first // pool + n for n in range(IMAGE_RUN // pool)]
            for channel in code.range(call.weights.columns, width):
                largest = [code.variable(code.constant(-math.inf, width)) for _ in pixels]
                for part in code.range(code.number(pool)):
                    y = (call.first_row + row) * pool + part
                    sums = _sums_of_run(
                        code, call, y * stride, first * stride, channel, width, stride
                    )
                    for number, total in enumerate(sums):
                        kept = largest[number // pool]
                        kept.value = kept.value.at_least(total) if pool > 1 else total
                store_tile(code, call.output, channel, pixels, [each.value for each in largest])


def _sums_of_run(
    code: Code,
    call: calls.ConvolveImage[Matrix, Int],
    y: Int,
    x: Int,
    channel: Int,
    width: int,
    stride: int,
) -> list[Vector]:
    """The sums of a run, whose first window is centred on (x, y). Each input is loaded once."""
    sums = [code.variable(code.constant(0, width)) for _ in range(IMAGE_RUN)]
    span = calls.span(3, stride, IMAGE_RUN)
    for kernel_row in code.range(code.number(3)):
        row = y + kernel_row - 1
        with code.when(row >= 0), code.when(row < call.image.rows):
            start = call.image.at(row, (x - 1) * COLOURS)
            inputs = [start + place * COLOURS for place in range(span)]
            has_last = call.image.columns >= (x - 1 + span) * COLOURS
            inputs[0] = inputs[0].where(x >= 1, call.zeros.start)
            inputs[-1] = inputs[-1].where(has_last, call.zeros.start)
            for offset in range(0, IMAGE_RUN * stride * COLOURS, LINE):
                (start + call.image.pitch * stride + offset).prefetch(level=2)
            for colour in range(COLOURS):
                taps = [(kernel_row * 3 + tap) * COLOURS + colour for tap in range(3)]
                weights = [call.weights.at(tap, channel).load(width) for tap in taps]
                for place, pixel in enumerate(inputs):
                    add_to_run(sums, (pixel + colour).broadcast(width), place, weights, stride)
    return [total.value for total in sums]


def add_to_run(
    sums: list[Variable[Vector]], value: Vector, place: int, weights: list[Vector], stride: int
) -> None:
    """Add the input at that place in a row to the sums of the pixels whose windows cover it."""
    for number, total in enumerate(sums):
        if 0 <= (tap := place - number * stride) < len(weights):
            total.value += value * weights[tap]


class _Sums:
    """Those of some rows and one block of filters.

    A block of one register would load an input for each multiply, and loads would limit its speed.
    Where there are registers to spare, it loads two channels at once, and keeps two sums a filter.
    """

    def __init__(self, code: Code, rows: int, width: int) -> None:
        self.code, self.width = code, width
        self.paired = width == code.lanes == 16
        size = 2 * width if self.paired else width
        self.sums = [code.variable(code.constant(0, size)) for _ in range(rows)]

    def add(self, inputs: list[Pointer], weights: Pointer, channels: list[Int]) -> None:
        """For neighbouring channels. Each weight is loaded once, for all the rows."""
        together = 2 if self.paired else 1
        for first in range(0, len(channels), together):
            own = channels[first : first + together]
            weight, *second = ((weights + each * self.width).load(self.width) for each in own)
            if self.paired:
                weight = weight.paired(second[0] if second else self.code.constant(0, self.width))
            for total, start in zip(self.sums, inputs, strict=True):
                total.value += (start + own[0]).broadcast(weight.width, len(own)) * weight

    def values(self) -> list[Vector]:
        """A vector for each row."""
        return [each.value.pairs_added() if self.paired else each.value for each in self.sums]


class _Upcoming:
    """The next block of weights, which is fetched while this one serves so many tiles."""

    def __init__(self, start: Pointer, width: int, tiles: Int) -> None:
        self.place = start.code.variable(start)
        self.pace = start.code.number(width).divided_up(tiles + 1) + 1  # for each channel

    def fetch(self, channels: int) -> None:
        self.place.value.prefetch(level=2)
        self.place.value += self.pace * channels
