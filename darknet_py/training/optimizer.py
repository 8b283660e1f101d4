"""Darknet's update rule in torch's optimisers, and the average of the weights that it gives."""

import copy
from typing import Any

import torch
from torch import Tensor

from ..cfg.graph import INPUT, Graph, Node
from ..cfg.sections import Convolutional
from ..nn.network import Network
from .muon import Muon

MEMORY = 0.05  # by default, the average looks back over about this share of the run so far


def make_optimizer(net: Network) -> torch.optim.Optimizer:
    """Only kernels decay. Each group's `factor` is its layers' own `learning_rate`."""
    keys = net.graph.net
    fused = next(net.parameters()).device.type != "mps"
    groups_by_keys: dict[object, Any] = {}
    for name, parameter in net.layers.named_parameters():
        index, _, tensor = name.partition(".")
        node = net.graph.nodes[int(index)]
        section = node.section
        roles = {each.name: each.role for each in section.tensors(*node.inputs)}
        group = {"factor": section.learning_rate, "weight_decay": 0, "clip": 0, "hidden": False}
        if roles.get(tensor) == "kernel":
            hidden = keys.muon and _is_hidden(net.graph, node)
            group |= {"weight_decay": keys.decay, "clip": section.clip, "hidden": hidden}
        alike = groups_by_keys.setdefault(tuple(group.values()), group | {"params": []})
        alike["params"].append(parameter)
    groups = list(groups_by_keys.values())
    if keys.muon:
        return Muon(groups, fused)
    if keys.adam:  # Darknet's epsilon stands beside the summed gradient, and ours is the mean
        return torch.optim.Adam(
            groups, betas=(keys.B1, keys.B2), eps=keys.eps / keys.batch, fused=fused
        )
    # Fused SGD fails once a layer thaws, when only some parameters have momentum.
    return torch.optim.SGD(groups, momentum=keys.momentum, foreach=True)


def _is_hidden(graph: Graph, node: Node[Any]) -> bool:
    """Whether it is a convolution of all its input channels that touches no image or head."""
    if not isinstance(node.section, Convolutional):
        return False
    predicts = node.index in graph.fed_heads or not node.section.batch_normalize
    return node.section.groups == 1 and INPUT not in node.sources and not predicts


@torch.no_grad()
def update(optimizer: torch.optim.Optimizer, rate: float) -> None:
    """Apply the gradients at this rate, clear them, and clamp the kernels that have a `clip`."""
    for group in optimizer.param_groups:
        group["lr"] = rate * group["factor"]
    optimizer.step()
    optimizer.zero_grad()
    for group in optimizer.param_groups:
        for parameter in group["params"] if group["clip"] else ():
            parameter.clamp_(-group["clip"], group["clip"])


class Average:
    """Over recent iterations. It is what gets evaluated and shipped."""

    def __init__(self, live: Network) -> None:
        self.live = live
        self.net = copy.deepcopy(live, {id(live.graph): live.graph}).requires_grad_(False)

    @torch.no_grad()
    def update(self, iteration: int) -> None:
        """Move it towards the live weights."""
        keys = self.live.graph.net
        weight = 1 / (1 + MEMORY * (iteration - 1))
        if keys.ema_alpha:  # an even mean at first, so that the starting point is not favoured
            weight = max(1 - keys.ema_alpha, 1 / max(iteration - keys.max_batches // 2 + 1, 1))
        torch._foreach_lerp_(_floats(self.net), _floats(self.live), weight)
        self.net.seen = self.live.seen


def _floats(net: Network) -> list[Tensor]:
    return [each for each in (*net.parameters(), *net.buffers()) if each.is_floating_point()]
