"""Fits a cfg's anchors to a dataset, and shows the result."""

import numpy as np

from ..cfg.edit.anchors import with_anchors, yolo_heads
from ..cfg.resolve import resolve
from ..cfg.syntax import Cfg
from ..datasets.anchors import Coverage, box_sizes, fit_anchors
from ..datasets.dataset import Dataset
from ..files import StrPath
from ..outputs import Writer
from ..vision.charts import anchor_chart


def with_fitted_anchors(cfg: Cfg, data: StrPath, seed: int) -> tuple[Cfg, str, Writer]:
    """The new cfg, a report, and a function that draws the boxes and anchors in a file."""
    graph = resolve(cfg)
    before = [anchor for head in yolo_heads(graph) for anchor in head.section.own_anchors]
    sizes = box_sizes(Dataset.of(data).load("train"), graph.net.shape.size, graph.net.letter_box)
    after = fit_anchors(sizes, len(before), seed)
    chart = anchor_chart(sizes, np.array(before), np.array(after))
    report = (
        f"anchors, fitted to {len(sizes):,} boxes\n"
        f"  before: {Coverage.of(sizes, before)}\n"
        f"  after:  {Coverage.of(sizes, after)}"
    )
    return with_anchors(cfg, after), report, lambda path: path.write_bytes(chart)
