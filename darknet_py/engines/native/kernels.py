"""The kernels, but for Winograd's. `calls` describes their arguments.

`width` is the number of channels that a kernel works on at a time.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce

from numpy.polynomial import Chebyshev, Polynomial

from . import calls
from .calls import CURVES, RUN
from .language import Code, Int, Matrix, Pointer, Vector
from .processor import tile_pixels

# The coefficients of a polynomial that is within 2e-7 of 2^f, for |f| <= 1/2.
POWERS_OF_TWO = Chebyshev.interpolate(lambda f: 2**f, 5, [-0.5, 0.5]).convert(kind=Polynomial).coef

Store = Callable[[Int, Vector], None]  # takes a pixel and its sums


def convolve(code: Code, call: calls.Convolve[Matrix, Int], width: int, pooled: int) -> None:
    """A convolution of any size and stride, as a matrix product that reads through a table.

        for each block of filters:                  its weights stay in the cache for all pixels
            for each 6 pixels:
                sums = 0                            6 x width, in registers
                for each tap and channel:
                    sums += inputs (6 x 1) * weights (1 x width)
                store the sums, or the largest of each `pooled` of them

    Meanwhile the next block and the next pixels are fetched, a little with each step.
    """
    together = tile_pixels(code.lanes, width, pooled)
    wide = width > code.lanes  # else loads limit the speed, and prefetches count as loads
    count = call.used.start.load_index().at_most(call.chosen.columns)
    pace = code.number(width).divided_up(count.divided_up(together) + 1) + 1

    for block in code.range(call.weights.rows):
        upcoming = code.variable(call.weights.at(block + 1))
        for first in code.range(count, together):
            pixels = [call.chosen.at(0, n).load_index() for n in _tile(first, count, together)]
            rows = [pixel * pooled + part for pixel in pixels for part in range(pooled)]
            sums = [code.variable(code.constant(0, width)) for _ in rows]
            for tap in code.range(call.table.columns):
                inputs = [call.source.at(call.table.at(row, tap).load_index()) for row in rows]
                weights = call.weights.at(block, tap * call.source.columns * width)
                next_pixels = inputs[-1] + call.source.pitch
                for channels in code.runs(call.source.columns, 1 if wide else 4):
                    for channel in channels:
                        weight = (weights + channel * width).load(width)
                        for total, start in zip(sums, inputs, strict=True):
                            total.value += (start + channel).broadcast(width) * weight
                    if wide and pooled == 1:
                        (next_pixels + channels[0] * together).prefetch(level=1)
                    upcoming.value.prefetch(level=2)
                    upcoming.value += pace * len(channels)
            values = [total.value for total in sums]
            largest = [
                reduce(Vector.at_least, values[n : n + pooled]) for n in range(0, len(rows), pooled)
            ]
            if pooled == calls.POOLED_IN_HALVES:
                largest = [value.at_least(value.halves_swapped()) for value in largest]
            for store in storing(code, call.output, block * width, width):
                for pixel, value in zip(pixels, largest, strict=True):
                    store(pixel, value)


def choose(code: Code, call: calls.Choose[Matrix, Int], width: int) -> None:
    """Each row is written to the list, and stays there only if it passes."""
    count = code.variable(code.number(0))
    for row in code.range(call.gates.rows):
        call.chosen.at(0, count.value).store_index(row)
        passed = code.variable(code.number(0))
        for column in code.range(call.gates.columns, width):
            limits = call.limits.at(0, column).load(width)
            with code.when(call.gates.at(row, column).load(width).any_reaches(limits)):
                passed.value = code.number(1)
        count.value += passed.value
    call.used.start.store_index(count.value)


def gather(code: Code, call: calls.Gather[Matrix, Int], width: int) -> None:
    """In the order of the map. A NaN passes too."""
    anchors = call.limits.columns
    fields = call.found.columns - call.grid.columns
    for cell in code.range(call.slots.rows):
        for anchor in code.range(anchors):
            objectness = call.objectness.at(cell, anchor * call.spacing).load(1)
            with code.when(objectness.any_reaches(call.limits.at(0, anchor).load(1))):
                row = call.used.start.load_index().at_most(call.found.rows - 1)
                grid = call.grid.at(cell * anchors + anchor)
                _copy(call.slots.at(cell, anchor * fields), call.found.at(row), fields, width)
                _copy(grid, call.found.at(row, fields), call.grid.columns, 1)
                call.used.start.store_index(row + 1)


def copy(code: Code, call: calls.Copy[Matrix, Int], width: int) -> None:
    """Row by row."""
    for row in code.range(call.source.rows):
        _copy(call.source.at(row), call.target.at(row), call.source.columns, width)


def _copy(source: Pointer, target: Pointer, count: Int, width: int) -> None:
    for places in source.code.runs(count, width):
        (target + places[0]).store((source + places[0]).load(len(places)))


def depthwise(
    code: Code, call: calls.Depthwise[Matrix, Int], width: int, size: int, stride: int
) -> None:
    """Each channel has inputs of its own, so that loading them would take most of the time.

    But neighbours in a row of the map share theirs, and a run of them loads each only once:

        for each block of channels, and run of pixels:
            for each row of the kernel:
                for each input under that row:
                    add it, times a weight, to the sums of up to `size` pixels
            store the sums
    """
    span = calls.span(size, stride)
    for channel in code.range(call.source.columns, width):
        for run in code.range(call.runs.rows):
            first, end = (call.runs.at(run, column).load_index() for column in (0, 1))
            sums = [code.variable(code.constant(0, width)) for _ in range(RUN)]
            for row in code.range(call.weights.rows.divided_up(size)):
                weights = [
                    call.weights.at(row * size + x, channel).load(width) for x in range(size)
                ]
                for place in range(span):
                    pixel = call.inputs.at(run, row * span + place).load_index()
                    value = call.source.at(pixel, channel).load(width)
                    for number, total in enumerate(sums):
                        if 0 <= (tap := place - number * stride) < size:
                            total.value += value * weights[tap]
            for store in storing(code, call.output, channel, width):
                # Backwards, so that a short run's last pixel overwrites the sums past its end.
                for pixel, total in zip(_tile(first, end, RUN)[::-1], sums[::-1], strict=True):
                    store(pixel, total.value)


def pool(code: Code, call: calls.Pool[Matrix, Int], width: int) -> None:
    """The largest of each pixel's taps."""
    for pixel in code.range(call.table.rows):
        for channel in code.range(call.source.columns, width):
            largest = code.variable(code.constant(-math.inf, width))
            for tap in code.range(call.table.columns):
                row = call.table.at(pixel, tap).load_index()
                largest.value = largest.value.at_least(call.source.at(row, channel).load(width))
            call.target.at(pixel, channel).store(largest.value)


def sum_pixels(code: Code, call: calls.Total[Matrix, Int], width: int) -> None:
    """In runs of 128 pixels, since one long sum would lose the digits of its last terms."""
    source, run = call.source, 128
    for channel in code.range(source.columns, width):
        whole = code.variable(code.constant(0, width))
        for first in code.range(source.rows, run):
            part = code.variable(code.constant(0, width))
            for pixel in code.range((source.rows - first).at_most(run)):
                part.value += source.at(first + pixel, channel).load(width)
            whole.value += part.value
        for store in storing(code, call.output, channel, width):
            store(code.number(0), whole.value)


def add(code: Code, call: calls.Add[Matrix, Int], width: int) -> None:
    """A shortcut: each map times its factor, and then their sum."""
    for pixel in code.range(call.first.rows):
        second = call.second.at(call.table.at(pixel).load_index())
        for channel in code.range(call.first.columns, width):
            own_factor, factor = (call.factors.at(row, channel).load(width) for row in (0, 1))
            own = call.first.at(pixel, channel).load(width) * own_factor
            both = own + (second + channel).load(width) * factor
            for store in storing(code, call.output, channel, width):
                store(pixel, own.where(factor.compare("==", 0), both))


def multiply(code: Code, call: calls.Multiply[Matrix, Int], width: int) -> None:
    """A gate of one column serves every channel."""
    for pixel in code.range(call.source.rows):
        for channel in code.range(call.source.columns, width):
            gate = code.variable(call.gate.at(pixel).broadcast(width))
            with code.when(call.gate.columns >= width):
                gate.value = call.gate.at(pixel, channel).load(width)
            for store in storing(code, call.output, channel, width):
                store(pixel, call.source.at(pixel, channel).load(width) * gate.value)


def shuffle(code: Code, call: calls.Shuffle[Matrix, Int], width: int) -> None:
    """One value at a time, since no two need be neighbours."""
    for pixel in code.range(call.target.rows):
        for channel in code.range(call.target.columns):
            row, column = (
                each.at(pixel, channel).load_index() for each in (call.rows, call.columns)
            )
            call.target.at(pixel, channel).store(call.source.at(row, column).load(1))


def _tile(first: Int, end: Int, count: int) -> list[Int]:
    """`count` numbers from `first` on. Past the end, the last one repeats."""
    return [(first + row).at_most(end - 1) for row in range(count)]


def storing(
    code: Code, output: calls.Output[Matrix, Int], channel: Int, width: int
) -> Iterator[Store]:
    """Branch on the output's curve, and give each branch a function that finishes and stores."""
    for curve in code.cases(output.curve, range(len(CURVES))):
        finish = [output.finish.at(row, channel).load(width) for row in range(4)]
        yield partial(_store, output, channel, CURVES[curve], finish)


def _store(
    output: calls.Output[Matrix, Int],
    channel: Int,
    curve: str,
    finish: list[Vector],
    pixel: Int,
    sums: Vector,
) -> None:
    scale, bias, slope, cap = finish
    y = sums * scale + bias
    y = y.at_least(y * slope) if curve in ("plain", "capped") else _smooth(y, curve)
    if curve == "capped":
        y = y.at_most(cap)
    if curve != "plain":
        y += output.residual.at(pixel, channel).load(y.width)
    output.map.at(pixel, channel).store(y)


def _smooth(x: Vector, curve: str) -> Vector:
    e = _exp(x.at_most(20))  # from there on, each curve is flat or x itself
    if curve == "mish":  # x tanh(ln(1 + e)) = x n / (n + 2), where n = e (e + 2)
        n = e * (e + 2)
        return x * (n / (n + 2))
    logistic = e / (e + 1)
    return logistic if curve == "logistic" else x * logistic


def _exp(x: Vector) -> Vector:
    """e^x = 2^n 2^f, where n is whole and |f| <= 1/2. For x below 88."""
    x = x.at_least(-87)
    # Adding 1.5 * 2^23 rounds to a whole number, which then stands in the float's lowest bits.
    # With 127 more, these bits are the exponent of the float 2^n.
    rounder = 1.5 * 2**23 + 127
    rounded = x * (1 / math.log(2)) + rounder
    f = x * (1 / math.log(2)) - (rounded - rounder)
    power = x.code.constant(POWERS_OF_TWO[-1], x.width)
    for coefficient in POWERS_OF_TWO[-2::-1]:  # Horner's rule, for 2^f
        power = power * f + coefficient
    return power * rounded.shifted_bits(23)
