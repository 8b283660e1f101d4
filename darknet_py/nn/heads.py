"""The heads. `decode` gives the candidates of `arithmetic`, whose formulas the losses use too.

`forward` gives what the layer outputs in Darknet, for routes and hooks that read it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..arithmetic import Grid, class_probabilities, decoder_for
from ..cfg import sections
from ..cfg.graph import Node
from ..errors import DarknetError
from .hierarchy import Hierarchy
from .library import TORCH, grid_of
from .loss.aligned import aligned_loss
from .loss.gaussian import gaussian_box_terms
from .loss.region import region_loss
from .loss.slots import HeadShape, slots_of
from .loss.terms import Prediction, Terms, Truths, with_delta
from .loss.yolo import yolo_loss

Size = tuple[int, int]  # width, height


class Head(nn.Module):
    """A layer whose input the network returns. `size` is always that of the network's input."""

    def decode(self, x: Tensor, size: Size) -> Tensor:
        """From its input to its candidates."""
        raise NotImplementedError

    def loss(self, x: Tensor, targets: Tensor, size: Size, seen: int) -> Terms:
        """The terms of a head that has a loss by itself. `seen` counts training images."""
        raise DarknetError(f"[{type(self).__name__.lower()}] is for inference only")


class AnchorHead[S: sections.AnchorHead](Head):
    """Works on slots (N, height x width x anchors, fields), in the order Darknet lists them."""

    def __init__(self, node: Node[S]) -> None:
        super().__init__()
        self.section = node.section
        self.decoder = decoder_for(node.section, TORCH)

    def slots(self, x: Tensor) -> Tensor:
        """From a map (N, anchors x fields, height, width)."""
        return x.float().permute(0, 2, 3, 1).reshape(x.shape[0], -1, self.section.fields)

    def as_map(self, fields: list[Tensor], x: Tensor) -> Tensor:
        """The inverse of `slots`."""
        count, channels, height, width = x.shape
        return torch.cat(fields, -1).reshape(count, height, width, channels).permute(0, 3, 1, 2)

    def grid(self, x: Tensor, size: Size) -> Grid:
        """The cell and the anchor of each slot."""
        unit = self.decoder.anchor_unit(size, (x.shape[3], x.shape[2]))
        return grid_of(x, self.section.own_anchors, unit)

    def decode(self, x: Tensor, size: Size) -> Tensor:
        return self.decoder.candidates(self.slots(x), self.grid(x, size))

    def shape(self, x: Tensor, size: Size) -> HeadShape:
        """What `slots_of` needs to know of it."""
        cells = (x.shape[3], x.shape[2])
        section = self.section
        unit = self.decoder.anchor_unit(size, cells)
        return HeadShape(cells, tuple(section.own_anchors), section.slots, unit)


class Yolo[Y: sections.Yolo](AnchorHead[Y]):
    """`[yolo]`. Its loss is shared with the heads like it, in `losses`."""

    def forward(self, x: Tensor) -> Tensor:
        slots = self.slots(x)
        decoder = self.decoder
        return self.as_map(
            [decoder.offset(slots), slots[..., 2:4], decoder.probabilities(slots)], x
        )


class GaussianYolo(Yolo[sections.GaussianYolo]):
    """`[Gaussian_yolo]`."""

    def forward(self, x: Tensor) -> Tensor:
        slots = self.slots(x)
        means = torch.cat([self.decoder.offset(slots), slots[..., 4:8:2]], -1)
        box = torch.stack([means, self.decoder.uncertainty(slots)], -1).flatten(-2)
        return self.as_map([box, self.decoder.probabilities(slots)], x)


class Region(AnchorHead[sections.Region]):
    """`[region]`."""

    def __init__(self, node: Node[sections.Region]) -> None:
        super().__init__(node)
        self.tree = Hierarchy(node.section.tree) if node.section.tree else None
        self.decoder.tree = self.tree

    def forward(self, x: Tensor) -> Tensor:
        slots = self.slots(x)
        return self.as_map([slots[..., :4], self.decoder.probabilities(slots)], x)

    def loss(self, x: Tensor, targets: Tensor, size: Size, seen: int) -> Terms:
        return region_loss(self.section, predict([self], [x], size), Truths.of(targets), seen)


class Softmax(Head):
    """Its decode is (N, classes): each class's probability."""

    def __init__(self, node: Node[sections.Softmax]) -> None:
        super().__init__()
        self.section = node.section
        self.tree = Hierarchy(node.section.tree) if node.section.tree else None
        self.weight = float(not node.section.noloss)  # a [cost] after it adds to this

    def forward(self, x: Tensor) -> Tensor:
        logits = x.float().flatten(1)
        if self.tree is not None:
            return self.tree(logits / self.section.temperature).reshape(x.shape)
        return class_probabilities(self.section, logits, TORCH).reshape(x.shape)

    def decode(self, x: Tensor, size: Size) -> Tensor:
        probabilities = self.forward(x).flatten(1)
        return probabilities if self.tree is None else self.tree.along_paths(probabilities)

    def loss(self, x: Tensor, targets: Tensor, size: Size, seen: int) -> Terms:
        probabilities = self.forward(x.detach()).flatten(1)
        value = -(targets * probabilities.clamp(min=1e-30).log()).sum()
        delta = self.weight * (targets - probabilities)
        return {"class": with_delta(value, x.float().flatten(1), delta)}


def predict(heads: Sequence[AnchorHead[Any]], maps: Sequence[Tensor], size: Size) -> Prediction:
    """What the heads, which have the same fields, make of their maps."""
    shapes = tuple(head.shape(x, size) for head, x in zip(heads, maps, strict=True))
    slots = slots_of(shapes, maps[0].device)
    parts = []
    for head, x, grid in zip(heads, maps, slots.grids, strict=True):
        raw = head.slots(x)
        decoder = head.decoder
        fixed = raw.detach()
        parts.append(
            (raw, decoder.boxes(raw, grid), decoder.offset(fixed), decoder.probabilities(fixed))
        )
    raw, boxes, offsets, probabilities = (torch.cat(each, 1) for each in zip(*parts, strict=True))
    return Prediction(raw, slots, boxes, offsets, probabilities)


def losses(
    heads: Sequence[Head],
    maps: Sequence[Tensor],
    targets: Tensor,
    size: Size,
    net: sections.Net,
    seen: int,
) -> Iterator[Terms]:
    """Heads whose loss has the same keys share one pass, since a GPU pays for each operation."""
    alike: dict[object, list[tuple[Yolo[Any], Tensor]]] = defaultdict(list)
    for head, x in zip(heads, maps, strict=True):
        if net.aligned_slots and type(head) is not Yolo:
            raise DarknetError("aligned_slots needs every head to be a [yolo]")
        if not isinstance(head, Yolo):
            yield head.loss(x, targets, size, seen)
        elif net.aligned_slots:  # all slots compete for each truth
            alike[head.section.fields, head.section.new_coords].append((head, x))
        else:
            alike[replace(head.section, mask=(), scale_x_y=1.0)].append((head, x))
    for group in alike.values():
        prediction = predict([head for head, _ in group], [x for _, x in group], size)
        section = group[0][0].section
        truths = Truths.of(targets)
        if net.aligned_slots:
            yield aligned_loss(section, prediction, truths, net.aligned_slots)
        elif isinstance(section, sections.GaussianYolo):
            yield yolo_loss(section, prediction, truths, size, gaussian_box_terms)
        else:
            yield yolo_loss(section, prediction, truths, size)
