"""Darknet's own command lines."""

import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
import torch
from support import BASE, SCENE, TINY, set_keys, write_video

import darknet_py as dk
from darknet_py.cli.darknet import parser as darknet_parser
from darknet_py.cli.darknet import score as darknet_score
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
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without GPUs")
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


def test_demo_writes_json_and_numbered_frames_and_spares_other_pictures(darknet):
    line = f"detector demo {MODEL} {write_video('in.avi')} -prefix out/f -json_file_output r.json"
    darknet(line)
    records = json.loads(Path("r.json").read_text())
    assert [each["frame_id"] for each in records if each["objects"]] == [1, 2, 3, 4, 5, 6]
    assert sorted(os.listdir("out")) == [f"f_0000000{number}.jpg" for number in range(1, 7)]
    drawn = Path("out/f_00000001.jpg").read_bytes()
    assert "%" not in darknet(f"{line} -dontdraw_bbox")
    assert Path("out/f_00000001.jpg").read_bytes() != drawn
    assert json.loads(Path("r.json").read_text()) == records
    Path("out/f_00000004.jpg").write_bytes(b"a photograph")
    assert "f_00000004.jpg" in darknet(line, status=1)


def test_benchmark_repeats_the_first_frame_and_a_time_limit_ends_a_demo(darknet):
    line = f"detector demo {MODEL} {write_video('in.avi')}"
    printed = darknet(f"{line} -benchmark -json_file_output r.json")
    assert printed.count("AVG_FPS") == 6 and "%" not in printed
    first, *_, last = json.loads(Path("r.json").read_text())
    assert last["frame_id"] == 6 and first["objects"] == last["objects"] != []
    assert darknet(f"{line} -dont_show -time_limit_sec 1e-9").count("AVG_FPS") == 1


@pytest.mark.parametrize(
    "line, named",
    [
        (f"detector demo {MODEL} a.avi -mjpeg_port 8090", "-mjpeg_port"),
        (f"detector demo {MODEL} a.avi -json_port 8070", "-json_port"),
        (f"detector demo {MODEL} a.avi -avgframes 5", "-avgframes"),
        (f"detector test {MODEL} -thres 0.5 scene.png", "did you mean -thresh?"),
        ("detect tiny.cfg tiny.weights scene.png -ext_output --json r.json", "--json"),
        ("detector draw", "draw"),
    ],
)
def test_what_is_not_served_is_refused_by_name(darknet, line, named):
    assert named in darknet(line, status=2)


@pytest.mark.parametrize(
    "line, ignored",
    [
        (f"-thresh .5 detector -i -1 test {MODEL} [] scene.png", "-dont-show"),
        (f"detector test {MODEL} scene.png -dont_show []", "result.txt"),
        (f"detector test {MODEL} scene.png []", "-thres 0.5"),
        (f"detector test {MODEL} scene.png []", "-thresh"),
        (f"detector test {MODEL} scene.png -thresh 0.3 []", "-thresh 0.6"),
        (f"detector test {MODEL} [] scene.png", "-out_filename a.avi"),
        (f"[] detector map {MODEL}", "-verbose"),
        (f"detector valid {MODEL} []", "-gpus 0"),
        (f"detector demo {MODEL} [] 1", "-h 720"),
        (f"detector demo {MODEL} a.avi []", "-avgframes 1"),
        ("detector train obj.data tiny.cfg -map []", "0.5"),
        ("detector train obj.data tiny.cfg [] tiny.weights", "-show_imgs"),
        ("classifier train obj.data tiny.cfg []", "-chart chart.png"),
        ("detector calc_anchors obj.data -width 96 -height 64 []", "-show"),
        ("detect tiny.cfg tiny.weights scene.png -ext_output []", "--dont_show"),
        ("detect tiny.cfg tiny.weights scene.png -ext_output []", "\u2013dont_show"),
        ("-i 0 partial tiny.cfg tiny.weights tiny.conv.8 8 --overwrite []", "extra"),
    ],
)
def test_what_has_no_effect_draws_one_warning(monkeypatch, line, ignored):
    warnings = []
    monkeypatch.setattr(
        darknet_parser.log, "warning", lambda text, *args: warnings.append(text % args)
    )
    typed, plain = (line.replace("[]", words).split() for words in (ignored, ""))
    assert darknet_parser.recognises(typed)
    with_it, without = (vars(darknet_parser.parse(words)) for words in (typed, plain))
    assert with_it | {"run": None} == without | {"run": None}
    assert len(warnings) == 1 and f"ignoring {ignored}: " in warnings[0]


def test_flags_may_stand_before_the_verb_and_a_line_may_end_as_on_windows(darknet, cli):
    words = f"-thresh 0.9 detector -ext_output test {MODEL} scene.png".split()
    printed = cli(*words, "-dont_show\r", "\r")
    expected = dk.Detector("tiny.cfg", "tiny.weights")("scene.png", 0.9)
    assert printed.out.count("left_x") == len(expected) > 0 and "warning" not in printed.err


@pytest.mark.usefixtures("no_gpu")
def test_flags_that_do_not_apply_to_this_model_or_machine(darknet, cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    printed = cli(*f"detector test {MODEL} scene.png -dont_show -hier 0.7 -i 1".split())
    assert "ignoring -hier" in printed.err and "GPU 1" in printed.err and "disc: " in printed.out
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert darknet_parser.parse(f"detector train {MODEL} -gpus 1".split()).device == "cuda:1"


def test_detect_takes_its_names_through_coco_data(darknet):
    Path("cfg").mkdir()
    Path("cfg/coco.data").write_text("classes= 80\ntrain = /gone.txt\nnames = cfg/coco.names\n")
    Path("cfg/coco.names").write_text("ball\nbrick\ncone\n")
    line = "detect tiny.cfg tiny.weights scene.png"
    assert "ball: " in darknet(f"{line} -dont_show") and "disc: " in darknet(line)
    Path("tiny.names").rename("other.names")
    assert "ball: " in darknet(line)
    Path("cfg/coco.names").write_text("person\nbicycle\n")
    assert "disc: " in darknet(f"{line} -dont_show")


def test_recall_counts_boxes_of_any_class(darknet, cli):
    labels = Path("images/shapes1.txt")
    rows = [f"0 {row[2:]}" for row in labels.read_text().splitlines()]
    labels.write_text("\n".join([*rows, "1 0.5 0.5 0.99 0.01"]))
    lines = re.findall(
        r"^ +(\d) +(\d+) +(\d+)\tRPs/Img: [\d.]+\tIOU: [\d.]+%\tRecall:([\d.]+)%$",
        cli("detector", "recall", *MODEL.split()).err,
        re.M,
    )
    assert len(lines) == 6 and lines[-1] == ("5", "18", "19", "94.74")


@pytest.mark.parametrize(
    "stems, ids",
    [
        ("000139 42_1", [139, 42]),
        ("COCO_val2014_000139 COCO_val2014_000042", [139, 42]),
        ("2007_000027 2007_000032", [27, 32]),
        ("a_1 b_1", ["a_1", "b_1"]),
    ],
)
def test_valid_numbers_images_as_darknet_unless_two_would_be_one(stems, ids):
    images = [f"val_2017/{stem}.jpg" for stem in stems.split()]
    assert [darknet_score._image_ids(images)[image] for image in images] == ids


def test_the_training_log_has_each_save_and_the_whole_map_block(darknet, cli):
    set_keys("tiny.cfg", {0: {"max_batches": 4, "learning_rate": 1e-6}})
    with open("obj.data", "a") as data:
        data.write("savelast = 2\nsaveweights = 4\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = f"-clear -map -thresh 0.9 -iou_thresh 0.6 -mjpeg_port {taken.getsockname()[1]}"
        printed = cli(*f"detector train {MODEL} {flags}".split())
    assert "cannot serve" in printed.err and "New best mAP!" in printed.out
    saved = re.findall(r"^Saving weights to backup.tiny_(\w+).weights$", printed.err, re.M)
    assert saved == ["last", "best", "last", "4", "final"]
    line = "detector map obj.data tiny.cfg backup/tiny_final.weights -thresh 0.9 -iou_thresh 0.6"
    block = darknet(line)
    assert "conf_thresh = 0.90" in block and block in printed.out


def test_map_epochs_sets_how_often_training_validates(darknet):
    set_keys("tiny.cfg", {0: {"max_batches": 103}})
    with open("tiny.weights", "r+b") as weights:
        weights.seek(12)
        weights.write((2 * 99).to_bytes(8, "little"))  # images seen, at 2 to an iteration
    printed = darknet(f"detector train {MODEL} -map -mAP_epochs 34")  # of 3 iterations
    assert re.findall(r"(\d+): .* hours left\n\n calculation mAP", printed) == ["102", "103"]


def test_a_pipe_that_claims_to_be_seekable_is_answered_line_by_line(darknet, cli, monkeypatch):
    class WindowsPipe(io.TextIOWrapper):
        def seekable(self):
            return True

        def readline(self):
            answered.append(Path("predictions.jpg").exists())
            return super().readline()

    answered = []
    reading, writing = os.pipe()
    os.write(writing, b"scene.png\n")
    os.close(writing)
    with WindowsPipe(open(reading, "rb")) as pipe:
        monkeypatch.setattr("sys.stdin", pipe)
        cli("detector", "test", *MODEL.split(), "-dont_show")
    assert answered == [False, True]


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


def test_our_flags_take_one_dash_or_two(cli):
    for flag in ("-overwrite", "--overwrite"):
        Path("part").write_text("a user's")
        cli("partial", *TINY, "part", 3, flag)
        assert Path("part").stat().st_size > 100
        assert "disc" in cli("detect", *TINY, SCENE, flag).out


def test_a_misspelt_option_of_our_detect_is_no_darknet_flag(cli):
    assert "--thresh" in cli("detect", *TINY, SCENE, "--thresh", 0.9, status=2).err


def test_an_empty_value_does_not_take_the_next_word(cli):
    shutil.copy(SCENE, "keep.png")
    printed = cli(
        "detector", "test", BASE / "obj.data", *TINY, "-out", "", "keep.png", "-overwrite"
    )
    assert "no value follows" in printed.err and "disc" in printed.out
    assert Path("keep.png").read_bytes() == SCENE.read_bytes()
