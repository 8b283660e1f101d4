"""Lays a convolution's weights out as the kernels read them."""

import math
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from ...pools import lasting_threads
from ..plan import Filters
from .calls import Array
from .memory import allocate
from .planner import split
from .processor import Processor

FLOATS_PER_THREAD = 250_000  # below which waking another thread costs more than it saves


class Blocks(NamedTuple):
    """A row of weights for each block of `width` filters, with those filters side by side."""

    weights: Array
    width: int
    filters: slice
    channels: slice  # of the source
    tiled: bool  # by channel and then tap, for Winograd's method; else by tap and then channel

    def split(self, ways: int) -> list[Blocks]:
        """Into up to so many runs of whole blocks."""
        first, width = self.filters.start, self.width
        parts = []
        for rows in split(len(self.weights), ways):
            filters = slice(first + rows.start * width, first + rows.stop * width)
            parts.append(self._replace(weights=self.weights[rows], filters=filters))
        return parts


def pack(
    filters: Filters,
    processor: Processor,
    groups: int = 1,
    winograd: bool = False,
    threads: int = 1,
) -> list[Blocks]:
    """The weights are multiplied by their scales.

    In the usual case `filters` then views them, so that the original can be freed.
    """
    kernel, scales = filters.factors()
    per_group = len(kernel) // groups
    depth = kernel.shape[1]
    # Groups are merged until they fill whole vectors, with zeros for one another's channels.
    merged = min(math.lcm(per_group, processor.lanes) // per_group, groups)
    widest = processor.winograd_width if winograd else math.inf
    packed = []
    for group in range(0, groups, merged):
        members = min(merged, groups - group)
        first = group * per_group
        own = slice(first, first + members * per_group)
        part, scale = _block_diagonal(kernel[own], members), scales[own]
        channels = slice(group * depth, (group + members) * depth)
        for segment, width in processor.segments(len(part), widest):
            tiled = width == widest
            weights, as_kernel = _side_by_side(part[segment], scale[segment], width, tiled, threads)
            placed = slice(first + segment.start, first + segment.stop)
            packed.append(Blocks(weights, width, placed, channels, tiled))
    if len(packed) == groups == 1:
        filters.store(as_kernel)
    return packed


def by_tap(filters: Filters, columns: int) -> Array:
    """A row for each tap and channel, and a column for each filter."""
    kernel = filters.kernel
    weights = allocate(kernel[0].size * columns).reshape(-1, columns)
    weights[:, : len(kernel)] = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
    return weights


def _block_diagonal(kernel: Array, groups: int) -> Array:
    """The ungrouped kernel that does the same."""
    if groups == 1:
        return kernel
    count, depth, *size = kernel.shape
    whole = np.zeros((groups, count // groups, groups, depth, *size), np.float32)
    whole[range(groups), :, range(groups)] = kernel.reshape(groups, -1, depth, *size)
    return whole.reshape(count, groups * depth, *size)


def _side_by_side(
    kernel: Array, scale: Array, width: int, by_channel: bool, threads: int
) -> tuple[Array, Array]:
    """The scaled kernel in blocks of `width` filters, and a view of it in the kernel's order."""
    ordered = kernel if by_channel else kernel.transpose(0, 2, 3, 1)
    count, *shape = ordered.shape
    blocks = math.ceil(count / width)
    weights = allocate(blocks * width * kernel[0].size).reshape(blocks, -1)

    def fill(rows: slice) -> None:
        scaled = np.zeros((width, *shape), np.float32)
        for block, target in enumerate(weights[rows], rows.start):
            own = slice(block * width, (block + 1) * width)
            used = len(scale[own])
            np.multiply(ordered[own], scale[own, None, None, None], out=scaled[:used])
            scaled[used:] = 0
            # numpy's is far slower.
            cv2.transpose(scaled.reshape(width, -1), target.reshape(-1, width))

    first, *others = split(blocks, min(math.ceil(weights.size / FLOATS_PER_THREAD), threads))
    jobs = [lasting_threads("native", threads - 1).submit(partial(fill, rows)) for rows in others]
    fill(first)
    for job in jobs:
        job.result()
    by_filter = np.moveaxis(weights.reshape(blocks, *shape, width), -1, 1)
    return weights, by_filter if by_channel else np.moveaxis(by_filter, -1, 2)
