"""The weights that a run starts from."""

from pathlib import Path

from ..cfg.datafile import read_names
from ..cfg.edit import with_classes
from ..cfg.graph import Graph
from ..cfg.resolve import resolve
from ..editing.transfer import carry_from
from ..errors import log
from ..files import StrPath
from ..model import guess_names_file
from ..weights.diagnosis import fitting_classes, whole_layers
from ..weights.file import Weights, read_header, read_weights
from ..weights.transfer import carry, former_classes


def starting_weights(
    graph: Graph, path: Path | None, old_cfg: StrPath | None, names: list[str], seed: int
) -> Weights:
    """Nothing, a backbone, whole weights, or weights of another class count or another cfg."""
    if path is None:
        return Weights({})
    body = read_header(path).body
    if old_cfg:
        moved = carry_from(old_cfg, path, graph, None, names, seed)
    elif classes := fitting_classes(graph, body):
        log.info("%s has %d classes and the cfg has %d", path, classes, graph.classes)
        old = resolve(with_classes(graph.cfg, classes))
        former = former_classes(_names_beside(path, classes), names, classes, graph.classes)
        moved = carry(old, read_weights(path, old), graph, former, seed=seed)
    else:
        weights = read_weights(path, graph, prefix=True)
        log.info("%s fills %s of %d layers", path, whole_layers(graph, body), len(graph.nodes))
        known = _names_beside(path, graph.classes)
        if not known or known == names or sorted(known) != sorted(names):
            return weights
        log.info("reordering its classes to match the dataset's")
        moved = carry(graph, weights, graph, [known.index(name) for name in names], seed=seed)
    log.info("%s", moved)
    return moved.weights


def _names_beside(weights: Path, classes: int) -> list[str] | None:
    file = guess_names_file([weights], classes)
    return read_names(file) if file else None
