"""Darknet's own command lines."""

import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from support import set_keys, write_video

import darknet_py as dk
from darknet_py.cli.darknet import train as darknet_train

MODEL = "obj.data tiny.cfg tiny.weights"


@pytest.fixture
def darknet(cli, base, monkeypatch):
    monkeypatch.chdir(base)

    def run(line, stdin="", status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin))
        printed = cli(*line.split(), status=status)
        return printed.err if status else printed.out

    return run


def test_the_usual_custom_training_sequence(darknet):
    set_keys("tiny.cfg", {0: {"max_batches": 20, "steps": "16,18"}})
    printed = darknet("detector calc_anchors obj.data -num_of_clusters 6 -width 96 -height 64")
    assert (
        f"anchors = {Path('anchors.txt').read_text()}" in printed
        and "counters_per_class = " in printed
    )
    darknet("partial tiny.cfg tiny.weights tiny.conv.8 8")
    printed = darknet("detector train obj.data tiny.cfg tiny.conv.8 -dont_show -map -gpus 0")
    assert re.search(
        r"^ 20: [\d.]+, [\d.]+ avg loss, [\d.]+ rate, [\d.]+ seconds, 40 images, [\d.]+ hours left$",
        printed,
        re.M,
    )
    assert "mean_average_precision (mAP@0.50) = " in printed and Path("chart.png").exists()

    printed = darknet(
        "detector map obj.data tiny.cfg backup/tiny_best.weights -points 11 -iou_thresh 0.3"
    )
    assert re.search(
        r"class_id = 0, name = disc, ap = [\d.]+%   \t \(TP = \d+, FP = \d+\)", printed
    )
    assert re.search(r"mean average precision \(mAP@0.30\) = [\d.]+, or [\d.]+ %", printed)
    line = "detector test obj.data tiny.cfg backup/tiny_final.weights -dont_show -ext_output -thresh 0.05 -out r.json"
    printed = darknet(line, Path("valid.txt").read_text())
    assert printed.count("Enter Image Path: ") == 7 and printed.count("Predicted in") == 6
    assert re.search(
        r"^\w+: \d+%\t\(left_x: [ \d-]{4}   top_y: [ \d-]{4}   width: [ \d]{4}   height: [ \d]{4}\)$",
        printed,
        re.M,
    )
    assert [each["filename"] for each in json.loads(Path("r.json").read_text())] == Path(
        "valid.txt"
    ).read_text().split()


def test_training_continues_from_seen(darknet):
    set_keys("tiny.cfg", {0: {"max_batches": 4}})
    darknet("detector train obj.data tiny.cfg")
    first = Path("backup/tiny_final.weights").read_bytes()
    assert "nothing is left to do" in darknet(
        "detector train obj.data tiny.cfg backup/tiny_last.weights", status=1
    )
    assert darknet("detector train obj.data tiny.cfg backup/tiny_last.weights -clear").startswith(
        " 1:"
    )
    assert Path("backup/tiny-earlier-1/tiny_final.weights").read_bytes() == first
    for iterations, tag in (6, "last"), (8, "final"):
        set_keys("tiny.cfg", {0: {"max_batches": iterations}})
        assert darknet(f"detector train obj.data tiny.cfg backup/tiny_{tag}.weights").startswith(
            f" {iterations - 1}:"
        )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_several_gpus_mean_one_process_each_and_a_signal_reaches_them(base, number):
    """Without GPUs, the two workers meet through gloo."""
    set_keys(base / "tiny.cfg", {0: {"max_batches": 100_000, "batch": 4}})
    words = [
        sys.executable,
        "-m",
        "darknet_py",
        *f"detector train {MODEL} -clear -gpus 0,1".split(),
    ]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        words, cwd=base, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, **options
    ) as launcher:
        next(line for line in launcher.stdout if line.startswith(" 3:"))
        workers = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
        launcher.send_signal(number)
        _, said = launcher.communicate(timeout=60)
    assert launcher.returncode == 130 and "Traceback" not in said, said
    assert len(workers) == 2 and not any(os.path.exists(f"/proc/{each}") for each in workers)
    stopped = int(re.search(r"stopped after iteration (\d+)", said)[1])
    assert dk.Darknet(base / "tiny.cfg", base / "backup/tiny_last.weights").seen == 4 * stopped


def test_detect_prints_from_left_to_right(darknet):
    lefts = re.findall(
        r"left_x: +(-?\d+)", darknet("-i 0 detect tiny.cfg tiny.weights scene.png -ext_output")
    )
    assert list(map(int, lefts)) == sorted(
        round(x) for x in dk.Detector("tiny.cfg", "tiny.weights")("scene.png").xyxy[:, 0]
    )
    assert cv2.imread("predictions.jpg") is not None
    assert "Predicted in" in darknet("detect tiny.cfg tiny.weights", "scene.png\r\n")


def test_a_bad_path_on_stdin_does_not_stop_the_rest(darknet):
    assert "gone.png" in darknet(
        f"detector test {MODEL} -out r.json", "gone.png\nscene.png\n", status=1
    )
    assert len(json.loads(Path("r.json").read_text())) == 1


def test_save_labels_spares_existing_ones(darknet):
    before = Path("images/shapes1.txt").read_bytes()
    darknet(f"detector test {MODEL} -save_labels -letter_box", "images/shapes1.png\nscene.png\n")
    assert Path("images/shapes1.txt").read_bytes() == before
    assert re.fullmatch(r"(\d( [01]\.\d{4}){4}\n){4,6}", Path("scene.txt").read_text())


def test_valid(darknet):
    darknet(f"detector valid {MODEL}")
    assert len(os.listdir("results")) == 3
    assert re.match(
        r"shapes1( \d+\.\d{6}){5}\n", Path("results/comp4_det_test_disc.txt").read_text()
    )
    with open("obj.data", "a") as data:
        data.write("eval = coco\n")
    darknet(f"detector valid {MODEL}")
    assert list(json.loads(Path("results/coco_results.json").read_text())[0]) == [
        "image_id",
        "category_id",
        "bbox",
        "score",
    ]


def test_demo(darknet):
    printed = darknet(
        f"detector demo {MODEL} {write_video('in.avi')} -dont_show -out_filename out.avi"
    )
    assert (
        printed.count("AVG_FPS") == cv2.VideoCapture("out.avi").get(cv2.CAP_PROP_FRAME_COUNT) == 6
    )


@pytest.mark.parametrize(
    "line",
    [f"detector demo {MODEL} -mjpeg_port", f"detector test {MODEL} -thres", "detector recall"],
)
def test_what_is_not_served_is_refused_by_name(darknet, line):
    assert line.split()[-1] in darknet(line, status=2)


def test_a_long_run_restarts_from_a_numbered_checkpoint(darknet, monkeypatch):
    set_keys("tiny.cfg", {0: {"max_batches": 500200}})
    with open("obj.data", "a") as data:
        data.write("saveweights = 2\n")
    monkeypatch.setattr(
        darknet_train.tqdm,
        "write",
        lambda text, **_: text.startswith(" 5:") and signal.raise_signal(signal.SIGINT),
    )
    darknet("detector train obj.data tiny.cfg", status=130)
    Path("backup/tiny_416.cfg").touch()
    darknet("detector train obj.data tiny.cfg backup/tiny_2.weights", status=130)
    assert all(
        map(
            os.path.exists,
            [
                "chart.png",
                "backup/tiny_2.weights",
                "backup/tiny_416.cfg",
                "backup/tiny-earlier-1/tiny_4.weights",
            ],
        )
    )


def test_a_powershell_list_on_stdin(darknet, cli, monkeypatch):
    Path("list.txt").write_text("scene.png\r\nimages\\shapes1.png\r\n", "utf-16")
    with open("list.txt") as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert cli("detector", "test", *MODEL.split()).out.count("Predicted in") == 2
