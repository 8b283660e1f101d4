"""Rewrites a convolution so that it also does the 2x2 pool after it.

The kernel keeps the largest of four sums, and finishes only that one. If the filters fill just half
a vector, the other half works out the pixel to the right, which reads nearly the same inputs.
"""

from typing import NamedTuple

import numpy as np

from ..plan import Filters
from .calls import POOLED, POOLED_IN_HALVES, Array
from .tables import Window


class Pooling(NamedTuple):
    """The convolution's filters and its window across, and the table's rows for a pool's window."""

    filters: Filters
    across: Window
    rows: int

    @classmethod
    def of(cls, filters: Filters, across: Window, lanes: int) -> Pooling:
        """The plain way, unless the filters leave half of a vector free."""
        if 2 * len(filters.bias) > lanes or not across.stride == across.dilation == 1:
            return cls(filters, across, POOLED)
        bias = np.pad(filters.bias, (0, lanes - len(filters.bias)))
        both = Filters(_in_halves(filters.kernel, lanes), bias)
        wider = Window(across.outputs // 2, across.taps + 1, 2, across.margin)
        return cls(both, wider, POOLED_IN_HALVES)

    def gathered(self, table: Array) -> Array:
        """The convolution's table, with the rows of each of the pool's windows together."""
        windows_across = self.across.outputs * 2 // self.rows
        windows = table.reshape(-1, 2, windows_across, table.shape[1] * self.rows // 2)
        return windows.swapaxes(1, 2).reshape(table.shape)


def _in_halves(kernel: Array, lanes: int) -> Array:
    """One column wider, with the filters at the left and then again at the right."""
    count, channels, height, width = kernel.shape
    both = np.zeros((2, lanes // 2, channels, height, width + 1), np.float32)
    both[0, :count, :, :, :-1] = both[1, :count, :, :, 1:] = kernel
    return both.reshape(lanes, channels, height, width + 1)
