"""`train --auto`, its loss and optimiser, and the loading that keeps it fed."""

import os
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from support import BASE, ROOT, TINY, assert_close, load_graph, rewrite, set_keys

import darknet_py as dk
from darknet_py.datasets.dataset import Dataset
from darknet_py.models.model import Model
from darknet_py.nn.heads import losses
from darknet_py.training.auto import read_job
from darknet_py.training.feeder import batches_ahead
from darknet_py.training.loader import Loader
from darknet_py.training.loop import Options
from darknet_py.training.muon import orthogonalised
from darknet_py.training.originals import Originals
from darknet_py.training.schedule import input_size, largest_size

COLOURS = {"red": (30, 30, 220), "orange": (30, 120, 220), "yellow": (30, 210, 220)}


def coloured_discs(folder, count):
    """LabelImg's layout. The classes differ by colour alone."""
    random = np.random.default_rng(0)
    Path(folder).mkdir()
    Path(folder, "classes.txt").write_text("\n".join(COLOURS))
    for number in range(count):
        image, lines = random.integers(60, 120, (64, 96, 3), np.uint8), ""
        for left in (0, 48):
            label, radius = random.integers(3), int(random.integers(8, 18))
            x, y = left + int(random.integers(18, 30)), int(random.integers(18, 46))
            cv2.circle(image, (x, y), radius, list(COLOURS.values())[label], -1)
            lines += f"{label} {x / 96} {y / 64} {radius / 48} {radius / 32}\n"
        cv2.imwrite(f"{folder}/{number}.png", image)
        Path(folder, f"{number}.txt").write_text(lines)


def test_one_command_learns_classes_that_differ_by_colour_alone(cli):
    coloured_discs("set", 80)
    cfg = "start.cfg"
    dk.edit(TINY[0], cfg, classes=80)
    assert "--auto" in cli("train", "set", cfg, status=1).err
    cli("train", "set", cfg, "--auto", "--epochs", 20, "--out", "run")
    result = dk.evaluate("set", "run/start.cfg", "run/start_final.weights")
    assert [each.name for each in result.classes] == list(COLOURS) and result.map50 > 0.9


@pytest.mark.parametrize("start", [None, "backbone", TINY[1]])
def test_the_runs_cfg_alone_repeats_it(base, cli, start):
    cli("partial", *TINY, "backbone", 6)
    first = dk.train(base / "obj.data", TINY[0], start, auto=True, epochs=4)
    old_cfg = TINY[0] if start == TINY[1] else None
    again = dk.train(base / "obj.data", first.cfg, start, old_cfg=old_cfg)
    assert again.final.read_bytes() == first.final.read_bytes()


def test_resuming_is_exact_and_can_lengthen_the_run(base):
    def stop(step):
        if step.iteration == 3:
            os.kill(os.getpid(), signal.SIGINT)

    def train(**options):
        return dk.train(base / "obj.data", *TINY, auto=True, **options).final

    unbroken = train(epochs=8)
    with pytest.raises(KeyboardInterrupt):
        train(epochs=8, out="b", options=Options(on_step=stop))
    assert train(out="b", resume=True).read_bytes() == unbroken.read_bytes()
    (base / "images/shapes1.txt").write_text("0 .5 .5 .9 .9")  # which would move the anchors
    assert dk.Darknet("b/tiny.cfg", train(epochs=12, out="b", resume=True)).seen == 72


def test_a_models_name_starts_from_its_weights(base):
    result = dk.train(base / "obj.data", "shapes", auto=True, epochs=1)
    before, after = (
        dk.Darknet(*model).layers[2].conv.weight
        for model in (["shapes"] * 2, [result.cfg, result.final])
    )
    assert torch.cosine_similarity(before.flatten(), after.flatten(), 0) > 0.9


def test_epochs_need_auto(base, cli):
    assert "--epochs" in cli("train", base / "obj.data", TINY[0], "--epochs", 3, status=2).err


@pytest.mark.parametrize("cfg", sorted((ROOT / "cfg").glob("yolo*.cfg")), ids=lambda cfg: cfg.stem)
def test_every_bundled_detector_can_be_fitted(cfg):
    graph = read_job(Dataset.of(BASE / "obj.data"), Model.of(cfg), True, None).graph
    assert (
        graph.classes == 3
        and graph.net.muon
        and graph.net.max_batches == -(-1800 // graph.net.batch)
    )
    sizes = [input_size(graph, n, 0) for n in range(1, graph.net.max_batches + 1, 20)]
    assert sizes[0] == sizes[-1] == graph.net.shape.size > sizes[1] and sizes[1:] == sorted(
        sizes[1:]
    )


def test_a_classifier_from_class_folders(cli):
    random = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        Path("set", name).mkdir(parents=True)
        for number in range(15):
            image = random.integers(0, 30, (30, 40, 3), np.uint8) + np.uint8(colour)
            cv2.imwrite(f"set/{name}/{number}.png", image)
    Path("c.cfg").write_text(
        "[net]\nwidth=16\nheight=16\nchannels=3\n"
        + "[conv]\nfilters=8\nbatch_normalize=1\nactivation=leaky\n" * 2
        + "[avgpool]\n[connected]\noutput=1000\nactivation=linear\n[softmax]\n"
    )
    cli("train", "set", "c.cfg", "--auto", "--epochs", 20, "--out", "run")
    Path("set/red/0.png").rename("set/yellow/misfiled.png")
    said = cli("eval", "set", "run/c.cfg", "run/c_final.weights", "--split", "all", "--report", ".")
    assert "top-1 97.78%" in said.out and "misfiled.png" in Path("index.html").read_text("utf-8")


def test_a_fresh_head_sees_nothing():
    net = dk.Darknet(TINY[0])
    for head, x in zip(net.heads, net(torch.rand(2, 3, 64, 96)), strict=True):
        assert 0.005 < head.decode(x, (96, 64))[..., 4].median() < 0.02


def aligned(device="cpu", **head):
    cfg = dk.Cfg.read(TINY[0]).with_values({0: {"aligned_slots": 8}, 10: head, 17: head})
    net = dk.Darknet(cfg)
    maps = [torch.zeros(2, 24, 64 // stride, 96 // stride, device=device) for stride in (16, 8)]
    return net, [each.requires_grad_() for each in maps]


TARGETS = torch.tensor(
    [[0, 1, 0.31, 0.4, 0.2, 0.3], [0, 2, 0.99, 0.02, 0.02, 0.04], [1, 0, 0.5, 0.5, 1.0, 0.9]]
)


@pytest.mark.parametrize("new_coords", [0, 1])
def test_the_aligned_loss_is_least_where_the_decode_gives_the_truths(new_coords):
    net, maps = aligned(new_coords=new_coords)
    targets = TARGETS[:1] if new_coords else TARGETS  # its sizes end at four anchors
    optimizer = torch.optim.Adam(maps)
    for step in range(250):
        optimizer.param_groups[0]["lr"] = 0.3 * (1 - step / 250)
        outputs = [each.sigmoid() if new_coords else each for each in maps]
        sum(net.loss(outputs, targets).values()).backward()
        optimizer.step()
        optimizer.zero_grad()
    found = torch.cat([h.decode(x, (96, 64)) for h, x in zip(net.heads, outputs, strict=True)], 1)
    for image, label, *box in targets.tolist():
        best = found[int(image), found[int(image), :, 5 + int(label)].argmax()]
        assert_close(best[:4], box, 0.01)
        assert best[5 + int(label)] > 0.8


@pytest.mark.parametrize("targets", [TARGETS, TARGETS[:0]])
def test_the_aligned_loss_never_waits_for_its_device(targets):
    """Tensors on the meta device have no values, so asking for one raises."""
    net, maps = aligned("meta")
    (terms,) = losses(net.heads, maps, targets.to("meta"), (96, 64), net.graph.net, 0)
    sum(terms.values()).backward()
    assert all(each.grad.shape == each.shape for each in maps)


def test_heads_that_share_a_pass_get_the_gradients_of_separate_ones():
    gradients = []
    for keys in ({}, {17: {"jitter": 0.123}}):  # a key of its own parts a head from the other
        torch.manual_seed(0)
        _, maps = aligned()
        net = dk.Darknet(dk.Cfg.read(TINY[0]).with_values(keys))
        noise = torch.Generator().manual_seed(0)
        noisy = [each + torch.randn(each.shape, generator=noise) for each in maps]
        gradients.append(torch.autograd.grad(sum(net.loss(noisy, TARGETS).values()), maps))
    for shared, separate in zip(*gradients, strict=True):
        assert_close(shared, separate.numpy(), 1e-6)


@pytest.mark.parametrize("shape", [(2, 16, 200), (1, 96, 8)])
def test_muon_keeps_the_directions_and_evens_out_their_sizes(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    sizes = torch.logspace(-4, -6, min(shape[1:]))
    evened = left.mT @ orthogonalised(left * sizes @ right) @ right.mT
    diagonal = evened.diagonal(dim1=1, dim2=2)
    assert diagonal.min() > 0.65 and diagonal.max() < 1.25
    assert_close(evened, diagonal.diag_embed().numpy(), 0.01)


def test_large_jpegs_are_decoded_smaller_and_kept(base):
    image = cv2.resize(cv2.imread(str(base / "images/shapes1.png")), (1001, 601))
    cv2.imwrite(str(base / "images/shapes1.jpg"), image)
    rewrite(base / "train.txt", "shapes1.png", "shapes1.jpg")
    split, graph = Dataset.of(base / "obj.data").load("train"), load_graph(TINY[0])
    kept, unkept = Originals(split, graph), Originals(split, graph, kept_bytes=1000)
    assert kept[0].shape == (76, 126, 3) and np.array_equal(kept[0], unkept[0])
    (base / "images/shapes1.jpg").unlink()
    assert (
        np.abs(
            kept[0] - cv2.resize(image, (126, 76), interpolation=cv2.INTER_AREA).astype(int)
        ).mean()
        < 4
    )


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_batches_made_ahead_are_the_same(base, monkeypatch, platform):
    set_keys(base / "tiny.cfg", {0: {"mosaic": 1}, 17: {"random": 1}})
    graph = load_graph(base / "tiny.cfg")
    loader = Loader(Dataset.of(base / "obj.data").load("train"), graph, 0)
    requests = [(range(3 * n, 3 * n + 3), input_size(graph, 1 + 7 * n, 0)) for n in range(12)]
    monkeypatch.setattr("darknet_py.training.feeder.FORKS", platform == "linux")
    ahead = list(batches_ahead(loader, requests, 2, (range(3), largest_size(graph))))
    for ours, plain in zip(ahead, loader.batches(requests, 1), strict=True):
        assert all(np.array_equal(*pair) for pair in zip(ours, plain, strict=True))
    (base / "images/shapes2.png").write_bytes((BASE / "images/shapes2.png").read_bytes()[:900])
    with pytest.raises(dk.DarknetError, match="shapes2.png"):
        list(
            batches_ahead(
                Loader(loader.split, graph, 0), requests, 2, (range(3), largest_size(graph))
            )
        )
