"""Resize, decode and NMS against what was recorded from the C Darknet."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES, assert_close, cases

from darknet_py import Cfg, Darknet, Detector
from darknet_py.cfg.sections import BoxHead
from darknet_py.engines import native_support
from darknet_py.predict.fit import fit
from darknet_py.vision.boxes import iou_matrix, to_corners
from darknet_py.vision.geometry import Placement
from darknet_py.vision.nms import suppress


def as_image(planes):
    return np.ascontiguousarray((planes[::-1] * 255).round().astype(np.uint8).transpose(1, 2, 0))


def on_canvas(image, placement):
    """It lies between two guard rows, which must stay as they are."""
    width, height = placement.canvas
    memory = np.full((height + 2, width, image.shape[2]), -1, np.float32)
    fit(image, placement.inner, memory[1:-1])
    assert (memory[[0, -1]] == -1).all()
    return memory[1:-1]


def fitted(planes, target, resize):
    placement = Placement.of(planes.shape[:0:-1], target.shape[:0:-1], resize)
    return on_canvas(as_image(planes), placement).transpose(2, 0, 1)[::-1] / 255


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_resize_is_darknets(resize):
    recorded = np.load(FIXTURES / "heads/resize.npz")
    for number in [key.removeprefix("source") for key in recorded if key.startswith("source")]:
        expected = recorded[resize + number]
        assert_close(fitted(recorded["source" + number], expected, resize), expected, 1e-5)


def assert_bilinear(image, size, resize):
    placement = Placement.of(image.shape[1::-1], size, resize)
    planes = torch.from_numpy(image.copy()).permute(2, 0, 1)[None].double()
    inner = F.interpolate(planes, placement.inner[::-1], mode="bilinear", align_corners=True)
    margins = []  # a negative one crops
    for spare in np.subtract(size, placement.inner).tolist():
        margins += [int(spare / 2), spare - int(spare / 2)]
    expected = F.pad(inner, margins, value=127.5)[0].permute(1, 2, 0).numpy()
    assert np.abs(on_canvas(image, placement) - expected).max() < 1e-4


@pytest.mark.parametrize(
    "shape", [(900, 1400, 3), (2, 1, 3), (30, 40000, 1), (700, 50, 5), (440, 9, 4)]
)
def test_resize_of_any_size_is_corner_aligned_bilinear(shape):
    assert_bilinear(np.random.default_rng(0).integers(0, 256, shape, np.uint8), (96, 64), "stretch")


VIEWS = np.s_[:], np.s_[::-1], np.s_[:, ::-1], np.s_[..., ::-1], np.s_[::2, ::3], np.s_[1:, 2:, :1]


@settings(max_examples=300)
@given(
    shape=st.tuples(st.integers(2, 40), st.integers(3, 40), st.integers(1, 6)),
    view=st.sampled_from(VIEWS),
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    resize=st.sampled_from(["stretch", "letterbox", "crop"]),
)
def test_resize_of_any_view_is_corner_aligned_bilinear(shape, view, size, resize):
    assert_bilinear(np.random.default_rng(0).integers(0, 256, shape, np.uint8)[view], size, resize)


def assert_finds(found, boxes, scores):
    rows, classes = np.nonzero(scores)
    assert len(found) == len(rows) > 0
    expected = np.column_stack([boxes[rows], scores[rows, classes], classes])
    actual = np.column_stack([found.relative, found.confidence, found.class_id])
    nearest = np.abs(expected[:, None] - actual).sum(2).argmin(1)
    assert_close(actual[nearest], expected, 3e-5)


@pytest.mark.parametrize("engine", ["native", "torch", "openvino"])
@cases(FIXTURES / "heads")
def test_boxes_scores_and_each_nms(path, engine):
    recorded = np.load(path.with_suffix(".npz"))
    net = Darknet(path, path.with_suffix(".weights"))
    if engine == "native" and (why := native_support.obstacle(net.graph)):
        assert "tree" in why or "[connected]" in why
        engine = "auto"
    image, threshold = as_image(recorded["source"]), float(recorded["thresh"])
    last_head = net.graph.all(BoxHead)[-1].index + 1
    for resize in [each for each in ("stretch", "letterbox") if f"{each}_input" in recorded]:
        maps = net(torch.from_numpy(recorded[f"{resize}_input"]))
        for head, each in zip(net.graph.heads, maps, strict=True):
            assert_close(each, recorded[f"{resize}_head{head.index}"], 3e-5)
        kinds = ["scores", "default", "greedynms", "diounms"]
        for kind in kinds[:1] if engine in ("openvino", "auto") else kinds:  # it compiles for each
            keys = {0: {"letter_box": int(resize == "letterbox")}}
            keys[last_head] = {"nms_kind": kind.replace("scores", "default")}
            detector = Detector(Cfg.read(path).with_values(keys), net, engine=engine)
            found = detector(
                image, threshold, 1 if kind == "scores" else float(recorded["nms_thresh"])
            )
            assert_finds(found, recorded[f"{resize}_boxes"], recorded[f"{resize}_{kind}"])


@given(st.integers(0, 2**32), st.integers(0, 400), st.integers(1, 5))
def test_nms_in_blocks_is_the_plain_greedy_one(seed, count, classes):
    random = np.random.default_rng(seed)
    boxes = random.uniform([0, 0, 0.1, 0.1], [1, 1, 0.5, 0.5], (count, 4))
    scores, labels = random.random(count), random.integers(classes, size=count)
    clash = (iou_matrix(to_corners(boxes), to_corners(boxes)) > 0.45) & (labels == labels[:, None])
    kept = []
    for row in np.argsort(-scores):
        if not clash[row, kept].any():
            kept.append(row)
    assert suppress(boxes, scores, labels, 0.45, None).tolist() == kept
