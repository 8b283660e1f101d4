"""Batches of augmented samples. Sample number n is a function of the seed and n alone."""

from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..cfg.graph import Graph
from ..cfg.sections import BoxHead
from ..datasets.split import Split
from ..vision.geometry import Size
from .augment import BoxAugmenter, Sample
from .augment_classes import ClassAugmenter
from .originals import Originals
from .schedule import ORDER, SAMPLE, cool_down_start

TO_RGB = {3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}

Request = tuple[range, Size]  # sample numbers, and the size to make them at


class Batch(NamedTuple):
    """One mini-batch."""

    images: NDArray[np.uint8]  # (N, H, W, C), RGB
    targets: NDArray[np.float32]  # as `Darknet.loss` takes them


class Loader:
    """Makes the samples of one split for one network."""

    def __init__(self, split: Split, graph: Graph, seed: int) -> None:
        self.split, self.graph, self.seed = split, graph, seed
        self.head = graph.all(BoxHead)[-1].section if graph.detects else None
        self.originals = Originals(split, graph)

    def sample(self, number: int, size: Size) -> Sample:
        """Each pass over the list shows every image once, in a new order."""
        count = len(self.split)
        net = self.graph.net
        head = self.head
        if head and net.cool_down and number >= cool_down_start(net, count):
            net = replace(net, mosaic=False, mixup=0)
            head = replace(head, jitter=head.jitter / 3, resize=head.resize ** (1 / 3))
        random = np.random.default_rng([self.seed, SAMPLE, number])
        augment = (
            BoxAugmenter(net, head, size, random)
            if head
            else ClassAugmenter(net, self.graph.classes, size, random)
        )
        first = self._read(_order(self.seed, number // count, count)[number % count])
        image, rows = augment(first, lambda: self._read(int(random.integers(count))))
        return cv2.cvtColor(image, TO_RGB[net.channels]) if net.channels > 1 else image, rows

    def _read(self, index: int) -> Sample:
        return self.originals[index], self.split.labels(index)

    def batches(self, requests: Iterable[Request], workers: int) -> Generator[Batch]:
        """Each is made when it is asked for. Working ahead would stall torch's threads on a CPU."""
        with ThreadPoolExecutor(workers) as pool:
            for numbers, size in requests:
                yield self.collate(list(pool.map(partial(self.sample, size=size), numbers)))

    def collate(self, samples: list[Sample]) -> Batch:
        """A detector's rows get their image's number in front."""
        rows = [each for _, each in samples]
        if self.head:
            rows = [np.insert(each, 0, index, 1) for index, each in enumerate(rows)]
        return Batch(np.stack([image for image, _ in samples]), np.vstack(rows).astype(np.float32))


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> NDArray[np.intp]:
    return np.random.default_rng([seed, ORDER, epoch]).permutation(count)
