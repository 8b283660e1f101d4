"""`edit --prune`: an ordinary cfg and weights with fewer channels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..cfg.graph import Graph
from ..cfg.resolve import resolve
from ..cfg.summary import bflops
from ..datasets.dataset import Dataset
from ..engines.base import rgb_planes
from ..errors import UsageError, explaining_memory, log
from ..evaluation.evaluate import evaluate
from ..evaluation.figures import Evaluation
from ..models.loaded import Spec
from ..models.model import Model
from ..nn.network import Network
from ..predict import predictor_for
from ..predict.fit import fit_all
from ..vision.images import read_image
from ..weights.file import Weights, array_name
from .channels import Channels, Numbers
from .choice import choose, require_reachable
from .probe import watch
from .refit import HELD_AS, refit

MOST_IMAGES, LEAST_IMAGES = 128, 16
HELD_VALUES = 300_000_000  # in one map of all the images. About four maps are held at a time
BATCH = 4


def prune(model: Model, share: float, dataset: Dataset, seed: int = 0) -> tuple[Model, str]:
    """The model with at most `share` of its FLOPs, and a table that compares the two."""
    if not 0 < share <= 1:
        raise UsageError(f"the share of FLOPs to keep must be above 0 and at most 1, not {share}")
    require_reachable(model.graph, Channels(model.graph), share)
    before = _figures(model, dataset)
    if not dataset.has("train"):
        log.warning(
            "with no training images it is fitted on those that are scored, which flatters it"
        )
    images = dataset.images("train" if dataset.has("train") else "valid")
    graph, weights = narrowed(model.graph, model.read_weights(), share, images, seed)
    small = replace(model, graph=graph, weights=weights)
    after = _figures(small, dataset)
    rows = [f"{name:<10}{before[name]:>9}{after[name]:>9}" for name in before]
    return small, "\n".join([f"{'':<10}{'before':>9}{'after':>9}", *rows])


def _figures(model: Model, dataset: Dataset) -> dict[str, str]:
    graph = model.graph
    predictor = predictor_for(model)
    predictor.suggests_tiles = False
    result = evaluate(dataset, predictor)
    figures = {"BFLOPs": f"{bflops(graph):.3f}", "MB": f"{4 * graph.floats / 1e6:.2f}"}
    if isinstance(result, Evaluation):
        return figures | {"mAP50": f"{result.map50:.1%}", "mAP50-95": f"{result.map50_95:.1%}"}
    return figures | {"top-1": f"{result.top1:.1%}"}


def narrowed(
    graph: Graph, weights: Weights, share: float, images: list[str], seed: int = 0
) -> tuple[Graph, Weights]:
    """Chosen and fitted on some of these images."""
    if share == 1:
        return graph, weights
    channels = Channels(graph)
    with torch.random.fork_rng([]), explaining_memory():
        torch.manual_seed(seed)
        whole = Network(graph, weights).requires_grad_(False).eval()
        batches = _batches(graph, images)
        log.info("pruning by %d images", sum(map(len, batches)))
        watched = watch(whole, channels.dense, batches)
        stays = choose(whole, channels, watched, share)
        kept = {index: np.flatnonzero(stays[numbers]) for index, numbers in channels.of.items()}
        narrow = Network(*_cut(graph, weights, channels, kept)).requires_grad_(False).eval()
        refit(
            whole, narrow, {i: torch.from_numpy(each) for i, each in kept.items()}, watched, batches
        )
    return narrow.graph, narrow.weights()


def _batches(graph: Graph, images: list[str]) -> list[Tensor]:
    count = HELD_VALUES // max(node.shape.total for node in graph.nodes)
    chosen = torch.randperm(len(images))[: min(max(count, LEAST_IMAGES), MOST_IMAGES)]
    spec = Spec.of(graph, [])
    batches = []
    for numbers in chosen.split(BATCH):
        pictures = [read_image(images[number], spec.input.channels) for number in numbers.tolist()]
        planes = torch.from_numpy(rgb_planes(fit_all(pictures, spec)))
        batches.append(planes.to(HELD_AS, memory_format=torch.channels_last))
    return batches


def _cut(
    graph: Graph, weights: Weights, channels: Channels, kept: dict[int, Numbers]
) -> tuple[Graph, Weights]:
    """The narrow graph, and the weights of the channels that stay."""
    arrays = dict(weights.arrays)
    for node in graph.nodes:
        own = kept[node.index]
        for tensor in node.tensors:
            name = array_name(node.index, tensor.name)
            if len(own) < node.shape.channels and tensor.name != "factors":
                arrays[name] = arrays[name][own]
            elif len(own) < node.shape.channels and tensor.shape[1] > 1:  # a shortcut's, by channel
                arrays[name] = arrays[name][:, own]
            if node.index in channels.dense and tensor.role == "kernel":
                arrays[name] = arrays[name][:, kept[node.sources[0]]]
    return _narrow_graph(graph, channels, kept), Weights(arrays, weights.seen)


def _narrow_graph(graph: Graph, channels: Channels, kept: dict[int, Numbers]) -> Graph:
    changes = {}
    for index in channels.dense | channels.depthwise:
        if (width := len(kept[index])) < graph.nodes[index].shape.channels:
            groups = {"groups": width} if index in channels.depthwise else {}
            changes[index + 1] = {"filters": width} | groups
    return resolve(graph.cfg.with_values(changes)).require_sound()
