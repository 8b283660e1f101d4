"""A run holds its folder, knows what it is of, and outlives its reports."""

import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import BASE, rewrite, set_keys

import darknet_py as dk
from darknet_py.training.loop import Options
from darknet_py.training.run import Run, numbered_folder

RUN = Run(Path("run"), "tiny")


@pytest.fixture(autouse=True)
def here(scratch, caplog):
    shutil.copytree(BASE, ".", dirs_exist_ok=True)
    set_keys(
        "tiny.cfg", {0: {"max_batches": 4, "burn_in": 1, "steps": "2,3", "learning_rate": 1e-5}}
    )
    caplog.set_level(logging.INFO, "darknet_py")


def train(**options):
    return dk.train("obj.data", "tiny.cfg", "tiny.weights", **{"out": "run"} | options)


def resume(**options):
    set_keys("tiny.cfg", {0: {"max_batches": 8}})
    return train(resume=True, **options)


def contents():
    return {path: path.read_bytes() for path in RUN.folder.iterdir() if path.is_file()}


def test_runs_that_start_together_get_a_folder_each():
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(lambda _: numbered_folder("m", resume=False), range(40)))
    assert len(folders) == 40


def test_resume_takes_the_latest_run_though_an_earlier_one_was_deleted():
    for _ in range(2):
        train(out=None)
    shutil.rmtree("runs/tiny")
    assert train(out=None).cfg.parent == resume(out=None).cfg.parent == Path("runs/tiny-3")


@pytest.mark.parametrize(
    "line",
    [
        "train obj.data tiny.cfg --out backup --resume",
        "train obj.data tiny.cfg --out backup --overwrite",
        "detector train obj.data tiny.cfg",
    ],
)
def test_a_second_run_cannot_enter_a_folder_in_use(cli, line):
    said = []
    train(
        out="backup",
        options=Options(on_step=lambda _: said.append(cli(*line.split(), status=1).err)),
    )
    assert len(said) == 4 and all("is training here now" in each for each in said)
    assert not list(Path("backup").glob("*earlier*"))


def test_a_run_that_cannot_start_leaves_no_folder():
    Path("tiny.weights").write_bytes(b"<html>")
    with pytest.raises(dk.DarknetError, match="web page"):
        train(out=None)
    assert os.listdir("runs") == []


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("tiny.names", "disc", "cat", "other classes"),
        ("tiny.names", "disc\nblock", "block\ndisc", "other classes"),
        ("tiny.cfg", "leaky", "mish", "other layers"),
        ("tiny.cfg", "26,32", "50,50", "other layers"),
        ("tiny.cfg", "layers=-1,5", "layers=5,-1", "other layers"),
        ("run/tiny.cfg", "[net]", "# my notes\n[net]", "would overwrite"),
    ],
)
def test_resuming_as_something_else_is_refused(file, old, new, cause):
    train()
    rewrite(Path(file), old, new)
    before = contents()
    with pytest.raises(dk.DarknetError, match=cause):
        resume()
    assert contents() == before


def test_resuming_with_another_seed_is_refused():
    train(seed=3)
    with pytest.raises(dk.DarknetError, match="has the seed 3"):
        resume(seed=4)


def test_on_other_data_the_scores_start_anew(caplog):
    assert train().best_score > 0.8
    for labels in Path("images").glob("*.txt"):
        labels.write_text("0 0.5 0.5 0.9 0.9\n")
    result = resume()
    assert "scores start anew" in caplog.text
    assert result.best_score == pytest.approx(
        dk.evaluate("obj.data", result.cfg, result.best).map50, abs=1e-6
    )
    assert result.best_score < 0.1


def test_a_finished_run_on_other_data_reports_each_score_truly():
    set_keys("tiny.cfg", {0: {"learning_rate": 0.003}})
    train(options=Options(validate_every=1))
    rewrite(Path("valid.txt"), "images/shapes1.png\n", "")
    result = train(resume=True)
    for weights, score in (result.final, result.final_score), (result.best, result.best_score):
        assert score == pytest.approx(dk.evaluate("obj.data", result.cfg, weights).map50, abs=1e-4)


def test_darknets_command_keeps_the_names_of_a_model_in_its_backup_folder(cli):
    Path("other.names").write_text("wedge\ndisc\nblock\n")
    Path("obj.data").write_text("train=train.txt\nvalid=valid.txt\nnames=other.names\nbackup=.\n")
    assert "tiny.names" in cli("detector", "train", "obj.data", "tiny.cfg", status=1).err
    assert "another order" in cli("detector", "map", "obj.data", "tiny.cfg", "tiny.weights").err


def test_moving_the_project_keeps_the_scores(monkeypatch, tmp_path_factory, caplog):
    train()
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("moved") / "p"))
    resume()
    assert [iteration for iteration, _ in RUN.load_state()[0].scores] == [4, 8]
    assert "anew" not in caplog.text


@pytest.mark.parametrize("ending", ["_log.csv", "_chart.png", "_events"])
def test_a_report_that_cannot_be_written_only_warns(ending, caplog):
    train()
    if ending == "_events":
        shutil.rmtree(RUN.file(ending))
        RUN.file(ending).touch()
    else:
        RUN.file(ending).unlink()
        RUN.file(ending).mkdir()  # nothing can be renamed over it, as over a file open in Excel
    resume(options=Options(save_every=1))
    assert RUN.load_state()[0].iteration == 8 and caplog.text.count("training goes on") == 1


def test_overwrite_moves_the_earlier_run_aside():
    first = train().final.read_bytes()
    assert train(seed=1, overwrite=True).final.read_bytes() != first
    assert Path("run/tiny-earlier-1/tiny_final.weights").read_bytes() == first


def test_darknets_command_leaves_no_weights_of_another_network_beside_the_cfg(cli):
    with open("obj.data", "a") as data:
        data.write("saveweights = 2\n")
    cli("detector", "train", "obj.data", "tiny.cfg")
    rewrite(Path("tiny.cfg"), "leaky", "mish")
    set_keys("tiny.cfg", {0: {"max_batches": 5}})
    cli("detector", "train", "obj.data", "tiny.cfg", "backup/tiny_last.weights")
    assert not Path("backup/tiny_2.weights").exists()
    assert "mish" not in Path("backup/tiny-earlier-1/tiny.cfg").read_text()
