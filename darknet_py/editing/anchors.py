"""Fits a cfg's anchors to a dataset, and shows the result."""

from functools import partial
from pathlib import Path

import numpy as np

from ..cfg.datafile import DataFile
from ..cfg.edit.anchors import with_anchors, yolo_heads
from ..cfg.resolve import resolve
from ..cfg.syntax import Cfg
from ..datasets.anchors import Coverage, box_sizes, fit_anchors
from ..datasets.dataset import load_boxes
from ..files import StrPath
from ..outputs import Writer
from ..vision.boxes import Floats


def with_fitted_anchors(cfg: Cfg, data: StrPath, seed: int) -> tuple[Cfg, str, Writer]:
    """The new cfg, a report, and a function that draws the boxes and anchors in a file."""
    graph, file = resolve(cfg), DataFile.read(data)
    before = [anchor for head in yolo_heads(graph) for anchor in head.section.own_anchors]
    dataset = load_boxes(file, "train", file.count("classes") or graph.classes)
    sizes = box_sizes(dataset, graph.net.shape.size, graph.net.letter_box)
    after = fit_anchors(sizes, len(before), seed)
    draw = partial(_draw, sizes, np.array(before), np.array(after))
    report = (
        f"anchors, fitted to {len(sizes):,} boxes\n"
        f"  before: {Coverage.of(sizes, before)}\n"
        f"  after:  {Coverage.of(sizes, after)}"
    )
    return with_anchors(cfg, after), report, draw


def _draw(sizes: Floats, before: Floats, after: Floats, path: Path) -> None:
    from ..vision import plot  # no other edit needs OpenCV
    from ..vision.images import write_image

    reach = 1.05 * np.vstack([sizes, before, after]).max()
    chart = plot.Plot("Width (across) and height (up), in input pixels", (reach, reach), (720, 720))
    for label, points, colour, radius, thickness in (
        ("boxes", sizes, plot.GREY, 1, -1),
        ("old anchors", before, plot.BLUE, 7, 2),
        ("new anchors", after, plot.RED, 5, -1),
    ):
        chart.dots(points, colour, radius, thickness)
        chart.legend(label, colour)
    write_image(path, chart.image)
