"""The ways in and out: checkpoints of the PyTorch ports, and the options of `export`."""

import os
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, SCENE, TINY, assert_same_detections
from torch import nn

import darknet_py as dk
from darknet_py.engines.base import rgb_planes
from darknet_py.predict.fit import fit_all
from darknet_py.weights.old_checkpoint import read_old_checkpoint

PORTS = {
    "PyTorch-YOLOv3": ("conv_{}", "batch_norm_{}", 1e-5),
    "ultralytics": ("Conv2d", "BatchNorm2d", 1e-4),
}


def ported(port):
    """The small detector with that port's epsilon, and its state under that port's names."""
    conv, norm, epsilon = PORTS[port]
    net, state = dk.Darknet(*TINY), {}
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eps = epsilon
    for name, tensor in net.state_dict().items():
        _, index, part, own = name.split(".")
        state[f"module_list.{index}.{(conv if part == 'conv' else norm).format(index)}.{own}"] = (
            tensor
        )
    return net, state


@pytest.mark.parametrize("old_format", [False, True])
@pytest.mark.parametrize("port", PORTS)
def test_a_ports_checkpoint_gives_its_outputs(cli, port, old_format):
    net, state = ported(port)
    if port == "PyTorch-YOLOv3":
        anchors = torch.tensor([[1.0, 2.0]])
        state |= {
            "module_list.9.yolo_9.anchors": anchors,
            "module_list.9.yolo_9.anchor_grid": anchors,
        }
    else:
        state = {f"module.{name}": tensor for name, tensor in state.items()}
        state = {"epoch": 3, "best_fitness": np.array([0.5]), "model": state, "optimizer": None}
    torch.save(state, "best.pt", _use_new_zipfile_serialization=not old_format)
    said = cli("export", TINY[0], "best.pt", "-o", "best.weights").err
    assert ("trained with the anchors 1,2" in said) == (port == "PyTorch-YOLOv3")
    x = torch.rand(1, 3, 64, 96)
    for weights in "best.pt", "best.weights":
        for ours, theirs in zip(dk.Darknet(TINY[0], weights)(x), net(x), strict=True):
            assert torch.allclose(ours, theirs, atol=2e-5)
    assert "5 found" in cli("detect", TINY[0], "best.pt", SCENE).out


def test_the_old_format_keeps_views_half_precision_and_parameters():
    whole = torch.arange(24.0).view(2, 3, 4)
    state = {"part": whole[1:, :, 1:3], "turned": whole.mT, "half": whole.half()}
    state |= {
        "learnt": nn.Parameter(whole + 1),
        "count": torch.tensor(7),
        "brain": whole.bfloat16(),
    }
    beside = [Counter([3, 5]), whole.shape, whole.device, whole.dtype, {1}, np.float64(2), b"x"]
    torch.save({"model": state, "schedule": beside}, "a.pt", _use_new_zipfile_serialization=False)
    with open("a.pt", "rb") as file:
        read = read_old_checkpoint(file)["model"]
    assert {n: a.tolist() for n, a in read.items()} == {n: t.tolist() for n, t in state.items()}


@given(st.floats(0.001, 0.9999))
def test_a_cut_file_of_the_old_format_is_refused(share):
    torch.save(ported("ultralytics")[1], "a.pt", _use_new_zipfile_serialization=False)
    os.truncate("a.pt", int(share * os.path.getsize("a.pt")))
    with pytest.raises(dk.DarknetError, match="not a whole state"):
        dk.Darknet(TINY[0], "a.pt")


def test_our_own_state_starts_a_run_with_other_classes(base):
    dk.edit(TINY[0], "five.cfg", weights=TINY[1], classes=5)
    torch.save(dk.Darknet("five.cfg", "five.weights").state_dict(), "state.pth")
    assert dk.train(base / "obj.data", TINY[0], "state.pth", auto=True, epochs=1).final.exists()


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: s | {"extra": RunsCode()}, "plain tensors"),
        (lambda s: {"model.0.conv.weight": torch.ones(1)}, "which no cfg layer has"),
        (lambda s: s | {"module_list.0.conv_0.weight": torch.ones(3, 8, 3, 3)}, r"layer 0 .* has one of \(3, 8"),
        (lambda s: s | {"module_list.99.conv_99.bias": torch.ones(3)}, "no place for conv.bias of layer 99"),
        (lambda s: {k: v for k, v in s.items() if ".0." not in k}, "the file has none"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("old_format", [False, True])
def test_a_checkpoint_that_does_not_fit(change, cause, old_format):
    state = change(ported("PyTorch-YOLOv3")[1])
    torch.save(state, "a.pth", _use_new_zipfile_serialization=not old_format)
    with pytest.raises(dk.DarknetError, match=cause):
        dk.Darknet(TINY[0], "a.pth")
    assert not Path("ran").exists()


def test_the_opset_is_the_lowest_unless_it_is_given(cli):
    for words, versions in [([], (11, 6)), (["--opset", 17], (17, 8))]:
        cli("export", *TINY, "-o", "a.onnx", *words)
        model = onnx.load("a.onnx")
        assert (model.opset_import[0].version, model.ir_version) == versions
    assert "11 to 20" in cli("export", *TINY, "-o", "a.onnx", "--opset", 5, status=2).err
    assert "no effect" in cli("export", *TINY, "-o", "a.weights", "--nms", status=2).err


@pytest.mark.parametrize("kind", ["default", "greedynms", "diounms"])
def test_with_nms_the_file_gives_the_detectors_boxes(kind):
    net = dk.Darknet("shapes", "shapes")
    heads = {head.index + 1: {"nms_kind": kind} for head in net.graph.heads}
    net = dk.Darknet(net.graph.cfg.with_values(heads), net)
    detector, image = dk.Detector(net), cv2.imread(str(ROOT / "data/shapes.jpg"))
    expected = detector(image, 0.002)
    dk.export(net, out="a.onnx", nms=True, threshold=0.002)
    for engine in "onnxruntime", "openvino":
        assert_same_detections(dk.Detector("a.onnx", engine=engine)(image, 0.002), expected)
    with pytest.raises(dk.DarknetError, match="only the boxes above 0.002"):
        dk.Detector("a.onnx")(image, 0.001)

    opencv = cv2.dnn.readNetFromONNX("a.onnx")
    opencv.setInput(rgb_planes(fit_all([image], detector.spec)))
    rows = opencv.forward()[0]
    assert rows.shape == (512, 6) and not rows[len(expected) :].any()
    assert np.allclose(
        rows[: len(expected), :4] * (expected.image_size * 2), expected.xyxy, atol=0.1
    )
