"""What a person should look at: confused classes, the worst images, and likely label faults."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..vision.boxes import iou_matrix, to_corners
from .losses import Losses
from .matches import BACKGROUND, HIT, POOR_BOX, WRONG_CLASS

NOTHING = -1  # in a confusion, it stands for the background or for no detection
CONFIDENT = 0.25
APART = 0.35  # a box that overlaps no label by this much is of another object


class LabelFault(NamedTuple):
    """A confident detection that the labels contradict."""

    detection: Any  # its row in the table of matches
    truth: int | None  # the label that gives the object another class; None if it has no label
    file: str
    line: int | None


def confusions(losses: Losses) -> Counter[tuple[int, int]]:
    """How often each true class was detected as each class, above the threshold."""
    matches, kinds = losses.result.matches, losses.kinds[losses.shown]
    rows = matches.rows[losses.shown]
    true = np.where(kinds == HIT, rows["class_id"], NOTHING)
    # A truth that was not found counts once, under the most confident class that it was given.
    wrong = np.flatnonzero(kinds == WRONG_CLASS)
    wrong = wrong[losses.unseen[rows["other_truth"][wrong]]]
    wrong = wrong[np.argsort(-rows["confidence"][wrong], kind="stable")]
    mistaken, first = np.unique(rows["other_truth"][wrong], return_index=True)
    true[wrong[first]] = matches.truth_classes[mistaken]
    missed = np.setdiff1d(np.flatnonzero(losses.unseen), mistaken)
    counts = Counter(zip(true.tolist(), rows["class_id"].tolist(), strict=True))
    counts.update((label, NOTHING) for label in matches.truth_classes[missed].tolist())
    return counts


def worst_images(losses: Losses, most: int) -> list[int]:
    """Those with the most errors above the threshold, the worst first."""
    matches = losses.result.matches
    false = matches.rows["image"][losses.shown & (losses.kinds != HIT)]
    owners = np.repeat(np.arange(len(matches.split)), np.diff(matches.split.starts))
    errors = np.bincount(np.append(false, owners[losses.unseen]), minlength=len(matches.split))
    return [int(each) for each in np.argsort(-errors, kind="stable")[:most] if errors[each]]


def label_faults(losses: Losses, most: int) -> list[LabelFault]:
    """The likeliest first, and one for each object."""
    matches, kinds = losses.result.matches, losses.kinds
    rows = matches.rows
    # How sure the model is that each label has the right class.
    support = np.zeros(len(matches.split.rows) + 1, np.float32)
    support[rows["truth"][kinds == HIT]] = rows["confidence"][kinds == HIT]

    chosen = np.flatnonzero(
        (rows["confidence"] > CONFIDENT) & np.isin(kinds, [WRONG_CLASS, POOR_BOX, BACKGROUND])
    )
    suspects = rows[chosen]
    swapped = kinds[chosen] == WRONG_CLASS
    lead = suspects["confidence"] - swapped * support[suspects["other_truth"]]
    alone = np.maximum(suspects["overlap"], suspects["other_overlap"]) < APART
    likeliness = lead * _trust(losses)[chosen] * (swapped | alone)

    # The two kinds take turns, or a set with many unlabelled objects would hide its wrong classes.
    order = np.argsort(-likeliness, kind="stable")[: np.count_nonzero(likeliness > 0)]
    turns = np.where(swapped[order], swapped[order].cumsum(), (~swapped[order]).cumsum())
    faults: list[LabelFault] = []
    for place in order[np.argsort(turns, kind="stable")][: 4 * most]:
        suspect = suspects[place]
        truth = int(suspect["other_truth"]) if swapped[place] else None
        if len(faults) < most and not any(_same_object(suspect, each.detection) for each in faults):
            faults.append(LabelFault(suspect, truth, *_place(losses, suspect, truth)))
    return faults


def _trust(losses: Losses) -> NDArray[np.float32]:
    """For each detection: the share of hits among those of its class that are as confident."""
    labels = losses.result.matches.rows["class_id"]
    hits = losses.kinds == HIT
    trust = np.zeros(len(labels), np.float32)
    bounds = np.searchsorted(labels, np.arange(len(losses.result.matches.names) + 1, dtype=np.intc))
    for start, end in zip(bounds, bounds[1:], strict=False):
        # A class's first detections have no record yet, so each starts with some hits.
        trust[start:end] = (hits[start:end].cumsum() + 10) / (np.arange(end - start) + 11)
    return trust


def _same_object(a: Any, b: Any) -> bool:
    if a["image"] != b["image"]:
        return False
    corners = to_corners(np.array([a["box"], b["box"]], float))
    return bool(iou_matrix(corners, corners)[0, 1] > 0.5)


def _place(losses: Losses, detection: Any, truth: int | None) -> tuple[str, int | None]:
    split = losses.result.matches.split
    if truth is not None:
        return split.place(truth)
    return split.label_files[detection["image"]] or split.images[detection["image"]], None
