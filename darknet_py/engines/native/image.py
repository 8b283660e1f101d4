"""Where the image lies, and the first stage, which copies the caller's pixels there."""

import math

import numpy as np

from ...cfg.graph import INPUT
from ...cfg.sections import Convolutional, Shape
from .calls import Array, Copy
from .planner import LEAST_WORK, TASKS_PER_THREAD, Planner, split
from .program import Call, Stage
from .tables import Window

FEW_CHANNELS = 4


class Image:
    """A convolution of few channels would spend its time on looking up taps. So it gets an image
    with real padding, in which a whole row of its kernel is one tap.
    """

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        channels, height, width = planner.layout.shapes[INPUT]
        first = planner.plan.graph.nodes[0].section
        self.padded: Shape | None = None
        few = channels <= FEW_CHANNELS
        if not (few and isinstance(first, Convolutional) and first.groups == first.dilation == 1):
            self.pixels = planner.layout.map(INPUT)[:, :channels].reshape(height, width, channels)
            return
        margin = first.margin
        self.padded = Shape(channels, height + 2 * margin, width + 2 * margin)
        self.memory = planner.program.new_space().first(channels + self.padded.total)
        whole = self.memory[channels:].reshape(*self.padded[1:], channels)
        self.pixels = whole[margin : margin + height, margin : margin + width]

    def stage(self) -> Stage:
        """The threads share the copying."""
        planner = self.planner
        target = self.pixels.reshape(len(self.pixels), -1)
        source = planner.program.image.first(target.size).reshape(target.shape)
        count = min(TASKS_PER_THREAD * planner.threads, math.ceil(target.size / LEAST_WORK))
        for rows in split(len(target), count):
            yield [Call(Copy(source[rows], target[rows]), (planner.processor.lanes,))]

    def by_rows(self, down: Window, across: Window) -> tuple[Array, Array]:
        """The padded image as a source whose rows overlap, and the table for these windows."""
        assert self.padded
        channels, height, width = self.padded
        shape = 2 + height * width - across.taps, across.taps * channels
        source = np.ndarray(shape, np.float32, self.memory, strides=(4 * channels, 4))
        windows = down._replace(margin=0), across._replace(taps=1, margin=0)
        return source, self.planner.table(self.padded, *windows)
