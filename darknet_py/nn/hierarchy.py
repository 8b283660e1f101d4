"""Softmax over a tree of classes."""

from collections import Counter

import torch
from torch import Tensor, nn

from ..cfg.tree import Tree


class Hierarchy(nn.Module):
    """Every method takes and gives tensors whose last axis is the classes."""

    group: Tensor
    jumps: Tensor

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        groups = tree.groups
        root = len(tree.parents)
        self.sizes = list(Counter(groups).values())
        self.register_buffer("group", torch.tensor(groups), persistent=False)
        # Row k holds each class's ancestor 2^k levels up; `root` is an extra class above all.
        jumps = [[root if parent < 0 else parent for parent in tree.parents] + [root]]
        while set(jumps[-1]) != {root}:
            jumps.append([jumps[-1][ancestor] for ancestor in jumps[-1]])
        self.register_buffer("jumps", torch.tensor(jumps), persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        """Each class's probability given its parent."""
        return torch.cat([part.softmax(-1) for part in logits.split(self.sizes, -1)], -1)

    def along_paths(self, conditional: Tensor) -> Tensor:
        """Each class's own probability: the product along its path from the root."""
        product = torch.cat([conditional, torch.ones_like(conditional[..., :1])], -1)
        for jump in self.jumps.unbind():
            product = product * product.index_select(-1, jump)
        return product[..., :-1]

    def deepest(self, conditional: Tensor) -> Tensor:
        """Zero but for the last class whose probability is above one half."""
        own = self.along_paths(conditional)
        rank = (own > 0.5) * torch.arange(1, len(self.group) + 1, device=own.device).float()
        return own * ((rank == rank.amax(-1, keepdim=True)) & (own > 0.5))
