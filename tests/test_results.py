"""`Detections`, the choice of classes, tiles, and the files that are made of results."""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BASE, ROOT, SCENE, TINY, assert_close, assert_same_detections, write_video

import darknet_py as dk
from darknet_py.datasets.dataset import Dataset
from darknet_py.datasets.labels import read_labels
from darknet_py.datasets.shapes import generate
from darknet_py.training.validation import validate
from darknet_py.vision import tiles

PETS = [[10, 20, 50, 80], [-10, 0, 30, 40], [120, 0, 130, 9]], [0.5, 0.9, 0.3], [1, 0, 0]


@pytest.fixture(scope="module")
def detector():
    return dk.Detector(*TINY)


@pytest.fixture
def pets():
    return dk.Detections.from_xyxy(*PETS, (100, 100), ["cat", "dog"])


def test_building_filtering_and_clipping(pets):
    assert pets.names == ["cat", "dog", "cat"] and json.dumps(pets.names)
    for dogs in (
        pets[pets.names == "dog"],
        pets[pets.names != "cat"],
        pets.named("Dog"),
        pets["dog"],
    ):
        assert_close(dogs.xyxy, [[10, 20, 50, 80]], 1e-5)
    assert_close(pets.clipped().xyxy, [[0, 0, 30, 40], [10, 20, 50, 80]], 1e-5)
    with pytest.raises(dk.DarknetError, match="no class 'dgo'"):
        pets.named("dgo")
    with pytest.raises(dk.DarknetError, match="a single False"):
        pets[pets.names == ["dog"]]
    none = dk.Detections.from_xyxy([], [], [], (100, 100), ["cat"])
    assert len(none[none.names == "cat"].clipped() + none) == 0


@pytest.mark.parametrize(
    "columns",
    [([[0, 0, 1, 1]], [1, 1], [0]), ([[0, 0, 1, 1]], [1], [2]), ([[5, 5, 1, 1]], [1], [0])],
)
def test_columns_that_do_not_fit(columns):
    with pytest.raises(dk.DarknetError):
        dk.Detections.from_xyxy(*columns, (9, 9), ["cat", "dog"])


def test_joined_classes_meet_by_name(pets):
    other = dk.Detections.from_xyxy(
        [[0, 0, 5, 5]] * 2, [0.7, 1], [0, 1], (100, 100), ["dog", "owl"]
    )
    joined = pets + other
    assert joined.names == ["owl", "cat", "dog", "dog", "cat"]
    assert joined.class_id.tolist() == [2, 0, 1, 1, 0]
    with pytest.raises(dk.DarknetError, match="one size"):
        pets + dk.Detections.from_xyxy(*PETS, (200, 100), ["cat", "dog"])


def test_records_text_and_supervision(pets):
    first = {
        "name": "cat",
        "class_id": 0,
        "confidence": 0.9,
        "x1": -10,
        "y1": 0,
        "x2": 30,
        "y2": 40,
    }
    assert json.loads(json.dumps(pets.records()))[0] == pytest.approx(first, abs=1e-4)
    assert repr(pets).splitlines()[:2] == ["3 found", "  cat: 90% at -10,0 to 30,40"]
    assert repr(dk.Detections.join([pets] * 10)).endswith("and 10 more")
    theirs = pets.to_supervision()
    assert list(theirs["class_name"]) == pets.names and np.array_equal(theirs.xyxy, pets.xyxy)


def test_a_notebook_shows_the_picture(detector, monkeypatch):
    image = cv2.imread(str(SCENE))
    assert detector(image).picture is None and detector(image)._repr_png_() is None
    from_file = detector(SCENE)._repr_png_()
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    assert pickle.loads(pickle.dumps(detector(image)))[:]._repr_png_() == from_file
    assert np.array_equal(
        cv2.imdecode(np.frombuffer(from_file, "u1"), 1), dk.draw(image, detector(image))
    )


def test_chosen_classes_and_one_class_for_each_object(detector, cli):
    every = detector(SCENE, 0.001)
    assert_same_detections(
        detector(SCENE, 0.001, classes=["WEDGE", 0]), every.named("disc", "wedge")
    )
    single = detector(SCENE, 0.001, agnostic_nms=True)
    assert len(single) == len(single.best_classes()) <= len(every.best_classes()) < len(every)
    printed = cli("detect", *TINY, SCENE, "--classes", "disc, 2", "--agnostic-nms").out
    assert "disc" in printed and "wedge" in printed and "block" not in printed
    assert "did you mean disc?" in cli("detect", *TINY, SCENE, "--classes", "disk", status=1).err


def test_another_size_is_the_edited_model(cli):
    dk.edit(TINY[0], "wide.cfg", weights=TINY[1], size=(160, 96))
    expected = dk.Detector("wide.cfg", "wide.weights")(SCENE)
    found = dk.Detector(*TINY, size=(160, 96))(SCENE)
    assert_same_detections(found, expected)
    assert found.names == expected.names
    assert "try 96x96" in cli("detect", "shapes", SCENE, "--size", "100", status=1).err


def test_crops(cli, detector):
    Path("odd.names").write_text("../up\na/b\nA/B\n")
    cli("detect", *TINY, SCENE, write_video("v.avi", 2), "--crops", "crops", "--names", "odd.names")
    assert sorted(os.listdir()) == ["crops", "odd.names", "v.avi"] and len(os.listdir("crops")) == 3
    left, top, right, bottom = detector(SCENE).clipped().xyxy[0]
    (first,) = Path("crops").glob("*/scene_1.png")
    part = cv2.imread(str(SCENE))[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))]
    assert np.array_equal(cv2.imread(str(first)), part) and list(Path().rglob("v-000002_1.jpg"))


@pytest.mark.parametrize("out", ["labelled", "photos"])
def test_labels_open_as_a_dataset_and_corrections_are_kept(cli, out):
    shutil.copytree(BASE / "images", "photos", ignore=shutil.ignore_patterns("*.txt"))
    words = "detect", *TINY, "photos", "--labels", out, "--classes", "wedge,disc"
    cli(*words)
    assert Path(out, "classes.txt").read_text() == "wedge\ndisc\n"
    assert dk.evaluate(out, *TINY, split="all").map50 == 1
    Path(out, "shapes1.txt").write_text("")
    Path(out, "shapes2.txt").write_text("0 .5 .5 .1 .1\n")
    assert "kept 2 label files" in cli(*words).err
    assert [len(read_labels(f"{out}/shapes{n}.txt").rows) for n in (1, 2)] == [0, 1]
    assert "classes.txt: error" in cli(*words[:-1], "disc", status=1).err


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(32, 900))
def test_tiles_cover_the_image_and_overlap(width, height, side):
    grid = np.array(tiles.windows((width, height), (side, side)))
    assert [*grid[0, 0, :2], *grid[-1, -1, 2:]] == [0, 0, width, height]
    assert (grid[..., 2:] - grid[..., :2] == np.minimum((width, height), side)).all()
    assert (grid[:, :-1, 2] - grid[:, 1:, 0] >= tiles.OVERLAP * side - 1).all()


@given(
    st.integers(0, 900),
    st.integers(0, 700),
    st.integers(30, 900),
    st.integers(30, 700),
    st.booleans(),
)
def test_an_object_on_any_seams_is_one_box(left, top, width, height, seen_whole):
    box = np.array([left, top, min(left + width, 1000), min(top + height, 800)], np.float32)

    def look(window, sees=True):
        part = np.clip(box, np.tile(window[:2], 2), np.tile(window[2:], 2)) - np.tile(window[:2], 2)
        count = int(sees and (part[2:] > part[:2]).all())
        columns = np.float32([part])[:count], np.float32([0.9])[:count], np.zeros(count, np.intp)
        return tiles.Sightings.of(*columns, window, (1000, 800))

    rows = [[look(window) for window in row] for row in tiles.windows((1000, 800), (300, 300))]
    merged = tiles.merge(rows, look((0, 0, 1000, 800), seen_whole), (300, 300), agnostic=False)
    assert merged.corners.tolist() == [pytest.approx(box, abs=0.01)]
    assert merged.confidence[0] == pytest.approx(0.9, abs=0.01)


def test_training_suggests_no_tiles(caplog):
    data = generate(Path("large"), 0, 1, (3000, 2400), sides=(25, 30))
    net, split = dk.Darknet("shapes"), Dataset.of(data).load("valid")
    validate(net, split, list("abcde"), "cpu", 0.5)
    assert "--tile" not in caplog.text
    dk.evaluate(data, net, names=data.with_suffix(".names"))
    assert "--tile" in caplog.text


def test_tiles_find_what_the_whole_image_hides(cli, caplog):
    data = generate(Path("large"), 0, 1, (1600, 1200), sides=(25, 60))
    (image,) = Path("large/images").glob("*.jpg")
    plain = dk.Detector("shapes")
    plain(cv2.resize(cv2.imread(str(ROOT / "data/shapes.jpg")), (4000, 3000)))
    assert "--tile" not in caplog.text
    plain([np.zeros((3000, 4000, 3), np.uint8)] * 2)
    assert caplog.text.count("--tile") == 1
    tiled = dk.Detector("shapes", tile=True)
    truths = len(read_labels(str(image.with_suffix(".txt"))).rows)
    assert dk.evaluate(data, tiled).recall == 1 > dk.evaluate(data, plain).recall
    assert len(tiled(image, 0.6)) == truths
    assert f"{truths} found" in cli("detect", "shapes", "--tile", image, "--threshold", 0.6).out
    cli("eval", data, "shapes", "--tile", "300x200", "--json", "r.json")
    assert json.loads(Path("r.json").read_text())["map50"] > dk.evaluate(data, plain).map50
    assert_same_detections(dk.Detector("shapes", tile=2000)(image, 0.01), plain(image, 0.01))


def test_two_images_of_one_name_never_share_labels(cli):
    for name, number in {"a/1.png": 1, "b/1.png": 2, "b/1.bmp": 3}.items():
        os.makedirs(name[0], exist_ok=True)
        cv2.imwrite(name, cv2.imread(str(BASE / f"images/shapes{number}.png")))
    cli("detect", *TINY, "a", "--labels", "all")
    first = Path("all/1.txt").read_text()
    printed = cli("detect", *TINY, "b/1.png", "--labels", "all", status=1)
    assert "all/1.png: error" in printed.err and Path("all/1.txt").read_text() == first
    printed = cli("detect", *TINY, "b", "--labels", "b", "--json", "r.json", status=1)
    assert "those of b/1.bmp" in printed.err and json.loads(Path("r.json").read_text())
