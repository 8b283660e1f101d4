"""`check`: every problem of a cfg and the files that go with it."""

from collections.abc import Iterator
from contextlib import contextmanager

from . import zoo
from .cfg.advice import advise
from .cfg.datafile import DataFile
from .cfg.graph import Graph
from .cfg.resolve import resolve
from .cfg.sections import Yolo
from .cfg.syntax import Cfg
from .cfg.trainable import training_obstacles
from .datasets.anchors import box_sizes
from .datasets.dataset import Dataset, load_for
from .errors import DarknetError, Problem
from .files import StrPath
from .model import Names, Spec, find_names
from .weights.diagnosis import fitting_classes
from .weights.file import read_header, read_weights


def check(
    cfg: StrPath,
    weights: StrPath | None = None,
    *,
    names: Names = None,
    data: StrPath | None = None,
) -> list[Problem]:
    """With `data`, it also checks all that `train` needs, and the weights may be a backbone."""
    problems: list[Problem] = []

    @contextmanager
    def collecting() -> Iterator[None]:
        try:
            yield
        except DarknetError as error:
            problems.extend(error.problems)

    with collecting():
        graph = resolve(Cfg.read(zoo.bundled_cfg(cfg)))
        problems += sorted([*graph.problems, *advise(graph)], key=lambda problem: problem.line or 0)
        path = zoo.named_weights(weights) if weights else None
        with collecting():
            body = read_header(path).body if path else 0
            if path and graph.sound and not (data and fitting_classes(graph, body)):
                read_weights(path, graph, prefix=data is not None)
        own = None
        with collecting():
            own = find_names(graph, path, names) if graph.heads else None
        if data and graph.heads:
            file = DataFile.read(data)
            problems += training_obstacles(graph) if graph.sound else []
            with collecting():
                file.class_names(
                    Spec.of(graph, own if path else None).names, spare=not graph.detects
                )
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
