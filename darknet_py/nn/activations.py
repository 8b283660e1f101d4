"""Darknet's activations, by their cfg names."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..cfg.sections.base import OWN_ACTIVATIONS


def _plse(x: Tensor) -> Tensor:
    middle = x.clamp(-4, 4)
    return middle / 8 + 0.5 + 0.01 * (x - middle)


def _stair(x: Tensor) -> Tensor:
    whole = x.floor()
    half = (x / 2).floor()
    return half + (whole - 2 * half) * (x - whole)


def _normalize(x: Tensor) -> Tensor:
    return x / (x.sum(1, keepdim=True) + 1e-4)


FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "leaky": lambda x: F.leaky_relu(x, 0.1),
    "revleaky": lambda x: F.leaky_relu(x, 0.1),
    "relie": lambda x: F.leaky_relu(x, 0.01),
    "relu": F.relu,
    "relu6": F.relu6,
    "logistic": torch.sigmoid,
    "mish": F.mish,
    "swish": F.silu,
    "silu": F.silu,
    "elu": F.elu,
    "tanh": torch.tanh,
    "hardtan": F.hardtanh,
    "selu": lambda x: 1.0507 * F.elu(x, 1.6732),
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "ramp": lambda x: F.relu(x) + 0.1 * x,
    "loggy": lambda x: 2 * x.sigmoid() - 1,
    "hard_mish": lambda x: x * (x / 2 + 1).clamp(0, 1),
    "lhtan": lambda x: 0.999 * x.clamp(0, 1) + 0.001 * x,
    "plse": _plse,
    "stair": _stair,
    "normalize_channels": lambda x: _normalize(F.relu(x)),
    "normalize_channels_softmax": lambda x: _normalize(x.exp()),
    "normalize_channels_softmax_maxval": lambda x: _normalize((x - x.amax(1, True)).exp()),
}

IN_PLACE: dict[str, Callable[[Tensor], Tensor]] = {
    "leaky": lambda x: F.leaky_relu_(x, 0.1),
    "relu": F.relu_,
}


class Activation(nn.Module):
    """`owned` says that nobody else holds the input, so it may be overwritten."""

    def __init__(self, name: str, owned: bool = True) -> None:
        super().__init__()
        self.name = name
        self.owned = owned
        self.own = OWN_ACTIVATIONS.get(name)
        self.in_place = owned and name in IN_PLACE

    def forward(self, x: Tensor) -> Tensor:
        if self.own:
            return self.own(x if self.owned else x.clone())
        return (IN_PLACE if self.in_place else FUNCTIONS)[self.name](x)

    def extra_repr(self) -> str:
        return self.name
