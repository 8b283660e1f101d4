"""Reads and writes `.weights`: a short header, then float32 blocks in the order of the cfg."""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cfg.graph import Graph, Node
from ..cfg.sections import Layer, Stored
from ..errors import DarknetError, Problem, folded
from ..files import StrPath, blaming, replacing
from .checkpoint import EPSILON, STARTS, misfits, read_checkpoint, warn_of_differences
from .diagnosis import explain_length, explain_start, whole_layers

Array = NDArray[np.float32]


@dataclass
class Weights:
    """A network's tensors, or those of its first layers."""

    arrays: dict[str, Array]  # named as in `Darknet.state_dict()`
    seen: int = 0  # training images so far


class Header(NamedTuple):
    """`length` is its own, in bytes."""

    length: int
    seen: int
    transposed: bool  # some very old files hold connected layers as (inputs, outputs)
    body: int  # bytes after the header


def array_name(layer: int, tensor: str) -> str:
    """A tensor's key in `Weights.arrays`."""
    return f"layers.{layer}.{tensor}"


def read_header(path: StrPath) -> Header:
    """Raises if the file is no weights file."""
    with blaming(path, "read"), open(path, "rb") as file:
        return _header(file)


def _header(file: BinaryIO) -> Header:
    start = file.read(512)
    size = os.fstat(file.fileno()).st_size
    if start.startswith(STARTS):  # the header that it would have as a .weights file
        return Header(
            0, 0, False, sum(each.nbytes for each in read_checkpoint(file).arrays.values())
        )
    if cause := explain_start(start):
        raise DarknetError(Problem(Path(file.name), None, *cause))
    major, minor = struct.unpack_from("<2i", start)
    transposed = max(major, minor) > 1000
    seen = struct.Struct("<Q" if major * 10 + minor >= 2 and not transposed else "<I")
    length = 12 + seen.size
    return Header(length, seen.unpack_from(start, 12)[0], transposed, size - length)


def read_weights(path: StrPath, graph: Graph, *, prefix: bool = False) -> Weights:
    """The file's arrays. With `prefix` it may end between two layers, as a backbone does."""
    # One opening serves for all, so a file that is replaced meanwhile is still read whole.
    with blaming(path, "read"), open(path, "rb") as file:
        if file.peek(4).startswith(STARTS):
            return _from_checkpoint(file, graph, prefix)
        header = _header(file)
        layers = whole_layers(graph, header.body)
        if layers is None or (layers < len(graph.nodes) and not prefix):
            cause = explain_length(graph, header.length, header.body)
            raise DarknetError(Problem(Path(path), None, *cause))

        arrays = {}
        used = graph.upstream(graph.outputs)
        file.seek(header.length)
        for node, tensor in _blocks(graph, layers):
            values = np.empty(tensor.total, "<f4")
            if file.readinto(values.data) < values.nbytes:
                raise OSError("it was cut short while it was being read")
            if node.index in used and (fault := _explain_values(values, node, tensor)):
                raise DarknetError(Problem(Path(path), None, *fault))
            if tensor.transposed or (header.transposed and tensor.name == "linear.weight"):
                values = values.reshape(-1, tensor.shape[0]).T.ravel()
            arrays[array_name(node.index, tensor.name)] = values.reshape(tensor.shape)
    return Weights(arrays, header.seen)


def _from_checkpoint(file: BinaryIO, graph: Graph, prefix: bool) -> Weights:
    checkpoint = read_checkpoint(file)
    path = Path(file.name)
    if problems := folded(misfits(checkpoint, graph, path, prefix)):
        raise DarknetError(*problems)
    for node, tensor in _blocks(graph, None):
        values = checkpoint.arrays.get((node.index, tensor.name))
        if values is not None and (fault := _explain_values(values, node, tensor)):
            raise DarknetError(Problem(path, None, *fault))
    warn_of_differences(checkpoint, graph, path)
    return Weights({array_name(*place): array for place, array in checkpoint.arrays.items()})


def write_weights(path: StrPath, graph: Graph, weights: Weights, layers: int | None = None) -> None:
    """Write the first `layers` layers, or all of them."""
    with replacing(path) as draft, open(draft, "wb") as file:
        file.write(struct.pack("<3iQ", 0, 2, 5, weights.seen))
        for node, tensor in _blocks(graph, layers):
            values = weights.arrays[array_name(node.index, tensor.name)]
            if tensor.transposed:
                values = values.reshape(tensor.shape[0], -1).T
            file.write(np.ascontiguousarray(values, "<f4").data)


def _blocks(graph: Graph, layers: int | None) -> Iterator[tuple[Node[Layer], Stored]]:
    return ((node, tensor) for node in graph.nodes[:layers] for tensor in node.tensors)


def _explain_values(values: Array, node: Node[Layer], tensor: Stored) -> tuple[str, str] | None:
    """Only what would make Darknet's own output NaN is a fault."""
    if tensor.role == "variance" and not np.isnan(values).any():
        if values.min() > -EPSILON:  # training on a GPU leaves dead channels a little below 0
            return None
        message = f"{node} gets a negative batch-norm variance"
        return message, "the file is laid out differently, so it belongs to another cfg"
    if not np.isfinite(values).all():
        faulty = values.size - np.count_nonzero(np.isfinite(values))
        message = f"{node} has {faulty:,} values that are NaN or infinite"
        return message, "the training run that wrote it had diverged: use an earlier checkpoint"
    return None
