"""Makes one training sample for a detector: a window of an image, or a mix of several."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from ..cfg.sections import BoxHead, Net
from ..vision.boxes import Floats, to_centres, to_corners
from ..vision.geometry import Size
from ..vision.pixels import Image
from .photometric import add_noise, blur, recolour

Sample = tuple[Image, Floats]  # with rows of class, centre x, centre y, width, height
Draw = Callable[[], Sample]  # gives another image of the dataset


@dataclass(frozen=True)
class BoxAugmenter:
    """Called with a sample, it gives that augmented at `size`, as the cfg's keys say."""

    net: Net
    head: BoxHead
    size: Size
    random: np.random.Generator

    def __call__(self, first: Sample, another: Draw) -> Sample:
        mosaic = self.net.mosaic or self.net.mixup >= 3
        mixup = self.net.mixup in (1, 2)
        if not (mosaic or mixup) or self.random.random() < 0.5:
            image, rows = self._tile(first)
        elif mosaic:
            image, rows = self._mosaic([first, another(), another(), another()])
        else:
            a, a_rows = self._tile(first)
            b, b_rows = self._tile(another())
            image = np.atleast_3d(cv2.addWeighted(a, 0.5, b, 0.5, 0))
            rows = np.vstack([a_rows, b_rows])
        image = blur(image, rows[:, 1:], self.net.blur, self.random)
        rows[:, 1:] = to_centres(rows[:, 1:]) / (self.size * 2)
        return add_noise(image, self.net.gaussian_noise, self.random), rows

    def _window(self, extent: Floats, corners: Floats) -> tuple[Floats, Floats]:
        """The top left and bottom right of what is cut from a source. Either may lie outside it."""
        random = self.random
        zoom = self.head.resize or 1
        if self.net.whole_box_crop:
            room = [corners[:, :2].min(0), extent - corners[:, 2:].max(0)] if len(corners) else 0
            inward = random.random((2, 2)) * room * (random.random() < 0.5)
        else:
            inward = random.uniform(-1, 1, (2, 2)) * self.head.jitter
            least = (1 - max(zoom, 1 / zoom)) / 2
            most = max(1 - 1 / zoom, 0) / 2
            inward = np.minimum(inward + random.uniform(least, most, (2, 1)), 0.45) * extent
        low = inward[0]
        high = extent - inward[1]
        if self.net.letter_box:
            shape = high - low if self.net.whole_box_crop else extent
            padding = ((shape / self.size).max() * np.array(self.size) - shape) / 2
            low = low - padding
            high = high + padding
        return low, high

    def _tile(self, sample: Sample, cut: Floats | None = None, side: Size = (0, 0)) -> Sample:
        """The augmented image with its boxes as pixel corners, or its part on one side of `cut`."""
        source, rows = sample
        extent = np.array(source.shape[1::-1], float)
        canvas = np.array(self.size, float)
        corners = to_corners(rows[:, 1:]) * np.tile(extent, 2)
        low, high = self._window(extent, corners)
        scale = canvas / (high - low)
        shift = -low * scale
        if self.net.flip and self.random.random() < 0.5:
            scale[0] = -scale[0]
            shift[0] = canvas[0] - shift[0]
        if cut is not None:
            # A tile shows the corner of its image that faces the cut, less any padding there.
            start, end = np.sort([shift, shift + extent * scale], 0).clip(0, canvas)
            tile = np.where(side, canvas - cut, cut)
            shift -= np.where(side, start, end - tile).clip(0, canvas - tile)
            canvas = tile

        # Pixel centres lie half a pixel inside the coordinates that boxes use.
        warp = np.column_stack([np.diag(scale), shift + (scale - 1) / 2])
        fill = (127.5,) * 4 if self.net.letter_box else cv2.mean(source[::8, ::8])
        image = cv2.warpAffine(source, warp, canvas.astype(int).tolist(), borderValue=fill)
        moved = np.sort(corners.reshape(-1, 2, 2) * scale + shift, 1).clip(0, canvas)
        visible = (moved[:, 1] - moved[:, 0]).min(1, initial=np.inf) >= 1
        rows = np.column_stack([rows[:, 0], moved.reshape(-1, 4)])[visible]
        return recolour(np.atleast_3d(image), self.net, self.random), rows

    def _mosaic(self, samples: list[Sample]) -> Sample:
        cut = np.round(self.random.uniform(0.2, 0.8, 2) * self.size)
        sides = (0, 0), (1, 0), (0, 1), (1, 1)
        tiles = [self._tile(sample, cut, side) for sample, side in zip(samples, sides, strict=True)]
        for (_, rows), side in zip(tiles, sides, strict=True):
            rows[:, 1:] += np.tile(cut * side, 2)
        images = [image for image, _ in tiles]
        joined = np.vstack([np.hstack(images[:2]), np.hstack(images[2:])])
        return joined, np.vstack([rows for _, rows in tiles])
