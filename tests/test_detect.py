"""`Detector` and `detect`, on good days and bad."""

import json
import os
import resource
import shutil
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import (
    BASE,
    ROOT,
    SCENE,
    TINY,
    assert_close,
    assert_same_detections,
    run_python,
    write_video,
)

import darknet_py as dk
from darknet_py import extras
from darknet_py.vision import fonts

IMAGES = sorted((BASE / "images").glob("*.png"))


@pytest.fixture(scope="module")
def detector():
    return dk.Detector(*TINY, device="cpu")


def test_result_is_in_pixels_and_best_first(detector):
    found = detector(SCENE)
    height, width = cv2.imread(str(SCENE)).shape[:2]
    assert len(found) == 5 and found.confidence.tolist() == sorted(found.confidence, reverse=True)
    assert_close(
        (found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2, found.relative[:, :2] * (width, height), 1e-5
    )
    assert set(found.names) == set((BASE / "tiny.names").read_text().split())
    assert len(found[found.class_id == 0]) == found.class_id.tolist().count(0)
    assert detector(SCENE, threshold=0.005).confidence.min() < 0.2
    assert detector(SCENE, threshold=1).xyxy.shape == (0, 4)


def test_paths_arrays_and_batches_agree(detector):
    image, expected = cv2.imread(str(SCENE)), detector(SCENE)
    strided = np.repeat(image, 2, 1)[:, ::2]
    alone = [
        detector(each)
        for each in (str(SCENE), image, strided, cv2.cvtColor(image, cv2.COLOR_BGR2BGRA))
    ]
    for found in [*alone, *detector([SCENE, image]), *detector(np.stack([image] * 2))]:
        assert_same_detections(found, expected)
    grey = image[..., 0]
    assert_same_detections(detector(grey), detector(np.dstack([grey] * 3)))


@pytest.mark.parametrize(
    "source",
    [
        None,
        np.zeros((8, 8, 3)),
        np.zeros((0, 8, 3), np.uint8),
        np.zeros((3, 8, 8), np.uint8),
        BASE / "images",
        "missing.jpg",
        b"scene.png",
    ],
)
def test_what_is_not_an_image_is_refused(detector, source):
    with pytest.raises(dk.DarknetError):
        detector(source)


@pytest.mark.parametrize("engine", ["native", "torch", "openvino"])
def test_one_detector_serves_several_threads(engine):
    detector = dk.Detector(*TINY, engine=engine)
    expected = [detector(image) for image in IMAGES]
    with ThreadPoolExecutor(6) as pool:
        for found, alone in zip(pool.map(detector, IMAGES * 20), expected * 20, strict=True):
            assert_same_detections(found, alone)


def test_stream_is_ordered_and_reads_only_a_little_ahead(detector):
    taken = []

    def endless():
        while True:
            taken.append(IMAGES[len(taken) % 6])
            yield taken[-1]

    for number, (frame, found) in zip(range(30), detector.stream(endless()), strict=False):
        assert found.origin.name == str(IMAGES[number % 6]) and frame.ndim == 3
        assert len(taken) < number + 10 + os.cpu_count()


def test_stream_raises_for_an_unreadable_file_after_the_rest(detector):
    done = []
    with pytest.raises(dk.DarknetError, match="gone.png"):
        done.extend(detector.stream(["gone.png", *IMAGES]))
    assert len(done) == 6


def test_folder_with_a_bad_file_and_clashing_names(cli):
    for folder in ("données", "지단"):
        Path(folder).mkdir()
        shutil.copy(SCENE, f"{folder}/a 1.png")
    Path("données/0.jpg").write_text("<html>")
    Path("données/cut.png").write_bytes(SCENE.read_bytes()[:300])
    printed = cli("detect", *TINY, "données", "--out", "out", "지단", "--json", "r.json", status=1)
    assert "0.jpg: error" in printed.err and "cut.png: error" in printed.err
    assert sorted(os.listdir("out")) == ["a 1-2.png", "a 1.png"]
    records = json.loads(Path("r.json").read_text("utf-8"))
    assert [(r["frame_id"], r["filename"]) for r in records] == [
        (1, "données/a 1.png"),
        (2, "지단/a 1.png"),
    ]
    assert list(records[0]["objects"][0]) == [
        "class_id",
        "name",
        "relative_coordinates",
        "confidence",
    ]


def test_outputs_never_replace_inputs(cli, base):
    before = (base / "scene.png").read_bytes()
    for flags in (["--out", base], ["--json", base / "scene.png"]):
        assert "overwrite" in cli("detect", *TINY, base / "scene.png", *flags, status=1).err
    assert "overwrite" in cli("detect", *TINY, "--json", base / "scene.png", SCENE, status=1).err
    shutil.copy(SCENE, "predictions.jpg")
    cli("detect", *TINY, "predictions.jpg")
    assert (base / "scene.png").read_bytes() == Path("predictions.jpg").read_bytes() == before


def test_a_huge_image_is_refused_by_its_header(detector):
    png = bytearray(SCENE.read_bytes())
    png[16:24] = struct.pack(">II", 30_000, 30_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    Path("huge.png").write_bytes(png)
    with pytest.raises(dk.DarknetError, match="170,000,000 pixels"):
        detector("huge.png")


@pytest.mark.parametrize("output", [["--json", "kept/r.json"], ["--out", "kept"]])
def test_a_full_disk_damages_nothing(detector, output):
    Path("kept").mkdir()
    for name in ("r.json", "a.mp4"):
        Path("kept", name).write_text("earlier")

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    result = run_python(
        "-m",
        "darknet_py",
        "detect",
        *TINY,
        write_video("a.avi", 40),
        *output,
        "--overwrite",
        preexec_fn=small_disk,
    )
    assert (
        result.returncode == 1
        and "cannot write" in result.stderr
        and "Traceback" not in result.stderr
    )
    assert [file.read_text() for file in Path("kept").iterdir()] == ["earlier"] * 2


def test_a_closed_pipe_is_quiet():
    command = [sys.executable, "-m", "darknet_py", "summary", "yolov4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_short_messages(cli, monkeypatch):
    Path("file").touch()
    assert "cannot write" in cli("detect", *TINY, SCENE, "--out", "file/out", status=1).err
    assert "no display" in cli("detect", *TINY, SCENE, "--show", status=1).err
    assert "not a model by itself" in cli("export", "yolov9", "-o", "a.onnx", status=1).err
    assert "then the cfg, then the weights" in cli("detect", *TINY[::-1], SCENE, status=1).err
    assert "use `detect`" in cli("classify", *TINY, SCENE, status=1).err
    assert "then a source" in cli("detect", "shapes", status=2).err
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    assert '".[onnx]"' in cli("export", *TINY, "-o", "a.onnx", status=1).err


def test_labels_in_other_scripts(detector, monkeypatch, caplog):
    image = cv2.resize(cv2.imread(str(SCENE)), None, fx=5, fy=5)

    def drawn(name):
        return dk.draw(image, dk.Detector(*TINY, names=[name] * 3)(image))

    assert not np.array_equal(drawn("кот"), drawn("пёс")) and not np.array_equal(
        drawn("кот"), drawn("???")
    )
    assert np.array_equal(drawn("dont_show_me"), image)
    monkeypatch.setattr(fonts, "FOLDERS", ())
    assert not np.array_equal(drawn("𓃠"), drawn("?")) and "no installed font" in caplog.text


def test_the_bundled_model(cli):
    found = dk.Detector("shapes")(ROOT / "data/shapes.jpg")
    assert set(found.names) == {"circle", "square", "triangle", "star", "cross"}
    assert f"{len(found)} found" in cli("detect", "shapes", ROOT / "data/shapes.jpg").out
    assert cv2.imread("predictions.jpg") is not None
    assert (ROOT / "weights/shapes.weights").stat().st_size < 1_500_000


@pytest.mark.parametrize("name", ["a#1.png", "a?1.png", "a b.png"])
@pytest.mark.parametrize(
    "start", ["file://{}/", "FILE://localhost{}/", "file:///{}/", "file://./", "file://"]
)
def test_a_file_address_as_people_type_it(detector, start, name):
    cv2.imwrite(name, cv2.imread(str(SCENE)))
    assert len(detector(start.format(os.getcwd()) + name)) == len(detector(SCENE)) > 0


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_matrix_is_a_grey_image(detector):
    grey = cv2.imread(str(SCENE), cv2.IMREAD_GRAYSCALE)
    assert_same_detections(detector(np.asmatrix(grey), 0.01), detector(grey, 0.01))
