"""`Darknet`: the network that a cfg describes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from ..cfg.graph import INPUT, Graph, Node
from ..cfg.resolve import load_graph
from ..cfg.sections import Convolutional, Cost, Head
from ..cfg.syntax import Cfg
from ..errors import DarknetError
from ..files import StrPath
from ..weights.file import Weights, read_weights, write_weights
from ..weights.fresh import completed
from ..zoo import bundled_cfg
from . import heads, layers, rare
from .heads import Size
from .loss.terms import Terms, require_boxes

MODULES: dict[str, Callable[[Node[Any]], nn.Module]] = {
    "convolutional": layers.Convolutional,
    "shortcut": layers.Shortcut,
    "route": layers.Route,
    "upsample": layers.Upsample,
    "maxpool": layers.Maxpool,
    "avgpool": layers.Avgpool,
    "dropout": layers.Dropout,
    "scale_channels": layers.Product,
    "sam": layers.Product,
    "connected": layers.Connected,
    "batchnorm": layers.Batchnorm,
    "yolo": heads.Yolo,
    "Gaussian_yolo": heads.GaussianYolo,
    "region": heads.Region,
    "softmax": heads.Softmax,
    "detection": rare.Detection,
    "reorg": rare.Reorg,
    "reorg3d": rare.Reorg,
    "local_avgpool": rare.LocalAvgpool,
    "crop": rare.Crop,
    "local": rare.Local,
    "implicit": rare.Implicit,
    "activation": rare.Activate,
    "cost": nn.Identity,
    "empty": nn.Identity,
    "contrastive": nn.Identity,
}


class Darknet(nn.Module):
    """`layers[i]` is layer i of the cfg.

    With weights, the network starts in eval mode. Without, it starts in training mode from
    Darknet's initial values, drawn by torch's seed.
    """

    def __init__(self, cfg: Graph | Cfg | StrPath, weights: Weights | StrPath | None = None):
        super().__init__()
        if not isinstance(cfg, Graph):
            cfg = load_graph(cfg if isinstance(cfg, Cfg) else bundled_cfg(cfg))
        self.graph = graph = cfg
        if weights is not None and not isinstance(weights, Weights):
            weights = read_weights(weights, graph)  # a wrong file fails before the work below

        self.layers = nn.ModuleList(MODULES[node.section.name](node) for node in graph.nodes)
        self._connect_layers()
        self.sources = [node.sources for node in graph.nodes]
        self.outputs = graph.outputs
        self.spent = spent_maps(self.sources, self.outputs)

        self.seen = 0  # training images so far
        self.load_weights(weights or Weights({}))
        self.train(weights is None)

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
        targets, input_size = targets.to(maps[0].device), self._input_size(maps[0], size)
        totals: dict[str, Any] = defaultdict(float)
        with torch.autocast(maps[0].device.type, enabled=False):
            for head, x in zip(self.heads, maps, strict=True):
                for name, term in head.loss(x, targets, input_size, self.seen).items():
                    totals[name] += term
        return dict(totals)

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

    def load_weights(self, weights: Weights | StrPath) -> None:
        if not isinstance(weights, Weights):
            weights = read_weights(weights, self.graph)
        arrays = completed(self.graph, weights.arrays, int(torch.randint(2**31, ())))
        state = self.state_dict()
        for name, array in arrays.items():
            state[name].copy_(torch.from_numpy(array))
        self.seen = weights.seen

    def weights(self) -> Weights:
        state = self.state_dict().items()
        return Weights({name: cast(Any, t.float().cpu().numpy()) for name, t in state}, self.seen)

    def save_weights(self, path: StrPath) -> None:
        write_weights(path, self.graph, self.weights())


def spent_maps(sources: Sequence[Sequence[int]], kept: Sequence[int]) -> list[list[int]]:
    """For each layer, the maps that nobody reads after it."""
    last_reader = {index: index for index in range(len(sources))}
    last_reader |= {source: index for index, each in enumerate(sources) for source in each}
    spent: list[list[int]] = [[] for _ in sources]
    for index in last_reader.keys() - set(kept):
        spent[last_reader[index]].append(index)
    return spent
