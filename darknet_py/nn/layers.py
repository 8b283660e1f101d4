"""Modules of the mainstream sections. Each takes the maps that its section reads."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..arithmetic import normalized_factors
from ..cfg import sections
from ..cfg.graph import Node
from .activations import Activation
from .layer_options import Blur, DropBlock, XnorConv2d, align, depth_pool
from .library import TORCH


class OfSection[S: sections.Layer](nn.Module):
    """A module whose `forward` goes by its section's keys."""

    def __init__(self, node: Node[S]) -> None:
        super().__init__()
        self.section = node.section


class Convolutional(nn.Module):
    """Convolution, batch norm if it has one, and the activation."""

    def __init__(self, node: Node[sections.Convolutional]) -> None:
        super().__init__()
        section = node.section
        dilation = section.dilation if section.size > 1 else 1
        self.conv: nn.Conv2d = (XnorConv2d if section.xnor else nn.Conv2d)(
            node.inputs[0].channels,
            section.filters,
            section.size,
            section.window_strides,
            section.margin * dilation,
            dilation,
            section.groups,
            bias=not section.normalized,
        )
        self.norm = nn.BatchNorm2d(section.filters) if section.normalized else nn.Identity()
        skipped = section.xnor and section.bin_output
        self.activation = Activation("linear" if skipped else section.activation)
        self.blur = Blur(node) if section.antialiasing else None

    def share(self, other: Convolutional) -> None:
        """Use the other layer's parameters from now on."""
        self.conv.weight, self.conv.bias, self.norm = other.conv.weight, other.conv.bias, other.norm

    def forward(self, x: Tensor) -> Tensor:
        x = self.activation(self.norm(self.conv(x)))
        return x if self.blur is None else self.blur(x)


class Maxpool(nn.Module):
    """Darknet's padding may be uneven, and never wins."""

    def __init__(self, node: Node[sections.Maxpool]) -> None:
        super().__init__()
        self.section = node.section
        self.blur = Blur(node) if node.section.antialiasing else None

    def forward(self, x: Tensor) -> Tensor:
        if self.section.maxpool_depth:
            return depth_pool(x, self.section.out_channels)
        size, strides = self.section.window, self.section.window_strides
        before, after = self.section.margins
        if before == after <= size // 2:
            x = F.max_pool2d(x, size, strides, before)
        elif strides == (1, 1) and after <= size // 2:  # int8 cannot pad with -inf
            x = F.max_pool2d(x, size, 1, after)[:, :, 1:, 1:]
        elif (before, after) == (0, size - 1) and strides == (size, size):
            x = F.max_pool2d(x, size, ceil_mode=True)  # the same as below, without the copy
        else:
            x = F.max_pool2d(F.pad(x, (before, after) * 2, value=-math.inf), size, strides)
        return x if self.blur is None else self.blur(x)


class Avgpool(OfSection[sections.Avgpool]):
    """The mean of each channel, as a 1x1 map."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3), keepdim=True)


class Route(OfSection[sections.Route]):
    """Joins its maps along the channels, or one block of each."""

    def forward(self, *maps: Tensor) -> Tensor:
        if (groups := self.section.groups) > 1:
            maps = tuple(each.chunk(groups, 1)[self.section.group_id] for each in maps)
        return maps[0] if len(maps) == 1 else torch.cat(maps, 1)


class Shortcut(nn.Module):
    """Adds its other maps to the first, as far as they overlap it."""

    def __init__(self, node: Node[sections.Shortcut]) -> None:
        super().__init__()
        self.section, self.shapes = node.section, node.inputs
        stored = node.section.tensors(*node.inputs)
        self.factors = nn.Parameter(torch.ones(stored[0].shape)) if stored else None
        self.activation = Activation(node.section.activation)

    def forward(self, x: Tensor, *sources: Tensor) -> Tensor:
        own, *others = self.shapes
        added = [align(each, shape, own) for each, shape in zip(sources, others, strict=True)]
        if (self.section.alpha, self.section.beta) != (1, 1):
            overlap = align(torch.ones_like(sources[0]), others[0], own)
            x = x * (1 + (self.section.alpha - 1) * overlap)
            added = [each * self.section.beta for each in added]
        if self.factors is not None:
            factors = normalized_factors(self.factors, self.section.weights_normalization, TORCH)
            x, *added = (each * factors[row, :, None, None] for row, each in enumerate([x, *added]))
        return self.activation(sum(added, x))


class Upsample(nn.Module):
    """Repeats each cell, or with a negative stride sums blocks of them."""

    def __init__(self, node: Node[sections.Upsample]) -> None:
        super().__init__()
        self.stride, self.scale = node.section.stride, node.section.scale

    def forward(self, x: Tensor) -> Tensor:
        if self.stride < 0:
            return F.avg_pool2d(x, -self.stride) * (self.scale * self.stride**2)
        x = F.interpolate(x, scale_factor=self.stride)
        return x if self.scale == 1 else x * self.scale


class Dropout(nn.Module):
    """Drops single values or squares, in training only."""

    def __init__(self, node: Node[sections.Dropout]) -> None:
        super().__init__()
        section = node.section
        self.drop = DropBlock(section) if section.dropblock else nn.Dropout(section.probability)

    def forward(self, x: Tensor) -> Tensor:
        return self.drop(x) if self.training else x


class Product(nn.Module):
    """`[sam]` and `[scale_channels]`, which differ only in the shape of the gate."""

    def __init__(self, node: Node[sections.Sam]) -> None:
        super().__init__()
        self.activation = Activation(node.section.activation)

    def forward(self, gate: Tensor, source: Tensor) -> Tensor:
        return self.activation(source * gate)


class Connected(nn.Module):
    """Its output is a 1x1 map."""

    def __init__(self, node: Node[sections.Connected]) -> None:
        super().__init__()
        section = node.section
        self.linear = nn.Linear(node.inputs[0].total, section.output, not section.batch_normalize)
        self.norm = nn.BatchNorm2d(section.output) if section.batch_normalize else nn.Identity()
        self.activation = Activation(section.activation, owned=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.linear(x.flatten(1))[:, :, None, None]
        return self.activation(self.norm(x))


class Batchnorm(nn.Module):
    """Batch norm on its own."""

    def __init__(self, node: Node[sections.Batchnorm]) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(node.shape.channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x)
