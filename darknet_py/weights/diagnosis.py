"""Why a weights file does not fit. It holds no names or shapes, so its length has to tell."""

import struct
from itertools import accumulate

from ..cfg.graph import Graph
from ..cfg.resolve import resolve
from ..errors import DarknetError

Cause = tuple[str, str]  # message, hint

AGAIN = "download or copy it again"


def explain_start(start: bytes) -> Cause | None:
    """What the file is, if its first bytes are not a weights header."""
    if not start:
        return "the file is empty", AGAIN
    if len(start) >= 20 and all(0 <= part < 1 << 20 for part in struct.unpack_from("<3i", start)):
        return None
    if start.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not the weights", "run `git lfs pull`"
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "this is a web page (HTML), not weights", "download the file itself, not its page"
    if start.startswith((b"PK", b"\x80")):
        return "this is an archive or a pickle, not weights", "unpack it, or save a state_dict"
    if len(start) < 20:
        return f"the file is too short: {len(start)} bytes", AGAIN
    return "this is not a Darknet weights file", "the cfg comes first, then the weights"


def whole_layers(graph: Graph, body: int) -> int | None:
    """How many layers `body` bytes fill exactly, or None if they end anywhere else."""
    ends = accumulate(4 * node.floats for node in graph.nodes)
    filled = [count for count, end in enumerate(ends, 1) if end == body]
    return filled[-1] if filled and (body or not graph.floats) else None


def fitting_classes(graph: Graph, body: int) -> int | None:
    """Another class count, with which this cfg would take exactly `body` bytes."""
    from ..cfg.edit.classes import with_classes  # a file that fits is read without the editor

    def length(classes: int) -> int:
        return 4 * resolve(with_classes(graph.cfg, classes)).floats

    try:
        per_class = length(graph.classes + 1) - 4 * graph.floats
        more, rest = divmod(body - 4 * graph.floats, per_class)
        classes = graph.classes + more
        return classes if more and not rest and classes > 0 and length(classes) == body else None
    except DarknetError, ZeroDivisionError:
        return None


def explain_length(graph: Graph, header: int, body: int) -> Cause:
    """Why a file of `header` and `body` bytes does not fit this cfg."""
    needed = 4 * graph.floats
    sizes = f"it has {header + body:,} bytes and the cfg needs {header + needed:,}"
    if classes := fitting_classes(graph, body):
        message = f"these weights fit this cfg with classes={classes}, not {graph.classes}: {sizes}"
        return message, f"use the cfg they were trained with (`edit --classes {classes}` makes it)"
    if body > needed:
        message = f"the file is too long, with {body - needed:,} bytes left over: {sizes}"
        return message, "it belongs to another cfg; after an edit, use `darknet-py transfer`"
    if layers := whole_layers(graph, body):
        message = f"the file holds only the first {layers} of {len(graph.nodes)} layers: {sizes}"
        return message, "it is a backbone, which only `train` can start from"
    for node in graph.nodes:
        if body < 4 * node.floats:
            break
        body -= 4 * node.floats
    message = (
        f"the file is cut inside {node}, which wants {4 * node.floats:,} bytes and finds "
        f"{body:,}: {sizes}"
    )
    return message, "it is truncated, or it belongs to another cfg"
