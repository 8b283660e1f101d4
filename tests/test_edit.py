"""Edits keep the cfg sound, and keep what the model has learnt."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    BASE,
    EXTERNAL,
    ROOT,
    SCENE,
    TINY,
    assert_close,
    assert_darknet_agrees,
    assert_same_detections,
    load_graph,
    needs_darknet,
    needs_external,
    real_models,
)

import darknet_py as dk
from darknet_py.cfg import edit as edits
from darknet_py.cfg.checks.advice import advise
from darknet_py.cfg.edit.branch import possible_strides
from darknet_py.cfg.resolve import resolve
from darknet_py.cfg.sections import Convolutional, Yolo
from darknet_py.datasets.anchors import cluster
from darknet_py.editing.carry.tensors import carry
from darknet_py.weights.file import Weights
from darknet_py.weights.fresh import completed

SMALL = dk.Cfg.read(TINY[0])
OURS = [
    dk.Cfg.read(ROOT / f"cfg/{name}.cfg")
    for name in ("yolov3-tiny", "yolov4-tiny", "yolov7-tiny", "shapes")
]
THEIRS = [
    path for path in sorted(EXTERNAL.glob("cfgs/**/*.cfg")) if b"\n[yolo]" in path.read_bytes()
]


def detect(cfg, weights, images=(SCENE,), threshold=0.25):
    return dk.Detector(cfg, weights, engine="torch")(list(images), threshold)


def assert_unchanged_by(model, images, **edit):
    dk.edit(model[0], "new.cfg", weights=model[1], **edit)
    for after, before in zip(
        detect("new.cfg", "new.weights", images), detect(*model, images), strict=True
    ):
        assert_same_detections(after, before)


@pytest.mark.parametrize(
    "edit",
    [
        {"add_head": 4},
        {"add_head": [2, 32, 4]},
        {"anchors_per_head": 5},
        {"add_head": 4, "anchors_per_head": 4},
    ],
)
def test_new_parts_start_silent(edit):
    assert_unchanged_by(TINY, [SCENE], **edit)
    assert dk.check("new.cfg", "new.weights") == []


@real_models("[yolo]")
def test_real_models_are_unchanged_by_new_parts(name, cfg, weights):
    strides, images = (
        list(possible_strides(load_graph(cfg))),
        sorted((EXTERNAL / "images").glob("*.jpg")),
    )
    assert_unchanged_by((cfg, weights), images, add_head=strides[-2:], anchors_per_head=5)


def test_new_parts_still_learn(base):
    dk.edit(
        TINY[0], "new.cfg", weights=TINY[1], add_head=4, fit_anchors=base / "obj.data", schedule=20
    )
    after = dk.Darknet("new.cfg", dk.train(base / "obj.data", "new.cfg", "new.weights").final)
    before = dk.Darknet("new.cfg", "new.weights")
    for conv in before.graph.all(Convolutional)[-3:]:
        change = after.layers[conv.index].conv.weight - before.layers[conv.index].conv.weight
        assert change.abs().max() > 1e-5


def test_keep_cuts_the_classes_in_the_order_given(cli):
    names = (BASE / "tiny.names").read_text().split()
    cli("edit", TINY[0], "--weights", TINY[1], "--keep", f"{names[2]},{names[0]}", "-o", "new.cfg")
    (before,), (after,) = detect(*TINY), detect("new.cfg", "new.weights")
    assert after.class_names == [names[2], names[0]]
    assert after.names == before[before.class_id != 1].names
    assert_close(after.xyxy, before[before.class_id != 1].xyxy, 1e-5)


def test_new_names_keep_the_rows_of_names_in_both_lists():
    names = (BASE / "tiny.names").read_text().split()
    Path("new.names").write_text(f"hexagon\n{names[1]}\nstar\n{names[0]}\n")
    report = dk.edit(TINY[0], "new.cfg", weights=TINY[1], names="new.names")
    (before,), (after,) = detect(*TINY), detect("new.cfg", "new.weights")
    assert after.names == before[before.class_id != 2].names
    assert "resized: 8, 15" in report and "+filters=27" in report and "2 of 4 keep" in report


def test_only_the_lines_that_must_change_do(project):
    source = project("crlf-model") / "tiny.cfg"
    dk.edit(source, "new.cfg", classes=7)
    expected = (
        source.read_bytes()
        .replace(b"classes=3", b"classes=7")
        .replace(b"filters=24", b"filters=36")
    )
    assert Path("new.cfg").read_bytes() == expected


def test_setting_the_classes_repairs_the_filters(project):
    dk.edit(project("classes-without-filters") / "tiny.cfg", "new.cfg", classes=4)
    assert dk.check("new.cfg") == []


def test_fitted_anchors_repeat_and_predict_the_same_sizes(base):
    assert_unchanged_by(TINY, [SCENE], fit_anchors=base / "obj.data")
    report = dk.edit(TINY[0], "again.cfg", fit_anchors=base / "obj.data")
    before, after = map(float, re.findall(r"mean IoU ([\d.]+)", report))
    assert after > before and Path("again.cfg").read_text() == Path("new.cfg").read_text()
    assert dk.check("new.cfg") == [] and cv2.imread("new_anchors.png") is not None


def test_k_means_finds_separate_groups():
    centres = np.array([[10, 12], [60, 20], [30, 90]])
    sizes = np.repeat(centres, 200, 0) * np.random.default_rng(0).uniform(0.9, 1.1, (600, 2))
    assert_close(cluster(sizes, 3), centres, 0.02)


def test_schedule(base):
    dk.edit("yolov3", "new.cfg", classes=3, schedule=base / "obj.data", size=(320, 256))
    net = load_graph("new.cfg").net
    assert (net.max_batches, net.steps, net.burn_in, net.shape.size) == (
        6000,
        (4800, 5400),
        1000,
        (320, 256),
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--add-head", 3], "possible strides: 2, 4, 32"),
        (["--add-head", 8], "there is one already"),
        (["--size", "100x64"], "multiples of 16"),
        (["--keep", "disk"], "did you mean disc"),
        (["--classes", 0], "1 to 1,000,000"),
        (["-o", "tiny.cfg"], "overwrite"),
    ],
)
def test_refusals_write_nothing(cli, base, monkeypatch, flags, cause):
    monkeypatch.chdir(base)
    assert (
        cause
        in cli(
            "edit", "tiny.cfg", "--weights", "tiny.weights", "-o", "new.cfg", *flags, status=1
        ).err
    )
    assert not list(base.glob("new*"))


def assert_trains(cfg):
    net = dk.Darknet(cfg)
    maps = net(torch.rand(2, *net.graph.net.shape))
    sum(net.loss(maps, torch.tensor([[0, 0, 0.5, 0.5, 0.2, 0.3]])).values()).backward()
    assert net.layers[len(net.layers) - 2].conv.weight.grad.isfinite().all()


@given(st.sampled_from([SMALL, *OURS]), st.data())
def test_chains_of_edits(cfg, data):
    comments = [line for line in cfg.text.splitlines() if line.startswith("#")]
    cfg = edits.with_size(cfg, 128, 64)
    for kind in data.draw(st.lists(st.sampled_from("hhacs"), min_size=1, max_size=4)):
        if kind == "h" and (strides := list(possible_strides(resolve(cfg)))):
            cfg = edits.with_head(cfg, data.draw(st.sampled_from(strides)))
        elif kind == "a":
            cfg = edits.with_anchors_per_head(cfg, data.draw(st.integers(1, 6)))
        elif kind == "c":
            cfg = edits.with_classes(cfg, data.draw(st.integers(1, 9)))
        elif kind == "s":
            cfg = edits.with_schedule(cfg, data.draw(st.integers(10, 10**6)))
    graph = resolve(cfg)
    assert not graph.problems and all("no head uses" in each.message for each in advise(graph))
    assert [line for line in cfg.text.splitlines() if line.startswith("#")][
        : len(comments)
    ] == comments


@pytest.mark.parametrize("cfg", OURS, ids=lambda cfg: cfg.path.stem)
def test_edited_networks_run_forward_and_backward(cfg):
    cfg = edits.with_anchors_per_head(edits.with_classes(edits.with_size(cfg, 128, 128), 2), 2)
    strides = list(possible_strides(resolve(cfg)))
    assert_trains(edits.with_head(edits.with_head(cfg, strides[-1]), strides[-2]))


@pytest.mark.parametrize(
    "path", THEIRS or [pytest.param(Path(), marks=needs_external)], ids=lambda path: path.stem
)
def test_every_yolo_cfg_takes_every_edit(path):
    cfg = dk.Cfg.read(path)
    try:
        graph = load_graph(cfg)
    except dk.DarknetError as error:
        with pytest.raises(dk.DarknetError, match=re.escape(error.problems[0].message)):
            edits.with_anchors_per_head(cfg, 2)
        return
    for stride in list(possible_strides(graph))[-2:]:
        cfg = edits.with_head(cfg, stride)
    edited = load_graph(edits.with_anchors_per_head(edits.with_classes(cfg, 2), 4))
    assert len(edited.all(Yolo)) > len(graph.all(Yolo))
    assert {head.inputs[0].channels for head in edited.all(Yolo)} <= {28, 44}


def test_transfer_across_an_inserted_or_deleted_layer(cli):
    extra = "[convolutional]\nbatch_normalize=1\nfilters=16\nsize=1\nactivation=leaky\n\n"
    before, _, after = SMALL.text.rpartition("[maxpool]")
    Path("new.cfg").write_text(f"{before}{extra}[maxpool]{after}")
    assert (
        "9 layers kept whole\n  new: 6\n"
        in cli("transfer", *TINY, "new.cfg", "-o", "new.weights").out
    )
    assert (
        "dropped (old numbers): 6"
        in cli("transfer", "new.cfg", "new.weights", TINY[0], "-o", "back.weights").out
    )
    assert Path("back.weights").read_bytes() == TINY[1].read_bytes()


@pytest.mark.parametrize(
    "changes",
    [
        {14: {"layers": "5,-1"}},
        {14: {"layers": "4,-1,5"}},
        {6: {"filters": 23}, 12: {"filters": 11}},
    ],
)
def test_transfer_follows_channels_through_routes(changes):
    SMALL.with_values(changes).write("new.cfg")
    dk.transfer(*TINY, "new.cfg", "new.weights")
    assert_same_detections(*detect("new.cfg", "new.weights"), *detect(*TINY))


def test_transfer_to_the_four_head_example_and_around_layer_10():
    def narrow(cfg):  # the same graph with a sixteenth of the channels
        convs = [n for n in resolve(cfg).all(Convolutional) if n.section.normalized]
        return cfg.with_values({n.index + 1: {"filters": n.section.filters // 16} for n in convs})

    old = narrow(dk.Cfg.read(ROOT / "cfg/yolov3.cfg"))
    graph = resolve(old)
    weights = Weights(completed(graph, {}, 1))
    moved = carry(graph, weights, resolve(narrow(dk.Cfg.read(ROOT / "cfg/yolov3-4heads.cfg"))))
    assert (len(moved.kept), moved.resized, min(moved.new)) == (75, [], 108)
    text = (
        old.text.replace("# 10: ", "[conv]\nfilters=4\nsize=5\npad=1\n# 10: ")
        .replace("-1,61", "-1,62")
        .replace("-1,36", "-1,37")
    )
    moved = carry(graph, weights, resolve(dk.Cfg(text).with_values({13: {"from": -4}})))
    assert (len(moved.kept), moved.resized, moved.new) == (75, [], [10])


@needs_darknet
def test_the_c_program_runs_an_edited_yolov3_tiny():
    torch.manual_seed(0)
    net = dk.Darknet(
        dk.Cfg.read(ROOT / "cfg/yolov3-tiny.cfg").with_values(
            {0: {"batch": 1, "subdivisions": 1, "width": 64, "height": 64}}
        )
    )
    net.layers[15].conv.bias.data[[4, 5]] = torch.tensor([3.0, 1.0])  # one slot sees a person
    net.layers[15].conv.bias.data[[2, 3]] = -3
    net.graph.cfg.write("old.cfg")
    net.save_weights("old.weights")
    dk.edit(
        "old.cfg",
        "new.cfg",
        weights="old.weights",
        keep=["dog", "person"],
        add_head=[8, 4],
        anchors_per_head=4,
    )
    assert_darknet_agrees("new.cfg", "new.weights", "new.names", SCENE)


def test_files_beside_the_output_are_replaced_only_if_an_edit_left_them(base, monkeypatch, cli):
    monkeypatch.chdir(base)
    Path("tiny.names").rename("obj.names")
    edit = "edit", "tiny.cfg", "--weights", "tiny.weights"
    assert "overwrite" in cli(*edit, "--keep", "disc", "-o", "obj.cfg", status=1).err
    for _ in range(2):
        cli(*edit, "--keep", "disc", "--keep", "wedge", "-o", "new.cfg")
    assert Path("new.names").read_text().split() == ["disc", "wedge"]
    assert "removed new.names" in cli(*edit, "--classes", 5, "-o", "new.cfg").out
    trained = dk.Darknet("new.cfg", "new.weights")
    trained.seen += 1
    trained.save_weights("new.weights")
    assert "overwrite" in cli(*edit, "--keep", "disc,wedge", "-o", "new.cfg", status=1).err
    assert "overwrite" in cli("partial", "tiny.cfg", "tiny.weights", "obj.data", 3, status=1).err


def test_classes_in_another_order_meet_by_name(base):
    dk.edit(TINY[0], "new.cfg", weights=TINY[1], keep=["wedge", "block", "disc"], schedule=2)
    assert dk.evaluate(base / "obj.data", "new.cfg", "new.weights").map50 > 0.999
    assert dk.train(base / "obj.data", "new.cfg", "new.weights").final_score > 0.8


def test_transfer_keeps_classes_that_were_only_renamed():
    SMALL.write("new.cfg")
    dk.transfer(*TINY, "new.cfg", "new.weights", names=["0", "1", "2"])
    assert Path("new.weights").read_bytes() == TINY[1].read_bytes()


def test_depthwise_kernels_follow_their_channels():
    def cfg(first):
        layers = f"[conv]\nfilters={first}\n[conv]\nfilters=3\n[route]\nlayers=0,1\n[batchnorm]\n"
        layers += f"[conv]\nfilters={first + 3}\ngroups={first + 3}\nsize=3\n[conv]\nfilters=2\n"
        return dk.Cfg("[net]\nwidth=8\nheight=8\nchannels=3\n" + layers)

    old, x = dk.Darknet(cfg(4)), torch.rand(2, 3, 8, 8)
    old(x)  # gives each channel its own statistics
    new = dk.Darknet(cfg(6), carry(old.graph, old.weights(), resolve(cfg(6))).weights)
    assert_close(new(x)[0], old.eval()(x)[0].detach().numpy(), 1e-6)
