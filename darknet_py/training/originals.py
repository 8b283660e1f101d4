"""The training images before augmentation: decoded no larger than needed, and kept if they fit."""

import mmap

import numpy as np

from ..cfg.graph import Graph
from ..datasets.split import Split
from ..vision.headers import JPEG_SUFFIXES
from ..vision.images import read_image
from ..vision.pixels import Image

KEPT_BYTES = 1 << 30


class Originals:
    """An image has the same pixels whether it was kept or not, so resuming stays exact."""

    def __init__(self, split: Split, graph: Graph, kept_bytes: int = KEPT_BYTES) -> None:
        self.images, self.channels = split.images, graph.net.channels
        is_jpeg = np.array([image.lower().endswith(JPEG_SUFFIXES) for image in split.images])
        spare = np.log2(_surplus(split, graph)).clip(0, 3).astype(int)
        self.reductions = np.where(is_jpeg & (self.channels != 4), 2**spare, 1)
        self.sizes = -(-split.sizes // self.reductions[:, None])

        # One flag for each image, then the pixels. Forked workers share this memory.
        lengths = self.sizes.prod(1) * self.channels
        self.ends = len(split) + lengths.cumsum()
        self.store = None
        if self.ends[-1] <= kept_bytes:
            self.store = np.frombuffer(mmap.mmap(-1, int(self.ends[-1])), np.uint8)

    def __getitem__(self, index: int) -> Image:
        """It must not be written to."""
        width, height = self.sizes[index]
        shape = height, width, self.channels
        if self.store is None:
            return self._read(index)
        kept = self.store[self.ends[index] - np.prod(shape) : self.ends[index]].reshape(shape)
        if not self.store[index]:
            image = self._read(index)
            if image.shape != shape:  # the file has changed since its header was read
                return image
            kept[:] = image
            self.store[index] = True
        return kept

    def _read(self, index: int) -> Image:
        return read_image(self.images[index], self.channels, int(self.reductions[index]))


def _surplus(split: Split, graph: Graph) -> Image:
    """How many times larger each image is than the largest input that is made from it."""
    net = graph.net
    if not graph.detects:
        return split.sizes.min(1) / max(
            net.max_crop or 2 * net.width, net.min_crop, *net.shape.size
        )
    ratios = split.sizes / net.shape.size / max(graph.largest_growth, 1)
    return ratios.max(1) if net.letter_box else ratios.min(1)
