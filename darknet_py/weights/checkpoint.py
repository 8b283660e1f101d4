"""Reads the .pt and .pth files of the PyTorch ports of Darknet, as plain tensors."""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cfg.graph import Graph
from ..cfg.sections import AnchorHead, Maxpool
from ..errors import DarknetError, Problem, explaining_memory, warn
from ..files import StrPath
from .old_checkpoint import START, read_old_checkpoint

STARTS = b"PK\x03\x04", START  # of torch.save's present and former formats
EPSILON = 1e-5  # what Darknet's batch norm adds to a variance before it takes the root


class Port(NamedTuple):
    """How one program names a layer's convolution and batch norm."""

    conv: str
    norm: str
    epsilon: float


PORTS = (
    Port(r"module_list\.(\d+)\.conv_\d+", r"module_list\.(\d+)\.batch_norm_\d+", 1e-5),
    Port(r"module_list\.(\d+)\.Conv2d", r"module_list\.(\d+)\.BatchNorm2d", 1e-4),
)  # PyTorch-YOLOv3, and ultralytics' yolov3
OUR_NAME = re.compile(r"layers\.(\d+)\.(.+)")  # in torch.save(net.state_dict())
ANCHORS = re.compile(r"module_list\.(\d+)\.yolo_\d+\.anchors")  # in PyTorch-YOLOv3
UNNEEDED = "num_batches_tracked", "total_ops", "total_params", "anchor_grid"
WRAPPERS = "model", "state_dict", "model_state_dict"


class Checkpoint(NamedTuple):
    """What a file holds. `port` is None for a state of our own `Darknet`."""

    arrays: dict[tuple[int, str], NDArray[np.float32]]  # by layer, and by our name for the tensor
    anchors: dict[int, list[float]]  # of each head, if the port stores them
    port: Port | None


def read_checkpoint(file: BinaryIO) -> Checkpoint:
    """Variances are moved by the port's epsilon, so that ours gives the port's outputs."""
    state = {name.removeprefix("module."): value for name, value in _state(file).items()}
    port = next((p for p in PORTS if any(re.match(p.conv, name) for name in state)), None)
    arrays, anchors = {}, {}
    for name, tensor in state.items():
        if name.endswith(UNNEEDED):
            continue
        if hasattr(tensor, "numpy"):
            tensor = tensor.detach().float().numpy()
        is_tensor = isinstance(tensor, np.ndarray)
        if (head := ANCHORS.fullmatch(name)) and is_tensor:
            anchors[int(head[1])] = tensor.flatten().tolist()
            continue
        place = _place(name, port) if is_tensor else None
        if not place:
            hint = "those of PyTorch-YOLOv3 and of ultralytics' cfg-based yolov3 can be read"
            message = f"this checkpoint holds '{name[:60]}', which no cfg layer has"
            raise DarknetError.at(Path(file.name), message, hint)
        arrays[place] = np.require(tensor, np.float32, ["C", "ALIGNED"])
        if port and place[1] == "norm.running_var":
            arrays[place] = arrays[place] + np.float32(port.epsilon - EPSILON)
    return Checkpoint(arrays, anchors, port)


def _state(file: BinaryIO) -> dict[str, Any]:
    file.seek(0)
    read = read_old_checkpoint if file.read(len(START)) == START else _read_archive
    file.seek(0)
    try:
        with explaining_memory():
            state = read(file)
    except DarknetError:
        raise
    except Exception:  # a damaged pickle raises nearly anything
        state = None
    while isinstance(state, dict) and (inner := [key for key in WRAPPERS if key in state]):
        state = state[inner[0]]
    if not (isinstance(state, dict) and state and all(isinstance(name, str) for name in state)):
        message = "this zip archive or PyTorch checkpoint is not a whole state of plain tensors"
        hint = "in the program that wrote it, save torch.save(model.state_dict(), ...)"
        raise DarknetError.at(Path(file.name), message, hint)
    return state


def _read_archive(file: BinaryIO) -> Any:
    torch = import_module("torch")  # no other weights file needs it
    with torch.serialization.safe_globals(_numpy_numbers()):
        return torch.load(file, "cpu", weights_only=True)


def _numpy_numbers() -> list[Any]:
    """Ultralytics stores its best score as a numpy array, under numpy 1's names as a rule."""
    makers = np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0]
    former = [(each, f"numpy.core.multiarray.{each.__name__}") for each in makers]  # type: ignore[union-attr]
    kinds = [type(np.dtype(each)) for each in (np.float32, np.float64, np.int64)]
    return [*makers, *former, *kinds, np.ndarray, np.dtype]


def _place(name: str, port: Port | None) -> tuple[int, str] | None:
    if port is None:
        found = OUR_NAME.fullmatch(name)
        return (int(found[1]), found[2]) if found else None
    for part, pattern in ("conv", port.conv), ("norm", port.norm):
        if found := re.fullmatch(rf"{pattern}\.(\w+)", name):
            return int(found[1]), f"{part}.{found[2]}"
    return None


def misfits(checkpoint: Checkpoint, graph: Graph, path: StrPath, prefix: bool) -> Iterator[Problem]:
    """Every tensor that the file and the cfg do not both have, in one shape."""
    left = dict(checkpoint.arrays)
    hint = "give the cfg that it was trained with"
    for node in graph.nodes:
        if prefix and not left:
            break
        for tensor in node.section.tensors(*node.inputs):
            array = left.pop((node.index, tensor.name), None)
            if array is None or array.shape != tensor.shape:
                has = "none" if array is None else f"one of {array.shape}"
                message = f"{node} needs a {tensor.name} of {tensor.shape}, and the file has {has}"
                yield Problem(Path(path), None, message, hint)
    for index, name in left:
        shares = index < len(graph.nodes) and hasattr(graph.nodes[index].section, "share_index")
        if not (shares and not graph.nodes[index].tensors):
            yield Problem(
                Path(path), None, f"the cfg has no place for {name} of layer {index}", hint
            )


def warn_of_differences(checkpoint: Checkpoint, graph: Graph, path: StrPath) -> None:
    """Where the cfg gives other boxes than the port did."""
    for head in graph.all(AnchorHead):
        ours = np.ravel(head.section.own_anchors).tolist()
        if (theirs := checkpoint.anchors.get(head.index, ours)) != ours:
            message = f"{head} was trained with the anchors {','.join(f'{n:g}' for n in theirs)}"
            hint = "the cfg's are used, so boxes get other sizes"
            warn(Path(path), message, hint)
    for pool in graph.all(Maxpool) if checkpoint.port else ():
        if (pool.section.window, pool.section.strides) == (2, (1, 1)):
            message = f"the port pads {pool} with zeros, and Darknet does not"
            hint = (
                "scores near the right and bottom edges differ a little; a short training ends that"
            )
            warn(Path(path), message, hint)
