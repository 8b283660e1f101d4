"""Labels, lists and converters."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EXTERNAL, assert_close, needs_external

import darknet_py as dk
from darknet_py.datasets.dataset import Dataset
from darknet_py.datasets.labels import label_paths, read_labels, write_labels


def load(data, split="train", classes=3):
    return Dataset.of(data).load(split, total=classes)


@given(st.lists(st.tuples(st.integers(0, 2), *[st.floats(0.01, 0.99)] * 4)))
def test_labels_round_trip(tmp_path_factory, rows):
    path = str(tmp_path_factory.getbasetemp() / "labels.txt")
    write_labels(path, rows)
    assert_close(read_labels(path).rows, rows, 1e-6)


@pytest.mark.parametrize(
    "line", ["1, 0.5, 0.5, 0.1, 0.2", "1,0.5,0.5,0.1,0.2", "1.0\t.5\t.5\t1e-1\t.2 # x"]
)
def test_other_ways_to_write_a_box(line):
    Path("a.txt").write_text(line)
    assert read_labels("a.txt").rows == [(1, 0.5, 0.5, 0.1, 0.2)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 320 240 50 80", "looks like pixels"),
        ("0 0,5 0,5 0,1 0,1", "decimal commas"),
        ("3 0.5 0.5 0.1 0.1", "seem to start at 1"),
        ("-1 0.5 0.5 0.1 0.1", "-1 is not a class"),
        ("0 .5 .5 .1 .1 0 .5 .5 .1 .1 0 .5 .5 .1 .1", "five numbers"),
        ("0 0.5 0.5 0.1 0.1 0.9", "five numbers"),
        ("cat 0.5 0.5 0.1 0.1", "five numbers"),
        ("0 nan 0.5 0.1 0.1", "outside"),
    ],
)
def test_a_faulty_label_is_named_by_file_and_line(base, line, cause):
    (base / "images/shapes2.txt").write_text(f"0 .5 .5 .1 .1\n{line}")
    with pytest.raises(dk.DarknetError, match=f"(?s)shapes2.txt:2: .*{cause}"):
        load(base / "obj.data")


def test_overshoot_is_clipped_and_counted(base, caplog):
    (base / "images/shapes1.txt").write_text("0 0.5 0.5 0.2 1.0025\n1 0.5 0.5 0 0.1")
    assert_close(load(base / "obj.data").labels(0), [[0, 0.5, 0.5, 0.2, 1]], 1e-6)
    assert "shapes1.txt:1: warning: clipped 1 box" in caplog.text
    assert "shapes1.txt:2: warning: left out 1 box with no width" in caplog.text


def test_an_image_without_a_label_file_is_background_unless_most_are(base, caplog):
    for number in (1, 3, 5):
        (base / f"images/shapes{number}.txt").unlink()
    assert load(base / "obj.data").labels(0).shape == (0, 5)
    assert "3 of 6 images have no label file" in caplog.text and "shapes5.png" in caplog.text
    (base / "images/shapes6.txt").unlink()
    with pytest.raises(dk.DarknetError, match="shapes1.png: .*4 of 6 images have no label file"):
        load(base / "obj.data")


def test_repeated_faults_are_one_line(base):
    for file in (base / "images").glob("*.txt"):
        file.write_text("15 .5 .5 .1 .1\n16 .5 .5 .1 .1\n17 .5 .5 .1 .1")
    with pytest.raises(dk.DarknetError, match="shapes1.txt:1: .*classes 15, 16, 17 in 18 boxes"):
        load(base / "obj.data")
    for file in (base / "images").glob("*.txt"):
        file.write_text("0 50 50 10 10\n" * 5)
    with pytest.raises(dk.DarknetError, match="pixels .and 29 more like it") as caught:
        load(base / "obj.data")
    assert len(caught.value.problems) == 1


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=3, max_size=9))
def test_a_polygon_counts_as_its_box(tmp_path_factory, points):
    path = tmp_path_factory.getbasetemp() / "polygon.txt"
    path.write_text("2 " + " ".join(f"{x:f} {y:f}" for x, y in points))
    low, high = np.min(points, 0), np.max(points, 0)
    assert_close(read_labels(str(path)).rows, [[2, *(low + high) / 2, *(high - low)]], 1e-5)


def test_label_paths():
    assert label_paths("my_raw_images_1/a.jpg.b.JPG") == ["my_raw_images_1/a.jpg.b.txt"]
    assert label_paths("/images/x/images/val2017/a.png")[1] == "/images/x/labels/val2017/a.txt"
    assert label_paths("VOC/JPEGImages/a.jpg")[1] == "VOC/labels/a.txt"


def test_darknets_own_layout_works_from_any_directory(base):
    shutil.copytree(base, "darknet/data")
    Path("darknet/data/obj.data").write_text("train = data/train.txt")
    Path("darknet/data/train.txt").write_text("data\\images\\shapes2.png  \r\n")
    assert_close(load("darknet/data/obj.data").rows, load(base / "obj.data").labels(1), 0)


VOC = """<annotation><filename>renamed.jpg</filename><size><width>200</width><height>100</height></size>
<object><name>dog</name><bndbox><xmin>21</xmin><ymin>11</ymin><xmax>100</xmax><ymax>60</ymax></bndbox>
<part><name>head</name></part></object>
<object><name>cat</name><bndbox><xmin>151</xmin><ymin>1</ymin><xmax>210</xmax><ymax>100</ymax></bndbox></object>
</annotation>"""
COCO = {
    "images": [{"id": 7, "file_name": "a b.jpg", "width": 200, "height": 100}],
    "categories": [{"id": 18, "name": "dog"}, {"id": 17, "name": "cat"}],
    "annotations": [
        {"image_id": 7, "category_id": 18, "bbox": [20, 10, 80, 50]},
        {"image_id": 7, "category_id": 17, "bbox": [150, 0, 60, 100]},
        {"image_id": 7, "category_id": 17, "bbox": [0, 0, 90, 90], "iscrowd": 1},
    ],
}
SOURCES = {
    "Annotations/a b.xml": VOC,
    "Annotations/instances.json": json.dumps(COCO),
    "boxes.txt": "JPEGImages/a b.jpg 20,10,100,60,1 150,0,210,100,0\n",
}


def lay_out(name, text):
    for folder in ("set/Annotations", "set/JPEGImages"):
        Path(folder).mkdir(parents=True)
    cv2.imwrite("set/JPEGImages/a b.jpg", np.zeros((100, 200, 3), np.uint8))
    Path("set", name).write_text(text)
    return Path("set/Annotations") if name.endswith(".xml") else Path("set", name)


@pytest.mark.parametrize("name", SOURCES)
def test_convert(cli, name):
    source = lay_out(name, SOURCES[name])
    cli("convert", source, "-o", "out")
    assert_close(
        load("out/obj.data", classes=2).rows,
        [[1, 0.3, 0.35, 0.4, 0.5], [0, 0.875, 0.5, 0.25, 1]],
        1e-6,
    )
    cli("convert", source, "-o", "out")
    Path("out/images/a b.txt").write_text("0 .5 .5 .1 .1")  # corrected since
    assert "a b.txt: error" in cli("convert", source, "-o", "out", status=1).err
    assert not Path("out/images/a b.jpg").samefile("set/JPEGImages/a b.jpg")


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("Annotations/a b.xml", "<xmax>100", "<xmax>1O0", "not a number"),
        ("Annotations/a b.xml", "</size>", "", "a b.xml:5: .*not well formed"),
        ("Annotations/a b.xml", ">200<", ">400<", "labelled at 400x100"),
        ("Annotations/instances.json", '"id": 18', '"id": 19', "unlisted id 18"),
        ("Annotations/instances.json", "bbox", "box", "annotations"),
        ("boxes.txt", "100,60,1", "100,60", "boxes.txt:1: .*not x1"),
        ("boxes.txt", "a b", "gone", "boxes.txt:1: .*not found"),
    ],
)
def test_convert_writes_nothing_from_faulty_annotations(name, old, new, cause):
    with pytest.raises(dk.DarknetError, match=cause):
        dk.convert(lay_out(name, SOURCES[name].replace(old, new)), "out")
    assert not Path("out").exists()


def test_convert_splits_and_keeps_images_of_one_name_apart():
    for number in range(10):
        Path(f"in/{number}").mkdir(parents=True)
        cv2.imwrite(f"in/{number}/a.png", np.full((20, 20), number, np.uint8))
    Path("in/list.txt").write_text("".join(f"{n}/a.png 1,1,{n + 5},9,0\n" for n in range(10)))
    data = dk.convert("in/list.txt", "out").data
    train, valid = load(data, classes=1), load(data, "valid", 1)
    assert len(valid) in (2, 3) and len({*train.rows[:, 3], *valid.rows[:, 3]}) == 10


@needs_external
def test_real_voc_files_give_the_published_labels():
    folder = EXTERNAL / "datasets/bccd"
    result = dk.convert(folder / "voc-xml", "out", names=folder / "bccd.names")
    assert result.images == len(list((folder / "voc-xml").glob("*.xml")))
    for path in Path("out/images").glob("*.txt"):
        assert_close(
            read_labels(str(path)).rows, read_labels(str(folder / "images" / path.name)).rows, 3e-3
        )


def test_box_lists_as_people_type_them():
    text = "JPEGImages/a b.jpg 20, 10, 100, 60, dog\nJPEGImages/a b.jpg 150,0,200,100,dog"
    result = dk.convert(lay_out("boxes.txt", text), "out")
    assert (result.images, result.boxes, result.names) == (1, 2, ["dog"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("JPEGImages/a b.jpg .1,.1,.5,.6,0", "not in pixels"),
        ("JPEGImages/a b.jpg 9,9,900,600,0", "not in pixels"),
        ("JPEGImages/a b.jpg", "no label file"),
        ("Annotations/a b.jpg 1,1,9,9,0", "not found"),
    ],
)
def test_box_lists_that_would_give_a_wrong_dataset(text, cause):
    with pytest.raises(dk.DarknetError, match=cause):
        dk.convert(lay_out("boxes.txt", text), "out")


def test_labelimgs_class_order_is_compared(base):
    (base / "images/classes.txt").write_text("wedge\ndisc\nblock\n")
    with pytest.raises(dk.DarknetError, match="numbered in this order"):
        load(base / "obj.data")
