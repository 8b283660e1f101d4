"""Watches a network on real images: what each convolution reads, and how much its output matters.

A small change of a map moves the predictions by its gradient. The gradient is taken of a random sum
of the confident predictions, so it needs no labels, and its square is the expected damage.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..cfg.graph import Graph
from ..cfg.sections import AnchorHead
from ..nn.network import Network

PLACES = 256  # that are drawn from each image's map, more often where the gradient is large
EVEN_SHARE = 0.25  # of the draws falls anywhere, so that the background stays background


class Places(NamedTuple):
    """Pixels of a convolution's output in one batch."""

    image: Tensor
    row: Tensor
    column: Tensor
    times: Tensor  # that each was drawn


@dataclass
class Watched:
    """Of one convolution, as sums over its places."""

    places: list[Places] = field(default_factory=list)  # for each batch
    count: float = 0
    inputs: Any = 0  # (channels)
    input_products: Any = 0  # (channels, channels)
    gradient_products: Any = 0  # (filters, filters), scaled up to the whole map

    @property
    def covariance(self) -> Tensor:
        """Of the input channels."""
        mean = self.inputs / self.count
        return (self.input_products / self.count - mean.outer(mean)).float()

    def sensitivity(self, kernel: Tensor) -> Tensor:
        """(channels, channels): an error e in the inputs does the damage e @ this @ e."""
        return torch.einsum("fchw,fg,gdhw->cd", kernel, self.gradient_products, kernel)


def watch(net: Network, convolutions: set[int], batches: list[Tensor]) -> dict[int, Watched]:
    """`batches` hold the network's inputs."""
    watched = {index: Watched() for index in convolutions}

    def look(seen: Watched, conv: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if not output.requires_grad:  # the gradient starts at the first layer that is watched
            output = output.requires_grad_().clone()
        output.register_hook(partial(_add, seen, conv, inputs[0].detach()))
        return output

    layers: Any = net.layers
    hooks = [layers[i].conv.register_forward_hook(partial(look, watched[i])) for i in convolutions]
    for batch in batches:
        maps = net(batch.float())
        pairs = zip(maps, _random_directions(net.graph, maps), strict=True)
        torch.stack([(each * direction).sum() for each, direction in pairs]).sum().backward()
    for hook in hooks:
        hook.remove()
    return {index: seen for index, seen in watched.items() if seen.places}  # the rest feed no head


def _random_directions(graph: Graph, maps: tuple[Tensor, ...]) -> list[Tensor]:
    """A slot counts as much as it is confident."""
    directions = [torch.randn_like(each) for each in maps]
    for head in graph.all(AnchorHead):
        section = head.section
        number = graph.outputs.index(head.sources[0])
        slots = maps[number].detach().unflatten(1, (-1, section.fields))
        objectness = slots[:, :, section.box_fields, None]
        confidence = objectness if getattr(section, "new_coords", False) else objectness.sigmoid()
        directions[number] *= confidence.clamp(min=0).sqrt().expand_as(slots).flatten(1, 2)
    return directions


def _add(seen: Watched, conv: nn.Conv2d, inputs: Tensor, gradient: Tensor) -> None:
    strength = gradient.norm(dim=1).nan_to_num(0, 0) + 1e-20
    odds = (1 - EVEN_SHARE) * strength / strength.sum() + EVEN_SHARE / strength.numel()
    draws = PLACES * len(inputs)
    drawn, times = odds.flatten().multinomial(draws, replacement=True).unique(return_counts=True)
    places = Places(*torch.unravel_index(drawn, odds.shape), times.float())  # type: ignore[call-arg]
    seen.places.append(places)

    centres = patches(conv, inputs, places)[
        :, :, conv.kernel_size[0] // 2, conv.kernel_size[1] // 2
    ]
    weighted = centres * places.times[:, None]
    seen.count += draws
    seen.inputs += weighted.sum(0).double()
    seen.input_products += (weighted.T @ centres).double()
    there = gradient[places.image, :, places.row, places.column]
    stands_for = places.times / (draws * odds.flatten()[drawn])  # so many pixels
    seen.gradient_products += (there * stands_for[:, None]).T @ there


def patches(conv: Any, inputs: Tensor, places: Places) -> Tensor:
    """(places, channels, size, size): what the convolution reads for each place."""
    padded = F.pad(inputs, (conv.padding[0],) * 4)
    taps = torch.arange(conv.kernel_size[0]) * conv.dilation[0]
    rows = places.row[:, None, None] * conv.stride[0] + taps[:, None]
    columns = places.column[:, None, None] * conv.stride[1] + taps
    return padded[places.image[:, None, None], :, rows, columns].permute(0, 3, 1, 2).float()
