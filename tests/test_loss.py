"""The heads' gradients against the deltas recorded from the C Darknet."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import BASE, FIXTURES, assert_close, cases

from darknet_py import Cfg, Darknet, DarknetError
from darknet_py.nn.loss import assignment
from darknet_py.nn.loss.overlap import darknet_gradient, giou, iou


def gradient(net, recorded, truths=None):
    x = torch.from_numpy(recorded["input"]).requires_grad_()
    terms = net.loss([x], torch.from_numpy(recorded["truths"] if truths is None else truths))
    sum(terms.values()).backward()
    return terms, x.grad


@cases(FIXTURES / "loss")
def test_gradient_is_minus_darknets_delta(path):
    recorded, net = np.load(path.with_suffix(".npz")), Darknet(path)
    net.seen = int(recorded["seen"])
    terms, grad = gradient(net, recorded)
    assert_close(-grad, recorded["delta"], 1e-4)
    assert all(term > 0 for term in terms.values())


def test_comparing_in_parts_changes_nothing(monkeypatch):
    monkeypatch.setattr(assignment, "PAIRS_AT_ONCE", 50)
    recorded = np.load(FIXTURES / "loss/yolo_truth_thresh.npz")
    _, grad = gradient(Darknet(FIXTURES / "loss/yolo_truth_thresh.cfg"), recorded)
    assert_close(-grad, recorded["delta"], 1e-4)


@pytest.mark.parametrize("name", ["yolo_ciou", "gaussian_giou", "region_late"])
def test_a_batch_without_boxes_is_all_background(name):
    path = FIXTURES / f"loss/{name}.cfg"
    net = Darknet(path)
    net.seen = 10**6
    terms, grad = gradient(net, np.load(path.with_suffix(".npz")), np.zeros((0, 6), np.float32))
    assert terms["box"] == terms["class"] == 0 < terms["objectness"]
    assert (grad >= 0).all()


@pytest.mark.parametrize("name", ["yolo_mse", "yolo_ciou", "gaussian_mse", "region_late"])
def test_terms_fall_along_the_gradient(name):
    path = FIXTURES / f"loss/{name}.cfg"
    net, recorded = Darknet(path), dict(np.load(path.with_suffix(".npz")))
    first, _ = gradient(net, recorded)
    for _ in range(300):
        terms, grad = gradient(net, recorded)
        recorded["input"] = recorded["input"] - 0.03 * grad.numpy()
    assert all(terms[name] < first[name] for name in first)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("iou", [3.91111, 0, 0.17778, -2.48889]),
        ("giou", [4.79265, 0, 1.72048, -3.70101]),
        ("diou", [4.57303, -0.24151, 0.20685, -2.42546]),
        ("ciou", [4.57303, -0.24151, 0.21189, -2.42882]),
    ],
)
def test_overlap_gradients(kind, expected):
    box, truth = torch.tensor([[0.5, 0.5, 0.2, 0.3]]), torch.tensor([[0.55, 0.48, 0.25, 0.2]])
    assert_close(darknet_gradient(box, truth, kind)[0], expected, 1e-4)


def test_textbook_recipe_has_the_true_gradient():
    keys = {"exact_giou": 1, "iou_normalizer": 1, "objectness_gamma": 2, "objectness_alpha": 0.25}
    keys |= {"ignore_any_class": 1, "ignore_thresh": 0.225}
    net = Darknet(Cfg.read(FIXTURES / "loss/yolo_mse.cfg").with_values({2: keys}))
    x = torch.randn(1, 24, 4, 6, generator=torch.Generator().manual_seed(0), requires_grad=True)
    truth = torch.tensor([0.4, 0.6, 20 / 96, 15 / 64])  # anchor 3, in column 2 of row 2
    terms = net.loss([x], torch.tensor([[0, 1, *truth]]))

    slot = (2 * 6 + 2) * 3
    boxes, logits = net.heads[0].decode(x, (96, 64))[0, :, :4], net.heads[0].slots(x)[0, :, 4]
    target = F.one_hot(torch.tensor(slot), len(logits)).float()
    weight = 0.25 * target + 0.75 * (1 - target) * (iou(boxes, truth) <= 0.225)
    entropy = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    expected = {
        "box": (2 - truth[2] * truth[3]) * (1 - giou(boxes[slot], truth)),
        "objectness": (weight * (target - logits.sigmoid()) ** 2 * entropy).sum(),
    }
    assert (weight == 0).any()
    for name, value in expected.items():
        assert terms[name].item() == pytest.approx(value.item(), rel=1e-5)
        ours, theirs = (
            torch.autograd.grad(v, x, retain_graph=True)[0] for v in (terms[name], value)
        )
        assert_close(ours, theirs.numpy(), 1e-5)


def test_input_size_is_inferred_or_given_in_either_order():
    net, x = Darknet(BASE / "tiny.cfg"), torch.rand(1, 3, 96, 160)
    maps, targets = net(x), torch.tensor([[0, 1, 0.5, 0.5, 0.2, 0.3]])
    boxes = {net.loss(maps, targets, size)["box"].item() for size in (None, (160, 96), x.shape[2:])}
    assert len(boxes) == 1
    assert net.loss(maps, targets, (96, 64))["box"].item() not in boxes


@pytest.mark.parametrize(
    "row", [[0, 3, 0.5, 0.5, 0.1, 0.1], [0, 0, 40, 30, 8, 8], [0, 0, 0.5, 0.5, 0, 0.1]]
)
def test_faulty_targets_are_refused(row):
    net = Darknet(BASE / "tiny.cfg")
    with pytest.raises(DarknetError, match="fractions of the image"):
        net.loss(net(torch.rand(1, 3, 64, 96)), torch.tensor([row]))
