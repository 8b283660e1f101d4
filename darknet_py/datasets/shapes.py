"""Generates the drawings that the bundled model learns from."""

import argparse
from pathlib import Path

import cv2
import numpy as np

from ..cfg.datafile import write_names
from ..files import StrPath, write_text
from ..vision.boxes import Floats, iou_matrix, to_centres
from ..vision.images import write_image
from ..vision.pixels import Image
from .labels import write_labels

NAMES = ["circle", "square", "triangle", "star", "cross"]
TILT = 0.4  # radians from upright


def _outline(name: str) -> Floats:
    """Corners within the unit circle."""
    if name == "cross":
        arm = np.array([0.95 - 0.3j, 0.95 + 0.3j, 0.3 + 0.3j])
        return np.concatenate([arm * 1j**turn for turn in range(4)]).view(float).reshape(-1, 2)
    count = {"circle": 40, "square": 4, "triangle": 3, "star": 10}[name]
    radii = np.resize([1, 0.42] if name == "star" else [1], count)
    points = radii * np.exp(
        2j * np.pi * ((np.arange(count) + 0.5 * (name == "square")) / count + 0.5)
    )
    return points.view(float).reshape(-1, 2)


def _background(random: np.random.Generator, width: int, height: int) -> Image:
    cells = random.integers(2, 7)
    blotches = random.normal(random.uniform(40, 215, 3), 25, (cells, cells, 3)).clip(0, 255)
    image = cv2.resize(blotches.astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)
    for _ in range(random.integers(4, 16)):
        path = random.uniform(0, (width, height)) + random.normal(0, width / 7, (3, 2)).cumsum(0)
        colour = random.integers(0, 256, 3).tolist()
        thickness = int(random.integers(1, 3))
        cv2.polylines(image, [path.astype(np.int32)], False, colour, thickness, cv2.LINE_AA)
    return image


def draw_scene(
    random: np.random.Generator, size: tuple[int, int], sides: tuple[float, float], tries: int = 30
) -> tuple[Image, Floats]:
    """A drawing and its label rows. Shapes are `sides` pixels across, and never overlap."""
    image = _background(random, *size)
    boxes = np.zeros((0, 4))
    labels: list[int] = []
    for side in sides[0] * (sides[1] / sides[0]) ** random.random(tries):
        label = int(random.integers(len(NAMES)))
        angle = np.pi / 2 + random.uniform(-TILT, TILT)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        centre = random.uniform(side / 2 + 1, np.subtract(size, side / 2 + 1))
        points = _outline(NAMES[label]) @ turn * side / 2 + centre
        box = np.concatenate([points.min(0), points.max(0)])[None]
        if iou_matrix(box, boxes).any():
            continue
        behind = image[int(centre[1]), int(centre[0])]
        colour = random.integers(0, 256, 3)
        while np.abs(colour - behind).sum() < 150:
            colour = random.integers(0, 256, 3)
        corners = np.rint((points - 0.5) * 16).astype(np.int32)
        cv2.fillPoly(image, [corners], colour.tolist(), cv2.LINE_AA, 4)
        boxes = np.concatenate([boxes, box])
        labels = [*labels, label]
    noisy = (image + random.normal(0, 3, image.shape)).clip(0, 255).astype(np.uint8)
    return noisy, np.column_stack([labels, to_centres(boxes) / (size * 2)])


def generate(
    folder: StrPath,
    train: int = 3000,
    valid: int = 200,
    size: tuple[int, int] = (384, 288),
    sides: tuple[float, float] = (20, 200),
    seed: int = 0,
) -> Path:
    """Write a dataset in Darknet's layout, and return its .data file."""
    folder = Path(folder)
    for part, (split, count) in enumerate({"train": train, "valid": valid}.items()):
        names = [f"images/{split}{number:05}.jpg" for number in range(count)]
        for number, name in enumerate(names):
            image, rows = draw_scene(np.random.default_rng([seed, part, number]), size, sides)
            write_image(folder / name, image)
            write_labels((folder / name).with_suffix(".txt"), rows)
        write_text(folder / f"{split}.txt", "".join(f"{name}\n" for name in names))
    write_names(folder / "shapes.names", NAMES)
    keys = f"classes = {len(NAMES)}\ntrain = train.txt\nvalid = valid.txt\nnames = shapes.names\n"
    write_text(folder / "shapes.data", keys)
    return folder / "shapes.data"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    print(generate(parser.parse_args().folder))
