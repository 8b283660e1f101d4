"""The update rule, the schedule and the loop."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from support import FIXTURES, ROOT, TINY, assert_close, load_graph, run_python, set_keys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import darknet_py as dk
from darknet_py.cfg.sections import Net
from darknet_py.datasets.shapes import generate
from darknet_py.training.learner import Learner
from darknet_py.training.loader import Batch
from darknet_py.training.loop import Options
from darknet_py.training.schedule import input_size, learning_rate
from darknet_py.training.team import Team
from darknet_py.weights.file import read_weights

RATES = json.loads((FIXTURES / "loss/learning_rate.json").read_text())
SHORT = {"max_batches": 12, "burn_in": 2, "steps": "8,10"}


def train(base, changes=None, weights=None, **options):
    set_keys(base / "tiny.cfg", {0: SHORT})
    set_keys(base / "tiny.cfg", changes or {})
    return dk.train(base / "obj.data", base / "tiny.cfg", weights, **options)


def arrays(cfg, weights):
    return read_weights(weights, load_graph(cfg)).arrays


@pytest.mark.parametrize("name", RATES)
def test_learning_rates_are_darknets(name):
    keys = dk.Cfg.read(TINY[0]).with_values({0: {"burn_in": 0} | RATES[name]["net"]})
    rates = [learning_rate(load_graph(keys).net, n) for n in range(121)]
    np.testing.assert_allclose(rates, RATES[name]["rate"], rtol=1e-5, atol=1e-9)


def test_random_rate_repeats_with_its_seed():
    rates = [learning_rate(Net(policy="random"), n, 3) for n in (1, 2, 1)]
    assert rates[0] == rates[2] != rates[1] and max(rates) < 0.001


def test_three_sgd_steps_are_darknets():
    folder = FIXTURES / "loss/sgd"
    recorded, net = (
        np.load(folder / "sgd.npz"),
        dk.Darknet(folder / "sgd.cfg", folder / "sgd.before.weights"),
    )
    learner = Learner(net, Team(torch.device("cpu")), "float32", 0)
    for iteration, images in enumerate(recorded["images"]):
        truths, parts = recorded["truths"][recorded["truths"][:, 0] == iteration, 1:], []
        for first in (0, 2):
            own = truths[truths[:, 0] // 2 == first // 2] - np.float32([first, 0, 0, 0, 0, 0])
            parts.append(Batch(images[first : first + 2].transpose(0, 2, 3, 1) * 255, own))
        learner.step(iteration + 1, parts)
    for name, expected in arrays(net.graph.cfg, folder / "sgd.after.weights").items():
        assert_close(net.state_dict()[name], expected, 1e-5)


def test_the_textbook_cfg_has_its_schedule():
    graph = load_graph(ROOT / "cfg/yolov3-pooled.cfg", "training error")
    rates = [learning_rate(graph.net, n) for n in (100, 200, graph.net.max_batches)]
    assert rates == pytest.approx([5e-5, 1e-4, 1e-6], rel=1e-3)
    assert {input_size(graph, n, 0)[0] for n in range(1, 4000, 10)} == set(range(320, 609, 32))


def test_a_run_learns_and_writes_its_files(base, cli):
    set_keys(
        base / "tiny.cfg",
        {0: {"batch": 6, "max_batches": 200, "steps": "160,180", "learning_rate": 0.005}},
    )
    cli("train", base / "obj.data", base / "tiny.cfg")
    run = Path("runs/tiny")
    endings = ".cfg .names _best.weights _chart.png _events _final.weights _last.weights _log.csv _report.html _resume.pt"
    assert sorted(os.listdir(run)) == [f"tiny{ending}" for ending in endings.split()]
    board = EventAccumulator(str(run / "tiny_events")).Reload()
    for term in ("box", "objectness", "class"):
        values = [event.value for event in board.Scalars(f"loss/{term}")]
        assert np.mean(values[-20:]) < np.mean(values[:20])
    assert {"rate", "mAP50", "AP/disc"} <= set(board.Tags()["scalars"]) and board.Tags()["images"]
    detector = dk.Detector(run / "tiny.cfg", run / "tiny_final.weights", engine="torch")
    assert (
        0.2
        < dk.evaluate(base / "obj.data", detector).map50
        == pytest.approx(board.Scalars("mAP50")[-1].value)
    )


def test_the_textbook_recipe_fits_22_images():
    data = generate("set", train=22, valid=0, size=(96, 64), sides=(14, 40))
    data.write_text(data.read_text().replace("valid.txt", "train.txt"))
    recipe = load_graph(ROOT / "cfg/yolov3-pooled.cfg")
    head = {
        k: v
        for k, v in recipe.nodes[-1].block.values().items()
        if k not in ("mask", "anchors", "num", "classes", "random")
    }
    net = recipe.cfg.blocks[0].values() | {
        "width": 96,
        "height": 64,
        "max_batches": 600,
        "burn_in": 20,
        "learning_rate": 0.005,
    }
    small = load_graph(ROOT / "cfg/shapes.cfg")
    cfg = small.cfg.with_values(
        {0: net} | {each.index + 1: head | {"iou_thresh": 1} for each in small.heads}
    )
    assert dk.train(data, cfg, options=Options(validate_every=2000)).final_score > 0.9


def test_a_new_run_never_overwrites_an_earlier_one(base):
    first = train(base)
    assert train(base, seed=1).final == Path("runs/tiny-2/tiny_final.weights")
    before = first.final.read_bytes()
    with pytest.raises(dk.DarknetError, match="--resume"):
        train(base, out="runs/tiny")
    assert first.final.read_bytes() == before != Path("runs/tiny-2/tiny_final.weights").read_bytes()


EVERYTHING = {
    0: {"batch": 4, "subdivisions": 2, "mosaic": 1, "letter_box": 1, "blur": 5, "gaussian_noise": 8, "hue": 0.1, "max_batches": 40},
    4: {"stopbackward": 15},
    17: {"random": 1, "resize": 1.3},
}  # fmt: skip


@pytest.mark.parametrize(
    "optimizer", [{"adam": 0}, {"adam": 1, "ema_alpha": 0.9}, {"muon": 1, "aligned_slots": 8}]
)
@pytest.mark.usefixtures("no_gpu")
def test_ctrl_c_saves_and_resuming_changes_nothing(base, optimizer):
    def press_ctrl_c(step):
        if step.iteration in (7, 23):
            os.kill(os.getpid(), signal.SIGINT)

    changes = EVERYTHING | {0: EVERYTHING[0] | optimizer}
    unbroken = train(base, changes, seed=5)
    for resume in (False, True):
        with pytest.raises(KeyboardInterrupt):
            train(
                base, changes, seed=5, out="b", resume=resume, options=Options(on_step=press_ctrl_c)
            )
    assert (
        train(base, changes, out="b", resume=True).final.read_bytes() == unbroken.final.read_bytes()
    )


@pytest.mark.usefixtures("no_gpu")
def test_sigkill_and_resume_changes_nothing(base):
    unbroken = train(base, EVERYTHING)
    with (base / "obj.data").open("a") as data:
        data.write("savelast = 2\n")
    words = ["-m", "darknet_py", "detector", "train", base / "obj.data", base / "tiny.cfg"]
    with subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith(" 9:"))
        process.kill()
    assert not Path("backup/tiny_final.weights").exists()
    assert (
        train(base, EVERYTHING, out="backup", resume=True).final.read_bytes()
        == unbroken.final.read_bytes()
    )


def test_resuming_can_extend_a_run_but_not_change_its_layers(base):
    train(base, out="a")
    assert (
        dk.Darknet(TINY[0], train(base, {0: {"max_batches": 15}}, out="a", resume=True).final).seen
        == 30
    )
    with pytest.raises(dk.DarknetError, match="other layers"):
        train(base, {1: {"filters": 9}}, out="a", resume=True)
    Path("a/tiny_resume.pt").write_bytes(b"junk")
    with pytest.raises(dk.DarknetError, match="damaged"):
        train(base, out="a", resume=True)


@pytest.mark.parametrize("recipe", [{}, {"muon": 1, "aligned_slots": 8, "max_batches": 6}])
@pytest.mark.usefixtures("no_gpu")
def test_two_processes_give_one_processs_weights(base, recipe):
    changes = {0: {"batch": 4, "subdivisions": 2} | recipe, 2: {"stopbackward": 5}}
    train(base, changes, TINY[1], out="one", precision="float32")
    launch = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2 -m darknet_py"
    words = [
        "train",
        base / "obj.data",
        base / "tiny.cfg",
        TINY[1],
        "--out",
        "two",
        "--precision",
        "float32",
        "--device",
        "cpu",
    ]
    result = run_python(*launch.split(), *words, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert result.returncode == 0, result.stderr
    one, two = (arrays(TINY[0], f"{folder}/tiny_final.weights") for folder in ("one", "two"))
    for name in one:
        assert_close(two[name], one[name], 1e-3)


def test_divergence_stops_with_a_cause_and_keeps_good_weights(base):
    with pytest.raises(
        dk.DarknetError, match=r"tiny.cfg:10: .*diverged at iteration \d+.*\n.*learning_rate"
    ):
        train(base, {0: {"learning_rate": 1e9}}, options=Options(save_every=1))
    assert dk.Darknet(TINY[0], "runs/tiny/tiny_last.weights").seen > 0


@pytest.mark.parametrize(
    ("keys", "still", "statistics_still"),
    [
        ({"stopbackward": 1}, [0, 1, 2], [0, 1]),
        ({"stopbackward": 5}, [], []),
        ({"train_only_bn": 1}, [0, 1, 2], []),
        ({"dont_update": 99}, [2], []),
        ({"burnin_update": 99}, [2], []),
        ({"onlyforward": 1}, [2], []),
        ({"learning_rate": 0}, [2], []),
    ],
)
def test_freezing(base, keys, still, statistics_still):
    before, after = arrays(*TINY), arrays(TINY[0], train(base, {3: keys}, TINY[1]).final)
    for tensor, expected in ("conv.weight", still), ("norm.running_var", statistics_still):
        names = {layer: f"layers.{layer}.{tensor}" for layer in (0, 1, 2, 5)}
        assert [
            i for i, name in names.items() if np.array_equal(before[name], after[name])
        ] == expected


def test_clip(base):
    assert (
        np.abs(
            arrays(TINY[0], train(base, {1: {"clip": 0.05}}).final)["layers.0.conv.weight"]
        ).max()
        <= 0.0501
    )


def test_final_statistics_fit_the_final_weights(base):
    net = dk.Darknet(
        TINY[0],
        train(base, {0: {"batch": 6, "max_batches": 3, "flip": 0}, 17: {"jitter": 0}}).final,
    )
    images = [
        cv2.resize(cv2.imread(str(path)), (96, 64)) for path in (base / "images").glob("*.png")
    ]
    x = torch.from_numpy(np.stack(images)).flip(3).permute(0, 3, 1, 2) / 255
    assert_close(net.eval()(x)[0], net.train()(x)[0].detach().numpy(), 0.1)


def test_starting_points(base, cli, caplog):
    net = dk.Darknet(*TINY)
    net.seen = 32_000_000
    net.save_weights("old.weights")
    cli("partial", *TINY, "backbone", 6)
    frozen = {6: {"stopbackward": 1}}

    def keeps_the_backbone(result):
        kept = arrays(result.cfg, result.final)["layers.2.conv.weight"]
        return dk.Darknet(result.cfg, result.final).seen == 24 and np.array_equal(
            kept, arrays(*TINY)["layers.2.conv.weight"]
        )

    for start in ("old.weights", "backbone", FIXTURES / "inputs/weights-more-classes/tiny.weights"):
        assert keeps_the_backbone(train(base, frozen, start))
    with pytest.raises(dk.DarknetError, match="cut inside"):
        train(base, {8: {"filters": 30}}, TINY[1])
    assert keeps_the_backbone(train(base, weights=TINY[1], old_cfg=TINY[0]))


def test_grey_images_through_training_detection_and_export(base):
    result = train(base, {0: {"channels": 1, "mixup": 1, "exposure": 1.5, "blur": 1}})
    dk.export(result.cfg, result.final, out="grey.onnx")
    found, exported = (
        dk.Detector(*model)(base / "scene.png", 0.002)
        for model in [(result.cfg, result.final), ["grey.onnx"]]
    )
    assert len(found) and found.confidence[0] == pytest.approx(exported.confidence[0], abs=1e-4)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"batch": 1}, "setting for testing"),
        ({"max_batches": 0}, "nothing to do"),
        ({"adversarial_lr": 0.1}, "not supported"),
    ],
)
def test_what_cannot_train_is_refused(base, keys, cause):
    with pytest.raises(dk.DarknetError, match=cause):
        train(base, {0: keys})


@pytest.mark.parametrize(
    "mixing", ["", "mixup=1\ncutmix=1\nmosaic=1\nlabel_smooth_eps=.1\nangle=9\naspect=.8"]
)
def test_a_classifier_trains_through_the_same_loop(cli, mixing):
    random, lines = np.random.default_rng(0), []
    for channel, name in enumerate(["blue", "green", "red"]):
        Path(name).mkdir()
        for number in range(6):
            image = random.integers(0, 120, (30, 40, 3), np.uint8)
            image[..., channel] += 100
            lines.append(f"{name}/shredded{number}.png")  # "red" stands in every name
            cv2.imwrite(lines[-1], image)
    Path("all.txt").write_text("\n".join(lines))
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    Path("c.data").write_text("classes=3\ntrain=all.txt\nvalid=all.txt\nlabels=labels.txt\ntop=2")
    Path("c.cfg").write_text(
        f"[net]\nwidth=16\nheight=16\nchannels=3\nbatch=8\nmax_batches=40\nlearning_rate=.05\n{mixing}\n"
        "[conv]\nfilters=6\nbatch_normalize=1\nactivation=leaky\n[avgpool]\n"
        "[conv]\nfilters=3\nactivation=linear\n[softmax]\n[cost]\n"
    )
    cli("classifier", "train", "c.data", "c.cfg", "-topk", "-dont_show")
    model = "backup/c.cfg", "backup/c_final.weights"
    assert "top-1 100.00%" in cli("eval", "c.data", *model).out
    assert "top 1: 1.000000, top 2: 1.000000" in cli("classifier", "valid", "c.data", *model).out
    assert cli("classify", *model, lines[0], "--top", 1).out.split()[1] == "blue:"
    assert (
        cli("classifier", "predict", "c.data", *model, lines[-1])
        .out.splitlines()[1]
        .startswith("red: 0.")
    )


@pytest.mark.parametrize("keys", [{"decay": 0}, {"adam": 1}, {"muon": 1}, {"max_batches": 3}])
def test_resuming_with_other_settings(base, keys):
    def stop(step):
        if step.iteration == 5:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(base, out="a", options=Options(on_step=stop))
    final = train(base, {0: keys}, out="a", resume=True).final
    assert dk.Darknet(TINY[0], final).seen == (12 if "max_batches" in keys else 24)


@pytest.mark.parametrize("split", ["train", "valid"])
def test_an_image_damaged_past_its_header_costs_no_training(base, split):
    whole = (base / "images/shapes1.png").read_bytes()
    (base / "images/cut.png").write_bytes(whole[:900])
    (base / "images/cut.txt").touch()
    (base / f"{split}.txt").write_text((base / f"{split}.txt").read_text() * 2 + "images/cut.png")
    steps = []
    with pytest.raises(dk.DarknetError, match="cut.png"):
        train(base, out="a", options=Options(on_step=steps.append))
    assert dk.Darknet(TINY[0], "a/tiny_last.weights").seen >= 2 * len(steps)
