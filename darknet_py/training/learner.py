"""The network with its optimiser: one update from one batch."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..cfg.graph import Graph
from ..cfg.summary import bflops
from ..errors import DarknetError, log
from ..nn.devices import has_tensor_cores, place, supports
from ..nn.network import Network
from .loader import Batch
from .optimizer import Average, make_optimizer, update
from .schedule import DROPOUT, fixed_statistics, frozen_layers, learning_rate
from .team import Team

PRECISIONS = "float32", "bfloat16", "float16"
SMALLEST_SCALE = 2.0**-16  # gradients that overflow even at this scale have truly diverged


class Diverged(Exception):
    """Its message says what stopped being finite."""


class Learner:
    """Weights, gradients and the loss are float32. `precision` is that of the convolutions."""

    def __init__(self, net: Network, team: Team, precision: str, seed: int) -> None:
        if precision == "auto":
            precision = fastest_precision(net.graph, team.device)
        if precision not in PRECISIONS or not supports(team.device, precision):
            raise DarknetError(f"this {team.device.type} cannot train in {precision}: use float32")
        self.precision, self.team, self.seed = precision, team, seed
        self.net = net
        place(net, team.device)
        # Small gradients would vanish in float16, so the loss is scaled up as far as they allow.
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=precision == "float16")
        self.optimizer = make_optimizer(net)
        self.average = Average(net)
        self.parallel: nn.Module = net
        self.frozen: set[int] | None = None
        _start_training(net)
        for node in net.graph.nodes:
            if node.section.onlyforward:
                net.layers[node.index].register_forward_hook(lambda _, __, output: output.detach())

    def step(self, iteration: int, parts: list[Batch]) -> dict[str, float]:
        """Update from this process's mini-batches. Returns the team's loss terms per image."""
        self._freeze(frozen_layers(self.net.graph, iteration))
        statistics = list(self.net.buffers()) if self.scaler.is_enabled() else []
        before = torch._foreach_mul(statistics, 1) if statistics else ()  # copies, in one call
        means = self._find_gradients(iteration, parts)
        while not self._unscale_gradients():  # the batch is repeated, so that no update is lost
            self.optimizer.zero_grad()
            for buffer, former in zip(statistics, before, strict=True):
                buffer.copy_(former)
            means = self._find_gradients(iteration, parts)
        update(self.optimizer, learning_rate(self.net.graph.net, iteration, self.seed))
        self.average.update(iteration)
        return means

    def _find_gradients(self, iteration: int, parts: list[Batch]) -> dict[str, float]:
        """Sum them over the mini-batches and the team. Returns the loss terms per image."""
        keys = self.net.graph.net
        torch.manual_seed(
            np.random.default_rng([self.seed, DROPOUT, iteration, self.team.rank]).integers(2**63)
        )
        self.net.seen = iteration * keys.batch
        sums: dict[str, Any] = {}
        for part in parts:
            hold: Any = getattr(self.parallel, "no_sync", nullcontext)
            with nullcontext() if part is parts[-1] else hold():
                with self._mixed():
                    maps = self.parallel(self._input(part))
                terms = self.net.loss(maps, self._pinned(part.targets), part.images.shape[2:0:-1])
                loss = torch.stack(list(terms.values())).sum()
                if loss.requires_grad:  # DistributedDataParallel divides by the team's size
                    self.scaler.scale(loss * self.team.size / keys.batch).backward()
            sums = {name: sums.get(name, 0) + term.detach() for name, term in terms.items()}

        totals = self.team.total(torch.stack(list(sums.values()))) / keys.batch
        means = dict(zip(sums, totals.tolist(), strict=True))
        if not math.isfinite(sum(means.values())):
            raise Diverged("the loss")
        return means

    def _unscale_gradients(self) -> bool:
        """False if they overflowed, and the scale is then lowered.

        The whole team has the same gradients, and so decides alike. `scaler.step` is of no use
        here: it leaves the check to a fused optimiser, and Muon's own part would not make it.
        """
        if not self.scaler.is_enabled() or all(each.grad is None for each in self.net.parameters()):
            return True
        scale = self.scaler.get_scale()
        if scale < SMALLEST_SCALE:
            raise Diverged("a gradient")
        self.scaler.unscale_(self.optimizer)
        self.scaler.update()
        return self.scaler.get_scale() >= scale

    @torch.no_grad()
    def refit_statistics(self, batches: Iterable[Batch]) -> None:
        """Measure the average's batch-norm statistics anew: running ones trail the weights."""
        net = self.average.net
        _start_training(net)
        norms = [m for m in net.modules() if isinstance(m, nn.BatchNorm2d) and m.training]
        net.eval()  # without dropout, as at inference
        for norm in norms:
            norm.train().reset_running_stats()
            norm.momentum = None  # an even mean
        for batch in batches if norms else ():
            with self._mixed():
                net(self._input(batch))

    def require_finite(self) -> None:
        """Raise Diverged if any weight or statistic is NaN or infinite."""
        tensors = self.net.state_dict()
        sums = torch.stack([tensor.sum().float() for tensor in tensors.values()]).tolist()
        for name, total in zip(tensors, sums, strict=True):
            if not math.isfinite(total):
                raise Diverged(f"a value in {self.net.graph.nodes[int(name.split('.')[1])]}")

    def state(self) -> dict[str, Any]:
        """The optimiser's part goes by parameter name, since a changed cfg may regroup them."""
        held = self.optimizer.state
        return {
            "net": self.net.state_dict(),
            "average": self.average.net.state_dict(),
            "adam": self.net.graph.net.adam,
            "muon": self.net.graph.net.muon,
            "optimizer": {name: held[p] for name, p in self.net.named_parameters() if p in held},
            "scaler": self.scaler.state_dict(),  # empty but in float16
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Take back what `state` gave, perhaps on another device."""
        self.net.load_state_dict(state["net"])
        self.average.net.load_state_dict(state["average"])
        if state.get("scaler"):
            self.scaler.load_state_dict(state["scaler"])
        keys = self.net.graph.net
        if (state["adam"], state.get("muon", False)) != (keys.adam, keys.muon):
            log.warning("the cfg now has another optimiser, which starts without momentum")
            return
        for name, parameter in self.net.named_parameters():
            for key, value in state["optimizer"].get(name, {}).items():
                # Fused optimisers need the parameter's layout, and another device's may differ.
                like = parameter if value.shape == parameter.shape else value
                held = torch.empty_like(like, device=parameter.device)
                self.optimizer.state[parameter][key] = held.copy_(value)

    def _freeze(self, frozen: set[int]) -> None:
        if frozen == self.frozen:
            return
        self.frozen = frozen
        for index, layer in enumerate(self.net.layers):
            layer.requires_grad_(index not in frozen)
        self.parallel = self.net
        if self.team.size > 1 and any(each.requires_grad for each in self.net.parameters()):
            self.parallel = DistributedDataParallel(self.net, find_unused_parameters=True)

    def _mixed(self) -> AbstractContextManager[Any]:
        half = torch.float16 if self.precision == "float16" else torch.bfloat16
        return torch.autocast(self.team.device.type, half, self.precision != "float32")

    def _input(self, batch: Batch) -> Tensor:
        device = self.team.device
        pixels = self._pinned(batch.images).to(device, non_blocking=device.type == "cuda")
        return pixels.float().div_(255).permute(0, 3, 1, 2)

    def _pinned(self, array: NDArray[Any]) -> Tensor:
        """From pinned memory, a GPU copies while the host goes on."""
        tensor = torch.from_numpy(array)
        return tensor.pin_memory() if self.team.device.type == "cuda" else tensor


def fastest_precision(graph: Graph, device: torch.device) -> str:
    """On a CPU, bfloat16 speeds up convolutions and slows batch norm, so thin networks lose."""
    work_per_value = 1e9 * bflops(graph) / sum(node.shape.total for node in graph.nodes)
    pays = device.type != "cpu" or work_per_value > 150
    if pays and supports(device, "bfloat16"):
        return "bfloat16"
    return "float16" if has_tensor_cores(device) else "float32"


def _start_training(net: Network) -> None:
    net.train()
    net.layers[: fixed_statistics(net.graph)].eval()
