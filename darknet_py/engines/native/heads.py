"""The last stage, which gathers the slots whose objectness passes, and their decode."""

import math
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...arithmetic import NUMPY, Grid, decoder_for
from ...cfg.graph import Node
from ...cfg.sections import AnchorHead, Yolo
from .calls import Array, Gather
from .planner import Planner
from .program import Call, Session

Head = Node[AnchorHead]

GRID_COLUMNS = 6  # the three fields of a `Grid`


class Gate(NamedTuple):
    """The objectness of a head's slots, and the limits that it must pass."""

    objectness: Array  # a row for each cell
    limits: Array  # one row
    spacing: int = 1  # between the columns of two anchors' objectness


class Alike(NamedTuple):
    """Heads with the same keys. Few slots pass and each call costs, so they share a decode."""

    section: AnchorHead
    found: Array  # a row for each slot that passed: its fields, and then its grid
    used: Array  # one value: how many rows that is
    limits: list[tuple[Array, int]]  # of each head, with the number of its anchors


def plan_heads(planner: Planner, gates: dict[int, Gate]) -> list[Alike]:
    """`gates` has those of the convolutions that work out objectness by itself."""
    planned, tasks = [], []
    for section, group in groupby(planner.plan.graph.all(AnchorHead), _keys):
        heads = list(group)
        grids = [_grid(planner, head) for head in heads]
        shape = sum(map(len, grids)), section.fields + GRID_COLUMNS
        found, used = planner.program.new_space().matrices(shape, (1, 1))
        alike = Alike(section, found, used.view(np.int32), [])
        task = []
        for head, grid in zip(heads, grids, strict=True):
            slots = planner.layout.map(head.sources[0])[:, : head.section.channels]
            objectness, limits, spacing = gates.get(head.sources[0]) or _gate(planner, head, slots)
            own_limits = limits[:, : len(head.section.slots)]
            alike.limits.append((limits, len(head.section.slots)))
            call = Gather(objectness, spacing, own_limits, slots, grid, found, alike.used)
            task.append(Call(call, (planner.processor.lanes,)))
        planned.append(alike)
        tasks.append(task)
    if tasks:
        planner.program.add_stage(tasks)
    return planned


def _keys(head: Head) -> AnchorHead:
    return replace(head.section, mask=()) if isinstance(head.section, Yolo) else head.section


def _gate(planner: Planner, head: Head, slots: Array) -> Gate:
    """The objectness where it lies among the other fields."""
    section = head.section
    (limits,) = planner.program.new_space().matrices((1, len(section.slots)))
    return Gate(slots[:, section.box_fields :], limits, section.fields)


def _grid(planner: Planner, head: Head) -> Array:
    """A row for each slot."""
    section, (_, height, width) = head.section, head.shape
    unit = decoder_for(section, NUMPY).anchor_unit(planner.plan.spec.input.size, (width, height))
    grid = np.empty((height, width, len(section.slots), GRID_COLUMNS), np.float32)
    grid[..., 0] = np.arange(width)[:, None]
    grid[..., 1] = np.arange(height)[:, None, None]
    grid[..., 2:4] = np.divide(section.own_anchors, unit, dtype=np.float32)
    grid[..., 4:] = width, height
    return grid.reshape(-1, GRID_COLUMNS)


class Decoding:
    """One session's side of some alike heads."""

    def __init__(self, alike: Alike, session: Session) -> None:
        self.decoder = decoder_for(alike.section, NUMPY)
        self.found = session.own(alike.found)
        self.used = session.own(alike.used)
        self.limits = [(session.own(each), anchors) for each, anchors in alike.limits]
        self.threshold = math.nan

    def reset(self, threshold: float) -> None:
        """Before each image."""
        self.used[0, 0] = 0
        if threshold != self.threshold:
            for limits, anchors in self.limits:
                limits[:, :anchors] = self.decoder.least_objectness(threshold)
                limits[:, anchors:] = math.inf  # these columns only fill a vector
            self.threshold = threshold

    def candidates(self) -> Array:
        """Those of the slots that passed, in the order of the maps."""
        rows = self.found[: self.used.item()]
        return self._decoded(rows) if len(rows) else self._none

    @cached_property
    def _none(self) -> Array:
        return self._decoded(self.found[:0])

    def _decoded(self, rows: Array) -> Array:
        grid = Grid(rows[:, -6:-4], rows[:, -4:-2], rows[:, -2:])
        candidates: Array = self.decoder.candidates(rows[:, :-GRID_COLUMNS], grid)
        return candidates
