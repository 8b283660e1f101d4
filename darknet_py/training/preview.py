"""Pictures of the first batches, as the network would get them."""

from pathlib import Path

import numpy as np

from ..datasets.dataset import AnyData, Dataset
from ..files import StrPath
from ..models.model import AnyCfg, Model
from ..outputs import Outputs
from ..vision.detections import Detections
from ..vision.draw import draw
from ..vision.images import write_image
from .auto import read_job
from .loader import Loader

ACROSS, PER_SHEET = 4, 12


def preview(
    data: AnyData,
    cfg: AnyCfg,
    out: StrPath,
    sheets: int = 4,
    seed: int = 0,
    overwrite: bool = False,
    auto: bool = False,
    epochs: int | None = None,
) -> list[Path]:
    """Write `sheets` pictures to the folder `out`, and return their paths."""
    job = read_job(Dataset.of(data), Model.of(cfg), auto, epochs)
    loader = Loader(job.train, job.graph, seed)
    size = job.graph.net.shape.size
    paths = [Path(out, f"{job.graph.cfg.stem}_preview{sheet + 1}.jpg") for sheet in range(sheets)]
    outputs = Outputs("results", [*job.train.images, *job.valid.images], overwrite)
    outputs.claim(*paths)
    for sheet, path in enumerate(paths):
        tiles = []
        for number in range(sheet * PER_SHEET, (sheet + 1) * PER_SHEET):
            image, rows = loader.sample(number, size)
            if not job.graph.detects:
                rows = np.array([[rows.argmax(), 0.5, 0.5, 1, 1]])
            found = Detections(
                rows[:, 1:], np.ones(len(rows)), rows[:, 0].astype(int), size, job.names
            )
            picture = draw(
                image[..., 2::-1].copy() if image.shape[2] > 1 else image, found, scores=False
            )
            tiles.append(np.pad(picture, [(2, 2), (2, 2), (0, 0)], constant_values=255))
        strips = [np.hstack(tiles[i : i + ACROSS]) for i in range(0, PER_SHEET, ACROSS)]
        with outputs.writing(path) as draft:
            write_image(draft, np.vstack(strips))
    return paths
