"""Every function takes every form of a model, and finds the same class names and resize."""

import multiprocessing
import os
import pickle
import resource
import shutil
import struct
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    BASE,
    ENGINES,
    ROOT,
    SCENE,
    TINY,
    assert_close,
    assert_same_detections,
    run_python,
    set_keys,
)

import darknet_py as dk
from darknet_py.cfg.datafile import read_names
from darknet_py.cfg.edit import with_classes
from darknet_py.engines import openvino
from darknet_py.models.loaded import Spec
from darknet_py.models.model import Model

NAMES = ["disc", "block", "wedge"]
FORMS = {
    "paths": lambda: TINY,
    "strings": lambda: tuple(map(str, TINY)),
    "Cfg": lambda: (dk.Cfg.read(TINY[0]), TINY[1]),
    "Darknet": lambda: (dk.Darknet(*TINY), None),
    "Darknet as weights": lambda: (TINY[0], dk.Darknet(*TINY)),
}
CLASSIFIER = dk.Cfg(
    "[net]\nwidth=16\nheight=16\nchannels=3\n[conv]\nfilters=3\nactivation=linear\n[avgpool]\n[softmax]\n"
)


def detector(*model, **options):
    return dk.Detector(*model, engine="torch", **options)


@pytest.fixture
def here():
    shutil.copytree(BASE, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("form", FORMS)
def test_every_function_takes_every_form(form, here):
    cfg, weights = FORMS[form]()
    expected = detector(*TINY)(SCENE)
    dk.edit(cfg, "edited.cfg", weights=weights, names=NAMES, schedule=2)
    dk.transfer(cfg, weights, dk.Cfg.read("edited.cfg"), "moved.weights")
    for model in (
        (cfg, weights),
        ("edited.cfg", "edited.weights"),
        ("edited.cfg", "moved.weights"),
        [dk.Darknet(cfg, weights)],
    ):
        found = detector(*model)(SCENE)
        assert_same_detections(found, expected)
        assert found.names == expected.names
    problems = dk.check(cfg, weights, names=NAMES, data="obj.data")
    assert {(each.file.name, each.severity) for each in problems} == {("obj.data", "warning")}
    assert dk.evaluate("obj.data", cfg, weights).map50 > 0.9
    assert dk.train("obj.data", "edited.cfg", weights or cfg).final_score > 0.8


def test_a_network_in_memory_trains_and_exports(here):
    set_keys("tiny.cfg", {0: {"max_batches": 2}})
    net = dk.Darknet("tiny.cfg", "tiny.weights")
    assert dk.train("obj.data", net).final_score > 0.8
    assert dk.Detector(dk.export(net, out="m.onnx")).names == NAMES


def test_a_detector_keeps_the_weights_that_it_was_made_with():
    net = dk.Darknet(*TINY)
    made = detector(net)
    with torch.no_grad():
        for parameter in net.parameters():
            parameter.zero_()
    assert_same_detections(pickle.loads(pickle.dumps(made))(SCENE), detector(*TINY)(SCENE))


def test_the_bundled_name_in_either_place():
    expected = detector("shapes")(ROOT / "data/shapes.jpg")
    assert (
        detector(dk.Darknet("shapes", "shapes"))(ROOT / "data/shapes.jpg").names == expected.names
    )
    assert dk.transfer("shapes", None, "shapes", "copy.weights").new == []


@pytest.mark.parametrize(
    "call",
    [
        lambda: dk.Detector(3),
        lambda: dk.Detector(TINY[0], 3),
        lambda: dk.Detector(dk.Cfg.read(TINY[0])),
        lambda: dk.Detector("shapes", dk.Darknet(*TINY)),
        lambda: dk.Detector(*TINY, names=["a", "b\nc", "d"]),
        lambda: dk.edit("m.onnx", "new.cfg"),
    ],
)
def test_what_is_no_model_is_refused(call):
    with pytest.raises(dk.DarknetError):
        call()


def test_evaluate_takes_a_classifier():
    for name in NAMES:
        Path(name).mkdir()
        shutil.copy(SCENE, name)
    Path("all.txt").write_text("\n".join(f"{name}/scene.png" for name in NAMES))
    Path("c.data").write_text(f"valid=all.txt\nlabels={BASE / 'tiny.names'}")
    net = dk.Darknet(CLASSIFIER)
    for model in net, dk.Classifier(net, engine="torch"):
        assert dk.evaluate("c.data", model).top1 == pytest.approx(1 / 3)
    with pytest.raises(dk.DarknetError, match="--iou would have no effect"):
        dk.evaluate("c.data", net, iou=0.3)


@pytest.mark.parametrize("name", ["mine.backup", "mine", "mine.WEIGHTS", "mine.bin"])
def test_weights_after_a_name_are_no_image(cli, name):
    dk.Darknet("shapes").save_weights(name)
    assert cli(
        "detect", "shapes", name, SCENE, "--threshold", 0.9, "--engine", "torch"
    ).out.endswith(": 0 found\n")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_pickled_detector_needs_no_files(engine, here):
    original = dk.Detector("tiny.cfg", "tiny.weights", engine=engine)
    for suffix in ("cfg", "weights", "names"):
        os.remove(f"tiny.{suffix}")
    copy = pickle.loads(pickle.dumps(original))
    assert_same_detections(copy(SCENE), original(SCENE))
    assert copy.names == NAMES and copy.engine.name == engine


@pytest.mark.parametrize("engine", ["auto", *ENGINES])
@pytest.mark.usefixtures("no_gpu")
def test_a_forked_child_works_or_says_why_not(engine, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)  # it is torch's threads that a child would wait for

    def child():
        try:
            counts = [len(each) for each in [parents(SCENE), *parents([SCENE] * 9)]]
            answers.put({*counts, len(dk.Detector(*TINY)(SCENE))})
        except dk.DarknetError as error:
            answers.put(str(error))

    parents, fork = dk.Detector(*TINY, engine=engine), multiprocessing.get_context("fork")
    parents([SCENE] * 9)
    answers, process = fork.Queue(), fork.Process(target=child, daemon=True)
    process.start()
    answer = answers.get(timeout=60)
    process.join()
    assert "forked process" in answer if engine == "openvino" else answer == {5}


@pytest.mark.usefixtures("no_gpu")
def test_a_fork_in_the_middle_of_a_stream_never_hangs():
    parents = dk.Detector(*TINY)
    stream = parents.stream([SCENE] * 60)
    for _ in zip(range(15), stream, strict=False):
        child = multiprocessing.get_context("fork").Process(
            target=parents, args=[[SCENE] * 3], daemon=True
        )
        child.start()
        child.join(60)
        assert child.exitcode == 0


def test_the_cache_holds_the_weights_that_were_hashed(here, monkeypatch, tmp_path):
    def replace_then_convert(*arguments):
        dk.Darknet(TINY[0]).save_weights("tiny.weights")
        return convert(*arguments)

    convert = openvino._convert
    monkeypatch.setenv("DARKNET_PY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(openvino, "_convert", replace_then_convert)
    dk.Detector("tiny.cfg", "tiny.weights", engine="openvino")
    assert_same_detections(dk.Detector(*TINY, engine="openvino")(SCENE), detector(*TINY)(SCENE))


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_lack_of_memory_gives_a_message(here, engine):
    set_keys("tiny.cfg", {0: {"width": 16000, "height": 16000}})
    result = run_python(
        *f"-m darknet_py detect tiny.cfg tiny.weights scene.png --engine {engine}".split(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2),
    )
    assert result.returncode == 1 and "error: out of memory" in result.stderr
    assert "Traceback" not in result.stderr


# Class names


def test_the_stem_comes_before_any_other_file(here, caplog):
    Path("t.names").write_text("x\ny\nz\n")
    Path("other.names").write_text("x\ny\nz\n")
    Path("tiny.weights").rename("tiny_best.weights")
    shutil.copy("tiny.cfg", "other.cfg")
    assert detector("other.cfg", "tiny_best.weights").names == NAMES and not caplog.text
    assert detector("other.cfg", "tiny_best.weights", names="t.names").names == list("xyz")


def test_a_number_after_the_stem_may_be_another_model(here):
    dk.edit("tiny.cfg", "tiny_2.cfg", weights="tiny.weights", classes=2)
    assert detector("tiny_2.cfg", "tiny_2.weights").names == ["0", "1"]


def test_another_file_is_announced(here, cli):
    Path("tiny.names").rename("ppe.names")
    printed = cli("detect", "tiny.cfg", "tiny.weights", SCENE, "--engine", "torch")
    assert "disc" in printed.out and printed.err.count("ppe.names") == 1


@pytest.mark.parametrize("stray", [b"a\nb\n", b"\xff\0\1\2", b"classes=3\nnames=x\ntrain=y"])
def test_a_stray_file_that_does_not_fit_stops_nothing(here, stray):
    os.remove("tiny.names")
    Path("ppe.names").write_bytes(stray)
    assert detector("tiny.cfg", "tiny.weights").names == ["0", "1", "2"]


def test_an_edited_cfg_does_not_own_the_names_of_its_file():
    assert dk.check(with_classes(dk.Cfg.read(TINY[0]), 5)) == []


@pytest.mark.parametrize("stray", ["disc brick wedge", "wedge disc block", "wedge x y"])
def test_a_stray_file_changes_no_transfer(here, stray):
    shutil.copy("tiny.cfg", "new.cfg")
    Path("demo.names").write_text(stray.replace(" ", "\n"))
    dk.transfer("tiny.cfg", "tiny.weights", "new.cfg", "new.weights")
    assert Path("new.weights").read_bytes() == TINY[1].read_bytes()


def test_a_guess_drops_no_class_in_an_edit(here, caplog):
    os.remove("tiny.names")
    Path("demo.names").write_text("wedge\nx\ny\n")
    dk.edit("tiny.cfg", "new.cfg", weights="tiny.weights", names=NAMES)
    assert Path("new.weights").read_bytes() == TINY[1].read_bytes() and "demo.names" in caplog.text


def test_a_rival_file_does_not_cost_training_the_class_order(here):
    dk.edit("tiny.cfg", "new.cfg", weights="tiny.weights", keep=NAMES[::-1], schedule=2)
    Path("n.names").write_text("x\ny\nz\n")
    assert dk.train("obj.data", "new.cfg", "new.weights").final_score > 0.8


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Fußgänger Auto Fahrrad"),
        ("cp1252", "Tür Fenster Wand"),
        ("cp1252", "bil båt cykel"),
        ("big5", "安全帽 口罩 背心"),
        ("gbk", "圆形 正方形 三角形"),
        ("shift_jis", "人 車 自転車"),
        ("cp1251", "человек машина собака"),
        ("euc_kr", "사람 자동차 자전거"),
    ],
)
def test_names_in_a_code_page_are_read_and_announced(encoding, text, caplog):
    for saved_as in ("utf-8", "utf-8-sig", "utf-16", encoding):
        assert not caplog.text
        Path("a.names").write_bytes(text.replace(" ", "\r\n").encode(saved_as))
        assert read_names("a.names") == text.split()
    assert "taken to be" in caplog.text and "save the file as UTF-8" in caplog.text


def test_a_comment_in_a_code_page_draws_no_warning(project, caplog):
    assert dk.check(project("gbk-comment") / "tiny.cfg") == [] and not caplog.text


def test_control_characters_never_reach_the_terminal(here, cli):
    Path("tiny.names").write_text("a\x1b[2J\nb\x1b]0;x\x07\nc\x9b\x08\n", "utf-8")
    model = "tiny.cfg", "tiny.weights"
    printed = [
        cli("detect", *model, SCENE),
        cli("eval", "obj.data", *model),
        cli("detector", "test", "obj.data", *model, SCENE),
        cli("edit", "tiny.cfg", "--keep", "a[2J", "-o", "new.cfg", status=1),
    ]
    for text in (each.out + each.err for each in printed):
        assert "a\\x1b[2J" in text and not set(text) & set("\x1b\x07\x08\x9b")


# The resize


@pytest.mark.parametrize("name", ["yolov2", "yolov2-tiny", "yolov3", "yolov3-tiny", "yolov3-spp"])
def test_letterboxed_models_say_so_in_their_cfg(name):
    dk.edit(name, "mine.cfg", keep=["dog"])
    for cfg in name, ROOT / f"cfg/{name}.cfg", "mine.cfg":
        assert Spec.of(Model.of(cfg).graph, []).resize == "letterbox"


def test_a_classifier_and_its_export_resize_alike():
    net = dk.Darknet(CLASSIFIER)
    dk.export(net, out="c.onnx")
    for letterbox in None, True, False:
        own, exported = (
            dk.Classifier(each, letterbox=letterbox)(SCENE) for each in (net, "c.onnx")
        )
        assert_close(exported.probability, own.probability, 1e-5)


# What Darknet runs properly


@pytest.mark.parametrize("variance", [-7e-44, -0.0, -1e-7, np.inf])
def test_a_dead_channel_may_have_any_variance_that_has_a_root(variance):
    found = []
    for value in 0, variance:
        contents = bytearray(TINY[1].read_bytes())
        struct.pack_into("<f", contents, 20 + 4 * 8, 0)  # the first channel's scale
        struct.pack_into("<f", contents, 20 + 4 * 24, value)
        Path("w").write_bytes(contents)
        found.append(dk.Detector(TINY[0], "w")(SCENE, 0.01))
    assert_same_detections(*found, 1e-6)


def test_nan_in_a_layer_that_feeds_no_head_is_harmless():
    cfg = dk.Cfg.read(TINY[0]).with_appended("[conv]\nfilters=1\n")
    Path("w").write_bytes(TINY[1].read_bytes() + np.full(25, np.nan, "<f4").tobytes())
    assert_same_detections(detector(cfg, "w")(SCENE), detector(*TINY)(SCENE))


# Carrying weights


@pytest.mark.parametrize("head", ["yolo", "Gaussian_yolo"])
def test_boxes_keep_their_size_from_region_to_another_head(head):
    start = "[net]\nwidth=64\nheight=32\nchannels=3\n[conv]\nsize=8\nstride=8\nactivation=linear\n"
    old = dk.Darknet(dk.Cfg(start + "filters=12\n[region]\nclasses=1\nnum=2\nanchors=1,2, 4,3\n"))
    filters = 12 if head == "yolo" else 20
    new = dk.Cfg(start + f"filters={filters}\n[{head}]\nclasses=1\nnum=2\nanchors=9,14, 32,24\n")
    dk.transfer(old, None, new, "new.weights")
    x = torch.rand(1, 3, 32, 64)
    before, after = (
        net.heads[0].decode(net(x)[0], (64, 32))[..., :4]
        for net in (old, dk.Darknet(new, "new.weights"))
    )
    assert_close(after, before.detach().numpy(), 1e-5)


@pytest.mark.parametrize(("inserted", "status"), [(1, 0), (2, 1)], ids=["fits", "does not fit"])
def test_transfer_names_a_route_that_was_not_renumbered(cli, inserted, status):
    edited = TINY[0].read_text().replace("[maxpool]", "[dropout]\n" * inserted + "[maxpool]", 1)
    Path("new.cfg").write_text(edited)
    said = cli("transfer", *TINY, "new.cfg", "-o", "new.weights", status=status).err
    assert f"layers=-1,5 now reads another layer: the old layer 5 is now {5 + inserted}" in said
    Path("new.cfg").write_text(edited.replace("-1,5", f"-1,{5 + inserted}"))
    assert not cli("transfer", *TINY, "new.cfg", "-o", "new.weights").err


# Options


@pytest.mark.parametrize(
    "line",
    [
        "eval obj.data tiny.cfg tiny.weights --coco x.json --iou 0.5",
        "eval obj.data tiny.cfg tiny.weights --coco x.json --points 11",
        "eval obj.data tiny.cfg tiny.weights --coco x.json --threshold 0",
        "detect tiny.cfg tiny.weights scene.png --calibration images",
        "train obj.data tiny.cfg --preview --resume",
        "train obj.data tiny.cfg --preview --device cpu",
        "edit tiny.cfg --classes 2 -o new.cfg --seed 3",
    ],
)
def test_an_option_that_would_be_ignored_is_a_usage_error(here, cli, line):
    flag = [word for word in line.split() if word.startswith("--")][-1]
    assert f"{flag} would have no effect" in cli(*line.split(), status=2).err


def test_map50_is_always_at_an_overlap_of_a_half(here):
    usual, strict = (dk.evaluate("obj.data", detector(*TINY), iou=iou) for iou in (0.5, 0.85))
    assert strict.map < strict.map50 == usual.map50 == usual.map
