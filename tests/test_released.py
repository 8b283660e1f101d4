"""What earlier releases stored still opens, and what their manuals showed still runs."""

import shutil
from pathlib import Path

import pytest
from support import BASE, FIXTURES, SCENE, TINY, assert_same_detections

import darknet_py as dk
from darknet_py.training.run import Run

RELEASED = FIXTURES / "released/0.1.0"


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
def test_an_export_runs(engine):
    found, expected = (
        dk.Detector(RELEASED / "tiny.onnx", engine=engine)(SCENE),
        dk.Detector(*TINY)(SCENE),
    )
    assert_same_detections(found, expected)
    assert found.names == expected.names


def test_a_stopped_run_resumes_with_its_history():
    run = Run(Path(shutil.copytree(RELEASED / "run", "run")), "tiny")
    rows = run.file("_log.csv").read_text().splitlines()
    assert dk.Darknet(run.file(".cfg"), run.weights("last")).seen == 80
    result = dk.train(BASE / "obj.data", TINY[0], out="run", resume=True)
    assert run.file("_log.csv").read_text().splitlines()[: len(rows)] == rows
    assert dk.Darknet(result.cfg, result.final).seen == 200
    assert dk.evaluate(BASE / "obj.data", result.cfg, result.final).map50 == pytest.approx(
        result.final_score, abs=1e-4
    )


def test_a_stopped_run_knows_its_classes(base):
    shutil.copytree(RELEASED / "run", "run")
    (base / "tiny.names").write_text("cat\ndog\nfish\n")
    with pytest.raises(dk.DarknetError, match="other classes"):
        dk.train(base / "obj.data", TINY[0], out="run", resume=True)
