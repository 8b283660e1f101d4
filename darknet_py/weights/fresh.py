"""The values that untrained layers start from."""

import math
from collections.abc import Mapping
from functools import cache

import numpy as np

from ..cfg.graph import Graph, Node
from ..cfg.sections import AnchorHead, Implicit, Layer, Stored
from .file import Array, array_name

SILENT_OBJECTNESS = -4.5  # 0.011: far under any threshold, and still with a gradient to learn by


def completed(graph: Graph, arrays: Mapping[str, Array], seed: int) -> dict[str, Array]:
    """`arrays`, and a fresh array for each tensor of the graph that it lacks."""
    random = cache(lambda: np.random.default_rng(seed))  # numpy.random is slow to import
    whole, fed_heads = dict(arrays), graph.fed_heads
    for node in graph.nodes:
        for tensor in node.section.tensors(*node.inputs):
            name = array_name(node.index, tensor.name)
            if name not in whole:
                whole[name] = _fresh(node, tensor, random()).astype(np.float32, copy=False)
                if node.index in fed_heads:
                    _apply_prior(whole[name], tensor, fed_heads[node.index].section)
    return whole


def _apply_prior(array: Array, tensor: Stored, head: AnchorHead) -> None:
    """A new head starts by seeing nothing, as is right for nearly every slot.

    Darknet's starts at even odds, and spends its first hundreds of iterations unlearning that.
    """
    if tensor.name == "conv.weight":
        array /= 10
    elif tensor.name in ("conv.bias", "norm.bias"):
        array[head.box_fields :: head.fields] = SILENT_OBJECTNESS


def _fresh(node: Node[Layer], tensor: Stored, random: "np.random.Generator") -> Array:
    """Darknet's start: kernels uniform within sqrt(2 / fan-in), biases 0 and scales 1."""

    def uniform(bound: float) -> Array:
        return (2 * random.random(tensor.shape, np.float32) - 1) * np.float32(bound)

    if isinstance(node.section, Implicit):
        return uniform(node.section.std) + np.float32(node.section.mean)
    if tensor.name in ("conv.weight", "linear.weight"):
        # Batch norm undoes a kernel's size, so a smaller one acts alike and learns faster.
        normalized = any(each.name == "norm.weight" for each in node.tensors)
        return uniform(math.sqrt(2 * tensor.shape[0] / tensor.total) / (3 if normalized else 1))
    if tensor.name == "kernels":
        return uniform(math.sqrt(2 / tensor.shape[-1]))
    # A variance that `dontloadscales` skips stays 0 in Darknet, and the output depends on it.
    variance = tensor.name == "norm.running_var" and not node.section.dontloadscales
    return np.full(tensor.shape, variance or tensor.name in ("norm.weight", "factors"), np.float32)
