"""The values that untrained layers start from."""

import math
from collections.abc import Mapping
from functools import cache

import numpy as np

from ..cfg.graph import Graph, Node
from ..cfg.sections import Implicit, Layer, Stored
from .file import Array, array_name


def completed(graph: Graph, arrays: Mapping[str, Array], seed: int) -> dict[str, Array]:
    """`arrays`, and a fresh array for each tensor of the graph that it lacks."""
    random = cache(lambda: np.random.default_rng(seed))  # numpy.random is slow to import
    whole = dict(arrays)
    for node in graph.nodes:
        for tensor in node.section.tensors(*node.inputs):
            name = array_name(node.index, tensor.name)
            if name not in whole:
                whole[name] = _fresh(node, tensor, random()).astype(np.float32, copy=False)
    return whole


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
