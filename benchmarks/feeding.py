"""What keeps a GPU waiting: the operations of a loss, and the speed of the loader.

Both run without a GPU. `--against DIR` also measures the older checkout in DIR, in the same run.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from common import EXTERNAL, ROOT, print_table
from torch.utils._python_dispatch import TorchDispatchMode

import darknet_py as dk
from darknet_py.training.job import Job
from darknet_py.training.loader import Loader

FRAMES, SAMPLES, BATCH = 100, 640, 16

aten = torch.ops.aten
# On a GPU the host waits for these: their result, or its shape, depends on the values.
WAITING = aten._local_scalar_dense, aten.nonzero, aten._unique2, aten.masked_select
INDEXING = aten.index, aten.index_put_, aten.index_put


class Counter(TorchDispatchMode):
    """Views launch nothing, and are not counted."""

    def __init__(self) -> None:
        super().__init__()
        self.operations = self.waits = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kind = function.overloadpacket
        masked = kind in INDEXING and any(i is not None and i.dtype == torch.bool for i in args[1])
        self.waits += kind in WAITING or masked
        self.operations += not function.is_view
        return function(*args, **(kwargs or {}))


def loss_counts(keys: dict[str, int]) -> Counter:
    """For one mini-batch of yolov4-tiny: the loss and its gradient by the heads' inputs."""
    net = dk.Darknet(dk.Darknet("yolov4-tiny").graph.cfg.with_values({0: keys}))
    maps = [torch.randn(8, 255, side, side, requires_grad=True) for side in (13, 26)]
    boxes = torch.rand(50, 4) * 0.4 + torch.tensor([0.3, 0.3, 0.02, 0.02])
    targets = torch.cat([torch.randint(8, (50, 2)).sort(0).values, boxes], 1)
    for _ in range(2):  # the first call may fill caches
        with Counter() as counter:
            sum(net.loss(maps, targets).values()).backward()
    return counter


def write_frames(folder: Path) -> None:
    """1080p JPEGs of photographs side by side. The large set lists them too often to be kept."""
    photos = sorted((EXTERNAL / "datasets/coco-sample/images").glob("*.jpg"))
    random = np.random.default_rng(0)
    for number in range(FRAMES):
        tiles = [cv2.resize(cv2.imread(str(each)), (960, 540)) for each in random.choice(photos, 4)]
        frame = np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])
        cv2.imwrite(str(folder / f"{number}.jpg"), frame, [cv2.IMWRITE_JPEG_QUALITY, 90])
        (folder / f"{number}.txt").write_text("0 .3 .3 .2 .2\n1 .6 .7 .1 .3\n")
    for name, times in {"small": 1, "large": 30}.items():
        (folder / f"{name}.txt").write_text("".join(f"{n}.jpg\n" for n in range(FRAMES)) * times)
        (folder / f"{name}.data").write_text(f"train = {name}.txt\nvalid = small.txt\n")


def rate(job: Job, workers: int) -> float:
    """Images per second, from a new loader. Without workers, it makes them itself."""
    loader, size = Loader(job.train, job.graph, 0), job.graph.net.shape.size
    started = time.perf_counter()
    if workers:
        from darknet_py.training.feeder import batches_ahead

        requests = [(range(n, n + BATCH), size) for n in range(0, 2 * SAMPLES, BATCH)]
        made = sum(
            len(each.images) for each in batches_ahead(loader, requests, workers, requests[0])
        )
    else:
        made = sum(1 for number in range(SAMPLES) if loader.sample(number, size))
    return made / (time.perf_counter() - started)


def measure(folder: Path) -> dict[str, str]:
    """For the darknet_py that is imported. Version 0.1.0 has no aligned loss and no workers."""
    current = (Path(dk.__file__).parent / "training/feeder.py").exists()
    column = {}
    for name, keys in [("Darknet's loss", {}), ("the aligned loss", {"aligned_slots": 8})][
        : 1 + current
    ]:
        counts = loss_counts(keys)
        column[f"{name}: operations, waits"] = f"{counts.operations}, {counts.waits}"
    cv2.setNumThreads(1)
    for name in ("small", "large"):
        job = Job.read(folder / f"{name}.data", "yolov4-tiny")
        column[f"{name} set, images/s on one core"] = f"{max(rate(job, 0) for _ in range(2)):.0f}"
        if current:
            one, two = (max(rate(job, workers) for _ in range(2)) for workers in (1, 2))
            column[f"{name} set, two workers against one"] = (
                f"{two:.0f} against {one:.0f}, {two / one:.2f}x"
            )
    return column


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="DIR")
    parser.add_argument("--frames", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.frames:
        sys.exit(print(json.dumps(measure(args.frames))))
    with tempfile.TemporaryDirectory() as scratch:
        write_frames(Path(scratch))
        columns = {}
        for name, checkout in {"older": args.against, "this": ROOT}.items():
            if checkout:
                command = [sys.executable, __file__, "--frames", scratch]
                printed = subprocess.check_output(
                    command, env=os.environ | {"PYTHONPATH": str(checkout)}
                )
                columns[name] = json.loads(printed)
        print_table("yolov4-tiny", columns)
