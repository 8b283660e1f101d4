"""`edit`: applies the options in order, and writes the cfg with its weights and names."""

import difflib
from collections.abc import Sequence
from pathlib import Path

from .. import zoo
from ..cfg import edit as edits
from ..cfg.datafile import DataFile, read_names, write_names
from ..cfg.edit.settings import usual_iterations
from ..cfg.graph import Graph
from ..cfg.resolve import resolve
from ..cfg.syntax import Cfg
from ..datasets.dataset import image_list
from ..errors import DarknetError, Problem, log
from ..files import StrPath, protect_inputs
from ..model import names_file
from ..weights.file import read_header, read_weights, write_weights
from ..weights.transfer import carry
from .anchors import with_fitted_anchors
from .classes import Classes


def edit(
    cfg: StrPath,
    out: StrPath,
    *,
    weights: StrPath | None = None,
    classes: int | None = None,
    names: StrPath | None = None,
    old_names: StrPath | None = None,
    keep: Sequence[str] = (),
    add_head: int | Sequence[int] = (),
    anchors_per_head: int | None = None,
    fit_anchors: StrPath | None = None,
    size: tuple[int, int] | None = None,
    schedule: StrPath | int | None = None,
    seed: int = 0,
) -> str:
    """Write the edited cfg to `out`, and its weights and names beside it. Returns a report.

    `fit_anchors` is a .data file. `schedule` is a .data file or a number of iterations.
    """
    out, old = Path(out), resolve(Cfg.read(zoo.bundled_cfg(cfg)))
    if weights or not (classes or names):  # setting the classes may be the very repair it needs
        old.require_sound()
    source = zoo.named_weights(weights) if weights else None
    trained = read_weights(source, old) if source else None
    new_list = zoo.bundled_names(names) if names else None
    old_list = zoo.bundled_names(old_names) if old_names else None
    if not old_list and (source or keep):
        old_list = _present_names(old, source, needed=bool(names or keep))

    chosen = Classes.unchanged(read_names(old_list, old.classes) if old_list else None, old.classes)
    chosen = chosen.replaced(read_names(new_list) if new_list else None, classes)
    chosen = chosen.cut_to(keep.split(",") if isinstance(keep, str) else keep) if keep else chosen
    count = len(chosen.former)
    _require_room(out, source, chosen, [old.cfg.path, source, new_list, old_list])

    new, report = old.cfg, []
    if classes or names or keep:
        new = edits.with_classes(new, count, chosen.former)
    if size:
        new = edits.with_size(new, *size)
    for stride in [add_head] if isinstance(add_head, int) else add_head:
        new = edits.with_head(new, stride)
    if anchors_per_head is not None:
        new = edits.with_anchors_per_head(new, anchors_per_head)
    if isinstance(schedule, int):
        new = edits.with_schedule(new, schedule)
    elif schedule:
        images = len(image_list(DataFile.read(schedule), "train"))
        new = edits.with_schedule(new, usual_iterations(count, images))
    if fit_anchors:
        new, fitted = with_fitted_anchors(
            new, fit_anchors, seed, out.with_name(f"{out.stem}_anchors.png")
        )
        report.append(fitted)

    graph, written = resolve(new).require_sound(), [out]
    if trained:
        moved = carry(
            old, trained, graph, chosen.former, {n.index: n.index for n in old.nodes}, seed
        )
        written.append(out.with_suffix(".weights"))
        write_weights(written[-1], graph, moved.weights)
        report.append(str(moved))
    if chosen.names and _names_in(out) != chosen.names:
        written.append(out.with_suffix(".names"))
        write_names(written[-1], chosen.names)
    new.write(out)
    texts = old.cfg.text.splitlines(), new.text.splitlines()
    changes = difflib.unified_diff(*texts, str(old.cfg.path), str(out), n=0, lineterm="")
    return "\n".join([*changes, "", *report, f"wrote {', '.join(map(str, written))}"])


def _present_names(graph: Graph, weights: Path | None, *, needed: bool) -> Path | None:
    found = names_file(graph, weights)
    if found is None and needed and graph.classes == 80:
        log.warning("taking the model's 80 classes to be COCO's; --old-names gives others")
        return zoo.bundled("data/coco.names")
    return found


def _names_in(cfg: Path) -> list[str] | None:
    path = cfg.with_suffix(".names")
    return read_names(path) if path.is_file() else None


def _require_room(
    out: Path, source: Path | None, classes: Classes, inputs: list[Path | None]
) -> None:
    """Nobody named the files beside `out`, so only what an earlier edit left may be replaced."""
    if out.suffix != ".cfg":
        raise DarknetError(Problem(out, None, "the new cfg's name must end in .cfg"))
    weights, names, present = out.with_suffix(".weights"), out.with_suffix(".names"), _names_in(out)
    renames = present is not None and classes.names not in (None, present)
    protect_inputs([out, weights if source else None, names if renames else None], inputs)
    hint = "remove it, or give the new cfg another name"
    if source and weights.exists():
        trained_since = read_header(weights).seen != read_header(source).seen
        if trained_since or not out.exists():
            raise DarknetError(Problem(weights, None, "the edit would overwrite this file", hint))
    if renames and not out.exists():
        raise DarknetError(Problem(names, None, "the edit would overwrite this file", hint))
    if present is not None and classes.names is None and len(present) != len(classes.former):
        raise DarknetError(Problem(names, None, "these names would not fit the new model", hint))
