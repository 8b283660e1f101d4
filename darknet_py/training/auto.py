"""`--auto`: writes a dataset's classes and anchors, a length and a fast recipe into a cfg."""

import math
import os

import numpy as np

from ..cfg.edit import with_classes
from ..cfg.edit.anchors import with_anchors
from ..cfg.edit.classes import with_outputs
from ..cfg.graph import Graph
from ..cfg.resolve import resolve
from ..cfg.sections import AnchorHead, BoxHead, Convolutional, Dropout, Yolo
from ..cfg.syntax import Cfg
from ..datasets.anchors import box_sizes, fit_anchors
from ..datasets.census import too_small
from ..datasets.dataset import Dataset
from ..errors import UsageError, log, report
from ..models.model import Model
from ..vision.boxes import Floats
from .job import Job

RECIPE: dict[str, object] = {
    "muon": 1,
    "policy": "poly",
    "power": 1,  # the rate rises and falls in straight lines
    "decay": 0.05,
    "learning_rate": 0.0065,
    # Classes may differ by colour alone, so it hardly changes.
    "hue": 0.015,
    "saturation": 1.5,
    "exposure": 1.4,
}
# Where the cfg sets one of these, it goes back to its default.
UNSET = {"adam": 0, "ema_alpha": 0, "mosaic": 0, "mixup": 0, "cutmix": 0, "random": 0, "resize": 1}
BRANCH_FACTOR = 2.5  # of the rate, in the layers that serve only some of the heads
LEAST_START, MOST_START = 0.6, 0.75  # of the input size
SMALL_BOX = 24  # pixels across, which only one box in twenty should start under
SLOTS, JITTER = 8, 0.2
USUAL_SAMPLES, LEAST_EPOCHS, MOST_EPOCHS = 10_000, 30, 300
MANY_WEIGHTS = 2_000_000
MINI_BATCH_BYTES = 6e9
BYTES_PER_VALUE = 10  # that training keeps for each value of a layer's output


def read_job(dataset: Dataset, model: Model, auto: bool, epochs: int | None) -> Job:
    """The job of training the model's cfg as it is or, with `auto`, fitted to the dataset."""
    if not auto:
        return Job.read(dataset, model)
    fitted = resolve(fitted_cfg(model.graph, dataset, epochs))
    # Names beside the cfg are those of the classes that it had before.
    classes = dataset.count_classes()
    job = Job.read(dataset, Model(fitted, names=classes.labels))
    report(too_small(fitted, job.train))
    return job


def fitted_cfg(graph: Graph, dataset: Dataset, epochs: int | None) -> Cfg:
    """The cfg keeps its path, so the run is named after it."""
    total = dataset.count_classes().total
    processes = int(os.environ.get("WORLD_SIZE", 1))
    cfg = graph.cfg
    if graph.all(AnchorHead):
        cfg = with_classes(cfg, total)
    elif not graph.detects:
        cfg = with_outputs(cfg, total)
    graph = resolve(cfg).require_sound()
    start_size = LEAST_START
    if graph.detects:
        sizes = box_sizes(dataset.read("train"), graph.net.shape.size, graph.net.letter_box)
        start_size = _start_size(sizes)
        graph = resolve(_with_fitted_anchors(graph, sizes)) if graph.all(Yolo) else graph

    images = len(dataset.images("train"))
    epochs = _usual_epochs(images) if epochs is None else epochs
    cfg = _with_recipe(graph, _batch(graph, images, epochs, processes), start_size)
    cfg = with_length(cfg, images, epochs)
    keys = resolve(cfg).net
    log.info(
        "--auto: %d classes, %d iterations of %d images (%d epochs)",
        total, keys.max_batches, keys.batch, round(keys.max_batches * keys.batch / images),
    )  # fmt: skip
    return cfg


def _usual_epochs(images: int) -> int:
    """A small set gets more of them."""
    return min(max(round(USUAL_SAMPLES / images), LEAST_EPOCHS), MOST_EPOCHS)


def with_length(cfg: Cfg, images: int, epochs: int) -> Cfg:
    """Set `max_batches`, and a warm-up to match."""
    if epochs < 1:
        raise UsageError(f"a run needs at least one epoch, not {epochs}")
    iterations = math.ceil(epochs * images / resolve(cfg).net.batch)
    return cfg.with_values({0: {"max_batches": iterations, "burn_in": min(iterations // 20, 500)}})


def _start_size(sizes: Floats) -> float:
    """Large objects are learnt better, and sooner, from small inputs. Small ones would vanish."""
    small = np.quantile(np.sqrt(sizes.prod(1)), 0.05) if len(sizes) else SMALL_BOX
    return round(float(np.clip(SMALL_BOX / small, LEAST_START, MOST_START)), 2)


def _with_fitted_anchors(graph: Graph, sizes: Floats) -> Cfg:
    """A set with too few different boxes keeps the cfg's anchors."""
    count = sum(len(head.section.slots) for head in graph.all(Yolo))
    if len(np.unique(sizes.round(), axis=0)) < count:
        return graph.cfg
    return with_anchors(graph.cfg, fit_anchors(sizes, count))


def _batch(graph: Graph, images: int, epochs: int, processes: int) -> int:
    """Many small updates teach a short run more than a few large ones, if an update is cheap."""
    batch = 16 if images < 10_000 else 32
    if images < 2_000 and graph.floats < MANY_WEIGHTS:
        batch = 6 if images * epochs < USUAL_SAMPLES / 2 else 8
    return processes * max(math.ceil(batch / processes), 4)


def _with_recipe(graph: Graph, batch: int, start_size: float) -> Cfg:
    image_bytes = BYTES_PER_VALUE * sum(node.shape.total for node in graph.nodes)
    parts = min(math.ceil(batch * image_bytes / MINI_BATCH_BYTES), batch // 2)
    net = RECIPE | {"batch": batch, "subdivisions": parts, "start_size": start_size}
    changes = {0: net}
    if graph.detects:
        changes |= {head.index + 1: {"jitter": JITTER} for head in graph.all(BoxHead)}
        if all(type(head.section) is Yolo for head in graph.heads):
            net["aligned_slots"] = SLOTS
    else:
        net |= {"min_crop": graph.net.width, "max_crop": round(1.3 * graph.net.width)}
    changes |= {index + 1: {"learning_rate": BRANCH_FACTOR} for index in _branches(graph)}
    changes |= {node.index + 1: {"probability": 0} for node in graph.all(Dropout)}
    for number, values in changes.items():
        present = graph.cfg.blocks[number].values()
        values |= {key: default for key, default in UNSET.items() if key in present}
    return graph.cfg.with_values(changes)


def _branches(graph: Graph) -> list[int]:
    """The convolutions after the heads' common trunk, which have the most to learn."""
    trunk = set.intersection(*(graph.upstream([index]) for index in graph.predicted_from))
    layers = (conv.index for conv in graph.all(Convolutional))
    return [index for index in layers if index not in trunk or index in graph.fed_heads]
