"""What stops a cfg that runs well from being trained."""

from collections.abc import Iterator

from ...errors import Problem
from ..graph import Graph, Node
from ..sections import Contrastive, Detection, Head, Layer, Softmax, Yolo


def training_obstacles(graph: Graph) -> Iterator[Problem]:
    def obstacle(
        node: Node[Layer] | None, key: str | None, message: str, hint: str = ""
    ) -> Problem:
        return graph.problem(node, key, message, hint, "training error")

    net, schedule = graph.net, "`train --auto` sets up a schedule, and so does `edit --schedule`"
    if net.max_batches < 1:
        yield obstacle(None, "max_batches", "max_batches is 0, so there is nothing to do", schedule)
    if net.batch == 1:
        message = "batch=1 is the setting for testing"
        yield obstacle(
            None, "batch", message, "to train, set batch=64 and subdivisions=16, or add --auto"
        )
    if net.learning_rate == 0:
        yield obstacle(None, "learning_rate", "learning_rate=0 would train nothing")
    if net.channels not in (1, 3, 4):
        yield obstacle(None, "channels", "image files have 1, 3 or 4 channels")
    if net.muon and net.adam:
        yield obstacle(None, "adam", "adam=1 and muon=1 are two optimisers", "remove one")
    if net.aligned_slots and any(type(head.section) is not Yolo for head in graph.heads):
        yield obstacle(
            None, "aligned_slots", "this loss needs every head to be a [yolo]", "remove the key"
        )
    if not graph.all(Head):
        yield obstacle(graph.nodes[-1], None, "the cfg has no head, so it has no loss")
    elif graph.all(Softmax) and len(graph.all(Head)) > 1:
        yield obstacle(
            graph.all(Softmax)[0], None, "[softmax] can be trained only as the sole head"
        )
    for node in graph.nodes:
        if isinstance(node.section, Detection | Contrastive):
            yield obstacle(node, None, f"[{node.section.name}] is for inference only")
        for key in ("xnor", "tree", "dontload", "dontloadscales"):
            if getattr(node.section, key, None):
                yield obstacle(node, key, f"a layer with {key} cannot be trained", "remove the key")
        normalized = any(tensor.name == "norm.running_var" for tensor in node.tensors)
        if normalized and node.shape.size == (1, 1) and net.batch < 2 * net.subdivisions:
            message = "this batch norm needs two images at a time"
            yield obstacle(node, "batch_normalize", message, "lower subdivisions")
