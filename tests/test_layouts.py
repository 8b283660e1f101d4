"""Datasets as tools export them, as they come from other machines, and their splits."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import BASE, TINY, assert_close, rewrite, set_keys

import darknet_py as dk
from darknet_py.cfg.datafile import read_names
from darknet_py.datasets.copies import held_out
from darknet_py.datasets.dataset import Dataset
from darknet_py.datasets.labels import read_labels
from darknet_py.vision.images import read_image

NAMES = ["disc", "block", "wedge"]
SIZE = np.array([144, 96, 144, 96])
TRAIN, VALID = [1, 2, 3, 4], [5, 6]
SPLITS = {"train": TRAIN, "valid": VALID}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text if isinstance(text, str) else json.dumps(text), "utf-8")


def photo(n, folder, name=None):
    Path(folder).mkdir(parents=True, exist_ok=True)
    return shutil.copy(BASE / f"images/shapes{n}.png", Path(folder, name or f"s{n}.png"))


def boxes(n):
    """Each box's name and its corners in pixels."""
    for label, x, y, w, h in read_labels(str(BASE / f"images/shapes{n}.txt")).rows:
        yield NAMES[int(label)], (SIZE * [x - w / 2, y - h / 2, x + w / 2, y + h / 2]).tolist()


def yolo(numbers, images, labels=None):
    for n in numbers:
        photo(n, images)
        write(f"{labels or images}/s{n}.txt", (BASE / f"images/shapes{n}.txt").read_text())


def voc(n, file):
    tags = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = [
        f"<object><name>{name}</name><bndbox>{tags.format(a + 1, b + 1, c, d)}</bndbox></object>"
        for name, (a, b, c, d) in boxes(n)
    ]
    write(file, f"<annotation>{''.join(objects)}</annotation>")


def coco(files):
    """As Roboflow writes it: ids count from 0, and the first category groups the others."""
    categories = [{"id": 0, "name": "shapes", "supercategory": "none"}] + [
        {"id": i, "name": name, "supercategory": "shapes"}
        for i, name in enumerate(sorted(NAMES), 1)
    ]
    images = [
        {"id": i, "file_name": f, "width": 144, "height": 96} for i, f in enumerate(files.values())
    ]
    annotations = [
        {"image_id": i, "category_id": sorted(NAMES).index(name) + 1, "bbox": [a, b, c - a, d - b]}
        for i, n in enumerate(files)
        for name, (a, b, c, d) in boxes(n)
    ]
    annotations = [each | {"id": i} for i, each in enumerate(annotations)]
    return {"images": images, "categories": categories, "annotations": annotations}


def roboflow_darknet():
    for split, numbers in SPLITS.items():
        yolo(numbers, f"set/{split}")
        write(f"set/{split}/_darknet.labels", "\n".join(NAMES))
    write("set/README.roboflow.txt", "About this export")


def roboflow_yolo():
    for split, numbers in SPLITS.items():
        yolo(numbers, f"set/{split}/images", f"set/{split}/labels")
    lines = [
        f"{key}: ../{split}/images"
        for key, split in [("train",) * 2, ("val", "valid"), ("test",) * 2]
    ]
    write("set/data.yaml", "\n".join([*lines, "nc: 3", f"names: {NAMES}"]))


def roboflow_coco():
    for split, numbers in SPLITS.items():
        for n in numbers:
            photo(n, f"set/{split}", f"{n % 4}.png")  # the splits share their names
        write(f"set/{split}/_annotations.coco.json", coco({n: f"{n % 4}.png" for n in numbers}))


def roboflow_voc():
    for split, numbers in SPLITS.items():
        for n in numbers:
            photo(n, f"set/{split}")
            voc(n, f"set/{split}/s{n}.xml")


def ultralytics():
    for split, numbers in {"train": TRAIN, "val": VALID}.items():
        yolo(numbers, f"set/images/{split}", f"set/labels/{split}")
    keys = {
        "path": "/content/datasets/x",
        "train": ["images/train"],
        "val": "images/val",
        "test": None,
    }
    write("set/shapes.yaml", yaml.dump(keys | {"names": dict(enumerate(NAMES))}))


def coco_2017():
    for split, numbers in {"train2017": TRAIN, "val2017": VALID}.items():
        for n in numbers:
            photo(n, f"set/{split}", f"{n % 4}.png")
        write(f"set/annotations/instances_{split}.json", coco({n: f"{n % 4}.png" for n in numbers}))
    write("set/annotations/captions_val2017.json", {"images": [], "annotations": []})


def voc_devkit():
    for split, numbers in {"train": TRAIN, "val": VALID}.items():
        write(f"set/VOC2012/ImageSets/Main/{split}.txt", "".join(f"s{n}\n" for n in numbers))
        for n in numbers:
            photo(n, "set/VOC2012/JPEGImages")
            photo(1, "set/VOC2012/SegmentationClass", f"s{n}.png")
            voc(n, f"set/VOC2012/Annotations/s{n}.xml")


def cvat_yolo():
    for split, numbers in {"Train": TRAIN, "Validation": VALID}.items():
        yolo(numbers, f"set/obj_{split}_data")
        write(f"set/{split}.txt", "".join(f"data/obj_{split}_data/s{n}.png\n" for n in numbers))
    write("set/obj.names", "\n".join(NAMES))
    keys = "Train = data/Train.txt\nValidation = data/Validation.txt\nnames = data/obj.names"
    write("set/obj.data", f"classes = 3\n{keys}")


def cvat_xml():
    text = ""
    for split, numbers in {"Train": TRAIN, "Validation": VALID}.items():
        for n in numbers:
            photo(n, f"set/images/{split}")
            text += f'<image name="s{n}.png" subset="{split}" width="144" height="96">'
            for name, (a, b, c, d) in boxes(n):
                text += (
                    f'<box label="{name}" xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}"/>'
                    if n % 2
                    else f'<polygon label="{name}" points="{a},{b};{c},{b};{c},{d}"/>'
                )
            text += '<points label="disc" points="1,1"/></image>'
    write("set/annotations.xml", f"<annotations>{text}</annotations>")


def data_of_folders():
    for split, numbers in SPLITS.items():
        yolo(numbers, f"set/{split} set")
    write("set/a.names", "\n".join(NAMES))
    write("set/a.data", "train = train\\ set/\nvalid = valid set\nnames = a.names")


def label_studio_yolo():
    yolo(TRAIN + VALID, "set/images", "set/labels")
    write("set/classes.txt", "\n".join(NAMES))
    write("set/notes.json", {"categories": []})


def label_studio_json():
    tasks = []
    for n in TRAIN + VALID:
        photo(n, "set/images")
        results = []
        for name, corners in boxes(n):
            a, b, c, d = 100 * np.array(corners) / SIZE
            value = {"x": a, "y": b, "width": c - a, "height": d - b, "rectanglelabels": [name]}
            results.append({"original_width": 144, "original_height": 96, "value": value})
        data = {"image": f"/data/upload/1/0a1b2c3d-s{n}.png"}
        tasks.append({"data": data, "annotations": [{"result": results}]})
    write("set/project-1.json", tasks)


def labelimg_yolo():
    yolo(TRAIN + VALID, "set")
    write("set/classes.txt", "\n".join(NAMES))
    write("set/__MACOSX/._s1.png", "")


def labelme():
    for n in TRAIN + VALID:
        photo(n, "set")
        shapes = [
            {"label": name, "points": [[c, d], [a, b]], "shape_type": "rectangle"}
            for name, (a, b, c, d) in boxes(n)
        ]
        write(f"set/s{n}.json", {"shapes": shapes, "imagePath": "..\\elsewhere\\old.png"})


WITH_SPLIT = [
    roboflow_darknet, roboflow_yolo, roboflow_coco, roboflow_voc, ultralytics, coco_2017,
    voc_devkit, cvat_yolo, cvat_xml, data_of_folders,
]  # fmt: skip
WITHOUT_SPLIT = [label_studio_yolo, label_studio_json, labelimg_yolo, labelme]


def contents(data, split):
    """From the number of each image to its boxes, as `boxes` gives them."""
    dataset, found = Dataset.of(data), {}
    numbers = {(BASE / f"images/shapes{n}.png").read_bytes(): n for n in TRAIN + VALID}
    loaded = dataset.load(split)
    for index, image in enumerate(loaded.images):
        rows = loaded.labels(index)
        names = [dataset.classes.names[int(label)] for label in rows[:, 0]]
        corners = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 1:3] + rows[:, 3:] / 2])
        found[numbers[Path(image).read_bytes()]] = names, corners * SIZE
    return found


@pytest.fixture(scope="module")
def detector():
    return dk.Detector(*TINY)


@pytest.mark.parametrize("make", WITH_SPLIT + WITHOUT_SPLIT)
def test_an_export_as_it_comes(make, detector, caplog):
    make()
    data = dk.convert("set", "out").data
    for source in ("set", data):
        train, valid = contents(source, "train"), contents(source, "valid")
        assert sorted([*train, *valid]) == TRAIN + VALID
        assert sorted(valid) == (VALID if make in WITH_SPLIT else sorted(contents("set", "valid")))
        for n, (names, corners) in (train | valid).items():
            assert names == [name for name, _ in boxes(n)]
            assert_close(corners, [each for _, each in boxes(n)], 1e-3)
    assert ("are held out" in caplog.text) == (make in WITHOUT_SPLIT)
    result = dk.evaluate("set", detector)
    assert result.map50 > 0.999 and len(result.classes) == 3 and result.images == len(valid)
    assert all("examples" in each.message for each in dk.check(TINY[0], data="set"))


@pytest.mark.parametrize("make", [roboflow_yolo, roboflow_coco, cvat_xml, labelme])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_saved_on_windows(make, encoding):
    make()
    before = Dataset.of("set").load("all")
    for file in Path("set").rglob("*.*"):
        if file.suffix != ".png":
            file.write_text(file.read_text(), encoding, newline="\r\n")
    assert_close(Dataset.of("set").load("all").rows, before.rows, 0)


@given(
    st.lists(st.text(st.characters(categories=["L", "N", "P"]), min_size=1), min_size=1, max_size=5)
)
def test_names_in_a_data_yaml_stay_text(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "data.yaml"
    write(path, yaml.dump({"names": names}, allow_unicode=True))
    assert read_names(path) == names


def test_a_data_yaml_as_people_type_it():
    write("a.yaml", "Names:\n\t1: no\n\t0: 010  # a code\n")
    write("b.yaml", "names: [a, b, c]")
    assert dk.Detector(*TINY, names="b.yaml").names == ["a", "b", "c"]
    assert read_names("a.yaml") == ["010", "no"]
    for text, cause in {
        'train: "C:\\data"': "a.yaml:1: .*not YAML",
        "train: a\nnames: cat, dog": "a.yaml:2: .*class names",
        "names: {1: a, 2: b}": "class 0 has no name",
        "names:[a]": "space after each colon",
    }.items():
        write("a.yaml", text)
        with pytest.raises(dk.DarknetError, match=cause):
            read_names("a.yaml")


def test_keypoints_are_not_taken_for_a_polygon():
    roboflow_yolo()
    write("set/valid/labels/s5.txt", "0 .5 .5 .2 .2 .1 .1 .9 .9")
    rewrite(Path("set/data.yaml"), "nc:", "kpt_shape: [2, 2]\nnc:")
    assert_close(Dataset.of("set").load("valid").labels(0), [[0, 0.5, 0.5, 0.2, 0.2]], 1e-6)


def test_a_missing_split_is_not_replaced_by_another():
    roboflow_yolo()
    shutil.copytree("set/train/images", "set/images")
    shutil.rmtree("set/valid")
    with pytest.raises(dk.DarknetError, match="data.yaml:2: .*no folder or list"):
        Dataset.of("set").images("valid")


@pytest.mark.parametrize(
    "prefix", ["/content/darknet/data/", "/content/My\\ Drive/x/", "C:\\darknet\\data\\", "data/"]
)
@pytest.mark.parametrize("folder", ["images", "obj"])
def test_paths_of_another_machine_are_rebased(base, cli, prefix, folder):
    write(base / "valid.txt", "".join(f"{prefix}{folder}/shapes{n}.png\n" for n in range(1, 7)))
    write(base / "obj.data", f"valid = {prefix}valid.txt\nnames = {prefix}tiny.names")
    said = cli("eval", base / "obj.data", *TINY)
    assert "100.00% on 6 images" in said.out
    assert said.err.count("taking") == (1 if folder == "images" else 2)


def test_two_rebases_that_fit_are_an_error(base):
    write(base / "train.txt", "/content/obj/shapes1.png\n/content/obj/shapes2.png")
    shutil.copytree(base / "images", base / "older")
    with pytest.raises(dk.DarknetError, match="may mean .*images.* or .*older"):
        Dataset.of(base / "obj.data").images("train")


def test_all_lines_start_from_one_folder(base, monkeypatch, caplog):
    shutil.copytree(base, "v1")
    monkeypatch.chdir("v1")
    for n in range(1, 6):
        (base / f"images/shapes{n}.png").unlink()
    with pytest.raises(dk.DarknetError, match="train.txt:1: .*not found .and 4 more"):
        Dataset.of(base / "obj.data").images("train")
    shutil.rmtree(base / "images")
    assert len(Dataset.of(base / "obj.data").images("train")) == 6
    assert f"to start from {Path.cwd()}" in caplog.text


def test_a_made_split_is_stable_and_keeps_copies_together():
    images = []
    for n in range(300):
        for name, text in [
            (f"{n}.jpg", n),
            (f"{n} copy.jpg", n),
            (f"p{n}.rf.0a.jpg", -n - 1),
            (f"p{n}.rf.0b.jpg", n + 0.5),
        ]:
            write(name, str(text))
            images.append(name)
    held = held_out(images, 0.2, 0)
    assert 0.15 < len(held) / len(images) < 0.25
    assert all((a in held) == (b in held) for a, b in zip(images[::2], images[1::2], strict=True))
    assert held_out(images[:800][::-1], 0.2, 0) == held & set(images[:800])


def test_scoring_training_images_is_said(base, cli):
    assert "6 of the 6 images that are scored" in cli("eval", base / "obj.data", *TINY).err
    assert "also training images" in cli("check", TINY[0], "--data", base / "obj.data").out
    rewrite(base / "obj.data", "valid", "#valid")
    assert "on the training images" in cli("eval", base / "obj.data", *TINY).err
    roboflow_darknet()
    assert "train" not in cli("eval", "set", *TINY).err
    assert "on 2 images" in cli("eval", "set/valid", *TINY).out
    said = cli("eval", "set", *TINY, "--split", "all")
    assert "on 6 images" in said.out and "training images" in said.err


def test_a_dataset_of_some_of_a_models_classes(detector):
    roboflow_voc()
    for file in Path("set").rglob("*.xml"):
        rewrite(file, "disc", "Disc", -1)
        file.write_text(file.read_text().replace("wedge", "block"))
    assert [(each.name, each.ap > 0.99) for each in dk.evaluate("set", detector).classes] == [
        ("Disc", True),
        ("block", False),
    ]


def test_a_stale_count_and_a_list_that_is_not_needed_stop_nothing(base, cli):
    set_keys(base / "tiny.cfg", {0: {"max_batches": 1}})
    rewrite(base / "obj.data", "classes = 3", "classes = 80")
    assert "obj.data:1: warning" in cli("eval", base / "obj.data", *TINY).err
    (base / "valid.txt").unlink()
    words = "detector", "train", base / "obj.data", base / "tiny.cfg"
    assert "found no file" in cli(*words, "-map", status=1).err
    cli(*words)


@pytest.mark.parametrize("progressive", [0, 1])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(base, progressive):
    image = cv2.imread(str(base / "images/shapes1.png"))
    whole = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_PROGRESSIVE, progressive])[1]
    rewrite(base / "train.txt", "shapes1.png", "shapes1.jpg")
    whole[:-2].tofile(base / "images/shapes1.jpg")
    assert (read_image(base / "images/shapes1.jpg") == cv2.imdecode(whole, 1)).all()
    whole[:-200].tofile(base / "images/shapes1.jpg")
    assert any("cut short" in each.message for each in dk.check(TINY[0], data=base / "obj.data"))


def test_a_class_is_not_read_from_the_folders_above():
    for n, folder in enumerate(["Cat", "Dog", "photos"], 1):
        photo(n, f"classification/{folder}", "education.png" if n == 2 else None)
    write("classification/a.names", "cat\ndog")
    write("classification/a.data", "train = t.txt\nvalid = photos\nlabels = a.names")
    write("classification/t.txt", "Cat/s1.png\nDog/education.png")
    dataset = Dataset.of("classification/a.data")
    assert dataset.load("train", detects=False).rows[:, 0].tolist() == [0, 1]
    with pytest.raises(dk.DarknetError, match="no class name"):
        dataset.load("valid", detects=False)


@pytest.mark.parametrize("inside", ["", "unpacked/"])
def test_class_folders(inside):
    for n, folder in enumerate(["train/bus", "train/train", "val/bus", "val/train"], 1):
        photo(n, f"set/{inside}{folder}")
    dataset = Dataset.of("set")
    assert dataset.classes.names == ["bus", "train"]
    for data in (dataset, Dataset.of(dk.convert("set", "out").data)):
        assert data.load("valid", detects=False).rows[:, 0].tolist() == [0, 1]
    assert Dataset.of(f"set/{inside}train").classes.names == ["bus", "train"]
    with pytest.raises(dk.DarknetError, match="no boxes"):
        dataset.load("train")


def test_coco_scores_images_of_one_name_and_the_annotation_0(cli):
    files = {n: f"day{n}/a.png" for n in TRAIN}
    for n in TRAIN:
        photo(n, f"set/valid/day{n}", "a.png")
    write("set/valid/a.json", coco(files))
    cli("eval", "set", *TINY, "--coco", "set/valid/a.json", "--json", "out.json")
    assert json.loads(Path("out.json").read_text())["map50"] > 0.999


def test_convert_counts_the_boxes_that_it_clips(cli):
    roboflow_voc()
    rewrite(Path("set/train/s1.xml"), "<ymin>", "<ymin>-")
    assert "s1.xml: warning: clipped 1 box" in cli("convert", "set", "-o", "out").err
    assert "its own split" in cli("convert", "set", "-o", "out", "--valid", 0.5, status=2).err


def test_a_box_without_a_class_is_refused():
    shutil.copy(BASE / "images/shapes1.png", ".")
    shape = {"label": " ", "points": [[10, 12], [50, 60]], "shape_type": "rectangle"}
    Path("a.json").write_text(json.dumps({"shapes": [shape], "imagePath": "shapes1.png"}))
    with pytest.raises(dk.DarknetError, match="a.json: error: a box of shapes1.png has no class"):
        Dataset.of("a.json")
