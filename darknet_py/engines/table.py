"""The engines, what each can do, and which one a job gets. None is imported until it is chosen."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from ..cfg.graph import Graph
from ..errors import DarknetError, log
from ..extras import installed
from ..forks import inherited_modules
from ..gpus import may_have_gpu, warn_of_unused, wrong_build
from . import native_support

if TYPE_CHECKING:
    from ..models.loaded import Exported
    from .base import Calibration, Engine
    from .plan import Plan


class Abilities(NamedTuple):
    """One engine's row of the table."""

    module: str  # with its `open_engine`
    library: str
    precisions: tuple[str, ...]
    gpus: bool = False
    exports: bool = False  # it runs .onnx files
    forks: bool = True  # it works in a forked child of a process that has used it
    obstacle: Callable[[Graph], str | None] = lambda graph: None  # why it cannot run a network


# `auto` takes the first that can do the job.
ENGINES = {
    "native": Abilities(
        "native.engine", "llvmlite", ("float32",), obstacle=native_support.obstacle
    ),
    "openvino": Abilities(
        "openvino", "openvino", ("float32", "bfloat16", "int8"), exports=True, forks=False
    ),
    "torch": Abilities("torch", "torch", ("float32", "bfloat16", "float16"), gpus=True),
    "onnxruntime": Abilities("onnxruntime", "onnxruntime", ("float32",), exports=True),
}
PRECISIONS = ("float32", "bfloat16", "float16", "int8")


class CannotRun(DarknetError):
    """An obstacle that shows only when an engine tries."""


@dataclass(frozen=True)
class Choice:
    """What the user asked for."""

    engine: str = "auto"
    precision: str = "float32"
    device: str = "auto"
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        for value, known in (self.engine, ("auto", *ENGINES)), (self.precision, PRECISIONS):
            if value not in known:
                raise DarknetError(f"{value!r} is not one of {', '.join(known)}")


def open_engine(model: Plan | Exported, choice: Choice) -> Engine:
    """The engine that was named, or else the fastest that can run this model as asked."""
    names = list(ENGINES) if choice.engine == "auto" else [choice.engine]
    obstacles = {name: _obstacle(ENGINES[name], model, choice) for name in names}
    able = [name for name in names if not obstacles[name]]
    if not able:
        raise DarknetError(*(f"the {name} engine {why}" for name, why in obstacles.items()))
    prefer_gpu = len(able) > 1 and choice.device == "auto" and _has_usable_gpu()
    # One that is not installed comes last, and then says how to install it.
    able.sort(key=lambda n: (not installed(ENGINES[n].library), prefer_gpu > ENGINES[n].gpus))
    if "torch" in inherited_modules:
        sys.modules["torch"].set_num_threads(1)  # it would wait for its parent's threads

    def opened(name: str) -> Engine:
        return import_module(f".{ENGINES[name].module}", __package__).open_engine(model, choice)

    for name in able[:-1]:
        try:
            return opened(name)
        except CannotRun as error:
            log.info("%s, so the next engine runs it", error.problems[0].message)
    return opened(able[-1])


def _obstacle(engine: Abilities, model: Plan | Exported, choice: Choice) -> str | None:
    if choice.device not in ("auto", "cpu") and not engine.gpus:
        return f"runs on the cpu, not on {choice.device}"
    if choice.precision not in engine.precisions:
        return f"has no {choice.precision}"
    if not hasattr(model, "graph") and (not engine.exports or choice.precision == "int8"):
        return f"cannot run an .onnx file in {choice.precision}: give the cfg and weights"
    if engine.library in inherited_modules and not engine.forks:
        return 'would hang in this forked process: use the "spawn" start method or engine="auto"'
    return engine.obstacle(model.graph) if hasattr(model, "graph") else None


def _has_usable_gpu() -> bool:
    """It warns of a GPU that cannot be used. Torch is imported only if there may be one."""
    if "torch" not in sys.modules and not may_have_gpu():
        warn_of_unused(wrong_build())
        return False
    from ..nn.devices import find_device

    return find_device("auto").type == "cuda"
