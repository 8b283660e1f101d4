"""mAP by Darknet's protocol and by COCO's."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import EXTERNAL, TINY, needs_external

import darknet_py as dk
from darknet_py.datasets.labels import read_labels
from darknet_py.evaluation.coco import evaluate_coco
from darknet_py.evaluation.figures import average_precision


def test_average_precision():
    hits = np.array([True, False, False, True, True])
    assert average_precision(hits, 4) == pytest.approx((1 + 0.6 + 0.6) / 4)
    assert average_precision(hits, 4, 11) == pytest.approx((3 * 1 + 5 * 0.6) / 11)
    assert average_precision(hits, 0) == average_precision(hits[:0], 4) == 0


def test_counts_and_difficult_boxes(base):
    detector = dk.Detector(*TINY)
    whole = dk.evaluate(base / "obj.data", detector)
    assert (whole.images, whole.truths) == (6, 18) and whole.map50 > 0.9
    assert whole.recall == whole.true_positives / 18

    shutil.copytree(base / "images", base / "hard")
    for path in (base / "images").glob("*.txt"):
        first, *rest = path.read_text().splitlines(keepends=True)
        path.write_text("".join(rest))
        (base / "hard" / path.name).write_text(first)
    lowered = dk.evaluate(base / "obj.data", detector)
    (base / "hard.txt").write_text((base / "valid.txt").read_text().replace("images", "hard"))
    with (base / "obj.data").open("a") as data:
        data.write("difficult = hard.txt\n")
    excused = dk.evaluate(base / "obj.data", detector)
    assert excused.map50 > lowered.map50 and excused.false_positives < lowered.false_positives


def test_a_dataset_of_other_classes_is_refused(base):
    with pytest.raises(dk.DarknetError, match="(?s)disc, block, wedge.*none of these.*--auto"):
        dk.evaluate(base / "obj.data", dk.Detector("shapes", engine="torch"))


def assert_agrees_with_pycocotools(data, detector, instances):
    ours, truth = evaluate_coco(data, detector, instances), COCO(instances)
    theirs = COCOeval(truth, truth.loadRes(ours.results), "bbox")
    for step in (theirs.evaluate, theirs.accumulate, theirs.summarize):
        step()
    assert list(ours.figures.values()) == pytest.approx(list(theirs.stats), abs=1e-6)
    return ours


def test_coco_figures(base, cli):
    names = (base / "tiny.names").read_text().split()
    coco = {
        "info": {},
        "images": [],
        "annotations": [],
        "categories": [{"id": 9 - n, "name": name} for n, name in enumerate(names)],
    }
    for number, path in enumerate((base / "images").glob("*.png")):
        height, width = cv2.imread(str(path)).shape[:2]
        coco["images"].append(
            {"id": number, "file_name": path.name, "width": width, "height": height}
        )
        for label, x, y, w, h in read_labels(str(path.with_suffix(".txt"))).rows:
            box = [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]
            ids = {
                "id": len(coco["annotations"]) + 1,
                "image_id": number,
                "category_id": 9 - int(label),
            }
            coco["annotations"].append(ids | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    Path("instances.json").write_text(json.dumps(coco))
    ours = assert_agrees_with_pycocotools(base / "obj.data", dk.Detector(*TINY), "instances.json")
    assert (
        "protocol: COCO"
        in cli("eval", base / "obj.data", *TINY, "--coco", "instances.json", "--json", "e.json").out
    )
    assert json.loads(Path("e.json").read_text())["map50"] == ours.figures["AP50"] > 0.9


@needs_external
@pytest.mark.parametrize(
    ("name", "expected"), [("yolo-fastest-1.1", 0.3215), ("yolo-fastest-1.1-xl", 0.4399)]
)
def test_map_is_darknets(name, expected):
    model, sample = EXTERNAL / "models" / name / name, EXTERNAL / "datasets/coco-sample"
    detector = dk.Detector(f"{model}.cfg", f"{model}.weights")
    result = dk.evaluate(sample / "coco.data", detector)
    assert (result.images, result.truths) == (103, 861)
    assert result.map50 == pytest.approx(expected, abs=0.0005)
    assert_agrees_with_pycocotools(sample / "coco.data", detector, sample / "instances.json")


@needs_external
def test_int8_keeps_the_map_of_a_real_model():
    sample, model = EXTERNAL / "datasets/coco-sample", EXTERNAL / "models/yolo-fastest-1.1"
    files = next(model.glob("*.cfg")), next(model.glob("*.weights"))
    calibration = sorted((sample / "images").glob("*.jpg"))[::2]
    detector = dk.Detector(*files, precision="int8", calibration=calibration)
    assert dk.evaluate(sample / "coco.data", detector).map50 > 0.3215 - 0.012  # near float32's
