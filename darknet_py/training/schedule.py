"""What the cfg asks for at each iteration. It follows from the seed, so resuming is exact."""

import math
from functools import cache
from itertools import takewhile

import numpy as np

from ..cfg.graph import Graph
from ..cfg.resolve import at_size, resolve
from ..cfg.sections import Net
from ..cfg.syntax import Cfg

# One independent stream of random numbers for each use.
ORDER, SAMPLE, SIZE, RATE, DROPOUT = range(5)

SIZE_PERIOD = 10
COOL_DOWN_EPOCHS = 15
GROWTH = 0.75  # the share of the run over which `start_size` grows to the full size


def learning_rate(net: Net, iteration: int, seed: int = 0) -> float:
    """The first update is iteration 1."""
    rate, n = net.learning_rate, iteration
    if n < net.burn_in:
        return rate * (n / net.burn_in) ** net.power
    match net.policy:
        case "step":
            return rate * net.scale ** (n // net.step)
        case "steps":
            passed = takewhile(lambda step: step <= n, net.steps)
            return rate * math.prod(net.scales[: len(list(passed))])
        case "exp":
            return rate * net.gamma**n
        case "poly":
            return rate * (1 - n / net.max_batches) ** net.power
        case "sigmoid":
            return rate / (1 + math.exp(min(net.gamma * (n - net.step), 700)))
        case "random":
            return rate * np.random.default_rng([seed, RATE, n]).random() ** net.power
        case "sgdr":
            start = 0
            cycle = net.sgdr_cycle or net.max_batches
            least = net.learning_rate_min
            while n > start + cycle:
                start = start + cycle
                cycle = cycle * net.sgdr_mult
            return least + (rate - least) * (1 + math.cos(math.pi * (n - start) / cycle)) / 2
    return rate


def either_way(random: np.random.Generator, most: float) -> float:
    """A factor between 1 and `most`, or with equal odds its reciprocal."""
    factor = 1 + (most - 1) * random.random() if most else 1
    return factor if random.random() < 0.5 else 1 / factor


def input_size(graph: Graph, iteration: int, seed: int) -> tuple[int, int]:
    """Width and height at this iteration, by `random` or else by `start_size`."""
    base, step = graph.net.shape.size, graph.net.resize_step
    reach = graph.largest_growth
    if not reach:
        return _growing_size(graph, iteration)
    period = (iteration - 1) // SIZE_PERIOD
    # The largest size comes first, so that a lack of memory shows at once.
    factor = either_way(np.random.default_rng([seed, SIZE, period]), reach) if period else reach
    width, height = (round(factor * side / step + 1) * step for side in base)
    if factor < 1 and (width > base[0] or height > base[1]):
        return base
    return (width, height) if _runs_at(graph.cfg, width, height) else base


def largest_size(graph: Graph) -> tuple[int, int]:
    """No `input_size` is larger."""
    reach = graph.largest_growth
    growth = max(reach, 1 / reach) if reach else 1
    step = graph.net.resize_step
    width, height = (round(growth * side) + 2 * step for side in graph.net.shape.size)
    return width, height


def work_between(net: Net, first: int, last: int) -> float:
    """How many iterations at the full size cost as much as these, while the input grows."""
    shares = [_size_share(net, iteration) for iteration in np.linspace(first, last, 50)]
    return (last - first) * float(np.mean(np.square(shares)))


def _size_share(net: Net, iteration: float) -> float:
    grown = min(iteration / (GROWTH * max(net.max_batches, 1)), 1)
    return 1 - (1 - net.start_size) * (1 - grown)


def _growing_size(graph: Graph, iteration: int) -> tuple[int, int]:
    """Small inputs are cheap, and teach as much while the network knows little."""
    net, base = graph.net, graph.net.shape.size
    share = _size_share(net, iteration)
    # The first iteration has the full size, so that a lack of memory shows at once.
    if share >= 1 or iteration == 1:
        return base
    step = net.resize_step
    width, height = (min(max(round(share * side / step), 2) * step, side) for side in base)
    return (width, height) if _runs_at(graph.cfg, width, height) else base


@cache
def _runs_at(cfg: Cfg, width: int, height: int) -> bool:
    return at_size(resolve(cfg), width, height) is not None


def cool_down_start(net: Net, images: int) -> int:
    """From this sample on, images are not mixed, and are moved and zoomed a third as much.

    The network then ends on objects as it will meet them. A long cool-down would overfit.
    """
    samples = net.max_batches * net.batch
    return samples - min(round(net.cool_down * samples), COOL_DOWN_EPOCHS * images)


def frozen_layers(graph: Graph, iteration: int) -> set[int]:
    """The layers that take no update."""
    frozen: set[int] = set()
    for node in graph.nodes:
        keys = node.section
        if keys.stopbackward == 1 or iteration < keys.stopbackward or keys.train_only_bn:
            frozen.update(range(node.index + 1))
        waiting = (
            iteration <= keys.dont_update or iteration < keys.burnin_update * graph.net.burn_in
        )
        if waiting or keys.onlyforward:
            frozen.add(node.index)
    return frozen


def fixed_statistics(graph: Graph) -> int:
    """This many leading layers keep their batch-norm statistics too."""
    return max((node.index for node in graph.nodes if node.section.stopbackward == 1), default=0)
