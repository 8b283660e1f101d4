"""`edit --prune`, and the picture of a graph."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BASE, EXTERNAL, ROOT, SCENE, TINY, assert_darknet_agrees, needs_external

import darknet_py as dk
from darknet_py.cfg.picture import blocks
from darknet_py.cfg.resolve import resolve
from darknet_py.cfg.summary import bflops
from darknet_py.datasets.shapes import generate
from darknet_py.pruning import prune
from darknet_py.pruning.channels import Channels

IMAGES = [str(each) for each in sorted((BASE / "images").glob("*.png"))]
CONV = "[conv]\nfilters={}\nsize={}\npad=1\nbatch_normalize=1\nactivation=leaky\n"
BLOCKS = {
    "plain": CONV.format(48, 3),
    "residual": CONV.format(32, 1) + CONV.format(32, 3) + "[shortcut]\nfrom=-2\n",
    "narrower residual": CONV.format(16, 1) + CONV.format(48, 1) + "[shortcut]\nfrom=-2\n",
    "weighted": CONV.format(32, 1) * 2 + "[shortcut]\nfrom=-2\nweights_type=per_channel\n",
    "split": CONV.format(64, 1) + "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n" + CONV.format(16, 3) + "[route]\nlayers=-1,-3\n",
    "depthwise": CONV.format(32, 1) + CONV.format(32, 3) + "groups=32\n[batchnorm]\n",
    "grouped": CONV.format(32, 1) + CONV.format(32, 3) + "groups=4\n",
    "gate": CONV.format(32, 1) + "[avgpool]\n" + CONV.format(16, 1) + "[conv]\nfilters=32\n[scale_channels]\nfrom=-4\n",
    "pools": CONV.format(32, 1) + "[maxpool]\nsize=3\nstride=1\n[route]\nlayers=-1,-2\n",
}  # fmt: skip
HEAD = "[conv]\nfilters=6\nactivation=linear\n[yolo]\nclasses=1\nanchors=8,8\n"


def flops(cfg):
    return bflops(resolve(dk.Cfg.read(cfg)))


@settings(max_examples=25)
@given(st.lists(st.sampled_from(sorted(BLOCKS)), min_size=1, max_size=3), st.integers(0, 99))
def test_channels_that_carry_nothing_can_be_cut_without_a_change(names, seed):
    text = "[net]\nwidth=8\nheight=8\nchannels=3\n" + "".join(BLOCKS[name] for name in names) + HEAD
    torch.manual_seed(seed)
    net, random = dk.Darknet(dk.Cfg(text)).eval(), np.random.default_rng(seed)
    channels = Channels(net.graph)
    stays = np.ones(channels.count, bool)
    for family in channels.families:
        share = random.choice(family.shares())
        for numbers in family.sets:
            stays[random.permutation(numbers)[round(share * len(numbers)) :]] = False
    for index in channels.dense:
        net.layers[index].conv.weight.data[:, ~stays[channels.of[index - 1]]] = 0
    kept = {index: np.flatnonzero(stays[numbers]) for index, numbers in channels.of.items()}
    narrow = dk.Darknet(*prune._cut(net.graph, net.weights(), channels, kept))
    x = torch.rand(2, 3, 8, 8)
    assert torch.allclose(narrow(x)[0], net(x)[0], rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("name", sorted(BLOCKS.keys() - {"grouped"}))
def test_every_kind_of_block_is_narrowed_and_refitted(name):
    torch.manual_seed(0)
    net = dk.Darknet(dk.Cfg("[net]\nwidth=32\nheight=24\nchannels=3\n" + BLOCKS[name] + HEAD))
    graph, weights = prune.narrowed(net.graph, net.weights(), 0.7, IMAGES)
    assert bflops(graph) <= 0.7 * bflops(net.graph)
    x = prune._batches(graph, IMAGES)[0].float()
    (whole,), (narrow,) = net.eval()(x), dk.Darknet(graph, weights)(x)
    assert (narrow - whole).std() < 0.25 * whole.std((0, 2, 3)).mean()


def test_a_pruned_model_keeps_its_score_without_training(cli, monkeypatch):
    monkeypatch.setattr(prune, "MOST_IMAGES", 32)
    data = generate("drawings", 32, 20)
    printed = cli("edit", "shapes", "--prune", 0.5, "--data", data, "-o", "half.cfg").out
    assert 0.45 < flops("half.cfg") / flops(ROOT / "cfg/shapes.cfg") <= 0.5
    score = dk.evaluate(data, "half.cfg", "half.weights").map50
    assert score > 0.9 and f"{score:.1%}" in printed
    assert f"darknet-py train {data} half.cfg half.weights --auto" in printed
    if shutil.which("darknet"):
        assert_darknet_agrees("half.cfg", "half.weights", "half.names", ROOT / "data/shapes.jpg")


def test_a_share_of_one_changes_nothing(base):
    dk.edit(TINY[0], "same.cfg", weights=TINY[1], prune=1, data=base / "obj.data")
    assert Path("same.cfg").read_bytes() == TINY[0].read_bytes()
    same, old = dk.Detector("same.cfg", "same.weights")(SCENE), dk.Detector(*TINY)(SCENE)
    assert same.records() == old.records()


def test_what_cannot_be_pruned_is_refused(cli, base):
    words = "edit", TINY[0], "-o", "a.cfg", "--data", base / "obj.data"
    assert "without --prune" in cli(*words, status=2).err
    assert "needs the trained --weights" in cli(*words, "--prune", 0.5, status=2).err
    assert (
        "cannot keep less than" in cli(*words, "--weights", TINY[1], "--prune", 0.01, status=1).err
    )
    assert not list(Path().iterdir())


@needs_external
def test_every_official_yolo_cfg_can_be_cut():
    graphs = [resolve(dk.Cfg.read(each)) for each in (EXTERNAL / "cfgs/official").glob("*.cfg")]
    graphs = [each for each in graphs if each.sound and "[yolo]" in each.cfg.text]
    assert len(graphs) > 30
    for graph in graphs:
        channels = Channels(graph)
        stays = np.ones(channels.count, bool)
        for family in channels.families:
            for numbers in family.sets:
                stays[numbers[round(family.shares()[0] * len(numbers)) :]] = False
        kept = {index: np.flatnonzero(stays[numbers]) for index, numbers in channels.of.items()}
        narrow = prune._narrow_graph(graph, channels, kept)
        assert [node.shape.channels for node in narrow.nodes] == [
            len(kept[n.index]) for n in graph.nodes
        ]
        assert bflops(narrow) < (1 if "xnor" in graph.cfg.stem else 0.7) * bflops(graph)


@pytest.mark.parametrize(("name", "most"), [("yolov3", 20), ("yolov4", 30), ("yolov4-tiny", 22)])
def test_the_picture_folds_blocks_and_shows_what_routes_need(cli, name, most):
    graph = resolve(dk.Cfg.read(ROOT / f"cfg/{name}.cfg"))
    folded = list(blocks(graph))
    assert [node for block in folded for node in block] == list(graph.nodes) and len(folded) <= most
    ends = {-1, *(block[-1].index for block in folded)}
    for block in folded:
        assert {s for node in block for s in node.sources if s < block[0].index} <= ends
    cli("summary", name, "--picture", "a.svg")
    text = " ".join("".join(ElementTree.parse("a.svg").getroot().itertext()).split())
    assert all(f"stride {head.stride:g}" in text for head in graph.heads)
    assert "{:g}x{:g}".format(*graph.heads[0].section.own_anchors[0]) in text
