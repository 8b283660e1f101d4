"""Files as people really save them give the clean result, or an error that names the cause."""

import json
import os
import re
import resource
from pathlib import Path

import pytest
from support import FIXTURES, rewrite, run_python

from darknet_py.cli.main import main

CASES = json.loads((FIXTURES / "inputs/cases.json").read_text())
TEXT_FILES = "*.cfg", "*.names", "*.data", "*.txt"


def outcome(job, folder):
    model = [
        folder / "tiny.cfg",
        folder / "tiny.weights",
        "--engine",
        "torch",
        "--json",
        "out.json",
    ]
    words = (
        ["detect", *model, folder / "scene.png"]
        if job == "detect"
        else ["eval", folder / "obj.data", *model]
    )
    if main([str(word) for word in words]):
        return None
    result = json.loads(Path("out.json").read_text())
    return result[0]["objects"] if job == "detect" else result


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, project, cli, capsys):
    folder = project(case["name"])
    if case["name"] != "learning-rate-comma":
        result = outcome(case["job"], folder)
        message = capsys.readouterr().err.lower()
        if case["expect"] != "error":
            assert result == outcome(case["job"], project()) is not None
            return
        assert result is None and any(each in message for each in case["mentions"])
    cfg, data = folder / "tiny.cfg", folder / "obj.data"
    commands = [["check", cfg, "--data", data], ["train", data, cfg]]
    if case["job"] == "detect":
        commands = [["check", cfg, folder / "tiny.weights"]] * (case["name"] != "not-an-image")
    for words in commands:
        message = cli(*words, status=1).err.lower()
        assert any(each in message for each in case["mentions"])
    assert not Path("runs").exists()


def test_a_fault_in_a_training_key_does_not_stop_detection(project):
    assert outcome("detect", project("learning-rate-comma")) == outcome("detect", project())


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "gbk"])
def test_every_text_file_in_every_encoding(project, encoding, newline):
    results = []
    for saved_as in [("utf-8", "\n"), (encoding, newline)]:
        folder = project()
        (folder / "tiny.names").write_text("圆形\n正方形\n三角形\n", "utf-8")
        (folder / "images").rename(folder / "训练 图片")
        rewrite(folder / "valid.txt", "images", "训练 图片", -1)
        rewrite(folder / "tiny.cfg", "[net]", "[net]\n# 输入的宽度和高度")
        for file in [file for pattern in TEXT_FILES for file in folder.rglob(pattern)]:
            file.write_text(file.read_text("utf-8"), saved_as[0], newline=saved_as[1])
        results.append([outcome(job, folder) for job in ("detect", "dataset")])
    assert results[0] == results[1]
    assert {each["name"] for each in results[1][0]} == {"圆形", "正方形", "三角形"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("filters=16", "filters=160000000"),
        ("width=96", "width=96000000"),
        ("stride=2\n\n[route]", "stride=1000\n[upsample]\nstride=1000\n[route]"),
        ("num=6", "num=6000000000"),
    ],
)
def test_absurd_sizes_are_refused_within_a_small_memory(base, old, new):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (500 << 20,) * 2)

    rewrite(base / "tiny.cfg", old, new)
    result = run_python(
        "-m",
        "darknet_py",
        "detect",
        base / "tiny.cfg",
        base / "tiny.weights",
        base / "scene.png",
        preexec_fn=cap,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    assert result.returncode == 1 and re.match(r".*tiny.cfg:\d+: error", result.stderr)
