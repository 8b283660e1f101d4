"""Plants 30 label faults in BCCD's validation images, and sees where the report lists them."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from common import EXTERNAL, print_table

import darknet_py as dk
from darknet_py.datasets.dataset import Dataset
from darknet_py.datasets.labels import write_labels
from darknet_py.evaluation.losses import Losses
from darknet_py.evaluation.suspects import label_faults
from darknet_py.vision.boxes import iou_matrix, to_corners

PLANTED, LISTED = 30, 60


def plant(data: Path, seed: int) -> list[tuple[int, np.ndarray]]:
    """Half are deleted boxes, and half swapped classes. Returns each one's image and box."""
    split, random = Dataset.of(data).load("valid"), np.random.default_rng(seed)
    rows, chosen = split.rows.copy(), random.choice(len(split.rows), PLANTED, replace=False)
    rows[chosen[::2], 0] = -1
    rows[chosen[1::2], 0] = (rows[chosen[1::2], 0] + random.integers(1, 3, PLANTED // 2)) % 3
    for file, own in zip(split.label_files, np.split(rows, split.starts[1:-1]), strict=True):
        write_labels(file, own[own[:, 0] >= 0])
    images = np.searchsorted(split.starts, chosen, "right") - 1
    return list(zip(images.tolist(), rows[chosen, 1:], strict=True))


def trial(detector: dk.Detector, seed: int, pages: Path | None) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(shutil.copytree(EXTERNAL / "datasets/bccd", Path(scratch, "bccd")))
        planted = plant(data, seed)
        result = dk.evaluate(data, detector, report=pages and pages / f"seed{seed}")
    faults = [each.detection for each in label_faults(Losses(result), 2000)]
    images = np.array([each["image"] for each in faults])
    corners = to_corners(np.array([each["box"] for each in faults], float))
    ranks = np.full(PLANTED, np.inf)
    for number, (image, box) in enumerate(planted):
        same = (images == image) & (iou_matrix(to_corners(box[None]), corners)[0] > 0.5)
        ranks[number] = same.argmax() if same.any() else np.inf
    return {
        f"among the first {LISTED}": str(np.sum(ranks < LISTED)),
        "of them swapped classes": str(np.sum(ranks[1::2] < LISTED)),
        "listed at any place": str(np.sum(ranks < np.inf)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg")
    parser.add_argument("weights")
    parser.add_argument("--pages", type=Path, metavar="DIR", help="also write each report here")
    args = parser.parse_args()
    model = dk.Detector(args.cfg, args.weights)
    print_table(
        f"Of {PLANTED}", {f"seed {seed}": trial(model, seed, args.pages) for seed in range(5)}
    )
