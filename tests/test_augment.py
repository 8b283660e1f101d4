"""Augmented boxes stay on their objects."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BASE, load_graph

from darknet_py import Cfg
from darknet_py.cfg.sections import Net, Yolo
from darknet_py.datasets.dataset import Dataset
from darknet_py.training.augment import BoxAugmenter
from darknet_py.training.loader import Loader
from darknet_py.training.photometric import add_noise, recolour
from darknet_py.vision.boxes import to_corners

SIZE = 96, 64
seeds = st.integers(0, 2**32)


def white_box():
    image = np.zeros((100, 80, 3), np.uint8)
    image[20:50, 10:50] = 255
    return image, np.array([[2, 30 / 80, 35 / 100, 40 / 80, 30 / 100]])


@given(
    seeds,
    st.booleans(),
    st.booleans(),
    st.sampled_from([0, 0.3, 0.6]),
    st.sampled_from([0.7, 1, 1.5]),
)
def test_boxes_cover_exactly_their_objects(seed, mosaic, letterbox, jitter, resize):
    net, head = Net(mosaic=mosaic, letter_box=letterbox), Yolo(jitter=jitter, resize=resize)
    image, rows = BoxAugmenter(net, head, SIZE, np.random.default_rng(seed))(white_box(), white_box)
    assert image.shape == (64, 96, 3) and (rows[:, 0] == 2).all()
    boxed = np.zeros((64, 96), np.uint8)
    for x1, y1, x2, y2 in (to_corners(rows[:, 1:]) * (SIZE * 2)).round().astype(int):
        boxed[y1:y2, x1:x2] = 1
    wrong = boxed ^ (image[..., 0] > 140)
    assert not cv2.erode(wrong, np.ones((3, 3)), borderValue=0).any()


@given(seeds)
def test_the_textbook_crop_keeps_boxes_whole_and_in_proportion(seed):
    net = Net(whole_box_crop=True, letter_box=True)
    _, rows = BoxAugmenter(net, Yolo(), SIZE, np.random.default_rng(seed))(white_box(), white_box)
    assert np.isclose(rows[0, 3] * 96 / (rows[0, 4] * 64), 40 / 30)


def test_hue_wraps_and_noise_goes_both_ways():
    red, random = np.full((8, 8, 3), (0, 0, 200), np.uint8), np.random.default_rng(0)
    colours = np.array([recolour(red, Net(hue=0.1), random)[0, 0] for _ in range(30)])
    assert colours[:, 0].max() > 50 and colours[:, 1].max() > 50
    noisy = np.array([add_noise(red, 10, random)[..., 2] for _ in range(30)])
    assert noisy.min() < 190 and abs(noisy.mean() - 200) < 1


def test_each_pass_shows_every_image_once():
    graph = load_graph(BASE / "tiny.cfg")
    loader, seen = Loader(Dataset.of(BASE / "obj.data").load("train"), graph, 0), []
    read = loader._read
    loader._read = lambda index: seen.append(index) or read(index)
    for number in range(12):
        loader.sample(number, SIZE)
    assert sorted(seen[:6]) == sorted(seen[6:]) == list(range(6)) and seen[:6] != seen[6:]


def test_preview(cli):
    sheets = cli("train", BASE / "obj.data", BASE / "tiny.cfg", "--preview").out.split()
    assert [cv2.imread(sheet).shape for sheet in sheets] == [(3 * 68, 4 * 100, 3)] * 4


@pytest.mark.parametrize(("cool_down", "mixed_at_the_end"), [(0.25, False), (0, True)])
def test_the_cool_down_ends_mosaic(cool_down, mixed_at_the_end):
    graph = load_graph(
        Cfg.read(BASE / "tiny.cfg").with_values({0: {"mosaic": 1, "cool_down": cool_down}})
    )
    loader = Loader(Dataset.of(BASE / "obj.data").load("train"), graph, 0)
    boxes = [len(loader.sample(number, SIZE)[1]) for number in range(100, 200)]  # 3 in each image
    assert max(boxes[:50]) > 3 and (max(boxes[50:]) > 3) == mixed_at_the_end
