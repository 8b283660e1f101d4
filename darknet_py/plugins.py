"""Section types and activations that users declare in their own files."""

import inspect
import re
from annotationlib import Format, ForwardRef
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple, get_args, get_origin

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from .cfg.graph import Node
from .cfg.keys import keys_of, without_none
from .cfg.sections import RECURRENT, Fault, Layer, Net, Shape, Stored
from .cfg.sections.base import BY_NAME, OWN_ACTIVATIONS, Activation, Role, key, section_type
from .errors import DarknetError
from .extras import describe_failure
from .nn.network import COUNTER

KEY_TYPES = int, float, bool, str, tuple[int, ...], tuple[float, ...]


def section[T](name: str) -> Callable[[T], T]:
    """Register an `nn.Module` class as the section `[name]`.

    Its constructor takes the number of channels of each input, and then its keys, with defaults.
    The output's shape and the tensors to store are found from the module.

    >>> @section("scaled")
    ... class Scaled(nn.Module):
    ...     def __init__(self, channels, gain=1.0): ...
    ...     def forward(self, x): ...
    """
    name = _checked_name(name, "section")
    is_ours = name in BY_NAME and isinstance(BY_NAME[name].module, str)
    if is_ours or name in (Net.name, *Net.aliases, *RECURRENT, "gaussian_yolo"):
        raise DarknetError(f"[{name}] is one of Darknet's sections: choose another name")

    def register(kind: Any) -> Any:
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise DarknetError(f"[{name}] must be a subclass of nn.Module")
        declared = type(kind.__name__, (FromModule,), {"name": name, **_declaration(kind)})
        # Pickle finds the section's type through the user's class.
        declared.__module__ = kind.__module__
        declared.__qualname__ = f"{kind.__qualname__}.Section"
        kind.Section = section_type(declared)  # type: ignore[attr-defined]
        return kind

    return register


def activation[T](name: str) -> Callable[[T], T]:
    """Register a function of a tensor, or a module without parameters, as `activation=name`.

    >>> activation("h_swish")(torch.nn.functional.hardswish)
    """
    name = _checked_name(name, "activation")
    if name in get_args(Activation):
        raise DarknetError(f"{name} is one of Darknet's activations: choose another name")

    def register(given: Any) -> Any:
        function = given() if isinstance(given, type) else given
        if isinstance(function, nn.Module) and function.state_dict():
            raise DarknetError(f"the activation {name} has parameters: make it a section")
        example = torch.ones(1, 2, 3, 4)
        if getattr(function(example), "shape", None) != example.shape:
            raise DarknetError(f"the activation {name} must return a tensor of its input's shape")
        OWN_ACTIVATIONS[name] = function
        return given

    return register


def _checked_name(name: object, what: str) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name)):
        raise DarknetError(f'give the {what} a name of one word: @{what}("name")')
    return name.lower()


def _declaration(kind: type[nn.Module]) -> dict[str, Any]:
    """The attributes of the section's type, with a key for each of the constructor's defaults."""
    own_constructor = kind.__init__ is not nn.Module.__init__
    parameters = _parameters(kind) if own_constructor else {}
    attributes: dict[str, Any] = {}
    types, arguments, channels = {}, {}, 0
    for name, parameter in parameters.items():
        if parameter.default is not parameter.empty:
            if name.lower() in keys_of(Layer) or hasattr(FromModule, name.lower()):
                raise DarknetError(f"{kind.__name__} cannot have a key {name}: every layer uses it")
            field = name.lower()
            arguments[name] = field
            types[field] = _key_type(kind, parameter)
            attributes[field] = key(parameter.default, "")
        elif parameter.kind is parameter.VAR_POSITIONAL:
            channels = -1
        elif parameter.kind is not parameter.VAR_KEYWORD:
            channels += 1
    maps = list(_parameters(kind.forward).values())[1:]
    if len(maps) > 1 or maps[0].kind is maps[0].VAR_POSITIONAL:
        attributes["from_"] = key((), "the other layers to read", layer=True)
        types["from_"] = tuple[int, ...]
    maker = _Maker(kind, None if channels < 0 else channels, arguments)
    return attributes | {"__annotations__": types, "__doc__": kind.__doc__, "maker": maker}


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Their annotations may use names that are imported only for a type checker."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def _key_type(kind: type, parameter: inspect.Parameter) -> Any:
    stated, default = parameter.annotation, parameter.default
    if isinstance(stated, str):  # as `from __future__ import annotations` makes it
        names = inspect.unwrap(kind.__init__).__globals__  # type: ignore[misc]
        stated = ForwardRef(stated).evaluate(globals=names, format=Format.FORWARDREF)
    if stated is parameter.empty:
        is_list = isinstance(default, tuple) and default
        stated = tuple[type(default[0]), ...] if is_list else type(default)  # type: ignore[misc]
    plain = without_none(stated)
    if plain not in KEY_TYPES and get_origin(plain) is not Literal:
        message = f"{kind.__name__}'s key {parameter.name} must be a number, a bool or a word"
        raise DarknetError(f"{message}, or a tuple of numbers")
    return stated


class _Maker(NamedTuple):
    """How a user's constructor is called."""

    kind: type[nn.Module]
    channels: int | None  # how many inputs' channel counts it takes; None is all
    arguments: dict[str, str]  # from its other parameters to their keys

    def make(self, keys: Layer, inputs: tuple[Shape, ...]) -> nn.Module:
        values = {name: getattr(keys, field) for name, field in self.arguments.items()}
        return self.kind(*(each.channels for each in inputs[: self.channels]), **values)


class _Traced(NamedTuple):
    shape: Shape
    tensors: list[Stored]
    flops: float
    failure: str = ""
    in_place: bool = False  # it changes a map that other layers may read


@section_type
class FromModule(Layer):
    """A section that knows its shape, tensors and cost by running its module without values."""

    maker: ClassVar[_Maker]

    @staticmethod
    def module(node: Node[FromModule]) -> nn.Module:  # type: ignore[override]
        """The user's module, which gets copies of its inputs if it would change them."""
        module = node.section.maker.make(node.section, node.inputs)
        if _trace(node.section, node.inputs).in_place:
            module.register_forward_pre_hook(_copied)
        return module

    def reads(self, index: int) -> tuple[int, ...]:
        return index - 1, *getattr(self, "from_", ())

    def shape(self, *inputs: Shape) -> Shape:
        traced = _trace(self, inputs)
        if traced.failure:
            given = " and ".join(map(str, inputs))
            raise Fault(None, f"[{self.name}] fails on a {given} input", traced.failure)
        return traced.shape

    def tensors(self, *inputs: Shape) -> list[Stored]:
        return _trace(self, inputs).tensors

    def start(self, inputs: tuple[Shape, ...], random: Any) -> dict[str, Any]:
        """As the module's constructor leaves them."""
        with torch.random.fork_rng([]):
            torch.manual_seed(int(random.integers(2**63)))
            state = self.maker.make(self, inputs).state_dict()
        return {name: tensor.float().numpy() for name, tensor in state.items()}

    def flops(self, *inputs: Shape) -> float:
        return _trace(self, inputs).flops

    @property
    def step(self) -> float:
        return 0


@lru_cache(maxsize=1024)
def _trace(layer: FromModule, inputs: tuple[Shape, ...]) -> _Traced:
    """Meta tensors have shapes and no values, so this takes no memory."""
    try:
        with torch.inference_mode(False), torch.device("meta"), torch.no_grad():
            module = layer.maker.make(layer, inputs).eval()
            maps = [torch.empty(1, *shape) for shape in inputs]
            with FlopCounterMode(display=False) as counter:
                output = module(*maps)
    except Exception as error:
        return _Traced(inputs[0], [], 0, describe_failure(error))
    if not (
        isinstance(output, Tensor) and output.ndim == 4 and output.numel() and len(output) == 1
    ):
        return _Traced(inputs[0], [], 0, "forward must return one (N, C, H, W) tensor")
    tensors = [
        Stored(name, tuple(tensor.shape), _role(name, tensor))
        for name, tensor in module.state_dict(keep_vars=True).items()
        if not name.endswith(COUNTER)
    ]
    in_place = any(each._version for each in maps)
    return _Traced(Shape(*output.shape[1:]), tensors, counter.get_total_flops(), "", in_place)


def _copied(module: nn.Module, maps: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(each.clone() for each in maps)


def _role(name: str, tensor: Tensor) -> Role:
    if not isinstance(tensor, nn.Parameter):
        return "variance" if name.endswith("running_var") else "mean"
    is_matrix = sum(side > 1 for side in tensor.shape) > 1
    return "kernel" if is_matrix or (tensor.ndim > 1 and name.endswith("weight")) else "bias"
