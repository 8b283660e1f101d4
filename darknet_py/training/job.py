"""Everything that a run reads, checked before the first step."""

from dataclasses import dataclass

from .. import zoo
from ..cfg.advice import advise
from ..cfg.datafile import DataFile
from ..cfg.graph import Graph
from ..cfg.resolve import resolve
from ..cfg.syntax import Cfg
from ..cfg.trainable import training_obstacles
from ..datasets.dataset import Dataset, load_for
from ..errors import DarknetError, Problem, log, report
from ..files import StrPath
from ..model import Spec, find_names


@dataclass(frozen=True)
class Job:
    graph: Graph
    names: list[str]
    train: Dataset
    valid: Dataset

    @classmethod
    def read(cls, data: StrPath, cfg: StrPath | Cfg) -> "Job":
        graph = resolve(cfg if isinstance(cfg, Cfg) else Cfg.read(zoo.bundled_cfg(cfg)))
        further = [*training_obstacles(graph), *advise(graph)] if graph.sound else []
        report([*graph.problems, *further], "training error", "prediction error")
        file = DataFile.read(data)
        train = load_for(graph, file, "train")
        if not len(train.rows):
            raise DarknetError(Problem(file.file("train"), None, "all its label files are empty"))
        if "valid" not in file.lines:
            log.warning("%s has no valid list, so scores are on the training images", file.path)
        valid = load_for(graph, file, "valid") if "valid" in file.lines else train
        names = find_names(graph, None, file.names) if file.names else None
        return cls(graph, Spec.of(graph, names).names, train, valid)
