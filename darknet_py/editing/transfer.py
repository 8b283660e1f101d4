"""`transfer` and `partial`: weights for a cfg that was edited by hand, and backbones."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ..cfg.datafile import write_names
from ..cfg.graph import Graph
from ..cfg.sections import Region
from ..errors import DarknetError, log, report
from ..files import StrPath
from ..models.model import AnyCfg, AnyWeights, Model
from ..models.names import Classes, Names, former_classes, names_in
from ..outputs import Outputs, Writer
from ..weights.file import Weights, array_name, write_weights
from .carry.alignment import align, stale_numbers
from .carry.tensors import Transfer, carry


def transfer(
    old_cfg: AnyCfg,
    old_weights: AnyWeights,
    new_cfg: AnyCfg,
    out: StrPath,
    *,
    old_names: Names = None,
    names: Names = None,
    overwrite: bool = False,
) -> Transfer:
    """Write weights for `new_cfg` that keep all they can of the old model. Returns a report.

    `old_weights` may be None if `old_cfg` brings its own, as a `Darknet` or a zoo name does.

    >>> print(transfer("yolov3", "yolov3.weights", "yolov3-4heads", "4heads.weights"))
    """
    out = Path(out)
    old = Model.trained(old_cfg, old_weights, old_names).checked()
    new = replace(Model.of(new_cfg, None, names), weights=None, read_from=out)
    if not new.graph.sound:  # a route that was not renumbered is the likeliest cause
        raise DarknetError(
            *new.graph.problems, *stale_numbers(old.graph, new.graph, align(old.graph, new.graph))
        )
    graph = new.checked().graph
    # With as many classes as before, they can all stay, and no guess is needed.
    classes = new.own_classes if graph.classes == old.graph.classes else new.classes
    moved = carry_model(old, graph, classes)

    files: dict[Path, Writer] = {out: partial(write_weights, graph=graph, weights=moved.weights)}
    names_file, cfg_file = out.with_suffix(".names"), out.with_suffix(".cfg")
    if classes.names and names_in(names_file, classes.total) != classes.names:
        files[names_file] = partial(write_names, names=classes.labels)
    if cfg_file.is_file() and Model.of(cfg_file).graph.computation != graph.computation:
        files[cfg_file] = graph.cfg.write
    Outputs("model", [*old.files, old.classes.file, graph.cfg.path], overwrite).write_together(
        files
    )
    moved.written = list(files)
    return moved


def carry_model(old: Model, new: Graph, classes: Classes, seed: int = 0) -> Transfer:
    """Carry weights across an unknown edit, and warn of what that edit may have broken."""
    matches = align(old.graph, new)
    report(stale_numbers(old.graph, new, matches))
    if any(head.section.softmax for head in old.graph.all(Region)) and not new.all(Region):
        log.warning("[region] scored classes by a softmax, and the new head does not: train it")
    former = former_classes(old.classes, classes, renamed=True)
    return carry(old.graph, old.read_weights(prefix=True), new, former, matches, seed)


def write_partial(
    cfg: AnyCfg, weights: AnyWeights, out: StrPath, layers: int, overwrite: bool = False
) -> None:
    """Copy layers 0 to `layers` - 1, as a backbone to start training from."""
    model = Model.trained(cfg, weights).checked()
    graph = model.graph
    if not 0 < layers <= len(graph.nodes):
        raise DarknetError(f"the number of layers must be 1 to {len(graph.nodes)}, not {layers}")
    arrays = model.read_weights(prefix=True).arrays
    for node in graph.nodes[:layers]:
        if any(array_name(node.index, tensor.name) not in arrays for tensor in node.tensors):
            raise DarknetError.at(model.weights_file, f"the file ends before {node}")
    write = partial(write_weights, graph=graph, weights=Weights(arrays), layers=layers)
    Outputs("backbone", model.files, overwrite).write_together({Path(out): write})
