"""Darknet's update rule, in torch's optimisers."""

import torch
from torch import nn

from ..nn.network import Darknet

KERNELS = ("conv.weight", "linear.weight", "kernels")


def make_optimizer(net: Darknet) -> torch.optim.Optimizer:
    """Only kernels decay. Each group's `factor` is its layers' own `learning_rate`."""
    keys, fused = net.graph.net, next(net.parameters()).device.type != "mps"
    grouped: dict[tuple[float, float, float], list[nn.Parameter]] = {}
    for name, parameter in net.layers.named_parameters():
        index, _, tensor = name.partition(".")
        section = net.graph.nodes[int(index)].section
        decay, clip = (keys.decay, section.clip) if tensor in KERNELS else (0, 0)
        grouped.setdefault((section.learning_rate, decay, clip), []).append(parameter)
    groups = [
        {"params": parameters, "factor": factor, "weight_decay": decay, "clip": clip}
        for (factor, decay, clip), parameters in grouped.items()
    ]
    if keys.adam:  # Darknet's epsilon stands beside the summed gradient, and ours is the mean
        return torch.optim.Adam(
            groups, betas=(keys.B1, keys.B2), eps=keys.eps / keys.batch, fused=fused
        )
    # Fused SGD fails once a layer thaws, when only some parameters have momentum.
    return torch.optim.SGD(groups, momentum=keys.momentum, foreach=True)


@torch.no_grad()
def update(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = rate * group["factor"]
    optimizer.step()
    optimizer.zero_grad()
    for group in optimizer.param_groups:
        for parameter in group["params"] if group["clip"] else ():
            parameter.clamp_(-group["clip"], group["clip"])
