"""Follows every channel through a network, to find those that can only be removed together.

Each filter makes a channel, which gets a number. Pools, depthwise layers and routes pass it on.
Where a shortcut adds two channels, or a gate multiplies them, they get one number.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cfg import sections
from ..cfg.graph import INPUT, Graph, Node

Numbers = NDArray[np.intp]

FIXED = 0  # the number of every channel that must stay
CHANNEL_BY_CHANNEL = (
    sections.Maxpool, sections.Avgpool, sections.LocalAvgpool, sections.Upsample, sections.Dropout,
    sections.Batchnorm, sections.Activate, sections.Empty,
)  # fmt: skip


class Family(NamedTuple):
    """Sets of channels that keep the same share, so that a route can still cut them in halves.

    As a rule there is one set. Its channels all lie in the same maps, so any may go.
    """

    sets: list[Numbers]

    def shares(self) -> list[float]:
        """Those that it may keep, rising. Vector units like 8, 16, 24, and multiples of 16."""
        parts = math.gcd(*map(len, self.sets))
        least = min(map(len, self.sets))
        widths = range(least // parts, least, least // parts)
        return [*(width / least for width in widths if width % (8 if width < 32 else 16) == 0), 1]


class _Sets:
    """Numbers that can be joined. A set goes by its lowest."""

    def __init__(self, count: int) -> None:
        self.lower = list(range(count))

    def lowest(self, number: int) -> int:
        while self.lower[number] != number:
            number = self.lower[number]
        return number

    def join(self, first: Iterable[int], second: Iterable[int]) -> None:
        """Pair by pair, as far as both go."""
        for pair in zip(first, second, strict=False):
            low, high = sorted(map(self.lowest, pair))
            self.lower[high] = low

    def all_lowest(self) -> Numbers:
        return np.array([self.lowest(number) for number in range(len(self.lower))])


class Channels:
    """`of[i]` has the number of each channel of layer i."""

    def __init__(self, graph: Graph) -> None:
        convolutions = graph.all(sections.Convolutional)
        shared = {conv.section.share_index for conv in convolutions}
        plain = [conv for conv in convolutions if _is_plain(conv) and conv.index not in shared]
        self.dense = {conv.index for conv in plain if conv.section.groups == 1}
        self.depthwise = {conv.index for conv in plain if conv.is_depthwise}
        self.count = 1
        self._same = _Sets(1 + sum(conv.shape.channels for conv in plain))
        self._cut: list[Numbers] = []  # the maps that a route cuts, with a row for each block
        self.of: dict[int, Numbers] = {INPUT: np.full(graph.net.channels, FIXED)}
        for node in graph.nodes:
            self.of[node.index] = self._follow(node)
            if getattr(node.section, "activation", "").startswith("normalize_channels"):
                self._fix(self.of[node.index])
        # No gradient passes a binary layer, so nothing tells which channels before it matter.
        binary = [conv.index for conv in convolutions if conv.section.xnor]
        for index in [*graph.outputs, *graph.upstream(binary)]:
            self._fix(self.of[index])

        lowest = self._same.all_lowest()
        self.of = {index: lowest[numbers] for index, numbers in self.of.items()}
        self.families = self._families([lowest[blocks] for blocks in self._cut])

    def _follow(self, node: Node[Any]) -> Numbers:
        section = node.section
        inputs = [self.of[source] for source in node.sources]
        if node.index in self.dense:
            self.count += section.filters
            return np.arange(self.count - section.filters, self.count)
        across_channels = getattr(section, "maxpool_depth", False)
        if node.index in self.depthwise or (
            isinstance(section, CHANNEL_BY_CHANNEL) and not across_channels
        ):
            return inputs[0]
        if isinstance(section, sections.Route):
            blocks = [numbers.reshape(section.groups, -1) for numbers in inputs]
            self._cut += blocks if section.groups > 1 else []
            return np.concatenate([each[section.group_id] for each in blocks])
        if isinstance(section, sections.Shortcut):
            for added in inputs[1:]:
                self._same.join(inputs[0], added)
            return inputs[0]
        if isinstance(section, sections.Sam):
            gate, source = inputs
            self._same.join(gate, source if len(gate) == len(source) else [FIXED])
            return source
        for numbers in inputs:  # any other layer may depend on each channel's place
            self._fix(numbers)
        return np.full(node.shape.channels, FIXED)

    def _fix(self, numbers: Numbers) -> None:
        self._same.join(numbers, [FIXED] * len(numbers))

    def _families(self, cut: list[Numbers]) -> list[Family]:
        # Two channels are in one set if no convolution's output and no block tells them apart.
        set_of = (np.arange(self.count) != FIXED).astype(np.intp)
        for numbers in [
            *(self.of[index] for index in self.dense),
            *(b for each in cut for b in each),
        ]:
            times = np.bincount(numbers, minlength=self.count)
            set_of = np.unique(set_of * (times.max() + 1) + times, return_inverse=True)[1]

        related = _Sets(set_of.max() + 1)
        for blocks in cut:
            members = np.unique(set_of[blocks])
            related.join(members, members[1:])
        used = np.unique(np.concatenate(list(self.of.values())))
        families = defaultdict(list)
        for member in np.unique(set_of[used]):
            families[related.lowest(member)].append(used[set_of[used] == member])
        del families[related.lowest(set_of[FIXED])]
        return [Family(sets) for sets in families.values()]


def _is_plain(conv: Node[sections.Convolutional]) -> bool:
    section = conv.section
    special = section.xnor or section.dontload or section.dontloadscales
    return not special and section.share_index is None
