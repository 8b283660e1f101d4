"""Labels, lists and converters."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EXTERNAL, SCENE, assert_close, needs_external

import darknet_py as dk
from darknet_py.cfg.datafile import DataFile
from darknet_py.datasets.dataset import load_boxes
from darknet_py.datasets.labels import label_paths, read_labels, write_labels


def load(data, split="train", classes=3):
    return load_boxes(DataFile.read(data), split, classes)


@given(st.lists(st.tuples(st.integers(0, 2), *[st.floats(0.01, 0.99)] * 4)))
def test_labels_round_trip(tmp_path_factory, rows):
    path = str(tmp_path_factory.getbasetemp() / "labels.txt")
    write_labels(path, rows)
    assert_close(read_labels(path, 3), rows, 1e-6)


@pytest.mark.parametrize(
    "line", ["1, 0.5, 0.5, 0.1, 0.2", "1,0.5,0.5,0.1,0.2", "1.0\t.5\t.5\t1e-1\t.2 # x"]
)
def test_other_ways_to_write_a_box(line):
    Path("a.txt").write_text(line)
    assert read_labels("a.txt", 3) == [(1, 0.5, 0.5, 0.1, 0.2)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 320 240 50 80", "looks like pixels"),
        ("0 0,5 0,5 0,1 0,1", "decimal commas"),
        ("3 0.5 0.5 0.1 0.1", "seem to start at 1"),
        ("-1 0.5 0.5 0.1 0.1", "not one of 0 to 2"),
        ("0 0.5 0.5 0 0.1", "no width"),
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
    (base / "images/shapes1.txt").write_text("0 0.5 0.5 0.2 1.0025")
    assert_close(load(base / "obj.data").labels(0), [[0, 0.5, 0.5, 0.2, 1]], 1e-6)
    assert "1 boxes reach past" in caplog.text


def test_an_empty_file_is_background_and_a_missing_one_is_a_fault(base):
    (base / "images/shapes1.txt").write_text("")
    assert load(base / "obj.data").labels(0).shape == (0, 5)
    for name in ("shapes1", "shapes3"):
        (base / f"images/{name}.txt").unlink()
    with pytest.raises(dk.DarknetError, match="(?s)shapes1.png.*no label file.*shapes3.png"):
        load(base / "obj.data")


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
        shutil.copy(SCENE, f"in/{number}/a.png")
    Path("in/list.txt").write_text("".join(f"{n}/a.png 1,1,{n + 5},9,0\n" for n in range(10)))
    data = dk.convert("in/list.txt", "out").data
    train, valid = load(data, classes=1), load(data, "valid", 1)
    assert (len(train), len(valid)) == (8, 2) and len({*train.rows[:, 3], *valid.rows[:, 3]}) == 10


@needs_external
def test_real_voc_files_give_the_published_labels():
    folder = EXTERNAL / "datasets/bccd"
    result = dk.convert(folder / "voc-xml", "out", names=folder / "bccd.names")
    assert result.images == len(list((folder / "voc-xml").glob("*.xml")))
    for path in Path("out/images").glob("*.txt"):
        assert_close(
            read_labels(str(path), 3), read_labels(str(folder / "images" / path.name), 3), 3e-3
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
        ("JPEGImages/a b.jpg", "no boxes"),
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
