"""Damaged files of each kind that we read end in success or a DarknetError, and nothing else."""

import contextlib
import shutil

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BASE, FIXTURES

from darknet_py import Cfg, Darknet, DarknetError, Problem, check
from darknet_py.cfg.checks.advice import advise
from darknet_py.cfg.keys import keys_of
from darknet_py.cfg.resolve import resolve
from darknet_py.cfg.summary import summary

JUNK = [
    b"",
    b"\n",
    b"=",
    b",",
    b"[",
    b"]",
    b"-",
    b"0",
    b"9" * 30,
    b"1e999",
    b"nan",
    b"\0",
    b"\xff",
    b" ",
    b"\xef\xbb\xbf",
    "²".encode(),
]
VALUES = ["0", "1", "2", "3", "5", "-1", "-2", "7,7", "0.5", "1000000000000", "x", "", "leaky"]
CFGS = [Cfg.read(path) for path in sorted(FIXTURES.glob("[lh]*/*.cfg"))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return shutil.copytree(BASE, tmp_path_factory.mktemp("fuzz") / "p")


@pytest.mark.parametrize(
    "name",
    ["tiny.cfg", "tiny.weights", "tiny.names", "obj.data", "train.txt", "images/shapes1.txt"],
)
@given(data=st.data())
def test_damaged_bytes(folder, name, data):
    contents = bytearray((BASE / name).read_bytes())
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(contents)))
        length = data.draw(st.sampled_from([0, 1, 4, 20, 10**6]))
        contents[start : start + length] = data.draw(st.sampled_from(JUNK) | st.binary(max_size=4))
    (folder / name).write_bytes(contents)
    try:
        found = check(folder / "tiny.cfg", folder / "tiny.weights", data=folder / "obj.data")
    finally:
        shutil.copy(BASE / name, folder / name)
    assert all(isinstance(problem, Problem) and problem.file for problem in found)


@settings(max_examples=600)
@given(st.sampled_from(CFGS), st.data())
def test_a_cfg_that_is_accepted_runs_with_the_shapes_it_promised(cfg, data):
    graph = resolve(cfg)
    for _ in range(data.draw(st.integers(1, 2))):
        block = data.draw(st.integers(0, len(graph.nodes)))
        section = graph.nodes[block - 1].section if block else graph.net
        keys = [name for name, key in keys_of(type(section)).items() if not key.rule.training]
        cfg = cfg.with_values(
            {block: {data.draw(st.sampled_from(keys)): data.draw(st.sampled_from(VALUES))}}
        )
    with contextlib.suppress(DarknetError):
        graph = resolve(cfg)
        list(advise(graph))
        assert summary(graph.require_sound())
        net, shapes = Darknet(graph).eval(), []
        for layer in net.layers:
            layer.register_forward_hook(lambda _, __, output: shapes.append(output.shape[1:]))
        net(torch.rand(1, *graph.net.shape))
        assert shapes == [node.shape for node in graph.nodes]
