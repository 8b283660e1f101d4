"""COCO's twelve figures, from a library evaluator, and detections in COCO's layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ..cfg.datafile import DataFile
from ..datasets.dataset import image_list
from ..datasets.formats import read_coco
from ..errors import DarknetError, Problem
from ..extras import import_extra
from ..files import StrPath
from ..predict import Detector
from ..vision.detections import Detections
from .darknet import detect_all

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
    figures: dict[str, float]  # -1 where the set has no such box
    images: int
    truths: int
    results: list[dict[str, Any]]


def coco_records(
    found: Detections, image_id: Any, category_ids: list[int]
) -> Iterator[dict[str, Any]]:
    corners = found.xyxy.clip(0, found.image_size * 2).astype(float)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(3).tolist()
    for box, (_, score, class_id) in zip(boxes, found, strict=True):
        yield {
            "image_id": image_id,
            "category_id": category_ids[class_id],
            "bbox": box,
            "score": round(score, 6),
        }


def evaluate_coco(data: StrPath, detector: Detector, instances: StrPath) -> CocoEvaluation:
    """Score the `valid` list against a COCO annotation file."""
    library, truth, file = (
        import_extra("faster_coco_eval"),
        read_coco(Path(instances)),
        DataFile.read(data),
    )
    names = file.class_names(detector.names)
    categories = _category_ids(truth["categories"], names, Path(instances))
    ids = {PurePosixPath(image["file_name"]).name: image["id"] for image in truth["images"]}
    images = image_list(file, file.validation_split)
    if unknown := [image for image in images if Path(image).name not in ids]:
        raise DarknetError(
            *(Problem(Path(instances), None, f"it does not list {each}") for each in unknown)
        )

    results: list[dict[str, Any]] = []
    for image, found in zip(images, detect_all(images, detector, THRESHOLD, NMS), strict=True):
        order = np.argsort(found.class_id, kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(found.class_id[order], found.class_id[order])
        results += coco_records(
            found[order[rank < MOST_PER_CLASS]], ids[Path(image).name], categories
        )
    scored = {ids[Path(image).name] for image in images}
    truths = sum(a["image_id"] in scored and not a.get("iscrowd") for a in truth["annotations"])
    figures = [0.0] * len(FIGURES)
    if results:
        for annotation in truth["annotations"]:
            annotation.setdefault("area", annotation["bbox"][2] * annotation["bbox"][3])
        coco = library.COCO(truth)
        evaluator = library.COCOeval_faster(
            coco, coco.loadRes([dict(each) for each in results]), "bbox"
        )
        evaluator.params.imgIds = sorted(scored)
        evaluator.run()
        figures = [float(each) for each in evaluator.stats[: len(FIGURES)]]
    return CocoEvaluation(dict(zip(FIGURES, figures, strict=True)), len(images), truths, results)


def _category_ids(categories: list[dict[str, Any]], names: list[str], path: Path) -> list[int]:
    """By name if all are there; else in the order of the ids, as Darknet's coco.names needs."""
    by_name = {category["name"]: category["id"] for category in categories}
    if all(name in by_name for name in names):
        return [by_name[name] for name in names]
    if len(categories) != len(names):
        message = f"its {len(categories)} categories do not match the model's {len(names)} classes"
        raise DarknetError(Problem(path, None, message, "give the classes the categories' names"))
    return sorted(category["id"] for category in categories)
