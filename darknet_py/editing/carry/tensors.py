"""Copies each tensor to its place in the new graph, following every channel."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...cfg.graph import INPUT, Graph, Node
from ...cfg.sections import Batchnorm, Convolutional, Layer, Route
from ...models.names import Classes, former_classes
from ...weights.file import Array, Weights, array_name
from ...weights.fresh import completed
from .alignment import align
from .head_rows import Indices, former_rows, silent_bias, size_correction


@dataclass
class Transfer:
    """The new weights, and what became of each layer that has any."""

    weights: Weights
    classes: Sequence[int] = ()  # each one's old number, or -1
    kept: list[int] = field(default_factory=list)
    resized: list[int] = field(default_factory=list)
    new: list[int] = field(default_factory=list)
    dropped: list[int] = field(default_factory=list)  # by their old indices
    written: list[Path] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"weights: {len(self.kept)} layers kept whole"]
        groups = {"resized": self.resized, "new": self.new, "dropped (old numbers)": self.dropped}
        lines += [f"  {name}: {', '.join(map(str, each))}" for name, each in groups.items() if each]
        if list(self.classes) != list(range(len(self.classes))):
            learnt = sum(each >= 0 for each in self.classes)
            lines.append(f"classes: {learnt} of {len(self.classes)} keep what they learnt")
        lines += [f"wrote {', '.join(map(str, self.written))}"] if self.written else []
        return "\n".join(lines)


def carry(
    old: Graph,
    weights: Weights,
    new: Graph,
    classes: Sequence[int] | None = None,
    matches: dict[int, int] | None = None,
    seed: int = 0,
) -> Transfer:
    """`classes` holds each class's old number, and `matches` each layer's, if they are known."""
    matches = align(old, new) if matches is None else matches
    classes = classes or former_classes(Classes(old.classes), Classes(new.classes))
    old_heads, new_heads = old.fed_heads, new.fed_heads
    rows = {
        i: _leading(old.nodes[j].shape.channels, new.nodes[i].shape.channels)
        for i, j in matches.items()
    }
    for index, after in new_heads.items():
        before = old_heads.get(matches.get(index, INPUT))
        if before:
            rows[index] = former_rows(before, after, classes)
    old_origins = _origins(old, {n.index: np.arange(n.shape.channels) for n in old.nodes}, None)
    new_origins = _origins(new, rows, matches)

    result = Transfer(Weights(completed(new, {}, seed), weights.seen), classes if new_heads else ())
    for node in (node for node in new.nodes if node.tensors):
        targets = _arrays_of(node, result.weights)
        head = new_heads.get(node.index)
        if head and "conv.weight" in targets:
            targets["conv.weight"][:] = 0
            _bias(targets)[:] = silent_bias(head.section)
        was = old.nodes[matches[node.index]] if node.index in matches else None
        sources = _arrays_of(was, weights) if was else {}
        if was is None or sources.keys() != targets.keys():
            result.new.append(node.index)
            continue
        columns = _former_columns(old_origins[was.sources[0]], new_origins[node.sources[0]])
        for name, source in sources.items():
            _copy(source, targets[name], node, rows[node.index], columns)
        if head and was.index in old_heads:
            _bias(targets)[:] += size_correction(old_heads[was.index], head)
        same = all(np.array_equal(source, targets[name]) for name, source in sources.items())
        (result.kept if same else result.resized).append(node.index)
    result.dropped = sorted({n.index for n in old.nodes if n.tensors} - set(matches.values()))
    return result


def _arrays_of(node: Node[Layer], weights: Weights) -> dict[str, Array]:
    names = {tensor.name: array_name(node.index, tensor.name) for tensor in node.tensors}
    return {own: weights.arrays[full] for own, full in names.items() if full in weights.arrays}


def _bias(arrays: dict[str, Array]) -> Array:
    return arrays["conv.bias" if "conv.bias" in arrays else "norm.bias"]


def _per_channel(node: Node[Layer]) -> bool:
    """Whether the layer has parameters for each input channel, and keeps the channels apart."""
    return node.is_depthwise or isinstance(node.section, Batchnorm)


def _leading(before: int, after: int) -> Indices:
    return np.where(np.arange(after) < before, np.arange(after), -1)


def _origins(
    graph: Graph, rows: dict[int, Indices], matches: dict[int, int] | None
) -> dict[int, list[Hashable]]:
    """For each channel of each map: the old layer and filter that made it."""
    origins: dict[int, list[Hashable]] = {
        INPUT: [(INPUT, c) for c in range(graph.net.shape.channels)]
    }
    for node in graph.nodes:
        inputs = [origins[source] for source in node.sources]
        if isinstance(route := node.section, Route):
            blocks = ((each, len(each) // route.groups) for each in inputs)
            origins[node.index] = [c for each, n in blocks for c in each[route.group_id * n :][:n]]
        elif _per_channel(node):
            origins[node.index] = inputs[0]
        elif isinstance(node.section, Convolutional) or node.shape.channels != len(inputs[0]):
            layer = node.index if matches is None else matches.get(node.index)
            filters = rows.get(node.index, np.full(node.shape.channels, -1))
            origins[node.index] = [(layer, row) for row in filters.tolist()]
        else:
            origins[node.index] = inputs[0]
    return origins


def _former_columns(before: list[Hashable], after: list[Hashable]) -> Indices:
    """Inputs follow their origin. Those of unknown origin take the places that are left."""
    places = defaultdict(list)
    for column, origin in enumerate(before):
        places[origin].append(column)
    columns = np.array([places[origin].pop(0) if places[origin] else -1 for origin in after])
    left = np.setdiff1d(np.arange(len(before)), columns)
    unknown = np.flatnonzero(columns < 0)
    columns[unknown[: len(left)]] = left[: len(unknown)]
    return columns


def _copy(source: Array, target: Array, node: Node[Layer], rows: Indices, columns: Indices) -> None:
    if _per_channel(node) and source.shape[1:] == target.shape[1:]:
        target[columns >= 0] = source[columns[columns >= 0]]
        return
    if not isinstance(node.section, Convolutional):
        overlap = tuple(map(slice, np.minimum(source.shape, target.shape)))
        target[overlap] = source[overlap]
        return
    kept = source[rows[rows >= 0]]
    if source.ndim == 4:  # new inputs start at zero, so that they change nothing yet
        if node.section.groups > 1 or columns.max() >= source.shape[1]:
            columns = _leading(source.shape[1], target.shape[1])
        kept = kept[:, columns]
        kept[:, columns < 0] = 0
    target[rows >= 0] = kept
