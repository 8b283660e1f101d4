"""`check`: every problem of a cfg and the files that go with it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import cast

from .cfg.checks.advice import advise
from .cfg.checks.trainable import training_obstacles
from .cfg.graph import Graph
from .datasets.census import census, label_warnings, too_small
from .datasets.dataset import SPLITS, AnyData, Dataset
from .datasets.split import Split
from .errors import DarknetError, Problem, UsageError, folded
from .models.model import AnyCfg, AnyWeights, Model
from .models.names import Classes, Names
from .vision.headers import JPEG_SUFFIXES
from .weights.diagnosis import fitting_classes
from .weights.file import Weights, read_header
from .workers import cores, ordered_map


def check(
    cfg: AnyCfg, weights: AnyWeights = None, *, names: Names = None, data: AnyData | None = None
) -> list[Problem]:
    """Every problem, each with its line and fix. `cfg` may also be a dataset, to check it alone.

    With `data`, it also checks all that `train` needs, and the weights may be a backbone.

    >>> print(*check("my.cfg", "my.weights", data="obj.data"), sep="\\n")
    """
    return Checkup(cfg, weights, names=names, data=data).problems


class Checkup:
    """The `problems` that `check` finds, and the `statistics` of the dataset, as text."""

    def __init__(
        self, cfg: AnyCfg, weights: AnyWeights, *, names: Names, data: AnyData | None
    ) -> None:
        self.problems: list[Problem] = []
        self.statistics = ""
        if means_dataset(cfg):
            if weights is not None or data is not None:
                raise UsageError(
                    f"{cfg} is a dataset: give it alone, or a cfg first and --data {cfg}"
                )
            with self._collecting():
                dataset, classes = Dataset.of(cast(AnyData, cfg)).with_names(names)
                self._check_data(dataset, classes, None)
        else:
            with self._collecting():
                self._check_model(Model.of(cfg, weights, names), data)
        self.problems = list(dict.fromkeys(self.problems))

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        try:
            yield
        except DarknetError as error:
            self.problems += error.problems

    def _check_model(self, model: Model, data: AnyData | None) -> None:
        graph = model.graph
        self.problems += sorted([*graph.problems, *advise(graph)], key=lambda each: each.line or 0)
        other_classes = False  # which training carries over
        with self._collecting():
            if not isinstance(model.weights, Weights) and model.weights_file:
                body = read_header(model.weights_file).body
                other_classes = bool(data and graph.sound and fitting_classes(graph, body))
            if graph.sound and not other_classes:
                model.read_weights(prefix=data is not None)
        own = Classes(graph.classes)
        with self._collecting():
            named = Model(graph, names=model.names) if other_classes else model
            own = named.classes if graph.heads else own
        if data and graph.heads:
            self.problems += training_obstacles(graph) if graph.sound else []
            dataset = Dataset.of(data).in_order_of(own)
            with self._collecting():
                stated = dataset.layout.classes_or_none(graph.classes, spare=not graph.detects)
                own = stated if stated and stated.names else own
                dataset.classes_for(graph.classes, spare=not graph.detects)
            self._check_data(dataset, own, graph)

    def _check_data(self, dataset: Dataset, classes: Classes, graph: Graph | None) -> None:
        """With a `graph`, only the splits that training it would read."""
        boxes = graph.detects if graph else dataset.layout.has_boxes
        scored, warnings = dataset.to_score()
        wanted = ["train", scored] if graph else list(filter(dataset.has, SPLITS))
        graph = graph if graph and graph.sound else None
        splits = {}
        for name in dict.fromkeys(wanted):
            with self._collecting():
                splits[name] = split = dataset.read(name, boxes, classes.total)
                self.problems += [*split.warnings, *_unreadable(split, graph)]
        self.problems += warnings
        if scored == "valid" and "test" in splits:
            self.problems += dataset.to_score("test")[1]
        if splits:
            self.problems += label_warnings(splits, classes.labels, dataset.path)
            self.statistics = census(splits, classes.labels, boxes, graph)
        if "train" in splits:
            self.problems += too_small(graph, splits["train"]) if graph else []
            dataset.require_boxes(splits["train"])


def means_dataset(given: object) -> bool:
    """Whether what stands in a cfg's place is a dataset: a folder, or a file by its suffix."""
    if not isinstance(given, str | os.PathLike):
        return isinstance(given, Dataset)
    described = Path(given).suffix.lower() in (".data", ".yaml", ".yml", ".json", ".xml", ".zip")
    return described or os.path.isdir(given)


def _unreadable(split: Split, graph: Graph | None) -> list[Problem]:
    """Decodes every image, since damage past its header would stop training halfway."""
    from .vision.images import read_image  # no other check needs OpenCV

    def faults(image: str) -> tuple[Problem, ...]:
        try:
            is_jpeg = image.lower().endswith(JPEG_SUFFIXES)
            read_image(image, graph.net.channels if graph else 3, reduction=8 if is_jpeg else 1)
        except DarknetError as error:
            return error.problems
        return ()

    return folded(chain.from_iterable(ordered_map(faults, split.images, cores())))
