"""Muon: momentum whose strong and weak directions are evened out before it is applied.

A kernel's gradient is dominated by a few directions, so SGD and Adam learn the others slowly. Muon
(Jordan and others, 2024) sets every singular value of the update to about 1. That suits hidden
kernels only, and the other parameters get AdamW.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
ADAM_BETAS = 0.9, 0.99
UPDATE_SIZE = 0.2  # the root mean square of AdamW's updates, so that one rate serves both
BLOCK_FILTERS = 128  # are evened out together, since the work grows with the square of their number
# Five rounds of a x + b x³ + c x⁵ bring any value in 0.003..1 to between 0.7 and 1.2.
ROUNDS, A, B, C = 5, 3.4445, -4.775, 2.0315


class Muon(torch.optim.AdamW):
    """Groups with `hidden` set get Muon's update, and the others AdamW's. Both decay alike."""

    def __init__(self, groups: list[dict[str, Any]], fused: bool) -> None:
        super().__init__(groups, betas=ADAM_BETAS, fused=fused)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        # Batches differ in their number of boxes, and none may outweigh the others.
        everything = [each for group in self.param_groups for each in group["params"]]
        torch.nn.utils.clip_grad_norm_(everything, 1.0, foreach=everything[0].device.type != "mps")
        for group in self.param_groups:
            for kernels in _by_shape(group["params"]) if group["hidden"] else ():
                self._update(kernels, group["lr"], group["weight_decay"])
        super().step()

    def _update(self, kernels: list[Tensor], rate: float, decay: float) -> None:
        """Kernels of one shape are evened out together."""
        directions = []
        for kernel in kernels:
            assert kernel.grad is not None
            state = self.state[kernel]
            if not state:
                state["momentum"] = torch.zeros_like(kernel)
            state["momentum"].lerp_(kernel.grad, 1 - MOMENTUM)
            directions.append(_rows(kernel.grad.lerp_(state["momentum"], MOMENTUM)))  # Nesterov's
            kernel.grad = None  # so that AdamW leaves it alone
        filters, inputs = directions[0].shape
        rows = BLOCK_FILTERS if filters % BLOCK_FILTERS == 0 else filters
        evened = orthogonalised(torch.stack(directions).view(-1, rows, inputs))
        size = UPDATE_SIZE * max(rows, inputs) ** 0.5
        for kernel, change in zip(kernels, evened.reshape(-1, filters, inputs), strict=True):
            target = kernel.movedim(1, -1)
            target.mul_(1 - rate * decay).add_(change.reshape(target.shape), alpha=-rate * size)


def orthogonalised(matrices: Tensor) -> Tensor:
    """(n, rows, columns), with the singular values of each brought near 1 by Newton-Schulz.

    The rounds run on the small square X Xᵀ, and only their product is applied to X.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    gram = matrices @ matrices.mT
    total = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-30
    gram /= total
    identity = torch.eye(gram.shape[1], device=gram.device)
    product = identity * total.rsqrt()
    for remaining in reversed(range(ROUNDS)):
        factor = torch.baddbmm(gram, gram, gram, beta=B, alpha=C).add_(identity, alpha=A)
        product = factor @ product
        gram = factor @ gram @ factor if remaining else gram
    return product @ matrices


def _rows(kernel: Tensor) -> Tensor:
    """One row for each filter. Of a kernel that is stored channels last, this copies nothing."""
    return kernel.movedim(1, -1).flatten(1)


def _by_shape(kernels: Iterable[Tensor]) -> Iterable[list[Tensor]]:
    """Those that are not frozen."""
    groups = defaultdict(list)
    for kernel in kernels:
        if kernel.grad is not None:
            groups[kernel.shape].append(kernel)
    return groups.values()
