"""The table of matches, the figures that derive from it, the report, and the run's page."""

import http.client
import json
import re
import shlex
import socket
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import SCENE, TINY, assert_close, rewrite, run_python, set_keys

import darknet_py as dk
from darknet_py.cli import parser
from darknet_py.datasets.labels import Labels
from darknet_py.datasets.split import Split
from darknet_py.evaluation.advice import Subject
from darknet_py.evaluation.figures import Evaluation
from darknet_py.evaluation.losses import Losses
from darknet_py.evaluation.matches import Matches
from darknet_py.evaluation.pages import render
from darknet_py.evaluation.report import findings
from darknet_py.evaluation.suspects import confusions, label_faults
from darknet_py.training.loop import Options

ERRORS = "wrong class", "poor box", "duplicate", "background", "miss"


def scenario(seed, classes=3, images=6):
    """Truths on a grid, each with one planned outcome. Rows are image, class, confidence, box."""
    random, truths, found = np.random.default_rng(seed), [], []
    for image in range(images):
        for cell in range(8):
            box = np.array([0.125 + cell % 4 / 4, 0.2 + cell // 4 * 0.4, 0.16, 0.16])
            label, outcome = int(random.integers(classes)), random.choice(["hit"] * 3 + [*ERRORS])
            truths.append((image, label, *box))
            close = box + [random.uniform(0, 0.04), 0, 0, 0]
            planned = {
                "wrong class": [(label + 1) % classes, close],
                "poor box": [label, box + [0.08, 0, 0, 0]],
                "background": [label, box + [0, 0.19, 0, 0]],
                "duplicate": [label, close],
            }
            confidence = random.uniform(0.1, 0.9)
            if outcome in ("hit", "duplicate", "background"):
                found.append(("hit", image, label, confidence, close, len(truths) - 1))
            if outcome in planned:
                wrong, place = planned[outcome]
                found.append(
                    (outcome, image, wrong, confidence * random.random(), place, len(truths) - 1)
                )
    return truths, found


def evaluation(truths, found, classes=3, names=None):
    names, images = names or [f"c{n}" for n in range(classes)], range(truths[-1][0] + 1)
    rows = iter([[row[1:] for row in truths if row[0] == image] for image in images])
    split = Split.read(
        [str(SCENE) for _ in images], lambda _: Labels(r := next(rows), "a.txt", [1] * len(r))
    )
    detections = []
    for image in images:
        own = sorted((each for each in found if each[1] == image), key=lambda each: -each[3])
        labels, scores, boxes = (np.array([each[n] for each in own]) for n in (2, 3, 4))
        detections.append(
            dk.Detections(boxes.reshape(-1, 4), scores, labels.astype(int), (100, 100), names)
        )
    return Evaluation(Matches.of(split, detections, names))


@given(st.integers(0, 10**6), st.sampled_from(ERRORS))
def test_mending_a_kind_of_error_gains_what_is_said(seed, kind):
    truths, found = scenario(seed)
    result = evaluation(truths, found)
    mended = [each for each in found if each[0] != kind]
    for outcome, image, _, confidence, _, truth in found:
        if outcome == kind and kind in ("wrong class", "poor box"):
            mended.append(("hit", image, truths[truth][1], confidence, truths[truth][2:], truth))
    for truth in set(range(len(truths))) - {each[5] for each in found} if kind == "miss" else ():
        mended.append(("hit", truths[truth][0], truths[truth][1], 1.0, truths[truth][2:], truth))
    said = {loss.name: loss.gain for loss in Losses(result).by_kind}
    assert said[kind] == pytest.approx(evaluation(truths, mended).map - result.map, abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_the_curves_are_pycocotools(seed):
    def record(image, label, box):
        corner = [100 * (box[0] - box[2] / 2), 100 * (box[1] - box[3] / 2)]
        return {"image_id": image, "category_id": label, "bbox": [*corner, 16, 16], "area": 256}

    truths, found = scenario(seed, images=30)
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(30)],
        "categories": [{"id": n} for n in range(3)],
        "annotations": [
            record(*row[:2], row[2:]) | {"id": n, "iscrowd": 0} for n, row in enumerate(truths, 1)
        ],
    }
    truth.createIndex()
    results = [
        record(image, label, box) | {"score": score} for _, image, label, score, box, _ in found
    ]
    theirs = COCOeval(truth, truth.loadRes(results), "bbox")
    theirs.params.recThrs = np.arange(101) / 100  # its own steps are off by a rounding
    for step in (theirs.evaluate, theirs.accumulate, theirs.summarize):
        step()
    ours = replace(evaluation(truths, found), points=101)
    assert_close(ours.precision_by_recall(), theirs.eval["precision"][0, :, :, 0, 2].T, 1e-9)
    assert [ours.map50_95, ours.map50] == pytest.approx(list(theirs.stats[:2]))


def test_the_best_threshold_has_the_best_f1():
    result = evaluation(*scenario(0, images=20))
    f1 = [replace(result, threshold=n / 100).f1 for n in range(1, 100)]
    assert_close(result.curves.f1, f1, 1e-9)
    assert replace(result, threshold=result.best_threshold).f1 == pytest.approx(max(f1))


def test_the_confusion_matrix_and_the_sizes_count_everything_once():
    result = evaluation(*scenario(1, images=20))
    counts, losses = confusions(Losses(result)), Losses(result)
    for number, each in enumerate(result.classes):
        assert counts[number, number] == each.true_positives
        assert sum(n for (true, _), n in counts.items() if true == number) == each.truths
        assert (
            sum(n for (true, said), n in counts.items() if said == number != true)
            == each.false_positives
        )
    sizes = losses.by_size(np.full((20, 2), 150.0))  # every box is then 24 pixels across
    assert [size.truths for size in sizes] == [0, 160, 0, 0]
    assert [size.gain for size in sizes] == pytest.approx([0, 1 - result.map, 0, 0])


class Page(HTMLParser):
    """What a browser would make of it."""

    def __init__(self, source):
        super().__init__()
        self.text, self.tags, self.addresses, self.commands = "", set(), [], []
        self.feed(source if isinstance(source, str) else source.read_text("utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
        self.commands += [data] if data.startswith("darknet-py") else []


def plant_faults(base):
    deleted, swapped = (base / f"images/shapes{n}.txt" for n in (2, 5))
    deleted.write_text("".join(deleted.read_text().splitlines(keepends=True)[1:]))
    first, second, third = swapped.read_text().splitlines()
    swapped.write_text(f"{first}\n\n{(int(second[0]) + 1) % 3}{second[1:]}\n{third}")


def test_planted_label_faults_are_listed_with_file_and_line(base):
    plant_faults(base)
    faults = label_faults(Losses(dk.evaluate(base / "obj.data", *TINY)), 60)
    assert {(Path(each.file).name, each.line) for each in faults[:2]} == {
        ("shapes2.txt", None),
        ("shapes5.txt", 3),
    }


def test_the_report(base, cli):
    plant_faults(base)
    names = ["<script>alert(1)</script>", '猫 "x" $\\frac$', "قطة &amp; {{ 7 * 7 }}"]
    (base / "tiny.names").write_text("\n".join(names), "utf-8")
    words = "eval", base / "obj.data", base / "tiny.cfg", base / "tiny.weights", "--report", "out"
    cli(*words, "--json", "e.json")
    page = Page(Path("out/index.html"))
    assert all(name in page.text for name in names) and "script" not in page.tags
    assert page.addresses and all(address.startswith("data:") for address in page.addresses)
    assert "shapes5.txt:3" in page.text and "also training images" in page.text
    assert page.commands and all(parser.parse(shlex.split(each)[1:]).run for each in page.commands)
    figures = json.loads(Path("e.json").read_text())
    assert 0.5 < figures["map50_95"] < figures["map50"] and 0 < figures["best_threshold"] < 1
    cli(*words)
    Path("out/index.html").write_text("my own site")
    assert "--overwrite" in cli(*words, status=1).err


def test_a_perfect_and_a_useless_model(base):
    dk.evaluate(base / "obj.data", *TINY, report="perfect")
    assert "No kind of error" in Page(Path("perfect/index.html")).text
    dk.evaluate(base / "obj.data", dk.Darknet(TINY[0]), report="useless")
    assert "next to none" in Page(Path("useless/index.html")).text


def test_a_thousand_classes_make_a_small_page():
    result = evaluation(*scenario(0, 1000, 150), classes=1000)
    html = render("report.html", name="m", **findings(result, dk.Detector(*TINY).spec, Subject()))
    assert len(html) < 1.5e6 and "The other 980 classes" in Page(html.decode()).text


def test_detecting_imports_neither_charts_nor_templates():
    script = f"import sys; from darknet_py.cli.main import main; main(['detect', 'shapes', {str(SCENE)!r}]); "
    result = run_python(
        "-c", script + "assert not {'matplotlib', 'jinja2', 'yaml'} & set(sys.modules)"
    )
    assert result.returncode == 0, result.stderr


def test_check_of_a_dataset_alone(base, cli):
    (base / "images/shapes1.txt").write_text(
        "0 .5 .5 .2 .2\n1 .2 .2 .1 .1\n0 .5 .5 .2 .2\n2 .2 .2 .1 .101"
    )
    (base / "images/shapes2.txt").write_text("")
    (base / "tiny.names").write_text("disc\nblock\nwedge\nstar")
    (base / "valid.txt").write_text("images/shapes1.png")
    said = cli("check", base / "obj.data").out
    for expected in [
        r"images +6 +1\n +of them empty +1 +0\nboxes +16 +4\n +disc +6 +2",
        "no training examples: star",
        "fewer than 10 training examples: disc, block, wedge",
        "shapes1.txt:3: warning: this box of class disc repeats the one on line 1",
        "shapes1.txt:4: warning: .* class wedge, and the same box on line 2 has block",
        "1 of the 1 images that are scored are also training images",
    ]:
        assert re.search(expected, said)
    rewrite(base / "tiny.names", "star", "")
    assert "at stride 8" in cli("check", TINY[0], "--data", base / "obj.data").out


def test_a_run_serves_its_page_on_loopback_and_ends_with_the_report(base, monkeypatch, caplog):
    monkeypatch.setattr("darknet_py.training.monitor.FIRST_SECONDS", 0)
    monkeypatch.setattr("darknet_py.training.server.REFRESH_SECONDS", 0.1)
    caplog.set_level("INFO", "darknet_py")
    set_keys(base / "tiny.cfg", {0: {"max_batches": 3}})
    answers = {}

    def look(step):
        port = int(re.search(r"http://127.0.0.1:(\d+)/", caplog.text)[1])
        asked = [(path, "localhost") for path in ("/", "/tiny_last.weights", "/../run/tiny.cfg")]
        for path, host in [*asked, ("/", "example.org")]:
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", path, headers={"Host": host})
            response = connection.getresponse()
            answers.setdefault((path, host), (response.status, response.read().decode()))

    dk.train(
        base / "obj.data",
        base / "tiny.cfg",
        TINY[1],
        out="run",
        serve=0,
        options=Options(on_step=look),
    )
    assert [status for status, _ in answers.values()] == [200, 404, 404, 403]
    assert re.search("Iteration 1 of 3: .* left", Page(answers["/", "localhost"][1]).text)
    final = Path("run/tiny_report.html").read_text("utf-8")
    assert "finished" in final and "Confusion matrix" in final and '"refresh"' not in final


def test_a_port_that_is_taken_stops_the_run_before_it_starts(base, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        words = "train", base / "obj.data", TINY[0], "--out", "backup", "--serve", port
        assert "cannot serve" in cli(*words, status=1).err
    assert not Path("backup").exists()
