"""Where each map lies in the arena.

Most routes cost nothing: the layers that a route joins write straight into their columns of its
matrix, and a route that takes a part of a map is a view of it. Matrices whose lives do not overlap
share memory, which keeps the arena small enough for the processor's last cache.
"""

from collections import defaultdict
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from ...cfg.graph import INPUT, Graph, Node
from ...cfg.sections import Convolutional, Layer, Maxpool, Route, Shortcut
from ..native_support import PASSING, SLOPES
from .calls import Array
from .chains import Chains, pools_by_tiles, winograd_pays
from .memory import Space, spaced, whole_lines
from .processor import Processor
from .program import Program
from .transient import Band, Ring


class Place(NamedTuple):
    """Where a map's first channel lies."""

    owner: int  # the layer whose matrix it is
    column: int


class Part(NamedTuple):
    """Channels that a route must copy."""

    source: int
    first: int  # in the source
    channels: int
    column: int  # in the route


class Layout:
    """Gives each map its place. Those that the heads read keep theirs until the run is over."""

    def __init__(self, graph: Graph, processor: Processor, program: Program, threads: int) -> None:
        outputs = graph.predicted_from
        self.processor = processor
        self.nodes = [graph.nodes[index] for index in sorted(graph.upstream(outputs))]
        self.shapes = {INPUT: graph.net.shape} | {node.index: node.shape for node in self.nodes}
        self.readers: dict[int, list[int]] = defaultdict(list)
        for node in self.nodes:
            for source in node.sources:
                self.readers[source].append(node.index)
        for output in outputs:
            self.readers[output].append(len(graph.nodes))

        self.inside: dict[int, Place] = {}  # the maps that lie in another's matrix
        self.copies: dict[int, list[Part]] = {}
        self.fused: dict[int, Node[Shortcut]] = {}  # from a convolution to the shortcut it does too
        self.pooled: dict[int, Node[Maxpool]] = {}  # and to the pool
        self.absorbed: set[int] = set()  # those shortcuts and pools
        for node in self.nodes:
            if isinstance(node.section, Route):
                self._place_route(node.with_section(node.section))
            elif isinstance(node.section, PASSING):
                self.inside[node.index] = Place(node.sources[0], 0)
            elif isinstance(node.section, Shortcut):
                self._fuse(graph, node.with_section(node.section))
            elif isinstance(node.section, Maxpool) and self._can_absorb(graph, node):
                self.pooled[node.sources[0]] = node.with_section(node.section)
                self.absorbed.add(node.index)
                self.inside[node.sources[0]] = Place(node.index, 0)
        working = [node for node in self.nodes if not self.is_free(node)]
        arena = program.new_space()
        self.chains = Chains(working, self.readers, processor, threads)
        self.rings = self._place_rings(program.new_space(per_thread=True))
        # A layer may read one band and write the next, so they take turns at two spaces.
        spaces = cycle([program.new_space(per_thread=True) for _ in range(2)])
        self.bands = {
            index: Band(next(spaces), self._matrix_shape(index)) for index in self.chains.bands
        }
        self.lives = self._find_lives()
        self.starts = self._share_memory()
        self.arena = arena.first(
            max(start + self._size(owner) for owner, start in self.starts.items())
        )

    def source(self, index: int, first: int = 0, channels: int | None = None) -> Array:
        """A layer's output or some of its channels, in whole vectors, under a row of zeros.

        Of a ring, which has one reader, it is always all the channels.
        """
        if index in self.rings:
            return self.rings[index].source
        shape = self.shapes[index]
        owner, column = self._place(index)
        rows = 1 + shape.height * shape.width
        pitch = self._pitch(owner)
        columns = self.processor.padded(channels or shape.channels - first)
        offset = self._lead(owner) - pitch + column + first
        return np.ndarray(
            (rows, columns), np.float32, self._memory(owner), 4 * offset, (4 * pitch, 4)
        )

    def map(self, index: int, first: int = 0, channels: int | None = None) -> Array:
        """As `source`, without the zeros."""
        return self.source(index, first, channels)[1:]

    def target(self, index: int) -> Any:
        """Where a layer writes, for slicing by pixels and channels: its map, band or ring."""
        return self.bands.get(index) or self.rings.get(index) or self.map(index)

    def held(self, index: int) -> int | None:
        """The rows of the map that `source` has, if not all."""
        return self.rings[index].held if index in self.rings else None

    def pool_side(self, index: int) -> int:
        """That of the pool which this convolution does too, or else 1."""
        return 2 if index in self.pooled else 1

    def zero_row(self, index: int) -> Array | None:
        """If a matrix comes to life with this layer: its row of zeros, which others have used."""
        owner = self._place(index).owner
        if owner in self.lives and self.lives[owner].start == index:
            return self._memory(owner)[None, : self._lead(owner)]
        return None

    def is_free(self, node: Node[Layer]) -> bool:
        """Whether the layer's map is there without any work."""
        if isinstance(node.section, Route):
            return not self.copies.get(node.index)
        return isinstance(node.section, PASSING) or node.index in self.absorbed

    def _matrix_shape(self, index: int) -> tuple[int, int]:
        channels, height, width = self.shapes[index]
        return height * width, self.processor.padded(channels)

    def _place_rings(self, space: Space) -> dict[int, Ring]:
        lead = max(map(self._lead, self.chains.rings), default=0)
        return {
            index: Ring(space, lead, self.shapes[index], self._matrix_shape(index)[1], window)
            for index, window in self.chains.rings.items()
        }

    def _memory(self, owner: int) -> Array:
        return self.arena[self.starts[owner] :][: self._size(owner)]

    def _lead(self, owner: int) -> int:
        """The floats before the first pixel, which starts a cache line."""
        return whole_lines(self._pitch(owner))

    def _place(self, index: int) -> Place:
        if index not in self.inside:
            return Place(index, 0)
        owner, column = self._place(self.inside[index].owner)
        return Place(owner, column + self.inside[index].column)

    def _place_route(self, route: Node[Route]) -> None:
        parts, column = [], 0
        for source, shape in zip(route.sources, route.inputs, strict=True):
            channels = shape.channels // route.section.groups
            parts.append(Part(source, route.section.group_id * channels, channels, column))
            column += channels
        if len(parts) == 1:
            self.inside[route.index] = Place(parts[0].source, parts[0].first)
            return
        # Layers write whole vectors, which would run into the next part if that began mid-vector.
        aligned = all(part.column % self.processor.lanes == 0 for part in parts)
        self.copies[route.index] = []
        for part in parts:
            owner = self._place(part.source).owner
            whole = self.shapes[owner].channels == part.channels
            if aligned and whole and owner not in (INPUT, route.index) and not self._ragged(owner):
                self.inside[owner] = Place(route.index, part.column)
            else:
                self.copies[route.index].append(part)

    def _ragged(self, owner: int) -> bool:
        """Whether it is a route whose last copy may write up to a vector past its channels."""
        return any(part.column % self.processor.lanes for part in self.copies.get(owner, ()))

    def _fuse(self, graph: Graph, shortcut: Node[Shortcut]) -> None:
        """A convolution can add the other map as it stores, if nobody needs its output without."""
        section = shortcut.section
        conv = graph.origin(shortcut.sources[0])
        while conv != INPUT and isinstance(graph.nodes[conv].section, PASSING):
            conv = graph.nodes[conv].sources[0]
        plain = (section.activation, section.alpha, section.beta, section.weights_type) == (
            "linear",
            1,
            1,
            "none",
        )
        if not plain or shortcut.inputs != (shortcut.shape,) * 2 or shortcut.sources[1] >= conv:
            return
        between = [index for index in self.shapes if conv <= index < shortcut.index]
        unshared = all(
            len(self.readers[each]) == 1 and self._place(each).owner == conv for each in between
        )
        if unshared and isinstance(graph.nodes[conv].section, Convolutional):
            self.fused[conv] = shortcut
            self.absorbed.add(shortcut.index)
            self.inside[shortcut.index] = Place(conv, 0)

    def _can_absorb(self, graph: Graph, pool: Node[Any]) -> bool:
        """A convolution can keep the largest of each 2x2 sums, if its curve never falls.

        Its own map, the largest in a tiny network, is then never written.
        """
        if pool.sources[0] == INPUT or self.readers[pool.sources[0]] != [pool.index]:
            return False
        conv, section = graph.nodes[pool.sources[0]], pool.section
        tiles = (section.window, section.strides, section.margins[0]) == (2, (2, 2), 0)
        halves = conv.shape.size == (2 * pool.shape.width, 2 * pool.shape.height)
        if not (tiles and halves and isinstance(conv.section, Convolutional)):
            return False
        narrow = not winograd_pays(conv) or conv.shape.channels < self.processor.winograd_width
        rising = conv.section.activation in SLOPES
        able = narrow or pools_by_tiles(conv, self.processor)
        return able and rising and conv.section.size > 1 and conv.section.groups == 1

    def _pitch(self, owner: int) -> int:
        channels = self.shapes[owner].channels
        if owner == INPUT:
            return channels
        return spaced(self.processor.padded(channels) + self.processor.lanes * self._ragged(owner))

    def _size(self, owner: int) -> int:
        """With room for a view that starts mid-vector to read a whole one at the end."""
        shape = self.shapes[owner]
        size = (
            self._lead(owner)
            + shape.height * shape.width * self._pitch(owner)
            + self.processor.lanes
        )
        return whole_lines(size)

    def _find_lives(self) -> dict[int, range]:
        """From the first layer that writes each matrix to the last that may run beside a reader."""
        stages: list[list[int]] = [[]]
        for node in self.nodes:
            if not (self.is_free(node) or node.index in self.chains.joining):
                stages.append([])
            stages[-1].append(node.index)
        stage_ends = {index: stage[-1] for stage in stages for index in stage}
        lives: dict[int, range] = {}
        for index in self.shapes:
            if index in self.bands or index in self.rings:
                continue
            owner = self._place(index).owner
            last = max(self.readers[index])
            life = lives.get(owner, range(index, index))
            lives[owner] = range(life.start, max(life.stop, stage_ends.get(last, last) + 1))
        return lives

    def _share_memory(self) -> dict[int, int]:
        """Give each matrix, the largest first, the lowest place that is free all its life."""
        lives = self.lives
        starts: dict[int, int] = {}
        for owner in sorted(lives, key=self._size, reverse=True):
            life, start = lives[owner], 0
            rivals = [
                o for o in starts if lives[o].start < life.stop and life.start < lives[o].stop
            ]
            for rival in sorted(rivals, key=starts.__getitem__):
                if start + self._size(owner) <= starts[rival]:
                    break
                start = max(start, starts[rival] + self._size(rival))
            starts[owner] = start
        return starts
