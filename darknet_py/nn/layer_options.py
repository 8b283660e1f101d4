"""The arithmetic behind keys of mainstream sections that few cfgs set."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..cfg.graph import Node
from ..cfg.sections import Dropout, Shape
from ..cfg.sections.layers import Sliding


class Blur(nn.Module):
    """`antialiasing`: a fixed blur of each channel, at the layer's stride."""

    kernel: Tensor

    def __init__(self, node: Node[Sliding]) -> None:
        super().__init__()
        taps = torch.tensor([0.5, 0.5] if node.section.antialiasing == 2 else [0.25, 0.5, 0.25])
        kernel = taps.outer(taps).repeat(node.shape.channels, 1, 1, 1)
        self.register_buffer("kernel", kernel, persistent=False)
        self.strides = node.section.strides
        self.padding = len(taps) - 2
        self.groups = node.shape.channels

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.kernel, None, self.strides, self.padding, groups=self.groups)


class XnorConv2d(nn.Conv2d):
    """`xnor`: signs of the input, with padding as -1, and signs of each filter times its size."""

    def forward(self, input: Tensor) -> Tensor:
        margin = int(self.padding[0])
        signs = F.pad(torch.where(input > 0, 1.0, -1.0), (margin,) * 4, value=-1.0)
        size = self.weight.abs().mean((1, 2, 3), keepdim=True)
        kernel = torch.where(self.weight > 0, size, -size)
        return F.conv2d(signs.to(input.dtype), kernel, self.bias, self.stride, 0, self.dilation)


class DropBlock(nn.Module):
    """`dropblock`: drops squares of cells across all channels."""

    def __init__(self, section: Dropout) -> None:
        super().__init__()
        self.section = section

    def forward(self, x: Tensor) -> Tensor:
        side = min(x.shape[2:])
        section = self.section
        size = section.dropblock_size_abs or round(section.dropblock_size_rel * side) or 7
        size = min(size, side)
        corners = torch.rand_like(x[:, :1], dtype=torch.float) < section.probability / size**2
        kept = 1 - F.max_pool2d(F.pad(corners.float(), (size - 1, 0) * 2), size, 1)
        return x * (kept / kept.mean().clamp(min=1e-3)).to(x.dtype)


def depth_pool(x: Tensor, channels: int) -> Tensor:
    """`maxpool_depth`: output channel g is the largest of channels g, g + `channels`, ..."""
    x = F.pad(x, (0, 0, 0, 0, 0, -x.shape[1] % channels), value=-torch.inf)
    return x.unflatten(1, (-1, channels)).amax(1)


def align(source: Tensor, shape: Shape, target: Shape) -> Tensor:
    """A shortcut's source in the shape of its output, with zeros where it has nothing to add."""
    if shape == target:
        return source
    source = source[:, : target.channels]
    source = source[:, :, ::step, ::step] if (step := shape.width // target.width) else source
    height, width = (-(-side // max(step, 1)) for side in shape[1:])
    if not step:  # a smaller source lands on every n-th cell
        gap = target.width // shape.width - 1
        source = F.pad(source[:, :, :, None, :, None], (0, gap, 0, 0, 0, gap))
        source = source.flatten(4).flatten(2, 3)
        height, width = height * (gap + 1), width * (gap + 1)
    missing = max(target.channels - shape.channels, 0)
    return F.pad(source, (0, target.width - width, 0, target.height - height, 0, missing))
