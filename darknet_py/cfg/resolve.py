"""Builds the graph of a cfg, and collects every problem on the way."""

from dataclasses import replace
from typing import Any

from .. import limits
from ..errors import DarknetError, Problem
from ..extras import load_installed_plugins
from .checks.agreement import disagreements, explain_route
from .graph import INPUT, Graph, Node
from .keys import keys_of, misspelt, read_section
from .sections import BY_NAME, RECURRENT, Empty, Fault, Layer, Net, Route, Shape
from .syntax import Block, Cfg


def resolve(cfg: Cfg) -> Graph:
    """The graph, with a best guess wherever `graph.problems` holds an error."""
    _require_outline(cfg)
    net, problems = read_section(Net, cfg.blocks[0], cfg.path)
    if net.shape.total > limits.MAP_VALUES:
        message = f"a {net.shape} input is over the limit of {limits.MAP_VALUES:,} values"
        problems.append(Problem(cfg.path, cfg.blocks[0].line_of("width"), message))
    builder = _Builder(cfg, net, problems)
    for block in cfg.blocks[1:]:
        builder.add(block)
    graph = Graph(cfg, net, tuple(builder.nodes), ())
    problems += disagreements(graph, builder.misread, builder.doubtful)
    return replace(graph, problems=tuple(sorted(problems, key=lambda p: p.line or 0)))


def at_size(graph: Graph, width: int, height: int) -> Graph | None:
    """The graph at another input size; None if it, or its weights, do not fit that size."""
    resized = resolve(graph.cfg.with_values({0: {"width": width, "height": height}}))
    return resized if resized.sound and resized.floats == graph.floats else None


def _require_outline(cfg: Cfg) -> None:
    first = cfg.lines[0] if cfg.lines else None
    if first is None or first.section not in (Net.name, *Net.aliases):
        page = first is not None and "<html" in cfg.text[:2000].lower()
        hint = "this is a web page: download the raw file" if page else "start comments with #"
        message = "a cfg must start with [net]" if first else "the cfg is empty"
        raise DarknetError.at(cfg.path, message, first and hint or "", line=first and first.number)
    if not 0 < len(cfg.blocks) - 1 <= limits.LAYERS:
        message = f"the cfg has {len(cfg.blocks) - 1:,} layers; it needs 1 to {limits.LAYERS:,}"
        raise DarknetError.at(cfg.path, message, line=first.number)


def _has_error(problems: list[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


def _step_between(source: Shape, output: Shape) -> float:
    if source.width >= output.width:
        return round(source.width / output.width)
    return 1 / round(output.width / source.width)


class _Builder:
    def __init__(self, cfg: Cfg, net: Net, problems: list[Problem]) -> None:
        self.path, self.problems = cfg.path, problems
        self.nodes: list[Node[Layer]] = []
        self.shapes = {INPUT: Shape(*(max(side, 1) for side in net.shape))}
        self.strides = {INPUT: 1.0}
        self.floats = 0
        self.misread: set[int] = set()  # layers with a faulty key
        # Layers whose shape is a guess. Their readers' shape errors would only be echoes.
        self.doubtful = {INPUT} if _has_error(problems) else set()

    def add(self, block: Block) -> None:
        index = len(self.nodes)
        section, problems = self._read(block, index)
        sources = section.reads(index)
        inputs = tuple(self.shapes[source] for source in sources)
        if _has_error(problems):
            self.misread.add(index)
        if index in self.misread or self.doubtful.intersection(sources):
            self.doubtful.add(index)
        try:
            shape = section.shape(*inputs)
            self._enforce_limits(section, inputs, shape)
        except Fault as fault:
            if index not in self.doubtful:
                hint = explain_route(section, self.nodes) if isinstance(section, Route) else ""
                line = block.line_of(fault.key)
                problems.append(Problem(self.path, line, fault.message, hint or fault.hint))
            self.doubtful.add(index)
            shape = inputs[0]
        aligned = next((s for s in sources if self.shapes[s].size == shape.size), sources[0])
        step = section.step or _step_between(self.shapes[aligned], shape)
        self.shapes[index] = shape
        self.strides[index] = self.strides[aligned] * step
        self.nodes.append(Node(index, section, block, sources, inputs, shape, self.strides[index]))
        self.problems += problems

    def _read(self, block: Block, index: int) -> tuple[Layer, list[Problem]]:
        if block.name not in BY_NAME:
            load_installed_plugins()
        if block.name not in BY_NAME:
            return Empty(), [Problem(self.path, block.line, *_refuse(block.name))]
        section, problems = read_section(BY_NAME[block.name], block, self.path)
        for name, key in keys_of(type(section)).items():
            value = getattr(section, key.field)
            if not key.rule.layer or value is None:
                continue
            written = value if isinstance(value, tuple) else (value,)
            layers = tuple(each + index if each < 0 else each for each in written)
            for layer in layers:
                if not 0 <= layer < index:
                    message = f"{name}={block.values()[name]} names layer {layer}"
                    hint = f"this is layer {index}, and it can only read layers before it"
                    problems.append(Problem(self.path, block.line_of(name), message, hint))
            layers = tuple(layer if 0 <= layer < index else index - 1 for layer in layers)
            absolute: dict[str, Any] = {key.field: layers if written is value else layers[0]}
            section = replace(section, **absolute)
        return section, problems

    def _enforce_limits(self, section: Layer, inputs: tuple[Shape, ...], shape: Shape) -> None:
        floats = self.floats + sum(tensor.total for tensor in section.tensors(*inputs))
        if floats > limits.PARAMETERS:
            message = f"this {shape} layer brings the network to {floats:,} parameters"
            raise Fault("filters", message, f"the limit is {limits.PARAMETERS:,}")
        if shape.total > limits.MAP_VALUES:
            message = f"this layer's {shape} output is over {limits.MAP_VALUES:,} values"
            raise Fault("filters", message)
        self.floats = floats


def _refuse(name: str) -> tuple[str, str]:
    if name in RECURRENT:
        return f"[{name}] is recurrent", "only feed-forward networks are supported"
    if name in (Net.name, *Net.aliases):
        return f"[{name}] stands a second time", "a cfg has one, at the top"
    meant = misspelt(name, list(BY_NAME))
    hint = "docs/cfg.md lists ours; declare your own in a --plugin file, as docs/plugins.md shows"
    return f"unknown section [{name[:60]}]", f"did you mean [{meant}]?" if meant else hint
