"""The torch network that a graph describes."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from ..cfg.graph import INPUT, Graph, Node
from ..cfg.sections import Convolutional, Cost, Head, Layer
from ..errors import DarknetError
from ..weights.file import Weights
from ..weights.fresh import completed
from . import heads
from .devices import contiguous_on_mps
from .heads import Size
from .loss.terms import Terms, require_boxes

COUNTER = "num_batches_tracked"  # a buffer of batch norm that no weights file holds


class Network(nn.Module):
    """`layers[i]` is layer i of the cfg. Tensors that `weights` lacks are drawn by torch's seed."""

    def __init__(self, graph: Graph, weights: Weights) -> None:
        super().__init__()
        self.graph = graph
        with torch.random.fork_rng([]):  # torch's own starting values are all replaced below
            self.layers = nn.ModuleList(map(_module_of, graph.nodes))
        self._connect_layers()
        for module in self.modules():
            if module is self or isinstance(module, nn.BatchNorm2d):
                module.register_forward_pre_hook(contiguous_on_mps)
        self.sources = [node.sources for node in graph.nodes]
        self.outputs = graph.outputs
        self.spent = spent_maps(self.sources, self.outputs)

        self.seen = 0  # training images so far
        self.set_weights(weights)
        self.train(not weights.arrays and bool(graph.floats))

    def _connect_layers(self) -> None:
        modules: list[Any] = list(self.layers)
        for conv in self.graph.all(Convolutional):
            if conv.section.share_index is not None:
                modules[conv.index].share(modules[conv.section.share_index])
        for cost in self.graph.all(Cost):
            if isinstance(softmax := modules[cost.index - 1], heads.Softmax):
                softmax.weight += cost.section.scale

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """From (N, C, H, W) RGB in 0..1 to each head's input, in cfg order."""
        maps = {INPUT: x}
        for index, layer in enumerate(self.layers):
            maps[index] = layer(*(maps[source] for source in self.sources[index]))
            for spent in self.spent[index]:
                del maps[spent]
        return tuple(maps[index] for index in self.outputs)

    @property
    def heads(self) -> list[heads.Head]:
        """Their modules, in the order of the cfg."""
        return [layer for layer in self.layers if isinstance(layer, heads.Head)]

    def loss(
        self, maps: Sequence[Tensor], targets: Tensor, size: Sequence[int] | None = None
    ) -> Terms:
        """Named terms, summed over images and heads. Their sum's gradient is minus Darknet's delta.

        `targets` has rows of image, class, centre x, centre y, width, height; for a classifier, it
        is (N, classes) probabilities. `size` is the input's width and height, if not the cfg's.
        """
        if not self.heads:
            raise DarknetError("this cfg has no head, so it has no loss")
        targets = torch.as_tensor(targets, dtype=torch.float32)
        if self.graph.detects:
            targets = require_boxes(targets, len(maps[0]), self.graph.classes)
        targets = targets.to(maps[0].device, non_blocking=maps[0].is_cuda)
        input_size = self._input_size(maps[0], size)
        totals: Terms = {}
        with torch.autocast(maps[0].device.type, enabled=False):
            for terms in heads.losses(
                self.heads, maps, targets, input_size, self.graph.net, self.seen
            ):
                for name, term in terms.items():
                    totals[name] = totals[name] + term if name in totals else term
        return totals

    def _input_size(self, first_map: Tensor, given: Sequence[int] | None) -> Size:
        node = self.graph.all(Head)[0]
        height, width = first_map.shape[2:]
        if given is None:
            usual = (width, height) == node.shape.size
            scaled = round(width * node.stride), round(height * node.stride)
            return self.graph.net.shape.size if usual else scaled
        # The map shows which side is longer, so `x.shape[2:]` may be passed as well.
        swapped = (given[0] - given[1]) * (width - height) < 0
        return (given[1], given[0]) if swapped else (given[0], given[1])

    def set_weights(self, weights: Weights) -> None:
        """Copy them in. Tensors that they lack start anew."""
        whole = sum(array.size for array in weights.arrays.values()) >= self.graph.floats
        seed = 0 if whole else int(torch.randint(2**31, ()))
        arrays = completed(self.graph, weights.arrays, seed)
        state = self.state_dict()
        for name, array in arrays.items():
            state[name].copy_(torch.from_numpy(array))
        self.seen = weights.seen

    def weights(self) -> Weights:
        """A copy, which further training leaves as it is."""
        copies = {
            name: t.to("cpu", torch.float32, copy=True) for name, t in self.state_dict().items()
        }
        return Weights({name: tensor.numpy() for name, tensor in copies.items()}, self.seen)


def _module_of(node: Node[Layer]) -> nn.Module:
    maker = type(node.section).module
    if isinstance(maker, str):
        return resolve_name(maker)(node)
    module = maker(node)
    held = {
        name: tuple(t.shape)
        for name, t in module.state_dict().items()
        if not name.endswith(COUNTER)
    }
    declared = {tensor.name: tensor.shape for tensor in node.section.tensors(*node.inputs)}
    if differing := sorted(held.items() ^ declared.items()):  # saving would lose them
        raise DarknetError(f"the module of {node} and its `tensors` differ in {differing}")
    return module


def spent_maps(sources: Sequence[Sequence[int]], kept: Sequence[int]) -> list[list[int]]:
    """For each layer, the maps that nobody reads after it."""
    last_reader = {index: index for index in range(len(sources))}
    last_reader |= {source: index for index, each in enumerate(sources) for source in each}
    spent: list[list[int]] = [[] for _ in sources]
    for index in last_reader.keys() - set(kept):
        spent[last_reader[index]].append(index)
    return spent
