"""Modules of the sections in older and experimental networks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..arithmetic import reorg
from ..cfg import sections
from ..cfg.graph import Node
from .activations import Activation
from .heads import Head, Size
from .layers import OfSection
from .library import TORCH, grid_of


class Reorg(nn.Module):
    """`[reorg]` and `[reorg3d]`."""

    def __init__(self, node: Node[sections.Reorg3d]) -> None:
        super().__init__()
        self.node = node

    def forward(self, x: Tensor) -> Tensor:
        return reorg(self.node, x, TORCH)


class LocalAvgpool(OfSection[sections.LocalAvgpool]):
    """The mean of each window, without the padding."""

    def forward(self, x: Tensor) -> Tensor:
        def pool(values: Tensor) -> Tensor:
            padded = F.pad(values, self.section.margins * 2)
            return F.avg_pool2d(padded, self.section.window, self.section.strides)

        return pool(x) / pool(torch.ones_like(x[:1, :1]))


class Crop(OfSection[sections.Crop]):
    """The centre, or in training a window at random."""

    def forward(self, x: Tensor) -> Tensor:
        height, width = self.section.crop_height, self.section.crop_width
        spare = x.shape[2] - height, x.shape[3] - width
        top, left = (int(torch.randint(n + 1, ())) if self.training else n // 2 for n in spare)
        x = x[:, :, top : top + height, left : left + width]
        if self.training and self.section.flip and torch.rand(()) < 0.5:
            x = x.flip(3)
        return x if self.section.noadjust else 2 * x - 1


class Local(nn.Module):
    """A convolution with kernels of its own at each position."""

    def __init__(self, node: Node[sections.Local]) -> None:
        super().__init__()
        self.section = node.section
        bias, kernels = node.section.tensors(*node.inputs)
        self.bias = nn.Parameter(torch.zeros(bias.shape))
        self.kernels = nn.Parameter(torch.zeros(kernels.shape))
        self.activation = Activation(node.section.activation)

    def forward(self, x: Tensor) -> Tensor:
        patches = F.unfold(x, self.section.size, 1, int(self.section.pad), self.section.stride)
        x = (self.kernels @ patches.permute(2, 1, 0)).permute(2, 1, 0)
        return self.activation(x.unflatten(2, self.bias.shape[1:]) + self.bias)


class Implicit(nn.Module):
    """A learnt constant, for each image of the batch."""

    def __init__(self, node: Node[sections.Implicit]) -> None:
        super().__init__()
        self.values = nn.Parameter(torch.zeros(node.shape[:2]))

    def forward(self, x: Tensor) -> Tensor:
        return self.values[None, :, :, None].expand(x.shape[0], -1, -1, -1)


class Activate(Activation):
    """An activation on its own, which leaves its input as it is."""

    def __init__(self, node: Node[sections.Activate]) -> None:
        super().__init__(node.section.activation, owned=False)


class Detection(OfSection[sections.Detection], Head):
    """YOLOv1's head. Its input is all class scores, then all confidences, then all boxes."""

    def parts(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The class scores of each cell, and the confidence and box of each of its slots."""
        cells = self.section.side**2
        classes = self.section.classes
        num = self.section.num
        flat = x.float().flatten(1).split([cells * classes, cells * num, cells * num * 4], 1)
        scores = flat[0].unflatten(1, (cells, 1, classes))
        scores = scores.softmax(-1) if self.section.softmax else scores
        return scores, flat[1].unflatten(1, (cells, num, 1)), flat[2].unflatten(1, (-1, 4))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([part.flatten(1) for part in self.parts(x)], 1).reshape(x.shape)

    def decode(self, x: Tensor, size: Size) -> Tensor:
        classes, confidence, boxes = self.parts(x)
        side = self.section.side
        grid = grid_of(x.new_empty(1, 1, side, side), [(1, 1)] * self.section.num, (1, 1))
        centre = (grid.cells + boxes[..., :2]) / side
        extent = boxes[..., 2:].square() if self.section.sqrt else boxes[..., 2:]
        scores = (confidence * classes).flatten(1, 2)
        return torch.cat([centre, extent, scores.amax(-1, keepdim=True), scores], -1)
