"""The kernels, but for Winograd's. `calls` describes their arguments.

`width` is the number of channels that a kernel works on at a time.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

from numpy.polynomial import Chebyshev, Polynomial

from . import calls
from .calls import CURVES
from .language import Code, Int, Matrix, Vector
from .processor import TILE_ROWS

# The coefficients of a polynomial that is within 2e-7 of 2^f, for |f| <= 1/2.
POWERS_OF_TWO = Chebyshev.interpolate(lambda f: 2**f, 5, [-0.5, 0.5]).convert(kind=Polynomial).coef

Store = Callable[[Int, Vector], None]  # takes a pixel and its sums


def convolve(code: Code, call: calls.Convolve[Matrix, Int], width: int) -> None:
    """A convolution of any size and stride, as a matrix product that reads through a table.

        for each block of filters:                  its weights stay in the cache for all pixels
            for each 6 pixels:
                sums = 0                            6 x width, in registers
                for each tap and channel:
                    sums += inputs (6 x 1) * weights (1 x width)
                store the sums

    Meanwhile the next block and the next pixels are fetched, a little with each step.
    """
    count = code.variable(code.number(0))
    for place in code.range(call.chosen.columns):
        with code.when(call.chosen.at(0, place).load_index() >= 0):
            count.value += 1
    pace = code.number(width).divided_up(count.value.divided_up(TILE_ROWS) + 1) + 1

    for block in code.range(call.weights.rows):
        upcoming = code.variable(call.weights.at(block + 1))
        for first in code.range(count.value, TILE_ROWS):
            pixels = [call.chosen.at(0, place).load_index() for place in _tile(first, count.value)]
            sums = [code.variable(code.constant(0, width)) for _ in pixels]
            for tap in code.range(call.table.columns):
                inputs = [call.source.at(call.table.at(p, tap).load_index()) for p in pixels]
                weights = call.weights.at(block, tap * call.source.columns * width)
                next_pixels = inputs[-1] + call.source.pitch
                for channel in code.range(call.source.columns):
                    (next_pixels + channel * TILE_ROWS).prefetch(level=1)
                    weight = (weights + channel * width).load(width)
                    for total, row in zip(sums, inputs, strict=True):
                        total.value += (row + channel).broadcast(width) * weight
                    upcoming.value.prefetch(level=2)
                    upcoming.value += pace
            for store in storing(code, call.output, block * width, width):
                for pixel, total in zip(pixels, sums, strict=True):
                    store(pixel, total.value)


def choose(code: Code, call: calls.Choose[Matrix, Int], width: int) -> None:
    count = code.variable(code.number(0))
    for row in code.range(call.gates.rows):
        call.chosen.at(0, row).store_index(code.number(-1))
        passed = code.variable(code.number(0))
        for column in code.range(call.gates.columns, width):
            limits = call.limits.at(0, column).load(width)
            with code.when(call.gates.at(row, column).load(width).any_reaches(limits)):
                call.chosen.at(0, count.value).store_index(row)
                passed.value = code.number(1)
        count.value += passed.value


def depthwise(code: Code, call: calls.Depthwise[Matrix, Int], width: int) -> None:
    """As `convolve`, but each channel has inputs of its own, so they are loaded as vectors."""
    for first in code.range(call.table.rows, TILE_ROWS):
        pixels = _tile(first, call.table.rows)
        for channel in code.range(call.source.columns, width):
            sums = [code.variable(code.constant(0, width)) for _ in pixels]
            for tap in code.range(call.table.columns):
                weight = call.weights.at(tap, channel).load(width)
                for total, pixel in zip(sums, pixels, strict=True):
                    row = call.source.at(call.table.at(pixel, tap).load_index())
                    total.value += (row + channel).load(width) * weight
            for store in storing(code, call.output, channel, width):
                for pixel, total in zip(pixels, sums, strict=True):
                    store(pixel, total.value)


def pool(code: Code, call: calls.Pool[Matrix, Int], width: int) -> None:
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
    for pixel in code.range(call.first.rows):
        second = call.second.at(call.table.at(pixel).load_index())
        for channel in code.range(call.first.columns, width):
            own_factor, factor = (call.factors.at(row, channel).load(width) for row in (0, 1))
            own = call.first.at(pixel, channel).load(width) * own_factor
            both = own + (second + channel).load(width) * factor
            for store in storing(code, call.output, channel, width):
                store(pixel, own.where(factor.compare("==", 0), both))


def multiply(code: Code, call: calls.Multiply[Matrix, Int], width: int) -> None:
    for pixel in code.range(call.source.rows):
        for channel in code.range(call.source.columns, width):
            gate = code.variable(call.gate.at(pixel).broadcast(width))
            with code.when(call.gate.columns >= width):
                gate.value = call.gate.at(pixel, channel).load(width)
            for store in storing(code, call.output, channel, width):
                store(pixel, call.source.at(pixel, channel).load(width) * gate.value)


def shuffle(code: Code, call: calls.Shuffle[Matrix, Int], width: int) -> None:
    for pixel in code.range(call.target.rows):
        for channel in code.range(call.target.columns):
            row, column = (
                each.at(pixel, channel).load_index() for each in (call.rows, call.columns)
            )
            call.target.at(pixel, channel).store(call.source.at(row, column).load(1))


def _tile(first: Int, count: Int) -> list[Int]:
    """Six numbers from `first` on. Past the end the last one repeats, and is worked out again."""
    return [(first + row).at_most(count - 1) for row in range(TILE_ROWS)]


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
    # 2^f by a polynomial, in three parts that need not wait for one another.
    low, middle, high = (f * POWERS_OF_TWO[n + 1] + POWERS_OF_TWO[n] for n in (0, 2, 4))
    square = f * f
    return ((high * square + middle) * square + low) * rounded.shifted_bits(23)
