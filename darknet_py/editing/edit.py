"""`edit`: applies the options in order, and writes the cfg with its weights and names."""

import difflib
import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..cfg import edit as edits
from ..cfg.datafile import write_names
from ..cfg.edit.settings import usual_iterations
from ..cfg.graph import Graph
from ..cfg.resolve import resolve
from ..cfg.syntax import Cfg
from ..datasets.dataset import Dataset
from ..errors import DarknetError, UsageError, refuse_unused
from ..extras import plugin_files
from ..files import StrPath
from ..models import zoo
from ..models.model import AnyCfg, AnyWeights, Model
from ..models.names import Classes, Names, guessed, names_in
from ..outputs import Outputs, Writer, is_ours
from ..weights.diagnosis import whole_layers
from ..weights.file import read_header, write_weights
from .carry.tensors import carry
from .options import edited_classes, with_fitted_anchors


def edit(
    cfg: AnyCfg,
    out: StrPath,
    *,
    weights: AnyWeights = None,
    classes: int | None = None,
    names: Names = None,
    old_names: Names = None,
    keep: Sequence[str] = (),
    add_head: int | Sequence[int] = (),
    anchors_per_head: int | None = None,
    fit_anchors: StrPath | None = None,
    size: tuple[int, int] | int | None = None,
    schedule: StrPath | int | None = None,
    prune: float | None = None,
    data: StrPath | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> str:
    """Write the edited cfg to `out`, and its weights and names beside it. Returns a report.

    `fit_anchors` is a dataset. `schedule` is a dataset or a number of iterations. `prune` is the
    share of the FLOPs to keep, and needs `weights` and `data`.

    >>> print(edit("my.cfg", "pets.cfg", weights="my.weights", keep=["cat", "dog"], add_head=4))
    """
    out = Path(out)
    if out.suffix != ".cfg":
        raise DarknetError.at(out, "the new cfg's name must end in .cfg")
    brings_weights = prune is not None and zoo.is_model_name(cfg)
    model = (Model.trained if brings_weights else Model.of)(cfg, weights, old_names)
    if prune is None:
        refuse_unused("without --prune", data=data)
    elif not (model.weights and data):
        raise UsageError("--prune needs the trained --weights, and --data with images like theirs")
    old = model.graph
    new_names = names is not None
    sets_classes = classes or new_names  # which may be the repair that the cfg needs
    if model.weights or not sets_classes:
        old.require_sound()
    if not (model.weights or fit_anchors):
        refuse_unused("without --weights or --fit-anchors", seed=seed)
    trained = model.read_weights()

    names_matter = model.weights or keep or old_names is not None
    old_classes = model.classes if names_matter else _passed_on(model, out.with_suffix(".names"))
    if old.classes == 80 and not old_classes.names and (keep or (new_names and model.weights)):
        old_classes = guessed(zoo.bundled("data/coco.names"), 80)
    keep = keep.split(",") if isinstance(keep, str) else keep
    new_classes, former = edited_classes(old_classes, names, classes, keep)

    new = old.cfg
    report: list[str] = []
    files: dict[Path, Writer | None] = {}
    if classes or new_names or keep:
        new = edits.with_classes(new, new_classes.total, former)
    if size:
        new = edits.with_size(new, *((size, size) if isinstance(size, int) else size))
    for stride in [add_head] if isinstance(add_head, int) else add_head:
        new = edits.with_head(new, stride)
    if anchors_per_head is not None:
        new = edits.with_anchors_per_head(new, anchors_per_head)
    if isinstance(schedule, int):
        new = edits.with_schedule(new, schedule)
    elif schedule:
        images = len(Dataset.of(schedule).images("train"))
        new = edits.with_schedule(new, usual_iterations(new_classes.total, images))
    if fit_anchors:
        new, fitted, draw = with_fitted_anchors(new, fit_anchors, seed or 0)
        files[out.with_name(f"{out.stem}_anchors.png")] = draw
        report.append(fitted)

    graph = resolve(new).require_sound()
    inputs = [*model.files, old_classes.file, new_classes.file]
    outputs = Outputs("model", inputs, overwrite)
    files[out] = new.write
    files |= _names_beside(out, new_classes)
    if model.weights:
        same_layers = {node.index: node.index for node in old.nodes}
        moved = carry(old, trained, graph, former, same_layers, seed or 0)
        edited = Model(graph, moved.weights, new_classes.labels)
        if new != old.cfg or prune is None:
            report.append(str(moved))
        if prune is not None and data:
            outputs.claim(out, out.with_suffix(".weights"))
            edited, advice = _pruned(edited, prune, data, seed or 0, out)
            new = edited.graph.cfg
            files[out] = new.write
            report.append(advice)
        files[out.with_suffix(".weights")] = partial(
            write_weights, graph=edited.graph, weights=edited.read_weights()
        )
    elif _leaves_weights_stale(out, graph, renames=out.with_suffix(".names") in files):
        files[out.with_suffix(".weights")] = None
    outputs.write_together(files)

    changes = _changes(old.cfg, new, out)
    report += [
        f"removed {path}, which does not fit the new cfg" for path in files if not files[path]
    ]
    written = ", ".join(str(path) for path in files if files[path])
    return "\n".join([*changes, "", *report, f"wrote {written}"])


def _passed_on(model: Model, names_file: Path) -> Classes:
    """The model's own classes, unless their names are faulty or would replace a user's file."""
    if not names_file.exists() or is_ours("model", names_file):
        with suppress(DarknetError):
            return model.own_classes
    return Classes(model.graph.classes)


def _changes(old: Cfg, new: Cfg, out: Path) -> list[str]:
    """A unified diff. A cfg repeats itself so much that difflib would pair the wrong layers."""
    texts = [cfg.text.splitlines() for cfg in (old, new)]
    same_length = len(texts[0]) == len(texts[1])
    before, after = ([f"{line}\0{n * same_length}" for n, line in enumerate(t)] for t in texts)
    lines = difflib.unified_diff(before, after, str(old.path or "cfg"), str(out), n=0, lineterm="")
    return [line.partition("\0")[0] for line in lines]


def _pruned(model: Model, share: float, data: StrPath, seed: int, out: Path) -> tuple[Model, str]:
    from ..pruning.prune import prune  # no other edit needs torch

    small, figures = prune(model, share, Dataset.of(data), seed)
    words = ["darknet-py", "train", data, out, out.with_suffix(".weights"), "--auto"]
    words += [word for file in plugin_files for word in ("--plugin", file)]
    return small, f"{figures}\nto recover the rest: {shlex.join(map(str, words))}"


def _names_beside(out: Path, classes: Classes) -> dict[Path, Writer | None]:
    """What must become of NEW.names. One that the user put there stays, if it fits."""
    path = out.with_suffix(".names")
    present = names_in(path, classes.total)
    if classes.names:
        return {} if present == classes.names else {path: partial(write_names, names=classes.names)}
    stale = path.exists() and (present is None or is_ours("model", path))
    return {path: None} if stale else {}


def _leaves_weights_stale(out: Path, graph: Graph, renames: bool) -> bool:
    """Whether a NEW.weights that the edit does not write would mean something else afterwards."""
    weights = out.with_suffix(".weights")
    if not weights.exists() or (renames and out.with_suffix(".names").exists()):
        return weights.exists()
    with suppress(DarknetError):
        same_layers = not out.exists() or Model.of(out).graph.computation == graph.computation
        return not (same_layers and whole_layers(graph, read_header(weights).body))
    return True
