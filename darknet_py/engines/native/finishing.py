"""The end of most kernels: sums are finished and stored, as a `calls.Output` says."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from numpy.polynomial import Chebyshev, Polynomial

from . import calls
from .calls import CURVES
from .language import Code, Int, Matrix, Vector

# The coefficients of a polynomial that is within 2e-7 of 2^f, for |f| <= 1/2.
POWERS_OF_TWO = Chebyshev.interpolate(lambda f: 2**f, 5, [-0.5, 0.5]).convert(kind=Polynomial).coef

Store = Callable[[Int, Vector], None]  # takes a pixel and its sums
STRAIGHT = 2  # so many of CURVES come before the smooth ones


def tile_from(first: Int, end: Int, count: int) -> list[Int]:
    """`count` numbers from `first` on. Past the end, the last one repeats."""
    return [(first + row).at_most(end - 1) for row in range(count)]


def store_tile(
    code: Code,
    output: calls.Output[Matrix, Int],
    channel: Int,
    pixels: list[Int],
    sums: list[Vector],
) -> None:
    """In order. A smooth curve needs the registers, so for it the sums wait on the stack."""
    width = sums[0].width
    tile = list(zip(pixels, sums, strict=True))
    for straight in code.either(output.curve < STRAIGHT):
        if straight:
            for store in storing(code, output, channel, width, range(STRAIGHT)):
                for pixel, value in tile:
                    store(pixel, value)
            continue
        places, values = code.buffer(len(tile)), code.buffer(len(tile) * width)
        for row, (pixel, value) in enumerate(tile):
            (places + row).store_index(pixel)
            (values + row * width).store(value)
        for store in storing(code, output, channel, width, range(STRAIGHT, len(CURVES))):
            for turn in code.range(code.number(len(tile))):
                store((places + turn).load_index(), (values + turn * width).load(width))


def storing(
    code: Code,
    output: calls.Output[Matrix, Int],
    channel: Int,
    width: int,
    curves: Iterable[int] = range(len(CURVES)),
) -> Iterator[Store]:
    """Branch on the output's curve, and give each branch a function that finishes and stores."""
    for curve in code.cases(output.curve, curves):
        finish = [output.finish.at(row, channel).load(width) for row in range(3)]
        yield partial(_store, output, channel, CURVES[curve], finish)


def _store(
    output: calls.Output[Matrix, Int],
    channel: Int,
    curve: str,
    finish: list[Vector],
    pixel: Int,
    sums: Vector,
) -> None:
    bias, slope, cap = finish
    y = sums + bias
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
