"""Every layer against outputs recorded from the C Darknet."""

import copy
import pickle

import numpy as np
import pytest
import torch
from support import BASE, FIXTURES, assert_close, cases, load_graph

from darknet_py import Darknet
from darknet_py.cfg import sections
from darknet_py.engines.deployed import Deployed
from darknet_py.engines.plan import Plan
from darknet_py.models.loaded import load
from darknet_py.nn.activations import FUNCTIONS
from darknet_py.nn.network import Network


def layer_outputs(net, x):
    outputs = []
    for layer in net.layers:
        layer.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    with torch.no_grad():
        net(x)
    return outputs


@cases(FIXTURES / "layers")
def test_each_layer_gives_darknets_output(path):
    recorded = np.load(path.with_suffix(".npz"))
    net = Darknet(path, path.with_suffix(".weights"))
    outputs = layer_outputs(net, torch.from_numpy(recorded["input"]))
    for node, output in zip(net.graph.nodes, outputs, strict=True):
        assert output.shape[1:] == node.shape
        if f"layer{node.index}" in recorded:
            assert_close(output, recorded[f"layer{node.index}"], 2e-5)


@cases(FIXTURES / "layers")
def test_a_plans_graph_is_true_of_its_layers(path):
    recorded, plan = (
        np.load(path.with_suffix(".npz")),
        Plan.of(load(path, path.with_suffix(".weights"))),
    )
    outputs = layer_outputs(
        Network(plan.graph, plan.weights()).eval(), torch.from_numpy(recorded["input"])
    )
    for node in (
        plan.graph.nodes[index] for index in plan.graph.upstream(plan.graph.predicted_from)
    ):
        assert outputs[node.index].shape[1:] == node.shape
        if f"layer{node.index}" in recorded:
            assert_close(outputs[node.index], recorded[f"layer{node.index}"], 2e-5)


@cases(FIXTURES / "layers")
def test_sections_and_modules_agree_on_tensors(path):
    net = Darknet(path)
    for node, module in zip(net.graph.nodes, net.layers, strict=True):
        declared = {t.name: tuple(t.shape) for t in node.section.tensors(*node.inputs)}
        held = {name: tuple(t.shape) for name, t in module.state_dict().items() if t.ndim}
        assert held == declared or node.section.share_index is not None


def test_every_section_and_activation_has_arithmetic_and_a_recording():
    assert set(FUNCTIONS) == set(sections.base.Activation.__args__)
    graphs = [load_graph(path) for path in (FIXTURES / "layers").glob("*.cfg")]
    assert {type(node.section) for graph in graphs for node in graph.nodes} == set(
        sections.BY_NAME.values()
    )


def test_network_is_an_ordinary_module():
    net, x = Darknet(BASE / "tiny.cfg", BASE / "tiny.weights"), torch.rand(2, 3, 64, 96)
    expected = [each.detach().numpy() for each in net(x)]
    assert [each.shape for each in expected] == [(2, 24, 4, 6), (2, 24, 8, 12)]
    blank = Darknet(BASE / "tiny.cfg").eval()
    blank.load_state_dict(net.state_dict())
    for twin in blank, copy.deepcopy(net), pickle.loads(pickle.dumps(net)):
        assert_close(twin(x)[1], expected[1], 0)
    assert_close(net.to(torch.float64)(x.double())[0], expected[0], 1e-4)


def test_deploying_leaves_the_network_as_it_was():
    net = Darknet(BASE / "tiny.cfg", BASE / "tiny.weights")
    before = copy.deepcopy(net.state_dict())
    Deployed(Plan.of(load(net)))
    assert all(torch.equal(before[name], value) for name, value in net.state_dict().items())


def test_dropblock_drops_squares_and_keeps_the_mean():
    torch.manual_seed(0)
    layer = Darknet(FIXTURES / "layers/dropout.cfg").layers[3]
    output = layer(torch.ones(8, 4, 30, 30))
    assert 0.05 < (output == 0).float().mean() < 0.15
    assert output.mean() == pytest.approx(1, abs=1e-4)
