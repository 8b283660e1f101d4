"""Darknet's `detector map`, `recall`, `valid` and `calc_anchors`, and `classifier valid`."""

import re
import sys
import time
from argparse import Namespace
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...cfg.datafile import DataFile
from ...datasets import anchors
from ...datasets.dataset import Dataset
from ...errors import DarknetError, report
from ...evaluation import coco
from ...evaluation.detecting import detect_all
from ...evaluation.evaluate import score
from ...evaluation.figures import Evaluation
from ...evaluation.proposals import Proposer, running_tallies
from ...evaluation.topk import Accuracy
from ...files import replacing, write_text
from ...outputs import Outputs
from ...predict import Classifier, Detector
from ...vision.results import writing_json_list
from .detect import open_detector

# COCO numbers its 80 categories from 1 to 90, with these left out.
COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def mean_ap(args: Namespace) -> None:
    """Print each class's AP, and their mean."""
    detector = open_detector(args, Detector)
    started = time.monotonic()
    result = score(Dataset.of(args.data), detector, None, args.iou_thresh, args.points, args.thresh)
    assert isinstance(result, Evaluation)
    print_map(result, time.monotonic() - started)


def print_map(result: Evaluation, seconds: float) -> None:
    """The block that scripts parse, from `detector map` and from each validation in training."""
    classes = "".join(
        f"class_id = {number}, name = {name}, ap = {ap:.2%}   \t (TP = {true}, FP = {false}) \n"
        for number, (name, _, ap, true, false) in enumerate(result.classes)
    )
    at = f" for conf_thresh = {result.threshold:.2f},"
    missed = result.truths - result.true_positives
    area = "Area-Under-Curve for each unique Recall"
    used = f"{result.points} Recall-points" if result.points else area
    tqdm.write(
        "\n calculation mAP (mean average precision)...\n"
        f" detections_count = {result.detections}, unique_truth_count = {result.truths}  \n"
        f"{classes}\n"
        f"{at} precision = {result.precision:.2f}, recall = {result.recall:.2f}, "
        f"F1-score = {result.f1:.2f} \n"
        f"{at} TP = {result.true_positives}, FP = {result.false_positives}, FN = {missed}, "
        f"average IoU = {100 * result.average_iou:.2f} % \n\n"
        f" IoU threshold = {100 * result.iou:2.0f} %, used {used} \n"
        f" mean average precision (mAP@{result.iou:.2f}) = {result.map:f}, "
        f"or {100 * result.map:.2f} % "
    )
    print_on_stderr(f"Total Detection Time: {seconds:.0f} Seconds")


def print_on_stderr(line: str) -> None:
    """For the lines that Darknet prints there. A log of both streams gets them in order."""
    sys.stdout.flush()
    tqdm.write(line, file=sys.stderr)


def recall(args: Namespace) -> None:
    """Print after each image how many of the objects so far have a box, of whatever class."""
    dataset = Dataset.of(args.data)
    proposer = open_detector(args, Proposer)
    name, warnings = dataset.to_score()
    report(warnings)
    for number, tally in enumerate(running_tallies(dataset.load(name), proposer)):
        truths = max(tally.truths, 1)
        print_on_stderr(
            f"{number:5d} {tally.found:5d} {tally.truths:5d}\t"
            f"RPs/Img: {tally.proposals / (number + 1):.2f}\t"
            f"IOU: {tally.overlap / truths:.2%}\tRecall:{tally.found / truths:.2%}"
        )


def valid(args: Namespace) -> None:
    """Write the detections on the valid list, for VOC's or COCO's own evaluation."""
    data = DataFile.read(args.data)
    layout = data.text("eval", "voc").lower()
    folder = Path(data.text("results", "results"))
    if layout in ("imagenet", "kitti", "bdd"):
        message = f"eval = {layout} is not supported"
        raise DarknetError.at(data.path, message, "use voc or coco", line=data.lines["eval"].number)
    dataset = Dataset.of(args.data)
    detector = open_detector(args, Detector)
    images = dataset.images("valid" if dataset.has("valid") else "train")
    detections = zip(images, detect_all(images, detector, coco.THRESHOLD, coco.NMS), strict=True)
    if layout == "coco":
        categories = (
            COCO_IDS if len(detector.names) == 80 else list(range(1, len(detector.names) + 1))
        )
        path = folder / f"{args.out or 'coco_results'}.json"
        Outputs("results", overwrite=args.overwrite).claim_report(path)
        ids = _image_ids(images)
        with writing_json_list(path) as append:
            for image, found in detections:
                for record in coco.coco_records(found, ids[image], categories):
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


def _image_ids(images: list[str]) -> Mapping[str, int | str]:
    """The first of three numberings that tells the images apart."""
    stems = {image: Path(image).stem for image in images}
    # AlexeyAB's is the number that starts a name, and pjreddie's follows the last underscore.
    for pattern in r"^(\d+)", r"(?:^|_)(\d+)$":
        found = {image: re.search(pattern, stem) for image, stem in stems.items()}
        numbers = {image: int(match[1]) for image, match in found.items() if match}
        if len(set(numbers.values())) == len(stems):
            return numbers
    return stems


def calc_anchors(args: Namespace) -> None:
    """Fit anchors to the training boxes, and write them to anchors.txt."""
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
    """Print a classifier's accuracy on the valid list."""
    data = DataFile.read(args.data)
    classifier = Classifier(args.cfg, args.weights, names=data.names, device=args.device)
    result = score(Dataset.of(args.data), classifier, top=1)
    assert isinstance(result, Accuracy)
    print(f"{result.images - 1}: top 1: {result.top1:f}, top {result.k}: {result.topk:f}")
