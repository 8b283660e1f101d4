"""Turns a plan's layers into stages of calls. Nothing is compiled: it is all slicing of arrays."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...cfg.sections import Shape
from ..native_support import CAPS, SLOPES, SMOOTH
from ..plan import Plan
from .calls import CURVES, Array, Copy, Output, require
from .compiler import kernels_for
from .layout import Layout
from .memory import LINE, allocate
from .processor import MOST_ROWS, TILE_ROWS, Processor
from .program import Call, Program, Stage
from .tables import Window, table_of
from .transient import Ring

TASKS_PER_THREAD = 2  # in a stage, so that a thread that falls behind holds up little
ROWS_PER_SHARED = 24  # of a ring, that a task should make for each row that it repeats
LEAST_WORK = 40_000  # values for a task to move, below which claiming it costs too much


class ByPixels(NamedTuple):
    """The work of a layer whose output pixels can be shared out in any way."""

    pixels: int
    work: int  # for one pixel, in values moved or vectors multiplied
    calls: Callable[[slice], Iterable[Call]]
    most: float = math.inf  # pixels that one task should take
    together: int = TILE_ROWS  # a task takes a multiple of this, if the layer starts its stage


class Planner:
    """What the work of all layers is planned with. It gathers that work into stages."""

    def __init__(self, plan: Plan, processor: Processor, threads: int) -> None:
        self.plan, self.processor, self.threads = plan, processor, threads
        self.program = Program(kernels_for(processor))
        self.layout = Layout(plan.graph, processor, self.program, threads)
        self.scratch = self.program.new_space(per_thread=True)
        shapes = self.layout.shapes.values()
        widest = max(
            MOST_ROWS * processor.widths[0], *(shape.channels + 4 * LINE for shape in shapes)
        )
        self.zeros = allocate(processor.padded(widest))[None]
        self.numbers = np.arange(
            max(each.height * each.width for each in shapes) + 1, dtype=np.int32
        )
        self._tables: dict[object, Array] = {}
        self._chain: list[ByPixels] = []  # the layers of the stage that is being gathered
        self._feed: tuple[Ring, list[ByPixels]] | None = None  # their ring, and its makers
        self._clearing: list[Call] = []

    def add(self, index: int, work: ByPixels | list[Stage]) -> None:
        """The work of a layer, which joins the stage before if `chains` says so, and if it can."""
        fits = isinstance(work, ByPixels) and all(
            work.pixels == each.pixels for each in self._chain
        )
        if not (fits and index in self.layout.chains.joining):
            self.end_stage()
        self._clearing += self._clear(index)
        if not isinstance(work, ByPixels):
            for stage in work:
                self._add_stage(stage)
            return
        self._chain.append(work)
        if index in self.layout.rings:
            require(self._feed is None, "a stage has one ring")
            self._feed = self.layout.rings[index], self._chain
            self._chain = []

    def end_stage(self) -> None:
        """Share out the layers that were gathered so far."""
        if self._feed:
            self._add_stage(self._fed_tasks(*self._feed))
        elif chain := self._chain:
            work = sum(each.work for each in chain)
            most = min(each.most for each in chain)
            shares = self.shares(chain[0]._replace(work=work, most=most))
            self._add_stage(_through(chain, pixels) for pixels in shares)
        self._chain, self._feed = [], None

    def _fed_tasks(self, ring: Ring, makers: list[ByPixels]) -> Stage:
        """A task takes whole rows. Those of the ring that two tasks need are made by both."""
        rows = ring.window.outputs
        row_length = self._chain[0].pixels // rows
        affordable = ring.whole.height // (ROWS_PER_SHARED * max(ring.window.overlap, 1))
        count = self.for_all_threads(max(min(affordable, 2 * TASKS_PER_THREAD * self.threads), 1))
        for share in split(rows, count if self.threads > 1 else 1):
            task: list[Call] = []
            for lacking, own in ring.steps(share):
                for pixels in lacking:
                    task += _through(makers, pixels)
                task += _through(self._chain, slice(own.start * row_length, own.stop * row_length))
            yield task

    def _clear(self, index: int) -> list[Call]:
        row = self.layout.zero_row(index)
        if row is None:
            return []
        return [Call(Copy(self.zeros[:, : row.shape[1]], row), (self.processor.lanes,))]

    def _add_stage(self, stage: Stage) -> None:
        first, *others = stage
        self.program.add_stage([[*self._clearing, *first], *others])
        self._clearing = []

    def table(
        self,
        source: Shape,
        down: Window,
        across: Window,
        clamp: bool = False,
        held: int | None = None,
    ) -> Array:
        """Layers of one geometry share theirs."""
        if (key := (source.size, down, across, clamp, held)) not in self._tables:
            self._tables[key] = table_of(source, down.places(), across.places(), clamp, held)
        return self._tables[key]

    def output(
        self,
        target: Array,
        activation: str = "linear",
        bias: Array | None = None,
        residual: Array | None = None,
    ) -> Output[Array, int]:
        """`bias` may leave out the channels that only fill the last vector."""
        finish = allocate(3 * target.shape[1]).reshape(3, -1)
        if bias is not None:
            finish[0, : len(bias)] = bias
        finish[1] = SLOPES.get(activation, 1)
        finish[2] = CAPS.get(activation, math.inf)
        plain = residual is None and activation not in CAPS
        curve = SMOOTH.get(activation, "plain" if plain else "capped")
        if residual is None:
            residual = np.broadcast_to(self.zeros[:, : target.shape[1]], target.shape)
        return Output(target, residual, finish, CURVES.index(curve))

    def shares(self, whole: ByPixels) -> list[slice]:
        """The pixels of each task."""
        pixels, work, _, most, together = whole
        wanted = TASKS_PER_THREAD * self.threads if self.threads > 1 else 1
        count = max(min(wanted, pixels * work // LEAST_WORK), math.ceil(pixels / most))
        parts = split(math.ceil(pixels / together), self.for_all_threads(count) if count > 1 else 1)
        return [slice(each.start * together, min(each.stop * together, pixels)) for each in parts]

    def for_all_threads(self, tasks: int) -> int:
        """Rounded up, so that each thread gets as many."""
        return math.ceil(tasks / self.threads) * self.threads


def _through(chain: list[ByPixels], pixels: slice) -> list[Call]:
    return [call for layer in chain for call in layer.calls(pixels)]


def split(total: int, count: int) -> list[slice]:
    """`total` things in `count` runs of near equal length, or fewer if they are too few."""
    count = min(count, total)
    return [slice(*ends) for ends in pairwise(total * n // count for n in range(count + 1))]


def part_of(
    output: Output[Array, int], pixels: slice, channels: slice = slice(None)
) -> Output[Array, int]:
    """The output of one call, which covers only these pixels and channels."""
    whole, residual, finish, curve = output
    return Output(whole[pixels, channels], residual[pixels, channels], finish[:, channels], curve)
