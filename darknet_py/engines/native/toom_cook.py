"""The matrices of Winograd's method along one axis, for a kernel of three taps.

A tile of `size` outputs is  back @ ((mix @ taps) * (into @ inputs)).  This takes one multiply for
each point, where the plain sum takes three for each output.

A smaller tile uses the first points of a larger one, with the same rows of `mix`. So tiles of
several sizes share their transformed kernels, and a map is covered with nothing to spare.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating[Any]]

FINITE_POINTS = 0, 1, -1, 2, -2, 0.5, -0.5  # they follow the point at infinity
STRIDES = 1, 2
LARGEST = 6  # outputs along a tile. Above that, float32 loses too many digits


class Transforms(NamedTuple):
    """For a tile's inputs, a kernel's taps, and the products."""

    into: Matrix  # (points, inputs)
    mix: Matrix  # (points, 3)
    back: Matrix  # (size, points)


def points(size: Any, stride: int) -> Any:
    """As many as the tile has inputs. `size` is an int, or in a kernel an `Int`."""
    return (size - 1) * stride + 3


@cache
def transforms(size: int, stride: int) -> Transforms:
    """For a tile of `size` outputs."""
    if stride == 1:
        return _toom_cook(size, taps=3)
    # At stride 2 the outer taps meet the even inputs only, as a kernel of two taps at stride 1.
    # The middle tap meets the odd inputs, one for each output. Their points take turns.
    even = _toom_cook(size, taps=2)
    count = points(size, stride)
    into, mix, back = np.zeros((count, count)), np.zeros((count, 3)), np.zeros((size, count))
    into[::2, ::2], mix[::2, ::2], back[:, ::2] = even
    into[1::2, 1::2] = np.eye(size)
    mix[1::2, 1] = 1
    back[:, 1::2] = np.eye(size)
    return Transforms(into, mix, back)


def _toom_cook(size: int, taps: int) -> Transforms:
    count = size + taps - 1

    def evaluation(terms: int) -> Matrix:
        """From a polynomial's coefficients to its values. That at infinity is the last one."""
        finite = np.vander(FINITE_POINTS[: count - 1], terms, increasing=True)
        return np.vstack([np.eye(terms)[-1], finite])

    interpolation = np.linalg.inv(evaluation(count)).round(12)
    return Transforms(interpolation.T, evaluation(taps), evaluation(size).T)
