"""`edit` and `transfer` on files: the cfg, its weights and its names change together."""

import difflib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import zoo
from .cfg import edit as edits
from .cfg.datafile import DataFile, read_names, write_names
from .cfg.edit.anchors import yolo_heads
from .cfg.edit.settings import usual_iterations
from .cfg.graph import Graph
from .cfg.keys import nearest
from .cfg.resolve import load_graph, resolve
from .cfg.sections.heads import Anchor
from .cfg.syntax import Cfg
from .datasets import anchors
from .datasets.dataset import load_boxes
from .errors import DarknetError, Problem, log
from .files import StrPath, protect_inputs
from .model import Names, find_names
from .vision.boxes import Floats
from .weights.file import read_weights, write_weights
from .weights.transfer import Transfer, carry, former_classes


def edit(
    cfg: StrPath,
    out: StrPath,
    *,
    weights: StrPath | None = None,
    classes: int | None = None,
    names: StrPath | None = None,
    old_names: Names = None,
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
    out = Path(out)
    if out.suffix != ".cfg":
        raise DarknetError(Problem(out, None, "the new cfg's name must end in .cfg"))
    old = resolve(Cfg.read(zoo.bundled_cfg(cfg)))
    if weights or not (classes or names):  # setting the classes may be the very repair it needs
        old.require_sound()
    source = zoo.named_weights(weights) if weights else None
    weights_out, names_out = out.with_suffix(".weights"), out.with_suffix(".names")
    protect_inputs([out, weights_out if source else None], [old.cfg.path, source])
    trained = read_weights(source, old) if source else None

    listed = read_names(zoo.bundled_names(names)) if names else None
    if listed is not None and classes not in (None, len(listed)):
        raise DarknetError(Problem(str(names), None, f"it has {len(listed)} names, not {classes}"))
    known = find_names(old, source, old_names) if source or keep or old_names else None
    if known is None and old.classes == 80 and (keep or (source and names)):
        log.warning("taking the model's 80 classes to be COCO's; --old-names gives others")
        known = read_names(zoo.bundled("data/coco.names"))
    count = len(listed) if listed is not None else old.classes if classes is None else classes
    former = former_classes(known, listed, old.classes, count)
    listed = listed or (known if count == old.classes else None)
    if keep:
        listed = listed or [str(number) for number in range(count)]
        chosen = [_class_number(name, listed) for name in dict.fromkeys(keep)]
        listed, former = [listed[each] for each in chosen], [former[each] for each in chosen]

    new, report = old.cfg, []
    if classes is not None or names or keep:
        unchanged = former == list(range(old.classes))
        new = edits.with_classes(new, len(former), () if unchanged else former)
        if source:
            learnt = sum(each >= 0 for each in former)
            report.append(f"classes: {learnt} of {len(former)} keep what they learnt")
    if size:
        new = edits.with_size(new, *size)
    for stride in [add_head] if isinstance(add_head, int) else add_head:
        new = edits.with_head(new, stride)
    if anchors_per_head is not None:
        new = edits.with_anchors_per_head(new, anchors_per_head)
    if fit_anchors:
        new = _fit_anchors(resolve(new), fit_anchors, seed, out, report)
    if schedule is not None:
        new = edits.with_schedule(new, _iterations(schedule, len(former)))

    graph, written = resolve(new).require_sound(), [out]
    if listed and not (names_out.is_file() and read_names(names_out) == listed):
        protect_inputs(
            [names_out], [names, old_names if isinstance(old_names, str | os.PathLike) else None]
        )
        write_names(names_out, listed)
        written.append(names_out)
    if trained:
        moved = carry(old, trained, graph, former, {n.index: n.index for n in old.nodes}, seed)
        write_weights(weights_out, graph, moved.weights)
        report.append(str(moved))
        written.append(weights_out)
    new.write(out)
    texts = old.cfg.text.splitlines(), new.text.splitlines()
    changes = difflib.unified_diff(*texts, str(old.cfg.path), str(out), n=0, lineterm="")
    return "\n".join([*changes, "", *report, f"wrote {', '.join(map(str, written))}"])


def _class_number(name: str, names: list[str]) -> int:
    if name in names:
        return names.index(name)
    if name.isdecimal() and float(name) < len(names):
        return int(name)
    meant = nearest(name, names)
    hint = (
        f"did you mean {meant}?" if meant else "give names from the model's .names file, or numbers"
    )
    raise DarknetError(Problem(None, None, f"the model has no class {name!r}", hint))


def _iterations(schedule: StrPath | int, classes: int) -> int:
    if isinstance(schedule, int):
        return schedule
    return usual_iterations(classes, len(load_boxes(DataFile.read(schedule), "train", classes)))


def _fit_anchors(graph: Graph, data: StrPath, seed: int, out: Path, report: list[str]) -> Cfg:
    before = [anchor for head in yolo_heads(graph) for anchor in head.section.own_anchors]
    file = DataFile.read(data)
    dataset = load_boxes(file, "train", file.count("classes") or graph.classes)
    sizes = anchors.box_sizes(dataset, graph.net.shape.size, graph.net.letter_box)
    after = anchors.fit_anchors(sizes, len(before), seed)
    picture = out.with_name(f"{out.stem}_anchors.png")
    _draw_anchors(picture, sizes, before, after)
    report += [
        f"anchors, fitted to {len(sizes):,} boxes and drawn in {picture}",
        f"  before: {anchors.Coverage.of(sizes, before)}",
        f"  after:  {anchors.Coverage.of(sizes, after)}",
    ]
    return edits.with_anchors(graph.cfg, after)


def _draw_anchors(path: Path, sizes: Floats, before: list[Anchor], after: list[Anchor]) -> None:
    from .vision import plot  # no other edit needs OpenCV
    from .vision.images import write_image

    reach = 1.05 * max(sizes.max(), np.max(before), np.max(after))
    chart = plot.Plot("Width (across) and height (up), in input pixels", (reach, reach), (720, 720))
    for label, points, colour, radius, thickness in (
        ("boxes", sizes, plot.GREY, 1, -1),
        ("old anchors", np.array(before), plot.BLUE, 7, 2),
        ("new anchors", np.array(after), plot.RED, 5, -1),
    ):
        chart.dots(points, colour, radius, thickness)
        chart.legend(label, colour)
    write_image(path, chart.image)


def transfer(
    old_cfg: StrPath,
    old_weights: StrPath,
    new_cfg: StrPath,
    out: StrPath,
    *,
    old_names: Names = None,
    names: Names = None,
) -> Transfer:
    """Write weights for a cfg that was edited by hand."""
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
    return carry(old, read_weights(weights, old, prefix=True), new, classes, seed=seed)
