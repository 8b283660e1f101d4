"""The heads. Each owns its only decode, which inference, export and the loss all use.

`decode` gives candidates (N, slots, 5 + classes): centre x, centre y, width and height as fractions
of the network's input, a gate that no score exceeds (as a rule, objectness), then the scores.
`forward` gives what the layer outputs in Darknet, for routes and hooks that read it.
"""

from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from ..cfg import sections
from ..cfg.graph import Node
from ..errors import DarknetError
from .grid import Grid
from .hierarchy import Hierarchy
from .loss.gaussian import gaussian_box_terms
from .loss.region import region_loss
from .loss.terms import Prediction, Terms, Truths, with_delta
from .loss.yolo import yolo_loss

Size = tuple[int, int]  # width, height
S = TypeVar("S", bound=sections.AnchorHead, covariant=True)
Y = TypeVar("Y", bound=sections.Yolo, covariant=True)


class Head(nn.Module):
    def decode(self, x: Tensor, size: Size) -> Tensor:
        raise NotImplementedError

    def loss(self, x: Tensor, targets: Tensor, size: Size, seen: int) -> Terms:
        raise DarknetError(f"[{type(self).__name__.lower()}] is for inference only")


class AnchorHead(Head, Generic[S]):
    """Works on slots (N, height x width x anchors, fields), in the order Darknet lists them."""

    def __init__(self, node: Node[S]) -> None:
        super().__init__()
        self.section = node.section
        self.anchors = node.section.own_anchors

    def slots(self, x: Tensor) -> Tensor:
        return x.float().permute(0, 2, 3, 1).reshape(x.shape[0], -1, self.section.fields)

    def as_map(self, fields: list[Tensor], x: Tensor) -> Tensor:
        """The inverse of `slots`."""
        count, channels, height, width = x.shape
        return torch.cat(fields, -1).reshape(count, height, width, channels).permute(0, 3, 1, 2)

    def grid(self, x: Tensor, size: Size) -> Grid:
        return Grid.of(x, self.anchors, size)

    def offset(self, slots: Tensor) -> Tensor:
        """The centre within its cell."""
        return slots[..., :2].sigmoid()

    def growth(self, slots: Tensor) -> Tensor:
        """The size, in multiples of the anchor."""
        return slots[..., 2:4].exp()

    def probabilities(self, slots: Tensor) -> Tensor:
        """Objectness, then each class given an object."""
        return slots[..., self.section.box_fields :].sigmoid()

    def boxes(self, slots: Tensor, grid: Grid) -> Tensor:
        centre = (grid.cells + self.offset(slots)) / grid.size
        return torch.cat([centre, self.growth(slots) * grid.anchors], -1)

    def scores(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = self.probabilities(slots)
        objectness = probabilities[..., :1]
        return objectness, objectness * probabilities[..., 1:]

    def decode(self, x: Tensor, size: Size) -> Tensor:
        slots = self.slots(x)
        return torch.cat([self.boxes(slots, self.grid(x, size)), *self.scores(slots)], -1)

    def predict(self, x: Tensor, size: Size) -> Prediction:
        slots, grid = self.slots(x), self.grid(x, size)
        fixed = slots.detach()
        boxes = self.boxes(slots, grid)
        return Prediction(slots, grid, boxes, self.offset(fixed), self.probabilities(fixed))


class Yolo(AnchorHead[Y]):
    def squash(self, values: Tensor) -> Tensor:
        """With `new_coords`, the convolution before has applied the logistic."""
        return values if self.section.new_coords else values.sigmoid()

    def widen(self, offset: Tensor) -> Tensor:
        scale = self.section.scale_x_y
        return offset if scale == 1 else offset * scale - (scale - 1) / 2

    def offset(self, slots: Tensor) -> Tensor:
        return self.widen(self.squash(slots[..., :2]))

    def growth(self, slots: Tensor) -> Tensor:
        return 4 * slots[..., 2:4].square() if self.section.new_coords else super().growth(slots)

    def probabilities(self, slots: Tensor) -> Tensor:
        return self.squash(slots[..., self.section.box_fields :])

    def forward(self, x: Tensor) -> Tensor:
        slots = self.slots(x)
        return self.as_map([self.offset(slots), slots[..., 2:4], self.probabilities(slots)], x)

    def loss(self, x: Tensor, targets: Tensor, size: Size, seen: int) -> Terms:
        return yolo_loss(self.section, self.predict(x, size), Truths.of(targets), size)


class GaussianYolo(Yolo[sections.GaussianYolo]):
    def offset(self, slots: Tensor) -> Tensor:
        return self.widen(slots[..., 0:4:2].sigmoid())

    def growth(self, slots: Tensor) -> Tensor:
        return slots[..., 4:8:2].exp()

    def uncertainty(self, slots: Tensor) -> Tensor:
        return slots[..., 1:8:2].sigmoid()

    def boxes(self, slots: Tensor, grid: Grid) -> Tensor:
        point, size = super().boxes(slots, grid).chunk(2, -1)
        return torch.cat([point - self.section.corner * size / 2, size], -1)

    def scores(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        objectness, scores = super().scores(slots)
        return objectness, scores * (1 - self.uncertainty(slots).mean(-1, keepdim=True))

    def forward(self, x: Tensor) -> Tensor:
        slots = self.slots(x)
        means = torch.cat([self.offset(slots), slots[..., 4:8:2]], -1)
        box = torch.stack([means, self.uncertainty(slots)], -1).flatten(-2)
        return self.as_map([box, self.probabilities(slots)], x)

    def loss(self, x: Tensor, targets: Tensor, size: Size, seen: int) -> Terms:
        prediction, truths = self.predict(x, size), Truths.of(targets)
        return yolo_loss(self.section, prediction, truths, size, gaussian_box_terms)


class Region(AnchorHead[sections.Region]):
    def __init__(self, node: Node[sections.Region]) -> None:
        super().__init__(node)
        self.tree = Hierarchy(node.section.tree) if node.section.tree else None

    def grid(self, x: Tensor, size: Size) -> Grid:
        return Grid.of(x, self.anchors, (x.shape[3], x.shape[2]))

    def probabilities(self, slots: Tensor) -> Tensor:
        classes = slots[..., 5:]
        if self.tree is not None:
            classes = self.tree(classes)
        elif self.section.softmax:
            classes = classes.softmax(-1)
        return torch.cat([slots[..., 4:5].sigmoid(), classes], -1)

    def scores(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        objectness, classes = self.probabilities(slots).split([1, self.section.classes], -1)
        if self.section.classfix == -1:
            objectness = objectness * (objectness >= 0.5)
        if self.tree is not None:
            return objectness, self.tree.deepest(classes)
        scores = objectness * classes
        return objectness if self.section.softmax else scores.amax(-1, keepdim=True), scores

    def forward(self, x: Tensor) -> Tensor:
        slots = self.slots(x)
        return self.as_map([slots[..., :4], self.probabilities(slots)], x)

    def loss(self, x: Tensor, targets: Tensor, size: Size, seen: int) -> Terms:
        return region_loss(self.section, self.predict(x, size), Truths.of(targets), seen)


class Softmax(Head):
    """Its decode is (N, classes): each class's probability."""

    def __init__(self, node: Node[sections.Softmax]) -> None:
        super().__init__()
        self.section = node.section
        self.tree = Hierarchy(node.section.tree) if node.section.tree else None
        self.weight = float(not node.section.noloss)  # a [cost] after it adds to this

    def forward(self, x: Tensor) -> Tensor:
        logits = x.float().flatten(1) / self.section.temperature
        if self.tree is not None:
            return self.tree(logits).reshape(x.shape)
        return logits.unflatten(1, (self.section.groups, -1)).softmax(-1).reshape(x.shape)

    def decode(self, x: Tensor, size: Size) -> Tensor:
        probabilities = self.forward(x).flatten(1)
        return probabilities if self.tree is None else self.tree.along_paths(probabilities)

    def loss(self, x: Tensor, targets: Tensor, size: Size, seen: int) -> Terms:
        probabilities = self.forward(x.detach()).flatten(1)
        value = -(targets * probabilities.clamp(min=1e-30).log()).sum()
        delta = self.weight * (targets - probabilities)
        return {"class": with_delta(value, x.float().flatten(1), delta)}
