"""The network rewritten for speed. Every engine starts from this, and it needs no torch."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..cfg.graph import Graph, Node
from ..cfg.sections import Convolutional, Empty, Layer, Maxpool
from ..models.loaded import Loaded, Spec
from ..vision.geometry import rgb_order
from ..weights.file import EPSILON, Array, Weights, array_name
from ..weights.fresh import completed


class Filters:
    """A convolution with its batch norm folded: convolve(x, kernel) + bias."""

    def __init__(self, unscaled: Array, bias: Array, scale: Array | None = None) -> None:
        self.bias = bias
        self.store(unscaled, scale)

    def store(self, unscaled: Array, scale: Array | None = None) -> None:
        """An engine that lays the kernel out anew stores a view of its copy, so that the weights
        are held once. The filters may then be split over several axes, and padded.
        """
        # They are one attribute, so that another thread never reads half of a change.
        self._stored = unscaled, np.ones_like(self.bias) if scale is None else scale

    def factors(self) -> tuple[Array, Array]:
        """The kernel before each filter is multiplied by its scale, and those scales."""
        unscaled, scale = self._stored
        return unscaled.reshape(-1, *unscaled.shape[-3:])[: len(scale)], scale

    @property
    def kernel(self) -> Array:
        """A new array of (filters, channels, height, width)."""
        unscaled, scale = self.factors()
        return unscaled * scale[:, None, None, None]


@dataclass(frozen=True)
class Plan:
    """Layers keep their numbers. Those that no head depends on are [empty]."""

    spec: Spec
    graph: Graph
    filters: dict[int, Filters]  # of each convolution
    others: dict[str, Array]  # the other layers' tensors
    takes_pixels: bool = False  # BGR in 0..255, in place of RGB in 0..1

    @classmethod
    def of(cls, model: Loaded) -> Plan:
        """It holds at any input size, and shares the model's kernels, which nothing writes to."""
        graph = _chain_pools(_drop_unused(model.graph))
        arrays = completed(model.graph, model.weights.arrays, seed=0)
        convolutions = graph.all(Convolutional)
        filters = {conv.index: _fold_batch_norm(conv, arrays) for conv in convolutions}
        plain = {"batch_normalize": False, "cbn": False, "share_index": None}
        graph = _with_nodes(graph, [_changed(conv, **plain) for conv in convolutions])
        names = [
            array_name(node.index, tensor.name)
            for node in graph.nodes
            for tensor in node.section.tensors(*node.inputs)
            if node.index not in filters
        ]
        return cls(model.spec, graph, filters, {name: arrays[name] for name in names})

    def for_pixels(self) -> Plan:
        """For images at the cfg's size. If it can, the first convolution takes OpenCV's pixels."""
        plan = _merge_linear(replace(self, graph=_simplify_pools(self.graph)))
        first = self.graph.nodes[0].section
        if not isinstance(first, Convolutional) or first.xnor or first.groups > 1:
            return plan
        own = self.filters[0]
        reordered = own.kernel[:, rgb_order(self.spec.input.channels)]
        scaled = Filters(reordered / np.float32(255), own.bias)
        return replace(plan, filters=plan.filters | {0: scaled}, takes_pixels=True)

    def weights(self) -> Weights:
        """The tensors of `graph`, with each scale multiplied into its kernel."""
        arrays = dict(self.others)
        for index, filters in self.filters.items():
            arrays[array_name(index, "conv.weight")] = filters.kernel
            arrays[array_name(index, "conv.bias")] = filters.bias
        return Weights(arrays)


def _changed[L: Layer](node: Node[L], **keys: Any) -> Node[L]:
    return node.with_section(replace(node.section, **keys))


def _with_nodes(graph: Graph, nodes: list[Node[Any]]) -> Graph:
    changed = {node.index: node for node in nodes}
    return replace(graph, nodes=tuple(changed.get(node.index, node) for node in graph.nodes))


def _fold_batch_norm(conv: Node[Convolutional], arrays: dict[str, Array]) -> Filters:
    def tensor(name: str) -> Array:
        owner = conv.index if conv.section.share_index is None else conv.section.share_index
        return arrays[array_name(owner, name)]

    if not conv.section.normalized:
        return Filters(tensor("conv.weight"), tensor("conv.bias"))
    deviation: Array = (tensor("norm.running_var") + EPSILON) ** 0.5
    scale = tensor("norm.weight") / deviation
    bias = tensor("norm.bias") - scale * tensor("norm.running_mean")
    return Filters(tensor("conv.weight"), bias, scale)


def _drop_unused(graph: Graph) -> Graph:
    used = graph.upstream(graph.predicted_from) | {head.index for head in graph.heads}
    return _with_nodes(graph, [_emptied(node) for node in graph.nodes if node.index not in used])


def _emptied(node: Node[Layer]) -> Node[Layer]:
    return replace(
        node,
        section=Empty(),
        sources=node.sources[:1],
        inputs=node.inputs[:1],
        shape=node.inputs[0],
    )


def _merge_linear(plan: Plan) -> Plan:
    """A linear 1x1 convolution and the 1x1 after it are one, if that takes fewer multiplies."""
    graph, filters = plan.graph, dict(plan.filters)
    readers = Counter(source for node in graph.nodes for source in node.sources)
    for index in range(1, len(graph.nodes) - 1):  # layer 0 stays, to take the pixels
        first, second = graph.nodes[index : index + 2]
        if not (_mixes_channels(first) and _mixes_channels(second) and readers[index] == 1):
            continue
        before, between, after = (
            first.inputs[0].channels,
            first.shape.channels,
            second.shape.channels,
        )
        linear = getattr(first.section, "activation", None) == "linear"
        if linear and before * after < between * (before + after):
            inner, outer = filters.pop(index), filters[index + 1]
            outer_kernel = outer.kernel[:, :, 0, 0]
            kernel = outer_kernel @ inner.kernel[:, :, 0, 0]
            bias = outer_kernel @ inner.bias + outer.bias
            filters[index + 1] = Filters(kernel[:, :, None, None], bias)
            merged = replace(second, sources=first.sources, inputs=first.inputs)
            graph = _with_nodes(graph, [_emptied(first), merged])
    return replace(plan, graph=graph, filters=filters)


def _mixes_channels(node: Node[Layer]) -> bool:
    """Whether it multiplies each pixel by one matrix, and then at most activates."""
    section = node.section
    if type(section) is not Convolutional or section.xnor or section.antialiasing:
        return False
    return node.is_pointwise and section.groups == 1


def _plain_pools(graph: Graph) -> list[Node[Maxpool]]:
    pools = graph.all(Maxpool)
    return [pool for pool in pools if not (pool.section.maxpool_depth or pool.section.antialiasing)]


def _chain_pools(graph: Graph) -> Graph:
    """SPP pools one map by 5, 9 and 13. The 9 is a 5 of the 5, and the 13 a 5 of the 9."""
    chained = []
    latest: dict[int, Node[Maxpool]] = {}  # from a map to the last pool of it
    for pool in _plain_pools(graph):
        window = pool.section.window
        centred = pool.section.margins == (window // 2,) * 2 and pool.section.strides == (1, 1)
        if not centred or window % 2 == 0:
            continue
        source = graph.origin(pool.sources[0])
        if (earlier := latest.get(source)) and earlier.section.window < window:
            rest = _changed(pool, size=window - earlier.section.window + 1, padding=None)
            chained.append(replace(rest, sources=(earlier.index,)))
        latest[source] = pool
    return _with_nodes(graph, chained)


def _simplify_pools(graph: Graph) -> Graph:
    """Where windows tile a map exactly, drop the padding: OpenVINO has no int8 for its rounding."""
    simpler = []
    for pool in _plain_pools(graph):
        size = pool.section.window
        tiling = pool.section.strides == (size, size) and pool.section.margins[0] == 0
        if tiling and pool.inputs[0].size == (size * pool.shape.width, size * pool.shape.height):
            simpler.append(_changed(pool, padding=0))
    return _with_nodes(graph, simpler)
