"""COCO's twelve figures, from a library evaluator, and detections in COCO's layout."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets.dataset import AnyData, Dataset
from ..datasets.labels import Labels
from ..datasets.layouts.formats import coco_classes, load_json, require_coco
from ..datasets.split import Split, for_each
from ..errors import DarknetError, Problem, report
from ..extras import import_extra
from ..files import StrPath
from ..paths import tidy
from ..predict import Detector
from ..vision.detections import Detections
from ..vision.headers import image_size
from .detecting import detect_all, renumbered
from .figures import Evaluation
from .matches import Matches

# What Darknet's `detector valid` uses, from which the published COCO figures come.
THRESHOLD, NMS = 0.001, 0.6
PROTOCOL = f"COCO's evaluation, of boxes above {THRESHOLD} after NMS at {NMS}"
FIGURES = (
    "AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large",
    "AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large",
)  # fmt: skip
MOST_PER_CLASS = 100  # the evaluation looks no further


@dataclass(frozen=True)
class CocoEvaluation:
    """COCO's figures as fractions, and the detections in COCO's layout."""

    figures: dict[str, float]  # -1 where the set has no such box
    images: int
    truths: int
    results: list[dict[str, Any]]
    by_darknets_rules: Evaluation  # of the same detections, for thresholds and the report
    warnings: list[Problem]


def coco_records(
    found: Detections, image_id: Any, category_ids: list[int]
) -> Iterator[dict[str, Any]]:
    """One for each detection, with its box clipped to the image."""
    corners = found.xyxy.clip(0, found.image_size * 2).astype(float)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(3).tolist()
    for box, (_, score, class_id) in zip(boxes, found, strict=True):
        yield {
            "image_id": image_id,
            "category_id": category_ids[class_id],
            "bbox": box,
            "score": round(score, 6),
        }


def evaluate_coco(
    data: AnyData, detector: Detector, instances: StrPath, split: str | None = None
) -> CocoEvaluation:
    """Score a dataset's validation images against a COCO annotation file."""
    library = import_extra("faster_coco_eval")
    path = Path(instances)
    truth = require_coco(load_json(path), path)
    dataset = Dataset.of(data)
    meeting = dataset.meet(detector.names)
    categories = _category_ids(coco_classes(truth), meeting.names, path)
    name, warnings = dataset.to_score(split)
    report(warnings)
    images = dataset.images(name)
    ids = _image_ids(truth["images"], images, path)
    results: list[dict[str, Any]] = []

    def recorded() -> Iterator[Detections]:
        for image_id, each in zip(ids, detect_all(images, detector, THRESHOLD, NMS), strict=True):
            found = renumbered(each, meeting)
            order = np.argsort(found.class_id, kind="stable")
            rank = np.arange(len(order)) - np.searchsorted(
                found.class_id[order], found.class_id[order]
            )
            found = found[np.sort(order[rank < MOST_PER_CLASS])]
            results.extend(coco_records(found, image_id, categories))
            yield found

    labelled = _split_of(truth, dict(zip(images, ids, strict=True)), categories, path)
    matches = Matches.of(labelled, recorded(), meeting.names)
    scored = set(ids)
    truths = sum(a["image_id"] in scored and not a.get("iscrowd") for a in truth["annotations"])
    figures = [0.0] * len(FIGURES)
    if results:
        # The evaluator takes the id 0 for "not matched", and needs the ids to differ.
        for number, annotation in enumerate(truth["annotations"], 1):
            annotation["id"] = number
            annotation.setdefault("area", annotation["bbox"][2] * annotation["bbox"][3])
        coco = library.COCO(truth)
        evaluator = library.COCOeval_faster(
            coco, coco.loadRes([dict(each) for each in results]), "bbox"
        )
        evaluator.params.imgIds = sorted(scored)
        evaluator.run()
        figures = [float(each) for each in evaluator.stats[: len(FIGURES)]]
    return CocoEvaluation(
        dict(zip(FIGURES, figures, strict=True)),
        len(images),
        truths,
        results,
        Evaluation(matches),
        warnings,
    )


def _split_of(
    truth: dict[str, Any], ids: dict[str, Any], categories: list[int], path: Path
) -> Split:
    """The annotations of the images that have these ids, without crowds."""
    numbers = {each: n for n, each in enumerate(categories)}
    by_image = defaultdict(list)
    for each in truth["annotations"]:
        if each["category_id"] in numbers and not each.get("iscrowd"):
            by_image[each["image_id"]].append((numbers[each["category_id"]], *each["bbox"]))

    def labels(image: str) -> Labels:
        across, down = image_size(image)
        rows = [
            (label, (x + w / 2) / across, (y + h / 2) / down, w / across, h / down)
            for label, x, y, w, h in by_image[ids[image]]
        ]
        return Labels(rows, str(path), [0] * len(rows))

    return Split.read(list(ids), labels)


def _image_ids(listed: list[dict[str, Any]], images: list[str], path: Path) -> list[Any]:
    """Each image is the listed one whose path ends most like its own."""
    by_name = defaultdict(list)
    for entry in listed:
        parts = tidy(str(entry["file_name"])).split("/")[::-1]
        by_name[parts[0]].append((parts, entry["id"]))
    owners: dict[Any, str] = {}

    def id_of(image: str) -> Any:
        own = list(Path(os.path.abspath(image)).parts[::-1])
        likeness = {id: len(os.path.commonprefix([own, parts])) for parts, id in by_name[own[0]]}
        best = [id for id in likeness if likeness[id] == max(likeness.values())]
        if len(best) != 1:
            several = f"it lists {len(best)} images that may be {image}"
            message = several if best else f"it does not list {image}"
            raise DarknetError.at(path, message, "file_name must end as the image's path does")
        if best[0] in owners:
            message = f"its image {best[0]} would stand for both {owners[best[0]]} and {image}"
            raise DarknetError.at(path, message, "score each image once")
        owners[best[0]] = image
        return best[0]

    return list(for_each(images, id_of))


def _category_ids(categories: list[dict[str, Any]], names: list[str], path: Path) -> list[int]:
    """By name if all are there; else in the order of the ids, as Darknet's coco.names needs."""
    by_name = {category["name"]: category["id"] for category in categories}
    if all(name in by_name for name in names):
        return [by_name[name] for name in names]
    if len(categories) != len(names):
        message = f"its {len(categories)} categories do not match the model's {len(names)} classes"
        raise DarknetError.at(path, message, "give the classes the categories' names")
    return sorted(category["id"] for category in categories)
