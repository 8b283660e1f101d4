"""Runs a planned network on images, and decodes the slots that pass."""

import math
import threading
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np

from ...arithmetic import NUMPY, Grid, class_probabilities, decoder_for
from ...cfg.graph import Node
from ...cfg.sections import AnchorHead, Convolutional, Softmax, Yolo
from ...workers import threads
from ..base import Array, Engine, rgb_planes
from ..plan import Plan
from ..table import Choice
from . import layers, processor
from .convolutions import Convolutions
from .packing import Blocks
from .planner import Planner
from .program import Session

LARGEST_TEAM = 16  # the deepest maps of an image have too few pixels and tiles for more threads


def open_engine(model: Plan, choice: Choice) -> Engine:
    """For this processor, and as many threads as the process may use."""
    return Native(model.for_pixels(), processor.current(), threads())


class Native(Engine):
    """The threads work on one image together, or with `one_each` every thread on its own."""

    name = "native"

    def __init__(
        self,
        plan: Plan,
        target: processor.Processor,
        threads: int,
        one_each: bool = False,
        packed: dict[int, list[Blocks]] | None = None,
    ) -> None:
        self.plan, self.target, self.threads = plan, target, threads
        self.team = team = 1 if one_each else min(threads, LARGEST_TEAM)
        self.planner = Planner(plan, target, team)
        self.convolutions = Convolutions(self.planner, {} if packed is None else packed)
        for node in self.planner.layout.nodes:
            if isinstance(node.section, Convolutional):
                self.planner.add(node, self.convolutions.work_of(node.with_section(node.section)))
            elif not self.planner.layout.is_free(node):
                self.planner.add(node, layers.work_of(self.planner, node))
        self.planner.end_stage()
        self.idle: list[_Run] = []
        self.turns = nullcontext() if one_each else threading.Lock()
        self.workers = max(threads, 2) if one_each else 2

    def for_many(self) -> Engine:
        return self._one_core_each if self.team > 1 else self

    @cached_property
    def _one_core_each(self) -> Engine:
        """Cores that each take their own image never wait for one another."""
        return Native(self.plan, self.target, self.threads, True, self.convolutions.packed)

    def __call__(self, pixels: Array) -> Array:
        return np.stack([self._predict(image, -math.inf) for image in pixels])

    def candidates(self, pixels: Array, threshold: float) -> list[Array]:
        found = (self._predict(image, threshold) for image in pixels)
        return [rows[rows[:, 4] > threshold] for rows in found]

    def _predict(self, image: Array, threshold: float) -> Array:
        with self.turns:
            try:
                run = self.idle.pop()
            except IndexError:
                run = _Run(self)
            # After an interrupt its helpers may still be at work, so it is not used again.
            prediction = run.predict(image, threshold)
            self.idle.append(run)
        return prediction


class _Run:
    """A session, with its views of the image and of the heads' maps."""

    def __init__(self, engine: Native) -> None:
        self.plan = engine.plan
        self.session = Session(engine.planner.program, engine.team)
        self.image = self.session.own(engine.convolutions.image)
        graph, layout = self.plan.graph, engine.planner.layout
        self.heads = [_Head(engine, self.session, head) for head in graph.all(AnchorHead)]
        self.alike = [list(run) for _, run in groupby(self.heads, lambda head: head.keys)]
        last = graph.predicted_from[-1]
        self.last_map = self.session.own(layout.map(last)[:, : layout.shapes[last].channels])

    def predict(self, image: Array, threshold: float) -> Array:
        if image.shape != self.image.shape:
            raise ValueError(f"the network takes images of {self.image.shape}, not {image.shape}")
        self.image[:] = (
            image if self.plan.takes_pixels else rgb_planes(image[None])[0].transpose(1, 2, 0)
        )
        for head in self.heads:
            head.set_threshold(threshold)
        self.session.run()
        with np.errstate(all="ignore"):  # an untrained model predicts infinite sizes
            if self.heads:
                return np.concatenate([_candidates(alike) for alike in self.alike])
            values = self.last_map.T.flatten()
            for softmax in self.plan.graph.all(Softmax):
                values = class_probabilities(softmax.section, values[None], NUMPY)[0]
            return values


class _Head:
    def __init__(self, engine: Native, session: Session, node: Node[AnchorHead]) -> None:
        section, source = node.section, node.sources[0]
        self.decoder = decoder_for(section, NUMPY)
        own_map = session.own(engine.planner.layout.map(source)[:, : section.channels])
        self.slots = own_map.reshape(len(own_map), -1, section.fields)
        self.objectness = self.slots[:, :, section.box_fields]
        self.limits = np.zeros(1, np.float32)
        if gate := engine.convolutions.gates.get(source):  # only the cells that pass are worked out
            objectness, limits = map(session.own, gate)
            limits[:] = math.inf
            self.objectness, self.limits = (
                each[:, : len(section.slots)] for each in (objectness, limits)
            )
        unit = self.decoder.anchor_unit(engine.plan.spec.input.size, node.shape.size)
        # For each cell and anchor, the three fields of a `Grid`.
        self.grid = np.empty((len(own_map), len(section.slots), 3, 2), np.float32)
        self.grid[:, :, 0] = np.indices(node.shape[1:])[::-1].reshape(2, -1, 1).transpose(1, 2, 0)
        self.grid[:, :, 1] = np.divide(section.own_anchors, unit, dtype=np.float32)
        self.grid[:, :, 2] = node.shape.size
        self.keys = replace(section, mask=()) if isinstance(section, Yolo) else section

    def set_threshold(self, threshold: float) -> None:
        self.limits[:] = self.decoder.least_objectness(threshold)

    def passing(self) -> tuple[Array, Array]:
        """The slots whose objectness passes, in the order of the map, and their grids."""
        places = (~(self.objectness < self.limits)).nonzero()  # NaN passes too
        return self.slots[places], self.grid[places]


def _candidates(alike: list[_Head]) -> Array:
    """Heads with the same keys are decoded together, since few slots pass and each call costs."""
    slots, grid = map(np.concatenate, zip(*(head.passing() for head in alike), strict=True))
    return alike[0].decoder.candidates(slots, Grid(*grid.swapaxes(0, 1)))
