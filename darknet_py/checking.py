"""`check`: every problem of a cfg and the files that go with it."""

from collections.abc import Iterator
from contextlib import contextmanager

from .cfg.checks.advice import advise
from .cfg.checks.trainable import training_obstacles
from .cfg.datafile import DataFile
from .cfg.graph import Graph
from .cfg.sections import Yolo
from .datasets.anchors import box_sizes
from .datasets.dataset import Dataset, load_for
from .errors import DarknetError, Problem
from .files import StrPath
from .models.model import AnyCfg, AnyWeights, Model
from .models.names import Classes, Names
from .weights.diagnosis import fitting_classes
from .weights.file import Weights, read_header


def check(
    cfg: AnyCfg, weights: AnyWeights = None, *, names: Names = None, data: StrPath | None = None
) -> list[Problem]:
    """Every problem, each with its line and fix.

    With `data`, it also checks all that `train` needs, and the weights may be a backbone.

    >>> print(*check("my.cfg", "my.weights", data="obj.data"), sep="\\n")
    """
    problems: list[Problem] = []

    @contextmanager
    def collecting() -> Iterator[None]:
        try:
            yield
        except DarknetError as error:
            problems.extend(error.problems)

    with collecting():
        model = Model.of(cfg, weights, names)
        graph = model.graph
        problems += sorted([*graph.problems, *advise(graph)], key=lambda problem: problem.line or 0)
        other_classes = False  # which training carries over
        with collecting():
            if not isinstance(model.weights, Weights) and model.weights_file:
                body = read_header(model.weights_file).body
                other_classes = bool(data and graph.sound and fitting_classes(graph, body))
            if graph.sound and not other_classes:
                model.read_weights(prefix=data is not None)
        own = Classes(graph.classes)
        with collecting():
            named = Model(graph, names=names) if other_classes else model
            own = named.classes if graph.heads else own
        if data and graph.heads:
            file = DataFile.read(data)
            problems += training_obstacles(graph) if graph.sound else []
            with collecting():
                learnt = own if model.weights and not other_classes else Classes(graph.classes)
                file.class_names(learnt.labels, spare=not graph.detects)
            for split in [key for key in ("train", "valid") if key in file.lines] or ["train"]:
                with collecting():
                    dataset = load_for(graph, file, split)
                    problems += (
                        _too_small(graph, dataset) if split == "train" and graph.sound else []
                    )
    return list(dict.fromkeys(problems))


def _too_small(graph: Graph, dataset: Dataset) -> Iterator[Problem]:
    if not graph.all(Yolo) or not len(dataset.rows):
        return
    finest = min(graph.all(Yolo), key=lambda head: head.stride)
    sizes = box_sizes(dataset, graph.net.shape.size, graph.net.letter_box)
    share = (sizes.max(1) < finest.stride).mean()
    if share > 0.05:
        message = (
            f"{share:.0%} of the training boxes are too small for the finest head: they fit "
            f"inside one of its {finest.stride:g}-pixel cells"
        )
        hint = f"`darknet-py edit` can --add-head {finest.stride / 2:g} or raise the --size"
        yield graph.problem(finest, None, message, hint, "warning")
