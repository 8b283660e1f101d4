"""Fits each convolution of a narrowed network to the outputs that it had in the whole one.

Layers go in order, and each reads what the narrow network really gives it. So it makes up for the
channels that it has lost, and also for the errors of the layers before it.
"""

from typing import Any

import torch
from torch import Tensor

from ..cfg.graph import INPUT
from ..nn.network import Network
from .probe import Places, Watched, patches

HELD_AS = torch.bfloat16  # the maps of all the images are held at once
RIDGE = 0.02  # holds the weights near their old values, where the places are too few to tell


@torch.no_grad()
def refit(
    whole: Network,
    narrow: Network,
    kept: dict[int, Tensor],
    watched: dict[int, Watched],
    batches: list[Tensor],
) -> None:
    """`kept` has, for each layer, the channels that stay."""
    maps: dict[Network, dict[int, list[Tensor]]] = {
        net: {INPUT: batches} for net in (whole, narrow)
    }
    changed: set[int] = set()
    for node in whole.graph.nodes[: max(watched) + 1]:
        index, source = node.index, node.sources[0]
        reads_changes = bool(changed.intersection(node.sources))
        if reads_changes and index in watched:
            inputs = maps[whole][source], maps[narrow][source]
            layers = whole.layers[index], narrow.layers[index]
            _fit(*layers, kept[index], watched[index].places, *inputs)
        if reads_changes or len(kept[index]) < node.shape.channels:
            changed.add(index)
        for net, own in maps.items():
            by_batch = zip(*(own[each] for each in node.sources), strict=True)
            layer = net.layers[index]
            own[index] = [layer(*(x.float() for x in each)).to(HELD_AS) for each in by_batch]
            for spent in net.spent[index]:
                del own[spent]


def _fit(
    old: Any,
    new: Any,
    filters: Tensor,
    places: list[Places],
    old_inputs: list[Tensor],
    new_inputs: list[Tensor],
) -> None:
    """By least squares, for the change of the kernel and a shift."""
    old_kernel = old.conv.weight[filters].flatten(1)
    kernel = new.conv.weight.flatten(1)
    unknowns = kernel.shape[1] + 1
    products = torch.zeros(unknowns, unknowns)
    targets = torch.zeros(unknowns, len(kernel))
    centre = None
    for where, old_input, new_input in zip(places, old_inputs, new_inputs, strict=True):
        read = patches(new.conv, new_input, where).flatten(1)
        error = patches(old.conv, old_input, where).flatten(1) @ old_kernel.T - read @ kernel.T
        centre = read.mean(0) if centre is None else centre  # which keeps the sums exact
        rows = torch.cat([read - centre, torch.ones(len(read), 1)], 1)
        weighted = (rows * where.times[:, None]).T
        products.addmm_(weighted, rows)
        targets.addmm_(weighted, error)

    scarcity = unknowns / sum(len(where.times) for where in places)
    spread = products.diagonal()[:-1]
    spread += (1e-4 + RIDGE * scarcity) * (spread + spread.mean()) + 1e-12
    solution = torch.linalg.solve(products.double(), targets.double()).float()
    change = solution[:-1].T
    shift = solution[-1] - change @ centre
    new.conv.weight += change.view_as(new.conv.weight)
    if new.conv.bias is None:
        new.norm.running_mean -= shift
    else:
        new.conv.bias += shift
