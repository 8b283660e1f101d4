"""Everything that a run reads, checked before the first step."""

from dataclasses import dataclass, replace

from ..cfg.checks.advice import advise
from ..cfg.checks.trainable import training_obstacles
from ..cfg.edit import with_classes
from ..cfg.graph import Graph
from ..datasets.dataset import AnyData, Dataset
from ..datasets.split import Split
from ..editing.transfer import carry_model
from ..errors import Problem, log, report
from ..models.model import AnyCfg, Model
from ..models.names import Classes, former_classes
from ..weights.diagnosis import fitting_classes, whole_layers
from ..weights.file import Weights, read_header


@dataclass(frozen=True)
class Job:
    """A network with the images that it learns from, and those that it is scored on."""

    graph: Graph
    classes: Classes
    train: Split
    valid: Split
    data: str  # the dataset, as the user named it
    warnings: tuple[Problem, ...]  # that qualify its scores

    @classmethod
    def read(cls, data: AnyData, cfg: AnyCfg) -> Job:
        """The classes are the dataset's, or else the cfg's own."""
        model = Model.of(cfg)
        graph = model.graph
        further = [*training_obstacles(graph), *advise(graph)] if graph.sound else []
        report([*graph.problems, *further], "training error", "prediction error")
        dataset = Dataset.of(data).fitted_to(model)
        classes = dataset.classes_for(graph.classes, spare=not graph.detects)
        if not classes.names:
            classes = replace(model, weights=None, read_from=None).own_classes
        scored, warnings = dataset.to_score()
        splits = {
            name: dataset.load(name, graph.detects, graph.classes).require_images()
            for name in dict.fromkeys(["train", scored])
        }
        dataset.require_boxes(splits["train"])
        report(warnings)
        return cls(
            graph, classes, splits["train"], splits[scored], str(dataset.given), tuple(warnings)
        )

    @property
    def names(self) -> list[str]:
        """What the run calls its classes."""
        return self.classes.labels

    def starting_weights(self, start: Model, seed: int) -> Weights:
        """Nothing, a backbone, whole weights, or weights of another class count or another cfg."""
        graph, path = self.graph, start.weights_file
        if start.weights is None:
            return Weights({})
        if path and not isinstance(start.weights, Weights) and start.graph.sound:
            body = read_header(path).body
            if classes := fitting_classes(start.graph, body):
                log.info("%s has %d classes and the cfg has %d", path, classes, start.graph.classes)
                theirs = replace(with_classes(start.graph.cfg, classes), path=None)
                return self.starting_weights(Model.of(theirs, path), seed)
            layers = whole_layers(start.graph, body)
            if layers and start.graph.computation[:layers] == graph.computation[:layers]:
                log.info("%s fills %d of %d layers", path, layers, len(graph.nodes))
                if body < 4 * start.graph.floats:
                    return replace(start, graph=graph).read_weights(prefix=True)
        if start.graph.computation == graph.computation:
            weights = start.read_weights(prefix=True)
            former = former_classes(start.classes, self.classes, renamed=True)
            if former == list(range(len(former))) or not graph.detects:
                return weights
        moved = carry_model(start.checked(), graph, self.classes, seed)
        log.info("%s", moved)
        return moved.weights
