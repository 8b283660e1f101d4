"""Changes anchors, keeping `anchors`, `num`, `mask` and `filters` consistent in every head."""

import math
from collections.abc import Mapping, Sequence

from ...errors import DarknetError
from ..graph import Graph, Node
from ..resolve import resolve
from ..sections import Yolo
from ..sections.heads import Anchor
from ..syntax import Cfg
from .classes import with_head_values

MOST_PER_HEAD = 100


def yolo_heads(graph: Graph) -> list[Node[Yolo]]:
    """From the finest to the coarsest."""
    if not graph.require_sound().all(Yolo):
        message = "this edit needs [yolo] or [Gaussian_yolo] heads, and the cfg has none"
        raise DarknetError.at(graph.cfg.path, message)
    return sorted(graph.all(Yolo), key=lambda head: head.stride)


def side(anchor: Anchor) -> float:
    """That of a square with the anchor's area."""
    return math.sqrt(anchor[0] * anchor[1])


def rounded(width: float, height: float, taken: Sequence[Anchor]) -> Anchor:
    """In whole pixels, and unlike any that is taken: of two equal anchors, one never learns."""
    anchor = max(round(width), 1), max(round(height), 1)
    while anchor in taken:
        anchor = anchor[0] + 1, anchor[1]
    return anchor


def with_head_anchors(graph: Graph, anchors: Mapping[int, Sequence[Anchor]]) -> Cfg:
    """Give each head, by layer index, these anchors in this order. Equal anchors are shared."""
    listed = list(dict.fromkeys(each for head in yolo_heads(graph) for each in anchors[head.index]))
    text = ", ".join(f"{width:.10g},{height:.10g}" for width, height in listed)
    masks = {
        index: ",".join(str(listed.index(each)) for each in own) for index, own in anchors.items()
    }
    values = {i: {"mask": mask, "anchors": text, "num": len(listed)} for i, mask in masks.items()}
    return with_head_values(graph, values)


def with_anchors(cfg: Cfg, anchors: Sequence[Anchor]) -> Cfg:
    """Share new anchors among the heads, the smallest to the finest. Each keeps its count."""
    graph = resolve(cfg)
    heads = yolo_heads(graph)
    waiting = iter(sorted(anchors, key=side))
    needed = sum(len(head.section.slots) for head in heads)
    if len(anchors) != needed:
        raise DarknetError(f"the heads take {needed} anchors, not {len(anchors)}")
    shares = {head.index: [next(waiting) for _ in head.section.slots] for head in heads}
    return with_head_anchors(graph, shares)


def with_anchors_per_head(cfg: Cfg, count: int) -> Cfg:
    """More anchors keep the present ones and fill the gaps; fewer keep an even spread."""
    if not 0 < count <= MOST_PER_HEAD:
        raise DarknetError(f"a head takes 1 to {MOST_PER_HEAD} anchors, not {count}")
    graph = resolve(cfg)
    anchors = {head.index: head.section.own_anchors for head in yolo_heads(graph)}
    for index, own in anchors.items():
        while len(own) < count:
            own.append(_filler(own, [each for head in anchors.values() for each in head]))
        own.sort(key=side)
        anchors[index] = [own[(2 * place + 1) * len(own) // (2 * count)] for place in range(count)]
    return with_head_anchors(graph, anchors)


def _filler(own: list[Anchor], taken: list[Anchor]) -> Anchor:
    """Of the shapes near a head's anchors, the one least like any in use."""

    def novelty(shape: Anchor) -> float:
        return min(abs(math.log(shape[0] / w)) + abs(math.log(shape[1] / h)) for w, h in taken)

    changes = (1.3, 1), (1, 1.3), (1 / 1.3, 1), (1, 1 / 1.3)
    shapes = [(w * a, h * b) for w, h in own[:5] for a, b in changes] + [(h, w) for w, h in own]
    return rounded(*max(shapes, key=novelty), taken)
