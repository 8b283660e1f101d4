"""What stops a cfg that runs well from being trained."""

from collections.abc import Iterator

from ...errors import Problem
from ..graph import Graph, Node
from ..sections import Contrastive, Detection, Head, Layer, Softmax, Yolo

Obstacle = tuple[Node[Layer] | None, str | None, str, str]  # its layer, key, message and hint


def training_obstacles(graph: Graph) -> Iterator[Problem]:
    """Each with its line and its fix."""
    for obstacle in (*_of_the_whole(graph), *_of_layers(graph)):
        yield graph.problem(*obstacle, "training error")


def _of_the_whole(graph: Graph) -> Iterator[Obstacle]:
    net = graph.net
    if net.max_batches < 1:
        hint = "`train --auto` sets up a schedule, and so does `edit --schedule`"
        yield None, "max_batches", "max_batches is 0, so there is nothing to do", hint
    if net.batch == 1:
        hint = "to train, set batch=64 and subdivisions=16, or add --auto"
        yield None, "batch", "batch=1 is the setting for testing", hint
    if net.learning_rate == 0:
        yield None, "learning_rate", "learning_rate=0 would train nothing", ""
    if net.channels not in (1, 3, 4):
        yield None, "channels", "image files have 1, 3 or 4 channels", ""
    if net.muon and net.adam:
        yield None, "adam", "adam=1 and muon=1 are two optimisers", "remove one"
    if net.aligned_slots and any(type(head.section) is not Yolo for head in graph.heads):
        yield None, "aligned_slots", "this loss needs every head to be a [yolo]", "remove the key"
    if not graph.all(Head):
        yield graph.nodes[-1], None, "the cfg has no head, so it has no loss", ""
    elif graph.all(Softmax) and len(graph.all(Head)) > 1:
        yield graph.all(Softmax)[0], None, "[softmax] can be trained only as the sole head", ""


def _of_layers(graph: Graph) -> Iterator[Obstacle]:
    for node in graph.nodes:
        if isinstance(node.section, Detection | Contrastive):
            yield node, None, f"[{node.section.name}] is for inference only", ""
        for key in ("xnor", "tree", "dontload", "dontloadscales"):
            if getattr(node.section, key, None):
                yield node, key, f"a layer with {key} cannot be trained", "remove the key"
        normalized = any(tensor.name == "norm.running_var" for tensor in node.tensors)
        if (
            normalized
            and node.shape.size == (1, 1)
            and graph.net.batch < 2 * graph.net.subdivisions
        ):
            message = "this batch norm needs two images at a time"
            yield node, "batch_normalize", message, "lower subdivisions"
