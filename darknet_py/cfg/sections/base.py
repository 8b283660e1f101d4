"""The vocabulary in which section types are declared."""

import math
from collections.abc import Callable, Iterator
from dataclasses import FrozenInstanceError, dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple, dataclass_transform

from ...errors import Severity

Activation = Literal[
    "linear", "leaky", "logistic", "mish", "swish", "silu", "relu", "relu6", "revleaky", "relie",
    "ramp", "loggy", "elu", "selu", "gelu", "tanh", "hardtan", "hard_mish", "lhtan", "plse",
    "stair", "normalize_channels", "normalize_channels_softmax",
    "normalize_channels_softmax_maxval",
]  # fmt: skip

# What a tensor does decides how it starts, and only kernels decay.
Role = Literal["kernel", "bias", "scale", "mean", "variance"]

# The registered section types, by each of their names, and the activations that users have added.
BY_NAME: dict[str, type[Layer]] = {}
OWN_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {}

WIDEST = 1024  # no real window, stride or padding comes near this


class Shape(NamedTuple):
    """Of one image's map."""

    channels: int
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"  # the order Darknet prints

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.width, self.height

    @property
    def total(self) -> int:
        """The number of values."""
        return self.channels * self.height * self.width


class Stored(NamedTuple):
    """One block of a weights file. Its name is the module's own, as in `state_dict`."""

    name: str
    shape: tuple[int, ...]
    role: Role
    transposed: bool = False

    @property
    def total(self) -> int:
        """The number of values."""
        return math.prod(self.shape)


@dataclass
class Fault(Exception):
    """Something wrong in a section, blamed on the line of `key` or else on its header."""

    key: str | None
    message: str
    hint: str = ""
    severity: Severity = "error"


class Rule(NamedTuple):
    """What `key` declares, beside the default."""

    about: str
    least: float
    most: float
    training: bool  # inference does not read the key
    layer: bool  # the value names earlier layers, and the graph makes it absolute


def key[T](
    default: T,
    about: str,
    least: float = -math.inf,
    most: float = math.inf,
    *,
    training: bool = False,
    layer: bool = False,
) -> T:
    """Declare a cfg key. The field's annotation says how its value is read."""
    return field(default=default, metadata={"rule": Rule(about, least, most, training, layer)})


def training_key[T](default: T, about: str, least: float = 0, most: float = math.inf) -> T:
    """Declare a key that only training reads, and that is by default not negative."""
    return key(default, about, least, most, training=True)


def norm_tensors(channels: int) -> list[Stored]:
    """Those of a batch norm, in the order of the weights file."""
    roles: dict[str, Role] = {
        "bias": "bias", "weight": "scale", "running_mean": "mean", "running_var": "variance"
    }  # fmt: skip
    return [Stored(f"norm.{name}", (channels,), role) for name, role in roles.items()]


@dataclass_transform(frozen_default=True, kw_only_default=True)
def section_type[T](kind: type[T]) -> type[T]:
    """Make the class's annotations its keys. If it names a layer, cfgs can use it from now on."""
    # Making the methods would take 30 ms of each start, so they are inherited. Only a user's class
    # gets an __init__ of its own, since it may have more than plain keys.
    built_in = kind.__module__.startswith(f"{__package__}.")
    declared: Any = dataclass(init=not built_in, repr=False, eq=False)(kind)
    if "name" in vars(kind) and hasattr(kind, "module"):
        BY_NAME.update(dict.fromkeys((declared.name, *declared.aliases), declared))
    return declared


@section_type
class Section:
    """The keys of one `[section]`. They cannot be changed once they are read."""

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    # Darknet's other keys for this section, separated by spaces:
    inert: ClassVar[str] = ""  # these change no result here
    unbuilt: ClassVar[str] = ""  # these would change the output, so they must be 0
    untrained: ClassVar[str] = ""  # these would change training, so they must be 0 to train

    def __init__(self, **keys: Any) -> None:
        defaults = {each.name: each.default for each in fields(self)}
        if unknown := keys.keys() - defaults.keys():
            raise TypeError(f"{type(self).__name__} has no key {min(unknown)}")
        vars(self).update(defaults | keys)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise FrozenInstanceError(f"cannot assign to {name}")
        vars(self)[name] = value

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    def faults(self) -> Iterator[Fault]:
        """What is wrong among the section's own keys."""
        yield from ()


@section_type
class Layer(Section):
    """A section with an index. `inputs` are always the shapes of the layers that it reads."""

    # What makes its nn.Module from a `Node`. As "package.module:name", it is imported when needed.
    module: ClassVar[str | Callable[[Any], Any]] = ""

    learning_rate: float = training_key(1.0, "multiplies the rate of [net]")
    stopbackward: int = training_key(0, "1 freezes this and earlier layers; N, until iteration N")
    onlyforward: bool = training_key(False, "no gradient passes through this layer")
    dont_update: int = training_key(0, "frozen up to this iteration")
    burnin_update: int = training_key(0, "frozen for this many times `burn_in`")
    train_only_bn: bool = training_key(False, "this and earlier layers only update statistics")
    clip: float = training_key(0.0, "clamps kernels to this size after each update")
    dontload: bool = key(False, "the weights file holds nothing for this layer")
    dontloadscales: bool = key(False, "the weights file holds no batch norm for this layer")

    def reads(self, index: int) -> tuple[int, ...]:
        """The layers whose outputs this one takes, when it stands at `index`."""
        return (index - 1,)

    def shape(self, *inputs: Shape) -> Shape:
        """The output's shape. Raises Fault if the inputs do not suit."""
        return inputs[0]

    def tensors(self, *inputs: Shape) -> list[Stored]:
        """The layer's parameters, in the order of the weights file."""
        return []

    def start(self, inputs: tuple[Shape, ...], random: Any) -> dict[str, Any]:
        """The untrained values of the tensors that do not start as others of their role do."""
        return {}

    def flops(self, *inputs: Shape) -> float:
        """Operations per image, counted as Darknet counts them."""
        return 0

    @property
    def step(self) -> float:
        """Input cells per output cell, along the width. 0 leaves it to the shapes."""
        return 1


def given(value: Any, fallback: int) -> int:
    """For keys whose default is another key's value."""
    return fallback if value is None else int(value)
