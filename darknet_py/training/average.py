"""The average of the weights over recent iterations, which is what gets evaluated and shipped."""

import copy

import torch
from torch import Tensor

from ..nn.network import Darknet

MEMORY = 0.05  # by default, the average looks back over about this share of the run so far


class Average:
    def __init__(self, live: Darknet) -> None:
        self.live = live
        self.net = copy.deepcopy(live, {id(live.graph): live.graph}).requires_grad_(False)

    @torch.no_grad()
    def update(self, iteration: int) -> None:
        keys = self.live.graph.net
        weight = 1 / (1 + MEMORY * (iteration - 1))
        if keys.ema_alpha:  # an even mean at first, so that the starting point is not favoured
            weight = max(1 - keys.ema_alpha, 1 / max(iteration - keys.max_batches // 2 + 1, 1))
        torch._foreach_lerp_(_floats(self.net), _floats(self.live), weight)
        self.net.seen = self.live.seen


def _floats(net: Darknet) -> list[Tensor]:
    return [each for each in (*net.parameters(), *net.buffers()) if each.is_floating_point()]
