"""Whole networks against the C Darknet's recordings: our cfgs, the official ones, real models."""

import json

import numpy as np
import pytest
import torch
from seeded_weights import seeded_input, write_weights
from support import (
    EXTERNAL,
    FIXTURES,
    ROOT,
    assert_close,
    cases,
    load_graph,
    native_maps,
    needs_external,
    real_models,
)

from darknet_py import Cfg, Classifier, Darknet, DarknetError, Detector, check
from darknet_py.cfg.resolve import resolve
from darknet_py.cfg.sections import Head
from darknet_py.cfg.summary import bflops
from darknet_py.engines import native_support
from darknet_py.engines.plan import Plan
from darknet_py.models import zoo
from darknet_py.models.loaded import load
from darknet_py.nn.network import Network
from darknet_py.vision.boxes import to_corners
from darknet_py.weights.file import Weights

OFFICIAL = EXTERNAL / "reference/official"


def listed(path, key=None):
    entries = json.loads(path.read_text()) if path.exists() else {}
    chosen = [
        pytest.param(*each, id=each[0])
        for each in (entries.get(key, {}) if key else entries).items()
    ]
    return pytest.mark.parametrize(
        ("name", "entry"), chosen or [pytest.param(0, 0, marks=needs_external)]
    )


def assert_reproduces(recipe_path, cfg_folder, scratch_file):
    recipe, recorded = json.loads(recipe_path.read_text()), np.load(recipe_path.with_suffix(".npz"))
    write_weights(recipe_path, scratch_file)
    size = {key: recipe[key] for key in ("width", "height")}
    model = load(Cfg.read(cfg_folder / recipe["cfg"]).with_values({0: size}), scratch_file)
    scratch_file.unlink()
    x = seeded_input(recipe["input_seed"], recipe["channels"], recipe["height"], recipe["width"])
    with torch.no_grad():
        results = [
            [each.numpy() for each in Darknet(model.graph, model.weights)(torch.from_numpy(x))]
        ]
    if why := native_support.obstacle(model.graph):
        assert any(rare in why for rare in ("[connected]", "[detection]", "[crop]", "ramp")), why
    else:
        results.append(native_maps(Plan.of(model), x))
    for maps in results:
        for head, each in zip(model.graph.all(Head), maps, strict=True):
            assert list(each.shape[1:]) == list(recorded[f"shape{head.index}"])[-3:]
            assert_close(
                each.flatten()[recorded[f"index{head.index}"]],
                recorded[f"values{head.index}"],
                2e-4,
            )


@cases(FIXTURES / "official", "*.json")
def test_our_cfgs_are_the_official_networks(path, tmp_path):
    assert_reproduces(path, ROOT / "cfg", tmp_path / "w")


@needs_external
@cases(OFFICIAL, "*.npz")
def test_official_cfgs_give_the_recorded_outputs(path, tmp_path):
    assert_reproduces(path.with_suffix(".json"), EXTERNAL / "cfgs/official", tmp_path / "w")


@pytest.mark.parametrize("name", zoo.MODELS)
def test_our_cfgs_take_files_of_the_official_sizes(name):
    assert zoo.MODELS[name].size - 4 * load_graph(zoo.bundled_cfg(name)).floats in (16, 20)


@cases(ROOT / "cfg")
def test_our_cfgs_are_clean_and_their_comments_true(path):
    unused_anchor = ["no head uses anchor 0 (10,14)"] if path.stem == "yolov4-tiny" else []
    assert [problem.message for problem in check(path)] == unused_anchor
    lines = path.read_text().splitlines()
    for node in load_graph(path).nodes:
        assert lines[node.block.line - 2].startswith(f"# {node.index}: {node.shape}")


@listed(OFFICIAL / "manifest.json", "cfgs")
def test_official_cfgs_have_the_recorded_shapes(name, entry):
    graph = load_graph(EXTERNAL / "cfgs/official" / name)
    assert [list(node.shape) for node in graph.nodes] == entry["shapes"]
    assert graph.floats == entry["floats"]
    assert bflops(graph) == pytest.approx(entry["bflops"], abs=0.01)


@listed(OFFICIAL / "manifest.json", "cfgs")
def test_official_cfgs_run_forward(name, entry, monkeypatch):
    """On the meta device, which takes the whole network through torch at full size in no time."""
    graph, shapes = load_graph(EXTERNAL / "cfgs/official" / name), []
    monkeypatch.setattr(Network, "set_weights", lambda self, weights: None)
    with torch.device("meta"):
        net = Network(graph, Weights({})).eval()
        for layer in net.layers:
            layer.register_forward_hook(lambda _, __, output: shapes.append(list(output.shape[1:])))
        maps = net(torch.zeros(1, *graph.net.shape))
    assert shapes == entry["shapes"]
    assert [list(each.shape[1:]) for each in maps] == [shapes[index] for index in graph.outputs]


@listed(EXTERNAL / "cfgs/wild/expected.json")
def test_cfgs_as_users_wrote_them(name, entry):
    cfg = Cfg.read(EXTERNAL / "cfgs/wild" / name)
    if entry["bytes"]:
        assert 20 + 4 * resolve(cfg).require_sound().floats == entry["bytes"]
    else:
        with pytest.raises(DarknetError, match=rf"{name}:\d+: error: "):
            load_graph(cfg)


@pytest.mark.parametrize("engine", ["native", "torch", "openvino"])
@real_models()
def test_trained_models_find_what_darknet_finds(name, cfg, weights, engine):
    assert_as_recorded(name, cfg, weights, engine)


@needs_external
def test_onnxruntime_finds_what_darknet_finds():
    folder = EXTERNAL / "models/yoloface-50k"
    assert_as_recorded(
        folder.name, folder / "yoloface-50k.cfg", folder / "yoloface-50k.weights", "onnxruntime"
    )


def assert_as_recorded(name, cfg, weights, engine):
    records = json.loads((EXTERNAL / f"reference/real/{name}.json").read_text())
    predict = (Classifier if "top5" in records[0] else Detector)(cfg, weights, engine=engine)
    for record in records:
        found = predict(EXTERNAL / "images" / record["filename"])
        if "top5" in record:
            assert found.class_id.tolist() == [each["class_id"] for each in record["top5"]]
            assert_close(found.probability, [each["probability"] for each in record["top5"]], 1e-4)
            continue
        objects = sorted(record["objects"], key=lambda each: -each["confidence"])
        boxes = np.reshape(
            [list(each["relative_coordinates"].values()) for each in objects], (-1, 4)
        )
        assert found.names == [each["name"] for each in objects]
        assert_close(to_corners(found.relative), to_corners(boxes), 1e-4)
        assert_close(found.confidence, [each["confidence"] for each in objects], 1e-4)
