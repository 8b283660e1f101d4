"""The work of a convolution: depthwise, direct, or by Winograd's method."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...cfg.graph import INPUT, Node
from ...cfg.sections import AnchorHead, Convolutional
from ..plan import Filters
from . import calls, layers
from .calls import Array, Output
from .chains import has_enough_pixels, pools_by_tiles, winograd_pays
from .heads import Gate
from .image import Image
from .packing import Blocks, by_tap, pack
from .planner import ByPixels, Planner, part_of
from .pooling import Pooling
from .processor import TILE_ROWS
from .program import Call, Stage
from .tables import Runs, Window, windows_of
from .tiled import Tiled

Conv = Node[Convolutional]

SOURCE_FLOATS = 64_000  # a task reads its inputs again for each block, so they must fit a cache


class _Direct(NamedTuple):
    """A convolution by the plain sum, of some blocks of filters."""

    planner: Planner
    source: Any  # under a row of zeros; or for a pointwise one, its map or band
    table: Any  # None for a pointwise one
    packed: list[Blocks]
    output: Output[Array, int]
    pooled: int = 1  # rows of the table for each output pixel

    def calls(self, pixels: slice, chosen: tuple[Array, Array] | None = None) -> Iterator[Call]:
        """`chosen` is the list and the count that a `Choose` fills. Without it, all are chosen."""
        size = pixels.stop - pixels.start
        every = self.planner.numbers[None, :size]
        if self.table is None:
            source, table = self.source[pixels, :], every.T
        else:
            source = self.source
            table = self.table[pixels.start * self.pooled : pixels.stop * self.pooled]
        rows, count = chosen or (every, self.planner.numbers[None, size : size + 1])
        for blocks in self.packed:
            own, output = source[:, blocks.channels], part_of(self.output, pixels, blocks.filters)
            if self.table is None and not chosen and calls.Pointwise.takes(own):
                yield Call(calls.Pointwise(own, blocks.weights, output), (blocks.width,))
            else:
                call = calls.Convolve(own, table, rows, count, blocks.weights, output)
                yield Call(call, (blocks.width, self.pooled))


class Convolutions:
    """Plans all those of one network."""

    def __init__(self, planner: Planner, packed: dict[int, list[Blocks]]) -> None:
        """`packed` keeps the weights, so that programs for other numbers of threads share them."""
        self.planner, self.layout, self.packed = planner, planner.layout, packed
        self.tiled = Tiled(planner)
        self.runs: dict[object, Runs] = {}
        self.gates: dict[int, Gate] = {}
        self.image = Image(planner)

    def work_of(self, conv: Conv) -> ByPixels | list[Stage]:
        """By pixels if it can be shared out so, and else as whole stages."""
        planner, section, layout = self.planner, conv.section, self.layout
        filters = planner.plan.filters[conv.index]
        shortcut = layout.fused.get(conv.index)
        residual = layout.map(shortcut.sources[1]) if shortcut else None
        down, across = windows_of(conv)
        pool, pooling = layout.pooled.get(conv.index), None
        in_place = conv.sources[0] == INPUT and self.image.variant is not None
        winograd = pools_by_tiles(conv, planner.processor) if pool else winograd_pays(conv)
        if pool and not (in_place or winograd):
            pooling = Pooling.of(filters, across, planner.processor.lanes)
            filters, across = pooling.filters, pooling.across
        target = layout.target((pool or conv).index)
        output = planner.output(target, section.activation, filters.bias, residual)
        if in_place:
            return self.image.convolved(by_tap(filters, target.shape[1]), output)
        if conv.is_depthwise:
            return self._depthwise(conv, down, across, filters, output)
        if conv.index not in self.packed:
            self.packed[conv.index] = pack(
                filters, planner.processor, section.groups, winograd, planner.threads
            )

        tiled = [blocks for blocks in self.packed[conv.index] if blocks.tiled]
        others = [blocks for blocks in self.packed[conv.index] if not blocks.tiled]
        if tiled and conv.sources[0] in layout.rings:
            return self.tiled.by_tiles(conv, tiled[0], output)
        stages = [self.tiled.stage(conv, blocks, output) for blocks in tiled]
        if not others:
            return stages
        direct = self._direct(conv, down, across, others, output)
        if pooling:
            direct = direct._replace(table=pooling.gathered(direct.table), pooled=pooling.rows)
        return self._shared_out(conv, direct, stages)

    def _shared_out(
        self, conv: Conv, direct: _Direct, tiled: list[Stage]
    ) -> ByPixels | list[Stage]:
        """`tiled` has the stages of those of its filters that go by Winograd's method."""
        weights = sum(blocks.weights.size for blocks in direct.packed)
        work = direct.pooled * weights // self.planner.processor.lanes
        read = direct.pooled * conv.inputs[0].channels * math.prod(conv.section.strides)
        most = max(SOURCE_FLOATS // read, 4 * TILE_ROWS)
        whole = ByPixels(direct.output.map.shape[0], work, direct.calls, most)
        if tiled or not has_enough_pixels(conv, self.planner.threads):
            calls.require(
                conv.sources[0] not in self.layout.bands, "a band is read in its own stage"
            )
            return [*tiled, self._by_filters(direct, whole)]
        head = self._head_of(conv)
        return self._gated(conv, head, direct, whole) if head else whole

    def _depthwise(
        self, conv: Conv, down: Window, across: Window, filters: Filters, output: Output[Array, int]
    ) -> ByPixels:
        source = self.layout.source(conv.sources[0])
        held = self.layout.held(conv.sources[0])
        if (key := (conv.inputs[0].size, down, across, held)) not in self.runs:
            self.runs[key] = Runs(
                self.planner.table(conv.inputs[0], down, across, held=held), across
            )
        weights = by_tap(filters, source.shape[1])
        return layers.depthwise(self.planner, source, self.runs[key], weights, output)

    def _direct(
        self,
        conv: Conv,
        down: Window,
        across: Window,
        packed: list[Blocks],
        output: Output[Array, int],
    ) -> _Direct:
        source = conv.sources[0]
        if source == INPUT and self.image.padded:
            whole_rows = [blocks._replace(channels=slice(None)) for blocks in packed]
            return _Direct(self.planner, *self.image.by_rows(down, across), whole_rows, output)
        if conv.is_pointwise:
            return _Direct(self.planner, self.layout.target(source), None, packed, output)
        table = self.planner.table(conv.inputs[0], down, across)
        return _Direct(self.planner, self.layout.source(source), table, packed, output)

    def _by_filters(self, direct: _Direct, whole: ByPixels) -> Stage:
        """Where the pixels are too few to share among the threads, the filters are shared too."""
        shares = self.planner.shares(whole)
        ways = math.ceil(self.planner.threads / len(shares))
        for pixels in shares:
            for part in (part for blocks in direct.packed for part in blocks.split(ways)):
                yield list(direct._replace(packed=[part]).calls(pixels))

    def _head_of(self, conv: Conv) -> AnchorHead | None:
        """The head that alone reads this convolution."""
        graph = self.planner.plan.graph
        heads = [head for head in graph.all(AnchorHead) if head.sources == (conv.index,)]
        alone = len(heads) == len(self.layout.readers[conv.index]) == conv.section.groups == 1
        return heads[0].section if alone else None

    def _gated(self, conv: Conv, head: AnchorHead, direct: _Direct, whole: ByPixels) -> ByPixels:
        """Objectness comes first. The other filters run only where it is high enough."""
        planner, processor = self.planner, self.planner.processor
        filters = planner.plan.filters[conv.index]
        rows = slice(head.box_fields, None, head.fields)
        kernel, scales = filters.factors()
        own = Filters(kernel[rows], filters.bias[rows], scales[rows])
        columns = processor.padded(len(head.slots))
        objectness, limits = planner.program.new_space().matrices(
            (whole.pixels, columns), (1, columns)
        )
        self.gates[conv.index] = Gate(objectness, limits)
        gates = direct._replace(
            packed=[
                each._replace(channels=direct.packed[0].channels) for each in pack(own, processor)
            ],
            output=planner.output(objectness, conv.section.activation, own.bias),
        )

        def of_pixels(pixels: slice) -> Iterator[Call]:
            scratch = planner.scratch.matrices((1, pixels.stop - pixels.start), (1, 1))
            chosen, count = (each.view(np.int32) for each in scratch)
            yield from gates.calls(pixels)
            yield Call(calls.Choose(objectness[pixels], limits, chosen, count), (processor.lanes,))
            yield from direct.calls(pixels, (chosen, count))

        return whole._replace(calls=of_pixels)
