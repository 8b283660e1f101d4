"""Sections and activations from users' files."""

import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import field
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
import torch
from support import EXTERNAL, ROOT, SCENE, TINY, assert_same_detections, needs_external, run_python
from torch import nn

import darknet_py as dk
from darknet_py import extras
from darknet_py.cfg.sections import Layer, Stored
from darknet_py.cfg.sections.base import section_type
from darknet_py.training.loop import Options
from darknet_py.training.optimizer import make_optimizer

MANUALS = re.search(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text("utf-8"), re.S)[1]
NET = "[net]\nwidth=16\nheight=12\nchannels=3\n[conv]\nfilters=4\n"


@pytest.fixture
def se_cfg():
    """The small detector, with the manual's block and activation."""
    Path("se.py").write_text(MANUALS)
    text = (
        TINY[0].read_text().replace("activation=leaky", "activation=H_Swish\n[se]\nreduction=2", 1)
    )
    text = re.sub(r"(layers *= *-1 *, *)(\d+)", lambda m: f"{m[1]}{int(m[2]) + 1}", text)
    Path("se.cfg").write_text(text)
    return "se.cfg"


def test_the_manuals_plugin_trains_resumes_saves_and_exports(se_cfg, base, cli):
    assert len(MANUALS.splitlines()) < 30
    refused = cli("check", se_cfg, status=1).err
    assert refused.count("docs/plugins.md") == 2 and "--plugin" in refused
    assert " se " in cli("summary", se_cfg, "--plugin", "se.py").out

    def stop(step):
        if step.iteration == 2:
            raise KeyboardInterrupt

    job = {"auto": True, "epochs": 6, "old_cfg": TINY[0]}
    words = base / "obj.data", se_cfg, TINY[1]
    whole = dk.train(*words, **job, out="whole")
    with pytest.raises(KeyboardInterrupt):
        dk.train(*words, **job, out="parts", options=Options(save_every=2, on_step=stop))
    assert (
        dk.train(*words, **job, out="parts", resume=True).final.read_bytes()
        == whole.final.read_bytes()
    )

    assert 1 in dk.transfer(*TINY, se_cfg, "start.weights").new
    start, net = dk.Darknet(se_cfg, "start.weights"), dk.Darknet(whole.cfg, whole.final)
    for before, after in zip(start.layers[1].parameters(), net.layers[1].parameters(), strict=True):
        assert before.any() and not torch.equal(before, after)
    net.save_weights("again.weights")
    assert Path("again.weights").read_bytes() == whole.final.read_bytes()

    detector = dk.Detector(net, engine="torch")
    dk.export(net, out="se.onnx")
    for other in dk.Detector("se.onnx"), dk.Detector(net), pickle.loads(pickle.dumps(detector)):
        assert_same_detections(other(SCENE, 0.05), detector(SCENE, 0.05))


@needs_external
def test_a_wild_cfg_with_a_forks_section_trains(base):
    @dk.section("se")
    class Gate(nn.Module):
        def __init__(self, channels: int, reduction: int = 16):
            super().__init__()
            self.down, self.up = (
                nn.Linear(channels, channels // reduction),
                nn.Linear(channels // reduction, channels),
            )

        def forward(self, x):
            return x * self.up(self.down(x.mean((2, 3))).relu()).sigmoid()[..., None, None]

    cfg = dk.Cfg.read(EXTERNAL / "cfgs/wild/15-yolov3-tiny-hand-se.cfg")
    losses = []
    options = Options(on_step=lambda step: losses.append(step.loss))
    small = cfg.with_values({0: {"width": 96, "height": 64}})
    dk.train(base / "obj.data", small, auto=True, epochs=24, options=options)
    assert losses[-1] < losses[0]


def test_keys_shape_tensors_and_decay_come_from_the_module():
    @dk.section("Fuse")
    class Fuse(nn.Module):
        def __init__(
            self, own, other, filters=2, sizes=(1, 3), mode: Literal["a", "b"] = "a", on=True
        ):
            super().__init__()
            self.keys = own, other, filters, sizes, mode, on
            self.conv, self.norm = nn.Conv2d(own + other, filters, 1, 2), nn.BatchNorm2d(filters)
            self.gain = nn.Parameter(torch.tensor(3.0))

        def forward(self, x, other):
            return self.norm(self.conv(torch.cat([x, other], 1))) * self.gain

    cfg = dk.Cfg(NET + "[conv]\nfilters=6\n[FUSE]\nfrom=-2\nfilters=5\nsizes=5,7\nmode=B\non=0\n")
    net = dk.Darknet(cfg)
    node, fuse = net.graph.nodes[2], net.layers[2]
    assert fuse.keys == (6, 4, 5, (5, 7), "b", False) and fuse.gain == 3
    assert (node.shape, node.stride, node.floats) == ((5, 6, 8), 2, 1 + 55 + 20)
    assert node.section.flops(*node.inputs) == 2 * 10 * 5 * 6 * 8
    decaying = [
        p for g in make_optimizer(net).param_groups if g["weight_decay"] for p in g["params"]
    ]
    assert [name for name, p in fuse.named_parameters() if any(p is q for q in decaying)] == [
        "conv.weight"
    ]

    net(x := torch.rand(2, 3, 12, 16))
    net.save_weights("a.weights")
    assert torch.equal(dk.Darknet(cfg, "a.weights")(x)[0], net.eval()(x)[0])
    problems = "\n".join(map(str, dk.check(dk.Cfg(NET + "[fuse]\nfliters=5\n[fuse]\n"))))
    assert "did you mean filters?" in problems
    assert "7: error: [fuse] fails on a 16x12x4 input" in str(dk.check(dk.Cfg(NET + "[fuse]\n"))[0])


def test_the_long_form_must_declare_what_its_module_holds():
    @section_type
    class Mix(Layer):
        name = "mix"
        module = staticmethod(lambda node: nn.Conv2d(4, 4, 1))

        def tensors(self, *inputs):
            return [Stored("weight", (4, 4, 1, 1), "kernel")]

    with pytest.raises(dk.DarknetError, match="differ in.*bias"):
        dk.Darknet(dk.Cfg(NET + "[mix]\n"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("dk.section('route')(nn.ReLU)", "one of Darknet's sections"),
        ("dk.section(nn.ReLU)", "a name of one word"),
        ("dk.activation('mish')(nn.Mish)", "one of Darknet's activations"),
        ("dk.activation('prelu')(nn.PReLU())", "has parameters"),
        ("dk.activation('mine')(lambda x: x.nosuch())", "AttributeError"),
        ("nn.Conv3", "AttributeError"),
        ("def (", "SyntaxError"),
    ],
)
def test_a_faulty_plugin_is_named_with_its_line(cli, line, cause):
    Path("bad.py").write_text(f"import darknet_py as dk\nfrom torch import nn\n{line}\n")
    said = cli("summary", "shapes", "--plugin", "bad.py", status=1).err
    assert said.startswith("bad.py:3: error:") and cause in said


def test_changed_code_is_never_served_from_a_cache():
    cfg, found = dk.Cfg(TINY[0].read_text().replace("leaky", "mine")), []
    for slope in 0.1, 0.5:
        dk.activation("mine")(nn.LeakyReLU(slope))
        found.append(dk.Detector(cfg, TINY[1], engine="openvino")(SCENE, 0.01).confidence)
    assert np.allclose(found[0], dk.Detector(*TINY)(SCENE, 0.01).confidence, atol=1e-4)
    assert not np.array_equal(*found)


def test_code_beside_a_cfg_is_not_run_but_an_entry_point_is(se_cfg, monkeypatch):
    assert run_python("-m", "darknet_py", "summary", se_cfg).returncode == 1
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("mine-1.dist-info/entry_points.txt").write_text("[darknet_py.plugins]\nse = se\n")
    monkeypatch.syspath_prepend(".")
    extras.load_installed_plugins.cache_clear()
    assert dk.Darknet(se_cfg).graph.has_own_code
    del sys.modules["se"]


def test_whole_numbers_are_stored_and_a_changed_input_is_a_copy():
    @dk.section("shuffle")
    class Shuffle(nn.Module):
        def __init__(self, channels):
            super().__init__()
            self.register_buffer("order", torch.randperm(channels))

        def forward(self, x):
            return x.relu_()[:, self.order]

    cfg = dk.Cfg(NET + "[conv]\nfilters=20\nactivation=linear\n[shuffle]\n[route]\nlayers=-1,-2\n")
    net, x = dk.Darknet(cfg), torch.rand(1, 3, 12, 16)
    net.save_weights("a.weights")
    assert torch.equal(dk.Darknet(cfg, "a.weights")(x)[0], net(x)[0]) and net(x)[0].min() < 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_plug_in_as_windows_saves_it(cli, encoding):
    source = 'from pathlib import Path\r\n# déjà vu\r\nPath("ran").touch()\r\n'
    Path("own.py").write_bytes(source.encode(encoding))
    cli("summary", "shapes", "--plugin", "own.py")
    assert Path("ran").exists()


def test_a_section_type_of_ones_own_is_a_whole_dataclass():
    @section_type
    class Own(Layer):
        sizes: tuple[int, ...] = field(default_factory=tuple)

        def __post_init__(self):
            self.count = len(self.sizes)

    assert (Own().sizes, Own(sizes=(3, 5)).count) == ((), 2)


@pytest.mark.parametrize("first_line", ["", "from __future__ import annotations"])
def test_annotations_may_name_what_only_a_type_checker_imports(first_line):
    Path("own.py").write_text(f"""{first_line}
from typing import Literal
import darknet_py as dk, torch

@dk.section("gain")
class Gain(torch.nn.Module):
    def __init__(self, channels: Count, by: None | float = 1, way: Literal["up", "down"] = "up") -> None:
        super().__init__()
        self.by = by

    def forward(self, x: Tensor) -> Tensor:
        return x * self.by
""")
    extras.load_plugin("own.py")
    assert dk.Darknet(dk.Cfg(NET + "[gain]\nby=2.5\n")).graph.nodes[1].section.by == 2.5
    with pytest.raises(dk.DarknetError, match="down"):
        dk.Darknet(dk.Cfg(NET + "[gain]\nway=left\n"))


def test_what_openvino_cannot_convert_runs_in_torch():
    dk.activation("running")(lambda x: x.cummax(1).values)
    cfg = dk.Cfg(TINY[0].read_text().replace("leaky", "running", 1))
    assert dk.Detector(cfg, TINY[1], device="cpu").engine.name == "torch"
    with pytest.raises(dk.DarknetError, match="cannot convert this network: it lacks .*cummax"):
        dk.Detector(cfg, TINY[1], engine="openvino")


def test_threads_may_convert_at_once():
    def found(number):
        if number == 2:
            return dk.Detector(dk.export(cfg, TINY[1], out="a.onnx"))(SCENE)
        return dk.Detector(cfg, TINY[1], engine="openvino")(SCENE)

    dk.activation("own")(nn.LeakyReLU(0.1))  # so that nothing comes from the cache
    cfg = dk.Cfg(TINY[0].read_text().replace("leaky", "own"))
    with ThreadPoolExecutor(3) as pool:
        for each in pool.map(found, range(3)):
            assert_same_detections(each, dk.Detector(*TINY)(SCENE))


def test_an_operation_that_torch_would_take_apart_reaches_openvino_whole():
    @dk.activation("own")
    def prelu(x):
        return nn.functional.prelu(x, x.new_full((1,), 0.1))

    cfg = dk.Cfg(TINY[0].read_text().replace("leaky", "own"))
    found = dk.Detector(cfg, TINY[1], engine="openvino")(SCENE)
    assert_same_detections(found, dk.Detector(*TINY)(SCENE))


def test_another_thread_may_run_torch_during_a_conversion():
    other, image = dk.Darknet(*TINY), torch.rand(1, 3, 64, 64)
    expected = other(image)[0]
    dk.activation("own")(nn.LeakyReLU(0.1))  # so that nothing comes from the cache
    cfg = dk.Cfg(TINY[0].read_text().replace("leaky", "own"))
    with ThreadPoolExecutor(1) as pool:
        converting = pool.submit(dk.Detector, cfg, TINY[1], engine="openvino")
        while not converting.done():
            assert torch.equal(other(image)[0], expected)
    assert_same_detections(converting.result()(SCENE), dk.Detector(*TINY)(SCENE))


def test_what_a_plugin_wrote_to_a_file_that_it_left_open_is_kept():
    Path("notes.py").write_text("log = open('notes.txt', 'w')\nlog.write('loaded')\n")
    result = run_python("-m", "darknet_py", "check", TINY[0], "--plugin", "notes.py")
    assert result.returncode == 0 and Path("notes.txt").read_text() == "loaded"


def test_an_exit_handler_of_the_environment_still_runs():
    script = (
        "import atexit; atexit.register(print, 'last'); from darknet_py.__main__ import run; run()"
    )
    assert run_python("-c", script, "check", TINY[0]).stdout.endswith("last\n")
