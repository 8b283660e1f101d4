"""The layer table of a cfg."""

from .graph import Graph, Node
from .sections import AnchorHead, Convolutional, Layer, Maxpool


def bflops(graph: Graph) -> float:
    """Billions of operations for one image, counted as Darknet counts them."""
    return sum(node.section.flops(*node.inputs) for node in graph.nodes) / 1e9


def summary(graph: Graph) -> str:
    """A line for each layer, then the totals and the heads."""
    row = "{:>5} {:>5}  {:<15} {:<26} {:>14}  {:>14} {:>12} {:>7}".format
    lines = [row("layer", "line", "section", "", "input", "output", "parameters", "BFLOPs")]
    for node in graph.nodes:
        flops = node.section.flops(*node.inputs) / 1e9
        shapes = str(node.inputs[0]) if len(node.inputs) == 1 else "", str(node.shape)
        counts = f"{node.floats:,}" if node.floats else "", f"{flops:.3f}" if flops else ""
        cells = node.index, node.block.line, node.section.name, _details(node), *shapes, *counts
        lines.append(row(*cells).rstrip())
    lines += [
        "",
        f"{len(graph.nodes)} layers, {graph.floats:,} parameters, {bflops(graph):.3f} BFLOPs "
        f"at {graph.net.shape}, {graph.classes} {'classes' if graph.heads else 'outputs'}",
    ]
    for head in graph.all(AnchorHead):
        anchors = "  ".join(f"{width:g},{height:g}" for width, height in head.section.own_anchors)
        grid = f"{head.shape.width}x{head.shape.height}"
        lines.append(f"head {head.index}: stride {head.stride:g}, grid {grid}, anchors {anchors}")
    return "\n".join(lines)


def _details(node: Node[Layer]) -> str:
    section = node.section
    if isinstance(section, Convolutional):
        groups = f" g{section.groups}" if section.groups > 1 else ""
        norm = " bn" if section.normalized else ""
        return f"{section.size}x{section.size}/{section.step:g}{groups}{norm} {section.activation}"
    if isinstance(section, Maxpool):
        return f"{section.window}x{section.window}/{section.step:g}"
    if node.sources != (node.index - 1,):
        return "from " + ", ".join(map(str, node.sources))
    return ""
