"""Darknet's `detector map`, `valid` and `calc_anchors`, and `classifier valid`."""

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ...cfg.datafile import DataFile
from ...datasets import anchors
from ...datasets.dataset import Dataset
from ...errors import DarknetError, Problem
from ...evaluation import coco
from ...evaluation.detecting import detect_all
from ...evaluation.evaluate import score
from ...evaluation.figures import Evaluation
from ...evaluation.topk import Accuracy
from ...files import replacing, write_text
from ...outputs import Outputs
from ...predict import Classifier
from ...vision.results import writing_json_list
from .detect import open_detector

# COCO numbers its 80 categories from 1 to 90, with these left out.
COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def mean_ap(args: Namespace) -> None:
    detector = open_detector(args)
    result = score(Dataset.of(args.data), detector, None, args.iou_thresh, args.points, args.thresh)
    assert isinstance(result, Evaluation)
    print(f" detections_count = {result.detections}, unique_truth_count = {result.truths}  ")
    for number, (name, _, ap, true, false) in enumerate(result.classes):
        print(
            f"class_id = {number}, name = {name}, ap = {ap:.2%}   \t (TP = {true}, FP = {false}) "
        )
    at, true = f" for conf_thresh = {args.thresh:.2f},", result.true_positives
    area = (
        f"{args.points} Recall-points" if args.points else "Area-Under-Curve for each unique Recall"
    )
    print(
        f"\n{at} precision = {result.precision:.2f}, recall = {result.recall:.2f}, "
        f"F1-score = {result.f1:.2f} \n"
        f"{at} TP = {true}, FP = {result.false_positives}, FN = {result.truths - true}, "
        f"average IoU = {100 * result.average_iou:.2f} % \n\n"
        f" IoU threshold = {100 * args.iou_thresh:2.0f} %, used {area} \n"
        f" mean average precision (mAP@{args.iou_thresh:.2f}) = {result.map:f}, "
        f"or {100 * result.map:.2f} % "
    )


def valid(args: Namespace) -> None:
    data = DataFile.read(args.data)
    layout, folder = data.text("eval", "voc").lower(), Path(data.text("results", "results"))
    if layout in ("imagenet", "kitti", "bdd"):
        message = f"eval = {layout} is not supported"
        raise DarknetError(
            Problem(data.path, data.lines["eval"].number, message, "use voc or coco")
        )
    dataset, detector = Dataset.of(args.data), open_detector(args)
    images = dataset.images("valid" if dataset.has("valid") else "train")
    detections = zip(images, detect_all(images, detector, coco.THRESHOLD, coco.NMS), strict=True)
    if layout == "coco":
        categories = (
            COCO_IDS if len(detector.names) == 80 else list(range(1, len(detector.names) + 1))
        )
        path = folder / f"{args.out or 'coco_results'}.json"
        Outputs("results", overwrite=args.overwrite).claim_report(path)
        with writing_json_list(path) as append:
            for image, found in detections:
                digits = Path(image).stem.rpartition("_")[2]
                for record in coco.coco_records(
                    found, int(digits) if digits.isdecimal() else Path(image).stem, categories
                ):
                    append(record)
        return
    with ExitStack() as stack:
        names = [name.replace("/", "_").replace("\\", "_") for name in detector.names]
        paths = [folder / f"{args.out or 'comp4_det_test_'}{name}.txt" for name in names]
        drafts = {path: stack.enter_context(replacing(path)) for path in dict.fromkeys(paths)}
        for image, found in detections:
            for class_id in np.unique(found.class_id):
                own = found[found.class_id == class_id]
                rows = np.column_stack([own.confidence, (own.xyxy + 1).clip(1, own.image_size * 2)])
                with open(drafts[paths[class_id]], "a", encoding="utf-8") as file:
                    file.writelines(
                        "{} {:f} {:f} {:f} {:f} {:f}\n".format(Path(image).stem, *row)
                        for row in rows
                    )


def calc_anchors(args: Namespace) -> None:
    dataset = Dataset.of(args.data)
    split = dataset.load("train")
    classes = DataFile.read(args.data).count("classes") or 1
    sizes = anchors.box_sizes(split, (args.width, args.height), letterbox=False)
    found = anchors.cluster(sizes, args.num_of_clusters)
    pair = "{:3.0f},{:3.0f}" if args.width > 32 else "{:2.4f},{:2.4f}"
    listed = ", ".join(pair.format(*anchor) for anchor in found)
    counts = np.bincount(split.rows[:, 0].astype(int), minlength=classes)
    counters = f"counters_per_class = {', '.join(map(str, counts))}"
    write_text("anchors.txt", listed)
    write_text("counters_per_class.txt", counters)
    print(
        f"\n num_of_clusters = {args.num_of_clusters}, "
        f"width = {args.width}, height = {args.height} \n"
        f" read labels from {len(split)} images \n\n{counters}\n\n"
        f" avg IoU = {100 * anchors.Coverage.of(sizes, found).mean_iou:.2f} % \n\n"
        f"Saving anchors to the file: anchors.txt \nanchors = {listed}"
    )


def top_k(args: Namespace) -> None:
    data = DataFile.read(args.data)
    classifier = Classifier(args.cfg, args.weights, names=data.names, device=args.device)
    result = score(Dataset.of(args.data), classifier, top=1)
    assert isinstance(result, Accuracy)
    print(f"{result.images - 1}: top 1: {result.top1:f}, top {result.k}: {result.topk:f}")
