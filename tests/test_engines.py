"""Rewrites, engines, the cache and export."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from support import (
    BASE,
    FIXTURES,
    ROOT,
    SCENE,
    TINY,
    assert_close,
    assert_same_detections,
    cases,
    pixels_for,
    plain_output,
    run_python,
    set_keys,
)
from torch import nn

import darknet_py as dk
from darknet_py.cfg.edit import with_size
from darknet_py.engines import cache
from darknet_py.engines.base import rgb_planes
from darknet_py.engines.onnxruntime import OnnxRuntime
from darknet_py.engines.plan import Plan
from darknet_py.engines.table import Choice, open_engine
from darknet_py.models.loaded import load

needs_bfloat16 = pytest.mark.skipif(
    not torch.cpu._is_avx512_bf16_supported(), reason="needs a processor with bfloat16"
)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov4-tiny", "yolov7-tiny"])
def test_rewritten_networks_are_the_plain_ones(name):
    with_size(dk.Cfg.read(ROOT / f"cfg/{name}.cfg"), 256, 192).write("a.cfg")
    torch.manual_seed(0)
    net = dk.Darknet("a.cfg")
    pixels = pixels_for(net, 2)
    for norm in (each for each in net.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.momentum = 1  # statistics that keep the activations near 1, as trained ones do
    net(torch.from_numpy(rgb_planes(pixels)))
    net.eval().save_weights("a.weights")
    for engine in ("native", "torch", "openvino"):
        assert_close(
            dk.Detector("a.cfg", "a.weights", engine=engine).engine(pixels),
            plain_output(net, pixels),
            5e-4,
        )


@cases(FIXTURES / "layers")
def test_every_layer_converts_to_openvino(path):
    model = load(path, path.with_suffix(".weights"))
    net = dk.Darknet(path, model.weights)
    pixels = pixels_for(net)
    assert_close(
        open_engine(Plan.of(model), Choice("openvino"))(pixels), plain_output(net, pixels), 2e-4
    )


@pytest.mark.parametrize(
    ("engine", "precision", "device", "tolerance"),
    [
        pytest.param("torch", "bfloat16", "cpu", 0.03, marks=needs_bfloat16),
        pytest.param("openvino", "bfloat16", "cpu", 0.03, marks=needs_bfloat16),
        ("openvino", "int8", "cpu", 0.05),
        ("onnxruntime", "float32", "cpu", 1e-4),
        pytest.param("torch", "float32", "cuda", 1e-4, marks=needs_cuda),
        pytest.param("torch", "float16", "cuda", 0.01, marks=needs_cuda),
    ],
)
def test_precisions_and_devices(engine, precision, device, tolerance):
    calibration = BASE / "images" if precision == "int8" else None
    detector = dk.Detector(
        *TINY, engine=engine, precision=precision, device=device, calibration=calibration
    )
    expected = dk.Detector(*TINY, engine="torch", device="cpu")(SCENE)
    for found in [detector(SCENE), *detector([SCENE] * 9)]:
        nearest = np.abs(expected.relative[:, None] - found.relative).sum(2).argmin(1)
        assert len(found) == len(expected)
        assert_close(found.relative[nearest], expected.relative, tolerance)
        assert_same_detections(found[nearest], expected, 3 * tolerance)  # scores are less steady
    assert not np.array_equal(found.relative, expected.relative) or precision == "float32"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"precision": "float16", "device": "cpu"}, "has no float16"),
        ({"precision": "int8", "engine": "torch"}, "has no int8"),
        ({"precision": "int8"}, "calibrate on"),
        ({"engine": "openvino", "device": "cuda"}, "runs on the cpu"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"engine": "native", "precision": "bfloat16"}, "has no bfloat16"),
        ({"engine": "tensorrt"}, "not one of"),
    ],
)
def test_what_is_lacking_is_an_error(options, cause):
    with pytest.raises(dk.DarknetError, match=cause):
        dk.Detector(*TINY, **options)


@pytest.fixture
def entries(monkeypatch, tmp_path):
    monkeypatch.setenv("DARKNET_PY_CACHE", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache/compiled").iterdir())


@pytest.mark.parametrize("engine", ["auto", "openvino"])
def test_two_processes_fill_the_cache_and_the_next_needs_no_torch(entries, engine):
    words = ["detect", *map(str, TINY), str(SCENE), "--device", "cpu", "--engine", engine]
    racers = [
        subprocess.Popen(
            [sys.executable, "-m", "darknet_py", *words], stderr=subprocess.PIPE, text=True
        )
        for _ in range(2)
    ]
    assert "compiling" in "".join(each.communicate()[1] for each in racers)
    assert [each.returncode for each in racers] == [0, 0]
    script = f"import sys; from darknet_py.cli.main import main; main({words}); sys.exit('torch' in sys.modules)"
    warm = run_python("-c", script)
    assert (warm.returncode, warm.stderr) == (0, "") and "5 found" in warm.stdout


def test_the_cache_follows_contents_and_survives_damage(entries, base):
    def found():
        return dk.Detector(base / "tiny.cfg", base / "tiny.weights", engine="openvino")(SCENE)

    expected = found()
    (entry,) = entries()
    damaged = bytearray(entry.read_bytes())
    damaged[5000:9000] = bytes(4000)
    entry.write_bytes(damaged)
    assert_same_detections(found(), expected)
    set_keys(base / "tiny.cfg", {10: {"scale_x_y": 2}})
    assert len(entries()) == 1 and not np.array_equal(found().xyxy, expected.xyxy)
    dk.Darknet(TINY[0]).save_weights(base / "tiny.weights")
    assert len(found()) != len(expected) and len(entries()) == 3


def test_the_cache_is_bounded(entries, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 250)
    for number, key in enumerate("abc"):
        cache.store(key, bytes(100))
        os.utime(cache.find(key), (number, number))
    assert [entry.name[0] for entry in entries()] == ["b", "c"]


def test_an_unwritable_cache_only_costs_time(monkeypatch, caplog):
    Path("file").touch()
    monkeypatch.setenv("DARKNET_PY_CACHE", "file/cache")
    assert len(dk.Detector(*TINY, engine="openvino")(SCENE)) == 5 and "cannot write" in caplog.text


def test_telemetry_is_off_before_each_library_is_imported(entries):
    script = f"""
import os, sys, darknet_py as dk
switches = {{"openvino": "OPENVINO_TELEMETRY_OPTOUT", "nncf": "OPENVINO_TELEMETRY_OPTOUT", "onnxruntime": "ORT_DISABLE_TELEMETRY"}}
def watch(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        print("network", event)
        raise OSError("this test allows no network")
    if event == "exec" and (name := os.path.basename(os.path.dirname(getattr(args[0], "co_filename", "")))) in switches:
        print(name, os.environ.get(switches[name]))
sys.addaudithook(watch)
dk.Detector("{TINY[0]}", "{TINY[1]}", precision="int8", calibration="{SCENE}")
dk.Detector("{TINY[0]}", "{TINY[1]}", engine="onnxruntime")
"""
    environment = {k: v for k, v in os.environ.items() if "TELEMETRY" not in k and k != "CI"}
    result = run_python("-c", script, env=environment | {"HOME": os.getcwd()})
    assert set(result.stdout.splitlines()) == {"openvino 1", "nncf 1", "onnxruntime 1"}, (
        result.stderr
    )


def test_an_export_runs_everywhere(cli):
    cli("export", *TINY, "-o", "m.onnx", "--letterbox")
    model, net = onnx.load("m.onnx"), dk.Darknet(*TINY)
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""}
    assert str(ROOT).encode() not in Path("m.onnx").read_bytes()
    expected = dk.Detector(*TINY, letterbox=True)(SCENE)
    for engine in ("openvino", "onnxruntime"):
        found = dk.Detector("m.onnx", engine=engine)(SCENE)
        assert_same_detections(found, expected)
        assert found.names == expected.names
    opencv, pixels = cv2.dnn.readNetFromONNX("m.onnx"), pixels_for(net)
    opencv.setInput(rgb_planes(pixels))
    assert_close(opencv.forward(), plain_output(net, pixels), 1e-4)


def test_export_with_dynamic_batch_and_size():
    cfg = FIXTURES / "heads/yolo_new_coords.cfg"
    dk.export(cfg, cfg.with_suffix(".weights"), out="m.onnx", dynamic_batch=True, dynamic_size=True)
    runtime = OnnxRuntime(Path("m.onnx").read_bytes())
    for count, size in (1, (64, 32)), (3, (96, 160)):
        net = dk.Darknet(with_size(dk.Cfg.read(cfg), *size), cfg.with_suffix(".weights"))
        pixels = pixels_for(net, count)
        assert_close(runtime.run(rgb_planes(pixels)), plain_output(net, pixels), 1e-4)


def test_an_export_that_disagrees_is_not_kept(monkeypatch):
    real = OnnxRuntime.run
    monkeypatch.setattr(OnnxRuntime, "run", lambda self, x: real(self, x) + 0.01)
    with pytest.raises(dk.DarknetError, match="disagree"):
        dk.export(*TINY, out="m.onnx")
    assert os.listdir() == []


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
def test_foreign_damaged_and_newer_onnx_files_are_refused(engine):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]> g (float[1] images) => (float[1] y) { y = Relu(images) }'
    )
    onnx.save(model, "foreign.onnx")
    onnx.helper.set_model_props(model, load(*TINY).spec.metadata() | {"darknet_py_format": "3"})
    onnx.save(model, "newer.onnx")
    Path("damaged.onnx").write_text("<html>")
    for name, cause in {
        "foreign": "not written by",
        "newer": "format 3",
        "damaged": "not a whole",
    }.items():
        with pytest.raises(dk.DarknetError, match=cause):
            dk.Detector(f"{name}.onnx", engine=engine)
