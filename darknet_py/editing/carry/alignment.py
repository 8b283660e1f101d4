"""Which layer of an edited graph was which layer of the old one."""

import re
from collections.abc import Hashable, Iterator

import numpy as np

from ...cfg.graph import Graph
from ...cfg.keys import keys_of
from ...cfg.sections import Convolutional
from ...errors import Problem

# What each trait that two layers share adds to their likeness. The first must be shared.
WORTH = np.array([2, 4, 4, 2, 1], np.int32)


def align(old: Graph, new: Graph) -> dict[int, int]:
    """From new indices to old ones: the pairing in order with the greatest total likeness."""
    numbers: dict[Hashable, int] = {}
    before, after = (
        np.array(
            [[numbers.setdefault(each, len(numbers)) for each in row] for row in _traits(graph)]
        )
        for graph in (old, new)
    )
    # best[i, j] is the greatest total for new layers from i on and old layers from j on.
    best = np.zeros((len(after) + 1, len(before) + 1), np.int32)

    def paired(i: int) -> np.ndarray:
        shared = after[i] == before
        return np.where(shared[:, 0], shared @ WORTH + best[i + 1, 1:], -1)

    for i in reversed(range(len(after))):
        best[i, :-1] = np.maximum.accumulate(np.maximum(paired(i), best[i + 1, :-1])[::-1])[::-1]

    matches, j = {}, 0
    for i in range(len(after)):
        for offset in np.flatnonzero(paired(i)[j:] == best[i, j])[:1].tolist():
            matches[i] = j + offset
            j = j + offset + 1
    return matches


def stale_numbers(old: Graph, new: Graph, matches: dict[int, int]) -> Iterator[Problem]:
    """The absolute layer numbers that an edit left as they were, while their layers moved."""
    moved_to = {was: now for now, was in matches.items()}
    for index, was in matches.items():
        node = new.nodes[index]
        for key in (name for name, key in keys_of(type(node.section)).items() if key.rule.layer):
            text, old_text = (each.block.values().get(key, "") for each in (node, old.nodes[was]))
            for number in sorted(_absolute(text) & _absolute(old_text)):
                meant = moved_to.get(number)
                if meant == number or meant in _absolute(text):
                    continue
                message = f"{key}={text} now reads another layer: the old layer {number} "
                if meant is None:
                    yield new.problem(node, key, message + "is gone", severity="warning")
                else:
                    hint = f"write {meant} in place of {number}, unless you meant this"
                    yield new.problem(node, key, message + f"is now {meant}", hint, "warning")


def _absolute(numbers: str) -> set[int]:
    return {
        int(each) for each in re.findall(r"-?\d+", numbers.replace("- ", "-")) if each[0] != "-"
    }


def _traits(graph: Graph) -> list[tuple[Hashable, ...]]:
    outputs = graph.fed_heads
    traits: list[tuple[Hashable, ...]] = []
    for node in graph.nodes:
        section = node.section
        kind: Hashable = section.name, tuple(tensor.name for tensor in node.tensors)
        if isinstance(section, Convolutional):
            kind = kind, section.size, section.groups > 1, node.index in outputs
        text = tuple(node.block.values().items())
        traits.append((kind, node.shape.channels, node.inputs[0].channels, node.stride, text))
    return traits
