"""A cfg as layers with resolved indices, shapes and strides."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, cast

from ..errors import DarknetError, Problem, Severity
from .keys import keys_of
from .sections import AnchorHead, BoxHead, Convolutional, Head, Layer, Net, Route, Shape, Stored
from .sections.base import OWN_ACTIVATIONS
from .syntax import Block, Cfg

Resize = Literal["stretch", "letterbox", "crop"]  # how an image is fitted to the input

INPUT = -1  # the index under which layer 0 finds the image


@dataclass(frozen=True)
class Node[L: Layer]:
    """One layer: its section's keys, the layers that it reads, and the shapes in and out."""

    index: int
    section: L
    block: Block
    sources: tuple[int, ...]
    inputs: tuple[Shape, ...]
    shape: Shape
    stride: float  # input pixels per cell

    def __str__(self) -> str:
        return f"layer {self.index} ([{self.section.name}], cfg line {self.block.line})"

    @cached_property
    def tensors(self) -> list[Stored]:
        """What the weights file holds for this layer."""
        if self.section.dontload:
            return []
        skipped = ("norm.weight", "norm.running") if self.section.dontloadscales else ()
        return [t for t in self.section.tensors(*self.inputs) if not t.name.startswith(skipped)]

    @property
    def floats(self) -> int:
        """How many values the weights file holds for it."""
        return sum(tensor.total for tensor in self.tensors)

    @property
    def is_pointwise(self) -> bool:
        """Whether it is a convolution in which each pixel needs only the same pixel."""
        section = self.section
        single = isinstance(section, Convolutional) and (section.size, section.margin) == (1, 0)
        return single and self.shape.size == self.inputs[0].size

    @property
    def is_depthwise(self) -> bool:
        """Whether it is a convolution with one filter for each of its input's channels."""
        groups = self.section.groups if isinstance(self.section, Convolutional) else 1
        return 1 < groups == self.inputs[0].channels == self.shape.channels

    def with_section[K: Layer](self, section: K) -> Node[K]:
        """A copy with these keys. It also tells a type checker which kind they are."""
        return cast("Node[K]", replace(self, section=section))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Graph:
    """`nodes[i]` is layer i. Unless it is `sound`, some shapes are guesses."""

    cfg: Cfg
    net: Net
    nodes: tuple[Node[Layer], ...]
    problems: tuple[Problem, ...]

    def all[K: Layer](self, kind: type[K]) -> list[Node[K]]:
        """The layers of this kind, or of a subclass of it, in order."""
        return [cast("Node[K]", node) for node in self.nodes if isinstance(node.section, kind)]

    @property
    def floats(self) -> int:
        """How many values a whole weights file holds."""
        return sum(node.floats for node in self.nodes)

    @property
    def largest_stride(self) -> int:
        """Input pixels per cell of the coarsest map."""
        return max(round(node.stride) for node in self.nodes) or 1

    @property
    def largest_growth(self) -> float:
        """Of the input in training, or 0 if its size does not vary."""
        random = self.all(BoxHead)[-1].section.random if self.detects else 0
        return 1.4 if random == 1 else random

    @property
    def outputs(self) -> list[int]:
        """The layers whose maps the network returns: each head's input, or else the last."""
        return [head.sources[0] for head in self.all(Head)] or [len(self.nodes) - 1]

    @property
    def detects(self) -> bool:
        """Whether it finds boxes. Else it is a classifier, or has no head."""
        return bool(self.all(BoxHead))

    @property
    def heads(self) -> list[Node[Head]]:
        """The heads that give the prediction: all that find boxes, or the last softmax."""
        return [*self.all(BoxHead)] or self.all(Head)[-1:]

    @property
    def predicted_from(self) -> list[int]:
        """The layers whose maps `heads` decode; without heads, the one that is the prediction."""
        return [head.sources[0] for head in self.heads] or self.outputs

    @property
    def classes(self) -> int:
        """Without a head, the number of values that it gives."""
        if self.detects:
            return self.all(BoxHead)[-1].section.classes
        return (self.heads or self.nodes)[-1].shape.total

    @property
    def has_own_code(self) -> bool:
        """Whether a section or an activation comes from a plug-in."""
        return any(
            not isinstance(node.section.module, str)
            or getattr(node.section, "activation", None) in OWN_ACTIVATIONS
            for node in self.nodes
        )

    @property
    def nms_exponent(self) -> float | None:
        """Of the distance between centres, which NMS counts against the IoU. None is plain IoU."""
        if not self.detects:
            return None
        last = self.all(BoxHead)[-1].section
        return {"greedynms": 0.6, "diounms": last.beta_nms}.get(last.nms_kind)

    @property
    def computation(self) -> list[tuple[object, ...]]:
        """Equal for two cfgs whose layers do the same with the same weights, at any input size."""
        return [_inference_keys(node.section) for node in self.nodes]

    @property
    def fed_heads(self) -> dict[int, Node[AnchorHead]]:
        """From each `feeder`'s number to its head."""
        return {conv.index: head for head in self.all(AnchorHead) if (conv := self.feeder(head))}

    def feeder(self, head: Node[Layer]) -> Node[Convolutional] | None:
        """The convolution whose filters become this head's channels."""
        node = head
        while len(node.sources) == 1 and node.sources[0] != INPUT:
            node = self.nodes[node.sources[0]]
            if isinstance(node.section, Convolutional):
                return node.with_section(node.section)
            if not node.inputs or node.shape.channels != node.inputs[0].channels:
                break
        return None

    def origin(self, index: int) -> int:
        """The layer that made this map, looking through routes that only pass it on."""
        while index != INPUT and isinstance(self.nodes[index].section, Route):
            if self.nodes[index].inputs != (self.nodes[index].shape,):
                break
            index = self.nodes[index].sources[0]
        return index

    def upstream(self, indices: list[int]) -> set[int]:
        """These layers, and every layer that they depend on."""
        needed = set(indices)
        for node in reversed(self.nodes):
            if node.index in needed:
                needed.update(node.sources)
        return needed - {INPUT}

    def problem(
        self,
        node: Node[Layer] | None,
        key: str | None,
        message: str,
        hint: str = "",
        severity: Severity = "error",
    ) -> Problem:
        """A problem at the line of `key` in a layer, or in [net] if `node` is None."""
        block = node.block if node else self.cfg.blocks[0]
        return Problem(self.cfg.path, block.line_of(key), message, hint, severity)

    @property
    def sound(self) -> bool:
        """Whether its layers can run: no problem is an error."""
        return all(problem.severity != "error" for problem in self.problems)

    def require_sound(self) -> Graph:
        """Raise all its errors together, if it has any."""
        if errors := [problem for problem in self.problems if problem.severity == "error"]:
            raise DarknetError(*errors)
        return self


def _inference_keys(section: Layer) -> tuple[object, ...]:
    keys = (key for key in keys_of(type(section)).values() if not key.rule.training)
    return section.name, *(getattr(section, key.field) for key in keys)
