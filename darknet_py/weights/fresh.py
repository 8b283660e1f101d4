"""The values that untrained layers start from."""

import math
from collections.abc import Mapping
from functools import cache

import numpy as np

from ..cfg.graph import Graph, Node
from ..cfg.sections import AnchorHead, Layer, Stored
from .file import Array, array_name

SILENT_OBJECTNESS = -4.5  # 0.011: far under any threshold, and still with a gradient to learn by


def completed(graph: Graph, arrays: Mapping[str, Array], seed: int) -> dict[str, Array]:
    """`arrays`, and a fresh array for each tensor of the graph that it lacks."""
    random = cache(lambda: np.random.default_rng(seed))  # numpy.random is slow to import
    whole = dict(arrays)
    fed_heads = graph.fed_heads
    for node in graph.nodes:
        tensors = node.section.tensors(*node.inputs)
        missing = [each for each in tensors if array_name(node.index, each.name) not in whole]
        own = node.section.start(node.inputs, random()) if missing else {}
        for tensor in missing:
            array = own[tensor.name] if tensor.name in own else _by_role(node, tensor, random())
            whole[array_name(node.index, tensor.name)] = array = np.asarray(array, np.float32)
            if node.index in fed_heads:
                _apply_prior(array, tensor, fed_heads[node.index].section)
    return whole


def _apply_prior(array: Array, tensor: Stored, head: AnchorHead) -> None:
    """A new head starts by seeing nothing, as is right for nearly every slot.

    Darknet's starts at even odds, and spends its first hundreds of iterations unlearning that.
    """
    if tensor.role == "kernel":
        array /= 10
    elif tensor.role == "bias":
        array[head.box_fields :: head.fields] = SILENT_OBJECTNESS


def _by_role(node: Node[Layer], tensor: Stored, random: np.random.Generator) -> Array:
    """Darknet's start: kernels uniform within sqrt(2 / fan-in), biases 0 and scales 1."""
    if tensor.role == "kernel":
        # Batch norm undoes a kernel's size, so a smaller one acts alike and learns faster.
        normalized = any(each.role == "variance" for each in node.tensors)
        bound = math.sqrt(2 * tensor.shape[0] / tensor.total) / (3 if normalized else 1)
        return (2 * random.random(tensor.shape, np.float32) - 1) * np.float32(bound)
    # A variance that `dontloadscales` skips stays 0 in Darknet, and the output depends on it.
    variance = tensor.role == "variance" and not node.section.dontloadscales
    return np.full(tensor.shape, variance or tensor.role == "scale", np.float32)
