"""Chooses the channels to keep: in what order within a set, and how many in each family."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..cfg.graph import Graph
from ..errors import DarknetError
from ..nn.network import Network
from .channels import Channels, Numbers
from .probe import Watched


class Ranking(NamedTuple):
    """The channels of one set."""

    channels: Numbers  # the most useful first
    damage: NDArray[np.float64]  # of keeping only the first 0, 1, 2, ...

    def count(self, share: float) -> int:
        """How many stay at this share."""
        return round(share * len(self.channels))


class Cost:
    """The network's FLOPs, as a share of what they are, given the share that each family keeps."""

    def __init__(self, graph: Graph, channels: Channels) -> None:
        family_of = np.full(channels.count, len(channels.families))  # the last is what must stay
        for number, family in enumerate(channels.families):
            family_of[np.concatenate(family.sets)] = number
        columns = len(channels.families) + 1

        def parts(numbers: Numbers) -> NDArray[np.float64]:
            return np.bincount(family_of[numbers], minlength=columns) / len(numbers)

        # A dense convolution's work is inputs times outputs. Any other layer's follows its outputs.
        self.products = np.zeros((columns, columns))
        for node in graph.nodes:
            inputs = channels.of[node.sources[0] if node.index in channels.dense else -1]
            flops = node.section.flops(*node.inputs)
            self.products += flops * np.outer(parts(inputs), parts(channels.of[node.index]))
        self.products = (self.products + self.products.T) / (2 * self.products.sum() or 1)

    def of(self, shares: list[float]) -> float:
        """With these shares, one for each family."""
        return float(np.append(shares, 1) @ self.products @ np.append(shares, 1))

    def slopes(self, shares: list[float]) -> NDArray[np.float64]:
        """How fast the cost grows with each share."""
        return 2 * self.products @ np.append(shares, 1)


def require_reachable(graph: Graph, channels: Channels, share: float) -> None:
    """Raise if even the narrowest widths leave more than this share of the FLOPs."""
    least = Cost(graph, channels).of([family.shares()[0] for family in channels.families])
    if share < least - 1e-9:
        message = (
            f"this network cannot keep less than {np.ceil(1000 * least) / 1000:g} of its FLOPs"
        )
        hint = "a smaller --size saves more"
        raise DarknetError.at(graph.cfg.path, message, hint)


def choose(
    net: Network, channels: Channels, watched: dict[int, Watched], share: float
) -> NDArray[np.bool_]:
    """For each channel's number, whether it stays.

    Step by step, the family narrows that loses the least for the FLOPs that this saves.
    """
    layers: Any = net.layers
    readers = [
        (channels.of[net.sources[i][0]], seen.covariance, seen.sensitivity(layers[i].conv.weight))
        for i, seen in watched.items()
    ]
    rankings = [[_rank(each, readers) for each in family.sets] for family in channels.families]
    steps = [family.shares() for family in channels.families]  # each ends with its present share
    cost = Cost(net.graph, channels)

    def price(family: int, slope: float) -> float:
        if len(steps[family]) == 1:
            return np.inf
        after, before = steps[family][-2:]
        damage = sum(r.damage[r.count(after)] - r.damage[r.count(before)] for r in rankings[family])
        return damage / max(slope * (before - after), 1e-12)

    while cost.of(shares := [each[-1] for each in steps]) > share + 1e-9:
        prices = [price(*each) for each in enumerate(cost.slopes(shares)[:-1])]
        steps[int(np.argmin(prices))].pop()

    stays = np.ones(channels.count, bool)
    for family, kept in zip(rankings, shares, strict=True):
        for ranking in family:
            stays[ranking.channels[ranking.count(kept) :]] = False
    return stays


def _rank(numbers: Numbers, readers: list[tuple[Numbers, Tensor, Tensor]]) -> Ranking:
    """Over all the convolutions that read these channels."""
    covariance, sensitivity = torch.zeros(2, len(numbers), len(numbers))
    for inputs, own_covariance, own_sensitivity in readers:
        _, here, there = np.intersect1d(numbers, inputs, return_indices=True)
        if len(here) == len(numbers):
            spread, weight = own_covariance[there][:, there], own_sensitivity[there][:, there]
            # Readers see a channel at different scales, so each counts by its own damage.
            scale = spread.trace().clamp(min=1e-20)
            covariance += spread / scale * (spread * weight).sum().clamp(min=0)
            sensitivity += weight * scale
    covariance /= covariance.trace().clamp(min=1e-20)
    order, gains = _greedy_order(covariance, sensitivity)
    return Ranking(numbers[order], np.append(np.cumsum(gains[::-1])[::-1], 0))


def _greedy_order(unexplained: Tensor, sensitivity: Tensor) -> tuple[list[int], list[float]]:
    """Each next channel is the one that best predicts what the earlier ones leave unexplained."""
    weighted = sensitivity @ unexplained
    floor = 1e-4 / len(unexplained)
    order: list[int] = []
    gains: list[float] = []
    for _ in range(len(unexplained)):
        variances = unexplained.diag().clamp(min=0) + floor
        gain = (torch.linalg.vecdot(unexplained, weighted, dim=0) / variances).clamp(min=0)
        gain[order] = -1
        order.append(best := int(gain.argmax()))
        gains.append(float(gain[best]))
        prediction = unexplained[best] / variances[best]
        weighted.addr_(weighted[:, best].clone(), prediction, alpha=-1)
        unexplained.addr_(unexplained[:, best].clone(), prediction, alpha=-1)
    return order, gains
