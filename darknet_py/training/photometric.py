"""Augmentation that changes pixels and leaves boxes where they are."""

import cv2
import numpy as np

from ..cfg.sections import Net
from ..vision.boxes import Floats
from ..vision.pixels import Image
from .schedule import either_way

LEVELS = np.arange(256)


def recolour(image: Image, net: Net, random: np.random.Generator) -> Image:
    """Shift the hue, and scale saturation and brightness, by the cfg's keys."""
    if (net.hue, net.saturation, net.exposure) == (0, 1, 1):
        return image
    hue = (LEVELS + round(180 * random.uniform(-net.hue, net.hue))) % 180
    saturation, value = (
        LEVELS * either_way(random, most) for most in (net.saturation, net.exposure)
    )
    table = np.stack([hue, saturation, value], 1).round().clip(0, 255).astype(np.uint8)
    if image.shape[2] == 1:
        return np.atleast_3d(cv2.LUT(image, table[:, 2].copy()))
    hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table[:, None])
    colour = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)
    return colour if image.shape[2] == 3 else np.dstack([colour, image[:, :, 3:]])


def blur(image: Image, corners: Floats, size: int, random: np.random.Generator) -> Image:
    """With equal odds: no blur, the background only, or the whole image. `corners` are pixels."""
    kind = random.integers(3) if size else 0
    if kind == 0:
        return image
    if kind == 2 and size > 1:
        smallest = (corners[:, 2:] - corners[:, :2]).min(initial=8 * size)
        kernel = int(min(size, smallest / 8)) // 2 * 2 + 1
        return np.atleast_3d(cv2.GaussianBlur(image, (kernel, kernel), 0))
    blurred = np.atleast_3d(cv2.GaussianBlur(image, (17, 17), 0))
    for x1, y1, x2, y2 in corners.round().astype(int):
        blurred[y1:y2, x1:x2] = image[y1:y2, x1:x2]
    return blurred


def add_noise(image: Image, deviation: int, random: np.random.Generator) -> Image:
    """To half of the images. `deviation` is on the scale of 0 to 255."""
    if not deviation or random.random() < 0.5:
        return image
    noise = random.standard_normal(image.shape, np.float32) * min(deviation, 127)
    return (image + noise).round().clip(0, 255).astype(np.uint8)
