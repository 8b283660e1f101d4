"""The work of each layer but the convolutions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...arithmetic import NUMPY, normalized_factors, reorg
from ...cfg import sections
from ...cfg.graph import Node
from ...weights.file import array_name
from . import calls
from .calls import PADDING, Array, Output
from .memory import allocate
from .planner import ByPixels, Planner, part_of, split
from .program import Call, Stage
from .tables import Runs, Window, table_of, windows_of


def work_of(planner: Planner, node: Node[Any]) -> ByPixels | list[Stage]:
    """By pixels if it can be shared out so, and else as whole stages."""
    match node.section:
        case sections.Route():
            return _route(planner, node)
        case sections.Shortcut():
            return _shortcut(planner, node)
        case sections.Maxpool():
            return _maxpool(planner, node)
        case sections.Upsample():
            return _upsample(planner, node)
        case sections.Avgpool():
            return [_avgpool(planner, node)]
        case sections.Sam():
            return _product(planner, node)
        case _:
            return _reorg(planner, node)


def depthwise(
    planner: Planner, source: Array, runs: Runs, weights: Array, output: Output[Array, int]
) -> ByPixels:
    """`weights` has a row for each tap, and a column for each channel."""
    processor = planner.processor

    def of_pixels(pixels: slice) -> Iterator[Call]:
        for channels, width in processor.segments(source.shape[1], processor.narrow_widths[0]):
            own = part_of(output, pixels, channels)
            call = calls.Depthwise(
                source[:, channels], *runs.part(pixels), weights[:, channels], own
            )
            yield Call(call, (width, runs.size, runs.stride))

    return ByPixels(len(runs.table), weights.size, of_pixels)


def _pooling(planner: Planner, table: Array, *pairs: tuple[Array, Array]) -> ByPixels:
    """For each pair of a source and a target, in order."""

    def of_pixels(pixels: slice) -> Iterator[Call]:
        for source, target in pairs:
            for channels, width in planner.processor.segments(source.shape[1]):
                yield Call(
                    calls.Pool(source[:, channels], table[pixels], target[pixels, channels]),
                    (width,),
                )

    return ByPixels(len(table), table.shape[1] * sum(each.shape[1] for each, _ in pairs), of_pixels)


def _route(planner: Planner, node: Node[sections.Route]) -> ByPixels:
    """Each part that is copied overwrites what the one before wrote past its end."""
    layout = planner.layout
    pairs = [
        (
            layout.map(part.source, part.first, part.channels),
            layout.map(node.index, part.column, part.channels),
        )
        for part in layout.copies[node.index]
    ]
    return _pooling(planner, planner.numbers[: node.shape.height * node.shape.width, None], *pairs)


def _maxpool(planner: Planner, node: Node[sections.Maxpool]) -> ByPixels:
    layout, source = planner.layout, node.sources[0]
    down, across = windows_of(node)
    table = planner.table(node.inputs[0], down, across, clamp=True, held=layout.held(source))
    return _pooling(planner, table, (layout.source(source), layout.target(node.index)))


def _upsample(planner: Planner, node: Node[sections.Upsample]) -> ByPixels:
    stride, scale = node.section.stride, node.section.scale
    if stride > 0:
        down, across = (np.arange(side)[:, None] // stride for side in node.shape[1:])
    else:
        down, across = (Window(side, -stride, -stride).places() for side in node.shape[1:])
    table = table_of(node.inputs[0], down, across)
    source = planner.layout.source(node.sources[0])
    target = planner.layout.map(node.index)
    if stride > 0 and scale == 1:
        return _pooling(planner, table, (source, target))
    weights = np.full((table.shape[1], source.shape[1]), scale, np.float32)
    runs = Runs(table, Window(node.shape.width))
    return depthwise(planner, source, runs, weights, planner.output(target))


def _avgpool(planner: Planner, node: Node[sections.Avgpool]) -> Stage:
    source = planner.layout.map(node.sources[0])
    processor = planner.processor
    output = planner.output(planner.layout.map(node.index))
    factor = np.full((1, 1), 1 / len(source), np.float32)
    for segment, width in processor.segments(source.shape[1], processor.narrow_widths[0]):
        for blocks in split((segment.stop - segment.start) // width, planner.threads):
            channels = slice(
                segment.start + blocks.start * width, segment.start + blocks.stop * width
            )
            own = part_of(output, slice(None), channels)
            yield [Call(calls.Total(source[:, channels], factor, own), (width,))]


def _product(planner: Planner, node: Node[sections.Sam]) -> ByPixels:
    gate, source = map(planner.layout.map, node.sources)
    gate = gate[:, :1] if node.inputs[0].channels == 1 else gate
    gate = np.broadcast_to(gate, (len(source), gate.shape[1]))
    output = planner.output(planner.layout.target(node.index), node.section.activation)

    def of_pixels(pixels: slice) -> Iterator[Call]:
        call = calls.Multiply(source[pixels], gate[pixels], part_of(output, pixels))
        yield Call(call, (planner.processor.lanes,))

    return ByPixels(len(source), source.shape[1], of_pixels)


def _reorg(planner: Planner, node: Node[sections.Reorg3d]) -> ByPixels:
    """Reorganising the numbers of the values shows where each comes from."""
    shape, channels, lanes = node.inputs[0], node.shape.channels, planner.processor.lanes
    numbers = reorg(node, np.arange(shape.total, dtype=np.int32).reshape(1, *shape), NUMPY)
    by_pixel = np.ascontiguousarray(numbers.reshape(channels, -1).T)
    columns, rows = np.divmod(by_pixel, shape.height * shape.width)
    source = planner.layout.map(node.sources[0])
    target = planner.layout.map(node.index)

    def of_pixels(pixels: slice) -> Iterator[Call]:
        yield Call(
            calls.Shuffle(source, rows[pixels], columns[pixels], target[pixels, :channels]),
            (lanes,),
        )

    return ByPixels(len(rows), lanes * channels, of_pixels)


def _shortcut(planner: Planner, node: Node[sections.Shortcut]) -> ByPixels:
    """Each source is added in turn, to the channels that it has. The last call activates."""
    section, layout = node.section, planner.layout
    first = layout.map(node.sources[0])
    target = layout.map(node.index)
    learnt = np.ones((len(node.sources), 1), np.float32)
    if section.weights_type != "none":
        stored = planner.plan.others[array_name(node.index, "factors")]
        learnt = normalized_factors(stored, section.weights_normalization, NUMPY)
    learnt = np.broadcast_to(learnt, (len(learnt), node.shape.channels))

    steps: list[calls.Add[Array, int]] = []
    for number in range(1, len(node.sources)):
        shape = node.inputs[number]
        shared = min(shape.channels, node.shape.channels)
        factors = allocate(2 * target.shape[1]).reshape(2, -1)
        factors[0, : node.shape.channels] = learnt[0] if number == 1 else 1
        factors[0, :shared] *= section.alpha if number == 1 else 1
        factors[1, :shared] = learnt[number, :shared] * section.beta
        last = number == len(node.sources) - 1
        output = planner.output(target, section.activation if last else "linear")
        second = layout.source(node.sources[number], 0, shared)
        parts = [(slice(second.shape[1]), second, _meeting(shape, node.shape))]
        if second.shape[1] < target.shape[1]:  # to the other channels, zeros are added
            rest = slice(second.shape[1], target.shape[1])
            parts.append(
                (rest, planner.zeros[:, rest], np.full((len(target), 1), PADDING, np.int32))
            )
        for channels, added, table in parts:
            own = part_of(output, slice(None), channels)
            steps.append(calls.Add(first[:, channels], added, table, factors[:, channels], own))
        first = target

    def of_pixels(pixels: slice) -> Iterator[Call]:
        for step in steps:
            own = step._replace(
                first=step.first[pixels],
                table=step.table[pixels],
                output=part_of(step.output, pixels),
            )
            yield Call(own, (planner.processor.lanes,))

    return ByPixels(len(target), target.shape[1] * len(steps), of_pixels)


def _meeting(source: sections.Shape, target: sections.Shape) -> Array:
    """A larger source is sampled, and a smaller one lands on every n-th cell."""
    step, gap = max(source.width // target.width, 1), max(target.width // source.width, 1)
    cells = (np.arange(side)[:, None] for side in target[1:])
    down, across = (np.where(each % gap, -1, each * step // gap) for each in cells)
    return table_of(source, down, across)
