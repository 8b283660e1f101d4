"""Other GPUs and other systems. All but the tests marked `needs_cuda` use stand-ins for them."""

import ctypes
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from support import BASE, SCENE, TINY, assert_close, assert_same_detections, run_python

import darknet_py as dk
from darknet_py import __main__ as program
from darknet_py import files, gpus
from darknet_py.cli import main
from darknet_py.nn import devices
from darknet_py.training import learner, memory, team
from darknet_py.training.learner import Diverged, Learner, fastest_precision
from darknet_py.training.loader import Batch
from darknet_py.training.loop import Options
from darknet_py.training.run import Run

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's fork")

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
RECENT = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"
OPTIMISERS = pytest.mark.parametrize("keys", [{}, {"adam": 1}, {"muon": 1}], ids=str)


def gpu(major, minor, name="GPU", model=""):
    return SimpleNamespace(major=major, minor=minor, name=name, gcnArchName=model)


GTX_1080, T4, A100 = gpu(6, 1, "GeForce GTX 1080"), gpu(7, 5, "Tesla T4"), gpu(8, 0, "A100")


@pytest.fixture
def machine(monkeypatch):
    """Makes torch report these GPUs, and kernels for these targets."""

    def fit(*cards, targets=RECENT):
        def properties(device):
            return cards[device if isinstance(device, int) else device.index or 0]

        monkeypatch.setattr(torch.version, "hip", "7.0" if "gfx" in targets else None)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cards))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
        monkeypatch.setattr(torch.cuda, "get_arch_list", targets.split)
        devices._gpu_obstacles.cache_clear()

    yield fit
    devices._gpu_obstacles.cache_clear()


@pytest.mark.parametrize(
    ("card", "targets", "usable"),
    [
        (GTX_1080, RECENT, False),
        (gpu(7, 0), RECENT, False),  # the same major version as sm_75, but older
        (T4, RECENT, True),
        (gpu(8, 9), RECENT, True),
        (gpu(13, 0), RECENT, True),  # by PTX
        (gpu(12, 0), "sm_50 sm_60 sm_90", False),
        (GTX_1080, "sm_50 sm_60 sm_90", True),
        (gpu(10, 3), "sm_100a compute_90a", False),
        (gpu(10, 3), "sm_100f", True),
        (gpu(12, 0), "compute_100f", False),
        (GTX_1080, "", True),
        (gpu(9, 0, model="gfx90a:sramecc+:xnack-"), "gfx90a gfx1030", True),
        (gpu(10, 3, model="gfx1031"), "gfx90a gfx1030", False),
        (gpu(10, 3, model="gfx1031"), "gfx10-3-generic", True),
    ],
)
def test_auto_takes_a_gpu_only_if_torch_has_its_kernels(machine, caplog, card, targets, usable):
    machine(card, targets=targets)
    assert devices.find_device("auto") == (CUDA if usable else CPU)
    assert ("no kernels" in caplog.text) != usable


def test_detection_falls_back_to_the_native_engine(machine, caplog):
    machine(GTX_1080)
    assert dk.Detector(*TINY).engine.name == "native"
    assert "GTX 1080 (compute capability 6.1), so this runs on cpu" in caplog.text
    with pytest.raises(dk.DarknetError, match=r"no kernels.*\n.*pip install .*cu126"):
        dk.Detector(*TINY, device="cuda")


def test_each_of_several_gpus_is_judged_alone(machine, caplog):
    machine(GTX_1080, A100)
    chosen = devices.find_device("auto")
    assert chosen == devices.find_device("cuda:1") and "runs on cuda:1" in caplog.text
    assert devices.supports(chosen, "bfloat16") and not devices.supports(CUDA, "bfloat16")
    with pytest.raises(dk.DarknetError, match="no kernels"):
        devices.find_device("cuda:0")


@pytest.mark.parametrize("cards", [[], [GTX_1080], [T4]])
def test_a_forked_child_is_refused_only_a_gpu(machine, monkeypatch, cards):
    machine(*cards)
    parents = devices.find_device("auto")
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    if parents == CPU:
        assert devices.find_device("auto") == CPU
    else:
        with pytest.raises(dk.DarknetError, match="spawn"):
            devices.find_device("auto")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that finds no GPU")
def test_a_gpu_beside_a_cpu_build_is_announced(monkeypatch, caplog):
    assert gpus._is_gpu_build() == bool(torch.version.cuda or torch.version.hip)
    monkeypatch.setattr(gpus, "_is_gpu_build", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    script = (
        "import sys, darknet_py as dk; from darknet_py import gpus;"
        "gpus.NVIDIA_DRIVERS = (sys.executable,); gpus._is_gpu_build = lambda: False;"
        "print(dk.Detector('shapes').engine.name, 'torch' in sys.modules)"
    )
    result = run_python("-c", script)
    assert result.stdout == "native False\n" and "built without CUDA" in result.stderr

    monkeypatch.setattr(gpus, "NVIDIA_DRIVERS", (sys.executable,))
    with pytest.raises(dk.DarknetError, match=r"built without CUDA\n.*pytorch.org"):
        devices.find_device("cuda")
    dk.Detector(*TINY, device="cpu")
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
        assert devices.find_device("auto") == CPU and not caplog.text
    assert devices.find_device("auto") == CPU and "built without CUDA" in caplog.text


HOST_PROGRAM = """
import os, torch
from unittest import mock
from darknet_py.engines.torch import Torch
from torch import backends

cudnn, matmul = backends.cudnn, backends.cuda.matmul

def settings():
    levels = backends, cudnn, cudnn.conv, cudnn.rnn, matmul
    return [level.fp32_precision for level in levels], cudnn.benchmark, cudnn.deterministic

def network(x):
    assert cudnn.benchmark and cudnn.conv.fp32_precision == matmul.fp32_precision == "ieee"

captures = os.fork()  # the child shows how the settings would have gone without us
if captures:
    os.wait()
history = []
for change in [
    "cudnn.deterministic = True",
    "backends.fp32_precision = 'ieee'",
    "backends.fp32_precision = 'tf32'",
    "cudnn.fp32_precision = 'ieee'",
    "cudnn.conv.fp32_precision = 'tf32'",
    "torch.set_float32_matmul_precision('high')",
]:
    exec(change)
    before = settings()
    if captures:
        engine = mock.Mock(module=mock.Mock(side_effect=network))
        with mock.patch("torch.cuda", mock.MagicMock()):
            Torch._capture(engine, torch.zeros(1))
        assert engine.module.called and settings() == before
    history.append(before)
print(history)
"""


@needs_fork
def test_recording_a_cuda_graph_leaves_the_hosts_settings():
    """Some of torch's defaults cannot be set again, so this has a process of its own."""
    result = run_python("-c", HOST_PROGRAM)
    assert result.returncode == 0, result.stderr
    without, captured = result.stdout.splitlines()
    assert captured == without


@pytest.mark.parametrize(
    ("card", "precision"),
    [
        (A100, "bfloat16"),
        (T4, "float16"),
        (gpu(7, 0, "Tesla V100-SXM2-16GB"), "float16"),
        (gpu(7, 5, "NVIDIA GeForce GTX 1660 Ti"), "float32"),
        (gpu(7, 5, "Quadro T1000"), "float32"),
        (GTX_1080, "float32"),
    ],
)
def test_each_gpu_trains_in_its_fastest_precision(machine, card, precision):
    graph = dk.Darknet(*TINY).graph
    machine(card)
    assert fastest_precision(graph, CUDA) == precision


@pytest.fixture
def float16_cpu(monkeypatch):
    """Torch's autocast and loss scaling work on any CPU, though too slowly to offer."""
    monkeypatch.setattr(learner, "supports", lambda device, precision: True)


def tiny_cfg(keys):
    short = {"batch": 4, "subdivisions": 2, "max_batches": 6, "burn_in": 0, "steps": "4,5"}
    dk.Cfg.read(TINY[0]).with_values({0: short | keys}).write("tiny.cfg")
    return "tiny.cfg"


def new_learner(keys, precision, device=CPU, scale=None):
    made = Learner(dk.Darknet(tiny_cfg(keys), TINY[1]), team.Team(device), precision, 0)
    if scale:
        made.scaler = torch.amp.GradScaler(device.type, scale)
    return made


def parts():
    images = np.random.default_rng(0).integers(0, 256, (2, 2, 64, 96, 3), np.uint8)
    return [Batch(each, np.float32([[0, 1, 0.5, 0.5, 0.3, 0.4]])) for each in images]


def first_update(pupil, batch=None):
    def flat():
        return torch.cat([each.detach().flatten().cpu() for each in pupil.net.parameters()])

    before = flat()
    pupil.step(1, batch or parts())
    return flat() - before


def assert_alike(update, expected):
    assert torch.cosine_similarity(update, expected, 0) > 0.9
    assert update.norm().item() == pytest.approx(expected.norm().item(), rel=0.05)


@OPTIMISERS
def test_float16_makes_float32s_update_even_after_an_overflow(float16_cpu, keys):
    exact, half = new_learner(keys, "float32"), new_learner(keys, "float16", scale=2.0**18)
    assert_alike(first_update(half), first_update(exact))
    assert 1 < half.scaler.get_scale() < 2**18
    assert_close(*(each.net.layers[0].norm.running_mean for each in (half, exact)), 1e-3)
    # Adam and Muon hide a gradient's size, but their moments show that it was unscaled and clipped.
    held, expected = (each.state()["optimizer"]["layers.0.conv.weight"] for each in (half, exact))
    for name in expected:
        assert held[name].norm().item() == pytest.approx(expected[name].norm().item(), rel=0.1)


def test_gradients_that_no_scale_mends_stop_the_run(float16_cpu):
    pupil = new_learner({"muon": 1}, "float16", scale=2.0**-14)
    next(pupil.net.parameters()).register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(Diverged, match="a gradient"):
        pupil.step(1, parts())
    pupil.require_finite()


def test_divergence_in_float16_suggests_float32(float16_cpu):
    cfg = tiny_cfg({"learning_rate": 1e9})
    with pytest.raises(dk.DarknetError, match=r"diverged.*\n.*--precision float32"):
        dk.train(BASE / "obj.data", cfg, TINY[1], device="cpu", precision="float16")


def test_float16_with_nothing_to_learn(float16_cpu):
    pupil = new_learner({}, "float16")
    with mock.patch.object(learner, "frozen_layers", return_value=set(range(99))):
        assert not first_update(pupil).any()


def stop_after_three(step):
    if step.iteration == 3:
        signal.raise_signal(signal.SIGINT)


def test_float16_resumes_with_its_scale(float16_cpu):
    job = BASE / "obj.data", tiny_cfg({"muon": 1}), TINY[1]
    half = {"device": "cpu", "precision": "float16"}
    unbroken = dk.train(*job, out="a", **half)
    with pytest.raises(KeyboardInterrupt):
        dk.train(*job, out="b", options=Options(on_step=stop_after_three), **half)
    assert Run(Path("b"), "tiny").load_state()[1]["scaler"]["scale"] < 2**16
    resumed = dk.train(*job, out="b", resume=True, **half)
    assert resumed.final.read_bytes() == unbroken.final.read_bytes()


@pytest.mark.parametrize("precisions", [("float32", "float16"), ("float16", "float32")])
def test_a_state_from_another_machine_resumes(float16_cpu, precisions):
    first, second = (new_learner({"adam": 1}, precision) for precision in precisions)
    first.net.to(memory_format=torch.contiguous_format)  # as on mps
    first.step(1, parts())
    second.restore(first.state())
    for parameter, held in second.optimizer.state.items():
        assert held["exp_avg"].stride() == parameter.stride()
    assert sum(second.step(2, parts()).values()) == pytest.approx(
        sum(first.step(2, parts()).values()), rel=0.02
    )


TWO_WORKERS = """
import os, sys, torch
sys.path.append(sys.argv[1])
from test_machines import CPU, TINY, dk, first_update, learner, parts, team

learner.supports = lambda device, precision: True
torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports much, which the fork then shares
rank = int(os.fork() == 0)
torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
pupil = learner.Learner(dk.Darknet("tiny.cfg", TINY[1]), team.Team(CPU, rank, 2), "float16", 0)
if rank:  # only this worker's gradient overflows, and only at first
    factors = iter([torch.inf])
    next(pupil.net.parameters()).register_hook(lambda gradient: gradient * next(factors, 1))
pupil.scaler = torch.amp.GradScaler("cpu", 4.0)
torch.save((first_update(pupil, parts()[rank : rank + 1]), pupil.scaler.get_scale()), f"{rank}.pt")
torch.distributed.destroy_process_group()
if not rank:
    os.wait()
"""


@needs_fork
def test_two_workers_lower_the_scale_together():
    expected = first_update(new_learner({}, "float32"))
    alone = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    result = run_python("-c", TWO_WORKERS, Path(__file__).parent, env=alone)
    assert result.returncode == 0, result.stderr
    (first, first_scale), (second, second_scale) = torch.load("0.pt"), torch.load("1.pt")
    assert torch.equal(first, second) and first_scale == second_scale == 2
    assert_alike(first, expected)


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_gpus_without_nccl_use_gloo(machine, monkeypatch, has_nccl, backend):
    machine(T4, T4)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "set_device", mock.Mock())
    monkeypatch.setattr(team, "distributed", mock.Mock(is_nccl_available=lambda: has_nccl))
    with team.join_team("auto") as joined:
        assert joined.device == torch.device("cuda:1")
    assert team.distributed.init_process_group.call_args.args == (backend,)


@pytest.mark.parametrize(("device", "contiguous"), [("mps", True), ("cpu", False)])
def test_batch_norm_gets_contiguous_maps_on_mps(device, contiguous):
    net, layouts = dk.Darknet(*TINY), []
    norm = net.layers[0].norm
    norm.forward = lambda x: layouts.append(x.is_contiguous())
    net.forward = lambda x: layouts.append(x.is_contiguous())
    x = torch.empty(2, 8, 4, 4, memory_format=torch.channels_last)
    with mock.patch.object(torch.Tensor, "is_mps", device == "mps"):
        net(x)
        norm(x)
    assert layouts == [contiguous, contiguous]

    module = mock.Mock()
    devices.place(module, torch.device(device))
    assert (module.to.call_args.kwargs["memory_format"] == torch.contiguous_format) == contiguous


@pytest.mark.parametrize(
    ("own", "device", "retuned"),
    [(True, "cpu", True), (True, "cuda", False), (False, "cpu", False)],
)
def test_malloc_is_retuned_only_by_our_command_on_a_cpu(monkeypatch, own, device, retuned):
    monkeypatch.setattr(memory, "own_process", False)
    monkeypatch.setattr(memory.platform, "libc_ver", lambda: ("glibc", "2.36"))
    if own:
        monkeypatch.setattr(program, "gc", mock.Mock())
        monkeypatch.setattr(main, "main", lambda: 0)
        with mock.patch.dict(os.environ), pytest.raises(SystemExit):
            program.run()
    with mock.patch.object(ctypes, "CDLL") as load, memory.keeping_freed_memory(device):
        assert load().mallopt.called == retuned


@pytest.mark.parametrize(("refusals", "replaced"), [(2, True), (99, False)])
def test_on_windows_a_file_that_is_open_is_waited_for(monkeypatch, refusals, replaced):
    rename, attempts = Path.replace, []

    def refuse_at_first(draft, target):
        attempts.append(draft)
        if len(attempts) <= refusals:
            raise PermissionError(13, "Access is denied")
        rename(draft, target)

    Path("log.csv").write_text("old")
    monkeypatch.setattr(Path, "replace", refuse_at_first)
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(files, "RENAME_PAUSES", (0, 0, 0))
    if replaced:
        files.write_text("log.csv", "new")
    else:
        with pytest.raises(dk.DarknetError, match="log.csv.*denied"):
            files.write_text("log.csv", "new")
    assert os.listdir() == ["log.csv"] and (Path("log.csv").read_text() == "new") == replaced


@needs_cuda
@OPTIMISERS
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_a_gpu_makes_the_cpus_update(keys, precision):
    if not devices.supports(CUDA, precision):
        pytest.skip(f"needs a GPU with {precision}")
    update, expected = (
        first_update(each)
        for each in (new_learner(keys, precision, CUDA), new_learner(keys, "float32"))
    )
    assert torch.cosine_similarity(update, expected, 0) > 0.7  # bfloat16 flips small gradients
    assert update.norm().item() == pytest.approx(expected.norm().item(), rel=0.15)


@needs_cuda
@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_a_gpu_trains_stops_and_resumes(precision):
    job = BASE / "obj.data", tiny_cfg({"muon": 1, "aligned_slots": 8}), TINY[1]
    options = {"out": "run", "device": "cuda", "precision": precision}
    with pytest.raises(KeyboardInterrupt):
        dk.train(*job, options=Options(on_step=stop_after_three), **options)
    run = dk.train(*job, resume=True, **options)
    assert dk.Darknet(run.cfg, run.final).seen == 24
    on_cpu = dk.Detector(run.cfg, run.final, device="cpu")
    assert_close(dk.evaluate(job[0], on_cpu).map50, run.final_score, 0.01)


@needs_cuda
def test_a_gpu_detects_in_true_float32_whatever_the_host_has_set():
    with torch.backends.flags(fp32_precision="tf32"):
        found = dk.Detector(*TINY, device="cuda")(SCENE)
    assert_same_detections(found, dk.Detector(*TINY, device="cpu")(SCENE))
