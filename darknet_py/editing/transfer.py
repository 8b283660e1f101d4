"""`transfer`: weights for a cfg that was edited by hand."""

from pathlib import Path

from .. import zoo
from ..cfg.graph import Graph
from ..cfg.resolve import load_graph
from ..files import StrPath, protect_inputs
from ..model import Names, find_names
from ..weights.file import read_weights, write_weights
from ..weights.transfer import Transfer, carry, former_classes


def transfer(
    old_cfg: StrPath,
    old_weights: StrPath,
    new_cfg: StrPath,
    out: StrPath,
    *,
    old_names: Names = None,
    names: Names = None,
) -> Transfer:
    new, source = load_graph(zoo.bundled_cfg(new_cfg)), zoo.named_weights(old_weights)
    protect_inputs([out], [old_cfg, source, new_cfg])
    moved = carry_from(old_cfg, source, new, old_names, find_names(new, None, names))
    write_weights(out, new, moved.weights)
    return moved


def carry_from(
    old_cfg: StrPath,
    weights: Path,
    new: Graph,
    old_names: Names,
    names: list[str] | None,
    seed: int = 0,
) -> Transfer:
    old = load_graph(zoo.bundled_cfg(old_cfg))
    classes = former_classes(find_names(old, weights, old_names), names, old.classes, new.classes)
    # As many classes with no name in common were translated or numbered, not replaced.
    if max(classes) < 0 and old.classes == new.classes:
        classes = list(range(new.classes))
    return carry(old, read_weights(weights, old, prefix=True), new, classes, seed=seed)
