"""The one rule for replacing a file, in every command that writes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from support import BASE, SCENE, TINY, set_keys, write_video

import darknet_py as dk
from darknet_py.editing import edit as edit_module
from darknet_py.outputs import Outputs

MODEL = "tiny.cfg tiny.weights"
# A command line, and a file that it writes.
JOBS = [
    ("edit tiny.cfg --weights tiny.weights --keep disc -o dogs.cfg", "dogs.weights"),
    ("edit tiny.cfg --weights tiny.weights --keep disc -o dogs.cfg", "dogs.names"),
    ("edit tiny.cfg --size 128x96 -o dogs.cfg", "dogs.cfg"),
    ("edit tiny.cfg --fit-anchors obj.data -o dogs.cfg", "dogs_anchors.png"),
    (f"transfer {MODEL} tiny.cfg -o dogs.weights", "dogs.weights"),
    (f"partial {MODEL} dogs.weights 3", "dogs.weights"),
    (f"detect {MODEL} scene.png --out day2", "day2/scene.png"),
    (f"detect {MODEL} clip.avi --out .", "clip.mp4"),
    (f"detect {MODEL} scene.png --json notes.txt", "notes.txt"),
    (f"detector demo obj.data {MODEL} clip.avi -out_filename seen.avi", "seen.avi"),
    ("train obj.data tiny.cfg --preview --out day2", "day2/tiny_preview2.jpg"),
]


@pytest.fixture(autouse=True)
def here(scratch):
    shutil.copytree(BASE, ".", dirs_exist_ok=True)
    Path("day2").mkdir()


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(("line", "output"), JOBS)
def test_only_our_own_unchanged_output_is_replaced(cli, line, output):
    write_video("clip.avi")
    Path(output).write_text("somebody's work")
    before = snapshot()
    assert "--overwrite" in cli(*line.split(), status=1).err
    assert snapshot() == before

    cli(*line.split(), "--overwrite")
    cli(*line.split())
    assert Path(output).read_bytes() != before[Path(output)]
    Path(output).write_bytes(b"x" + Path(output).read_bytes())
    assert output in cli(*line.split(), status=1).err


def test_an_export_is_protected_alike():
    Path("m.onnx").write_text("somebody's work")
    with pytest.raises(dk.DarknetError, match="--overwrite"):
        dk.export(*TINY, out="m.onnx")


def test_a_trained_model_is_never_ours_to_replace(cli):
    set_keys("tiny.cfg", {0: {"max_batches": 2}})
    run = dk.train("obj.data", "tiny.cfg")
    dk.Darknet(*TINY).save_weights("saved.weights")
    for trained in run.final, run.best, "saved.weights":
        cli("partial", *TINY, trained, 3, status=1)


def test_an_input_is_kept_under_any_name_and_option(cli):
    os.symlink("tiny.weights", "link.weights")
    for name in "tiny.weights", "link.weights", "day2/../tiny.weights":
        assert "inputs" in cli("partial", *MODEL.split(), name, 3, "--overwrite", status=1).err


def test_predictions_jpg_follows_the_rule_and_never_fails_the_job(cli):
    Path("predictions.jpg").write_text("somebody's work")
    assert "predictions.jpg: warning" in cli("detect", *TINY, SCENE).err
    assert Path("predictions.jpg").read_text() == "somebody's work"
    cli("detect", *TINY, SCENE, "--overwrite")
    assert "predictions.jpg" not in cli("detect", *TINY, "images/shapes1.png").err


def test_a_report_replaces_a_report_and_not_annotations(cli):
    Path("r.json").write_text('[\n{\n "frame_id":1, \n "filename":"a.jpg"}]')  # as C Darknet's
    cli("detect", *TINY, SCENE, "--json", "r.json")
    cli("eval", "obj.data", *TINY, "--json", "r.json")
    for data in '{"images": []}', '["disc"]', '[{"filename": "a.jpg", "boxes": []}]':
        for encoding in "utf-8", "utf-16":
            Path("instances.json").write_text(data, encoding)
            cli("eval", "obj.data", *TINY, "--json", "instances.json", status=1)


def test_a_job_replaces_only_outputs_of_its_own_kind(cli):
    Path("boxes.list").write_text("scene.png 1,1,30,30,0")
    cli("convert", "boxes.list", "-o", "set", "--names", "tiny.names")
    cli("edit", "tiny.cfg", "--weights", "tiny.weights", "-o", "set/new.cfg")
    before = snapshot()
    cli(
        "edit",
        "tiny.cfg",
        "--weights",
        "tiny.weights",
        "--keep",
        "disc",
        "-o",
        "set/obj.cfg",
        status=1,
    )
    cli("detect", *TINY, "scene.png", "--out", "set/images", status=1)
    cli("partial", *TINY, "set/new.weights", 3, status=1)
    assert snapshot() == before


def test_a_run_takes_over_the_cfg_and_names_that_an_edit_left():
    dk.edit("tiny.cfg", "my.cfg", weights="tiny.weights", schedule=2)
    dk.train("obj.data", "my.cfg", "my.weights", out=".")
    with pytest.raises(dk.DarknetError, match="my.names"):
        dk.edit("tiny.cfg", "my.cfg", weights="tiny.weights", names=["wedge", "disc", "block"])


def test_names_go_along_with_a_cfg_or_weights():
    dk.edit("tiny.cfg", "new.cfg", size=128)
    assert Path("new.names").read_text() == Path("tiny.names").read_text()
    dk.edit("tiny.cfg", "new.cfg", names={0: "wedge", 1: "disc", 2: "block"})
    dk.transfer(*TINY, "new.cfg", "tiny_2.weights")
    assert dk.Detector("tiny.cfg", "tiny_2.weights")(SCENE).names == dk.Detector(*TINY)(SCENE).names


def test_running_twice_works_without_a_cache(cli, monkeypatch):
    monkeypatch.setenv("DARKNET_PY_CACHE", "scene.png/cache")
    for threshold in 0.1, 0.9:
        cli("detect", *TINY, SCENE, "--out", "day2", "--threshold", threshold, "--engine", "torch")


def test_the_same_edit_works_again_after_the_cache_is_lost(monkeypatch, tmp_path_factory):
    for _ in range(2):
        monkeypatch.setenv("DARKNET_PY_CACHE", str(tmp_path_factory.mktemp("cache")))
        assert "wrote" in dk.edit("tiny.cfg", "new.cfg", weights="tiny.weights", add_head=4)


def test_an_edit_leaves_no_stale_weights(cli):
    reorder = {"names": ["wedge", "disc", "block"]}
    dk.edit("tiny.cfg", "new.cfg", weights="tiny.weights")
    dk.edit("tiny.cfg", "new.cfg", size=(128, 96))
    assert Path("new.weights").exists() == Path("new.names").exists()
    dk.edit("tiny.cfg", "new.cfg", weights="tiny.weights")
    assert "removed new.weights" in dk.edit("tiny.cfg", "new.cfg", **reorder)
    shutil.copy("tiny.weights", "new.weights")
    dk.edit("tiny.cfg", "new.cfg", size=(128, 96), **reorder)  # they still fit
    for edit in {"names": ["a", "b", "c"]}, {"add_head": 4, **reorder}:
        with pytest.raises(dk.DarknetError, match="new.weights"):
            dk.edit("tiny.cfg", "new.cfg", **edit)


def test_a_transfer_leaves_no_stale_names_or_cfg():
    dk.edit("tiny.cfg", "new.cfg", weights="tiny.weights", keep=["disc"])
    dk.transfer(*TINY, "tiny.cfg", "new.weights", names=["wedge", "disc", "block"])
    assert dk.Detector("new.cfg", "new.weights")(SCENE).names == dk.Detector(*TINY)(SCENE).names


@pytest.mark.parametrize("stop", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_an_edit_writes_all_its_files_or_none(monkeypatch, stop):
    def fail(*arguments, **options):
        raise stop

    dk.edit("tiny.cfg", "new.cfg", weights="tiny.weights")
    before = snapshot()
    monkeypatch.setattr(edit_module, "write_weights", fail)
    with pytest.raises((dk.DarknetError, KeyboardInterrupt)):
        dk.edit("tiny.cfg", "new.cfg", weights="tiny.weights", keep=["disc"])
    assert snapshot() == before


def test_a_file_that_appears_during_the_job_is_kept():
    with (
        pytest.raises(dk.DarknetError, match="overwrite"),
        Outputs("results").writing("a.mp4") as draft,
    ):
        draft.write_text("ours")
        Path("a.mp4").write_text("theirs")
    assert Path("a.mp4").read_text() == "theirs"


def test_sigterm_keeps_what_is_done_and_the_command_can_be_run_again(cli):
    words = ["detect", *MODEL.split(), "clip.avi", "--out", "day2", "--json", "r.json"]
    write_video("clip.avi", 5000)
    with subprocess.Popen(
        [sys.executable, "-u", "-m", "darknet_py", *words], stdout=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stdout if "frame 5:" in line)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    frames = cv2.VideoCapture("day2/clip.mp4").get(cv2.CAP_PROP_FRAME_COUNT)
    assert process.returncode == 130 and not list(Path().rglob(".part*"))
    assert 4 <= frames < 5000 and abs(len(json.loads(Path("r.json").read_text())) - frames) <= 1
    write_video("clip.avi", 3)
    cli(*words)
