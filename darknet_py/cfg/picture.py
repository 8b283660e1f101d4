"""Draws a graph, with each run of layers that has one way in and one way out folded into a box."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ..extras import import_extra
from .graph import INPUT, Graph, Node
from .sections import AnchorHead, Head, Layer, Upsample
from .summary import bflops

Block = list[Node[Layer]]

FORMATS = ".svg", ".png", ".pdf"
FONT = "Helvetica,Arial,sans-serif"
SHADES = "#f4f8fc", "#e8f1fa", "#dbe9f6", "#cbdff2", "#b9d4ec", "#a6c8e6"  # by stride: 1, 2, 4, ...
HEAD_SHADE = "#ffe3b3"
SHORT_NAMES = {"convolutional": "conv"}
ANCHORS_IN_A_LINE = 3


def blocks(graph: Graph) -> Iterator[Block]:
    """Only a block's first layer reads other blocks, and only its last is read by them."""
    last_reader = {source: node.index for node in graph.nodes for source in node.sources}
    start = 0
    while start < len(graph.nodes):
        first = graph.nodes[start]
        end = reach = start
        for node in () if isinstance(first.section, Head) else graph.nodes[start + 1 :]:
            rescales = node.stride != first.stride and not isinstance(node.section, Upsample)
            if rescales or min(node.sources) < start or isinstance(node.section, Head):
                break
            reach = max(reach, last_reader.get(node.index - 1, len(graph.nodes)))
            end = node.index if reach <= node.index else end
        yield list(graph.nodes[start : end + 1])
        start = end + 1


def draw_graph(graph: Graph, path: Path) -> None:
    """Graphviz lays it out. The format is that of the path's suffix."""
    title = f"{len(graph.nodes)} layers, {graph.floats:,} parameters, {bflops(graph):.2f} BFLOPs"
    drawing = import_extra("pygraphviz").AGraph(
        directed=True, label=title, labelloc="t", fontname=FONT, fontsize=11, ranksep=0.16
    )
    drawing.node_attr.update(
        shape="box", style="rounded,filled", fontname=FONT, fontsize=10, height=0.2, color="#667788"
    )
    drawing.edge_attr.update(color="#667788", arrowsize=0.6)
    drawing.add_node(INPUT, label=f"image {graph.net.shape}", fillcolor="white")
    for block in blocks(graph):
        last = block[-1]
        shade = SHADES[min(max(round(last.stride), 1).bit_length(), len(SHADES)) - 1]
        is_head = isinstance(last.section, Head)
        drawing.add_node(
            last.index, label=_label(block), fillcolor=HEAD_SHADE if is_head else shade
        )
        drawing.add_edges_from((source, last.index) for source in block[0].sources)
    path.write_bytes(drawing.draw(format=path.suffix[1:].lower(), prog="dot"))


def _label(block: Block) -> str:
    """The number in bold is the one that a route to this block takes."""
    first, last = block[0], block[-1]
    numbers = f"{first.index}–" * (first is not last) + f"<b>{last.index}</b>"
    if isinstance(head := last.section, AnchorHead):
        anchors = [f"{width:g}x{height:g}" for width, height in head.own_anchors]
        starts = range(0, len(anchors), ANCHORS_IN_A_LINE)
        rows = [", ".join(anchors[start:][:ANCHORS_IN_A_LINE]) for start in starts]
        lines = [f"{numbers}: {head.name}, stride {last.stride:g}", "anchors " + "<br/>".join(rows)]
    else:
        kinds = Counter(SHORT_NAMES.get(node.section.name, node.section.name) for node in block)
        counts = [kind if count == 1 else f"{count} {kind}" for kind, count in kinds.items()]
        lines = [f"{numbers}: {last.shape}", ", ".join(counts)]
    return f"<{'<br/>'.join(lines)}>"
