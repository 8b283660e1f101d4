"""The stages of a convolution by Winograd's method, which `winograd` explains."""

import math
from typing import NamedTuple

import numpy as np

from ...cfg.graph import Node
from ...cfg.sections import Convolutional
from . import calls, toom_cook
from .calls import Array, Output, Tiles
from .packing import Blocks
from .planner import TASKS_PER_THREAD, Planner, part_of, split
from .processor import TILE_ROWS
from .program import Call, Stage
from .tables import Tiling

# A task transforms every kernel, which many tiles repay. More than this would overflow its cache.
TASK_TILES = 42
SHARED_TILES = 50  # up to here, the threads share out a map's filters instead of its tiles
FEW_TILES = 12


def winograd_pays(conv: Node[Convolutional]) -> bool:
    """With few channels or pixels, the transforms cost more than they save."""
    section = conv.section
    if (section.size, section.dilation, section.groups) != (3, 1, 1):
        return False
    least_channels, least_pixels = {(1, 1): (16, 36), (2, 2): (32, 144)}.get(
        section.strides, (math.inf, 0)
    )
    return conv.inputs[0].channels >= least_channels and math.prod(conv.shape.size) >= least_pixels


class Tiled:
    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.shared = planner.program.new_space()  # these two hold transformed tiles
        self.own = planner.program.new_space(per_thread=True)
        self.tilings: dict[object, Tiling] = {}

    def stages(
        self, conv: Node[Convolutional], packed: list[Blocks], output: Output[Array, int]
    ) -> list[Stage]:
        stride, margin = conv.section.strides[0], conv.section.margin
        if (key := (conv.inputs[0].size, stride, margin)) not in self.tilings:
            self.tilings[key] = Tiling(conv.inputs[0], conv.shape, stride, margin)
        tiling = self.tilings[key]
        source = self.planner.layout.source(conv.sources[0])
        # With few tiles, transforming kernels is much of the work, and a short chunk keeps that in
        # the first cache. With many, a long one loads and stores the sums less often.
        chunk = min(32 if len(tiling) <= FEW_TILES else 64, source.shape[1])
        steps = _Steps(self.planner, tiling, source, conv.inputs[0].channels, chunk, output)
        small = len(tiling) <= max(SHARED_TILES, TILE_ROWS * self.planner.threads)
        if small and sum(len(blocks.weights) for blocks in packed) >= self.planner.threads:
            return self._by_filters(steps, packed)
        return [self._by_tiles(steps, packed)]

    def _by_tiles(self, steps: "_Steps", packed: list[Blocks]) -> Stage:
        """On a large map, a task takes a few tiles through all steps, within its cache."""
        count = self.planner.for_all_threads(math.ceil(len(steps.tiling) / TASK_TILES))
        for share in split(len(steps.tiling), count):
            tiles, users = steps.tiling.part(share)
            (transformed,) = self.own.matrices(steps.transformed_shape(tiles))
            products = [steps.multiply(tiles, users, transformed, blocks) for blocks in packed]
            yield [steps.transform(tiles, transformed), *products]

    def _by_filters(self, steps: "_Steps", packed: list[Blocks]) -> list[Stage]:
        """A small map has more weights than pixels. Each is then read and transformed only once."""
        threads = self.planner.threads
        tiles, users = steps.tiling.part(slice(0, len(steps.tiling)))
        (transformed,) = self.shared.matrices(steps.transformed_shape(tiles))
        transforming = []
        for share in split(len(steps.tiling), threads):
            some = tiles._replace(
                sizes=tiles.sizes[share], inputs=tiles.inputs[share], outputs=tiles.outputs[share]
            )
            columns = slice(share.start * steps.chunk, share.stop * steps.chunk)
            transforming.append([steps.transform(some, transformed[:, columns])])
        ways = TASKS_PER_THREAD * threads if threads > 1 else 1
        parts = [part for blocks in packed for part in blocks.split(ways)]
        return [transforming, [[steps.multiply(tiles, users, transformed, part)] for part in parts]]


class _Steps(NamedTuple):
    """Makes the two calls of one convolution, with their scratch."""

    planner: Planner
    tiling: Tiling
    source: Array
    channels: int
    chunk: int
    output: Output[Array, int]

    def transformed_shape(self, tiles: Tiles[Array, int]) -> tuple[int, int]:
        count, points = tiles.inputs.shape
        return math.ceil(self.channels / self.chunk) * points, count * self.chunk

    def transform(self, tiles: Tiles[Array, int], transformed: Array) -> Call:
        (halfway,) = self.planner.scratch.matrices((tiles.inputs.shape[1], self.chunk))
        call = calls.TransformTiles(self.source, tiles, self.chunk, transformed, halfway)
        return Call(call, (self.planner.processor.lanes, self.tiling.stride))

    def multiply(
        self, tiles: Tiles[Array, int], users: Array, transformed: Array, blocks: Blocks
    ) -> Call:
        (count, points), width, stride = tiles.inputs.shape, blocks.width, self.tiling.stride
        kernels, sums, halfway = self.planner.scratch.matrices(
            (tiles.points_across, self.chunk * width), (points, count * width), (2 * points, width)
        )
        groups = int(np.ceil(users[:, 1] / TILE_ROWS).sum())  # each steps once through a chunk
        call = calls.MultiplyTiles(
            transformed=transformed,
            tiles=tiles,
            users=users,
            channels=self.channels,
            chunk=self.chunk,
            weights=blocks.weights,
            mixes=toom_cook.transforms(tiles.down, stride).mix.astype(np.float32),
            pace=math.ceil(9 * width / groups),
            kernels=kernels,
            sums=sums,
            halfway=halfway,
            zeros=self.planner.zeros,
            output=part_of(self.output, slice(None), blocks.filters),
        )
        return Call(call, (width, stride))
