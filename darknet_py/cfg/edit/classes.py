"""Changes the classes of a cfg."""

from ...errors import DarknetError, Problem
from ..resolve import resolve
from ..sections import AnchorHead, Yolo
from ..syntax import Cfg
from .coupled import with_head_values


def with_classes(cfg: Cfg, classes: int) -> Cfg:
    """Set `classes` in every head, and `filters` in the convolution before it."""
    graph = resolve(cfg)
    if not graph.all(AnchorHead):
        message = "it has no [yolo], [Gaussian_yolo] or [region] section"
        raise DarknetError(Problem(cfg.path, None, message))
    if classes < 1:
        raise DarknetError(f"a model needs at least one class, not {classes}")
    values: dict[int, dict[str, object]] = {}
    for head in graph.all(AnchorHead):
        values[head.index] = {"classes": classes}
        counters = head.section.counters_per_class if isinstance(head.section, Yolo) else ()
        if len(counters) not in (0, classes):  # they counted other classes: weigh all alike
            values[head.index]["counters_per_class"] = ",".join("1" * classes)
    return with_head_values(graph, values)
