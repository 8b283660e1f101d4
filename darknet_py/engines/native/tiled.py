"""The stage of a convolution by Winograd's method, which `winograd` explains."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ...cfg.graph import Node
from ...cfg.sections import Convolutional
from . import calls
from .calls import CHUNK, SIDE, TAPS, Array, Output, Tiles
from .packing import Blocks
from .planner import ByPixels, Planner, part_of, split
from .processor import winograd_rows
from .program import Call, Stage
from .steps import steps_of
from .tables import Tiling

# A task transforms every kernel, which many tiles repay. More than this would overflow its cache.
TASK_TILES = {1: 50, 2: 27}  # by stride
# With so few, making the kernels counts. Half a chunk of weights then stays in the first cache.
FEW_TILES = 16
TASK_MULTIPLIES = 20_000_000  # under a millisecond, so that a late thread holds up little


class Tiled:
    """Plans all such convolutions of one network, which share their tables and scratch."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.transformed = planner.program.new_space(per_thread=True)
        self.tilings: dict[object, Tiling] = {}

    def stage(self, conv: Node[Convolutional], packed: Blocks, output: Output[Array, int]) -> Stage:
        """A task takes some tiles through all steps, while they are in its cache.

        A large map is shared out by tiles. A small one has more weights than pixels, and is shared
        out by filters, so that each weight is read and transformed only once.
        """
        planner, maker = self.planner, self._maker(conv, output)
        tiling, stride = maker.tiling, maker.tiling.stride
        by_tiles = math.ceil(len(tiling) / TASK_TILES[stride])
        by_filters = min(max(planner.threads // by_tiles, 1), len(packed.weights))
        by_tiles = math.ceil(planner.for_all_threads(by_tiles * by_filters) / by_filters)
        parts = [tiling.part(share) for share in split(len(tiling), by_tiles)]
        multiplies = max(int(users[:, 1].sum()) for _, users in parts) * packed.weights.size // TAPS
        ways = by_filters * math.ceil(multiplies / by_filters / TASK_MULTIPLIES)
        for tiles, users in parts:
            (transformed,) = self.transformed.matrices(maker.transformed_shape(tiles))
            transform = maker.transform(tiles, transformed)
            for blocks in packed.split(ways):
                call = maker.multiply(tiles, users, transformed, blocks)
                yield [call._replace(preparation=transform)]

    def by_tiles(
        self, conv: Node[Convolutional], packed: Blocks, output: Output[Array, int]
    ) -> ByPixels:
        """For a source that is a ring, which sets the tasks. Each tile counts as a pixel."""
        maker = self._maker(conv, output)

        def of_tiles(share: slice) -> Iterator[Call]:
            tiles, users = maker.tiling.part(share)
            (transformed,) = self.transformed.matrices(maker.transformed_shape(tiles))
            yield maker.transform(tiles, transformed)
            yield maker.multiply(tiles, users, transformed, packed)

        return ByPixels(len(maker.tiling), packed.weights.size, of_tiles)

    def _maker(self, conv: Node[Convolutional], output: Output[Array, int]) -> _CallMaker:
        layout, source = self.planner.layout, conv.sources[0]
        held, pool = layout.held(source), layout.pool_side(conv.index)
        key = conv.inputs[0].size, conv.section.strides, conv.section.margin, held, pool
        if key not in self.tilings:
            self.tilings[key] = Tiling(conv, held, pool)
        channels = conv.inputs[0].channels
        return _CallMaker(self.planner, self.tilings[key], layout.source(source), channels, output)


class _CallMaker(NamedTuple):
    """Makes the two calls of one convolution, with their scratch."""

    planner: Planner
    tiling: Tiling
    source: Array
    channels: int
    output: Output[Array, int]

    def transformed_shape(self, tiles: Tiles[Array, int]) -> tuple[int, int]:
        return math.ceil(self.channels / CHUNK), tiles.places() * CHUNK

    def transform(self, tiles: Tiles[Array, int], transformed: Array) -> Call:
        lanes = self.planner.processor.lanes
        (halfway,) = self.planner.scratch.matrices((1, SIDE * SIDE * lanes))
        call = calls.TransformTiles(self.source, tiles, transformed, halfway)
        return Call(call, (lanes, self.tiling.stride))

    def multiply(
        self, tiles: Tiles[Array, int], users: Array, transformed: Array, blocks: Blocks
    ) -> Call:
        width, stride = blocks.width, self.tiling.stride
        mixed, sums, halfway = self.planner.scratch.matrices(
            (1, CHUNK * TAPS * width), (1, tiles.places() * width), (1, SIDE * SIDE * width)
        )
        most = winograd_rows(self.planner.processor.lanes)
        steps = steps_of(tuple(map(tuple, users.tolist())), tiles.down, tiles.across, stride, most)
        call = calls.MultiplyTiles(
            transformed=transformed,
            tiles=tiles,
            steps=steps.table,
            factors=steps.factors,
            channels=self.channels,
            depth=CHUNK // 2 if stride == 1 and len(tiles.sizes) <= FEW_TILES else CHUNK,
            weights=blocks.weights,
            pace=math.ceil(TAPS * width / len(steps.table)),
            mixed=mixed,
            sums=sums,
            halfway=halfway,
            zeros=self.planner.zeros,
            output=part_of(self.output, slice(None), blocks.filters),
        )
        return Call(call, (width, stride))
