"""The options of `edit` that need more than the cfg: the classes, and anchors fitted to data."""

from collections.abc import Sequence

import numpy as np

from .. import limits
from ..cfg.datafile import class_numbers
from ..cfg.edit.anchors import with_anchors, yolo_heads
from ..cfg.resolve import resolve
from ..cfg.syntax import Cfg
from ..datasets.anchors import Coverage, box_sizes, fit_anchors
from ..datasets.dataset import Dataset
from ..errors import DarknetError
from ..files import StrPath
from ..models.names import Classes, Names, former_classes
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


def edited_classes(
    old: Classes, names: Names, total: int | None, keep: Sequence[str]
) -> tuple[Classes, list[int]]:
    """The new classes, and the old number of each, or -1."""
    new = old
    if names is not None:
        new = Classes.given(names, total)
    elif total is not None and total != old.total:
        new = Classes(total)
    if not 0 < new.total <= limits.CLASSES:
        raise DarknetError(f"a model needs 1 to {limits.CLASSES:,} classes, not {new.total}")
    former = former_classes(old, new)
    if not keep:
        return new, former
    labels = new.labels
    chosen = class_numbers(keep, labels)
    kept = new._replace(total=len(chosen), names=[labels[each] for each in chosen])
    return kept, [former[each] for each in chosen]
