"""Runs a planned network on images, and decodes the slots that pass."""

import math
import threading
from functools import cached_property, partial

import numpy as np

from ...arithmetic import NUMPY, class_probabilities
from ...cfg.graph import INPUT
from ...cfg.sections import Convolutional, Softmax
from ...pools import with_lock
from ...workers import threads
from ..base import Array, Engine, rgb_planes
from ..plan import Plan
from ..table import Choice
from . import layers, processor
from .convolutions import Convolutions
from .heads import Decoding, plan_heads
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
        if not self.convolutions.image.variant:
            self.planner.add(INPUT, [self.convolutions.image.copying()])
        for node in self.planner.layout.nodes:
            if isinstance(node.section, Convolutional):
                self.planner.add(
                    node.index, self.convolutions.work_of(node.with_section(node.section))
                )
            elif not self.planner.layout.is_free(node):
                self.planner.add(node.index, layers.work_of(self.planner, node))
        self.planner.end_stage()
        self.heads = plan_heads(self.planner, self.convolutions.gates)
        self.idle: list[_Run] = []
        self.turns = None if one_each else threading.RLock()  # a team takes one image at a time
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
        work = partial(self._in_idle_run, image, threshold)
        return with_lock(self.turns, work) if self.turns else work()

    def _in_idle_run(self, image: Array, threshold: float) -> Array:
        try:
            run = self.idle.pop()
        except IndexError:
            run = _Run(self)
        # After an interrupt its helpers may still be at work, so it is not used again.
        prediction = run.predict(image, threshold)
        self.idle.append(run)
        return prediction


class _Run:
    """A session, with its views of the results."""

    def __init__(self, engine: Native) -> None:
        self.plan = engine.plan
        self.session = Session(engine.planner.program, engine.team)
        self.heads = [Decoding(alike, self.session) for alike in engine.heads]
        layout, last = engine.planner.layout, self.plan.graph.predicted_from[-1]
        self.last_map = self.session.own(layout.map(last)[:, : layout.shapes[last].channels])
        self.image_shape = engine.convolutions.image.shape

    def predict(self, image: Array, threshold: float) -> Array:
        if image.shape != self.image_shape:
            raise ValueError(f"the network takes images of {self.image_shape}, not {image.shape}")
        if not self.plan.takes_pixels:
            image = rgb_planes(image[None])[0].transpose(1, 2, 0)
        for heads in self.heads:
            heads.reset(threshold)
        self.session.run(np.ascontiguousarray(image, np.float32))
        with np.errstate(all="ignore"):  # an untrained model predicts infinite sizes
            if self.heads:
                return np.concatenate([heads.candidates() for heads in self.heads])
            values = self.last_map.T.flatten()
            for softmax in self.plan.graph.all(Softmax):
                values = class_probabilities(softmax.section, values[None], NUMPY)[0]
            return values
