"""Changes the classes of a cfg."""

from collections.abc import Sequence

from ...errors import DarknetError, Problem
from ..resolve import resolve
from ..sections import AnchorHead, Connected, Yolo
from ..syntax import Cfg
from .coupled import with_head_values


def with_classes(cfg: Cfg, classes: int, former: Sequence[int] = ()) -> Cfg:
    """Set `classes` in every head, and `filters` in the convolution before it.

    `former` may give each class's old number (or -1), so that `counters_per_class` can follow.
    """
    graph = resolve(cfg)
    if not graph.all(AnchorHead):
        message = "it has no [yolo], [Gaussian_yolo] or [region] section"
        raise DarknetError(Problem(cfg.path, None, message))
    if not 0 < classes <= 1e6:
        raise DarknetError(f"a model needs 1 to 1,000,000 classes, not {classes}")
    values: dict[int, dict[str, object]] = {}
    for head in graph.all(AnchorHead):
        values[head.index] = {"classes": classes}
        counters = head.section.counters_per_class if isinstance(head.section, Yolo) else ()
        if counters and list(former or range(classes)) != list(range(len(counters))):
            known = former and 0 <= min(former) <= max(former) < len(counters)
            counts = [counters[old] for old in former] if known else [1] * classes
            values[head.index]["counters_per_class"] = ",".join(map(str, counts))
    return with_head_values(graph, values)


def with_outputs(cfg: Cfg, classes: int) -> Cfg:
    """Set a classifier's number of classes, in the last layer that has weights."""
    graph = resolve(cfg).require_sound()
    if graph.classes == classes:
        return cfg
    last = next((node for node in reversed(graph.nodes) if node.tensors), graph.nodes[-1])
    key = "output" if isinstance(last.section, Connected) else "filters"
    edited = resolve(cfg.with_values({last.index + 1: {key: classes}}))
    if not edited.sound or edited.classes != classes:
        message = "the classes do not come from this layer alone, so they cannot be changed"
        raise DarknetError(graph.problem(last, None, message, f"make it give {classes} values"))
    return edited.cfg
