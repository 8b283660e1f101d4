"""From what a user calls a model to its graph, weights file and class names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import zoo
from .cfg.datafile import read_names
from .cfg.graph import Graph
from .cfg.resolve import load_graph
from .cfg.sections import BoxHead, Shape
from .errors import DarknetError, Problem, log
from .files import StrPath
from .weights.file import Weights

Resize = Literal["stretch", "letterbox", "crop"]
Names = StrPath | list[str] | None


@dataclass(frozen=True)
class Spec:
    """All that is needed around an engine. An export carries it as metadata."""

    input: Shape
    resize: Resize
    names: list[str]
    detects: bool
    nms_exponent: float | None  # of the distance between centres; None compares plain IoU

    @classmethod
    def of(cls, graph: Graph, names: list[str] | None, letterbox: bool | None = None) -> "Spec":
        padded = graph.net.letter_box and graph.detects if letterbox is None else letterbox
        resize: Resize = "letterbox" if padded else "stretch" if graph.detects else "crop"
        exponent = None
        if graph.detects:
            last = graph.all(BoxHead)[-1].section
            exponent = {"greedynms": 0.6, "diounms": last.beta_nms}.get(last.nms_kind)
        names = names or [str(number) for number in range(graph.classes)]
        return cls(graph.net.shape, resize, names, graph.detects, exponent)


@dataclass(frozen=True)
class Model:
    graph: Graph
    weights: Weights | Path
    spec: Spec


def find_model(
    cfg: StrPath, weights: StrPath | None, names: Names = None, letterbox: bool | None = None
) -> Model:
    """A cfg and its weights, or one name from the zoo."""
    if weights is None and cfg != "shapes" and cfg not in zoo.MODELS:
        known = ", ".join(["shapes", *zoo.MODELS])
        hint = f"give a cfg and its weights, an exported .onnx, or one of {known}"
        raise DarknetError(Problem(None, None, f"{cfg} is not a model by itself", hint))
    if str(cfg).endswith(".weights"):
        raise DarknetError(Problem(Path(cfg), None, "the cfg comes first, then the weights"))
    graph = load_graph(zoo.bundled_cfg(cfg) if weights else zoo.bundled(f"cfg/{cfg}.cfg"))
    if letterbox is None and (weights or cfg) in zoo.MODELS:
        letterbox = zoo.MODELS[str(weights or cfg)].letterbox
    path = zoo.named_weights(weights or cfg)
    return Model(graph, path, Spec.of(graph, find_names(graph, path, names), letterbox))


def given_names(names: StrPath | list[str], classes: int, *, spare: bool = False) -> list[str]:
    if not isinstance(names, list | tuple):
        return read_names(zoo.bundled_names(names), classes, spare=spare)
    if len(names) != classes:
        raise DarknetError(f"got {len(names)} names for a model of {classes} classes")
    return list(names)


def find_names(graph: Graph, weights: Path | None, names: Names = None) -> list[str] | None:
    """The names given, or else those in the .names file beside the model."""
    spare = not graph.detects  # ImageNet's list runs on past its first 1000 names
    if names is not None:
        return given_names(names, graph.classes, spare=spare)
    files = [path for path in (weights, graph.cfg.path) if path]
    for own in (path.with_suffix(".names") for path in files):
        if own.is_file():
            return read_names(own, graph.classes, spare=spare)
    return names_beside(files, graph.classes)


def names_beside(files: list[Path], classes: int) -> list[str] | None:
    """COCO's for official weights; else a .names file that fits and has no rival in its folder."""
    if classes == 80 and any(f.suffix == ".weights" and f.stem in zoo.MODELS for f in files):
        return read_names(zoo.bundled("data/coco.names"))
    for file in files:
        found = list(file.parent.glob("*.names"))
        own = [each for each in found if file.stem.startswith(each.stem)]
        spare = [each for each in found if not each.with_suffix(".weights").exists()]
        if len(own or spare) == 1:
            try:
                return read_names((own or spare)[0], classes)
            except DarknetError:
                log.warning("%s does not fit this model, so it is not used", (own or spare)[0])
                break
    return None
