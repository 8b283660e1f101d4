"""Lays a convolution's weights out as the kernels read them."""

import math
from typing import NamedTuple

import numpy as np

from ..plan import Filters
from .calls import Array
from .memory import allocate
from .planner import split
from .processor import Processor


class Blocks(NamedTuple):
    """A row of weights for each block of `width` filters, with those filters side by side."""

    weights: Array
    width: int
    filters: slice
    channels: slice  # of the source
    tiled: bool  # by channel and then tap, for Winograd's method; else by tap and then channel

    def split(self, ways: int) -> list["Blocks"]:
        """Into up to so many runs of whole blocks."""
        first, width = self.filters.start, self.width
        parts = []
        for rows in split(len(self.weights), ways):
            filters = slice(first + rows.start * width, first + rows.stop * width)
            parts.append(self._replace(weights=self.weights[rows], filters=filters))
        return parts


def pack(
    filters: Filters, processor: Processor, groups: int = 1, winograd: bool = False
) -> list[Blocks]:
    """In the usual case `filters` then views the packed weights, so the original can be freed."""
    kernel = filters.kernel
    per_group = len(kernel) // groups
    depth = kernel.shape[1]
    # Groups are merged until they fill whole vectors, with zeros for one another's channels.
    merged = min(math.lcm(per_group, processor.lanes) // per_group, groups)
    widest = processor.winograd_width if winograd else math.inf
    packed = []
    for group in range(0, groups, merged):
        members = min(merged, groups - group)
        first = group * per_group
        part = _block_diagonal(kernel[first:][: members * per_group], members)
        channels = slice(group * depth, (group + members) * depth)
        for segment, width in processor.segments(len(part), widest):
            tiled = width == widest
            weights, as_kernel = _side_by_side(part[segment], width, tiled)
            placed = slice(first + segment.start, first + segment.stop)
            packed.append(Blocks(weights, width, placed, channels, tiled))
    if len(packed) == groups == 1:
        filters.stored = as_kernel
    return packed


def _block_diagonal(kernel: Array, groups: int) -> Array:
    """The ungrouped kernel that does the same."""
    if groups == 1:
        return kernel
    count, depth, *size = kernel.shape
    whole = np.zeros((groups, count // groups, groups, depth, *size), np.float32)
    whole[range(groups), :, range(groups)] = kernel.reshape(groups, -1, depth, *size)
    return whole.reshape(count, groups * depth, *size)


def _side_by_side(kernel: Array, width: int, by_channel: bool) -> tuple[Array, Array]:
    """The kernel in blocks of `width` filters, and a view of those in the kernel's own order."""
    count, depth, *size = kernel.shape
    blocks = math.ceil(count / width)
    weights = allocate(blocks * width * kernel[0].size).reshape(blocks, -1)
    if by_channel:
        as_kernel = weights.reshape(blocks, depth, *size, width).transpose(0, 4, 1, 2, 3)
    else:
        as_kernel = weights.reshape(blocks, *size, depth, width).transpose(0, 4, 3, 1, 2)
    for block, target in enumerate(as_kernel):
        own = kernel[block * width :][:width]
        target[: len(own)] = own
    return weights, as_kernel
