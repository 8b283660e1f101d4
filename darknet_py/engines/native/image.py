"""How the caller's pixels reach the first layer."""

import math
from collections.abc import Iterator

import numpy as np

from ...cfg.graph import INPUT
from ...cfg.sections import Convolutional, Shape
from .calls import COLOURS, IMAGE_RUN, IMAGE_VARIANTS, Array, ConvolveImage, Copy, Output, require
from .planner import LEAST_WORK, TASKS_PER_THREAD, ByPixels, Planner, part_of, split
from .program import Call, Stage
from .tables import Window

FEW_CHANNELS = 4


class Image:
    """The usual first layer has a kernel of its own, which reads the pixels where they are.

    For any other, a first stage copies them. A convolution of few channels would spend its time on
    looking up taps. So its copy has real padding, in which a whole row of its kernel is one tap.
    """

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        channels, height, width = planner.layout.shapes[INPUT]
        self.shape = height, width, channels
        self.pixels = planner.program.image.first(math.prod(self.shape)).reshape(height, -1)
        self.first = planner.plan.graph.nodes[0]
        self.variant = self._variant()
        self.padded: Shape | None = None
        first = self.first.section
        wanted = channels <= FEW_CHANNELS and not self.variant
        if wanted and isinstance(first, Convolutional) and first.groups == first.dilation == 1:
            self.padded = Shape(channels, height + 2 * first.margin, width + 2 * first.margin)
            self.memory = planner.program.new_space().first(channels + self.padded.total)

    def _variant(self) -> tuple[int, int] | None:
        """If `ConvolveImage` can do the first layer: its stride, and the side of its pool."""
        section, (_, _, channels) = self.first.section, self.shape
        if not isinstance(section, Convolutional) or channels != COLOURS:
            return None
        variant = section.strides[0], self.planner.layout.pool_side(self.first.index)
        usual = (section.size, section.margin, section.dilation, section.groups) == (3, 1, 1, 1)
        square = section.strides[0] == section.strides[1]
        fits = variant in IMAGE_VARIANTS and self.first.shape.width >= IMAGE_RUN
        return variant if usual and square and fits else None

    def convolved(self, weights: Array, output: Output[Array, int]) -> ByPixels:
        """The first layer's work, if it has a `variant`."""
        assert self.variant
        planner, across = self.planner, self.first.shape.width
        stride, pool = self.variant
        row_length = across // pool

        def of_pixels(pixels: slice) -> Iterator[Call]:
            first_row, rest = divmod(pixels.start, row_length)
            require(not rest, "a call starts with a row")
            own = part_of(output, pixels)
            call = ConvolveImage(self.pixels, first_row, across, weights, planner.zeros, own)
            yield Call(call, (planner.processor.lanes, stride, pool))

        work = pool**2 * weights.size // planner.processor.lanes
        return ByPixels(output.map.shape[0], work, of_pixels, together=row_length)

    def copying(self) -> Stage:
        """The threads share it."""
        planner = self.planner
        target = self._copy().reshape(self.pixels.shape)
        count = min(TASKS_PER_THREAD * planner.threads, math.ceil(target.size / LEAST_WORK))
        for rows in split(len(target), count):
            yield [Call(Copy(self.pixels[rows], target[rows]), (planner.processor.lanes,))]

    def _copy(self) -> Array:
        height, width, channels = self.shape
        if not self.padded:
            return self.planner.layout.map(INPUT)[:, :channels]
        margin = (self.padded.width - width) // 2
        whole = self.memory[channels:].reshape(*self.padded[1:], channels)
        return whole[margin : margin + height, margin : margin + width]

    def by_rows(self, down: Window, across: Window) -> tuple[Array, Array]:
        """The padded image as a source whose rows overlap, and the table for these windows."""
        assert self.padded
        channels, height, width = self.padded
        shape = 2 + height * width - across.taps, across.taps * channels
        source = np.ndarray(shape, np.float32, self.memory, strides=(4 * channels, 4))
        windows = down._replace(margin=0), across._replace(taps=1, margin=0)
        return source, self.planner.table(self.padded, *windows)
