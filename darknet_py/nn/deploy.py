"""The copy of a network that engines run: rewritten for speed, with the decode at its end."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ..cfg import sections
from ..cfg.graph import INPUT, Node
from ..vision.geometry import rgb_order
from . import layers
from .network import Network, spent_maps
from .winograd import Winograd, best_tile


class Deployed(nn.Module):
    """From images to candidates (N, slots, 5 + classes), or to a classifier's (N, classes).

    With `opencv_pixels` it takes (N, H, W, C) BGR in 0..255 at the cfg's size; without, the
    network's own input at any size. With `winograd` it takes one image at a time.
    """

    def __init__(self, net: Network, *, opencv_pixels: bool = True, winograd: bool = False):
        super().__init__()
        # The rewrites replace parameters and never write into one, so the copy can share memory.
        shared = {id(each): nn.Parameter(each.detach().cpu(), False) for each in net.parameters()}
        self.net = net = copy.deepcopy(net, {**shared, id(net.graph): net.graph}).cpu().eval()
        graph = net.graph
        self.heads = nn.ModuleList(net.layers[head.index] for head in graph.heads)
        net.outputs = [head.sources[0] for head in graph.heads] or graph.outputs

        fold_batch_norm(net)
        drop_unused(net)
        chain_pools(net)
        self.opencv_pixels = opencv_pixels
        self.converts_pixels = opencv_pixels and not fold_pixel_scaling(net)
        if opencv_pixels:
            simplify_pools(net)
        if winograd:
            use_winograd(net)
        net.spent = spent_maps(net.sources, net.outputs)

    def forward(self, x: Tensor) -> Tensor:
        if self.opencv_pixels:
            x = x.permute(0, 3, 1, 2)
        if self.converts_pixels:
            order = rgb_order(self.net.graph.net.shape.channels)
            x = torch.stack([x[:, channel] for channel in order], 1) / 255
        size, maps = (x.shape[3], x.shape[2]), self.net(x)
        heads: list[Any] = list(self.heads)
        if not heads:
            return maps[0].float().flatten(1)
        with torch.autocast(x.device.type, enabled=False):
            return torch.cat([h.decode(each, size) for h, each in zip(heads, maps, strict=True)], 1)


def _convolutions(
    net: Network,
) -> Iterator[tuple[Node[sections.Convolutional], layers.Convolutional]]:
    for node in net.graph.all(sections.Convolutional):
        if isinstance(layer := net.layers[node.index], layers.Convolutional):
            yield node, layer


def _plain_pools(net: Network) -> Iterator[Node[sections.Maxpool]]:
    """The spatial maxpools without blur that no earlier rewrite has replaced."""
    for node in net.graph.all(sections.Maxpool):
        special = node.section.maxpool_depth or node.section.antialiasing
        if not special and isinstance(net.layers[node.index], layers.Maxpool):
            yield node


def fold_batch_norm(net: Network) -> None:
    for _, layer in _convolutions(net):
        if isinstance(layer.norm, nn.BatchNorm2d):
            layer.conv, layer.norm = fuse_conv_bn_eval(layer.conv, layer.norm), nn.Identity()


def drop_unused(net: Network) -> None:
    """Layers that no output depends on, which as a rule are only the heads' own `forward`."""
    for index in set(range(len(net.layers))) - net.graph.upstream(net.outputs):
        net.layers[index], net.sources[index] = nn.Identity(), (index - 1,)


def chain_pools(net: Network) -> None:
    """SPP pools one map by 5, 9 and 13. The 9 is a 5 of the 5, and the 13 a 5 of the 9."""
    latest: dict[int, tuple[int, int]] = {}  # from a map to its last pool's layer and window
    for node in _plain_pools(net):
        window = node.section.window
        centred = node.section.margins == (window // 2,) * 2 and node.section.strides == (1, 1)
        if not centred or window % 2 == 0:
            continue
        source = net.graph.origin(node.sources[0])
        earlier, done = latest.get(source, (0, window))
        if done < window:
            rest = window - done + 1
            net.layers[node.index] = nn.MaxPool2d(rest, 1, rest // 2)
            net.sources[node.index] = (earlier,)
        latest[source] = node.index, window


def simplify_pools(net: Network) -> None:
    """Where windows tile a map exactly, drop the rounding rule: OpenVINO has no int8 for it."""
    for node in _plain_pools(net):
        size, source = node.section.window, node.inputs[0]
        tiling = node.section.strides == (size, size) and node.section.margins[0] == 0
        if tiling and source.size == (size * node.shape.width, size * node.shape.height):
            net.layers[node.index] = nn.MaxPool2d(size)


def fold_pixel_scaling(net: Network) -> bool:
    """Make the first convolution take BGR in 0..255, if it is an ordinary one."""
    first = net.layers[0]
    if not isinstance(first, layers.Convolutional) or type(first.conv) is not nn.Conv2d:
        return False
    if first.conv.groups > 1 or INPUT in net.outputs:
        return False
    weight = first.conv.weight.detach()[:, rgb_order(first.conv.in_channels)] / 255
    first.conv.weight = nn.Parameter(weight)
    return True


def use_winograd(net: Network) -> None:
    for node, layer in _convolutions(net):
        conv = layer.conv
        form = conv.kernel_size, conv.padding, conv.stride, conv.dilation, conv.groups
        plain = type(conv) is nn.Conv2d and layer.blur is None
        if form != ((3, 3), (1, 1), (1, 1), (1, 1), 1) or not plain:
            continue
        tile = best_tile(node.inputs[0], conv.out_channels)
        if tile and not node.section.activation.startswith("normalize"):
            net.layers[node.index] = Winograd(conv, layer.activation, node.inputs[0], tile)
