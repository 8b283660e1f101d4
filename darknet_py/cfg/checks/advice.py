"""Things that Darknet runs without a word, and that are seldom what was meant."""

import math
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean
from typing import get_args

from ...errors import Problem
from ..graph import Graph, Node
from ..keys import keys_of
from ..sections import Contrastive, Cost, Head, Layer, Yolo


def advise(graph: Graph) -> Iterator[Problem]:
    """Warnings, each with its line and fix."""
    rules = [_letter_case, _shared_anchors, _schedule]
    if graph.sound:  # else the wiring and the strides are guesses
        rules += [_anchor_sizes, _wiring]
    for node, key, message, hint in (advice for rule in rules for advice in rule(graph)):
        yield graph.problem(node, key, message, hint, "warning")


Advice = Iterator[tuple[Node[Layer] | None, str | None, str, str]]


def _letter_case(graph: Graph) -> Advice:
    """We read any letter case. C Darknet takes another case for another word."""
    for node in (None, *graph.nodes):
        block = node.block if node else graph.cfg.blocks[0]
        keys = keys_of(type(node.section if node else graph.net))
        for line in block.lines:
            keyword = line.key in keys and line.value.lower() in get_args(keys[line.key].type)
            if line.other_case or (keyword and not line.value.islower()):
                hint = "to run this cfg there too, spell every word as docs/cfg.md does"
                yield node, line.key, "C Darknet would misread this letter case", hint
                return


def _shared_anchors(graph: Graph) -> Advice:
    """Heads that pick from a common list by their masks must agree on it."""
    heads = [head for head in graph.all(Yolo) if head.section.pairs]
    if all(len(head.section.pairs) <= len(head.section.slots) for head in heads):
        return
    fullest = max(heads, key=lambda head: len(head.section.anchors))
    used = {slot for head in heads for slot in head.section.slots}
    for head in heads:
        if head.section.anchors != fullest.section.anchors:
            message = f"these anchors differ from those at line {fullest.block.line_of('anchors')}"
            hint = "training compares each box with all anchors, so give every head one list"
            yield head, "anchors", message, hint
        if max(head.section.slots) < head.section.num <= max(used):
            message = f"num={head.section.num}, but the masks use {max(used) + 1} anchors"
            yield head, "num", message, f"set num={max(used) + 1} in every head"
    for number, (width, height) in enumerate(fullest.section.pairs):
        if number not in used and graph.sound:
            hint = "boxes of that size will not be learnt; keep it only for weights trained so"
            yield fullest, "anchors", f"no head uses anchor {number} ({width:g},{height:g})", hint


def _anchor_sizes(graph: Graph) -> Advice:
    heads = sorted(graph.all(Yolo), key=lambda head: head.stride)
    if not heads:
        return
    coarsest = heads[-1]
    if max(coarsest.section.anchors) <= min(1.1 * max(coarsest.shape.size), 1.5 * coarsest.stride):
        hint = f"[yolo] anchors are in pixels: multiply them by {coarsest.stride:g}"
        yield coarsest, "anchors", "these anchors look like grid units, as [region] takes", hint
    for fine, coarse in pairwise(heads):
        if fine.stride < coarse.stride and _mean_size(fine.section) > _mean_size(coarse.section):
            message = (
                f"this head (stride {fine.stride:g}) has larger anchors than the coarser one "
                f"at line {coarse.block.line} (stride {coarse.stride:g})"
            )
            yield fine, "mask", message, "swap the masks: the finest head takes the smallest"


def _mean_size(head: Yolo) -> float:
    return fmean(math.sqrt(math.prod(anchor)) for anchor in head.own_anchors)


def _schedule(graph: Graph) -> Advice:
    net = graph.net
    if not net.max_batches:
        return
    if net.policy == "steps" and max(net.steps, default=0) >= net.max_batches:
        message = f"steps reach {max(net.steps)}, past max_batches={net.max_batches}"
        usual = f"steps={net.max_batches * 8 // 10},{net.max_batches * 9 // 10}"
        yield None, "steps", message, f"that drop of the rate never comes; usual is {usual}"
    if net.policy == "steps" and list(net.steps) != sorted(net.steps):
        yield None, "steps", "steps do not rise, so some take effect late", "put them in order"
    if net.burn_in >= net.max_batches:
        message = f"burn_in={net.burn_in} lasts past max_batches={net.max_batches}"
        yield None, "burn_in", message, "the rate never reaches learning_rate: shorten burn_in"


def _wiring(graph: Graph) -> Advice:
    ends = [node.index for kind in (Head, Cost, Contrastive) for node in graph.all(kind)]
    needed = graph.upstream(ends + graph.outputs)
    for node in graph.nodes:
        if node.index not in needed:
            yield node, None, f"layer {node.index} feeds no head", "route to it, or remove it"
    for head in graph.all(Yolo):
        conv = graph.feeder(head)
        wanted = "logistic" if head.section.new_coords else "linear"
        if conv and conv.section.activation != wanted:
            message = f"activation={conv.section.activation} feeds {head}"
            hint = f"with new_coords={head.section.new_coords:d} it should be {wanted}"
            yield conv, "activation", message, hint
