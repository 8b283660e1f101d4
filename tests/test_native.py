"""The native engine: against the recordings, against torch on random graphs, and inside its memory."""

import gc
import math
import os
import pickle
import re
import sys
import threading
import time
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from llvmlite import binding
from support import (
    BASE,
    FIXTURES,
    ROOT,
    SCENE,
    TINY,
    assert_close,
    assert_same_detections,
    cases,
    native_maps,
    pixels_for,
    plain_output,
    run_python,
)

import darknet_py as dk
from darknet_py import workers
from darknet_py.cfg.resolve import resolve
from darknet_py.engines import native_support
from darknet_py.engines.native import (
    calls,
    chains,
    compiler,
    cores,
    layout,
    memory,
    processor,
    program,
    toom_cook,
    transient,
)
from darknet_py.engines.native.engine import Native
from darknet_py.engines.native.processor import Processor
from darknet_py.engines.plan import Plan
from darknet_py.models.loaded import Loaded, load
from darknet_py.weights.file import Weights
from darknet_py.weights.fresh import completed

HOST = processor.current()
has_avx2 = pytest.mark.skipif(not binding.get_host_cpu_features().get("avx2"), reason="needs AVX2")
# LLVM splits a vector that is too wide, so any host can run the tiles of any other.
TARGETS = [
    pytest.param(HOST, id="host"),
    pytest.param(Processor(HOST.triple, "haswell", "", 8, 16), id="avx2", marks=has_avx2),
    pytest.param(HOST._replace(lanes=16, registers=32), id="tiles of avx512"),
    pytest.param(HOST._replace(lanes=4, registers=32), id="tiles of neon"),
]
RARE = "xnor antialiasing maxpool_depth tree activation= connected batchnorm [activation] crop local implicit detection yolo region softmax"
GUARD = np.uint32(0x7FC0DEAD).view(np.float32)  # a NaN, so that using one shows in the result too


@cases(FIXTURES / "layers")
def test_each_layer_gives_darknets_output(path):
    """Each layer in turn is made the last, so that its map is the result."""
    recorded, model = np.load(path.with_suffix(".npz")), load(path, path.with_suffix(".weights"))
    for node in (node for node in model.graph.nodes if f"layer{node.index}" in recorded):
        graph = replace(model.graph, nodes=model.graph.nodes[: node.index + 1])
        if why := native_support.obstacle(graph):
            assert any(word in why for word in RARE.split()), why
            continue
        plan = Plan.of(Loaded(model.spec, graph, model.weights))
        for image in range(len(recorded["input"])):
            maps = native_maps(plan, recorded["input"][image : image + 1])
            for index, each in zip(graph.predicted_from, maps, strict=True):
                assert_close(each[0], recorded[f"layer{index}"][image], 2e-5)


@pytest.mark.parametrize(
    ("size", "stride"),
    [(n, s) for s in toom_cook.STRIDES for n in range(1, toom_cook.LARGEST + 1)],
)
def test_toom_cook_gives_the_correlation_and_sizes_share_their_points(size, stride):
    into, mix, back = toom_cook.transforms(size, stride)
    x, taps = np.random.default_rng(0).random(len(into)), np.array([0.3, -1, 2])
    assert_close(back @ (mix @ taps * (into @ x)), np.correlate(x, taps)[::stride], 1e-9)
    assert np.array_equal(mix, toom_cook.transforms(toom_cook.LARGEST, stride).mix[: len(mix)])


@st.composite
def networks(draw):
    """A sound cfg of odd sizes and channel counts."""

    def pick(*options):
        return draw(st.sampled_from(options))

    def activation():
        return f"activation={pick(*native_support.SLOPES, *native_support.SMOOTH)}"

    def conv(shape):
        groups = pick(1, 1, 1, shape.channels, *(n for n in (2, 3, 4) if shape.channels % n == 0))
        filters = groups * (
            pick(1, 1, 2) if groups == shape.channels > 1 else pick(1, 3, 8, 16, 24, 35, 64, 80)
        )
        size, stride = pick(1, 1, 3, 3, 3, 3, 2, 5), pick("", "", "", "stride=2", "stride_x=3")
        padding = pick("pad=1", "pad=1", "pad=1", "padding=0", "padding=2", "pad=1 dilation=2")
        return f"[conv] filters={filters} groups={groups} size={size} {stride} {padding} batch_normalize={pick(0, 1)} {activation()}"

    def layer(nodes, shape):
        alike = [node.index for node in nodes if node.shape.size == shape.size] or [-1]
        same = [node.index for node in nodes if node.shape == shape] or [-1]
        gate = f"[conv] filters={shape.channels} activation=logistic"
        return pick(
            *[lambda: conv(shape)] * 4,
            lambda: (
                f"[conv] filters={shape.channels} size={pick(1, 3)} pad=1 {activation()} [shortcut] from={pick(*same)}"
            ),
            lambda: (
                f"[route] layers={pick(*alike)},{pick(*alike)}{pick('', ',-1')} {pick('', '', 'groups=2 group_id=1')}"
            ),
            lambda: (
                f"[route] layers={pick(*range(len(nodes)), -1)} {pick('', 'groups=2 group_id=1')}"
            ),
            lambda: (
                f"[shortcut] from={pick(*range(len(nodes)), -1)}{pick('', ',-1')} {activation()} {pick('', 'alpha=.5 beta=2', 'weights_type=per_channel weights_normalization=softmax')}"
            ),
            lambda: f"[maxpool] size={pick(2, 3, 5)} stride={pick(1, 2)}",
            lambda: f"[upsample] stride={pick(2, -2)} scale={pick(1, 0.5)}",
            lambda: f"[{pick('reorg', 'reorg3d')}] stride=2",
            lambda: f"{gate} [sam] from=-2",
            lambda: f"[avgpool] {gate} [scale_channels] from=-3 {activation()}",
            lambda: "[conv] filters=1 [scale_channels] from=-2 scale_wh=1",
            lambda: (
                f"[conv] filters={shape.channels} groups={shape.channels} size=3 pad=1 [conv] filters=20"
            ),
            lambda: f"{conv(shape)} [maxpool] size=2 stride=2",
            lambda: (
                f"[conv] filters=48 {activation()} [conv] filters=48 groups=48 size={pick(3, 5)} stride={pick(1, 2)} pad={pick(0, 1)} [conv] filters=8"
            ),
            lambda: "[dropout]",
        )()

    size = f"width={draw(st.integers(5, 60))} height={draw(st.integers(5, 60))}"
    words = f"[net] {size} channels={pick(1, 3, 3, 17, 18)} {pick('', '[conv] filters=32 activation=leaky')}"
    nodes = resolve(dk.Cfg("\n".join(f"{words} [empty]".split()))).nodes
    shape, nodes = nodes[-1].shape, nodes[:-1]
    for _ in range(draw(st.integers(2, 10))):
        longer = f"{words} {layer(nodes, shape)}"
        graph = resolve(dk.Cfg("\n".join(longer.split())))
        if graph.sound and graph.nodes[-1].shape.total < 400_000 and graph.floats < 400_000:
            words, nodes, shape = longer, graph.nodes, graph.nodes[-1].shape
    assume(nodes)
    return resolve(dk.Cfg("\n".join(words.split())))


def with_random_weights(graph):
    random, arrays = np.random.default_rng(0), completed(graph, {}, 0)
    for name, array in arrays.items():
        if array.ndim < 4:
            array += random.uniform(-0.4, 0.4, array.shape).astype(np.float32)
        elif name.replace("conv", "norm") in arrays:
            array *= 3
    return dk.Darknet(graph, Weights(arrays))


class Guards:
    """Puts guard values around every session's memory, and with `apart` between the maps too."""

    def __init__(self, patch, apart):
        self.blocks, self.gaps = [], []
        patch.setattr(program, "allocate", self.allocate)
        if apart:
            patch.setattr(layout.Layout, "_share_memory", lambda maps: self.spread(maps))

    def allocate(self, size):
        block = memory.allocate(size + 128)
        block[:64] = block[-64:] = GUARD
        self.blocks.append(block)
        if self.gaps and len(self.blocks) == 1:  # the arena, whose maps start as others left them
            block[:] = GUARD
        return block[64 : 64 + size]

    def spread(self, maps):
        starts, end = {}, 0
        for owner in maps.lives:
            self.gaps.append(slice(64 + end, 128 + end))
            starts[owner] = end + 64
            end += 64 + maps._size(owner)
        return starts

    def assert_untouched(self):
        guards = [part for block in self.blocks for part in (block[:64], block[-64:])]
        guards += [self.blocks[0][gap] for gap in self.gaps]
        assert (np.concatenate(guards).view(np.uint32) == GUARD.view(np.uint32)).all()


def with_small_rings(patch, floats):
    """Any map that can be a ring is one, of about so many floats."""
    patch.setattr(chains, "RING_FROM", 0)
    patch.setattr(chains, "LEAST_ROWS", 0)
    patch.setattr(transient, "RING_FLOATS", floats)


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=int(os.environ.get("DARKNET_PY_TEST_GRAPHS", 100)))
@given(
    graph=networks(),
    threads=st.sampled_from([1, 2, 5]),
    apart=st.booleans(),
    ring=st.sampled_from([None, 0, 5000]),
)
def test_random_networks_give_torchs_result_and_stay_in_their_memory(
    target, graph, threads, apart, ring
):
    assume(not native_support.obstacle(graph))
    net = with_random_weights(graph)
    pixels = pixels_for(net, 2)
    with pytest.MonkeyPatch.context() as patch:
        guards = Guards(patch, apart)
        if ring is not None:
            with_small_rings(patch, ring)
        actual = Native(Plan.of(load(net)).for_pixels(), target, threads)(pixels)
    expected = plain_output(net, pixels)
    largest = max(np.abs(expected).max(), 1)
    assert_close(actual / largest, expected / largest, 5e-5)
    guards.assert_untouched()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("stride", [1, 2])
def test_every_size_of_tile(target, stride):
    for width, height in zip(range(6, 32), [25, 7, 13, 38, 9, 26, 70] * 4, strict=False):
        text = f"[net] width={stride * width - 1} height={stride * height} channels=38 [conv] filters=104 size=3 pad=1 stride={stride} activation=mish"
        net = with_random_weights(resolve(dk.Cfg("\n".join(text.split()))))
        pixels = pixels_for(net)
        assert_close(
            Native(Plan.of(load(net)).for_pixels(), target, 2)(pixels),
            plain_output(net, pixels),
            5e-5,
        )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("stride", [1, 2])
def test_winograds_kernel_pools_where_the_tiles_are_even(target, stride):
    for width, height, even in (12, 12, True), (26, 8, True), (16, 22, True), (20, 12, False):
        words = f"[net] width={stride * width} height={stride * height} channels=34 [conv] filters=64 size=3 pad=1 stride={stride} activation=leaky [maxpool] size=2 stride=2"
        net = with_random_weights(resolve(dk.Cfg("\n".join(words.split()))))
        engine, pixels = Native(Plan.of(load(net)).for_pixels(), target, 2), pixels_for(net)
        assert bool(engine.planner.layout.pooled) == even
        assert_close(engine(pixels), plain_output(net, pixels), 5e-5)


def assert_gives_torchs_result(words, target, kernel):
    """Batch norm's scales have both signs. The kernel of that name must have done the work."""
    net = with_random_weights(resolve(dk.Cfg("\n".join(words.split()))))
    net.layers[0].norm.weight.data[::2] *= -1
    engine, pixels = Native(Plan.of(load(net)).for_pixels(), target, 2), pixels_for(net)
    assert_close(engine(pixels), plain_output(net, pixels), 5e-5)
    used = engine.planner.program
    assert used.kernels.address(kernel) in used.words


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("activation", ["leaky", "relu6"])
def test_a_narrow_convolution_pools_as_it_stores(target, activation):
    for width, channels, filters in (
        (2, 3, 80),
        (6, 8, 8),
        (18, 2, 2),
        (22, 9, 3),
        (34, 1, 35),
        (50, 41, 20),
    ):
        words = f"[net] width={width} height=14 channels={channels} [conv] filters={filters} size=3 pad=1 batch_normalize=1 activation={activation} [maxpool] size=2 stride=2"
        _, block = next(target.segments(filters))
        vectors = 2 if 2 * filters <= target.lanes else 4
        assert_gives_torchs_result(words, target, f"Convolve_{block}_{vectors}")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("stride", "pool"), calls.IMAGE_VARIANTS)
def test_the_first_layer_reads_nothing_around_the_callers_image(target, stride, pool):
    for width, height, filters in (24, 2, 3), (26, 6, 16), (47, 13, 40), (48, 30, 32), (23, 1, 8):
        words = f"[net] width={width * pool} height={height * pool} channels=3 [conv] filters={filters} size=3 pad=1 stride={stride} activation=leaky"
        words += " [maxpool] size=2 stride=2" * (pool - 1)
        net = with_random_weights(resolve(dk.Cfg("\n".join(words.split()))))
        pixels = pixels_for(net, 3)
        pixels[0] = pixels[2] = GUARD
        engine = Native(Plan.of(load(net)).for_pixels(), target, 3)
        assert engine.convolutions.image.variant == (stride, pool)
        assert_close(engine(pixels[1:2]), plain_output(net, pixels[1:2]), 5e-5)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("size", "stride"), [*calls.SLIDES, (7, 1), (3, 3)])
def test_depthwise_runs_end_anywhere_in_a_row(target, size, stride):
    slide = f"{size}_{stride}" if (size, stride) in calls.SLIDES else "1_1"
    for width in (1, 6, 7, 8, 15, 41):
        words = f"[net] width={width} height=23 channels=99 [conv] filters=99 groups=99 size={size} stride={stride} pad=1 batch_normalize=1 activation=leaky"
        assert_gives_torchs_result(words, target, f"Depthwise_{target.lanes}_{slide}")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "reader",
    [
        "[conv] filters=40 groups=40 size=3 pad=1 [conv] filters=7",
        "[conv] filters=40 groups=40 size=5 stride=2 pad=1",
        "[conv] filters=40 groups=40 size=3 dilation=2 pad=1",
        "[conv] filters=40 groups=40 size=1 stride=3 padding=4",
        "[maxpool] size=2 stride=2 [conv] filters=7",
        "[maxpool] size=5 stride=1",
        "[conv] filters=64 size=3 stride=2 pad=1",
    ],
)
def test_a_ring_changes_no_bit(target, reader, monkeypatch):
    words = f"[net] width=37 height=71 channels=8 [conv] filters=40 activation=swish {reader}"
    net = with_random_weights(resolve(dk.Cfg("\n".join(words.split()))))
    plan, pixels = Plan.of(load(net)).for_pixels(), pixels_for(net, 2)
    monkeypatch.setattr(chains, "RING_FROM", math.inf)
    whole = Native(plan, target, 1)(pixels)
    for floats, threads in (0, 1), (0, 3), (20_000, 2), (50_000, 1):
        with_small_rings(monkeypatch, floats)
        engine = Native(plan, target, threads)
        assert list(engine.planner.layout.rings) == [0]
        assert np.array_equal(engine(pixels), whole)


@pytest.mark.parametrize("activation", ["logistic", "swish", "mish"])
def test_curves_hold_at_any_size_of_value(activation):
    net = dk.Darknet(
        dk.Cfg(f"[net]\nwidth=400\nheight=1\nchannels=1\n[conv]\nactivation={activation}\n")
    )
    net.layers[0].conv.weight.data[:] = 1
    sizes = np.geomspace(1e-6, 1e6, 200, dtype=np.float32)
    x = np.concatenate([sizes, -sizes]).reshape(1, 1, 1, -1)
    (actual,) = native_maps(Plan.of(load(net)), x)
    np.testing.assert_allclose(
        actual, net.double()(torch.from_numpy(x).double())[0].detach(), rtol=2e-5, atol=1e-30
    )


@pytest.mark.parametrize("threshold", [0, 0.001, 0.25, 0.9, 1])
def test_skipping_cells_loses_no_candidate(threshold):
    detector = dk.Detector("shapes")
    for seed in range(3):  # what an earlier image left in the skipped cells must not show
        pixels = (
            np.random.default_rng(seed).random((1, 24, 32, 3), np.float32).repeat(8, 1).repeat(8, 2)
            * 255
        )
        (passing,), (every,) = (
            detector.engine.candidates(pixels, threshold),
            detector.engine(pixels),
        )
        assert np.array_equal(passing, every[every[:, 4] > threshold])


@pytest.mark.usefixtures("no_gpu")
def test_threads_change_no_bit():
    detector = dk.Detector("shapes")
    alone = detector(ROOT / "data/shapes.jpg")
    for found in detector([ROOT / "data/shapes.jpg"] * 20):
        assert_same_detections(found, alone, 0)


def test_denormal_weights_count_as_zero_and_the_callers_arithmetic_is_left_alone():
    net = dk.Darknet(dk.Cfg("[net]\nwidth=8\nheight=8\nchannels=1\n[conv]\nactivation=linear\n"))
    net.layers[0].conv.weight.data[:] = 1e-39
    (actual,) = native_maps(Plan.of(load(net)), np.full((1, 1, 8, 8), 1e30, np.float32))
    assert (actual == 0).all() or not HOST.triple.startswith("x86")  # only there are they slow
    assert np.float32(1e-39) * np.float32(2) > 0


@pytest.mark.parametrize(
    ("other", "machine"),
    [
        (Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "", 4, 32), b"\xb7\x00"),
        (Processor("x86_64-unknown-linux-gnu", "skylake-avx512", "", 16, 32), b"\x3e\x00"),
    ],
    ids=["aarch64", "avx512"],
)
def test_the_kernels_compile_for_other_processors(other, machine):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine_code = compiler.compile_kernels(other)
    assert (
        machine_code[18:20] == machine
        and f"MultiplyTiles_{other.winograd_width}_1".encode() in machine_code
    )


def test_a_call_that_would_leave_its_memory_is_refused():
    source, target = np.zeros((5, HOST.lanes), np.float32), np.zeros((2, HOST.lanes), np.float32)
    planned = program.Program(compiler.kernels_for(HOST))
    for table in [[0], [5]], [[0], [-1]], [[0], [1], [2]]:
        with pytest.raises(AssertionError, match="planned a call"):
            planned.add_stage(
                [[program.Call(calls.Pool(source, np.int32(table), target), (HOST.lanes,))]]
            )


@pytest.mark.usefixtures("no_gpu")
def test_it_is_the_default_and_rare_networks_take_the_next_engine():
    assert dk.Detector(*TINY, device="cpu").engine.name == "native"
    rare = dk.Cfg(TINY[0].read_text().replace("leaky", "elu", 1))
    assert dk.Detector(rare, TINY[1], device="cpu").engine.name == "openvino"
    with pytest.raises(dk.DarknetError, match=r"no activation=elu, which layer 0 .* line \d+"):
        dk.Detector(rare, TINY[1], engine="native")


def test_nothing_is_compiled_for_a_model():
    compiled = Path(os.environ["DARKNET_PY_CACHE"], "compiled")
    dk.Detector("shapes")
    before = set(compiled.iterdir())
    result = run_python(
        "-X", "importtime", "-m", "darknet_py", "detect", *TINY, SCENE, "--device", "cpu"
    )
    assert "5 found" in result.stdout and set(compiled.iterdir()) == before
    assert not {"torch", "openvino"} & set(result.stderr.split())


@pytest.mark.usefixtures("no_gpu")
def test_the_weights_are_held_once_and_can_still_be_pickled():
    detector = dk.Detector("shapes")
    packed = detector.engine.convolutions.packed
    index = max(packed, key=lambda each: packed[each][0].weights.size)
    assert np.shares_memory(detector.model.filters[index]._stored[0], packed[index][0].weights)
    image = ROOT / "data/shapes.jpg"
    assert_same_detections(pickle.loads(pickle.dumps(detector))(image), detector(image), 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked for the core")
def test_a_helper_leaves_the_callers_core_and_keeps_its_affinity(monkeypatch):
    allowed, core, asked = os.sched_getaffinity(0), cores.current_core(), []
    monkeypatch.setattr(cores, "current_core", lambda: core)
    cores.leave(core)
    assert os.sched_getaffinity(0) == allowed
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, chosen: asked.append(chosen))
    cores.leave(core + 1)
    cores.leave(core)
    assert asked == [allowed - {core}, allowed]


def test_idle_threads_sleep():
    dk.Detector("shapes")(BASE / "scene.png")
    helpers = [each for each in threading.enumerate() if each.name.startswith("native")]
    time.sleep(0.1)
    clocks = [time.pthread_getcpuclockid(each.ident) for each in helpers]
    before = [time.clock_gettime(clock) for clock in clocks]
    time.sleep(0.1)
    assert [time.clock_gettime(clock) for clock in clocks] == before


@pytest.mark.parametrize(
    ("files", "variable", "expected"),
    [
        (["max 100000"], "", 16),
        (["250000 100000"], "", 3),
        (["50000 100000"], "8", 1),
        (["-1", "100000"], "4,2", 4),
        (["200000", "100000"], "0", 2),
        (["max 100000"], "99", 16),
    ],
)
def test_threads_follow_affinity_quota_and_the_variable(monkeypatch, files, variable, expected):
    for number, text in enumerate(files):
        Path(f"{number}").write_text(f"{text}\n")
    monkeypatch.setattr(workers, "QUOTA_FILES", [["absent"], ["0", "1"][: len(files)]])
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert workers.threads() == expected


def test_nan_keeps_its_rows_and_a_wrong_shape_is_refused():
    native, plain = (dk.Detector("shapes", engine=each).engine for each in ("native", "torch"))
    pixels = pixels_for(dk.Darknet("shapes"), 2)
    pixels[0, 5, 5] = np.nan
    assert native(pixels).shape == plain(pixels).shape
    with pytest.raises(ValueError, match="takes images of"):
        native(pixels[:, :1])


def test_memory_is_freed_without_the_garbage_collector(tmp_path):
    cfg = tmp_path / "new.cfg"
    cfg.write_text(TINY[0].read_text().replace("=", "\t =  "))  # lines that no cache has seen
    gc.collect()
    gc.disable()
    try:
        before = sum(type(each) is Weights for each in gc.get_objects())
        detector = dk.Detector(cfg, TINY[1], device="cpu")
        assert sum(type(each) is Weights for each in gc.get_objects()) == before
        detector(SCENE)
        space = weakref.ref(detector.engine.planner.scratch)
        del detector
        time.sleep(0.1)  # a helper may be about to find that nothing is left to do
        assert space() is None
    finally:
        gc.enable()


INTERRUPTED = """
import faulthandler, random, signal, sys, threading, time, numpy as np, darknet_py as dk
faulthandler.dump_traceback_later(60, exit=True)
detector = dk.Detector("shapes", engine=sys.argv[1])
pixels = np.zeros((1, *detector.spec.input[1:], 3), "f")
expected = detector.engine(pixels)
signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(0)
for _ in range(int(sys.argv[2])):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3), 0.1)
        while True:
            detector.engine(pixels)
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
detector([pixels[0].astype("u1")] * 9)

def late():
    time.sleep(0.1)
    found = detector([pixels[0].astype("u1")] * 9)
    print(len(found), np.array_equal(detector.engine(pixels), expected))

threading.Thread(target=late).start()
"""


@pytest.mark.parametrize(("engine", "interrupts"), [("native", "2000"), ("torch", "50")])
def test_a_detector_works_after_interrupts_and_after_the_main_thread(engine, interrupts):
    assert run_python("-c", INTERRUPTED, engine, interrupts).stdout == "9 True\n"


@pytest.mark.parametrize("engine", ["native", "torch"])
@pytest.mark.parametrize(
    ("layers", "left"),
    [
        ("LINEAR(20) LINEAR(30) [conv] filters=9 activation=leaky", [0, 3]),
        ("LINEAR(2) [conv] filters=30", [0, 1, 2]),  # a bottleneck is cheaper as it is
        ("LINEAR(20) [conv] filters=20 [shortcut] from=-2", [0, 1, 2]),
        ("LINEAR(20) [conv] filters=9 padding=1", [0, 1, 2]),  # the padding has no bias
        ("[conv] filters=20 activation=leaky [conv] filters=9", [0, 1, 2]),
    ],
)
def test_a_linear_layer_is_merged_into_the_next(engine, layers, left):
    layers = re.sub(
        r"LINEAR\((\d+)\)", r"[conv] filters=\1 batch_normalize=1 activation=linear", layers
    )
    words = f"[net] width=9 height=7 channels=3 [conv] filters=12 {layers}"
    net = with_random_weights(resolve(dk.Cfg("\n".join(words.split()))))
    assert sorted(Plan.of(load(net)).for_pixels().filters) == left
    pixels = pixels_for(net)
    assert_close(dk.Classifier(net, engine=engine).engine(pixels), plain_output(net, pixels), 2e-5)


def test_a_head_may_read_the_image():
    words = "[net] width=8 height=6 channels=6 [yolo] num=1 mask=0 classes=1 anchors=3,4"
    net = with_random_weights(resolve(dk.Cfg("\n".join(words.split()))))
    pixels = pixels_for(net)
    engine = Native(Plan.of(load(net)).for_pixels(), HOST, 2)
    assert_close(engine(pixels), plain_output(net, pixels), 2e-5)


LOCKING = """
import random, signal, threading
from darknet_py.pools import with_lock
signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(0)
lock = threading.RLock()
for _ in range(2000):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(2e-5, 5e-5), 0.1)
        while True:
            with_lock(lock, list)
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
print(lock.locked())
"""


def test_an_interrupt_leaves_no_lock_held():
    assert run_python("-c", LOCKING).stdout == "False\n"
