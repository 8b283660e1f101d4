"""Changes the classes of a cfg, or other keys of its heads, with the `filters` that follow."""

from collections.abc import Mapping, Sequence

from ... import limits
from ...errors import DarknetError
from ..graph import Graph
from ..resolve import resolve
from ..sections import AnchorHead, Connected, Yolo
from ..syntax import Cfg


def with_classes(cfg: Cfg, classes: int, former: Sequence[int] = ()) -> Cfg:
    """Set `classes` in every head, and `filters` in the convolution before it.

    `former` may give each class's old number (or -1), so that `counters_per_class` can follow.
    """
    graph = resolve(cfg)
    if not graph.all(AnchorHead):
        message = "it has no [yolo], [Gaussian_yolo] or [region] section"
        raise DarknetError.at(cfg.path, message)
    if not 0 < classes <= limits.CLASSES:
        raise DarknetError(f"a model needs 1 to {limits.CLASSES:,} classes, not {classes}")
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


def with_head_values(graph: Graph, values: Mapping[int, Mapping[str, object]]) -> Cfg:
    """Set keys of heads, given by layer index, and fit the convolution before each."""
    edited = resolve(graph.cfg.with_values({index + 1: keys for index, keys in values.items()}))
    filters: dict[int, dict[str, int]] = {}
    for head in edited.all(AnchorHead):
        conv = edited.feeder(head)
        if conv:
            filters[conv.index + 1] = {"filters": head.section.channels}
        elif head.inputs[0].channels != head.section.channels:
            message = "this head's channels do not come from one convolution, so they cannot change"
            raise DarknetError(edited.problem(head, None, message))
    return resolve(edited.cfg.with_values(filters)).require_sound().cfg
