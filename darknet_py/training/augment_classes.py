"""Makes one training sample for a classifier."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..cfg.sections import Net
from ..vision.geometry import Size
from .augment import Draw, Sample
from .photometric import add_noise, blur, recolour
from .schedule import either_way


@dataclass(frozen=True)
class ClassAugmenter:
    """Its samples carry one row: the target probability of each class."""

    net: Net
    classes: int
    size: Size
    random: np.random.Generator

    def __call__(self, first: Sample, another: Draw) -> Sample:
        net, random = self.net, self.random
        image, target = self._crop(first)
        # Darknet's mixup=2, 3 and 4 stand for cutmix, mosaic and both.
        kinds = {"mixup": net.mixup == 1, "cutmix": net.cutmix or net.mixup in (2, 4)}
        kinds["mosaic"] = net.mosaic or net.mixup >= 3
        if any(kinds.values()) and random.random() < 0.5:
            allowed = [kind for kind in kinds if kinds[kind]]
            shares = self._shares(allowed[random.choice(len(allowed))])
            parts = [(image, target), *(self._crop(another()) for _ in shares[1:])]
            weighted = list(zip(parts, shares, strict=True))
            image = np.sum([part[0] * share for part, share in weighted], 0).astype(np.uint8)
            target = np.sum([part[1] * share.mean() for part, share in weighted], 0)
        centre = np.array([[0.25, 0.25, 0.75, 0.75]]) * (self.size * 2)
        return add_noise(blur(image, centre, net.blur, random), net.gaussian_noise, random), target

    def _shares(self, kind: str) -> list[np.ndarray]:
        """How much each image of a mix gives to each pixel."""
        if kind == "mixup":
            return [np.array(0.5)] * 2
        x = np.linspace(0, 1, self.size[0])[:, None]
        y = np.linspace(0, 1, self.size[1])[:, None, None]
        across, down = self.random.uniform(0.2, 0.8, 2)
        if kind == "mosaic":
            return [a & b for a in (x < across, x >= across) for b in (y < down, y >= down)]
        left, top = self.random.random(2) * (1 - across, 1 - down)
        patch = (x >= left) & (x < left + across) & (y >= top) & (y < top + down)
        return [~patch, patch]

    def _crop(self, sample: Sample) -> Sample:
        (source, rows), net, random = sample, self.net, self.random
        extent = np.array(source.shape[1::-1])
        canvas = np.array(self.size)
        stretch = np.array([1 / either_way(random, net.aspect), 1])
        short_side = random.uniform(
            *sorted([net.min_crop or canvas[0], net.max_crop or 2 * canvas[0]])
        )
        scale = stretch * short_side / (extent * stretch).min()
        centre = (extent - 1) / 2 + random.uniform(-0.5, 0.5, 2) * (extent - canvas / scale).clip(0)
        if net.flip and random.random() < 0.5:
            scale[0] *= -1
        turn = (
            cv2.getRotationMatrix2D((0, 0), random.uniform(-net.angle, net.angle), 1)[:, :2] * scale
        )
        warp = np.column_stack([turn, (canvas - 1) / 2 - turn @ centre])
        image = cv2.warpAffine(source, warp, self.size, borderMode=cv2.BORDER_REPLICATE)
        target = np.full((1, self.classes), net.label_smooth_eps / max(self.classes - 1, 1))
        target[0, int(rows[0, 0])] = 1 - net.label_smooth_eps
        return recolour(np.atleast_3d(image), net, random), target
