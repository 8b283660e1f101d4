"""A plan as a torch module with the decode at its end. All engines but the native one run this."""

import threading
from typing import Any

import torch
from torch import Tensor, nn

from ..nn.network import Network
from ..vision.geometry import rgb_order
from .plan import Plan

tracing = threading.RLock()  # torch's exporters keep their state for the whole process


class Deployed(nn.Module):
    """From images to candidates (N, slots, 5 + classes), or to a classifier's (N, classes).

    With `opencv_pixels` it takes (N, H, W, C) BGR in 0..255 at the cfg's size; without, the
    network's own input at any size.
    """

    def __init__(self, plan: Plan, *, opencv_pixels: bool = True) -> None:
        super().__init__()
        plan = plan.for_pixels() if opencv_pixels else plan
        graph = plan.graph
        self.net = Network(graph, plan.weights()).requires_grad_(False)
        self.heads = nn.ModuleList(self.net.layers[head.index] for head in graph.heads)
        for index in {head.index for head in graph.heads} - graph.upstream(graph.predicted_from):
            self.net.layers[index] = nn.Identity()  # nobody reads what the head's `forward` gives
        self.opencv_pixels = opencv_pixels
        self.converts_pixels = opencv_pixels and not plan.takes_pixels
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        if self.opencv_pixels:
            x = x.permute(0, 3, 1, 2)
        if self.converts_pixels:
            order = rgb_order(self.net.graph.net.shape.channels)
            x = torch.stack([x[:, channel] for channel in order], 1) / 255
        size = (x.shape[3], x.shape[2])
        maps = self.net(x)
        heads: list[Any] = list(self.heads)
        if not heads:
            return maps[0].float().flatten(1)
        with torch.autocast(x.device.type, enabled=False):
            return torch.cat([h.decode(each, size) for h, each in zip(heads, maps, strict=True)], 1)
