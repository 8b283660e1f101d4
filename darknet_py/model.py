"""From what a user calls a model to its graph, weights file and class names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import zoo
from .cfg.datafile import read_names
from .cfg.graph import Graph
from .cfg.resolve import load_graph
from .cfg.sections import BoxHead, Shape
from .cfg.syntax import Cfg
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
    cfg: StrPath | Cfg, weights: StrPath | None, names: Names = None, letterbox: bool | None = None
) -> Model:
    """A cfg and its weights, or one name from the zoo."""
    if weights is None:
        if cfg != "shapes" and cfg not in zoo.MODELS:
            known = ", ".join(["shapes", *zoo.MODELS])
            hint = f"give a cfg and its weights, an exported .onnx, or one of {known}"
            raise DarknetError(
                Problem(None, None, f"{str(cfg)[:80]} is not a model by itself", hint)
            )
        cfg, weights = zoo.bundled(f"cfg/{cfg}.cfg"), str(cfg)
    graph = load_graph(cfg if isinstance(cfg, Cfg) else zoo.bundled_cfg(cfg), "prediction error")
    if letterbox is None and weights in zoo.MODELS:
        letterbox = zoo.MODELS[str(weights)].letterbox
    path = zoo.named_weights(weights)
    return Model(graph, path, Spec.of(graph, find_names(graph, path, names), letterbox))


def given_names(names: StrPath | list[str], classes: int, *, spare: bool = False) -> list[str]:
    if not isinstance(names, list | tuple):
        return read_names(zoo.bundled_names(names), classes, spare=spare)
    if len(names) != classes:
        raise DarknetError(f"got {len(names)} names for a model of {classes} classes")
    return list(names)


def find_names(graph: Graph, weights: Path | None, names: Names = None) -> list[str] | None:
    """The names given, or else those beside the model."""
    names = names_file(graph, weights) if names is None else names
    # ImageNet's list runs on past its first 1000 names.
    return None if names is None else given_names(names, graph.classes, spare=not graph.detects)


def names_file(graph: Graph, weights: Path | None) -> Path | None:
    files = [path for path in (weights, graph.cfg.path) if path]
    own = (path.with_suffix(".names") for path in files)
    return next(filter(Path.is_file, own), None) or guess_names_file(files, graph.classes)


def guess_names_file(files: list[Path], classes: int) -> Path | None:
    """COCO's for official weights; else a .names file that fits and has no rival in its folder."""
    if classes == 80 and any(f.suffix == ".weights" and f.stem in zoo.MODELS for f in files):
        return zoo.bundled("data/coco.names")
    for file in files:
        found = list(file.parent.glob("*.names"))
        namesakes = [each for each in found if file.stem.startswith(each.stem)]
        unclaimed = [each for each in found if not each.with_suffix(".weights").exists()]
        if len(candidates := namesakes or unclaimed) == 1:
            if len(read_names(candidates[0])) == classes:
                return candidates[0]
            log.warning("%s does not fit this model, so it is not used", candidates[0])
            break
    return None
