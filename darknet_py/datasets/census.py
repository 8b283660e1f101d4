"""What a dataset holds, and what in its labels will hold a model back."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..cfg.graph import Graph
from ..cfg.sections import Yolo
from ..errors import Problem, folded, some_of
from ..vision.boxes import iou_matrix, shape_iou, to_corners
from .anchors import Coverage, box_sizes
from .split import Split

FEW_BOXES = 10
SAME_BOX = 0.9  # two boxes that overlap by more than this mark one object
USUAL_SIZE = 416, 416
BOXES_AT_ONCE = 512


def census(splits: dict[str, Split], names: list[str], boxes: bool, graph: Graph | None) -> str:
    """A table of each class in each split and, if there are `boxes`, their sizes."""
    width = max(13, *map(len, names)) + 2

    def line(title: str, values: list[str]) -> str:
        return f"{title:<{width}}" + "".join(f"{value:>9}" for value in values)

    counts = np.array([_counts(split, len(names)) for split in splits.values()]).T.tolist()
    lines = [line("", [*splits]), line("images", [f"{len(each):,}" for each in splits.values()])]
    if boxes:
        empty = [f"{np.sum(np.diff(each.starts) == 0):,}" for each in splits.values()]
        lines.append(line("  of them empty", empty))
        lines.append(line("boxes", [f"{len(each.rows):,}" for each in splits.values()]))
    lines += [
        line(f"  {name}", [f"{n:,}" for n in row]) for name, row in zip(names, counts, strict=True)
    ]
    first = next(iter(splits.values()))
    return "\n".join([*lines, *(_sizes(first, graph) if boxes and len(first.rows) else [])])


def _sizes(split: Split, graph: Graph | None) -> Iterator[str]:
    size = graph.net.shape.size if graph else USUAL_SIZE
    sizes = box_sizes(split, size, bool(graph and graph.net.letter_box))
    low, middle, high = np.percentile(np.sqrt(sizes.prod(1)), [5, 50, 95])
    yield (
        f"at {size[0]}x{size[1]}, the median box is {middle:.0f} pixels across, "
        f"and nine in ten are {low:.0f} to {high:.0f}"
    )
    heads = graph.all(Yolo) if graph else []
    if not heads:
        yield from [] if graph else ["`check CFG --data DATA` compares them with a cfg's anchors"]
        return
    anchors = [(head, anchor) for head in heads for anchor in head.section.own_anchors]
    shapes = np.array([anchor for _, anchor in anchors], float)
    taken = np.bincount(shape_iou(sizes, shapes).argmax(1), minlength=len(anchors))
    yield f"the anchors fit them with {Coverage.of(sizes, shapes)}; each is the best for:"
    for (head, (across, down)), count in zip(anchors, taken.tolist(), strict=True):
        yield f"  {f'{across:g},{down:g}':>9} at stride {head.stride:<3g}{count:>9,}"


def label_warnings(splits: dict[str, Split], names: list[str], path: Path) -> list[Problem]:
    """Classes with few boxes or none, and boxes that repeat or contradict one another."""
    problems = []
    if "train" in splits:
        counts = _counts(splits["train"], len(names))
        groups = {
            "no training examples": counts == 0,
            f"fewer than {FEW_BOXES} training examples": (counts > 0) & (counts < FEW_BOXES),
        }
        if "valid" in splits:
            unscored = _counts(splits["valid"], len(names)) == 0
            groups["no validation examples, and a score of 0"] = unscored & (counts > 0)
        for what, chosen in groups.items():
            if listed := [names[each] for each in np.flatnonzero(chosen)]:
                message = f"classes with {what}: {some_of(listed)}"
                problems.append(Problem(path, None, message, severity="warning"))
    doubles = (each for split in splits.values() for each in _doubles(split, names))
    return problems + folded(dict.fromkeys(doubles), most=10)


def _counts(split: Split, classes: int) -> np.ndarray:
    return np.bincount(split.rows[:, 0].astype(int), minlength=classes)


def _doubles(split: Split, names: list[str]) -> Iterator[Problem]:
    corners = to_corners(split.rows[:, 1:])
    for image in np.flatnonzero(np.diff(split.starts) > 1):
        first, end = split.starts[image : image + 2]
        for start in range(first, end, BOXES_AT_ONCE):
            stop = min(start + BOXES_AT_ONCE, end)
            same = np.tril(
                iou_matrix(corners[start:stop], corners[first:stop]) > SAME_BOX, start - first - 1
            )
            for row in np.flatnonzero(same.any(1)):
                yield _double(split, names, start + int(row), first + int(same[row].argmax()))


def _double(split: Split, names: list[str], row: int, earlier: int) -> Problem:
    name, earlier_name = (names[int(split.rows[each, 0])] for each in (row, earlier))
    where = f"on line {line}" if (line := split.place(earlier)[1]) else "before it"
    if name == earlier_name:
        message = f"this box of class {name} repeats the one {where}"
        hint = "remove one"
    else:
        message = f"this box has the class {name}, and the same box {where} has {earlier_name}"
        hint = "keep the right one, unless the object is both"
    return Problem(*split.place(row), message, hint, "warning")


def too_small(graph: Graph, split: Split) -> Iterator[Problem]:
    """A warning, if many boxes are smaller than a cell of the finest head."""
    if not graph.all(Yolo) or not len(split.rows):
        return
    finest = min(graph.all(Yolo), key=lambda head: head.stride)
    sizes = box_sizes(split, graph.net.shape.size, graph.net.letter_box)
    share = (sizes.max(1) < finest.stride).mean()
    if share > 0.05:
        message = (
            f"{share:.0%} of the training boxes are too small for the finest head: they fit "
            f"inside one of its {finest.stride:g}-pixel cells"
        )
        hint = f"`darknet-py edit` can --add-head {finest.stride / 2:g} or raise the --size"
        yield graph.problem(finest, None, message, hint, "warning")
