"""`Model`: a graph, its weights and its classes, from any of the forms that users give."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

from ..cfg.graph import Graph
from ..cfg.resolve import resolve
from ..cfg.syntax import Cfg
from ..errors import DarknetError, Severity, report
from ..files import StrPath
from ..weights.file import Weights, array_name, read_weights
from . import zoo
from .names import Classes, Names, guess_classes, own_classes


@runtime_checkable
class HoldsModel(Protocol):
    """A `Darknet` or a `Model`. This module cannot name the first without importing torch."""

    def as_model(self) -> Model:
        """Its graph, weights and names as they are now."""


AnyCfg = StrPath | Cfg | Graph | HoldsModel
AnyWeights = StrPath | Weights | HoldsModel | None


@dataclass(frozen=True)
class Model:
    """Weights and names are found and read at their first use, so a fault in one that a job does
    not need stops nothing. The graph may have problems: see `checked`.
    """

    graph: Graph
    weights: StrPath | Weights | None = None  # a path, a name in the zoo, or arrays
    names: Names = None  # if the user gave them
    read_from: Path | None = None  # the file that the arrays came from

    @classmethod
    def of(cls, cfg: AnyCfg, weights: AnyWeights = None, names: Names = None) -> Model:
        """`cfg` is a path, a bundled cfg's name, a `Cfg`, or a `Darknet`, which brings its weights.

        `weights` is a path, a name in the zoo or a `Darknet`. `names` is a path or a list.
        """
        model = cfg.as_model() if isinstance(cfg, HoldsModel) else cls(_graph_of(cfg))
        if isinstance(weights, HoldsModel):
            model = replace(weights.as_model(), graph=model.graph)
        elif isinstance(weights, str | os.PathLike | Weights):
            model = replace(model, weights=weights, read_from=None)
        elif weights is not None:
            raise DarknetError(f"expected weights, not a {type(weights).__name__}")
        return model if names is None else replace(model, names=names)

    @classmethod
    def trained(cls, cfg: AnyCfg, weights: AnyWeights = None, names: Names = None) -> Model:
        """As `of`, for a job that needs weights: a name in the zoo then brings its own."""
        if weights is None and zoo.is_model_name(cfg):
            weights = str(cfg)
        if weights is None and not isinstance(cfg, HoldsModel):
            what = "a cfg" if isinstance(cfg, Cfg | Graph) else str(cfg)[:80]
            hint = f"give a cfg and its weights, or one of shapes, {', '.join(zoo.MODELS)}"
            raise DarknetError(f"{what} is not a model by itself", hint=hint)
        return cls.of(cfg, weights, names)

    def as_model(self) -> Self:
        """Itself."""
        return self

    def checked(self, *also_fatal: Severity) -> Self:
        """Raise the cfg's errors all at once, and log its warnings."""
        report(self.graph.problems, *also_fatal)
        return self

    @cached_property
    def weights_file(self) -> Path | None:
        """An official name is downloaded here."""
        if self.weights is None or isinstance(self.weights, Weights):
            return self.read_from
        return zoo.named_weights(self.weights)

    @property
    def files(self) -> list[Path | None]:
        """The cfg, the weights and the names that were given, as far as they are files."""
        names = Path(self.names) if isinstance(self.names, str | os.PathLike) else None
        return [self.graph.cfg.path, self.weights_file, names]

    @cached_property
    def own_classes(self) -> Classes:
        """With the names that were given, or those with the model's stem."""
        graph = self.graph
        spare = not graph.detects  # ImageNet's list runs on past its first 1000 names
        if self.names is not None:
            return Classes.given(self.names, graph.classes, spare)
        cfg = None if graph.cfg.edited else graph.cfg.path
        return own_classes(self.weights_file, cfg, graph.classes, spare)

    @cached_property
    def classes(self) -> Classes:
        """`own_classes`, or failing those a guess, which is announced."""
        beside = [path for path in (self.weights_file, self.graph.cfg.path) if path]
        own = self.own_classes
        return own if own.names else guess_classes(beside, own.total)

    def read_weights(self, *, prefix: bool = False) -> Weights:
        """The arrays; none if there are no weights. With `prefix` they may be a backbone."""
        if not isinstance(self.weights, Weights):
            file = self.weights_file
            return read_weights(file, self.graph, prefix=prefix) if file else Weights({})
        for node in self.graph.nodes:
            for tensor in node.tensors:
                array = self.weights.arrays.get(array_name(node.index, tensor.name))
                if not prefix if array is None else array.shape != tensor.shape:
                    message = f"the weights in memory do not fit {node}"
                    raise DarknetError(message, hint="`transfer` carries them over")
        return self.weights


def _graph_of(cfg: object) -> Graph:
    if isinstance(cfg, str | os.PathLike):
        if Path(cfg).suffix.lower() == ".onnx":
            message = "an export can only be run, and this needs the cfg that it was made from"
            raise DarknetError.at(Path(cfg), message)
        return resolve(Cfg.read(zoo.bundled_cfg(cfg)))
    if not isinstance(cfg, Cfg | Graph):
        raise DarknetError(
            f"expected a cfg, a model's name or a Darknet, not a {type(cfg).__name__}"
        )
    return cfg if isinstance(cfg, Graph) else resolve(cfg)
