"""Gathers what the report of an evaluation shows, for the template `findings.html`."""

import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..datasets.split import Split
from ..models.loaded import Spec
from ..paths import shared_folder
from ..vision import charts
from ..vision.geometry import Placement
from ..workers import cores, ordered_map
from .advice import Subject, advise
from .figures import THRESHOLDS, Evaluation
from .losses import Losses
from .pages import embedded
from .scenes import fault_scene, whole_scene
from .suspects import NOTHING, confusions, label_faults, worst_images

WORST_IMAGES, LABEL_FAULTS = 12, 60
MATRIX_CLASSES = 12


class Matrix(NamedTuple):
    """Rows are true classes, and columns detected ones, each in the order of `names`."""

    names: list[str]
    counts: list[list[int]]  # with a last row and column for nothing
    cut: bool  # if so, the last name stands for all classes that are not shown


def findings(result: Evaluation, spec: Spec, subject: Subject) -> dict[str, Any]:
    """A classifier's answers come as boxes around the whole image."""
    losses = Losses(result)
    matches = result.matches
    confused = confusions(losses)
    faults = label_faults(losses, LABEL_FAULTS)
    scenes = ordered_map(partial(fault_scene, matches), faults, cores())
    found = {
        "result": result,
        "subject": subject,
        "warnings": subject.warnings,
        "shorten": _shortener(matches.split),
        "detects": spec.detects,
        "matrix": _matrix(confused, matches.names),
        "faults": list(zip(faults, scenes, strict=True)),
        "classes": sorted(
            zip(result.classes, result.ap50_95, strict=True),
            key=lambda pair: (not pair[0].truths, pair[0].ap),
        ),
    }
    if not spec.detects:
        return found

    sizes, which = np.unique(matches.image_sizes, axis=0, return_inverse=True)
    inner = [Placement.of((w, h), spec.input.size, spec.resize).inner for w, h in sizes.tolist()]
    by_size = losses.by_size(np.array(inner, float)[which.ravel()])
    worst = worst_images(losses, WORST_IMAGES)
    return (
        found
        | _charts(result)
        | {
            "advice": list(advise(losses, by_size, confused, faults, subject)),
            "by_kind": losses.by_kind,
            "by_size": by_size,
            "worst": list(ordered_map(partial(whole_scene, losses), worst, cores())),
        }
    )


def _shortener(split: Split) -> Callable[[str], str]:
    """It takes off the folders that all the split's files share, but for the last."""
    shared = shared_folder([*split.images, *filter(None, split.label_files)])
    above = os.path.join(os.path.dirname(os.path.dirname(shared)), "")
    return lambda path: path.removeprefix(above)


def _charts(result: Evaluation) -> dict[str, Any]:
    """The classes with the most boxes get a colour."""
    counts = result.matches.truth_counts
    present = np.flatnonzero(counts) if counts.any() else np.arange(len(counts))
    coloured = np.argsort(-counts[present], kind="stable")[: len(charts.COLOURS)]
    names = [result.matches.names[each] for each in present[coloured]]
    legend = list(zip(names, charts.COLOURS, strict=False))
    legend += [("other classes", charts.GREY)] if len(present) > len(coloured) else []
    legend += [("mean", charts.INK)] if len(present) > 1 else []
    precision = charts.precision_chart(result.precision_by_recall()[present], coloured.tolist())
    thresholds = charts.threshold_chart(THRESHOLDS, *result.curves, result.best_threshold)
    return {
        "precision_chart": embedded(precision),
        "threshold_chart": embedded(thresholds),
        "legend": legend,
    }


def _matrix(confused: Counter[tuple[int, int]], names: list[str]) -> Matrix:
    """Of many classes, it shows those that are most often mistaken for one another."""
    cut = len(names) > MATRIX_CLASSES
    shown = list(range(len(names)))
    if cut:
        pairs = sorted(confused, key=lambda p: (p[0] == p[1], NOTHING in p, -confused[p]))
        involved = dict.fromkeys(label for pair in pairs for label in pair if label != NOTHING)
        shown = sorted(list(involved)[: MATRIX_CLASSES - 1])
    titles = [names[each] for each in shown] + ["other classes"] * cut
    places = {label: place for place, label in enumerate(shown)} | {NOTHING: len(titles)}
    counts = np.zeros((len(titles) + 1,) * 2, int)
    for (true, detected), count in confused.items():
        counts[places.get(true, len(shown)), places.get(detected, len(shown))] += count
    return Matrix(titles, counts.tolist(), cut)
