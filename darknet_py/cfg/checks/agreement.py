"""Checks between layers: keys in one section that must agree with another section."""

from collections.abc import Iterator
from dataclasses import replace

from ...errors import Problem
from ..graph import INPUT, Graph, Node
from ..sections import AnchorHead, BoxHead, Convolutional, Layer, Route, Upsample


def disagreements(graph: Graph, misread: set[int], doubtful: set[int]) -> Iterator[Problem]:
    """`misread` layers have a faulty key, and the shapes of `doubtful` ones are guesses."""
    for head in graph.all(AnchorHead):
        conv = graph.feeder(head)
        if head.index in misread or (conv.index in misread if conv else head.index in doubtful):
            continue
        formula = head.section.formula
        if conv and conv.section.filters != head.section.channels:
            message = f"filters={conv.section.filters} should be {formula}"
            yield graph.problem(conv, "filters", message, f"it feeds {head}")
        elif not conv and head.inputs[0].channels != head.section.channels:
            message = f"this head gets {head.inputs[0].channels} channels and needs {formula}"
            yield graph.problem(head, None, message)

    heads = [head for head in graph.all(BoxHead) if head.index not in misread]
    for other in heads[1:]:
        if other.section.classes != heads[0].section.classes:
            message = (
                f"classes={other.section.classes}, but line {heads[0].block.line_of('classes')} "
                f"has classes={heads[0].section.classes}"
            )
            yield graph.problem(other, "classes", message, "every head needs the same classes")

    for conv in graph.all(Convolutional):
        shared = conv.section.share_index
        if shared is not None and conv.index not in doubtful:
            needs = replace(conv.section, share_index=None).tensors(*conv.inputs)
            if needs != graph.nodes[shared].tensors:
                message = f"share_index names {graph.nodes[shared]}, which has other parameters"
                hint = "filters, size, batch_normalize and the input channels must be equal"
                yield graph.problem(conv, "share_index", message, hint)


def explain_route(route: Route, nodes: list[Node[Layer]]) -> str:
    """How to make a route's maps equal in size, if there is an evident way."""
    if not route.layers or INPUT in route.layers:
        return ""
    first, *others = (nodes[layer] for layer in route.layers)
    odd = next((node for node in others if node.shape.size != first.shape.size), None)
    if odd is None:
        return ""
    if odd.stride == first.stride:
        multiple = max(node.stride for node in nodes)
        return f"make width and height in [net] multiples of {multiple:g}"
    ways = []
    if isinstance(first.section, Upsample) and odd.shape.width % first.inputs[0].width == 0:
        stride = odd.shape.width // first.inputs[0].width
        ways.append(f"set stride={stride} in the [upsample] at line {first.block.line}")
    fits = [node for node in nodes[: first.index] if node.shape.size == first.shape.size]
    if fits:
        ways.append(f"route to layer {fits[-1].index}, which is {fits[-1].shape}")
    return ", or ".join(ways)
