"""Everything that a run reads, checked before the first step."""

from dataclasses import dataclass, replace

from ..cfg.checks.advice import advise
from ..cfg.checks.trainable import training_obstacles
from ..cfg.datafile import DataFile
from ..cfg.edit import with_classes
from ..cfg.graph import Graph
from ..datasets.dataset import Dataset, load_for
from ..editing.transfer import carry_model
from ..errors import DarknetError, Problem, log, report
from ..files import StrPath
from ..models.model import AnyCfg, Model
from ..models.names import Classes, former_classes
from ..weights.diagnosis import fitting_classes, whole_layers
from ..weights.file import Weights, read_header


@dataclass(frozen=True)
class Job:
    graph: Graph
    classes: Classes
    train: Dataset
    valid: Dataset

    @classmethod
    def read(cls, data: StrPath, cfg: AnyCfg) -> "Job":
        """The classes are the dataset's, or else the cfg's own."""
        model = Model.of(cfg)
        graph = model.graph
        further = [*training_obstacles(graph), *advise(graph)] if graph.sound else []
        report([*graph.problems, *further], "training error", "prediction error")
        file = DataFile.read(data)
        train = load_for(graph, file, "train")
        if not len(train.rows):
            raise DarknetError(Problem(file.file("train"), None, "all its label files are empty"))
        if "valid" not in file.lines:
            log.warning("%s has no valid list, so scores are on the training images", file.path)
        valid = load_for(graph, file, "valid") if "valid" in file.lines else train
        return cls(
            graph,
            Model.of(replace(model, weights=None, read_from=None), names=file.names).own_classes,
            train,
            valid,
        )

    @property
    def names(self) -> list[str]:
        return self.classes.labels

    def starting_weights(self, start: Model, seed: int) -> Weights:
        """Nothing, a backbone, whole weights, or weights of another class count or another cfg."""
        graph, path = self.graph, start.weights_file
        if start.graph.computation == graph.computation:
            whole = start.weights is not None
            if path and not isinstance(start.weights, Weights):
                body = read_header(path).body
                whole = body == 4 * graph.floats
                if classes := fitting_classes(graph, body):
                    log.info("%s has %d classes and the cfg has %d", path, classes, graph.classes)
                    theirs = replace(with_classes(graph.cfg, classes), path=None)
                    return self.starting_weights(Model.of(theirs, path), seed)
                if layers := whole_layers(graph, body):
                    log.info("%s fills %d of %d layers", path, layers, len(graph.nodes))
            former = former_classes(start.classes, self.classes, renamed=True) if whole else []
            if former == list(range(len(former))) or not graph.detects:
                return start.read_weights(prefix=True)
        moved = carry_model(start.checked(), graph, self.classes, seed)
        log.info("%s", moved)
        return moved.weights
