"""A 3x3 convolution with fewer multiplies, written as ordinary graph operations.

F(m x m, 3 x 3) cuts the map into overlapping tiles of (m + 2)² pixels. In a transformed basis, each
tile's m² outputs take (m + 2)² products per channel pair, against 9 m² for the direct sum.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from ..cfg.sections import Shape

POINTS = (1, -1, 0, 0.5, -2)  # this choice keeps float32 errors near 1e-6; the bias needs 1 first

# Times in units of one multiply-add, fitted to OpenVINO on a CPU with AVX-512.
WEIGHT_FETCH = 60  # reading one weight from main memory, which other processes use too
VALUE_MOVE = 42  # gathering, writing and reading back one transformed value
MARGIN = 0.95  # the change of layout around the layer costs a little too


def best_tile(source: Shape, filters: int) -> int | None:
    """The m that should be fastest, or None if the direct convolution is."""

    def products(multiplies: int, weights: int) -> float:
        shorter, longer = sorted([multiplies, weights * WEIGHT_FETCH])  # they mostly overlap
        return (longer + 0.3 * shorter) * source.channels * filters

    def cost(m: int) -> float:
        points = (m + 2) ** 2
        values = points * -(-source.height // m) * -(-source.width // m)
        transforms = source.channels * (points + VALUE_MOVE) + filters * (m * m + VALUE_MOVE)
        return products(values, points) + values * transforms

    m = min((2, 3, 4), key=cost)
    return m if cost(m) < MARGIN * products(9 * source.height * source.width, 9) else None


def transforms(m: int) -> list[Tensor]:
    """The input, kernel and output transforms of a flattened tile, by Toom-Cook."""

    def evaluation(terms: int) -> NDArray[np.float64]:  # of a polynomial, at POINTS and infinity
        return np.vstack([np.vander(POINTS[: m + 1], terms, increasing=True), np.eye(terms)[-1]])

    along_one_axis = np.linalg.inv(evaluation(m + 2)).T, evaluation(3), evaluation(m).T
    return [torch.from_numpy(np.kron(each, each)).float() for each in along_one_axis]


class Winograd(nn.Module):
    """`conv` (3x3, stride 1, padded by 1) and an element-wise activation, at one input size."""

    into: Tensor
    back: Tensor
    tiles: Tensor
    pixels: Tensor
    kernels: Tensor
    bias: Tensor

    def __init__(self, conv: nn.Conv2d, activation: nn.Module, source: Shape, m: int) -> None:
        super().__init__()
        channels, height, width = self.source = source
        self.filters, self.points, self.activation = conv.out_channels, (m + 2) ** 2, activation
        into, by_kernel, back = transforms(m)
        kernels = by_kernel @ conv.weight.detach().reshape(-1, 9).T
        # Every output of a tile takes the product at the point (1, 1) with a factor of 1.
        bias = torch.zeros(self.points, self.filters)
        bias[0] = 0 if conv.bias is None else conv.bias.detach()

        # Padding pixels point to one extra row of zeros.
        numbers = torch.arange(height * width).view(height, width)
        padded = F.pad(numbers, (1, 1 + -width % m, 1, 1 + -height % m), value=height * width)
        tiles = padded.unfold(0, m + 2, m).unfold(1, m + 2, m)
        down, across = tiles.shape[:2]
        outputs = torch.arange(down * across * m * m).view(down, across, m, m)
        pixels = outputs.transpose(1, 2).reshape(down * m, across * m)[:height, :width]

        buffers = {"into": into, "back": back, "tiles": tiles.flatten(), "pixels": pixels.flatten()}
        buffers |= {"kernels": kernels.view(-1, channels, 1, 1), "bias": bias.flatten()}
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, x: Tensor) -> Tensor:
        """For one image. Channels stay innermost, so each permute only renames the axes."""
        (channels, height, width), points = self.source, self.points
        x = torch.cat([x.permute(0, 2, 3, 1).reshape(-1, channels), torch.zeros(1, channels)])
        x = self.into @ x.index_select(0, self.tiles).view(-1, points, channels)
        x = x.reshape(1, -1, 1, points * channels).permute(0, 3, 1, 2)
        x = F.conv2d(x, self.kernels, self.bias, groups=points)
        x = self.activation(self.back @ x.permute(0, 2, 3, 1).reshape(-1, points, self.filters))
        x = x.reshape(-1, self.filters).index_select(0, self.pixels)
        return x.view(1, height, width, self.filters).permute(0, 3, 1, 2)
