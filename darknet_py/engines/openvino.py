"""The OpenVINO engine, converted from the same torch module as every other."""

import os
import platform
import queue
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache as once
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..errors import DarknetError, Problem, log
from ..model import Model
from . import cache
from .base import Array, Calibration, Engine, import_extra

# The type that convolutions run in, and the capability that it takes. Asking for f32 matters:
# left alone, OpenVINO picks bfloat16 wherever the processor has it.
PRECISIONS = {"float32": ("f32", "FP32"), "bfloat16": ("bf16", "BF16"), "int8": ("f32", "INT8")}


class OpenVino(Engine):
    name = "openvino"

    def __init__(self, compiled: Any, mapping: object = None) -> None:
        self.compiled, self.mapping = compiled, mapping  # a cached model reads from its mapping
        self.idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.idle.put(compiled.create_infer_request())

    def prepare(self, pixels: Array) -> Array:
        return np.ascontiguousarray(pixels)

    def run(self, pixels: Array, read: Callable[[Array], Array]) -> list[Array]:
        request = self.idle.get()
        try:
            images = self.prepare(pixels)[:, None]
            return [
                read(request.infer([x], share_inputs=True, share_outputs=True)[0][0])
                for x in images
            ]
        finally:
            self.idle.put(request)

    def __call__(self, pixels: Array) -> Array:
        return np.stack(self.run(pixels, np.copy))

    def candidates(self, pixels: Array, threshold: float) -> list[Array]:
        return self.run(pixels, lambda rows: rows[rows[:, 4] > threshold])


@once
def core() -> Any:
    return import_extra("openvino").Core()


def settings(precision: str) -> dict[str, Any]:
    kind, capability = PRECISIONS.get(precision, ("", "none"))
    if capability not in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise DarknetError(f"the openvino engine has no {precision} on this processor")
    chosen: dict[str, Any] = {"INFERENCE_PRECISION_HINT": kind, "ENABLE_CPU_PINNING": False}
    if os.environ.get("OMP_NUM_THREADS", "").isdecimal():  # the variable that limits torch too
        chosen["INFERENCE_NUM_THREADS"] = int(os.environ["OMP_NUM_THREADS"])
    return chosen


def compile_model(model: Model, precision: str, calibration: Calibration | None) -> OpenVino:
    config, ov = settings(precision), import_extra("openvino")
    if precision != "int8":
        calibration = None
    elif calibration is None:
        hint = "pass --calibration FOLDER, with about a hundred images like those it will see"
        raise DarknetError(Problem(None, None, "int8 needs images to calibrate on", hint))

    key = _key(model, precision, calibration)
    if entry := cache.find(key):
        try:
            mapping = np.memmap(entry, np.uint8, "c")
            tensor = ov.Tensor(mapping, shared_memory=True)
            return OpenVino(core().import_model(tensor, "CPU", config), mapping)
        except (RuntimeError, OSError):
            log.warning("the cached model %s cannot be loaded", entry)
    compiled = core().compile_model(_convert(model, precision, calibration), "CPU", config)
    cache.store(key, lambda path: path.write_bytes(compiled.export_model().getbuffer()))
    return OpenVino(compiled)


def _key(model: Model, precision: str, calibration: Calibration | None) -> str:
    """Everything that the compiled model depends on."""
    weights = model.weights
    assert isinstance(weights, Path)
    package = Path(__file__).parents[1]
    sources = [*sorted(package.glob("nn/*.py")), Path(__file__)]
    facts = (
        model.graph.net.shape,
        [node.section for node in model.graph.nodes],
        cache.hash_of_file(weights),
        [cache.hash_of(pixels.data) for pixels in calibration()] if calibration else None,
        precision,
        __version__,
        [cache.hash_of_file(source) for source in sources],
        import_extra("openvino").__version__,
        platform.machine(),
        [
            core().get_property("CPU", name)
            for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
        ],
    )
    return cache.hash_of(repr(facts).encode())


def _convert(model: Model, precision: str, calibration: Calibration | None) -> Any:
    import torch

    from ..nn.deploy import Deployed
    from ..nn.network import Darknet

    with torch.random.fork_rng([]):
        net = Darknet(model.graph, model.weights)
    log.info("compiling this model for OpenVINO; later runs take it from the cache")
    channels, height, width = model.spec.input
    example = torch.zeros(1, height, width, channels)
    # Lower precisions are fast already, and would lose too many digits in Winograd's transforms.
    module = Deployed(net, winograd=precision == "float32").requires_grad_(False)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        # As a function, whose weights are constants: several times faster than as a module.
        traced = torch.jit.trace(lambda x: module(x), example, check_trace=False)
        converted = import_extra("openvino").convert_model(traced, input=[example.shape])
    return _quantize(converted, calibration) if calibration else converted


def _quantize(converted: Any, calibration: Calibration) -> Any:
    nncf, samples = import_extra("nncf"), list(calibration())
    if not samples:
        raise DarknetError("int8 needs at least one image to calibrate on")
    nncf.disable_logging()
    with redirect_stdout(sys.stderr):  # its progress bars
        return nncf.quantize(
            converted,
            nncf.Dataset(samples),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(samples),
        )
