"""Which layers share a stage, and which maps then never need to be whole.

A large map that one stage writes and the next reads has left the cache in between. So a task takes
its pixels through several layers, and keeps the maps between them in its own thread's memory:

    a 1x1 that widens --ring--> a depthwise layer --band--> a 1x1 that narrows
"""

import math
from itertools import pairwise
from typing import Any

from ...cfg.graph import Node
from ...cfg.sections import Convolutional, Layer, Maxpool, Sam
from .calls import PAIR
from .processor import TILE_ROWS, Processor
from .tables import Window, tile_windows, windows_of

WINOGRAD_FROM = {(1, 1): (16, 36), (2, 2): (32, 144)}  # by strides: the least channels and pixels
RING_FROM = 100_000  # floats of a map for each thread. Fewer stay in its cache anyway
LEAST_ROWS = 4  # of a ring for each thread, for each row that the next thread makes again


def winograd_pays(node: Node[Layer]) -> bool:
    """With few channels or pixels, the transforms cost more than they save."""
    section, channels = node.section, node.inputs[0].channels
    if not isinstance(section, Convolutional) or section.strides not in WINOGRAD_FROM:
        return False
    least_channels, least_pixels = WINOGRAD_FROM[section.strides]
    plain = (section.size, section.dilation, section.groups) == (3, 1, 1) and channels % PAIR == 0
    return plain and channels >= least_channels and math.prod(node.shape.size) >= least_pixels


def pools_by_tiles(conv: Node[Any], processor: Processor) -> bool:
    """Whether Winograd's kernel takes all its filters, in tiles that 2x2 windows fill."""
    if not winograd_pays(conv) or conv.shape.channels % processor.winograd_width:
        return False
    stride = conv.section.strides[0]
    return all(window.stride % (2 * stride) == 0 for window in tile_windows(conv))


def has_enough_pixels(node: Node[Layer], threads: int) -> bool:
    """Whether sharing out the pixels keeps every thread busy."""
    return math.prod(node.shape.size) >= 2 * TILE_ROWS * threads


def _is_direct(node: Node[Layer]) -> bool:
    """Whether it is a convolution of one group, by the plain sum."""
    section = node.section
    return isinstance(section, Convolutional) and section.groups == 1 and not winograd_pays(node)


class Chains:
    """Its attributes hold the numbers of layers."""

    def __init__(
        self,
        working: list[Node[Layer]],
        readers: dict[int, list[int]],
        processor: Processor,
        threads: int,
    ) -> None:
        """`working` are the layers that have work to do, and `readers` the readers of each map."""
        self.processor, self.threads = processor, threads
        neighbours = list(pairwise(working))
        self.private = {  # only the next layer reads their maps
            maker.index
            for maker, reader in neighbours
            if readers[maker.index] == [reader.index] and has_enough_pixels(maker, threads)
        }
        self.leading = {  # they start a stage in any case, and can be made ahead with their reader
            node.index
            for node in working
            if node.index in self.private and _is_direct(node) and not node.is_pointwise
        }
        self.rings = {  # each with its reader's window down the map
            maker.index: window
            for maker, reader in neighbours
            if self._gains_as_ring(maker) and (window := self._ring(maker, reader))
        }
        joined = [(maker, reader) for maker, reader in neighbours if self._joins(maker, reader)]
        self.joining = {reader.index for _, reader in joined}  # they share the stage before
        self.bands = [maker.index for maker, reader in joined if self._is_band(maker, reader)]

    def _gains_as_ring(self, maker: Node[Layer]) -> bool:
        """Unless it follows a leading layer, its source must then be whole, and not a band."""
        if maker.index not in self.private or not _is_direct(maker):
            return False
        loses_band = maker.sources[0] in self.private - self.leading
        widens = maker.shape.total > maker.inputs[0].total
        return maker.shape.total >= RING_FROM * self.threads and (widens or not loses_band)

    def _joins(self, maker: Node[Layer], reader: Node[Layer]) -> bool:
        if maker.index in self.rings:
            return True
        if not reader.is_pointwise or winograd_pays(maker):  # its tasks are tiles, not pixels
            return False
        return reader.index not in self.rings or maker.index in self.leading

    def _is_band(self, maker: Node[Layer], reader: Node[Layer]) -> bool:
        can_write = isinstance(maker.section, Convolutional | Maxpool | Sam)
        can_read = reader.is_pointwise and _is_direct(reader)
        return maker.index in self.private and can_write and can_read

    def _ring(self, maker: Node[Layer], reader: Node[Any]) -> Window | None:
        """The reader's window, if it can read a ring and the threads would repeat few rows."""
        section = reader.section
        if winograd_pays(reader):
            # At stride 1, a row of tiles is too few to repay the transform of the kernels.
            only_tiles = reader.shape.channels % self.processor.winograd_width == 0
            if not only_tiles or section.strides[0] == 1:
                return None
            down, _ = tile_windows(reader)
        elif isinstance(section, Maxpool) or (
            isinstance(section, Convolutional) and reader.is_depthwise
        ):
            down, _ = windows_of(reader)
        else:
            return None
        rows = maker.shape.height // self.threads
        enough = rows >= LEAST_ROWS * down.overlap and down.outputs >= 2 * self.threads
        return down if enough else None
