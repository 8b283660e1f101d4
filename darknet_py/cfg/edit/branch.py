"""Adds a head at a new stride, in the style of its neighbour.

The branch goes at the end of the cfg, so no layer changes its number and no route is recounted.
"""

import math
from statistics import geometric_mean

from ...errors import DarknetError
from ..graph import INPUT, Graph, Node
from ..keys import keys_of
from ..resolve import resolve
from ..sections import Convolutional, Dropout, Head, Layer, Upsample, Yolo
from ..sections.heads import Anchor
from ..syntax import Cfg
from .anchors import rounded, side, with_head_anchors, yolo_heads

Keys = dict[str, object]
Conv = Node[Convolutional]

# Darknet reads these from the last head only, which the new one becomes.
OF_THE_LAST_HEAD = "jitter", "resize", "random", "nms_kind", "beta_nms"
LONGEST_TOWER = 6


def with_head(cfg: Cfg, stride: int) -> Cfg:
    """The cfg with one more head, whose cells are `stride` input pixels apart."""
    graph = resolve(cfg)
    heads = yolo_heads(graph)
    possible = possible_strides(graph)
    if stride not in possible:
        present = stride in [head.stride for head in heads]
        cause = "there is one already" if present else "no map of the backbone fits it"
        hint = f"possible strides: {', '.join(map(str, possible)) or 'none'}"
        raise DarknetError.at(cfg.path, f"cannot add a head at stride {stride}: {cause}", hint)

    model = _neighbour(heads, stride)
    output = graph.feeder(model)
    if output is None:
        raise DarknetError(
            graph.problem(model, None, "no convolution feeds this head to take after")
        )
    tower = _tower(graph, output)
    trunk = _trunk(graph, output, tower)
    style = next(
        (c for c in reversed(graph.all(Convolutional)[:-1]) if _is_ordinary(c, output)), output
    )
    branch = _Branch(len(graph.nodes), style.section)
    branch.add("route", {"layers": trunk.index}, f"the branch of the stride-{model.stride:g} head")

    shrink = max(model.stride / stride, 1)
    channels = _narrowed(trunk.shape.channels, 2 if shrink > 1 else 1)
    if skip := possible[stride]:
        branch.convolve(channels, 1)
        branch.add("upsample", {"stride": round(shrink)})
        branch.add("route", {"layers": f"-1,{skip.index}"}, "joined with the backbone")
        channels += skip.shape.channels
    else:
        branch.convolve(channels, 3, stride=2)
    for conv in tower:
        depthwise = conv.section.groups == conv.inputs[0].channels > 1
        channels = channels if depthwise else _narrowed(conv.section.filters, shrink)
        branch.convolve(
            channels, conv.section.size, groups=channels if depthwise else 1, like=conv.section
        )
    if not tower:
        branch.convolve(channels, 3)
    keys: Keys = {"filters": model.section.channels, "size": 1, "stride": 1, "pad": 1}
    branch.add("convolutional", keys | {"activation": output.section.activation})
    branch.add(model.section.name, _head_keys(model, graph.all(Yolo)[-1]))

    grown = resolve(cfg.with_appended(f"\n# ---- Head at stride {stride} ----\n{branch.text}"))
    anchors = {head.index: head.section.own_anchors for head in heads}
    anchors[branch.next - 1] = _new_anchors(graph, heads, model, stride)
    return with_head_anchors(grown, anchors)


def possible_strides(graph: Graph) -> dict[int, Node[Layer] | None]:
    """Each with the backbone's map to join, or None for the one that is coarser than all heads."""
    heads = yolo_heads(graph)
    strides = {}
    used = graph.upstream(graph.outputs)
    for node in graph.nodes:
        if isinstance(node.section, Head | Upsample) and node.stride < heads[-1].stride:
            break  # the backbone ends where the first finer branch begins
        coarser = _neighbour(heads, node.stride)
        ratio = coarser.stride / node.stride
        enlarged = coarser.shape.width * ratio, coarser.shape.height * ratio
        fits = ratio > 1 and ratio.is_integer() and enlarged == node.shape.size
        if fits and node.index in used and node.stride.is_integer():
            strides[int(node.stride)] = node
    possible: dict[int, Node[Layer] | None] = dict(sorted(strides.items()))
    if min(heads[-1].shape.size) > 2:
        possible[round(2 * heads[-1].stride)] = None
    return {s: node for s, node in possible.items() if all(s != head.stride for head in heads)}


def _neighbour(heads: list[Node[Yolo]], stride: float) -> Node[Yolo]:
    """The next coarser head, or else the coarsest."""
    return next((head for head in heads if head.stride > stride), heads[-1])


def _tower(graph: Graph, output: Conv) -> list[Conv]:
    """The unbroken run of convolutions that leads to a head's output layer."""
    tower: list[Conv] = []
    index = graph.origin(output.sources[0])
    while index != INPUT and len(tower) < LONGEST_TOWER:
        node = graph.nodes[index]
        if (
            isinstance(node.section, Convolutional)
            and node.shape.size == node.inputs[0].size
            and node.section.size % 2
        ):
            tower.insert(0, node.with_section(node.section))
        elif not isinstance(node.section, Dropout):
            break
        index = graph.origin(node.sources[0])
    return tower


def _trunk(graph: Graph, output: Conv, tower: list[Conv]) -> Node[Layer]:
    """Where to branch off: before the last spatial convolution, which is the head's own."""
    last = next((conv for conv in reversed(tower) if conv.section.size > 1), output)
    index = graph.origin(last.sources[0])
    return last if index == INPUT else graph.nodes[index]


def _is_ordinary(conv: Conv, output: Conv) -> bool:
    return conv.index < output.index and conv.section.activation not in ("linear", "logistic")


def _narrowed(channels: int, factor: float) -> int:
    """Finer heads are narrower, down to a width at which that would save little."""
    return max(int(channels / factor), min(channels, 32))


def _head_keys(model: Node[Yolo], last: Node[Yolo]) -> Keys:
    own = model.block.values()
    inherited = last.block.values()
    known = keys_of(type(model.section))
    keys: Keys = {k: v for k, v in own.items() if k in known and k not in OF_THE_LAST_HEAD}
    keys.pop("stopbackward", None)
    return keys | {key: inherited[key] for key in OF_THE_LAST_HEAD if key in inherited}


def _new_anchors(
    graph: Graph, heads: list[Node[Yolo]], model: Node[Yolo], stride: int
) -> list[Anchor]:
    """The neighbour's proportions, at sizes that no other head covers."""
    taken = [anchor for head in heads for anchor in head.section.own_anchors]
    shapes = sorted(model.section.own_anchors, key=side)
    width, height = graph.net.shape.size
    finer = [head for head in heads if head.stride < stride]
    if not finer:
        high = min(map(side, taken))
        low = 0.8 * high * stride / model.stride
    elif stride < model.stride:
        low, high = (geometric_mean(map(side, h.section.own_anchors)) for h in (finer[-1], model))
    else:
        high = max(1.1 * side((width, height)), 1.2 * side(shapes[-1]))
        low = min(side(shapes[-1]), high / 1.5)
    for place, shape in enumerate(shapes, 1):
        size = low * (high / low) ** (place / (len(shapes) + 1))
        stretch = math.sqrt(shape[0] / shape[1])
        taken.append(rounded(size * stretch, size / stretch, taken))
    return taken[-len(shapes) :]


class _Branch:
    """The text of the new layers."""

    def __init__(self, first: int, style: Convolutional) -> None:
        self.next, self.style, self.text = first, style, ""

    def add(self, name: str, keys: Keys, remark: str = "") -> None:
        lines = [f"# {self.next}{remark and ': '}{remark}", f"[{name}]"]
        self.text += "\n".join(["", *lines, *(f"{key}={value}" for key, value in keys.items()), ""])
        self.next += 1

    def convolve(
        self,
        filters: int,
        size: int,
        stride: int = 1,
        groups: int = 1,
        like: Convolutional | None = None,
    ) -> None:
        like = like or self.style
        keys: Keys = {"batch_normalize": 1} if like.normalized else {}
        keys |= {"filters": filters, "size": size, "stride": stride, "pad": 1}
        keys |= {"groups": groups} if groups > 1 else {}
        self.add("convolutional", keys | {"activation": like.activation})
